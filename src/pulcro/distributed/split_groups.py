"""Find the split groups over all rows, and draw the sample on which steps are fitted.

A split group is a set of rows that must stay on one side of a split. Its key derives from its
values or its first row, so it does not depend on the partitioning.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from pulcro.core.columns import Role
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.splits import list_group_keys
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.distributed.context import ClusterContext, find_partition_indices
from pulcro.distributed.hashing import (
    hash_to_uniform,
    hash_values,
    mix_bits,
    search_keys,
    to_comparable_floats,
)
from pulcro.distributed.initial_repairs import RepairedPartition, RepairedPartitions
from pulcro.distributed.sampling import RareValueCounts
from pulcro.distributed.shuffle_blocks import PartitionKeys, ShuffledTable, to_shuffle_block
from pulcro.distributed.temp_storage import Shuffle, TempDirectory
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.progress import report_progress

# Up to this many equal rows are sampled together, so that the advice rules see duplicates.
MAX_JOINT_DUPLICATES = 20
# Distinct salts make the uses of a key independent.
_SAMPLE_SALT, _SPLIT_SALT, _SINGLETON_SALT = 3, 4, 6


@dataclass(frozen=True)
class FittingSample:
    rows: ShuffledTable  # Before repairs.
    group_keys: IntArray
    start_times: FloatArray | None
    keys_directory: TempDirectory  # Each partition's `PartitionKeys`.


def draw_fitting_sample(context: ClusterContext, partitions: RepairedPartitions) -> FittingSample:
    report_progress("Finding duplicate rows")
    workers, storage, template = context.workers, context.storage, partitions.template
    partition_count = len(context.partition_indices)
    duplicate_shuffle, edge_shuffle = storage.make_shuffle(partition_count), storage.make_shuffle(1)
    if template.get_equality_key():
        value_shuffle = partitions.shuffle_by_value(context, template.get_equality_key())
        workers.map_tasks(
            _find_duplicates,
            context.partition_indices,
            value_shuffle,
            template,
            context.row_offsets,
            duplicate_shuffle,
            edge_shuffle,
        )
    duplicate_shuffle.finalize_buckets(workers)
    component_directory, initial_directory = storage.make_directory(), storage.make_directory()
    workers.map_tasks(_merge_linked_groups, [0], edge_shuffle, component_directory)
    request_shuffle = (
        context.storage.make_shuffle(partition_count)
        if template.get_columns_by_role(Role.GROUP) and template.get_columns_by_role(Role.TIME)
        else None
    )
    workers.map_tasks(
        _assign_group_keys,
        context.partition_indices,
        partitions.directory,
        duplicate_shuffle,
        component_directory,
        initial_directory,
        request_shuffle,
    )
    response_shuffle = None
    if request_shuffle:
        request_shuffle.finalize_buckets(workers)
        workers.map_tasks(
            _find_group_starts,
            context.partition_indices,
            request_shuffle,
            response_shuffle := context.storage.make_shuffle(partition_count),
        )
        response_shuffle.finalize_buckets(workers)

    report_progress("Drawing the sample for fitting")
    keys_directory = context.storage.make_directory()
    arguments = (
        partitions.directory,
        initial_directory,
        response_shuffle,
        keys_directory,
        partitions.rare_counts,
        context.sample_fraction,
        context.sample_size,
        context.seed,
    )
    rows = pl.concat(
        workers.map_tasks(_sample_partition, context.partition_indices, *arguments),
        how="diagonal_relaxed",
    )
    start_times = rows["start"].to_numpy() if "start" in rows else None
    return FittingSample(
        ShuffledTable.from_blocks(rows, template),
        rows["group_key"].to_numpy(),
        start_times,
        keys_directory,
    )


def _hash_group_column(table: Table) -> tuple[IntArray, Mask]:
    """Hash the group column, or else the time column. Also return a mask of non-missing rows."""
    times = [table[name] for name in table.get_columns_by_role(Role.TIME)]
    for keys in list_group_keys(table) or times:
        return hash_values(keys), keys.is_not_null().to_numpy()
    return np.zeros(len(table), np.int64), np.zeros(len(table), bool)


def _find_duplicates(
    bucket: int,
    value_shuffle: Shuffle,
    template: Table,
    row_offsets: IntArray,
    duplicate_shuffle: Shuffle,
    edge_shuffle: Shuffle,
) -> None:
    """Send each duplicate's key to its partition, and link the groups that share a duplicate."""
    if (blocks := value_shuffle.receive_rows(bucket)) is None:
        return
    table = ShuffledTable.from_blocks(blocks, template)
    first_indices = find_first_duplicate(table, template.get_equality_key())
    copy_counts = np.bincount(first_indices)[first_indices]
    duplicates = table.take(copy_counts > 1)
    keys, has_key = _hash_group_column(duplicates)
    rows = pl.DataFrame(
        {
            "id": table.global_ids[duplicates.ids],
            "first": table.global_ids[first_indices[duplicates.ids]],
            "copy_count": copy_counts[duplicates.ids],
            "row_key": pl.Series(keys).set(pl.Series(~has_key), None),
        }
    ).with_columns(key=pl.col("row_key").min().over("first"))
    duplicate_shuffle.send_rows(
        bucket, rows.drop("row_key"), find_partition_indices(rows["id"].to_numpy(), row_offsets)
    )
    edges = rows.filter(pl.col("row_key") != pl.col("key")).select("row_key", "key").unique()
    edge_shuffle.send_rows(bucket, edges, np.zeros(len(edges), np.int64))


def _merge_linked_groups(_: int, edge_shuffle: Shuffle, component_directory: TempDirectory) -> None:
    """Map each linked group key to the smallest key in its connected component."""
    keys = min_keys = np.empty(0, np.int64)
    if (edges := edge_shuffle.receive_rows(0)) is not None:
        keys, endpoints = np.unique(edges.to_numpy().T, return_inverse=True)
        graph = coo_array((np.ones(len(edges), bool), tuple(endpoints)), shape=(len(keys),) * 2)
        component = connected_components(graph, directed=False)[1]
        min_keys = keys[np.unique(component, return_index=True)[1]][component]
    component_directory.store_value(0, (keys, min_keys))


def _assign_group_keys(
    index: int,
    partition_directory: TempDirectory,
    duplicate_shuffle: Shuffle,
    component_directory: TempDirectory,
    output_directory: TempDirectory,
    request_shuffle: Shuffle | None,
) -> None:
    partition: RepairedPartition = partition_directory.load_value(index)
    table, ids = partition.repaired_table, partition.row_offset + partition.repaired_table.ids
    keys, has_key = _hash_group_column(table)
    group_keys, sampling_keys = np.where(has_key, keys, mix_bits(ids, _SINGLETON_SALT)), ids.copy()
    if (rows := duplicate_shuffle.receive_rows(index)) is not None:
        positions, first_ids = (
            rows["id"].to_numpy() - partition.row_offset,
            rows["first"].to_numpy(),
        )
        group_keys[positions] = (
            rows["key"].fill_null(pl.Series(mix_bits(first_ids, _SINGLETON_SALT))).to_numpy()
        )
        sampling_keys[positions] = np.where(
            rows["copy_count"].to_numpy() <= MAX_JOINT_DUPLICATES, first_ids, ids[positions]
        )
    linked_keys, min_keys = component_directory.load_value(0)
    positions, is_linked = search_keys(group_keys, linked_keys)
    group_keys[is_linked] = min_keys[positions[is_linked]]
    start_times = None
    for name in table.get_columns_by_role(Role.TIME):
        start_times = to_comparable_floats(table[name]).fill_null(-np.inf).to_numpy()
    output_directory.store_value(
        index, (PartitionKeys(partition.row_offset, group_keys, start_times), sampling_keys)
    )
    if request_shuffle:
        local_starts = (
            pl.DataFrame({"group_key": group_keys, "start": start_times})
            .group_by("group_key")
            .min()
        )
        local_starts = local_starts.with_columns(partition=pl.lit(index, pl.Int64))
        request_shuffle.send_rows(
            index, local_starts, local_starts["group_key"].to_numpy() % request_shuffle.bucket_count
        )


def _find_group_starts(bucket: int, request_shuffle: Shuffle, response_shuffle: Shuffle) -> None:
    if (rows := request_shuffle.receive_rows(bucket)) is not None:
        rows = rows.with_columns(pl.col("start").min().over("group_key"))
        response_shuffle.send_rows(bucket, rows, rows["partition"].to_numpy())


def _sample_partition(
    index: int,
    partition_directory: TempDirectory,
    initial_directory: TempDirectory,
    response_shuffle: Shuffle | None,
    keys_directory: TempDirectory,
    rare_counts: RareValueCounts,
    sample_fraction: float,
    sample_size: int,
    seed: int,
) -> pl.DataFrame:
    partition = partition_directory.load_value(index)
    partition_keys, sampling_keys = initial_directory.load_value(index)
    if response_shuffle and (rows := response_shuffle.receive_rows(index)) is not None:
        rows = rows.sort("group_key")
        positions, _ = search_keys(partition_keys.group_keys, rows["group_key"].to_numpy())
        partition_keys = replace(partition_keys, start_times=rows["start"].to_numpy()[positions])
    keys_directory.store_value(index, partition_keys)
    probabilities = rare_counts.compute_probabilities(
        partition.repaired_table, sample_fraction, sample_size
    )
    is_sampled = hash_to_uniform(sampling_keys, seed, _SAMPLE_SALT) < probabilities
    return to_shuffle_block(partition.raw_table.take(is_sampled), partition_keys)


@dataclass(frozen=True)
class SplitAssigner:
    """Extends the sample's split to all rows.

    The sample contains every large split group and every rare class, and was split as by the local
    engine. A group that is not in the sample is small, and is assigned by its start time or else at
    random.
    """

    group_keys: IntArray  # The sample's keys, sorted.
    is_held_out: Mask
    holdout_fraction: float
    cutoff_time: float | None
    seed: int

    @classmethod
    def from_sample(
        cls,
        sample: FittingSample,
        state: AuditedState,
        is_labeled: Mask,
        holdout_fraction: float,
        seed: int,
    ) -> Self:
        is_held_out = np.zeros(len(sample.group_keys), bool)
        is_held_out[state.held_out.ids] = True
        group_keys, positions = np.unique(sample.group_keys[is_labeled], return_index=True)
        cutoff_time = (
            None
            if sample.start_times is None
            else float(sample.start_times[is_held_out].min(initial=np.inf))
        )
        return cls(
            group_keys,
            is_held_out[is_labeled][positions],
            holdout_fraction * is_held_out.any(),
            cutoff_time,
            seed,
        )

    def select_holdout(self, partition_keys: PartitionKeys) -> Mask:
        assert partition_keys.group_keys is not None
        if partition_keys.start_times is not None and self.cutoff_time is not None:
            is_held_out = partition_keys.start_times >= self.cutoff_time
        else:
            is_held_out = (
                hash_to_uniform(partition_keys.group_keys, self.seed, _SPLIT_SALT)
                < self.holdout_fraction
            )
        positions, in_sample = search_keys(partition_keys.group_keys, self.group_keys)
        is_held_out[in_sample] = self.is_held_out[positions[in_sample]]
        return is_held_out
