"""The date grammar: each cell's shape determines a format string, which Polars parses."""

import re
from datetime import time
from functools import lru_cache

import polars as pl

from pulcro.core.columns import Column
from pulcro.core.table import set_missing

ISO_PATTERN = r"^\s*[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9:.]+ ?(Z|UTC|[-+][0-9:]+)?)?\s*$"
DATE_LIKE_PATTERN = r"[0-9][-/.] ?[0-9]+[-/.] ?[0-9]|[A-Za-z]{3}.*[0-9]{2}"
# A date that starts with its day and month, in either order.
DAY_AND_MONTH_PATTERN = r"^\s*(?<a>[0-9]{1,2})(?<mark>[-/.]) ?(?<b>[0-9]{1,2})[-/.] ?[0-9]{2}"
# Placeholders that are not valid dates, or whose year is 1: 0, 99999999, 0001-01-01, 1/1/0001.
NULL_DATE_PATTERN = (
    r"^\s*(0+(\.0)?|9{8}(\.0)?|0+[-/.]0+[-/.]0+|9999[-/.]99[-/.]99|99[-/.]99[-/.]9999"
    r"|00010101|0001[-/.]0?1[-/.]0?1|0?1[-/.]0?1[-/.]0001|1900-01-00|0?[01][-/.]0?0[-/.]1900"
    r"|0?0[-/.]0?1[-/.]1900)([T ](00?|12):00[0:.+ Z]*(AM)?)?\s*$"
)

_POLARS_LAST_YEAR = 2069  # of the century in which Polars reads %y
_MONTH = (
    r"(?i)jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)
_NORMALIZATIONS = {
    r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r"(?i)([0-9])(st|nd|rd|th)\b( of\b)?": "$1",
    r"(?i)\bsept\b": "Sep",
    r"(?i)([ap])\.m\.$": "${1}m",
    r" ?(Z|UTC|GMT)$": "+00:00",
    r"(UTC|GMT)([-+])([0-9]{2}(:?[0-9]{2})?)$": "$2$3",
    r"(UTC|GMT)([-+])([0-9](:[0-9]{2})?)$": "${2}0$3",
}
# In a shape, 0 is a digit and M a month's name.
_DATE_FORMATS = {
    r"0000([-/.])00?([-/.])00?": "%Y{}%m{}%d",
    r"00000000": "%Y%m%d",
    r"00?([-/.] ?)00?([-/.] ?)(?:0000|00)": "{first}{}{second}{}{year}",
    r"00?([-/. ]*)M([-/., ]*)(?:0000|00)": "%d{}%B{}{year}",
    r"M([-/. ]+)00?([-/, ]+)(?:0000|00)": "%B{}%d{}{year}",
    r"0000([-/. ]+)M([-/. ]+)00?": "%Y{}%B{}%d",
}
_TIME_PATTERN = re.compile(
    r"(T|,? +| at )00?([:.])00(\2(?:00)(\.0+)?)?( ?[AaPp][Mm])?( ?[-+]00:?(?:00)?)?$"
)


def get_dtype(column: Column) -> pl.DataType:
    return pl.Datetime(column.time_unit, column.time_zone) if column.time_unit else pl.Date()


def normalize_dates(text: pl.Series) -> pl.Series:
    """Remove weekdays and ordinal suffixes, and normalize tokens that no format string accepts."""
    cell = pl.first().str.strip_chars()
    for pattern, replacement in _NORMALIZATIONS.items():
        cell = cell.str.replace(pattern, replacement)
    return text.to_frame().select(cell).to_series()


def to_shapes(text: pl.Series) -> pl.Series:
    return text.str.replace_all("[0-9]", "0").str.replace(_MONTH, "M")


@lru_cache(maxsize=1024)
def get_format(shape: str, day_first: bool) -> str | None:
    """Return the format string for dates of `shape`, or None if there is none.

    >>> get_format("0/00/0000 0:00 PM", False), get_format("00-M-00", False)
    ('%m/%d/%Y %I:%M %p', '%d-%B-%y')
    """
    time_format = ""
    if match := _TIME_PATTERN.search(shape):
        prefix, time_separator, seconds, fraction, meridiem, zone = match.groups("")
        time_format = (
            prefix
            + ("%I" if meridiem else "%H")
            + f"{time_separator}%M"
            + f"{time_separator}%S" * bool(seconds)
            + "%.f" * bool(fraction)
            + re.sub(r"\S+", "%p", meridiem)
            + re.sub(r"\S+", "%#z", zone)
        )
        shape = shape[: match.start()]
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    year = "%Y" if shape.endswith("0000") else "%y"
    for pattern, template in _DATE_FORMATS.items():
        if match := re.fullmatch(pattern, shape):
            return (
                template.format(*match.groups(), first=first, second=second, year=year)
                + time_format
            )
    return None


def parse_with_format(text: pl.Series, date_format: str, column: Column) -> pl.Series:
    """Parse `text` with `date_format` into timestamps of `column`; null where it does not match."""
    if date_format == "%Y%m%d":  # this format would also accept 2020111
        text = text.str.extract(r"^([0-9]{8})(\.0)?$")
    if "%d %y" in date_format:  # this would read "March 2021" as 20 March 2021
        text = set_missing(text, text.str.contains(r"^\s*\p{L}+[-/. ]+[0-9]{3}"))
    if column.strict_time_zone and ("%#z" in date_format) != bool(column.time_zone):
        text = text.clear(len(text))
    timestamps = text.str.to_datetime(date_format, time_unit=column.time_unit or "us", strict=False)
    if "%Y" in date_format:  # %Y also accepts 20 as the year 20
        is_too_early = timestamps.dt.year() < 1000
        timestamps = set_missing(timestamps, is_too_early) if is_too_early.any() else timestamps
    if "%y" in date_format and column.last_year != _POLARS_LAST_YEAR:
        centuries = (column.last_year - timestamps.dt.year()) // 100
        timestamps = timestamps.dt.offset_by((100 * centuries).cast(pl.String) + "y")
    return convert_time_zone(timestamps, column)


def convert_time_zone(timestamps: pl.Series, column: Column) -> pl.Series:
    """Convert `timestamps` to the unit and time zone of `column`. Naive values are localized."""
    assert isinstance(timestamps.dtype, pl.Datetime)
    timestamps = timestamps.dt.cast_time_unit(column.time_unit or "us")
    if timestamps.dtype.time_zone:  # type: ignore[attr-defined]
        timestamps = timestamps.dt.convert_time_zone(column.time_zone or "UTC")
        return timestamps if column.time_zone else timestamps.dt.replace_time_zone(None)
    if column.time_zone is None:
        return timestamps
    return timestamps.dt.replace_time_zone(column.time_zone, ambiguous="null", non_existent="null")


def parse_any_format(text: pl.Series, column: Column) -> pl.Series:
    """Parse dates in any supported format into timestamps; null where invalid or ambiguous.

    A cell that is invalid in the column's day-month order is parsed in the other order.
    """
    text = normalize_dates(text).rename("")
    timestamps = convert_time_zone(pl.Series("", dtype=pl.Datetime), column).clear(len(text))
    cells = pl.DataFrame({"text": text, "shape": to_shapes(text)}).with_row_index()
    date_shapes = [
        shape for shape in cells["shape"].drop_nulls().unique() if get_format(shape, True)
    ]
    for (shape,), group in cells.filter(pl.col("shape").is_in(date_shapes)).group_by("shape"):
        is_opposite = shape.lstrip("0")[:1] in set(column.swapped_separators)
        order = bool(column.day_first) != is_opposite
        preferred, swapped = (
            parse_with_format(group["text"], get_format(shape, day_first) or "", column)
            for day_first in (order, not order)
        )
        parsed = preferred.fill_null(swapped)
        if column.day_first is None:
            parsed = parsed.set((preferred != swapped).fill_null(False), None)
        timestamps = timestamps.scatter(group["index"], parsed)
    return timestamps


def narrow_to_dates(timestamps: pl.Series, column: Column) -> pl.Series:
    """Convert `timestamps` to dates if `column` has no time unit and no time of day is lost."""
    if column.time_unit or (timestamps.dt.time() != time()).any():
        return timestamps
    return timestamps.dt.date()
