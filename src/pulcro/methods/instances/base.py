"""The base class for instance selection, which reports reduction rate and 1-NN accuracy."""

import numpy as np

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.algorithms.instance_selection.step import InstanceSelectionStep
from pulcro.core.steps import DropRows, RowEdits
from pulcro.core.table import IntArray, Mask, Table
from pulcro.neighbors import search

MAX_EVALUATED_ROWS = 2000  # sample size for the accuracy metrics


class InstanceSelector(InstanceSelectionStep):
    faster_method = "instances.sample"

    def propose_edits(self, train: Table) -> RowEdits:
        rows = self.make_labeled_points(train, is_protected=np.zeros(len(train), np.bool_))
        drop = self.run_stages(train, rows)
        return RowEdits(drop=drop, metrics=self._compute_metrics(rows, drop))

    def compute_merged_metrics(self, train: Table, drop: DropRows) -> dict[str, float]:
        """Compute the metrics on all strata together, since neighbors can cross strata."""
        return self._compute_metrics(
            self.make_labeled_points(train, is_protected=np.zeros(len(train), np.bool_)), drop
        )

    def _compute_metrics(self, rows: LabeledPoints, drop: DropRows) -> dict[str, float]:
        keep_mask = np.ones(len(rows), np.bool_)
        keep_mask[drop.rows] = False
        return {
            "removed": len(drop.rows) / len(rows),
            **compute_accuracies(rows, keep_mask, self.make_rng()),
        }


def compute_accuracies(
    rows: LabeledPoints, keep_mask: Mask, rng: np.random.Generator
) -> dict[str, float]:
    """Compute leave-one-out 1-NN training accuracy, before and after applying `keep_mask`.

    The selection has seen these rows, so this is not an estimate of test accuracy.
    """
    evaluated_rows = rng.choice(len(rows), min(len(rows), MAX_EVALUATED_ROWS), replace=False)
    nearest_before, nearest_after = np.full((2, len(evaluated_rows)), -1)
    # the method's cached neighbors resolve most queries
    for neighbor_indices in rows.neighbor_cache.values():
        nearest_before, nearest_after = (
            _find_first_allowed(neighbor_indices[evaluated_rows], is_allowed)
            for is_allowed in (np.ones_like(keep_mask), keep_mask)
        )

    def compute_accuracy(nearest_rows: IntArray, candidates: Mask) -> float:
        if len(unresolved := np.flatnonzero(nearest_rows < 0)):
            query_rows = evaluated_rows[unresolved]
            positions = search.find_neighbors(
                rows.take(candidates).points, 2, rows.points.take(query_rows)
            )[0]
            neighbor_indices = np.flatnonzero(candidates)[positions]
            nearest_rows[unresolved] = np.where(
                neighbor_indices[:, 0] == query_rows,
                neighbor_indices[:, -1],
                neighbor_indices[:, 0],
            )
        return float(
            np.mean(
                (rows.classes[nearest_rows] == rows.classes[evaluated_rows])
                & (nearest_rows != evaluated_rows)
            )
        )

    return {
        "accuracy_before": compute_accuracy(nearest_before, np.ones_like(keep_mask)),
        "accuracy_after": compute_accuracy(nearest_after, keep_mask),
    }


def _find_first_allowed(neighbor_indices: IntArray, is_allowed: Mask) -> IntArray:
    """Return the first allowed neighbor in each row of `neighbor_indices`, or -1."""
    first_allowed = np.full(len(neighbor_indices), -1)
    for column in neighbor_indices.T[::-1]:
        first_allowed = np.where(is_allowed[column], column, first_allowed)
    return first_allowed
