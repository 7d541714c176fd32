"""Headers of several rows, in which a group's name spans the names of its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pulcro.tables.reading.cell_types import VALUE_TYPES, CellType, TextRow, find_value_columns
from pulcro.tables.reading.read_context import ReadContext

MAX_HEADER_ROWS = 3
YEAR_PATTERN = re.compile(r"(?:19|20)\d\d")


@dataclass(frozen=True)
class StackedHeader:
    start: int  # row indices
    stop: int
    names: list[str]


def find_stacked_header(
    rows: list[TextRow], header_index: int, context: ReadContext
) -> StackedHeader | None:
    """Find adjacent rows, including `header_index`, that name the columns only in combination."""
    first_start = max(header_index - MAX_HEADER_ROWS + 1, 0)
    candidates = (
        StackedHeader(start, stop, names)
        for row_count in range(2, MAX_HEADER_ROWS + 1)
        for start in range(first_start, header_index + 1)
        if header_index < (stop := start + row_count) <= len(rows)
        if (names := _combine_names(rows[start:stop]))
        and _are_header_rows(rows[start:stop], rows[stop : stop + 100], names, context)
    )
    # the fewest rows that name the most columns
    header = min(candidates, key=lambda candidate: candidate.names.count(""), default=None)
    if header is None:
        return None
    # The names of a recipe or of --target may be those of a single row.
    combined_count = context.count_expected_names(header.names)
    single_count = context.count_expected_names(rows[header_index].cells)
    if combined_count < single_count + context.options.keep_rows:
        return None
    return _add_index_names(header, rows)


def _combine_names(rows: Sequence[TextRow]) -> list[str] | None:
    """Return one name per column, or None if one row suffices or the combination does not."""
    width = max(len(row.cells) for row in rows)
    used_indices = {index for row in rows for index in row.nonempty_cells}
    if any(len(set(row.nonempty_cells.values())) == len(used_indices) for row in rows):
        return None
    *group_rows, last_row = rows
    if any(row.nonempty_cells.keys() <= {0} for row in rows):  # a title
        return None
    last_counts = Counter(last_row.nonempty_cells.values())
    # Otherwise the last row names the ungrouped columns, so the end of a group is unknown.
    are_all_grouped = any(
        last_row.nonempty_cells.get(index, name) == name
        for row in group_rows
        for index, name in row.nonempty_cells.items()
    )
    names, groups, has_span = [], [""] * len(group_rows), False
    for index in range(width):
        previous_groups, last_name = groups.copy(), last_row.nonempty_cells.get(index, "")
        if index not in used_indices:
            groups = [""] * len(groups)
        for level, row in enumerate(group_rows):
            if (group := row.nonempty_cells.get(index, groups[level])) != groups[level]:
                groups[level:] = [group] + [""] * (len(groups) - level - 1)
        has_span |= any(groups) and groups == previous_groups
        is_grouped = are_all_grouped or last_counts[last_name] > 1
        parts = [*groups, last_name] if is_grouped else [last_name]
        # a vertically merged cell repeats its name
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
    return names if has_span and len(set(filter(None, names))) == len(used_indices) else None


def _are_header_rows(
    rows: Sequence[TextRow], rows_below: list[TextRow], names: list[str], context: ReadContext
) -> bool:
    """Whether none of `rows` can be data, a comment or a separate title."""
    if context.count_expected_names(names) == len(names):
        return True
    if rows[-1].line - rows[0].line != sum(row.text.count("\n") + 1 for row in rows[:-1]):
        return False
    if any(row.cells[0].strip().endswith(":") or row.text.startswith("# ") for row in rows):
        return False
    rows_below = [other for other in rows_below if all(other.cells != row.cells for row in rows)]
    value_types = find_value_columns(rows_below)
    for row in rows:
        for index, cell in row.nonempty_cells.items():
            is_value = row.cell_types[index] in VALUE_TYPES
            if is_value and not _is_period_label(row, index, rows_below):
                return False
            if any(other.nonempty_cells.get(index) == cell for other in rows_below[:20]):
                return False
    upper_row, last_row = rows[-2:]
    named_indices = [
        index
        for index in last_row.nonempty_cells
        if index in value_types and last_row.cell_types[index] is not CellType.BLANK
    ]
    if len(named_indices) > 1:
        return True
    # Above text columns, the evidence is a repeated name or a vertically merged cell.
    return len(set(last_row.nonempty_cells.values())) < len(last_row.nonempty_cells) - 1 or bool(
        upper_row.nonempty_cells.items() & last_row.nonempty_cells.items()
    )


def _is_period_label(row: TextRow, index: int, rows_below: list[TextRow]) -> bool:
    """Whether the value at `index` is a year or a date above values that are neither."""
    cells_below = [
        (other.nonempty_cells[index], other.cell_types[index])
        for other in rows_below
        if index in other.nonempty_cells
    ]
    if row.cell_types[index] is CellType.DATE:
        return all(cell_type is not CellType.DATE for _, cell_type in cells_below)
    year_count = sum(bool(YEAR_PATTERN.fullmatch(cell)) for cell, _ in cells_below)
    is_year = bool(YEAR_PATTERN.fullmatch(row.nonempty_cells[index]))
    return is_year and 2 * year_count < len(cells_below)


def _add_index_names(header: StackedHeader, rows: list[TextRow]) -> StackedHeader:
    """Extend `header` by a row that only names its unnamed value columns, as pandas writes it."""
    if header.stop == len(rows):
        return header
    row = rows[header.stop]
    value_types = find_value_columns(rows[header.stop + 1 : header.stop + 100])
    unnamed_indices = {index for index, name in enumerate(header.names) if not name}
    word_indices = {index for index in row.nonempty_cells if row.cell_types[index] is CellType.WORD}
    if not (row.nonempty_cells.keys() <= unnamed_indices and word_indices & value_types.keys()):
        return header
    names = [row.nonempty_cells.get(index, name) for index, name in enumerate(header.names)]
    return StackedHeader(header.start, header.stop + 1, names)
