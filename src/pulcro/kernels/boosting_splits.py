"""Histograms and the split search of `leafwise_boosting`.

All features share one flat histogram. Its numeric part is cumulative, so that one vectorized loop
scores every threshold. An entry packs two fixed-point sums, the gradient above the hessian, into
one integer.
"""

import numpy as np

from pulcro.kernels.array_types import FloatArray, Int32Array, IntArray, Mask, UInt32Array
from pulcro.kernels.compilation import compile_helper, compile_inline

L2_PENALTY = 0.1
_MIN_HESSIAN = 1e-3
# LightGBM's defaults for cat_l2, cat_smooth, min_data_per_group and max_cat_threshold.
CATEGORY_L2_PENALTY, _CATEGORY_SMOOTHING, _MIN_GROUP_ROWS, _MAX_LEFT_CATEGORIES = 10, 10, 100, 32
HESSIAN_MASK = (1 << 32) - 1
# The fields of a leaf. Its training rows and its test rows are two ranges of one row order.
START, STOP, TEST_START, TEST_STOP, TOTAL, FEATURE, HAS_CATEGORY_PARENT = range(7)


@compile_helper
def fill_histogram(
    bins: UInt32Array, rows: UInt32Array, packed: IntArray, histogram: IntArray
) -> int:
    """Sum `packed` over `rows` in each bin. Return the sum over all `rows`."""
    for index in range(len(histogram)):
        histogram[index] = 0
    total = 0
    for row in rows:
        value = packed[row]
        total += value
        for feature in range(bins.shape[1]):
            histogram[bins[row, feature]] += value
    return total


@compile_helper
def accumulate_histogram(histogram: IntArray, offsets: IntArray, numeric_count: int) -> None:
    for feature in range(numeric_count):
        total = 0
        for index in range(np.uint64(offsets[feature]), np.uint64(offsets[feature + 1])):
            total += histogram[index]
            histogram[index] = total


@compile_helper
def subtract_histogram(histogram: IntArray, part: IntArray) -> None:
    for index in range(len(histogram)):
        histogram[index] -= part[index]


@compile_inline
def _compute_gain(packed_sum: int, penalty: np.float32) -> np.float32:
    gradient = np.float32(np.int32(packed_sum >> 32))
    return np.float32(gradient * gradient / (np.float32(np.int32(packed_sum)) + penalty))


@compile_helper
def _find_numeric_split(
    histogram: IntArray, total: int, min_hessian: int, penalty: np.float32, gain_bits: Int32Array
) -> tuple[float, int]:
    """Return the gain and the last left bin of the best split of a cumulative `histogram`."""
    # Non-negative floats have the order of their bit patterns, whose maximum vectorizes.
    best_bits = np.int32(0)
    low, high = np.int32(min_hessian), np.int32((total & HESSIAN_MASK) - min_hessian)
    for index in range(len(histogram)):
        left = histogram[index]
        gain = np.float32(_compute_gain(left, penalty) + _compute_gain(total - left, penalty))
        is_allowed = (np.int32(left) >= low) & (np.int32(left) <= high)
        gain_bits[index] = bits = gain.view(np.int32) if is_allowed else np.int32(0)
        best_bits = max(best_bits, bits)
    index = 0
    while best_bits and gain_bits[np.uint64(index)] != best_bits:
        index += 1
    return float(np.int32(best_bits).view(np.float32)), index


@compile_helper
def _find_category_split(
    histogram: IntArray,
    total: int,
    row_count: int,
    scale: float,
    best_gain: float,
    goes_left: Mask,
    order: Int32Array,
    ratios: FloatArray,
) -> float:
    """Return the gain of the best subset of categories, and set `goes_left`, if over `best_gain`.

    Like LightGBM, it estimates a category's row count from its share of the hessian.
    """
    total_hessian, count = total & HESSIAN_MASK, 0
    row_hessian = total_hessian / row_count
    for category in range(1, len(histogram)):
        hessian = histogram[category] & HESSIAN_MASK
        if hessian >= (_CATEGORY_SMOOTHING - 0.5) * row_hessian:
            ratio = (histogram[category] >> 32) / (hessian + _CATEGORY_SMOOTHING * scale)
            index, count = count, count + 1
            while index and ratios[index - 1] > ratio:
                ratios[index], order[index] = ratios[index - 1], order[index - 1]
                index -= 1
            ratios[index], order[index] = ratio, category
    penalty = np.float32((L2_PENALTY + CATEGORY_L2_PENALTY) * scale)
    min_hessian, best_start, best_stop = (_MIN_GROUP_ROWS - 0.5) * row_hessian, 0, 0
    for is_descending in range(2):
        left = previous_left = 0
        for size in range(1, min(_MAX_LEFT_CATEGORIES, (count + 1) // 2) + 1):
            left += histogram[order[count - size if is_descending else size - 1]]
            if min((left - previous_left) & HESSIAN_MASK, (total - left) & HESSIAN_MASK) >= (
                min_hessian
            ):
                previous_left = left
                gain = _compute_gain(left, penalty) + _compute_gain(total - left, penalty)
                if gain > best_gain:
                    best_gain, best_start = float(gain), (count - size) * is_descending
                    best_stop = best_start + size
    if best_stop:
        for category in range(len(histogram)):
            goes_left[category] = False
        for index in range(best_start, best_stop):
            goes_left[order[index]] = True
    return best_gain


@compile_helper
def find_split(
    leaf: IntArray,
    histogram: IntArray,
    offsets: IntArray,
    numeric_count: int,
    min_leaf_rows: int,
    scale: float,
    goes_left: Mask,
    int_buffer: Int32Array,
    float_buffer: FloatArray,
) -> float:
    """Set the feature of `leaf` and `goes_left` to its best split, and return the gain."""
    total, row_count = leaf[TOTAL], leaf[STOP] - leaf[START]
    if row_count < 2 * min_leaf_rows:
        return 0.0
    penalty = np.float32(L2_PENALTY * scale)
    row_hessian = (total & HESSIAN_MASK) / row_count
    min_hessian = max((min_leaf_rows - 0.5) * row_hessian, _MIN_HESSIAN * scale)
    if 2 * min_hessian > total & HESSIAN_MASK:
        return 0.0
    best_gain, last_bin = _find_numeric_split(
        histogram[: offsets[numeric_count]], total, int(min_hessian) + 1, penalty, int_buffer
    )
    feature = 0
    while offsets[feature + 1] <= last_bin:
        feature += 1
    leaf[FEATURE] = feature
    for index in range(offsets[feature + 1] - offsets[feature]):
        goes_left[index] = offsets[feature] + index <= last_bin
    for feature in range(numeric_count, len(offsets) - 1 if row_count > _MIN_GROUP_ROWS else 0):
        sums = histogram[offsets[feature] : offsets[feature + 1]]
        gain = _find_category_split(
            sums, total, row_count, scale, best_gain, goes_left, int_buffer, float_buffer
        )
        if gain > best_gain:
            best_gain, leaf[FEATURE] = gain, feature
    return best_gain - float(_compute_gain(total, penalty))
