"""The stability of k-means under resampling, as evidence for steps without a target.

Two clusterings are fitted on disjoint halves of some rows, and both label other rows. Stability is
the adjusted Rand index of the two labelings. Unlike an internal index such as the silhouette, it
is computed on rows that no step can drop.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

from pulcro.core.columns import NUMBERS
from pulcro.core.steps import Step
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.recipe.runner import PipelineState, StepResult
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.workers import map_parallel
lazy from pulcro.kernels.pso import fit_kmeans

CLUSTER_COUNTS = range(2, 9)  # the true count is unknown, so stability is averaged over these
MIN_ROWS = 90
MAX_FITTING_ROWS, MAX_SCORING_ROWS = 1500, 750
MIN_GAIN = 0.03  # a smaller difference can come from the seeds of k-means alone
_MAX_DIMENSIONS = 30  # the centroids of eight clusters span far fewer
_MAX_COORDINATE = 1e100
_RESTART_COUNT, _MAX_ITERATIONS = 3, 30


def split_scoring_rows(table: Table, seed: int) -> PipelineState:
    """Return a sample to fit and select steps on, with other rows held out to score them."""
    rows = np.random.default_rng([seed, 3]).permutation(len(table))
    scoring_count = min(len(rows) // 3, MAX_SCORING_ROWS)
    fitting_rows, scoring_rows = rows[scoring_count:][:MAX_FITTING_ROWS], rows[:scoring_count]
    return PipelineState.from_split(
        table.take(np.sort(fitting_rows)), table.take(np.sort(scoring_rows)), seed
    )


def refit_steps(state: PipelineState, steps: Iterable[Step]) -> PipelineState:
    with collect_notices():  # discard notices: the final run emits them
        return state.run_steps(step.make_search_variant() for step in steps)


def list_effective_steps(results: Iterable[StepResult]) -> list[Step]:
    """Return the steps that changed something. Refitting the others would only take time."""
    return [result.step for result in results if len(result.log)]


@dataclass(frozen=True)
class Points:
    """The coordinates of the rows that clusters are fitted on, and of the rows that they label."""

    train: FloatArray
    test: FloatArray

    @classmethod
    def from_matrices(cls, train: FloatArray, test: FloatArray) -> Self:
        """Center the columns, with 0 for a missing value, and keep the leading components."""
        train, test = (x.clip(-_MAX_COORDINATE, _MAX_COORDINATE) for x in (train, test))
        means = np.nansum(train, axis=0) / np.isfinite(train).sum(axis=0).clip(1)
        train, test = np.nan_to_num(train - means), np.nan_to_num(test - means)
        if train.shape[1] > _MAX_DIMENSIONS:
            axes = randomized_svd(train, _MAX_DIMENSIONS, n_iter=3, random_state=0)[2].T
            train, test = train @ axes, test @ axes
        return cls(np.ascontiguousarray(train), test)

    @classmethod
    def from_state(cls, state: PipelineState) -> Self:
        names = list_coordinates(state.train)
        return cls.from_matrices(state.train.to_matrix(names), state.held_out.to_matrix(names))

    def measure_stability(self, resample_count: int, seed: Sequence[int]) -> FloatArray:
        """Return the stability for each resample (rows) and each of `CLUSTER_COUNTS` (columns)."""

        def compare_halves(resample_index: int) -> list[float]:
            rng = np.random.default_rng([*seed, resample_index])
            halves = np.array_split(rng.permutation(self.train), 2)
            return [
                compute_adjusted_rand_index(
                    *(assign_clusters(self.test, fit_centroids(x, count, rng)) for x in halves)
                )
                for count in CLUSTER_COUNTS
            ]

        if not self.train.shape[1] or len(self.train) < 2:
            return np.zeros((resample_count, len(CLUSTER_COUNTS)))
        return np.array(map_parallel(compare_halves, range(resample_count)))


def list_coordinates(table: Table) -> list[str]:
    """Return the numeric features, without the kept ones, which no step has scaled."""
    return [name for name in table.get_feature_names(NUMBERS) if not table.columns[name].keep]


def fit_centroids(points: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Return the `count` centroids with the least inertia of a few runs of k-means."""
    runs = np.zeros((_RESTART_COUNT, count, points.shape[1]))
    buffers = np.empty((2, count, points.shape[1])), np.empty(len(points))
    for centroids in runs:
        fit_kmeans(points, rng.random(count), _MAX_ITERATIONS, centroids, *buffers)
    inertias = [_compute_distances(points, centroids).min(axis=1).sum() for centroids in runs]
    return np.asarray(runs[np.argmin(inertias)])


def assign_clusters(points: FloatArray, centroids: FloatArray) -> IntArray:
    return np.asarray(_compute_distances(points, centroids).argmin(axis=1))


def _compute_distances(points: FloatArray, centroids: FloatArray) -> FloatArray:
    """Return the squared distances to `centroids`, less each point's squared norm."""
    return np.asarray((centroids**2).sum(axis=1) - 2 * points @ centroids.T)


def compute_adjusted_rand_index(first_labels: IntArray, second_labels: IntArray) -> float:
    """Return the adjusted Rand index, but 0 if both labelings have a single cluster.

    scikit-learn returns 1 then, which would reward a clustering that isolates one outlier.

    >>> compute_adjusted_rand_index(np.array([0, 0, 1, 1]), np.array([1, 1, 0, 0]))
    1.0
    """

    def count_pairs(labels: IntArray) -> int:
        sizes = np.bincount(labels)
        return int(sizes @ (sizes - 1))

    first_count, second_count = count_pairs(first_labels), count_pairs(second_labels)
    shared_count = count_pairs(first_labels * (second_labels.max() + 1) + second_labels)
    expected_count = first_count * second_count / (len(first_labels) * (len(first_labels) - 1))
    max_excess = (first_count + second_count) / 2 - expected_count
    return (shared_count - expected_count) / max_excess if max_excess else 0.0


def compute_gain_interval(gains: FloatArray) -> tuple[float, float]:
    """Return the likely range of the mean of `gains`, which come from paired resamples."""
    # Three standard errors, since the resamples share their rows.
    half_width = max(3 * float(gains.std(ddof=1)) / len(gains) ** 0.5, MIN_GAIN)
    return float(gains.mean()) - half_width, float(gains.mean()) + half_width
