"""Cross-validation folds of the training rows, each with its own pipeline state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pulcro.core import splits
from pulcro.core.steps import Step
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.evaluation.evaluator import Evaluator, JackknifeScore
from pulcro.evaluation.metrics import LOG_LOSS, TargetArray
from pulcro.recipe.runner import PipelineState
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.workers import map_parallel

FOLD_COUNT = 4
BLOCK_COUNT = 15  # jackknife blocks of rows, for the standard error of a gain


@dataclass(frozen=True)
class CrossValidation:
    states: list[PipelineState]
    blocks: list[IntArray]  # of each fold's test rows; a row's block is the same in every repeat
    evaluator: Evaluator
    test_train_ratio: float

    @classmethod
    def from_table(
        cls, table: Table, fold_count: int, evaluator: Evaluator, rng: np.random.Generator
    ) -> Self:
        repeats = range(-(-fold_count // FOLD_COUNT))
        pairs = [pair for _ in repeats for pair in splits.make_cv_splits(table, FOLD_COUNT, rng)]
        pairs = pairs[:fold_count]
        block_ids = splits.assign_folds(table, BLOCK_COUNT, rng)
        return cls(
            [PipelineState.from_split(train, test, evaluator.seed) for train, test in pairs],
            [block_ids[np.searchsorted(table.ids, test.ids)] for _, test in pairs],
            evaluator,
            sum(len(test) / len(train) for train, test in pairs) / max(len(pairs), 1),
        )

    def take_first(self, fold_count: int) -> Self:
        cache: dict[int, Self] = vars(self).setdefault("_heads", {})  # each caches its scores
        return cache.setdefault(fold_count, replace(self, states=self.states[:fold_count]))

    def run_steps(self, steps: Sequence[Step]) -> Self:
        return self.take_first(0).extend_from(self, len(self.states), steps) if steps else self

    def add_columns(self, steps: Sequence[Step]) -> Self:
        """Add the columns of `steps`, which are independent, so that each runs once per fold."""
        states = map_parallel(lambda state: _add_fold_columns(state, steps), self.states)
        return replace(self, states=states)

    def extend_from(self, origin: CrossValidation, fold_count: int, steps: Sequence[Step]) -> Self:
        """Run `steps` on the next folds of `origin` and append them, up to `fold_count`."""
        new_states = map_parallel(
            lambda state: _run_fold_steps(state, steps),
            origin.states[len(self.states) : fold_count],
        )
        return replace(self, states=[*self.states, *new_states])

    def compute_gain(self, baseline: CrossValidation, evaluator: Evaluator) -> JackknifeScore:
        """Return the gain over `baseline`. A positive gain is better for every metric."""
        score, baseline_score = (
            self._compute_score(evaluator),
            baseline.take_first(len(self.states))._compute_score(evaluator),
        )
        return score - baseline_score if evaluator.metric.sign > 0 else baseline_score - score

    def compute_log_loss(self, evaluator: Evaluator) -> float:
        return LOG_LOSS.compute_score(
            self._concat_targets(), self._predict_folds(evaluator).mean(axis=0)
        )

    def has_same_tables(self, other: CrossValidation) -> bool:
        return all(a.train is b.train for a, b in zip(self.states, other.states, strict=False))

    def is_conclusive(self) -> bool:
        """Return whether the last step identified label noise in every full-size fold.

        In a temporal split only the first fold has full size. The others may have too few rows.
        """
        full_size_states = (
            self.states[:1]
            if splits.is_temporal(self.states[0].train)
            else self.states[:FOLD_COUNT]
        )
        return all(state.results[-1].is_conclusive for state in full_size_states)

    def compute_gain_over_dummy(self, evaluator: Evaluator) -> float:
        """Return the models' gain over the dummy baseline, on the first two folds."""
        first_folds = self.take_first(2)
        dummy_predictions = first_folds._predict_dummy()
        dummy_score = evaluator.compute_scores(first_folds._concat_targets(), dummy_predictions)[0]
        score = first_folds._compute_score(evaluator).value
        return float(np.nan_to_num(evaluator.metric.sign * (score - dummy_score)))

    def compute_jackknife_gain_over_dummy(self, evaluator: Evaluator) -> JackknifeScore:
        """Return the models' gain over the dummy baseline on all folds, with its pseudovalues."""
        score = self._compute_score(evaluator)
        dummy_score = evaluator.compute_jackknife_score(
            self._concat_targets(), self._predict_dummy(), self._concat_blocks()
        )
        return score - dummy_score if evaluator.metric.sign > 0 else dummy_score - score

    def predict_out_of_fold(self, evaluator: Evaluator) -> tuple[IntArray, FloatArray] | None:
        """Return `y_true` and the primary model's probabilities, or None if the classes differ."""
        classes, first_folds = self.evaluator.classes, self.take_first(FOLD_COUNT)
        if classes is None or evaluator.classes is None or not classes.equals(evaluator.classes):
            return None
        primary = self.evaluator.select_models([self.evaluator.primary_model])
        return first_folds._concat_targets(), first_folds._predict_folds(primary)[0]

    def list_predictions(self, evaluator: Evaluator) -> tuple[IntArray, TargetArray, FloatArray]:
        """Return the test rows' ids, their targets and the models' mean prediction."""
        ids = np.concatenate([state.held_out.ids for state in self.states])
        return ids, self._concat_targets(), self._predict_folds(evaluator).mean(axis=0)

    def _compute_score(self, evaluator: Evaluator) -> JackknifeScore:
        """Score the pooled predictions of all folds, since a single fold may lack a class."""
        scores: dict[tuple[str, ...], JackknifeScore] = vars(self).setdefault("_scores", {})
        if (key := tuple(evaluator.models)) not in scores:
            scores[key] = evaluator.compute_jackknife_score(
                self._concat_targets(), self._predict_folds(evaluator), self._concat_blocks()
            )
        return scores[key]

    def _predict_dummy(self) -> FloatArray:
        predictions = [self.evaluator.predict_dummy(s.train, s.held_out) for s in self.states]
        return np.concatenate(predictions, axis=1)

    def _concat_blocks(self) -> IntArray:
        return np.concatenate(self.blocks[: len(self.states)])

    def _concat_targets(self) -> TargetArray:
        return np.concatenate(
            [self.evaluator.encode_target(state.held_out) for state in self.states]
        )

    def _predict_folds(self, evaluator: Evaluator) -> FloatArray:
        """Return all folds' predictions. Each model is fitted at most once on a fold's tables."""

        def predict_fold(state: PipelineState) -> FloatArray:
            cache: dict[str, FloatArray] = state.train.get_cached(
                ("predictions", state.held_out), dict
            )
            if uncached_names := [name for name in evaluator.models if name not in cache]:
                predictions = evaluator.select_models(uncached_names).predict(
                    state.train, state.held_out
                )
                cache.update(zip(uncached_names, predictions, strict=True))
            return np.array([cache[name] for name in evaluator.models])

        return np.concatenate(map_parallel(predict_fold, self.states), axis=1)


def _run_fold_steps(fold: PipelineState, steps: Sequence[Step]) -> PipelineState:
    with collect_notices():  # discard notices: the final run emits them
        state = fold.run_steps(step.make_search_variant() for step in steps)
    if are_tables_equal(state.train, fold.train) and are_tables_equal(
        state.held_out, fold.held_out
    ):
        return replace(state, train=fold.train, held_out=fold.held_out)  # cached predictions
    return state


def _add_fold_columns(fold: PipelineState, steps: Sequence[Step]) -> PipelineState:
    train, held_out = fold.train, fold.held_out
    for step in steps:
        state = fold.train.get_cached(
            ("state after", fold.held_out, step), partial(_run_fold_steps, fold, [step])
        )
        names = [name for name in state.train.columns if name not in fold.train.columns]
        train = train.concat_columns(state.train.select(names))
        held_out = held_out.concat_columns(state.held_out.select(names))
    return replace(fold, train=train, held_out=held_out)


def are_tables_equal(first: Table, second: Table) -> bool:
    return list(first.columns.items()) == list(second.columns.items()) and all(
        first[name] is second[name] or first[name].equals(second[name]) for name in first.columns
    )
