"""Sparse linear regression that is robust to a few wrong cells."""

import numpy as np

from pulcro.core.table import FloatArray, IntArray, Mask

MAX_Z_SCORE = 8  # a cell with a larger robust z-score may be a scale error
_INLIER_FRACTION = 0.7  # the fraction of rows that a fit must explain
# A median error above this fraction of the target's spread is not due to rounding.
_MAX_RELATIVE_ERROR = 0.2


def compute_robust_std(values: FloatArray) -> float:
    """Estimate the standard deviation from the 10th and 90th percentiles."""
    sorted_values = np.sort(values)
    tail_size = len(values) // 10
    return float(sorted_values[-1 - tail_size] / 2.56 - sorted_values[tail_size] / 2.56) or 1.0


def mask_informative_rows(target: FloatArray, mode_count: int = 1) -> Mask:
    """Return a mask without the `mode_count` most frequent values, if those dominate `target`.

    Any column can predict a target that is mostly 0.
    """
    values, counts = np.unique(target[~np.isnan(target)], return_counts=True)
    most_frequent = np.argsort(-counts, kind="stable")[:mode_count]
    if counts[most_frequent].sum() <= 0.3 * counts.sum():
        return ~np.isnan(target)
    return ~np.isnan(target) & ~np.isin(target, values[most_frequent])


def fit_robust_linear(
    matrix: FloatArray, target: FloatArray, is_informative: Mask
) -> tuple[FloatArray, FloatArray]:
    """Return the weights that fit most informative rows, and every row's absolute error."""
    values, scales = standardize_robustly(np.column_stack([matrix, target]))
    design, y = np.column_stack([values[:, :-1], np.ones(len(target))]), values[:, -1]
    is_in_range = is_informative & (np.abs(values) <= MAX_Z_SCORE).all(axis=1)
    initial_mask = is_in_range if is_in_range.sum() >= is_informative.sum() / 2 else is_informative
    weights, errors, _ = _fit_trimmed_squares(design[initial_mask], y[initial_mask], iterations=8)
    for _ in range(2):  # refit on all inliers, which averages out rounding errors
        errors = np.abs(y - design @ weights)
        is_inlier = errors <= 4 * np.median(errors[is_informative]) + 1e-9
        weights = _solve_normal_equations(design[is_inlier], y[is_inlier])
    return weights[:-1] * scales[-1] / scales[:-1], np.abs(y - design @ weights) * scales[-1]


def select_forward(
    matrix: FloatArray, target: FloatArray, max_terms: int
) -> tuple[list[int], list[list[int]]]:
    """Select up to `max_terms` columns, each time the one that best explains the residuals.

    Return the column indices in order of selection, and the best-fitting subsets, best first.
    """
    if len(target) < 15:
        return [], []
    values, _ = standardize_robustly(np.column_stack([matrix, target]))
    values[np.abs(values) > MAX_Z_SCORE] = np.nan  # an outlier would dominate the fit
    values = values[~np.isnan(values[:, -1])]
    values, y = values[:, :-1], values[:, -1]
    candidates, candidate_columns = _build_candidates(values, include_pairs=max_terms > 1)
    is_present, zero_filled = ~np.isnan(candidates), np.nan_to_num(candidates)
    rows = np.arange(len(y))
    design, residuals = np.ones((len(y), 1)), y - y.mean()
    selected: list[int] = []
    subset_errors: dict[tuple[int, ...], float] = {}
    while len(selected) < max_terms and len(rows) >= 10 + 2 * len(selected):
        orthogonal = (
            zero_filled[rows] - design @ _solve_normal_equations(design, zero_filled[rows])
        ) * is_present[rows]
        squared_norms = (orthogonal**2).sum(axis=0)
        gains = (residuals @ orthogonal) ** 2 / (
            squared_norms * (residuals**2 @ is_present[rows]) + 1e-300
        )
        gains[(squared_norms < 1e-9) | (is_present[rows].mean(axis=0) < 0.2)] = 0
        best_index = int(gains.argmax())
        new_columns = [column for column in candidate_columns[best_index] if column not in selected]
        if not new_columns or gains[best_index] * len(rows) < (6 if len(selected) > 1 else 0):
            break
        selected += new_columns
        rows = np.flatnonzero(~np.isnan(values[:, selected]).any(axis=1))
        if len(rows) < 10 + len(selected):
            break
        design = np.column_stack([values[rows][:, selected], np.ones(len(rows))])
        _, errors, is_inlier = _fit_trimmed_squares(design, y[rows], iterations=3)
        median_error = subset_errors[tuple(selected)] = float(np.median(np.abs(errors)))
        if median_error < 1e-7:
            break
        rows, design, residuals = rows[is_inlier], design[is_inlier], errors[is_inlier]
    # Additional columns only fit rounding errors, so they barely reduce the error.
    min_error = min(subset_errors.values(), default=np.inf)
    good_subsets = [
        list(subset)
        for subset, median_error in subset_errors.items()
        if median_error <= min(_MAX_RELATIVE_ERROR, 1.5 * min_error)
    ]
    best_subsets = good_subsets[:1] + good_subsets[1:][-1:]
    if max_terms > 1 and min_error > 1e-7 and 2 <= values.shape[1] <= 300:
        best_subsets += _find_best_pair(values, y)
    return selected, best_subsets


def _find_best_pair(values: FloatArray, y: FloatArray) -> list[list[int]]:
    """Return the best-fitting pair of columns, which forward selection can miss behind a third."""
    is_present, zero_filled = (~np.isnan(values)).astype(float), np.nan_to_num(values)
    masked_y, counts = is_present * y[:, None], is_present.T @ is_present

    def compute_cross_product(left: FloatArray, right: FloatArray) -> FloatArray:
        """Return centered cross products for each column pair, over the rows that have both."""
        return np.asarray(
            (left * right).T @ is_present - (left.T @ is_present) * (right.T @ is_present) / counts
        )

    sums = zero_filled.T @ is_present
    variance, y_covariance = (
        compute_cross_product(zero_filled, zero_filled),
        compute_cross_product(zero_filled, masked_y),
    )
    covariance = zero_filled.T @ zero_filled - sums * sums.T / counts
    determinant = variance * variance.T - covariance**2
    explained = (
        y_covariance**2 * variance.T
        + y_covariance.T**2 * variance
        - 2 * y_covariance * y_covariance.T * covariance
    )
    is_valid = (counts >= 0.2 * len(y)) & (determinant > 1e-9 * variance * variance.T)
    r_squared = np.nan_to_num(
        np.where(is_valid, explained / determinant / compute_cross_product(masked_y, masked_y), 0)
    )
    return [list(divmod(int(r_squared.argmax()), len(r_squared)))] if r_squared.max() > 0.8 else []


def standardize_robustly(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the columns centered on their median and scaled by their spread, and the scales."""
    sorted_values, counts = np.sort(matrix, axis=0), (~np.isnan(matrix)).sum(axis=0)
    last_indices, columns = np.maximum(counts - 1, 0), np.arange(matrix.shape[1])

    def get_scaled_quantile(indices: IntArray) -> FloatArray:
        return np.asarray(sorted_values[indices, columns] / 2.56)

    scales = get_scaled_quantile(last_indices - last_indices // 10) - get_scaled_quantile(
        last_indices // 10
    )
    scales = np.where(
        scales > 0,
        scales,
        get_scaled_quantile(last_indices) - get_scaled_quantile(0 * last_indices),
    )
    scales = np.where(scales > 0, scales, 1)
    values = matrix / scales - sorted_values[last_indices // 2, columns] / scales
    return np.clip(values, -1e12, 1e12), scales


def _build_candidates(
    values: FloatArray, include_pairs: bool
) -> tuple[FloatArray, list[list[int]]]:
    """Return the candidate regressors, and the column indices of each.

    Highly correlated columns also form pair candidates: a start and an end date may each be
    uncorrelated with the duration.
    """
    candidate_columns = [[column] for column in range(values.shape[1])]
    if not include_pairs or len(candidate_columns) < 2:
        return values, candidate_columns
    normalized = np.nan_to_num(values).clip(-2, 2).astype(np.float32)
    normalized -= normalized.mean(axis=0)
    normalized /= np.linalg.norm(normalized, axis=0) + 1e-30
    correlations = np.abs(normalized.T @ normalized)
    np.fill_diagonal(correlations, 0)
    correlated_columns = np.flatnonzero(correlations.max(axis=1) > 0.8)
    pairs = sorted(
        {
            tuple(sorted((int(index), int(correlations[index].argmax()))))
            for index in correlated_columns
        }
    )[:200]
    contrasts = np.full((len(values), len(pairs)), np.nan)
    for pair_index, pair in enumerate(pairs):
        is_complete = ~np.isnan(values[:, pair]).any(axis=1)
        if is_complete.sum() >= 10:
            design = np.column_stack([values[is_complete, pair[0]], np.ones(is_complete.sum())])
            _, errors, is_inlier = _fit_trimmed_squares(
                design, values[is_complete, pair[1]], iterations=2
            )
            contrasts[is_complete, pair_index] = np.where(is_inlier, errors, np.nan)
    return np.hstack([values, contrasts]), candidate_columns + [list(pair) for pair in pairs]


def _fit_trimmed_squares(
    design: FloatArray, y: FloatArray, iterations: int
) -> tuple[FloatArray, FloatArray, Mask]:
    """Fit by least trimmed squares, and return the weights, the errors and the inlier mask."""
    errors = y - design @ _solve_normal_equations(design, y)
    cutoff_index = int(_INLIER_FRACTION * (len(y) - 1))
    for _ in range(iterations):
        inlier_rows = np.argpartition(np.abs(errors), cutoff_index)[: cutoff_index + 1]
        weights = _solve_normal_equations(design[inlier_rows], y[inlier_rows])
        errors = y - design @ weights
    limit = np.partition(np.abs(errors), cutoff_index)[cutoff_index]
    return weights, errors, np.abs(errors) <= 3 * limit


def _solve_normal_equations(design: FloatArray, y: FloatArray) -> FloatArray:
    """Solve least squares, with a small ridge penalty for collinear columns."""
    gram = design.T @ design
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.diagonal() + 1e-12
    return np.asarray(np.linalg.solve(gram, design.T @ y))
