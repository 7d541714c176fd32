"""Base classes for repairs that fit and transform each column independently."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import polars as pl

from pulcro.algorithms.scored_repair import ScoredRepair
from pulcro.core.columns import Role
from pulcro.core.steps import CellStep
from pulcro.core.table import IntArray, Table
from pulcro.runtime.workers import map_columns
from pulcro.tables.type_inference.parsing import widen_column


class ColumnRepair[ColumnState](CellStep[dict[str, ColumnState]]):
    unparsed_only: ClassVar[bool] = False  # if true, only unparsed cells are repaired
    roles: ClassVar[frozenset[Role]] = frozenset({Role.FEATURE})

    def select_columns(self, train: Table) -> list[str]:
        return [
            name
            for name, column in train.columns.items()
            if column.role in self.roles and column.kind in self.accepted_kinds
        ]

    def list_supported_columns(self, train: Table) -> list[str]:
        """Return the step's columns, except a target whose kind is not in `accepted_kinds`."""
        return [name for name in self.columns if train.columns[name].kind in self.accepted_kinds]

    @abstractmethod
    def repair_column(self, column_state: ColumnState, name: str, column: Table) -> Table:
        """Repair the one-column table `column`. Return the same object if nothing changes."""

    def transform(self, state: dict[str, ColumnState], rows: Table) -> Table:
        return self.repair_columns(state, rows)

    def repair_columns(self, state: dict[str, ColumnState], rows: Table) -> Table:
        def repair_by_name(name: str) -> Table | None:
            # Only its own records, which `concat_columns` merges with those of the other columns.
            column = replace(
                rows.select([name]),
                blanked_ids=_select_key(rows.blanked_ids, name),
                explicit_unit_ids=_select_key(rows.explicit_unit_ids, name),
            )
            if (repaired := self.repair_column(state[name], name, column)) is column:
                return None
            return _mark_explicit_units(column, _mark_blanked(column, repaired, name), name)

        names = filter((rows.unparsed if self.unparsed_only else rows.columns).__contains__, state)
        for column in map_columns(repair_by_name, names, len(rows)).values():
            rows = rows if column is None else rows.concat_columns(column)
        return rows


class ScoredColumnRepair[ColumnState](
    ScoredRepair[dict[str, ColumnState]], ColumnRepair[ColumnState]
):
    """A repair of single columns whose changes are not all decisive."""

    def propose_changes(self, state: dict[str, ColumnState], rows: Table, /) -> Table:
        return self.repair_columns(state, rows)


def _select_key(ids_by_name: Mapping[str, IntArray], name: str) -> dict[str, IntArray]:
    return {name: ids_by_name[name]} if name in ids_by_name else {}


def _mark_blanked(before: Table, after: Table, name: str) -> Table:
    """Record the cells that became missing, since a marker such as N/A can hide a known value."""
    if name not in after.columns or not after[name].has_nulls():
        return after
    was_present = before[name].is_not_null()
    if name in before.unparsed:
        was_present |= before.unparsed[name].is_not_null()
    ids = before.ids[(was_present & after[name].is_null()).to_numpy()]
    if not len(ids):
        return after
    ids = np.union1d(ids, before.blanked_ids.get(name, ids))
    return replace(after, blanked_ids={**after.blanked_ids, name: ids})


def _mark_explicit_units(before: Table, after: Table, name: str) -> Table:
    """Record the numbers that were parsed from text with letters, such as 14.2M or 500 mW."""
    if name not in before.unparsed or not after[name].dtype.is_numeric():
        return after
    is_parsed = before.unparsed[name].is_not_null() & after[name].is_not_null()
    if not is_parsed.any():
        return after
    has_unit = before.unparsed[name].filter(is_parsed).str.contains(r"\p{L}").to_numpy()
    ids = before.ids[is_parsed.to_numpy()][has_unit]
    return replace(after, explicit_unit_ids={**after.explicit_unit_ids, name: ids})


def replace_column_values(column: Table, name: str, values: pl.Series) -> Table:
    """Return `column` with new `values`, widening its type for fractions or times of day."""
    column_metadata = widen_column(column.columns[name], values)
    return column.with_values({name: values}).with_column(name, **dict(column_metadata))
