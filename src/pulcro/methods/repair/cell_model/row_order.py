"""Row order as a key: in a sorted table, a column repeats its values in runs or in cycles."""

from collections.abc import Iterator

import numpy as np

from pulcro.core.table import IntArray
from pulcro.methods.repair.cell_model.contexts import (
    Agreement,
    GroupTable,
    Key,
    Votes,
    compute_match_probability,
)

ROW_ORDER: Key = ()
MAX_LOCAL_PERIOD, MAX_PERIOD, PERIOD_SAMPLE_ROWS = 60, 1000, 400
WINDOW_SIZES = (3, 12)  # in rows on each side; the wider one spans a burst of errors
MIN_KAPPA = 0.25


def measure_row_order(codes: IntArray, ids: IntArray) -> Iterator[tuple[Agreement, Votes]]:
    """Yield the votes of each row's neighbors by `ids`, for each lag that predicts `codes`."""
    sample = np.flatnonzero(codes >= 0)[:: 1 + len(ids) // PERIOD_SAMPLE_ROWS]
    chance = compute_match_probability(codes)
    if len(sample) < 30 or chance > 0.99:
        return
    periods = np.arange(1, max(min(MAX_PERIOD, len(ids) // 3), MAX_LOCAL_PERIOD + 1) + 1)
    following = _gather_codes(codes, ids, ids[sample, None] + periods)
    rates = (following == codes[sample, None]).sum(axis=0) / ((following >= 0).sum(axis=0) + 10)
    kappas = (rates - chance) / (1 - chance)

    def make_agreement(period: int, votes: Votes) -> tuple[Agreement, Votes]:
        coverage = float(np.mean(votes.sizes > 0))
        return Agreement(ROW_ORDER, rates[period - 1], kappas[period - 1], coverage), votes

    period = 1 + int(kappas[:MAX_LOCAL_PERIOD].argmax())
    if kappas[period - 1] >= MIN_KAPPA:
        for window_size in WINDOW_SIZES:
            yield make_agreement(period, _gather_neighbor_votes(codes, ids, period, window_size))
    # A table of stacked blocks repeats with their length, which no shorter lag explains.
    period = 1 + MAX_LOCAL_PERIOD + int(kappas[MAX_LOCAL_PERIOD:].argmax())
    if kappas[period - 1] >= MIN_KAPPA + max(np.median(kappas[:period]), 0):
        groups, weights = ids % period, np.ones(len(ids))
        table = GroupTable.from_rows(groups, codes, weights)
        yield make_agreement(period, table.gather_votes(groups, codes, weights))


def _gather_neighbor_votes(codes: IntArray, ids: IntArray, period: int, window_size: int) -> Votes:
    """Return the votes of the rows whose `ids` are up to `window_size` times `period` away.

    Only a value that occurs on both sides gets votes, so the ends of a run are not suspect.
    """
    offsets = period * np.arange(1, window_size + 1)
    before, after = (_gather_codes(codes, ids, ids + sign * offsets[:, None]) for sign in (-1, 1))
    candidates = np.vstack([codes, before])
    counts = np.zeros(candidates.shape)
    for index, values in enumerate(candidates):
        before_counts, after_counts = ((side == values).sum(axis=0) for side in (before, after))
        is_enclosing = (before_counts > 0) & (after_counts > 0) & (values >= 0)
        counts[index] = (before_counts + after_counts) * is_enclosing
    counts[1:][before == codes] = 0
    # The row's own value, and its best rival.
    selected = np.column_stack([np.zeros(len(codes), int), 1 + counts[1:].argmax(axis=0)])
    modes = np.take_along_axis(candidates.T, selected, 1)
    counts = np.take_along_axis(counts.T, selected, 1)
    sizes = (before >= 0).sum(axis=0) + (after >= 0).sum(axis=0)
    return Votes(modes, counts, sizes * counts.any(axis=1) * 1.0)


def _gather_codes(codes: IntArray, ids: IntArray, selected_ids: IntArray) -> IntArray:
    """Return the code of the row with each of `selected_ids`, or -1 if there is none."""
    codes_by_id = np.full(ids.max() + 2, -1)
    codes_by_id[ids] = codes
    return np.asarray(codes_by_id[selected_ids.clip(-1, len(codes_by_id) - 1)])
