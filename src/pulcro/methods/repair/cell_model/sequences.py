"""Cells that break the order of a sorted column, such as a date or a serial number."""

from bisect import bisect_right

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Mask, Table, encode_categories
from pulcro.methods.repair.cell_model.columns import format_cells

MIN_ROWS = 50
NEIGHBOR_COUNT = 3  # on each side of a row
MIN_RUN_ROWS, MIN_RUN_DENSITY = 5, 0.25  # of the rows that follow one linear sequence
MIN_STEP_SHARE = 0.15  # of consecutive rows that differ by a column's constant step
MIN_SORTED_SHARE = 0.6  # of the cells of a sorted column, in its longest sorted subsequence
MAX_BLOCK_ROWS = 5  # more consecutive rows out of order were appended or moved together
_STEP_SCORE, _ORDER_SCORE = 0.95, 0.7


def find_sequence_breaks(train: Table, name: str, dirtiness: float) -> list[pl.DataFrame]:
    """Return frames of the cells out of sequence: `position`, `suggestion`, `score`, `reason`."""
    if train[name].count() < MIN_ROWS:
        return []
    frames = filter(len, (_find_step_breaks(train, name), _find_order_breaks(train, name)))
    return [frame.with_columns(pl.col("score") * dirtiness) for frame in frames]


def _find_step_breaks(train: Table, name: str) -> pl.DataFrame:
    """Return the cells that interrupt a constant step, with the values that continue it."""
    values = train[name]
    if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return pl.DataFrame()
    numbers, ids = values.to_physical().cast(pl.Float64), pl.Series(train.ids)
    order = ids.arg_sort()
    steps = (numbers.gather(order).diff() / ids.gather(order).diff()).drop_nulls()
    step = steps.mode().max()
    if (
        not isinstance(step, float)
        or not step
        or (steps == step).sum() < MIN_STEP_SHARE * len(steps)
    ):
        return pl.DataFrame()
    # Without its trend, such a column has runs of one value.
    residuals = numbers - step * ids
    distinct = residuals.drop_nulls().unique(maintain_order=True)
    codes = encode_categories(residuals, distinct)
    modes = _find_enclosing_codes(codes, train.ids)
    is_break = (modes >= 0) & (modes != codes)
    expected = distinct.gather(modes.clip(0)) + step * ids
    # One step off is a tie or a rounding. An unparsed cell has no number, and is a break.
    is_break &= ((expected - numbers).abs() > abs(step)).fill_null(True).to_numpy()
    positions = np.flatnonzero(is_break & format_cells(train, name).is_not_null().to_numpy())
    suggestions = expected.cast(values.to_physical().dtype, strict=False).cast(values.dtype)
    rows = train.select([name]).with_values({name: suggestions}).take(positions)
    return pl.DataFrame(
        {"position": positions, "suggestion": format_cells(rows, name)}
    ).with_columns(
        score=_STEP_SCORE,
        reason=pl.lit("The rows before and after it change by a constant step, and it does not."),
    )


def _find_enclosing_codes(codes: IntArray, ids: IntArray) -> IntArray:
    """Return, by row, the code of the run that spans it and far outnumbers its own, or -1."""
    runs = (
        pl.DataFrame({"code": codes, "id": ids})
        .filter(pl.col("code") >= 0)
        .group_by("code")
        .agg(count=pl.len(), first=pl.min("id"), last=pl.max("id"))
        .filter(pl.col("count") >= MIN_RUN_ROWS)
        .filter(pl.col("count") >= MIN_RUN_DENSITY * (pl.col("last") - pl.col("first")))
        .sort("count", "code")
    )
    codes_by_id = np.full(ids.max() + 1, -1)
    for code, _, first, last in runs.rows():
        codes_by_id[first : last + 1] = code
    counts = np.append(np.bincount(codes[codes >= 0]), 0)
    is_outnumbered = counts[codes_by_id[ids]] >= MIN_RUN_ROWS * counts[codes]
    return np.where(is_outnumbered, codes_by_id[ids], -1)


def _find_order_breaks(train: Table, name: str) -> pl.DataFrame:
    """Return the isolated cells that are far out of order in a sorted column."""
    order = np.argsort(train.ids)
    order = order[train[name].is_not_null().to_numpy()[order]]
    values = train[name].gather(order)
    values = values.str.to_lowercase() if values.dtype == pl.String else values
    ranks = values.rank("dense").to_numpy().astype(np.int64)
    signs = np.sign(np.diff(ranks))
    if ranks.max() < MIN_ROWS / 2 or abs(signs.sum()) < 0.2 * np.count_nonzero(signs):
        return pl.DataFrame()
    ranks *= np.sign(signs.sum())
    is_sorted = _mask_longest_sorted(ranks)
    indices = np.flatnonzero(is_sorted)
    # Most of a column's rows are in order if one value fills them.
    if (
        min(is_sorted.mean(), len(np.unique(ranks[indices])) / np.ptp(ranks) * 1.5)
        < MIN_SORTED_SHARE
    ):
        return pl.DataFrame()
    breaks = np.flatnonzero(~is_sorted)
    slots = np.searchsorted(indices, breaks)
    low, high = (
        ranks[indices[(slots + offset).clip(0, len(indices) - 1)]]
        for offset in (-NEIGHBOR_COUNT - 1, NEIGHBOR_COUNT)
    )
    is_far = (ranks[breaks] < low) | (ranks[breaks] > high)
    block_sizes = np.bincount(slots)[slots]
    # A longer block is valid, unless it is unsorted and repeats the values of a unique column.
    trends = np.bincount(slots, np.append(signs, 0)[breaks])[slots] / block_sizes
    is_unique = len(np.unique(ranks[indices])) >= 0.98 * len(indices)
    is_repeat = np.bincount(np.abs(ranks))[np.abs(ranks[breaks])] > 1
    is_wrong = (block_sizes <= MAX_BLOCK_ROWS) | (is_unique & is_repeat & (np.abs(trends) < 0.3))
    return pl.DataFrame({"position": order[breaks[is_far & is_wrong]]}).with_columns(
        suggestion=pl.lit(None, pl.String),
        score=_ORDER_SCORE,
        reason=pl.lit("The table is sorted by this column, and this cell is out of order."),
    )


def _mask_longest_sorted(ranks: IntArray) -> Mask:
    """Mask one longest non-decreasing subsequence of `ranks`."""
    tails: list[int] = []
    lengths = []
    for rank in ranks.tolist():
        lengths.append(length := bisect_right(tails, rank))
        tails[length : length + 1] = [rank]
    mask, length = np.zeros(len(ranks), bool), len(tails) - 1
    for index in reversed(range(len(ranks))):
        if lengths[index] == length:
            mask[index], length = True, length - 1
    return mask
