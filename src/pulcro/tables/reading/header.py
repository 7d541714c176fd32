"""Detection of titles, the header and a units row from the first rows of a table."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pulcro.errors import PulcroError
from pulcro.tables.reading import limits
from pulcro.tables.reading.cell_types import (
    VALUE_TYPES,
    CellType,
    TextRow,
    ValueTypes,
    find_value_columns,
    get_modal_width,
)
from pulcro.tables.reading.numeric_labels import has_numeric_labels
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.stacked_header import find_stacked_header
from pulcro.tables.reading.units_row import is_units_row

# Excludes "Na" and "missing", which may be column names.
MISSING_PATTERN = re.compile(r"\W*|N/?A|n/a|NaN|nan|NULL|null|#.+")


@dataclass(frozen=True)
class HeaderInfo:
    titles: list[TextRow]
    header: TextRow | None
    units_row: TextRow | None
    body: list[TextRow]  # the first data rows
    start_line: int  # the line of the header, or of the first row if there is none
    # the rows of a header that has several; `header` is then the last, with the combined names
    stacked_rows: tuple[TextRow, ...] = ()

    @property
    def last_line(self) -> int:
        """The last line on which a non-data row starts."""
        last_row = self.units_row or self.header
        return last_row.line if last_row else self.start_line - 1


def sample_rows(rows: Iterable[TextRow], cell_budget: int = 10_000) -> list[TextRow]:
    """Return the first `rows`: up to 300, or at least 12 once `cell_budget` is exceeded."""
    sample = []
    for row in rows:
        sample.append(row)
        cell_budget -= len(row.cells)
        is_full = len(sample) == 300 or (cell_budget < 0 and len(sample) >= 12)
        if is_full or len(row.cells) > limits.MAX_COLUMNS:
            break
    return sample


def find_header(
    rows: list[TextRow], context: ReadContext, is_whitespace_delimited: bool = False
) -> HeaderInfo:
    """Split the first nonblank `rows` into titles, header and data. Ambiguous rows are data."""
    if not rows:
        if context.options.skip:
            raise PulcroError(f"Nothing is left after --skip {context.options.skip}. Skip less.")
        raise PulcroError("It is empty. Export it again.")
    width = get_modal_width(rows)
    limits.check_shape(0, width)
    if is_whitespace_delimited:
        rows = [_strip_comment_marker(row, width) for row in rows[:20]] + rows[20:]
    later_rows = rows[len(rows) // 2 :]
    value_types = find_value_columns(
        [row for row in later_rows if len(row.cells) == width] or later_rows
    )

    row_index = (
        0
        if context.options.skip is not None
        else _find_start_index(rows, width, value_types, context)
    )
    first_row, rows_below = rows[row_index], rows[row_index + 1 :]
    header, has_header, stacked_rows = first_row, context.options.header, []
    if has_header is not False and (stacked := find_stacked_header(rows, row_index, context)):
        row_index, has_header = stacked.start, True
        stacked_rows, rows_below = rows[row_index : stacked.stop], rows[stacked.stop :]
        first_row, header = stacked_rows[0], replace(stacked_rows[-1], cells=stacked.names)
    if has_header is None:
        has_header = _is_header(first_row, rows_below, context)
    keep_rows, skip = context.options.keep_rows, context.options.skip
    if not has_header and keep_rows:  # without a header, the first lines may be data
        skip = min(context.template.skip or 0, first_row.line - 1) if skip is None else skip
        return HeaderInfo([], None, None, [row for row in rows if row.line > skip], skip + 1)
    if not has_header:
        return HeaderInfo(rows[:row_index], None, None, rows[row_index:], first_row.line)
    # Recipes saved by 0.2.0 record `header` but not `second_header`, and are not strict.
    strict = keep_rows and (
        context.template.header is None or context.template.second_header is False
    )
    units = (
        rows_below[0]
        if rows_below and is_units_row(rows_below[0], rows_below[1:], strict)
        else None
    )
    return HeaderInfo(
        rows[:row_index],
        header,
        units,
        rows_below[bool(units) :],
        first_row.line,
        tuple(stacked_rows),
    )


def resembles_header(row: TextRow, value_types: ValueTypes) -> bool:
    """Whether `row` has names above most of the columns in `value_types`."""
    name_count, value_count = _count_names_and_values(row, value_types)
    return (
        name_count > value_count
        and 2 * name_count > len(value_types)
        and len(row.nonempty_cells) > 1
    )


def _count_names_and_values(row: TextRow, value_types: ValueTypes) -> tuple[int, int]:
    """Count the cells of `row` in value columns that must be names, and those that are values."""
    pairs = [
        (cell_type, value_types[index])
        for index, cell_type in enumerate(row.cell_types)
        if index in value_types
    ]
    name_count = sum(
        cell_type is CellType.WORD
        or (cell_type is CellType.DATE and column_type is CellType.NUMBER)
        for cell_type, column_type in pairs
    )
    return name_count, sum(
        cell_type is column_type or cell_type is CellType.NUMBER for cell_type, column_type in pairs
    )


def _strip_comment_marker(row: TextRow, width: int) -> TextRow:
    has_marker = row.cells[0] == "#" and len(row.cells) == width + 1
    return replace(row, cells=row.cells[1:]) if has_marker else row


def _find_start_index(
    rows: list[TextRow], width: int, value_types: ValueTypes, context: ReadContext
) -> int:
    """Return the index of the header, or of the first data row if there is no header."""
    if len(rows[0].cells) == width == context.count_expected_names(rows[0].cells) > 1:
        return 0  # every cell is a name that the recipe expects
    start = _skip_titles(rows, width, value_types, context)
    for row_index in range(start + 1, len(rows)):
        if _is_better_header(rows, start, row_index, width, value_types):
            start = row_index

    def score_row(row_index: int) -> int:
        row = rows[row_index]
        count = context.count_expected_names(row.cells)
        is_complete = (
            2 * len(row.nonempty_cells) > len(rows[start].nonempty_cells)
            and len(row.cells) >= width - 1
        )
        # A single name in a later row is more likely a cell value than a header.
        is_trusted = (
            row_index <= start
            or resembles_header(row, value_types)
            or 2 * count > max(len(context.expected_names), 2)
        )
        return count * (is_complete and is_trusted)

    return max([start, *range(len(rows))], key=score_row) if context.expected_names else start


def _skip_titles(
    rows: list[TextRow], width: int, value_types: ValueTypes, context: ReadContext
) -> int:
    """Return the index of the first row that has enough cells to belong to the table."""
    cell_counts = sorted(len(row.nonempty_cells) for row in rows[len(rows) // 2 :])
    median_count = cell_counts[len(cell_counts) // 2]
    lines = {row.line for row in rows}

    def may_be_title(row: TextRow) -> bool:
        if len(row.cells) != width and (len(row.cells) == 1 or _is_comment(row)):
            return True
        if (
            resembles_header(row, value_types)
            or _count_names_and_values(row, value_types)[1] > len(row.nonempty_cells) / 2
        ):
            return False
        is_single_cell = (
            len(row.nonempty_cells) == 1
            and median_count > 1
            and (0 in row.nonempty_cells or median_count > 2)
        )
        # In an all-text table, a header with blank names resembles a title above a header.
        is_sparse = 2 * len(row.nonempty_cells) < median_count and bool(
            value_types or row.line + 1 not in lines
        )
        return (
            is_single_cell
            or is_sparse
            or (len(row.nonempty_cells) < median_count and _is_comment(row))
        )

    if width == 1:  # only a following blank line identifies a title
        is_separated = len(rows) > 2 and rows[1].line > rows[0].line + 1 and 0 in value_types
        return int(
            is_separated and rows[1].cell_types == [CellType.WORD] and "\n" not in rows[0].text
        )
    row_index = next((row_index for row_index, row in enumerate(rows) if not may_be_title(row)), 0)
    if row_index and not _is_header(rows[row_index], rows[row_index + 1 :], context):
        # Without a header, only ragged rows and rows above a blank line are titles.
        while (
            row_index
            and len(rows[row_index - 1].cells) == width
            and rows[row_index - 1].line + 1 == rows[row_index].line
        ):
            row_index -= 1
    return row_index


def _is_comment(row: TextRow) -> bool:
    """Whether `row` is a comment, or a label such as "Exported:" with its value."""
    first_cell = row.cells[0].strip()
    has_comment_marker = row.text.startswith(
        ("# ", "// ") if len(row.nonempty_cells) > 1 else ("#", "//")
    )
    return has_comment_marker or (first_cell.endswith(":") and len(row.nonempty_cells) <= 2)


def _is_better_header(
    rows: list[TextRow], start: int, row_index: int, width: int, value_types: ValueTypes
) -> bool:
    """Whether the row at `row_index` is the header, with a preamble from `start` up to it."""
    row, rows_above = rows[row_index], rows[start:row_index]
    if (
        2 * len(row.nonempty_cells) < len(rows[start].nonempty_cells)
        or row.cells == rows[start].cells
    ):
        return False
    is_label_row = row_index < 30 and has_numeric_labels(row, rows[row_index + 1 :], value_types)
    if not (is_label_row or resembles_header(row, value_types)):
        return False
    if resembles_header(rows[start], value_types):
        is_corrupted_row = not is_label_row and 2 * sum(
            cell_type in VALUE_TYPES for cell_type in row.cell_types
        ) >= len(value_types)
        if is_corrupted_row or is_units_row(row, rows[row_index + 1 :]):
            return False
    if all(
        len(other_row.cells) == len(row.cells)
        for other_row in rows[row_index + 1 : row_index + 4] or rows[:1]
    ):
        width = max(width, len(row.cells))  # a long preamble may outnumber the table's rows
    name_count = min(len(set(row.nonempty_cells.values())), width)
    is_separated = row.line > rows_above[-1].line + 1 and len(rows_above) < min(
        len(rows) - row_index, 20
    )

    def is_preamble(other_row: TextRow) -> bool:
        if len(other_row.nonempty_cells) <= 2 and is_separated:
            return True
        value_count = _count_names_and_values(other_row, value_types)[1]
        if (value_count > 1 and len(other_row.nonempty_cells) > 2) or (
            value_count and len(other_row.nonempty_cells) >= width
        ):
            return False
        return (
            len(other_row.cells) != width == len(row.cells)
            or len({*other_row.nonempty_cells.values()}) < name_count
        )

    return all(map(is_preamble, rows_above))


def _is_header(row: TextRow, rows_below: list[TextRow], context: ReadContext) -> bool:
    name_count = context.count_expected_names(row.cells)
    value_types = find_value_columns(rows_below[:100] or [row])
    text_count, value_count = _count_names_and_values(row, value_types)
    expected_count = context.count_expected_names(
        [row.cells[index] for index in value_types if index in row.nonempty_cells]
    )
    if (
        expected_count
        or 0 < name_count == len(row.nonempty_cells)
        or ((name_count or text_count) and text_count >= value_count)
    ):
        return True
    has_default_names = any(re.fullmatch(r"column_\d+", name) for name in context.expected_names)
    if context.template.header is False or (
        has_default_names and not context.template.header and value_count
    ):
        return False
    if value_count:
        return has_numeric_labels(row, rows_below, value_types) or _has_quoted_numbers(
            row, rows_below
        )
    if (
        row.nonempty_cells
        and all(map(row.is_quoted, row.cells))
        and rows_below
        and '"' not in rows_below[0].text
    ):
        return True
    # A data row may have missing values in value columns. So may a header, above the row numbers.
    value_cells = [
        row.nonempty_cells.get(index, "")
        for index in value_types
        if index or index in row.nonempty_cells
    ]
    if value_cells and all(map(MISSING_PATTERN.fullmatch, value_cells)):
        return False
    return bool(row.nonempty_cells) and not _has_recurring_cells(row, rows_below)


def _has_recurring_cells(row: TextRow, rows_below: list[TextRow]) -> bool:
    """Whether most cells of `row` recur in their columns, as categories do and names do not."""

    def mask_digits(cell: str) -> str:
        return re.sub(r"\d", "0", cell)

    other_rows = [
        other_row
        for other_row in rows_below[:100]
        if other_row.cells != row.cells or len(row.cells) == 1
    ]
    recurring_count = sum(
        any(
            mask_digits(other_row.nonempty_cells.get(index, "")) == mask_digits(cell)
            for other_row in other_rows
        )
        for index, cell in list(row.nonempty_cells.items())[:100]
    )
    return 2 * recurring_count > min(len(row.nonempty_cells), 100)


def _has_quoted_numbers(row: TextRow, rows_below: list[TextRow]) -> bool:
    """Whether values are quoted in `row` but not in `rows_below`, which marks them as names."""

    def get_quoting(row: TextRow) -> set[bool]:
        pairs = list(zip(row.cells, row.cell_types, strict=True))[:100]
        return {
            row.is_quoted(cell)
            for cell, cell_type in pairs
            if cell_type in VALUE_TYPES and "," not in cell
        }

    return get_quoting(row) == {True} and not any(
        True in get_quoting(other_row) for other_row in rows_below[:3]
    )
