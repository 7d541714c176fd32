"""Missing-value markers, and helpers that work on a sample or on the unique cells."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl

from pulcro.core.table import drop_missing

# Markers of a missing value in any column.
_UNAMBIGUOUS_MARKERS = (
    r"[-?.*_/\\–—#]*|#?n[/.\\] ?[ad]\.?|nan|nat|<na>|\\n|[(<\[]?(null|missing|blank|empty)[)>\]]?"  # noqa: RUF001
    r"|#(na|value!|div/0!|ref!|name\?|num!|null!|getting_data)"
    r"|#(spill|calc|field|blocked|connect|busy|unknown|external|python)!"
    r"|undefined|no data|missing (value|data)"
    r"|not (available|recorded)"
)
# Markers of a missing value among numbers or dates, which may also be valid categories.
_AMBIGUOUS_MARKERS = (
    r"na|nd|nil|none|unk|unknown|tb[ad]|x+|k\.a\.|s/[di]|no (answer|value|response)|unavailable"
    r"|not (applicable|known|given|measured|reported|specified|stated|provided)|unspecified"
    r"|[-+]?(inf|infinity|∞)|0000-00-00( 00:00:00)?|00/00/0000"
)


def is_missing_marker(text: pl.Series, *, unambiguous_only: bool = False) -> pl.Series:
    """Flag missing-value markers. `unambiguous_only` excludes those that may be categories.

    >>> cells = pl.Series([" ? ", "N/A", "NA", "12"])
    >>> is_missing_marker(cells).to_list()
    [True, True, True, False]
    >>> is_missing_marker(cells, unambiguous_only=True).to_list()
    [True, True, False, False]
    """
    words = (
        _UNAMBIGUOUS_MARKERS if unambiguous_only else f"{_UNAMBIGUOUS_MARKERS}|{_AMBIGUOUS_MARKERS}"
    )
    return text.str.contains(rf"(?i)^\s*({words})\s*$")


def list_unique(cells: pl.Series) -> list[str]:
    """List the unique non-null `cells` in arbitrary order. Python is faster for short series."""
    return list(set((cells.unique() if len(cells) > 100 else cells).to_list()) - {None})


def map_unique(cells: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Compute `function(cells)`, evaluating each unique cell once."""
    texts = cells.drop_nulls().unique()
    results = function(texts)
    if not results.count():
        return results.clear(len(cells)).rename("")
    return cells.replace_strict(texts, results, default=None, return_dtype=results.dtype)


def sample_cells(cells: pl.Series, max_count: int) -> pl.Series:
    """Return the non-missing `cells`, or a uniform sample of `max_count` of them."""
    cells = drop_missing(cells)
    return cells if len(cells) <= max_count else cells[_sample_indices(len(cells), max_count)]


def count_values(cells: pl.Series) -> pl.DataFrame:
    """Return each unique `cell` with its `count`, by descending count, then by value."""
    counts = drop_missing(cells).rename("cell").value_counts()
    return counts.cast({"count": pl.Int64}).sort("count", "cell", descending=[True, False])


@lru_cache(maxsize=8)
def _sample_indices(length: int, max_count: int) -> pl.Series:
    indices = np.random.default_rng(0).choice(length, max_count, replace=False)
    return pl.Series(np.sort(indices)).cast(pl.get_index_type())
