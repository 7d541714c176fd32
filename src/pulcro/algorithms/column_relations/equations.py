"""The search for sums and products.

A sum is a linear fit, as is a product on a log scale. Forward selection proposes columns, and an
equation is accepted only if it holds row by row to within rounding error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from pulcro.algorithms.column_relations.relation import DAYS_PER_YEAR, ColumnRelation
from pulcro.algorithms.column_relations.sample import MAX_MAGNITUDE, ColumnSample
from pulcro.algorithms.column_relations.screening import rank_dependent_columns
from pulcro.algorithms.rounding import HALF_UNIT, apply_log, mask_non_finite
from pulcro.algorithms.sparse_regression import (
    compute_robust_std,
    fit_robust_linear,
    mask_informative_rows,
    select_forward,
)
from pulcro.core.table import FloatArray, Mask

_SEARCH_ROWS = 200
_FIT_ROWS = 500
_MAX_TERMS = {"sum": 16, "product": 3}
_MAX_FAILURES = 4  # columns that pass the screening but have no equation
_MAX_NEAR_MISS_RATE = 0.01
# By whether the weights are round. Fitted weights hold by chance more easily.
_MIN_AGREEMENT = {True: 0.72, False: 0.86}
_MAX_TOLERANCE = {True: 0.25, False: 0.02}  # relative to the spread
_RELATIVE_TOLERANCES = (1e-6, 1e-4)  # for numbers rounded to significant digits

_Coefficients = dict[int, float]  # by column index; the weighted sum is constant


@dataclass(frozen=True)
class EquationSearch:
    """The search for the equations of one form."""

    sample: ColumnSample
    form: Literal["sum", "product"]

    @cached_property
    def values(self) -> FloatArray:
        """The sample on the scale in which equations of this form are linear."""
        if self.form == "sum":
            return self.sample.values
        logs = mask_non_finite(apply_log(self.sample.values))
        return np.where(self.sample.is_date, np.nan, logs)

    def find_equations(self, known_equations: Sequence[ColumnRelation]) -> list[ColumnRelation]:
        """Return equations that each add a column to those of `known_equations`."""
        values = self.values[:_SEARCH_ROWS]
        is_informative = np.column_stack([mask_informative_rows(column) for column in values.T])
        related_names = {name for equation in known_equations for name in equation.columns}
        equations, failure_count = [], 0
        units = self.sample.units
        if self.form == "product":  # on a log scale, a unit is relative to the geometric mean
            mean_logs = np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
            units = np.nan_to_num(units / np.exp(mean_logs))
        for target in rank_dependent_columns(values, is_informative, units):
            if self.sample.names[target] in related_names:
                continue
            if equation := self.find_equation(target):
                equations.append(equation)
                related_names.update(equation.columns)
            elif (failure_count := failure_count + 1) == _MAX_FAILURES:
                break
        return equations

    def find_equation(self, target: int) -> ColumnRelation | None:
        is_informative = mask_informative_rows(self.values[:, target])
        values = self.values[np.flatnonzero(is_informative)[:_SEARCH_ROWS]]
        others = np.delete(np.arange(values.shape[1]), target)
        _, subsets = select_forward(values[:, others], values[:, target], _MAX_TERMS[self.form])
        for subset in subsets:
            for coefficients, is_round in self.fit_coefficients(target, others[subset].tolist()):
                if equation := self.verify_equation(coefficients, is_round):
                    return equation
        return None

    def fit_coefficients(
        self, target: int, terms: list[int]
    ) -> Iterator[tuple[_Coefficients, bool]]:
        """Yield the coefficients rounded, if they are close to round ones, and then as fitted."""
        values = self.values[:, [target, *terms]]
        values = values[~np.isnan(values).any(axis=1)]
        values = values[mask_informative_rows(values[:, 0])][:_FIT_ROWS]
        if len(values) < 12 + 2 * len(terms):
            return
        weights, errors = fit_robust_linear(values[:, 1:], values[:, 0], np.ones(len(values), bool))
        if not (np.abs(weights) < MAX_MAGNITUDE).all():
            return
        # Forward selection may have added terms that only fit rounding errors.
        effects = np.abs(weights) * np.ptp(values[:, 1:], axis=0)
        noise = 2 * np.median(errors) + 1e-6 * compute_robust_std(values[:, 0])
        is_needed = (effects > noise) & (np.abs(weights) > 1 / MAX_MAGNITUDE)
        if not is_needed.all():
            if is_needed.any():
                yield from self.fit_coefficients(target, np.array(terms)[is_needed].tolist())
            return
        fitted = dict(zip([target, *terms], [-1.0, *weights.tolist()], strict=True))
        fitted = self.solve_for_result(fitted)
        rounded = {index: self.round_weight(weight) for index, weight in fitted.items()}
        if all(abs(rounded[index] / weight - 1) < 0.06 for index, weight in fitted.items()):
            # The constant of a proportion is a fitted weight.
            is_proportion = self.form == "product" and list(rounded.values()) == [-1, 1]
            yield self.add_sparse_terms(rounded), not is_proportion
        if self.form == "sum":
            yield (
                {i: round(w) if abs(round(w) / w - 1) < 1e-7 else w for i, w in fitted.items()},
                False,
            )

    def round_weight(self, weight: float) -> float:
        """Return the nearest exponent, or the nearest integer or reciprocal of one."""
        if self.form == "product":
            return float(np.clip(np.round(2 * weight) / 2, -3, 3))
        ratio = max(abs(weight), 1 / abs(weight))
        # Any large ratio is close to an integer, so only unit conversions count.
        ratios = [*range(1, 17), 24, 60, 100, 1e3, 1_440, 3_600, 86_400, 1e6]
        ratios += [DAYS_PER_YEAR, DAYS_PER_YEAR / 12] * bool(self.sample.is_date.any())
        nearest = min(ratios, key=lambda candidate: abs(candidate - ratio))
        return float(np.copysign(nearest if abs(weight) > 1 else 1 / nearest, weight))

    def solve_for_result(self, coefficients: _Coefficients) -> _Coefficients:
        """Return `coefficients` with -1 for the column that reads as the result, which is first.

        That is a duration, or else a column whose sign no other has, such as a total.
        """

        def rank_column(index: int) -> tuple[bool, int, int]:
            same_sign_count = sum(c * coefficients[index] > 0 for c in coefficients.values())
            return bool(self.sample.is_date[index]), same_sign_count, -index

        result = min(coefficients, key=rank_column)
        order = sorted(coefficients, key=lambda index: (index != result, index))
        return {index: -coefficients[index] / coefficients[result] for index in order}

    def add_sparse_terms(self, coefficients: _Coefficients) -> _Coefficients:
        """Add the parts of a sum that are usually 0, whose rows a robust fit ignores."""
        while self.form == "sum":
            residuals = self.values[:, list(coefficients)] @ list(coefficients.values())
            rows = np.flatnonzero(~np.isnan(residuals))
            if not len(rows):
                break
            residuals = residuals[rows, None] - np.median(residuals[rows])
            margin = 4 * np.median(np.abs(residuals)) + 1e-6
            values = self.values[rows]
            # Missing values count as misses, so that no term shrinks the checkable rows.
            hit_counts = [(np.abs(residuals + s * values) <= margin).sum(axis=0) for s in (1, -1)]
            gains = np.array(hit_counts) - (np.abs(residuals) <= margin).sum()
            gains[:, list(coefficients)] = gains[:, ~(values == 0).any(axis=0)] = 0
            if gains.max() < 2:
                break
            is_subtracted, index = divmod(int(gains.argmax()), values.shape[1])
            coefficients = self.solve_for_result({**coefficients, index: (-1.0) ** is_subtracted})
        return coefficients

    def verify_equation(self, coefficients: _Coefficients, is_round: bool) -> ColumnRelation | None:
        """Return the equation with the least tolerance that covers rounding, if it holds."""
        indices, weights = list(coefficients), np.array(list(coefficients.values()))
        is_complete = ~np.isnan(self.sample.values[:, indices]).any(axis=1)
        matrix, scaled = (v[is_complete][:, indices] for v in (self.sample.values, self.values))
        scaled = scaled[~np.isnan(scaled).any(axis=1)]
        if len(scaled) < 12:
            return None
        spreads = np.abs(weights) * [_compute_spread(column) for column in scaled.T]
        if not is_round and spreads.max() > 100 * spreads[0]:  # collinear terms that cancel out
            return None
        names = tuple(self.sample.names[index] for index in indices)
        exact = ColumnRelation(
            self.form,
            names,
            tuple(float(f"{weight:.15g}") for weight in weights[1:]),
            self.estimate_constant(-scaled @ weights, spreads[0]),
            units=tuple(self.sample.units[indices].tolist()),
            tolerances=(0.0,) * len(names),
            date_columns=tuple(np.array(names, object)[self.sample.is_date[indices]]),
            row_count=len(matrix),
        )
        # The tolerance must be small against the result, and against the largest term.
        max_tolerance = _MAX_TOLERANCE[is_round] * min(spreads[0], spreads[1:].max())
        if not is_round:  # a fitted term must explain more than rounding
            max_tolerance = min(max_tolerance, spreads.min() / 2)
        candidates = list(self.relax_equation(exact, matrix, max_tolerance))
        max_rate = _estimate_max_violation_rate(candidates[-1], matrix)
        for candidate in candidates:
            is_violation = candidate.mask_matrix_violations(matrix)
            if is_violation.mean() <= max_rate:
                is_supported = _is_supported(matrix, is_violation, is_round)
                rate = round(float(is_violation.mean()), 4)
                return replace(candidate, violation_rate=rate) if is_supported else None
        return None

    def estimate_constant(self, residuals: FloatArray, spread: float) -> float:
        """Return the center of `residuals` as a constant of this form, rounded if that fits."""
        deviations = np.abs(residuals - np.median(residuals))
        noise = float(np.median(deviations)) + 1e-7 * spread + 1e-300
        # Rounding errors are bounded, so the middle of their range is more precise than a median.
        center = float(np.quantile(residuals[deviations <= 2.5 * noise], [0.02, 0.98]).mean())
        if self.form == "product":
            power = round(center / np.log(10))
            is_power = abs(center - power * np.log(10)) <= noise
            return float(np.power(10.0, power) if is_power else np.exp(center))
        return 0.0 if abs(center) <= noise else round(center, int(np.ceil(-np.log10(noise / 5))))

    def relax_equation(
        self, equation: ColumnRelation, matrix: FloatArray, max_tolerance: float
    ) -> Iterator[ColumnRelation]:
        """Yield `equation`, and then with one more source of rounding error each, smallest first.

        A count is exact, so it must not add the rounding error of its unit.
        """
        yield equation
        sizes, weights = np.median(np.abs(matrix), axis=0), np.abs([1, *equation.weights])
        slopes = weights / sizes if self.form == "product" else weights
        half_units = HALF_UNIT * np.array(equation.units)
        # An age may be a difference of calendar years, which rounds twice.
        indices = [*range(len(sizes)), *[0] * (len(equation.date_columns) > 1)]
        sources = [(slopes[index] * half_units[index], index, 0.0) for index in indices]
        sources += [(np.nansum(slopes * sizes) * size, 0, size) for size in _RELATIVE_TOLERANCES]
        tolerances, total = np.zeros(len(sizes)), 0.0
        for error, index, relative_tolerance in sorted(s for s in sources if s[0] > 0):
            if (total := total + error) > max_tolerance:
                return
            tolerances[index] += 0 if relative_tolerance else half_units[index]
            equation = replace(
                equation,
                tolerances=tuple(tolerances.tolist()),
                relative_tolerance=relative_tolerance or equation.relative_tolerance,
            )
            yield equation


def _compute_spread(values: FloatArray) -> float:
    """Return the robust standard deviation of `values`, apart from a dominant value."""
    is_informative = mask_informative_rows(values)
    return compute_robust_std(values[is_informative]) if is_informative.any() else 0.0


def _estimate_max_violation_rate(equation: ColumnRelation, matrix: FloatArray) -> float:
    """Return the violation rate that wrong cells can explain, as opposed to noise.

    Noise causes near misses. Wrong cells mostly cause large errors, as cells of other rows do.
    """
    loose = replace(equation, tolerances=tuple(3 * tolerance for tolerance in equation.tolerances))
    row_count, column_count = matrix.shape
    is_swapped = np.arange(row_count)[:, None] % column_count == np.arange(column_count)
    corrupted = np.where(is_swapped, np.roll(matrix, 1, axis=0), matrix)
    detection_rate = max(loose.mask_matrix_violations(corrupted).mean(), 0.5)
    far_miss_rate = loose.mask_matrix_violations(matrix).mean()
    return float(far_miss_rate / detection_rate**1.5 + _MAX_NEAR_MISS_RATE)


def _is_supported(matrix: FloatArray, is_violation: Mask, is_round: bool) -> bool:
    """Return whether the rows that satisfy an equation are too many and varied for chance."""
    column_count: int = matrix.shape[1]
    # Two columns are often equal in most rows without a rule, such as plan and outcome.
    min_agreement = _MIN_AGREEMENT[is_round and column_count > 2]
    # A line fits any two values, and repeated rows add no evidence.
    is_rare = mask_informative_rows(matrix[:, 0], mode_count=2)
    if (
        not is_rare.any()
        or 1 - max(is_violation.mean(), is_violation[is_rare].mean()) < min_agreement
    ):
        return False
    hits = matrix[is_rare & ~is_violation]
    if is_round:  # a weighted sum serves as the hash of a row
        return len(np.unique(hits @ np.sqrt(np.arange(2, column_count + 2)))) >= 6 + column_count
    return len(np.unique(hits[:, 0])) >= 6 + 3 * column_count
