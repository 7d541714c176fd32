"""Left joins to a lookup table, which has one row for each key. The left rows stay as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pulcro.core.table import set_missing, to_strings
from pulcro.errors import PulcroError, format_count
from pulcro.merging.inconsistencies import report_inconsistency
from pulcro.merging.keys import (
    describe_join,
    format_keys,
    normalize_text,
    resolve_key,
    strip_leading_zeros,
)
from pulcro.merging.samples import infer_sample_types
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import MergeOptions, RawTable
from pulcro.tables.type_inference import parse_columns


@dataclass(frozen=True)
class KeyMatch:
    """The keys of a left table, matched with those of the distinct rows of a right table."""

    key: list[str]
    right: RawTable  # without its duplicate rows
    duplicate_count: int
    left_keys: pl.DataFrame
    right_keys: pl.DataFrame
    match_counts: pl.Series  # for each left row; null if it has no match

    @property
    def is_one_to_many(self) -> bool:
        return bool((self.match_counts > 1).any())


def match_keys(left: RawTable, right: RawTable, options: MergeOptions) -> KeyMatch:
    key, distinct = resolve_key(left, right, options.key), _drop_duplicate_rows(right)
    left_keys, right_keys = _build_join_keys(left, distinct, key, options)
    join_columns = left_keys.columns[1:]
    match_counts = left_keys.join(
        right_keys.group_by(join_columns).len(), join_columns, how="left", maintain_order="left"
    )["len"]
    duplicate_count = right.row_count - distinct.row_count
    return KeyMatch(key, distinct, duplicate_count, left_keys, right_keys, match_counts)


def join_lookup(left: RawTable, match: KeyMatch, options: MergeOptions, replay: bool) -> RawTable:
    """Add the columns of `match.right` to `left`. Raise if that would multiply rows."""
    key, right = match.key, match.right
    context = describe_join(right, key)
    if match.duplicate_count:
        emit_notice(
            f"{context}: {format_count(match.duplicate_count, 'repeated row')} of it counted once."
        )
    if not match.match_counts.count() and not replay:
        raise PulcroError(f"{context} matches no row. Check the key's format in both tables.")
    if match.is_one_to_many:
        row_count = int(match.match_counts.fill_null(1).cast(pl.Int64).sum())
        raise PulcroError(
            f"{context} would turn {left.row_count:,} rows into {row_count:,}, as the key repeats "
            "there. Add a column to --join, or aggregate that table to one row per key."
        )
    pairs = match.left_keys.join(
        match.right_keys, match.left_keys.columns[1:], how="left", maintain_order="left"
    )
    cells = dict(left.cells)
    right_cells = {name: values.gather(pairs["right"]) for name, values in right.cells.items()}
    findings = [
        *left.findings,
        *right.findings,
        *_report_unmatched_rows(pairs, cells, right, key, context),
        *_report_inexact_matches(pairs, cells, right_cells, key, context),
    ]
    for name in (
        name
        for name in right_cells
        if name in cells and name not in [*key, *right.passthrough_names]
    ):
        left_values = _normalize_cells(left, name, options)
        right_values = _normalize_cells(right, name, options).gather(pairs["right"])
        if (is_conflict := (left_values != right_values).fill_null(False)).any():
            findings.append(
                _report_conflicts(name, is_conflict, cells[name], right_cells[name], context)
            )
        if (is_fillable := left_values.is_null() & right_values.is_not_null()).any():
            is_same_dtype = cells[name].dtype == right_cells[name].dtype
            left_column, right_column = (
                column if is_same_dtype else to_strings(column)
                for column in (cells[name], right_cells[name])
            )
            cells[name] = right_column.zip_with(is_fillable, left_column)
    return replace(
        left,
        cells=cells
        | {n: v for n, v in right_cells.items() if n not in [*cells, *right.passthrough_names]},
        skipped_lines=left.skipped_lines + right.skipped_lines,
        categorical_names=left.categorical_names | right.categorical_names,
        rewrites=left.rewrites + right.rewrites,
        findings=tuple(findings),
    )


def _drop_duplicate_rows(source: RawTable) -> RawTable:
    texts = pl.DataFrame(
        {str(n): to_strings(cells) for n, cells in enumerate(source.cells.values())}
    )
    is_first = texts.to_struct().is_first_distinct()
    if is_first.all():
        return source
    return replace(
        source, cells={name: cells.filter(is_first) for name, cells in source.cells.items()}
    )


def _normalize_cells(source: RawTable, name: str, options: MergeOptions) -> pl.Series:
    """Return column `name` in a canonical form, so that comparisons ignore the format."""
    column = infer_sample_types(replace(source, cells={name: source.cells[name]})).columns[name]
    return normalize_text(parse_columns(source, {name: column}).get_strings(name), name, options)


def _build_join_keys(
    left: RawTable, right: RawTable, key: Sequence[str], options: MergeOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each side's row indices and join columns.

    A key that has an exact match matches no other variant, because "aB" and "Ab", or 1.1 and 1.10,
    may be different keys.
    """
    exact_keys: list[dict[str, pl.Series]] = [{}, {}]
    normalized_keys: list[dict[str, pl.Series]] = [{}, {}]
    for index, name in enumerate(key):
        key_pair = [_normalize_cells(source, name, options) for source in (left, right)]
        # Spreadsheets drop leading zeros. Strip them on both sides, unless keys would collide.
        unpadded = list(map(strip_leading_zeros, key_pair))
        if [keys.n_unique() for keys in unpadded] == [keys.n_unique() for keys in key_pair]:
            key_pair = unpadded
        for side, source in enumerate((left, right)):
            raw_keys = to_strings(source.cells[name]).str.strip_chars()
            exact_keys[side][str(index)] = "=" + set_missing(raw_keys, key_pair[side].is_null())
            normalized_keys[side][str(index)] = "~" + key_pair[side]
    left_keys = [
        pl.DataFrame(key_set[0]).with_row_index("left") for key_set in (exact_keys, normalized_keys)
    ]
    right_keys = [
        pl.DataFrame(key_set[1]).with_row_index("right")
        for key_set in (exact_keys, normalized_keys)
    ]
    exact_matches = left_keys[0].join(right_keys[0], list(exact_keys[0]), how="semi")
    unmatched_keys = left_keys[1].join(exact_matches, "left", how="anti")
    return pl.concat([exact_matches, unmatched_keys]).sort("left"), pl.concat(right_keys)


def _report_unmatched_rows(
    pairs: pl.DataFrame, cells: dict[str, pl.Series], right: RawTable, key: list[str], context: str
) -> Iterator[pl.DataFrame]:
    if (is_unmatched := pairs["right"].is_null()).any():
        yield report_inconsistency(
            f"{context}: {format_count(int(is_unmatched.sum()), 'row')} found no match, and got "
            "missing values.",
            key[0],
            f"{context} found no match for this row.",
            row=is_unmatched.arg_true(),
            value=format_keys(cells, key).filter(is_unmatched),
        )
    unused_rows = np.setdiff1d(np.arange(right.row_count), pairs["right"].drop_nulls().to_numpy())
    if len(unused_rows):
        yield report_inconsistency(
            f"{context}: {format_count(len(unused_rows), 'row')} of it matched nothing, and were "
            "omitted.",
            key[0],
            f"{context} omitted its row with this key, which matches nothing.",
            value=format_keys(right.cells, key).gather(unused_rows),
        )


def _report_inexact_matches(
    pairs: pl.DataFrame,
    left_cells: dict[str, pl.Series],
    right_cells: dict[str, pl.Series],
    key: list[str],
    context: str,
) -> Iterator[pl.DataFrame]:
    left_keys, right_keys = format_keys(left_cells, key), format_keys(right_cells, key)
    if (is_inexact := (left_keys != right_keys) & pairs["right"].is_not_null()).any():
        yield report_inconsistency(
            f"{context}: {format_count(int(is_inexact.sum()), 'row')} matched a key in another "
            "format.",
            key[0],
            f"{context} matched this row to a key in another format.",
            row=is_inexact.arg_true(),
            value=left_keys.filter(is_inexact),
            suggestion=right_keys.filter(is_inexact),
        )


def _report_conflicts(
    name: str, is_conflict: pl.Series, left_values: pl.Series, right_values: pl.Series, context: str
) -> pl.DataFrame:
    return report_inconsistency(
        f'{context}: the two disagree on "{name}" in '
        f"{format_count(int(is_conflict.sum()), 'row')}, where the first table's value was kept.",
        name,
        f"{context} gave another value. The first table's was kept.",
        row=is_conflict.arg_true(),
        value=to_strings(left_values.filter(is_conflict)),
        suggestion=to_strings(right_values.filter(is_conflict)),
    )
