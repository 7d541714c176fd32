"""Binned distributions that hold no rare value, and the distance of other values from them.

A distance is the fraction of values that would have to move for two distributions to agree: the
Kuiper statistic for numbers, and the total variation for categories.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from pulcro.algorithms import rounding
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import FloatArray, IntArray, to_strings
from pulcro.tables.type_inference.cells import count_values

MIN_VALUES = 20  # fewer values have no stored distribution
MAX_QUANTILES = 21
VALUES_PER_QUANTILE = 5
MIN_MODE_SHARE = 0.3
MAX_CATEGORIES = 1000
MIN_COVERAGE = 0.9  # the fraction of values in stored categories; below it, formats are stored
MAX_CATEGORY_BINS = 20  # rarer categories share a bin, since each bin adds sampling noise
MAX_FORMAT_LENGTH = 12
MAX_MAGNITUDE = 1e150  # numbers are clipped to it and its reciprocal, so that ratios stay finite


def to_numbers(values: pl.Series) -> FloatArray:
    """Return numbers as floats and dates as days since 1970, with NaN for missing values."""
    numbers = rounding.to_numbers(values).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    numbers[np.abs(numbers) < 1 / MAX_MAGNITUDE] = 0
    return numbers


@dataclass(frozen=True)
class NumberDistribution:
    count: int
    mode: float | None  # a dominant value, such as the 0 of a sparse column
    quantiles: tuple[float, ...]  # at equally spaced levels, of the values other than `mode`
    shares: tuple[float, ...]  # of the bins below, at and above each distinct quantile and `mode`

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.edges) + 1 or not len(self.edges) or self.count < 1:
            raise ValueError("the shares of a distribution do not match its quantiles")

    @classmethod
    def fit(cls, values: pl.Series) -> Self:
        """Describe `values`, which are at least `MIN_VALUES` and not missing."""
        numbers = np.sort(to_numbers(values))
        distinct_numbers, counts = np.unique(numbers, return_counts=True)
        has_mode = counts.max() >= MIN_MODE_SHARE * len(numbers)
        mode = float(distinct_numbers[counts.argmax()]) if has_mode else None
        quantiles = _compute_private_quantiles(numbers[numbers != mode])
        edges = _compute_edges(_list_knots(quantiles, mode))
        bin_counts = np.diff(np.searchsorted(numbers, edges), prepend=0, append=len(numbers))
        # A count of 1 or 2 at a quantile would confirm that a row has that value.
        rare_counts = np.where(bin_counts[1::2] < MIN_SHARED_ROWS, bin_counts[1::2], 0)
        bin_counts[1::2] -= rare_counts
        bin_counts[2::2] += rare_counts
        return cls(len(numbers), mode, quantiles, _to_shares(bin_counts, len(numbers)))

    @cached_property
    def knots(self) -> list[float]:
        """The sorted distinct quantiles and the mode."""
        return _list_knots(self.quantiles, self.mode)

    @cached_property
    def edges(self) -> FloatArray:
        return _compute_edges(self.knots)

    @cached_property
    def bin_shares(self) -> FloatArray:
        return np.array(self.shares)

    @property
    def median(self) -> float:
        index = np.searchsorted(np.cumsum(self.bin_shares), 0.5)
        return self.knots[min(int(index), len(self.edges) - 1) // 2]

    @property
    def mean_noise(self) -> float:
        """The expected distance of a random sample, times the square root of its size."""
        return 1.1

    def drop_mode(self, numbers: FloatArray) -> FloatArray:
        if self.mode is None:
            return numbers
        return np.asarray(
            numbers[
                self.assign_bins(pl.Series(numbers)) != self.assign_bins(pl.Series([self.mode]))
            ]
        )

    def assign_bins(self, values: pl.Series) -> IntArray:
        """Return the bin index of each of `values`, which are not missing."""
        return np.searchsorted(self.edges, to_numbers(values), "right")

    def compute_distance(self, shares: FloatArray, reference: FloatArray) -> FloatArray:
        differences = np.cumsum(shares - reference, axis=-1)
        return np.asarray(differences.max(axis=-1) - differences.min(axis=-1))


@dataclass(frozen=True)
class CategoryDistribution:
    count: int
    shares: dict[str, float]  # most frequent first
    unseen_rate: float  # the expected fraction of new values that are not in `shares`
    is_format: bool  # the keys are formats such as "a-9", because most values are rare

    def __post_init__(self) -> None:
        if self.count < 1:
            raise ValueError("a distribution has no values")

    @classmethod
    def fit(cls, values: pl.Series, is_text: bool) -> Self:
        """Describe `values`, which are at least `MIN_VALUES` and not missing."""
        for is_format in (True,) if is_text else (False, True):
            counts = count_values(_to_keys(values, is_format))
            shared = counts.filter(counts["count"] >= MIN_SHARED_ROWS).head(MAX_CATEGORIES)
            if shared["count"].sum() >= MIN_COVERAGE * len(values):
                break
        # Leave-one-out: without any one of its rows, a barely shared value would not be stored.
        known_count = int(shared["count"].filter(shared["count"] > MIN_SHARED_ROWS).sum())
        shares = zip(
            shared["cell"], _to_shares(shared["count"].to_numpy(), len(values)), strict=True
        )
        return cls(len(values), dict(shares), round(1 - known_count / len(values), 6), is_format)

    @cached_property
    def bin_shares(self) -> FloatArray:
        shares = list(self.shares.values())[:MAX_CATEGORY_BINS]
        return np.array([*shares, max(1 - sum(shares), 0)])

    @property
    def mean_noise(self) -> float:
        """The expected distance of a random sample, times the square root of its size."""
        variances = np.maximum(self.bin_shares * (1 - self.bin_shares), 0)
        return float(np.sqrt(variances / (2 * np.pi)).sum())

    def to_keys(self, values: pl.Series) -> pl.Series:
        return _to_keys(values, self.is_format)

    def assign_bins(self, values: pl.Series) -> IntArray:
        """Return the bin index of each of `values`, which are not missing."""
        keys = pl.Enum(list(self.shares)[:MAX_CATEGORY_BINS])
        codes = self.to_keys(values).cast(keys, strict=False).to_physical().cast(pl.Int64)
        return codes.fill_null(len(self.bin_shares) - 1).to_numpy()

    def list_unseen(self, values: pl.Series) -> pl.Series:
        """Return those of `values` whose category or format is not stored."""
        return values.filter(~self.to_keys(values).is_in(list(self.shares)))

    def compute_distance(self, shares: FloatArray, reference: FloatArray) -> FloatArray:
        return np.asarray(np.abs(shares - reference).sum(axis=-1) / 2)


type Distribution = NumberDistribution | CategoryDistribution


def compute_shares(distribution: Distribution, values: pl.Series) -> FloatArray:
    """Return the fraction of `values` in each bin of `distribution`."""
    counts = np.bincount(distribution.assign_bins(values), minlength=len(distribution.bin_shares))
    return np.asarray(counts / max(len(values), 1))


def measure_distance(distribution: Distribution, values: pl.Series) -> float:
    shares = compute_shares(distribution, values)
    return float(distribution.compute_distance(shares, distribution.bin_shares))


def _to_keys(values: pl.Series, is_format: bool) -> pl.Series:
    """Return `values` as text, or as formats with "a" for letters and "9" for digits.

    >>> _to_keys(pl.Series(["AB-1204", "née 3"]), is_format=True).to_list()
    ['a-9', 'a 9']
    """
    texts = to_strings(values)
    if not is_format:
        return texts
    texts = texts.str.head(8 * MAX_FORMAT_LENGTH).str.strip_chars()
    texts = texts.str.replace_all(r"[\p{L}\p{M}]+", "a").str.replace_all(r"\p{N}+", "9")
    return texts.str.head(MAX_FORMAT_LENGTH)


def _to_shares(counts: IntArray, total: int) -> tuple[float, ...]:
    return tuple(np.round(counts / total, 6).tolist())


def _compute_private_quantiles(sorted_numbers: FloatArray) -> tuple[float, ...]:
    """Return quantiles that are shared values, or else rounded means of three adjacent values.

    The lowest and the highest value take no part, unless several rows share them.

    >>> _compute_private_quantiles(np.array([1, 1, 1, 1, 20, 31, 47, 52, 68, 987_654.0]))
    (1.0, 60.0)
    """
    count = len(sorted_numbers)
    level_count = min(count // VALUES_PER_QUANTILE, MAX_QUANTILES)
    if level_count < 2:
        return ()
    positions = np.clip(np.linspace(0, count - 1, level_count).round().astype(int), 2, count - 3)
    centers = sorted_numbers[positions]
    tie_counts = np.searchsorted(sorted_numbers, centers, "right")
    tie_counts -= np.searchsorted(sorted_numbers, centers, "left")
    quantiles = []
    for position, tie_count in zip(positions.tolist(), tie_counts.tolist(), strict=True):
        low, center, high = sorted_numbers[position - 1 : position + 2].tolist()
        if tie_count < MIN_SHARED_ROWS:
            center = round((low + center + high) / 3, -math.floor(math.log10(high - low)))
        quantiles.append(center)
    return tuple(sorted(quantiles))


def _list_knots(quantiles: tuple[float, ...], mode: float | None) -> list[float]:
    return sorted({*quantiles} if mode is None else {*quantiles, mode})


def _compute_edges(knot_list: list[float]) -> FloatArray:
    """Return the edges of a narrow bin around each knot, which absorbs rounding errors."""
    knots = np.array(knot_list)
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    margins = np.minimum(1e-6 * np.abs(knots), np.minimum(gaps[:-1], gaps[1:]) / 100)
    lower_edges, upper_edges = knots - margins, np.nextafter(knots + margins, np.inf)
    return np.column_stack([lower_edges, upper_edges]).ravel()
