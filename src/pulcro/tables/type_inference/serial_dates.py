"""Spreadsheet serials: day counts from 1900 or 1904, whose fraction is the time of day."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, Mask, set_missing, to_float_array
from pulcro.tables.type_inference.cells import sample_cells

# Five digits, so from 1927. A shorter number may be a year, or a code such as 9999.
SERIAL_PATTERN = r"^\s*([1-7][0-9]{4}(?:[.,][0-9]+)?)\s*$"

type DateSystem = Literal[1900, 1904]

_UNIX_EPOCH_SERIALS: dict[DateSystem, int] = {1900: 25_569, 1904: 24_107}
_SECONDS_PER_DAY = 86_400
_MARGIN_DAYS = 366  # by which serials and dates may exceed each other's range
_MAX_FUTURE_YEARS = 50
_EXTRA_YEARS = 10  # for new rows, in a column that is mostly serials
_SAMPLE_SIZE = 20_000
_MIN_1904_CELLS = 3


@dataclass(frozen=True)
class SerialDates:
    """The date system of a column's serials, and the years in which a number counts as one."""

    system: DateSystem
    first_year: int
    last_year: int

    def parse_serials(self, text: pl.Series) -> pl.Series:
        """Return the timestamps of the serials in `text`, and null for other cells.

        >>> SerialDates(1900, 2020, 2022).parse_serials(pl.Series(["44197.51042", "12"])).to_list()
        [datetime.datetime(2021, 1, 1, 12, 15), None]
        """
        seconds = (read_serials(text) - _UNIX_EPOCH_SERIALS[self.system]) * _SECONDS_PER_DAY
        # A remainder below the precision of the text is a rounding error, not milliseconds.
        decimals = text.str.extract("[.,]([0-9]+)").str.len_bytes().fill_null(0).cast(pl.Float64)
        is_whole = (seconds - seconds.round()).abs() <= _SECONDS_PER_DAY * 0.1**decimals
        milliseconds = seconds.round().zip_with(is_whole.fill_null(False), seconds) * 1000
        timestamps = milliseconds.round().cast(pl.Int64).cast(pl.Datetime("ms"))
        is_in_range = timestamps.dt.year().is_between(self.first_year, self.last_year)
        return set_missing(timestamps, ~is_in_range)


def read_serials(text: pl.Series) -> pl.Series:
    """Return the numbers in `text` that have the form of a serial, and null for other cells."""
    return text.str.extract(SERIAL_PATTERN).str.replace(",", ".", literal=True).cast(pl.Float64)


def infer_from_dates(serials: pl.Series, dates: pl.Series) -> SerialDates | None:
    """Return the system that puts `serials` in the years of `dates`, or None if neither does.

    Both have one entry per row of a column, and are null in the other's rows.
    """
    days = to_float_array(sample_cells(dates, _SAMPLE_SIZE).dt.date().to_physical())
    numbers = to_float_array(sample_cells(serials, _SAMPLE_SIZE))
    days = days[_is_in_serial_range(days)]
    if not len(days):
        return None
    misfits = {
        system: _count_misfits(numbers - epoch, days)
        for system, epoch in _UNIX_EPOCH_SERIALS.items()
    }
    cell_count = min(len(numbers), len(days))
    system: DateSystem = 1900
    if misfits[1900] - misfits[1904] > 0.1 * cell_count:
        # A block of serials may instead be older rows in the 1900 system.
        is_serial = serials.is_not_null().filter(serials.is_not_null() | dates.is_not_null())
        if misfits[1900] < _MIN_1904_CELLS or len(is_serial.rle()) <= 3:
            return None
        system = 1904
    if serials.count() <= dates.count():
        return _build_serial_dates(system, days)
    if misfits[system] > cell_count / 2:
        return None
    return _build_serial_dates(system, numbers - _UNIX_EPOCH_SERIALS[system], _EXTRA_YEARS)


def infer_from_numbers(serials: pl.Series) -> SerialDates | None:
    """Return the 1900 system for a column named as a date, unless `serials` fit other codes."""
    numbers = to_float_array(serials.drop_nulls())
    days = numbers - _UNIX_EPOCH_SERIALS[1900]
    # SAS and Stata count days from 1960, and R from 1970, so their numbers are smaller.
    max_sas_day = (date.today() - date(1960, 1, 1)).days + 10 * 365
    distinct_days = np.unique(numbers // 1)
    ending_count = len(np.unique(distinct_days % 100))
    ends_in_year = ending_count < 30 and 3 * ending_count <= len(distinct_days)  # mddyy or myyyy
    if np.quantile(numbers, 0.9) <= max_sas_day or ends_in_year:
        return None
    is_plausible = _is_in_serial_range(days).mean() >= 0.9
    return _build_serial_dates(1900, days, _EXTRA_YEARS) if is_plausible else None


def build_declared_serials() -> SerialDates:
    """Return the 1900 system without a limit on the years, for a column declared as dates."""
    return SerialDates(1900, date.min.year, date.max.year)


def _is_in_serial_range(days: FloatArray) -> Mask:
    """Flag the `days` since 1970 from 1927 to the near future, which excludes placeholders."""
    last_day = (date.today() - date(1970, 1, 1)).days + 365 * _MAX_FUTURE_YEARS
    return (days >= 10_000 - _UNIX_EPOCH_SERIALS[1900]) & (days <= last_day)


def _get_range(days: FloatArray) -> tuple[float, float]:
    """Return the range of `days`, with a margin. The extreme 1% may be errors or placeholders."""
    days = days[days != 0] if days.any() else days  # 1970-01-01
    low, high = np.quantile(days, [0.01, 0.99], method="nearest")
    return low - _MARGIN_DAYS, high + _MARGIN_DAYS


def _count_misfits(first_days: FloatArray, second_days: FloatArray) -> int:
    """Count the days of the smaller group that lie outside the range of the larger one."""
    smaller, larger = sorted((first_days, second_days), key=len)
    low, high = _get_range(larger)
    return int(((smaller < low) | (smaller > high)).sum())


def _build_serial_dates(system: DateSystem, days: FloatArray, extra_years: int = 0) -> SerialDates:
    first_year, last_year = (1970 + int(day // 365.25) for day in _get_range(days))
    return SerialDates(system, first_year - extra_years, last_year + extra_years)
