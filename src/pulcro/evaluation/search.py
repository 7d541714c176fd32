"""Compare candidate steps on the same folds of the training rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pulcro.core import splits
from pulcro.core.steps import RowStep, Step
from pulcro.core.table import Table
from pulcro.errors import PulcroError
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.folds import FOLD_COUNT, CrossValidation
from pulcro.evaluation.metrics import MAX_LOG_LOSS_RATIO
from pulcro.evaluation.models import import_libraries

PRUNING_FOLD_COUNTS = (2, FOLD_COUNT, 100)  # candidates are pruned after each count
FUTILITY_BOUND = 0.3  # of its interval's half-width; a candidate that gains less is pruned
MIN_PRUNING_ROWS = 2500  # test rows that suffice to rank sets of constructed features
MIN_SEARCH_ROWS = 40
MIN_NON_MAJORITY_ROWS = 15  # rows outside the majority class
SIGNIFICANCE_LEVEL = 0.2  # one-sided, Bonferroni-corrected across a task's candidates
REMOVAL_SIGNIFICANCE_LEVEL = 0.05  # for a step that edits rows or removes columns
ADDITION_SIGNIFICANCE_LEVEL = 0.3  # for constructed features, which have passed a screening
RESAMPLING_SIGNIFICANCE_LEVEL = 0.3  # under a thresholded metric; not corrected
DUMMY_SIGNIFICANCE_LEVEL = 0.005
MIN_RELATIVE_GAIN = 0.01  # of the gain over the dummy baseline; the size of refitting noise
CONFIRMATION_SIZE_FACTOR = 5  # sample size to confirm a column removal / search sample size
CONFIRMATION_FOLD_COUNT = 2


@dataclass(frozen=True)
class SearchBudget:
    """Limits on the search. They do not depend on elapsed time, so results are reproducible."""

    max_rows: int
    max_cells: int
    max_repeats: int  # of the cross-validation, on a small table
    max_finalists: int  # candidates that remain after each pruning round
    max_seconds: float  # a candidate's estimated run time in one fold
    max_encoded_columns: int  # that each feature construction method is tried on

    def compute_max_rows(self, train: Table) -> int:
        """Return the maximum size of the search sample from `train`."""
        return max(min(self.max_rows, self.max_cells // len(train.columns)), 500)


SEARCH_BUDGETS = {
    "low": SearchBudget(
        max_rows=2_000,
        max_cells=100_000,
        max_repeats=1,
        max_finalists=1,
        max_seconds=0.3,
        max_encoded_columns=8,
    ),
    "limited": SearchBudget(
        max_rows=6_000,
        max_cells=300_000,
        max_repeats=2,
        max_finalists=2,
        max_seconds=1,
        max_encoded_columns=24,
    ),
    "high": SearchBudget(
        max_rows=30_000,
        max_cells=3_000_000,
        max_repeats=5,
        max_finalists=5,
        max_seconds=20,
        max_encoded_columns=200,
    ),
}


@dataclass(frozen=True)
class Trial:
    """The cross-validation result of one candidate. A positive gain is better for every metric."""

    steps: tuple[Step, ...]
    is_selected: bool = False
    gain: float | None = None
    interval: tuple[float, float] | None = None
    fold_count: int = 0
    is_conclusive: bool = False  # the method identified label noise, as distinct from class overlap
    failure: str | None = None  # why it could not run (`gain` is None), or why it is rejected
    seconds: float = field(default=0, compare=False)  # of CPU time, to evaluate it

    @property
    def is_credible(self) -> bool:
        """Whether the gain is significantly positive.

        Wrong labels in the test rows attenuate the gain of correcting the others. So where
        label noise is identified, a positive point estimate is sufficient.
        """
        if self.failure or self.gain is None or self.interval is None:
            return False
        return (self.gain if self.is_conclusive else self.interval[0]) > 0

    @property
    def is_promising(self) -> bool:
        """Whether more folds could make the gain credible."""
        if self.gain is None or self.interval is None:
            return False
        return self.is_conclusive or self.gain > FUTILITY_BOUND * (self.gain - self.interval[0])


@dataclass
class StepSearch:
    """A greedy search over steps. Its folds hold the result of the steps selected so far."""

    folds: CrossValidation
    budget: SearchBudget
    # Drift can favor a step on temporal folds by chance, so it must also help on these.
    shuffled_folds: CrossValidation | None
    # The training rows before `selected_steps`, if `folds` hold only a sample of them.
    full_train: Table | None = None
    selected_steps: tuple[Step, ...] = ()

    @classmethod
    def from_table(cls, train: Table, evaluator: Evaluator, budget: SearchBudget) -> Self | None:
        """Create a search, or return None if `train` is too small to compare candidates."""
        rng = np.random.default_rng([evaluator.seed, 1])
        max_rows = budget.compute_max_rows(train)
        sample = splits.sample_stratified(train, max_rows, rng)
        is_temporal = splits.is_temporal(train)
        repeat_count = (
            1 if is_temporal else int(np.clip(max_rows // (2 * len(train)), 1, budget.max_repeats))
        )
        folds = CrossValidation.from_table(sample, repeat_count * FOLD_COUNT, evaluator, rng)
        non_majority_count = evaluator.find_non_majority_rows(evaluator.encode_target(sample)).sum()
        if (
            len(sample) < MIN_SEARCH_ROWS
            or non_majority_count < MIN_NON_MAJORITY_ROWS
            or len(folds.states) < 2
        ):
            return None
        import_libraries()
        shuffled_folds = (
            CrossValidation.from_table(splits.drop_time_order(sample), FOLD_COUNT, evaluator, rng)
            if is_temporal
            else None
        )
        return cls(folds, budget, shuffled_folds, train if len(sample) < len(train) else None)

    def select_candidate(
        self,
        candidates: Sequence[tuple[Step, ...]],
        baseline_steps: Sequence[Step] = (),
        check_steps: Callable[[tuple[Step, ...]], str | None] = lambda _: None,
    ) -> list[Trial]:
        """Apply the best candidate with a credible gain over `baseline_steps`, or else those.

        `check_steps` may return a reason to reject a credible candidate.
        """
        origin, shuffled_folds = self.folds, self.shuffled_folds
        self.folds, self.shuffled_folds = (
            origin.run_steps(baseline_steps),
            shuffled_folds and shuffled_folds.run_steps(baseline_steps),
        )
        trials = [Trial(steps) for steps in candidates]
        candidate_folds = [origin.take_first(0) for _ in candidates]
        active_indices = list(range(len(candidates)))
        for fold_count in sorted(
            {min(fold_count, len(origin.states)) for fold_count in PRUNING_FOLD_COUNTS}
        ):
            for index in active_indices:
                start = time.process_time() - trials[index].seconds
                try:
                    candidate_folds[index] = candidate_folds[index].extend_from(
                        origin, fold_count, candidates[index]
                    )
                    trials[index] = _evaluate_candidate(
                        candidates[index], candidate_folds[index], self.folds, origin, len(trials)
                    )
                except PulcroError as error:
                    trials[index] = Trial(candidates[index], failure=str(error))
                trials[index] = replace(trials[index], seconds=time.process_time() - start)
            promising_indices = [index for index in active_indices if trials[index].is_promising]
            promising_indices.sort(key=lambda n: -(trials[n].gain or 0))
            active_indices = promising_indices[: self.budget.max_finalists]
        best_steps = baseline_steps
        for index in (index for index in active_indices if trials[index].is_credible):
            failure = check_steps(candidates[index])
            if not failure and _removes_columns(candidate_folds[index], origin):
                failure = self._check_on_larger_sample(candidates[index], baseline_steps)
            if failure:
                trials[index] = replace(trials[index], failure=failure)
                continue
            if shuffled_folds and self.shuffled_folds:
                confirmation_folds = shuffled_folds.run_steps(candidates[index])
                confirmation = _evaluate_candidate(
                    candidates[index],
                    confirmation_folds,
                    self.shuffled_folds,
                    shuffled_folds,
                    len(trials),
                )
                if not (confirmation.is_conclusive or confirmation.is_credible):
                    failure = "It helps on later rows, but not clearly on shuffled folds."
                    trials[index] = replace(trials[index], failure=failure)
                    continue
                self.shuffled_folds = confirmation_folds
            trials[index], self.folds = (
                replace(trials[index], is_selected=True),
                candidate_folds[index],
            )
            best_steps = candidates[index]
            break
        self.selected_steps += tuple(best_steps)
        return trials

    def take_sample(self, train: Table) -> Table:
        """Return the rows of `train` that are in the folds."""
        first_fold = self.folds.states[0]
        ids = np.concatenate([first_fold.train.ids, *(s.held_out.ids for s in self.folds.states)])
        return train.take(np.isin(train.ids, ids))

    def select_additions(
        self, candidates: Sequence[tuple[Step, ...]], final_steps: Sequence[Step]
    ) -> Trial | None:
        """Apply the best of `candidates` if it helps the primary model, and then `final_steps`.

        A candidate's steps only add columns, and have passed a screening. Return the trial of the
        best candidate, or None if there is none.
        """
        primary = self.folds.evaluator.select_models([self.folds.evaluator.primary_model])
        # Drift can favor a candidate on temporal folds by chance.
        level = SIGNIFICANCE_LEVEL / 2 if self.shuffled_folds else ADDITION_SIGNIFICANCE_LEVEL
        trial, best_folds = None, self.folds
        for steps, folds in self._run_additions(candidates, final_steps, primary):
            candidate = _score_trial(steps, folds, self.folds, primary, level, min_relative_gain=0)
            if trial is None or (candidate.gain or 0) > (trial.gain or 0):
                trial, best_folds = candidate, folds
        if trial:
            failure = trial.failure or _explain_rejection(trial, best_folds, self.folds, primary)
            trial = replace(trial, is_selected=failure is None, failure=failure)
        steps = trial.steps if trial and trial.is_selected else ()
        self.folds = best_folds if steps else self.folds.run_steps(final_steps)
        if self.shuffled_folds:
            self.shuffled_folds = self.shuffled_folds.run_steps([*steps, *final_steps])
        self.selected_steps += (*steps, *final_steps)
        return trial

    def _run_additions(
        self,
        candidates: Sequence[tuple[Step, ...]],
        final_steps: Sequence[Step],
        primary: Evaluator,
    ) -> list[tuple[tuple[Step, ...], CrossValidation]]:
        """Return the candidates with their folds. The first is the smallest set.

        On a large sample, the others are pruned unless they clearly beat it on the first folds.
        """
        first = self.folds.take_first(PRUNING_FOLD_COUNTS[0])
        rest = replace(self.folds, states=self.folds.states[len(first.states) :])
        runs = [(steps, first.add_columns(steps).run_steps(final_steps)) for steps in candidates]
        if sum(len(state.held_out) for state in first.states) >= MIN_PRUNING_ROWS:
            runs[1:] = [
                (steps, folds)
                for steps, folds in runs[1:]
                if _score_trial(
                    steps, folds, runs[0][1], primary, SIGNIFICANCE_LEVEL, 0
                ).is_credible
            ]
        return [
            (steps, replace(folds, states=folds.states + other_folds.states))
            for steps, folds in runs
            for other_folds in [rest.add_columns(steps).run_steps(final_steps)]
        ]

    def _check_on_larger_sample(
        self, steps: Sequence[Step], baseline_steps: Sequence[Step]
    ) -> str | None:
        """Return why `steps` are rejected on more rows than were searched, or None if they pass.

        Removing weak columns reduces overfitting, so its gain shrinks as the training set grows.
        A gain on the search sample can therefore be a loss on all training rows.
        """
        if self.full_train is None:
            return None
        name = self.folds.evaluator.primary_model
        primary = self.folds.evaluator.select_models([name])
        rng = np.random.default_rng([primary.seed, 2])
        max_rows = CONFIRMATION_SIZE_FACTOR * self.budget.compute_max_rows(self.full_train)
        sample = splits.sample_stratified(self.full_train, max_rows, rng)
        try:
            folds = CrossValidation.from_table(
                sample, CONFIRMATION_FOLD_COUNT, primary, rng
            ).run_steps(self.selected_steps)
            gain = folds.run_steps(steps).compute_gain(folds.run_steps(baseline_steps), primary)
        except PulcroError as error:
            return str(error)
        if gain.value < 0:
            return f"It helps {name} on the search sample, but not on {len(sample):,} rows."
        return None


def _evaluate_candidate(
    steps: tuple[Step, ...],
    folds: CrossValidation,
    baseline: CrossValidation,
    origin: CrossValidation,
    candidate_count: int,
) -> Trial:
    """Compare `folds`, which are `origin` after `steps`, with `baseline`.

    The primary model alone decides on steps that edit rows or remove columns. Other steps must
    not make it worse, and are then scored by all models.
    """
    name = folds.evaluator.primary_model
    primary = folds.evaluator.select_models([name])
    is_removal = any(isinstance(step, RowStep) for step in steps) or _removes_columns(folds, origin)
    tail_probability = (
        REMOVAL_SIGNIFICANCE_LEVEL if is_removal else SIGNIFICANCE_LEVEL
    ) / candidate_count
    # Resampling shifts probabilities on purpose, which a thresholded metric usually rewards.
    is_rebalancing = primary.metric.is_thresholded and any(step.traits.resamples for step in steps)
    tail_probability = RESAMPLING_SIGNIFICANCE_LEVEL if is_rebalancing else tail_probability
    trial = _score_trial(steps, folds, baseline, primary, tail_probability)
    if trial.gain is None or folds.has_same_tables(baseline):
        return trial
    if trial.gain < 0:
        title = primary.metric.title or primary.metric.name
        return replace(trial, failure=f"It makes the {title} of {name} worse.")
    # Log loss on wrong labels penalizes correct confidence.
    is_exempt = trial.is_conclusive or is_rebalancing
    if not is_exempt and (failure := _check_log_loss(folds, baseline, primary)):
        return replace(trial, failure=failure)
    if not is_removal:
        return _score_trial(steps, folds, baseline, folds.evaluator, tail_probability)
    if trial.is_credible:
        return trial
    return replace(
        trial, failure=f"Changing rows or removing columns needs a clear gain for {name}."
    )


def _check_log_loss(
    folds: CrossValidation, baseline: CrossValidation, primary: Evaluator
) -> str | None:
    """Return why `folds` fail, if the primary model's log loss is clearly above `baseline`'s."""
    if primary.classes is None:
        return None
    before = baseline.take_first(len(folds.states)).compute_log_loss(primary)
    if (after := folds.compute_log_loss(primary)) > MAX_LOG_LOSS_RATIO * before:
        return (
            f"It raises the log loss of {primary.primary_model} from {before:.3g} to {after:.3g}."
        )
    return None


def _explain_rejection(
    trial: Trial, folds: CrossValidation, baseline: CrossValidation, primary: Evaluator
) -> str | None:
    """Return why the constructed features in `folds` are rejected, or None if they pass."""
    if not trial.is_credible:
        return f"The new columns do not clearly help {primary.primary_model}."
    # Reduced overfitting is not a gain if the dummy baseline scores as well.
    gain = folds.compute_jackknife_gain_over_dummy(primary)
    if not gain.value > gain.compute_margin(DUMMY_SIGNIFICANCE_LEVEL):
        return f"With the new columns, {primary.primary_model} is not clearly better than guessing."
    return _check_log_loss(folds, baseline, primary)


def _removes_columns(folds: CrossValidation, origin: CrossValidation) -> bool:
    pairs = zip(origin.states, folds.states, strict=False)
    return any(before.train.columns.keys() - after.train.columns.keys() for before, after in pairs)


def _score_trial(
    steps: tuple[Step, ...],
    folds: CrossValidation,
    baseline: CrossValidation,
    evaluator: Evaluator,
    tail_probability: float,
    min_relative_gain: float = MIN_RELATIVE_GAIN,
) -> Trial:
    gain, fold_count = folds.compute_gain(baseline, evaluator), len(folds.states)
    if not np.isfinite(gain.value):
        return Trial(steps, failure="The folds' labels are too much alike to score it.")
    # Correct the variance for overlapping training sets (Nadeau & Bengio 2003).
    correction_factor = np.sqrt(1 + min(fold_count, FOLD_COUNT) * folds.test_train_ratio)
    half_width = max(
        correction_factor * gain.compute_margin(tail_probability),
        min_relative_gain * baseline.compute_gain_over_dummy(evaluator),
    )
    interval = gain.value - half_width, gain.value + half_width
    return Trial(steps, False, gain.value, interval, fold_count, folds.is_conclusive())
