"""Missing-value indicator columns, since missingness can be informative."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED
from pulcro.core.table import Table

_MIN_COUNT = 10  # of missing cells, and of observed cells


def select_indicators(
    train: Table, names: Iterable[str], min_fraction: float, *, is_required: bool = False
) -> dict[str, str]:
    """Map each new indicator's name to its source column. None duplicates an existing column.

    If `is_required`, only an earlier indicator counts as a duplicate, and one missing value is
    enough.
    """
    min_count = 1 if is_required else max(_MIN_COUNT, min_fraction * len(train))
    incomplete_names = [
        name for name in names if min(train[name].null_count(), train[name].count()) >= min_count
    ]
    features = (
        train[n] for n in train.get_feature_names(MIXED) if "_missing" in n or not is_required
    )
    complete_features = (values for values in features if not values.has_nulls())
    seen_patterns = {
        _encode_pattern(values)
        for values in complete_features
        if incomplete_names and values.n_unique() == 2
    }
    indicator_sources = {}
    for name in incomplete_names:
        if (pattern := _encode_pattern(train[name].is_null())) not in seen_patterns:
            seen_patterns.add(pattern)
            indicator_sources[indicator := train.make_unique_name(f"{name}_missing")] = name
            train = with_indicators(train, {indicator: name})
    return indicator_sources


def with_indicators(rows: Table, indicator_sources: Mapping[str, str]) -> Table:
    return rows.with_values(
        {
            indicator_name: rows[name].is_null().cast(pl.Int64)
            for indicator_name, name in indicator_sources.items()
        }
    )


def _encode_pattern(values: pl.Series) -> bytes:
    """Return which rows of the binary `values` equal the first; the same for its complement."""
    return np.packbits((values == values[0]).to_numpy()).tobytes()
