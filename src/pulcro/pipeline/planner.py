"""Step selection: the ontology advises on each task, and rules or cross-validation decide."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from pulcro import advice
from pulcro.advice.cases.schema import Outcome
from pulcro.advice.meta_features import compute_facts
from pulcro.core.exclusions import is_excluded
from pulcro.core.steps import Step
from pulcro.diagnosis.columns import find_constant_columns
from pulcro.diagnosis.leaks import Leak
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.leak_audit import audit_leaks
from pulcro.evaluation.metrics import TargetArray
from pulcro.evaluation.search import SEARCH_BUDGETS, StepSearch, Trial
from pulcro.methods.delete.columns import DeleteColumns
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.candidates import Candidate, list_candidates, make_advised_steps
from pulcro.pipeline.case_advice import CaseAdvisor
from pulcro.pipeline.column_decisions import get_dropped_columns, get_excluded_leaks
from pulcro.pipeline.construction import FeatureSelector
from pulcro.pipeline.decisions import resolve_edits
from pulcro.pipeline.edit_limit import check_edited_rows
from pulcro.pipeline.options import Options
from pulcro.pipeline.policy import configure_steps
from pulcro.pipeline.suggestions import make_bound_steps, make_label_steps, make_model_repairs
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.review import Review
from pulcro.recipe.runner import StepResult
from pulcro.report.narrative import CASE_RULE, USER_RULE
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.progress import Stage, report_progress

REASONING_TASK, DUPLICATES_TASK, BALANCING_TASK = "reasoning", "duplicates", "balancing"
CONSTRUCTION_TASK = "feature construction"


@dataclass(frozen=True)
class StepDecision:
    """A step that was executed or rejected, with its advice and evaluation."""

    step: Step
    advice: advice.Advice | None = None
    trial: Trial | None = None
    result: StepResult | None = None


def _make_user_advice(task: str) -> advice.Advice:
    return advice.Advice(
        task=task,
        approach="",
        methods=(),
        rule=USER_RULE,
        priority=0,
        source="you",
        why="You decided this yourself.",
        because="your choice overrides the advice",
    )


@dataclass
class Planner:
    state: AuditedState
    options: Options
    analysis: DatasetAnalysis
    # the original classes, if the target holds integer codes
    target_classes: TargetArray | None = None
    decisions: list[StepDecision] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    search: StepSearch | None = None
    advisor: CaseAdvisor | None = None  # set if there are enough rows for a search
    outcomes: tuple[Outcome, ...] = ()  # of the trials so far, for the case base

    @property
    def tasks(self) -> list[str]:
        repair_task, *other_tasks = self.options.ontology.list_tasks(self.state.train.task)
        # Deduplicate before identifiers are dropped and before imputation can make rows equal.
        if self.options.mode != "rules":
            other_tasks.sort(key=lambda task: task != DUPLICATES_TASK)
        return [repair_task, *other_tasks]

    def copy(self) -> Planner:
        """Return an independent copy. States and folds are immutable, so they are shared."""
        return replace(self, decisions=list(self.decisions), search=copy.copy(self.search))

    @property
    def deleted_names(self) -> set[str]:
        steps = (fitted_step.step for fitted_step in self.state.fitted_steps)
        return {name for step in steps if isinstance(step, DeleteColumns) for name in step.columns}

    def select_steps(self, plan: Sequence[Step] | None) -> None:
        """Run the steps of `plan`, or without one those that advice and evaluation select."""
        if plan is not None:
            report_progress(Stage.SELECTION)
            self._follow_plan(plan)
            return
        for index, task in enumerate(self.tasks):
            report_progress(Stage.SELECTION, index / len(self.tasks))
            self.follow_advice(task)
            self.finish_task(task)

    def _follow_plan(self, steps: Sequence[Step]) -> None:
        """Run exactly `steps`. Leaks in the repaired training rows are only reported."""
        repaired_train = self.analysis.repaired_table.take(self.state.train.ids)
        self.leaks = audit_leaks(repaired_train, self.analysis.source_suspects)
        if review := self.state.get_decision_step(Review):
            steps = [review if isinstance(step, Review) else step for step in steps]
        steps = configure_steps(steps, self.state.train, self.options, from_plan=True)
        repairs = list(takewhile(lambda step: step.traits.repairs, steps))
        override_indices = [
            index for index, step in enumerate(steps) if isinstance(step, Overrides)
        ]
        position = override_indices[0] if override_indices else len(repairs)
        self._run_steps(steps[:position])
        self._apply_overrides()
        self._run_steps(steps[position + len(override_indices) :])
        self._exclude_columns(get_dropped_columns(self.state))
        self.state = self.state.filter_labeled()

    def list_advice(self, task: str) -> list[advice.Advice]:
        """Return the advice for `task`, highest priority first."""
        if task == self.tasks[0]:
            return list(
                filter(None, [self.options.ontology.get_repair_advice(self.state.train.task)])
            )
        facts = self.options.apply_preferences(compute_facts(self.state.train))
        task_advice = [
            item
            for item in self.options.ontology.advise(facts)
            if item.task == task and item.methods
        ]
        if (
            task == BALANCING_TASK
            and self.search
            and not self.search.folds.evaluator.metric.is_thresholded
        ):
            # resampling does not improve a ranking metric
            return [item for item in task_advice if item.plain]
        return task_advice

    def follow_advice(self, task: str) -> None:
        """Run the advised steps for `task`. In auto mode, cross-validation selects among them."""
        task_advice = self.list_advice(task)
        if self.options.mode == "rules" or task == self.tasks[0]:
            if chosen_advice := advice.chosen(task_advice, task):
                steps = make_advised_steps(chosen_advice, self.state.train)
                self._run_steps(self._configure_steps(steps), chosen_advice)
        elif task == CONSTRUCTION_TASK:
            self._construct_features(task_advice)
        elif default_advice := advice.chosen([item for item in task_advice if item.plain], task):
            baseline, *alternatives = self._list_candidates(default_advice) or [()]
            competing_advice = [
                item for item in task_advice if not item.plain and self.options.resources == "high"
            ]
            self._select_candidate(
                task,
                dict.fromkeys(alternatives, default_advice)
                | self._collect_candidates(competing_advice),
                baseline,
                default_advice,
            )
        else:
            self._select_candidate(task, self._collect_candidates(task_advice))

    def _construct_features(self, task_advice: Sequence[advice.Advice]) -> None:
        self._apply_encodings(FeatureSelector, task_advice)

    def _apply_encodings(
        self, selector_class: type[FeatureSelector], task_advice: Sequence[advice.Advice]
    ) -> None:
        if not (self.search and task_advice):
            return
        report_progress(f"Evaluating {CONSTRUCTION_TASK}")
        selector = selector_class(self.search, self.state.train, task_advice)
        trials = selector.select_features()
        self._record_outcomes(CONSTRUCTION_TASK, trials)
        for trial in trials:
            for step in trial.steps:
                if trial.is_selected:
                    self._run_steps([step], selector.get_advice(step), trial)
                else:
                    self.decisions.append(StepDecision(step, selector.get_advice(step), trial))
        for step in selector.conversions:
            self._run_steps([step], selector.get_advice(step))

    def _collect_candidates(
        self, task_advice: Sequence[advice.Advice]
    ) -> dict[Candidate, advice.Advice]:
        """Map each candidate to the highest-priority advice that proposes it."""
        advice_by_candidate: dict[Candidate, advice.Advice] = {}
        for item in task_advice:
            for steps in self._list_candidates(item):
                advice_by_candidate.setdefault(steps, item)
        return advice_by_candidate

    def override_task(self, task: str, steps: Candidate) -> None:
        """Run the user's `steps` instead of the advice for `task`, regardless of their gain."""
        if not steps and (task_advice := advice.chosen(self.list_advice(task), task)):
            skipped_steps = make_advised_steps(task_advice, self.state.train)
            self.decisions += [
                StepDecision(step, _make_user_advice(task)) for step in skipped_steps
            ]
        start_index, steps = len(self.decisions), self._configure_steps(steps)
        self._run_steps(steps, _make_user_advice(task))
        if self.search and (trial := self.evaluate_steps(steps)):
            if trial.gain is not None:
                self.search.select_candidate([], steps)

            self.decisions[start_index:] = [
                replace(decision, trial=replace(trial, is_selected=True))
                for decision in self.decisions[start_index:]
            ]

    def evaluate_steps(self, steps: Candidate) -> Trial | None:
        """Return the cross-validated gain of `steps` on the training rows."""
        if not (self.search and steps):
            return None
        report_progress("Measuring the gain on the training rows")
        return copy.copy(self.search).select_candidate([steps])[0]

    def finish_task(self, task: str) -> None:
        """Run the mandatory steps after `task`, unscored because a score would favor leakage."""
        if task == self.tasks[0]:
            self._finish_repairs()
        # The reasoning task may impute from an identifier, but not from a leaking column.
        if task == (REASONING_TASK if REASONING_TASK in self.tasks else self.tasks[0]):
            self._exclude_columns(self.analysis.identifiers)

    def _finish_repairs(self) -> None:
        self.state = self.state.filter_labeled()
        report_progress("Checking for target leakage")
        self.leaks = audit_leaks(self.state.train, self.analysis.source_suspects)
        self._apply_overrides()
        if review := self.state.get_decision_step(Review):
            self._run_steps([review], _make_user_advice(self.tasks[0]))
        excluded_leaks = get_excluded_leaks(self.state, self.leaks)
        self._exclude_columns(find_constant_columns(self.state.train) | excluded_leaks)
        if not self.state.train.get_feature_names():
            emit_notice("No feature is left to train on. --keep restores a column.")
        if bound_steps := make_bound_steps(self.state.train, self.options.impute):
            self._run_steps(self._configure_steps(bound_steps), self._get_repair_advice())
        label_steps = make_label_steps(self.state.train, self.options.accept_above)
        self._run_steps(self._configure_steps(label_steps), _make_user_advice(self.tasks[0]))
        if self.options.mode != "rules":
            self._start_search()
            # Apply probable repairs to the training and test tables if they improve the score.
            if self.advisor and (steps := make_model_repairs(self.state)):
                self._select_candidate(self.tasks[0], {steps: self._get_repair_advice()})

    def _apply_overrides(self) -> None:
        if overrides := self.state.get_decision_step(Overrides):
            leak_names = get_excluded_leaks(self.state, self.leaks)
            edits = resolve_edits(overrides, self.state, self.analysis, leak_names)
            self._run_steps([overrides.with_edits(edits)], _make_user_advice(self.tasks[0]))

    def _get_repair_advice(self) -> advice.Advice:
        """Return the advice for repairs, or the user's choice if a custom ontology advises none."""
        return next(iter(self.list_advice(self.tasks[0])), _make_user_advice(self.tasks[0]))

    def _exclude_columns(self, reasons: Mapping[str, str]) -> None:
        columns = self.state.train.columns
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            is_exempt = is_excluded(self.state.train.exclusions, DeleteColumns.key, name)
            if name in columns and not (columns[name].keep or is_exempt):
                names_by_reason.setdefault(reason, []).append(name)
        self._run_steps(
            [
                DeleteColumns(columns=tuple(names), because=reason)
                for reason, names in names_by_reason.items()
            ]
        )

    def _start_search(self) -> None:
        train, options = self.state.train, self.options
        if train.target is None:
            emit_notice(
                "Without a target no gain can be measured, so outliers are only reported. "
                "--mode rules drops them."
            )
        elif train.get_feature_names():
            evaluator = Evaluator.from_table(
                train, options.model, options.metric, options.seed, self.target_classes
            )
            budget = SEARCH_BUDGETS[options.resources]
            budget = replace(budget, max_repeats=1) if options.mode == "cases" else budget
            self.search = StepSearch.from_table(train, evaluator, budget)
            if self.search:
                findings = {result.step.key: result.findings for result in self.state.results}
                self.advisor = CaseAdvisor.from_table(
                    train, self.analysis.identifiers, evaluator, options, findings
                )
            else:
                emit_notice(
                    "There are too few training rows, or too few of the rarer classes, to "
                    "measure a gain, so only the default steps ran. --mode rules applies the other "
                    "advice without evaluating it."
                )

    def _list_candidates(self, task_advice: advice.Advice) -> list[Candidate]:
        candidates = list_candidates(task_advice, self.state.train, self.options.resources)
        return [steps for steps in map(self._configure_steps, candidates) if steps]

    def _configure_steps(self, steps: Sequence[Step]) -> Candidate:
        return configure_steps(steps, self.state.train, self.options)

    def _select_candidate(
        self,
        task: str,
        candidates: Mapping[Candidate, advice.Advice],
        baseline: Candidate = (),
        baseline_advice: advice.Advice | None = None,
    ) -> None:
        trials = []
        if self.advisor and (candidates or task != BALANCING_TASK):
            candidates = self.advisor.select_candidates(task, dict(candidates), self.state.train)
        if self.search and (candidates or baseline):
            report_progress(f"Evaluating {task}")
            fold = self.search.folds.states[0]

            def check_steps(steps: Candidate) -> str | None:
                is_from_cases = candidates[steps].rule == CASE_RULE
                return check_edited_rows(steps, fold, self.state) if is_from_cases else None

            trials = self.search.select_candidate(list(candidates), baseline, check_steps)
            self._record_outcomes(task, trials)
        if not any(trial.is_selected for trial in trials):
            self._run_steps(baseline, baseline_advice)
        for trial in trials:
            task_advice = candidates[trial.steps]
            if trial.is_selected:
                self._run_steps(trial.steps, task_advice, trial)
            else:
                self.decisions += [StepDecision(step, task_advice, trial) for step in trial.steps]

    def _record_outcomes(self, task: str, trials: Sequence[Trial]) -> None:
        if self.advisor:
            self.outcomes += tuple(self.advisor.make_outcomes(task, trials, self.state.train))

    def _run_steps(
        self,
        steps: Sequence[Step],
        step_advice: advice.Advice | None = None,
        trial: Trial | None = None,
    ) -> None:
        for step in steps:
            self.state = self.state.run_step(step)
            self.decisions.append(StepDecision(step, step_advice, trial, self.state.results[-1]))
