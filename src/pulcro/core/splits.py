"""Row splits. Every split is stratified, and respects groups, time order and duplicates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from pulcro.core.columns import Role, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.table import (
    FloatArray,
    IntArray,
    Mask,
    SplitConstraints,
    Table,
    encode_categories,
    to_strings,
)


def find_split_constraints(table: Table) -> SplitConstraints:
    """Derive split constraints from duplicate rows and the group and time columns."""
    group_ids = _group_duplicates(table)
    group_codes = [encode_categories(keys) for keys in list_group_keys(table)]
    time_codes = [encode_categories(table[name]) for name in table.get_columns_by_role(Role.TIME)]
    for column_codes in group_codes or time_codes:
        singleton_ids = np.arange(len(table)) + column_codes.max(initial=0) + 1
        group_ids = _merge_groups(
            group_ids, np.where(column_codes < 0, singleton_ids, column_codes)
        )
    return SplitConstraints(group_ids, time_codes[0] if time_codes else None)


def _group_duplicates(table: Table) -> IntArray:
    names = table.get_equality_key()
    return find_first_duplicate(table, names) if names else table.ids


def list_group_keys(table: Table) -> list[pl.Series]:
    """Return the values of the group column, or the entities that other columns name."""
    key_names = [name for name, column in table.columns.items() if column.is_group_key]
    if key_names:
        return [combine_keys([table[name] for name in key_names])]
    return [
        table[name].str.extract(column.group_pattern) if column.group_pattern else table[name]
        for name, column in table.columns.items()
        if column.role is Role.GROUP or column.group_pattern
    ]


def combine_keys(columns: Sequence[pl.Series]) -> pl.Series:
    """Join each row's values in `columns` into one string, which is null if any value is."""
    parts = [pl.lit(to_strings(values)) for values in columns]
    return pl.select(pl.concat_str(parts, separator="\x1f")).to_series()


def _merge_groups(first: IntArray, second: IntArray) -> IntArray:
    """Return the finest grouping that splits no group of `first` or of `second`."""
    second = second + first.max() + 1
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(second.max() + 1,) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][first], np.int64)


def get_split_groups(table: Table) -> IntArray:
    """Return each row's split group, numbered from 0."""
    if table.split_constraints is None:
        group_ids = _group_duplicates(table)
    else:
        source_groups = table.split_constraints.group_ids
        group_ids = np.where(
            table.is_added,
            table.ids + source_groups.max(),
            source_groups.take(table.ids, mode="clip"),
        )
    if group_ids.max(initial=0) > 10 * len(group_ids):
        return np.unique(group_ids, return_inverse=True)[1]
    return np.asarray(np.cumsum(np.bincount(group_ids) > 0)[group_ids] - 1)  # without a sort


def is_temporal(table: Table) -> bool:
    return table.split_constraints is not None and table.split_constraints.time_ranks is not None


def drop_time_order(table: Table) -> Table:
    """Return `table` with its split groups but no time order, so that splits may mix periods."""
    return replace(
        table,
        split_constraints=table.split_constraints
        and SplitConstraints(table.split_constraints.group_ids),
    )


def assign_split_positions(table: Table, rng: np.random.Generator) -> FloatArray:
    """Assign each labeled row a position in [0, 1], so that any interval is a valid split.

    The rows of a split group share one position. Positions follow the time order if there is one.
    Otherwise each class, or each quantile bin of a numeric target, is distributed evenly.
    """
    group_ids = table.get_cached("units", lambda: get_split_groups(table))
    sizes = np.bincount(group_ids)
    strata, time_ranks = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), np.int64)
    if table.split_constraints is not None and table.split_constraints.time_ranks is not None:
        time_ranks += np.iinfo(np.int64).max
        np.minimum.at(
            time_ranks, group_ids, table.split_constraints.time_ranks.take(table.ids, mode="clip")
        )
    else:
        np.maximum.at(strata, group_ids, _assign_strata(table, len(sizes)))
    permutation = rng.permutation(len(sizes))
    keys = time_ranks + strata  # one of them is 0
    keys = keys - keys.min(initial=0)  # a missing time has rank -1
    keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # NumPy then uses radix sort
    order = permutation[np.argsort(keys[permutation], kind="stable")]
    stratum_sizes = np.bincount(strata, sizes)
    preceding_rows = np.empty(len(sizes))
    preceding_rows[order] = np.cumsum(sizes[order]) - sizes[order]
    preceding_rows -= (np.cumsum(stratum_sizes) - stratum_sizes)[strata]
    # A random phase makes the rounding of small strata unbiased.
    phase = 0.5 if is_temporal(table) else rng.random(len(stratum_sizes))[strata]
    return np.asarray(((preceding_rows + phase * sizes) / stratum_sizes[strata])[group_ids])


def _assign_strata(table: Table, group_count: int) -> IntArray:
    """Return each row's stratum. Rarer classes are higher, so a group's maximum is its rarest."""
    if table.task is Task.CLASSIFICATION:
        classes = table.classes[1]
        return np.argsort(np.argsort(-np.bincount(classes), kind="stable"))[classes]
    if table.task is not Task.REGRESSION:
        return np.zeros(len(table), np.int64)
    values = table.labels.to_numpy()
    quantile_levels = np.linspace(0, 1, min(10, group_count // 20) + 1)[1:-1]
    return np.searchsorted(np.quantile(values, quantile_levels), values)


def select_holdout(table: Table, fraction: float, rng: np.random.Generator) -> Mask:
    """Return a mask of about `fraction` of the rows, to hold out.

    Every class keeps a training row, except in a temporal split.
    """

    def draw_holdout() -> Mask:
        is_held_out = assign_split_positions(table, rng) >= 1 - fraction
        if table.task is Task.CLASSIFICATION and not is_temporal(table):
            names, classes = table.classes
            group_ids = table.get_cached("units", lambda: get_split_groups(table))
            for missing_class in np.flatnonzero(
                np.bincount(classes[~is_held_out], minlength=len(names)) == 0
            ):
                is_held_out &= group_ids != group_ids[np.argmax(classes == missing_class)]
        return is_held_out

    # Large groups can make a draw far from `fraction`. Draws are compared by size only.
    best_mask = draw_holdout()
    for _ in range(20):
        if abs(best_mask.mean() - fraction) <= fraction / 20:
            break
        best_mask = min(
            best_mask, draw_holdout(), key=lambda is_held_out: abs(is_held_out.mean() - fraction)
        )
    return best_mask


def assign_folds(table: Table, fold_count: int, rng: np.random.Generator) -> IntArray:
    """Return each row's fold. Temporal folds are successive periods. A fold can be empty."""
    return np.minimum(
        (assign_split_positions(table, rng) * fold_count).astype(np.int64), fold_count - 1
    )


def make_cv_splits(
    table: Table, fold_count: int, rng: np.random.Generator
) -> list[tuple[Table, Table]]:
    """Return (train, test) tables for each fold. Temporal splits always test on later rows."""
    if is_temporal(table):
        period = assign_folds(table, fold_count + 2, rng)
        masks = [
            (period < test_period, period == test_period)
            for test_period in range(fold_count + 1, 1, -1)
        ]
    else:
        fold = assign_folds(table, fold_count, rng)
        masks = [(fold != test_fold, fold == test_fold) for test_fold in range(fold_count)]
    return [
        (table.take(is_train), table.take(is_test))
        for is_train, is_test in masks
        if is_train.any() and is_test.any()
    ]


def sample_stratified(table: Table, max_rows: int, rng: np.random.Generator) -> Table:
    """Sample about `max_rows` rows in order, keeping every class and its proportion."""
    if len(table) <= max_rows:
        return table
    strata = _assign_strata(table, len(table))
    order = np.lexsort((rng.random(len(table)), strata))
    sizes = np.bincount(strata)
    rank = np.arange(len(table)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return table.take(np.sort(order[rank < np.repeat(sizes * max_rows / len(table), sizes)]))


def partition_stratified(
    table: Table, partition_count: int, rng: np.random.Generator
) -> list[IntArray]:
    """Return the rows of `partition_count` stratified partitions of equal size.

    A rare class can be absent from some partitions.
    """
    order = np.lexsort((rng.random(len(table)), _assign_strata(table, len(table))))
    return [np.sort(order[index::partition_count]) for index in range(partition_count)]
