"""Coarse cell classification, used to distinguish names from values but not to infer types."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache


class CellType(Enum):
    BLANK = auto()  # empty, or a missing-value marker such as "?"
    NUMBER = auto()
    MEASURE = auto()  # a number with a unit
    DATE = auto()  # or a time
    WORD = auto()


VALUE_TYPES = (CellType.NUMBER, CellType.MEASURE, CellType.DATE)
type ValueTypes = Mapping[int, CellType]  # by column index

_DIGITS = r"(?:\d{1,3}(?:[., '\u00a0\u202f]\d{3})+|\d+)(?:[.,]\d*)?|[.,]\d+"
_NUMBER = rf"[-+\u2212]?(?:{_DIGITS})(?:e[-+]?\d+)?"
_TIME = r"\d\d?[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)? ?(?:[ap]\.?m\.?|z|utc|[-+]\d\d:?\d\d)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_PATTERNS = {
    CellType.BLANK: r"[-?.*_\u2013\u2014]*|n/?a|n\.a\.|nan|nat|null|none|nil|missing|unknown|\\n"
    r"|[-+]?inf(?:inity)?|#[a-z/0]+[!?]|#n/a|#getting_data",
    CellType.NUMBER: _NUMBER,
    CellType.DATE: rf"(?:{_DAY})(?:[t ]{_TIME})?|{_TIME}",
    CellType.MEASURE: rf"[-(]?(?:[$€£¥<>~] ?)?{_NUMBER} ?(?:[%$€£]|°?[a-zµ]{{1,3}}\.?)?\)?",
}
_CELL_PATTERN = re.compile(
    "|".join(f"(?P<{cell_type.name}>{pattern})" for cell_type, pattern in _PATTERNS.items()),
    re.IGNORECASE,
)


@lru_cache(maxsize=2**14)
def _classify_short_cell(cell: str) -> CellType:
    match = _CELL_PATTERN.fullmatch(cell)
    return CellType[match.lastgroup] if match and match.lastgroup else CellType.WORD


def classify_cell(cell: str) -> CellType:
    """Return the coarse type of `cell`.

    >>> [classify_cell(cell).name for cell in ("1.200,50", "12 kg", "10/03/2004", "?", "A11")]
    ['NUMBER', 'MEASURE', 'DATE', 'BLANK', 'WORD']
    """
    cell = cell.strip()
    return _classify_short_cell(cell) if len(cell) <= 60 else CellType.WORD


@dataclass(frozen=True)
class TextRow:
    """A nonblank row of text cells."""

    line: int  # 1-based
    cells: list[str]
    text: str  # the raw record

    @cached_property
    def cell_types(self) -> list[CellType]:
        return [classify_cell(cell) for cell in self.cells]

    @cached_property
    def nonempty_cells(self) -> dict[int, str]:
        return {index: text for index, cell in enumerate(self.cells) if (text := cell.strip())}

    def is_quoted(self, cell: str) -> bool:
        return '"' + cell.replace('"', '""') + '"' in self.text


def get_modal_width(rows: Sequence[TextRow]) -> int:
    """Return the most frequent field count above 1, or 1. Ties go to the first seen."""
    width_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(width_counts, key=width_counts.__getitem__, default=1)


def find_value_columns(rows: Sequence[TextRow]) -> dict[int, CellType]:
    """Return the dominant type of each column that has mostly numbers or dates, by index."""
    types_by_column: dict[int, list[CellType]] = {}
    for row in rows:
        for index, cell_type in enumerate(row.cell_types):
            if cell_type is not CellType.BLANK:
                types_by_column.setdefault(index, []).append(cell_type)
    return {
        index: max(VALUE_TYPES, key=column_types.count)
        for index, column_types in types_by_column.items()
        if 2 * column_types.count(CellType.WORD) <= len(column_types)
    }
