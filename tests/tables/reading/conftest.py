from dataclasses import dataclass
from pathlib import Path

import pytest

from pulcro.merging import merge_tables
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import MergeOptions, RawTable, ReadOptions
from pulcro.tables.reading import read_files


@dataclass
class ReadResult:
    raw_table: RawTable
    notices: list[str]

    @property
    def names(self):
        return list(self.raw_table.cells)

    @property
    def rows(self):
        return list(zip(*(cells.to_list() for cells in self.raw_table.cells.values()), strict=True))

    @property
    def skipped_lines(self):
        return {line.line: line.text for line in self.raw_table.skipped_lines}

    def __getitem__(self, name):
        return self.raw_table.cells[name].to_list()

    def has_notice(self, text):
        return any(text in notice for notice in self.notices)


@pytest.fixture(scope="session")
def temp_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reading")


@pytest.fixture(scope="session")
def load(temp_directory):
    """Return a function that reads paths, or text or bytes through a temporary file."""

    def load_table(content, name="table.csv", names=(), template=None, **options):
        if isinstance(content, str | bytes):
            (temp_directory / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
            content = temp_directory / name
        paths = [content] if isinstance(content, Path) else content
        with collect_notices() as notices:
            return ReadResult(
                merge_tables(
                    read_files(
                        paths, ReadOptions(**options), expected_names=names, template=template
                    ),
                    MergeOptions(),
                ),
                notices,
            )

    return load_table
