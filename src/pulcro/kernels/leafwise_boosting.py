"""Leaf-wise gradient boosting by LightGBM's split rules (Ke 2017), for the many fits of a search.

Trees predict the test rows while they grow, and are not stored.
"""

import numpy as np
from numba import float64, int64

from pulcro.kernels.array_types import (
    Float32Array,
    FloatArray,
    Int32Array,
    IntArray,
    Mask,
    UInt32Array,
)
from pulcro.kernels.boosting_splits import (
    CATEGORY_L2_PENALTY,
    FEATURE,
    HAS_CATEGORY_PARENT,
    HESSIAN_MASK,
    L2_PENALTY,
    START,
    STOP,
    TEST_START,
    TEST_STOP,
    TOTAL,
    accumulate_histogram,
    fill_histogram,
    find_split,
    subtract_histogram,
)
from pulcro.kernels.compilation import (
    compile_helper,
    compile_kernel,
    make_input_type,
    make_output_type,
)

MAX_BINS = 256  # of one feature
_LEAF_COUNT = 31
_FIXED_POINT_TOTAL = 2.0**30


def predict_raw_scores(
    bins: UInt32Array,
    offsets: IntArray,
    numeric_count: int,
    targets: Float32Array,
    is_regression: bool,
    round_count: int,
    learning_rate: float,
    min_leaf_rows: int,
) -> Float32Array:
    """Fit on the first rows of `bins`, and return the others' scores, of shape (outputs, rows).

    Feature `f` has the bins from `offsets[f]` up to `offsets[f + 1]`. The first `numeric_count`
    features are ordered. The others are categorical, and their first bin holds rare categories.
    `targets` has one row for regression or two classes, and otherwise an indicator for each class.
    """
    output_count, train_count = targets.shape
    means = targets.mean(axis=1, keepdims=True)
    if not is_regression:
        means = np.log(means / (1 - means) if output_count == 1 else means)
    scores = np.repeat(means, len(bins), axis=1)
    _run_boosting(
        *(bins, offsets, numeric_count, targets, int(is_regression)),
        *(round_count, learning_rate, min_leaf_rows, scores),
        np.empty_like(targets),
        np.empty(train_count, np.int64),
        np.empty(len(bins), np.uint32),
        np.empty((_LEAF_COUNT, 7), np.int64),
        np.empty(_LEAF_COUNT),
        np.empty((_LEAF_COUNT, MAX_BINS), np.bool_),
        np.empty((_LEAF_COUNT, offsets[-1]), np.int64),
        np.empty(max(offsets[-1], MAX_BINS), np.int32),
        np.empty(MAX_BINS),
    )
    return scores[:, train_count:]


@compile_kernel(make_input_type("float64"), make_input_type("float64"), make_output_type("int64"))
def find_bins(values: FloatArray, edges: FloatArray, bins: IntArray) -> None:
    """Count the `edges` below each value. Vectorized, this is faster than a binary search."""
    for row in range(len(values)):
        bins[row] = 0
    for edge in edges:
        for row in range(len(values)):
            bins[row] += values[row] > edge


@compile_helper
def _compute_predictions(scores: Float32Array, is_regression: int, out: Float32Array) -> None:
    """Set `out` to the predicted values or class probabilities of the training rows."""
    output_count, row_count = out.shape
    for row in range(row_count):
        if is_regression:
            out[0, row] = scores[0, row]
        elif output_count == 1:
            out[0, row] = 1 / (1 + np.exp(-scores[0, row]))
        else:
            highest, total = scores[0, row], np.float32(0)
            for output in range(output_count):
                highest = max(highest, scores[output, row])
            for output in range(output_count):
                out[output, row] = np.exp(scores[output, row] - highest)
                total += out[output, row]
            for output in range(output_count):
                out[output, row] /= total


@compile_helper
def _pack_gradients(
    predictions: Float32Array, targets: Float32Array, hessian_factor: float, packed: IntArray
) -> float:
    """Fill `packed`, and return its fixed-point scale. `hessian_factor` is 0 for regression."""
    magnitude = 1e-9
    for row in range(len(packed)):
        p = np.float64(predictions[row])
        hessian = hessian_factor * p * (1 - p) if hessian_factor else 1.0
        magnitude += max(abs(p - targets[row]), hessian)
    scale = _FIXED_POINT_TOTAL / magnitude
    for row in range(len(packed)):
        p = np.float64(predictions[row])
        hessian = hessian_factor * p * (1 - p) if hessian_factor else 1.0
        packed[row] = (np.int64((p - targets[row]) * scale) << 32) + np.int64(hessian * scale)
    return scale


@compile_helper
def _partition_rows(
    rows: UInt32Array, bins: UInt32Array, feature: int, offset: int, goes_left: Mask
) -> int:
    """Move the rows that go left to the front, branch-free. Return their number."""
    left_count = np.uint64(0)
    for index in range(len(rows)):
        row = rows[index]
        rows[index] = rows[left_count]
        rows[left_count] = row
        left_count += np.uint64(goes_left[np.uint64(bins[row, np.uint64(feature)] - offset)])
    return np.int64(left_count)  # type: ignore[return-value]


@compile_helper
def _split_leaf(
    leaf: IntArray,
    sibling: IntArray,
    order: UInt32Array,
    bins: UInt32Array,
    offset: int,
    goes_left: Mask,
) -> None:
    """Move the side of `leaf` with fewer training rows to `sibling`."""
    is_left_smaller = False
    for field in range(START, TOTAL, 2):
        start, stop = leaf[field], leaf[field + 1]
        middle = start + _partition_rows(order[start:stop], bins, leaf[FEATURE], offset, goes_left)
        if field == START:
            is_left_smaller = middle - start < stop - middle
        left, right = (sibling, leaf) if is_left_smaller else (leaf, sibling)
        left[field], left[field + 1], right[field], right[field + 1] = start, middle, middle, stop


@compile_helper
def _add_leaf_value(
    leaf: IntArray, order: UInt32Array, scale: float, learning_rate: float, scores: Float32Array
) -> None:
    penalty = (L2_PENALTY + CATEGORY_L2_PENALTY * leaf[HAS_CATEGORY_PARENT]) * scale
    value = -learning_rate * (leaf[TOTAL] >> 32) / ((leaf[TOTAL] & HESSIAN_MASK) + penalty)
    for field in range(START, TOTAL, 2):
        for row in order[leaf[field] : leaf[field + 1]]:
            scores[row] += np.float32(value)


@compile_kernel(
    make_input_type("uint32", 2),
    make_input_type("int64"),
    int64,
    make_input_type("float32", 2),
    int64,
    int64,
    float64,
    int64,
    make_output_type("float32", 2),
    make_output_type("float32", 2),
    make_output_type("int64"),
    make_output_type("uint32"),
    make_output_type("int64", 2),
    make_output_type("float64"),
    make_output_type("boolean", 2),
    make_output_type("int64", 2),
    make_output_type("int32"),
    make_output_type("float64"),
)
def _run_boosting(
    bins: UInt32Array,
    offsets: IntArray,
    numeric_count: int,
    targets: Float32Array,
    is_regression: int,
    round_count: int,
    learning_rate: float,
    min_leaf_rows: int,
    scores: Float32Array,
    predictions: Float32Array,
    packed: IntArray,
    order: UInt32Array,
    leaves: IntArray,
    gains: FloatArray,
    goes_left: Mask,
    histograms: IntArray,
    int_buffer: Int32Array,
    float_buffer: FloatArray,
) -> None:
    output_count, train_count = targets.shape
    hessian_factor = 0.0 if is_regression else output_count / max(output_count - 1, 1)
    for tree in range(round_count * output_count):
        output = tree % output_count
        if not output:
            _compute_predictions(scores, is_regression, predictions)
        scale = _pack_gradients(predictions[output], targets[output], hessian_factor, packed)
        for row in range(len(order)):
            order[row] = row
        root = leaves[0]
        root[START], root[STOP], root[HAS_CATEGORY_PARENT] = 0, train_count, 0
        root[TEST_START], root[TEST_STOP] = train_count, len(order)
        parent = newest = 0
        while True:
            # Only the newest leaf needs a pass over its rows. The other is the parent's remainder.
            rows, histogram = (
                order[leaves[newest, START] : leaves[newest, STOP]],
                histograms[newest],
            )
            leaves[newest, TOTAL] = fill_histogram(bins, rows, packed, histogram)
            accumulate_histogram(histogram, offsets, numeric_count)
            if newest:
                leaves[parent, TOTAL] -= leaves[newest, TOTAL]
                subtract_histogram(histograms[parent], histogram)
            if newest == _LEAF_COUNT - 1:
                break
            for leaf in range(parent, newest + 1, max(newest - parent, 1)):
                gains[leaf] = find_split(
                    leaves[leaf],
                    histograms[leaf],
                    offsets,
                    numeric_count,
                    min_leaf_rows,
                    scale,
                    goes_left[leaf],
                    int_buffer,
                    float_buffer,
                )
            for leaf in range(newest + 1):
                parent = leaf if gains[leaf] > gains[parent] else parent
            if not gains[parent] > 0:
                break
            newest, feature = newest + 1, leaves[parent, FEATURE]
            _split_leaf(
                leaves[parent], leaves[newest], order, bins, offsets[feature], goes_left[parent]
            )
            is_categorical = feature >= numeric_count
            leaves[parent, HAS_CATEGORY_PARENT] = is_categorical
            leaves[newest, HAS_CATEGORY_PARENT] = is_categorical
        for leaf in range(newest + 1):
            _add_leaf_value(leaves[leaf], order, scale, learning_rate, scores[output])
