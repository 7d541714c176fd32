"""The two interfaces that a method can implement: column step and row step."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, ClassVar, Self
from zlib import crc32

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from pulcro.core.columns import MIXED, ColumnKind, Task
from pulcro.core.costs import SINGLE_PASS_COST, STEP_TIME_BUDGET, Cost, NeighborSearchCost
from pulcro.core.documents import FailFastMixin
from pulcro.core.families import FAMILY_TRAITS, NO_TRAITS, FamilyTraits
from pulcro.core.findings import IssueKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, to_strings
from pulcro.errors import PulcroError
from pulcro.runtime.notices import emit_notice


class DistributedMode(StrEnum):
    """How a method runs on Dask, where no process holds all rows."""

    # on all rows: each independently or, with an `issue_kind`, among its duplicates
    EXACT = "exact"
    SAMPLE = "sample"  # fitted on a sample, and applied to every row
    STRATA = "strata"  # separately in strata that have the table's class proportions
    UNSUPPORTED = "unsupported"


class Step(FailFastMixin, BaseModel):
    """A method with its parameters, each declared once as a field with type, range and help."""

    # The schema is built on first use, since a run needs only a few methods.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    key: ClassVar[str]  # `key` and `approach` are set by `@register_method`
    approach: ClassVar[str]
    accepted_kinds: ClassVar[frozenset[ColumnKind]] = MIXED
    tasks: ClassVar[frozenset[Task]] = frozenset()  # empty if it needs no target
    needs_complete_rows: ClassVar[bool] = False
    needs_columns: ClassVar[bool] = False  # it has no default columns
    # it is not recommended without a knowledge file
    needs_knowledge: ClassVar[bool] = False
    issue_kind: ClassVar[IssueKind | None] = None  # the finding kind of its changes
    cost: ClassVar[Cost] = SINGLE_PASS_COST  # with default parameters
    faster_method: ClassVar[str | None] = None  # suggested if a table is too large
    distributed_mode: ClassVar[DistributedMode] = DistributedMode.STRATA

    columns: Annotated[
        tuple[str, ...], Field(description="Columns to process; by default, all applicable columns")
    ] = ()

    @classmethod
    def get_family(cls) -> str:
        return cls.key.partition(".")[0]

    @property
    def traits(self) -> FamilyTraits:
        return FAMILY_TRAITS.get(self.get_family(), NO_TRAITS)

    @classmethod
    def get_class_name(cls) -> str:
        """Return the name of this step in `pulcro.steps`."""
        return cls.key.title().replace(".", "").replace("_", "")

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        """Return the parameter settings that the search compares, most promising first."""
        return [cls()]

    def make_search_variant(self) -> Self:
        """Return a cheaper approximation of this step, for use in search folds."""
        return self

    def select_columns(self, train: Table) -> list[str]:
        """Return the default columns. The runner uses them if `columns` is empty."""
        if self.needs_columns:
            raise PulcroError(f'{self.key} needs "columns". Name those that it is to act on.')
        return train.get_feature_names(self.accepted_kinds)

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        """Estimate the single-core run time. Override this if a parameter scales the cost."""
        return self.cost.estimate_seconds(row_count, column_count)

    def make_stratum_step(self, stratum_index: int, stratum_count: int) -> Self:
        """Return the step for one Dask stratum. Override this to divide a row count parameter."""
        return self

    def estimate_total_seconds(self, row_count: int, column_count: int) -> float:
        """Estimate the run time, summed over any strata."""
        return self.estimate_seconds(row_count, column_count)

    def estimate_memory(self, train: Table) -> float:
        """Return a lower bound on the extra bytes needed. Override this if the step adds rows."""
        row_count = min(len(train), self.cost.max_rows)
        return 8 * row_count * len(self.columns) if isinstance(self.cost, NeighborSearchCost) else 0


class RandomizedStep(Step):
    """A step that draws random numbers."""

    seed: Annotated[int, Field(ge=0, description="Random seed; by default, that of the run")] = 0

    def make_stratum_step(self, stratum_index: int, stratum_count: int) -> Self:
        return self.model_copy(update={"seed": self.seed + stratum_index})

    def make_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, crc32(self.key.encode())])


class ColumnStep[State](Step):
    """Replaces, adds or removes columns. It is fitted once and can transform any rows.

    The state is any type that pydantic can serialize to JSON and read back.
    """

    distributed_mode = DistributedMode.SAMPLE
    repairs_cells: ClassVar[bool] = False  # it repairs or imputes single cells
    # it changes entire columns, logged as one record each
    rewrites_columns: ClassVar[bool] = False
    # it also runs on the target, separately from the features
    normalizes_target: ClassVar[bool] = False
    depends_on_order: ClassVar[bool] = False  # a row's result depends on adjacent rows
    stores_rows: ClassVar[bool] = False  # its state holds training rows
    reads_labels: ClassVar[bool] = False  # a training row's new cells depend on its label
    # `transform_training` finds its out-of-fold values by row id, in a state that is not saved
    is_cross_fitted: ClassVar[bool] = False

    @property
    def updates_cleaned(self) -> bool:
        """Whether its changes apply to cleaned.csv as well as to the model's tables."""
        return self.repairs_cells

    @abstractmethod
    def fit(self, train: Table) -> State: ...

    @abstractmethod
    def transform(self, state: State, rows: Table, /) -> Table:
        """Transform `rows`, preserving their number and order. `rows` has no target."""

    def transform_training(self, state: State, train: Table, /) -> Table | None:
        """Override this to transform training rows differently. `train` includes the target."""
        return None

    def select_boundary_rows(self, state: State, rows: Table, /) -> IntArray:
        """Return the ascending positions of the rows that later partitions may need.

        Only a step that `depends_on_order` has any.
        """
        return _make_empty_indices()

    def can_follow(self, state: State, boundary_rows: Table, rows: Table, /) -> bool:
        """Return whether `rows` need no earlier rows but `boundary_rows`, and affect none."""
        return not self.depends_on_order

    @abstractmethod
    def explain_change(self, state: State, name: str, rows: Table, /) -> str | pl.Series:
        """Return why column `name` changed: one string, or one for each of the changed `rows`.

        `rows` holds the values before the change. It is empty if the column was added or removed.
        """

    def get_source_columns(self, state: State, /) -> Mapping[str, Sequence[str]]:
        """Return the columns that each new column is computed from. The default is `columns`."""
        return {}

    def classify_change(
        self, state: State, name: str, rows: Table, /
    ) -> IssueKind | pl.Series | None:
        """Return the finding kind of the changes, if any: one value, or one for each row."""
        return self.issue_kind

    def find_unrepaired(self, state: State, table: Table, /) -> Iterator[pl.DataFrame]:
        """Yield findings on the suspicious cells left unchanged in the transformed `table`."""
        return iter(())

    def get_metrics(self, state: State, /) -> Mapping[str, float]:
        """Return the fitted statistics to include in the summary."""
        return {}


class CellStep[State](ColumnStep[State]):
    """A column step that may write estimates into single cells."""

    repairs_cells = True

    model_only: Annotated[
        bool, Field(description="Change the training, test and new rows, but not the cleaned table")
    ] = False

    @property
    def updates_cleaned(self) -> bool:
        return not self.model_only


def _make_empty_indices() -> IntArray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class DropRows:
    """Rows to drop, by position in the step's input table."""

    rows: IntArray = field(default_factory=_make_empty_indices)
    reason: str | pl.Series = ""
    score: FloatArray | None = None  # higher is more suspicious


@dataclass(frozen=True)
class RelabelRows:
    rows: IntArray = field(default_factory=_make_empty_indices)
    labels: pl.Series = field(default_factory=pl.Series)
    reason: str | pl.Series = ""
    score: FloatArray | None = None


@dataclass(frozen=True)
class AddRows:
    """New rows. Each is a copy of its first parent, except for the columns in `values`."""

    # Shape: (new rows, parents per row).
    parents: IntArray = field(default_factory=lambda: _make_empty_indices().reshape(0, 1))
    values: Mapping[str, pl.Series] = field(default_factory=dict)
    reason: str = ""


@dataclass(frozen=True)
class RowEdits:
    drop: DropRows = field(default_factory=DropRows)
    relabel: RelabelRows = field(default_factory=RelabelRows)
    add: AddRows = field(default_factory=AddRows)
    # for the summary, such as outlier bounds
    metrics: Mapping[str, float] = field(default_factory=dict)
    is_conclusive: bool = False  # the method identified the issue, regardless of model scores


class RowStep(Step):
    """Drops, relabels or adds training rows. It never runs on new or held-out rows."""

    @abstractmethod
    def propose_edits(self, train: Table) -> RowEdits: ...

    def report_small_classes(self, train: Table, is_small: Mask, outcome: str) -> None:
        """Emit a notice with `outcome` for each class that is too small for this step."""
        for name in to_strings(train.classes[0].filter(is_small)):
            emit_notice(f'Class "{name}" is too small for {self.key}: it {outcome}.')


class StratifiedStep(RandomizedStep, RowStep):
    """A row step that can run separately in strata that preserve the class proportions."""

    min_stratum_rows: ClassVar[int] = 200  # if `strata` is not set

    strata: Annotated[
        int | None,
        Field(
            ge=1,
            description="Number of strata; by default, the fewest within the time budget",
        ),
    ] = None

    def count_strata(self, row_count: int, column_count: int) -> int:
        if self.strata:
            return max(min(self.strata, row_count // 2), 1)
        stratum_count = 1
        while (
            stratum_count * self.estimate_seconds(row_count / stratum_count, column_count)
            > STEP_TIME_BUDGET
        ):
            next_count = stratum_count + 1 + stratum_count // 4
            if row_count / next_count < self.min_stratum_rows:
                break
            stratum_count = next_count
        return stratum_count

    def estimate_total_seconds(self, row_count: int, column_count: int) -> float:
        stratum_count = self.count_strata(row_count, column_count)
        return stratum_count * self.estimate_seconds(row_count / stratum_count, column_count)

    def estimate_memory(self, train: Table) -> float:
        return super().estimate_memory(train) / self.count_strata(len(train), len(self.columns))
