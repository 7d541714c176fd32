"""Merging files, sheets or frames into one table. Inconsistencies are reported, not resolved."""

from collections.abc import Sequence
from dataclasses import replace

from pulcro.errors import PulcroError
from pulcro.tables.raw_table import MergeOptions, RawTable
lazy from pulcro.merging.concatenation import concatenate_and_check
lazy from pulcro.merging.grouping import group_tables
lazy from pulcro.merging.harmonization import harmonize_tables
lazy from pulcro.merging.joining import join_tables
lazy from pulcro.merging.names import adopt_source_names, unify_column_names


def merge_tables(
    tables: Sequence[RawTable], options: MergeOptions, *, replay: bool = False
) -> RawTable:
    """Merge `tables`. The result's read options let a recipe merge new files in the same way."""
    if len(tables) == 1 and options == MergeOptions():
        return tables[0]
    if len(tables) == 1 and not replay:
        if options.key:
            raise PulcroError("--join needs two tables or more. Give more files, or --sheet all.")
        options = adopt_source_names(tables[0], options)
    tables = [_with_merge_options(options, table) for table in tables]
    tables, options = harmonize_tables(unify_column_names(tables, options), options, replay)
    groups = {
        group_index: concatenate_and_check([tables[index] for index in indices], options)
        for group_index, indices in group_tables(tables, options, replay).items()
    }
    merged, options = join_tables(groups, options, replay)
    return _with_merge_options(options, merged)


def _with_merge_options(options: MergeOptions, table: RawTable) -> RawTable:
    return replace(table, read_options=table.read_options.model_copy(update={"merging": options}))
