"""Top-k neighbor lists, sorted by distance and then by row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import compile_inline

# An empty entry has an infinite distance and this row, which sorts last.
NO_NEIGHBOR = 2**31 - 1


def make_neighbor_lists(query_count: int, k: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    return np.full((query_count, k), NO_NEIGHBOR), np.full((query_count, k), np.inf)


@compile_inline
def insert_neighbor(rows: Any, distances: Any, position: int, row: int, distance: float) -> bool:
    """Insert `row` if it precedes the entry at `position`, which is dropped. Return whether so."""
    if distance > distances[position] or (distance == distances[position] and row > rows[position]):
        return False
    while position and (
        distance < distances[position - 1]
        or (distance == distances[position - 1] and row < rows[position - 1])
    ):
        rows[position], distances[position] = rows[position - 1], distances[position - 1]
        position -= 1
    rows[position], distances[position] = row, distance
    return True
