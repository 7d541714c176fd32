"""Cells of one row that were entered in each other's column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Mask, encode_categories
from pulcro.methods.repair.cell_model.columns import CodedColumn
from pulcro.methods.repair.cell_model.noise import MAX_SHARED_FRACTION, MIN_COUNT_RATIO

MAX_COLUMNS = 20


@dataclass(frozen=True)
class Swap:
    names: tuple[str, str]
    probability: float

    def find_cells(self, columns: Mapping[str, CodedColumn]) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield each of the two columns with its swapped cells."""
        if columns.keys() >= set(self.names):
            positions = _find_swapped_rows(*(columns[name] for name in self.names))
            for name, other in (self.names, self.names[::-1]):
                suggestions = columns[other].cells.gather(positions)
                frame = pl.DataFrame({"position": positions, "suggestion": suggestions})
                reason = pl.lit(f'It seems to be swapped with the cell of "{other}".')
                yield name, frame.with_columns(score=self.probability, reason=reason)


def fit_swaps(columns: Mapping[str, CodedColumn], names: Sequence[str]) -> list[Swap]:
    """Return the pairs of the text columns `names` that several rows have swapped."""
    swaps = []
    for first, second in combinations(names[:MAX_COLUMNS], 2):
        count = len(_find_swapped_rows(columns[first], columns[second]))
        if 2 <= count <= MAX_SHARED_FRACTION * len(columns[first].cells):
            swaps.append(Swap((first, second), 0.95 * count / (count + 1)))
    return swaps


def _find_swapped_rows(first: CodedColumn, second: CodedColumn) -> IntArray:
    """Return the rows in which one cell belongs in the other's column, and the other cell may."""
    (is_foreign, is_rare), (is_other_foreign, is_other_rare) = (
        _compare_counts(first, second),
        _compare_counts(second, first),
    )
    return np.flatnonzero(
        (is_foreign & (is_other_foreign | is_other_rare)) | (is_other_foreign & is_rare)
    )


def _mask_numbers(column: CodedColumn) -> Mask:
    return column.texts.cast(pl.Float64, strict=False).is_not_null().to_numpy()


def _compare_counts(column: CodedColumn, other: CodedColumn) -> tuple[Mask, Mask]:
    """Mask the cells of `column` that are far more frequent in `other`, and the unique ones."""
    counts = column.graph.counts
    other_counts = np.append(other.graph.counts, 0)[encode_categories(column.texts, other.texts)]
    is_foreign = other_counts >= MIN_COUNT_RATIO * np.maximum(counts, 1)
    shared_count = np.minimum(counts, other_counts).sum()
    # Two columns of numbers share values by chance.
    is_foreign &= ~(_mask_numbers(column) & (_mask_numbers(other).mean() > 0.5))
    is_foreign &= shared_count <= MAX_SHARED_FRACTION * counts.sum()
    return np.append(is_foreign, False)[column.codes], np.append(counts <= 1, False)[column.codes]
