"""The fitness function of RMHC, CHC and SSMA (Cano, Herrera & Lozano 2003)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial.distance import cdist

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.core.table import Mask
lazy from pulcro.kernels import selection_accuracy

MAX_ROWS = 10_000  # the rank matrix takes two bytes per pair of rows: 200 MB
_ROW_INDEX_MASK = 2**14 - 1
_BATCH_SIZE = 128  # rows ranked per batch


class FitnessScore(NamedTuple):
    fitness: float
    correct_count: int  # rows whose nearest other kept row has the same class
    size: int


class FitnessFunction:
    """The mean of a selection's leave-one-out 1-NN accuracy and its reduction rate.

    Each lost class subtracts 1, so a selection with every class beats any selection without.
    """

    def __init__(self, rows: LabeledPoints) -> None:
        self.rows, self.evaluation_count = rows, 0.0
        best_ranks, counts = np.empty(len(rows), np.uint16), np.bincount(rows.classes)
        self._buffers = _compute_rank_matrix(rows), rows.classes, best_ranks, counts

    def __call__(self, keep_mask: Mask) -> FitnessScore:
        correct_count, size, lost_class_count = selection_accuracy.score_selection(
            *self._buffers, keep_mask
        )
        self.evaluation_count += 1
        return FitnessScore(
            (correct_count + len(keep_mask) - size) / (2 * len(keep_mask)) - lost_class_count,
            correct_count,
            size,
        )

    def prune_selection(self, keep_mask: Mask, threshold: int, rng: np.random.Generator) -> None:
        """Remove random members while a removal gains at least `threshold` correct rows.

        Every `len(keep_mask)` reclassified rows count as one evaluation.
        """
        members = rng.permutation(np.flatnonzero(keep_mask))
        buffer = np.empty((len(keep_mask), 2), np.int64)
        reclassified_count = selection_accuracy.prune_selection(
            *self._buffers, keep_mask, members, threshold, buffer
        )
        self.evaluation_count += reclassified_count / len(keep_mask)


def _compute_rank_matrix(rows: LabeledPoints) -> NDArray[np.uint16]:
    row_indices, numbers = np.arange(len(rows)), np.ascontiguousarray(rows.points.numbers)
    rank_matrix = np.empty((len(rows), len(rows)), np.uint16)
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        squared_distances = cdist(numbers[batch], numbers, "sqeuclidean")
        for codes in rows.points.codes.T:
            squared_distances += codes[batch, None] != codes
        # Non-negative floats sort like their bit patterns. The row index in the low bits breaks
        # ties in favor of the earlier row.
        order = (
            np.sort(squared_distances.view(np.int64) & ~_ROW_INDEX_MASK | row_indices)
            & _ROW_INDEX_MASK
        )
        ranks = np.empty(order.shape, np.uint16)
        np.put_along_axis(ranks, order, 2 * row_indices.astype(np.uint16), axis=1)
        rank_matrix[:, batch] = (ranks + (rows.classes[batch, None] != rows.classes)).T
    np.fill_diagonal(rank_matrix, selection_accuracy.WORST_RANK)
    return rank_matrix
