"""Extremely randomized trees (Geurts 2006).

Each SIMD lane holds one feature, so a node scores a random split of 64 features in two passes.
"""

from collections.abc import Callable

import numpy as np
from numba import int64

from pulcro.kernels.array_types import Float32Array, IntArray, UInt32Array
from pulcro.kernels.compilation import (
    compile_helper,
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)
from pulcro.kernels.simd import (
    LANE_COUNT,
    allocate_blocks,
    broadcast_scalar,
    extract_lane,
    find_first_lane,
    load_vector,
    reduce_min,
    select_lanes,
)

_DRAW_COUNT = 1 << 14  # uniform numbers; a split reads 64 of them from a random offset
_SAMPLE_SIZE = 768  # rows that choose a split; with 192, the weak signal of a rare class is lost
_ZERO, _ONE, _INFINITY = np.float32(0), np.float32(1), np.float32(np.inf)
# Of a node. Its child is the first of two adjacent nodes. A leaf is its own child.
_CHILD, _COLUMN, _LEAF = range(3)
_BATCH_ROWS = 1024  # predicted at a time, so that they stay in the CPU cache
_GROUP_ROWS = 16  # descend a tree together, so that their memory accesses overlap


def fit_extra_trees(
    X_train: Float32Array,
    split_targets: Float32Array,
    targets: Float32Array,
    tree_count: int,
    min_leaf_rows: int,
    seed: int,
) -> Callable[[Float32Array], Float32Array]:
    """Return a function that gives the mean of `targets` in each row's leaves, over all trees.

    All arrays have the shape (rows, columns). A node draws one threshold for each feature, and
    takes the split that explains the most variance of `split_targets`, with at least
    `min_leaf_rows` rows on each side. A large node compares the splits on a sample of its rows.
    """
    (row_count, feature_count), rng = X_train.shape, np.random.default_rng(seed)
    starts = range(0, feature_count, LANE_COUNT)
    blocks = allocate_blocks((len(starts), row_count), np.float32)
    for block, start in zip(blocks, starts, strict=True):
        block[:, : feature_count - start] = X_train[:, start : start + LANE_COUNT]
    scale = float(np.abs(split_targets).max(initial=0)) or 1.0  # so that squares are finite
    max_leaf_count = tree_count * max(row_count // min_leaf_rows, 1)
    nodes = np.empty((2 * max_leaf_count, 3), np.uint32)
    thresholds = np.empty(len(nodes), np.float32)
    leaf_values = np.zeros((max_leaf_count, targets.shape[1]), np.float32)
    _grow_trees(
        blocks,
        np.ascontiguousarray(split_targets.T / scale, np.float32),
        np.ascontiguousarray(targets, np.float32),
        rng.random(_DRAW_COUNT + LANE_COUNT, np.float32),
        *(tree_count, min_leaf_rows, seed),
        np.arange(row_count, dtype=np.uint32),
        np.empty((row_count + 1, 3), np.int64),
        np.empty((split_targets.shape[1], row_count), np.float32),
        *(nodes, thresholds, leaf_values),
    )

    def predict_leaf_means(X: Float32Array) -> Float32Array:
        means = np.zeros((len(X), leaf_values.shape[1]), np.float32)
        row_nodes = np.empty(_GROUP_ROWS, np.uint32)
        for start in range(0, len(X), _BATCH_ROWS):
            batch = np.ascontiguousarray(X[start : start + _BATCH_ROWS], np.float32)
            sums = means[start:]
            _add_leaf_values(batch, nodes, thresholds, leaf_values, tree_count, row_nodes, sums)
        return means

    return predict_leaf_means


@compile_inline
def _advance_seed(seed: int) -> int:
    return seed * 6364136223846793005 + 1442695040888963407


@compile_helper
def _draw_sample(rows: UInt32Array, seed: int) -> int:
    """Move a random sample of at most `_SAMPLE_SIZE` `rows` to the front. Return its size."""
    if len(rows) <= _SAMPLE_SIZE:
        return len(rows)
    for i in range(_SAMPLE_SIZE):
        seed = _advance_seed(seed)
        j = i + (((seed >> 33) & 0x7FFFFFFF) * (len(rows) - i) >> 31)
        rows[i], rows[j] = rows[j], rows[i]
    return _SAMPLE_SIZE


@compile_helper
def _center_targets(split_targets: Float32Array, rows: UInt32Array, centered: Float32Array) -> int:
    """Write the `split_targets` that vary in `rows` to `centered`. Return their number."""
    count = 0
    for j in range(len(split_targets)):
        total, first, has_variance = 0.0, split_targets[j, rows[0]], False
        for i in range(len(rows)):
            centered[count, i] = value = split_targets[j, rows[i]]
            total += value
            has_variance |= value != first
        mean = np.float32(total / len(rows))
        for i in range(len(rows)):
            centered[count, i] -= mean
        count += has_variance
    return count


@compile_helper
def _find_split(
    block: Float32Array,
    rows: UInt32Array,
    centered: Float32Array,
    draws: Float32Array,
    min_leaf_rows: int,
) -> tuple[np.float32, int, np.float32]:
    """Return the reciprocal gain, the lane and the threshold of the best split in `block`."""
    lows = highs = load_vector(block[rows[0]])
    for row in rows:
        values = load_vector(block[row])
        lows = select_lanes(values < lows, values, lows)
        highs = select_lanes(values > highs, values, highs)
    thresholds = lows + (highs - lows) * load_vector(draws)
    left_counts = squares = broadcast_scalar(_ZERO)
    for row in rows:
        is_left = load_vector(block[row]) <= thresholds
        left_counts = left_counts + select_lanes(is_left, broadcast_scalar(_ONE), _ZERO)
    for j in range(len(centered)):
        sums = broadcast_scalar(_ZERO)
        for i in range(len(rows)):
            is_left = load_vector(block[rows[i]]) <= thresholds
            sums = sums + select_lanes(is_left, broadcast_scalar(centered[j, i]), _ZERO)
        squares = squares + sums * sums
    right_counts = broadcast_scalar(np.float32(len(rows))) - left_counts
    smaller_counts = select_lanes(left_counts < right_counts, left_counts, right_counts)
    costs = left_counts * right_counts / squares
    costs = select_lanes(smaller_counts > min_leaf_rows - 1, costs, _INFINITY)
    best_cost = reduce_min(costs)
    lane = find_first_lane(costs == best_cost)
    return best_cost, lane, extract_lane(thresholds, lane)


@compile_inline
def _partition_rows(
    rows: UInt32Array, column: Float32Array, threshold: np.float32, values: Float32Array
) -> int:
    """Move the rows at or below `threshold` to the front, branch-free. Return their number."""
    # Gathered first, since a store address that depends on a cache miss stalls later loads.
    for i in range(len(rows)):
        values[i] = column[rows[i]]
    left_count = np.uint64(0)
    for i in range(len(rows)):
        rows[i], rows[left_count] = rows[left_count], rows[i]
        left_count += np.uint64(values[i] <= threshold)
    return np.int64(left_count)  # type: ignore[return-value]


@compile_inline
def _write_stack_entry(entry: IntArray, node: int, start: int, stop: int) -> None:
    """Assign items one by one. Tuple assignment has an error path that compiles for seconds."""
    entry[0], entry[1], entry[2] = node, start, stop


@compile_kernel(
    make_input_type("float32", 3),
    make_input_type("float32", 2),
    make_input_type("float32", 2),
    make_input_type("float32"),
    int64,
    int64,
    int64,
    make_output_type("uint32"),
    make_output_type("int64", 2),
    make_output_type("float32", 2),
    make_output_type("uint32", 2),
    make_output_type("float32"),
    make_output_type("float32", 2),
)
def _grow_trees(
    blocks: Float32Array,
    split_targets: Float32Array,
    targets: Float32Array,
    draws: Float32Array,
    tree_count: int,
    min_leaf_rows: int,
    seed: int,
    rows: UInt32Array,
    stack: IntArray,
    centered: Float32Array,
    nodes: UInt32Array,
    thresholds: Float32Array,
    leaf_values: Float32Array,
) -> None:
    """Fill the last three arrays. The first `tree_count` nodes are the roots."""
    node_count, leaf_count = tree_count, 0
    for root in range(tree_count):
        _write_stack_entry(stack[0], root, 0, len(rows))
        depth = 1
        while depth:
            depth -= 1
            entry = stack[depth]
            node, start, stop = entry[0], entry[1], entry[2]
            node_rows = rows[start:stop]
            best_cost, column, best_threshold = _INFINITY, -1, _ZERO
            # A large node chooses on a sample, and on all its rows only if that finds no split.
            size = _draw_sample(node_rows, seed)
            while len(node_rows) >= 2 * min_leaf_rows:
                sample = node_rows[:size]
                target_count = _center_targets(split_targets, sample, centered)
                for block in range(len(blocks) if target_count else 0):
                    seed = _advance_seed(seed)
                    node_draws = draws[(seed >> 40) & (_DRAW_COUNT - 1) :]
                    cost, lane, threshold = _find_split(
                        blocks[block], sample, centered[:target_count], node_draws, min_leaf_rows
                    )
                    if cost < best_cost:
                        best_cost, best_threshold = cost, threshold
                        column = block * LANE_COUNT + lane
                if column >= 0 or size == len(node_rows):
                    break
                size = len(node_rows)
            if column < 0:
                totals = leaf_values[leaf_count]
                for row in node_rows:
                    for j in range(len(totals)):
                        totals[j] += targets[row, j]
                weight = np.float32(1 / (len(node_rows) * tree_count))
                for j in range(len(totals)):
                    totals[j] *= weight
                nodes[node, _CHILD], nodes[node, _COLUMN], nodes[node, _LEAF] = node, 0, leaf_count
                thresholds[node] = _INFINITY
                leaf_count += 1
                continue
            nodes[node, _CHILD], nodes[node, _COLUMN] = node_count, column
            thresholds[node] = best_threshold
            train_column = blocks[column // LANE_COUNT, :, column % LANE_COUNT]
            middle = start + _partition_rows(node_rows, train_column, best_threshold, centered[0])
            _write_stack_entry(stack[depth], node_count, start, middle)
            _write_stack_entry(stack[depth + 1], node_count + 1, middle, stop)
            depth, node_count = depth + 2, node_count + 2


@compile_kernel(
    make_input_type("float32", 2),
    make_input_type("uint32", 2),
    make_input_type("float32"),
    make_input_type("float32", 2),
    int64,
    make_output_type("uint32"),
    make_output_type("float32", 2),
)
def _add_leaf_values(
    batch: Float32Array,
    nodes: UInt32Array,
    thresholds: Float32Array,
    leaf_values: Float32Array,
    tree_count: int,
    row_nodes: UInt32Array,
    sums: Float32Array,
) -> None:
    """Move each group of rows down one level at a time, until all of them are in leaves."""
    for root in range(tree_count):
        for start in range(0, len(batch), _GROUP_ROWS):
            row_count = min(len(batch) - start, _GROUP_ROWS)
            for i in range(row_count):
                row_nodes[i] = root
            has_moved = True
            while has_moved:
                has_moved = False
                for i in range(row_count):
                    node = row_nodes[i]
                    value = batch[np.uint64(start + i), nodes[node, _COLUMN]]
                    row_nodes[i] = nodes[node, _CHILD] + np.uint32(value > thresholds[node])
                    has_moved |= row_nodes[i] != node
            for i in range(row_count):
                leaf = nodes[row_nodes[i], _LEAF]
                for j in range(sums.shape[1]):
                    sums[np.uint64(start + i), j] += leaf_values[leaf, j]
