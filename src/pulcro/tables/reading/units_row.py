"""Detection of a row of units or descriptions below the header."""

import re

from pulcro.tables.reading.cell_types import VALUE_TYPES, CellType, TextRow, find_value_columns

UNIT_PATTERN = re.compile(
    r"[(\[].{0,20}[)\]]|[-\u2013=:+]+|[%$€£‰°#]|°\s?[cf]|units?|[kmcµun]?[gmlsvawj][23²³]?|[kmg]?wh"
    r"|[khm]?pa|[km]?hz|m?bar|mmhg|m?mol|pp[mb]|db|kcal|[rb]pm|mph|psi|lbs?|oz|ft|in|t|h|ha|min|sec"
    r"|hrs?|yrs?|(?:second|minute|hour|day|week|month|year)s?|eur|usd|gbp|chf|deg ?[cf]?|count|pcs"
    r"|percent|[a-zµ°$€]{1,5}[23²³]?/[a-zµ]{1,4}\^?[23²³]?|[ymd]{2,4}(?:[-/.][ymd]{2,4}){2}"
    r"|hh:mm(?::ss)?",
    re.IGNORECASE,
)


def is_units_row(row: TextRow, rows_below: list[TextRow], strict: bool = False) -> bool:
    """Whether `row`, which follows the header, describes the columns and contains no data.

    With `strict`, every cell must be a recognized unit, and one must be above a numeric column.
    """
    if not row.nonempty_cells or set(row.cell_types) & set(VALUE_TYPES):
        return False
    value_types = find_value_columns(rows_below[:100])
    unit_indices = {
        index for index, cell in row.nonempty_cells.items() if UNIT_PATTERN.fullmatch(cell)
    }
    if all(re.fullmatch(r":?[-=]{3,}[-=+:]*", cell) for cell in row.nonempty_cells.values()):
        return len(row.cells) > 1  # a horizontal rule
    words = {
        cell for index, cell in row.nonempty_cells.items() if row.cell_types[index] is CellType.WORD
    }
    cells_over_values = {
        row.nonempty_cells[index] for index in value_types if index in row.nonempty_cells
    }
    if strict:
        return len(unit_indices) == len(row.nonempty_cells) and bool(cells_over_values & words)
    if not words and any(map(str.isalpha, "".join(row.cells))):
        return False  # missing-value markers, although "n/a" has the form of a unit
    descriptions = [
        cell for cell in cells_over_values & words if " " in cell or UNIT_PATTERN.fullmatch(cell)
    ]
    if len(descriptions) >= max(3, 0.5 * len(value_types)):
        return True  # units or survey questions, regardless of the other columns
    if len(row.cells) == 1:
        return bool(value_types) and row.nonempty_cells[0][0] in "([" and bool(unit_indices)
    if any(index not in value_types and index not in unit_indices for index in row.nonempty_cells):
        return False
    if not cells_over_values & words and any(
        UNIT_PATTERN.fullmatch(other_row.nonempty_cells.get(index, ""))
        for other_row in rows_below
        for index in unit_indices
    ):
        # dashes that also mark missing values in later rows, or a column of units
        return False
    return bool(unit_indices & set(value_types)) or len(cells_over_values & words) > 1
