"""File readers that produce raw cells and account for every line.

`formats` dispatches each file to its parser. Delimited text and sheets share the code that locates
the table: `header`, `footer` and `table_extraction`. `partitions` describes how to read files that
do not fit in memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pulcro.errors import PulcroError, format_names
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.reading.byte_source import ByteSource
from pulcro.tables.reading.formats import list_sheets, partition_file
from pulcro.tables.reading.hive import add_partition_columns, find_partition_values
from pulcro.tables.reading.memory_estimate import check_memory
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.partitions import FilePartition, PartitionedFile, PartitionOptions
from pulcro.tables.reading.paths import (
    expand_paths,
    find_catalog,
    get_suffix,
    make_labels,
    split_catalogs,
)
from pulcro.tables.reading.read_context import ReadContext

__all__ = [
    "FilePartition",
    "PartitionOptions",
    "PartitionedFile",
    "list_files",
    "make_unique_names",
    "partition_files",
    "read_files",
]

_DEFAULT_OPTIONS = ReadOptions()


def read_files(
    paths: Sequence[Path],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    expected_names: Sequence[str] = (),
    template: ReadOptions | None = None,
) -> list[RawTable]:
    """Read the files and directories in `paths`, returning one table per file or selected sheet.

    Unset `options` are detected and reported in notices. A line that contains `expected_names` is
    the header. `template`, the options of an earlier file, only resolves ambiguities.
    """
    return [
        partitioned_file.read_all()
        for partitioned_file in partition_files(
            paths, options, None, expected_names=expected_names, template=template
        )
    ]


def partition_files(
    paths: Sequence[Path],
    options: ReadOptions,
    partition_options: PartitionOptions | None,
    *,
    expected_names: Sequence[str] = (),
    template: ReadOptions | None = None,
) -> list[PartitionedFile]:
    """Scan files as `read_files` does, but leave the rows on disk until a partition is read."""
    if options.skip is not None and options.skip < 0:
        raise PulcroError("--skip counts the lines above the header, so it cannot be negative.")
    file_paths, catalog_paths = split_catalogs(expand_paths(paths))
    partition_values = find_partition_values(file_paths, paths, expected_names)
    if not partition_options:
        check_memory(file_paths, is_new_data=template is not None)
    context = ReadContext(
        "", "", options, template or _DEFAULT_OPTIONS, tuple(expected_names), partition_options
    )
    partitioned_files: list[PartitionedFile] = []
    files_by_notice: dict[str, list[str]] = {}
    for path, file_name in zip(file_paths, make_labels(file_paths), strict=True):
        try:
            byte_source = ByteSource.from_path(path, partition_options)
            for sheet in list_sheets(byte_source, options.sheet) or [""]:
                label = f"{file_name}: {sheet}" if sheet else file_name
                sheet_options = options.model_copy(update={"sheet": sheet or options.sheet})
                with collect_notices() as notices:
                    file_context = replace(
                        context, file=label, suffix=get_suffix(path), options=sheet_options
                    )
                    partitioned_file = partition_file(
                        byte_source, file_context, find_catalog(path, catalog_paths)
                    )
                partitioned_files.append(
                    add_partition_columns(partitioned_file, partition_values[path])
                )
                for text in notices:
                    files_by_notice.setdefault(text, []).append(label)
                if len(partitioned_files) > 1:
                    continue
                first_schema = partitioned_file.schema
                context = replace(
                    context,
                    template=first_schema.read_options,
                    expected_names=tuple(first_schema.cells),
                )
        except PulcroError as error:
            raise PulcroError(f'Cannot read "{file_name}". {error}') from error
    for text, file_labels in files_by_notice.items():
        emit_notice(
            text
            if len(partitioned_files) == 1
            else f"{format_names(file_labels, max_count=3)}: {text}"
        )
    return partitioned_files


def list_files(paths: Sequence[Path]) -> list[Path]:
    """List the files that `read_files` would read."""
    with collect_notices():
        return expand_paths(paths)
