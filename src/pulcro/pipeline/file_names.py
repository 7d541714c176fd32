"""Display names for input files that are stored under other, random names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from pulcro.errors import PulcroError
from pulcro.tables.raw_table import RawTable

_display_names: ContextVar[tuple[tuple[Path, str], ...]] = ContextVar("display_names", default=())


@contextmanager
def use_display_names(names: Mapping[Path, str]) -> Iterator[None]:
    """Within the block, results and errors refer to each path in `names` by its display name."""
    with _display_names.set(tuple(item for item in names.items() if item[1] != str(item[0]))):
        try:
            yield
        except PulcroError as error:
            raise PulcroError(restore_file_names(str(error))) from error


def restore_file_names(text: str) -> str:
    for path, name in _display_names.get():
        text = text.replace(str(path), path.name).replace(path.name, name)
    return text


def rename_source_files(raw_table: RawTable) -> RawTable:
    """Apply the display names before a merge, because knowledge refers to files by name."""
    return replace(
        raw_table,
        file_row_counts={
            restore_file_names(name): row_count
            for name, row_count in raw_table.file_row_counts.items()
        },
        skipped_lines=tuple(
            replace(line, file=restore_file_names(line.file)) for line in raw_table.skipped_lines
        ),
    )
