"""Conditional means of missing values under a multivariate normal model."""

import numpy as np
from numba import float64
from numpy.typing import NDArray

from pulcro.kernels.array_types import FloatArray
from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)


def fill_conditional_means(
    rows: FloatArray,
    means: FloatArray,
    precision: FloatArray,
    scatter: FloatArray | None = None,
    log_densities: FloatArray | None = None,
) -> None:
    """Replace each NaN in `rows` by its conditional mean, given the row's observed values.

    If `scatter` is given, add each row's expected outer product about `means` to its lower
    triangle: that of the imputed row, plus the conditional covariance of the imputed values.
    Set any `log_densities` to those of the observed values, without the normalizing constant.
    """
    width = len(means)
    buffers = np.empty(width, np.uint64), np.empty((2, width)), np.empty((2, width, width))
    scatter = np.empty((0, 0)) if scatter is None else scatter
    log_densities = np.empty(0) if log_densities is None else log_densities
    _fill_conditional_means(rows, means, precision, scatter, log_densities, *buffers)


def invert_matrix(matrix: FloatArray, min_pivot: float) -> tuple[FloatArray, float]:
    """Return the inverse and the log determinant of the positive definite `matrix`.

    It uses the sweep operator, since LAPACK's rounding depends on its thread count.
    """
    swept = matrix.copy()
    log_determinant = _sweep_matrix(swept, min_pivot, np.empty((2, len(matrix))))
    return -(swept + swept.T) / 2, log_determinant


@compile_kernel(make_output_type("float64", 2), float64, make_output_type("float64", 2))
def _sweep_matrix(matrix: FloatArray, min_pivot: float, vectors: FloatArray) -> float:
    size, pivot_row, ratios = len(matrix), vectors[0], vectors[1]
    log_determinant = 0.0
    for index in range(size):
        pivot = max(matrix[index, index], min_pivot)
        log_determinant += np.log(pivot)
        for i in range(size):
            pivot_row[i], ratios[i] = matrix[index, i], matrix[index, i] / pivot
        for i in range(size):
            factor = pivot_row[i]
            for j in range(size):
                matrix[i, j] -= factor * ratios[j]
        for i in range(size):
            matrix[index, i] = matrix[i, index] = ratios[i]
        matrix[index, index] = -1 / pivot
    return log_determinant


@compile_inline
def _compute_dot_product(first: FloatArray, second: FloatArray, count: int) -> float:
    """Return the dot product of the first `count` items, with four independent accumulators."""
    a = b = c = d = 0.0
    for i in range(count >> 2):
        a += first[4 * i] * second[4 * i]
        b += first[4 * i + 1] * second[4 * i + 1]
        c += first[4 * i + 2] * second[4 * i + 2]
        d += first[4 * i + 3] * second[4 * i + 3]
    for j in range(count & 3):
        a += first[np.uint64(count - 1 - j)] * second[np.uint64(count - 1 - j)]
    return (a + b) + (c + d)


@compile_kernel(
    make_output_type("float64", 2),
    make_input_type("float64"),
    make_input_type("float64", 2),
    make_output_type("float64", 2),
    make_output_type("float64"),
    make_output_type("uint64"),
    make_output_type("float64", 2),
    make_output_type("float64", 3),
)
def _fill_conditional_means(
    rows: FloatArray,
    means: FloatArray,
    precision: FloatArray,
    scatter: FloatArray,
    log_densities: FloatArray,
    missing_indices: NDArray[np.uint64],
    vectors: FloatArray,
    matrices: FloatArray,
) -> None:
    width = len(means)
    offsets, solution, factor, inverse = vectors[0], vectors[1], matrices[0], matrices[1]
    for row in range(len(rows)):
        values = rows[row]
        count = 0
        for feature in range(width):
            is_missing = np.isnan(values[feature])
            missing_indices[np.uint64(count)] = feature
            count += is_missing
            offsets[feature] = 0.0 if is_missing else means[feature] - values[feature]
        # Cholesky-factor the precision of the missing features, storing the inverse of its
        # diagonal. Then solve by forward and back substitution.
        for i in range(count):
            matrix_row, weights = factor[i], precision[missing_indices[i]]
            for j in range(i):
                matrix_row[j] = (
                    weights[missing_indices[j]] - _compute_dot_product(matrix_row, factor[j], j)
                ) * factor[j, j]
            matrix_row[i] = 1 / np.sqrt(
                weights[missing_indices[i]] - _compute_dot_product(matrix_row, matrix_row, i)
            )
            solution[i] = (
                _compute_dot_product(weights, offsets, width)
                - _compute_dot_product(matrix_row, solution, i)
            ) * matrix_row[i]
        if len(log_densities):
            distance, scale = 0.0, 1.0
            for feature in range(width):
                distance += offsets[feature] * _compute_dot_product(
                    precision[feature], offsets, width
                )
            for i in range(count):
                distance -= solution[i] * solution[i]
                scale *= factor[i, i]
            log_densities[row] = np.log(scale) - distance / 2
        for i in range(count - 1, -1, -1):
            matrix_row = factor[i]
            offset_estimate = solution[i] * matrix_row[i]
            values[missing_indices[i]] = means[missing_indices[i]] + offset_estimate
            for j in range(i):
                solution[j] -= matrix_row[j] * offset_estimate
        if not len(scatter):
            continue
        for feature in range(width):
            offset = offsets[feature] = values[feature] - means[feature]
            for other_feature in range(feature + 1):
                scatter[feature, other_feature] += offset * offsets[other_feature]
        for i in range(count):
            matrix_row = inverse[i]
            for j in range(i, count):
                matrix_row[j] = (
                    (i == j) - _compute_dot_product(factor[j, i:], matrix_row[i:], j - i)
                ) * factor[j, j]
            for j in range(i + 1):
                scatter[missing_indices[i], missing_indices[j]] += _compute_dot_product(
                    matrix_row[i:], inverse[j, i:], count - i
                )
