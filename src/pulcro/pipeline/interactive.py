"""Interactive cleaning: one task at a time, with the user's choice of steps or the advice."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pulcro.advice import Advice
from pulcro.advice.namespaces import PULCRO
from pulcro.core.steps import Step
from pulcro.errors import PulcroError
from pulcro.evaluation.search import Trial
from pulcro.methods import list_methods
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.candidates import Candidate
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.decisions import attach_decisions
from pulcro.pipeline.local_engine import LocalEngine
from pulcro.pipeline.options import Options
from pulcro.pipeline.planner import Planner, StepDecision
from pulcro.pipeline.policy import configure_steps
from pulcro.pipeline.review_findings import RepairFindings
from pulcro.pipeline.row_context import abbreviate_values
from pulcro.pipeline.stage_results import CleaningOutput, DiagnosisOutput, PipelineContext
from pulcro.pipeline.stages import (
    configure_runtime,
    create_context,
    diagnose_dataset,
    finish_cleaning,
    start_planner,
)
from pulcro.pipeline.step_adaptation import adapt_plan, adapt_steps
from pulcro.pipeline.summary_builder import describe_step
from pulcro.recipe import change_log
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.review import compute_checksum
from pulcro.report.summary import StepSummary
from pulcro.runtime.notices import emit_notice

PREVIEW_CELL_COUNT = 6
type Choices = Mapping[str, Candidate]  # by task; a task without an entry follows the advice


@dataclass(frozen=True)
class TaskResult:
    """The result of one task."""

    task: str
    advice: Sequence[Advice]
    choice: Candidate | None  # the user's steps, or None to follow the advice
    steps: Candidate  # excluding those that `Planner.finish_task` adds
    trial: Trial | None  # the cross-validated gain of `steps` on the training rows
    planner_before: Planner
    planner_after: Planner
    notices: Sequence[str]
    failures: Sequence[str]  # why some of the steps could not run

    @property
    def follows_advice(self) -> bool:
        return self.choice is None

    @property
    def decisions(self) -> list[StepDecision]:
        return self.planner_after.decisions[len(self.planner_before.decisions) :]

    @cached_property
    def changes(self) -> pl.DataFrame:
        """The task's change log, without held-out rows. Dropped rows show their first cells."""
        train, held_out = self.planner_before.state.train, self.planner_before.state.held_out
        log = change_log.concat_logs(
            chunk
            for decision in self.decisions
            if decision.result
            for chunk in decision.result.iter_log()
        )
        log = log.filter(~pl.col("row").is_in(pl.Series(held_out.ids).implode()).fill_null(False))
        is_dropped = pl.col("action") == "drop_row"
        dropped_rows = train.select(list(train.columns)[:PREVIEW_CELL_COUNT])
        dropped_rows = dropped_rows.take(
            np.isin(dropped_rows.ids, log.filter(is_dropped)["row"].to_numpy())
        )
        cells = pl.concat_str(
            [abbreviate_values(dropped_rows, name).fill_null("-") for name in dropped_rows.columns],
            separator=", ",
        )
        row_previews = pl.col("row").replace_strict(
            dropped_rows.ids, pl.select(cells).to_series(), default=None
        )
        log = log.with_columns(before=pl.when(is_dropped).then(row_previews).otherwise("before"))
        return change_log.export_log(log, train)

    @cached_property
    def step_summaries(self) -> list[StepSummary]:
        """The executed steps, in the format of summary.json."""
        return [describe_step(decision) for decision in self.decisions if decision.result]

    @property
    def is_noop(self) -> bool:
        """Whether the advice was followed and changed nothing in the table."""
        return self.follows_advice and not any(step["changes"] for step in self.step_summaries)


@dataclass(frozen=True)
class InteractiveCleaner:
    """An analyzed table, the decisions on it, and the tasks that have run. It is immutable.

    >>> from pulcro import examples
    >>> from pulcro.pipeline.stages import read_training_dataset
    >>> X, y = examples.plants()
    >>> options = Options.from_keywords(target="size", mode="rules")
    >>> dataset = read_training_dataset(LocalEngine(), X.with_columns(y), options)
    >>> cleaner = InteractiveCleaner.from_dataset(dataset, options).run_tasks({"repair": ()}, 1)
    >>> [(result.task, result.steps) for result in cleaner.history]
    [('repair', ())]
    """

    context: PipelineContext[Dataset, DatasetAnalysis]
    base_planner: Planner  # without the decisions
    initial_planner: Planner
    notices: Sequence[str]
    history: tuple[TaskResult, ...] = ()

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, options: Options, test: Any = None, notices: Sequence[str] = ()
    ) -> InteractiveCleaner:
        """Analyze `dataset`. `notices` are those of reading it."""
        with configure_runtime(options) as new_notices:
            context = create_context(LocalEngine(), dataset, options, test)
            planner = start_planner(context.analysis, context.options)
        return cls(context, planner, planner, [*notices, *new_notices])

    def diagnose(self) -> DiagnosisOutput:
        with self._configure_runtime() as notices:
            return diagnose_dataset(self.context, notices)

    @cached_property
    def tasks(self) -> list[str]:
        return self.base_planner.tasks

    @property
    def planner(self) -> Planner:
        return self.history[-1].planner_after if self.history else self.initial_planner

    def with_decisions(self, decisions: DecisionSet) -> InteractiveCleaner:
        """Return a cleaner under `decisions`. They affect every task, so none has run."""
        planner, raw_table = self.base_planner.copy(), self.context.dataset.raw_table
        if len(decisions):
            step = Overrides(source=compute_checksum(raw_table), decisions=decisions.to_overrides())
            with self._configure_runtime():
                planner.state = attach_decisions(
                    planner.state, planner.analysis, raw_table, [], [step]
                )
        return replace(self, initial_planner=planner, history=())

    def run_tasks(self, choices: Choices, count: int | None = None) -> InteractiveCleaner:
        """Run at least the first `count` tasks, or all. Those with the same choices are reused."""
        cleaner = replace(self, history=())
        for index, task in enumerate(self.tasks):
            is_reusable = index < len(self.history) and (
                self.history[index].planner_before is cleaner.planner
                and self.history[index].choice == choices.get(task)
            )
            if not is_reusable and count is not None and index >= count:
                break
            result = self.history[index] if is_reusable else cleaner._run_task(choices.get(task))
            cleaner = replace(cleaner, history=(*cleaner.history, result))
        return cleaner

    def run_plan(self, plan: Sequence[Step]) -> InteractiveCleaner:
        """Run exactly `plan`, as one task, except where the decisions contradict it."""
        planner = self.initial_planner.copy()
        with configure_runtime(self.context.options) as notices:
            steps = adapt_plan(plan, planner.state.get_decision_step(Overrides))
            planner.options = planner.options.model_copy(update={"plan": steps})
            planner.select_steps(steps)
        result = TaskResult("", (), steps, steps, None, self.initial_planner, planner, notices, ())
        return replace(self, history=(result,))

    def measure_gain(self, task_result: TaskResult) -> Trial | None:
        """Return the gain of the task's steps. The search has not measured default advice."""
        if task_result.trial or task_result.is_noop or not task_result.follows_advice:
            return task_result.trial
        with self._configure_runtime():
            return task_result.planner_before.evaluate_steps(task_result.steps)

    def find_repairs(self, choice: Candidate | None) -> RepairFindings:
        """Return what the repairs find without the decisions, so that rejections stay listed."""
        with self._configure_runtime():
            planner = self._run_steps(self.base_planner, self.tasks[0], choice, [])
            raw_table = self.context.dataset.raw_table
            return RepairFindings.from_state(raw_table, self.context.analysis, planner.state)

    def finish_cleaning(self) -> CleaningOutput:
        """Score the steps that have run on the held-out rows."""
        with self._configure_runtime() as notices:
            return finish_cleaning(self.context, self.planner, self.planner.options.plan, notices)

    def list_methods(self, task: str) -> list[type[Step]]:
        """Return the methods of `task` that apply to this table."""
        graph = self.context.options.ontology.graph

        def get_method_task(method: type[Step]) -> str | None:
            labels = map(graph.get_label, graph.list_superclasses(PULCRO[method.approach]))
            return next((label for label in labels if label in self.tasks), None)

        return [
            method
            for method in list_methods()
            if (not method.tasks or self.base_planner.state.train.task in method.tasks)
            and get_method_task(method) == task
        ]

    @contextmanager
    def _configure_runtime(self) -> Iterator[list[str]]:
        with configure_runtime(self.context.options) as notices:
            notices += dict.fromkeys(chain(self.notices, *(task.notices for task in self.history)))
            yield notices

    def _run_task(self, choice: Candidate | None) -> TaskResult:
        task, before = self.tasks[len(self.history)], self.planner
        failures: list[str] = []
        with configure_runtime(self.context.options) as notices:
            advice = before.list_advice(task)
            planner = self._run_steps(before, task, choice, failures)
            executed = [item for item in planner.decisions[len(before.decisions) :] if item.result]
            planner.finish_task(task)
            for failure in failures:
                emit_notice(f"A step was left out, because it cannot run here. {failure}")
        steps = tuple(decision.step for decision in executed)
        trial = executed[0].trial if executed else None
        return TaskResult(task, advice, choice, steps, trial, before, planner, notices, failures)

    def _run_steps(
        self, before: Planner, task: str, choice: Candidate | None, failures: list[str]
    ) -> Planner:
        """Return a copy of `before` after `choice` or the advice. Errors go to `failures`."""
        planner = before.copy()
        if choice is None:
            try:
                planner.follow_advice(task)
            except PulcroError as error:
                if all(result.follows_advice for result in self.history):
                    raise
                failures.append(str(error))  # such as after a skipped imputation
                return before.copy()
            return planner
        train = before.state.train
        steps = adapt_steps(choice, self.context.analysis.table.columns.keys() - train.columns)
        try:
            planner.override_task(task, steps)
        except PulcroError:
            planner, state, runnable_steps = before.copy(), before.state, []
            for step in steps:
                try:
                    state = state.run_steps(configure_steps([step], train, before.options))
                    runnable_steps.append(step)
                except PulcroError as error:
                    failures.append(str(error))
            planner.override_task(task, tuple(runnable_steps))
        return planner
