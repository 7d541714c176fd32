"""Formatting of dates with no more precision than their source had."""

from typing import Literal

import polars as pl

MILLISECONDS_PER_DAY = 86_400_000
MICROSECONDS_PER_DAY = 1000 * MILLISECONDS_PER_DAY

Period = Literal["month", "quarter", "week"]
# "mixed" is a column of timestamps in which some cells have no time of day.
DatePrecision = Literal[Period, "mixed"]

_PERIOD_FORMATS = {"month": "%Y-%m", "quarter": "%Y-Q%q", "week": "%G-W%V"}
_INTERVALS = {"month": "1mo", "quarter": "1q", "week": "1w"}


def format_dates(values: pl.Series, iso_strings: pl.Series, precision: DatePrecision) -> pl.Series:
    """Shorten `iso_strings`, the ISO 8601 form of `values`, to `precision` where that is lossless.

    >>> from datetime import date
    >>> values = pl.Series([date(2021, 4, 1), date(2021, 4, 2)])
    >>> format_dates(values, values.cast(pl.String), "quarter").to_list()
    ['2021-Q2', '2021-04-02']
    """
    if not values.dtype.is_temporal():
        return iso_strings
    if precision == "mixed":
        return iso_strings.str.strip_suffix("T00:00:00")
    is_period_start = (values.dt.truncate(_INTERVALS[precision]) == values).fill_null(False)
    return values.dt.to_string(_PERIOD_FORMATS[precision]).zip_with(is_period_start, iso_strings)
