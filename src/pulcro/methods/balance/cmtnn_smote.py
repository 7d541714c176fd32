from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pulcro.algorithms.cmtnn import CombineRule, collect_network_votes, explain_votes
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import AddRows, DropRows, RowEdits
from pulcro.core.table import Mask, Table
from pulcro.methods.balance.base import OverSampler
from pulcro.methods.balance.smote import Smote


@register_method("balance.cmtnn_smote", approach="HybridSampling")
class CmtnnSmote(OverSampler):
    """Combine SMOTE with complementary neural network cleaning (after Jeatrakul et al. 2010).

    This is a reconstruction of the published method. Either the majority classes are cleaned and
    SMOTE then reaches `ratio`, or SMOTE runs first and all classes are cleaned, which makes the
    ratio approximate. Avoid it if you need calibrated probabilities.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)
    >>> X, y = steps.BalanceCmtnnSmote(order="clean_first").fit_resample(X, y)
    >>> (y == "tall").mean()
    0.5
    """

    needs_complete_rows = True
    cost = Cost(9000, row_exponent=0.75, column_exponent=0.5)
    faster_method = "balance.random_over"

    order: Annotated[
        Literal["smote_first", "clean_first"],
        Field(description="Clean all classes after SMOTE, or only majority classes before it"),
    ] = "smote_first"
    combine: CombineRule = "intersection"
    k: Annotated[int, Field(ge=1, le=1000, description="Same-class neighbors for SMOTE")] = 5

    def propose_edits(self, train: Table) -> RowEdits:
        smote = Smote(columns=self.columns, seed=self.seed, ratio=self.ratio, k=self.k)
        if self.order == "clean_first":
            class_sizes = np.bincount(train.classes[1])
            is_large_class = class_sizes >= round(self.ratio * class_sizes.max())
            drop = self._find_misclassified(train, len(train), is_large_class)
            remaining_rows = np.delete(np.arange(len(train)), drop.rows)
            add = smote.propose_edits(train.take(remaining_rows)).add
            return RowEdits(drop=drop, add=replace(add, parents=remaining_rows[add.parents]))
        add = smote.propose_edits(train).add
        augmented = train.concat_rows(train.take(add.parents[:, 0]).with_values(add.values))
        drop = self._find_misclassified(
            augmented, len(train), np.ones(len(train.classes[0]), np.bool_)
        )
        original_count = int(np.searchsorted(drop.rows, len(train)))
        valid_synthetic = np.delete(
            np.arange(len(add.parents)), drop.rows[original_count:] - len(train)
        )
        values = {name: column.gather(valid_synthetic) for name, column in add.values.items()}
        assert drop.score is not None
        return RowEdits(
            drop=DropRows(
                drop.rows[:original_count],
                drop.reason[:original_count],
                drop.score[:original_count],
            ),
            add=AddRows(add.parents[valid_synthetic], values, add.reason),
        )

    def _find_misclassified(self, table: Table, original_count: int, class_mask: Mask) -> DropRows:
        """Return the rows to drop from the classes in `class_mask`.

        Each class keeps at least one row among the first `original_count` rows of `table`.
        """
        class_names, labels = table.classes
        vote = collect_network_votes(table, self.columns, self.make_rng()).apply_rule(self.combine)
        remaining_labels = np.delete(labels[:original_count], vote.rows[vote.rows < original_count])
        would_be_empty = class_mask & (
            np.bincount(remaining_labels, minlength=len(class_names)) == 0
        )
        self.report_small_classes(
            table, would_be_empty, "would have lost every row, and was not cleaned"
        )
        is_droppable = (class_mask & ~would_be_empty)[labels[vote.rows]]
        return DropRows(
            vote.rows[is_droppable],
            explain_votes(vote, class_names).filter(is_droppable),
            vote.score[is_droppable],
        )
