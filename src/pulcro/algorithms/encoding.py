"""Encode tables as matrices: complete for most models, with missing values for boosted trees."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.columns import CATEGORIES, NUMBERS, ColumnKind
from pulcro.core.table import FloatArray, Table, encode_categories, list_categories, to_float_array

MAX_CATEGORIES = 50  # Per column. Rarer categories are encoded as all zeros.
MAX_Z_SCORE = 1e6  # so that no model overflows


@dataclass(frozen=True)
class DenseEncoder:
    """Median imputation and standardization for numbers, one-hot encoding for categories."""

    numeric_columns: list[str]
    # Each column is first divided by its largest magnitude, so that squares are finite.
    max_magnitudes: FloatArray
    medians: FloatArray
    means: FloatArray
    standard_deviations: FloatArray
    categories: dict[str, pl.Series]

    @classmethod
    def fit(
        cls, train: Table, max_categories: int = MAX_CATEGORIES, weights: FloatArray | None = None
    ) -> Self:
        numeric_columns = [name for name in train.get_feature_names(NUMBERS) if train[name].count()]
        values = train.to_matrix(numeric_columns)
        max_magnitudes = np.nanmax(np.abs(values), axis=0, initial=np.finfo(float).tiny)
        medians = (
            np.array([train[name].median() for name in numeric_columns], float) / max_magnitudes
        )
        values /= max_magnitudes
        np.copyto(values, medians, where=np.isnan(values))
        if weights is None:
            means, standard_deviations = values.mean(axis=0), values.std(axis=0)
        else:
            fractions = weights / weights.sum()
            means = fractions @ values
            standard_deviations = np.sqrt(fractions @ (values - means) ** 2)
        categories = {
            name: _list_frequent_categories(train[name], max_categories)
            for name in train.get_feature_names(CATEGORIES)
        }
        # A column that is constant in training is encoded as 0 for any later value.
        standard_deviations[standard_deviations < 1e-14] = np.inf
        return cls(
            numeric_columns,
            max_magnitudes,
            medians,
            means,
            standard_deviations,
            categories,
        )

    def transform(self, rows: Table) -> FloatArray:
        """Encode the numeric columns, then the categories. With neither, return a zero column."""
        return self.append_indicators(self.standardize_numbers(rows), rows, np.float64)

    def standardize_numbers(self, rows: Table) -> FloatArray:
        # modified in place, because it can be very large
        values = rows.to_matrix(self.numeric_columns)
        with np.errstate(over="ignore"):
            values /= self.max_magnitudes
        values.clip(-1e200, 1e200, out=values)
        np.copyto(values, self.medians, where=np.isnan(values))
        values -= self.means
        values /= self.standard_deviations
        return values.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=values)

    def append_indicators[Float: np.floating](
        self, numbers: FloatArray, rows: Table, dtype: type[Float]
    ) -> NDArray[Float]:
        """Return the encoded `numbers` of `rows`, followed by the indicators of its categories."""
        start = numbers.shape[1]
        width = start + sum(map(len, self.categories.values()))
        matrix = np.zeros((len(rows), max(width, 1)), dtype)
        matrix[:, :start] = numbers
        for name, known_categories in self.categories.items():
            indices = encode_categories(rows[name], known_categories)
            known_rows = np.flatnonzero(indices >= 0)
            matrix[known_rows, start + indices[known_rows]] = 1
            start += len(known_categories)
        return matrix


def list_boosting_columns(train: Table) -> list[str]:
    """Return the name of each column of the matrices from `encode_for_boosting`."""
    kinds = NUMBERS, frozenset({ColumnKind.DATE}), CATEGORIES
    return [name for kind in kinds for name in train.get_feature_names(kind)]


def encode_for_boosting(train: Table, test: Table) -> tuple[FloatArray, FloatArray, list[int]]:
    """Return the matrices of `train` and `test`, and the indices of their categorical columns.

    Dates become numbers and categories become codes. A missing value or unseen category is NaN.
    """
    numeric_columns = train.get_feature_names(NUMBERS)
    date_columns = train.get_feature_names(frozenset({ColumnKind.DATE}))
    categories = {
        name: list_categories(train[name]) for name in train.get_feature_names(CATEGORIES)
    }

    def encode_rows(rows: Table) -> FloatArray:
        columns = [to_float_array(rows[name]) for name in numeric_columns]
        columns += [
            to_float_array(rows[name].cast(pl.Datetime("ms")).to_physical())
            for name in date_columns
        ]
        for name, known_categories in categories.items():
            indices = encode_categories(rows[name], known_categories)
            columns.append(np.where(indices < 0, np.nan, indices))
        return np.column_stack(columns or [np.zeros(len(rows))])

    start = len(numeric_columns) + len(date_columns)
    return encode_rows(train), encode_rows(test), list(range(start, start + len(categories)))


def _list_frequent_categories(values: pl.Series, max_count: int) -> pl.Series:
    counts = values.drop_nulls().rename("value").value_counts(name="count")
    return counts.sort("count", "value", descending=[True, False])["value"].head(max_count).sort()
