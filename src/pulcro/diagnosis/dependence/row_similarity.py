"""The similarity of pairs of rows, by which entities and time series are detected."""

from collections.abc import Collection

import numpy as np

from pulcro.core.columns import MIXED, ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.diagnosis.identifiers import (
    sample_row_indices,
)
from pulcro.errors import format_count

MAX_COLUMNS = 60  # enough to measure row similarity


class RankDistance:
    """Distances between `rows` in the features not in `excluded_names`, on a rank scale."""

    def __init__(self, table: Table, excluded_names: Collection[str], rows: IntArray) -> None:
        other_names = [
            other for other in table.get_feature_names(MIXED) if other not in excluded_names
        ]
        max_columns = max(MAX_COLUMNS, 50_000 // len(rows))
        names = [other_names[index] for index in sample_row_indices(len(other_names), max_columns)]
        self.is_numeric = np.array(
            [table.columns[n].kind is ColumnKind.NUMBER for n in names], bool
        )
        self.ranks = np.empty((len(rows), len(names)), np.float32)
        for index, other_name in enumerate(names):
            self.ranks[:, index] = table[other_name].gather(rows).rank().to_numpy() / len(rows)

    def compute_distances(self, left_rows: IntArray, right_rows: IntArray) -> FloatArray:
        """Return a distance from 0 to 1 for each pair and column, or NaN for a missing value."""
        differences = np.abs(self.ranks[left_rows] - self.ranks[right_rows])
        return np.asarray(np.where(self.is_numeric, differences, np.sign(differences)))

    def compute_ratios(
        self, near_pairs: tuple[IntArray, IntArray], far_pairs: tuple[IntArray, IntArray]
    ) -> FloatArray:
        """Return each column's mean distance in `near_pairs` divided by that in `far_pairs`.

        The ratio is 1 if the difference is not significant, and NaN for a constant column.
        """
        (near_mean, near_error), (far_mean, far_error) = (
            _compute_mean_and_error(self.compute_distances(*pairs))
            for pairs in (near_pairs, far_pairs)
        )
        is_significant = far_mean - near_mean > 4 * np.hypot(near_error, far_error)
        return np.asarray(
            np.where(is_significant, near_mean, far_mean) / np.where(far_mean, far_mean, np.nan)
        )

    def find_determined_columns(self, key: FloatArray) -> Mask:
        """Return a mask of the columns that have one value for each value of `key`."""
        permutation = np.random.default_rng(0).permutation(len(key))
        order = permutation[np.argsort(key[permutation], kind="stable")]
        is_same_key = key[order[1:]] == key[order[:-1]]
        change_counts = (
            self.compute_distances(order[1:][is_same_key], order[:-1][is_same_key]) > 0
        ).sum(axis=0)
        return np.asarray((change_counts <= 0.01 * is_same_key.sum()) & (is_same_key.sum() >= 20))


def _compute_mean_and_error(distances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of each column and its standard error."""
    counts = np.maximum((~np.isnan(distances)).sum(axis=0), 1)
    zero_filled = np.nan_to_num(distances)
    mean = zero_filled.sum(axis=0) / counts
    return mean, np.sqrt(np.maximum((zero_filled**2).sum(axis=0) / counts - mean**2, 0) / counts)


def explain_similarity(
    table: Table, key_names: Collection[str], rows: IntArray, keys: IntArray
) -> str | None:
    """Return the evidence that rows with one key are similar, and differ from the next key."""
    return describe_similarity(compute_similarity_ratios(table, key_names, rows, keys))


def compute_similarity_ratios(
    table: Table,
    key_names: Collection[str],
    rows: IntArray,
    keys: IntArray,
    block_size: int | None = None,
) -> FloatArray:
    """Return each column's distance within a key, divided by its distance to the next key.

    This separates ids from measurements: age 40 resembles age 41, but patient 40 is unrelated to
    patient 41. With `block_size`, only keys with the same `key // block_size` are compared.
    """
    sample_indices = sample_row_indices(len(rows), 5_000)
    rows, keys = rows[sample_indices], keys[sample_indices].astype(np.int64)
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(keys)), keys))
    keys, rank_distance = keys[order], RankDistance(table, key_names, rows[order])
    same_key_rows = np.flatnonzero(keys[1:] == keys[:-1])
    next_starts = np.searchsorted(keys, keys, "right")
    anchor_rows = np.flatnonzero(next_starts < len(keys))
    if block_size:
        blocks = keys // block_size
        anchor_rows = anchor_rows[blocks[anchor_rows] == blocks[next_starts[anchor_rows]]]
    next_starts = next_starts[anchor_rows]
    next_key_rows = rng.integers(next_starts, np.searchsorted(keys, keys[next_starts], "right"))
    ratios = rank_distance.compute_ratios(
        (same_key_rows, same_key_rows + 1), (anchor_rows, next_key_rows)
    )
    is_smooth = (
        rank_distance.compute_ratios(
            (anchor_rows, next_key_rows), (anchor_rows, rng.permutation(next_key_rows))
        )
        <= 0.6
    )
    return np.where(is_smooth, 1, ratios)


def describe_similarity(ratios: FloatArray) -> str | None:
    low_ratios = ratios[ratios <= 0.7]
    if len(low_ratios) < 2 and not (low_ratios <= 0.3).any():
        return None
    return f"the rows of each are similar in {format_count(len(low_ratios), 'other column')}"
