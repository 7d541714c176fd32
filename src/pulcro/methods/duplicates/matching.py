"""Candidate near-duplicate pairs, found by blocking or neighbor search, and their scores."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array, csgraph

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.neighbors import search

MAX_GROUP_SIZE = 8  # more similar rows than this are a common pattern, not duplicates
# any three form a blocking key, so rows that differ in three cells still share one
_BAND_COUNT = 6


@dataclass(frozen=True)
class RankedColumn:
    """A column as the range of ranks that each cell's value occupies in sorted order."""

    min_rank: IntArray  # 0 if missing
    max_rank: IntArray
    observed_count: int
    is_number: bool

    @classmethod
    def from_table(cls, table: Table, name: str) -> Self:
        kind = table.columns[name].kind
        values = table.get_strings(name) if kind is ColumnKind.TEXT else table[name]
        min_rank = values.rank("min").fill_null(0).to_numpy().astype(np.int64)
        return cls(
            min_rank,
            min_rank + np.bincount(min_rank)[min_rank] - 1,
            values.count(),
            kind is ColumnKind.NUMBER,
        )


@dataclass(frozen=True)
class PairSimilarity:
    """The similarity of each pair of rows. Evidence is in bits, -log2 of the chance probability."""

    conflict_counts: IntArray  # the number of columns with two observed, unequal values
    last_conflict: IntArray  # the index of the last such column, or -1
    equal_bits: FloatArray  # the evidence from equal cells
    close_bits: FloatArray  # the same, plus that from numbers with close ranks

    @classmethod
    def from_pairs(cls, columns: list[RankedColumn], pairs: IntArray) -> Self:
        conflict_counts = np.zeros(pairs.shape[1], np.int64)
        last_conflict = np.full(pairs.shape[1], -1)
        equal_bits, close_bits = np.zeros((2, pairs.shape[1]))
        for index, column in enumerate(columns):
            left, right = column.min_rank[pairs]
            low = np.minimum(left, right)
            both_observed, is_equal = low > 0, left == right
            rank_distance = column.max_rank[pairs].max(axis=0) - low
            bits = both_observed * np.log2(
                max(column.observed_count - 1, 1) / rank_distance.clip(1)
            )
            conflict_counts += both_observed & ~is_equal
            last_conflict[both_observed & ~is_equal] = index
            equal_bits += bits * is_equal
            close_bits += bits * (is_equal | column.is_number)
        return cls(conflict_counts, last_conflict, equal_bits, close_bits)


def find_blocked_pairs(columns: list[RankedColumn], rows: IntArray) -> IntArray:
    """Return pairs of `rows` that share half of their columns with each other and few others."""
    bands = np.zeros((min(_BAND_COUNT, len(columns)), len(rows)), np.uint64)
    # Assign high-cardinality columns first, so that they spread evenly over the bands.
    sorted_columns = sorted(columns, key=lambda column: (column.max_rank - column.min_rank).sum())
    for index, column in enumerate(sorted_columns):
        band = bands[index % len(bands)]
        band[:] = _mix_bits(band + column.min_rank[rows].astype(np.uint64) + np.uint64(index << 32))
    packed_pairs = [np.empty(0, np.int64)]
    for band_indices in combinations(range(len(bands)), (len(bands) + 1) // 2):
        keys = bands[list(band_indices)].sum(axis=0)
        order = np.argsort(keys)
        keys = keys[order]
        sizes = np.diff(np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]])))
        is_small_block = ((sizes > 1) & (sizes <= MAX_GROUP_SIZE)).repeat(sizes)
        keys, members = keys[is_small_block], rows[order[is_small_block]]
        for step in range(1, MAX_GROUP_SIZE):
            is_equal = keys[step:] == keys[:-step]
            packed_pairs.append(_pack_pairs(members[step:][is_equal], members[:-step][is_equal]))
    return _unpack_pairs(np.concatenate(packed_pairs))


def find_close_pairs(table: Table, names: list[str], rows: IntArray, tolerance: float) -> IntArray:
    """Return pairs of `rows` closer than `tolerance` times the distance to the surrounding rows."""
    points = search.make_points(table, names).take(rows)
    if not tolerance or not points.numbers.size or len(rows) <= MAX_GROUP_SIZE:
        return np.empty((2, 0), np.int64)
    # A missing value is far from every value, and at distance zero from another missing value.
    numbers = np.nan_to_num(points.numbers, nan=-1.0)
    neighbor_indices, distances = search.find_neighbors(
        search.Points(numbers, points.codes + 1), MAX_GROUP_SIZE
    )
    # Use the farthest neighbor, since in a table loaded twice the nearest is always a duplicate.
    # Use only numeric columns, since a differing category or a missing value would dominate.
    reference_distances = np.sqrt(
        np.nansum((points.numbers - points.numbers[neighbor_indices[:, -1]]) ** 2, axis=1)
    )
    left, index = np.nonzero(
        distances
        < tolerance * np.minimum(reference_distances, np.median(reference_distances))[:, None]
    )
    return _unpack_pairs(_pack_pairs(rows[left], rows[neighbor_indices[left, index]]))


def label_components(pairs: IntArray, row_count: int) -> IntArray:
    """Return the connected component of each of `row_count` rows, with `pairs` as edges."""
    adjacency = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(row_count, row_count))
    return np.asarray(csgraph.connected_components(adjacency, directed=False)[1], np.int64)


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        values = (values ^ values >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> np.uint64(29)


def _pack_pairs(left: IntArray, right: IntArray) -> IntArray:
    return np.asarray(np.minimum(left, right) << 32 | np.maximum(left, right))


def _unpack_pairs(packed: IntArray) -> IntArray:
    """Return the distinct pairs, sorted, as an array of shape (2, pair count)."""
    return np.stack(np.divmod(np.unique(packed), 1 << 32))
