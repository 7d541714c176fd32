"""The scan of new rows for validation: one partition at a time, on any engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.findings import IssueKind
from pulcro.core.names import make_unique_name
from pulcro.core.table import Table, to_strings
from pulcro.recipe import change_log
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable
from pulcro.validation.findings import CheckKind
from pulcro.validation.row_checks import RowCheck, RowViolation, check_rows
from pulcro.validation.statistics import BatchStatistics, hash_rows

# These read a cell's notation. The other repairs estimate values, and could hide a fault.
CONSTRAINTS_KEY = "repair.constraints"
NOTATION_KEYS = frozenset(
    f"repair.{name}" for name in ("decisions", "text", "markers", "numbers", "dates", "variants")
)
ROW_COLUMN, REASON_COLUMN = "quarantine_row", "quarantine_reason"


@dataclass(frozen=True)
class PartitionScan:
    statistics: BatchStatistics
    # Both are None unless a quarantine was requested.
    rejected_rows: pl.DataFrame | None
    is_rejected: pl.Series | None


def scan_partition(
    pipeline: FittedPipeline,
    raw_table: RawTable,
    row_offset: int,
    file_row_counts: Mapping[str, int],
    batch_row_count: int,
    has_quarantine: bool,
) -> PartitionScan:
    """Check the rows of one partition, which starts at `row_offset` in the batch."""
    matches = pipeline.match_columns(raw_table.cells)
    parsed = replace(
        pipeline.parse_matched(raw_table, matches),
        ids=np.arange(raw_table.row_count) + row_offset,
        source_row_count=batch_row_count,
        file_row_counts=file_row_counts,
    )
    rows, violations = normalize_rows(pipeline, parsed)
    violations += check_rows(pipeline.checked_profile, rows)
    matched_names = set(matches.values())
    input_names = _list_input_names(pipeline, raw_table, len(file_row_counts))
    extra_names = [name for name in input_names if name not in matched_names]
    statistics = BatchStatistics(matches, extra_names, dict(file_row_counts))
    statistics.sample.add_rows(rows, pipeline.checked_profile.columns)
    extra_rows = replace(
        parsed,
        columns=dict.fromkeys(extra_names, Column(kind=ColumnKind.TEXT)),
        values={name: to_strings(raw_table.cells[name]) for name in extra_names},
        unparsed={},
    )
    statistics.extra_sample.add_rows(extra_rows, extra_names)
    statistics.add_violations(violations, parsed)
    statistics.add_hashes(hash_rows(raw_table.cells[name] for name in input_names), batch_row_count)
    if not has_quarantine:
        return PartitionScan(statistics, None, None)
    return PartitionScan(statistics, *_select_rejected_rows(raw_table, parsed, violations))


def _list_input_names(pipeline: FittedPipeline, raw_table: RawTable, file_count: int) -> list[str]:
    """Return the columns of `raw_table`, except the file names that a concatenation appends."""
    names = list(raw_table.cells)
    may_have_source = file_count > 1 and pipeline.read_options.merging.has_knowledge
    return names[:-1] if may_have_source and names[-1].rstrip("_") == "source" else names


def normalize_rows(pipeline: FittedPipeline, rows: Table) -> tuple[Table, list[RowViolation]]:
    """Apply the repairs of notation to `rows`. Also return the violations of declared rules."""
    violations: list[RowViolation] = []
    with collect_notices():
        for fitted_step in takewhile(lambda f: not f.step.rewrites_columns, pipeline.steps):
            if fitted_step.step.key in NOTATION_KEYS:
                rows = fitted_step.transform(rows)
            elif fitted_step.step.key == CONSTRAINTS_KEY:
                before, rows = rows, fitted_step.transform(rows)
                violations += _list_declared_violations(pipeline, fitted_step, before, rows)
    return rows, violations


def _list_declared_violations(
    pipeline: FittedPipeline, fitted_step: FittedStep, before: Table, after: Table
) -> Iterator[RowViolation]:
    profile = pipeline.checked_profile
    frames = [
        *change_log.iter_cell_changes(fitted_step, before, after),
        *fitted_step.step.find_unrepaired(fitted_step.state, after),
    ]
    for frame in frames:
        records = frame.filter(frame["kind"].is_in([IssueKind.INVALID, IssueKind.INCONSISTENT]))
        for (name, reason), group in records.group_by("column", "reason", maintain_order=True):
            if name in profile.columns and profile.columns[name].is_used:
                check = RowCheck(CheckKind.RULE, name, reason, profile.violation_rates.get(name, 0))
                yield RowViolation(check, np.searchsorted(before.ids, group["row"].to_numpy()))


def _select_rejected_rows(
    raw_table: RawTable, parsed: Table, violations: list[RowViolation]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the rows that fail a check, as typed and with all reasons, and their mask."""
    records = pl.concat(
        [
            pl.DataFrame(schema={"position": pl.Int64, "reason": pl.String}),
            *(
                pl.DataFrame(
                    {"position": item.positions, "reason": f"{item.column}: {item.check.reason}"}
                )
                for item in violations
            ),
        ]
    )
    records = records.group_by("position").agg(pl.col("reason").str.join(" ")).sort("position")
    positions = records["position"].to_numpy()
    cells = {name: values.gather(positions) for name, values in raw_table.cells.items()}
    added_columns = {
        ROW_COLUMN: parsed.format_row_names(positions),
        REASON_COLUMN: records["reason"],
    }
    for name, values in added_columns.items():
        cells[make_unique_name(name, cells)] = values  # the batch may be an earlier quarantine
    is_rejected = np.zeros(len(parsed), bool)
    is_rejected[positions] = True
    return pl.DataFrame(cells), pl.Series(is_rejected)


def drop_rejected_rows(rows: Table, is_rejected: pl.Series | None, row_offset: int) -> Table:
    """Drop from `rows`, which start at `row_offset`, those that the batch's mask flags."""
    if is_rejected is None:
        return rows
    return rows.take(~is_rejected.slice(row_offset, len(rows)).to_numpy())


@dataclass(frozen=True)
class BatchScan:
    statistics: BatchStatistics
    is_rejected: pl.Series | None  # one bit for each row, if a quarantine was requested


class ScanAccumulator:
    """Merges the scans of successive partitions."""

    def __init__(self) -> None:
        self._statistics: BatchStatistics | None = None
        self._masks: list[pl.Series] = []

    def add_scan(self, scan: PartitionScan) -> None:
        if self._statistics is None:
            self._statistics = scan.statistics
        else:
            self._statistics.merge_statistics(scan.statistics)
        if scan.is_rejected is not None:
            self._masks.append(scan.is_rejected)

    def get_result(self) -> BatchScan:
        assert self._statistics is not None
        return BatchScan(self._statistics, pl.concat(self._masks) if self._masks else None)
