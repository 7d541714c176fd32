"""Extraction of a table from the rows below the header, shared by text files and sheets."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pulcro.core.table import IntArray
from pulcro.errors import PulcroError, format_count, format_names
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.reading.blocks import BlockInfo, CellGrid, RowBlock
from pulcro.tables.reading.cell_types import CellType, TextRow, find_value_columns
from pulcro.tables.reading.footer import find_footer
from pulcro.tables.reading.header import HeaderInfo
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.partitions import Cells, PartitionedFile
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.skipped_lines import SkippedLines, conjugate_be, format_line_numbers
from pulcro.tables.reading.subtotals import remove_subtotals

ROW_NAME_COLUMN = "row_name"
MAX_FOOTER_ROWS = 50


def remove_summaries(grid: CellGrid, skipped_lines: SkippedLines) -> CellGrid:
    """Remove subtotals, totals and footnotes. With `keep_rows`, only report their lines."""
    summary_lines = SkippedLines(skipped_lines.file) if skipped_lines.keep_rows else skipped_lines
    remaining = remove_footer(remove_subtotals(grid, summary_lines), summary_lines)
    if not skipped_lines.keep_rows:
        return remaining
    if lines := sorted(summary_lines.issues):
        emit_notice(
            f"{format_line_numbers(lines)} may be a total or a footnote, but "
            f"{conjugate_be(lines)} kept: a recipe returns one row for each input row."
        )
    return grid


def remove_footer(grid: CellGrid, skipped_lines: SkippedLines) -> CellGrid:
    """Remove the totals and footnotes at the end of `grid`."""
    last_rows = map(grid.get_row, range(len(grid) - 1, max(len(grid) - MAX_FOOTER_ROWS, 0), -1))
    footer = find_footer(grid, last_rows, set(grid.blank_lines[-200:].tolist()))
    for row, issue in footer:
        skipped_lines.add_line(row.line, row.text, issue)
    return grid.take_first(len(grid) - len(footer))


def remove_repeated_headers(
    grid: CellGrid, header_info: HeaderInfo, skipped_lines: SkippedLines
) -> CellGrid:
    """Remove repetitions of the header, which occur in concatenated files."""
    for row in header_info.stacked_rows:
        row_info = replace(header_info, header=row, stacked_rows=())
        grid = remove_repeated_headers(grid, row_info, skipped_lines)
    header = header_info.header
    if header is None or not header.nonempty_cells:
        return grid
    named_indices = [index for index in header.nonempty_cells if index < grid.width]
    repeat_indices = [
        start + index
        for start, block in grid.iter_blocks(lambda info: info.may_have_non_data)
        for index in _find_matching_rows(block, header).tolist()
    ]
    if not repeat_indices:
        return grid
    other_rows = [row for row in header_info.body if row.cells != header.cells]
    if not any(
        header.cell_types[index] is CellType.WORD
        for index in find_value_columns(other_rows)
        if index in named_indices
    ) and (
        len(named_indices) < 2
        or any(
            grid.contains_text(index, header.cells[index], len(repeat_indices) + 1)
            for index in named_indices
        )
    ):
        return grid  # the names are also categories, so this may be a data row
    lines = []
    for index in repeat_indices:
        rows = [grid.get_row(index)]
        if header_info.units_row and index + 1 < len(grid):
            next_block = RowBlock(
                pl.concat(grid.iter_frames(index + 1, index + 2)), np.zeros(1, np.int64), str
            )
            rows += [grid.get_row(index + 1)] * len(
                _find_matching_rows(next_block, header_info.units_row)
            )
        for row in rows:
            skipped_lines.add_line(row.line, row.text, "repeats the header", is_row=False)
            lines.append(row.line)
    return grid.drop_lines(np.unique(lines))


def _find_matching_rows(block: RowBlock, row: TextRow) -> IntArray:
    row_indices: IntArray | None = None
    for index, cell in enumerate(row.cells[: block.cells.width]):
        column = block.cells.to_series(index)
        column = column if row_indices is None else column.gather(row_indices)
        is_equal = column == cell if cell else column.is_null()
        if index == 0:  # a concatenated file may keep its byte-order mark
            is_equal |= column.str.starts_with("\ufeff")
        matches = is_equal.arg_true().to_numpy().astype(np.int64)
        row_indices = matches if row_indices is None else row_indices[matches]
        if not len(row_indices):
            break
    assert row_indices is not None
    return row_indices


def to_partitioned_file(
    grid: CellGrid,
    header_info: HeaderInfo,
    skipped_lines: SkippedLines,
    context: ReadContext,
    read_options: ReadOptions,
) -> PartitionedFile:
    """Name the columns of `grid`, drop empty unnamed ones, and report the assumptions made."""
    _report_assumptions(grid, header_info, context)
    if units := header_info.units_row:
        skipped_lines.add_line(units.line, units.text, "describes the columns", is_row=False)
    names, indices = _get_column_names(header_info, grid, context), list(range(grid.width))

    def is_padding(index: int) -> bool:
        is_unnamed = (
            not names[index].strip() and f"column_{index + 1}" not in context.expected_names
        )
        return is_unnamed and index not in grid.nonempty_columns

    padding_indices = list(filter(is_padding, indices))
    # names are positional, so only trailing columns can be dropped
    if header_info.header is None:
        last_index = max(set(indices) - set(padding_indices), default=0)
        padding_indices = [index for index in padding_indices if index > last_index]
    if padding_indices and len(padding_indices) < grid.width:
        column_count_text = format_count(len(padding_indices), "column")
        emit_notice(
            f"{column_count_text} with no name and no values {conjugate_be(padding_indices)} "
            "dropped."
        )
        indices = sorted(set(indices) - set(padding_indices))
    names = (
        make_unique_names([names[index] for index in indices])
        if header_info.header
        else [f"column_{index + 1}" for index in indices]
    )
    detected_options = {
        "header": header_info.header is not None,
        "skip": header_info.start_line - 1,
        "second_header": header_info.units_row is not None,
    }
    schema = RawTable(
        dict.fromkeys(names, pl.Series("", dtype=pl.String)),
        read_options.model_copy(update=detected_options),
        {context.file: len(grid)},
        skipped_lines.close(),
    )
    indices_by_name = dict(zip(names, indices, strict=True))
    return PartitionedFile(
        schema,
        tuple(
            (info.row_count, partial(_load_cells, info, indices_by_name))
            for info in grid.block_infos
        ),
    )


def _load_cells(info: BlockInfo, indices: dict[str, int]) -> Cells:
    columns = info.load_remaining().take_first(info.row_count).cells.get_columns()
    return {name: columns[index].rename("") for name, index in indices.items()}


def _get_column_names(header_info: HeaderInfo, grid: CellGrid, context: ReadContext) -> list[str]:
    if (header := header_info.header) is None:
        return [""] * grid.width
    names = [
        cell
        if cell == cell.strip() or cell in context.expected_names or header.is_quoted(cell)
        else cell.strip()
        for cell in header.cells
    ]
    used_width = grid.width
    while used_width > len(names) and used_width - 1 not in grid.nonempty_columns:
        used_width -= 1
    if used_width == len(names) == grid.width - 1 and _has_row_names(header_info, grid, context):
        used_width += 1  # the last column is empty, but has a name
    if (
        used_width < grid.width
        and not names[-1].strip()
        and len(names) - 1 in grid.nonempty_columns
    ):
        # the header has a trailing separator like the rows, not an extra name
        names.pop()
    if used_width > len(names):
        has_row_names = ROW_NAME_COLUMN in context.expected_names or _is_first_column_unique(grid)
        if len(names) < used_width - 1 or not has_row_names:
            raise PulcroError(
                f"Line {header.line} has {format_count(len(names), 'name')}, but the rows have "
                f"{used_width} fields. Add the missing names, quote the cells that contain the "
                f"separator, or use --skip {header.line} --no-header."
            )
        emit_notice(
            "The header is one name short, so the first field of each row was taken as its "
            f'name, in the column "{ROW_NAME_COLUMN}". If another name is missing, add it.'
        )
        names.insert(0, ROW_NAME_COLUMN)
    return names + [""] * (grid.width - len(names))


def _is_first_column_unique(grid: CellGrid) -> bool:
    if _is_first_column_increasing(grid):  # needs constant memory, unlike hashing
        return True
    hashes = [cells.drop_nulls().hash().to_numpy() for cells in grid.iter_column(0)]
    return not hashes or pl.Series(np.concatenate(hashes)).n_unique() == len(grid)


def _is_first_column_increasing(grid: CellGrid) -> bool:
    previous = pl.Series("0", dtype=pl.Int64)
    for cells in grid.iter_column(0):
        numbers = pl.concat([previous, cells.cast(pl.Int64, strict=False)])
        if not (numbers.diff()[1:] > 0).fill_null(False).all():
            return False
        previous = numbers.tail(1)
    return len(grid) > 2


def _has_row_names(header_info: HeaderInfo, grid: CellGrid, context: ReadContext) -> bool:
    """Whether rows with one more field than the header start with a row name, as R writes them.

    Otherwise they have a trailing separator. R quotes its row numbers.
    """
    if ROW_NAME_COLUMN in context.expected_names:
        return True
    if not _is_first_column_increasing(grid):
        return False
    rows = header_info.body[:5]
    has_unquoted_values = any(
        not row.is_quoted(row.cells[index])
        for row in rows
        for index in find_value_columns([row])
        if index
    )
    if has_unquoted_values and all(row.text.startswith('"') for row in rows):
        return True
    emit_notice(
        "Each row has one field more than the header, and the last, empty one was dropped. "
        "If it is the first field that has no name, add one."
    )
    return False


def _report_assumptions(grid: CellGrid, header_info: HeaderInfo, context: ReadContext) -> None:
    if title_lines := [row.line for row in header_info.titles]:
        first_title = " ".join(header_info.titles[0].nonempty_cells.values())
        title_text = format_names(
            [first_title if len(first_title) <= 40 else first_title[:39] + "…"]
        )
        emit_notice(
            f"{format_line_numbers(title_lines)} ({title_text}) {conjugate_be(title_lines)} "
            f"skipped as a title. If the table does not start on line {header_info.start_line}, "
            "use --skip."
        )
    elif header_info.start_line > 1 and context.options.skip is None:
        emit_notice(f"The table starts on line {header_info.start_line}. If not, use --skip.")
    if header_info.header and header_info.stacked_rows:
        lines = format_line_numbers([row.line for row in header_info.stacked_rows])
        example = format_names([max(header_info.header.cells, key=len)])
        emit_notice(
            f"{lines} were combined into column names, such as {example}. If the header is only "
            "one of them, use --skip."
        )
    elif header_info.header is None and context.options.header is None:
        emit_notice(
            f"Line {header_info.start_line} looks like data, so the columns were named column_1, "
            "column_2 and so on. If it is the header, use --header."
        )
    elif (
        header_info.header
        and context.options.header is None
        and _could_be_data(header_info, context)
    ):
        emit_notice(
            f"Line {header_info.start_line} was taken as the header. If it is data, use "
            "--no-header."
        )
    if len(grid) and len(
        blank_lines := grid.blank_lines[grid.blank_lines < grid.get_row(len(grid) - 1).line]
    ):
        emit_notice(
            f"{format_line_numbers(blank_lines)} {conjugate_be(blank_lines)} blank, and skipped."
        )


def _could_be_data(header_info: HeaderInfo, context: ReadContext) -> bool:
    """Whether the header lacks evidence: it is mostly values, or text like the text below it."""
    header, body = header_info.header, header_info.body[:100]
    assert header
    unquoted_indices = [
        index for index in find_value_columns([header]) if not header.is_quoted(header.cells[index])
    ]
    if 2 * len(unquoted_indices) >= len(header.cells):
        return context.count_expected_names(header.cells) < len(header.nonempty_cells)
    if len(body) < 10 or context.count_expected_names(header.cells) or find_value_columns(body):
        return False
    return all(
        len({row.nonempty_cells.get(index) for row in body}) > len(body) / 2
        and any(
            row.nonempty_cells.get(index, "")[:1].isupper() == name[0].isupper() for row in body
        )
        for index, name in header.nonempty_cells.items()
    )
