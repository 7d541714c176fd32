"""A k-d tree over numbers and category codes, with column-major leaves of up to 64 rows.

A node stores the range of each sketched number, and which of 32 buckets each categorical column's
codes fall in. Splitting by bucket puts a distance of at least 1 between the two sides.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.float32_bounds import SketchScaling, make_sketches
from pulcro.kernels.simd import LANE_COUNT, allocate_blocks

BUCKET_COUNT = 32
_SAMPLE_SIZE = 64  # rows used to choose a split
_ROWS_PER_CALL = 1_000_000


class KdTree(NamedTuple):
    # By node. The root is 0.
    child: NDArray[np.int64]  # the first of two adjacent children, or ~leaf
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    buckets: NDArray[np.int32]  # a bit for each bucket present
    min_row: NDArray[np.int32]
    # By leaf.
    starts: NDArray[np.int64]  # where its rows begin in tree order
    row_lanes: NDArray[np.int32]
    sketch_lanes: NDArray[np.float32]
    # Wider codes are truncated, which can only hide a mismatch.
    code_lanes: NDArray[np.int32]
    # By row, in tree order.
    sketches: NDArray[np.float32]
    numbers: NDArray[np.float64]
    codes: NDArray[np.int64]


KD_TREE_TYPE = numba.types.NamedTuple(  # type: ignore[no-untyped-call]
    [
        *(
            make_output_type("int64"),
            make_output_type("float32", 2),
            make_output_type("float32", 2),
        ),
        *(make_output_type("int32", 2), make_output_type("int32")),
        *(
            make_output_type("int64"),
            make_output_type("int32", 2),
            make_output_type("float32", 3),
            make_output_type("int32", 3),
        ),
        *(
            make_output_type("float32", 2),
            make_output_type("float64", 2),
            make_output_type("int64", 2),
        ),
    ],
    KdTree,
)


def build_tree(
    scaling: SketchScaling,
    numbers: NDArray[np.float64],
    codes: NDArray[np.int64],
    leaf_size: int = LANE_COUNT,
) -> KdTree:
    """Build the tree of one or more rows."""
    numbers, codes = np.ascontiguousarray(numbers, float), np.ascontiguousarray(codes, np.int64)
    (row_count, width), categorical_count = numbers.shape, codes.shape[1]
    sketches = make_sketches(scaling, numbers)
    order, child = np.arange(row_count), np.empty(2 * row_count, np.int64)
    spans = np.empty((2 * row_count, 2), np.int64)
    buffers = np.empty(row_count, np.int64), np.empty((2, max(width, BUCKET_COUNT)))
    spans[0], node, node_count = (0, row_count), 0, 1
    while node < node_count:  # short calls, so that Ctrl-C is handled between them
        state = node, node_count, order, child, spans
        node, node_count = _split_nodes(
            sketches, codes, scaling.scale**2, leaf_size, *state, *buffers
        )
    child = child[:node_count].copy()
    leaf_nodes = np.flatnonzero(child < 0)
    leaf_nodes = leaf_nodes[np.argsort(spans[leaf_nodes, 0])]
    child[leaf_nodes] = ~np.arange(len(leaf_nodes))
    tree = KdTree(
        child=child,
        low=np.full((node_count, width), np.inf, np.float32),
        high=np.full((node_count, width), -np.inf, np.float32),
        buckets=np.zeros((node_count, categorical_count), np.int32),
        min_row=np.empty(node_count, np.int32),
        starts=np.append(spans[leaf_nodes, 0], row_count),
        row_lanes=allocate_blocks((len(leaf_nodes),), np.int32),
        sketch_lanes=allocate_blocks((len(leaf_nodes), width), np.float32),
        code_lanes=allocate_blocks((len(leaf_nodes), categorical_count), np.int32),
        sketches=sketches.take(order, axis=0),
        numbers=numbers.take(order, axis=0),
        codes=codes.take(order, axis=0),
    )
    _fill_tree(tree, order)
    return tree


@compile_inline
def _find_numeric_split(sketches: Any, rows: Any, sums: Any) -> tuple[float, int, float, float]:
    """Return the variance, index and mean of the most variable column in a sample of `rows`.

    The fourth value is the total variance of all columns.
    """
    width, sample_size = sketches.shape[1], 0
    for column in range(width):
        sums[0, column] = sums[1, column] = 0.0
    origin = rows[0]
    for position in range(0, len(rows), len(rows) // _SAMPLE_SIZE + 1):
        row = rows[position]
        sample_size += 1
        for column in range(width):
            offset = np.float64(sketches[row, column] - sketches[origin, column])
            sums[0, column] += offset
            sums[1, column] += offset * offset
    best_split, total = (0.0, 0, 0.0), 0.0
    for column in range(width):
        mean = sums[0, column] / sample_size
        variance = sums[1, column] / sample_size - mean * mean
        total += variance
        if variance > best_split[0]:
            best_split = (variance, column, sketches[origin, column] + mean)
    return best_split[0], best_split[1], best_split[2], total


@compile_inline
def _find_categorical_split(codes: Any, rows: Any, counts: Any) -> tuple[float, int, int]:
    """Return the variance, column and bucket mask of the most even split of a sample of `rows`."""
    best_split = (0.0, 0, 0)
    for column in range(codes.shape[1]):
        sample_size = bucket_mask = left_count = 0
        for bucket in range(BUCKET_COUNT):
            counts[bucket] = 0
        for position in range(0, len(rows), len(rows) // _SAMPLE_SIZE + 1):
            counts[codes[rows[position], column] & (BUCKET_COUNT - 1)] += 1
            sample_size += 1
        for bucket in range(BUCKET_COUNT):
            count = int(counts[bucket])
            if abs(2 * (left_count + count) - sample_size) < abs(2 * left_count - sample_size):
                bucket_mask |= 1 << bucket
                left_count += count
        variance = left_count * (sample_size - left_count) / (sample_size * sample_size)
        if variance > best_split[0]:
            best_split = (variance, column, bucket_mask)
    return best_split


@compile_kernel(
    make_input_type("float32", 2),
    make_input_type("int64", 2),
    numba.float64,
    *(numba.int64, numba.int64, numba.int64),
    make_output_type("int64"),
    make_output_type("int64"),
    make_output_type("int64", 2),
    make_output_type("int64"),
    make_output_type("float64", 2),
)
def _split_nodes(
    sketches: Any,
    codes: Any,
    code_weight: float,
    leaf_size: int,
    node: int,
    node_count: int,
    order: Any,
    child: Any,
    spans: Any,
    right_rows: Any,
    sums: Any,
) -> tuple[int, int]:
    """Continue splitting `order` into nodes, keeping equal rows in row order.

    After `_ROWS_PER_CALL` rows, return the next node to split and the node count.
    """
    processed_rows = 0
    while node < node_count and processed_rows < _ROWS_PER_CALL:
        start, stop = spans[node, 0], spans[node, 1]
        processed_rows += stop - start
        rows = order[start:stop]
        child[node] = -1
        if len(rows) > leaf_size:
            variance, axis, mean, total = _find_numeric_split(sketches, rows, sums)
            code_variance, column, bucket_mask = _find_categorical_split(codes, rows, sums[0])
            code_variance *= code_weight
            by_code = code_variance > variance
            left_count = right_count = 0
            if by_code or variance > 0:
                for row in rows:
                    if by_code:
                        goes_left = bucket_mask >> (codes[row, column] & (BUCKET_COUNT - 1)) & 1
                    else:
                        goes_left = int(sketches[row, axis] < mean)
                    # Write to both sides, to avoid an unpredictable branch.
                    rows[left_count] = right_rows[right_count] = row
                    left_count += goes_left
                    right_count += 1 - goes_left
                for position in range(right_count):
                    rows[left_count + position] = right_rows[position]
            # Tiny leaves would waste SIMD lanes, and equal rows have no split at all.
            min_rows = leaf_size // 8 + 1
            split_index = (
                min(max(left_count, min_rows), len(rows) - min_rows)
                if left_count and right_count
                else len(rows) // 2
            )
            if len(rows) <= 8 * leaf_size and total > 16 * max(variance, code_variance):
                # No column dominates, so nearly every leaf will be scanned. Make them full.
                split_index = (len(rows) + leaf_size) // (2 * leaf_size) * leaf_size
            child[node] = node_count
            spans[node_count, 0], spans[node_count, 1] = start, start + split_index
            spans[node_count + 1, 0], spans[node_count + 1, 1] = start + split_index, stop
            node_count += 2
        node += 1
    return node, node_count


@compile_kernel(KD_TREE_TYPE, make_input_type("int64"))
def _fill_tree(tree: KdTree, order: Any) -> None:
    """Lay out the leaves, and compute each node's bounds from its rows or its children."""
    low, high, buckets, min_row = tree.low, tree.high, tree.buckets, tree.min_row
    for node in range(len(tree.child) - 1, -1, -1):
        left = tree.child[node]
        if left >= 0:
            min_row[node] = min(min_row[left], min_row[left + 1])
            for column in range(low.shape[1]):
                low[node, column] = min(low[left, column], low[left + 1, column])
                high[node, column] = max(high[left, column], high[left + 1, column])
            for column in range(buckets.shape[1]):
                buckets[node, column] = buckets[left, column] | buckets[left + 1, column]
            continue
        leaf = ~left
        min_row[node] = len(order)
        for lane in range(tree.starts[leaf + 1] - tree.starts[leaf]):
            position = tree.starts[leaf] + lane
            tree.row_lanes[leaf, lane] = order[position]
            min_row[node] = min(min_row[node], order[position])
            for column in range(low.shape[1]):
                value = tree.sketch_lanes[leaf, column, lane] = tree.sketches[position, column]
                low[node, column] = min(low[node, column], value)
                high[node, column] = max(high[node, column], value)
            for column in range(buckets.shape[1]):
                code = tree.code_lanes[leaf, column, lane] = tree.codes[position, column]
                buckets[node, column] |= 1 << (code & (BUCKET_COUNT - 1))
