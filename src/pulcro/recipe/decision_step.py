"""The base class for user decisions: a plan step that also constrains every other step."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Annotated, Any, NamedTuple

import polars as pl
from pydantic import BaseModel, Field

from pulcro.core.steps import ColumnStep, DistributedMode, RowStep, Step
from pulcro.core.table import Mask, Table
from pulcro.recipe.fitting import FittedStep


class EditableTables(NamedTuple):
    train: Table
    held_out: Table
    excluded: Table
    cleaned: Table


class DecisionStep[Decision: BaseModel](RowStep):
    """Edits cells and rows at its position in the plan. It is not a registered method."""

    approach = "Review"
    distributed_mode = DistributedMode.UNSUPPORTED

    # Excluded from the step's parameters in a summary. `to_plan_entry` includes them.
    source: Annotated[str, Field(exclude=True)] = ""  # the checksum of the table
    decisions: Annotated[tuple[Decision, ...], Field(exclude=True)] = ()

    def to_plan_entry(self) -> dict[str, Any]:
        decisions = [decision.model_dump(exclude_none=True) for decision in self.decisions]
        return {"method": self.key, "source": self.source, "decisions": decisions}

    def select_columns(self, train: Table) -> list[str]:
        return list(train.columns)

    @abstractmethod
    def list_log_records(self) -> pl.DataFrame:
        """Return one record for each decision. The resulting changes are logged separately."""

    @abstractmethod
    def edit_cells(
        self, tables: EditableTables, rewritten_columns: Collection[str]
    ) -> tuple[EditableTables, list[pl.DataFrame]]:
        """Return the edited tables and their log records. This runs before the row edits.

        The `rewritten_columns` differ in meaning between `tables.train` and `tables.cleaned`.
        """

    @abstractmethod
    def find_editable_rows(self, step: Step, train: Table) -> Mask:
        """Return the rows of `train` that `step` may drop or relabel."""

    @abstractmethod
    def get_column_decisions(self) -> dict[str, bool]:
        """Return, for each column decided as a whole, whether the user confirms any leak in it."""

    @abstractmethod
    def adjust_fitted_step(self, fitted_step: FittedStep) -> FittedStep:
        """Return `fitted_step`, corrected by the decisions that also hold for new rows."""

    def build_replacement(self) -> FittedStep | None:
        """Return a step that runs before the cell edits, and that the recipe stores."""
        return None

    def adjust_log(self, step: ColumnStep[Any], log: pl.DataFrame) -> pl.DataFrame:
        """Return the `log` of `step`, with a decision as the reason for each change it caused."""
        return log

    def restore_locked_cells(self, step: ColumnStep[Any], before: Table, after: Table) -> Table:
        """Undo the changes of `step` to locked cells of the training, test or excluded rows."""
        return after

    def restore_rejected_rows(self, before: Table, after: Table) -> Table:
        """Undo the changes to locked rows of the cleaned table."""
        return after
