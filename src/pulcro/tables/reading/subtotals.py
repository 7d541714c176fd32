"""Removal of subtotal rows: those that are labeled as totals and sum their group."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading.blocks import CellGrid
from pulcro.tables.reading.cell_types import find_value_columns
from pulcro.tables.reading.footer import TOTAL, compute_tolerance, normalize_numbers
from pulcro.tables.reading.skipped_lines import SkippedLines, conjugate_be, format_line_numbers

LABEL_COLUMNS = 3  # leading columns to search for a label
MAX_SUMMED_COLUMNS = 8
TOTAL_WORDS = "total|totaal|totaux|summe|gesamt|suma|razem|итого|всего|合計|合计|小計|小计"
TOTAL_LABEL_PATTERN = rf"(?i)(^|[ (-]|sub|ins|zwischen)({TOTAL_WORDS})[es]?($|[ :)])"
PROBE_COUNT = 20  # if none of this many labeled rows is a sum, the label is a category
MIN_MATCH_FRACTION = 0.75  # of the labeled rows, for a column to count as summed
DECIMAL_SEPARATORS = ".,"


@dataclass(frozen=True)
class _LabeledRows:
    """Arrays of shape (row, column, decimal separator) for the rows that have a total's label."""

    values: FloatArray  # NaN if the cell is not a number
    decimals: FloatArray  # digits after the separator
    # The sums and nonzero counts of the unlabeled rows before each row, then after the last.
    group_sums: FloatArray
    group_counts: FloatArray

    def reverse_rows(self) -> _LabeledRows:
        arrays = self.values, self.decimals, self.group_sums, self.group_counts
        return _LabeledRows(*(array[::-1] for array in arrays))


def remove_subtotals(grid: CellGrid, skipped_lines: SkippedLines) -> CellGrid:
    """Remove the rows that are labeled as totals and sum the group above or below them.

    A single sum is enough for a row that has an unusual empty cell or says "subtotal". A row that
    looks like the others needs a column that is summed in most of the labeled rows.
    """
    row_indices = np.array(
        [
            offset + row_index
            for offset, block in grid.iter_blocks(lambda info: info.may_have_non_data)
            for row_index in _has_total_label(block.cells).arg_true()
        ],
        np.int64,
    )
    if not 0 < len(row_indices) <= len(grid) / 2:
        return grid
    if len(row_indices) > PROBE_COUNT:
        first_rows = grid.take_first(int(row_indices[PROBE_COUNT]))
        if not _find_subtotals(first_rows, row_indices[:PROBE_COUNT]).any():
            return grid
    is_subtotal = _find_subtotals(grid, row_indices)
    if not is_subtotal.any():
        return grid
    total_lines, kept_lines = [], []
    for row_index, is_sum in zip(row_indices.tolist(), is_subtotal, strict=True):
        row = grid.get_row(row_index)
        if is_sum:
            skipped_lines.add_line(row.line, row.text, TOTAL)
            total_lines.append(row.line)
        elif row_index < len(grid) - 1:  # the last row is left to `find_footer`
            kept_lines.append(row.line)
    if kept_lines:
        emit_notice(
            f"{format_line_numbers(kept_lines)} {conjugate_be(kept_lines)} kept: the label says "
            "total, but the numbers are not the sums of a group. Delete any that is a total."
        )
    return grid.drop_lines(total_lines)


def _has_total_label(cells: pl.DataFrame, pattern: str = TOTAL_LABEL_PATTERN) -> pl.Series:
    labels = pl.col(cells.columns[:LABEL_COLUMNS])
    return (
        cells.select(pl.any_horizontal(labels.str.contains(pattern))).to_series().fill_null(False)
    )


def _find_subtotals(grid: CellGrid, row_indices: IntArray) -> Mask:
    """Return which of the labeled rows at `row_indices` are subtotals."""
    is_atypical = _find_atypical_rows(grid)
    first_rows = [grid.get_row(row_index) for row_index in row_indices[:PROBE_COUNT].tolist()]
    column_indices = sorted(find_value_columns(first_rows))[:MAX_SUMMED_COLUMNS]
    if not column_indices or (len(row_indices) == 1 and not is_atypical[0]):
        return np.zeros(len(row_indices), np.bool_)
    with np.errstate(all="ignore"):
        rows = _sum_groups(grid, row_indices, column_indices)
        below_group = _select_subtotals(rows, is_atypical)
        if below_group.all():
            return below_group
        above_group = _select_subtotals(rows.reverse_rows(), is_atypical[::-1])[::-1]
    return above_group if above_group.sum() > below_group.sum() else below_group


def _find_atypical_rows(grid: CellGrid) -> Mask:
    """Flag the labeled rows that say "subtotal", or lack a cell that 90% of the others have."""
    nonempty_counts, row_count, is_empty, says_subtotal = np.zeros(grid.width), 0, [], []
    for cells in grid.iter_frames():
        is_labeled = _has_total_label(cells)
        labeled_cells = cells.filter(is_labeled)
        is_empty.append(labeled_cells.select(pl.all().is_null()).to_numpy())
        says_subtotal.append(_has_total_label(labeled_cells, "(?i)sub-?total").to_numpy())
        nonempty_counts += np.subtract(cells.count().row(0), labeled_cells.count().row(0))
        row_count += len(cells) - len(labeled_cells)
    lacks_cell = np.concatenate(is_empty)[:, nonempty_counts >= 0.9 * row_count].any(axis=1)
    return np.asarray(lacks_cell | np.concatenate(says_subtotal))


def _sum_groups(grid: CellGrid, row_indices: IntArray, column_indices: list[int]) -> _LabeledRows:
    shape = len(row_indices) + 1, len(column_indices), len(DECIMAL_SEPARATORS)
    values, decimals, group_sums, group_counts = np.zeros((4, *shape))
    start = 0
    for cells in grid.iter_frames():
        indices = np.arange(start, start := start + len(cells))
        groups, is_labeled = row_indices.searchsorted(indices), np.isin(indices, row_indices)
        for column, separator in np.ndindex(shape[1:]):
            text = normalize_numbers(
                cells.to_series(column_indices[column]), DECIMAL_SEPARATORS[separator]
            )
            numbers = text.cast(pl.Float64, strict=False).to_numpy()
            fractions = text.filter(is_labeled).str.extract(r"\.(\d*)").fill_null("")
            values[groups[is_labeled], column, separator] = numbers[is_labeled]
            decimals[groups[is_labeled], column, separator] = fractions.str.len_bytes().to_numpy()
            terms = np.where(is_labeled | ~np.isfinite(numbers), 0, numbers)
            np.add.at(group_sums[:, column, separator], groups, terms)
            np.add.at(group_counts[:, column, separator], groups, terms != 0)
    return _LabeledRows(values[:-1], decimals[:-1], group_sums, group_counts)


def _select_subtotals(rows: _LabeledRows, is_atypical: Mask) -> Mask:
    """Return which `rows` are subtotals of the rows before them."""
    term_counts = _count_summed_terms(rows)
    is_match, is_evidence = term_counts >= 0, term_counts >= 2
    is_summed_column = (is_evidence.sum(axis=0) >= 2) & (
        is_match.mean(axis=0) >= MIN_MATCH_FRACTION
    )
    is_nonzero = np.nan_to_num(rows.values).any(axis=2)
    # Equality with a single row is evidence only if another row is a proper sum.
    min_terms = 1 if is_evidence.any() else 2
    match_counts = (term_counts >= min_terms).any(axis=2).sum(axis=1)
    matches_most_columns = (match_counts > 0) & (2 * match_counts >= is_nonzero.sum(axis=1))
    return np.asarray(
        (is_match & is_summed_column).any(axis=(1, 2)) | (is_atypical & matches_most_columns)
    )


def _count_summed_terms(rows: _LabeledRows) -> FloatArray:
    """Return the number of nonzero terms that each value is the sum of, or -1 if it is no sum.

    The terms start after the previous labeled row, or after the previous total of some level.
    """
    term_counts = np.full(rows.values.shape, -1.0)
    # Running sums: since the last labeled row, the last total, the last total of totals, the start.
    sums, counts = np.zeros((2, 4, *rows.values.shape[1:]))
    for row_index, values in enumerate(rows.values):
        sums += rows.group_sums[row_index]
        counts += rows.group_counts[row_index]
        is_match = abs(sums - values) <= compute_tolerance(values, rows.decimals[row_index], counts)
        match_counts = (is_match & (counts > 0)).sum(axis=(1, 2))
        level = int(match_counts.argmax())
        term_counts[row_index] = np.where(is_match[level], counts[level], -1)
        if not match_counts[level]:  # a data row, and so a term of later totals
            sums += np.nan_to_num(values)
            counts += np.nan_to_num(values) != 0
        reset_count = max(level, 1) + 1 if match_counts[level] else 1
        sums[:reset_count] = counts[:reset_count] = 0
    return term_counts
