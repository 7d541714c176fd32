"""Findings for columns whose scale or codes differ between sources."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.findings import IssueKind, make_findings
from pulcro.core.table import Table, list_categories
from pulcro.errors import format_names
from pulcro.knowledge.name_matching import normalize_category
from pulcro.merging.names import get_source_name, get_synonyms
from pulcro.merging.samples import infer_sample_types
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import MergeOptions, RawTable
from pulcro.tables.type_inference.cells import is_missing_marker

MAX_COMPARED_TABLES = 50  # the largest are compared
MIN_SCALE_RATIO = 2  # for two scales to count as different
_COMMON_UNIT_FACTORS = (2.2046, 2.54, 3.2808, 7, 10, 12, 52, 60, 100, 365, 1000, 1e6)


def find_inconsistencies(
    sources: Sequence[RawTable], options: MergeOptions
) -> Iterator[pl.DataFrame]:
    """Yield findings for columns whose scale or codes differ from those in the largest source."""
    if len(sources) == 1:
        return
    largest_sources = sorted(sources, key=lambda source: -sum(source.file_row_counts.values()))[
        :MAX_COMPARED_TABLES
    ]
    tables = [(get_source_name(source), infer_sample_types(source)) for source in largest_sources]
    for name in dict.fromkeys(name for source in largest_sources for name in source.cells):
        candidates = [
            (file, sample)
            for file, sample in tables
            if name in sample.columns and sample[name].count() >= 5
        ]
        for file, table in candidates[1:]:
            reference_file, reference = candidates[0]
            mismatch = _describe_scale_mismatch(table, reference, name) or _describe_code_mismatch(
                table, reference, name, options
            )
            if mismatch:
                emit_notice(
                    reason := (
                        f'"{name}" differs between "{file}" and "{reference_file}": {mismatch}. '
                        "It was not changed. If they should agree, add a [[source]] to a "
                        "knowledge file."
                    )
                )
                yield make_findings(IssueKind.INCONSISTENT, column=name, score=1.0, reason=reason)
                break


def _describe_scale_mismatch(table: Table, reference: Table, name: str) -> str | None:
    """Describe a probable unit mismatch with `reference` in column `name`, or return None.

    A different unit scales both median and spread, whereas drift over time only shifts the median.
    """
    if not all(sample.columns[name].kind is ColumnKind.NUMBER for sample in (table, reference)):
        return None
    quartiles, reference_quartiles = (
        np.quantile(sample[name].drop_nulls().cast(pl.Float64).to_numpy(), [0.25, 0.5, 0.75])
        for sample in (table, reference)
    )
    if quartiles[0] <= reference_quartiles[2] and reference_quartiles[0] <= quartiles[2]:
        return None
    with np.errstate(all="ignore"):
        median_ratio, iqr_ratio = (
            quartiles[1] / reference_quartiles[1],
            (quartiles[2] - quartiles[0]) / (reference_quartiles[2] - reference_quartiles[0]),
        )
        factor, spread_factor = (
            (median_ratio, iqr_ratio) if median_ratio > 1 else (1 / median_ratio, 1 / iqr_ratio)
        )
    if not (
        MIN_SCALE_RATIO <= factor < np.inf
        and min(factor / 3, 4) < spread_factor
        and spread_factor > 1.4
    ):
        return None
    close_factors = [
        f"{item:g}" for item in _COMMON_UNIT_FACTORS if abs(np.log(factor / item)) < 0.08
    ]
    hint = f", as a factor of {close_factors[0]} between units would give" if close_factors else ""
    return (
        f"its median is {quartiles[1]:.4g} in the first and {reference_quartiles[1]:.4g} in the "
        f"second{hint}"
    )


def _describe_code_mismatch(
    table: Table, reference: Table, name: str, options: MergeOptions
) -> str | None:
    if ColumnKind.CATEGORY not in (table.columns[name].kind, reference.columns[name].kind):
        return None
    canonical = get_synonyms(name, options)
    category_sets = [list_categories(sample.get_strings(name)) for sample in (table, reference)]
    category_sets = [
        categories.filter(~is_missing_marker(categories)) for categories in category_sets
    ]
    if not all(2 <= len(categories) <= min(12, len(table) / 3) for categories in category_sets):
        return None
    codes, reference_codes = (
        {canonical.get(normalize_category(item), normalize_category(item)) for item in categories}
        for categories in category_sets
    )
    if codes & reference_codes:
        return None
    return (
        f"it holds {format_names(category_sets[0], 3)} in the first and "
        f"{format_names(category_sets[1], 3)} in the second"
    )


def report_inconsistency(summary: str, name: str, reason: str, **fields: object) -> pl.DataFrame:
    emit_notice(f"{summary} findings.csv lists them.")
    return make_findings(IssueKind.INCONSISTENT, column=name, score=1.0, reason=reason, **fields)
