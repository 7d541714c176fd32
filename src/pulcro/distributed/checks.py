"""Run the checks on all rows, and compute the exact statistics of the diagnosis."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import or_

import numpy as np
import polars as pl

from pulcro.core.findings import FINDINGS_SCHEMA, IssueKind, rank_findings
from pulcro.core.steps import DistributedMode, RowStep
from pulcro.core.table import Table
from pulcro.diagnosis import columns
from pulcro.diagnosis.chart_data.missing_patterns import (
    compute_missing_masks,
    count_missing_patterns,
)
from pulcro.distributed import strata
from pulcro.distributed.context import ClusterContext
from pulcro.distributed.dataset import SampleAnalysis
from pulcro.distributed.findings import FindingCounts, FindingsWriter
from pulcro.distributed.initial_repairs import RepairedPartition, RepairedPartitions
from pulcro.distributed.sampling import sort_class_counts
from pulcro.distributed.shuffle_blocks import ShuffledTable, to_shuffle_block
from pulcro.distributed.split_groups import FittingSample
from pulcro.distributed.statistics import CellCounts, ColumnCounter
from pulcro.distributed.temp_storage import Shuffle, TempDirectory
from pulcro.pipeline import checks
from pulcro.pipeline.checks import CheckRequest, CheckResults
from pulcro.pipeline.statistics import (
    FindingStatistics,
    TableStatistics,
    compute_table_statistics,
    list_examples,
)
from pulcro.recipe.change_log import add_source_column
from pulcro.report.summary import ChartData
from pulcro.runtime.progress import report_progress

_ROW_COUNT_KINDS = (IssueKind.MISSING, IssueKind.IMBALANCE, IssueKind.DIMENSIONALITY)
_EQUALITY_KINDS = (IssueKind.DUPLICATE, IssueKind.CONTRADICTION)
_COLUMN_STAGE, _FIRST_ROW_STAGE = 0, 2  # Stage indices, which order the parts of findings.parquet.


def check_partitions(analysis: SampleAnalysis, request: CheckRequest) -> TableStatistics:
    """Write findings.parquet. Charts and example rows use the sample; counts use all rows."""
    context, partitions, sample = analysis.context, analysis.partitions, analysis.sample
    row_ids, template = sample.rows.global_ids, partitions.template
    sample_request = replace(request, plan=[], state=None)
    sample_findings = checks.run_checks(context.source.schema, analysis, sample_request).findings
    sample_findings = sample_findings.filter(~pl.col("kind").is_in(_EQUALITY_KINDS))
    has_row = pl.col("row").is_not_null()
    column_findings = rank_findings(
        _recompute_column_findings(partitions, sample_findings.filter(~has_row))
    )
    writer = replace(partitions.findings_writer, sample_ids=row_ids)
    counts = partitions.finding_counts + writer.write_findings([column_findings], _COLUMN_STAGE, 0)

    excluded_names = [
        name for name in request.excluded_names if name in template.get_feature_names()
    ]
    steps = checks.select_detectors(template.task, request.plan)
    row_counts, row_checks = _run_row_checks(
        context, partitions, sample, writer, excluded_names, steps.values(), request.plan is None
    )
    counts += row_counts
    writer.parts.ensure_schema_part(FINDINGS_SCHEMA, template)

    positions = pl.Series(row_ids).search_sorted(row_counts.sample_findings["row"]).cast(pl.Int64)
    is_missing = pl.col("kind") == IssueKind.MISSING
    examples = [
        sample_findings.filter(has_row | is_missing),
        column_findings.filter(~is_missing),
        row_counts.sample_findings.with_columns(row=positions),
    ]
    skipped_checks = checks.list_skipped_checks(
        analysis.repaired_table.drop_columns(excluded_names), request.plan
    )
    estimates = compute_table_statistics(
        analysis,
        replace(row_checks, findings=rank_findings(examples), skipped_checks=skipped_checks),
    )
    profiles, patterns = _count_cells(context, partitions, estimates.column_profiles)
    return replace(
        estimates,
        files=list(template.file_row_counts),
        row_count=template.source_row_count,
        class_counts=estimates.class_counts
        and sort_class_counts(partitions.rare_counts.class_counts),
        column_profiles=profiles,
        missing_counts=partitions.missing_counts,
        missing_patterns=patterns,
        findings={**estimates.findings, **dict(_count_findings(counts, estimates, analysis))},
        sample_size=len(analysis.table),
    )


def _recompute_column_findings(
    partitions: RepairedPartitions, sample_findings: pl.DataFrame
) -> list[pl.DataFrame]:
    """Return the sample's column findings, recomputing those that depend on row counts."""

    def make_template(row_count: int) -> Table:
        return replace(partitions.template, ids=np.broadcast_to(0, row_count))

    template, kinds = partitions.template, set(sample_findings["kind"])
    findings = [sample_findings.filter(~pl.col("kind").is_in(_ROW_COUNT_KINDS))]
    findings += columns.find_missing_values(
        make_template(template.source_row_count), partitions.missing_counts
    )
    if IssueKind.IMBALANCE in kinds:
        findings.append(
            columns.make_imbalance_finding(
                template.target, sort_class_counts(partitions.rare_counts.class_counts)
            )
        )
    if IssueKind.DIMENSIONALITY in kinds:
        unlabeled_count = partitions.missing_counts[template.target] if template.target else 0
        findings.append(
            columns.make_dimensionality_finding(
                make_template(template.source_row_count - unlabeled_count)
            )
        )
    return findings


def _run_row_checks(
    context: ClusterContext,
    partitions: RepairedPartitions,
    sample: FittingSample,
    writer: FindingsWriter,
    excluded_names: Sequence[str],
    steps: Collection[RowStep],
    use_defaults: bool,
) -> tuple[FindingCounts, CheckResults]:
    """Run each step on a shuffle that colocates the rows it compares.

    The returned chart data comes from the first stratum.
    """
    table, counts = partitions.template.drop_columns(excluded_names), FindingCounts()
    chart_checks = CheckResults(FINDINGS_SCHEMA.to_frame(), {}, None)
    steps_by_key: dict[tuple[str, ...] | None, list[RowStep]] = {}
    for step in steps:
        if step.distributed_mode is not DistributedMode.EXACT:
            steps_by_key.setdefault(None, []).append(step)
        elif names := tuple(table.get_equality_key()):
            has_columns = step.columns and set(step.columns) <= set(table.columns)
            steps_by_key.setdefault(step.columns if has_columns else names, []).append(step)
    for stage, (key, key_steps) in enumerate(steps_by_key.items(), _FIRST_ROW_STAGE):
        report_progress(
            "Checking all rows for " + " and ".join(f"{step.issue_kind}s" for step in key_steps)
        )
        shuffle = (
            partitions.shuffle_by_value(context, key)
            if key
            else _shuffle_into_strata(context, partitions, sample.keys_directory)
        )
        arguments = shuffle, writer, stage, excluded_names, key_steps, use_defaults, context.seed
        for bucket_counts, bucket_checks in context.workers.stream_tasks(
            _check_bucket, range(shuffle.bucket_count), *arguments
        ):
            counts += bucket_counts
            chart_checks = bucket_checks if bucket_checks and not key else chart_checks
        shuffle.remove_files()
    for shuffle in partitions.value_shuffles.values():
        shuffle.remove_files()
    partitions.value_shuffles.clear()
    return counts, chart_checks


def _shuffle_into_strata(
    context: ClusterContext, partitions: RepairedPartitions, keys_directory: TempDirectory
) -> Shuffle:
    shuffle = context.storage.make_shuffle(
        strata.count_strata(partitions.class_counts, context.sample_size)
    )
    class_offsets = enumerate(strata.compute_class_offsets(partitions.class_counts))
    context.workers.map_tasks(
        _send_to_strata, class_offsets, partitions.directory, keys_directory, shuffle, context.seed
    )
    shuffle.finalize_buckets(context.workers)
    return shuffle


def _send_to_strata(
    item: tuple[int, strata.ClassOffsets],
    directory: TempDirectory,
    keys_directory: TempDirectory,
    shuffle: Shuffle,
    seed: int,
) -> None:
    index, class_offsets = item
    table = directory.load_value(index).repaired_table
    buckets = strata.assign_strata(table, class_offsets, shuffle.bucket_count, seed)
    shuffle.send_rows(index, to_shuffle_block(table, keys_directory.load_value(index)), buckets)


def _check_bucket(
    bucket: int,
    shuffle: Shuffle,
    writer: FindingsWriter,
    stage: int,
    excluded_names: Sequence[str],
    steps: Sequence[RowStep],
    use_defaults: bool,
    seed: int,
) -> tuple[FindingCounts, CheckResults | None]:
    if (blocks := shuffle.receive_rows(bucket)) is None:
        return FindingCounts(), None
    table = ShuffledTable.from_blocks(blocks, writer.template)
    row_checks = checks.check_rows(table.drop_columns(excluded_names), steps, use_defaults, seed)
    counts = writer.write_findings([table.with_global_ids(row_checks.findings)], stage, bucket)
    return counts, None if bucket else replace(row_checks, findings=FINDINGS_SCHEMA.to_frame())


def _count_findings(
    counts: FindingCounts, estimates: TableStatistics, analysis: SampleAnalysis
) -> Iterator[tuple[str, FindingStatistics]]:
    template = analysis.partitions.template
    for kind in IssueKind:
        if not (by_column := counts.count_by_column(kind)):
            continue
        excerpt = estimates.findings[kind].example_rows if kind in estimates.findings else None
        if excerpt:  # Its rows are positions in the sample.
            row_ids = analysis.sample.rows.global_ids[[row["row"] for row in excerpt["rows"]]]
            locations = add_source_column(pl.DataFrame({"row": row_ids}), template).to_dicts()
            excerpt = excerpt | {"rows": list(map(or_, excerpt["rows"], locations, strict=True))}
        statistics = FindingStatistics(
            {status: count for (k, status), count in counts.status_counts.items() if k == kind},
            {name: count for name, count in by_column.items() if name is not None},
            list_examples(counts.top_findings.filter(kind=kind), template),
            excerpt,
        )
        yield kind, statistics


def _count_cells(
    context: ClusterContext, partitions: RepairedPartitions, sample_profiles: list[ChartData]
) -> tuple[list[ChartData], Counter[int]]:
    """Return the column profiles with exact counts, and the patterns of missing values."""
    report_progress("Counting categories and missing values")
    profiles_by_key = {("repaired", profile["name"]): profile for profile in sample_profiles}
    profiles_by_key |= {
        ("as_read", p["name"]): p["as_read"] for p in sample_profiles if "as_read" in p
    }
    counter = ColumnCounter(
        profiles_by_key, context.storage.make_shuffle(len(context.partition_indices))
    )
    counts, patterns = CellCounts(), Counter[int]()
    arguments = partitions.directory, counter, partitions.missing_counts
    for cell_counts, pattern_counts in context.workers.stream_tasks(
        _count_partition, context.partition_indices, *arguments
    ):
        counts.add_counts(cell_counts)
        patterns.update(pattern_counts)
    exact_profiles = counter.combine_counts(context.workers, counts)
    profiles = {
        name: exact_profiles["repaired", name] | {"missing": partitions.missing_counts[name]}
        for name in (profile["name"] for profile in sample_profiles)
    }
    for (view, name), profile in exact_profiles.items():
        if view == "as_read":
            profiles[name]["as_read"] = profile
    return list(profiles.values()), patterns


def _count_partition(
    index: int, directory: TempDirectory, counter: ColumnCounter, missing_counts: Mapping[str, int]
) -> tuple[CellCounts, Counter[int]]:
    partition: RepairedPartition = directory.load_value(index)
    counts = counter.count_partition(
        index, {"repaired": partition.repaired_table, "as_read": partition.raw_table}
    )
    masks = compute_missing_masks(
        partition.repaired_table, partition.nullified_records, missing_counts
    )
    return counts, count_missing_patterns(masks)
