"""The summary and the findings table of a validation, from which its reports are rendered."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import polars as pl

from pulcro.core.columns import Column, Role
from pulcro.core.findings import FINDINGS_SCHEMA, FindingStatus
from pulcro.core.table import Table
from pulcro.recipe.change_log import add_source_column
from pulcro.tables.type_inference.cells import count_values
from pulcro.validation.comparison import ColumnComparison
from pulcro.validation.distributions import CategoryDistribution, NumberDistribution
from pulcro.validation.findings import CheckKind, Finding, Severity
from pulcro.validation.profile import TrainingProfile
from pulcro.validation.significance import MIN_BATCH_ROWS
from pulcro.validation.statistics import BatchStatistics
from pulcro.validation.verdict import Verdict

BIN_COUNT = 24
MAX_CHART_CATEGORIES = 5
MAX_CHART_NEW_CATEGORIES = 2
MAX_EXAMPLE_ROWS = 3
_SCHEMA = pl.Schema([*FINDINGS_SCHEMA.items(), ("severity", pl.String())])
_PROFILE_KINDS = ("swap", "constant", "sign", "scale", "shift", "category", "format", "label")


class ValidationSummary(TypedDict):
    passed: bool
    files: list[str]
    rows: int
    training_rows: int  # in the profile's sample
    rejected_rows: int  # those that fail a row check
    fail_on: list[str]
    findings: list[dict[str, Any]]  # errors first, then by the importance of their column
    row_checks: list[dict[str, Any]]
    columns: list[dict[str, Any]]
    renames: dict[str, list[str]]
    extra_columns: list[str]
    unused_columns: list[str]
    skipped_checks: list[dict[str, Any]]
    notices: list[str]


def build_validation_summary(
    profile: TrainingProfile,
    columns: Mapping[str, Column],
    statistics: BatchStatistics,
    verdict: Verdict,
    failing_kinds: Collection[CheckKind],
    notices: Sequence[str],
) -> ValidationSummary:
    def get_importance(name: str | None) -> float:
        return profile.columns[name].importance if name in profile.columns else 0

    def describe_finding(finding: Finding) -> dict[str, Any]:
        is_error = finding.can_fail and finding.kind in failing_kinds
        return {
            "kind": finding.kind.value,
            "column": finding.column,
            "severity": (Severity.ERROR if is_error else Severity.WARNING).value,
            "message": finding.message,
            "effect": round(finding.effect, 4),
            "importance": get_importance(finding.column),
            "suggestion": finding.suggestion,
        }

    ranked = sorted(verdict.findings, key=lambda finding: list(CheckKind).index(finding.kind))
    findings = sorted(
        map(describe_finding, ranked),
        key=lambda item: (item["severity"] != Severity.ERROR, -item["importance"]),
    )
    severities = {item["column"]: item["severity"] for item in reversed(findings)}
    used_names = [name for name, column in profile.columns.items() if column.is_used]
    column_summaries = [
        {"name": name, "kind": columns[name].kind.value, "severity": severities.get(name)}
        | _describe_column(verdict.comparisons[name])
        for name in sorted(used_names, key=lambda name: -get_importance(name))
        if name in verdict.comparisons
    ]
    locator = _make_locator(statistics)
    return ValidationSummary(
        passed=all(item["severity"] != Severity.ERROR for item in findings),
        files=list(statistics.file_row_counts),
        rows=statistics.sample.row_count,
        training_rows=profile.row_count,
        rejected_rows=statistics.rejected_count,
        fail_on=[kind.value for kind in CheckKind if kind in failing_kinds],
        findings=findings,
        row_checks=[
            {
                "kind": check.kind.value,
                "column": check.column,
                "reason": check.reason,
                "rows": count,
                "examples": _list_examples(statistics.examples[check], locator),
            }
            for check, count in sorted(
                statistics.violation_counts.items(),
                key=lambda pair: (-pair[1], pair[0].column, pair[0].reason),
            )
        ],
        columns=sorted(column_summaries, key=lambda item: item["severity"] is None),
        renames=verdict.renames,
        extra_columns=statistics.extra_names,
        unused_columns=[name for name in columns if name not in used_names],
        skipped_checks=_list_skipped_checks(profile, statistics.sample.row_count),
        notices=list(notices),
    )


def build_findings_frame(summary: ValidationSummary, statistics: BatchStatistics) -> pl.DataFrame:
    """Return the findings on the batch, then the first rows that fail each row check."""
    records = [
        item | {"score": item["effect"], "reason": item["message"]} for item in summary["findings"]
    ]
    row_records = [
        {"row": row, "column": check.column, "kind": check.kind.value, "value": cell}
        | {"reason": check.reason, "severity": Severity.INFO.value}
        for check, examples in statistics.examples.items()
        for row, cell in examples
    ]
    records += sorted(row_records, key=lambda item: (item["row"], item["column"], item["reason"]))
    frame = pl.DataFrame(
        {name: [record.get(name) for record in records] for name in _SCHEMA}, _SCHEMA
    ).with_columns(status=pl.lit(FindingStatus.REPORTED.value))
    return add_source_column(frame, _make_locator(statistics))


def _make_locator(statistics: BatchStatistics) -> Table:
    """Return a table without rows that maps row ids to files."""
    return Table(np.empty(0, np.int64), 0, {}, {}, file_row_counts=statistics.file_row_counts)


def _list_examples(examples: list[tuple[int, str | None]], locator: Table) -> list[dict[str, Any]]:
    ids, cells = zip(*examples[:MAX_EXAMPLE_ROWS], strict=True)
    rows = Table(np.array(ids), 0, {}, {}, file_row_counts=locator.file_row_counts)
    names = rows.format_row_names(np.arange(len(ids)))
    return [{"row": name, "value": cell} for name, cell in zip(names, cells, strict=True)]


def _list_skipped_checks(profile: TrainingProfile, row_count: int) -> list[dict[str, Any]]:
    if not profile.row_count:
        reason = (
            "The recipe has no profile of its training rows, so missing rates and discovered rules "
            'are not checked either. Run "pulcro clean" again to add one.'
        )
        return [{"kinds": [*_PROFILE_KINDS, "range", "duplicate"], "reason": reason}]
    if row_count < MIN_BATCH_ROWS:
        reason = f"A batch of under {MIN_BATCH_ROWS} rows gets only the schema and row checks."
        return [{"kinds": [*_PROFILE_KINDS, "duplicate"], "reason": reason}]
    if not any(column.distribution for column in profile.columns.values()):
        reason = "The training rows were too few to describe without revealing them."
        return [{"kinds": [*_PROFILE_KINDS, "range"], "reason": reason}]
    return []


def _describe_column(comparison: ColumnComparison) -> dict[str, Any]:
    profile = comparison.profile
    summary: dict[str, Any] = {
        "is_target": comparison.column.role is Role.TARGET,
        "importance": profile.importance,
        "missing": {"training": profile.missing_rate, "batch": comparison.missing_rate},
    }
    if profile.distribution and len(comparison.values) >= MIN_BATCH_ROWS and not comparison.is_date:
        summary["distance"] = round(comparison.distance, 4)
        summary["max_distance"] = round(min(comparison.max_distance, 1), 4)
    if profile.numbers:
        summary |= _describe_numbers(comparison, profile.numbers)
    elif profile.categories:
        summary |= _describe_categories(comparison, profile.categories)
    return summary


def _describe_numbers(
    comparison: ColumnComparison, distribution: NumberDistribution
) -> dict[str, Any]:
    """Return both medians, and both histograms over the same bins."""
    numbers, edges = comparison.numbers, distribution.edges
    # The top and bottom quantiles of a heavy tail would compress the rest into one bin.
    trim_count = int(len(edges) > 30)
    bounds = [distribution.knots[trim_count], distribution.knots[-1 - trim_count]]
    bounds += np.quantile(numbers, [0.02, 0.98]).tolist() if len(numbers) else []
    low, high = min(bounds), max(bounds)
    if comparison.profile.is_integer and high - low >= 1:
        low, width = (
            math.floor(low) - 0.5,
            math.ceil((math.ceil(high) - math.floor(low) + 1) / BIN_COUNT),
        )
        bin_edges = low + float(width) * np.arange(math.ceil((high - low) / width) + 1)
    else:
        padding = 0 if high > low else max(abs(low), 1) / 2
        bin_edges = np.linspace(low - padding, high + padding, BIN_COUNT + 1)
    # The outer bins include the values at their edges.
    cuts = bin_edges + np.r_[-1, np.zeros(len(bin_edges) - 2), 1] * np.diff(bin_edges[:2]) / 100
    cumulative_shares = np.interp(cuts, edges, np.cumsum(distribution.bin_shares)[:-1])
    batch_counts = np.diff(np.searchsorted(np.sort(numbers), cuts))
    return {
        "median": {
            "training": distribution.median,
            "batch": float(np.median(numbers)) if len(numbers) else None,
        },
        "histogram": {
            "from": float(bin_edges[0]),
            "to": float(bin_edges[-1]),
            "training": np.diff(cumulative_shares).round(4).tolist(),
            "batch": (batch_counts / max(len(numbers), 1)).round(4).tolist(),
        },
    }


def _describe_categories(
    comparison: ColumnComparison, distribution: CategoryDistribution
) -> dict[str, Any]:
    """Return the shares of the most frequent categories of training, and of the batch."""
    counts = count_values(distribution.to_keys(comparison.values))
    shares = {key: count / len(comparison.values) for key, count in counts.iter_rows()}
    keys = dict.fromkeys(
        [
            *list(distribution.shares)[:MAX_CHART_CATEGORIES],
            *list(shares)[:MAX_CHART_NEW_CATEGORIES],
        ]
    )
    return {
        "formats" if distribution.is_format else "categories": [
            {
                "value": key,
                "training": distribution.shares.get(key, 0),
                "batch": round(shares.get(key, 0), 4),
            }
            for key in keys
        ]
    }
