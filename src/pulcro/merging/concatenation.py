"""Row-wise concatenation of sources."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.names import make_unique_name
from pulcro.core.table import to_strings
from pulcro.errors import PulcroError, format_names
from pulcro.merging.inconsistencies import find_inconsistencies
from pulcro.merging.names import get_source_name
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import MergeOptions, RawTable


def concatenate_tables(sources: Sequence[RawTable], options: MergeOptions) -> RawTable:
    """Concatenate the rows of `sources`, in the column order of the first."""
    first = sources[0]
    if len(sources) == 1:
        return first
    names = list(dict.fromkeys(name for source in sources for name in source.cells))
    for source in sources[1:]:
        _check_same_columns(first, source, options.has_knowledge)
    for source in sources:
        if missing_names := [name for name in names if name not in source.cells]:
            emit_notice(
                f'"{get_source_name(source)}" has no column {format_names(missing_names)}, so '
                "those values are missing."
            )
    null_column = pl.Series("", dtype=pl.String)
    cells = {
        name: _concatenate_columns(
            [s.cells[name] if name in s.cells else null_column.clear(s.row_count) for s in sources]
        )
        for name in names
    }
    merged = replace(
        first,
        cells=cells,
        file_row_counts={
            name: rows for source in sources for name, rows in source.file_row_counts.items()
        },
        skipped_lines=tuple(line for source in sources for line in source.skipped_lines),
        categorical_names=frozenset().union(*(source.categorical_names for source in sources)),
        rewrites=tuple(rewrite for source in sources for rewrite in source.rewrites),
    )
    return _add_source_column(merged) if options.has_knowledge else merged


def concatenate_and_check(sources: Sequence[RawTable], options: MergeOptions) -> RawTable:
    """Concatenate `sources`, and add the findings for columns that differ between them."""
    merged = concatenate_tables(sources, options)
    return replace(merged, findings=(*merged.findings, *find_inconsistencies(sources, options)))


def _check_same_columns(first: RawTable, other: RawTable, has_knowledge: bool) -> None:
    """Raise `PulcroError` if the columns differ. With `has_knowledge`, a minority may differ."""
    extra_names = [name for name in other.cells if name not in first.cells]
    missing_names = [name for name in first.cells if name not in other.cells]
    shared_count = len(other.cells) - len(extra_names)
    if (extra_names or missing_names) and not (
        has_knowledge and shared_count > max(len(extra_names), len(missing_names))
    ):
        differences = [
            f"{verb} {format_names(names)}"
            for verb, names in (("lacks", missing_names), ("adds", extra_names))
            if names
        ]
        raise PulcroError(
            f"{format_names(other.file_row_counts)} does not have the columns of "
            f"{format_names(first.file_row_counts)}: it {', and '.join(differences)}. To stack "
            "them all the same, list each column's other names in a --knowledge file; to set them "
            "side by side, name their key with --join."
        )


def _concatenate_columns(chunks: list[pl.Series]) -> pl.Series:
    """Concatenate `chunks`, losslessly as strings if their dtypes differ."""
    dtypes = {chunk.dtype for chunk in chunks if chunk.count()} or {chunks[0].dtype}
    if len(dtypes) > 1:
        return pl.concat([to_strings(chunk) for chunk in chunks])
    empty = pl.Series("", dtype=dtypes.pop())
    return pl.concat([chunk if chunk.count() else empty.clear(len(chunk)) for chunk in chunks])


def _add_source_column(merged: RawTable) -> RawTable:
    name = make_unique_name("source", merged.cells)
    file_indices = np.repeat(
        np.arange(len(merged.file_row_counts)), list(merged.file_row_counts.values())
    )
    file_names = pl.Series("", list(merged.file_row_counts)).gather(file_indices)
    return replace(
        merged,
        cells={**merged.cells, name: file_names},
        passthrough_names=(*merged.passthrough_names, name),
    )
