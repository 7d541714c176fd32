"""Detection of placeholder dates, which stand for a missing value: 1900-01-01, 9999-12-31."""

from datetime import date

import numpy as np
import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.table import IntArray, Table
from pulcro.methods.repair.marker_scores import LIKELY_SCORE, MIN_SENTINEL_ROWS, POSSIBLE_SCORE
from pulcro.tables.type_inference.cells import map_unique
from pulcro.tables.type_inference.dates import NULL_DATE_PATTERN

_PLACEHOLDERS = [
    date.fromisoformat(text)
    for group in (
        # the epochs of .NET, Windows, spreadsheets, SAS and Unix (also west of Greenwich)
        "0001-01-01 1601-01-01 1899-12-30 1899-12-31 1900-01-01 1904-01-01 1960-01-01 1970-01-01",
        "1969-12-31",
        # the limits of database types
        "1000-01-01 1753-01-01 2079-06-06 4712-12-31 9999-12-31",
        # conventions of data entry
        "1111-11-11 1800-01-01 1901-01-01 2099-01-01 2099-12-31 2100-01-01 2999-01-01 2999-12-31",
        "3000-01-01 9999-01-01 9999-09-09",
    )
    for text in group.split()
]
_EPOCH = date(1970, 1, 1)
_MIN_DISTANCE_DAYS = 20 * 365  # from the other dates
_MIN_DISTINCT_DATES = 5  # fewer do not establish the range of a column
_PLAUSIBLE_YEARS = range(1001, 2900)


def get_calendar_days(table: Table, name: str) -> pl.Series:
    """Return the dates of column `name`, with `date.min` for cells such as 0 and 0001-01-01."""
    days = table[name].dt.date()
    if name not in table.unparsed:
        return days
    is_null_date = map_unique(
        table.unparsed[name], lambda text: text.str.contains(NULL_DATE_PATTERN)
    )
    return days.clone().scatter(is_null_date.arg_true(), date.min)


def score_placeholder_dates(table: Table, name: str) -> dict[date, float]:
    """Return the probability that each conventional date is a placeholder in column `name`.

    A date is decisive if it is repeated and far from the other dates. Distant dates that the
    column lacks are included, for new rows.
    """
    days = get_calendar_days(table, name)
    is_candidate = days.is_in(_PLACEHOLDERS)
    counts = dict(days.filter(is_candidate).value_counts().rows())
    other_days = days.filter(~is_candidate).to_physical().to_numpy().astype(np.int64)
    if not len(other_days):
        return {day: LIKELY_SCORE for day in _PLACEHOLDERS if day.year not in _PLAUSIBLE_YEARS}
    first_day = other_days.min()
    histogram = np.bincount(other_days - first_day)
    distinct_days = np.flatnonzero(histogram) + first_day
    distinct_counts = histogram[histogram > 0]
    # The range excludes the extreme 1%, so that a mistyped year does not widen it.
    ranks = np.array([0.01, 0.99]) * len(other_days)
    low, high = distinct_days[np.searchsorted(distinct_counts.cumsum(), ranks)]
    typical_step = np.median(np.diff(distinct_days)) if len(distinct_days) > 1 else 0
    margin = max(_MIN_DISTANCE_DAYS, 3 * typical_step)
    scores = {}
    for day in _PLACEHOLDERS:
        count, day_number = counts.get(day, 0), (day - _EPOCH).days
        neighbor_count = distinct_counts[np.abs(distinct_days - day_number) < margin].sum()
        if not low - margin < day_number < high + margin and neighbor_count <= count / 10:
            has_range = (
                len(distinct_days) >= _MIN_DISTINCT_DATES or day.year not in _PLAUSIBLE_YEARS
            )
            is_decisive = (
                has_range and count >= MIN_SENTINEL_ROWS and not _has_varying_time(table[name], day)
            )
            scores[day] = DECISIVE_SCORE if is_decisive else LIKELY_SCORE
        elif _is_spike(day_number, count, distinct_days, distinct_counts):
            scores[day] = POSSIBLE_SCORE
    return scores


def _has_varying_time(values: pl.Series, day: date) -> bool:
    """Whether `values` on `day` hold times of day, as when a spreadsheet stores a bare time."""
    return values.filter(values.dt.date() == day).n_unique() > 2


def _is_spike(day_number: int, count: int, distinct_days: IntArray, counts: IntArray) -> bool:
    """Whether `count` rows on `day_number` far exceed the `counts` of the nearest other days."""
    if count < MIN_SENTINEL_ROWS or len(distinct_days) < _MIN_DISTINCT_DATES:
        return False
    distances = np.abs(distinct_days - day_number)
    # Five years on each side include other New Year's Days, which are frequent in rounded dates.
    is_near = distances <= distances.min() + 5 * 366
    return bool(count >= 3 * counts[is_near].max())
