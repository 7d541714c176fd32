"""The checks of a column's distribution in a batch, judged by effect size."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from statistics import NormalDist

import numpy as np
import polars as pl

from pulcro.core.columns import Role
from pulcro.core.table import FloatArray, Table, to_strings
from pulcro.errors import format_names
from pulcro.tables.type_inference.cells import count_values
from pulcro.validation.causes import find_cause
from pulcro.validation.comparison import (
    MIN_DISTANCE,
    VARIATION_MARGIN,
    ColumnComparison,
    measure_fit,
)
from pulcro.validation.distributions import CategoryDistribution, NumberDistribution, compute_shares
from pulcro.validation.findings import CheckKind, Finding, format_number, format_rate
from pulcro.validation.row_checks import mask_out_of_range
from pulcro.validation.significance import FALSE_ALARM_RATE, MIN_BATCH_ROWS, compute_noise

MIN_CONSTANT_VALUES = 10
MIN_IMPOSSIBLE_VALUES = 3
RANGE_MARGIN = 0.5  # of the training range
MAX_SWAP_CANDIDATES = 30
MAX_EXAMPLES = 3


def check_columns(comparisons: Mapping[str, ColumnComparison], rows: Table) -> list[Finding]:
    """Return the findings on the used columns. `rows` is the sample of the batch."""
    findings, suspects = [], []
    for comparison in comparisons.values():
        is_label = comparison.column.role is Role.TARGET
        if not comparison.profile.is_used or (is_label and not len(comparison.values)):
            continue
        if not is_label and (finding := _check_missing(comparison, len(rows))):
            findings.append(finding)
        if len(rows) < MIN_BATCH_ROWS:
            continue
        if finding := _check_values(comparison):
            findings.append(replace(finding, kind=CheckKind.LABEL) if is_label else finding)
        unparsed = rows.unparsed.get(comparison.name)
        if finding or (unparsed is not None and unparsed.count() > len(comparison.values)):
            suspects.append(comparison)
    swaps = list(_find_swaps(suspects[:MAX_SWAP_CANDIDATES], rows))
    swapped_names = {swap.column for swap in swaps}
    return swaps + [finding for finding in findings if finding.column not in swapped_names]


def _check_missing(comparison: ColumnComparison, sample_size: int) -> Finding | None:
    name, rate, training_rate = (
        comparison.name,
        comparison.missing_rate,
        comparison.profile.missing_rate,
    )
    is_large = sample_size >= MIN_BATCH_ROWS
    if training_rate is None:
        is_empty = is_large and rate == 1
        message = f'"{name}" is empty, so the recipe has only estimates for it.'
        return Finding(CheckKind.MISSING, name, message) if is_empty else None
    max_rate = comparison.compute_max_rate(
        training_rate, comparison.row_count, comparison.variation.missing_rate
    )
    is_excessive = is_large and rate > max_rate
    baseline = f"{format_rate(training_rate)} in training"
    # An empty column is reported even if some training periods were empty too.
    if rate == 1 and sample_size > 1 and training_rate**sample_size < FALSE_ALARM_RATE:
        message = f'"{name}" is empty (missing in {baseline}), so any values for it are estimates.'
        return Finding(CheckKind.MISSING, name, message, can_fail=is_excessive)
    message = f'"{name}" is missing in {format_rate(rate)} of the rows, against {baseline}.'
    return Finding(CheckKind.MISSING, name, message, rate) if is_excessive else None


def _check_values(comparison: ColumnComparison) -> Finding | None:
    profile, values = comparison.profile, comparison.values
    # Dates move on, and a nightly batch has only one. The row checks cover their range.
    if profile.distribution is None or comparison.is_date or not len(values):
        return None
    if len(values) >= MIN_CONSTANT_VALUES and (values == values[0]).all():
        if _is_expected_constant(comparison):
            return None
        if finding := _check_constant(comparison):
            return finding
    if profile.numbers:
        return _check_numbers(comparison, profile.numbers)
    assert profile.categories is not None
    return _check_categories(comparison, profile.categories)


def _get_training_share(comparison: ColumnComparison) -> float:
    """Return the share in training of the bin of the batch's first value."""
    distribution = comparison.profile.distribution
    assert distribution is not None
    return float(distribution.bin_shares[distribution.assign_bins(comparison.values.head(1))[0]])


def _is_expected_constant(comparison: ColumnComparison) -> bool:
    """Return whether the one value of the column is that of a period or a group."""
    if _has_advanced(comparison):
        return True
    if numbers := comparison.profile.numbers:
        is_known = numbers.knots[0] <= comparison.numbers[0] <= numbers.knots[-1]
    else:
        is_known = _get_training_share(comparison) > 0 or comparison.variation.unseen_rate > 0.5
    return comparison.variation.is_persistent and is_known


def _has_advanced(comparison: ColumnComparison) -> bool:
    """Return whether a counter or a year has moved on, within its limits."""
    profile = comparison.profile
    if not (comparison.can_advance and profile.numbers and profile.limits):
        return False
    return bool(profile.numbers.median <= np.median(comparison.numbers) <= profile.limits[1])


def _check_constant(comparison: ColumnComparison) -> Finding | None:
    distribution, share = comparison.profile.distribution, _get_training_share(comparison)
    assert distribution is not None
    if isinstance(distribution, CategoryDistribution) and distribution.is_format:
        share = 0  # most of its values are rare
    # The probability that all other values would fall among the training rows by chance.
    other_count = distribution.count * (1 - share)
    probability = (1 + comparison.value_count / distribution.count) ** -other_count
    if probability > NormalDist().cdf(-comparison.z_score):
        return None
    value = to_strings(comparison.values.head(1))[0]
    value = f'"{value}"' if comparison.values.dtype == pl.String else value
    message = f'"{comparison.name}" is always {value}, but varied in training; a default value?'
    return Finding(CheckKind.CONSTANT, comparison.name, message, 1 - share)


def _check_numbers(
    comparison: ColumnComparison, distribution: NumberDistribution
) -> Finding | None:
    name, profile, numbers = comparison.name, comparison.profile, comparison.numbers
    # In a sparse column, only the values other than the mode show a change of scale or sign.
    other_numbers = distribution.drop_mode(numbers)
    min_count = max(len(other_numbers) / 2, MIN_IMPOSSIBLE_VALUES)
    is_out_of_range = (
        profile.limits is not None
        and mask_out_of_range(pl.Series(other_numbers), profile.limits).sum() >= min_count
    )
    has_fractions = profile.is_integer and np.count_nonzero(other_numbers % 1) >= min_count
    is_shifted = not _has_advanced(comparison) and (
        comparison.distance > comparison.max_distance
        or _has_left_range(distribution, numbers)
        or _is_shifted_beside_mode(comparison, distribution, other_numbers)
    )
    if not (is_out_of_range or has_fractions or is_shifted):
        return None
    if cause := find_cause(comparison):
        return Finding(cause.kind, name, f'"{name}" {cause.description}', comparison.distance)
    if not (is_out_of_range or is_shifted):
        message = f'"{name}" has fractions, but held only integers in training.'
        return Finding(CheckKind.FORMAT, name, message, float(np.mean(numbers % 1 != 0)))
    return Finding(CheckKind.SHIFT, name, _describe_shift(comparison), comparison.distance)


def _has_left_range(distribution: NumberDistribution, numbers: FloatArray) -> bool:
    """Return whether most `numbers` are further out than any new period explains."""
    low, high = distribution.knots[0], distribution.knots[-1]
    margin = RANGE_MARGIN * (high - low)
    return (
        margin > 0
        and len(numbers) >= MIN_CONSTANT_VALUES
        and not low - margin <= np.median(numbers) <= high + margin
    )


def _is_shifted_beside_mode(
    comparison: ColumnComparison, distribution: NumberDistribution, other_numbers: FloatArray
) -> bool:
    if distribution.mode is None or not len(other_numbers):
        return False
    reference = distribution.bin_shares.copy()
    reference[distribution.assign_bins(pl.Series([distribution.mode]))] = 0
    if not (other_share := float(reference.sum())):
        return False
    shares = compute_shares(distribution, pl.Series(other_numbers))
    noise = compute_noise(
        replace(distribution, count=max(round(distribution.count * other_share), 1)),
        comparison.run_count * len(other_numbers) / len(comparison.values),
        comparison.z_score,
    )
    variation = VARIATION_MARGIN * comparison.variation.distance / other_share
    distance = distribution.compute_distance(shares, reference / other_share)
    return bool(distance > max(noise, MIN_DISTANCE) + variation)


def _describe_shift(comparison: ColumnComparison) -> str:
    """Describe a value that has become frequent, or else the center and the range."""
    distribution, numbers = comparison.profile.numbers, comparison.numbers
    assert distribution is not None
    distinct_numbers, counts = np.unique(numbers, return_counts=True)
    mode, share = distinct_numbers[counts.argmax()], counts.max() / len(numbers)
    training_share = distribution.bin_shares[distribution.assign_bins(pl.Series([mode]))[0]]
    if share - training_share > 0.7 * comparison.distance:
        return (
            f'"{comparison.name}" is {format_number(mode)} in {format_rate(share)} of its values, '
            f"against at most {format_rate(training_share)} in training; a default value?"
        )
    low, median, high = map(format_number, np.quantile(numbers, [0.01, 0.5, 0.99]))
    training_low, training_high = (format_number(distribution.knots[i]) for i in (0, -1))
    return (
        f'"{comparison.name}" has shifted: it runs from {low} to {high} with a median of {median}, '
        f"against {training_low} to {training_high} and {format_number(distribution.median)} in "
        "training."
    )


def _check_categories(
    comparison: ColumnComparison, distribution: CategoryDistribution
) -> Finding | None:
    name, values = comparison.name, comparison.values
    unseen = to_strings(distribution.list_unseen(values))
    rate = len(unseen) / len(values)
    if rate > comparison.compute_max_rate(
        distribution.unseen_rate, comparison.value_count, comparison.variation.unseen_rate
    ):
        kind = CheckKind.FORMAT if distribution.is_format else CheckKind.CATEGORY
        message = (
            f'"{name}" has a new {kind} in {format_rate(rate)} of its values, against '
            f"{format_rate(distribution.unseen_rate)} in training: "
            f"{format_names(count_values(unseen)['cell'].str.head(40), MAX_EXAMPLES)}."
        )
        return Finding(kind, name, message, rate)
    if comparison.distance <= comparison.max_distance:
        return None
    shares, training_shares = compute_shares(distribution, values), distribution.bin_shares
    index = int(np.abs(shares - training_shares)[:-1].argmax()) if distribution.shares else 0
    key = f'"{next(iter(list(distribution.shares)[index:]), "")}"'
    message = (
        f'"{name}" has another mix of values: {"the format " * distribution.is_format}{key} is '
        f"{format_rate(shares[index])} of them, against {format_rate(training_shares[index])} in "
        "training."
    )
    return Finding(CheckKind.SHIFT, name, message, comparison.distance)


def _find_swaps(suspects: list[ColumnComparison], rows: Table) -> Iterator[Finding]:
    """Yield two findings for each pair of `suspects` that fit each other's profile."""
    cells = {suspect.name: rows.get_strings(suspect.name) for suspect in suspects}
    for first, second in combinations(suspects, 2):
        pairs = (first, second), (second, first)
        if all(
            b.name in cells and measure_fit(cells[b.name], a.column, a.profile) is not None
            for a, b in pairs
        ):
            for comparison, other in pairs:
                del cells[comparison.name]
                message = f'"{comparison.name}" has the values of "{other.name}"; are they swapped?'
                yield Finding(CheckKind.SWAP, comparison.name, message, suggestion=other.name)
