"""The sampled columns in which relations are searched."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from pulcro.algorithms.rounding import infer_rounding_unit, to_numbers
from pulcro.core.table import FloatArray, Mask, Table

MAX_MAGNITUDE = 1e30  # larger values and weights could overflow, so they are ignored
_MIN_VALUES = 15
_MAX_UNIT_ROWS = 200
_TIME_UNITS = np.array([1, 1 / 24, 1 / 1_440, 1 / 86_400])  # in days


@dataclass(frozen=True)
class ColumnSample:
    names: list[str]
    values: FloatArray  # rows in random order by columns, with NaN for missing values
    is_date: Mask

    @classmethod
    def from_table(cls, table: Table, names: Iterable[str]) -> Self:
        """Convert the columns `names`, without the constant and the nearly empty ones."""
        columns: dict[str, pl.Series] = {}
        for name in names:
            values = table[name]
            if values.count() >= _MIN_VALUES and values.min() != values.max():
                columns[name] = values
        matrix = np.array([to_numbers(values) for values in columns.values()]).T
        return cls(
            list(columns),
            np.where(np.abs(matrix) < MAX_MAGNITUDE, matrix, np.nan),
            np.array([values.dtype.is_temporal() for values in columns.values()], bool),
        )

    @cached_property
    def units(self) -> FloatArray:
        """The unit to which each column was rounded, or 0."""
        return np.array([self._infer_unit(index) for index in range(len(self.names))])

    def _infer_unit(self, index: int) -> float:
        values = self.values[:, index]
        values = values[~np.isnan(values)][:_MAX_UNIT_ROWS]
        if not self.is_date[index]:
            return infer_rounding_unit(values) if values.any() else 0.0
        multiples = values[:, None] / _TIME_UNITS
        is_multiple = np.abs(multiples - np.round(multiples)) < 1e-4
        return float(_TIME_UNITS[is_multiple.mean(axis=0) >= 0.8].max(initial=0))
