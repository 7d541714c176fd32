"""Cells that break an arithmetic or order relation: which one is wrong, and what it should be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from rapidfuzz.distance import OSA

from pulcro.algorithms.column_relations import ColumnRelation, find_column_relations
from pulcro.algorithms.rounding import to_numbers
from pulcro.core.table import FloatArray, Table
from pulcro.methods.repair.cell_model.columns import format_cells
from pulcro.methods.repair.cell_model.edits import find_difference, is_rescaled
from pulcro.methods.repair.cell_model.posterior import MIN_ERROR_PROBABILITY

MAX_EXCEPTION_RATE = 0.01  # in a table with no other errors; more exceptions are lawful
_CONTRADICTED = 0.02  # the likelihood that a wrong cell still satisfies another equation
_TYPO_RATIO, _SCALE_RATIO = 10, 50  # how much likelier an error than a chance resemblance


@dataclass(frozen=True)
class RelationModel:
    relations: list[ColumnRelation]
    error_shares: list[float]  # by relation, the fraction of its violations that are errors
    scales: dict[str, tuple[float, float]]  # each column's mean and standard deviation

    def find_violations(self, rows: Table) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield each column with the cells that probably cause a violation."""
        violations = [relation.mask_violations(rows) for relation in self.relations]
        satisfied = [
            relation.mask_checkable(rows) & ~mask
            for relation, mask in zip(self.relations, violations, strict=True)
        ]
        for relation, mask, share in zip(
            self.relations, violations, self.error_shares, strict=True
        ):
            if not len(positions := np.flatnonzero(mask)):
                continue
            subset = rows.select(relation.columns).take(positions)
            frames = {name: self._weigh_cells(relation, subset, name) for name in relation.columns}
            weights = np.array([frame["weight"] for frame in frames.values()])
            for other, is_satisfied, is_violated in zip(
                self.relations, satisfied, violations, strict=True
            ):
                if other is not relation and other.form != "order":
                    is_shared = np.isin(relation.columns, other.columns)
                    weights[is_shared] *= np.where(is_satisfied[positions], _CONTRADICTED, 1)
                    weights[is_shared] /= np.where(is_violated[positions], _CONTRADICTED, 1)
            # A lawful exception is as likely as an error that resembles nothing.
            ratios = np.max([frame["ratio"] for frame in frames.values()], axis=0)
            error_probabilities = share * ratios / (share * ratios + 1 - share)
            scores = error_probabilities * weights / weights.sum(axis=0)
            for index, (name, frame) in enumerate(frames.items()):
                is_blamed = (weights.argmax(axis=0) == index) & (
                    error_probabilities >= MIN_ERROR_PROBABILITY
                )
                reason = pl.lit(f"It breaks a rule of the other rows: {relation.format_sentence()}")
                frame = frame.with_columns(position=positions, score=scores[index], reason=reason)
                yield name, frame.filter(is_blamed)

    def _weigh_cells(self, relation: ColumnRelation, rows: Table, name: str) -> pl.DataFrame:
        """Return the value that `relation` implies for column `name`, and how well it explains."""
        implied = rows.with_values({name: relation.compute_implied(rows, name)})
        values, suggestions = format_cells(rows, name), format_cells(implied, name)
        ratios = np.array(
            [
                _compute_resemblance(value, suggestion)
                for value, suggestion in zip(values, suggestions, strict=True)
            ]
        )
        mean, deviation = self.scales[name]

        def compute_density(table: Table) -> FloatArray:
            distances = np.nan_to_num((to_numbers(table[name]) - mean) / deviation).clip(-1e6, 1e6)
            return np.asarray((1 + distances**2 / 3) ** -2)  # Student's t

        weights = ratios * compute_density(implied) * (1 + 0.05 / compute_density(rows))
        return pl.DataFrame(
            {"value": values, "suggestion": suggestions, "weight": weights, "ratio": ratios}
        )


def fit_relations(train: Table, names: Sequence[str], dirtiness: float) -> RelationModel | None:
    relations = find_column_relations(train, names)
    if not relations:
        return None
    shares = [
        dirtiness * 0.9 + (1 - dirtiness) * (0.45 if rate <= MAX_EXCEPTION_RATE else 0.02)
        for rate in (relation.violation_rate for relation in relations)
    ]
    involved_names = dict.fromkeys(name for relation in relations for name in relation.columns)
    return RelationModel(
        relations, shares, {name: _estimate_scale(train[name]) for name in involved_names}
    )


def _estimate_scale(values: pl.Series) -> tuple[float, float]:
    """Return the mean and standard deviation of `values`, with their tails clipped."""
    numbers = to_numbers(values.drop_nulls())
    numbers = numbers.clip(*np.quantile(numbers, [0.05, 0.95]))
    return float(numbers.mean()), float(numbers.std()) or 1.0


def _compute_resemblance(value: str, suggestion: str | None) -> float:
    if suggestion is None:
        return 1.0
    if is_rescaled(value, suggestion):
        return _SCALE_RATIO
    # A short number is one digit from many others, and rounding changes the last digits.
    is_typo = len(suggestion) > 3 and OSA.distance(value, suggestion) == 1
    return (
        _TYPO_RATIO
        if is_typo and find_difference(value, suggestion)[0] < min(len(value) - 2, 4)
        else 1.0
    )
