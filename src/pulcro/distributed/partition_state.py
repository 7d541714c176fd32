"""The state of one partition, and the operations that a worker runs on it between shuffles."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Table
from pulcro.distributed.cross_fitted_steps import CrossFittedStep
from pulcro.distributed.hashing import hash_to_uniform
from pulcro.distributed.initial_repairs import RepairedPartition
from pulcro.distributed.ordered_steps import PrecomputedStep
from pulcro.distributed.parquet_parts import ParquetParts, PartSchema
from pulcro.distributed.sampling import ClassCounts, count_classes
from pulcro.distributed.shuffle_blocks import PartitionKeys, make_empty_table, to_shuffle_block
from pulcro.distributed.split_groups import SplitAssigner
from pulcro.distributed.statistics import CellCounts, ColumnCounter
from pulcro.distributed.temp_storage import Shuffle, TempDirectory
from pulcro.pipeline.statistics import ChangeCounts, count_changes
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.change_log import CHANGES_SCHEMA
from pulcro.recipe.fitting import FittedStep
from pulcro.tables.frame_adapter import FrameAdapter

_ADDED_ROWS_SALT = 5


@dataclass(frozen=True)
class OutputParts:
    template: Table
    adapter: FrameAdapter
    cleaned: ParquetParts
    train: ParquetParts
    test: ParquetParts
    changes: ParquetParts
    split: ParquetParts


@dataclass
class PartitionStatistics:
    """Statistics that the client merges across partitions. Steps are keyed by index."""

    change_counts: dict[int, ChangeCounts] = field(default_factory=lambda: defaultdict(Counter))
    # By step index, or by the name of a row subset.
    row_counts: Counter[int | str] = field(default_factory=Counter)
    imputed_counts: Counter[str] = field(default_factory=Counter)
    # Of the training rows, before the row steps.
    initial_class_counts: ClassCounts = field(default_factory=Counter)
    cell_counts: CellCounts = field(default_factory=CellCounts)
    # By output name and part index.
    part_schemas: dict[str, dict[int, PartSchema]] = field(default_factory=dict)
    # The sample's rows, by subset name.
    sample_blocks: dict[str, list[pl.DataFrame]] = field(default_factory=dict)

    def add_statistics(self, other: Self) -> None:
        for index, counts in other.change_counts.items():
            self.change_counts[index].update(counts)
        self.row_counts.update(other.row_counts)
        self.imputed_counts.update(other.imputed_counts)
        self.initial_class_counts.update(other.initial_class_counts)
        self.cell_counts.add_counts(other.cell_counts)
        for name, schemas in other.part_schemas.items():
            merged_schemas = self.part_schemas.setdefault(name, {})
            # Equal schemas share one object, to save memory.
            first_schema = next(iter(merged_schemas.values()), None)
            merged_schemas |= {
                part_index: first_schema if schema == first_schema else schema
                for part_index, schema in schemas.items()
            }
        for name, blocks in other.sample_blocks.items():
            self.sample_blocks.setdefault(name, []).extend(blocks)


@dataclass
class PartitionState:
    index: int
    keys: PartitionKeys
    state: AuditedState
    statistics: PartitionStatistics = field(default_factory=PartitionStatistics)

    @property
    def is_added(self) -> bool:
        """Whether a step added these rows. Added rows form new partitions after the source's."""
        return not self.state.train.source_row_count and self.keys.group_keys is None

    def log_changes(self, outputs: OutputParts, step_index: int, records: pl.DataFrame) -> None:
        """Count and write `records`, which have global row ids."""
        self.statistics.change_counts[step_index].update(count_changes(records))
        self.statistics.row_counts[step_index] = len(self.state.train)
        outputs.changes.write_log(
            records.select(CHANGES_SCHEMA.names()), outputs.template, step_index + 1, self.index + 1
        )

    def with_global_ids(self, records: pl.DataFrame) -> pl.DataFrame:
        return records.drop_nulls("row").with_columns(pl.col("row") + self.keys.row_offset)

    def write_table(self, outputs: OutputParts, name: str, table: Table) -> None:
        if len(table):
            schema = getattr(outputs, name).write(outputs.adapter.to_polars(table), self.index)
            self.statistics.part_schemas[name] = {self.index: schema}


PartitionOperation = Callable[[PartitionState], None]


def load_initial_state(
    index: int,
    partition_directory: TempDirectory,
    keys_directory: TempDirectory,
    split: SplitAssigner | None,
) -> PartitionState:
    partition: RepairedPartition = partition_directory.load_value(index)
    keys, held_out, unlabeled = keys_directory.load_value(index), None, None
    if split:
        is_labeled = partition.repaired_table.labels.is_not_null().to_numpy()
        held_out, unlabeled = map(
            np.flatnonzero, (is_labeled & split.select_holdout(keys), ~is_labeled)
        )
    return PartitionState(
        index, keys, AuditedState.from_table(partition.raw_table, held_out, unlabeled)
    )


def run_operations(
    item: tuple[int, int],
    loaders: Sequence[Callable[[int], PartitionState]],
    operations: Iterable[PartitionOperation],
    state_directory: TempDirectory | None,
) -> tuple[PartitionStatistics, ClassCounts, Table | None]:
    """Run `operations` on one partition, and store its state in `state_directory`, if given.

    Return its statistics, its training class counts and, for partition 0, its empty training table.
    """
    index, loader_index = item
    partition = loaders[loader_index](index)
    for operation in operations:
        operation(partition)
    if state_directory:
        state_directory.store_value(index, replace(partition, statistics=PartitionStatistics()))
    train = partition.state.train
    return partition.statistics, count_classes(train), None if index else make_empty_table(train)


def filter_labeled(partition: PartitionState) -> None:
    partition.state = partition.state.filter_labeled()


def apply_column_step(
    outputs: OutputParts,
    step_index: int,
    fitted: FittedStep,
    ordered_results: Sequence[Shuffle],
    partition: PartitionState,
) -> None:
    """Apply a column step. An order-dependent step reads its output from `ordered_results`."""
    if fitted.step.depends_on_order:
        frames = [
            rows
            for shuffle in ordered_results
            if (rows := shuffle.receive_rows(partition.index)) is not None
        ]
        results = pl.concat(frames, how="vertical_relaxed") if frames else None
        fitted = PrecomputedStep(fitted.step, fitted.state, results, partition.keys.row_offset)
    elif isinstance(fitted, CrossFittedStep):
        fitted = replace(fitted, row_offset=partition.keys.row_offset)
    rewritten_columns = partition.state.rewritten_columns
    partition.state, result = partition.state.apply_fitted_step(fitted)
    partition.log_changes(outputs, step_index, records := partition.with_global_ids(result.log))
    if fitted.step.traits.imputes and fitted.step.updates_cleaned and not partition.is_added:
        imputed_counts = records["column"].value_counts().rows()
        partition.statistics.imputed_counts.update(
            {name: count for name, count in imputed_counts if name not in rewritten_columns}
        )


def load_ordered_rows(
    load_partition: Callable[[int], PartitionState], subset_index: int, index: int
) -> tuple[Table, IntArray | None]:
    """Return one row subset, and the ids whose results are needed (None: all).

    As in the runner, `subset_index` 0 is the training rows, 1 the held-out rows, and 2 the excluded
    rows with the training rows as context.
    """
    state = load_partition(index).state
    if subset_index < 2:
        return (state.train, state.held_out)[subset_index], None
    return state.train.concat_rows(state.excluded), state.excluded.ids


def write_cleaned(outputs: OutputParts, counter: ColumnCounter, partition: PartitionState) -> None:
    """Write the cleaned table after the last repair, and keep only its target column in memory."""
    cleaned = partition.state.cleaned
    if len(cleaned):
        partition.write_table(outputs, "cleaned", cleaned)
        partition.statistics.cell_counts = counter.count_partition(
            partition.index, {"cleaned": cleaned}
        )
    partition.state = replace(
        partition.state, cleaned=cleaned.select(filter(None, [cleaned.target]))
    )


def write_outputs(
    outputs: OutputParts,
    sample_ids: IntArray,
    sample_fraction: float,
    seed: int,
    partition: PartitionState,
) -> None:
    partition.state = state = partition.state.filter_labeled()
    statistics, row_offset = partition.statistics, partition.keys.row_offset
    partition.write_table(outputs, "train", state.train)
    partition.write_table(outputs, "test", state.held_out)
    statistics.row_counts.update(train=len(state.train), held_out=len(state.held_out))
    for name, table in {"train": state.train, "held_out": state.held_out}.items():
        ids = table.ids + row_offset
        is_sampled = (
            hash_to_uniform(ids, seed, _ADDED_ROWS_SALT) < sample_fraction
            if partition.is_added
            else np.isin(ids, sample_ids)
        )
        if table.target and is_sampled.any():
            statistics.sample_blocks[name] = [
                to_shuffle_block(table.take(is_sampled), PartitionKeys(row_offset))
            ]
    if len(state.cleaned):
        outputs.split.write_log(
            partition.with_global_ids(state.list_split_assignments()),
            outputs.template,
            partition.index,
        )
        outputs.changes.write_log(
            partition.with_global_ids(state.log).select(CHANGES_SCHEMA.names()),
            outputs.template,
            0,
            partition.index,
        )
        statistics.row_counts["unlabeled"] = len(state.unlabeled_ids)
        statistics.initial_class_counts = count_classes(state.cleaned.take(state.training_mask))
