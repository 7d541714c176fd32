"""Excel reader: sheet selection and lossless conversion of cells to text."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
lazy from fastexcel import ExcelSheet

from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.table import Mask, to_strings
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading.blocks import CellGrid, RowBlock
from pulcro.tables.reading.cell_types import TextRow
from pulcro.tables.reading.header import find_header, sample_rows
from pulcro.tables.reading.other_tables import remove_other_tables
from pulcro.tables.reading.partitions import PartitionedFile
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.sheet_xml import SheetXml
from pulcro.tables.reading.table_extraction import (
    remove_repeated_headers,
    remove_summaries,
    to_partitioned_file,
)
from pulcro.tables.reading.workbook import Workbook, translate_workbook_errors

# The other errors follow the pattern "#NUM!".
ERROR_TEXTS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
DATE_FORMAT, DURATION_FORMAT = r"(?i)yy|mmm", r"(?i)\[(?:h+|m+|s+)\]"
MIN_EXPANDED_NUMBER = 1e29  # from here on, scientific notation replaces the digits


def read_excel(data: bytes, context: ReadContext) -> PartitionedFile:
    with translate_workbook_errors():
        if data not in context.open_workbooks:
            context.open_workbooks.clear()
            context.open_workbooks[data] = Workbook(data)
        workbook = context.open_workbooks[data]
        sheet, cells = _choose_sheet(workbook, context)
        offset = sheet.selected_columns[0].absolute_index
        xml = workbook.xml.load_sheet(sheet.name, offset) if workbook.xml else None
        cells = _restore_exact_values(workbook, sheet, cells, xml)
        if xml:
            cells = xml.fill_merged_ranges(xml.restore_formulas(xml.pad_codes(cells)))
        elif _has_merged_rows(data):
            emit_notice(
                "The workbook has cells that are merged over several rows. In .xls, only the "
                "first row gets the value: save it as .xlsx to fill them all."
            )

    is_blank = _find_blank_rows(cells)
    # `write` marks an all-missing row with an empty string, and puts the header on line 1
    if workbook.xml and workbook.xml.is_pulcro_output:
        is_blank &= cells.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
        if None not in cells.row(0):
            context = replace(context, expected_names=(*context.expected_names, *cells.row(0)))
    cells = cells.select(pl.all().replace("", None))

    def get_text(line: int) -> str:
        return "\t".join(cell or "" for cell in cells.row(line - 1)).rstrip("\t")

    line_numbers = np.arange(1, len(cells) + 1)
    block = RowBlock(cells, line_numbers, get_text).filter(
        ~is_blank & (line_numbers > (context.options.skip or 0))
    )
    header_info = find_header(
        sample_rows(map(block.get_row, range(len(block.line_numbers)))), context
    )
    is_body = line_numbers > header_info.last_line
    is_blank &= not context.options.keep_rows
    grid = CellGrid.from_block(
        RowBlock(cells, line_numbers, get_text).filter(is_body & ~is_blank),
        line_numbers[is_body & is_blank],
    )
    skipped_lines = context.create_skipped_lines()
    grid = remove_other_tables(
        remove_repeated_headers(grid, header_info, skipped_lines), skipped_lines
    )
    grid = remove_summaries(grid, skipped_lines)
    return PartitionedFile.from_table(
        to_partitioned_file(
            grid, header_info, skipped_lines, context, ReadOptions(sheet=sheet.name)
        ).read_all()
    )


def select_sheets(data: bytes, requested: str) -> list[str]:
    """Resolve `requested`: names separated by "/", or "all" for the visible, nonempty sheets.

    Excel forbids a slash in a sheet name.
    """
    if "/" in requested:
        return list(dict.fromkeys(name.strip() for name in requested.split("/") if name.strip()))
    with translate_workbook_errors():
        workbook = Workbook(data)
        if requested.casefold() in workbook.names_by_key:
            return []
        sheets = (workbook.load_sheet(name, "string") for name in workbook.sheet_names)
        return [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width]


def _has_merged_rows(data: bytes) -> bool:
    """Whether an .xls file has a MergeCells record (type 0x00E5) with a range of several rows."""
    for record in re.finditer(rb"\xe5\0(?=(..)(..))", data, re.DOTALL):
        size, range_count = (int.from_bytes(field, "little") for field in record.groups())
        ranges = data[record.end() + 4 : record.end() + 2 + size] * (size == 2 + 8 * range_count)
        if any(
            ranges[offset : offset + 2] != ranges[offset + 2 : offset + 4]
            for offset in range(0, len(ranges), 8)
        ):
            return True
    return False


def _to_numbered_frame(sheet: ExcelSheet) -> pl.DataFrame:
    return pl.DataFrame({str(index): column for index, column in enumerate(sheet.to_polars())})


def _find_blank_rows(cells: pl.DataFrame) -> Mask:
    is_empty = pl.all().str.strip_chars().fill_null("") == ""
    return cells.select(pl.all_horizontal(is_empty)).to_series().to_numpy(writable=True)


def _choose_sheet(workbook: Workbook, context: ReadContext) -> tuple[ExcelSheet, pl.DataFrame]:
    """Load the requested sheet, else the one with the expected names, else the largest."""
    names, requested = workbook.sheet_names, context.options.sheet
    if requested is not None:
        names_by_key = workbook.names_by_key
        if requested.casefold() not in names_by_key:
            raise PulcroError(f'It has no sheet "{requested}". {suggest_name(requested, names)}')
        names = [names_by_key[requested.casefold()]]

    def rank_sheet(candidate: tuple[ExcelSheet, pl.DataFrame]) -> tuple[int, ...]:
        sheet, cells = candidate
        first_rows = (
            TextRow(0, [cell or "" for cell in row], "") for row in cells.head(50).iter_rows()
        )
        name_count = max(
            context.count_expected_names(row.cells)
            * (len(row.nonempty_cells) > 1 or sheet.width == 1)
            for row in first_rows
        )
        cell_count = sum(column.count() for column in cells)
        matches_template = sheet.name == context.template.sheet
        is_prose = (
            sheet.width == 1 and cells.to_series().str.contains(r"\S \S+ \S").sum() > cell_count / 2
        )
        return name_count, matches_template, sheet.visible == "visible", not is_prose, cell_count

    nonempty_names = []

    def iter_nonempty_sheets() -> Iterator[tuple[ExcelSheet, pl.DataFrame]]:
        for name in names:  # lazily, so that only the best sheet so far stays in memory
            sheet = workbook.load_sheet(name, "string")
            if sheet.height and sheet.width:
                nonempty_names.append(name)
                yield sheet, _to_numbered_frame(sheet)

    best_candidate = max(iter_nonempty_sheets(), key=rank_sheet, default=None)
    if best_candidate is None:
        raise PulcroError(
            f'The sheet "{requested}" is empty.' if requested else "Its sheets are empty."
        )
    sheet, cells = best_candidate
    if other_names := [name for name in nonempty_names if name != sheet.name]:
        emit_notice(
            f'The sheet "{sheet.name}" was read, not {format_names(other_names)}. For another, '
            "use --sheet."
        )
    return sheet, cells


def _restore_exact_values(
    workbook: Workbook, sheet: ExcelSheet, cells: pl.DataFrame, xml: SheetXml | None
) -> pl.DataFrame:
    """Correct fastexcel's strings, which are rounded to nine decimals and omit error cells."""
    columns = cells.get_columns()
    numbers = _to_numbered_frame(workbook.load_sheet(sheet.name, "float"))
    for index, (text, number) in enumerate(zip(columns, numbers, strict=True)):
        if not number.count():
            continue
        is_inexact = text.cast(pl.Float64, strict=False) != number
        if np.nanmax(np.abs(number.to_numpy()), initial=0) >= MIN_EXPANDED_NUMBER:
            is_inexact |= text.is_in(_expand_large_numbers(number).implode())
        if is_inexact.any():
            columns[index] = to_strings(number).zip_with(is_inexact.fill_null(False), text)

    if pl.concat(columns).str.contains(r"^\d{4}-\d\d-\d\d \d\d:").any():
        duration_columns = _to_numbered_frame(workbook.load_sheet(sheet.name, "duration"))
        is_duration = list(map(_infer_duration_mask, duration_columns))
        for pattern, value in (DATE_FORMAT, False), (DURATION_FORMAT, True):
            for (index, _), rows in xml.find_rows(pattern, cells).items() if xml else ():
                is_duration[index] = is_duration[index].scatter(rows, value)
        columns = list(map(_format_temporal, columns, duration_columns, is_duration, strict=True))

    if any(column.has_nulls() for column in columns) and (
        errors := sheet.to_arrow_with_errors()[1]
    ):
        errors_by_column: dict[int, dict[int, str]] = {}
        for error in errors.errors:
            row, index = error.offset_position
            error_code = re.findall(r"\w+", error.detail)[-1]
            errors_by_column.setdefault(index, {})[row] = ERROR_TEXTS.get(
                error_code, f"#{error_code.upper()}!"
            )
        for index, error_texts in errors_by_column.items():
            columns[index] = columns[index].scatter(list(error_texts), list(error_texts.values()))
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})


def _expand_large_numbers(numbers: pl.Series) -> pl.Series:
    """Format the very large `numbers` with all their digits, as fastexcel does."""
    large_numbers = numbers.filter(numbers.abs() >= MIN_EXPANDED_NUMBER).unique()
    return pl.Series([f"{number:.0f}" for number in large_numbers], dtype=pl.String)


def _infer_duration_mask(duration_column: pl.Series) -> pl.Series:
    """Flag likely durations. Excel stores dates as days since 1900 too, but rarely below 60."""
    days = duration_column.dt.total_milliseconds() / MILLISECONDS_PER_DAY
    return days.abs() < 1 if (days >= 60).any() else days.is_not_null()


def _format_temporal(
    text: pl.Series, duration_column: pl.Series, is_duration: pl.Series
) -> pl.Series:
    """Format the cells that have a value in `duration_column` as ISO 8601 dates or as hh:mm:ss."""
    if not duration_column.count():
        return text
    milliseconds = duration_column.dt.total_milliseconds()
    # A value below one day has no date, whatever its format.
    is_duration = (is_duration | (milliseconds.abs() < MILLISECONDS_PER_DAY)).fill_null(False)
    hours = (milliseconds.abs() // 3_600_000).cast(pl.String).str.zfill(2)
    hours = ("-" + hours).zip_with((milliseconds < 0).fill_null(False), hours)
    durations = hours + milliseconds.abs().cast(pl.Datetime("ms")).dt.to_string(":%M:%S%.f")
    has_time = ((milliseconds % MILLISECONDS_PER_DAY != 0) & ~is_duration).any()
    dates = text.str.replace(" ", "T") if has_time else text.str.slice(0, 10)
    return durations.zip_with(is_duration, dates).zip_with(duration_column.is_not_null(), text)
