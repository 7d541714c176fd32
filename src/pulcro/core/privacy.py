"""Limits on the data in files that users share: recipes, plans and knowledge templates."""

import polars as pl

MIN_SHARED_ROWS = 3  # text that fewer rows have could identify them


def list_shared_values(values: pl.Series) -> pl.Series:
    """Return the sorted unique values that occur in at least `MIN_SHARED_ROWS` rows.

    >>> list_shared_values(pl.Series(["b", "a", "b", None, "b"])).to_list()
    ['b']
    """
    counts = values.drop_nulls().rename("value").value_counts()
    return counts.filter(pl.col("count") >= MIN_SHARED_ROWS)["value"].sort()
