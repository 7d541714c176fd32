"""Apply a fitted pipeline to every partition, with the same result as on the full table."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from pulcro.core.table import Table
from pulcro.distributed.context import ClusterContext
from pulcro.distributed.ordered_steps import PrecomputedStep, transform_in_order
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.distributed.partitions import Partition, PartitionReader
from pulcro.distributed.shuffle_blocks import make_empty_table
from pulcro.distributed.temp_storage import Shuffle
from pulcro.recipe import change_log
from pulcro.recipe.batch_scan import drop_rejected_rows
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.schema import SchemaTracker
from pulcro.recipe.transform import ChangeHandler, transform_partition
from pulcro.recipe.transform_warnings import TransformWarnings
from pulcro.runtime.progress import Stage, report_progress


@dataclass(frozen=True)
class _PartitionTransformer:
    pipeline: FittedPipeline
    reader: PartitionReader
    row_count: int  # Of all partitions.
    is_rejected: pl.Series | None  # The rows to leave out.

    schema: SchemaTracker = field(default_factory=SchemaTracker)  # The widest dtypes so far.
    # Precomputed results of the order-dependent steps, by step index.
    ordered_results: Mapping[int, Shuffle] = field(default_factory=dict)

    def transform(
        self,
        partition: Partition,
        schema: SchemaTracker,
        warnings: TransformWarnings,
        on_changes: ChangeHandler | None = None,
    ) -> Table:
        def transform_step(index: int, fitted: FittedStep, rows: Table) -> Table:
            if index in self.ordered_results:
                results = self.ordered_results[index].receive_rows(partition.index)
                fitted = PrecomputedStep(fitted.step, fitted.state, results, partition.row_offset)
            return fitted.transform(rows)

        with warnings.collect_notices():
            rows = self.pipeline.parse_table(self.reader(partition))
        rows = drop_rejected_rows(rows, self.is_rejected, partition.row_offset)
        warnings.row_offset, warnings.batch_row_count = partition.row_offset, self.row_count
        return transform_partition(
            self.pipeline,
            rows,
            warnings,
            on_changes=on_changes,
            schema=schema,
            transform_step=transform_step,
        )

    def load_step_input(
        self, step_index: int, partitions: list[Partition], partition_index: int
    ) -> tuple[Table, None]:
        pipeline = replace(self.pipeline, steps=self.pipeline.steps[:step_index])
        rows = replace(self, pipeline=pipeline).transform(
            partitions[partition_index], deepcopy(self.schema), TransformWarnings()
        )
        return rows, None


def transform_partitions(
    context: ClusterContext,
    pipeline: FittedPipeline,
    row_parts: ParquetParts,
    log_parts: ParquetParts | None = None,
    is_rejected: pl.Series | None = None,
) -> None:
    """Write the transformed rows to `row_parts` and their change log to `log_parts`.

    A partition is recomputed if another one needed a wider dtype; see `recipe.schema`.
    """
    report_progress(Stage.TRANSFORM)
    workers, partitions = context.workers, context.source.partitions
    transformer = _PartitionTransformer(
        pipeline, context.source.reader, context.source.row_count, is_rejected
    )
    for step_index, fitted in enumerate(pipeline.steps):
        if fitted.step.depends_on_order:
            load_rows = partial(transformer.load_step_input, step_index, partitions)
            results = transform_in_order(
                workers, context.storage, fitted, load_rows, context.row_offsets
            )
            transformer = replace(
                transformer, ordered_results={**transformer.ordered_results, step_index: results}
            )
    first_pass_warnings, merged_schema, pending = None, SchemaTracker(), partitions
    fingerprints: dict[int, int] = {}  # Schema fingerprint by partition index.
    column_records = change_log.concat_logs([]).with_columns(step_index=pl.lit(0))
    while pending:
        warnings = TransformWarnings()
        task_results = workers.stream_tasks(
            _write_partition,
            pending,
            replace(transformer, schema=deepcopy(merged_schema)),
            row_parts,
            log_parts,
        )
        for partition, (schema, task_warnings, records) in zip(pending, task_results, strict=True):
            fingerprints[partition.index] = schema.fingerprint
            merged_schema.merge_schema(schema)
            warnings.merge_warnings(task_warnings)
            column_records = pl.concat([column_records, records]).unique(maintain_order=True)
        first_pass_warnings = first_pass_warnings or warnings
        expected_fingerprint = merged_schema.fingerprint
        pending = [
            partition
            for partition in partitions
            if fingerprints[partition.index] != expected_fingerprint
        ]
    if log_parts:
        template = Table(
            context.row_offsets[:0],
            0,
            {},
            {},
            file_row_counts=context.source.schema.file_row_counts,
        )
        for (step_index,), records in column_records.group_by("step_index"):
            log_parts.write_log(
                records.select(change_log.CHANGES_SCHEMA.names()), template, step_index + 1, 0
            )
        log_parts.ensure_schema_part(change_log.CHANGES_SCHEMA, template)
    assert first_pass_warnings is not None
    first_pass_warnings.emit_notices(pipeline)


def _write_partition(
    partition: Partition,
    transformer: _PartitionTransformer,
    row_parts: ParquetParts,
    log_parts: ParquetParts | None,
) -> tuple[SchemaTracker, TransformWarnings, pl.DataFrame]:
    schema, warnings = deepcopy(transformer.schema), TransformWarnings()
    records_by_step: dict[int, list[pl.DataFrame]] = {}

    def collect_changes(index: int, _: list[str], records: list[pl.DataFrame]) -> None:
        records_by_step[index] = records

    rows = transformer.transform(
        partition, schema, warnings, collect_changes if log_parts else None
    )
    row_parts.write(schema.to_frame(rows, transformer.reader.schema), partition.index)
    column_records = [change_log.concat_logs([]).with_columns(step_index=pl.lit(0))]
    for step_index, frames in records_by_step.items():
        assert log_parts is not None
        records = change_log.concat_logs(frames)
        column_records.append(
            records.filter(pl.col("row").is_null()).with_columns(step_index=pl.lit(step_index))
        )
        cell_records = records.drop_nulls("row").with_columns(pl.col("row") + partition.row_offset)
        template = replace(
            make_empty_table(rows), file_row_counts=transformer.reader.schema.file_row_counts
        )
        log_parts.write_log(
            cell_records.select(change_log.CHANGES_SCHEMA.names()),
            template,
            step_index + 1,
            partition.index + 1,
        )
    return schema, warnings, pl.concat(column_records)
