"""Voting for the label noise filters: combines voters, a partition scheme and a vote rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.kernels.voting import find_majority
from pulcro.runtime.parallel import map_chunks

ABSTAIN = -1
MIN_TRAINING_ROWS = 4  # of a class, for the voters to assess one of its rows
MAX_SCORE_CELLS = 2_000_000  # rows times classes per prediction batch

# Each voter is trained:
#   held_out   without each fold in turn, and votes on that fold;
#   all_rows   without each fold in turn, and each of those models votes on every row;
#   in_sample  once, on the rows that it votes on.
VotingScheme = Literal["held_out", "all_rows", "in_sample"]
# How many voters must misclassify a row: one, more than half, or all.
VoteRule = Literal["union", "majority", "consensus", "intersection"]

# each row's predicted class, and a confidence from 0 to 1
Votes = tuple[IntArray, NDArray[Any]]
FittedVoter = Callable[[IntArray], Votes]  # predicts rows by index
Voter = Callable[[Mask], FittedVoter]  # fits on a mask of training rows


def scores_to_votes(scores: NDArray[Any]) -> Votes:
    """Convert unnormalized log-probabilities of shape (classes, rows) to votes."""
    return scores.argmax(axis=0), 1 / np.exp(scores - scores.max(axis=0)).sum(axis=0)


@dataclass(frozen=True)
class VoteResult:
    """The rows whose label the vote rejected."""

    rows: IntArray
    suggested_class: IntArray  # the most frequent prediction among the dissenting models
    dissent_counts: IntArray  # models that misclassified the row
    score: FloatArray  # mean over all models of their confidence in another class
    model_count: int

    def format_counts(self) -> pl.Series:
        """Return a string such as "2 of 3" for each row."""
        return pl.Series(self.dissent_counts).cast(pl.String) + f" of {self.model_count}"


@dataclass(frozen=True)
class VoteMatrix:
    """Each model's prediction for each row, with shape (models, rows)."""

    labels: IntArray
    predictions: NDArray[np.int32]
    confidences: NDArray[np.float32]
    is_assessable: Mask  # False where the row's class has too few training rows

    @classmethod
    def collect_votes(
        cls,
        voters: Sequence[Voter],
        labels: IntArray,
        scheme: VotingScheme,
        fold: IntArray | None = None,
    ) -> Self:
        """Train `voters` and collect their predictions. Rows whose `fold` is -1 are excluded."""
        fold = np.zeros_like(labels) if fold is None else fold
        is_included, class_count = fold >= 0, int(labels.max()) + 1
        fold_count = int(fold.max()) + 1
        cell_indices = (labels * fold_count + fold)[is_included]
        fold_sizes = np.bincount(cell_indices, minlength=class_count * fold_count).reshape(
            class_count, fold_count
        )
        train_counts = (
            fold_sizes
            if scheme == "in_sample"
            else fold_sizes.sum(axis=1, keepdims=True) - fold_sizes
        )
        is_usable_fold = fold_sizes.any(axis=0) & (np.count_nonzero(train_counts, axis=0) > 1)
        is_assessable = (
            is_included & ((train_counts >= MIN_TRAINING_ROWS) & is_usable_fold)[labels, fold]
        )
        usable_folds = np.flatnonzero(is_usable_fold)
        models_per_voter = len(usable_folds) if scheme == "all_rows" else 1
        predictions = np.full((len(voters), models_per_voter, len(labels)), ABSTAIN, np.int32)
        confidences = np.zeros(predictions.shape, np.float32)

        def run_folds(start: int, stop: int) -> None:
            for task in range(start, stop):
                fold_index, voter_index = divmod(task, len(voters))
                in_fold = fold == usable_folds[fold_index]
                test_rows = np.flatnonzero(
                    is_assessable if scheme == "all_rows" else is_assessable & in_fold
                )
                if not len(test_rows):
                    continue
                model = voters[voter_index](
                    in_fold if scheme == "in_sample" else is_included & ~in_fold
                )
                model_index = voter_index, fold_index % models_per_voter
                for rows in np.array_split(
                    test_rows, 1 + len(test_rows) * class_count // MAX_SCORE_CELLS
                ):
                    predictions[model_index][rows], confidences[model_index][rows] = model(rows)

        map_chunks(run_folds, len(usable_folds) * len(voters), cost=2000 * len(labels))
        shape = len(voters) * models_per_voter, len(labels)
        return cls(labels, predictions.reshape(shape), confidences.reshape(shape), is_assessable)

    def apply_rule(self, rule: VoteRule) -> VoteResult:
        model_count = len(self.predictions)
        min_dissent = {"union": 1, "majority": model_count // 2 + 1}.get(rule, max(model_count, 1))
        disagrees = (self.predictions != self.labels) & (self.predictions != ABSTAIN)
        rows = np.flatnonzero(disagrees.sum(axis=0) >= min_dissent)
        disagrees = disagrees[:, rows]
        dissent = np.where(disagrees, self.predictions[:, rows], ABSTAIN).T.astype(np.int64)
        confidence_sums = (self.confidences[:, rows] * disagrees).sum(axis=0, dtype=np.float64)
        score = confidence_sums / max(model_count, 1)
        suggested_class = find_majority(dissent)[0] if len(rows) else rows
        return VoteResult(rows, suggested_class, disagrees.sum(axis=0), score.round(6), model_count)

    def find_skipped_classes(self) -> Mask:
        return np.asarray(np.bincount(self.labels, self.is_assessable) == 0)
