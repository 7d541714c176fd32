"""Association measures between discrete columns, and the inconsistency of a column subset.

`codes[j]` holds the category codes of column j. Code 0 is a missing value.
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
def _compute_xlogx(count: int) -> float:
    return count * log2(float(count)) if count else 0.0


@compile_inline
def _compute_marginals(table: Any, height: int, width: int) -> int:
    """Overwrite the missing-value counts in row 0 and column 0 with the marginal totals."""
    for column in range(width):
        table[column] = 0
    for row in range(1, height):
        total = 0
        for column in range(1, width):
            total += table[row * width + column]
            table[column] += table[row * width + column]
        table[row * width] = total
        table[0] += total
    return int(table[0])


@compile_kernel(
    make_input_type("int32"),
    types.int64,
    make_input_type("int32", 2),
    make_input_type("int64"),
    make_output_type("int64"),
    make_output_type("float64", 2),
)
def cross_tabulate(first: Any, height: int, codes: Any, widths: Any, table: Any, out: Any) -> None:
    """Cross-tabulate `first` with each column of `codes`, on the rows observed in both.

    `out[j]` receives the mutual information and both entropies, in bits times the row count, then
    chi-squared, the row count, and the cardinality of each column.
    """
    for index in range(len(codes)):
        second, width = codes[index], widths[index]
        for cell in range(height * width):
            table[cell] = 0
        for row in range(len(first)):
            table[np.uint64(first[row] * width + second[row])] += 1
        row_count = _compute_marginals(table, height, width)
        joint_xlogx = chi_sum = first_xlogx = second_xlogx = 0.0
        first_cardinality = second_cardinality = 0
        for column in range(1, width):
            second_xlogx += _compute_xlogx(table[column])
            second_cardinality += min(table[column], 1)
        for row in range(1, height):
            total = table[row * width]
            first_xlogx += _compute_xlogx(total)
            first_cardinality += min(total, 1)
            for column in range(1, width):
                count = table[row * width + column]
                if count:
                    joint_xlogx += _compute_xlogx(count)
                    chi_sum += count / total * count / table[column]
        mutual_information = joint_xlogx - first_xlogx - second_xlogx + _compute_xlogx(row_count)
        is_related = mutual_information > 1e-12 * row_count  # above rounding error
        out[index, 0] = mutual_information if is_related else 0.0
        out[index, 1], out[index, 2] = (
            _compute_xlogx(row_count) - first_xlogx,
            _compute_xlogx(row_count) - second_xlogx,
        )
        out[index, 3] = row_count * (chi_sum - 1) if is_related else 0.0
        out[index, 4], out[index, 5], out[index, 6] = (
            row_count,
            first_cardinality,
            second_cardinality,
        )


@compile_inline
def _find_slot(slots: Any, key: int, generation: int) -> int:
    """Return the hash table slot of `key`. A slot holds a generation, a key and a count."""
    mask = len(slots) - 1
    slot = (key >> 32) & mask
    while slots[slot, 0] == generation and slots[slot, 1] != key:
        slot = (slot + 1) & mask
    if slots[slot, 0] != generation:
        slots[slot, 0], slots[slot, 1], slots[slot, 2] = generation, key, 0
    return slot


@compile_kernel(
    make_input_type("int64", 2),
    make_input_type("int64"),
    make_input_type("int64"),
    types.int64,
    make_output_type("int64", 2),
    types.int64,
)
def count_inconsistent_rows(
    keys: Any, weights: Any, subset: Any, max_count: int, slots: Any, generation: int
) -> int:
    """Count the rows outside the majority class of their `subset` values, up to `max_count`.

    `keys[row]` holds a random hash of each value and, last, of the class. The length of `slots` is
    a power of two, over twice the row count. `generation` must differ in every call.
    """
    count = 0
    for row in range(len(keys)):
        key = 0
        for column in subset:
            key ^= keys[row, column]
        group_slot, class_slot = (
            _find_slot(slots, key, generation),
            _find_slot(slots, key ^ keys[row, -1], generation),
        )
        slots[class_slot, 2] += weights[row]
        majority_increase = max(slots[class_slot, 2] - slots[group_slot, 2], 0)
        slots[group_slot, 2] += majority_increase
        count += weights[row] - majority_increase
        if count >= max_count:
            return max_count
    return count
