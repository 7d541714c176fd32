"""A model of one column's valid values, which detects scale errors by Bayes' rule."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Self, cast

import numpy as np
import polars as pl

from pulcro.algorithms.concentration import MIN_CLUSTER_EXCESS, ConcentrationTest
from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, IntArray, Mask, Table, drop_missing
from pulcro.methods.repair.scale_errors import error_patterns
from pulcro.methods.repair.scale_errors.correlated_columns import (
    CorrelatedColumn,
    predict_log_magnitudes,
)
from pulcro.methods.repair.scale_errors.models import DigitModel, MagnitudeDensity, subsample_evenly

POWERS = np.array([-6, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6])
# The prior rate of scale errors for each power, used unless the column has an error pattern.
PRIOR = np.where(abs(POWERS) == 3, 1e-4, np.where(abs(POWERS) <= 2, 3e-5, 5e-6))
MIN_ODDS, MIN_PATTERN_ODDS = 20, 1  # the odds of an error that are needed to change a cell
MIN_OUTLIER_RATIO = 3  # to the largest valid value; required without an error pattern
MIN_AMOUNT_RATIO = 20  # the same, for a column named as an amount
MIN_VALID_FRACTION = 0.88  # otherwise the rest is a second population or a second unit
MIN_PATTERN_RATE = 0.004  # as a fraction of a column's cells
MIN_VALUES = 12  # non-zero values
SAMPLE_SIZE = 30_000
# The model's posterior assumes that its tails are correct. These factors discount it.
PATTERN_WEIGHT, ISOLATED_WEIGHT, CLUSTERED_WEIGHT = 0.95, 0.7, 0.1
EXTREME_SCORE = 0.4
MIN_DECISIVE_VALUES = 10  # distinct values that are off by the same power
DECISIVE_MARGIN = 10  # times the largest other value


@dataclass(frozen=True)
class ScaleModel:
    magnitude_density: Annotated[MagnitudeDensity, stored_as("sizes")]
    digit_model: Annotated[DigitModel, stored_as("digits")]
    min_magnitude: Annotated[float, stored_as("least")]  # of the valid values
    max_magnitude: Annotated[float, stored_as("largest")]
    signs: tuple[int, ...]
    # mostly zero or few distinct values, so magnitudes alone are weak evidence
    patterns_only: Annotated[bool, stored_as("wary")]
    # the fraction of cells that are off by each power
    error_rates: Annotated[dict[int, float], stored_as("habits")] = field(default_factory=dict)
    correlated_columns: Annotated[tuple[CorrelatedColumn, ...], stored_as("witnesses")] = ()
    # of the deviations from the correlated columns' prediction
    residual_density: Annotated[MagnitudeDensity | None, stored_as("surprises")] = None
    # named as money or similar, so an isolated large outlier may be valid
    is_amount: Annotated[bool, stored_as("amount")] = False
    is_clustered: bool = False  # another column explains its suspect cells
    decisive_powers: tuple[int, ...] = ()

    @property
    def is_heavy_tailed(self) -> bool:
        return self.magnitude_density.upper_tail_scale > 0.12 or self.has_large_outliers

    @property
    def has_large_outliers(self) -> bool:
        """Whether valid values lie far above the bulk, masking any errors."""
        return self.max_magnitude > 15 * 10 ** self.magnitude_density.knots[-1]

    @property
    def _has_small_outliers(self) -> bool:
        return self.min_magnitude < 10 ** self.magnitude_density.knots[0] / 30

    @np.errstate(over="ignore")  # a value restored to infinity is out of range anyway
    def detect_errors(self, rows: Table, name: str) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the indices of the suspect cells, their powers (0 if only extreme) and scores."""
        low = self.min_magnitude / MIN_OUTLIER_RATIO
        high = self.max_magnitude * (MIN_AMOUNT_RATIO if self.is_amount else MIN_OUTLIER_RATIO)
        lower, upper = (10**log for log in self.magnitude_density.quartiles)
        indices, values = _find_outside_range(
            rows[name],
            lower if min(self.error_rates, default=0) < 0 else low,
            upper if max(self.error_rates, default=0) > 0 else high,
        )
        if not len(indices):
            return indices, indices, values
        magnitudes = np.abs(values)
        expected_logs = predict_log_magnitudes(self.correlated_columns, rows, indices)
        if self.error_rates:
            # A cell in range can only have a pattern's error, which most are far from having.
            powers, rates = map(np.array, zip(*self.error_rates.items(), strict=True))
            ratios = np.multiply(*self._compute_ratios(magnitudes, expected_logs, powers))
            is_suspect = (ratios * rates > MIN_PATTERN_ODDS / 2).any(axis=1) | (
                (magnitudes < low) | (magnitudes > MIN_OUTLIER_RATIO * self.max_magnitude)
            )
            indices, values, magnitudes, expected_logs = (
                array[is_suspect] for array in (indices, values, magnitudes, expected_logs)
            )
        magnitude_ratios, digit_ratios = self._compute_ratios(magnitudes, expected_logs, POWERS)
        rates = np.array([self.error_rates.get(power, 0) for power in POWERS.tolist()])
        is_in_tail = self.magnitude_density.compute_tail_probability(np.log10(magnitudes)) > 1e-4
        is_extreme_tail = np.where(
            magnitudes < low, self._has_small_outliers, self.has_large_outliers | is_in_tail
        )
        is_out_of_range = ((magnitudes < low) | (magnitudes > high)) & np.isin(
            np.sign(values), self.signs
        )
        is_allowed = (is_out_of_range & (not self.patterns_only))[:, None] & (
            ~is_extreme_tail[:, None] | (digit_ratios > 10)
        )
        odds = magnitude_ratios * digit_ratios * np.maximum(rates, PRIOR * is_allowed)
        best_index, best_odds = odds.argmax(axis=1), odds.max(axis=1)
        has_pattern, restored = rates[best_index] > 0, magnitudes / 10.0 ** POWERS[best_index]
        is_in_range = (restored >= self.min_magnitude / 1.02) & (
            restored <= self.max_magnitude * 1.02
        )
        is_likely = np.where(
            has_pattern, best_odds > MIN_PATTERN_ODDS, (best_odds > MIN_ODDS) & is_in_range
        )
        is_restorable = is_likely & (best_odds > 0.7 * odds.sum(axis=1))
        # 950 may be 95, or an extra keystroke in 50 or 90
        if self.digit_model.modal_last_exponent >= 0:
            is_typical = (restored >= 10 ** self.magnitude_density.knots[0]) & (
                restored <= 10 ** self.magnitude_density.knots[-1]
            )
            is_restorable &= has_pattern | is_typical | (POWERS[best_index] != 1)
        is_error = is_restorable | (is_likely & (magnitudes > high)) | self._is_extreme(magnitudes)
        powers = np.where(is_restorable, POWERS[best_index], 0)
        posterior = best_odds / (1 + odds.sum(axis=1))
        scores = np.where(
            is_restorable,
            posterior * np.where(has_pattern, PATTERN_WEIGHT, ISOLATED_WEIGHT),
            EXTREME_SCORE,
        )
        is_isolated = is_in_range & (magnitudes > DECISIVE_MARGIN * self.max_magnitude)
        scores[is_isolated & np.isin(powers, self.decisive_powers)] = DECISIVE_SCORE
        scores *= CLUSTERED_WEIGHT if self.is_clustered else 1
        return indices[is_error], powers[is_error], scores[is_error]

    def with_evidence(self, name: str, test: ConcentrationTest, has_many_extremes: bool) -> Self:
        """Return the model with the suspect cells' joint evidence: clustered, or decisive.

        In a table that `has_many_extremes`, valid extremes may lie among the errors.
        """
        indices, powers, _ = self.detect_errors(test.sample, name)
        if len(indices) < 2:
            return self
        is_suspect = np.zeros(len(test.sample), bool)
        is_suspect[indices] = True
        if test.is_clustered(name, is_suspect, MIN_CLUSTER_EXCESS):
            return replace(self, is_clustered=True)
        if self.patterns_only or self.has_large_outliers or self.is_amount or has_many_extremes:
            return self
        # Only upward, since a value that is too small looks like any value near zero.
        values = test.sample[name].gather(indices)
        decisive_powers = tuple(
            power
            for power in self.error_rates
            if power > 2 and values.filter(powers == power).n_unique() >= MIN_DECISIVE_VALUES
        )
        return replace(self, decisive_powers=decisive_powers)

    def _compute_ratios(
        self, magnitudes: FloatArray, expected_logs: FloatArray, powers: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the likelihood ratios of an error by each power: by magnitude and by digits."""
        logs = np.log10(magnitudes)
        magnitude_ratios = self.magnitude_density.compute_ratios(logs, powers)
        if self.residual_density:
            has_expectation = ~np.isnan(expected_logs)
            residual_ratios = self.residual_density.compute_ratios(
                (logs - expected_logs)[has_expectation], powers
            )
            magnitude_ratios[has_expectation] = np.where(
                powers > 0,
                residual_ratios**0.7 * magnitude_ratios[has_expectation] ** 0.3,
                magnitude_ratios[has_expectation],
            )
        return magnitude_ratios, self.digit_model.compute_ratios(magnitudes, powers)

    def _is_extreme(self, magnitudes: FloatArray) -> Mask:
        """Return a mask of the `magnitudes` that lie far beyond the valid range and its tail."""
        width = self.max_magnitude - (
            self.min_magnitude if len(self.signs) == 1 else -self.max_magnitude
        )
        is_far = (magnitudes > MIN_OUTLIER_RATIO * self.max_magnitude) & (
            magnitudes - self.max_magnitude > 5 * width
        )
        if self.patterns_only or self.has_large_outliers:
            return is_far & (magnitudes > 1e6 * self.max_magnitude)
        is_skewed = self.magnitude_density.knots[-1] - self.magnitude_density.knots[2] > 0.45
        is_far &= (
            magnitudes
            > (300 if is_skewed else MIN_AMOUNT_RATIO if self.is_amount else 1) * self.max_magnitude
        )
        return is_far & (
            self.magnitude_density.compute_tail_probability(np.log10(magnitudes)) < 2e-5
        )

    @classmethod
    def fit_initial(cls, values: pl.Series) -> Self | None:
        """Fit a model to `values`, cut at the first large jump in each outer decile."""
        magnitudes = np.abs(drop_missing(values).cast(pl.Float64).to_numpy())
        magnitudes.sort()
        magnitudes = magnitudes[
            np.searchsorted(magnitudes, _MIN_MAGNITUDE) : np.searchsorted(
                magnitudes, 1 / _MIN_MAGNITUDE
            )
        ]
        if len(magnitudes) < MIN_VALUES:
            return None
        patterns_only = (
            len(magnitudes) < values.count() / 2
            or np.count_nonzero(magnitudes[1:] > magnitudes[:-1]) < 7
        )
        signs = tuple(
            sign for sign, has_sign in ((-1, values < 0), (1, values > 0)) if has_sign.any()
        )
        return cls(*_fit_distribution(_trim_outliers(magnitudes)), signs, bool(patterns_only))

    def with_error_patterns(self, train: Table, name: str, hinted_powers: set[int]) -> Self:
        """Return the model with the error patterns that are evident in column `name`.

        One of `hinted_powers`, found in other columns, is added if it explains the values far
        better than the tail does.
        """
        indices, values = _find_outside_range(train[name], np.inf, 0)
        magnitudes = np.abs(values)
        expected_logs = predict_log_magnitudes(self.correlated_columns, train, indices)
        if len(magnitudes) < MIN_VALUES:
            return self
        model = self._fit_residuals(magnitudes, expected_logs)
        evident_powers = model._find_evident_powers(magnitudes, expected_logs)
        if not (evident_powers or hinted_powers):
            return model
        lower, upper = (10**log for log in model.magnitude_density.quartiles)
        is_outer = (magnitudes < lower) | (magnitudes > upper)
        ratios = np.multiply(
            *model._compute_ratios(magnitudes[is_outer], expected_logs[is_outer], POWERS)
        )
        powers = error_patterns.select_powers(
            dict(zip(POWERS.tolist(), ratios.T, strict=True)),
            evident_powers,
            hinted_powers,
            len(magnitudes),
        )
        if not len(powers):
            return model
        for _ in range(3):  # errors inflate the tails, so refit without them
            ratios = np.multiply(
                *model._compute_ratios(magnitudes[is_outer], expected_logs[is_outer], powers)
            )
            rates = error_patterns.estimate_error_rates(ratios, len(magnitudes))[0]
            is_valid = np.ones(len(magnitudes), bool)
            is_valid[is_outer] = ratios @ rates < 1
            if is_valid.mean() < MIN_VALID_FRACTION:
                return self
            model = self._refit_model(magnitudes[is_valid], expected_logs[is_valid])
        power_rates = zip(powers.tolist(), rates.tolist(), strict=True)
        return replace(
            model, error_rates={k: rate for k, rate in power_rates if rate > 0.5 / len(magnitudes)}
        )

    def with_shared_pattern(self, train: Table, name: str, rates: dict[int, float]) -> Self | None:
        """Return the model with the likeliest of the table's error patterns, or None.

        `rates` gives each power's fraction of a column. Errors can be fitted as a heavy tail, which
        then masks them. So the column is refitted without that fraction of suspect cells, and those
        that fit the new model are added back.
        """
        indices, values = _find_outside_range(train[name], np.inf, 0)
        if self.patterns_only or len(values) < MIN_VALUES:
            return None
        magnitudes = np.abs(values)
        # A power that puts even the small values far above every cell has no errors here.
        max_power = np.log10(3 * magnitudes.max()) - self.magnitude_density.knots[0]
        if not (rates := {power: rate for power, rate in rates.items() if power <= max_power}):
            return None
        expected_logs = predict_log_magnitudes(self.correlated_columns, train, indices)
        initial_model = self._fit_residuals(magnitudes, expected_logs)
        trials = [
            initial_model._evaluate_pattern(power, rate, magnitudes, expected_logs)
            for power, rate in rates.items()
        ]
        gain, model = max(trials, key=lambda trial: trial[0])
        # Any truncated tail looks lighter, so magnitudes alone need a much larger gain.
        if gain < (
            -4
            if model.residual_density
            else max(8, error_patterns.MIN_GAIN_PER_CELL * len(magnitudes))
        ):
            return None
        probability = 1 / (1 + float(np.exp(-gain)))
        return replace(
            model, error_rates={k: rate * probability for k, rate in model.error_rates.items()}
        )

    def _evaluate_pattern(
        self, power: int, rate: float, magnitudes: FloatArray, expected_logs: FloatArray
    ) -> tuple[float, Self]:
        """Return the log-likelihood gain of errors by `power` at `rate`, and their model."""

        is_large = magnitudes >= 10 ** self.magnitude_density.knots[2]

        def compute_odds(model: Self) -> FloatArray:
            ratios = model._compute_ratios(
                magnitudes[is_large], expected_logs[is_large], np.array([power])
            )
            odds = np.zeros(len(magnitudes))
            odds[is_large] = rate * np.multiply(*ratios)[:, 0]
            return odds

        odds = compute_odds(self)
        is_valid = odds < 1
        is_valid[np.argsort(-odds, kind="stable")[: int(np.ceil(rate * len(magnitudes)))]] = False
        for _ in range(3):
            if is_valid.mean() < MIN_VALID_FRACTION:
                return -np.inf, self
            model = self._refit_model(magnitudes[is_valid], expected_logs[is_valid])
            odds = compute_odds(model)
            is_valid = odds < 1
        # capped, so that no single cell makes a pattern
        gain = np.log1p(np.minimum(odds, 1000) - rate).sum()
        return float(gain), replace(model, error_rates={power: rate})

    def _refit_model(self, magnitudes: FloatArray, expected_logs: FloatArray) -> Self:
        model = type(self)(
            *_fit_distribution(_trim_outliers(np.sort(magnitudes))),
            self.signs,
            self.patterns_only,
            correlated_columns=self.correlated_columns,
        )
        return model._fit_residuals(magnitudes, expected_logs)

    def _fit_residuals(self, magnitudes: FloatArray, expected_logs: FloatArray) -> Self:
        residuals = np.sort((np.log10(magnitudes) - expected_logs)[~np.isnan(expected_logs)])
        if len(residuals) < 2 * MIN_VALUES:
            return self
        return replace(self, residual_density=MagnitudeDensity.fit(residuals, 0.08))

    def _find_evident_powers(self, magnitudes: FloatArray, expected_logs: FloatArray) -> set[int]:
        unique_magnitudes, first_indices, counts = np.unique(
            magnitudes, return_index=True, return_counts=True
        )
        logs = np.log10(unique_magnitudes)
        powers = POWERS[abs(POWERS) < logs[-1] - logs[0] + 0.1].tolist()
        # valid values pass through zero
        if len(self.signs) > 1 and self.digit_model.fixed_decimal_probability <= 0.9:
            powers = [power for power in powers if power > 0]
        evident_powers = {
            k
            for k in powers
            if error_patterns.has_shifted_copy(
                self.magnitude_density, self.digit_model, unique_magnitudes, logs, k
            )
        }
        if self.residual_density:
            residuals = logs - expected_logs[first_indices]
            order = np.argsort(residuals)[: np.count_nonzero(~np.isnan(residuals))]
            residual_arguments = (
                self.residual_density,
                self.digit_model,
                unique_magnitudes[order],
                residuals[order],
            )
            evident_powers = {k for k in evident_powers if k < 0} | {
                k
                for k in powers
                if (k > 2 or k in evident_powers)
                and error_patterns.has_shifted_copy(*residual_arguments, k)
            }
        if self.digit_model.fixed_decimal_probability > 0.9 and powers:
            largest_values = unique_magnitudes[np.cumsum(counts) > 0.95 * len(magnitudes)]
            evident_powers.update(
                error_patterns.find_trailing_zero_powers(self.digit_model, largest_values)
            )
        return evident_powers

    def widen_range(self, train: Table, name: str) -> Self:
        """Extend the valid range to all cells that are not errors, repeating until it is stable."""
        model = self
        while True:
            indices, values = _find_outside_range(
                train[name], model.min_magnitude, model.max_magnitude
            )
            outside_rows = train.select(
                [name, *(column.name for column in self.correlated_columns)]
            ).take(indices)
            error_indices, powers, _ = model.detect_errors(outside_rows, name)
            extreme_values = np.unique(np.abs(values[error_indices[powers == 0]]))
            # so many are a tail or a second population
            if len(extreme_values) > max(3, 0.01 * len(train)):
                error_indices = error_indices[powers != 0]
            valid_magnitudes = np.abs(np.delete(values, error_indices))
            if not len(valid_magnitudes):
                return model
            model = replace(
                model,
                min_magnitude=float(min(valid_magnitudes.min(), model.min_magnitude)),
                max_magnitude=float(max(valid_magnitudes.max(), model.max_magnitude)),
            )


_MIN_MAGNITUDE = 1e-290  # below this, and above its inverse, digits cannot be counted


def _find_outside_range(values: pl.Series, low: float, high: float) -> tuple[IntArray, FloatArray]:
    """Return the indices and values of non-zero cells with magnitude outside [low, high]."""
    values = values.cast(pl.Float64)
    minimum, maximum = cast(tuple[float | None, float], (values.min(), values.max()))
    if minimum is None or (max(-minimum, maximum) <= high and (minimum >= low or maximum <= -low)):
        return np.empty(0, np.int64), np.empty(0)
    numbers = values.to_numpy()
    magnitudes = np.abs(numbers)
    indices = np.flatnonzero((magnitudes > high) | ((magnitudes < low) & (magnitudes > 0)))
    indices = indices[(magnitudes[indices] > _MIN_MAGNITUDE)]
    return indices, numbers[indices]


def _trim_outliers(magnitudes: FloatArray) -> FloatArray:
    tail_count = max(1, len(magnitudes) // 10)
    lower_breaks = np.flatnonzero(
        magnitudes[1 : tail_count + 1] > MIN_OUTLIER_RATIO * magnitudes[:tail_count]
    )
    upper_breaks = np.flatnonzero(
        magnitudes[-tail_count:] > MIN_OUTLIER_RATIO * magnitudes[-tail_count - 1 : -1]
    )
    start = lower_breaks[-1] + 1 if len(lower_breaks) else 0
    return magnitudes[start : upper_breaks[0] - tail_count if len(upper_breaks) else None]


def _fit_distribution(magnitudes: FloatArray) -> tuple[MagnitudeDensity, DigitModel, float, float]:
    logs = np.log10(subsample_evenly(magnitudes, SAMPLE_SIZE))
    digit_model = DigitModel.fit(magnitudes)
    # Among small integers, tied quantiles would hide the tails.
    deciles = logs[[len(logs) // 10, -1 - len(logs) // 10]]
    min_tail_scale = np.log10(
        1 + 10.0 ** np.minimum(digit_model.modal_last_exponent - deciles, 1) / 2
    ).clip(0.02, 0.2)
    return (
        MagnitudeDensity.fit(logs, min_tail_scale),
        digit_model,
        float(magnitudes[0]),
        float(magnitudes[-1]),
    )
