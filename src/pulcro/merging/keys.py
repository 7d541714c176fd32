"""Join keys: their columns, and the canonical form in which their values are compared."""

from collections.abc import Mapping, Sequence

import polars as pl

from pulcro.core.table import set_missing, to_strings
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.name_matching import match_name, normalize_category
from pulcro.merging.names import get_synonyms
from pulcro.tables.raw_table import MergeOptions, RawTable
from pulcro.tables.type_inference.cells import is_missing_marker, map_unique


def find_shared_key(left: RawTable, right: RawTable, requested_names: Sequence[str]) -> list[str]:
    """Return those of `requested_names` that both tables have."""
    names = (match_name([name], left.cells) for name in requested_names)
    return [name for name in names if name and name in right.cells]


def resolve_key(left: RawTable, right: RawTable, requested_names: Sequence[str]) -> list[str]:
    """Return the result of `find_shared_key`, or raise if it is empty."""
    if key := find_shared_key(left, right, requested_names):
        return key
    table_without_key = right if match_name(requested_names, left.cells) else left
    raise PulcroError(
        f"{format_names(table_without_key.file_row_counts, 2)} has no column "
        f'"{requested_names[0]}" to join on. '
        + suggest_name(requested_names[0], table_without_key.cells)
    )


def normalize_text(text: pl.Series, name: str, options: MergeOptions) -> pl.Series:
    """Return `text` from column `name` without variants of case, spacing or declared synonyms."""

    def normalize_unique(unique_values: pl.Series) -> pl.Series:
        # Most keys are ASCII without spaces, and need no Python call.
        indices = unique_values.str.contains("[^!-~]").arg_true()
        others = pl.Series(map(normalize_category, unique_values.gather(indices)), dtype=pl.String)
        values = unique_values.str.to_lowercase().scatter(indices, others)
        # pandas writes nullable integers as floats
        values = values.replace(get_synonyms(name, options)).str.replace(r"^(\d+)\.0$", "$1")
        return set_missing(values, is_missing_marker(values, unambiguous_only=True))

    return map_unique(text, normalize_unique)


def strip_leading_zeros(keys: pl.Series) -> pl.Series:
    return keys.str.replace(r"^0+(\d+)$", "$1")


def describe_join(right: RawTable, key: Sequence[str]) -> str:
    return f"Joining {format_names(right.file_row_counts, 2)} on {format_names(key)}"


def format_keys(cells: Mapping[str, pl.Series], key: Sequence[str]) -> pl.Series:
    key_columns = pl.DataFrame({str(n): to_strings(cells[name]) for n, name in enumerate(key)})
    return key_columns.select(pl.concat_str(pl.all().fill_null(""), separator=", ")).to_series()
