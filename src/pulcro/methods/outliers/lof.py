from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.costs import NeighborSearchCost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.methods.outliers.base import IqrMultiplier, OutlierStep, RangeScaling
from pulcro.methods.outliers.fences import compute_tukey_fences
from pulcro.neighbors import search


@register_method("outliers.lof", approach="Density")
class LocalOutlierFactor(OutlierStep):
    """Drop rows whose local outlier factor is beyond Tukey's fences (Breunig 2000; Tukey 1977).

    The factor compares a row's local density with that of its neighbors, ties included. The fences
    flag about 7% of a clean table, so avoid it if rare rows matter.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "root"] = 90
    >>> steps.OutliersLof().fit_resample(X, y)[0]["root"].max() < 30
    True
    """

    needs_complete_rows = True
    cost = NeighborSearchCost(2)
    faster_method = "outliers.isolation_forest"
    fence_tolerance = 1e-9  # the fences collapse if most scores are equal

    k: Annotated[int, Field(ge=1, le=1000, description="Number of neighbors")] = 10
    reach: IqrMultiplier = 1.5
    scale: RangeScaling = True
    distinct: Annotated[
        bool, Field(description="Score duplicate rows once, which keeps every score finite")
    ] = True

    def score_rows(self, train: Table) -> FloatArray:
        points = search.make_points(train, self.columns, self.scale)
        if not self.distinct:
            return compute_lof(points, self.k)
        unique_rows, inverse = search.find_unique_rows(points)
        points = points.take(unique_rows)  # frees the original before the search
        factors = compute_lof(points, self.k)
        # A row with at least k duplicates is in a dense cluster.
        factors[np.bincount(inverse) > self.k] = 1.0
        return np.nan_to_num(factors)[inverse]

    def get_skip_limit(self) -> int:
        return self.k

    def compute_fences(self, train: Table, scores: FloatArray) -> tuple[float, float]:
        return compute_tukey_fences(scores, self.reach)

    def explain_drops(
        self, train: Table, rows: IntArray, scores: FloatArray, *fences: float
    ) -> pl.Series:
        return (
            "Its local outlier factor, "
            + pl.Series(scores).round(2).cast(pl.String)
            + ", is outside the usual {:.3f} to {:.3f}.".format(*fences)
        )


def compute_lof(points: search.Points, k: int) -> FloatArray:
    k = min(k, len(points) - 1)
    if k < 1:
        return np.ones(len(points))
    starts, neighbor_indices, distances = search.find_neighborhoods(points, k)

    def average_neighborhoods(values: FloatArray) -> FloatArray:
        return np.asarray(np.add.reduceat(values, starts[:-1]) / np.diff(starts))

    k_distance = distances[starts[1:] - 1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        density = 1 / average_neighborhoods(np.maximum(k_distance[neighbor_indices], distances))
        factors = average_neighborhoods(density[neighbor_indices]) / density
    return np.where(np.isnan(factors), 1.0, factors)  # NaN means over k duplicates
