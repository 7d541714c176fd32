"""Footer detection: the totals and footnotes below the last data row."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from pulcro.core.table import FloatArray
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading.blocks import CellGrid
from pulcro.tables.reading.cell_types import VALUE_TYPES, CellType, TextRow, find_value_columns

_TOTAL_WORDS = (
    r"(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe)?|insgesamt|tota(?:le|al|ux)|som?ma|suma"
)
TOTAL_PATTERN = re.compile(rf"\W*(?:{_TOTAL_WORDS}|razem|итого|всего|合計|合计)\W*", re.IGNORECASE)
TOTAL_PREFIX_PATTERN = re.compile(rf"\W*(?:{_TOTAL_WORDS}|all|overall)\b", re.IGNORECASE)
STATISTIC_PATTERN = re.compile(
    r"(?:average|avg|mean|median|min|max|count|std|sd)\W*", re.IGNORECASE
)
MEAN_PATTERN = re.compile(r"(?:average|avg|mean)\W*", re.IGNORECASE)
FOOTNOTE_PATTERN = re.compile(
    r"(?:data )?(?:sources?|notes?|footnotes?|quelle|fuente|fonte|nota|legend|key)\s*:"
    r"|(?:generated|exported|printed|created|downloaded|last updated)(?: on| at| by| from|:)"
    r"|[*†‡¹²³]+ ?[^\W\d]+ |# |[(\[][0-9a-z][)\]] |©|copyright |end of |\(\d+ rows?\b|```",
    re.IGNORECASE,
)
TOTAL, FOOTNOTE = "is a total", "is a footnote"


def find_footer(
    grid: CellGrid, last_rows: Iterable[TextRow], blank_lines: set[int]
) -> list[tuple[TextRow, str]]:
    """Return the footer rows among `last_rows` (ordered bottom-up), each with its issue.

    A label such as "Total" is not sufficient, because it may be a company's name: the sums must
    match, or the row must break the pattern of all rows above it.
    """
    candidates = list(takewhile(_is_footer_candidate, last_rows))
    # Find the longest suffix whose rows are all footer rows relative to the rows above it.
    for row_count in range(len(candidates), 0, -1):
        data_rows = _DataRows(grid.take_first(len(grid) - row_count))
        footer = list(_iter_footer_rows(candidates[row_count - 1 :: -1], data_rows, blank_lines))
        if len(footer) == row_count:
            return footer
    if candidates and TOTAL_PATTERN.fullmatch(_get_label(candidates[0])[1]):
        index, label = _get_label(candidates[0])
        if grid.width > 1 and not grid.contains_text(
            index, candidates[0].cells[index], min_count=2
        ):
            emit_notice(
                f'Line {candidates[0].line} says "{label}", but is not the sum of the rows above, '
                "and was kept as a row. If it is a total, delete it."
            )
    return []


def _get_label(row: TextRow) -> tuple[int, str]:
    return next(iter(row.nonempty_cells.items()), (0, ""))


def _is_footer_candidate(row: TextRow) -> bool:
    index, label = _get_label(row)
    has_text_label = any(
        pattern.match(label) for pattern in (TOTAL_PATTERN, TOTAL_PREFIX_PATTERN, FOOTNOTE_PATTERN)
    )
    is_unlabeled = index > 0 and CellType.WORD not in row.cell_types
    return bool(label) and bool(
        has_text_label
        or STATISTIC_PATTERN.fullmatch(label)
        or is_unlabeled
        or len(row.nonempty_cells) == 1 < len(row.cells)
    )


class _DataRows:
    """The rows above the footer candidates, which are known to be data."""

    def __init__(self, grid: CellGrid) -> None:
        self.grid = grid
        last_rows = grid.iter_frames(len(grid) - max(3, min(50, 2000 // grid.width)))
        rows = (row for cells in last_rows for row in cells.iter_rows())
        self.rows = [TextRow(0, [cell or "" for cell in row], "") for row in rows]
        self.value_types = find_value_columns(self.rows)

    def is_missing_required_cell(self, row: TextRow) -> bool:
        """Whether `row` lacks a text cell, or the first cell, that every data row has."""
        return any(
            index not in row.nonempty_cells and not self.grid.has_missing(index)
            for index in range(self.grid.width)
            if index == 0 or index not in self.value_types
        )

    def match_sums(self, row: TextRow) -> list[bool]:
        return _match_column_sums(row, self.grid.iter_frames())


def _match_column_sums(row: TextRow, data_rows: Iterable[pl.DataFrame]) -> list[bool]:
    """Test whether each of the first nonzero numbers in `row` is the sum of its column.

    A sum needs at least two nonzero terms in `data_rows`.
    """
    indices = [index for index in row.nonempty_cells if row.cell_types[index] in VALUE_TYPES][:5]
    indices = [index for index in indices if re.search("[1-9]", row.nonempty_cells[index])]
    interpretations = [(index, decimal) for index in indices for decimal in ".,"]
    sums, nonzero_counts = dict.fromkeys(interpretations, 0.0), dict.fromkeys(interpretations, 0.0)
    row_count = 0
    for cells in data_rows if indices else ():
        row_count += len(cells)
        for index, decimal in interpretations:
            numbers = normalize_numbers(cells.to_series(index), decimal).cast(
                pl.Float64, strict=False
            )
            sums[index, decimal] += float(numbers.sum())
            nonzero_counts[index, decimal] += float((numbers != 0).sum())

    def matches_sum(index: int, decimal: str) -> bool:
        total_text = normalize_numbers(pl.Series([row.nonempty_cells[index]]), decimal)
        total: float | None = total_text.cast(pl.Float64, strict=False)[0]
        if not total or nonzero_counts[index, decimal] < 2:
            return False
        decimals = len(total_text[0].partition(".")[2])
        return bool(
            abs(sums[index, decimal] - total) <= compute_tolerance(total, decimals, row_count)
        )

    return [matches_sum(index, ".") or matches_sum(index, ",") for index in indices]


def compute_tolerance(total: ArrayLike, decimals: ArrayLike, row_count: ArrayLike) -> FloatArray:
    """Return the rounding error allowed in a `total` of `row_count` terms with `decimals`."""
    magnitude, digits = np.abs(total), np.asarray(decimals)
    rounding_error = 10.0**-digits * np.where(digits, np.sqrt(row_count), 0.5)
    return np.asarray(np.minimum(rounding_error, 0.01 * magnitude) + 1e-9 * magnitude)


def normalize_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    return cells.str.replace_all(f"[^-0-9eE{decimal}]", "").str.replace(",", ".")


def _iter_footer_rows(
    rows: list[TextRow], data_rows: _DataRows, blank_lines: set[int]
) -> Iterator[tuple[TextRow, str]]:
    """Yield `rows` from the top while each is a total or a footnote."""
    is_separated = (
        rows[0].line - 1 in blank_lines and len(blank_lines) < 0.5 * len(data_rows.grid) + 1
    )
    issue = None
    for row in rows:
        continues_footnote = (
            issue == FOOTNOTE and len(row.nonempty_cells) == 1 and CellType.WORD in row.cell_types
        )
        issue = FOOTNOTE if continues_footnote else _classify_row(row, data_rows, is_separated)
        if issue is None:
            return
        yield row, issue
        is_separated = True


def _classify_row(row: TextRow, data_rows: _DataRows, is_separated: bool) -> str | None:
    index, label = _get_label(row)
    has_text_label = row.cell_types[index] is CellType.WORD
    is_misplaced = has_text_label and index in data_rows.value_types
    if len(row.cells) == 1 and not is_misplaced:
        return None
    if not has_text_label:
        sum_matches = (
            data_rows.match_sums(row)
            if data_rows.is_missing_required_cell(row) and len(data_rows.grid) > 2
            else []
        )
        return (
            TOTAL
            if sum_matches
            and all(sum_matches)
            and (len(sum_matches) > 1 or len(data_rows.grid) > 5)
            else None
        )
    if data_rows.grid.contains_text(index, row.cells[index]):
        return None
    if set(row.cell_types) & set(VALUE_TYPES):
        is_summary_label = TOTAL_PATTERN.fullmatch(label) or STATISTIC_PATTERN.fullmatch(label)
        # Other statistics are ambiguous: "Max" may be a person.
        is_unambiguous_label = TOTAL_PATTERN.fullmatch(label) or MEAN_PATTERN.fullmatch(label)
        if is_summary_label and (
            is_separated
            or is_misplaced
            or (is_unambiguous_label and data_rows.is_missing_required_cell(row))
        ):
            return TOTAL
        if TOTAL_PATTERN.fullmatch(label) or TOTAL_PREFIX_PATTERN.match(label):
            sum_matches = data_rows.match_sums(row)
            matches_sums = (
                any(sum_matches) if is_summary_label else sum_matches and all(sum_matches)
            )
            return TOTAL if matches_sums or is_misplaced else None
        if len(row.nonempty_cells) > 2:
            return None
    if (
        any(
            other_index < index
            for other_row in data_rows.rows
            for other_index in other_row.nonempty_cells
        )
        or not data_rows.rows[-1].nonempty_cells
    ):
        return None  # a footnote starts at the table's left edge
    other_labels = [other_row.nonempty_cells.get(index, "") for other_row in data_rows.rows]
    has_misplaced_text = any(
        row.cell_types[value_index] is CellType.WORD for value_index in data_rows.value_types
    )
    if (
        len(row.nonempty_cells) > 1
        and not has_misplaced_text
        and not data_rows.is_missing_required_cell(row)
    ):
        return None  # it has the same structure as the data rows, whatever its first words
    if FOOTNOTE_PATTERN.match(label) and not any(map(FOOTNOTE_PATTERN.match, other_labels)):
        return FOOTNOTE
    if len(row.nonempty_cells) > 1 or any(
        len(other_row.nonempty_cells) == 1 for other_row in data_rows.rows
    ):
        return None
    word_count = len(label.split())
    max_word_count = max(len(other_label.split()) for other_label in other_labels)
    is_prose = (
        word_count >= max(5, 2 * max_word_count) and len(re.findall(r" [a-zà-ÿ]{4}", label)) > 2
    )
    is_atypical = is_misplaced and (
        word_count > 1 or is_separated or TOTAL_PATTERN.fullmatch(label)
    )
    return FOOTNOTE if is_prose or is_atypical or (is_separated and word_count > 2) else None
