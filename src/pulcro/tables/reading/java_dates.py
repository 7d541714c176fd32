"""Parsing of dates by a pattern in Java's SimpleDateFormat syntax, as ARFF files declare."""

import re

import polars as pl

from pulcro.core.table import to_strings

# Java reads "yy" as at most 20 years from now. A constant keeps the result reproducible.
LAST_TWO_DIGIT_YEAR = 2046
_TOKEN_PATTERN = re.compile(r"'(?:[^']|'')*+'|\.S++|([A-Za-z])\1*+|.")
_DIRECTIVES = {  # regular expressions for Java's fields, and their strptime directives
    "yy": "%y",
    "y+": "%Y",
    "MM?": "%m",
    "MMM+": "%B",  # it also accepts abbreviations
    "d+": "%d",
    "D+": "%j",
    "E+": "%A",
    "H+": "%H",
    "h+": "%I",
    "a+": "%p",
    "m+": "%M",
    "s+": "%S",
    r"\.S+": "%.f",
    "SSS": "%3f",
    "[zZX]+": "%#z",
}


def to_iso_dates(cells: pl.Series, pattern: str) -> pl.Series:
    """Convert the `cells` that match `pattern` to ISO 8601, and leave the others unchanged.

    A pattern without a year and a month describes no date. Offsets are converted to UTC.

    >>> to_iso_dates(pl.Series(["3 Feb 68", "soon"]), "d MMM yy").to_list()
    ['1968-02-03', 'soon']
    """
    date_format = _translate_pattern(pattern)
    if not date_format or not (
        re.search("%[yY]", date_format) and re.search("%[mBj]", date_format)
    ):
        return cells
    texts = cells
    if "%#z" in date_format:
        texts = texts.str.replace("(?:GMT|UTC)([-+])", "${1}").str.replace("GMT|UTC", "+0000")
    if "%p" not in date_format:  # "hh" without AM or PM is commonly written for "HH"
        date_format = date_format.replace("%I", "%H")
    # Polars requires the day and the minute, which Java defaults.
    if not re.search("%[dj]", date_format):
        date_format, texts = f"{date_format}|%d", texts + "|1"
    if (has_time := re.search("%[HI]", date_format)) and "%M" not in date_format:
        date_format, texts = f"{date_format}|%M", texts + "|0"
    dtype = pl.Datetime("us") if has_time else pl.Date()
    try:
        dates = texts.str.strptime(dtype, date_format, strict=False)
        if "%y" in date_format:
            is_late = (dates.dt.year() > LAST_TWO_DIGIT_YEAR).fill_null(False)
            dates = dates.dt.offset_by("-100y").zip_with(is_late, dates)
            full_dates = texts.str.strptime(dtype, date_format.replace("%y", "%Y"), strict=False)
            dates = dates.fill_null(full_dates)
    except pl.exceptions.PolarsError:  # an inconsistent pattern, such as minutes without hours
        return cells
    return to_strings(dates).fill_null(cells)


def _translate_pattern(pattern: str) -> str | None:
    """Return the strptime format for `pattern`, or None if it has a field with no equivalent."""
    parts = []
    for match in _TOKEN_PATTERN.finditer(pattern):
        token = match[0]
        directives = (value for key, value in _DIRECTIVES.items() if re.fullmatch(key, token))
        if directive := next(directives, None):
            parts.append(directive)
        elif match[1] or "%" in token:
            return None
        else:
            parts.append(token[1:-1].replace("''", "'") or "'" if token[0] == "'" else token)
    return "".join(parts)
