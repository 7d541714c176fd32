"""One-way analysis of variance between groups of rows and the target."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import fdtrc

from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, IntArray, Table, to_float_array

MAX_P_VALUE = 1e-6  # small enough to test every column
_MAX_CLASSES = 20


@dataclass(frozen=True)
class Association:
    explained_fraction: float  # of the variance, adjusted so that chance gives 0
    p_value: float
    residual_variance: float


def encode_target(table: Table) -> FloatArray:
    """Return one row of scores for each labeled row: its rank from 0 to 1, or class indicators."""
    if table.task is Task.REGRESSION:
        return to_float_array(table.labels.rank())[:, None] / len(table)
    codes = table.classes[1]
    most_frequent = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_CLASSES]
    return np.asarray(codes[:, None] == most_frequent, float)


def compute_group_means(groups: IntArray, scores: FloatArray) -> FloatArray:
    """Return the mean of each column of `scores` in each group. `groups` are numbered from 0."""
    sums = np.column_stack([np.bincount(groups, column) for column in scores.T])
    return np.asarray(sums / np.maximum(np.bincount(groups), 1)[:, None])


def compute_association(
    groups: IntArray, scores: FloatArray, strata: IntArray | None = None
) -> Association:
    """Test whether the mean of `scores` differs between `groups`, which subdivide any `strata`."""
    total, total_freedom = _sum_squares(np.zeros_like(groups) if strata is None else strata, scores)
    within, within_freedom = _sum_squares(groups, scores)
    if not 0 < within_freedom < total_freedom or total < 1e-9:
        return Association(0, 1, 0)
    residual_variance, between_freedom = within / within_freedom, total_freedom - within_freedom
    f_statistic = max(total - within, 0) / between_freedom / max(residual_variance, 1e-12)
    return Association(
        1 - residual_variance / (total / total_freedom),
        float(fdtrc(between_freedom, within_freedom, f_statistic)),
        residual_variance,
    )


def _sum_squares(groups: IntArray, scores: FloatArray) -> tuple[float, int]:
    """Return the sum of squares of `scores` within `groups`, and its degrees of freedom."""
    sizes, means = np.bincount(groups), compute_group_means(groups, scores)
    sum_of_squares = np.vdot(scores, scores) - sizes @ (means**2).sum(axis=1)
    return max(float(sum_of_squares), 0), len(groups) - int(np.count_nonzero(sizes))
