"""What the encoders of text and categories share: distinct values, and their n-gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.columns import ColumnKind
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories, list_categories
lazy from pulcro.kernels.ngrams import hash_ngrams

STRINGS = frozenset({ColumnKind.CATEGORY, ColumnKind.TEXT})
MIN_MANY_VALUES = 11  # models need no help with a column of fewer categories
MAX_TEXT_LENGTH = 1000  # later characters give no n-grams
_BUCKET_COUNT = 1 << 18  # part of the recipe format
_MAX_SORTED_ROWS = 5000  # sorting a short column is faster than planning a lookup query
_CHUNK_SIZE = 8000  # distinct values, to bound the size of their n-gram matrix


@dataclass(frozen=True)
class DistinctValues:
    """A column as its sorted distinct strings. Each is encoded once, however many rows have it."""

    strings: pl.Series
    codes: IntArray  # each row's index in `strings`

    @classmethod
    def from_column(cls, rows: Table, name: str) -> Self:
        if name not in rows.columns or name in rows.unparsed or rows[name].dtype != pl.String:
            return cls.from_strings(read_strings(rows, name))
        # Successive steps' tables share the series, so it holds the cache.
        attributes = vars(rows[name])
        if "_distinct_values" not in attributes:
            attributes["_distinct_values"] = cls.from_strings(read_strings(rows, name))
        return cast(Self, attributes["_distinct_values"])

    @classmethod
    def from_strings(cls, values: pl.Series) -> Self:
        if 0 < len(values) <= _MAX_SORTED_ROWS:
            codes = values.rank("dense").to_numpy().astype(np.int64) - 1
            return cls(values.gather(np.unique(codes, return_index=True)[1]), codes)
        strings = list_categories(values)
        return cls(strings, encode_categories(values, strings))

    @classmethod
    def from_sample(cls, rows: Table, name: str, max_rows: int) -> Self:
        if len(rows) <= max_rows:
            return cls.from_column(rows, name)
        sample = rows.select([name]).sample_rows(max_rows, np.random.default_rng(0))
        return cls.from_column(sample, name)

    @cached_property
    def counts(self) -> IntArray:
        return np.bincount(self.codes, minlength=len(self.strings))

    def count_rows(self, mask: pl.Series) -> int:
        """Count the rows whose distinct string is true in `mask`."""
        return int(self.counts[mask.to_numpy()].sum())

    def count_frequent_items(self, lists: pl.Series, min_rows: float) -> dict[str, int]:
        """Count the rows of each item that at least `min_rows` rows have, most frequent first.

        `lists` holds the items of each distinct string.
        """
        items = pl.DataFrame({"item": lists.list.unique(), "rows": self.counts}).explode("item")
        totals = items.drop_nulls().group_by("item").sum().filter(pl.col("rows") >= min_rows)
        return dict(totals.sort("rows", "item", descending=[True, False]).iter_rows())

    def map_chunks(self, function: Callable[[pl.Series], FloatArray]) -> list[pl.Series]:
        """Apply `function` to chunks of `strings`. Return its output columns, for every row."""
        starts = range(0, max(len(self.strings), 1), _CHUNK_SIZE)
        matrix = np.concatenate([function(self.strings.slice(n, _CHUNK_SIZE)) for n in starts])
        return [pl.Series(column[self.codes]) for column in matrix.T]


def read_strings(rows: Table, name: str) -> pl.Series:
    """Return column `name` as strings, with the empty string for a missing value."""
    is_present = name in rows.columns
    values = rows.get_strings(name) if is_present else get_column_or_nulls(rows, name, pl.String)
    return values.fill_null("")


def list_string_columns(train: Table, min_value_count: int = MIN_MANY_VALUES) -> list[str]:
    """Return the text and categorical features with at least `min_value_count` distinct values."""
    value_counts = train.get_cached(
        "string value counts",
        lambda: {
            name: train[name].n_unique()
            for name in train.get_feature_names(STRINGS)
            if train[name].dtype == pl.String
        },
    )
    return [name for name, count in value_counts.items() if count >= min_value_count]


def build_ngram_matrix(strings: pl.Series) -> csr_array:
    """Return a unit-length row per string, with a column per bucket of character n-grams."""
    words = strings.str.head(MAX_TEXT_LENGTH).str.to_lowercase().str.replace_all(r"[\s_]+", " ")
    padded = " " + words + " "
    code_points = np.frombuffer("".join(padded.to_list()).encode("utf-32-le"), np.uint32)
    offsets = np.r_[0, np.cumsum(padded.str.len_chars().to_numpy(), dtype=np.int64)]
    buckets, row_starts = np.empty(2 * len(code_points), np.int32), np.zeros_like(offsets)
    hash_ngrams(code_points, offsets, np.full(_BUCKET_COUNT, -1, np.int32), buckets, row_starts)
    lengths = np.diff(row_starts)
    values = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths)
    row_starts = row_starts.astype(np.int32 if len(values) < 2**31 else np.int64)
    return csr_array(
        (values, buckets[: len(values)], row_starts), shape=(len(strings), _BUCKET_COUNT)
    )


def select_buckets(matrix: csr_array, counts: IntArray, max_count: int) -> IntArray:
    """Return the most frequent columns of `matrix`, whose rows occur `counts` times, in order.

    An n-gram of fewer than `MIN_SHARED_ROWS` rows is never selected, so no recipe holds one.
    """
    # Each entry of a row is the inverse square root of the row's entry count.
    row_counts = np.rint((counts * np.sqrt(np.diff(matrix.indptr))) @ matrix)
    buckets = np.flatnonzero(row_counts >= MIN_SHARED_ROWS)
    return np.sort(buckets[np.argsort(-row_counts[buckets], kind="stable")[:max_count]])


def round_weights(weights: FloatArray) -> list[list[float]]:
    """Return the columns of `weights`, each rounded to 6 digits of its largest magnitude."""
    exponents = np.log10(np.abs(weights).max(axis=0, initial=1e-290)).astype(int)
    return [
        column.round(6 - exponent).tolist()
        for column, exponent in zip(weights.T, exponents, strict=True)
    ]
