"""Detection of integer columns whose values may be nominal, such as postcodes or store numbers."""

import numpy as np
import polars as pl

from pulcro.core.columns import NUMBERS
from pulcro.core.table import Table

_MAX_SAMPLE_ROWS = 5000
_MIN_VALUE_COUNT = 30  # trees can isolate each of fewer values
_MIN_ROUGHNESS = 0.15  # a smooth distribution gives 0, and unrelated frequencies 0.2 to 0.5


def list_code_columns(train: Table) -> list[str]:
    """Return the integer features in which adjacent values have unrelated frequencies.

    The frequencies of a count or a measurement change gradually from one value to the next.
    """
    stride = -(-len(train) // _MAX_SAMPLE_ROWS) or 1
    return train.get_cached(
        "code columns",
        lambda: [
            name
            for name in train.get_feature_names(NUMBERS)
            if train[name].dtype.is_integer()
            if _compute_roughness(train[name].gather_every(stride)) >= _MIN_ROUGHNESS
        ],
    )


def _compute_roughness(values: pl.Series) -> float:
    """Return the chi-squared statistic of adjacent values' counts, less its mean, per row."""
    counts = np.unique(values.drop_nulls().to_numpy(), return_counts=True)[1]
    if len(counts) < _MIN_VALUE_COUNT:
        return 0
    counts = np.delete(counts, counts.argmax())  # a single spike, such as 0, is usual in a count
    sums = counts[1:] + counts[:-1]
    return float(((np.diff(counts) ** 2 / sums).sum() - len(sums)) / sums.sum())
