from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.costs import Cost, NeighborSearchCost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.outliers.base import (
    IqrMultiplier,
    RangeScaling,
    ThresholdDetector,
    clip_to_finite,
)
from pulcro.methods.outliers.fences import compute_distance_fence
from pulcro.neighbors import search
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.subspaces import SharedNeighbors

_OVERLAP_COST = Cost(6, column_exponent=0)  # multiplied by k squared


@register_method("outliers.sod", approach="HighDimensional")
class SubspaceOutlierDegree(ThresholdDetector):
    """Drop outliers by subspace outlier degree (SOD, Kriegel 2009).

    An outlier deviates in the columns where its reference rows have low variance. Its reference
    rows are those that share the most neighbors with it. Avoid it on tables of two or three
    columns, which have no useful subspaces.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "root"] = 90
    >>> steps.OutliersSod().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    needs_complete_rows = True
    cost = NeighborSearchCost(2.5)
    faster_method = "outliers.isolation_forest"
    score_description = "It deviates from similar rows in the columns where they agree."

    k: Annotated[
        int, Field(ge=3, le=1000, description="Number of neighbors, including the row itself")
    ] = 20
    references: Annotated[
        int, Field(ge=2, le=1000, description="Reference rows, chosen by shared neighbors")
    ] = 10
    alpha: Annotated[
        float,
        Field(
            gt=0, le=1, description="A column is relevant below this fraction of the mean variance"
        ),
    ] = 0.8
    reach: IqrMultiplier = 3.0
    scale: RangeScaling = True

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return super().estimate_seconds(
            row_count, column_count
        ) + self.k**2 * _OVERLAP_COST.estimate_seconds(row_count, column_count)

    def get_skip_limit(self) -> int:
        return self.k

    def score_rows(self, train: Table) -> FloatArray:
        points = search.make_points(train, self.columns, self.scale)
        # duplicates would fill each other's neighbor lists
        unique_rows, inverse = search.find_unique_rows(points)
        degrees = self._compute_degrees(points.take(unique_rows))
        degrees[np.bincount(inverse) > self.references] = 0.0  # it equals its reference rows
        return clip_to_finite(degrees)[inverse]

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return compute_distance_fence(scores, self.reach)

    def _compute_degrees(self, points: search.Points) -> FloatArray:
        neighbor_indices = search.find_neighbors(points, self.k - 1)[0]
        shared_neighbors = SharedNeighbors.from_neighbor_lists(
            np.column_stack([np.arange(len(points)), neighbor_indices])
        )
        matrix, numeric_count = points.to_matrix(), points.numbers.shape[1]

        score_chunk = partial(
            shared_neighbors.compute_degrees, matrix, numeric_count, self.references, self.alpha
        )
        cost = 8 * self.k**2 + self.references**2 * matrix.shape[1]
        return np.concatenate(map_chunks(score_chunk, len(points), cost))
