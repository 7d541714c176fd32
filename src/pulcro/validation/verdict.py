"""All checks of a batch: its schema, its columns, and the rates of rows that fail a check."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from pulcro.core.columns import Column, Role
from pulcro.errors import PulcroError, format_count, format_names
from pulcro.knowledge.name_matching import normalize_name
from pulcro.validation.batch_checks import MAX_EXAMPLES, check_columns
from pulcro.validation.comparison import ColumnComparison, compare_columns, measure_fit
from pulcro.validation.findings import CheckKind, Finding, format_rate
from pulcro.validation.profile import TrainingProfile
from pulcro.validation.row_checks import RowCheck
from pulcro.validation.significance import (
    MAX_FAILURE_RATE,
    MIN_BATCH_ROWS,
    compute_max_failure_rate,
)
from pulcro.validation.statistics import BatchStatistics

MAX_DISCOVERED_RULE_RATE = 0.2  # a discovered rule may have exceptions that training lacked
MIN_NAME_SIMILARITY = 0.6
MAX_RENAME_PAIRS = 400  # whose values are compared
MAX_DUPLICATE_RATE = 0.05  # above the expected rate
_LOSS_KINDS = (CheckKind.ABSENT, CheckKind.MISSING, CheckKind.CONSTANT)


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    comparisons: dict[str, ColumnComparison]
    renames: dict[str, list[str]]  # for each absent column, the batch's likely names for it


def check_batch(
    profile: TrainingProfile, columns: Mapping[str, Column], statistics: BatchStatistics
) -> Verdict:
    absent_names = [name for name in profile.columns if statistics.matches[name] is None]
    required_names = [
        name
        for name in absent_names
        if profile.columns[name].is_used and columns[name].role is not Role.TARGET
    ]
    renames = _match_renamed_columns(required_names, profile, columns, statistics)
    if not any(statistics.matches.values()) and not any(renames.values()):
        raise PulcroError(
            f"The new rows have none of the recipe's columns: {format_names(columns)}. Check that "
            "this is the right file, with its header."
        )
    comparisons = compare_columns(profile, columns, statistics.sample, absent_names)
    findings = [
        *_check_schema(renames, statistics),
        *check_columns(comparisons, statistics.sample.to_table()),
    ]
    # Rows that have lost a column's values are expected to coincide.
    if not any(finding.kind in _LOSS_KINDS for finding in findings):
        findings += _check_duplicates(profile, statistics)
    findings += _check_failure_rates(statistics, comparisons, findings)
    return Verdict(findings, comparisons, renames)


def _match_renamed_columns(
    names: list[str],
    profile: TrainingProfile,
    columns: Mapping[str, Column],
    statistics: BatchStatistics,
) -> dict[str, list[str]]:
    """Return the extra columns that resemble each of `names` in name or in values, best first."""
    extra_rows = statistics.extra_sample.to_table()
    compares_values = (
        len(extra_rows) >= MIN_BATCH_ROWS
        and len(names) * len(statistics.extra_names) <= MAX_RENAME_PAIRS
    )
    renames = {}
    for name in names:
        scores = {}
        for extra_name in statistics.extra_names:
            first, second = normalize_name(name), normalize_name(extra_name)
            similarity = SequenceMatcher(None, first, second).ratio()
            is_contained = min(len(first), len(second)) > 2 and (first in second or second in first)
            distance = (
                measure_fit(extra_rows[extra_name], columns[name], profile.columns[name])
                if compares_values
                else None
            )
            if similarity >= MIN_NAME_SIMILARITY or is_contained or distance is not None:
                scores[extra_name] = similarity + (0 if distance is None else 1 - distance)
        renames[name] = sorted(scores, key=lambda extra_name: -scores[extra_name])[:MAX_EXAMPLES]
    return renames


def _check_schema(renames: dict[str, list[str]], statistics: BatchStatistics) -> Iterator[Finding]:
    if not statistics.sample.row_count:
        yield Finding(CheckKind.ABSENT, None, "The batch has no rows.")
    for name, candidates in renames.items():
        message, candidate = f'"{name}" is absent, so any values for it are estimates.', None
        if candidates:
            candidate = candidates[0]
            argument = shlex.quote(f"{candidate}={name}")
            message += f' Is it now "{candidate}"? Then add --rename {argument}.'
        yield Finding(CheckKind.ABSENT, name, message, suggestion=candidate)
    for name in statistics.extra_names:
        yield Finding(CheckKind.EXTRA, name, f'"{name}" is not in the recipe, which leaves it out.')


def _check_duplicates(profile: TrainingProfile, statistics: BatchStatistics) -> Iterator[Finding]:
    rate, row_count = statistics.duplicate_rate, statistics.sample.row_count
    # Equal rows occur by chance, and the more often the larger the batch.
    expected_rate = max(row_count * profile.collision_rate, 2 * (1 - profile.distinct_rate))
    if row_count >= MIN_BATCH_ROWS and rate > expected_rate + MAX_DUPLICATE_RATE:
        message = (
            f"{format_rate(rate).capitalize()} of the rows repeat an earlier row, against "
            f"{format_rate(1 - profile.distinct_rate)} in training; was a file loaded twice?"
        )
        yield Finding(CheckKind.DUPLICATE, None, message, rate)


def _check_failure_rates(
    statistics: BatchStatistics,
    comparisons: Mapping[str, ColumnComparison],
    findings: list[Finding],
) -> list[Finding]:
    """Return a finding for each row check that too many rows fail."""
    row_count, changed_names = statistics.sample.row_count, {f.column for f in findings}
    rate_findings = []
    for check, count in statistics.violation_counts.items():
        # A changed column explains the violations of the discovered rules that involve it.
        if changed_names.intersection(check.related_columns):
            continue
        if count / row_count > compute_max_failure_rate(
            check.training_rate, row_count, _get_effect(check, comparisons)
        ):
            cells = dict.fromkeys(cell[:40] for _, cell in statistics.examples[check] if cell)
            examples = ", ".join(f'"{cell}"' for cell in list(cells)[:MAX_EXAMPLES])
            message = (
                f'"{check.column}" fails a row check in {format_count(count, "row")} '
                f"({format_rate(count / row_count)}){f', with {examples}' * bool(examples)}. "
                f"{check.reason}"
            )
            rate_findings.append(Finding(check.kind, check.column, message, count / row_count))
    return rate_findings


def _get_effect(check: RowCheck, comparisons: Mapping[str, ColumnComparison]) -> float:
    """Return by how much the rate of rows that fail `check` may exceed that in training."""
    if check.kind is CheckKind.RANGE:
        return MAX_FAILURE_RATE + comparisons[check.column].variation.distance / 2
    return MAX_DISCOVERED_RULE_RATE if check.related_columns else MAX_FAILURE_RATE
