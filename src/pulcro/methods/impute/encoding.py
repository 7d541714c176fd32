"""Column encodings for the imputation models: z-scores for numbers, one-hot for categories."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite, nextafter
from typing import Annotated, NamedTuple, cast

import numpy as np
import polars as pl

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, IntArray, Mask, Table, encode_categories, to_float_array

MIN_ROWS = MIN_SHARED_ROWS  # per encoded feature
MAX_ENCODED_FEATURES = 160  # in one model
_MAX_CATEGORIES = 32  # per column
# Distances from the central 95% of a column, in multiples of its width.
_OUTLIER_MARGIN, _EXTREME_MARGIN, _CORROBORATED_MARGIN = 0.5, 3.0, 25.0


@dataclass(frozen=True)
class NumericEncoding:
    """The z-score encoding of a numeric column."""

    low: float  # the observed range
    high: float
    is_integer: Annotated[bool, stored_as("whole")]
    center: Annotated[float, stored_as("centre")]
    std: Annotated[float, stored_as("spread")]
    # values outside the fences are treated as missing
    lower_fence: Annotated[float, stored_as("floor")]
    upper_fence: Annotated[float, stored_as("ceiling")]

    width = 1

    def __post_init__(self) -> None:
        numbers = self.low, self.high, self.center, self.std, self.lower_fence, self.upper_fence
        if not (all(map(isfinite, numbers)) and self.low <= self.high and self.std > 0):
            raise ValueError("a column's scale is invalid")

    def encode_column(self, values: pl.Series) -> FloatArray:
        cells = to_float_array(values)
        inliers = np.where((cells >= self.lower_fence) & (cells <= self.upper_fence), cells, np.nan)
        return ((inliers - self.center) / self.std)[:, None]

    def decode_column(self, X: FloatArray) -> pl.Series:
        with np.errstate(over="ignore"):
            cells = np.nan_to_num(X[:, 0]) * self.std + self.center
        return pl.Series(
            (cells.round() + 0.0 if self.is_integer else cells).clip(self.low, self.high)
        )


@dataclass(frozen=True)
class CategoricalEncoding:
    """One-hot encoding of a column's most frequent categories. A binary column uses one feature."""

    categories: Annotated[list[str], stored_as("levels")]
    is_binary: Annotated[bool, stored_as("binary")]

    def __post_init__(self) -> None:
        if len(set(self.categories)) != len(self.categories) or self.width < 1:
            raise ValueError("a column's categories are invalid")

    @property
    def width(self) -> int:
        return len(self.categories) - self.is_binary

    @cached_property
    def _category_series(self) -> pl.Series:
        return pl.Series(self.categories, dtype=pl.String)

    def get_indices(self, values: pl.Series) -> IntArray:
        """Return each value's index in `categories`; -1 if it is missing or unknown."""
        return encode_categories(values.cast(pl.String), self._category_series)

    def encode_column(self, values: pl.Series) -> FloatArray:
        indices = self.get_indices(values)
        # 2, for a spread like a z-score's
        X = np.where(indices[:, None] == np.arange(self.width), 2.0, 0)
        X[indices < 0 if self.is_binary else values.is_null().to_numpy()] = np.nan
        return X

    def select_indices(self, X: FloatArray) -> IntArray:
        """Return the index of each row's most likely category."""
        return (X[:, 0] < 1).astype(np.int64) if self.is_binary else X.argmax(axis=1)

    def decode_column(self, X: FloatArray) -> pl.Series:
        return self._category_series.gather(self.select_indices(X))


ColumnEncoding = NumericEncoding | CategoricalEncoding


def get_min_max(numbers: pl.Series) -> tuple[float, float]:
    return cast(float, numbers.min()), cast(float, numbers.max())


def fit_numeric_encodings(
    sample: Table, train: Table, should_round: Callable[[pl.Series], bool]
) -> dict[str, NumericEncoding]:
    """Fit an encoding for each numeric column of `sample`, except near-constant ones."""
    cells = dict(zip(sample.columns, sample.to_matrix(sample.columns).T, strict=True))
    ranges = {
        name: central_range for name in cells if (central_range := _CentralRange.fit(cells[name]))
    }
    is_outlier = np.array(
        [
            central_range.is_outside(cells[name], _OUTLIER_MARGIN)
            for name, central_range in ranges.items()
        ]
    )
    encodings = {}
    for index, (name, central_range) in enumerate(ranges.items()):
        # An error affects one cell, whereas a valid extreme also shows in another column.
        is_extreme = central_range.is_outside(cells[name], _EXTREME_MARGIN)
        corroborated_count = np.delete(is_outlier[:, is_extreme].sum(axis=1), index).max(initial=0)
        margin = (
            _CORROBORATED_MARGIN
            if corroborated_count >= max(is_extreme.sum() / 2, 2)
            else _EXTREME_MARGIN
        )
        lower_fence, upper_fence = central_range.compute_fences(margin)
        inliers = cells[name][(cells[name] >= lower_fence) & (cells[name] <= upper_fence)]
        std = (
            float(((inliers - central_range.center) / central_range.span).std())
            * central_range.span
        )
        minimum, maximum = get_min_max(train[name])
        # Rounded inward, since a large integer may not be representable as a float.
        low = nextafter(minimum, inf) if float(minimum) < minimum else float(minimum)
        high = nextafter(maximum, -inf) if float(maximum) > maximum else float(maximum)
        if std > 0 and low < high:
            encodings[name] = NumericEncoding(
                low,
                high,
                should_round(train[name]),
                central_range.center,
                std,
                lower_fence,
                upper_fence,
            )
    return encodings


class _CentralRange(NamedTuple):
    """A numeric column's median, and the interval that holds 95% of its other values."""

    center: float
    start: float
    span: float

    @classmethod
    def fit(cls, cells: FloatArray) -> _CentralRange | None:
        cells = np.sort(cells[~np.isnan(cells)])
        center = float(cells[len(cells) // 2]) if len(cells) else 0.0
        # Exclude the median's rows, or all non-zero values of a sparse column would be extreme.
        if len(non_median_values := cells[cells != center]) < MIN_ROWS:
            return None
        trim_count = max(len(non_median_values) // 40, int(len(non_median_values) > 2 * MIN_ROWS))
        start = min(float(non_median_values[trim_count]), center)
        stop = max(float(non_median_values[-1 - trim_count]), center)
        central_range = cls(center, start, stop - start)
        lower_fence, upper_fence = central_range.compute_fences(_CORROBORATED_MARGIN)
        return central_range if isfinite(upper_fence - lower_fence) else None

    def compute_fences(self, margin: float) -> tuple[float, float]:
        return self.start - margin * self.span, self.start + (1 + margin) * self.span

    def is_outside(self, cells: FloatArray, margin: float) -> Mask:
        lower_fence, upper_fence = self.compute_fences(margin)
        return (cells < lower_fence) | (cells > upper_fence)


def fit_categorical_encodings(
    sample: Table, names: Iterable[str], feature_budget: int
) -> dict[str, CategoricalEncoding]:
    """Allocate about `feature_budget` features: two per column, the rest by frequency."""
    frequency_tables = {
        name: sample[name]
        .drop_nulls()
        .rename("category")
        .value_counts(name="count")
        .sort("count", "category", descending=[True, False])
        for name in names
    }
    counts = {
        name: frequency_table["count"].to_numpy()
        for name, frequency_table in frequency_tables.items()
    }
    extra_categories = [
        (-int(count), name)
        for name, category_counts in counts.items()
        for count in category_counts[2:_MAX_CATEGORIES]
    ]
    admitted_names = [
        name for _, name in sorted(extra_categories)[: max(feature_budget - 2 * len(counts), 0)]
    ]
    encodings = {}
    for name, category_counts in counts.items():
        category_count = int((category_counts[: 2 + admitted_names.count(name)] >= MIN_ROWS).sum())
        if (
            category_count > 1
            or category_counts[category_count:].sum() >= MIN_ROWS * category_count > 0
        ):
            categories = frequency_tables[name]["category"].head(category_count).to_list()
            encodings[name] = CategoricalEncoding(
                categories, is_binary=category_count == len(category_counts) == 2
            )
    return encodings


def compute_feature_slices(encodings: Mapping[str, ColumnEncoding]) -> dict[str, slice]:
    """Return the slice of encoded features for each column."""
    stops = np.cumsum([encoding.width for encoding in encodings.values()]).tolist()
    return dict(zip(encodings, map(slice, [0, *stops], stops, strict=False), strict=True))


def encode_rows(encodings: Mapping[str, ColumnEncoding], rows: Table) -> FloatArray:
    """Return the encoded `rows`, with NaN for missing values and for absent columns."""
    X = np.full((sum(encoding.width for encoding in encodings.values()), len(rows)), np.nan)
    for name, span in compute_feature_slices(encodings).items():
        if name in rows.columns:
            X[span] = encodings[name].encode_column(rows[name]).T
    return np.ascontiguousarray(X.T)
