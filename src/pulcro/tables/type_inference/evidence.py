"""The evidence about one column from which a value parser is detected."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import to_strings
from pulcro.tables.type_inference.cells import count_values, is_missing_marker, sample_cells
from pulcro.tables.type_inference.numbers import DecimalSeparator

PREVIEW_SIZE = 200


@dataclass(frozen=True)
class ColumnEvidence:
    """A column's cells and context. The properties are lazy, and listed in order of cost."""

    name: str
    cells: pl.Series  # String, or a numeric dtype from a typed source
    column: Column  # the result of inference without value parsers
    declared_kind: ColumnKind | None = None  # set if the user declared another kind
    decimal: DecimalSeparator | None = None  # from the user, or else from the file
    day_first: bool | None = None  # from the user, or else from the other columns
    # Message templates with {} for the column name. A detector may append to them.
    notices: list[str] = field(default_factory=list)

    @cached_property
    def preview(self) -> pl.Series:
        """A uniform sample of at most `PREVIEW_SIZE` non-null cells, as strings."""
        return to_strings(sample_cells(self.cells, PREVIEW_SIZE))

    @cached_property
    def counts(self) -> pl.DataFrame:
        """Each distinct `cell` of the column, as a string, with its `count`, by descending count.

        Missing-value markers are excluded.
        """
        counts = count_values(self.cells)
        counts = counts.with_columns(cell=to_strings(counts["cell"]))
        return counts.filter(~is_missing_marker(counts["cell"]))


# Returns the column's description with its `parser` set, or None if the notation does not apply.
type Detector = Callable[[ColumnEvidence], Column | None]
