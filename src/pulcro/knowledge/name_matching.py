"""Normalization and matching of column names and categories."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import polars as pl

from pulcro.tables.type_inference.cells import map_unique


def normalize_category(text: str) -> str:
    """Return `text` case-folded, with whitespace collapsed.

    >>> normalize_category(" Ban  PONG")
    'ban pong'
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_categories(cells: pl.Series) -> pl.Series:
    return map_unique(
        cells,
        lambda unique_values: pl.Series(map(normalize_category, unique_values), dtype=pl.String),
    )


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without separators.

    >>> normalize_name("Birth_date") == normalize_name("birth date") == normalize_name("birthDate")
    True
    """
    return re.sub(r"[\s_.-]+", "", normalize_category(name))


def match_name(candidates: Iterable[str], names: Collection[str]) -> str | None:
    """Return the item of `names` that matches the first of `candidates` with a unique match."""
    for candidate in candidates:
        if candidate in names:
            return candidate
        matches = [name for name in names if normalize_name(name) == normalize_name(candidate)]
        if len(matches) == 1:
            return matches[0]
    return None
