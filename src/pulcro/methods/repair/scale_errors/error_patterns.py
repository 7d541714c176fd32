"""Error patterns: powers of ten by which a column's cells are off too often for chance."""

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.repair.scale_errors.models import (
    DigitModel,
    MagnitudeDensity,
    count_digits,
    subsample_evenly,
)

MIN_GAIN_PER_CELL = 0.001  # in log-likelihood
_VALLEY_POSITIONS = np.linspace(0.4, 0.9, 6)[:, None]  # as fractions of the shift


def has_shifted_copy(
    model: MagnitudeDensity,
    digit_model: DigitModel,
    magnitudes: FloatArray,
    logs: FloatArray,
    power: int,
) -> bool:
    """Return whether the middle half of sorted `logs` recurs `power` away, past a valley."""
    window = np.add(model.quartiles, [-0.02, 0.02])
    start, stop = np.searchsorted(logs, window + power)
    if stop - start < max(3, len(logs) / 1000):
        return False
    valley_count = np.diff(np.searchsorted(logs, window + power * _VALLEY_POSITIONS)).min()
    if not _is_significantly_greater(stop - start, valley_count, 2.7 if valley_count else 1.7):
        return False
    # A valid cluster may lie there too, but it would have more digits or a different center.
    neighborhood_count = np.diff(np.searchsorted(logs, window + power + [-0.5, 0.5]))[0]
    digit_ratios = digit_model.compute_ratios(
        subsample_evenly(magnitudes[start:stop], 1000), np.array([power])
    )
    return bool((digit_ratios > 0.3).mean() >= 0.7 and stop - start >= 0.2 * neighborhood_count)


def find_trailing_zero_powers(digit_model: DigitModel, largest_values: FloatArray) -> list[int]:
    """Return the trailing-zero counts that are too frequent in `largest_values` for rounding."""
    zero_counts = (
        count_digits(subsample_evenly(largest_values, 5000))[1] - digit_model.modal_last_exponent
    )
    counts = np.bincount(zero_counts.clip(0, 7), minlength=8)
    return [
        power
        for power in range(2, 7)
        if _is_significantly_greater(counts[power], 2 * counts[power - 1])
    ]


def estimate_error_rates(ratios: FloatArray, cell_count: int) -> tuple[FloatArray, float]:
    """Estimate the fraction of cells that are off by each power, by expectation-maximization.

    Return the rates and their log-likelihood gain. Cells with no row in `ratios` count as valid.
    """
    rates = np.full(ratios.shape[1], 0.01)
    for _ in range(10):
        weights = ratios * rates
        rates = (weights / (1 + weights.sum(axis=1, keepdims=True))).sum(axis=0) / cell_count
    return rates, float(np.log1p(ratios @ rates).sum() - cell_count * rates.sum())


def select_powers(
    ratios: dict[int, FloatArray],
    evident_powers: set[int],
    hinted_powers: set[int],
    cell_count: int,
) -> IntArray:
    """Return the smallest set of powers that explains the values.

    A widely spread column also matches adjacent powers, so those are candidates too. A power that
    is only in `hinted_powers`, from other columns, must gain much more than a misfitted tail would.
    """
    selected_powers: list[int] = []
    near_evident, near_hinted = (
        {power + step for power in powers for step in (-1, 0, 1)} & set(ratios)
        for powers in (evident_powers, hinted_powers)
    )
    current_gain = 0.0
    while candidates := sorted((near_evident | near_hinted - {-1, 1}) - set(selected_powers)):
        gains = {
            power: estimate_error_rates(
                np.column_stack([ratios[trial_power] for trial_power in (*selected_powers, power)]),
                cell_count,
            )[1]
            for power in candidates
        }
        best_power = max(
            candidates, key=lambda power: gains[power] * (1.2 if power in hinted_powers else 1)
        )
        min_gain = (
            1
            if best_power in near_evident and not selected_powers
            else max(4, MIN_GAIN_PER_CELL * cell_count)
        )
        if gains[best_power] - current_gain < min_gain or (
            selected_powers and best_power not in evident_powers
        ):
            break
        selected_powers, current_gain = [*selected_powers, best_power], gains[best_power]
    return np.array(selected_powers, np.int64)


def _is_significantly_greater(count: int, other_count: int, deviations: float = 1.7) -> bool:
    return bool(count - other_count >= deviations * np.sqrt(count + other_count) > 0)
