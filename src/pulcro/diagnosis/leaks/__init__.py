"""Detection of target leakage: features that would be unavailable at prediction time."""

from dataclasses import replace

import numpy as np

from pulcro.core.columns import MIXED, Task
from pulcro.core.table import IntArray, Table
from pulcro.diagnosis.identifiers import sample_row_indices
from pulcro.diagnosis.leaks.categorical_target import find_class_leaks
from pulcro.diagnosis.leaks.formulas import find_formula_leaks
from pulcro.diagnosis.leaks.leak import MAX_ORDINAL_VALUES, Leak
from pulcro.diagnosis.leaks.numeric_target import find_numeric_leaks

__all__ = ["Leak", "find_leaks", "sample_labeled_rows"]

_SAMPLE_SIZE = 4_000
_MIN_ROWS = 10


def find_leaks(train: Table) -> list[Leak]:
    """Return the leaks among the features of `train`, strongest first, each column at most once."""
    if train.target is None or train.labels.count() < _MIN_ROWS:
        return []
    sample = train.select([*train.get_feature_names(), train.target]).take(
        sample_labeled_rows(train, _SAMPLE_SIZE)
    )
    if sample.labels.n_unique() < 2:
        return []
    # overflows and undefined logarithms count as missing
    with np.errstate(all="ignore"):
        single_column_leaks = _find_single_column_leaks(sample)
        copies = [leak.columns[0] for leak in single_column_leaks if leak.certain]
        candidates = [*find_formula_leaks(sample.drop_columns(copies)), *single_column_leaks]
    remaining_features = {
        name for name in sample.get_feature_names(MIXED) if sample[name].drop_nulls().n_unique() > 1
    }
    reported_columns: set[str] = set()
    leaks = []
    for leak in sorted(candidates, key=_get_sort_key):
        if not reported_columns.isdisjoint(leak.columns):
            continue
        reported_columns.update(leak.columns)
        if leak.certain and remaining_features <= set(leak.columns):
            caveat = " Nothing else is left to learn from, so this may be by design."
            leak = replace(leak, certain=False, reason=leak.reason + caveat)
        elif leak.certain:
            remaining_features -= set(leak.columns)
        leaks.append(leak)
    return sorted(leaks, key=_get_sort_key)


def _find_single_column_leaks(table: Table) -> list[Leak]:
    if table.task is not Task.REGRESSION:
        return find_class_leaks(table)
    # An ordinal target, such as a rating from 1 to 5, can be relabeled like a class.
    copies = find_class_leaks(table) if table.labels.n_unique() <= MAX_ORDINAL_VALUES else []
    return [leak for leak in copies if leak.certain] + find_numeric_leaks(table)


def _get_sort_key(leak: Leak) -> tuple[bool, float]:
    return not leak.certain, -leak.score


def sample_labeled_rows(train: Table, max_rows: int) -> IntArray:
    """Return a sample of the labeled rows, with additional rows of rare classes."""
    labeled_rows = np.flatnonzero(train.labels.is_not_null().to_numpy())
    rows = labeled_rows[sample_row_indices(len(labeled_rows), max_rows)]
    if train.task is Task.REGRESSION or len(labeled_rows) == len(rows):
        return rows
    classes, codes = train.classes
    rows_per_class = min(50, max_rows // len(classes))
    rare_classes = np.flatnonzero(
        np.bincount(codes[rows], minlength=len(classes)) < rows_per_class / 2
    )
    rows_by_class = (np.flatnonzero(codes == code) for code in rare_classes)
    extra_rows = [group[sample_row_indices(len(group), rows_per_class)] for group in rows_by_class]
    return np.unique(np.concatenate([rows, *extra_rows]))
