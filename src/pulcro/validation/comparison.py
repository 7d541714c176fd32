"""The comparison of each column of a batch with its profile, and the tolerance that applies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import FloatArray, Mask, drop_missing
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import parse_columns
from pulcro.validation.distributions import measure_distance, to_numbers
from pulcro.validation.profile import ColumnProfile, TrainingProfile, Variation
from pulcro.validation.significance import (
    MIN_BATCH_ROWS,
    compute_max_rate,
    compute_noise,
    compute_z_score,
)
from pulcro.validation.statistics import BatchSample, hash_rows

MIN_DISTANCE = 0.2  # the effect of moving a normal distribution by half a standard deviation
MIN_RATE_EFFECT = 0.1  # as a fraction of the cells that are usually unaffected
VARIATION_MARGIN = 1.5  # a new period may differ more than any training period did
MIN_EFFECTIVE_ROWS = 50  # however few rows are distinct
MIN_INDICATOR_VARIATION = 0.15
MIN_CLOCK_VARIATION = 0.3
MIN_PERIOD_DISTANCE = 0.07
CLOCK_GAIN = 2
INDICATOR_GAIN = 4  # the indicator columns of a period move by at least 1/4 of their maximum


@dataclass(frozen=True)
class ColumnComparison:
    name: str
    column: Column
    profile: ColumnProfile
    values: pl.Series  # of the sample, without the missing ones
    missing_rate: float
    row_count: float  # the number of independent rows in the sample
    value_count: float  # the same for `values`
    training_row_count: int
    z_score: float
    run_count: float  # `value_count`, or the number of runs if the column changes slowly
    variation: Variation  # what the batch's period or groups explain
    can_advance: bool = False  # it is a counter, and no other one shows that time stood still

    @cached_property
    def numbers(self) -> FloatArray:
        return to_numbers(self.values)

    @cached_property
    def distance(self) -> float:
        distribution = self.profile.distribution
        return (
            measure_distance(distribution, self.values) if distribution and len(self.values) else 0
        )

    @property
    def noise(self) -> float:
        distribution = self.profile.distribution
        return compute_noise(distribution, self.run_count, self.z_score) if distribution else 1

    @property
    def max_distance(self) -> float:
        return max(self.noise, MIN_DISTANCE) + VARIATION_MARGIN * self.variation.distance

    @property
    def is_date(self) -> bool:
        return self.column.kind is ColumnKind.DATE

    def compute_max_rate(self, training_rate: float, sample_size: float, variation: float) -> float:
        """Return the highest rate of missing or unseen values that passes."""
        noise_bound = compute_max_rate(
            training_rate, sample_size, self.training_row_count, self.z_score
        )
        effect_bound = training_rate + MIN_RATE_EFFECT * (1 - training_rate)
        return max(noise_bound, effect_bound) + VARIATION_MARGIN * variation * (1 - training_rate)


def measure_fit(cells: pl.Series, column: Column, profile: ColumnProfile) -> float | None:
    """Return the distance of another column's `cells` from `profile`, or None if it is large."""
    if (distribution := profile.distribution) is None:
        return None
    # The cells are either as typed, or formatted from parsed values.
    for notation in column, Column(kind=column.kind, time_unit=column.time_unit):
        values = parse_columns(RawTable({"": cells}), {"": notation})[""].drop_nulls()
        if len(values) > cells.count() / 2:
            distance = measure_distance(distribution, values)
            noise = compute_noise(distribution, len(values), compute_z_score(1))
            return distance if distance <= min(max(noise, MIN_DISTANCE), 0.5) else None
    return None


def compare_columns(
    profile: TrainingProfile,
    columns: Mapping[str, Column],
    sample: BatchSample,
    absent_names: Collection[str],
) -> dict[str, ColumnComparison]:
    """Return the comparison of each profiled column that the batch has."""
    rows = sample.to_table()
    names = [name for name in profile.columns if name in rows.columns and name not in absent_names]
    # Copies of a row add no evidence, unless the training rows repeat as often.
    distinct_count = len(np.unique(hash_rows(rows[name] for name in names)))
    row_count = min(len(rows), max(distinct_count / profile.distinct_rate, MIN_EFFECTIVE_ROWS))
    comparisons = []
    for name in names:
        value_count = row_count * rows[name].count() / max(len(rows), 1)
        comparisons.append(
            ColumnComparison(
                name,
                columns[name],
                profile.columns[name],
                values=drop_missing(rows[name]),
                missing_rate=sample.missing_counts[name] / max(sample.row_count, 1),
                row_count=row_count,
                value_count=value_count,
                training_row_count=profile.row_count,
                z_score=compute_z_score(len(names)),
                run_count=value_count,
                variation=Variation(),
            )
        )
    if comparisons and len(rows) >= MIN_BATCH_ROWS:
        comparisons = _add_variations(comparisons)
    return {comparison.name: comparison for comparison in comparisons}


def _add_variations(comparisons: list[ColumnComparison]) -> list[ColumnComparison]:
    """Give each column the variation that it is allowed in this batch.

    A batch from one period, or of a few groups, differs from the training rows in all columns that
    vary by period or group. If the other such columns show no difference, the batch is a mixture
    like the training rows, and their variation excuses nothing. A column that increases with the
    order, such as the time, shows this most directly.
    """
    # Shape: (columns, row orders).
    variations = np.array([[v.distance for v in c.profile.variations] for c in comparisons])
    variations *= np.array([[len(c.values) > 0] for c in comparisons])
    variations *= variations >= MIN_INDICATOR_VARIATION
    excesses = np.array([[max(c.distance - c.noise / 2, 0)] for c in comparisons])
    is_clock = np.array([[c.profile.is_increasing] for c in comparisons])
    is_clock = is_clock & (variations >= MIN_CLOCK_VARIATION)

    def compute_weights(is_indicator: Mask, gain: float) -> FloatArray:
        """Return how far the other indicators have moved, from 0 to 1, or NaN without any."""
        moved, total = (
            (matrix * is_indicator).sum(axis=0) - matrix * is_indicator
            for matrix in (np.minimum(excesses, variations), variations)
        )
        total = np.where(total < MIN_INDICATOR_VARIATION / 2, np.nan, total)
        return np.asarray(np.minimum(gain * moved / total, 1))

    clock_weights = compute_weights(is_clock, CLOCK_GAIN)
    weights = compute_weights(variations > 0, INDICATOR_GAIN)
    weights = np.where(np.isnan(clock_weights), weights, clock_weights)
    has_stopped = (clock_weights < 0.5).any(axis=1) & ~(clock_weights >= 0.5).any(axis=1)
    return [
        _with_variation(comparison, weights[index], bool(has_stopped[index]))
        for index, comparison in enumerate(comparisons)
    ]


def _with_variation(
    comparison: ColumnComparison, weights: FloatArray, has_stopped: bool
) -> ColumnComparison:
    """Combine the column's variation in each row order with `weights`, which are NaN if unknown."""
    profile, values = comparison.profile, comparison.values
    pairs = list(zip(profile.variations, np.nan_to_num(weights, nan=1).tolist(), strict=True))
    # The training periods understate how much any column can differ in a new one.
    min_distance = MIN_PERIOD_DISTANCE * float(np.nan_to_num(weights).max(initial=0))
    variation = Variation(
        max([min_distance, *(weight * item.distance for item, weight in pairs)]),
        max((weight * item.missing_rate for item, weight in pairs), default=0),
        max((weight * item.unseen_rate for item, weight in pairs), default=0),
        any(item.is_persistent and weight > 0.5 for item, weight in pairs),
    )
    run_count = comparison.value_count
    if variation.is_persistent:  # a run of equal values is one observation
        run_count = min(run_count, int(values.ne(values.shift()).sum()) + 1)
    can_advance = profile.is_increasing and not has_stopped
    return replace(comparison, variation=variation, run_count=run_count, can_advance=can_advance)
