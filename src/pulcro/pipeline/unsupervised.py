"""Step selection for clustering and association rules, which have no target to score."""

from dataclasses import dataclass, replace
from typing import Any, override

import polars as pl

from pulcro import advice
from pulcro.core.columns import Role, Task
from pulcro.core.table import Table
from pulcro.errors import PulcroError
from pulcro.evaluation.search import Trial
from pulcro.evaluation.stability import MIN_ROWS, list_effective_steps, split_scoring_rows
from pulcro.evaluation.stability_search import StabilityFolds
from pulcro.methods.transform.date_parts import DATES
from pulcro.methods.transform.euclidean import EuclideanEncoding
from pulcro.methods.transform.scaling import Scaler
from pulcro.pipeline.candidates import Candidate, make_advised_steps
from pulcro.pipeline.planner import REASONING_TASK, Planner, StepDecision
from pulcro.pipeline.suggestions import make_model_repairs
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.progress import report_progress

PROBABLE_REPAIR_APPROACH = "ProbableRepair"  # its steps depend on what the repairs suggest
# By method, the parameters that differ from its defaults when there is no target.
ADVISED_PARAMETERS: dict[str, dict[str, Any]] = {
    "outliers.clip": {"max_fraction": 0.02},  # a larger tail may be a cluster
    "features.correlation": {"threshold": 0.98, "ranks": True},
}
NON_FEATURE_REASONS = {
    Role.GROUP: "It is the group column, and this task needs a table of features only.",
    Role.TIME: "It is the time column, and this task needs a table of features only.",
    Role.IGNORED: "It is ignored, and this task needs a table of features only.",
}
TIMESTAMP_REASON = (
    "The rows are sorted by it, so it would only cut them into periods. "
    "--exclude delete:COLUMN keeps it as a feature."
)


@dataclass
class UnsupervisedPlanner(Planner):
    """Applies the plain advice. For clustering, other advice must make the clusters more stable."""

    # The folds of the last evaluation, and the number of results of `state` that they include.
    fitted_folds: tuple[StabilityFolds, int] | None = None

    @override
    def follow_advice(self, task: str) -> None:
        task_advice = self.list_advice(task)
        is_unconditional = self.options.mode == "rules"
        if default_advice := advice.chosen(
            (x for x in task_advice if x.plain or is_unconditional), task
        ):
            self._run_steps(self._make_steps(default_advice), default_advice)
            return
        advice_by_candidate = {
            steps: item
            for item in reversed(task_advice)  # so that the highest priority remains
            if (steps := self._make_steps(item))
        }
        for trial in self._evaluate_candidates(list(advice_by_candidate)):
            item = advice_by_candidate[trial.steps]
            if trial.is_selected:
                self._run_steps(trial.steps, item, trial)
            else:
                self.decisions += [StepDecision(step, item, trial) for step in trial.steps]

    @override
    def override_task(self, task: str, steps: Candidate) -> None:
        trial, start_index = self.evaluate_steps(self._configure_steps(steps)), len(self.decisions)
        super().override_task(task, steps)
        self.decisions[start_index:] = [
            replace(decision, trial=trial and replace(trial, is_selected=True))
            for decision in self.decisions[start_index:]
        ]

    @override
    def evaluate_steps(self, steps: Candidate) -> Trial | None:
        """Return the gain in stability. Scaling has none, because the baseline is scaled too."""
        is_scaling = any(isinstance(step, Scaler | EuclideanEncoding) for step in steps)
        trials = self._evaluate_candidates([steps]) if steps and not is_scaling else []
        return trials[0] if trials else None

    @override
    def finish_task(self, task: str) -> None:
        super().finish_task(task)
        if task == self.tasks[0]:
            self._apply_probable_repairs()
        if task == (REASONING_TASK if REASONING_TASK in self.tasks else self.tasks[0]):
            self._exclude_columns(_find_non_features(self.state.train))

    @override
    def _start_search(self) -> None:
        """Start none: `StepSearch` scores a model of the target."""
        if self.options.mode == "cases":
            emit_notice(
                f"The case base has no {self.options.task} cases, so only the steps that need no "
                "evidence ran."
            )

    def _apply_probable_repairs(self) -> None:
        facts = self.options.apply_preferences(advice.Facts(task=self.state.train.task))
        for item in self.options.ontology.advise(facts):
            if item.approach == PROBABLE_REPAIR_APPROACH:
                self._run_steps(self._configure_steps(make_model_repairs(self.state)), item)
                return

    def _make_steps(self, task_advice: advice.Advice) -> Candidate:
        steps = make_advised_steps(task_advice, self.state.train)
        return self._configure_steps(
            [step.model_copy(update=ADVISED_PARAMETERS.get(step.key)) for step in steps]
        )

    def _evaluate_candidates(self, candidates: list[Candidate]) -> list[Trial]:
        """Compare `candidates` on a sample. The reported stability comes from other rows."""
        train, seed = self.state.train, self.options.seed
        is_measurable = train.task is Task.CLUSTERING and len(train) >= MIN_ROWS
        if not (candidates and is_measurable and self.options.mode == "auto"):
            return []
        report_progress("Measuring the stability of the clusters")
        folds, result_count = self.fitted_folds or (
            StabilityFolds.from_table(split_scoring_rows(self.analysis.table, seed).train, seed),
            0,
        )
        try:
            folds = folds.run_steps(list_effective_steps(self.state.results[result_count:]))
        except PulcroError as error:  # such as a step on a column that one fold has dropped
            return [Trial(steps, failure=str(error)) for steps in candidates]
        self.fitted_folds = folds, len(self.state.results)
        return folds.evaluate_candidates(candidates)


def _find_non_features(train: Table) -> dict[str, str]:
    """Return the reason for each column that has no place in the algorithm's input."""
    reasons = {
        name: NON_FEATURE_REASONS[column.role]
        for name, column in train.columns.items()
        if column.role in NON_FEATURE_REASONS
    }
    date_names = train.get_feature_names(DATES) if train.task is Task.CLUSTERING else []
    timestamp_names = [name for name in date_names if _is_sorted(train[name].drop_nulls())]
    if len(timestamp_names) < len(train.get_feature_names()):
        reasons |= dict.fromkeys(timestamp_names, TIMESTAMP_REASON)
    return reasons


def _is_sorted(dates: pl.Series) -> bool:
    return dates.is_sorted() or dates.is_sorted(descending=True)
