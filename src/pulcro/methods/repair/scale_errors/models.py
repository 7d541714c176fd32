"""Models of the magnitudes of a column's values and of their significant digits.

A scale error preserves the digits: 57 becomes 57000, never 57123.
Magnitudes are handled as base-10 logarithms, in which a scale error is an integer shift.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, IntArray

MAX_DIGITS = 12  # further digits may be floating-point noise
_QUANTILES = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
_UNSEEN_PROBABILITY = 1e-3  # for a digit pattern that the column does not contain


def subsample_evenly(values: FloatArray, max_count: int) -> FloatArray:
    return values[:: -(-len(values) // max_count) or 1]


@dataclass(frozen=True)
class MagnitudeDensity:
    """A log-scale density: flat between quantiles, with Pareto tails of uncertain exponent."""

    knots: tuple[float, ...]  # at 10, 25, 50, 75 and 90%
    lower_tail_scale: Annotated[float, stored_as("below")]  # both scales are in powers of ten
    upper_tail_scale: Annotated[float, stored_as("above")]
    tail_shape: Annotated[float, stored_as("trust")]  # lower values give heavier far tails

    @classmethod
    def fit(cls, logs: FloatArray, min_tail_scale: FloatArray | float = 0.02) -> Self:
        """Fit the density to sorted `logs`, with tail scales of at least `min_tail_scale`."""
        knots = logs[np.rint(_QUANTILES * (len(logs) - 1)).astype(int)]
        outer_scales = np.array([knots[1] - knots[0], knots[-1] - knots[-2]]) / np.log(4)
        inner_scales = np.array([knots[2] - knots[0], knots[-1] - knots[-3]]) / np.log(10)
        lower_tail_scale, upper_tail_scale = np.maximum(
            np.maximum(outer_scales, 0.8 * inner_scales), min_tail_scale
        ).tolist()
        model = cls(
            tuple(knots[1:-1].tolist()),
            lower_tail_scale,
            upper_tail_scale,
            min(max(len(logs) / 5, 4), 16),
        )
        tail = logs[-len(logs) // 10 :]
        if tail[-1] - tail[0] < 5 * upper_tail_scale:
            return model
        candidates = [
            replace(model, tail_shape=model.tail_shape / divisor) for divisor in (1, 2, 4)
        ]
        return max(candidates, key=lambda candidate: np.log(candidate.compute_density(tail)).sum())

    @property
    def quartiles(self) -> tuple[float, float]:
        return self.knots[1], self.knots[3]

    def compute_tail_probability(self, logs: FloatArray) -> FloatArray:
        """Return the probability of a valid value of at least `logs`, in the upper tail."""
        return 0.1 * self._compute_tail_decay(
            logs - self.knots[-1], self.upper_tail_scale, self.tail_shape
        )

    def compute_density(self, logs: FloatArray) -> FloatArray:
        knots = np.array(self.knots)
        heights = np.diff(_QUANTILES[1:-1]) / np.maximum(np.diff(knots), 0.02)
        density = heights[(logs > knots[1]).astype(np.int8) + (logs > knots[2]) + (logs > knots[3])]
        for distances, scale in (
            (knots[0] - logs, self.lower_tail_scale),
            (logs - knots[-1], self.upper_tail_scale),
        ):
            is_in_tail = distances > 0
            decay = self._compute_tail_decay(distances[is_in_tail], scale, self.tail_shape + 1)
            density[is_in_tail] = 0.1 / scale * decay
        return np.asarray(density)

    def compute_ratios(self, logs: FloatArray, powers: IntArray) -> FloatArray:
        """Return the likelihood ratio of error to valid value, per magnitude and power."""
        # Any column may hold a few valid values between zero and its bulk.
        median_offsets = logs - self.knots[2]
        background_density = np.where(
            median_offsets < 0, 2e-3 * 10 ** np.minimum(median_offsets, 0), 0
        )
        return (
            self.compute_density(logs[:, None] - powers)
            / (self.compute_density(logs) + background_density)[:, None]
        )

    def _compute_tail_decay(self, distance: FloatArray, scale: float, power: float) -> FloatArray:
        return (1 + np.maximum(distance, 0) / (scale * self.tail_shape)) ** -power


def count_digits(magnitudes: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the significant digit counts of positive `magnitudes`, and their last exponents.

    >>> [part.tolist() for part in count_digits(np.array([57000, 0.125]))]
    [[2, 3], [3, -3]]
    """
    leading_exponent = np.floor(np.log10(magnitudes) + 1e-13).astype(np.int64)
    scaled = np.rint(magnitudes / 10.0**leading_exponent * 10.0 ** (MAX_DIGITS - 1))
    count = np.full(len(scaled), MAX_DIGITS)
    for zero_count in 8, 4, 2, 1:  # a binary search for the number of trailing zeros
        shortened = np.rint(scaled / 10**zero_count)
        has_zeros = (shortened * 10**zero_count == scaled) & (count > zero_count)
        scaled = np.where(has_zeros, shortened, scaled)
        count -= zero_count * has_zeros
    return count, leading_exponent - count + 1


@dataclass(frozen=True)
class DigitModel:
    """How a column's values are rounded: to fixed decimals, or to significant digits."""

    # by the number of significant digits
    digit_count_frequencies: Annotated[dict[int, float], stored_as("counts")]
    # by the exponent of the last significant digit
    last_digit_frequencies: Annotated[dict[int, float], stored_as("lasts")]
    fixed_decimal_probability: Annotated[float, stored_as("fixed")]

    @classmethod
    def fit(cls, magnitudes: FloatArray) -> Self:
        sample = subsample_evenly(magnitudes, 1000)
        digit_count_frequencies, last_digit_frequencies = map(
            _compute_frequencies, count_digits(sample)
        )
        log_odds = (
            _compute_entropy(digit_count_frequencies) - _compute_entropy(last_digit_frequencies)
        ) * min(len(sample), 30)
        # Within one power of ten the two are indistinguishable, and fractions are rarely rounded to
        # significant digits.
        log_odds += 4 * (
            min(last_digit_frequencies) < 0
            and last_digit_frequencies[min(last_digit_frequencies)] > 0.5
        )
        return cls(
            digit_count_frequencies,
            last_digit_frequencies,
            min(max(0.5 + float(np.tanh(log_odds / 2)) / 2, 0.02), 0.98),
        )

    @property
    def modal_last_exponent(self) -> int:
        return max(self.last_digit_frequencies, key=self.last_digit_frequencies.__getitem__)

    def compute_ratios(self, magnitudes: FloatArray, powers: IntArray) -> FloatArray:
        """Return the likelihood ratio of a scale error to a valid value, from the digits alone."""
        count, last_exponent = (array[:, None] for array in count_digits(magnitudes))
        count_likelihood = (1 - self.fixed_decimal_probability) * _look_up_frequencies(
            self.digit_count_frequencies, count
        )
        valid_likelihood, error_likelihood = (
            self.fixed_decimal_probability
            * _look_up_frequencies(self.last_digit_frequencies, exponent)
            + count_likelihood
            for exponent in (last_exponent, last_exponent - powers)
        )
        min_exponent = min(self.last_digit_frequencies)
        has_free_precision = (min_exponent < 0) & (
            (self.fixed_decimal_probability < 0.25) | (count == MAX_DIGITS)
        )
        is_possible = has_free_precision | (last_exponent - powers >= min(min_exponent, 0))
        return np.asarray(is_possible * error_likelihood / valid_likelihood)


def _compute_frequencies(values: IntArray) -> dict[int, float]:
    unique_values, counts = np.unique(values, return_counts=True)
    return dict(zip(unique_values.tolist(), (counts / len(values)).tolist(), strict=True))


def _compute_entropy(frequencies: dict[int, float]) -> float:
    return -float(sum(frequency * np.log(frequency) for frequency in frequencies.values()))


def _look_up_frequencies(frequencies: dict[int, float], keys: IntArray) -> FloatArray:
    offset = min(frequencies) - 1
    table = np.full(max(frequencies) - offset + 2, _UNSEEN_PROBABILITY)
    table[np.array(list(frequencies)) - offset] += list(frequencies.values())
    return table.take(keys - offset, mode="clip")
