"""Dates and times in SPSS, Stata and SAS files: numbers with a display format.

pyreadstat converts only some of these formats, and wraps durations at 24 hours.
"""

import re
from datetime import date
from typing import Literal

import polars as pl

Unit = Literal["day", "second", "millisecond", "week", "month", "quarter", "half", "duration"]

_EPOCHS = {"SPSS": date(1582, 10, 14), "Stata": date(1960, 1, 1), "SAS": date(1960, 1, 1)}
# Each pattern matches a format without its width.
_UNITS_BY_FORMAT: dict[str, dict[str, Unit]] = {
    "SPSS": {
        "[AEJS]?DATE|MOYR|QYR|WKYR|DATETIME|YMDHMS": "second",
        "[DM]?TIME": "duration",
    },
    "Stata": {
        "%-?t?d.*": "day",
        "%-?tc.*": "millisecond",
        "%-?tw.*": "week",
        "%-?tm.*": "month",
        "%-?tq.*": "quarter",
        "%-?th.*": "half",
    },
    "SAS": {
        "DATETIME|DATEAMPM|MDYAMPM|NLDATM[A-Z]*|DT(DATE|MONYY|WKDATX|YEAR|YYQC)": "second",
        "(E|B|IS)8601D[NTZ]": "second",
        "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|YEAR": "day",
        "(WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|(E|B|IS)8601DA": "day",
        "TIME|TIMEAMPM|HHMM|MMSS|(E|B|IS)8601TM": "duration",
    },
}
_MICROSECONDS = {"day": 86_400 * 10**6, "second": 10**6, "millisecond": 10**3}
_PERIODS_PER_YEAR = {"week": 52, "month": 12, "quarter": 4, "half": 2}
_MAX_YEARS = 8000  # from the epoch


def convert_dates(numbers: pl.Series, program: str, display_format: str) -> pl.Series | None:
    """Convert `numbers` as `display_format` declares. Return None if they are not dates."""
    name = display_format.rstrip("0123456789.")
    units = _UNITS_BY_FORMAT[program]
    unit = next((unit for pattern, unit in units.items() if re.fullmatch(pattern, name)), None)
    if unit is None or not numbers.is_finite().all():
        return None
    if unit == "duration":
        return _format_durations(numbers)
    if unit in _PERIODS_PER_YEAR:
        return _convert_periods(numbers, _PERIODS_PER_YEAR[unit])
    scale, day = _MICROSECONDS[unit], _MICROSECONDS["day"]
    if (numbers.abs() * scale > _MAX_YEARS * 366.0 * day).any():
        return None
    # The product of the whole number would exceed a float's precision.
    offsets = numbers.floor().cast(pl.Int64) * scale + (numbers % 1 * scale).round().cast(pl.Int64)
    epoch = (_EPOCHS[program] - date(1970, 1, 1)).days * day
    timestamps = (offsets + epoch).cast(pl.Datetime("us"))
    if not timestamps.dt.year().is_between(1, 9999).all():
        return None
    return timestamps.cast(pl.Date) if (offsets % day == 0).all() else timestamps


def _convert_periods(numbers: pl.Series, periods_per_year: int) -> pl.Series | None:
    """Convert Stata's period numbers to the first day of each period."""
    years = 1960 + numbers // periods_per_year
    if not (years.is_between(1, 9999) & (numbers % 1 == 0)).all():
        return None
    periods = (numbers % periods_per_year).cast(pl.Int64)
    starts = (
        pl.date(pl.lit(years), 1, 1) + pl.duration(weeks=pl.lit(periods))
        if periods_per_year == _PERIODS_PER_YEAR["week"]
        else pl.date(pl.lit(years), pl.lit(periods * (12 // periods_per_year) + 1), 1)
    )
    return pl.select(starts).to_series().rename("")


def _format_durations(seconds: pl.Series) -> pl.Series:
    """Format `seconds` as hours, minutes and seconds, such as 36:00:00."""

    def format_duration(value: float) -> str:
        minutes, remainder = divmod(round(abs(value), 6), 60)
        hours, minutes = divmod(int(minutes), 60)
        second_text = f"{remainder:09.6f}".rstrip("0").removesuffix(".")
        return f"{'-' * (value < 0)}{hours:02}:{minutes:02}:{second_text}"

    unique_values = seconds.drop_nulls().unique()
    texts = pl.Series(list(map(format_duration, unique_values)), dtype=pl.String)
    return seconds.replace_strict(unique_values, texts, default=None, return_dtype=pl.String)
