"""Labeled points for instance selection, and their interface to the compiled kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.neighbors import search
from pulcro.runtime.parallel import limit_threads, map_chunks
lazy from pulcro.kernels.dynamic_index import DynamicIndex, make_dynamic_index


@dataclass(frozen=True, eq=False)
class LabeledPoints:
    """Points with class codes. Every code from 0 to the maximum has at least one row."""

    points: search.Points
    classes: IntArray
    is_protected: Mask  # rows that are never dropped
    # results of `get_neighbors`, by k
    neighbor_cache: dict[int, IntArray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Mask) -> LabeledPoints:
        if rows.all():
            return self
        return LabeledPoints(self.points.take(rows), self.classes[rows], self.is_protected[rows])

    def get_neighbors(self, k: int) -> IntArray:
        """Return the indices of each row's `k` nearest other rows, or of all if fewer."""
        if k not in self.neighbor_cache:
            self.neighbor_cache[k] = search.find_neighbors(self.points, k)[0]
        return self.neighbor_cache[k]

    def find_lost_class_rows(self, keep_mask: Mask) -> Mask:
        """Return a mask of the rows whose class has no row in `keep_mask`."""
        return np.asarray(np.bincount(self.classes, keep_mask)[self.classes] == 0)

    def find_first_per_class(self, order: IntArray) -> IntArray:
        return order[np.unique(self.classes[order], return_index=True)[1]]

    def compute_enemy_distances(self) -> FloatArray:
        """Return each row's distance to the nearest row of another class."""
        distances = np.full(len(self), np.inf)
        for label in range(self.classes.max() + 1):
            if not (in_class := self.classes == label).all():
                enemies, members = self.points.take(~in_class), self.points.take(in_class)
                distances[in_class] = search.find_neighbors(enemies, 1, members)[1][:, 0]
        return distances

    def make_dynamic_index(self, full: bool) -> DynamicIndex:
        return make_dynamic_index(self.points.numbers, self.points.codes, self.classes, full)


def run_chunks_serially(process_chunk: Callable[[int, int], None], count: int, cost: float) -> None:
    """Run `process_chunk` on one thread, for items that depend on the preceding ones."""
    with limit_threads(1):
        map_chunks(process_chunk, count, cost)
