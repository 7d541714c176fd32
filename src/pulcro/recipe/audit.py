"""The audit trail: a pipeline state that also keeps the cleaned table and the change log."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import polars as pl

from pulcro.core.diff import find_changed_cells
from pulcro.core.findings import make_records
from pulcro.core.steps import ColumnStep, RowEdits, RowStep, Step
from pulcro.core.table import IntArray, Mask, Table
from pulcro.errors import format_names
from pulcro.recipe import change_log
from pulcro.recipe.decision_step import DecisionStep, EditableTables
from pulcro.recipe.edits import restrict_edits
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.resource_limits import check_output_memory
from pulcro.recipe.runner import PipelineState, StepResult, format_step_title
from pulcro.runtime import memory
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.progress import report_progress


@dataclass(frozen=True, kw_only=True)
class AuditedState(PipelineState):
    """The state of the final cleaning, as opposed to that of a search fold.

    Only this state checks available memory: in a fold, a failure would reject the candidate step.
    """

    cleaned: Table  # every source row, with its cells repaired
    excluded: Table  # unlabeled and dropped rows, whose cells are still repaired for `cleaned`
    unlabeled_ids: IntArray
    rewritten_columns: frozenset[str] = frozenset()  # these no longer match those of `cleaned`
    decision_steps: tuple[DecisionStep[Any], ...] = ()  # these constrain every step
    known_fits: Sequence[FittedStep] = ()  # of the first steps, on exactly the initial `train`

    @classmethod
    def from_table(
        cls,
        table: Table,
        held_out: IntArray | None = None,
        unlabeled_ids: IntArray | None = None,
        seed: int = 0,
    ) -> Self:
        """Split `table`. `held_out` and `unlabeled_ids` are row positions."""
        held_out, unlabeled_ids = (
            np.empty(0, np.int64) if rows is None else rows for rows in (held_out, unlabeled_ids)
        )
        is_training = np.ones(len(table), bool)
        is_training[held_out] = is_training[unlabeled_ids] = False
        return cls(
            train=table.take(is_training),
            held_out=table.take(held_out),
            excluded=table.take(unlabeled_ids),
            cleaned=table,
            seed=seed,
            next_id=table.source_row_count,
            unlabeled_ids=unlabeled_ids,
        )

    def get_decision_step[StepType: DecisionStep[Any]](
        self, step_type: type[StepType]
    ) -> StepType | None:
        return next((step for step in self.decision_steps if isinstance(step, step_type)), None)

    @property
    def training_mask(self) -> Mask:
        """The rows of `cleaned` that were training rows before any row step."""
        mask = np.ones(len(self.cleaned), bool)
        mask[self.held_out.ids] = mask[self.unlabeled_ids] = False
        return mask

    def list_split_assignments(self) -> pl.DataFrame:
        """Return the split assignment of each input row."""
        split_names = pl.Series(["dropped", "train", "test", "unlabelled"])
        codes = np.zeros(len(self.cleaned), np.int64)
        codes[self.train.ids[~self.train.is_added]], codes[self.held_out.ids] = 1, 2
        codes[self.unlabeled_ids] = 3
        return pl.DataFrame({"row": self.cleaned.ids, "part": split_names.gather(codes)})

    @property
    def log(self) -> pl.DataFrame:
        return change_log.concat_logs(self.iter_log())

    def iter_log(self) -> Iterator[pl.DataFrame]:
        """Yield the change log in at least one chunk."""

        yield make_records(
            change_log.LOG_SCHEMA,
            step="split",
            action="drop_row",
            row=self.unlabeled_ids,
            reason="It has no label, so it stays out of training.",
        )
        yield from (step.list_log_records() for step in self.decision_steps)
        for result in self.results:
            yield from result.iter_log()

    @override
    def run_step(self, step: Step) -> Self:
        report_progress(format_step_title(len(self.results), step))
        if not (isinstance(step, DecisionStep) and (replacement := step.build_replacement())):
            return super().run_step(step)
        state, replacement_result = self.apply_fitted_step(replacement)
        state = super(AuditedState, state).run_step(step)
        *results, result = state.results
        replacement_log = replacement_result.log.with_columns(step=pl.lit(step.key))
        log = change_log.concat_logs([replacement_log, result.log])
        return replace(state, results=(*results, replace(result, fitted_step=replacement, log=log)))

    @override
    def _edit_cells(self, step: DecisionStep[Any]) -> tuple[Self, list[pl.DataFrame]]:
        tables = EditableTables(self.train, self.held_out, self.excluded, self.cleaned)
        tables, records = step.edit_cells(tables, self.rewritten_columns)
        return replace(self, **tables._asdict()), records

    @override
    def filter_labeled(self) -> Self:
        if (state := super().filter_labeled()) is self:
            return self
        unlabeled_rows = self.train.take(self.train.labels.is_null().to_numpy())
        ids = np.union1d(self.unlabeled_ids, unlabeled_rows.ids)
        return replace(state, excluded=self.excluded.concat_rows(unlabeled_rows), unlabeled_ids=ids)

    @override
    def _bind_step(self, step: Step, title: str) -> Step | None:
        if bound_step := super()._bind_step(step, title):
            memory.require_memory(
                bound_step.estimate_memory(self.train), f"{title}, on {len(self.train):,} rows,"
            )
        return bound_step

    @override
    def _fit_step(self, step: ColumnStep[Any]) -> FittedStep:
        """Reuse the next of `known_fits`, if only the earlier ones have changed `train`."""
        fitted_steps = self.fitted_steps
        is_reusable = (
            len(fitted_steps) < len(self.known_fits)
            and self.known_fits[len(fitted_steps)].step == step
            and all(map(operator.is_, fitted_steps, self.known_fits, strict=False))
            and all(isinstance(result.step, ColumnStep) for result in self.results)
            and not self.decision_steps
        )
        return self.known_fits[len(fitted_steps)] if is_reusable else super()._fit_step(step)

    @override
    def _run_column_step(self, step: ColumnStep[Any]) -> tuple[Self, StepResult]:
        fitted_step = self._fit_step(step)
        for decision_step in self.decision_steps:
            fitted_step = decision_step.adjust_fitted_step(fitted_step)
        check_output_memory(fitted_step, self.train, len(self.train) + len(self.held_out))
        state, result = self.apply_fitted_step(fitted_step)
        if not step.updates_cleaned:
            return state, result
        tables = filter(len, (state.train, state.held_out, state.excluded))
        findings = [
            frame for table in tables for frame in step.find_unrepaired(fitted_step.state, table)
        ]
        if names := sorted(self.rewritten_columns.intersection(result.log["column"])):
            emit_notice(
                f"{step.key} repaired {format_names(names, max_count=3)} after an earlier step "
                "rewrote or created it, so the cleaned table lacks those changes. Put it first to "
                "have them."
            )
        return state, replace(result, findings=findings)

    def apply_fitted_step(self, fitted_step: FittedStep) -> tuple[Self, StepResult]:
        """Apply and log a column step that was fitted on these rows or, on Dask, on a sample."""
        step = fitted_step.step
        inputs = [self.train, self.held_out, self.excluded]
        outputs = [
            fitted_step.transform_training(self.train),
            fitted_step.transform(self.held_out),
            fitted_step.transform_after(self.train, self.excluded)
            if step.depends_on_order and len(self.excluded)
            else fitted_step.transform(self.excluded),
        ]
        for decision_step in self.decision_steps:
            pairs = zip(inputs, outputs, strict=True)
            outputs = [decision_step.restore_locked_cells(step, *pair) for pair in pairs]
        train, held_out, excluded = outputs
        state = replace(self, train=train, held_out=held_out, excluded=excluded)
        logged_pairs = list(zip(inputs, outputs, strict=True))[: 3 if step.updates_cleaned else 2]
        if step.updates_cleaned:
            state = replace(state, cleaned=self._update_cleaned(logged_pairs))
        else:
            # may reuse a dropped column's name
            new_names = train.columns.keys() - self.train.columns.keys()
            rewritten_columns = self.rewritten_columns.union(
                new_names, step.columns * step.rewrites_columns
            )
            state = replace(state, rewritten_columns=rewritten_columns)
        cell_records = change_log.concat_logs(
            records
            for pair in logged_pairs
            for records in change_log.iter_cell_changes(fitted_step, *pair)
        )
        column_records = change_log.iter_column_changes(fitted_step, self.train, train)
        log = change_log.concat_logs(
            [*column_records, cell_records.sort("row", maintain_order=True)]
        )
        for decision_step in self.decision_steps:
            log = decision_step.adjust_log(step, log)
        return state, StepResult(
            step, fitted_step, metrics=step.get_metrics(fitted_step.state), log=log
        )

    def _update_cleaned(self, pairs: list[tuple[Table, Table]]) -> Table:
        """Copy the cells that differ within each (before, after) pair into the cleaned table."""
        cleaned = self.cleaned
        for before, after in pairs:
            for name, positions in find_changed_cells(before, after):
                if name in cleaned.columns and name not in self.rewritten_columns:
                    positions = positions[~after.is_added[positions]]
                    values = after[name].gather(positions)
                    cleaned = cleaned.with_cells(name, after.ids[positions], values)
        for decision_step in self.decision_steps:
            cleaned = decision_step.restore_rejected_rows(self.cleaned, cleaned)
        return cleaned

    @override
    def _propose_edits(self, step: RowStep) -> RowEdits:
        edits = super()._propose_edits(step)
        for decision_step in self.decision_steps:
            edits = restrict_edits(edits, decision_step.find_editable_rows(step, self.train))
        return edits

    @override
    def _apply_row_edits(
        self, step: RowStep, edits: RowEdits, added_rows: Table
    ) -> tuple[Self, StepResult]:
        state, result = super()._apply_row_edits(step, edits, added_rows)
        excluded = self.excluded.concat_rows(self.train.take(edits.drop.rows))
        log = change_log.concat_logs(
            change_log.iter_row_changes(step.key, self.train, edits, added_rows)
        )
        return replace(state, excluded=excluded), replace(result, log=log, added_rows=added_rows)
