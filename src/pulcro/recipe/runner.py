"""The runner: fits steps on the training rows and applies them. It keeps no log."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from pulcro.core.steps import ColumnStep, RowEdits, RowStep, Step
from pulcro.core.table import IntArray, Table
from pulcro.methods.outliers.base import OutlierEdits, RowScores
from pulcro.recipe import change_log
from pulcro.recipe.decision_step import DecisionStep, EditableTables
from pulcro.recipe.edits import apply_edits, make_added_rows, protect_classes
from pulcro.recipe.fitting import FittedStep, bind_step
from pulcro.recipe.resource_limits import check_time_limit, propose_edits
from pulcro.runtime.notices import emit_notice


@dataclass(frozen=True)
class StepResult:
    """The result of one step. Only `AuditedState` fills `log`, `added_rows` and `findings`."""

    step: Step  # as requested, before its columns and seed were bound
    fitted_step: FittedStep | None = None
    shape: tuple[int, int] = (0, 0)  # of the training table afterwards
    metrics: Mapping[str, float] = field(default_factory=dict)
    is_conclusive: bool = False
    log: pl.DataFrame = field(default_factory=change_log.LOG_SCHEMA.to_frame)
    added_rows: Table | None = None  # `log` omits their cells
    parent_ids: IntArray | None = None  # of each added row, the row that it is a copy of
    findings: Sequence[pl.DataFrame] = ()  # on the suspicious cells that it did not change
    outlier_scores: RowScores | None = None  # for the findings, which then need no second search

    def iter_log(self) -> Iterable[pl.DataFrame]:
        """Return the complete log in chunks, with the cells of added rows."""
        return (
            change_log.iter_log_chunks(self.log, self.added_rows) if self.added_rows else [self.log]
        )


@dataclass(frozen=True, kw_only=True)
class PipelineState:
    """The rows after some steps. It is immutable, so the search can branch from any state."""

    train: Table
    held_out: Table  # only transformed, as any new rows would be
    seed: int
    next_id: int
    results: tuple[StepResult, ...] = ()

    @staticmethod
    def from_split(train: Table, held_out: Table, seed: int) -> PipelineState:
        next_id = max(train.source_row_count, int(train.ids.max(initial=0)) + 1)
        return PipelineState(train=train, held_out=held_out, seed=seed, next_id=next_id)

    @property
    def fitted_steps(self) -> list[FittedStep]:
        return [result.fitted_step for result in self.results if result.fitted_step]

    def find_source_ids(self) -> IntArray:
        """Return the id of each training row, or for an added row that of its source row."""
        parent_ids = [result.parent_ids for result in self.results if result.parent_ids is not None]
        source_ids = np.arange(self.next_id - sum(map(len, parent_ids)))
        for ids in parent_ids:  # the ids of added rows are consecutive
            source_ids = np.concatenate([source_ids, source_ids[ids]])
        return source_ids[self.train.ids]

    def run_steps(self, steps: Iterable[Step]) -> Self:
        state = self
        for step in steps:
            state = state.run_step(step)
        return state

    def run_step(self, step: Step) -> Self:
        """Return the state after `step`."""
        title = format_step_title(len(self.results), step)
        state, records = self._edit_cells(step) if isinstance(step, DecisionStep) else (self, [])
        state = state.filter_labeled() if needs_labeled_rows(step) else state
        bound_step = state._bind_step(step, title)
        if isinstance(bound_step, ColumnStep):
            state, result = state._run_column_step(bound_step)
        elif isinstance(bound_step, RowStep):
            edits = protect_classes(state._propose_edits(bound_step), state.train, title)
            added_rows = make_added_rows(edits.add, state.train, state.next_id)
            state, result = state._apply_row_edits(bound_step, edits, added_rows)
        else:
            result = StepResult(step)
        log = change_log.concat_logs([*records, result.log]) if records else result.log
        shape = len(state.train), len(state.train.columns)
        result = replace(result, step=step, shape=shape, log=log)
        return replace(state, results=(*state.results, result))

    def filter_labeled(self) -> Self:
        """Remove the training rows whose label is missing or still unparsed."""
        train = self.train.filter_labeled()
        return self if train is self.train else replace(self, train=train)

    def _edit_cells(self, step: DecisionStep[Any]) -> tuple[Self, list[pl.DataFrame]]:
        empty = self.train.select([])
        tables, _ = step.edit_cells(EditableTables(self.train, self.held_out, empty, empty), set())
        return replace(self, train=tables.train, held_out=tables.held_out), []

    def _bind_step(self, step: Step, title: str) -> Step | None:
        if bound_step := bind_step(step, self.train, self.seed, title):
            check_time_limit(bound_step, len(self.train), title)
        return bound_step

    def _fit_step(self, step: ColumnStep[Any]) -> FittedStep:
        fitted_step = FittedStep(step, step.fit(self.train))
        if step.stores_rows:
            emit_notice(
                f"The recipe holds training rows, for {step.key}. Share it only as you would them."
            )
        return fitted_step

    def _run_column_step(self, step: ColumnStep[Any]) -> tuple[Self, StepResult]:
        fitted_step = self._fit_step(step)
        train = fitted_step.transform_training(self.train)
        held_out = (
            fitted_step.transform(self.held_out)
            if len(self.held_out)
            else train.take(self.held_out.ids)
        )
        return replace(self, train=train, held_out=held_out), StepResult(step, fitted_step)

    def _propose_edits(self, step: RowStep) -> RowEdits:
        return propose_edits(step, self.train)

    def _apply_row_edits(
        self, step: RowStep, edits: RowEdits, added_rows: Table
    ) -> tuple[Self, StepResult]:
        train = apply_edits(self.train, edits, added_rows)
        result = StepResult(
            step,
            metrics=edits.metrics,
            is_conclusive=edits.is_conclusive,
            parent_ids=self.train.ids[edits.add.parents[:, 0]],
            outlier_scores=edits.scores if isinstance(edits, OutlierEdits) else None,
        )
        return replace(self, train=train, next_id=self.next_id + len(added_rows)), result


def format_step_title(index: int, step: Step) -> str:
    return f"Step {index + 1} ({step.key})"


def needs_labeled_rows(step: Step) -> bool:
    return bool(step.tasks) or isinstance(step, RowStep)
