"""Random forests (Breiman 2001) on a uint8 matrix, stored in two bytes per node.

A node is a column and a threshold, or LEAF and a value. Nodes are in breadth-first order, so the
children of a tree's k-th internal node are nodes 2k + 1 and 2k + 2, and no pointer is stored. A
number goes left if it is at most the threshold, and a category if it equals the threshold.

Regression and classification share one criterion: each row adds its target to one of several
outputs, and a split is scored by its explained sum of squares. With targets of 1, that is Gini.
"""

import numpy as np
from numba import int64
from numba.cpython.unsafe.numbers import trailing_zeros

from pulcro.kernels.array_types import (
    FloatArray,
    Mask,
    UInt8Array,
    UInt32Array,
    UInt64Array,
)
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

LEAF = 255
_ONE = np.uint64(1)


def fit_tree(
    matrix: UInt8Array,
    is_categorical: Mask,
    candidate_columns: UInt8Array,
    outputs: UInt8Array,
    targets: FloatArray,
    edges: FloatArray,
    max_features: int,
    max_leaf_rows: int,
    max_nodes: int,
    rng: np.random.Generator,
) -> UInt8Array:
    """Fit one tree on a bootstrap sample. `matrix` has the shape (columns, rows).

    A node with over `max_leaf_rows` rows takes the best split among `max_features` of the
    `candidate_columns`. A leaf's value is its most frequent output or, if there are `edges`, the
    number of edges that its mean exceeds.
    """
    row_count, output_count = len(targets), int(outputs.max()) + 1
    weights = np.bincount(rng.integers(row_count, size=row_count), minlength=row_count).astype(
        float
    )
    rows = np.flatnonzero(weights).astype(np.uint32)
    nodes = np.empty((min(max_nodes, 2 * len(rows)), 2), np.uint8)
    buffers = (
        np.empty((len(nodes), 2), np.uint32),
        np.zeros((258, output_count + 1)),
        np.zeros(4, np.uint64),
    )
    target_arrays = outputs, targets, weights, edges
    seed = int(rng.integers(1 << 62))
    return nodes[
        : _fit_tree(
            matrix,
            is_categorical,
            candidate_columns.copy(),
            *target_arrays,
            max_features,
            max_leaf_rows,
            seed,
            rows,
            *buffers,
            nodes,
        )
    ]


@compile_inline
def _find_best_split(
    sums: FloatArray, occupied_bins: UInt64Array, is_categorical: bool
) -> tuple[float, int]:
    """Return the explained sum of squares and threshold of the best split. Clear the histogram."""
    totals, left_sums, last = sums[256], sums[257], sums.shape[1] - 1
    best_gain, best_threshold, previous_value, is_new_best = -1.0, 0, 0, False
    for j in range(last + 1):
        left_sums[j] = 0
    for word_index in range(4):
        word, occupied_bins[word_index] = occupied_bins[word_index], 0
        while word:
            value = 64 * word_index + np.int64(trailing_zeros(word))  # type: ignore[call-arg]
            word &= word - _ONE
            # Put the threshold midway between the two values that it separates.
            if is_new_best and not is_categorical:
                best_threshold = (previous_value + value) >> 1
            histogram = sums[np.uint64(value)]
            left_count = left_sums[last] = histogram[last] + (
                0.0 if is_categorical else left_sums[last]
            )
            histogram[last] = left_squares = right_squares = 0.0
            for j in range(last):
                left_sum = left_sums[j] = histogram[j] + (0.0 if is_categorical else left_sums[j])
                histogram[j] = 0
                left_squares += left_sum * left_sum
                right_squares += (totals[j] - left_sum) * (totals[j] - left_sum)
            right_count = totals[last] - left_count
            gain = (left_squares * right_count + right_squares * left_count) / (
                left_count * right_count
            )
            is_new_best = (right_count > 0) & (gain > best_gain)
            best_gain, best_threshold, previous_value = (
                (gain if is_new_best else best_gain),
                (value if is_new_best else best_threshold),
                value,
            )
    return best_gain, best_threshold


@compile_inline
def _compute_leaf_value(totals: FloatArray, edges: FloatArray) -> int:
    low, high = 0, len(edges)
    if not high:
        for j in range(len(totals) - 1):
            low = j if totals[j] > totals[low] else low
        return low
    mean = totals[0] / totals[1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if mean > edges[middle] else (low, middle)
    return low


@compile_kernel(
    make_input_type("uint8", 2),
    make_input_type("boolean"),
    make_output_type("uint8"),
    make_input_type("uint8"),
    make_input_type("float64"),
    make_input_type("float64"),
    make_input_type("float64"),
    int64,
    int64,
    int64,
    make_output_type("uint32"),
    make_output_type("uint32", 2),
    make_output_type("float64", 2),
    make_output_type("uint64"),
    make_output_type("uint8", 2),
)
def _fit_tree(
    matrix: UInt8Array,
    is_categorical: Mask,
    candidate_columns: UInt8Array,
    outputs: UInt8Array,
    targets: FloatArray,
    weights: FloatArray,
    edges: FloatArray,
    max_features: int,
    max_leaf_rows: int,
    seed: int,
    order: UInt32Array,
    bounds: UInt32Array,
    sums: FloatArray,
    occupied_bins: UInt64Array,
    nodes: UInt8Array,
) -> int:
    totals, last = sums[256], np.uint64(sums.shape[1] - 1)
    bounds[0, 0], bounds[0, 1] = 0, len(order)
    node, node_count = 0, 1
    while node < node_count:
        start, stop = bounds[node, 0], bounds[node, 1]
        rows, is_impure = order[start:stop], False
        for j in range(len(totals)):
            totals[j] = 0
        for row in rows:
            totals[outputs[row]] += weights[row] * targets[row]
            totals[last] += weights[row]
            is_impure |= (outputs[row] != outputs[rows[0]]) | (targets[row] != targets[rows[0]])
        best_gain, column, threshold = -1.0, 0, 0
        remaining_tries = (
            max_features
            if is_impure and totals[last] > max_leaf_rows and node_count + 2 <= len(nodes)
            else 0
        )
        for i in range(len(candidate_columns)):
            if not remaining_tries:
                break
            seed = seed * 6364136223846793005 + 1442695040888963407
            swap_index = i + (((seed >> 33) & 0x7FFFFFFF) * (len(candidate_columns) - i) >> 31)
            candidate_columns[i], candidate_columns[swap_index] = (
                candidate_columns[swap_index],
                candidate_columns[i],
            )
            column_values = matrix[candidate_columns[i]]
            for row in rows:
                value = column_values[row]
                sums[value, outputs[row]] += weights[row] * targets[row]
                sums[value, last] += weights[row]
                occupied_bins[np.uint64(value >> 6)] |= _ONE << np.uint64(value & 63)
            gain, candidate_threshold = _find_best_split(
                sums, occupied_bins, is_categorical[candidate_columns[i]]
            )
            remaining_tries -= gain >= 0  # a column that is constant in this node is not counted
            if gain > best_gain:
                best_gain, column, threshold = gain, candidate_columns[i], candidate_threshold
        if best_gain < 0:
            nodes[node, 0], nodes[node, 1] = LEAF, _compute_leaf_value(totals, edges)
        else:
            nodes[node, 0], nodes[node, 1] = column, threshold
            column_values, low, left_count = (
                matrix[column],
                threshold * is_categorical[column],
                np.uint64(0),
            )
            for i in range(len(rows)):
                row = rows[i]
                rows[i] = rows[left_count]
                rows[left_count] = row
                left_count += np.uint64(
                    (column_values[row] >= low) & (column_values[row] <= threshold)
                )
            bounds[node_count, 0], bounds[node_count, 1] = start, start + left_count
            bounds[node_count + 1, 0], bounds[node_count + 1, 1] = start + left_count, stop
            node_count += 2
        node += 1
    return node_count


@compile_kernel(
    make_input_type("uint8", 2),
    make_input_type("boolean"),
    make_input_type("uint8", 2),
    make_input_type("uint32"),
    make_input_type("uint32"),
    make_output_type("uint8", 2),
)
def predict_leaf_values(
    rows: UInt8Array,
    is_categorical: Mask,
    nodes: UInt8Array,
    children: UInt32Array,
    roots: UInt32Array,
    leaves: UInt8Array,
) -> None:
    """Set `leaves[tree, row]` to the leaf value that each tree predicts for each row."""
    for tree in range(len(roots)):
        for row in range(len(rows)):
            node = np.uint64(roots[tree])
            while nodes[node, 0] != LEAF:
                column, threshold = nodes[node, 0], nodes[node, 1]
                value = rows[row, column]
                node = children[node] + np.uint64(
                    (value > threshold) | (is_categorical[column] & (value < threshold))
                )
            leaves[tree, row] = nodes[node, 1]
