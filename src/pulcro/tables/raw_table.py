"""Raw cells before type inference, and the options with which they were read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from pulcro.core.documents import FailFastMixin
from pulcro.core.stored_names import stored_as
from pulcro.tables.join_plan import JoinPlan

CellEdit = Callable[[pl.Series], pl.Series]  # must be elementwise


class ColumnAdjustment(FailFastMixin, BaseModel):
    """A conversion that makes a column of some files consistent with the other files."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True)

    column: str
    file: str = "*"  # a glob pattern
    name: str | None = None  # the column's name in those files
    unit: str | None = None
    factor: float = 1
    offset: float = 0
    decimal: Literal[".", ","] = "."
    # numeric codes for missing values, which are not converted
    missing_markers: Annotated[tuple[float, ...], stored_as("spared")] = ()
    codes: dict[str, str] = {}


class MergeOptions(FailFastMixin, BaseModel):
    """Options for merging several files into one table."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True)

    key: tuple[str, ...] = ()  # the join key; if empty, the files are concatenated
    decimal: Literal[".", ","] | None = None  # set by the user for all files
    day_first: bool | None = None
    # whether a knowledge file supplied the following fields
    has_knowledge: Annotated[bool, stored_as("informed")] = False
    names: dict[str, tuple[str, ...]] = {}  # the aliases of each column
    synonyms: dict[str, dict[str, str]] = {}
    adjustments: tuple[ColumnAdjustment, ...] = ()
    # None if the first table is the entity table, and each other has one row for each key.
    join_plan: JoinPlan | None = Field(default=None, exclude_if=lambda plan: plan is None)
    # The requested target and time columns, from which `join_plan` is derived. Never saved.
    target: str | None = Field(default=None, exclude=True)
    time: str | None = Field(default=None, exclude=True)


class ReadOptions(FailFastMixin, BaseModel):
    """Options for parsing a file into cells. None means auto-detect."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip: int | None = None  # lines above the header
    second_header: bool | None = None  # whether a row of units or names follows the header
    sheet: str | None = None
    merging: MergeOptions = MergeOptions()
    # In an SPSS, Stata or SAS file, whether each column with value labels was read as its labels.
    value_labels: dict[str, bool] = Field(default={}, exclude_if=lambda choices: not choices)
    # Set when a recipe is applied, and never saved: reading fails if a possible row is skipped.
    keep_rows: bool = Field(default=False, exclude=True)


@dataclass(frozen=True)
class SkippedLine:
    """An input line that did not become a row."""

    file: str
    line: int  # 1-based
    text: str
    reason: str


@dataclass(frozen=True)
class RawTable:
    """The cells of a file or frame before type inference, with metadata from reading it."""

    # Maps unique, nonblank names to unnamed series of equal length. Text formats give String, with
    # null for an empty cell; typed formats and frames keep their dtypes.
    cells: dict[str, pl.Series]
    read_options: ReadOptions = field(default_factory=ReadOptions)  # the options that were used
    file_row_counts: dict[str, int] = field(default_factory=dict)  # by file name
    skipped_lines: tuple[SkippedLine, ...] = ()
    categorical_names: frozenset[str] = frozenset()  # declared as categorical by the format
    target: str | None = None  # the target, if the format names one
    # The remaining fields record how several tables were merged.
    # the name of a renamed column in its file
    original_names: dict[str, str] = field(default_factory=dict)
    passthrough_names: tuple[str, ...] = ()  # added columns that are not features
    # column name and description of each harmonization
    rewrites: tuple[tuple[str, str], ...] = ()
    # the same as functions, for further rows of the file
    edits: tuple[tuple[str, CellEdit], ...] = ()
    findings: tuple[pl.DataFrame, ...] = ()
    rollup_names: tuple[str, ...] = ()  # the columns that aggregate a detail table

    @property
    def row_count(self) -> int:
        return len(next(iter(self.cells.values()), ()))

    @property
    def rows_to_parse(self) -> int:
        """The row count for estimating parsing work: 0 if all columns are Float64 or Int64."""
        is_numeric = all(column.dtype in (pl.Float64, pl.Int64) for column in self.cells.values())
        return 0 if is_numeric else self.row_count
