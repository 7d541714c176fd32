"""The change log. It is derived by comparing tables, so a method cannot omit a change."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.diff import find_changed_cells
from pulcro.core.findings import make_records
from pulcro.core.steps import RowEdits
from pulcro.core.table import IntArray, Table, to_strings
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime.workers import map_columns

CHANGES_SCHEMA = pl.Schema(
    {
        "step": pl.String,
        "action": pl.String,
        "row": pl.Int64,
        "column": pl.String,
        "before": pl.String,
        "after": pl.String,
        "reason": pl.String,
    }
)
# The internal log also stores the finding kind of each record.
LOG_SCHEMA = pl.Schema([*CHANGES_SCHEMA.items(), ("kind", pl.String())])
_MAX_CHUNK_CELLS = 1_000_000


def concat_logs(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([LOG_SCHEMA.to_frame(), *frames])


def add_source_column(records: pl.DataFrame, table: Table) -> pl.DataFrame:
    """If `table` has several files, make `row` relative to its file and append `source`."""
    if len(table.file_row_counts) < 2:
        return records
    row, source = table.locate_rows(records["row"])
    return records.with_columns(row=row, source=source)


def export_log(log: pl.DataFrame, table: Table) -> pl.DataFrame:
    return add_source_column(log.select(CHANGES_SCHEMA.names()), table)


def iter_cell_changes(
    fitted_step: FittedStep, before: Table, after: Table
) -> Iterator[pl.DataFrame]:
    step = fitted_step.step
    if step.rewrites_columns:
        return
    positions_by_name = dict(find_changed_cells(before, after))

    def list_column_edits(name: str) -> pl.DataFrame:
        rows = before.take_lazily(positions := positions_by_name[name])
        reason = step.explain_change(fitted_step.state, name, rows)
        kind = step.classify_change(fitted_step.state, name, rows)
        return list_cell_edits(step.key, before, after, name, positions, reason, kind)

    yield from map_columns(list_column_edits, positions_by_name, len(before)).values()


def list_cell_edits(
    key: str,
    before: Table,
    after: Table,
    name: str,
    positions: IntArray,
    reason: str | pl.Series,
    kind: str | pl.Series | None = None,
) -> pl.DataFrame:
    """Return the log records for the cells of column `name` at `positions`."""
    return make_records(
        LOG_SCHEMA,
        step=key,
        action="edit",
        row=before.ids[positions],
        column=name,
        before=before.select([name]).take(positions).get_strings(name),
        after=after.select([name]).take(positions).get_strings(name),
        reason=reason,
        kind=kind,
    )


def iter_column_changes(
    fitted_step: FittedStep, before: Table, after: Table
) -> Iterator[pl.DataFrame]:
    step = fitted_step.step
    actions = {name: "drop_column" for name in before.columns if name not in after.columns}
    actions |= {name: "add_column" for name in after.columns if name not in before.columns}
    if step.rewrites_columns:
        actions |= {name: "rewrite_column" for name, _ in find_changed_cells(before, after)}
    if actions:
        empty_table = before.take(np.empty(0, np.int64))
        yield make_records(
            LOG_SCHEMA,
            step=step.key,
            action=pl.Series(actions.values()),
            column=pl.Series(actions.keys()),
            reason=pl.Series(
                [step.explain_change(fitted_step.state, name, empty_table) for name in actions]
            ),
        )


def iter_merge_changes(rewrites: Iterable[tuple[str, str]]) -> Iterator[pl.DataFrame]:
    """Yield a record for each column that was rewritten to match the other input files."""
    for name, reason in rewrites:
        yield make_records(
            LOG_SCHEMA, step="merge", action="rewrite_column", column=name, reason=reason
        )


def iter_type_changes(columns: Mapping[str, Column]) -> Iterator[pl.DataFrame]:
    """Yield a record for each of the input `columns` whose notation was converted by parsing."""
    for name, column in columns.items():
        if reason := describe_conversion(column):
            yield make_records(
                LOG_SCHEMA, step="types", action="rewrite_column", column=name, reason=reason
            )


def describe_conversion(column: Column) -> str | None:
    """Describe how parsing changes the notation of `column`, if it does."""
    if column.parser is not None:
        return column.parser.describe_conversion()
    if column.kind is ColumnKind.NUMBER and column.decimal == "," and not column.is_integer:
        return "Its numbers were read with a decimal comma."
    if column.date_format and not column.date_format.startswith(("%Y-%m-%d", "%Y%m%d")):
        return f"Its dates were read as {column.date_format}, and are written as ISO 8601."
    return None


def iter_row_changes(
    key: str, train: Table, edits: RowEdits, added_rows: Table
) -> Iterator[pl.DataFrame]:
    drop, relabel, add = edits.drop, edits.relabel, edits.add
    if len(relabel.rows):
        yield make_records(
            LOG_SCHEMA,
            step=key,
            action="relabel",
            row=train.ids[relabel.rows],
            column=train.target,
            before=to_strings(train.labels.gather(relabel.rows)),
            after=to_strings(relabel.labels),
            reason=relabel.reason,
        )
    if len(drop.rows):
        yield make_records(
            LOG_SCHEMA, step=key, action="drop_row", row=train.ids[drop.rows], reason=drop.reason
        )
    if len(added_rows):
        parents = pl.DataFrame([train.format_row_names(parent) for parent in add.parents.T])
        parent_names = parents.select(pl.concat_str(pl.all(), separator=" and ")).to_series()
        noun = "row" if parents.width == 1 else "rows"
        yield make_records(
            LOG_SCHEMA,
            step=key,
            action="add_row",
            row=added_rows.ids,
            reason=f"{add.reason} {noun} " + parent_names + ".",
        )


def iter_log_chunks(log: pl.DataFrame, added_rows: Table) -> Iterator[pl.DataFrame]:
    """Yield a row step's `log` in chunks, with `added_rows` as JSON in its last records.

    The JSON is built lazily, because it takes four times the memory of the typed rows.
    """
    first_added_index = len(log) - len(added_rows)
    chunk_size = max(_MAX_CHUNK_CELLS // len(added_rows.columns), 1)
    yield log[:first_added_index]
    for start in range(0, len(added_rows), chunk_size):
        rows = added_rows.take(np.arange(start, min(start + chunk_size, len(added_rows))))
        yield log.slice(first_added_index + start, chunk_size).with_columns(
            after=_encode_rows_as_json(rows, added_rows.unparsed)
        )


def _encode_rows_as_json(rows: Table, unparsed_columns: Collection[str]) -> pl.Series:
    """Encode each row as a JSON object. Non-numeric cells are formatted as in the output."""
    cells = {
        name: values
        if values.dtype.is_numeric() and name not in unparsed_columns
        else rows.get_strings(name)
        for name, values in rows.values.items()
    }
    return pl.DataFrame(cells).to_struct("").struct.json_encode()
