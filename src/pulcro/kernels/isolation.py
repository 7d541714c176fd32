"""Isolation trees (Liu, Ting & Zhou 2008) on numbers, category codes and missing values.

Each tree is complete and stored as a heap: node 1 is the root, and node i has the children 2i and
2i + 1. A row goes to the second child if its value is in the node's interval, which is one side of
a threshold or one category. The interval holds the smaller side, so missing values join the larger.
"""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

_BLOCK_ROWS = 128  # rows that traverse a tree together, to hide memory latency


class IsolationTrees(NamedTuple):
    columns: NDArray[np.uint32]  # by tree and internal node
    intervals: NDArray[np.float64]
    path_lengths: NDArray[np.float64]  # by tree and leaf

    @classmethod
    def fit(
        cls,
        matrix: Any,
        numeric_count: int,
        tree_count: int,
        sample_size: int,
        rng: np.random.Generator,
    ) -> Self:
        """Fit `tree_count` trees, each on `sample_size` rows, which must be at least 2."""
        leaf_count = 1 << (sample_size - 1).bit_length()
        forest = cls(
            np.zeros((tree_count, leaf_count), np.uint32),
            np.full((tree_count, leaf_count, 2), np.nan),
            np.empty((tree_count, leaf_count)),
        )
        rng_state = rng.integers(2**64, size=1, dtype=np.uint64)
        orders = np.arange(len(matrix), dtype=np.uint32), np.arange(matrix.shape[1])
        buffers = np.empty((2 * leaf_count, 3), np.int64), np.empty(sample_size)
        arrays: tuple[Any, ...] = (*forest, *orders, *buffers)
        _fit_trees(
            matrix, numeric_count, rng_state, compute_average_path_lengths(sample_size), *arrays
        )
        return forest

    def sum_path_lengths(self, matrix: Any) -> NDArray[np.float64]:
        totals = np.zeros(len(matrix))
        _add_path_lengths(matrix, *self, totals, np.empty(_BLOCK_ROWS, np.uint32))
        return totals


def compute_average_path_lengths(max_rows: int) -> NDArray[np.float64]:
    """Return the average path length in a tree of n rows, for n from 0 to `max_rows`."""
    rows = np.arange(3, max_rows + 1)
    return np.append([0, 0, 1], 2 * (np.log(rows - 1) + np.euler_gamma - (rows - 1) / rows))


@compile_inline
def _draw_uniform(rng_state: Any) -> float:
    """Draw from [0, 1) with a linear congruential generator, which is faster than Numba's."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(np.int64(rng_state[0] >> np.uint64(11)) * 2.0**-53)


@compile_inline
def _draw_item(rng_state: Any, items: Any, i: int) -> Any:
    """Swap a random one of `items[i:]` to index `i`, and return it."""
    swap_index = i + int(_draw_uniform(rng_state) * (len(items) - i))
    items[i], items[swap_index] = items[swap_index], items[i]
    return items[i]


@compile_inline
def _draw_numeric_split(
    rng_state: Any, values: Any, low: float, high: float
) -> tuple[float, float]:
    fraction = _draw_uniform(rng_state)
    threshold = min(max(low * (1 - fraction) + high * fraction, low), np.nextafter(high, low))
    left_surplus = 0
    for value in values:
        left_surplus += int(value <= threshold) - int(value > threshold)
    return (-np.inf, threshold) if left_surplus < 0 else (np.nextafter(threshold, high), np.inf)


@compile_inline
def _draw_category_split(rng_state: Any, values: Any) -> tuple[float, float]:
    """Draw uniformly among the categories in `values`, excluding a majority category."""
    while True:
        category, match_count, observed_count = (
            values[int(_draw_uniform(rng_state) * len(values))],
            0,
            0,
        )
        for value in values:
            match_count += value == category
            observed_count += value == value
        if 0 < 2 * match_count <= observed_count and _draw_uniform(rng_state) * match_count < 1:
            return category, category


@compile_kernel(
    *(
        make_input_type("float64", 2),
        numba.int64,
        make_output_type("uint64"),
        make_input_type("float64"),
    ),
    *(
        make_output_type("uint32", 2),
        make_output_type("float64", 3),
        make_output_type("float64", 2),
    ),
    *(
        make_output_type("uint32"),
        make_output_type("int64"),
        make_output_type("int64", 2),
        make_output_type("float64"),
    ),
)
def _fit_trees(
    matrix: Any,
    numeric_count: int,
    rng_state: Any,
    average_lengths: Any,
    columns: Any,
    intervals: Any,
    path_lengths: Any,
    sample: Any,
    order: Any,
    spans: Any,
    buffer: Any,
) -> None:
    """Fit the trees. `spans` holds each node's start and stop in `sample`, and its depth."""
    leaf_count, width = path_lengths.shape[1], len(order)
    for tree in range(len(path_lengths)):
        for i in range(len(buffer)):
            _draw_item(rng_state, sample, i)
        spans[1, 0], spans[1, 1], spans[1, 2] = 0, len(buffer), 0
        for node in range(1, leaf_count):
            start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
            rows, values, outside_count = sample[start:stop], buffer[: stop - start], stop - start
            for attempt in range(width if len(rows) > 1 else 0):
                column, low, high = (
                    np.uint64(_draw_item(rng_state, order, attempt)),
                    np.inf,
                    -np.inf,
                )
                for i in range(len(rows)):
                    value = values[i] = matrix[rows[i], column]
                    low, high = value if value < low else low, value if value > high else high
                if low < high:
                    low, high = (
                        _draw_numeric_split(rng_state, values, low, high)
                        if column < numeric_count
                        else _draw_category_split(rng_state, values)
                    )
                    columns[tree, node] = column
                    intervals[tree, node, 0], intervals[tree, node, 1] = low, high
                    outside_count, depth = 0, depth + 1
                    for i in range(len(rows)):
                        rows[outside_count], rows[i] = rows[i], rows[outside_count]
                        outside_count += not (low <= values[i]) & (values[i] <= high)
                    break
            first, second = spans[2 * node], spans[2 * node + 1]
            first[0], first[1], first[2] = start, start + outside_count, depth
            second[0], second[1], second[2] = start + outside_count, stop, depth
        for leaf in range(leaf_count):
            span = spans[leaf_count + leaf]
            path_lengths[tree, leaf] = span[2] + average_lengths[span[1] - span[0]]


@compile_kernel(
    *(
        make_input_type("float64", 2),
        make_input_type("uint32", 2),
        make_input_type("float64", 3),
        make_input_type("float64", 2),
    ),
    *(make_output_type("float64"), make_output_type("uint32")),
)
def _add_path_lengths(
    matrix: Any, columns: Any, intervals: Any, path_lengths: Any, totals: Any, nodes: Any
) -> None:
    leaf_count = path_lengths.shape[1]
    for start in range(0, len(matrix), _BLOCK_ROWS):
        block, sums = matrix[start : start + _BLOCK_ROWS], totals[start : start + _BLOCK_ROWS]
        for tree in range(len(path_lengths)):
            split_columns, bounds, leaf_lengths = columns[tree], intervals[tree], path_lengths[tree]
            for row in range(len(block)):
                nodes[row] = 1
            layer_size = 1
            while layer_size < leaf_count:
                layer_size *= 2
                for row in range(len(block)):
                    node = nodes[row]
                    value = block[row, split_columns[node]]
                    is_inside = (bounds[node, 0] <= value) & (value <= bounds[node, 1])
                    nodes[row] = 2 * node + is_inside
            for row in range(len(block)):
                sums[row] += leaf_lengths[np.uint64(nodes[row] - leaf_count)]
