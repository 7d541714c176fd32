"""Concatenating new rows for a recipe one partition at a time, with `merge_tables`'s result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pulcro.core.table import to_strings
from pulcro.tables.raw_table import CellEdit, MergeOptions, RawTable
from pulcro.tables.reading import FilePartition, PartitionedFile
lazy from pulcro.merging.concatenation import concatenate_tables
lazy from pulcro.merging.edits import apply_edits
lazy from pulcro.merging.harmonization import harmonize_tables
lazy from pulcro.merging.inconsistencies import find_inconsistencies
lazy from pulcro.merging.names import get_source_name, unify_column_names
lazy from pulcro.merging.samples import sample_partitions


@dataclass(frozen=True)
class PartitionConverter:
    """Converts the partitions of one file to the schema of the merged table."""

    names: tuple[str, ...]  # the file's columns, as named in the merged table
    edits: tuple[tuple[str, CellEdit], ...]
    dtypes: dict[str, pl.DataType]  # of the merged table
    source_columns: tuple[str, ...]  # the column that holds the file name, if any

    def load_cells(self, partition: FilePartition) -> dict[str, pl.Series]:
        edited_cells = apply_edits(
            dict(zip(self.names, partition.load().values(), strict=True)), self.edits
        )

        def build_column(name: str, dtype: pl.DataType) -> pl.Series:
            if name in self.source_columns and name not in edited_cells:
                return pl.repeat(partition.file, partition.row_count, eager=True).rename("")
            cells = edited_cells.get(name)
            if cells is None or not cells.count():
                return pl.Series("", dtype=dtype).clear(partition.row_count)
            return cells if cells.dtype == dtype else to_strings(cells)

        return {name: build_column(name, dtype) for name, dtype in self.dtypes.items()}


def make_partition_readers(
    files: Sequence[PartitionedFile], options: MergeOptions
) -> list[Callable[[], RawTable]]:
    """Return a picklable reader for each partition of the concatenation of `files`."""
    if len(files) == 1 and options == MergeOptions():
        return [partition.read for partition in files[0].partitions]
    _, partitions = concatenate_files(files, harmonize_files(files, options), options)
    return [partition.read for partition in partitions]


def harmonize_files(files: Sequence[PartitionedFile], options: MergeOptions) -> list[RawTable]:
    """Return a harmonized sample of each file, with the names and edits for all its rows."""
    sources = [file.schema for file in files]
    if len(files) > 1 or options.adjustments:  # detect formats from samples
        sources = [
            replace(
                file.schema,
                cells=sample_partitions(partition.read() for partition in file.partitions),
            )
            for file in files
        ]
    return harmonize_tables(unify_column_names(sources, options), options, replay=True)[0]


def concatenate_files(
    files: Sequence[PartitionedFile], samples: Sequence[RawTable], options: MergeOptions
) -> tuple[RawTable, list[FilePartition]]:
    """Return the schema and the partitions of the concatenation. See `harmonize_files`."""
    merged = concatenate_tables(
        [
            replace(sample, file_row_counts={get_source_name(sample): sample.row_count})
            for sample in samples
        ],
        options,
    )
    list(find_inconsistencies(samples, options))  # emit the notices
    dtypes = {name: cells.dtype for name, cells in merged.cells.items()}
    converters = (
        PartitionConverter(tuple(sample.cells), sample.edits, dtypes, merged.passthrough_names)
        for sample in samples
    )
    schema = replace(
        merged,
        cells={name: cells.clear() for name, cells in merged.cells.items()},
        file_row_counts={
            name: count for file in files for name, count in file.schema.file_row_counts.items()
        },
    )
    return schema, [
        replace(partition, load=partial(converter.load_cells, partition))
        for file, converter in zip(files, converters, strict=True)
        for partition in file.partitions
    ]
