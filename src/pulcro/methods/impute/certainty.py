"""Selection of the entries of a discovered dependency that determine a missing value exactly."""

import polars as pl

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.methods.impute.missingness import is_informative

MIN_SUPPORT_ROWS = 3
MIN_KEY_COUNT = 4  # flags and counts often agree without any rule behind it


def select_certain_entries(
    name: str, pairs: pl.DataFrame, entries: pl.DataFrame, test: ConcentrationTest
) -> pl.DataFrame:
    """Return the `entries` of a dependency on column `name` that no row contradicts.

    `pairs` has the columns `key`, `value` and `rows`. The dependency must hold in every row, and
    values must be missing at random: informative missingness is itself the value. A numeric column
    is never certain, however regular it has been.
    """
    row_count, known_pairs = pl.col("rows"), pairs.drop_nulls().select("key", "value").unique()
    is_exact = known_pairs["key"].is_unique().all() and len(known_pairs) >= MIN_KEY_COUNT
    is_numeric = name in test.table.columns and test.table[name].dtype.is_numeric()
    if not is_exact or is_numeric or is_informative(name, test):
        return entries.clear()
    missing_counts = (
        pairs.filter(pl.col("value").is_null()).group_by("key").agg(missing=row_count.sum())
    )
    entries = entries.join(missing_counts, on="key", how="left")
    return entries.filter(row_count >= MIN_SUPPORT_ROWS, row_count > pl.col("missing").fill_null(0))
