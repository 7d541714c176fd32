"""Parse every partition and apply the repairs that were fitted in the sample's analysis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.distributed.context import ClusterContext
from pulcro.distributed.findings import FindingCounts, FindingsWriter
from pulcro.distributed.hashing import assign_buckets
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.distributed.partitions import Partition, PartitionReader
from pulcro.distributed.sampling import ClassCounts, RareValueCounts, count_classes
from pulcro.distributed.shuffle_blocks import PartitionKeys, make_empty_table, to_shuffle_block
from pulcro.distributed.temp_storage import Shuffle, TempDirectory
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.cell_findings import list_analysis_findings
from pulcro.recipe import serialization
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.transform import transform_with_log
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.progress import report_progress
from pulcro.tables.type_inference import parse_columns

_REPAIR_STAGE = 1


@dataclass(frozen=True)
class RepairedPartition:
    """One partition, before and after the initial repairs."""

    row_offset: int
    raw_table: Table
    repaired_table: Table
    # Change log records of the repairs that set cells to missing.
    nullified_records: pl.DataFrame


@dataclass(frozen=True)
class PartitionAnalyzer:
    """Builds a `DatasetAnalysis` of any rows from the types and repairs fitted on the sample."""

    analysis: DatasetAnalysis  # The sample's analysis, without rows.
    repairs: FittedPipeline
    planned_keys: frozenset[str] | None  # The method keys of the plan, if there is one.

    def __call__(self, raw_table: Table) -> DatasetAnalysis:
        with collect_notices():
            repaired_table, log = transform_with_log(self.repairs, raw_table)
            unrepaired = {
                fitted.step.key: [*fitted.step.find_unrepaired(fitted.state, repaired_table)]
                for fitted in self.repairs.steps
            }
        return replace(
            self.analysis,
            table=raw_table,
            # As in the cleaned table, without the indicator columns that a repair adds.
            repaired_table=repaired_table.select(raw_table.columns),
            repair_log=log,
            unrepaired_findings=unrepaired,
        )


@dataclass(frozen=True)
class RepairedPartitions:
    directory: TempDirectory
    analyzer: PartitionAnalyzer
    template: Table  # The full table's columns and metadata, without rows.
    findings_writer: FindingsWriter
    finding_counts: FindingCounts
    missing_counts: Mapping[str, int]
    rare_counts: RareValueCounts
    class_counts: Sequence[ClassCounts]  # One entry per partition.
    value_shuffles: dict[tuple[str, ...], Shuffle]  # Cached hash shuffles, by key columns.

    def shuffle_by_value(self, context: ClusterContext, names: Sequence[str]) -> Shuffle:
        """Hash-shuffle the repaired rows, so that rows equal in `names` share a bucket."""
        if (key := tuple(names)) not in self.value_shuffles:
            self.value_shuffles[key] = shuffle = context.storage.make_shuffle(
                len(context.partition_indices)
            )
            context.workers.map_tasks(
                _send_by_value, context.partition_indices, self.directory, key, shuffle
            )
            shuffle.finalize_buckets(context.workers)
        return self.value_shuffles[key]


def repair_partitions(
    context: ClusterContext, analysis: DatasetAnalysis, plan: Sequence[Step] | None
) -> RepairedPartitions:
    report_progress("Repairing all rows")

    template = replace(
        make_empty_table(analysis.table),
        source_row_count=context.source.row_count,
        file_row_counts=context.source.schema.file_row_counts,
    )
    empty_analysis = replace(
        analysis,
        table=template,
        repaired_table=template,
        repair_log=analysis.repair_log.clear(),
        unrepaired_findings={},
        fitted_repairs=(),
        repair_input=None,
    )
    repairs = FittedPipeline(
        context.source.schema.read_options,
        template.task,
        template.columns,
        (*analysis.fitted_repairs,),
        (),
        {},
    )
    planned_keys = None if plan is None else frozenset(step.key for step in plan)
    analyzer = PartitionAnalyzer(empty_analysis, reload_pipeline(context, repairs), planned_keys)
    directory = context.storage.make_directory()
    findings_writer = FindingsWriter(
        ParquetParts(context.storage.make_directory("findings")), template
    )
    rare_counts = RareValueCounts.from_sample(analysis.repaired_table)
    finding_counts, class_counts = FindingCounts(), []
    missing_counts: Counter[str] = Counter()
    arguments = context.source.reader, analyzer, directory, findings_writer, replace(rare_counts)
    for task_findings, task_missing, task_rare, task_classes in context.workers.stream_tasks(
        _repair_partition, context.source.partitions, *arguments
    ):
        finding_counts += task_findings
        missing_counts.update(task_missing)
        rare_counts.counts.update(task_rare)
        rare_counts.class_counts.update(task_classes)
        class_counts.append(task_classes)
    return RepairedPartitions(
        directory,
        analyzer,
        template,
        findings_writer,
        finding_counts,
        missing_counts,
        rare_counts,
        class_counts,
        {},
    )


def reload_pipeline(context: ClusterContext, pipeline: FittedPipeline) -> FittedPipeline:
    """Save and reload `pipeline`, which drops any state cached from the sample's rows."""
    path = context.storage.make_directory().path / "recipe.pulcro"
    serialization.save_pipeline(pipeline, path)
    return serialization.load_pipeline(path)


def _repair_partition(
    partition: Partition,
    reader: PartitionReader,
    analyzer: PartitionAnalyzer,
    directory: TempDirectory,
    findings_writer: FindingsWriter,
    rare_counts: RareValueCounts,
) -> tuple[FindingCounts, dict[str, int], dict[tuple[str, str], int], ClassCounts]:
    template = analyzer.analysis.table
    analysis = analyzer(
        replace(
            parse_columns(reader(partition), template.columns),
            task=template.task,
            knowledge=template.knowledge,
        )
    )
    nullified_records = analysis.repair_log.filter(pl.col("after").is_null())
    directory.store_value(
        partition.index,
        RepairedPartition(
            partition.row_offset, analysis.table, analysis.repaired_table, nullified_records
        ),
    )
    findings = list_analysis_findings(analysis, analyzer.planned_keys)
    global_findings = [
        findings.drop_nulls("row").with_columns(pl.col("row") + partition.row_offset)
    ]
    value_counts = {
        key: int(mask.sum()) for key, mask in rare_counts.iter_rare_masks(analysis.repaired_table)
    }
    return (
        findings_writer.write_findings(global_findings, _REPAIR_STAGE, partition.index),
        analysis.missing_counts,
        value_counts,
        count_classes(analysis.repaired_table),
    )


def _send_by_value(
    index: int, directory: TempDirectory, names: Sequence[str], shuffle: Shuffle
) -> None:
    partition = directory.load_value(index)
    buckets = assign_buckets(partition.repaired_table, names, shuffle.bucket_count)
    shuffle.send_rows(
        index,
        to_shuffle_block(partition.repaired_table, PartitionKeys(partition.row_offset)),
        buckets,
    )
