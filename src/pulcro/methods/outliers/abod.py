from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.costs import NEIGHBOR_SEARCH_COST, Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.outliers.base import (
    IqrMultiplier,
    RangeScaling,
    ThresholdDetector,
    clip_to_finite,
)
from pulcro.methods.outliers.fences import compute_tukey_fences
from pulcro.neighbors import search
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.abod import compute_angle_variances

_PAIR_COST = Cost(0.5)  # per pair of neighbors


@register_method("outliers.abod", approach="HighDimensional")
class AngleBasedDetector(ThresholdDetector):
    """Drop outliers by angle-based outlier detection (fast ABOD, Kriegel 2008).

    An outlier's neighbors all lie far away in one direction. The score is the negative base-10
    logarithm of the weighted variance of the angles between pairs of neighbors. Avoid it on purely
    categorical tables, where few angles are possible.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "root"] = 90
    >>> steps.OutliersAbod().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    needs_complete_rows = True
    cost = NEIGHBOR_SEARCH_COST
    faster_method = "outliers.isolation_forest"
    score_description = "Its nearest rows are all far away, in one direction."

    k: Annotated[int, Field(ge=3, le=1000, description="Number of neighbors")] = 10
    reach: IqrMultiplier = 1.5
    scale: RangeScaling = True

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return super().estimate_seconds(
            row_count, column_count
        ) + self.k**2 / 2 * _PAIR_COST.estimate_seconds(row_count, column_count)

    def get_skip_limit(self) -> int:
        return self.k

    def score_rows(self, train: Table) -> FloatArray:
        points = search.make_points(train, self.columns, self.scale)
        # angles to duplicates are undefined
        unique_rows, inverse = search.find_unique_rows(points)
        scores = clip_to_finite(
            -np.log10(compute_abod_factors(points.take(unique_rows), self.k).clip(1e-300, 1e300))
        )
        has_many_duplicates = np.bincount(inverse) > self.k
        scores[has_many_duplicates] = np.minimum(scores[has_many_duplicates], np.median(scores))
        return scores[inverse]

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return compute_tukey_fences(scores, self.reach)[1]


def compute_abod_factors(points: search.Points, k: int) -> FloatArray:
    neighbor_indices, distances = search.find_neighbors(points, k)
    matrix, variances = points.to_matrix(), np.empty(len(points))
    process_chunk = partial(
        compute_angle_variances,
        matrix,
        points.numbers.shape[1],
        neighbor_indices,
        distances,
        variances,
    )
    map_chunks(process_chunk, len(points), cost=k * k * (matrix.shape[1] + 4) / 2)
    return variances
