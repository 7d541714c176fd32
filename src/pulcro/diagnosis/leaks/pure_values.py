"""A screen for frequent values, and missing values, that occur with only one class."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
lazy from scipy.special import rel_entr

from pulcro.core.columns import ColumnKind, Task
from pulcro.core.splits import is_temporal
from pulcro.core.table import IntArray, Mask, Table, to_strings
from pulcro.diagnosis.leaks.lookup import MISSING_CODE, cross_tabulate, rank_dense
from pulcro.diagnosis.leaks.suspect import PureValue

_MIN_ROWS = 15
_MIN_ROW_FRACTION = 0.01
_MIN_CLASS_FRACTION = 0.1  # of the class's rows that have the value
_MIN_EVIDENCE_BITS = 24
_MAX_REFERENCE_RATE = 0.85  # of the class elsewhere; above it, many values are pure
_MAX_EXCEPTION_RATIO = 0.03  # rows of other classes, over the number expected by chance


def screen_pure_values(table: Table) -> list[PureValue]:
    """Return a suspect for each set of columns that single out the same rows of one class."""
    partitions = list(_iter_target_partitions(table))
    candidates = [
        suspect
        for name in table.get_feature_names()
        for suspect in _iter_pure_values(table, name, partitions)
    ]
    suspects: list[PureValue] = []
    for candidate in sorted(candidates, key=lambda suspect: -suspect.strength):
        if any(candidate.columns[0] in suspect.columns for suspect in suspects):
            continue
        # Without one of two columns that mark the same rows, the score would not change.
        for index, suspect in enumerate(suspects):
            if (suspect.rows & candidate.rows).sum() >= 0.9 * suspect.rows.sum():
                reason = f'{suspect.reason} "{candidate.columns[0]}" marks the same rows.'
                columns = suspect.columns + candidate.columns
                reason = reason if len(columns) <= 4 else suspect.reason
                suspects[index] = replace(suspect, columns=columns, reason=reason)
                break
        else:
            suspects.append(candidate)
    return suspects


def _iter_target_partitions(table: Table) -> Iterator[tuple[IntArray, list[str]]]:
    """Yield each row's class, and a description of each class: empty for one to skip.

    A numeric target has as classes its most frequent value, and its outer quarters and halves.
    """
    if table.task is not Task.REGRESSION:
        yield table.classes[1], [f'"{name}"' for name in to_strings(table.classes[0])]
        return
    values = table.labels.cast(float).to_numpy()
    unique_values, counts = np.unique(values, return_counts=True)
    mode = unique_values[counts.argmax()]
    yield (values == mode).astype(np.int64), ["", f"{mode:g}"]
    for fraction in (1 / 4, 1 / 2, 3 / 4):
        threshold = np.quantile(values, fraction, method="nearest")
        descriptions = [f"at most {threshold:g}", f"above {threshold:g}"]
        descriptions = [descriptions[0] * (fraction <= 0.5), descriptions[1] * (fraction >= 0.5)]
        yield (values > threshold).astype(np.int64), descriptions


def _iter_pure_values(
    table: Table, name: str, partitions: list[tuple[IntArray, list[str]]]
) -> Iterator[PureValue]:
    kind = table.columns[name].kind
    is_present = table[name].is_not_null().to_numpy()
    codes = is_present.astype(np.int64) if kind is ColumnKind.TEXT else rank_dense(table[name])
    sizes = np.bincount(codes)
    is_frequent = sizes >= max(_MIN_ROWS, _MIN_ROW_FRACTION * len(table))
    # The presence of any value is one more value.
    presence_code = len(sizes)
    for labels, descriptions in partitions if is_frequent.any() else ():
        counts = cross_tabulate(codes, labels, len(descriptions))
        class_sizes = counts.sum(axis=0)
        counts = np.vstack([counts * is_frequent[:, None], counts[1:].sum(axis=0)])
        if kind is ColumnKind.TEXT:
            counts[1:-1] = 0
        totals = counts.sum(axis=1, keepdims=True)
        is_pure = totals - counts <= _MAX_EXCEPTION_RATIO * totals * (1 - class_sizes / len(table))
        is_pure &= counts >= np.maximum(_MIN_ROWS, _MIN_CLASS_FRACTION * class_sizes)
        for code, label in np.argwhere(is_pure & np.array(descriptions, bool)):
            rows = is_present if code == presence_code else codes == code
            is_value = MISSING_CODE < code < presence_code
            is_ordered = is_value and kind is not ColumnKind.CATEGORY
            if rows.all() or _is_one_period(table, rows):
                continue
            reference_masks = _select_adjacent_rows(codes, code) if is_ordered else []
            reference_rate = max(
                ((labels[mask] == label).sum() + 1) / (mask.sum() + 2)
                for mask in reference_masks or [~rows]
            )
            hit_count, row_count = counts[code, label], totals[code, 0]
            if is_value and reference_rate > _MAX_REFERENCE_RATE:
                continue
            if (
                row_count * _compute_divergence(hit_count / row_count, reference_rate)
                < _MIN_EVIDENCE_BITS
            ):
                continue
            if is_value:
                condition = f'"{to_strings(table[name].filter(rows))[0]}"'
            else:
                condition = "missing" if code == MISSING_CODE else "not missing"
            reason = (
                f'"{name}" is {condition} in {row_count:,} of the {len(table):,} rows checked, and '
                f'"{table.target}" is {descriptions[label]} in '
                f"{'all' if hit_count == row_count else f'{hit_count:,}'} of them, against "
                f"{(labels[~rows] == label).mean():.0%} of the others."
            )
            strength = hit_count / class_sizes[label] * (1 - class_sizes[label] / len(table))
            features = {f"marked by {name}": pl.Series(rows.astype(np.int64))}
            yield PureValue(
                (name,), reason, float(strength), features, rows=rows, class_rows=labels == label
            )


def _is_one_period(table: Table, rows: Mask) -> bool:
    """Return whether `rows` form a few runs in a time series, and so are few observations."""
    return is_temporal(table) and bool(np.count_nonzero(np.diff(rows)) < 0.4 * rows.sum())


def _select_adjacent_rows(codes: IntArray, code: int) -> list[Mask]:
    """Return masks of the rows just below and just above `code`, where a trend would continue."""
    row_count = max(2 * _MIN_ROWS, len(codes) // 40)
    masks = []
    for distances in (code - codes, codes - code):
        is_on_side = (distances > 0) & (codes != MISSING_CODE)
        if is_on_side.sum() >= _MIN_ROWS:
            masks.append(is_on_side & (distances <= np.sort(distances[is_on_side])[:row_count][-1]))
    return masks


def _compute_divergence(rate: float, reference_rate: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli rates, in bits."""
    return float(rel_entr([rate, 1 - rate], [reference_rate, 1 - reference_rate]).sum() / np.log(2))
