"""A fast test of which columns may be linear functions of the others."""

import numpy as np

from pulcro.algorithms.sparse_regression import MAX_Z_SCORE, standardize_robustly
from pulcro.core.table import FloatArray, Mask

# The median error beyond rounding, in standard deviations, allowed at each iteration.
_MAX_ERRORS = (0.4, 0.25, 0.12, 0.05, 0.015, 0.004)
_MAX_ROUNDING_ERROR = 0.1


def rank_dependent_columns(
    matrix: FloatArray, is_informative: Mask, units: FloatArray
) -> list[int]:
    """Return the indices of the columns that others predict to within `units`, best first.

    Every column is regressed on all others at once, by iteratively reweighted least squares with
    Cauchy weights. `is_informative` masks the cells of `matrix` that each fit must predict.
    """
    values, scales = standardize_robustly(matrix)
    is_informative = is_informative & (np.abs(values) <= MAX_Z_SCORE)
    # A scale error would dominate every fit that includes its row.
    weights = is_informative / np.maximum(np.fmax.reduce(values**2, axis=1, keepdims=True), 9)
    design = np.column_stack([np.nan_to_num(values), np.ones(len(values))])
    width = design.shape[1]
    outer_products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    targets = np.flatnonzero(is_informative.sum(axis=0) >= 10)
    row_weights = np.nan_to_num(weights[:, targets])
    median_errors = np.empty(0)
    for max_error in _MAX_ERRORS:
        if not len(targets):
            break
        grams = (row_weights.T @ outer_products).reshape(-1, width, width)
        grams += 1e-9 * row_weights.sum(axis=0)[:, None, None] * np.eye(width)
        # Column j of the inverse Gram matrix holds the coefficients of the regression of column j.
        coefficients = np.linalg.solve(grams, np.eye(width)[targets, :, None])[:, :, 0]
        coefficients /= coefficients[np.arange(len(targets)), targets, None]
        errors = np.where(is_informative[:, targets], np.abs(design @ coefficients.T), np.inf)
        middles = is_informative[:, targets].sum(axis=0) // 2
        median_errors = np.sort(errors, axis=0)[middles, np.arange(len(targets))]
        rounding_errors = np.linalg.norm(coefficients[:, :-1] * units / scales, axis=1)
        is_close = median_errors <= np.minimum(max_error + rounding_errors / 3, 0.4)
        targets, median_errors = targets[is_close], median_errors[is_close]
        row_weights = 1 / (1 + (errors[:, is_close] / (median_errors + 1e-4)) ** 2)
    ranking = np.argsort(median_errors, kind="stable")
    return list(targets[ranking[median_errors[ranking] <= _MAX_ROUNDING_ERROR]].tolist())
