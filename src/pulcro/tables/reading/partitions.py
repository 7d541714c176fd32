"""File partitions that can be read independently, in any order and in any process.

    with tempfile.TemporaryDirectory() as directory:
        options = PartitionOptions(Path(directory))
        for file in reading.partition_files(paths, ReadOptions(), options):
            for partition in file.partitions:
                raw_table = partition.read()

Partitioning scans a file once, a block at a time. It determines everything that needs the entire
file: the encoding, the dialect, the header, the record offsets and the lines to skip. It emits all
notices, so reading a partition emits none. The concatenated partitions of a file equal the
`RawTable` from `read_files`, which runs the same code and keeps every block in memory.

A partition is picklable. It stores a path and a range of bytes (delimited text, JSON Lines) or of
rows (Parquet, aligned with row groups). Text that is gzipped or not valid UTF-8 is first copied to
`temp_directory` as plain UTF-8, so that directory must outlive the partitions and be accessible to
their readers. Workbooks, ARFF and JSON arrays are read entirely, into a single partition.

Partition boundaries
--------------------
A column step transforms each row independently, unless it `depends_on_order`. Such a step has two
more methods, which receive its input without the target:

- `select_boundary_rows` selects the few rows that later rows may depend on. It is associative:
  the boundary of two concatenated boundaries equals that of the two concatenated tables. So
  boundaries can be computed for all partitions in parallel, and then folded from the left.
- `can_follow` checks that a partition's rows come after the boundary in the step's own order.
  If not, as in a file that is not sorted by time, the rows cannot be processed in partitions.

Applied to the boundary followed by a partition, the step gives the same result as on the full
table. Row ids must continue across partitions. `pulcro.recipe.partition_boundaries` implements this
for a fitted step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import polars as pl

from pulcro.errors import PulcroError
from pulcro.tables.raw_table import RawTable, ReadOptions

Cells = dict[str, pl.Series]

PARTITION_BYTES = 2**24
FILE_CHANGED_MESSAGE = "It changed while it was being read. Try again once it is complete."


@dataclass(frozen=True)
class PartitionOptions:
    temp_directory: Path  # for decompressed and transcoded copies
    partition_bytes: int = PARTITION_BYTES  # approximate


@dataclass(frozen=True)
class FilePartition:
    """A contiguous range of rows in one file."""

    file: str
    start_row: int  # the index of its first row in the file
    row_count: int
    load: Callable[[], Cells]
    read_options: ReadOptions
    categorical_names: frozenset[str] = frozenset()

    def read(self) -> RawTable:
        try:
            cells = self.load()
            raw_table = RawTable(
                cells,
                self.read_options,
                {self.file: self.row_count},
                categorical_names=self.categorical_names,
            )
            if raw_table.row_count != self.row_count:
                raise PulcroError(FILE_CHANGED_MESSAGE)
        except (PulcroError, OSError) as error:
            raise PulcroError(f'Cannot read "{self.file}". {error}') from error
        return raw_table


@dataclass(frozen=True)
class PartitionedFile:
    """The partitions of one file or sheet."""

    schema: RawTable  # empty columns and all metadata, including the file's row count
    loaders: tuple[tuple[int, Callable[[], Cells]], ...]  # each with its row count

    @classmethod
    def from_table(cls, raw_table: RawTable) -> PartitionedFile:
        cells = {name: values.clear() for name, values in raw_table.cells.items()}
        return cls(
            replace(raw_table, cells=cells),
            ((raw_table.row_count, partial(dict, raw_table.cells)),),
        )

    @property
    def partitions(self) -> list[FilePartition]:
        """The partitions in file order. A file without rows has one empty partition."""
        (file,), schema = self.schema.file_row_counts, self.schema
        loaders = [loader for loader in self.loaders if loader[0]] or [
            (0, partial(dict, schema.cells))
        ]
        starts = accumulate((row_count for row_count, _ in loaders), initial=0)
        return [
            FilePartition(
                file, start, row_count, load, schema.read_options, schema.categorical_names
            )
            for start, (row_count, load) in zip(starts, loaders, strict=False)
        ]

    def read_all(self) -> RawTable:
        columns, *other_partitions = (partition.read().cells for partition in self.partitions)
        if other_partitions:
            columns = {
                name: pl.concat([cells[name] for cells in (columns, *other_partitions)])
                for name in columns
            }
        return replace(self.schema, cells=columns)
