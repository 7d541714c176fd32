"""Run the steps that were selected and fitted on the sample on all partitions."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.steps import RowStep
from pulcro.core.table import Table
from pulcro.distributed import partition_state
from pulcro.distributed.context import ClusterContext
from pulcro.distributed.cross_fitted_steps import CrossFittedStep
from pulcro.distributed.dataset import SampleAnalysis
from pulcro.distributed.ordered_steps import transform_in_order
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.distributed.partition_state import (
    OutputParts,
    PartitionOperation,
    PartitionState,
    PartitionStatistics,
)
from pulcro.distributed.row_steps import propose_distributed_edits
from pulcro.distributed.sampling import ClassCounts, sort_class_counts
from pulcro.distributed.shuffle_blocks import ShuffledTable
from pulcro.distributed.split_groups import FittingSample, SplitAssigner
from pulcro.distributed.statistics import ColumnCounter
from pulcro.distributed.temp_storage import TempDirectory
from pulcro.pipeline.engine import TABLE_NAMES
from pulcro.pipeline.statistics import (
    CleaningStatistics,
    StepStatistics,
    count_changes,
    profile_changed_columns,
)
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.change_log import CHANGES_SCHEMA, concat_logs, iter_type_changes
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.runner import format_step_title, needs_labeled_rows
from pulcro.runtime.progress import report_progress
from pulcro.tables.frame_adapter import FrameAdapter


@dataclass
class StepScheduler:
    """Schedules steps on the client, deferring operations until a shuffle needs their result."""

    context: ClusterContext
    outputs: OutputParts
    row_offsets: list[int]
    next_id: int
    # One loader for stored partitions, and one for any that the last step added.
    loaders: list[Callable[[int], PartitionState]]
    stored_count: int
    state_directory: TempDirectory
    template: Table  # The columns of the training rows.
    pending_operations: list[PartitionOperation] = field(default_factory=list)
    statistics: PartitionStatistics = field(default_factory=PartitionStatistics)
    # Of the training rows, per partition.
    class_counts: list[ClassCounts] = field(default_factory=list)
    metrics: dict[int, Mapping[str, float]] = field(default_factory=dict)

    def schedule_column_step(self, step_index: int, fitted: FittedStep) -> None:
        ordered_results = []
        if fitted.step.depends_on_order:
            self.flush_operations()
            workers, storage = self.context.workers, self.context.storage
            for subset_index in range(3):
                load_rows = partial(
                    partition_state.load_ordered_rows, self.loaders[0], subset_index
                )
                ordered_results.append(
                    transform_in_order(
                        workers, storage, fitted, load_rows, np.array(self.row_offsets)
                    )
                )
        self.pending_operations.append(
            partial(
                partition_state.apply_column_step, self.outputs, step_index, fitted, ordered_results
            )
        )

    def schedule_row_step(self, step_index: int, step: RowStep) -> None:
        self.flush_operations()

        edits = propose_distributed_edits(
            self.context,
            step_index,
            step,
            self.loaders[0],
            self.template,
            self.class_counts,
            np.array(self.row_offsets),
            self.next_id,
        )
        self.row_offsets += [row_offset for _, row_offset in edits.added_partitions.values()]
        self.next_id += edits.added_count
        self.metrics[step_index] = edits.metrics
        self.loaders.append(partial(edits.load_added_partition, self.outputs))
        self.pending_operations.append(partial(edits.apply_edits, self.outputs))

    def flush_operations(self, is_final: bool = False) -> None:
        directory = self.context.storage.make_directory()
        items = [(index, int(index >= self.stored_count)) for index in range(len(self.row_offsets))]
        arguments = self.loaders, self.pending_operations, None if is_final else directory
        self.class_counts = []
        for statistics, class_counts, template in self.context.workers.stream_tasks(
            partition_state.run_operations, items, *arguments
        ):
            self.statistics.add_statistics(statistics)
            self.class_counts.append(class_counts)
            if template is not None:
                self.template = replace(
                    template,
                    source_row_count=self.outputs.template.source_row_count,
                    file_row_counts=self.outputs.template.file_row_counts,
                )
        self.state_directory.remove_files()
        self.state_directory, self.loaders = directory, [directory.load_value]
        self.pending_operations, self.stored_count = [], len(items)


def execute_partitions(
    analysis: SampleAnalysis, state: AuditedState, pipeline: FittedPipeline, holdout_fraction: float
) -> tuple[CleaningStatistics, AuditedState]:
    """Write the tables, the change log and the split. `state` is the result on the sample.

    The returned state holds the sample's rows as they were written. They can differ from those in
    `state`, because row steps ran on different strata.
    """
    context, partitions, sample = analysis.context, analysis.partitions, analysis.sample
    split = None
    if analysis.table.target:
        is_labeled = analysis.repaired_table.labels.is_not_null().to_numpy()
        split = SplitAssigner.from_sample(sample, state, is_labeled, holdout_fraction, context.seed)
    counter = ColumnCounter(
        {("cleaned", name): profile for name, profile in profile_changed_columns(state).items()}
    )
    parts = [
        ParquetParts(context.storage.make_directory(name))
        for name in (*TABLE_NAMES, "changes", "split")
    ]
    outputs = OutputParts(partitions.template, FrameAdapter(context.source.reader.schema), *parts)
    type_records = concat_logs(iter_type_changes(analysis.table.columns))
    # The third index sorts this part before those of the split.
    outputs.changes.write_log(
        type_records.select(CHANGES_SCHEMA.names()), outputs.template, 0, 0, 0
    )
    load_partition = partial(
        partition_state.load_initial_state,
        partition_directory=partitions.directory,
        keys_directory=sample.keys_directory,
        split=split,
    )
    row_offsets = context.row_offsets.tolist()
    scheduler = StepScheduler(
        context,
        outputs,
        row_offsets,
        context.source.row_count,
        [load_partition],
        len(row_offsets),
        partitions.directory,
        outputs.template,
    )
    repair_indices = [
        index
        for index, result in enumerate(state.results)
        if result.fitted_step and result.fitted_step.step.updates_cleaned
    ]
    write_cleaned = partial(partition_state.write_cleaned, outputs, counter)
    scheduler.pending_operations += [] if repair_indices else [write_cleaned]
    saved_steps = iter(pipeline.steps)
    for step_index, result in enumerate(state.results):
        report_progress(f"{format_step_title(step_index, result.step)} on all rows")
        if needs_labeled_rows(result.step):
            scheduler.pending_operations.append(partition_state.filter_labeled)
        if result.fitted_step:
            fitted = next(saved_steps)
            if fitted.step.is_cross_fitted:  # the saved state lacks the out-of-fold values
                sample_ids = sample.rows.global_ids
                fitted = CrossFittedStep(fitted.step, result.fitted_step.state, sample_ids)
            scheduler.schedule_column_step(step_index, fitted)
            records = result.log.filter(pl.col("row").is_null())  # the changes to columns
            outputs.changes.write_log(
                records.select(CHANGES_SCHEMA.names()), outputs.template, step_index + 1, 0
            )
            scheduler.statistics.change_counts[step_index].update(count_changes(records))
        elif isinstance(result.step, RowStep):
            scheduler.schedule_row_step(step_index, result.step)
        else:  # The step had no applicable columns.
            scheduler.pending_operations.append(partial(_record_skipped_step, step_index))
        scheduler.pending_operations += (
            [write_cleaned] if repair_indices[-1:] == [step_index] else []
        )
    report_progress("Writing all rows")
    scheduler.pending_operations.append(
        partial(
            partition_state.write_outputs,
            outputs,
            sample.rows.global_ids,
            context.sample_fraction,
            context.seed,
        )
    )
    scheduler.flush_operations(is_final=True)
    for name, part_schemas in scheduler.statistics.part_schemas.items():
        getattr(outputs, name).unify_schemas(context.workers, part_schemas)
    outputs.changes.ensure_schema_part(CHANGES_SCHEMA, partitions.template)
    train = _collect_sample_rows(scheduler, "train", sample, state.train)
    held_out = _collect_sample_rows(scheduler, "held_out", sample, state.held_out)
    statistics = _compute_statistics(scheduler, counter, state)
    return statistics, replace(state, train=train, held_out=held_out)


def _compute_statistics(
    scheduler: StepScheduler, counter: ColumnCounter, state: AuditedState
) -> CleaningStatistics:
    statistics, row_counts = scheduler.statistics, scheduler.statistics.row_counts
    profiles = counter.combine_counts(scheduler.context.workers, statistics.cell_counts)
    class_counts = {
        "before": sort_class_counts(statistics.initial_class_counts),
        "after": sort_class_counts(sum(scheduler.class_counts, Counter())),
    }
    steps = []
    for index, result in enumerate(state.results):
        # Starting from the sample's keys lists the columns in the order of a local run.
        change_counts = Counter(dict.fromkeys(count_changes(result.log), 0))
        change_counts.update(statistics.change_counts[index])
        shape = row_counts[index], result.shape[1]
        steps.append(
            StepStatistics(shape, change_counts, scheduler.metrics.get(index, result.metrics))
        )
    return CleaningStatistics(
        train_shape=(row_counts["train"], len(state.train.columns)),
        test_count=row_counts["held_out"],
        held_out_count=row_counts["held_out"],
        unlabeled_count=row_counts["unlabeled"],
        class_counts=class_counts if state.train.task is Task.CLASSIFICATION else None,
        column_profiles={
            name: profile | {"filled": statistics.imputed_counts[name]}
            for (_, name), profile in profiles.items()
        },
        steps=steps,
    )


def _collect_sample_rows(
    scheduler: StepScheduler, name: str, sample: FittingSample, template: Table
) -> Table:
    """Return the sample's rows among those written to table `name`, with their sample ids."""
    if not (blocks := scheduler.statistics.sample_blocks.get(name)):
        return template
    rows = ShuffledTable.from_blocks(pl.concat(blocks, how="diagonal_relaxed"), scheduler.template)
    ids = np.searchsorted(sample.rows.global_ids, rows.global_ids)
    ids[rows.source_row_count :] += np.arange(len(rows) - rows.source_row_count)
    return replace(template, ids=ids, values=rows.values, unparsed=rows.unparsed)


def _record_skipped_step(step_index: int, partition: PartitionState) -> None:
    partition.statistics.row_counts[step_index] = len(partition.state.train)
