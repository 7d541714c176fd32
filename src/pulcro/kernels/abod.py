"""Angle-based outlier detection (ABOD): the variance of the angles to a row's neighbors."""

from typing import Any

import numba

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)


@compile_inline
def _compute_inner_product(origin: Any, first: Any, second: Any, numeric_count: int) -> float:
    """Return the inner product of two offsets from `origin`. Categories form a unit simplex."""
    total = 0.0
    for column in range(numeric_count):
        total += (first[column] - origin[column]) * (second[column] - origin[column])
    for column in range(numeric_count, len(origin)):
        both_differ = (first[column] != origin[column]) & (second[column] != origin[column])
        total += both_differ * (0.5 + 0.5 * (first[column] == second[column]))
    return total


@compile_kernel(
    *(
        make_input_type("float64", 2),
        numba.int64,
        make_input_type("int64", 2),
        make_input_type("float64", 2),
    ),
    *(make_output_type("float64"), numba.int64, numba.int64),
)
def compute_angle_variances(
    matrix: Any,
    numeric_count: int,
    neighbors: Any,
    distances: Any,
    variances: Any,
    start: int,
    stop: int,
) -> None:
    """Compute the variance of a·b/(|a|²|b|²) over pairs of offsets, weighted by 1/(|a||b|)."""
    for row in range(start, stop):
        total_weight = mean = sum_of_squares = expected_squares = 0.0
        for i in range(neighbors.shape[1]):
            for j in range(i):
                length_product = distances[row, i] * distances[row, j]
                if not 1e-100 < length_product < 1e100:
                    continue
                first, second = matrix[neighbors[row, i]], matrix[neighbors[row, j]]
                weight = 1 / length_product
                delta = (
                    _compute_inner_product(matrix[row], first, second, numeric_count)
                    * weight
                    * weight
                    - mean
                )
                total_weight += weight
                fraction = weight / total_weight
                mean += delta * fraction
                sum_of_squares += weight * delta * delta * (1 - fraction)
                expected_squares += weight * weight * weight
        # On a grid, the densest rows have the same angle to every pair, which is uninformative.
        # They get the variance of random directions at those distances instead.
        if sum_of_squares <= 1e-24 * expected_squares:
            sum_of_squares = expected_squares / matrix.shape[1]
        variances[row] = (
            sum_of_squares / total_weight if total_weight else 1.0 * (distances[row].sum() < 1)
        )
