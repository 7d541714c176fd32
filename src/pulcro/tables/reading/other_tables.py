"""Removal of additional tables below the first one."""

import numpy as np

from pulcro.tables.reading.blocks import CellGrid
from pulcro.tables.reading.cell_types import CellType, TextRow, find_value_columns
from pulcro.tables.reading.header import resembles_header
from pulcro.tables.reading.skipped_lines import SkippedLines

MAX_BREAKS = 50  # more blank lines than this are only row spacing


def remove_other_tables(grid: CellGrid, skipped_lines: SkippedLines) -> CellGrid:
    """Truncate `grid` at a blank line that is followed by optional titles and another header."""
    for end in _find_breaks(grid):
        rows_below = [grid.get_row(row_index) for row_index in range(end, min(end + 10, len(grid)))]
        first_row = rows_below[0]
        rows_below = [row for row in rows_below if len(row.nonempty_cells) > 1]
        if len(rows_below) > 1 and _starts_new_table(
            rows_below[0], rows_below[1:], grid.take_first(end)
        ):
            if (
                rows_below[0].line > first_row.line
                and first_row.cell_types.count(CellType.WORD) != 1
            ):
                continue  # the row above that header is not a title
            for _, block in grid.iter_blocks(lambda info: True):
                for line in block.line_numbers[block.line_numbers >= first_row.line].tolist():
                    skipped_lines.add_line(line, block.get_text(line), "is part of another table")
            skipped_lines.raise_if_majority(
                end, "Keep one table in a file or sheet, or use --skip."
            )
            return grid.take_first(end)
    return grid


def _find_breaks(grid: CellGrid) -> list[int]:
    """Return the indices of the rows that follow a blank line, except near the table's ends."""
    breaks: dict[int, None] = {}
    for line in grid.blank_lines[np.diff(grid.blank_lines, prepend=-1) > 1]:
        if 2 < (row_index := grid.count_rows_before(line)) < len(grid) - 1:
            breaks[row_index] = None
        if len(breaks) > MAX_BREAKS:
            return []
    return list(breaks)


def _starts_new_table(row: TextRow, rows_below: list[TextRow], table: CellGrid) -> bool:
    """Whether `row` consists of new words that name all the value columns in `rows_below`."""
    names = {
        cell for index, cell in row.nonempty_cells.items() if row.cell_types[index] is CellType.WORD
    }
    if len(names) < len(row.nonempty_cells) or any(
        table.contains_text(index, row.cells[index]) for index in row.nonempty_cells
    ):
        return False
    row_count = len(table)
    types_above = find_value_columns(
        [table.get_row(row_index) for row_index in range(max(0, row_count - 30), row_count)]
    )
    types_below = find_value_columns(rows_below)
    if not types_below:
        return resembles_header(row, types_above) and len(types_above) > 1
    # A single word in an unchanged value column is a cell value, such as "absent".
    return types_below.keys() <= row.nonempty_cells.keys() and (
        len(types_below) > 1 or types_below.keys() != types_above.keys()
    )
