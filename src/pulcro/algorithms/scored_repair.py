"""Repairs that give each change a probability, so that a threshold decides which are applied."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.diff import find_changed_cells, restore_cells
from pulcro.core.findings import FINDINGS_SCHEMA, FindingStatus, make_records
from pulcro.core.steps import CellStep
from pulcro.core.table import FloatArray, IntArray, Table

DECISIVE_SCORE = 1.0  # the score of a change that is lossless, declared or certain


class ThresholdedRepair[State](CellStep[State]):
    """Applies the changes whose score reaches `accept_above`, and suggests the others."""

    # Parameters that leave to another of the default repairs what that one does better.
    pipeline_defaults: ClassVar[Mapping[str, object]] = {}

    accept_above: Annotated[
        float | None,
        Field(
            gt=0,
            le=1,
            description="Apply the changes with at least this probability, and suggest the others. "
            "1 applies only decisive ones; by default, all that it finds are applied",
        ),
    ] = None


class ScoredRepair[State](ThresholdedRepair[State]):
    """A thresholded repair whose subclasses only propose and score changes."""

    @abstractmethod
    def propose_changes(self, state: State, rows: Table, /) -> Table:
        """Return `rows` with every proposed change made."""

    @abstractmethod
    def score_changes(
        self, state: State, name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        """Return the probability that each of `values` is correct for column `name` of `rows`.

        A change with a score of 0 is not even suggested.
        """

    def transform(self, state: State, rows: Table, /) -> Table:
        return self.filter_changes(state, rows, self.propose_changes(state, rows))

    def filter_changes(self, state: State, rows: Table, proposed: Table) -> Table:
        """Return `proposed` without the changes that score below `accept_above`."""
        if self.accept_above is None:
            return proposed
        for name, positions, scores in list(self._iterate_changes(state, rows, proposed)):
            is_rejected = scores < self.accept_above
            if is_rejected.all():
                proposed = proposed.concat_columns(rows.select([name]))
            else:
                proposed = restore_cells(rows, proposed, name, positions[is_rejected])
        return proposed

    def find_unrepaired(self, state: State, table: Table, /) -> Iterator[pl.DataFrame]:
        if self.accept_above is not None:
            yield from self.list_suggestions(state, table, self.propose_changes(state, table))

    def list_suggestions(
        self, state: State, table: Table, proposed: Table
    ) -> Iterator[pl.DataFrame]:
        """Yield one finding for each cell in which `proposed` differs from `table`."""
        for name, positions, scores in self._iterate_changes(state, table, proposed):
            if not len(positions := positions[scores > 0]):
                continue
            rows = table.take_lazily(positions)
            yield make_records(
                FINDINGS_SCHEMA,
                row=rows.ids,
                column=name,
                kind=self.classify_change(state, name, rows),
                score=scores[scores > 0],
                value=rows.get_strings(name),
                suggestion=proposed.take_lazily(positions).get_strings(name),
                reason=self.explain_change(state, name, rows),
                status=FindingStatus.SUGGESTED.value,
            )

    def _iterate_changes(
        self, state: State, rows: Table, proposed: Table
    ) -> Iterator[tuple[str, IntArray, FloatArray]]:
        for name, positions in find_changed_cells(rows, proposed):
            values = proposed[name].gather(positions)
            scores = self.score_changes(state, name, rows.take_lazily(positions), values)
            # Rounded here, so that a threshold selects exactly the scores that are shown.
            yield name, positions, np.round(scores, 2)
