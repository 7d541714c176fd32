"""Joining new rows for a recipe without loading the entity table, with `merge_tables`'s result.

Only the entity columns that the join reads are loaded, together with the other tables. The columns
that the join adds are stored in one file for each partition of the entity table.
"""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import MergeOptions, RawTable
from pulcro.tables.reading import FilePartition, PartitionedFile
from pulcro.tables.reading.partitions import Cells
lazy from pulcro.knowledge.name_matching import match_name
lazy from pulcro.merging.chunked_merge import concatenate_files, harmonize_files
lazy from pulcro.merging.grouping import group_tables
lazy from pulcro.merging.joining import get_entity_index, join_tables
lazy from pulcro.merging.names import unify_column_names


def needs_join(files: Sequence[PartitionedFile], options: MergeOptions) -> bool:
    if not options.key:
        return False
    with collect_notices():
        schemas = unify_column_names([file.schema for file in files], options)
    return len(group_tables(schemas, options, replay=True)) > 1


def join_files(
    files: Sequence[PartitionedFile], options: MergeOptions, temp_directory: Path
) -> tuple[RawTable, list[FilePartition]]:
    """Return the schema and the picklable partitions of the joined table."""
    samples = harmonize_files(files, options)
    groups = {
        table_index: concatenate_files(
            [files[index] for index in indices], [samples[index] for index in indices], options
        )
        for table_index, indices in group_tables(samples, options, replay=True).items()
    }
    entity_index = get_entity_index(options)
    schema, partitions = groups.pop(entity_index)
    tables = {index: _load_columns(*group, group[0].cells) for index, group in groups.items()}
    names = _list_required_names(schema, tables.values(), options)
    tables[entity_index] = _load_columns(schema, partitions, names)
    joined, _ = join_tables(dict(sorted(tables.items())), options, replay=True)

    directory, offset = Path(tempfile.mkdtemp(dir=temp_directory)), 0
    frame = pl.DataFrame({str(index): cells for index, cells in enumerate(joined.cells.values())})
    for index, partition in enumerate(partitions):
        path = directory / f"{index}.arrow"
        frame.slice(offset, partition.row_count).write_ipc(path, compression="lz4")
        offset += partition.row_count
        load = partial(_load_joined_cells, partition.load, path, list(joined.cells))
        partitions[index] = replace(partition, load=load)
    cells = schema.cells | {name: values.clear() for name, values in joined.cells.items()}
    return replace(joined, cells=cells, findings=()), partitions


def _list_required_names(
    schema: RawTable, other_tables: Iterable[RawTable], options: MergeOptions
) -> list[str]:
    """Return the entity columns that are keys or cutoff times, or that a lookup may fill."""
    rollups = options.join_plan.rollups.values() if options.join_plan else ()
    candidates = [
        *options.key,
        *(rollup.cutoff.entity_time.name for rollup in rollups if rollup.cutoff),
        *(name for table in other_tables for name in table.cells),
    ]
    names = {match_name([name], schema.cells) for name in candidates}
    return [name for name in schema.cells if name in names] or list(schema.cells)


def _load_columns(
    schema: RawTable, partitions: Sequence[FilePartition], names: Iterable[str]
) -> RawTable:
    chunks: dict[str, list[pl.Series]] = {name: [] for name in names}
    for partition in partitions:
        cells = partition.read().cells
        for name, column_chunks in chunks.items():
            column_chunks.append(cells[name])
    return replace(schema, cells={name: pl.concat(items) for name, items in chunks.items()})


def _load_joined_cells(load: Callable[[], Cells], path: Path, names: list[str]) -> Cells:
    joined_columns = (column.rename("") for column in pl.read_ipc(path.read_bytes()))
    return load() | dict(zip(names, joined_columns, strict=True))
