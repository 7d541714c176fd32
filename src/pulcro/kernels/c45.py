"""C4.5 classification trees on presorted columns: growing, pruning and prediction.

A node is a row of `nodes`. Its training rows are `order[column, START:STOP]`, sorted by that
column, and its children are the nodes CHILD and CHILD + 1. The CHILD of a leaf is 0.
"""

import numpy as np
from numba import types

from pulcro.kernels.array_types import FloatArray, IntArray, UInt32Array
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

START, STOP, COLUMN, CHILD, LABEL, MAJORITY_COUNT = range(6)
FIELD_COUNT = 6
_GAIN_TOLERANCE = 1e-7  # bits; a smaller difference is rounding error


@compile_inline
def _passes_test(value: float, threshold: float, is_categorical: bool) -> bool:
    return value == threshold if is_categorical else value <= threshold


@compile_inline
def _compute_midpoint(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@compile_inline
def _find_best_test(
    column: FloatArray,
    is_categorical: bool,
    rows: UInt32Array,
    labels: UInt32Array,
    counts: UInt32Array,
    xlogx: FloatArray,
) -> tuple[float, int, int]:
    """Return the gain in bits of a column's best test, and the range of `rows` that pass it.

    The gain is reduced by the cost of selecting the test (Quinlan 1996). `counts[0]` holds the
    class counts.
    """
    class_counts, passed_counts, size = counts[0], counts[1], len(rows)
    initial_purity = 0.0
    for label in range(len(class_counts)):
        initial_purity += xlogx[class_counts[label]]
        passed_counts[label] = 0
    min_rows = 2 if is_categorical else min(max(size // (10 * len(class_counts)), 2), 25)
    min_bits, best_start, best_stop, test_count, distinct_count = np.inf, 0, 0, 0, 0
    start, purity = 0, initial_purity
    for stop in range(1, size + 1):
        label = labels[rows[stop - 1]]
        passed_count, failed_count = (
            np.uint64(passed_counts[label]),
            np.uint64(class_counts[label] - passed_counts[label]),
        )
        one = np.uint64(1)
        purity += (
            xlogx[passed_count + one]
            - xlogx[passed_count]
            + xlogx[failed_count - one]
            - xlogx[failed_count]
        )
        passed_counts[label] += 1
        if stop < size and column[rows[stop]] == column[rows[stop - 1]]:
            continue
        distinct_count += 1
        if min_rows <= stop - start <= size - min_rows:
            test_count += 1
            bits = xlogx[np.uint64(stop - start)] + xlogx[np.uint64(size - stop + start)] - purity
            if bits < min_bits - _GAIN_TOLERANCE:
                min_bits, best_start, best_stop = bits, start, stop
        if is_categorical:
            for i in range(start, stop):
                passed_counts[labels[rows[i]]] = 0
            start, purity = stop, initial_purity
    if not test_count:
        return 0.0, 0, 0
    # Two categories give the same test twice.
    selection_cost = 0.0 if distinct_count == 2 else np.log2(test_count)
    return xlogx[size] - initial_purity - min_bits - selection_cost, best_start, best_stop


@compile_inline
def _select_best_column(tests: FloatArray, size: int, xlogx: FloatArray) -> int:
    """Return the column with the best gain ratio among those with at least mean gain, or -1."""
    total_gain, positive_count = 0.0, 0
    for column in range(len(tests)):
        if tests[column, 0] > _GAIN_TOLERANCE:
            total_gain += tests[column, 0]
            positive_count += 1
    best_column, best_ratio = -1, 0.0
    for column in range(len(tests)):
        gain, passed_count = tests[column, 0], int(tests[column, 2] - tests[column, 1])
        if gain > _GAIN_TOLERANCE and gain >= total_gain / positive_count - _GAIN_TOLERANCE:
            ratio = gain / (xlogx[size] - xlogx[passed_count] - xlogx[size - passed_count])
            if ratio > best_ratio + 1e-12:
                best_column, best_ratio = column, ratio
    return best_column


@compile_kernel(
    *(
        make_input_type("float64", 2),
        types.int64,
        make_input_type("uint32"),
        make_input_type("float64"),
        make_output_type("uint32", 2),
    ),
    *(make_output_type("int64", 2), make_output_type("float64"), types.int64, types.int64),
    *(make_output_type("uint32", 2), make_output_type("float64", 2), make_output_type("uint32", 2)),
)
def grow_tree(
    values: FloatArray,
    numeric_count: int,
    labels: UInt32Array,
    xlogx: FloatArray,
    order: UInt32Array,
    nodes: IntArray,
    thresholds: FloatArray,
    node: int,
    node_count: int,
    counts: UInt32Array,
    tests: FloatArray,
    buffers: UInt32Array,
) -> tuple[int, int]:
    """Split nodes from `node` on, up to a work limit. Return the next node and the node count.

    `values` has the shape (columns, rows), with the `numeric_count` numeric columns first.
    `counts`, `tests` and `buffers` are temporary storage.
    """
    operation_count, has_passed, failed_rows = 0, buffers[0], buffers[1]
    while node < node_count and operation_count < 50_000_000:
        start, stop = nodes[node, START], nodes[node, STOP]
        operation_count += (stop - start) * len(values)
        for label in range(counts.shape[1]):
            counts[0, label] = 0
        for row in order[0, start:stop]:
            counts[0, labels[row]] += 1
        for label in range(counts.shape[1]):
            if counts[0, label] > nodes[node, MAJORITY_COUNT]:
                nodes[node, LABEL], nodes[node, MAJORITY_COUNT] = label, counts[0, label]
        best_column = -1
        if nodes[node, MAJORITY_COUNT] < stop - start:
            for j in range(len(values)):
                tests[j, 0], tests[j, 1], tests[j, 2] = _find_best_test(
                    values[j], j >= numeric_count, order[j, start:stop], labels, counts, xlogx
                )
            best_column = _select_best_column(tests, stop - start, xlogx)
        if best_column >= 0:
            rows, first, last = (
                order[best_column, start:stop],
                int(tests[best_column, 1]),
                int(tests[best_column, 2]),
            )
            thresholds[node] = values[best_column, rows[last - 1]]
            if best_column < numeric_count:
                thresholds[node] = _compute_midpoint(
                    thresholds[node], values[best_column, rows[last]]
                )
            for i in range(len(rows)):
                has_passed[rows[i]] = first <= i < last
            for j in range(len(values)):
                rows, passed_count, failed_count = order[j, start:stop], np.uint64(0), np.uint64(0)
                for row in rows:
                    rows[passed_count] = failed_rows[failed_count] = row
                    passed_count += np.uint64(has_passed[row])
                    failed_count += np.uint64(1 - has_passed[row])
                for i in range(int(failed_count)):
                    rows[last - first + i] = failed_rows[i]
            nodes[node, COLUMN], nodes[node, CHILD] = best_column, node_count
            nodes[node_count, START], nodes[node_count + 1, STOP] = start, stop
            nodes[node_count, STOP] = nodes[node_count + 1, START] = start + last - first
            node_count += 2
        node += 1
    return node, node_count


@compile_kernel(make_output_type("int64", 2), make_output_type("float64"))
def prune_tree(nodes: IntArray, errors: FloatArray) -> None:
    """Replace a subtree by a leaf wherever that does not increase the expected errors."""
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child:
            if errors[node] <= errors[child] + errors[child + 1]:
                nodes[node, CHILD] = 0
            else:
                errors[node] = errors[child] + errors[child + 1]


@compile_kernel(
    *(
        make_input_type("float64", 2),
        types.int64,
        make_input_type("int64", 2),
        make_input_type("float64"),
    ),
    *(make_input_type("int64"), make_output_type("int64")),
)
def find_leaves(
    values: FloatArray,
    numeric_count: int,
    nodes: IntArray,
    thresholds: FloatArray,
    rows: IntArray,
    leaves: IntArray,
) -> None:
    for i in range(len(rows)):
        node = 0
        while nodes[node, CHILD]:
            column, child = nodes[node, COLUMN], nodes[node, CHILD]
            node = (
                child
                + 1
                - _passes_test(values[column, rows[i]], thresholds[node], column >= numeric_count)
            )
        leaves[i] = node
