"""A relation between columns, which checks rows and implies values."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from pulcro.algorithms.rounding import mask_non_finite, to_numbers
from pulcro.core.columns import ColumnKind
from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.table import FloatArray, Mask, Table

RELATED_KINDS = frozenset({ColumnKind.NUMBER, ColumnKind.DATE})
DAYS_PER_YEAR = 365.25
FLOAT_ERROR = 1e-12  # relative
_MAX_ABSOLUTE_DAYS = 2_900_000  # about the year 9900


@dataclass(frozen=True)
class ColumnRelation:
    """A relation of `columns[0]` to the other columns. Dates count as days since 1970.

    - "sum": it equals `constant` plus each other column times its weight.
    - "product": it equals `constant` times each other column to the power of its weight.
    - "order": it is at most `columns[1]`.
    """

    form: Literal["sum", "product", "order"]
    columns: tuple[str, ...]
    weights: tuple[float, ...] = ()  # of `columns[1:]`
    constant: float = 0.0
    units: tuple[float, ...] = ()  # to which each column is rounded, or 0
    tolerances: tuple[float, ...] = ()  # the rounding error allowed in each column
    relative_tolerance: float = FLOAT_ERROR  # the same, as a fraction of each value
    date_columns: tuple[str, ...] = ()
    violation_rate: float = 0.0  # in training, of `row_count`
    row_count: int = 0  # the sampled training rows that have a value in every column

    def __post_init__(self) -> None:
        lengths = {len(self.weights) + 1, len(self.units), len(self.tolerances)}
        expected_lengths = {2} if self.form == "order" else lengths
        if len(self.columns) < 2 or {len(self.columns)} != expected_lengths or 0 in self.weights:
            raise ValueError(f"a relation of form {self.form!r} does not match its columns")

    def format_sentence(self) -> str:
        """Return the relation as a sentence."""
        first, *others = (f'"{name}"' for name in self.columns)
        if self.form == "order":
            return f"{first} is never {'after' if self.date_columns else 'above'} {others[0]}."
        terms = sorted(zip(others, self.weights, strict=True), key=lambda term: term[1] < 0)
        if self.form == "product":
            formula = _format_product(terms, self.constant)
        else:
            formula = self._format_date_difference(terms) or _format_sum(terms, self.constant)
        return f"{first} equals {formula}{', to within rounding' * any(self.tolerances)}."

    def mask_checkable(self, table: Table) -> Mask:
        """Return a mask of the rows that have a value in every column."""
        return np.asarray(~np.isnan(self._to_matrix(table)).any(axis=1))

    def mask_violations(self, table: Table) -> Mask:
        """Return a mask of the rows that violate the relation by more than rounding."""
        return self.mask_matrix_violations(self._to_matrix(table))

    @np.errstate(all="ignore")
    def compute_implied(self, table: Table, name: str) -> pl.Series:
        """Return the values of column `name` that the others imply. An order implies none."""
        dtype, index = table[name].dtype, self.columns.index(name)
        if self.form == "order":
            return table[name].clear(len(table))
        values, _ = self._solve_interval(self._to_matrix(table), index, 0)
        if unit := self.units[index]:
            values = np.round(values / unit) * unit
        if dtype.is_temporal():
            values = np.where(np.abs(values) < _MAX_ABSOLUTE_DAYS, values, np.nan)
            milliseconds = pl.Series(np.round(values * MILLISECONDS_PER_DAY), nan_to_null=True)
            timestamps = milliseconds.cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
            return timestamps.cast(dtype, strict=False)
        numbers = pl.Series(mask_non_finite(values) + 0.0, nan_to_null=True)
        numbers = numbers.round() if dtype.is_integer() else numbers.round_sig_figs(14)
        return numbers.cast(dtype, strict=False)

    def mask_matrix_violations(self, matrix: FloatArray) -> Mask:
        """Return `mask_violations` for a `matrix` of the values of `columns`."""
        low, high = self._solve_bounds(matrix, 0)
        return (matrix[:, 0] < low) | (matrix[:, 0] > high)

    def _to_matrix(self, table: Table) -> FloatArray:
        matrix = np.full((len(table), len(self.columns)), np.nan, order="F")
        for index, name in enumerate(self.columns):
            kind = ColumnKind.DATE if name in self.date_columns else ColumnKind.NUMBER
            if name in table.columns and table.columns[name].kind is kind:
                matrix[:, index] = to_numbers(table[name])
        return matrix

    @np.errstate(all="ignore")
    def _solve_bounds(self, matrix: FloatArray, index: int) -> tuple[FloatArray, FloatArray]:
        if self.form == "order":
            other = matrix[:, 1 - index]
            return (other, other + np.inf) if index else (other - np.inf, other)
        errors = np.array(self.tolerances) + self.relative_tolerance * np.abs(matrix)
        low, high = self._solve_interval(matrix, index, errors)
        margin = self.tolerances[index] + self.relative_tolerance * np.fmin(abs(low), abs(high))
        return low - margin, high + margin

    def _solve_interval(
        self, matrix: FloatArray, index: int, errors: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """Solve for column `index` by interval arithmetic, given each cell's error."""
        coefficients = np.array([-1, *self.weights])
        weights = -np.delete(coefficients, index) / coefficients[index]
        values = np.delete(matrix, index, axis=1)
        errors = np.delete(np.broadcast_to(errors, matrix.shape), index, axis=1)
        if self.form == "sum":
            center = values @ weights - self.constant / coefficients[index]
            radius = errors @ np.abs(weights)
            return center - radius, center + radius
        factor = np.float64(self.constant) ** (-1 / coefficients[index])
        is_negative = (values[:, weights % 2 == 1] < 0).sum(axis=1) % 2 == 1
        low, high = (
            factor * np.exp(np.log((np.abs(values) + shift * errors).clip(0)) @ weights)
            for shift in (-np.sign(weights), np.sign(weights))
        )
        return np.where(is_negative, -high, low), np.where(is_negative, -low, high)

    def _format_date_difference(self, terms: list[tuple[str, float]]) -> str | None:
        """Format a duration or an age, or return None for any other sum."""
        if self.date_columns != self.columns[1:] or not self.date_columns:
            return None
        (end, weight), *others = terms
        unit_names = {1: "days", 7: "weeks", DAYS_PER_YEAR: "years", DAYS_PER_YEAR / 12: "months"}
        unit_names |= {1 / 24: "hours", 1 / 1_440: "minutes", 1 / 86_400: "seconds"}
        unit = next((n for days, n in unit_names.items() if abs(abs(weight) * days - 1) < 1e-3), "")
        if not unit or [other for _, other in others] not in ([], [-weight]):
            return None
        if not others:
            start, end = ("a fixed date", end) if weight > 0 else (end, "a fixed date")
            return f"the {unit} from {start} to {end}"
        # A constant below 1 comes from rounding down or up.
        offset = _format_sum([("", 1)], self.constant) * (abs(self.constant) >= 1)
        return f"the {unit} from {others[0][0]} to {end}{offset}"


def _format_sum(terms: list[tuple[str, float]], constant: float) -> str:
    parts = [(weight, f"{abs(weight):.4g} * {name}".removeprefix("1 * ")) for name, weight in terms]
    if constant:
        parts.insert(0 if terms[0][1] < 0 else len(parts), (constant, f"{abs(constant):.6g}"))
    text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
    return text.removeprefix(" + ").removeprefix(" " * (parts[0][0] < 0))


def _format_product(terms: list[tuple[str, float]], constant: float) -> str:
    text = "".join(
        f" {'/' if power < 0 else '*'} {name}" + f"^{abs(power):g}" * (abs(power) != 1)
        for name, power in terms
    )
    return f"{constant:.6g}{text}".removeprefix("1 * ")
