"""The base class for discretizers: subclasses find cut points, and it encodes the bins."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Annotated, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import MIXED, NUMBERS, ColumnKind, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.steps import ColumnStep
from pulcro.core.table import FloatArray, Table, drop_missing, to_float_array
from pulcro.errors import format_count, format_names
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.workers import map_columns

ClosedSide = Literal["left", "right"]
_MAX_LINEAR_SEARCH_CUTS = 48  # up to this count, a linear scan is faster than binary search


@dataclass(frozen=True)
class Intervals:
    """The bins of one column. The first and the last are unbounded."""

    cuts: list[float]
    means: list[float]
    closed: ClosedSide  # the inclusive side of each interval

    def __post_init__(self) -> None:
        is_sorted = all(low < high for low, high in pairwise([-inf, *self.cuts, inf]))
        if not (
            is_sorted and len(self.means) == len(self.cuts) + 1 and np.isfinite(self.means).all()
        ):
            raise ValueError("invalid intervals: cuts must increase, with one finite mean per bin")

    def format_labels(self) -> list[str]:
        """Return the interval notation of each bin.

        >>> Intervals([2.5, 4.0], [1, 3, 5], "left").format_labels()
        ['(-inf, 2.5)', '[2.5, 4)', '[4, inf)']
        """
        cut_labels = [repr(cut + 0.0).removesuffix(".0") for cut in self.cuts]
        opening, closing = "[)" if self.closed == "left" else "(]"
        lower_labels = ["(-inf", *(opening + end for end in cut_labels)]
        upper_labels = [*(end + closing for end in cut_labels), "inf)"]
        return [f"{low}, {high}" for low, high in zip(lower_labels, upper_labels, strict=True)]

    def assign_bins(self, values: pl.Series) -> pl.Series:
        """Return the bin index of each value. Missing values stay null."""
        numbers = to_float_array(values)
        if len(self.cuts) > _MAX_LINEAR_SEARCH_CUTS:
            bins = np.searchsorted(self.cuts, numbers, "right" if self.closed == "left" else "left")
        else:
            bins = np.zeros(len(numbers), np.uint8)
            for cut in self.cuts:
                bins += (numbers >= cut if self.closed == "left" else numbers > cut).view(np.uint8)
        bin_series = pl.Series(bins.astype(np.uint32))
        return bin_series.set(values.is_null(), None) if values.has_nulls() else bin_series


@dataclass(frozen=True)
class Binning:
    intervals: dict[str, Intervals]
    inconsistencies: int | None  # None unless the task is classification


class Discretizer(ColumnStep[Binning]):
    """Replaces numeric values with the interval that contains them."""

    accepted_kinds = NUMBERS
    rewrites_columns = True
    closed: ClassVar[ClosedSide]
    min_digits: ClassVar[int]  # minimum significant digits of a rounded cut point

    output: Annotated[
        Literal["labels", "means", "codes"],
        Field(description="Encode each bin as text, as its mean (smoothing), or as 0, 1, 2..."),
    ] = "labels"

    @abstractmethod
    def find_cuts(self, sorted_values: FloatArray, name: str, train: Table) -> FloatArray:
        """Return the cut points of column `name`. `sorted_values` is non-null and not constant."""

    def fit(self, train: Table) -> Binning:
        names = [name for name in self.columns if train[name].null_count() < len(train)]
        intervals = map_columns(lambda name: self._fit_intervals(name, train), names, len(train))
        if single_bin_columns := [
            n for n in names if not intervals[n].cuts and train[n].min() != train[n].max()
        ]:
            emit_notice(
                f"{self.key} found no cut point in {format_names(single_bin_columns)}, so all "
                "values share one bin. To keep a column as it is, name only the others in "
                '"columns".'
            )
        inconsistencies = (
            _count_inconsistencies(intervals, train) if train.task is Task.CLASSIFICATION else None
        )
        return Binning(intervals, inconsistencies)

    def _fit_intervals(self, name: str, train: Table) -> Intervals:
        sorted_values = np.sort(to_float_array(drop_missing(train[name])))
        if sorted_values[0] == sorted_values[-1]:
            return Intervals([], [float(sorted_values[0])], self.closed)
        cuts = np.unique(self.find_cuts(sorted_values, name, train))
        stops = sorted_values.searchsorted(cuts, self.closed).tolist()
        edges = [float(sorted_values[0]), *cuts.tolist(), float(sorted_values[-1])]
        rounded_cuts = [
            self._round_cut(edges[n : n + 3], sorted_values, stop) for n, stop in enumerate(stops)
        ]
        means = [
            _compute_mean(sorted_values[start:stop]) if start < stop else low / 2 + high / 2
            for (start, stop), (low, high) in zip(
                pairwise([0, *stops, len(sorted_values)]), pairwise(edges), strict=True
            )
        ]
        return Intervals(rounded_cuts, means, self.closed)

    def _round_cut(self, edges: list[float], sorted_values: FloatArray, rows_below: int) -> float:
        """Round a cut point to shorten its label, without moving any row to another bin."""
        previous_edge, cut, next_edge = edges
        tolerance = min(cut / 200 - previous_edge / 200, next_edge / 200 - cut / 200)
        for digits in range(self.min_digits, 17):
            rounded_cut = float(f"{cut:.{digits}g}")
            if (
                abs(rounded_cut - cut) <= tolerance
                and sorted_values.searchsorted(rounded_cut, self.closed) == rows_below
            ):
                return rounded_cut
        return cut

    def transform(self, binning: Binning, rows: Table, /) -> Table:
        names = [name for name in binning.intervals if name in rows.columns]
        binned_columns = map_columns(
            lambda n: self._encode_bins(binning.intervals[n], rows[n]), names, len(rows)
        )
        kind = ColumnKind.CATEGORY if self.output == "labels" else ColumnKind.NUMBER
        for name in names:
            rows = rows.with_column(name, kind=kind, is_integer=self.output == "codes")
        return rows.with_values(binned_columns)

    def _encode_bins(self, intervals: Intervals, values: pl.Series) -> pl.Series:
        bins = intervals.assign_bins(values)
        if self.output == "codes":
            return bins.cast(pl.Int64)
        bin_values = intervals.format_labels() if self.output == "labels" else intervals.means
        return pl.Series(bin_values)[bins]

    def explain_change(self, binning: Binning, name: str, rows: Table, /) -> str:
        labels = binning.intervals[name].format_labels()
        displayed_labels = labels if len(labels) <= 10 else [*labels[:5], "...", *labels[-2:]]
        output_notes = {
            "labels": "",
            "means": ", each given as its mean",
            "codes": ", numbered from 0",
        }
        return (
            f"Cut into {format_count(len(labels), 'interval')}{output_notes[self.output]}: "
            f"{' '.join(displayed_labels)}."
        )

    def get_metrics(self, binning: Binning, /) -> dict[str, float]:
        metrics = {"intervals": float(sum(len(bins.means) for bins in binning.intervals.values()))}
        if binning.inconsistencies is not None:
            metrics["inconsistencies"] = binning.inconsistencies
        return metrics


def _compute_mean(values: FloatArray) -> float:
    """Compute the mean of sorted `values` without overflow, clamped to their range."""
    with np.errstate(over="ignore"):
        return float(min(max((values / len(values)).sum(), values[0]), values[-1]))


def _count_inconsistencies(intervals: dict[str, Intervals], train: Table) -> int:
    """Count rows outside the majority class of rows with equal bins (Liu et al. 2002)."""
    train = train.filter_labeled()
    binned_table = train.with_values(
        {name: bins.assign_bins(train[name]) for name, bins in intervals.items()}
    )
    class_names, classes = train.classes
    patterns = find_first_duplicate(binned_table, binned_table.get_feature_names(MIXED))
    pairs, counts = np.unique(patterns * len(class_names) + classes, return_counts=True)
    majority_counts = np.zeros(len(train), np.int64)
    np.maximum.at(majority_counts, pairs // max(len(class_names), 1), counts)
    return len(train) - int(majority_counts.sum())
