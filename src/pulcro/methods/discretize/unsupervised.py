"""Unsupervised discretization: cut points from a column's own distribution."""

from fractions import Fraction
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.discretize.base import Discretizer

_MAX_ITERATIONS = 300
_RELATIVE_TOLERANCE = 1e-4  # squared shift of the centers, relative to the variance


class UnsupervisedDiscretizer(Discretizer):
    closed = "left"
    min_digits = 4
    cost = Cost(35)

    bins: Annotated[int, Field(ge=2, le=1000, description="Maximum bins per column")] = 5

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(bins=10)]


@register_method("discretize.width", approach="UnsupervisedBinning")
class EqualWidth(UnsupervisedDiscretizer):
    """Bin each numeric column into intervals of equal width (Herrera).

    Avoid it if a column is skewed or has outliers: most rows then share one bin.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [20, 25, 45, 80]})
    >>> steps.DiscretizeWidth(bins=3).fit_transform(X)["age"].to_list()
    ['(-inf, 40)', '(-inf, 40)', '[40, 60)', '[60, inf)']
    """

    def find_cuts(self, sorted_values: FloatArray, name: str, train: Table) -> FloatArray:
        # Exact decimal arithmetic puts 0.3 on the third of ten cuts from 0 to 1, not just below it.
        low, high = Fraction(str(sorted_values[0])), Fraction(str(sorted_values[-1]))
        width = (high - low) / self.bins
        return np.array([float(low + width * index) for index in range(1, self.bins)])


@register_method("discretize.frequency", approach="UnsupervisedBinning")
class EqualFrequency(UnsupervisedDiscretizer):
    """Bin each numeric column into intervals of equal frequency (Herrera).

    Equal values share a bin, so there may be fewer than `bins`. Avoid it if a column has natural
    clusters: it splits them.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"price": [4.0, 8.0, 15.0, 21.0, 24.0, 90.0]})
    >>> steps.DiscretizeFrequency(bins=2, output="means").fit_transform(X)["price"].to_list()
    [9.0, 9.0, 9.0, 45.0, 45.0, 45.0]
    """

    def find_cuts(self, sorted_values: FloatArray, name: str, train: Table) -> FloatArray:
        indices, remainder = np.divmod(np.arange(1, self.bins) * len(sorted_values), self.bins)
        quantiles = sorted_values[indices - (remainder == 0)] / 2 + sorted_values[indices] / 2
        # A cut at the minimum separates nothing, and would leave a mostly zero column with one bin.
        second_smallest = sorted_values[sorted_values.searchsorted(sorted_values[0], "right")]
        return np.asarray(np.where(quantiles > sorted_values[0], quantiles, second_smallest))


@register_method("discretize.kmeans", approach="UnsupervisedBinning")
class KMeansDiscretizer(UnsupervisedDiscretizer):
    """Bin each numeric column by one-dimensional k-means (Lloyd 1982).

    The initial centers are evenly spaced. Avoid it if a column has outliers: each takes a bin.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"price": [1, 2, 3, 4, 20, 22]})
    >>> steps.DiscretizeKmeans(bins=2).fit_transform(X)["price"].unique().sort().to_list()
    ['(-inf, 11.75)', '[11.75, inf)']
    """

    def find_cuts(self, sorted_values: FloatArray, name: str, train: Table) -> FloatArray:
        unique_values = sorted_values[np.append(True, sorted_values[1:] > sorted_values[:-1])]
        if len(unique_values) <= self.bins:
            midpoints = unique_values[:-1] / 2 + unique_values[1:] / 2
            return np.asarray(
                np.where(midpoints > unique_values[:-1], midpoints, unique_values[1:])
            )
        magnitude = max(-sorted_values[0], sorted_values[-1])
        normalized = sorted_values / magnitude - sorted_values[0] / magnitude
        centers = _fit_centers(normalized, self.bins)
        return np.asarray(
            ((centers[:-1] + centers[1:]) / 2 + sorted_values[0] / magnitude) * magnitude
        )


def _fit_centers(sorted_values: FloatArray, cluster_count: int) -> FloatArray:
    """Run Lloyd's algorithm on `sorted_values`, which start at 0, using prefix sums for speed."""
    prefix_sums = np.append(0, sorted_values.cumsum())
    tolerance = _RELATIVE_TOLERANCE * sorted_values.var()
    centers: FloatArray = (np.arange(cluster_count) + 0.5) / cluster_count * sorted_values[-1]
    bounds = np.full(cluster_count + 1, len(sorted_values))
    bounds[0] = 0
    for _ in range(_MAX_ITERATIONS):
        bounds[1:-1] = sorted_values.searchsorted((centers[:-1] + centers[1:]) / 2, "right")
        starts, stops = bounds[:-1], bounds[1:]
        if not (is_nonempty := starts < stops).all():
            starts, stops = starts[is_nonempty], stops[is_nonempty]
        new_centers = (prefix_sums[stops] - prefix_sums[starts]) / (stops - starts)
        # move empty clusters to the values farthest from their centers
        if len(new_centers) < cluster_count:
            cluster_extremes = sorted_values[np.append(starts, stops - 1)]
            farthest = np.argsort(-abs(cluster_extremes - np.tile(new_centers, 2)), kind="stable")
            centers = np.sort(
                np.append(
                    new_centers,
                    np.resize(cluster_extremes[farthest], cluster_count - len(new_centers)),
                )
            )
            continue
        shift, centers = new_centers - centers, new_centers
        if shift @ shift <= tolerance:
            break
    return centers
