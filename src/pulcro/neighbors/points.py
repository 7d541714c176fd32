"""Rows in the form that distance computations use."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, encode_categories

_HASH_CHUNK_CELLS = 2_000_000  # cells copied at once for hashing


@dataclass(frozen=True, eq=False)
class Points:
    """Rows as a numeric matrix and a matrix of category codes. Either may have no columns."""

    numbers: FloatArray  # NaN if missing
    codes: IntArray  # -1 if missing

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: IntArray | Mask | slice) -> Points:
        """Select `rows` by position, mask or slice."""
        return Points(self.numbers[rows], self.codes[rows])

    def to_matrix(self) -> FloatArray:
        """Return the numbers and then the codes as a row-major matrix, with NaN if missing."""
        matrix = np.hstack([self.numbers, np.where(self.codes < 0, np.nan, self.codes)])
        return np.ascontiguousarray(matrix, np.float64)


def make_points(table: Table, names: Iterable[str], scale: bool = True) -> Points:
    """Convert the columns `names` to points.

    `scale` applies min-max scaling to the numeric columns. A constant column becomes 0.
    """
    names = list(names)
    numbers = table.to_matrix(
        name for name in names if table.columns[name].kind is ColumnKind.NUMBER
    )
    categorical_names = [
        name for name in names if table.columns[name].kind is not ColumnKind.NUMBER
    ]
    code_matrix = np.empty((len(table), len(categorical_names)), np.int64, order="F")
    for index, name in enumerate(categorical_names):
        code_matrix[:, index] = encode_categories(table[name])
    if scale and len(table):
        for column in numbers.T:
            low, high = float(np.fmin.reduce(column)), float(np.fmax.reduce(column))
            if high - low == np.inf:
                column /= 2
                low, high = low / 2, high / 2
            column -= low  # Subtract first, so that a large offset loses no precision.
            column /= high - low or 1
    return Points(numbers, code_matrix)


def find_unique_rows(points: Points) -> tuple[IntArray, IntArray]:
    """Return the first position of each unique row, in row order, and the inverse indices.

    >>> find_unique_rows(Points(np.array([[5.0], [0.0], [5.0], [-0.0]]), np.empty((4, 0), int)))
    (array([0, 1]), array([0, 1, 0, 1]))
    """
    first_indices = _find_first_occurrences(points, seed=0)
    is_first = first_indices == np.arange(len(points))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_indices]


def _find_first_occurrences(points: Points, seed: int) -> IntArray:
    """Return, for each row, the position of the first row that equals it."""
    columns = [*points.numbers.T, *points.codes.T]
    if not columns or not len(points):
        return np.zeros(len(points), np.int64)

    def hash_chunk(start: int, stop: int) -> pl.Series:
        # Polars hashes -0.0 as 0.0, and all NaNs equally.
        chunk = {str(index): column[start:stop] for index, column in enumerate(columns)}
        return pl.DataFrame(chunk).hash_rows(seed)

    chunk_size = max(_HASH_CHUNK_CELLS // len(columns), 10_000)
    chunk_hashes = [
        hash_chunk(start, start + chunk_size) for start in range(0, len(points), chunk_size)
    ]
    hashes = pl.concat(chunk_hashes).to_frame("hash").with_row_index()
    first_by_hash = hashes.select(pl.col("index").first().over("hash")).to_series()
    first_indices = first_by_hash.to_numpy().astype(np.int64)
    duplicates = np.flatnonzero(first_indices != np.arange(len(points)))
    sources = first_indices[duplicates]
    is_equal = np.ones(len(duplicates), np.bool_)
    for column in columns:
        duplicate, source = column[duplicates], column[sources]
        is_equal &= (duplicate == source) | ((duplicate != duplicate) & (source != source))
    if len(collisions := duplicates[~is_equal]):
        first_indices[collisions] = collisions[
            _find_first_occurrences(points.take(collisions), seed + 1)
        ]
    return first_indices
