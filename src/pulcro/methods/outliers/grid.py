from functools import reduce
from itertools import combinations
from math import comb
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import ColumnKind
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories
from pulcro.errors import format_names
from pulcro.methods.outliers.base import ThresholdDetector

_MAX_BINS = 16  # per column; the rarest categories share the last bin
_Z_THRESHOLD = 3.0  # standard deviations
_SUBSPACE_COST = Cost(5, column_exponent=0)


@register_method("outliers.grid_subspace", approach="HighDimensional")
class GridSubspace(ThresholdDetector, RandomizedStep):
    """Drop rows with a rare combination of common values (Aggarwal & Yu 2001).

    Columns are split into equal-frequency bins. A row's score is the number of standard deviations
    by which its sparsest grid cell falls below the expected count. It accepts missing values. Avoid
    it for univariate extremes, which binning hides, and under about 200 rows, where no cell is
    sparse enough.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X[0, "stem_inches"] = 9  # as the shortest have, but this stem is 44.5 cm
    >>> kept = steps.OutliersGridSubspace().fit_resample(X, y)[0]
    >>> kept.row(0) == X.row(1)
    True
    """

    cost = Cost(40)
    faster_method = "outliers.isolation_forest"

    ranges: Annotated[int, Field(ge=2, le=_MAX_BINS, description="Bins per numeric column")] = 4
    dimensions: Annotated[int, Field(ge=2, le=4, description="Columns in each subspace")] = 2
    subspaces: Annotated[
        int, Field(ge=1, le=100_000, description="Maximum number of subspaces to sample")
    ] = 1000
    filled: Annotated[
        float,
        Field(
            ge=0, le=1, description="Maximum ratio of observed to expected rows in a sparse cell"
        ),
    ] = 0.05

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        subspace_count = min(comb(column_count, self.dimensions), self.subspaces)
        return super().estimate_seconds(
            row_count, column_count
        ) + subspace_count * _SUBSPACE_COST.estimate_seconds(row_count, column_count)

    def get_skip_limit(self) -> int:
        return int(self.ranges**self.dimensions)

    def score_rows(self, train: Table) -> FloatArray:
        return self._get_sparsest_cells(train)[0].copy()

    def suggest_threshold(self, train: Table, scores: FloatArray) -> float:
        return _Z_THRESHOLD

    def describe_scores(self, train: Table, rows: IntArray) -> pl.Series:
        _, subspace_indices, subspaces = self._get_sparsest_cells(train)
        descriptions = [
            f"Few rows combine such values of {format_names([self.columns[n] for n in subspace])}."
            for subspace in subspaces
        ]
        return pl.Series([*descriptions, "No combination of its values is rare."]).gather(
            subspace_indices[rows]
        )

    def _get_sparsest_cells(
        self, train: Table
    ) -> tuple[FloatArray, IntArray, list[tuple[int, ...]]]:
        """Return each row's maximum score, the index of the subspace with it, and the subspaces."""

        def compute_scores() -> tuple[FloatArray, IntArray, list[tuple[int, ...]]]:
            bins = [self._assign_bins(train, name) for name in self.columns]
            sizes = [int(column.max(initial=0)) + 1 for column in bins]
            subspaces = self._select_subspaces([n for n, size in enumerate(sizes) if size > 2])
            scores, subspace_indices = np.zeros(len(train)), np.full(len(train), len(subspaces))
            for index, subspace in enumerate(subspaces):
                cells = bins[subspace[0]]
                for column in subspace[1:]:
                    cells = cells * sizes[column] + bins[column]
                shape = [sizes[column] for column in subspace]
                counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
                cell_scores = compute_sparsity_scores(counts, self.filled).take(cells)
                rows = np.flatnonzero(cell_scores > scores)
                scores[rows], subspace_indices[rows] = cell_scores[rows], index
            return scores, subspace_indices, subspaces

        grid = self.ranges, self.dimensions, self.subspaces, self.filled, self.seed
        return train.get_cached((self.key, self.columns, grid), compute_scores)

    def _assign_bins(self, train: Table, name: str) -> IntArray:
        """Return each row's bin, from 1, or 0 for a missing value. Equal values share a bin."""
        values = train[name]
        if train.columns[name].kind is ColumnKind.NUMBER:
            mid_ranks = (values.rank("average") - 0.5) * self.ranges / max(values.count(), 1)
            return encode_categories(mid_ranks.cast(pl.Int64)) + 1
        category_codes = encode_categories(values)
        ranks = np.argsort(
            np.argsort(-np.bincount(category_codes[category_codes >= 0]), kind="stable")
        )
        return np.asarray(np.append(np.minimum(ranks + 1, _MAX_BINS), 0)[category_codes])

    def _select_subspaces(self, columns: list[int]) -> list[tuple[int, ...]]:
        if comb(len(columns), self.dimensions) <= self.subspaces:
            return list(combinations(columns, self.dimensions))
        rng, candidates = self.make_rng(), np.array(columns)
        samples = (
            rng.choice(candidates, self.dimensions, replace=False) for _ in range(self.subspaces)
        )
        return sorted({tuple(sorted(subspace.tolist())) for subspace in samples})


def compute_sparsity_scores(counts: IntArray, max_fill_ratio: float) -> FloatArray:
    """Return each cell's negated sparsity coefficient. Index 0 of an axis is missing, and scores 0.

    A cell's expected fraction is the product of the observed marginals, since ties and categories
    make bins unequal. Correlated columns leave many cells far below expectation that still hold
    hundreds of valid rows. A cell with several rows therefore scores only if it holds at most
    `max_fill_ratio` of its expected count.
    """
    observed_index, axes = (slice(1, None),) * counts.ndim, set(range(counts.ndim))
    observed_counts, result = counts[observed_index], np.zeros(counts.shape)
    total = max(observed_counts.sum().item(), 1)
    margins = [
        observed_counts.sum(axis=tuple(axes - {axis})) / total for axis in range(counts.ndim)
    ]
    expected_fractions = reduce(np.multiply.outer, margins)
    deviations = np.sqrt(total * expected_fractions * (1 - expected_fractions))
    is_sparse = (observed_counts <= np.maximum(max_fill_ratio * total * expected_fractions, 1)) & (
        deviations > 0
    )
    np.divide(
        total * expected_fractions - observed_counts,
        deviations,
        out=result[observed_index],
        where=is_sparse,
    )
    return result
