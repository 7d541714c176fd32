"""User decisions on cells, values, rows and columns. They form a plan step, but not a method."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import PrivateAttr, field_validator

from pulcro.core.diff import find_changed_cells, restore_cells
from pulcro.core.findings import make_records
from pulcro.core.steps import ColumnStep, DropRows, RowEdits, Step
from pulcro.core.table import IntArray, Mask, Table, to_strings
from pulcro.methods.repair.base import ColumnRepair
from pulcro.recipe.change_log import LOG_SCHEMA, describe_conversion, list_cell_edits
from pulcro.recipe.decision_records import (
    IS_RETENTION,
    Override,
    get_column_decisions,
    pack_decisions,
    to_decision_table,
    unpack_decisions,
)
from pulcro.recipe.decision_step import DecisionStep, EditableTables
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.value_replacement import (
    OVERRIDE_REASON,
    Replacements,
    ValueReplacement,
    parse_values,
)
from pulcro.tables.raw_table import RawTable

__all__ = ["CELL_EDITS", "Override", "Overrides", "ResolvedEdits", "parse_values"]

# A value of null makes the cell missing.
CELL_EDITS = pl.Schema({"row": pl.Int64, "column": pl.String, "value": pl.String})
_DECISION = pl.col("decision")


@dataclass(frozen=True)
class ResolvedEdits:
    """The edits that the accepted and set decisions imply, given the table's findings."""

    cells: pl.DataFrame = field(default_factory=CELL_EDITS.to_frame)
    dropped_ids: IntArray = field(default_factory=lambda: np.empty(0, np.int64))

    def apply_to(self, rows: Table) -> Table:
        row_positions = pl.DataFrame({"row": rows.ids}).with_row_index("position")
        positioned_edits = self.cells.join(row_positions, on="row", maintain_order="left")
        for (name,), edits in positioned_edits.group_by("column", maintain_order=True):
            if name in rows.columns:
                positions = edits["position"].cast(pl.Int64).to_numpy()
                rows = rows.with_cells(name, positions, parse_values(edits["value"], rows, name))
        return rows


class Overrides(DecisionStep[Override]):
    """Apply your decisions."""

    key = "decisions"

    _edits: ResolvedEdits = PrivateAttr(default_factory=ResolvedEdits)

    @field_validator("decisions", mode="before")
    @classmethod
    def _unpack_decisions(cls, entries: Any) -> Any:
        return list(unpack_decisions(entries)) if isinstance(entries, list | tuple) else entries

    def to_plan_entry(self) -> dict[str, Any]:
        return {"method": self.key, "source": self.source, "decisions": pack_decisions(self.table)}

    def with_edits(self, edits: ResolvedEdits) -> Self:
        step = self.model_copy()
        step._edits = edits
        return step

    def edit_cells(
        self, tables: EditableTables, rewritten_columns: Collection[str]
    ) -> tuple[EditableTables, list[pl.DataFrame]]:
        edited_tables = EditableTables(*map(self._edits.apply_to, tables))
        return edited_tables, [
            list_cell_edits(
                self.key, tables.cleaned, edited_tables.cleaned, name, positions, OVERRIDE_REASON
            )
            for name, positions in find_changed_cells(tables.cleaned, edited_tables.cleaned)
        ]

    def propose_edits(self, train: Table) -> RowEdits:
        row_ids = self.table.filter(decision="drop")["row"].drop_nulls().to_numpy()
        is_dropped = np.isin(train.ids, np.union1d(row_ids, self._edits.dropped_ids))
        return RowEdits(DropRows(np.flatnonzero(is_dropped), OVERRIDE_REASON))

    @cached_property
    def table(self) -> pl.DataFrame:
        """All decisions, with `DECISIONS_SCHEMA`."""
        return to_decision_table(self.decisions)

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The decisions that refer to cells by position. An accepted value counts as "set"."""
        decision = pl.when(pl.col("value").is_null()).then(_DECISION).otherwise(pl.lit("set"))
        return self.table.filter(pl.col("match").is_null(), ~IS_RETENTION).select(
            *CELL_EDITS, decision=decision
        )

    @cached_property
    def matches(self) -> list[Override]:
        """The decisions on all cells of a column that have a given text."""
        matches = (override for override in self.decisions if override.match is not None)
        return sorted(matches, key=lambda override: (override.column, override.match))

    def get_column_decisions(self) -> dict[str, bool]:
        return get_column_decisions(self.table)

    def list_columns(self, decision: str) -> list[str]:
        """Return the columns that have the `decision` "drop" or "keep"."""
        return self.table.filter(decision=decision)["column"].drop_nulls().to_list()

    def list_log_records(self) -> pl.DataFrame:
        return make_records(
            LOG_SCHEMA,
            step=self.key,
            action=self.table["decision"],
            row=self.table["row"],
            column=self.table["column"],
            before=self.table["match"],
            after=self.table["value"],
            reason=OVERRIDE_REASON,
        )

    def build_replacement(self) -> FittedStep | None:
        replacements: Replacements = defaultdict(dict)
        for override in self.matches:
            if override.decision != "reject":
                replacements[str(override.column)][str(override.match)] = override.value
        step = ValueReplacement(columns=tuple(replacements))
        return FittedStep(step, dict(replacements)) if replacements else None

    def adjust_fitted_step(self, fitted_step: FittedStep) -> FittedStep:
        """Lock the matched values in a repair, so that it skips them in new rows too."""
        step, locked_values = fitted_step.step, defaultdict(list)
        for override in self.matches if step.traits.repairs or step.updates_cleaned else ():
            if override.column in step.columns:
                locked_values[str(override.column)].append(str(override.match))
        return replace(fitted_step, locked_values=dict(locked_values))

    @cached_property
    def _locks(self) -> pl.DataFrame:
        """The decisions on cells that no other step may change."""
        return self.frame.filter(_DECISION != "accept").drop_nulls("row")

    def find_editable_rows(self, step: Step, train: Table) -> Mask:
        """Exclude the kept rows and those with a rejected or set cell, unless `step` is this."""
        if step.key == self.key:
            return np.ones(len(train), bool)
        is_label = pl.col("column") == (train.target or "")
        row_ids = self.table.filter(_DECISION.is_in(["reject", "set", "keep"]) | is_label)["row"]
        return ~np.isin(train.ids, row_ids.drop_nulls().to_numpy())

    def restore_locked_cells(self, step: ColumnStep[Any], before: Table, after: Table) -> Table:
        """Undo the changes of `step` to the cells that were rejected or set."""
        if step.rewrites_columns:
            return after
        is_model_imputer = step.traits.imputes and not step.updates_cleaned
        for name, positions in list(find_changed_cells(before, after)):
            column_locks = self._locks.filter(column=name)
            if is_model_imputer:
                # A model needs a value, so only a rejected imputation is undone.
                positions = positions[
                    before.take_lazily(positions).get_strings(name).is_null().to_numpy()
                ]
                column_locks = column_locks.filter(decision="reject")
            is_locked = np.isin(before.ids[positions], column_locks["row"].to_numpy())
            after = restore_cells(before, after, name, positions[is_locked])
        # In the model's tables, parsing "77 kg" in a rejected row is better than imputing it.
        is_parser = isinstance(step, ColumnRepair) and step.unparsed_only
        return after if is_model_imputer or is_parser else self.restore_rejected_rows(before, after)

    @cached_property
    def rejected_row_ids(self) -> IntArray:
        return self._locks.filter(pl.col("column").is_null())["row"].to_numpy()

    def restore_source_text(self, cleaned: Table, raw_table: RawTable) -> Table:
        """Undo the conversion of rejected cells by parsing. Labels stay converted."""
        rejections = self._locks.filter(decision="reject")
        for name, column in cleaned.columns.items():
            if describe_conversion(column) is None or name == cleaned.target:
                continue
            rows = rejections.filter(pl.col("column").is_null() | (pl.col("column") == name))["row"]
            source_text = to_strings(raw_table.cells[name]).rename("")
            is_rejected = pl.Series(np.isin(cleaned.ids, rows.to_numpy()))
            mask = is_rejected & source_text.ne_missing(cleaned.get_strings(name))
            if mask.any():
                unparsed = cleaned.unparsed.get(name, source_text.clear(len(cleaned)))
                cleaned = cleaned.with_missing(name, mask)
                unparsed = source_text.zip_with(mask, unparsed)
                cleaned = replace(cleaned, unparsed={**cleaned.unparsed, name: unparsed})
        return cleaned

    def restore_rejected_rows(self, before: Table, after: Table) -> Table:
        """Undo the changes to rejected rows, except those to their labels."""
        if not len(self.rejected_row_ids):
            return after
        for name, positions in list(
            find_changed_cells(before.drop_columns([before.target]), after)
        ):
            is_locked = np.isin(before.ids[positions], self.rejected_row_ids)
            after = restore_cells(before, after, name, positions[is_locked])
        return after
