"""Compare candidate steps by the stability of the clusters, on the same folds of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pulcro.core.steps import Step
from pulcro.core.table import FloatArray, Table
from pulcro.errors import PulcroError
from pulcro.evaluation.search import Trial
from pulcro.evaluation.stability import Points, compute_gain_interval, refit_steps
from pulcro.methods.transform.euclidean import EuclideanEncoding
from pulcro.recipe.runner import PipelineState
from pulcro.runtime.workers import map_parallel

FOLD_COUNT, RESAMPLES_PER_FOLD = 3, 3


@dataclass(frozen=True)
class StabilityFolds:
    """Folds of unrepaired rows. Every step is fitted on each fold's own training rows."""

    states: list[PipelineState]

    @classmethod
    def from_table(cls, sample: Table, seed: int) -> Self:
        fold_indices = np.random.default_rng([seed, 4]).permutation(len(sample)) % FOLD_COUNT
        masks = (fold_indices == index for index in range(FOLD_COUNT))
        return cls([PipelineState.from_split(sample.take(~x), sample.take(x), seed) for x in masks])

    def run_steps(self, steps: Sequence[Step]) -> Self:
        return replace(self, states=map_parallel(lambda x: refit_steps(x, steps), self.states))

    def evaluate_candidates(self, candidates: Sequence[tuple[Step, ...]]) -> list[Trial]:
        """Return a trial for each candidate that changes a fold. The best credible is selected."""
        baseline, trials = None, []
        for steps in candidates:
            try:
                folds = self.run_steps(steps)
            except PulcroError as error:
                trials.append(Trial(steps, failure=str(error)))
                continue
            if not all(map(_has_same_features, self.states, folds.states, strict=True)):
                baseline = self._measure_stability() if baseline is None else baseline
                gains = folds._measure_stability() - baseline
                interval = compute_gain_interval(gains)
                trials.append(Trial(steps, False, float(gains.mean()), interval, FOLD_COUNT))
        credible_trials = (trial for trial in trials if trial.is_credible)
        best_trial = max(credible_trials, key=lambda trial: trial.gain or 0, default=None)
        return [replace(trial, is_selected=trial is best_trial) for trial in trials]

    def _measure_stability(self) -> FloatArray:
        """Return the stability of each resample of each fold, once its columns are scaled."""
        stabilities = [
            Points.from_state(state).measure_stability(RESAMPLES_PER_FOLD, [state.seed, index])
            for index, state in enumerate(self.run_steps([EuclideanEncoding()]).states)
        ]
        return np.asarray(np.concatenate(stabilities).mean(axis=1))


def _has_same_features(first: PipelineState, second: PipelineState) -> bool:
    return first.train.columns.keys() == second.train.columns.keys() and all(
        first.train[name] is second.train[name] for name in first.train.columns
    )
