"""Rows with more or fewer fields than the table has columns."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from pulcro.errors import format_count
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading.blocks import CellGrid, RowBlock
from pulcro.tables.reading.cell_types import CellType, classify_cell, find_value_columns
from pulcro.tables.reading.footer import FOOTNOTE, FOOTNOTE_PATTERN
from pulcro.tables.reading.skipped_lines import SkippedLines, format_line_numbers


def remove_ragged_rows(
    grid: CellGrid, skipped_lines: SkippedLines, is_whitespace_delimited: bool
) -> CellGrid:
    """Remove ragged rows, except those whose values clearly stay in the right columns."""

    def iter_ragged_rows() -> Iterator[tuple[RowBlock, int, list[str]]]:
        for _, block in grid.iter_blocks(lambda block_info: block_info.has_ragged_rows):
            rows = block.ragged_rows.items()
            yield from (
                (block, line, cells) for line, cells in rows if line not in skipped_lines.issues
            )

    if not (lines := array("q", (line for _, line, _ in iter_ragged_rows()))):
        return grid
    width, complete_rows = grid.width, grid.drop_lines(lines)
    last_complete_line = (
        complete_rows.get_row(len(complete_rows) - 1).line if len(complete_rows) else 0
    )
    value_types = find_value_columns(
        [complete_rows.get_row(index) for index in range(min(len(complete_rows), 30))]
    )
    differs_at_end = _make_trailing_empty_predicate(
        complete_rows, (cells for _, _, cells in iter_ragged_rows()), is_whitespace_delimited
    )

    repaired_lines, dropped_lines = array("q"), array("q")
    for block, line, cells in iter_ragged_rows():
        is_labeled = FOOTNOTE_PATTERN.match(cells[0]) and (
            len(cells) == 1 or not skipped_lines.keep_rows
        )
        is_prose = len(cells) == 1 and len(cells[0].split()) > 2 and not skipped_lines.keep_rows
        if (is_labeled or is_prose) and line > last_complete_line > 0:
            issue = FOOTNOTE
        elif differs_at_end(cells) and not any(
            classify_cell(cells[index]) is CellType.WORD
            for index in value_types
            if index < len(cells)
        ):
            repaired_lines.append(line)
            continue
        else:
            issue = f"has {format_count(len(cells), 'field')}, not {width}"
        skipped_lines.add_line(line, block.get_text(line), issue, is_row=issue != FOOTNOTE)
        dropped_lines.append(line)
    if repaired_lines:
        emit_notice(
            f"{format_line_numbers(repaired_lines)} did not have {format_count(width, 'field')}, "
            "and the difference was assumed to be empty cells at the end."
        )
    return grid.drop_lines(dropped_lines)


def _make_trailing_empty_predicate(
    complete_rows: CellGrid, ragged_rows: Iterable[list[str]], is_whitespace_delimited: bool
) -> Callable[[list[str]], bool]:
    """Return a predicate: does a row differ from `complete_rows` only by trailing empty cells?"""
    width, used_width = complete_rows.width, max(complete_rows.nonempty_columns, default=0) + 1
    is_last_column_full = not complete_rows.has_missing(used_width - 1)
    short_row_counts = Counter(bool(cells[-1]) for cells in ragged_rows if 1 < len(cells) < width)
    is_systematic = (
        short_row_counts.total() >= max(3, 0.05 * len(complete_rows))
        and not is_whitespace_delimited
    )
    # Some programs trim trailing empty fields: then many rows are short, and none ends empty.
    is_trimmed = (
        is_systematic
        and used_width == width
        and is_last_column_full
        and not short_row_counts[False]
    )

    def differs_at_end(cells: list[str]) -> bool:
        if len(cells) > width:
            return is_last_column_full and not "".join(cells[used_width:]).strip()
        if len(cells) == 1:
            return is_trimmed and " " not in cells[0]
        return is_trimmed or (
            len(cells) >= used_width and (is_systematic or bool(cells[used_width - 1]))
        )

    return differs_at_end
