"""Gradient boosting of shallow regression trees on binned features (Friedman 2001).

Each tree is complete and stored as a heap: node 1 is the root, and node i has the children 2i and
2i + 1. There are no pointers, so a stored tree cannot contain a cycle or an invalid child.
"""

import numpy as np
from numba import float64
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from pulcro.kernels.array_types import FloatArray, IntArray, UInt8Array, UInt32Array
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

_BIN_BITS = 6  # so that one integer has a bit for each bin
# A threshold at the last bin sends every row left, so the node does not split.
BIN_COUNT = 1 << _BIN_BITS
MIN_LEAF_ROWS = 5
_L2_PENALTY = 3.0  # added to each leaf's row count
# One integer packs a residual sum above a row count, so that one addition updates both.
_COUNT_BITS = 20
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_FIXED_POINT_SCALE = 1 << 16
# Features tried per node: two drawn uniformly, and two weighted by their past splits.
_CANDIDATE_COUNT = 4


def fit_trees(
    bins: UInt8Array,
    targets: FloatArray,
    tree_count: int,
    depth: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> tuple[UInt8Array, UInt8Array, FloatArray]:
    """Return each tree's split features and thresholds by node, and its leaf values."""
    row_count, feature_count = bins.shape
    shape = tree_count, 1 << depth
    features, thresholds, leaves = (
        np.zeros(shape, np.uint8),
        np.full(shape, BIN_COUNT - 1, np.uint8),
        np.zeros(shape),
    )
    # Candidates are drawn from this pool. A split near the root appends its feature again.
    feature_pool = np.resize(
        np.arange(feature_count, dtype=np.uint8), feature_count + features.size
    )
    draws = rng.integers(1 << 16, size=(*shape, _CANDIDATE_COUNT), dtype=np.uint16)
    residuals = (np.rint(targets * _FIXED_POINT_SCALE).astype(np.int64) << _COUNT_BITS) + 1
    order, right_rows = np.arange(row_count, dtype=np.uint32), np.empty(row_count, np.uint32)
    buffers = (
        np.empty((2 << depth, 2), np.uint32),
        np.zeros((_CANDIDATE_COUNT, BIN_COUNT), np.int64),
    )
    _fit_trees(
        bins,
        residuals,
        learning_rate,
        draws,
        feature_pool,
        order,
        right_rows,
        *buffers,
        features,
        thresholds,
        leaves,
    )
    return features, thresholds, leaves / _FIXED_POINT_SCALE


@compile_inline
def _add_residual(histogram: IntArray, bin_index: int, residual: int) -> int:
    """Add `residual` to a bin of `histogram`, and return that bin's bit."""
    histogram[bin_index] += residual
    return 1 << bin_index


@compile_inline
def _find_best_split(histogram: IntArray, occupied_bins: int, total: int) -> tuple[float, int]:
    """Return the explained sum of squares and threshold of the best split. Clear `histogram`.

    Only the bins in the bit mask `occupied_bins` are visited, since most nodes have few rows. The
    threshold lies midway between two of them.
    """
    best_gain, best_threshold, left, previous_bin = 0.0, 0, 0, 0
    while occupied_bins:
        current_bin: int = trailing_zeros(occupied_bins)  # type: ignore[call-arg]
        occupied_bins &= occupied_bins - 1
        right = total - left
        left_count, right_count = left & _COUNT_MASK, right & _COUNT_MASK
        sum_left, sum_right = float(left >> _COUNT_BITS), float(right >> _COUNT_BITS)
        gain = sum_left * sum_left / (left_count + _L2_PENALTY) + sum_right * sum_right / (
            right_count + _L2_PENALTY
        )
        gain *= min(left_count, right_count) >= MIN_LEAF_ROWS
        best_threshold = (
            (previous_bin + current_bin - 1) >> 1 if gain > best_gain else best_threshold
        )
        best_gain = max(best_gain, gain)
        left += histogram[np.uint64(current_bin)]
        histogram[np.uint64(current_bin)] = 0
        previous_bin = current_bin
    return best_gain, best_threshold


@compile_kernel(
    make_input_type("uint8", 2),
    make_output_type("int64"),
    float64,
    make_input_type("uint16", 3),
    make_output_type("uint8"),
    make_output_type("uint32"),
    make_output_type("uint32"),
    make_output_type("uint32", 2),
    make_output_type("int64", 2),
    make_output_type("uint8", 2),
    make_output_type("uint8", 2),
    make_output_type("float64", 2),
)
def _fit_trees(
    bins: UInt8Array,
    residuals: IntArray,
    learning_rate: float,
    draws: NDArray[np.uint16],
    feature_pool: UInt8Array,
    order: UInt32Array,
    right_rows: UInt32Array,
    bounds: UInt32Array,
    histograms: IntArray,
    features: UInt8Array,
    thresholds: UInt8Array,
    leaves: FloatArray,
) -> None:
    tree_count, leaf_count = features.shape
    pool_size = feature_count = bins.shape[1]
    for tree in range(tree_count):
        bounds[1, 0], bounds[1, 1] = 0, len(order)
        for node in range(1, 2 * leaf_count):
            start, stop = bounds[node, 0], bounds[node, 1]
            rows = order[start:stop]
            total = 0
            for row in rows:
                total += residuals[row]
            if node >= leaf_count:
                leaf_value = int(learning_rate * (total >> _COUNT_BITS) / (len(rows) + _L2_PENALTY))
                leaves[tree, node - leaf_count] = leaf_value
                for row in rows:
                    residuals[row] -= leaf_value << _COUNT_BITS
                continue
            best_gain = float(total >> _COUNT_BITS) ** 2 / (len(rows) + _L2_PENALTY)
            if len(rows) >= 2 * MIN_LEAF_ROWS:
                draw = draws[tree, node]
                candidates = (
                    feature_pool[draw[0] * feature_count >> 16],
                    feature_pool[draw[1] * feature_count >> 16],
                    feature_pool[draw[2] * pool_size >> 16],
                    feature_pool[draw[3] * pool_size >> 16],
                )
                first_mask = second_mask = third_mask = fourth_mask = 0
                for row in rows:
                    residual = residuals[row]
                    first_mask |= _add_residual(histograms[0], bins[row, candidates[0]], residual)
                    second_mask |= _add_residual(histograms[1], bins[row, candidates[1]], residual)
                    third_mask |= _add_residual(histograms[2], bins[row, candidates[2]], residual)
                    fourth_mask |= _add_residual(histograms[3], bins[row, candidates[3]], residual)
                masks = first_mask, second_mask, third_mask, fourth_mask
                for i in range(_CANDIDATE_COUNT):
                    gain, threshold = _find_best_split(histograms[i], masks[i], total)
                    if gain > best_gain:
                        best_gain, features[tree, node], thresholds[tree, node] = (
                            gain,
                            candidates[i],
                            threshold,
                        )
            feature, threshold = features[tree, node], thresholds[tree, node]
            feature_pool[pool_size] = feature
            pool_size += node < 8 and threshold < BIN_COUNT - 1
            left_count = right_count = np.uint32(0)
            for row in rows:
                goes_right = bins[row, feature] > threshold
                rows[left_count] = right_rows[right_count] = row
                left_count += np.uint32(not goes_right)
                right_count += np.uint32(goes_right)
            for i in range(right_count):
                rows[left_count + i] = right_rows[i]
            bounds[2 * node, 0], bounds[2 * node, 1] = start, start + left_count
            bounds[2 * node + 1, 0], bounds[2 * node + 1, 1] = start + left_count, stop


@compile_kernel(
    make_input_type("float64", 2), make_input_type("float64", 2), make_output_type("uint8", 2)
)
def find_bins(rows: FloatArray, edges: FloatArray, bins: UInt8Array) -> None:
    """Set `bins` to the number of its feature's sorted `edges` that each value exceeds."""
    for row in range(len(rows)):
        for feature in range(len(edges)):
            value, count = rows[row, feature], 0
            for shift in range(1, _BIN_BITS + 1):  # a branch-free binary search
                step = BIN_COUNT >> shift
                count += step * (value > edges[feature, np.uint64(count + step - 1)])
            bins[row, feature] = count


@compile_kernel(
    make_input_type("uint8", 2),
    make_input_type("uint8", 2),
    make_input_type("uint8", 2),
    make_input_type("float32", 2),
    make_output_type("float64"),
)
def add_leaf_values(
    bins: UInt8Array,
    features: UInt8Array,
    thresholds: UInt8Array,
    leaves: NDArray[np.float32],
    sums: FloatArray,
) -> None:
    """Add each row's leaf value in every tree to `sums`, in tree order."""
    tree_count, leaf_count = features.shape
    for start in range(0, len(bins), 256):
        for tree in range(tree_count):
            for i in range(start, min(start + 256, len(bins))):
                row, node, layer_size = np.uint64(i), np.uint64(1), 1
                while layer_size < leaf_count:
                    node += node + np.uint64(
                        bins[row, features[tree, node]] > thresholds[tree, node]
                    )
                    layer_size += layer_size
                sums[row] += leaves[tree, node - np.uint64(leaf_count)]
