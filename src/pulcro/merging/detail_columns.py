"""Selection of the columns of a detail table that are worth aggregating."""

from collections.abc import Mapping

import polars as pl

from pulcro.core.table import encode_categories, is_integer_valued
from pulcro.diagnosis.column_names import make_word_set, split_words

# Dates with omitted parts, such as 2010-04, which type inference reads as categories.
_PARTIAL_DATE_PATTERN = r"^\d{4}-\d\d(-\d\d.*)?$"
_ROW_NUMBER_WORDS = make_word_set("rownames rowname rownum row index unnamed")
_MIN_COUNTER_LENGTH = 20  # fewer amounts can be consecutive by chance


def is_constant_by_key(values: pl.Series, keys: pl.Series) -> bool:
    """Return whether all rows of each key have one value, as an entity's attribute does."""
    return pl.DataFrame({"key": keys, "value": values}).n_unique() == keys.n_unique()


def select_informative_columns(columns: Mapping[str, pl.Series]) -> list[str]:
    """Return the names of the parsed `columns`, without those whose aggregates add nothing.

    Those are empty columns, row numbers, constant text, and text that only renames the categories
    of an earlier column. Partial dates are omitted too, since they may follow the cutoff.
    """
    names, partitions = [], set()
    for name, values in columns.items():
        if not values.count() or _is_row_number(name, values):
            continue
        if values.dtype == pl.String:
            partition = _encode_partition(values)
            is_date = values.str.contains(_PARTIAL_DATE_PATTERN).sum() > values.count() / 4
            if is_date or values.n_unique() == 1 or partition in partitions:
                continue
            partitions.add(partition)
        names.append(name)
    return names


def _is_row_number(name: str, values: pl.Series) -> bool:
    """Return whether `values` number the rows. Their aggregates would leak the file's order."""
    if not values.dtype.is_numeric() or values.has_nulls() or values.n_unique() < len(values):
        return False
    is_consecutive = len(values) >= _MIN_COUNTER_LENGTH and (values.diff() == 1).all()
    words = split_words(name)
    return is_consecutive or (
        bool(words) and _ROW_NUMBER_WORDS.issuperset(words) and is_integer_valued(values)
    )


def _encode_partition(values: pl.Series) -> bytes:
    """Return a key that is equal for columns that group the rows alike, and miss the same ones."""
    return encode_categories(values, values.drop_nulls().unique(maintain_order=True)).tobytes()
