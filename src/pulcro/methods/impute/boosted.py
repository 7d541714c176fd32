"""Boosted trees that correct an encoded feature's linear imputation, and their training set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import isfinite
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.model_based import LinearGroup
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.boosting import add_leaf_values, find_bins, fit_trees

ByteArray = NDArray[np.uint8]

MAX_DEPTH = 8
MAX_TREES = 1000
MAX_BOOSTED_FEATURES = 8  # per column; its rarer categories keep their linear imputation
_EDGE_COUNT = 63  # per encoded feature
_MAX_MASK_ROUNDS = 16  # each round masks its fraction of every row's cells
# trees fit step functions better from a shrunken linear prediction
_INITIAL_LINEAR_WEIGHT = 0.75
_TOTAL_LEARNING_RATE = 9.0  # the learning rate times the number of trees
_MAX_LEARNING_RATE = 0.4


@dataclass(frozen=True)
class FeatureBinner:
    """The bin edges of each encoded feature."""

    edges: str

    def __post_init__(self) -> None:
        if not self.width:
            raise ValueError("a model's trees have no bins")

    @cached_property
    def _edges(self) -> FloatArray:
        return decode_array(self.edges, "<f2").reshape(-1, _EDGE_COUNT).astype(float)

    @property
    def width(self) -> int:
        return len(self._edges)

    @classmethod
    def fit(cls, X_complete: FloatArray) -> Self:
        """Fit edges at even quantiles, in the tails, and evenly over the distinct values."""
        quantiles = np.r_[0.005, 0.01, np.linspace(0, 1, 35)[1:-1], 0.99, 0.995]
        uniform_positions = np.linspace(0, 1, _EDGE_COUNT - len(quantiles) + 2)[1:-1]
        edges = []
        for cells in np.sort(X_complete.T):
            unique_values = np.unique(cells)
            indices = np.r_[
                unique_values.searchsorted(cells[(quantiles * len(cells)).astype(int)]),
                (uniform_positions * len(unique_values)).astype(int),
            ]
            edges.append(
                np.sort(unique_values[indices] + unique_values.take(indices + 1, mode="clip")) / 2
            )
        return cls(encode_array(np.clip(edges, -6e4, 6e4), "<f2"))

    def transform(self, X_complete: FloatArray) -> ByteArray:
        bins = np.empty(X_complete.shape, np.uint8)
        find_bins(X_complete, self._edges, bins)
        return bins


@dataclass(frozen=True)
class BlendModel:
    """One encoded feature's prediction: a constant, a weighted linear prediction and any trees."""

    constant: float
    linear_weight: Annotated[float, stored_as("linear")]
    depth: int = 0
    split_features: Annotated[str, stored_as("slots")] = ""
    thresholds: Annotated[str, stored_as("cuts")] = ""
    leaves: str = ""

    def __post_init__(self) -> None:
        if not (isfinite(self.constant + self.linear_weight) and 0 <= self.depth <= MAX_DEPTH):
            raise ValueError("a blend's weights or depth are invalid")
        split_features, thresholds, leaves = self._trees
        if not len(split_features) == len(thresholds) == len(leaves) <= MAX_TREES:
            raise ValueError("a model's trees are incomplete")

    @cached_property
    def _trees(self) -> tuple[ByteArray, ByteArray, NDArray[np.float32]]:
        shape = -1, 1 << self.depth
        split_features, thresholds = (
            decode_array(text, "u1").reshape(shape)
            for text in (self.split_features, self.thresholds)
        )
        return (
            split_features,
            thresholds,
            decode_array(self.leaves, "<f2").astype(np.float32).reshape(shape),
        )

    @cached_property
    def required_width(self) -> int:
        """The number of encoded features that a row needs for these trees to read it."""
        split_features = self._trees[0]
        return int(split_features.max()) + 1 if split_features.size else 0

    def predict(self, linear_predictions: FloatArray, bins: ByteArray | None) -> FloatArray:
        sums = self.constant + self.linear_weight * linear_predictions
        if self.required_width and bins is not None:
            add_leaf_values(bins, *self._trees, sums)
        return sums

    def mix_with(self, weight: float, linear_blend: BlendModel) -> Self:
        """Return this model times `weight`, plus `linear_blend`, which has no trees."""
        return replace(
            self,
            constant=weight * self.constant + linear_blend.constant,
            linear_weight=weight * self.linear_weight + linear_blend.linear_weight,
            leaves=encode_array(weight * self._trees[2], "<f2"),
        )


class MaskedTrainingSet:
    """For every observed cell of the columns `names`, its row as imputed without that cell.

    A row's other missing values must also be imputed without the cell, or they would leak it. So
    each round masks a few cells of every row and imputes the row again.
    """

    def __init__(
        self, group: LinearGroup, X: FloatArray, names: Sequence[str], rng: np.random.Generator
    ) -> None:
        self.group, self.X = group, X
        round_count = min(len(names), _MAX_MASK_ROUNDS)
        rounds = np.tile(np.arange(len(names), dtype=np.uint8) % round_count, (len(X), 1))
        self._mask_rounds = np.full(X.shape, round_count, np.uint8)  # other columns are not masked
        for name, column_rounds in zip(names, rng.permuted(rounds, axis=1).T, strict=True):
            self._mask_rounds[:, group.feature_slices[name]] = column_rounds[:, None]
        self._bins = np.empty((round_count, *X.shape), np.uint8)
        self.linear_predictions = np.empty_like(X)
        for round_index in range(round_count):
            is_masked = self._mask_rounds == round_index
            X_complete = group.impute_matrix(np.where(is_masked, np.nan, X))
            if not round_index:
                self.binner = FeatureBinner.fit(X_complete)
            np.copyto(self.linear_predictions, X_complete, where=is_masked)
            self._bins[round_index] = self.binner.transform(X_complete)

    def get_observed_rows(self, name: str) -> IntArray:
        """Return the indices of the rows in which column `name` is observed."""
        return np.flatnonzero(~np.isnan(self.X[:, self.group.feature_slices[name].start]))

    def get_masked_bins(self, name: str, rows: IntArray) -> ByteArray:
        """Return the binned features of `rows`, imputed with column `name` masked."""
        return np.asarray(
            self._bins[self._mask_rounds[rows, self.group.feature_slices[name].start], rows]
        )

    def fit_boosted_trees(
        self,
        names: Sequence[str],
        first_row: int,
        tree_count: int,
        depth: int,
        rng: np.random.Generator,
    ) -> dict[str, list[BlendModel]]:
        """Fit a blend per encoded feature of `names`, on the rows from `first_row` on."""
        learning_rate = min(_TOTAL_LEARNING_RATE / tree_count, _MAX_LEARNING_RATE)

        def fit_column(name: str, rng: np.random.Generator) -> list[BlendModel]:
            rows = self.get_observed_rows(name)
            rows = rows[rows >= first_row]
            bins, span = self.get_masked_bins(name, rows), self.group.feature_slices[name]
            blends = [BlendModel(0, 1)] * (span.stop - span.start)
            for offset, feature_index in enumerate(
                range(span.start, span.stop)[:MAX_BOOSTED_FEATURES]
            ):
                constant = (1 - _INITIAL_LINEAR_WEIGHT) * self.group.regressions.means[
                    feature_index
                ]
                residuals = (
                    self.X[rows, feature_index]
                    - constant
                    - _INITIAL_LINEAR_WEIGHT * self.linear_predictions[rows, feature_index]
                )
                split_features, thresholds, leaves = fit_trees(
                    bins, residuals, tree_count, depth, learning_rate, rng
                )
                blends[offset] = BlendModel(
                    constant,
                    _INITIAL_LINEAR_WEIGHT,
                    depth,
                    encode_array(split_features, "u1"),
                    encode_array(thresholds, "u1"),
                    encode_array(leaves, "<f2"),
                )
            return blends

        generators = rng.spawn(len(names))
        chunks = map_chunks(
            lambda start, stop: list(
                map(fit_column, names[start:stop], generators[start:stop], strict=True)
            ),
            len(names),
            cost=10 * len(self.X) * tree_count * depth,
        )
        return dict(zip(names, chain.from_iterable(chunks), strict=True))


def predict_blends(
    blends: Sequence[BlendModel], linear_predictions: FloatArray, bins: ByteArray | None
) -> FloatArray:
    """Return a column's encoded features, predicted from `linear_predictions` and `bins`."""
    return np.column_stack(
        [
            blend.predict(cells, bins)
            for blend, cells in zip(blends, linear_predictions.T, strict=True)
        ]
    )
