"""Apply an order-dependent step to rows that may be stored in any order.

The rows are range-partitioned by time; without a time column they stay in their partitions. Each
range is transformed with the boundary rows of all earlier ranges, and the results are shuffled back
to the original partitions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pulcro.core.columns import Role
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.distributed.context import find_partition_indices
from pulcro.distributed.hashing import search_keys, to_comparable_floats
from pulcro.distributed.shuffle_blocks import (
    PartitionKeys,
    ShuffledTable,
    make_empty_table,
    to_shuffle_block,
)
from pulcro.distributed.temp_storage import Shuffle, TempDirectory, TempStorage
from pulcro.distributed.workers import WorkerPool
from pulcro.recipe import partition_boundaries
from pulcro.recipe.fitting import FittedStep

QUANTILES_PER_PARTITION = 32  # Timestamps sampled to choose ranges of similar size.

# Returns a partition's rows before the step, and the ids whose results are needed (None: all).
RowLoader = Callable[[int], tuple[Table, IntArray | None]]


def transform_in_order(
    workers: WorkerPool,
    storage: TempStorage,
    fitted: FittedStep,
    load_rows: RowLoader,
    row_offsets: IntArray,
) -> Shuffle:
    """Return a shuffle of the step's output columns, with one bucket per partition."""
    indices = range(len(row_offsets))
    samples = workers.map_tasks(_sample_timestamps, indices, load_rows, fitted)
    template = samples[0][0]
    quantiles = np.sort(np.concatenate([timestamps for _, timestamps in samples]))
    divisions = (
        quantiles[len(quantiles) * np.arange(1, len(row_offsets)) // len(row_offsets)]
        if len(quantiles)
        else quantiles
    )
    range_shuffle, results = storage.make_shuffle(len(indices)), storage.make_shuffle(len(indices))
    workers.map_tasks(
        _send_to_ranges, indices, load_rows, template, row_offsets, divisions, range_shuffle
    )
    range_shuffle.finalize_buckets(workers)
    local_boundaries, preceding_boundaries = storage.make_directory(), storage.make_directory()
    workers.map_tasks(_store_boundary, indices, range_shuffle, template, fitted, local_boundaries)
    workers.map_tasks(
        _accumulate_boundaries, [len(row_offsets)], local_boundaries, fitted, preceding_boundaries
    )
    workers.map_tasks(
        _transform_range,
        indices,
        range_shuffle,
        template,
        fitted,
        preceding_boundaries,
        row_offsets,
        results,
    )
    results.finalize_buckets(workers)
    range_shuffle.remove_files()
    return results


@dataclass(frozen=True)
class PrecomputedStep(FittedStep):
    """A fitted step whose results for one partition come from `transform_in_order`."""

    results: pl.DataFrame | None = None
    row_offset: int = 0  # The global id of the partition's first row.

    def transform(self, rows: Table) -> Table:
        if self.results is None or not len(rows):
            return rows
        results = self.results.sort("id")
        positions, _ = search_keys(rows.ids + self.row_offset, results["id"].to_numpy())
        names = _list_output_columns(self, rows)
        return rows.with_values(
            {name: results[str(index)][positions] for index, name in enumerate(names)}
        )


def _list_output_columns(fitted: FittedStep, rows: Table) -> list[str]:
    return [name for name in fitted.step.columns if name in rows.columns]


def _get_timestamps(table: Table) -> FloatArray:
    return (
        to_comparable_floats(table[table.get_columns_by_role(Role.TIME)[0]])
        .fill_null(np.inf)
        .to_numpy()
    )


def _sample_timestamps(
    index: int, load_rows: RowLoader, fitted: FittedStep
) -> tuple[Table | None, FloatArray]:
    table, _ = load_rows(index)
    quantiles = np.empty(0)
    if table.get_columns_by_role(Role.TIME) and len(table):
        quantiles = np.sort(_get_timestamps(table))[
            len(table) * np.arange(QUANTILES_PER_PARTITION) // QUANTILES_PER_PARTITION
        ]
    keys = [*table.get_columns_by_role(Role.TIME), *table.get_columns_by_role(Role.GROUP)]
    template = make_empty_table(
        table.select(dict.fromkeys([*_list_output_columns(fitted, table), *keys]))
    )
    return None if index else template, quantiles


def _send_to_ranges(
    index: int,
    load_rows: RowLoader,
    template: Table,
    row_offsets: IntArray,
    divisions: FloatArray,
    range_shuffle: Shuffle,
) -> None:
    table, requested_ids = load_rows(index)
    block = to_shuffle_block(table.select(template.columns), PartitionKeys(row_offsets[index]))
    is_requested = (
        np.ones(len(table), bool) if requested_ids is None else np.isin(table.ids, requested_ids)
    )
    time_columns = template.get_columns_by_role(Role.TIME)
    buckets = (
        np.searchsorted(divisions, _get_timestamps(table))
        if time_columns
        else np.full(len(table), index)
    )
    range_shuffle.send_rows(index, block.with_columns(requested=pl.Series(is_requested)), buckets)


def _make_range_table(blocks: pl.DataFrame, template: Table) -> Table:
    table = ShuffledTable.from_blocks(blocks, template)
    return replace(table.to_table(), ids=table.global_ids)


def _store_boundary(
    index: int,
    range_shuffle: Shuffle,
    template: Table,
    fitted: FittedStep,
    local_boundaries: TempDirectory,
) -> None:
    blocks = range_shuffle.receive_rows(index)
    local_boundaries.store_value(
        index,
        None
        if blocks is None
        else partition_boundaries.update_boundary_rows(
            fitted, None, _make_range_table(blocks, template)
        ),
    )


def _accumulate_boundaries(
    range_count: int,
    local_boundaries: TempDirectory,
    fitted: FittedStep,
    preceding_boundaries: TempDirectory,
) -> None:
    boundary_rows = None
    for index in range(range_count):
        preceding_boundaries.store_value(index, boundary_rows)
        if (rows := local_boundaries.load_value(index)) is not None:
            boundary_rows = partition_boundaries.update_boundary_rows(fitted, boundary_rows, rows)


def _transform_range(
    index: int,
    range_shuffle: Shuffle,
    template: Table,
    fitted: FittedStep,
    preceding_boundaries: TempDirectory,
    row_offsets: IntArray,
    results: Shuffle,
) -> None:
    if (blocks := range_shuffle.receive_rows(index)) is not None:
        rows = partition_boundaries.transform_with_boundary(
            fitted, preceding_boundaries.load_value(index), _make_range_table(blocks, template)
        )
        rows = rows.take(blocks.sort("id")["requested"].to_numpy())
        frame = rows.to_numbered_frame(_list_output_columns(fitted, rows)).with_columns(
            id=pl.Series(rows.ids)
        )
        results.send_rows(index, frame, find_partition_indices(rows.ids, row_offsets))
