"""One decision of the user, and the table and document forms of many."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, model_validator

DECISIONS_SCHEMA = pl.Schema(
    {
        "row": pl.Int64,
        "column": pl.String,
        "match": pl.String,
        "decision": pl.String,
        "value": pl.String,
    }
)
# These decide whether a whole row or column is used for training, and change no cell.
RETENTION_DECISIONS = ("drop", "keep")
IS_RETENTION = pl.col("decision").is_in(RETENTION_DECISIONS)


class Override(BaseModel):
    """One decision on a cell, a row, a column, or the cells of a column that equal `match`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # index across all input files
    row: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    column: str | None = None
    match: str | None = None
    decision: Literal["accept", "reject", "set", "drop", "keep"]
    # For "set", None makes the cell missing. For "accept", None means the current suggestion.
    value: str | None = None

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        has_row, has_column = self.row is not None, self.column is not None
        if not (has_row or has_column):
            raise ValueError("it needs a row, a column or both")
        if self.match is not None:
            if has_row or self.decision in RETENTION_DECISIONS:
                raise ValueError('a match takes no row, and only "accept", "reject" or "set"')
            if self.decision == "accept" and self.value is None:
                raise ValueError('"accept" with a match needs the accepted value')
        elif self.decision in RETENTION_DECISIONS:
            if has_row and has_column:
                raise ValueError(f'"{self.decision}" needs a row or a column, not both')
        elif (self.decision == "set" or self.value is not None) and not (has_row and has_column):
            raise ValueError('"set" needs both a row and a column')
        return self

    @property
    def scope(self) -> tuple[int | None, str | None, str | None, bool]:
        """What the decision is about. A scope has at most one decision."""
        return self.row, self.column, self.match, self.decision in RETENTION_DECISIONS

    @property
    def rejects_column(self) -> bool:
        return self.decision == "reject" and self.row is None and self.match is None


def to_decision_table(overrides: Iterable[Override]) -> pl.DataFrame:
    """Return `overrides` with `DECISIONS_SCHEMA`, in an order that depends only on their scopes."""
    table = pl.DataFrame([vars(override) for override in overrides], DECISIONS_SCHEMA)
    return table.sort(DECISIONS_SCHEMA.names())


def get_column_decisions(table: pl.DataFrame) -> dict[str, bool]:
    """Return, for each column that `table` decides as a whole, whether it confirms any leak."""
    decisions = table.filter(pl.col("row").is_null(), pl.col("match").is_null()).sort(IS_RETENTION)
    return dict(decisions.select("column", pl.col("decision").is_in(["accept", "drop"])).rows())


def pack_decisions(table: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the entries of `table` for a document. Those that differ only in `row` are merged.

    >>> table = to_decision_table(Override(row=row, decision="drop") for row in (3, 7))
    >>> pack_decisions(table)
    [{'rows': '3 7', 'decision': 'drop'}]
    >>> list(unpack_decisions(pack_decisions(table)))
    [{'decision': 'drop', 'row': '3'}, {'decision': 'drop', 'row': '7'}]
    """
    keys = DECISIONS_SCHEMA.names()[1:]
    # The rows are one string, because TOML libraries are slow on long arrays.
    groups = table.group_by(*keys, is_rowless=pl.col("row").is_null()).agg(
        row=pl.when(pl.len() == 1).then(pl.col("row").first()),
        rows=pl.when(pl.len() > 1).then(pl.col("row").sort().cast(pl.String).str.join(" ")),
    )
    return [
        {name: value for name, value in entry.items() if value is not None}
        for entry in groups.select("row", "rows", *keys)
        .sort(*keys, "row", "rows")
        .iter_rows(named=True)
    ]


def unpack_decisions(entries: Iterable[Any]) -> Iterator[Any]:
    """Invert `pack_decisions`, up to validation as `Override`."""
    for entry in entries:
        if isinstance(entry, Mapping) and isinstance(rows := entry.get("rows"), str):
            fields = {name: value for name, value in entry.items() if name != "rows"}
            yield from (fields | {"row": row} for row in rows.split())
        else:
            yield entry
