"""The options and expectations with which a file is read."""

from dataclasses import dataclass, field

from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading.partitions import PartitionOptions
from pulcro.tables.reading.skipped_lines import SkippedLines
lazy from pulcro.tables.reading.workbook import Workbook


@dataclass(frozen=True)
class ReadContext:
    file: str  # the name to use in messages
    suffix: str
    options: ReadOptions  # set by the user; overrides detection
    template: ReadOptions  # the options of a similar file, used to resolve ambiguities
    expected_names: tuple[str, ...]
    partition_options: PartitionOptions | None = None  # None reads the entire file into memory
    # the last workbook, by its bytes; shared by copies of the context, which read its other sheets
    open_workbooks: dict[bytes, Workbook] = field(default_factory=dict)

    def create_skipped_lines(self) -> SkippedLines:
        return SkippedLines(self.file, self.options.keep_rows)

    def count_expected_names(self, cells: list[str]) -> int:
        """Count the `expected_names` that occur in `cells`."""
        if not self.expected_names:
            return 0
        normalized_cells = {cell.strip().casefold() for cell in cells}
        return sum(name.strip().casefold() in normalized_cells for name in self.expected_names)
