from typing import Self

import numpy as np

from pulcro.core.columns import ANY_KIND, Role
from pulcro.core.costs import Cost
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.steps import DistributedMode, DropRows, RowEdits, RowStep
from pulcro.core.table import Table
from pulcro.methods.duplicates.coincidence import are_duplicates_coincidental


@register_method("duplicates.exact", approach="DuplicateRemoval")
class ExactDuplicates(RowStep):
    """Remove exact duplicate rows, keeping the first (DQF4CT).

    Rows with different identifiers are different records, and rows added by oversampling are kept.
    Avoid it where a few low-cardinality columns make equal rows natural: their count is then
    information.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [31, 31, 31], "town": ["Faro", "Faro", "Faro"]})
    >>> steps.DuplicatesExact().fit_resample(X, pl.Series(["yes", "yes", "no"]))[1].to_list()
    ['yes', 'no']
    """

    cost = Cost(5)
    distributed_mode = DistributedMode.EXACT
    accepted_kinds = ANY_KIND
    issue_kind = IssueKind.DUPLICATE

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [] if are_duplicates_coincidental(train) else [cls()]

    def select_columns(self, train: Table) -> list[str]:
        return train.get_duplicate_key()

    def propose_edits(self, train: Table) -> RowEdits:
        first_indices = find_first_duplicate(
            train, [*self.columns, *train.get_columns_by_role(Role.TARGET)]
        )
        rows = np.flatnonzero((first_indices != np.arange(len(train))) & ~train.is_added)
        reason = "It repeats row " + train.format_row_names(first_indices[rows]) + "."
        return RowEdits(drop=DropRows(rows, reason))
