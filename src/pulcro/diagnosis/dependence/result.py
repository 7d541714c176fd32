"""The result type of dependence detection."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from pulcro.core.columns import Role
from pulcro.core.splits import combine_keys
from pulcro.core.table import Table, to_strings


@dataclass(frozen=True)
class Dependence:
    """The column to split on, with its role and the reason."""

    role: Role  # GROUP or TIME
    column: str
    reason: str
    group_pattern: str | None = None  # set if a part of the column's text names the group
    # Set if features, starting with `column`, name the group together. They stay features.
    key_columns: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.key_columns or (self.column,)

    def extract_keys(self, cells: Mapping[str, pl.Series]) -> pl.Series:
        """Return each row's entity, from the `cells` of a typed or raw table."""
        if self.group_pattern:
            return to_strings(cells[self.column]).str.extract(self.group_pattern)
        return combine_keys([cells[name] for name in self.columns])

    def mark_column(self, table: Table) -> Table:
        """Return `table` with the column metadata that makes splits follow this dependence."""
        if self.group_pattern:
            return table.with_column(self.column, group_pattern=self.group_pattern)
        for name in self.key_columns:
            table = table.with_column(name, is_group_key=True)
        return table if self.key_columns else table.with_column(self.column, role=self.role)


def describe_entities(subject: str, keys: pl.Series, evidence: str) -> str:
    """Return the reason to split on `keys`. `subject` names them, and ends with its verb."""
    entity_count = keys.drop_nulls().n_unique()
    return (
        f"{subject} {entity_count:,} people or things with {keys.count() / entity_count:.1f} rows "
        f"each on average, and {evidence}. A model tested on ones that it has already seen would "
        "look better than it is."
    )
