"""Example rows for each kind of finding, with raw values and the flagged cells marked."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from pulcro.core.columns import Role
from pulcro.core.findings import FindingStatus, IssueKind
from pulcro.core.table import Mask, Table
from pulcro.recipe.change_log import add_source_column

MAX_ROWS = 6
MAX_COLUMNS = 6
MAX_CELL_LENGTH = 80  # in characters
MAX_SCANNED_ROWS = 10_000  # findings or rows scanned for diverse examples


def select_example_rows(
    kind: IssueKind,
    findings: pl.DataFrame,
    raw_table: Table,
    missing_masks: Mapping[str, Mask],
    relevant_columns: Iterable[str],
) -> dict[str, Any] | None:
    """Return examples of `findings`, all of one `kind`, or None if they name no row or column.

    `relevant_columns` are the features most informative about the target, shown as context.
    """
    # Applied changes rank highest, but the user has to decide on the open findings.
    applied_findings, open_findings = (
        _select_diverse_findings(
            findings.filter(pl.col("row").is_not_null(), condition).head(MAX_SCANNED_ROWS)
        )
        for condition in (
            pl.col("status") == FindingStatus.APPLIED,
            pl.col("status") != FindingStatus.APPLIED,
        )
    )
    open_findings = open_findings.head(max(MAX_ROWS - len(applied_findings), MAX_ROWS // 2))
    records = [*open_findings.to_dicts(), *applied_findings.to_dicts()][:MAX_ROWS]
    # Show one redundant column, so that the column it duplicates fits too.
    described_records = (
        records or findings.head(1 if kind is IssueKind.REDUNDANT else MAX_COLUMNS - 1).to_dicts()
    )
    flagged_columns = [record["column"] for record in described_records]
    flagged_columns = [name for name in dict.fromkeys(flagged_columns) if name in raw_table.columns]
    if records:
        marked_columns = [{record["column"]} for record in records]
    elif not flagged_columns or kind is IssueKind.IMBALANCE:
        return None
    else:
        rows = (
            sorted({int(missing_masks[name].argmax()) for name in flagged_columns})
            if kind is IssueKind.MISSING
            else _find_distinct_rows(raw_table, flagged_columns[0])
        )
        records = [{"row": row, "suggestion": None, "reason": None} for row in rows]
        marked_columns = [
            {
                name
                for name in flagged_columns
                if kind is not IssueKind.MISSING or missing_masks[name][row]
            }
            for row in rows
        ]
    reasons = " ".join(record["reason"] for record in described_records)
    names = _select_columns(raw_table, flagged_columns, reasons, relevant_columns)
    indices = np.array([record["row"] for record in records])
    examples = raw_table.select(names).take(indices)
    cells = zip(*(examples.get_strings(name) for name in names), strict=True)
    locations = add_source_column(pl.DataFrame({"row": indices}), raw_table).to_dicts()
    return {
        "columns": names,
        "context": [
            name for name in names if name not in flagged_columns and f'"{name}"' not in reasons
        ],
        "rows": [
            location
            | {
                "cells": [_truncate_text(cell) for cell in row],
                "marked": [name in row_marks for name in names],
            }
            | {"suggestion": _truncate_text(record["suggestion"]), "reason": record["reason"]}
            | {"status": record.get("status"), "score": record.get("score")}
            for location, row, row_marks, record in zip(
                locations, cells, marked_columns, records, strict=True
            )
        ],
    }


def _select_diverse_findings(findings: pl.DataFrame) -> pl.DataFrame:
    """Return the top findings if they are ranked, else distinct values from each column in turn."""
    if findings["score"].count() and findings["score"].n_unique() > 2:
        return findings.head(MAX_ROWS)
    findings = findings.unique("row", keep="first", maintain_order=True)
    is_repeat = ~pl.struct("column", "value").is_first_distinct()
    rank_in_column = pl.int_range(pl.len()).over("column", "is_repeat")
    return (
        findings.with_columns(is_repeat=is_repeat)
        .sort("is_repeat", rank_in_column, maintain_order=True)
        .head(MAX_ROWS)
    )


def _find_distinct_rows(raw_table: Table, name: str) -> list[int]:
    """Return up to four rows, with distinct values in column `name` where possible."""
    is_first = (
        raw_table.take_lazily(np.arange(min(len(raw_table), MAX_SCANNED_ROWS)))
        .get_strings(name)
        .is_first_distinct()
    )
    rows = dict.fromkeys([*is_first.arg_true().head(4), *range(min(len(raw_table), 4))])
    return sorted(list(rows)[:4])


def _select_columns(
    raw_table: Table, flagged_columns: list[str], reasons: str, relevant_columns: Iterable[str]
) -> list[str]:
    """Return the flagged columns, those named in `reasons`, and context columns."""
    mentioned_columns = [name for name in raw_table.columns if f'"{name}"' in reasons]
    context_columns = [
        *raw_table.get_columns_by_role(Role.TARGET),
        *raw_table.get_columns_by_role(Role.IDENTIFIER)[:1],
        *relevant_columns,
    ]
    names = list(
        dict.fromkeys([*flagged_columns, *mentioned_columns, *context_columns, *raw_table.columns])
    )
    return names[:MAX_COLUMNS]


def _truncate_text(text: str | None) -> str | None:
    return (
        text if text is None or len(text) <= MAX_CELL_LENGTH else text[: MAX_CELL_LENGTH - 1] + "…"
    )
