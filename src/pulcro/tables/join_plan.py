"""How the training tables were joined. A recipe stores it, to join new tables in the same way."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from pulcro.core.columns import Column
from pulcro.core.documents import FailFastMixin

type AggregateFunction = Literal[
    "count",
    "distinct",
    "sum",
    "mean",
    "min",
    "max",
    "first",
    "latest",
    "since_first",
    "since_latest",
]


class _StoredModel(FailFastMixin, BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ColumnFormat(_StoredModel):
    """How to parse one column of a joined table."""

    name: str
    column: Column
    sentinels: tuple[float, ...] = ()


class Aggregate(_StoredModel):
    name: str  # of the added column
    function: AggregateFunction
    column: str | None = None  # None for the rows themselves
    value: str | None = None  # the category whose rows "count" counts


class Cutoff(_StoredModel):
    """Restricts an entity row to the detail rows that are not later than it."""

    entity_time: ColumnFormat
    # Only the entities have a time of day, so a detail row may be as late as the end of its day.
    is_end_of_day: bool = False


class Rollup(_StoredModel):
    """The aggregation of a detail table to one value of each aggregate for each entity row."""

    key: tuple[tuple[ColumnFormat, ColumnFormat], ...]  # in the entity and the detail table
    is_exact_key: bool = False  # some entities' keys differ only in case, spacing or leading zeros
    columns: tuple[ColumnFormat, ...] = ()  # the aggregated columns
    time: ColumnFormat | None = None  # orders the detail rows
    cutoff: Cutoff | None = None
    aggregates: tuple[Aggregate, ...]

    @model_validator(mode="after")
    def check_references(self) -> Self:
        names = {None, *(item.name for item in self.columns)}
        if not self.key or any(aggregate.column not in names for aggregate in self.aggregates):
            raise ValueError("a rollup lacks its key or an aggregated column")
        if self.cutoff and not self.time:
            raise ValueError("a rollup has a cutoff and no time column")
        return self


class JoinPlan(_StoredModel):
    # The columns of each table in input order, except the target. They identify new files.
    table_columns: tuple[tuple[str, ...], ...]
    entity_index: int  # the table whose rows the result has
    rollups: dict[int, Rollup] = {}  # by table index. The other tables are lookups
