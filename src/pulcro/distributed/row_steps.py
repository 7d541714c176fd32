"""Run a row step: shuffle the rows into buckets, and send the edits back to their partitions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from pulcro.core.steps import DistributedMode, DropRows, RelabelRows, RowEdits, RowStep
from pulcro.core.table import IntArray, Table
from pulcro.distributed import strata
from pulcro.distributed.context import ClusterContext, find_partition_indices
from pulcro.distributed.hashing import assign_buckets
from pulcro.distributed.partition_state import OutputParts, PartitionState
from pulcro.distributed.sampling import ClassCounts, count_classes
from pulcro.distributed.shuffle_blocks import (
    PartitionKeys,
    ShuffledTable,
    make_empty_table,
    to_shuffle_block,
)
from pulcro.distributed.temp_storage import Shuffle, TempDirectory
from pulcro.errors import format_names
from pulcro.recipe import change_log
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.edits import (
    apply_edits,
    make_added_rows,
    protect_classes,
    report_protected_classes,
)
from pulcro.recipe.fitting import bind_step
from pulcro.recipe.resource_limits import average_metrics, check_time_limit, propose_edits
from pulcro.recipe.runner import format_step_title
from pulcro.runtime.notices import collect_notices, emit_notice

# With fewer rows of a class, a step's edits to it are unreliable.
MIN_CLASS_ROWS_PER_STRATUM = 10


@dataclass(frozen=True)
class BucketResult:
    """The counts and metrics of a row step on one bucket."""

    row_count: int = 0
    # Rows that were neither dropped nor relabeled.
    unchanged_counts: ClassCounts = field(default_factory=Counter)
    added_count: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class DistributedEdits:
    step_index: int
    edits: Shuffle  # Change log records, with one bucket per partition.
    protected_classes: Sequence[str | None]  # Classes that the edits would leave empty.
    added_directory: TempDirectory
    # Index of each added partition -> (source bucket, row offset).
    added_partitions: Mapping[int, tuple[int, int]]
    added_count: int
    metrics: Mapping[str, float]

    def load_added_partition(self, outputs: OutputParts, index: int) -> PartitionState:
        bucket, row_offset = self.added_partitions[index]
        rows, records = self.added_directory.load_value(bucket)
        state = replace(AuditedState.from_table(make_empty_table(rows)), train=rows)
        partition = PartitionState(index, PartitionKeys(row_offset), state)
        partition.log_changes(outputs, self.step_index, partition.with_global_ids(records))
        return partition

    def apply_edits(self, outputs: OutputParts, partition: PartitionState) -> None:
        if partition.index in self.added_partitions:
            return
        state, train = partition.state, partition.state.train
        if (records := self.edits.receive_rows(partition.index)) is not None:
            protected_classes = pl.Series(self.protected_classes, dtype=pl.String).implode()
            records = records.filter(
                ~pl.col("class").is_in(protected_classes, nulls_equal=True)
            ).sort("row")
            positions = np.searchsorted(
                train.ids, records["row"].to_numpy() - partition.keys.row_offset
            )
            is_dropped = (records["action"] == "drop_row").to_numpy()
            labels = records["label"].filter(~is_dropped).rename("")
            edits = RowEdits(
                DropRows(positions[is_dropped]), RelabelRows(positions[~is_dropped], labels)
            )
            excluded_rows = state.excluded.concat_rows(train.take(positions[is_dropped]))
            partition.state = replace(
                state,
                train=apply_edits(train, edits, make_empty_table(train)),
                excluded=excluded_rows,
            )
        partition.log_changes(
            outputs,
            self.step_index,
            change_log.LOG_SCHEMA.to_frame() if records is None else records,
        )


def propose_distributed_edits(
    context: ClusterContext,
    step_index: int,
    step: RowStep,
    load_partition: Callable[[int], PartitionState],
    template: Table,
    class_counts: Sequence[ClassCounts],
    row_offsets: IntArray,
    next_id: int,
) -> DistributedEdits:
    workers, title = context.workers, format_step_title(step_index, step)
    is_exact = step.distributed_mode is DistributedMode.EXACT
    total_counts = sum(class_counts, ClassCounts())
    bucket_count = (
        len(row_offsets) if is_exact else strata.count_strata(class_counts, context.sample_size)
    )
    row_shuffle, edit_shuffle = (
        context.storage.make_shuffle(bucket_count),
        context.storage.make_shuffle(len(row_offsets)),
    )
    workers.map_tasks(
        _send_partition,
        enumerate(strata.compute_class_offsets(class_counts)),
        load_partition,
        step,
        row_shuffle,
        context.seed,
    )
    row_shuffle.finalize_buckets(workers)
    added_directory = context.storage.make_directory()
    bucket_results = workers.map_tasks(
        _propose_bucket_edits,
        range(bucket_count),
        row_shuffle,
        template,
        step,
        title,
        context.seed,
        row_offsets,
        edit_shuffle,
        added_directory,
    )
    edit_shuffle.finalize_buckets(workers)
    row_shuffle.remove_files()

    unchanged_counts = sum((result.unchanged_counts for result in bucket_results), ClassCounts())
    if protected_classes := [name for name in total_counts if not unchanged_counts[name]]:
        report_protected_classes(title, protected_classes)
    small_classes = [
        name
        for name in total_counts
        if name and total_counts[name] < MIN_CLASS_ROWS_PER_STRATUM * bucket_count
    ]
    if small_classes and step.tasks and not is_exact and bucket_count > 1:
        emit_notice(
            f"{title} ran on {bucket_count:,} strata, each with under "
            f"{MIN_CLASS_ROWS_PER_STRATUM} rows of class {format_names(sorted(small_classes))}: "
            "too few to evaluate or balance it reliably."
        )
    added_partitions: dict[int, tuple[int, int]] = {}
    row_offset = next_id
    for bucket, result in enumerate(bucket_results):
        if result.added_count:
            added_partitions[len(row_offsets) + len(added_partitions)] = bucket, row_offset
            row_offset += result.added_count
    metrics = (
        {}
        if is_exact
        else _average_bucket_metrics([result for result in bucket_results if result.row_count])
    )
    return DistributedEdits(
        step_index,
        edit_shuffle,
        protected_classes,
        added_directory,
        added_partitions,
        row_offset - next_id,
        metrics,
    )


def _average_bucket_metrics(bucket_results: Sequence[BucketResult]) -> dict[str, float]:
    if len(bucket_results) < 2:
        return dict(bucket_results[0].metrics) if bucket_results else {}
    metrics = average_metrics(
        [result.metrics for result in bucket_results],
        [result.row_count for result in bucket_results],
    )
    return metrics | {"strata": len(bucket_results) * metrics.get("strata", 1)}


def _send_partition(
    item: tuple[int, strata.ClassOffsets],
    load_partition: Callable[[int], PartitionState],
    step: RowStep,
    shuffle: Shuffle,
    seed: int,
) -> None:
    index, class_offsets = item
    partition = load_partition(index)
    train = partition.state.train
    if not len(train):
        return
    if step.distributed_mode is DistributedMode.STRATA:
        buckets = strata.assign_strata(train, class_offsets, shuffle.bucket_count, seed)
    # The step compares rows by value.
    elif step.issue_kind and (names := step.columns or step.select_columns(train)):
        buckets = assign_buckets(train, names, shuffle.bucket_count)
    else:
        buckets = np.full(len(train), index)
    shuffle.send_rows(index, to_shuffle_block(train, partition.keys), buckets)


def _propose_bucket_edits(
    bucket: int,
    row_shuffle: Shuffle,
    template: Table,
    step: RowStep,
    title: str,
    seed: int,
    row_offsets: IntArray,
    edit_shuffle: Shuffle,
    added_directory: TempDirectory,
) -> BucketResult:
    if (blocks := row_shuffle.receive_rows(bucket)) is None:
        return BucketResult()
    table = ShuffledTable.from_blocks(blocks, template)
    with collect_notices():  # Discard notices: a class may be small in one bucket only.
        train = _drop_incomplete_rows(table, step)
        bound_step = bind_step(step, train, seed, title) if len(train) else None
        edits = RowEdits()
        if bound_step:
            check_time_limit(bound_step, len(train), title)
            edits = propose_edits(
                bound_step.make_stratum_step(bucket, row_shuffle.bucket_count), train
            )
            if step.distributed_mode is DistributedMode.STRATA:
                edits = protect_classes(edits, train, title)
    added_rows = make_added_rows(
        edits.add, replace(train.to_table(), source_row_count=0, split_constraints=None), 0
    )
    records = change_log.concat_logs(
        change_log.iter_row_changes(step.key, train, edits, added_rows)
    )
    if len(added_rows):
        added_records = change_log.iter_log_chunks(records.filter(action="add_row"), added_rows)
        added_directory.store_value(bucket, (added_rows, change_log.concat_logs(added_records)))
    # Relabeled rows come first, then dropped rows.
    records = records.filter(pl.col("action") != "add_row")
    ids = records["row"].to_numpy()
    labels = edits.relabel.labels if len(edits.relabel.rows) else pl.Series(dtype=pl.Null)
    records = table.with_global_ids(records).with_columns(
        strata.get_class_keys(table).gather(ids).alias("class"),
        label=labels.extend_constant(None, len(records) - len(labels)),
    )
    edit_shuffle.send_rows(
        bucket, records, find_partition_indices(table.global_ids[ids], row_offsets)
    )
    is_unchanged = np.ones(len(table), bool)
    is_unchanged[ids] = False
    return BucketResult(
        len(table),
        count_classes(table.take_lazily(np.flatnonzero(is_unchanged))),
        len(added_rows),
        edits.metrics,
    )


def _drop_incomplete_rows(table: ShuffledTable, step: RowStep) -> ShuffledTable:
    """Exclude rows with missing values if `step` needs complete rows.

    A column can be complete in the sample, and so have no imputer, yet be incomplete in other rows.
    The step leaves those rows unchanged.
    """
    if not step.needs_complete_rows:
        return table
    names = step.columns or step.select_columns(table)
    names = [
        name for name in names if not (table.columns[name].keep or name in table.unimputed_columns)
    ]
    return table.take(table.count_missing(names) == 0)
