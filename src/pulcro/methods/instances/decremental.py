"""Decremental instance selection: start with all rows, and remove the redundant ones."""

from functools import partial

import numpy as np

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints, run_chunks_serially
from pulcro.algorithms.instance_selection.rules import OUTVOTED_REASON, apply_enn
from pulcro.algorithms.instance_selection.step import NeighborCount, SelectionStage
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.methods.instances.base import InstanceSelector
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.decremental_selection import count_surplus, run_drop_pass
lazy from pulcro.kernels.top_k import NO_NEIGHBOR

REMOVABLE_REASON = "The rows around it are classified as well without it."
EXTRA_NEIGHBORS = 12  # spare neighbors per row, so that most removals need no new search


class DecrementalSelector(InstanceSelector):
    cost = Cost(0.15, row_exponent=2)
    faster_method = "instances.ib3"

    k: NeighborCount = 3

    def remove_rows(self, rows: LabeledPoints, order: IntArray, count_removed: bool) -> Mask:
        """Remove, in `order`, each row whose associates are classified as well without it."""
        index, width = rows.make_dynamic_index(full=True), self.k + 1 + EXTRA_NEIGHBORS
        neighbor_indices = rows.get_neighbors(width)
        neighbor_lists = np.pad(
            neighbor_indices,
            ((0, 0), (0, width - neighbor_indices.shape[1])),
            constant_values=NO_NEIGHBOR,
        )
        heads, links = _build_linked_lists(neighbor_lists[:, : self.k + 1].ravel(), len(rows))
        counts = np.bincount(rows.classes)
        buffers = np.zeros_like(counts), np.empty(width)
        process_chunk = partial(
            run_drop_pass,
            index,
            order,
            self.k,
            count_removed,
            neighbor_lists,
            heads,
            links,
            counts,
            *buffers,
        )
        # Late in `order` few members remain, and each is a neighbor of many rows.
        run_chunks_serially(
            process_chunk, len(rows), cost=(self.k + 1) * (index.matrix.size + 100 * len(rows))
        )
        return np.asarray(index.positions >= 0)

    def remove_interior_first(self, rows: LabeledPoints) -> Mask:
        # Remove the last of equal rows first, since the first is a neighbor of all the others.
        order = np.argsort(rows.compute_enemy_distances(), kind="stable")[::-1].copy()
        return self.remove_rows(rows, order, count_removed=True)


def _build_linked_lists(targets: IntArray, row_count: int) -> tuple[IntArray, IntArray]:
    """Return the first link to each of `row_count` rows, and each link's next link."""
    order = np.argsort(targets, kind="stable")
    order = order[targets[order] < row_count]
    is_first = np.diff(targets[order], prepend=-1) > 0
    heads, links = np.full(row_count, -1), np.full(len(targets), -1)
    heads[targets[order[is_first]]] = order[is_first]
    links[order[:-1]] = np.where(is_first[1:], -1, order[1:])
    return heads, links


@register_method("instances.drop1", approach="HybridSelection")
class Drop1(DecrementalSelector):
    """Remove rows that their kept neighbors do not need (DROP1, Wilson & Martinez 2000).

    A row is removed if those neighbors are classified as well without it. Removed rows no longer
    count, so it can remove far too many. Avoid it except to compare methods: `instances.drop3` is
    the improved version.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesDrop1().fit_resample(X, y)[0])
    17
    """

    cost = Cost(0.04, row_exponent=2)

    def list_stages(self) -> list[SelectionStage]:
        return [(self._remove_randomly, REMOVABLE_REASON)]

    def _remove_randomly(self, rows: LabeledPoints) -> Mask:
        return self.remove_rows(rows, self.make_rng().permutation(len(rows)), count_removed=False)


@register_method("instances.drop2", approach="HybridSelection")
class Drop2(DecrementalSelector):
    """Remove rows that no neighbor, kept or removed, needs (DROP2, Wilson & Martinez 2000).

    Rows far from another class are removed first. Avoid it with label noise, which makes interior
    rows look like boundary rows: use `instances.drop3`.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesDrop2().fit_resample(X, y)[0])
    22
    """

    def list_stages(self) -> list[SelectionStage]:
        return [(self.remove_interior_first, REMOVABLE_REASON)]


@register_method("instances.drop3", approach="HybridSelection")
class Drop3(DecrementalSelector):
    """Remove noisy rows, then rows that their neighbors do not need (Wilson & Martinez 2000).

    DROP3 is `instances.enn` followed by `instances.drop2`. It is the usual first choice for a small
    training set that preserves nearest-neighbor accuracy. Avoid it if a minority class overlaps a
    majority class.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesDrop3().fit_resample(X, y)[0])
    18
    """

    def list_stages(self) -> list[SelectionStage]:
        return [
            (partial(apply_enn, k=self.k), OUTVOTED_REASON),
            (self.remove_interior_first, REMOVABLE_REASON),
        ]


@register_method("instances.icf", approach="HybridSelection")
class IterativeCaseFiltering(InstanceSelector):
    """Remove noisy, then redundant rows by iterative case filtering (Brighton & Mellish 2002).

    A row's reachable set is the rows nearer to it than any row of another class. Its coverage set
    is the rows that reach it. It is removed if the first set is larger. Avoid it for classes in
    tight spherical clusters, where it removes little.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesIcf().fit_resample(X, y)[0])
    46
    """

    cost = Cost(0.1, row_exponent=2)
    faster_method = "instances.ib3"

    k: NeighborCount = 3

    def list_stages(self) -> list[SelectionStage]:
        reason = "It can be replaced by more rows than it can replace."
        return [(partial(apply_enn, k=self.k), OUTVOTED_REASON), (_filter_cases, reason)]


def _filter_cases(rows: LabeledPoints) -> Mask:
    keep_mask = np.ones(len(rows), np.bool_)
    while True:
        remaining = rows.take(keep_mask)
        enemy_distances = remaining.compute_enemy_distances()
        surplus = np.empty(len(remaining), np.int64)
        for label in range(remaining.classes.max() + 1):
            in_class = remaining.classes == label
            surplus[in_class] = _compute_surplus(
                remaining.take(in_class), enemy_distances[in_class]
            )
        if not (surplus > 0).any():
            return keep_mask
        keep_mask[np.flatnonzero(keep_mask)[surplus > 0]] = False


def _compute_surplus(rows: LabeledPoints, enemy_distances: FloatArray) -> IntArray:
    """Return the size of each row's reachable set minus that of its coverage set."""
    index, surplus = rows.make_dynamic_index(full=True), np.empty(len(rows), np.int64)
    squared_radii = np.zeros(index.member_blocks[:, 0].size)
    # excludes ties regardless of rounding
    squared_radii[: len(enemy_distances)] = enemy_distances**2 * (1 - 1e-12)
    map_chunks(
        partial(count_surplus, index, squared_radii, surplus), len(surplus), index.matrix.size / 4
    )
    return surplus
