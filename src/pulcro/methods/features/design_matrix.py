"""The design matrix of a table, with the source column of each encoded feature."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.encoding import MAX_CATEGORIES, DenseEncoder
from pulcro.algorithms.robust_encoding import with_feature_roles
from pulcro.core.columns import CATEGORIES, Task
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.methods.features.discrete import is_identifier_like
from pulcro.methods.features.search import Subset

_MAX_TOTAL_CATEGORIES = 600  # cost is cubic in the matrix width

SampleSize = Annotated[
    int, Field(ge=10, description="Approximate maximum number of rows to fit on")
]


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    matrix: FloatArray  # median-imputed z-scores and one-hot categories
    source_indices: IntArray  # the table column index of each matrix column

    @classmethod
    def from_table(cls, train: Table, names: tuple[str, ...]) -> Self:
        """Encode columns `names`, omitting identifier-like and entirely missing columns."""
        inputs = with_feature_roles(
            train.select(n for n in names if not is_identifier_like(train, n))
        )
        categories_per_column = _MAX_TOTAL_CATEGORIES // max(
            len(inputs.get_feature_names(CATEGORIES)), 1
        )
        encoding = DenseEncoder.fit(inputs, min(max(categories_per_column, 8), MAX_CATEGORIES))
        indices = {name: index for index, name in enumerate(names)}
        dummies = [name for name, values in encoding.categories.items() for _ in range(len(values))]
        source_indices = np.array([indices[n] for n in encoding.numeric_columns + dummies], int)
        return cls(encoding.transform(inputs)[:, : len(source_indices)], source_indices)

    @property
    def columns(self) -> Subset:
        return tuple(np.unique(self.source_indices).tolist())

    @cached_property
    def blocks(self) -> list[IntArray]:
        """Matrix column indices, grouped by encoded width, with one row per table column."""
        _, starts, widths = np.unique(self.source_indices, return_index=True, return_counts=True)
        return [starts[widths == width, None] + np.arange(width) for width in np.unique(widths)]

    def make_subset_mask(self, subset: Subset) -> Mask:
        """Return a mask of the matrix columns that encode the table columns in `subset`."""
        in_subset = np.zeros(max([*subset, int(self.source_indices.max(initial=0))]) + 1, bool)
        in_subset[list(subset)] = True
        return in_subset[self.source_indices]

    def sum_by_feature(self, values: FloatArray, feature_count: int) -> FloatArray:
        """Sum `values`, one per matrix column, for each of the `feature_count` table columns."""
        return np.bincount(self.source_indices, values, feature_count).astype(float)


def encode_target(train: Table) -> FloatArray:
    """Return the standardized numeric target, or the one-hot encoded classes."""
    if train.task is Task.CLASSIFICATION:
        class_names, classes = train.classes
        # a binary target needs one column
        encoded_classes = np.arange(len(class_names) == 2, len(class_names))
        return np.asarray(classes[:, None] == encoded_classes, float)
    values = train.labels.cast(pl.Float64).to_numpy()
    values = values / (np.abs(values).max() or 1)
    return np.asarray((values - values.mean()) / (values.std() or 1))[:, None]
