"""The recursive splitting of MDLP discretization, on a sorted column.

The class counts at an index are cumulative: they count the rows before that index.
"""

from math import log2
from typing import Any

import numpy as np
from numba import types

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)


@compile_inline
def _advance_counts(
    classes: Any, ranks: Any, start: int, stop: int, start_counts: Any, stop_counts: Any
) -> None:
    """Compute the class counts at `stop` from those at `start`.

    Assigning `ranks` avoids the dependency between iterations that incrementing would have.
    """
    for label in range(len(stop_counts)):
        stop_counts[label] = start_counts[label]
    for row in range(np.uint64(start), np.uint64(stop)):
        stop_counts[np.uint64(classes[row])] = ranks[row] + 1


@compile_inline
def _compute_class_entropy(start_counts: Any, stop_counts: Any, size: int) -> tuple[int, float]:
    """Return the number of classes between two cumulative counts, and their entropy."""
    class_count, entropy = 0, 0.0
    for label in range(len(stop_counts)):
        fraction = (stop_counts[label] - start_counts[label]) / size
        if fraction:
            class_count += 1
            entropy -= fraction * log2(fraction)
    return class_count, entropy


@compile_inline
def _find_best_split(
    values: Any, classes: Any, ranks: Any, xlogx_deltas: Any, start_counts: Any, stop_counts: Any
) -> tuple[int, int]:
    """Return the left size of the minimum-entropy split, and the number of candidate splits."""
    entropy, min_entropy, best_split, candidate_count = 0, 2**63 - 1, 0, 0
    for row in range(len(values) - 1):
        label = np.uint64(classes[row])
        left, right = ranks[row] - start_counts[label], stop_counts[label] - ranks[row] - 1
        entropy += xlogx_deltas[row] - xlogx_deltas[np.uint64(len(values) - 1 - row)]
        entropy += xlogx_deltas[np.uint64(right)] - xlogx_deltas[np.uint64(left)]
        is_candidate = values[row + 1] > values[row]
        candidate_count += is_candidate
        if (entropy < min_entropy) & is_candidate:
            min_entropy, best_split = entropy, row + 1
    return best_split, candidate_count


@compile_kernel(
    make_input_type("float64"),
    make_input_type("int64"),
    make_input_type("int64"),
    types.boolean,
    make_output_type("int64", 2),
    make_output_type("int64", 2),
)
def find_cut_points(
    values: Any,
    classes: Any,
    xlogx_deltas: Any,
    penalize_by_rows: bool,
    count_buffers: Any,
    buffers: Any,
) -> int:
    """Write the first row after each cut point to `buffers[0]`, in order. Return their number.

    `xlogx_deltas[n]` is the increase of n·log(n) from n to n + 1, as an integer so that sums are
    exact. `count_buffers` is three rows of zeros. The end of `buffers[0]` is a stack of pending
    ranges.
    """
    start_counts, split_counts, stop_counts, ends, ranks = (
        count_buffers[0],
        count_buffers[1],
        count_buffers[2],
        buffers[0],
        buffers[1],
    )
    for row in range(len(values)):
        ranks[row] = stop_counts[classes[row]]
        stop_counts[classes[row]] += 1
    cut_count, start, top = 0, 0, len(ends) - 1
    ends[top] = len(values)
    while True:
        stop = ends[top]
        size = stop - start
        left, candidate_count = _find_best_split(
            values[start:stop],
            classes[start:stop],
            ranks[start:stop],
            xlogx_deltas,
            start_counts,
            stop_counts,
        )
        class_count, entropy = _compute_class_entropy(start_counts, stop_counts, size)
        if candidate_count and class_count > 1:
            _advance_counts(classes, ranks, start, start + left, start_counts, split_counts)
            left_classes, left_entropy = _compute_class_entropy(start_counts, split_counts, left)
            right_classes, right_entropy = _compute_class_entropy(
                split_counts, stop_counts, size - left
            )
            gain = size * entropy - left * left_entropy - (size - left) * right_entropy
            coding_cost = class_count * log2(3.0) + log2(1 - 2 * 3.0**-class_count)  # log(3^c - 2)
            penalty = log2(float(size - 1 if penalize_by_rows else candidate_count)) + coding_cost
            penalty += (
                left_classes * left_entropy + right_classes * right_entropy - class_count * entropy
            )
            if gain > max(penalty, 1e-9):
                top -= 1
                ends[top], stop_counts, split_counts = start + left, split_counts, stop_counts
                continue
        if stop == len(values):
            return cut_count
        ends[cut_count] = start = stop
        cut_count, top, start_counts, stop_counts = (
            cut_count + 1,
            top + 1,
            stop_counts,
            start_counts,
        )
        _advance_counts(classes, ranks, start, ends[top], start_counts, stop_counts)
