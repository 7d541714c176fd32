"""The likely cause of a change in a numeric column: a sign, a unit, a factor or an offset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray
from pulcro.validation.comparison import ColumnComparison
from pulcro.validation.distributions import NumberDistribution, measure_distance
from pulcro.validation.findings import CheckKind, format_number

# A value in the first unit is `factor` times the value in the second.
UNIT_FACTORS = {
    ("hp", "kW"): 1.341,
    ("km", "miles"): 1.609,
    ("lb", "kg"): 2.205,
    ("cm", "inches"): 2.54,
    ("feet", "meters"): 3.281,
    ("liters", "gallons"): 3.785,
    ("days", "weeks"): 7,
    ("square feet", "square meters"): 10.76,
    ("months", "years"): 12,
    ("hours", "days"): 24,
    ("seconds", "minutes"): 60,
    ("percent", "fractions"): 100,
    ("days", "years"): 365.25,
    ("units", "thousands"): 1000,
    ("seconds", "hours"): 3600,
    ("units", "millions"): 1e6,
}
FACTOR_TOLERANCE = 0.05  # relative; it grows with the factor, since known factors get sparser
ESTIMATE_PENALTY = 0.04  # added to the distance of a fitted factor or offset
YEAR_RANGE, AGE_RANGE = (1900, 2100), (0, 125)


@dataclass(frozen=True)
class Cause:
    """The hypothesis that the batch holds `factor * value + offset` for a training value."""

    kind: CheckKind
    description: str  # a sentence without its subject, which is the column
    factor: float = 1
    offset: float = 0
    penalty: float = 0


def find_cause(comparison: ColumnComparison) -> Cause | None:
    """Return the simplest conversion that turns the training distribution into the batch's."""
    distribution, numbers = comparison.profile.numbers, comparison.numbers
    assert distribution is not None
    if cause := _match_years_and_ages(distribution, numbers):
        return cause

    def measure_residual(cause: Cause) -> float:
        restored = (numbers - cause.offset) / cause.factor
        if comparison.profile.is_integer:
            restored = np.round(restored)
        return measure_distance(distribution, pl.Series(restored)) + cause.penalty

    with np.errstate(all="ignore"):
        residuals = {
            cause: measure_residual(cause) for cause in _list_causes(distribution, numbers)
        }
    cause = min(residuals, key=residuals.__getitem__)
    # In a sparse column, the few values other than the mode barely affect either distance.
    is_explained = residuals[cause] <= min(comparison.max_distance, comparison.distance + 0.05, 0.5)
    return cause if is_explained else None


def _match_years_and_ages(distribution: NumberDistribution, numbers: FloatArray) -> Cause | None:
    training_range = distribution.knots[0], distribution.knots[-1]
    batch_range = np.quantile(numbers, [0.05, 0.95])
    for before, after, question in (
        (YEAR_RANGE, AGE_RANGE, "ages in place of years?"),
        (AGE_RANGE, YEAR_RANGE, "years in place of ages?"),
    ):
        if all(before[0] <= value <= before[1] for value in training_range) and all(
            after[0] <= value <= after[1] for value in batch_range
        ):
            medians = format_number(float(np.median(numbers))), format_number(distribution.median)
            description = f"has a median of {medians[0]}, against {medians[1]} in training"
            return Cause(CheckKind.SHIFT, f"{description}; {question}")
    return None


def _list_causes(distribution: NumberDistribution, numbers: FloatArray) -> Iterator[Cause]:
    if (numbers < 0).any() or distribution.knots[0] < 0:
        yield Cause(CheckKind.SIGN, "has the opposite sign of its training values.", -1)
    yield Cause(CheckKind.SCALE, "looks converted; °F in place of °C?", 1.8, 32, 0.02)
    yield Cause(CheckKind.SCALE, "looks converted; °C in place of °F?", 1 / 1.8, -32 / 1.8, 0.02)
    offset = None
    if distribution.mode is not None:
        distinct_numbers, counts = np.unique(numbers, return_counts=True)
        batch_mode = float(distinct_numbers[counts.argmax()])
        numbers, offset = numbers[numbers != batch_mode], batch_mode - distribution.mode
    if len(numbers) and distribution.quantiles:
        levels = np.linspace(0, 1, len(distribution.quantiles))
        inner = slice(len(levels) // 8, len(levels) - len(levels) // 8)
        before, after = np.array(distribution.quantiles)[inner], np.quantile(numbers, levels)[inner]
        offset = float(np.median(after - before)) if offset is None else offset
        if (is_nonzero := (before != 0) & (after != 0)).any():
            ratios = np.abs(after / before)[is_nonzero]
            yield from _list_factors(float(np.median(ratios)))
    if offset:
        amount = (
            f"{format_number(float(f'{abs(offset):.3g}'))} {'higher' if offset > 0 else 'lower'}"
        )
        description = f"is about {amount} than its training values."
        yield Cause(CheckKind.SHIFT, description, offset=offset, penalty=ESTIMATE_PENALTY)


def _list_factors(estimate: float) -> Iterator[Cause]:
    def describe_factor(factor: float) -> str:
        return f"is about {format_number(float(f'{factor:.3g}'))} times its training values"

    if not 0 < estimate < math.inf or abs(math.log(estimate)) < FACTOR_TOLERANCE:
        return
    yield Cause(
        CheckKind.SCALE, f"{describe_factor(estimate)}.", estimate, penalty=ESTIMATE_PENALTY
    )
    for units, unit_factor in UNIT_FACTORS.items():
        tolerance = FACTOR_TOLERANCE * (1 + 2 * math.log10(unit_factor))
        for factor, (new, old) in (unit_factor, units), (1 / unit_factor, units[::-1]):
            if abs(math.log(estimate / factor)) <= tolerance:
                yield Cause(
                    CheckKind.SCALE, f"{describe_factor(factor)}; {new} in place of {old}?", factor
                )
