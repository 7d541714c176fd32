from math import comb, log2
from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.columns import ANY_KIND, Role
from pulcro.core.costs import NeighborSearchCost
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.steps import DistributedMode, DropRows, RowEdits, RowStep
from pulcro.core.table import IntArray, Table
from pulcro.methods.duplicates.matching import (
    MAX_GROUP_SIZE,
    PairSimilarity,
    RankedColumn,
    find_blocked_pairs,
    find_close_pairs,
    label_components,
)

_EXACT_MATCH_ROLES = (Role.TARGET, Role.TIME, Role.GROUP, Role.IDENTIFIER)
# If this fraction of the rows match another in all but the same one column, they are repeated
# measurements.
_REPEATED_MEASURE_FRACTION = 0.25


@register_method("duplicates.near", approach="NearDuplicates")
class NearDuplicates(RowStep):
    """Remove near-duplicate rows, keeping the most complete one (ours).

    Rows match if they differ in few cells or by tiny amounts, have the same label, and agree on
    values too rare for chance. Avoid it for repeated measurements of one subject.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants()
    >>> X, y = X.vstack(X[:2]), y.append(y[:2])
    >>> X[0, "soil"] = None  # its copy is complete, so the copy stays
    >>> X[201, "pot"] += 0.001
    >>> kept = steps.DuplicatesNear().fit_resample(X, y)[0]
    >>> len(kept), kept["soil"].null_count()
    (200, 0)
    """

    accepted_kinds = ANY_KIND
    issue_kind = IssueKind.DUPLICATE
    cost = NeighborSearchCost(2)
    distributed_mode = DistributedMode.UNSUPPORTED
    faster_method = "duplicates.exact"

    differing: Annotated[
        int, Field(ge=0, le=3, description="Cells in which two rows of one record may conflict")
    ] = 1
    tolerance: Annotated[
        float,
        Field(
            ge=0, lt=1, description="Rows also match within this fraction of the typical distance"
        ),
    ] = 0.02
    chance: Annotated[
        float,
        Field(gt=0, le=1, description="Maximum probability that a row matches another by chance"),
    ] = 0.001

    def propose_edits(self, train: Table) -> RowEdits:
        # oversampled rows resemble their parents by design
        rows = train.take(~train.is_added)
        if len(rows) < 2:
            return RowEdits()
        exact_match_names = [
            name for role in _EXACT_MATCH_ROLES for name in rows.get_columns_by_role(role)
        ]
        block_ids = find_first_duplicate(rows, exact_match_names)
        first_indices = find_first_duplicate(rows, [*self.columns, *exact_match_names])
        retained_indices = _select_retained_rows(
            self._find_matches(rows, block_ids, first_indices),
            first_indices,
            rows.count_missing(self.columns),
        )
        dropped_indices = np.flatnonzero(retained_indices != np.arange(len(rows)))
        reason = (
            "It nearly repeats row "
            + rows.format_row_names(retained_indices[dropped_indices])
            + ", which is kept."
        )
        return RowEdits(drop=DropRows(np.flatnonzero(~train.is_added)[dropped_indices], reason))

    def _find_matches(self, table: Table, block_ids: IntArray, first_indices: IntArray) -> IntArray:
        """Return the pairs of rows that are one record. Their `block_ids` must be equal."""
        names, is_first = list(self.columns), first_indices == np.arange(len(table))
        unique_indices, copy_indices = np.flatnonzero(is_first), np.flatnonzero(~is_first)
        columns = [RankedColumn.from_table(table, name) for name in names]
        blocked_pairs = np.hstack(
            [
                find_blocked_pairs(columns, unique_indices),
                np.stack([first_indices[copy_indices], copy_indices]),
            ]
        )
        close_pairs = find_close_pairs(table, names, unique_indices, self.tolerance)
        close_pairs = close_pairs[:, block_ids[close_pairs[0]] == block_ids[close_pairs[1]]]
        is_rare = PairSimilarity.from_pairs(columns, close_pairs).close_bits >= log2(
            len(table) / self.chance
        )
        return np.hstack(
            [
                self._filter_matching_pairs(blocked_pairs, columns, block_ids, unique_indices),
                close_pairs[:, is_rare],
            ]
        )

    def _filter_matching_pairs(
        self,
        pairs: IntArray,
        columns: list[RankedColumn],
        block_ids: IntArray,
        unique_indices: IntArray,
    ) -> IntArray:
        """Return the `pairs` that conflict in few cells, and agree in the rest beyond chance."""
        row_count, similarity = len(block_ids), PairSimilarity.from_pairs(columns, pairs)
        is_match = (similarity.conflict_counts <= self.differing) & (
            block_ids[pairs[0]] == block_ids[pairs[1]]
        )
        for column in np.unique(
            similarity.last_conflict[is_match & (similarity.conflict_counts > 0)]
        ):
            conflicts_in_column = is_match & (similarity.last_conflict == column)
            if len(np.unique(pairs[:, conflicts_in_column])) > max(
                _REPEATED_MEASURE_FRACTION * len(unique_indices), 2 * MAX_GROUP_SIZE
            ):
                is_match &= ~conflicts_in_column
        groups = label_components(pairs[:, is_match], row_count)
        is_match &= np.bincount(groups[unique_indices])[groups[pairs[0]]] <= MAX_GROUP_SIZE
        # Correlated columns agree together, which overstates their evidence. So a match must also
        # score higher than the most similar row outside its group.
        best_outside_bits = np.zeros(row_count)
        is_cross_group = groups[pairs[0]] != groups[pairs[1]]
        for side in pairs[:, is_cross_group]:
            np.maximum.at(best_outside_bits, groups[side], similarity.equal_bits[is_cross_group])
        # Correct for multiple comparisons: each row, and each choice of conflicting columns.
        trial_bits = np.array(
            [log2(row_count * comb(len(columns), n)) for n in range(len(columns) + 1)]
        )
        baseline_bits = np.maximum(
            best_outside_bits[groups[pairs[0]]], trial_bits[similarity.conflict_counts]
        )
        return pairs[:, is_match & (similarity.equal_bits >= baseline_bits - log2(self.chance))]


def _select_retained_rows(
    pairs: IntArray, first_indices: IntArray, missing_counts: IntArray
) -> IntArray:
    """Return, for each row, the row retained for it: the most complete match, then the first.

    A row is dropped only for a row that it matches directly, so matching is not transitive. `pairs`
    contains only the first of equal rows, or pairs it with a copy, which follows it.
    """
    rank = missing_counts * len(missing_counts) + np.arange(len(missing_counts))
    preferred_rows, other_rows = np.where(rank[pairs[0]] < rank[pairs[1]], pairs, pairs[::-1])
    order = np.argsort(rank[preferred_rows], kind="stable")
    replacements: dict[int, int] = {}
    for retained_row, row in zip(
        preferred_rows[order].tolist(), other_rows[order].tolist(), strict=True
    ):
        if retained_row not in replacements:
            replacements.setdefault(row, retained_row)
    retained_indices = np.arange(len(missing_counts))
    retained_indices[list(replacements)] = list(replacements.values())
    return np.where(
        retained_indices[first_indices] != first_indices,
        retained_indices[first_indices],
        retained_indices,
    )
