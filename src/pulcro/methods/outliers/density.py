"""DBSCAN and OPTICS. Both score a row by the smallest radius at which it is not noise."""

from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.costs import NEIGHBOR_SEARCH_COST, Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import StratifiedStep
from pulcro.core.table import FloatArray, Table
from pulcro.methods.outliers.base import (
    IqrMultiplier,
    RangeScaling,
    ThresholdDetector,
    clip_to_finite,
)
from pulcro.methods.outliers.fences import compute_distance_fence, find_knee
from pulcro.neighbors import search
lazy from pulcro.kernels.optics import compute_reachabilities


class DensityDetector(ThresholdDetector):
    needs_complete_rows = True
    score_description = "It is far from any dense cluster of rows."

    threshold: Annotated[
        float | None, Field(ge=0, description="The radius eps; by default, estimated from the data")
    ] = None
    min_points: Annotated[
        int, Field(ge=2, le=1000, description="Rows within eps of a core point, itself included")
    ] = 5
    scale: RangeScaling = True

    def get_skip_limit(self) -> int:
        return self.min_points


@register_method("outliers.dbscan", approach="Density")
class Dbscan(DensityDetector):
    """Drop the rows that DBSCAN labels as noise (Ester 1996).

    A noise row is neither a core point nor within the radius of one. The default radius is the knee
    of the sorted core distances. Avoid it if clusters differ greatly in density: one radius applies
    to the whole table.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "root"] = 90
    >>> steps.OutliersDbscan().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    cost = NEIGHBOR_SEARCH_COST
    faster_method = "outliers.isolation_forest"

    def score_rows(self, train: Table) -> FloatArray:
        return self._get_radii(train)[1].copy()

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return find_knee(self._get_radii(train)[0])

    def _get_radii(self, train: Table) -> tuple[FloatArray, FloatArray]:
        """Return each row's core distance, and the smallest radius at which it is not noise."""

        def compute_radii() -> tuple[FloatArray, FloatArray]:
            points = search.make_points(train, self.columns, self.scale)
            neighbor_indices, distances = search.find_neighbors(points, self.min_points - 1)
            core_distances = distances.max(axis=1, initial=0)
            # More distant rows reach it only at a radius where it is already a core point.
            reachability = np.maximum(core_distances[neighbor_indices], distances)
            radii = np.minimum(core_distances, reachability.min(axis=1, initial=np.inf))
            return clip_to_finite(core_distances), clip_to_finite(radii)

        return train.get_cached(
            (self.key, self.columns, self.scale, self.min_points), compute_radii
        )


@register_method("outliers.optics", approach="Density")
class Optics(DensityDetector, StratifiedStep):
    """Drop rows with a large OPTICS reachability distance (Ankerst 1999).

    The score is the smaller of the reachability and core distances, so that the first row of a
    cluster is not flagged for the jump to it. Avoid it on large tables, where outliers.dbscan finds
    nearly the same rows much faster.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "root"] = 90
    >>> steps.OutliersOptics().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    cost = Cost(0.08, row_exponent=2)
    faster_method = "outliers.dbscan"

    reach: IqrMultiplier = 2.0

    def score_rows(self, train: Table) -> FloatArray:
        points = search.make_points(train, self.columns, self.scale)
        core_distances = search.find_neighbors(points, self.min_points - 1)[1].max(
            axis=1, initial=0
        )
        return clip_to_finite(
            np.minimum(
                compute_reachabilities(points.numbers, points.codes, core_distances), core_distances
            )
        )

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return compute_distance_fence(scores, self.reach)
