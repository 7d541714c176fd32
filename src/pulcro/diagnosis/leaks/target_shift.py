"""A screen for a target that shifts with the row order, or in the latest period."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role, Task
from pulcro.core.table import FloatArray, IntArray, Table, to_strings
from pulcro.diagnosis.association import compute_group_means, encode_target
from pulcro.diagnosis.column_names import split_words
from pulcro.diagnosis.dependence.time_order import find_time_columns
from pulcro.diagnosis.leaks.lookup import rank_dense
from pulcro.diagnosis.leaks.suspect import TargetShift, describe_target

_BLOCK_COUNT = 20
_MAX_LATEST_FRACTION = 0.37
_MIN_ROWS = 60
_MIN_Z_SCORE = 5.5  # between rows
_MIN_T_SCORE = 4.5  # between blocks, which differ without any shift if rows are autocorrelated
_MIN_EFFECT_SIZE = 0.5  # in standard deviations of the target


def screen_target_shifts(table: Table) -> list[TargetShift]:
    """Return the shifts along each time column, and then along the rows."""
    if len(table) < _MIN_ROWS:
        return []
    suspects = (_find_shift(table, name) for name in [*_iter_period_columns(table), None])
    return [suspect for suspect in suspects if suspect]


def _iter_period_columns(table: Table) -> Iterator[str]:
    """Yield the time column, or else the features that date a row, unlike a year of manufacture."""
    yield from (
        table.get_columns_by_role(Role.TIME)
        or [
            name
            for name in find_time_columns(table)
            if table.columns[name].kind is ColumnKind.DATE
            or split_words(name) in (["year"], ["timestamp"], ["date"], ["period"])
        ][:3]
    )


def _find_shift(table: Table, name: str | None) -> TargetShift | None:
    """Return the shift along column `name`, or along the rows if it is None."""
    times = pl.Series(table.ids) if name is None else table[name]
    codes = rank_dense(times)
    is_dated = codes > 0
    if is_dated.sum() < _MIN_ROWS:
        return None
    # Equal times share a block.
    starts = np.cumsum(np.bincount(codes[is_dated]))[codes[is_dated] - 1]
    blocks = np.unique(starts * _BLOCK_COUNT // is_dated.sum(), return_inverse=True)[1]
    change_point = _find_change_point(blocks, encode_target(table)[is_dated], name is not None)
    if change_point is None:
        return None
    first_block, strength = change_point
    is_later = codes >= codes[is_dated][blocks == first_block].min()
    description, reference = describe_target(table, is_later, is_dated & ~is_later)
    if name is None:
        subject, period = "with the row order", f"the last {is_later.mean():.0%} of the rows"
    else:
        start = to_strings(times.filter(is_later).bottom_k(1)).item()
        subject, period = "in the latest period", f'the rows with "{name}" from {start} on'
    reason = f"The target shifts {subject}: in {period}, {description}, against {reference} before."
    features = {"row order" if name is None else f"order of {name}": times.rank().cast(pl.Float64)}
    # After a split by time, the shifted period is the test set.
    is_decisive = table.columns[name].role is Role.TIME if name else _is_sorted_by_class(table)
    columns = (name,) if name else ()
    return TargetShift(
        columns, reason, strength, features, later_rows=is_later, is_decisive=is_decisive
    )


def _is_sorted_by_class(table: Table) -> bool:
    return table.task is Task.CLASSIFICATION and table.labels.rle_id()[-1] < table.labels.n_unique()


def _find_change_point(
    blocks: IntArray, scores: FloatArray, is_latest: bool
) -> tuple[int, float] | None:
    """Return the first block after the largest step in `scores`, and the variance it explains."""
    sizes, means = np.bincount(blocks), compute_group_means(blocks, scores)
    row_count, variance = len(blocks), scores.var(axis=0).sum()
    if len(sizes) < 4 or not variance:
        return None
    deviations = (means - scores.mean(axis=0)) / np.sqrt(variance)
    early_counts = np.cumsum(sizes)[:-1]
    weights = row_count / (early_counts * (row_count - early_counts))
    early_sums = np.cumsum(sizes[:, None] * deviations, axis=0)[:-1]
    # The sums of squares between the two sides of each cut, and between the blocks of one side.
    explained = early_sums**2 * weights[:, None]
    unexplained = (sizes @ deviations**2 - explained) / (len(sizes) - 2)
    is_significant = (explained * variance >= _MIN_Z_SCORE**2 * scores.var(axis=0)) & (
        explained > _MIN_T_SCORE**2 * unexplained
    )
    total = explained.sum(axis=1)
    is_shift = is_significant.any(axis=1) & (total * weights >= _MIN_EFFECT_SIZE**2)
    if is_latest:
        is_shift &= early_counts >= (1 - _MAX_LATEST_FRACTION) * row_count
    best_cut = int((total * is_shift).argmax())
    return (best_cut + 1, float(total[best_cut] / row_count)) if is_shift.any() else None
