"""Outlier-robust numeric encoding of mixed-type columns with missing values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pulcro.algorithms.encoding import MAX_CATEGORIES, DenseEncoder
from pulcro.core.columns import CATEGORIES, Role
from pulcro.core.table import FloatArray, Table

Float32Array = NDArray[np.float32]

MAX_TOTAL_CATEGORIES = 4_000  # over all categorical columns
MAX_DENSE_CATEGORIES = 300  # the same limit, for a model that uses every row and category
MAX_CELLS = 50_000_000  # one-hot cells for those categories
_MAX_SCORE = np.sinh(3)


@dataclass(frozen=True)
class RobustEncoder:
    """The standard encoding with compressed tails, so that no outlier dominates a model."""

    encoding: DenseEncoder
    centers: FloatArray
    scales: FloatArray

    @classmethod
    def fit_transform(
        cls, rows: Table, max_categories: int = MAX_TOTAL_CATEGORIES
    ) -> tuple[Self, Float32Array]:
        """Fit an encoder on `rows`, and return it with the encoded rows."""
        categorical_count = max(len(rows.get_feature_names(CATEGORIES)), 1)
        encoding = DenseEncoder.fit(
            rows, int(np.clip(max_categories // categorical_count, 2, MAX_CATEGORIES))
        )
        numbers = encoding.standardize_numbers(rows)
        sample = numbers[:: 1 + len(rows) // 2000]
        low, centers, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
        encoder = cls(encoding, centers, np.where(high - low > 1e-12, high - low, 2.5))
        return encoder, encoder._encode_rows(numbers, rows)

    @classmethod
    def fit_transform_columns(cls, rows: Table, names: Iterable[str]) -> tuple[Self, Float32Array]:
        """Fit and encode columns `names`, limiting the categories by the row count."""
        return cls.fit_transform(
            with_feature_roles(rows.select(names)),
            min(MAX_DENSE_CATEGORIES, MAX_CELLS // len(rows)),
        )

    def transform(self, rows: Table) -> Float32Array:
        return self._encode_rows(self.encoding.standardize_numbers(rows), rows)

    def _encode_rows(self, numbers: FloatArray, rows: Table) -> Float32Array:
        scores = ((numbers - self.centers) / self.scales).clip(-_MAX_SCORE, _MAX_SCORE)
        # The inverse hyperbolic sine. NumPy vectorizes `log`, but not `arcsinh`.
        magnitudes = np.abs(scores, dtype=np.float32)
        compressed = np.copysign(2.5 * np.log(magnitudes + np.sqrt(magnitudes**2 + 1)), scores)
        return self.encoding.append_indicators(compressed, rows, np.float32)


def with_feature_roles(table: Table) -> Table:
    """Give every column the feature role, since a step may name columns of other roles."""
    columns = {
        name: column.model_copy(update={"role": Role.FEATURE})
        for name, column in table.columns.items()
    }
    return replace(table, columns=columns)
