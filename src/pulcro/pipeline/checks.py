"""The data quality checks, which run on all rows and produce the findings."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pulcro.advice import Ontology
from pulcro.advice.meta_features import compute_facts
from pulcro.core.columns import MIXED, SUPERVISED_TASKS, Task
from pulcro.core.findings import IssueKind, make_findings, rank_findings
from pulcro.core.steps import RowStep, Step
from pulcro.core.table import Table
from pulcro.diagnosis import columns, outliers, rows
from pulcro.diagnosis.chart_data.target import count_classes
from pulcro.diagnosis.leaks import Leak
from pulcro.methods.duplicates.exact import ExactDuplicates
from pulcro.methods.labels.contradictions import ContradictionResolver
from pulcro.methods.labels.posterior import PosteriorLabelFilter
from pulcro.methods.labels.residuals import ResidualFilter
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.cell_findings import CleanedEdits, list_analysis_findings
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.runner import StepResult
from pulcro.tables.raw_table import RawTable

_REQUIRED_TASKS = {
    IssueKind.LEAK: SUPERVISED_TASKS,
    IssueKind.SUSPECTED_LEAK: SUPERVISED_TASKS,
    IssueKind.TARGET_SHIFT: SUPERVISED_TASKS,
    IssueKind.LABEL: SUPERVISED_TASKS,
    IssueKind.CONTRADICTION: frozenset({Task.CLASSIFICATION}),
    IssueKind.IMBALANCE: frozenset({Task.CLASSIFICATION}),
}


@dataclass(frozen=True)
class CheckResults:
    findings: pl.DataFrame
    skipped_checks: dict[IssueKind, str]  # with the reason for each
    label_overview: dict[str, Any] | None
    outlier_overview: dict[str, Any] | None = None


@dataclass(frozen=True)
class CheckRequest:
    leaks: Sequence[Leak]
    excluded_names: Collection[str]  # not used for training; a leak would hide label noise
    plan: Sequence[Step] | None = None
    # the finished cleaning; it determines each finding's status
    state: AuditedState | None = None


def run_checks(
    raw_table: RawTable, analysis: DatasetAnalysis, request: CheckRequest
) -> CheckResults:
    """Run every check on the rows of `analysis`."""
    excluded_names, plan = request.excluded_names, request.plan
    full_table = analysis.repaired_table
    table = full_table.drop_columns(
        name for name in excluded_names if name in full_table.get_feature_names()
    )
    edits = CleanedEdits(request.state) if request.state else None
    frames = [
        *_list_leak_findings(request.leaks, excluded_names),
        rows.report_unreadable_lines(raw_table.skipped_lines, len(raw_table.file_row_counts) > 1),
        *raw_table.findings,
        edits.list_findings(analysis) if edits else list_analysis_findings(analysis),
        *columns.find_missing_values(full_table, analysis.missing_counts),
        *columns.make_column_findings(IssueKind.IDENTIFIER, analysis.identifiers),
        *columns.make_column_findings(
            IssueKind.CONSTANT, columns.find_constant_columns(full_table)
        ),
        *columns.find_redundant_columns(table),
        *_check_balance_and_width(table.filter_labeled(), analysis.options.ontology),
    ]
    steps = select_detectors(table.task, plan)
    results = request.state.results if request.state else ()
    row_results = check_rows(table, steps.values(), plan is None, analysis.options.seed, results)
    findings = rank_findings([*frames, row_results.findings])
    return replace(
        row_results,
        findings=edits.mark_applied(findings) if edits else findings,
        skipped_checks=list_skipped_checks(table, plan),
    )


def check_rows(
    table: Table,
    steps: Collection[RowStep],
    is_default_detector: bool,
    seed: int,
    results: Sequence[StepResult] = (),
) -> CheckResults:
    """Return a finding for each row that `steps` would drop or relabel.

    With `is_default_detector`, the outlier check that needs no step runs too.
    """
    labeled_table, outlier_overview, label_overview = table.filter_labeled(), None, None
    frames: list[pl.DataFrame] = []
    if is_default_detector and (found := outliers.find_outliers(table, seed)):
        frames.append(found.findings)
        outlier_overview = found.build_overview(table)
    for step in steps:
        if dry_run := rows.dry_run_step(
            step, labeled_table if step.tasks else table, seed, results
        ):
            frames += rows.find_flagged_rows(dry_run)
            if step.issue_kind is IssueKind.OUTLIER:
                outlier_overview = rows.summarize_outliers(dry_run)
        if isinstance(step, PosteriorLabelFilter):
            label_overview = rows.summarize_label_noise(step, labeled_table, seed)
    return CheckResults(rank_findings(frames), {}, label_overview, outlier_overview)


def select_detectors(
    task: Task | None, plan: Sequence[Step] | None
) -> dict[IssueKind | None, RowStep]:
    """Return the step that detects each kind of row issue. A `plan` replaces the costly ones."""
    # With action="relabel", the findings include a suggested label.
    default_steps = [PosteriorLabelFilter(action="relabel"), ResidualFilter(action="relabel")]
    steps = [
        ExactDuplicates(),
        ContradictionResolver(),
        *(default_steps if plan is None else plan[::-1]),
    ]
    return {
        step.issue_kind: step
        for step in steps
        if isinstance(step, RowStep) and step.issue_kind and (not step.tasks or task in step.tasks)
    }


def _list_leak_findings(
    leaks: Sequence[Leak], excluded_names: Collection[str]
) -> Iterator[pl.DataFrame]:
    for leak in leaks:
        if not leak.columns:
            yield make_findings(IssueKind.TARGET_SHIFT, score=leak.score, reason=leak.reason)
        for name in leak.columns:
            is_confirmed = leak.certain and name in excluded_names
            kind = IssueKind.LEAK if is_confirmed else IssueKind.SUSPECTED_LEAK
            yield make_findings(kind, column=name, score=leak.score, reason=leak.reason)


def _check_balance_and_width(labeled_table: Table, ontology: Ontology) -> Iterator[pl.DataFrame]:
    """Yield findings on class imbalance and dimensionality, by the ontology's thresholds."""
    issues = ontology.infer_issues(compute_facts(labeled_table))
    if "imbalancedClass" in issues:
        yield columns.make_imbalance_finding(
            labeled_table.target, count_classes(labeled_table.labels)
        )
    if "highDimensionality" in issues:
        yield columns.make_dimensionality_finding(labeled_table)


def is_check_applicable(kind: IssueKind, task: Task | None) -> bool:
    return kind not in _REQUIRED_TASKS or task in _REQUIRED_TASKS[kind]


def list_skipped_checks(table: Table, plan: Sequence[Step] | None) -> dict[IssueKind, str]:
    reasons = {}
    for kind in (IssueKind.OUTLIER, IssueKind.LABEL):
        if plan is not None and kind not in select_detectors(table.task, plan):
            reasons[kind] = "the plan does not need it"
        elif not table.get_feature_names(MIXED):
            reasons[kind] = "there is no feature to check"
        elif len(table) < outliers.MIN_ROWS:
            reasons[kind] = "there are too few rows"
    for kind in IssueKind:
        if not is_check_applicable(kind, table.task):
            reasons[kind] = "it needs a categorical target" if table.target else "it needs a target"
    return reasons
