"""The statistics of a batch. They are computed by partition and merged, in bounded memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.table import IntArray, Table, to_strings
from pulcro.validation.row_checks import RowCheck, RowViolation

MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 10_000, 1_000, 1_000_000
MAX_ROW_HASHES = 100_000
MAX_LISTED_ROWS = 1_000  # of each row check
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def hash_rows(columns: Iterable[pl.Series]) -> NDArray[np.uint64]:
    frame = pl.DataFrame({str(index): _to_flat(values) for index, values in enumerate(columns)})
    return frame.hash_rows().to_numpy() if frame.width else np.empty(0, np.uint64)


def flatten_columns(rows: Table) -> Table:
    return replace(rows, values={name: _to_flat(values) for name, values in rows.values.items()})


def _to_flat(values: pl.Series) -> pl.Series:
    """Format lists and Python objects as text, so that they can be hashed and pickled."""
    return to_strings(values) if values.dtype.is_nested() or values.dtype == pl.Object else values


def select_sample(ids: IntArray, row_count: int, column_count: int) -> IntArray:
    """Return the positions of the `ids` that are in the sample of a table of `row_count` rows.

    The choice depends only on a row's id, so it is the same for any partitioning.
    """
    size = np.clip(MAX_SAMPLE_CELLS // max(column_count, 1), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    return np.flatnonzero(ids * _GOLDEN_RATIO % 1 * row_count < size)


@dataclass
class BatchSample:
    """Exact counts of missing values, and a sample of rows for comparing distributions."""

    row_count: int = 0
    missing_counts: Counter[str] = field(default_factory=Counter)
    parts: list[Table] = field(default_factory=list)

    def add_rows(self, rows: Table, names: Collection[str]) -> None:
        """Add the columns `names` of `rows`, whose ids index the batch."""
        rows = rows.select(name for name in rows.columns if name in names)
        self.row_count += len(rows)
        self.missing_counts.update({name: rows.count_empty_cells(name) for name in rows.columns})
        positions = select_sample(rows.ids, rows.source_row_count, len(names))
        if len(positions) < len(rows):
            rows = rows.take(positions)
            rows = replace(
                rows,
                values={name: _copy_strings(values) for name, values in rows.values.items()},
                unparsed={name: _copy_strings(texts) for name, texts in rows.unparsed.items()},
            )
        self.parts.append(flatten_columns(rows))

    def merge_sample(self, other: BatchSample) -> None:
        self.row_count += other.row_count
        self.missing_counts.update(other.missing_counts)
        self.parts += other.parts

    def to_table(self) -> Table:
        return reduce(Table.concat_rows, self.parts)


def _copy_strings(values: pl.Series) -> pl.Series:
    """Copy strings, since a selection of them retains the buffers of its entire partition."""
    return pl.Series("", values.to_list(), pl.String) if values.dtype == pl.String else values


@dataclass
class BatchStatistics:
    """Everything that the checks need to know about a batch."""

    # The name in the batch of each recipe column, or None if it is absent.
    matches: dict[str, str | None]
    extra_names: list[str]
    file_row_counts: dict[str, int]
    sample: BatchSample = field(default_factory=BatchSample)
    extra_sample: BatchSample = field(default_factory=BatchSample)  # of `extra_names`, as text
    violation_counts: Counter[RowCheck] = field(default_factory=Counter)
    # The row id and the cell of the first violations of each check.
    examples: dict[RowCheck, list[tuple[int, str | None]]] = field(default_factory=dict)
    rejected_count: int = 0  # rows that fail any row check
    # Distinct hashes below a threshold. Equal rows are sampled together.
    row_hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))

    def add_violations(self, violations: Sequence[RowViolation], rows: Table) -> None:
        is_rejected = np.zeros(len(rows), bool)
        for violation in violations:
            check, positions = violation.check, violation.positions
            is_rejected[positions] = True
            listed_rows = rows.take_lazily(positions[:MAX_LISTED_ROWS])
            cells = listed_rows.get_strings(check.column).to_list()
            self._add_examples(
                check, len(positions), zip(listed_rows.ids.tolist(), cells, strict=True)
            )
        self.rejected_count += int(is_rejected.sum())

    def add_hashes(self, hashes: NDArray[np.uint64], batch_row_count: int) -> None:
        if batch_row_count > MAX_ROW_HASHES:
            hashes = hashes[hashes < 2**64 * MAX_ROW_HASHES // batch_row_count]
        self.row_hashes = np.union1d(self.row_hashes, hashes)

    def merge_statistics(self, other: BatchStatistics) -> None:
        """Add the statistics of `other`, which covers later rows."""
        self.sample.merge_sample(other.sample)
        self.extra_sample.merge_sample(other.extra_sample)
        for check, count in other.violation_counts.items():
            self._add_examples(check, count, other.examples[check])
        self.rejected_count += other.rejected_count
        self.row_hashes = np.union1d(self.row_hashes, other.row_hashes)

    @property
    def duplicate_rate(self) -> float:
        """The fraction of rows that equal an earlier row. It is estimated in a large batch."""
        return max(1 - len(self.row_hashes) / min(self.sample.row_count or 1, MAX_ROW_HASHES), 0)

    def _add_examples(
        self, check: RowCheck, count: int, examples: Iterable[tuple[int, str | None]]
    ) -> None:
        self.violation_counts[check] += count
        self.examples[check] = [*self.examples.get(check, ()), *examples][:MAX_LISTED_ROWS]
