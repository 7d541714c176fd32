"""Detection of sentinel numbers for missing values: -999, 9999, -200, a blood pressure of 0."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.repair import name_hints

_NINES = [10.0**digits - 1 for digits in range(2, 11)]
_DECIMAL_NINES = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 99999.99, 999.25]
_TYPE_LIMITS = [-32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1, 1e20, 1e30, -1e30]
# For these codes one cell is enough evidence, if it lies far from the column's values.
COMMON_SENTINELS = frozenset(
    [
        -9.0,
        *map(float, _TYPE_LIMITS),
        *(sign * code for code in _NINES + _DECIMAL_NINES for sign in (1, -1)),
    ]
)
_COMMON_CODES = np.array(sorted(COMMON_SENTINELS))
# These codes must occur repeatedly: 888, 997, -200, 1e6.
_CODE_LIKE = re.compile(r"-?(([1-9])\2+|9+[5-8]|[1-9]00+)")

MIN_DISTINCT_VALUES = 8  # with fewer, all values may be codes


@dataclass(frozen=True)
class ValueHistogram:
    """A column's sorted distinct values and their counts."""

    values: FloatArray
    counts: IntArray

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        return type(self)(self.values[selection], self.counts[selection])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def get_count(self, value: float) -> int:
        index = np.searchsorted(self.values, value)
        return int(self.counts[index]) if index < len(self) and self.values[index] == value else 0

    def list_common_codes(self) -> list[float]:
        """Return the `COMMON_SENTINELS` among the values."""
        nearest_values = self.values.take(self.values.searchsorted(_COMMON_CODES), mode="clip")
        return list(_COMMON_CODES[nearest_values == _COMMON_CODES].tolist())

    def compute_quantiles(self, *probabilities: float) -> FloatArray:
        ranks = np.cumsum(self.counts)
        return np.asarray(self.values[np.searchsorted(ranks, np.array(probabilities) * ranks[-1])])

    def negate_values(self) -> Self:
        return type(self)(-self.values[::-1], self.counts[::-1])


@np.errstate(over="ignore")  # an infinite range is acceptable
def find_sentinels(name: str, numbers: FloatArray, check_zeros: bool) -> list[float]:
    """Return the sentinels in `numbers`, and the common ones to treat as such in new rows."""
    if not len(numbers):
        return []
    histogram = ValueHistogram(*np.unique(numbers, return_counts=True))
    candidates = _find_candidates(histogram)
    # Codes occur in families (997, 998, 999), so each is tested with the others excluded.
    remainder = histogram[~np.isin(histogram.values, candidates)] if candidates else histogram
    if len(remainder):
        low, high = remainder.values[[0, -1]]
        distant_codes = [
            candidate
            for candidate in candidates
            if abs(candidate) > 90 and not low <= 0.9 * candidate <= high
        ]
        remainder = (
            histogram[~np.isin(histogram.values, distant_codes)] if candidates else histogram
        )
    if remainder.total < 5:
        return []
    sentinels = [
        candidate
        for candidate in candidates
        if _is_sentinel(candidate, histogram, remainder)
        and not _is_plausible_for_name(candidate, name, remainder)
    ]
    remainder = histogram[~np.isin(histogram.values, sentinels)] if sentinels else histogram
    if len(remainder):
        codes = _find_negative_codes(remainder)
        codes = (
            [] if any(_is_plausible_for_name(code, name, remainder) for code in codes) else codes
        )
        sentinels, remainder = sentinels + codes, remainder[len(codes) :]
        if check_zeros and _is_zero_impossible(name, remainder):
            sentinels.append(0.0)
        low, high = remainder.values[[0, -1]].tolist()
        unseen_codes = [
            code
            for code in COMMON_SENTINELS.difference(histogram.list_common_codes())
            if not low <= code <= high
        ]
        sentinels += [code for code in unseen_codes if _is_far(code, 1, low, high)]
    return sorted(sentinels)


def _find_candidates(histogram: ValueHistogram) -> list[float]:
    indices = {*range(min(4, len(histogram))), *range(max(0, len(histogram) - 4), len(histogram))}
    indices |= {
        int(histogram.counts.argmax()),
        *np.flatnonzero(histogram.counts > 0.02 * histogram.total),
    }
    frequent_values = [
        float(histogram.values[index]) for index in indices if histogram.counts[index] >= 3
    ]
    code_like = [value for value in frequent_values if _CODE_LIKE.fullmatch(f"{value:.15g}")]
    return sorted({*histogram.list_common_codes(), *code_like})


def _is_plausible_for_name(code: float, name: str, remainder: ValueHistogram) -> bool:
    """Return whether the column `name` makes `code` a plausible value.

    Examples are a price of 99 and, if the values reach down to about zero, a balance of -200 or a
    floor of -1.
    """
    low, high = remainder.values[[0, -1]]
    if code < 0:
        return (
            name_hints.is_signed(name)
            and code not in COMMON_SENTINELS
            and low - code < (high - low) / 3
        )
    return name_hints.is_amount(name) and code < 100 and code < 5 * high


def _is_far(code: float, count: int, low: float, high: float) -> bool:
    if code < 0 <= low:
        return code <= -99 or count > 1 or high > low > 9
    multiplier = 5 if abs(code) < 100 and count == 1 else 2
    distance = max(code - high, low - code)
    return bool(distance > multiplier * (high - low) and abs(code) > 2 * max(-low, high))


def _is_sentinel(value: float, histogram: ValueHistogram, remainder: ValueHistogram) -> bool:
    count, is_common = histogram.get_count(value), value in COMMON_SENTINELS
    remainder = remainder[remainder.values != value]
    if len(remainder) < (1 if value <= -999 else 2):
        return False
    if value < 0 <= remainder.values[0]:
        return (is_common and value <= -99) or (
            value <= -50 and len(remainder) >= MIN_DISTINCT_VALUES
        )
    # Negate if needed, so that the candidate is positive and above the bulk of the column.
    oriented, magnitude = (remainder.negate_values(), -value) if value < 0 else (remainder, value)
    index = int(np.searchsorted(oriented.values, magnitude))
    lower_part, upper_part = oriented[:index], oriented[index:]
    if value > 0 and _has_nine_endings(remainder):
        return False
    if not is_common and _is_isolated_tail_spike(value, count, oriented):
        return True
    if len(lower_part) > 1 and upper_part.total <= (0.03 * oriented.total if count >= 3 else 0):
        low, high = lower_part.values[[0, -1]]
        if not is_common:
            lower, upper = lower_part.compute_quantiles(0.25, 0.75)
            is_light_tailed = len(lower_part) >= MIN_DISTINCT_VALUES and high - low < 8 * (
                upper - lower
            )
            has_related_code = any(
                histogram.get_count(code) for code in COMMON_SENTINELS if 0 < abs(code - value) < 5
            )
            is_far = magnitude - high > (2 if value < 0 or has_related_code else 5) * (high - low)
            return bool(
                is_far and magnitude > 2 * abs(high) and (is_light_tailed or has_related_code)
            )
        if _is_far(magnitude, count, low, high) or _is_detached_spike(magnitude, count, lower_part):
            return True
    return (
        is_common and (magnitude > 990 or value < -90) and _is_spike(value, count, oriented, index)
    )


def _has_nine_endings(histogram: ValueHistogram) -> bool:
    """Return whether many values end in 9, like the prices 49 and 19.99, so that 999 is valid."""
    sample = histogram[:: max(1, len(histogram) // 2000)]
    sample = ValueHistogram(np.abs(sample.values), sample.counts)
    ends_in_nine = (sample.values % 10 == 9) | np.isclose(sample.values % 1, 0.99)
    return bool(
        ends_in_nine.mean() > 0.4
        or sample.counts[sample.values % 100 == 99].sum() > 0.05 * sample.total
    )


def _is_detached_spike(magnitude: float, count: int, lower_part: ValueHistogram) -> bool:
    """Return whether a spike above the maximum is detached. A cap has values right up to it."""
    high = lower_part.values[-1]
    if (
        len(lower_part) < MIN_DISTINCT_VALUES
        or count < 3
        or high <= 0
        or lower_part.get_count(0) > lower_part.total / 2
    ):
        return False
    return bool(
        count * np.log(magnitude / (high + 1)) > 5 and count > 1.5 * lower_part.counts[-5:].mean()
    )


def _is_isolated_tail_spike(value: float, count: int, oriented: ValueHistogram) -> bool:
    """Return whether `value`, such as -200 or 8888, is a spike in an otherwise sparse tail."""
    magnitude = abs(value)
    if (
        magnitude < 100
        or count < max(5, 0.005 * oriented.total)
        or (value > 0 and value % 100 == 0)
    ):
        return False
    tail = oriented[oriented.values > magnitude / 2]
    neighborhood = tail[tail.values < magnitude * 2]
    return (
        len(oriented) > 5 * MIN_DISTINCT_VALUES
        and neighborhood.total < count / 4
        and tail.total < 0.05 * oriented.total
    )


def _is_spike(value: float, count: int, oriented: ValueHistogram, index: int) -> bool:
    """Return whether `value`, in or near the range, is far more frequent than its neighbors."""
    if len(oriented) < MIN_DISTINCT_VALUES:
        return False
    neighborhood = oriented[max(0, index - 10) : index + 10]
    if value < 0:
        return bool(
            count >= max(10 * float(np.median(neighborhood.counts)), 0.01 * oriented.total)
            or count >= max(3 * int(neighborhood.counts.max()), 0.002 * oriented.total)
        )
    is_at_maximum = index == len(oriented)
    # round amounts are naturally frequent
    non_round_counts = neighborhood.counts[neighborhood.values % 50 != 0]
    return not is_at_maximum and bool(
        count >= max(5 * non_round_counts.max(initial=1), 0.005 * oriented.total)
    )


def _find_negative_codes(histogram: ValueHistogram) -> list[float]:
    """Return up to three repeated negative integers in an otherwise non-negative column."""
    negative_count = int(np.searchsorted(histogram.values, 0))
    codes, remainder = histogram[:negative_count], histogram[negative_count:]
    if (
        not 0 < negative_count <= 3
        or len(remainder) < MIN_DISTINCT_VALUES
        or (codes.values % 1).any()
    ):
        return []
    lower, upper = remainder.compute_quantiles(0.05, 0.95)
    distance = remainder.values[0] - codes.values[-1]
    if codes.counts.min() < 2 and (
        negative_count > 1 or codes.values[0] != -1 or distance < (upper - lower) / 5
    ):
        return []
    if codes.values[0] < -9 and not _CODE_LIKE.fullmatch(f"{codes.values[0]:.0f}"):
        return []
    step = np.median(np.diff(remainder.values[:MIN_DISTINCT_VALUES]))
    if distance > 3 * step and codes.total * distance / step > 2 * remainder.counts[:3].min():
        return list(map(float, codes.values))
    # If -1 were valid, the counts would decline toward it, with no sharp boundary or spike.
    first_count, second_count = remainder.counts[:2]
    has_sharp_boundary = (
        first_count >= max(second_count, 0.05 * remainder.total, 8)
        or codes.total > 2 * max(first_count, second_count) + 2
    )
    return [-1.0] if negative_count == 1 and codes.values[0] == -1 and has_sharp_boundary else []


def _is_zero_impossible(name: str, histogram: ValueHistogram) -> bool:
    """Return whether zero is a sentinel, because the other values are far from it.

    The values alone cannot distinguish a skinfold from a garage area, so `name` is also used.
    """
    if histogram.values[0] < 0:
        return False
    remainder = histogram[int(histogram.values[0] == 0) :]
    if len(remainder) < MIN_DISTINCT_VALUES or remainder.total < 0.4 * histogram.total:
        return False
    minimum, fifth_percentile, lower, median, upper = remainder.compute_quantiles(
        0, 0.05, 0.25, 0.5, 0.75
    )
    if name_hints.is_never_zero(name):
        step = np.median(np.diff(remainder.values))
        return bool(fifth_percentile > 0.2 * median and minimum > 3 * step)
    return bool(
        0 < histogram.get_count(0) <= 0.1 * histogram.total
        and not name_hints.may_be_zero(name)
        and median > 3.5 * (upper - lower)
        and minimum > 0.33 * median
    )
