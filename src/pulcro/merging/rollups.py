"""Rollup of a detail table: aggregates of the rows that each entity row may see.

The detail rows are sorted by key and time, and each aggregate is cumulative within a key. An entity
row reads it at the last detail row that is not later than itself. So the cost is that of a sort,
however often a key repeats on either side, and a row's result does not depend on its batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.date_precision import MICROSECONDS_PER_DAY
from pulcro.core.table import set_missing
from pulcro.errors import format_count, format_names
from pulcro.knowledge.name_matching import match_name
from pulcro.merging.detail_values import (
    get_cells,
    parse_keys,
    parse_values,
    to_time_axis,
)
from pulcro.merging.inconsistencies import report_inconsistency
from pulcro.merging.keys import describe_join, format_keys
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.progress import report_progress
from pulcro.tables.join_plan import Aggregate, Rollup
from pulcro.tables.raw_table import MergeOptions, RawTable

SIGNIFICANT_DIGITS = 14  # of a sum or mean: 0.1 + 0.2 is written as 0.3
# If at most this fraction of the keys repeat, the table may be a lookup with faulty rows.
MAX_ACCIDENTAL_REPEAT_FRACTION = 0.05


@dataclass(frozen=True)
class _Alignment:
    """The sorted detail rows, and the position among them at which each entity row reads."""

    details: pl.DataFrame  # row, group (the key's code) and time
    positions: pl.Series  # null if the entity row sees no detail row
    entity_times: pl.Series  # null without a cutoff
    is_unknown: pl.Series  # the entity row lacks its key, or the time for a cutoff
    unmatched_rows: pl.Series  # the detail rows whose key no entity row has
    undated_count: int  # the other detail rows that a cutoff excludes for a missing time

    @classmethod
    def from_tables(
        cls, entities: RawTable, detail: RawTable, rollup: Rollup, options: MergeOptions
    ) -> Self:
        entity_keys, detail_keys = (
            parse_keys(table, [pair[side] for pair in rollup.key], rollup.is_exact_key, options)
            for side, table in enumerate((entities, detail))
        )
        codes = entity_keys.drop_nulls().unique().with_row_index("group")
        entity_groups, detail_groups = (
            keys.join(codes, keys.columns, how="left", maintain_order="left")["group"]
            for keys in (entity_keys, detail_keys)
        )
        no_times = pl.Series(dtype=pl.Float64)
        times, entity_times = no_times.clear(detail.row_count), no_times.clear(entities.row_count)
        if rollup.time:
            times = to_time_axis(parse_values(detail, rollup.time, options))
        details = pl.DataFrame({"group": detail_groups, "time": times}).with_row_index("row")
        is_unknown, time_limits = entity_groups.is_null(), entity_times
        if cutoff := rollup.cutoff:
            entity_times = to_time_axis(parse_values(entities, cutoff.entity_time, options))
            time_limits = entity_times - cutoff.is_end_of_day * (MICROSECONDS_PER_DAY - 1)
            is_unknown |= entity_times.is_null()
            details = details.drop_nulls("time")  # an undated row could be a later one
        details = details.drop_nulls("group").sort("group", "time", "row")
        positions = _find_last_positions(details, entity_groups, time_limits)
        return cls(
            details,
            set_missing(positions, is_unknown),
            entity_times,
            is_unknown,
            detail_groups.is_null().arg_true(),
            detail_groups.count() - len(details),
        )

    def compute_aggregate(self, aggregate: Aggregate, values: pl.Series) -> pl.Series:
        """Return `aggregate` for each entity row. `values` are in the order of `details`."""
        frame = self.details.with_columns(value=values)
        result = frame.select(_build_cumulative(aggregate)).to_series().gather(self.positions)
        if aggregate.function in ("count", "distinct", "sum"):
            result = result.set(self.positions.is_null() & ~self.is_unknown, 0)
        if aggregate.function in ("sum", "mean"):
            result = result.round_sig_figs(SIGNIFICANT_DIGITS)
        if aggregate.function in ("since_first", "since_latest"):
            result = self.entity_times - to_time_axis(result)
            if values.dtype.is_temporal():
                result = (result / MICROSECONDS_PER_DAY).round(5)  # about a second
        return result.rename("")


def _find_last_positions(details: pl.DataFrame, groups: pl.Series, limits: pl.Series) -> pl.Series:
    """Return the last position in `details` with each of `groups` and a time up to its limit."""
    queries = pl.DataFrame({"group": groups, "time": limits.fill_null(np.inf)}).with_row_index()
    candidates = details.select("group", pl.col("time").fill_null(-np.inf))
    matches = queries.sort("time").join_asof(
        candidates.with_row_index("position"), on="time", by="group", check_sortedness=False
    )
    return matches.sort("index")["position"]


def _build_cumulative(aggregate: Aggregate) -> pl.Expr:
    """Return the aggregate of column `value` over the rows of a group up to each row."""
    value, is_group_start = pl.col("value"), pl.col("group").is_first_distinct()

    def count_rows(condition: pl.Expr) -> pl.Expr:
        total = condition.cast(pl.Int64).cum_sum()
        return total - pl.when(is_group_start).then(total.shift(fill_value=0)).forward_fill()

    def fill_in_group(cumulative: pl.Expr) -> pl.Expr:
        return cumulative.forward_fill().over("group")

    match aggregate.function:
        case "count" if aggregate.value is None:
            return count_rows(pl.col("group").is_not_null())
        case "count":
            return count_rows(value.eq_missing(pl.lit(aggregate.value)))
        case "distinct":
            return count_rows(pl.struct("group", value).is_first_distinct() & value.is_not_null())
        case "sum":
            return fill_in_group(value.cum_sum())
        case "mean":
            return fill_in_group(value.cum_sum()) / count_rows(value.is_not_null())
        case "min":
            return fill_in_group(value.cum_min())
        case "max":
            return fill_in_group(value.cum_max())
        case "first" | "since_first":
            return value.drop_nulls().first().over("group")
        case "latest" | "since_latest":
            return fill_in_group(value)


def roll_up(
    entities: RawTable, detail: RawTable, rollup: Rollup, options: MergeOptions, replay: bool
) -> RawTable:
    """Add the aggregates of `detail` to `entities`."""
    context = describe_join(detail, [column_format.name for column_format, _ in rollup.key])
    report_progress(context)
    alignment = _Alignment.from_tables(entities, detail, rollup, options)
    rows, cells = alignment.details["row"], {}
    for column_format in (None, *rollup.columns):
        name, values = column_format and column_format.name, rows
        if column_format and not match_name([column_format.name], detail.cells):
            emit_notice(f'{context}: it has no column "{name}", so its aggregates are missing.')
            continue
        if column_format:
            values = parse_values(detail, column_format, options).gather(rows)
        for aggregate in (item for item in rollup.aggregates if item.column == name):
            cells[aggregate.name] = alignment.compute_aggregate(aggregate, values)
    # The rows of these findings are not rows of the result.
    findings = [
        records.with_columns(records["row"].clear(len(records))) for records in detail.findings
    ]
    if not replay:
        _report_rollup(context, alignment, rollup, detail.row_count)
        findings += _report_suspicious_keys(context, alignment, detail, rollup)
    elif 0 < detail.row_count == len(alignment.unmatched_rows) and entities.row_count > 1:
        emit_notice(f"{context} matches no row, so its counts are 0. Check the key's format.")
    return replace(
        entities,
        cells=entities.cells | cells,
        rollup_names=(*entities.rollup_names, *cells),
        skipped_lines=entities.skipped_lines + detail.skipped_lines,
        findings=(*entities.findings, *findings),
    )


def _report_rollup(context: str, alignment: _Alignment, rollup: Rollup, row_count: int) -> None:
    names = [aggregate.name for aggregate in rollup.aggregates]
    emit_notice(
        f"{context}: the key repeats there, so its {row_count:,} rows were rolled up into "
        f"{format_names(names, 3)}. These columns are in the training and test tables only."
    )
    if not (rollup.cutoff and rollup.time):
        emit_notice(
            f"{context}: no rows were excluded by time. If some were recorded after the target "
            "was known, they leak it: give both tables a date column."
        )
        return
    last_positions = alignment.details.with_row_index().with_columns(
        is_read=pl.col("index").is_in(alignment.positions.drop_nulls().implode())
    )
    used_count = last_positions.select(
        pl.col("is_read").cum_max(reverse=True).over("group").sum()
    ).item()
    excluded_count = row_count - len(alignment.unmatched_rows) - used_count
    undated_note = f" ({alignment.undated_count:,} with no time)" if alignment.undated_count else ""
    emit_notice(
        f'{context}: each row uses only the rows whose "{rollup.time.name}" is not after its own '
        f'"{rollup.cutoff.entity_time.name}", which left out '
        f"{format_count(excluded_count, 'row')}{undated_note}. "
        "--time names another column, and --time none uses all rows."
    )


def _report_suspicious_keys(
    context: str, alignment: _Alignment, detail: RawTable, rollup: Rollup
) -> Iterator[pl.DataFrame]:
    key = [column_format.name for _, column_format in rollup.key]
    keys = format_keys({name: get_cells(detail, name) for name in key}, key)
    if len(unmatched_rows := alignment.unmatched_rows):
        yield report_inconsistency(
            f"{context}: {format_count(len(unmatched_rows), 'row')} of it matched nothing, and "
            "were omitted.",
            key[0],
            f"{context} omitted its rows with this key, which matches nothing.",
            value=keys.gather(unmatched_rows).unique(maintain_order=True),
        )
    repeated_keys = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    if 0 < len(repeated_keys) <= MAX_ACCIDENTAL_REPEAT_FRACTION * keys.n_unique():
        yield report_inconsistency(
            f"{context}: only {format_count(len(repeated_keys), 'key')} of it had several rows. If "
            "each should have one, correct them, and its columns are joined as they are.",
            key[0],
            f"{context} found several rows with this key, unlike most keys.",
            value=repeated_keys,
        )
