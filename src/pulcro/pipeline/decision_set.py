"""The decisions of an interactive session, held as a table so that large groups stay fast."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.table import IntArray, Table, to_strings
from pulcro.recipe.change_log import add_source_column
from pulcro.recipe.decision_records import (
    DECISIONS_SCHEMA,
    IS_RETENTION,
    Override,
    pack_decisions,
    to_decision_table,
    unpack_decisions,
)
from pulcro.recipe.value_replacement import parse_or_null
from pulcro.tables.raw_table import RawTable

_ROW, _COLUMN, _DECISION = pl.col("row"), pl.col("column"), pl.col("decision")
_SCOPE = [_ROW, _COLUMN, pl.col("match"), IS_RETENTION]  # as `Override.scope`


@dataclass(frozen=True, eq=False)
class DecisionSet:
    """At most one decision for each scope, in the order in which they were made."""

    table: pl.DataFrame = field(default_factory=DECISIONS_SCHEMA.to_frame)

    @classmethod
    def from_overrides(cls, overrides: Iterable[Override]) -> Self:
        return cls(to_decision_table(overrides))

    @classmethod
    def from_entries(cls, entries: Iterable[Any]) -> Self:
        return cls.from_overrides(map(Override.model_validate, unpack_decisions(entries)))

    def __len__(self) -> int:
        return len(self.table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DecisionSet) and self.entries == other.entries

    @cached_property
    def entries(self) -> list[dict[str, Any]]:
        """The form in which documents store the decisions. It does not depend on their order."""
        return pack_decisions(self.table)

    @cached_property
    def rejected_columns(self) -> list[str]:
        """The columns that are rejected as a whole, which the option `keep` implements."""
        is_column = _ROW.is_null() & pl.col("match").is_null()
        return sorted(self.table.filter(is_column, decision="reject")["column"])

    def to_overrides(self) -> tuple[Override, ...]:
        return tuple(Override(**record) for record in self.table.iter_rows(named=True))

    def export_table(self, table: Table) -> pl.DataFrame:
        """Return the decisions on `table` in the format of the option `decisions`."""
        records = self.table.select(
            "row",
            "column",
            "decision",
            value=pl.when(_DECISION == "set").then("value"),
            accepted_value=pl.when(_DECISION == "accept").then("value"),
            match="match",
        )
        return add_source_column(records, table)

    def merge_decisions(self, newer: DecisionSet) -> DecisionSet:
        """Add the `newer` decisions, which replace those of the same scope."""
        if not (len(self) and len(newer)):
            return newer if len(newer) else self
        # The filter is much cheaper than a join on all decisions.
        shares_row = _ROW.is_in(newer.table["row"].implode()).fill_null(True)
        candidates = self.table.with_row_index().filter(shares_row)
        replaced = candidates.join(newer.table, on=_SCOPE, how="semi", nulls_equal=True)
        return DecisionSet(pl.concat([self.remove_indices(replaced["index"]).table, newer.table]))

    def remove_indices(self, indices: pl.Series) -> DecisionSet:
        is_retained = np.ones(len(self), bool)
        is_retained[indices.filter(indices < len(self)).to_numpy()] = False
        return DecisionSet(self.table.filter(is_retained))

    def partition_by_columns(self, names: Iterable[str]) -> tuple[DecisionSet, DecisionSet]:
        """Return the decisions that name no column other than `names`, and the others."""
        return self._partition_by(_COLUMN.is_in(list(names)).fill_null(True))

    def partition_applicable(
        self, table: Table, held_out_ids: IntArray
    ) -> tuple[DecisionSet, DecisionSet]:
        """Return the decisions that apply to `table`, which has their columns, and the others."""
        is_target = _COLUMN.eq_missing(table.target or "")
        is_held_out = _ROW.is_in(pl.Series(held_out_ids).implode()).fill_null(False)
        conditions = [
            (len(table) > _ROW).fill_null(True),
            ~(is_held_out & (is_target | IS_RETENTION)),
            ~(is_target & (pl.col("match").is_not_null() | IS_RETENTION)),
        ]
        for (name,), records in self.table.drop_nulls("value").group_by("column"):
            invalid_texts = _list_invalid_texts(records["value"].unique(), table, name)
            is_invalid = (name == _COLUMN) & pl.col("value").is_in(invalid_texts.implode())
            conditions.append(~is_invalid.fill_null(False))
        return self._partition_by(pl.all_horizontal(conditions))

    def remap_rows(self, old: RawTable | None, new: RawTable) -> tuple[DecisionSet, DecisionSet]:
        """Return the decisions with their rows in `new`, and those whose row is not in it."""
        if old and old.file_row_counts == new.file_row_counts:
            return self, DecisionSet()
        pairs = _match_rows(old, new) if old else pl.DataFrame(schema={"old": int, "new": int})
        is_matched = _ROW.is_in(pairs["old"].implode()).fill_null(True)
        matched, unmatched = self._partition_by(is_matched)
        table = matched.table.with_columns(_ROW.replace(pairs["old"], pairs["new"]))
        return DecisionSet(table), unmatched

    def _partition_by(self, condition: pl.Expr) -> tuple[DecisionSet, DecisionSet]:
        others = DecisionSet(self.table.filter(~condition))
        return DecisionSet(self.table.filter(condition)) if len(others) else self, others


def _list_invalid_texts(texts: pl.Series, table: Table, name: str) -> pl.Series:
    values = parse_or_null(texts, table, name)
    if name == table.target and table.task is Task.CLASSIFICATION:
        is_class = to_strings(values).is_in(to_strings(table.classes[0]).implode())
        return texts.filter(~is_class.fill_null(False))
    return texts.filter(values.is_null())


def _match_rows(old: RawTable, new: RawTable) -> pl.DataFrame:
    """Pair the rows of `old` and `new` whose shared columns are equal, duplicates in order."""
    names = [name for name in old.cells if name in new.cells]
    if not names:
        return pl.DataFrame(schema={"old": int, "new": int})

    def build_keys(raw_table: RawTable, index_name: str) -> pl.DataFrame:
        cells = {str(index): to_strings(raw_table.cells[name]) for index, name in enumerate(names)}
        keys = pl.DataFrame({"hash": pl.DataFrame(cells).hash_rows()})
        index = pl.int_range(pl.len())
        return keys.with_columns(index.alias(index_name), occurrence=index.over("hash"))

    return build_keys(old, "old").join(build_keys(new, "new"), on=["hash", "occurrence"])
