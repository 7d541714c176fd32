"""The checks of single rows: unparsed cells, values out of range, and discovered rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.algorithms.functional_dependencies import Relation
from pulcro.core.columns import ColumnKind
from pulcro.core.table import IntArray, Mask, Table, to_strings
from pulcro.errors import format_names
from pulcro.validation.distributions import MAX_MAGNITUDE, to_numbers
from pulcro.validation.findings import CheckKind, format_number
from pulcro.validation.profile import TrainingProfile


@dataclass(frozen=True)
class RowCheck:
    kind: CheckKind
    column: str
    reason: str
    training_rate: float = 0  # the fraction of training rows that fail it
    related_columns: tuple[str, ...] = ()  # all columns of a discovered rule


@dataclass(frozen=True)
class RowViolation:
    """The rows of one partition that fail `check`."""

    check: RowCheck
    positions: IntArray

    @property
    def column(self) -> str:
        return self.check.column


def check_rows(profile: TrainingProfile, rows: Table) -> Iterator[RowViolation]:
    """Yield the violations in `rows` of each check that `profile` supports."""
    for check, positions in _run_checks(profile, rows):
        if len(positions):
            yield RowViolation(check, positions)


def _run_checks(profile: TrainingProfile, rows: Table) -> Iterator[tuple[RowCheck, IntArray]]:
    for name, column in profile.columns.items():
        if not column.is_used or name not in rows.columns:
            continue
        is_date = rows.columns[name].kind is ColumnKind.DATE
        if name in rows.unparsed:
            reason = f"It cannot be parsed as a {'date' if is_date else 'number'}."
            yield (
                RowCheck(CheckKind.UNPARSED, name, reason, column.unparsed_rate),
                list_unknown_unparsed(rows.unparsed[name], column.known_unparsed),
            )
        # An extreme label is what the model should learn about, not a reason to reject the row.
        if column.limits and name != rows.target and _may_exceed(rows[name], column.limits):
            reason = (
                f"It is far outside the training range: {_describe_limits(column.limits, is_date)}."
            )
            yield (
                RowCheck(CheckKind.RANGE, name, reason, column.out_of_range_rate),
                np.flatnonzero(mask_out_of_range(rows[name], column.limits)),
            )
    for relation in profile.relations:
        reason = f"In training, {relation.format_sentence()}"
        yield (
            RowCheck(
                CheckKind.RULE,
                relation.columns[0],
                reason,
                relation.violation_rate,
                relation.columns,
            ),
            np.flatnonzero(relation.mask_violations(rows)),
        )
    for dependency in profile.dependencies:
        names = (dependency.name, *dependency.keys)
        reason = f'In training, {format_names(dependency.keys)} determines "{dependency.name}".'
        yield (
            RowCheck(CheckKind.RULE, dependency.name, reason, related_columns=names),
            np.flatnonzero(mask_dependency_violations(dependency, rows)),
        )


def _may_exceed(values: pl.Series, limits: tuple[float, float]) -> bool:
    """Test the extremes of `values`, which is far cheaper than converting all of them."""
    extremes = pl.Series([values.min(), values.max()], dtype=values.dtype)
    return bool(mask_out_of_range(extremes, limits).any())


def _describe_limits(limits: tuple[float, float], is_date: bool) -> str:
    low, high = (format_number(limit, is_date) for limit in limits)
    if limits[1] > MAX_MAGNITUDE:
        return f"expected at least {low}"
    return f"expected {low} to {high}"


def list_unknown_unparsed(unparsed: pl.Series, known_texts: Sequence[str]) -> IntArray:
    """Return the positions of the `unparsed` texts other than `known_texts`."""
    is_unknown = (~unparsed.is_in(list(known_texts))).fill_null(False)
    return is_unknown.arg_true().cast(pl.Int64).to_numpy()


def mask_out_of_range(values: pl.Series, limits: tuple[float, float]) -> Mask:
    numbers = to_numbers(values)
    return (numbers < limits[0]) | (numbers > limits[1])


def mask_dependency_violations(dependency: Relation, rows: Table) -> Mask:
    """Flag the rows whose key is stored in `dependency` with another value."""
    expected = dependency.map_rows({name: to_strings(rows[name]) for name in dependency.keys})
    return (expected != to_strings(rows[dependency.name])).fill_null(False).to_numpy()
