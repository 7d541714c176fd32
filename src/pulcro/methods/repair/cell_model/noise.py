"""Noise: values that are unrelated to a column's valid values, so that no edit explains them."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, encode_categories, to_float_array
from pulcro.methods.repair.cell_model.values import Vocabulary

MAX_SHARED_FRACTION = 0.2  # of a column's cells; above it, two columns have one domain
MIN_COUNT_RATIO = 3  # of a value in the column where it belongs to the one where it is


def estimate_foreign_values(
    cells: pl.Series, vocabulary: Vocabulary, others: Iterable[tuple[pl.Series, Vocabulary]]
) -> FloatArray:
    """Return the probability that each value of `vocabulary` belongs in one of `others`."""
    counts = vocabulary.counts
    is_foreign = np.zeros(len(counts), bool)
    for other_cells, other in others:
        codes = encode_categories(vocabulary.series, other.series)
        other_counts = np.append(other.counts, 0)[codes]
        shared_count = counts[other_counts > 0].sum()
        if not 0 < shared_count <= MAX_SHARED_FRACTION * counts.sum():
            continue
        # Valid shared values, like "None", tend to fill both cells of a row.
        chance_count = counts @ other_counts / len(cells)
        if (cells == other_cells).sum() <= 2 * chance_count + 1:
            is_foreign |= other_counts >= MIN_COUNT_RATIO * counts
    is_foreign &= vocabulary.series.cast(pl.Float64, strict=False).is_null().to_numpy()
    is_foreign &= (vocabulary.series.str.len_chars() > 2).to_numpy()  # short codes coincide
    # One or two shared values are usually valid in both columns.
    return is_foreign * 0.95 * max(1 - 2 / max(is_foreign.sum(), 1), 0)


def estimate_rare_categories(counts: FloatArray) -> FloatArray:
    """Return the probability that each category is noise, from how many are as rare."""
    # Valid rare values come with others that are only a little less rare.
    is_rare, is_uncommon = counts < 2.5, (counts >= 2.5) & (counts < 10.5)
    rare_count, valid_count = counts[is_rare].sum(), 2 + counts[is_uncommon].sum()
    is_noise = is_rare & (rare_count < 0.15 * counts.sum())
    return np.asarray(is_noise * max(1 - valid_count / max(rare_count, 1), 0.0))


def estimate_numeric_noise(texts: list[str], counts: FloatArray) -> FloatArray:
    """Return the probability that each of `texts` is a number in a noise floor."""
    numbers = to_float_array(pl.Series(texts, dtype=pl.String).cast(pl.Float64, strict=False))
    is_number = np.isfinite(numbers) & (counts > 0.5)
    probabilities = np.zeros(len(counts))
    probabilities[is_number] = _estimate_noise_floor(numbers[is_number], counts[is_number])
    # In a zero-inflated measurement, the cliff after zero is real.
    is_noise, weights = probabilities > 0, counts * is_number
    if (
        is_noise.any()
        and np.average(numbers != np.floor(numbers), weights=weights * is_noise) > 0.5
    ):
        probabilities *= weights[numbers == 0].sum() < 0.8 * weights[~is_noise].sum()
    return probabilities


def _estimate_noise_floor(numbers: FloatArray, counts: FloatArray) -> FloatArray:
    """Return, for each distinct number, the probability that it belongs to a flat noise floor.

    A real tail thins out gradually. Noise starts at a cliff and then stays level.
    """
    probabilities = np.zeros(len(numbers))
    for sign in (1, -1):
        order = np.argsort(sign * numbers)
        values, cumulative = sign * numbers[order], np.cumsum(counts[order])
        if len(values) < 7:
            break
        median_index = int(np.searchsorted(cumulative, cumulative[-1] * 0.5))
        ends = np.arange(max(median_index, len(values) - 2000), len(values) - 5)  # of valid values
        if not len(ends):
            continue
        tail_counts, tail_widths = cumulative[-1] - cumulative[ends], values[-1] - values[ends]
        # The valid values just below the cliff: as many as the tail has.
        starts = np.searchsorted(cumulative, cumulative[ends] - tail_counts, side="right")
        starts = np.minimum(starts, np.maximum(ends - 1, 0))
        core_counts = cumulative[ends] - np.where(starts < ends, cumulative[starts], 0)
        step = np.diff(np.unique(values)).min(initial=np.inf)
        core_widths = np.maximum(values[ends] - values[starts], step)
        contrasts = core_counts / core_widths * tail_widths / tail_counts
        # Compare three parts of the tail, each of which a level floor fills equally.
        bounds = values[ends, None] + tail_widths[:, None] * np.array([0, 0.1, 0.5, 1.01])
        parts = np.diff(cumulative[np.searchsorted(values, bounds, side="right") - 1])
        shares = parts / tail_counts[:, None]
        is_level = (shares[:, 0] <= 0.3) & (shares[:, 1:] >= 0.15).all(axis=1)
        largest_counts = np.maximum.accumulate(counts[order][::-1])[::-1][ends + 1]
        is_scattered = largest_counts <= np.maximum(0.15 * tail_counts, 2)
        valid_widths = values[ends] - values[np.searchsorted(cumulative, cumulative[-1] * 0.1)]
        contrasts[~(is_level & is_scattered & (tail_widths >= 1.5 * valid_widths))] = 0
        if contrasts.max() >= 10:
            # The floor starts where a Poisson process drops to a fifth of the density before it.
            floor = (tail_counts / tail_widths)[np.argmax(contrasts)]
            end = ends[np.argmax(cumulative[ends] * np.log(5) - 4 * floor * values[ends])]
            probabilities[order[end + 1 :]] = 1 - 3 / contrasts.max()
    return probabilities
