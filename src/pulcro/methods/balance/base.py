"""Base classes for resamplers, and helpers for class sizes."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.core.columns import Task
from pulcro.core.steps import RandomizedStep, RowStep
from pulcro.core.table import IntArray, Table
from pulcro.runtime import memory

RATIO_STEP_COUNT = 4  # class ratios that the search compares


class Resampler(RandomizedStep, RowStep):
    tasks = frozenset({Task.CLASSIFICATION})

    ratio: Annotated[
        float, Field(gt=0, le=1, description="Target ratio of minority to majority class size")
    ] = 1.0

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        """Return ratios in equal steps on a log scale, from 1 down to the table's own ratio."""
        class_sizes = np.bincount(train.classes[1])
        own_ratio = class_sizes.min() / class_sizes.max()
        ratios = own_ratio ** (np.arange(RATIO_STEP_COUNT) / RATIO_STEP_COUNT)
        return [cls(ratio=float(f"{ratio:.2g}")) for ratio in ratios if ratio > 1.15 * own_ratio]

    def iterate_deficits(self, train: Table) -> Iterator[tuple[IntArray, int]]:
        """Yield the row indices of each class below `ratio`, and the number of rows to add."""
        class_rows = group_rows_by_class(train)
        target_size = round(self.ratio * max(map(len, class_rows)))
        return ((rows, target_size - len(rows)) for rows in class_rows if len(rows) < target_size)


class OverSampler(Resampler):
    def estimate_memory(self, train: Table) -> float:
        """Estimate the bytes of the new rows, plus a copy of the table that includes them."""
        added_count = sum(deficit for _, deficit in self.iterate_deficits(train))
        row_size = memory.estimate_row_bytes(series.dtype for series in train.values.values())
        return (len(train) + 2 * added_count) * row_size if added_count else 0


def group_rows_by_class(train: Table) -> list[IntArray]:
    """Return the row indices of each class."""
    class_names, class_codes = train.classes
    # NumPy uses radix sort for small integer types
    compact_codes = class_codes.astype(np.min_scalar_type(len(class_names)))
    return np.split(
        np.argsort(compact_codes, kind="stable"), np.cumsum(np.bincount(class_codes))[:-1]
    )


def compute_max_class_size(class_sizes: IntArray, ratio: float) -> int:
    """Return the minority class size divided by `ratio`, capped at the total row count."""
    return round(min(int(class_sizes.min()) / ratio, int(class_sizes.sum())))
