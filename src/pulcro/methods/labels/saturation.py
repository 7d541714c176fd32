from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from pulcro.algorithms.voting import MIN_TRAINING_ROWS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import DropRows, RowEdits
from pulcro.core.table import FloatArray, Mask, Table, to_strings
from pulcro.methods.labels.contradictions import ContradictionResolver
from pulcro.methods.labels.filters import BoundedStrataStep, LabelFilter, merge_drops
from pulcro.methods.labels.voters import make_imputed_points
from pulcro.neighbors.search import Points
lazy from pulcro.kernels.literals import apply_best_literal

# Default thresholds, by the row count of the smaller side of each one-vs-rest problem.
CLASS_SIZE_LIMITS, THRESHOLDS = (50, 100, 200), (1.5, 1.0, 0.75, 0.5)


@register_method("labels.saturation", approach="Threshold")
class SaturationFilter(BoundedStrataStep, LabelFilter):
    """Drop rows that complicate the simplest consistent rule (Gamberger, Lavrač & Grošelj 1999).

    This saturation filter finds a few tests, such as "age > 40", that separate each class from the
    rest. It drops a row if some tests are needed for that row alone. Tables of over 500 rows are
    processed in strata. Avoid it if classes overlap or are numerous.

    >>> import numpy as np
    >>> from pulcro import steps
    >>> X, y = np.arange(20.0)[:, None], np.array(list("aaaabaaaaabbbbbbbbbb"))
    >>> "".join(steps.LabelsSaturation().fit_resample(X, y)[1])
    'aaaaaaaaabbbbbbbbbb'
    """

    cost = Cost(0.2, row_exponent=3, column_exponent=0.4)
    faster_method = "labels.cvcf"
    max_stratum_rows = 500

    threshold: Annotated[
        float | None,
        Field(
            gt=0, description="Maximum extra tests per row; by default 1.5 to 0.5, by class size"
        ),
    ] = None

    def propose_edits(self, train: Table) -> RowEdits:
        class_names, labels = train.classes
        is_large_class = np.bincount(labels) > MIN_TRAINING_ROWS
        self.report_skipped_classes(train, ~is_large_class)
        rows = np.flatnonzero(is_large_class[labels])
        if is_large_class.sum() < 2:
            return RowEdits()
        contradictions = ContradictionResolver(columns=self.columns).propose_edits(train.take(rows))
        drops = [
            DropRows(rows[edit.rows], edit.reason, edit.score)
            for edit in (contradictions.drop, contradictions.relabel)
        ]
        rows = np.setdiff1d(rows, merge_drops(drops).rows)
        points = make_imputed_points(train, self.columns, scale=False).take(rows)
        classes = np.unique(labels[rows])
        for label in classes if len(classes) > 2 else classes[1:]:
            weights_by_row = dict(_find_complex_rows(points, labels[rows] == label, self.threshold))
            rule = (
                f'The simplest rule separating "{to_strings(class_names)[int(label)]}" from the '
                "rest"
            )
            reasons = [
                f"{rule} needs about {w:.1f} more tests for this row."
                for w in weights_by_row.values()
            ]
            weights = np.array(list(weights_by_row.values()))
            drops.append(
                DropRows(rows[list(weights_by_row)], pl.Series(reasons), weights / (1 + weights))
            )
        return RowEdits(drop=merge_drops(drops))


def _find_complex_rows(
    points: Points, is_positive: Mask, threshold: float | None
) -> Iterator[tuple[int, float]]:
    """Yield the index and weight of each row to drop, in order of removal."""
    if threshold is None:
        threshold = THRESHOLDS[
            np.searchsorted(CLASS_SIZE_LIMITS, min(is_positive.sum(), (~is_positive).sum()))
        ]
    numeric_count = points.numbers.shape[1]
    cut_counts = [_count_cuts_below(column, is_positive) for column in points.numbers.T]
    codes = np.array([*cut_counts, *points.codes.T], np.int32)
    positive_rows, negative_rows = (
        np.flatnonzero(side_mask).astype(np.uint32) for side_mask in (is_positive, ~is_positive)
    )
    # literals that cover each pair
    literal_counts = np.zeros((len(positive_rows), len(negative_rows)), np.int32)
    for index, column in enumerate(codes):
        differences = np.abs(column[positive_rows, None] - column[negative_rows])
        literal_counts += differences if index < numeric_count else 2 * (differences > 0)
    pair_order = np.argsort(literal_counts, axis=None, kind="stable")[np.sum(literal_counts == 0) :]
    positive_indices, negative_indices = np.divmod(pair_order, len(negative_rows))
    pairs: list[Any] = [
        positive_rows[positive_indices],
        negative_rows[negative_indices],
        1 / literal_counts.ravel()[pair_order],
    ]
    is_remaining, buffer = np.ones(len(is_positive), np.bool_), np.empty(len(is_positive) + 1)
    while open_count := len(pairs[0]):
        selected_literals, (first, second, weight) = [], (array.copy() for array in pairs)
        while open_count:
            selected_literals.append(np.empty_like(is_remaining))
            open_pairs = first[:open_count], second[:open_count], weight[:open_count]
            open_count = apply_best_literal(
                codes, numeric_count, *open_pairs, buffer, selected_literals[-1]
            )
        weights = _compute_row_weights(
            np.array(selected_literals), is_positive & is_remaining, ~is_positive & is_remaining
        ).round(9)
        row = int(weights.argmax())
        if weights[row] <= threshold:
            return
        yield row, float(weights[row])
        is_remaining[row] = False
        keep_mask = pairs[0 if is_positive[row] else 1] != row
        pairs = [array[keep_mask] for array in pairs]


def _count_cuts_below(column: FloatArray, is_positive: Mask) -> NDArray[np.int64]:
    """Count the cuts below each value. Adjacent values all on one side have no cut between."""
    inverse = np.unique(column, return_inverse=True)[1]
    positive_fraction = np.bincount(inverse, is_positive) / np.bincount(inverse)
    is_cut = (positive_fraction[1:] != positive_fraction[:-1]) | (positive_fraction[1:] % 1 > 0)
    return np.asarray(np.append(0, np.cumsum(is_cut))[inverse])


def _compute_row_weights(literal_values: Mask, is_positive: Mask, is_negative: Mask) -> FloatArray:
    """Weight the rows: each required literal gives 1 to each side of the pairs only it covers."""
    true_on_positive = literal_values[:, is_positive].astype(np.float32)
    false_on_negative = (~literal_values[:, is_negative]).astype(np.float32)
    cover_counts = true_on_positive.T @ false_on_negative
    while True:
        covered_once = (cover_counts == 1).astype(np.float32)
        positive_dependents = true_on_positive * (false_on_negative @ covered_once.T) > 0
        if (is_required := positive_dependents.any(axis=1)).all():
            break
        redundant_index = is_required.argmin()
        cover_counts -= np.outer(
            true_on_positive[redundant_index], false_on_negative[redundant_index]
        )
        true_on_positive, false_on_negative = (
            np.delete(true_on_positive, redundant_index, axis=0),
            np.delete(false_on_negative, redundant_index, axis=0),
        )
    weights = np.zeros(len(is_positive))
    for side_mask, dependent_rows in (
        (is_positive, positive_dependents),
        (is_negative, false_on_negative * (true_on_positive @ covered_once) > 0),
    ):
        weights[side_mask] = (dependent_rows / dependent_rows.sum(axis=1, keepdims=True)).sum(
            axis=0
        )
    return weights
