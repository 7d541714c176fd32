"""Bounded samples that oversample rare values, independently of the partitioning."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Task
from pulcro.core.table import FloatArray, Mask, Table, to_strings
from pulcro.diagnosis.roles import MAX_CLASSES
from pulcro.recipe.fitted_pipeline import MAX_STORED_CATEGORIES

# The largest expected row count to which a rare class is oversampled.
MAX_RARE_CLASS_ROWS = 1000
MAX_UNSEEN_ROWS = 200
MIN_RARE_ROWS = 10  # Enough rows that the training set almost certainly contains one.
# Extra rows for rare classes, and again for unseen categories, as a fraction of the sample size.
OVERSAMPLING_FRACTION = 0.05

ClassCounts = Counter[str | None]
RareValueKey = tuple[str, str]  # (column name, "missing" or "unseen")


def count_labels(labels: pl.Series) -> ClassCounts:
    counts = labels.rename("label").value_counts()
    return Counter(dict(zip(to_strings(counts["label"]), counts["count"], strict=True)))


def count_classes(table: Table) -> ClassCounts:
    """Count the rows of each class. For other tasks, all rows have the key None."""
    if table.task is Task.CLASSIFICATION:
        return count_labels(table.labels)
    return Counter({None: len(table)})


def sort_class_counts(class_counts: ClassCounts) -> dict[str, int]:
    items = [(name, count) for name, count in class_counts.items() if name is not None and count]
    return dict(sorted(items, key=lambda item: (-item[1], item[0])))


def compute_class_probabilities(
    labels: pl.Series, class_counts: ClassCounts, sample_size: int
) -> FloatArray:
    """Return the inclusion probability that gives each row's class enough rows in the sample."""
    if not 0 < len(class_counts) <= MAX_CLASSES + 1:
        return np.zeros(len(labels))
    min_rows = np.clip(
        OVERSAMPLING_FRACTION * sample_size / len(class_counts), MIN_RARE_ROWS, MAX_RARE_CLASS_ROWS
    )
    probabilities = {
        name: min_rows / count for name, count in class_counts.items() if name is not None
    }
    row_probabilities = to_strings(labels).replace_strict(
        probabilities, default=0.0, return_dtype=pl.Float64
    )
    return row_probabilities.fill_null(0).to_numpy()


@dataclass(frozen=True)
class RareValueCounts:
    """Counts of the values that a uniform sample may miss, so that a step is skipped or misfitted.

    These are missing values, and values of categorical or apparently constant columns that are
    absent from the first sample.
    """

    known_values: Mapping[str, list[str]]
    counts: Counter[RareValueKey] = field(default_factory=Counter)  # Over all rows.
    class_counts: ClassCounts = field(default_factory=Counter)

    @classmethod
    def from_sample(cls, sample: Table) -> Self:
        known_values = {}
        for name in sample.get_feature_names():
            max_values = (
                MAX_STORED_CATEGORIES if sample.columns[name].kind is ColumnKind.CATEGORY else 1
            )
            if len(unique_values := sample.get_strings(name).drop_nulls().unique()) <= max_values:
                known_values[name] = unique_values.to_list()
        return cls(known_values)

    def iter_rare_masks(self, table: Table) -> Iterator[tuple[RareValueKey, Mask]]:
        for name, values in table.values.items():
            if values.has_nulls():
                yield (name, "missing"), values.is_null().to_numpy()
            if name in self.known_values:
                is_known = table.get_strings(name).is_in(
                    pl.Series(self.known_values[name], dtype=pl.String).implode()
                )
                if not is_known.all():
                    yield (name, "unseen"), ~is_known.fill_null(True).to_numpy()

    def compute_probabilities(
        self, table: Table, sample_fraction: float, sample_size: int
    ) -> FloatArray:
        """Return each row's inclusion probability: `sample_fraction`, or more for rare values."""
        probabilities = np.full(len(table), sample_fraction)
        if table.task is Task.CLASSIFICATION:
            probabilities = np.maximum(
                probabilities,
                compute_class_probabilities(table.labels, self.class_counts, sample_size),
            )
        column_count = sum(kind == "unseen" for _, kind in self.counts) or 1
        min_rows = {
            "missing": MIN_RARE_ROWS,
            "unseen": np.clip(
                OVERSAMPLING_FRACTION * sample_size / column_count, MIN_RARE_ROWS, MAX_UNSEEN_ROWS
            ),
        }
        for key, mask in self.iter_rare_masks(table):
            probabilities[mask] = np.maximum(
                probabilities[mask], min_rows[key[1]] / self.counts[key]
            )
        return probabilities
