"""ChiMerge: merge adjacent intervals by their chi-squared statistic (Kerber 1992)."""

import numpy as np
from numba import float64, int64

from pulcro.kernels.array_types import FloatArray, IntArray
from pulcro.kernels.compilation import compile_inline, compile_kernel, make_output_type

# A key packs a pair's statistic above its index, so the minimum key is the first minimal pair. The
# statistic is float32, so that rounding error does not break ties.
_INDEX_MASK = (1 << 32) - 1
_NO_KEY = np.iinfo(np.int64).max


def merge_intervals(counts: IntArray, threshold: float, max_intervals: int) -> IntArray:
    """Return the first index of each merged interval. `counts[i]` holds interval i's classes."""
    size = len(counts)
    next_indices, previous_indices = np.arange(1, size + 1), np.arange(-1, size - 1)
    _merge_intervals(
        counts.astype(float),
        threshold,
        max_intervals,
        next_indices,
        previous_indices,
        np.full(2 * size, _NO_KEY),
    )
    return np.flatnonzero(next_indices >= 0)


@compile_inline
def _to_float32_bits(statistic: float) -> int:
    return np.int64(np.float32(statistic).view(np.int32))  # type: ignore[return-value]


@compile_inline
def _compute_key(counts: FloatArray, first: int, second: int) -> int:
    if second == len(counts):
        return _NO_KEY
    left_total = right_total = total = 0.0
    for j in range(counts.shape[1]):
        left_total += counts[first, j]
        right_total += counts[second, j]
    for j in range(counts.shape[1]):
        left, right = counts[first, j], counts[second, j]
        total += (left * right_total - right * left_total) ** 2 / max(left + right, 1.0)
    return _to_float32_bits(total / (left_total * right_total)) << 32 | first


@compile_inline
def _update_tournament(tournament: IntArray, index: int, key: int) -> None:
    """Set one leaf of the tournament tree, and update its ancestors."""
    node = np.uint64(len(tournament) // 2 + index)
    tournament[node] = key
    while node > 1:
        key = min(key, tournament[node ^ np.uint64(1)])
        node >>= np.uint64(1)
        tournament[node] = key


@compile_kernel(
    make_output_type("float64", 2),
    float64,
    int64,
    make_output_type("int64"),
    make_output_type("int64"),
    make_output_type("int64"),
)
def _merge_intervals(
    counts: FloatArray,
    threshold: float,
    max_intervals: int,
    next_indices: IntArray,
    previous_indices: IntArray,
    tournament: IntArray,
) -> None:
    size = len(counts)
    for index in range(size):
        tournament[size + index] = _compute_key(counts, index, index + 1)
    for node in range(size - 1, 0, -1):
        tournament[node] = min(tournament[2 * node], tournament[2 * node + 1])
    for interval_count in range(size, 1, -1):
        if interval_count <= max_intervals and tournament[1] >> 32 > _to_float32_bits(threshold):
            break
        first = tournament[1] & _INDEX_MASK
        second = next_indices[first]
        for j in range(counts.shape[1]):
            counts[first, j] += counts[second, j]
        next_indices[first], next_indices[second] = next_indices[second], -1
        if next_indices[first] < size:
            previous_indices[next_indices[first]] = first
        _update_tournament(tournament, second, _NO_KEY)
        _update_tournament(tournament, first, _compute_key(counts, first, next_indices[first]))
        if first:
            _update_tournament(
                tournament,
                previous_indices[first],
                _compute_key(counts, previous_indices[first], first),
            )
