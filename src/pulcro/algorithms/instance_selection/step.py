"""A row step that drops rows in stages, each applied to the rows left by the previous one."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.algorithms.instance_selection.labeled_points import LabeledPoints
from pulcro.core.columns import Task
from pulcro.core.steps import DropRows, StratifiedStep
from pulcro.core.table import Mask, Table
from pulcro.neighbors import search

# A function that returns the keep mask, and the reason for a drop.
SelectionStage = tuple[Callable[[LabeledPoints], Mask], str]
NeighborCount = Annotated[int, Field(ge=1, le=100, description="Number of voting neighbors")]


class InstanceSelectionStep(StratifiedStep):
    tasks = frozenset({Task.CLASSIFICATION})
    needs_complete_rows = True

    @abstractmethod
    def list_stages(self) -> list[SelectionStage]: ...

    def make_labeled_points(self, train: Table, is_protected: Mask) -> LabeledPoints:
        return LabeledPoints(
            search.make_points(train, self.columns), train.classes[1], is_protected
        )

    def run_stages(self, train: Table, rows: LabeledPoints) -> DropRows:
        """Return the rows that the stages drop. A stage skips any class that it would empty."""
        stages = self.list_stages()
        drop_stage = np.full(len(rows), -1)
        for stage_index, (select_rows, _) in enumerate(stages):
            remaining = rows.take(drop_stage < 0)
            keep_mask = select_rows(remaining) | remaining.is_protected
            in_lost_class = remaining.find_lost_class_rows(keep_mask)
            is_small_class = np.bincount(remaining.classes, in_lost_class) > 0
            self.report_small_classes(
                train, is_small_class, "would have lost every row, and was left unchanged"
            )
            drop_stage[np.flatnonzero(drop_stage < 0)[~(keep_mask | in_lost_class)]] = stage_index
        dropped_rows = np.flatnonzero(drop_stage >= 0)
        return DropRows(
            dropped_rows,
            pl.Series([reason for _, reason in stages]).gather(drop_stage[dropped_rows]),
        )
