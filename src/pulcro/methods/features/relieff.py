"""ReliefF and RReliefF: feature scores from differences between nearest neighbors."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.core.columns import ColumnKind, Task
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.methods.features.base import FeatureRanker
from pulcro.methods.features.design_matrix import encode_target
from pulcro.methods.features.discrete import DiscretizedTable, safe_divide
from pulcro.neighbors.search import make_points
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.relief import add_differences, find_nearest
lazy from pulcro.kernels.simd import LANE_COUNT, allocate_blocks
lazy from pulcro.kernels.top_k import NO_NEIGHBOR, make_neighbor_lists

_Z_CRITICAL = 1.645  # one-sided 5% critical value of the standard normal distribution


@register_method("features.relieff", approach="Filter")
class ReliefF(RandomizedStep, FeatureRanker):
    """Rank features by how they differ between neighbors with different targets (Kononenko 1994).

    This is ReliefF, or RReliefF for a numeric target (Robnik-Šikonja & Kononenko 1997). It detects
    feature interactions. Avoid it for removing redundant columns, among hundreds of noise columns,
    and for ranking categorical columns against numeric ones, which it favors.

    >>> import numpy as np
    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), list("abcd"))
    >>> steps.FeaturesRelieff(top=2).fit_transform(X, X["a"] * X["c"] > 0).columns
    ['a', 'c']
    """

    cost = Cost(0.15)  # per sampled row
    faster_method = "features.info_gain"
    reason_template = "Between similar rows, it barely changes with the target: a weight of {:.3f}."

    k: Annotated[int, Field(ge=1, le=1000, description="Neighbors per class")] = 10
    sample: Annotated[
        int, Field(ge=1, description="Query rows to sample; neighbors come from all rows")
    ] = 5000

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"sample": min(self.sample, 1000)})

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return min(row_count, self.sample) * self.cost.estimate_seconds(row_count, column_count + 4)

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        query_rows = np.arange(len(train))
        if len(query_rows) > self.sample:
            query_rows = np.sort(self.make_rng().choice(query_rows, self.sample, replace=False))
        relief = ReliefAccumulator(*_encode_features(train, self.columns), query_rows, self.k)
        if train.task is Task.CLASSIFICATION:
            relief.accumulate_classification(train.classes[1])
        else:
            relief.accumulate_regression(encode_target(train)[:, 0])
        scores = relief.sums.mean(axis=0)
        lower_bounds = scores - _Z_CRITICAL * relief.sums.std(axis=0) / np.sqrt(len(query_rows))
        # Neighbors of another class are farther away, so even noise columns score above 0.
        noise_score = scores[scores > 0].sum() / max(int((scores > 0).sum()), 1) / 2
        # Neighbors rarely differ in a categorical column, which then scores 0 even if informative.
        is_significant_alone = DiscretizedTable.from_table(
            train, self.columns
        ).target_association.is_significant()
        return scores, (lower_bounds > noise_score + 1e-12) | is_significant_alone


def _encode_features(train: Table, names: tuple[str, ...]) -> tuple[FloatArray, FloatArray]:
    """Return the min-max scaled values and codes, and each column's missing-value distance."""
    matrix, missing_distances = np.empty((len(train), len(names))), np.zeros(len(names))
    for index, name in enumerate(names):
        column = make_points(train, [name])
        if train.columns[name].kind is ColumnKind.NUMBER:
            matrix[:, index] = values = column.numbers[:, 0]
            if not train[name].has_nulls():
                continue
            observed_values = np.sort(values[~np.isnan(values)])
            pairwise_total = (
                2 * observed_values @ np.arange(1 - len(observed_values), len(observed_values), 2)
            )
        else:
            category_codes = column.codes[:, 0]
            matrix[:, index] = np.where(category_codes < 0, np.nan, category_codes)
            sizes = np.bincount(category_codes[category_codes >= 0])
            pairwise_total = sizes.sum() ** 2 - sizes @ sizes
        # Use the mean pairwise distance. A larger one would keep incomplete rows from being
        # neighbors.
        missing_distances[index] = pairwise_total / max(
            train[name].count() * (train[name].count() - 1), 1
        )
        if missing_distances[index] <= 0:
            matrix[:, index] = missing_distances[index] = 0
    return matrix, missing_distances


class ReliefAccumulator:
    """Accumulates each query row's weighted differences from its neighbors, per column."""

    def __init__(
        self, matrix: FloatArray, missing_distances: FloatArray, query_rows: IntArray, k: int
    ) -> None:
        self.matrix, self.missing_distances, self.k = matrix, missing_distances, k
        self.query_rows, self.queries = query_rows, matrix[query_rows]
        self.sums = np.zeros(self.queries.shape)

    def accumulate_classification(self, classes: IntArray) -> None:
        sizes, query_classes = np.bincount(classes), classes[self.query_rows]
        for label in np.flatnonzero(sizes):
            neighbor_indices = self._find_neighbors(np.flatnonzero(classes == label))
            class_weights = np.where(
                query_classes == label,
                -1,
                sizes[label] / (len(classes) - sizes[query_classes]).clip(1),
            )
            is_found = neighbor_indices >= 0
            self._add_differences(
                neighbor_indices,
                is_found * safe_divide(class_weights, is_found.sum(axis=1, dtype=float))[:, None],
            )

    def accumulate_regression(self, target: FloatArray) -> None:
        neighbor_indices = self._find_neighbors(np.arange(len(target)))[:, : len(target) - 1]
        differences = np.abs(target[neighbor_indices] - target[self.query_rows, None]) / (
            np.ptp(target) or 1
        )
        if differences.size and 0 < (mean := differences.mean()) < 1:
            self._add_differences(
                neighbor_indices,
                (differences / mean - (1 - differences) / (1 - mean)) / neighbor_indices.shape[1],
            )

    def _find_neighbors(self, candidates: IntArray) -> IntArray:
        """Return each query row's nearest other rows among `candidates`, padded with -1."""
        block_count = -(-len(candidates) // LANE_COUNT)
        candidate_blocks = allocate_blocks((block_count, len(self.missing_distances)), np.float64)
        candidate_blocks[:] = self.matrix[
            np.resize(candidates, (block_count, LANE_COUNT))
        ].transpose(0, 2, 1)
        positions = np.full(len(self.matrix), -1)
        positions[candidates] = np.arange(len(candidates))
        self_positions = positions[self.query_rows]
        rows, distances = make_neighbor_lists(len(self.query_rows), self.k)

        def search_chunk(start: int, stop: int) -> None:
            find_nearest(
                candidate_blocks,
                len(candidates),
                self.missing_distances,
                self.queries[start:stop],
                self_positions[start:],
                rows[start:],
                distances[start:],
            )

        map_chunks(search_chunk, len(self.query_rows), cost=candidate_blocks.size / 4)
        return np.where(rows == NO_NEIGHBOR, -1, candidates.take(rows, mode="clip"))

    def _add_differences(self, indices: IntArray, weights: FloatArray) -> None:
        add_differences(
            self.matrix,
            self.missing_distances,
            self.queries,
            np.ascontiguousarray(indices),
            weights,
            self.sums,
        )
