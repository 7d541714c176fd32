"""Consistency-based selection: small subsets that separate the classes as well as all columns."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.table import FloatArray, Table, encode_categories
from pulcro.methods.features.base import FeatureSelector
from pulcro.methods.features.discrete import CodeArray, DiscretizedTable, compute_association
from pulcro.methods.features.info_gain import DISCRETIZATION_COST
from pulcro.methods.features.search import (
    Subset,
    SubsetCriterion,
    search_backward,
    search_exhaustively,
    search_randomly,
)
from pulcro.runtime.notices import emit_notice
lazy from pulcro.kernels.association import count_inconsistent_rows

_MAX_DISCRETE_VALUES = 5


class ConsistencyCriterion(SubsetCriterion):
    """The negated count of rows outside the majority class of the rows with equal features."""

    def __init__(self, feature_codes: CodeArray, target: CodeArray) -> None:
        # Zobrist hashing: each value gets a random 64-bit key, and a row the XOR of its keys. With
        # a million distinct rows, fewer than one subset in ten million has a collision.
        rng, all_codes = np.random.default_rng(0), [*feature_codes, target]
        keys = [rng.integers(-(2**63), 2**63, codes.max() + 1) for codes in all_codes]
        row_hashes = np.zeros(len(target), np.int64)
        for codes, key in zip(all_codes, keys, strict=True):
            row_hashes ^= key[codes]
        groups = pl.DataFrame({"key": row_hashes}).with_row_index().group_by("key")
        unique_rows = groups.agg(pl.col("index").first(), pl.len()).sort("key")
        first_rows = unique_rows["index"].to_numpy()
        self.weights = unique_rows["len"].to_numpy().astype(int)
        self.keys = np.column_stack(
            [key[codes[first_rows]] for codes, key in zip(all_codes, keys, strict=True)]
        )
        self.hash_table = np.zeros((4 << len(first_rows).bit_length(), 3), np.int64)
        self.columns = tuple(np.flatnonzero(np.ptp(feature_codes, axis=1)).tolist())
        self.row_count, self.generation = len(target), 0

    def score_subset(self, subset: Subset) -> float:
        return -self.count_inconsistent(subset, self.row_count)

    def count_inconsistent(self, subset: Subset, stop_count: int) -> int:
        self.generation += 1
        columns = np.array(subset, np.int64)
        return count_inconsistent_rows(
            self.keys, self.weights, columns, stop_count, self.hash_table, self.generation
        )


class SufficiencyCriterion(SubsetCriterion):
    """Scores 1 if a subset adds at most `max_increase` inconsistent rows, and 0 otherwise."""

    def __init__(self, consistency: ConsistencyCriterion, max_increase: int) -> None:
        self.consistency, self.columns = consistency, consistency.columns
        self.rejection_count = max_increase + 1 - int(consistency.score_subset(self.columns))

    def score_subset(self, subset: Subset) -> float:
        return float(
            self.consistency.count_inconsistent(subset, self.rejection_count) < self.rejection_count
        )


class ConsistencySelector(FeatureSelector):
    cost = Cost(1, column_exponent=0.5)  # per subset
    faster_method = "features.cfs"
    reason_template = (
        "The kept columns separate the classes: it would resolve only {:.1%} more of the rows."
    )

    tolerance: Annotated[
        float, Field(ge=0, lt=1, description="Fraction of rows that may become inconsistent")
    ] = 0.0

    @abstractmethod
    def search_subset(self, criterion: SubsetCriterion) -> Subset: ...

    def estimate_search_seconds(
        self, row_count: float, column_count: int, subset_count: float
    ) -> float:
        return DISCRETIZATION_COST.estimate_seconds(row_count, column_count) + subset_count * (
            1e-5 + self.cost.estimate_seconds(row_count, column_count)
        )

    def select_features(self, train: Table) -> tuple[FloatArray, list[int]]:
        discretized = DiscretizedTable.from_table(train, self.columns)
        feature_codes = discretized.codes.copy()
        for index in np.flatnonzero(discretized.widths <= 2):
            # MDLP is univariate, so it finds no cut in flags that matter only in interaction.
            values = train[self.columns[index]]
            if values.dtype.is_numeric() and values.n_unique() <= _MAX_DISCRETE_VALUES:
                feature_codes[index] = encode_categories(values) + 1
            elif not compute_association(
                discretized.target, feature_codes[index, None] + 1
            ).is_significant()[0]:
                feature_codes[index] = 1  # otherwise random missing values would separate rows
        consistency = ConsistencyCriterion(feature_codes, discretized.target)
        subset = self.search_subset(
            SufficiencyCriterion(consistency, int(self.tolerance * len(train)))
        )
        return consistency.compute_contributions(subset, len(feature_codes)) / len(train), list(
            subset
        )


@register_method("features.focus", approach="SubsetFilter")
class Focus(ConsistencySelector):
    """Select the smallest consistent feature subset (FOCUS, Almuallim & Dietterich 1991).

    A consistent subset separates the classes as well as all columns do. Subsets are searched by
    size, so it finds feature interactions. Avoid it with label noise, or raise `tolerance`: any
    column that happens to isolate a mislabeled row is kept.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"a": list("xxyyxxyy"), "b": list("xyxyxyxy"), "c": list("xxxxyyyy")})
    >>> steps.FeaturesFocus().fit_transform(X, X["a"] == X["b"]).columns
    ['a', 'b']
    """

    tries: Annotated[
        int, Field(ge=1, description="Subsets to try before falling back to backward elimination")
    ] = 10_000

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        subset_count = min(self.tries, 2 ** min(column_count, 40)) + column_count**2 / 2
        return self.estimate_search_seconds(row_count, column_count, subset_count)

    def search_subset(self, criterion: SubsetCriterion) -> Subset:
        if (smallest_subset := search_exhaustively(criterion, self.tries)) is not None:
            return smallest_subset
        emit_notice(
            f"{self.key} tried {self.tries:,} subsets, and then removed columns one by one. All "
            'kept columns are needed, but a smaller subset may exist: raise "tries" to search more.'
        )
        return search_backward(criterion, min_gain=0)


@register_method("features.lvf", approach="SubsetFilter")
class LasVegasFilter(RandomizedStep, ConsistencySelector):
    """Select a small consistent feature subset by random search (LVF, Liu & Setiono 1996).

    It draws ever smaller subsets that separate the classes as well as all columns do. It is the
    randomized counterpart of FOCUS, for wider tables. Avoid it with label noise, or raise
    `tolerance`.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"a": list("xxyyxxyy"), "b": list("xyxyxyxy"), "c": list("xxxxyyyy")})
    >>> steps.FeaturesLvf().fit_transform(X, X["a"] == X["b"]).columns
    ['a', 'b']
    """

    patience: Annotated[
        int | None,
        Field(
            ge=1, description="Consecutive failed draws before stopping; by default, 77 per column"
        ),
    ] = None

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        return self.estimate_search_seconds(
            row_count, column_count, 2 * (self.patience or 77 * column_count)
        )

    def search_subset(self, criterion: SubsetCriterion) -> Subset:
        return search_randomly(
            criterion, 0, self.make_rng(), self.patience or 77 * len(self.columns), True
        )
