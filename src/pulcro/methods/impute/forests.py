"""Columns quantized to bytes, and the random forest that predicts one from the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import isqrt
from typing import Annotated, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.encoding import CategoricalEncoding, ColumnEncoding, NumericEncoding
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.byte_forest import fit_tree, predict_leaf_values

ByteArray = NDArray[np.uint8]
NodeIndexArray = NDArray[np.uint32]

_LEAF = 255  # as in the kernel
_HALF_GRID_SIZE = 128  # this many grid points are quantiles, and as many are evenly spaced
_MAX_LEAF_ROWS = 5  # in a regression tree, as in R's missForest


@dataclass(frozen=True)
class ColumnQuantizer:
    """Quantizes a column for a forest. An encoded value is a z-score or a category index."""

    encoding: Annotated[ColumnEncoding, stored_as("coding")]
    grid: str  # a number's byte is the index of its nearest grid point
    initial_value: Annotated[float, stored_as("start")]  # the mean or the mode

    def __post_init__(self) -> None:
        if not (
            0 < len(self.points) <= 256 - self.is_categorical and np.isfinite(self.initial_value)
        ):
            raise ValueError("a forest's column is invalid")

    @classmethod
    def fit(cls, encoding: ColumnEncoding, cells: pl.Series) -> Self:
        if isinstance(encoding, CategoricalEncoding):
            return cls(encoding, "", 0)
        observed = np.sort(encoding.encode_column(cells.drop_nulls())[:, 0])
        observed = observed[~np.isnan(observed)]
        if len(points := np.unique(observed)) > _HALF_GRID_SIZE:
            points = observed[np.linspace(0, len(observed) - 1, _HALF_GRID_SIZE, dtype=int)]
        points = np.union1d(points, np.linspace(observed[0], observed[-1], _HALF_GRID_SIZE))
        return cls(encoding, encode_array(points, "<f8"), float(observed.mean()))

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.encoding, CategoricalEncoding)

    @cached_property
    def points(self) -> FloatArray:
        if isinstance(self.encoding, CategoricalEncoding):
            return np.arange(len(self.encoding.categories), dtype=float)
        return decode_array(self.grid, "<f8")

    @cached_property
    def edges(self) -> FloatArray:
        return np.empty(0) if self.is_categorical else (self.points[:-1] + self.points[1:]) / 2

    def encode_cells(self, cells: pl.Series) -> FloatArray:
        """Encode `cells`; NaN if missing or extreme. Rare and unseen categories share an index."""
        if isinstance(self.encoding, NumericEncoding):
            return self.encoding.encode_column(cells)[:, 0]
        indices = self.encoding.get_indices(cells) % (len(self.points) + 1)
        return np.where(cells.is_null().to_numpy(), np.nan, indices)

    def quantize_values(self, values: FloatArray) -> ByteArray:
        values = np.where(np.isnan(values), self.initial_value, values)
        return (values if self.is_categorical else self.edges.searchsorted(values)).astype(np.uint8)

    def decode_values(self, values: FloatArray) -> pl.Series:
        if isinstance(self.encoding, NumericEncoding):
            return self.encoding.decode_column(values[:, None])
        return pl.Series(self.encoding.categories).gather(np.nan_to_num(values).astype(int))

    def aggregate_trees(self, leaves: ByteArray) -> FloatArray:
        """Return the mean or the majority vote of the trees for each row."""
        # summed tree by tree, so that rounding is the same in any batch
        if not self.is_categorical:
            return np.asarray(sum(self.points[tree_leaves] for tree_leaves in leaves) / len(leaves))
        votes = [(leaves == category).sum(axis=0) for category in range(len(self.points))]
        return np.asarray(np.argmax(votes, axis=0), float)


class ImputationMatrix:
    """The encoded and quantized rows during imputation."""

    def __init__(self, quantizers: Mapping[str, ColumnQuantizer], rows: Table) -> None:
        self.quantizers = list(quantizers.values())
        self.is_categorical: Mask = np.array(
            [quantizer.is_categorical for quantizer in self.quantizers]
        )
        self.values = np.full((len(quantizers), len(rows)), np.nan)  # shape (columns, rows)
        for index, (name, quantizer) in enumerate(quantizers.items()):
            if name in rows.columns:
                self.values[index] = quantizer.encode_cells(rows[name])
        self.is_missing: Mask = np.isnan(self.values)
        self.bins = np.column_stack(
            list(map(ColumnQuantizer.quantize_values, self.quantizers, self.values, strict=True))
        )
        np.copyto(
            self.values,
            [[quantizer.initial_value] for quantizer in self.quantizers],
            where=self.is_missing,
        )

    def impute_column(self, column_index: int, forest: PackedForest, row_mask: Mask) -> Mask:
        """Predict column `column_index` in `row_mask`. Return a mask of the changed bins."""
        quantizer, query_bins = self.quantizers[column_index], self.bins[row_mask]
        previous_bins = self.bins[:, column_index].copy()

        def predict_chunk(start: int, stop: int) -> FloatArray:
            leaves = np.empty((len(forest.tree_sizes), stop - start), np.uint8)
            predict_leaf_values(query_bins[start:stop], self.is_categorical, *forest.arrays, leaves)
            return quantizer.aggregate_trees(leaves)

        if len(query_bins):
            predictions = np.concatenate(
                map_chunks(predict_chunk, len(query_bins), cost=20 * len(forest.tree_sizes))
            )
            self.values[column_index, row_mask] = predictions
            self.bins[row_mask, column_index] = quantizer.quantize_values(predictions)
        return np.asarray(self.bins[:, column_index] != previous_bins)


@dataclass(frozen=True)
class PackedForest:
    nodes: str
    tree_sizes: Annotated[list[int], stored_as("sizes")]

    @cached_property
    def arrays(self) -> tuple[ByteArray, NodeIndexArray, NodeIndexArray]:
        """The nodes, each split's first child, and the roots. Raises ValueError if invalid."""
        nodes = decode_array(self.nodes, "u1").reshape(-1, 2)
        if min(self.tree_sizes, default=0) < 1 or sum(self.tree_sizes) != len(nodes):
            raise ValueError("a forest's trees are incomplete")
        tree_sizes, is_split = np.array(self.tree_sizes), nodes[:, 0] != _LEAF
        roots, splits_before = tree_sizes.cumsum() - tree_sizes, is_split.cumsum() - is_split
        children = np.repeat(roots + 1 - 2 * splits_before[roots], tree_sizes) + 2 * splits_before
        is_complete = 2 * np.add.reduceat(is_split, roots, dtype=int) + 1 == tree_sizes
        if not (is_complete.all() and (children > np.arange(len(nodes)))[is_split].all()):
            raise ValueError("a forest's trees have invalid child indices")
        return nodes, children.astype(np.uint32), roots.astype(np.uint32)

    def take_trees(self, tree_count: int) -> PackedForest:
        tree_sizes = self.tree_sizes[:tree_count]
        return PackedForest(encode_array(self.arrays[0][: sum(tree_sizes)], "u1"), tree_sizes)

    def is_compatible(self, column_count: int, quantizer: ColumnQuantizer) -> bool:
        """Return whether all splits are within `column_count` and all leaves within the grid."""
        column, value = self.arrays[0].T
        return bool(
            np.where(column == _LEAF, value < len(quantizer.points), column < column_count).all()
        )

    @classmethod
    def fit(
        cls,
        matrix: ImputationMatrix,
        column_index: int,
        tree_count: int,
        max_nodes: int,
        rng: np.random.Generator,
    ) -> Self:
        quantizer, values = matrix.quantizers[column_index], matrix.values[column_index]
        row_mask = ~matrix.is_missing[column_index] & (values <= quantizer.points[-1])
        cells, values = np.ascontiguousarray(matrix.bins[row_mask].T), values[row_mask]
        predictor_indices = np.delete(np.arange(len(cells), dtype=np.uint8), column_index)
        if quantizer.is_categorical:
            target = values.astype(np.uint8), np.ones(len(values)), quantizer.edges
        else:
            target = np.zeros(len(values), np.uint8), values, quantizer.edges
        # Larger leaves shorten all branches evenly, whereas `max_nodes` would truncate the last
        # ones.
        min_leaf_rows = 4 * len(values) // max_nodes
        limits = (
            isqrt(len(cells)),
            max(1 if quantizer.is_categorical else _MAX_LEAF_ROWS, min_leaf_rows),
            max_nodes,
        )
        generators = rng.spawn(tree_count)

        def fit_chunk(start: int, stop: int) -> list[ByteArray]:
            arguments = cells, matrix.is_categorical, predictor_indices, *target, *limits
            return [fit_tree(*arguments, generator) for generator in generators[start:stop]]

        trees = list(chain.from_iterable(map_chunks(fit_chunk, tree_count, cost=200 * len(values))))
        return cls(encode_array(np.concatenate(trees), "u1"), list(map(len, trees)))
