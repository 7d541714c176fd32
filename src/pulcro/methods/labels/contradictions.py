import numpy as np
import polars as pl

from pulcro.core.columns import ANY_KIND, Task
from pulcro.core.costs import Cost
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.steps import DistributedMode, DropRows, RelabelRows, RowEdits, RowStep
from pulcro.core.table import FloatArray, Mask, Table


@register_method("labels.contradictions", approach="Contradictions")
class ContradictionResolver(RowStep):
    """Resolve rows that have equal features and different labels (DQF4CT).

    They get the label of the strict majority; without one, all are dropped. Avoid it if a few
    low-cardinality columns make such rows natural.

    >>> from pulcro import steps
    >>> X, y = [[1], [1], [1], [2], [2], [3]], ["a", "a", "b", "a", "b", "b"]
    >>> steps.LabelsContradictions().fit_resample(X, y)[1].tolist()
    ['a', 'a', 'a', 'b']
    """

    accepted_kinds = ANY_KIND
    tasks = frozenset({Task.CLASSIFICATION})
    issue_kind = IssueKind.CONTRADICTION
    cost = Cost(15)
    distributed_mode = DistributedMode.EXACT

    def select_columns(self, train: Table) -> list[str]:
        return train.get_equality_key()

    def propose_edits(self, train: Table) -> RowEdits:
        class_names, classes = train.classes
        group = find_first_duplicate(train, self.columns)
        is_mixed = np.zeros(len(train), np.bool_)
        is_mixed[group[classes != classes[group]]] = True
        rows = np.flatnonzero(is_mixed[group])
        if not len(rows):
            return RowEdits()
        group, row_classes = group[rows], classes[rows]
        _, inverse, counts = np.unique(
            group * len(class_names) + row_classes, return_inverse=True, return_counts=True
        )
        group_sizes, votes = np.bincount(group)[group], counts[inverse]
        is_majority, majority_by_group = 2 * votes > group_sizes, np.full(len(train), -1)
        majority_by_group[group[is_majority]] = row_classes[is_majority]
        majority_classes = majority_by_group[group]

        def explain_rows(mask: Mask) -> tuple[pl.Series, FloatArray]:
            template = "Of {} rows with these same features, only {} had this label."
            vote_counts = pl.DataFrame({"size": group_sizes[mask], "votes": votes[mask]})
            reasons = vote_counts.select(pl.format(template, "size", "votes")).to_series()
            return reasons, 1 - votes[mask] / group_sizes[mask]

        is_tied, is_outvoted = majority_classes < 0, (majority_classes >= 0) & ~is_majority
        return RowEdits(
            drop=DropRows(rows[is_tied], *explain_rows(is_tied)),
            relabel=RelabelRows(
                rows[is_outvoted],
                class_names.gather(majority_classes[is_outvoted]),
                *explain_rows(is_outvoted),
            ),
        )
