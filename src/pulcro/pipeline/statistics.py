"""The statistics from which the summary is built. These functions compute them in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.findings import IssueKind
from pulcro.core.table import IntArray, Table
from pulcro.diagnosis.chart_data.example_rows import select_example_rows
from pulcro.diagnosis.chart_data.missing_patterns import (
    compute_missing_masks,
    count_missing_patterns,
)
from pulcro.diagnosis.chart_data.target import compute_relevance, count_classes
from pulcro.diagnosis.profile import SAMPLE_SIZE, profile_cleaned_columns, profile_columns
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.checks import CheckResults
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.change_log import add_source_column
from pulcro.recipe.runner import StepResult
from pulcro.report.summary import ChartData

EXAMPLE_COUNT = 8  # for each kind of finding
MAX_EXAMPLE_LENGTH = 200  # characters of a value

type ChangeCounts = Counter[tuple[str, str | None, str | None]]  # by action, column and kind


@dataclass(frozen=True)
class FindingStatistics:
    """The findings of one kind."""

    status_counts: Mapping[str, int]
    column_counts: Mapping[str, int]
    examples: list[dict[str, Any]]
    example_rows: ChartData | None


@dataclass(frozen=True)
class TableStatistics:
    """The table before cleaning."""

    target: str | None
    task: Task | None
    profiled_row_count: int
    relevance: ChartData | None
    label_overview: ChartData | None
    outlier_overview: ChartData | None
    skipped_checks: Mapping[IssueKind, str]  # with the reason
    # These cover all rows, on Dask too.
    files: Sequence[str]
    row_count: int
    class_counts: dict[str, int] | None
    column_profiles: list[ChartData]
    missing_counts: Mapping[str, int]
    missing_patterns: Counter[int]
    findings: Mapping[str, FindingStatistics]  # by kind
    sample_size: int | None = None  # if the table was analyzed on a sample


@dataclass(frozen=True)
class StepStatistics:
    shape: tuple[int, int]  # of the training table afterwards
    change_counts: ChangeCounts
    metrics: Mapping[str, float]

    @classmethod
    def from_result(cls, result: StepResult) -> Self:
        return cls(result.shape, count_changes(result.log), result.metrics)


@dataclass(frozen=True)
class CleaningStatistics:
    train_shape: tuple[int, int]
    test_count: int
    held_out_count: int
    unlabeled_count: int
    class_counts: dict[str, dict[str, int]] | None  # "before" and "after" the row steps
    column_profiles: dict[str, ChartData]  # of the columns that changed in the cleaned table
    steps: Sequence[StepStatistics]


def compute_table_statistics(
    analysis: DatasetAnalysis, check_results: CheckResults
) -> TableStatistics:
    table = analysis.repaired_table
    missing_masks = compute_missing_masks(table, analysis.repair_log, analysis.missing_counts)
    ranking = compute_relevance(table)
    relevant_names = ranking["shares"] if ranking else ()

    def describe_findings(kind: IssueKind, findings: pl.DataFrame) -> FindingStatistics:
        column_counts = findings.drop_nulls("column").group_by("column", maintain_order=True).len()
        return FindingStatistics(
            dict(findings["status"].value_counts().rows()),
            dict(column_counts.rows()),
            list_examples(findings, table),
            select_example_rows(kind, findings, analysis.table, missing_masks, relevant_names),
        )

    findings_by_kind = check_results.findings.partition_by("kind", as_dict=True)
    return TableStatistics(
        target=table.target,
        task=table.task,
        profiled_row_count=min(len(table), SAMPLE_SIZE),
        relevance=ranking,
        label_overview=check_results.label_overview,
        outlier_overview=check_results.outlier_overview,
        skipped_checks=check_results.skipped_checks,
        files=list(table.file_row_counts),
        row_count=len(table),
        class_counts=count_classes(table.labels) if table.task is Task.CLASSIFICATION else None,
        column_profiles=profile_columns(table, analysis.table, analysis.missing_counts),
        missing_counts=analysis.missing_counts,
        missing_patterns=count_missing_patterns(missing_masks),
        findings={
            kind: describe_findings(IssueKind(kind), frame)
            for (kind,), frame in findings_by_kind.items()
        },
    )


def list_examples(findings: pl.DataFrame, table: Table) -> list[dict[str, Any]]:
    examples = add_source_column(findings.head(EXAMPLE_COUNT), table).drop("kind")
    values = pl.col("value", "suggestion").str.head(MAX_EXAMPLE_LENGTH)
    return examples.with_columns(values).to_dicts()


def count_changes(log: pl.DataFrame) -> ChangeCounts:
    counts = log.group_by("action", "column", "kind", maintain_order=True).len()
    return Counter({(action, name, kind): count for action, name, kind, count in counts.rows()})


def compute_cleaning_statistics(state: AuditedState, test_count: int) -> CleaningStatistics:

    return CleaningStatistics(
        train_shape=(len(state.train), len(state.train.columns)),
        test_count=test_count,
        held_out_count=len(state.held_out),
        unlabeled_count=len(state.unlabeled_ids),
        class_counts={
            "before": count_classes(state.cleaned.labels.filter(state.training_mask)),
            "after": count_classes(state.train.labels),
        }
        if state.train.task is Task.CLASSIFICATION
        else None,
        column_profiles=profile_changed_columns(state),
        steps=list(map(StepStatistics.from_result, state.results)),
    )


def profile_changed_columns(state: AuditedState) -> dict[str, ChartData]:
    """Profile each column that a step changed in the cleaned table."""
    cleaned = state.cleaned
    imputed_ids: dict[str, IntArray] = {}
    rewritten_names: set[str] = set()  # later log records on these describe the training table only
    for result in state.results:
        rewritten_names.update(result.log.filter(action="rewrite_column")["column"])
        if not (result.fitted_step and result.fitted_step.step.updates_cleaned):
            continue
        edits = result.log.filter(pl.col("row") < len(cleaned), action="edit")
        for (name,), records in edits.select("column", "row").group_by("column"):
            if name in cleaned.columns and name not in rewritten_names:
                ids = records["row"].to_numpy()[: None if result.step.traits.imputes else 0]
                imputed_ids[name] = np.concatenate([imputed_ids.get(name, ids[:0]), ids])
    return profile_cleaned_columns(
        cleaned, {name: imputed_ids[name] for name in cleaned.columns if name in imputed_ids}
    )
