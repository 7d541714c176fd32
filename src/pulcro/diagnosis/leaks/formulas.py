"""Columns from which a numeric target can be computed.

A sum is a linear fit, as is a product or a ratio on a log scale. Forward selection proposes
columns, and a formula is accepted only if it holds row by row to within rounding error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pulcro.algorithms.rounding import (
    ScaleFunction,
    apply_identity,
    apply_log,
    estimate_rounding_error,
    infer_rounding_unit,
    mask_non_finite,
    to_numbers,
)
from pulcro.algorithms.sparse_regression import (
    compute_robust_std,
    fit_robust_linear,
    mask_informative_rows,
    select_forward,
)
from pulcro.core.columns import ColumnKind, Task
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.diagnosis.identifiers import sample_row_indices
from pulcro.diagnosis.leaks.leak import MAX_ORDINAL_VALUES, MIN_COPY_AGREEMENT, Leak, format_support
from pulcro.errors import format_names

FormulaTerm = tuple[str, ...]  # a column, or the product of two


# The target's scale function, the columns' scale function, and the maximum number of terms.
_FORMULA_FAMILIES: list[tuple[ScaleFunction, ScaleFunction, int]] = [
    (apply_identity, apply_identity, 16),
    (apply_log, apply_log, 4),
    (apply_log, apply_identity, 1),
    (np.log1p, apply_identity, 1),
    (apply_identity, apply_log, 1),
    (apply_identity, np.log1p, 1),
]
_MAX_SEARCH_ROWS = 600
_EXACT_TOLERANCE = 2e-4  # relative to the target's spread


def find_formula_leaks(table: Table) -> list[Leak]:
    """Return formulas for the target that have no column in common."""
    if not table.labels.dtype.is_numeric() or table.labels.n_unique() < 3:
        return []
    names = table.get_feature_names(frozenset({ColumnKind.NUMBER, ColumnKind.DATE}))
    columns = {name: to_numbers(table[name]) for name in names if table[name].n_unique() > 1}
    leaks = []
    for family in _FORMULA_FAMILIES[: 2 if table.task is Task.CLASSIFICATION else None]:
        while columns and (leak := _FormulaSearch(table, columns, *family).find_leak()):
            leaks.append(leak)
            columns = {name: v for name, v in columns.items() if name not in leak.columns}
    return leaks


@dataclass(frozen=True)
class _FormulaSearch:
    """The search for one family of formulas."""

    table: Table
    columns: dict[str, FloatArray]
    target_scale: ScaleFunction
    scale: ScaleFunction
    max_terms: int

    def find_leak(self) -> Leak | None:
        for terms in self.propose_terms():
            if leak := self.evaluate_terms(terms):
                # Backward elimination: forward selection may have added unnecessary terms.
                for term in terms[::-1]:
                    reduced_terms = [other for other in terms if other != term]
                    reduced_leak = self.evaluate_terms(reduced_terms) if reduced_terms else None
                    if reduced_leak and reduced_leak.score >= leak.score - 0.002:
                        terms, leak = reduced_terms, reduced_leak
                return leak
        return None

    def compute_target(self) -> FloatArray:
        return mask_non_finite(self.target_scale(to_numbers(self.table.labels)))

    def build_matrix(
        self, terms: list[FormulaTerm], rows: Mask | slice = slice(None)
    ) -> FloatArray:
        products = [np.prod([self.columns[name][rows] for name in term], axis=0) for term in terms]
        return mask_non_finite(self.scale(np.array(products).T))

    def propose_terms(self) -> Iterator[list[FormulaTerm]]:
        target = self.compute_target()
        informative_rows = np.flatnonzero(mask_informative_rows(target))
        search_mask = np.zeros(len(target), bool)
        search_mask[
            informative_rows[sample_row_indices(len(informative_rows), _MAX_SEARCH_ROWS)]
        ] = True
        terms: list[FormulaTerm] = [(name,) for name in self.columns]
        selected, best_subsets = select_forward(
            self.build_matrix(terms, search_mask), target[search_mask], self.max_terms
        )
        yield from ([terms[index] for index in indices] for indices in best_subsets)
        if self.target_scale is self.scale is apply_identity and len(selected) > 1:
            # Such as price * quantity + shipping.
            terms = [terms[index] for index in selected[:6]]
            terms += [left + right for left, right in combinations(terms, 2)]
            _, best_subsets = select_forward(
                self.build_matrix(terms, search_mask), target[search_mask], 6
            )
            yield from ([terms[index] for index in indices] for indices in best_subsets)

    def evaluate_terms(self, terms: list[FormulaTerm]) -> Leak | None:
        """Return a leak if a formula in `terms` holds on enough rows."""
        matrix, target = self.build_matrix(terms), self.compute_target()
        is_complete = ~np.isnan(matrix).any(axis=1) & ~np.isnan(target)
        is_informative = mask_informative_rows(target)[is_complete]
        # A line fits any two target values, so only the other values support a formula.
        is_rare = mask_informative_rows(target[is_complete], mode_count=2)
        if is_rare.sum() < 15 + 3 * len(terms) or is_complete.mean() < 0.2:
            return None
        matrix, target = matrix[is_complete], target[is_complete]
        weights, errors = fit_robust_linear(matrix, target, is_informative)
        names = tuple(name for name in self.columns if any(name in term for term in terms))
        magnitudes = np.abs(weights)
        is_simple = (
            len(names) <= 3
            or magnitudes.max() <= 1.02 * magnitudes.min()
            or self.scale is apply_log
        )
        target_spread = compute_robust_std(target[is_informative])
        # A legitimate feature often matches a low-cardinality target exactly.
        min_agreement = 0.9 if self.table.labels.n_unique() <= MAX_ORDINAL_VALUES else 0.7
        for tolerance in self.iter_tolerances(terms, is_complete, magnitudes, target_spread):
            is_hit = errors <= tolerance
            # Noise causes small errors. A true formula fails only at wrong cells, by large errors.
            near_miss_rate = np.mean(~is_hit & (errors <= 3 * tolerance))
            relative_tolerance = np.median(tolerance) / target_spread
            max_tolerance = 0.25 if is_simple and is_informative.sum() >= 100 else 0.01
            agreement = float(min(is_hit.mean(), is_hit[is_rare].mean()))
            if (
                agreement >= min_agreement
                and relative_tolerance <= max_tolerance
                and near_miss_rate <= 0.01
            ):
                break
        else:
            return None
        column_text = "it" if len(names) == 1 else format_names(names)
        reason = (
            f'"{self.table.target}" can be computed from {column_text} by '
            f"{self.describe_formula(terms)}, "
            f"{'exactly' if relative_tolerance <= 2 * _EXACT_TOLERANCE else 'to within rounding'}, "
            f"in {format_support(int(is_hit.sum()), len(is_hit))}."
        )
        # Allow a few wrong cells in each column.
        column_agreement = MIN_COPY_AGREEMENT if self.table.task is Task.CLASSIFICATION else 0.95
        is_certain = is_simple and agreement >= max(column_agreement ** len(names), 0.8)
        return Leak(names, bool(is_certain), agreement, reason)

    def describe_formula(self, terms: list[FormulaTerm]) -> str:
        if any(len(term) > 1 for term in terms):
            return "sums and products"
        if self.max_terms == 1:
            return "a logarithm"
        if len(terms) == 1:
            return "a power" if self.scale is apply_log else "copying or rescaling"
        return "a product or ratio" if self.scale is apply_log else "adding or subtracting"

    def iter_tolerances(
        self,
        terms: list[FormulaTerm],
        is_complete: Mask,
        magnitudes: FloatArray,
        target_spread: float,
    ) -> Iterator[FloatArray]:
        """Yield per-row tolerances: exact, with the target's rounding, then with all rounding."""
        tolerance = np.full(is_complete.sum(), _EXACT_TOLERANCE * target_spread)
        yield tolerance
        tolerance = tolerance + estimate_rounding_error(
            to_numbers(self.table.labels)[is_complete], self.target_scale
        )
        yield tolerance
        for term, magnitude in zip(terms, magnitudes, strict=True):
            values = self.columns[term[0]][is_complete]
            # Years and counters that never repeat are exact, so they add no rounding error.
            unique_count = len(np.unique(values))
            is_counter = unique_count > 0.9 * len(values) and unique_count > np.ptp(values) / 2
            if len(term) == 1 and not (is_counter and infer_rounding_unit(values) == 1):
                tolerance = tolerance + magnitude * estimate_rounding_error(values, self.scale)
        if len(terms) == 1 or np.median(tolerance) <= 0.05 * target_spread:
            yield tolerance
