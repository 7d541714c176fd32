"""One greedy step of covering row pairs with literals, for the saturation filter.

A literal covers a pair if it is true for the first row and false for the second.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from pulcro.kernels.array_types import FloatArray
from pulcro.kernels.compilation import compile_kernel, make_input_type, make_output_type

_GAIN_TOLERANCE = 1e-9


@compile_kernel(
    *(
        make_input_type("int32", 2),
        types.int64,
        make_output_type("uint32"),
        make_output_type("uint32"),
        make_output_type("float64"),
    ),
    *(make_output_type("float64"), make_output_type("boolean")),
)
def apply_best_literal(
    matrix: NDArray[np.int32],
    numeric_count: int,
    first_rows: NDArray[np.uint32],
    second_rows: NDArray[np.uint32],
    weights: FloatArray,
    gains: FloatArray,
    literal_values: NDArray[np.bool_],
) -> int:
    """Apply the literal that covers the most weight, among those that cover the first pair.

    Write its value for each row to `literal_values`, move the uncovered pairs to the front, and
    return their number. `matrix` has the shape (columns, rows): first `numeric_count` columns that
    hold the number of thresholds below each value, then category codes. `gains` is a buffer, one
    longer than the row count.
    """
    best_gain, best_column, best_value, holds_at_value = 0.0, 0, 0, True
    for j in range(len(matrix)):
        column = matrix[j]
        a, b = column[first_rows[0]], column[second_rows[0]]
        if a == b:
            continue
        if j >= numeric_count:
            equality_gain = inequality_gain = 0.0
            for pair in range(len(weights)):
                p, q = column[first_rows[pair]], column[second_rows[pair]]
                equality_gain += weights[pair] * ((p == a) & (q != a))
                inequality_gain += weights[pair] * ((p != b) & (q == b))
            if equality_gain > best_gain + _GAIN_TOLERANCE:
                best_gain, best_column, best_value, holds_at_value = equality_gain, j, a, True
            if inequality_gain > best_gain + _GAIN_TOLERANCE:
                best_gain, best_column, best_value, holds_at_value = inequality_gain, j, b, False
            continue
        # A pair adds its weight to a range of thresholds, recorded in a difference array.
        low, high = min(a, b), max(a, b)
        lower, upper = (first_rows, second_rows) if a < b else (second_rows, first_rows)
        for threshold in range(low, high + 1):
            gains[threshold] = 0
        gain = 0.0
        for pair in range(len(weights)):
            start, stop = max(column[lower[pair]], low), min(column[upper[pair]], high)
            # Most ranges are full or empty, and need no entry and no branch.
            gain += weights[pair] * (stop - start == high - low)
            if np.uint64(stop - start - 1) < np.uint64(high - low - 1):
                gains[np.uint32(start)] += weights[pair]
                gains[np.uint32(stop)] -= weights[pair]
        for threshold in range(low, high):
            gain += gains[threshold]
            if gain > best_gain + _GAIN_TOLERANCE:
                best_gain, best_column, best_value, holds_at_value = gain, j, threshold, a < b
    for row in range(len(literal_values)):
        value = matrix[best_column, row]
        holds = value <= best_value if best_column < numeric_count else value == best_value
        literal_values[row] = holds == holds_at_value
    uncovered_count = np.uint64(0)
    for pair in range(len(weights)):
        first, second = first_rows[pair], second_rows[pair]
        first_rows[uncovered_count], second_rows[uncovered_count], weights[uncovered_count] = (
            first,
            second,
            weights[pair],
        )
        uncovered_count += np.uint64(literal_values[first] <= literal_values[second])
    return int(uncovered_count)
