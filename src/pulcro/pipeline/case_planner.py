"""`--mode cases`: apply the advice of similar cases, with no search.

A step whose edits carry their own evidence runs without cross-validation: probable repairs,
corrections of a few wrong labels, and encodings that pass a strict screening. Any other step
could damage a sound table, so it must pass the tests of `--mode auto`.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import override

from pulcro.advice import Advice
from pulcro.core import splits
from pulcro.core.steps import Step
from pulcro.evaluation.search import StepSearch, Trial
from pulcro.methods import get_method
from pulcro.methods.labels.posterior import PosteriorLabelFilter
from pulcro.methods.labels.residuals import ResidualFilter
from pulcro.pipeline.candidates import Candidate
from pulcro.pipeline.construction import LOSSLESS_METHODS, STRONG_EVIDENCE_LEVEL, FeatureSelector
from pulcro.pipeline.edit_limit import MAX_EDITED_FRACTION, compute_edited_fraction
from pulcro.pipeline.planner import BALANCING_TASK, CONSTRUCTION_TASK, Planner, StepDecision
from pulcro.runtime.notices import collect_notices, emit_notice

NOISE_MODELS = (PosteriorLabelFilter, ResidualFilter)  # they tell label noise from class overlap
NO_NOISE_REASON = "It cannot tell wrong labels from unusual rows in this table."


class StrongEvidenceSelector(FeatureSelector):
    """Adds the encodings that the screening supports strongly, and cross-validates none."""

    @override
    def _select_encodings(self, p_values: Mapping[Step, float]) -> Trial | None:
        steps = tuple(step for step in p_values if p_values[step] < STRONG_EVIDENCE_LEVEL)
        return Trial(steps, is_selected=True) if steps else None


@dataclass
class CasePlanner(Planner):
    """Its `search` is None except while it evaluates steps, so that nothing else fits a model."""

    # The search before any advised step, and the number of results of `state` that it includes.
    initial_search: StepSearch | None = None
    initial_result_count: int = 0

    @override
    def _start_search(self) -> None:
        super()._start_search()
        self.initial_search, self.search = self.search, None
        self.initial_result_count = len(self.state.results)

    def _replay_search(self) -> StepSearch | None:
        """Return a search with the steps so far refitted in its folds."""
        if search := copy.copy(self.initial_search):
            results = self.state.results[self.initial_result_count :]
            search.select_candidate([], [result.step for result in results])
        return search

    @contextmanager
    def _use_search(self, search: StepSearch | None) -> Iterator[None]:
        self.search = search
        try:
            yield
        finally:
            self.search = None

    @override
    def list_advice(self, task: str) -> list[Advice]:
        # The search's metric decides whether resampling is advised.
        return Planner.list_advice(replace(self, search=self.initial_search), task)

    @override
    def override_task(self, task: str, steps: Candidate) -> None:
        with self._use_search(self._replay_search() if steps else None):
            super().override_task(task, steps)

    @override
    def evaluate_steps(self, steps: Candidate) -> Trial | None:
        planner = replace(self, search=self.search or self._replay_search())
        return Planner.evaluate_steps(planner, steps)

    @override
    def _select_candidate(
        self,
        task: str,
        candidates: Mapping[Candidate, Advice],
        baseline: Candidate = (),
        baseline_advice: Advice | None = None,
    ) -> None:
        advised = {}
        if self.advisor and (candidates or task != BALANCING_TASK):
            advised = self.advisor.select_candidates(task, dict(candidates), self.state.train)
        steps = next(iter(advised), ())
        if not steps:
            self._run_steps(baseline, baseline_advice)
        elif steps[0].traits.repairs:
            self._run_steps(steps, advised[steps])
        elif not self._decide_labels(steps, advised[steps]):
            with self._use_search(self._replay_search()):
                super()._select_candidate(task, advised, baseline, baseline_advice)

    def _decide_labels(self, steps: Candidate, step_advice: Advice) -> bool:
        """Apply or reject a noise model by its own evidence. Return False if that is too weak."""
        if not isinstance(steps[0], NOISE_MODELS):
            return False
        with collect_notices() as notices:
            state = self.state.run_steps(steps)
        result = state.results[-1]
        if not result.is_conclusive:
            trial = Trial(steps, failure=NO_NOISE_REASON)
            self.decisions.append(StepDecision(result.step, step_advice, trial))
            return True
        # A noise model can take class overlap for noise, so many edits need cross-validation.
        if compute_edited_fraction(result) > MAX_EDITED_FRACTION:
            return False
        for notice in notices:
            emit_notice(notice)
        self.state = state
        self.decisions.append(StepDecision(result.step, step_advice, None, result))
        return True

    @override
    def _construct_features(self, task_advice: Sequence[Advice]) -> None:
        is_advised = bool(self.advisor and self.advisor.is_recommended(CONSTRUCTION_TASK))
        if not is_advised:
            task_advice = [*map(_keep_lossless_methods, task_advice)]
        # Drift can make an encoding significant on the folds and harmful on later rows.
        if is_advised and splits.is_temporal(self.state.train):
            with self._use_search(self._replay_search()):
                self._apply_encodings(FeatureSelector, task_advice)
        else:
            with self._use_search(copy.copy(self.initial_search)):
                self._apply_encodings(StrongEvidenceSelector, task_advice)


def _keep_lossless_methods(item: Advice) -> Advice:
    keys = tuple(key for key in item.methods if get_method(key) in LOSSLESS_METHODS)
    return replace(item, methods=keys)
