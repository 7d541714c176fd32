"""The column step through which a recipe stores the user's decisions on values."""

from typing import Any

import polars as pl

from pulcro.core.columns import ANY_KIND, ColumnKind
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.errors import PulcroError
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import parse_columns

OVERRIDE_REASON = "The user decided this."
type Replacements = dict[str, dict[str, str | None]]  # by column, then by text; None is missing


class ValueReplacement(ColumnStep[Replacements]):
    """Replace the cells whose text the user has given another value."""

    key = "repair.decisions"
    approach = "Review"
    accepted_kinds = ANY_KIND
    repairs_cells = True

    def fit(self, train: Table) -> Replacements:
        raise NotImplementedError("The state comes from the decisions, not from `train`.")

    def transform(self, state: Replacements, rows: Table, /) -> Table:
        for name in filter(rows.columns.__contains__, state):
            texts = rows.get_strings(name)
            positions = texts.is_in(list(state[name])).arg_true().cast(pl.Int64)
            if len(positions):
                values = texts.gather(positions).replace_strict(state[name], return_dtype=pl.String)
                rows = rows.with_cells(name, positions.to_numpy(), parse_values(values, rows, name))
        return rows

    def explain_change(self, state: Any, name: str, rows: Table, /) -> str:
        return OVERRIDE_REASON


def parse_values(texts: pl.Series, table: Table, name: str) -> pl.Series:
    """Parse `texts` as values of column `name`. Raise `PulcroError` if one is invalid."""
    values, dtype = parse_or_null(texts, table, name), table[name].dtype
    if len(invalid_texts := texts.filter(values.is_null()).drop_nulls()):
        raise PulcroError(
            f'"{name}" cannot be set to "{invalid_texts[0]}", which is not a '
            f"{table.columns[name].kind}. Correct the value, or change the column's type with "
            "--type."
        )
    converted = values.cast(dtype, strict=False)
    return converted if converted.cast(values.dtype).equals(values) else values


def parse_or_null(texts: pl.Series, table: Table, name: str) -> pl.Series:
    """Parse `texts` like column `name`, with "." or the column's decimal separator."""
    column = table.columns[name]
    if not texts.str.contains(",", literal=True).any():
        is_integer = column.is_integer and not texts.str.contains(".", literal=True).any()
        column = column.model_copy(update={"decimal": ".", "is_integer": is_integer})
    is_category = column.kind is ColumnKind.CATEGORY
    if is_category and table[name].count() and table[name].is_in(["true", "false"]).all():
        texts = texts.str.to_lowercase()  # a boolean column
    return parse_columns(RawTable({name: texts.rename("")}), {name: column})[name]
