"""Restoration of bands that a spreadsheet converted to dates: 1-5 to 05-Jan, 11-50 to Nov-50."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import date, timedelta
from itertools import combinations
from typing import Literal

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.value_parser import ValueParser
from pulcro.errors import format_names
from pulcro.tables.type_inference.evidence import ColumnEvidence

type Band = tuple[float, float]  # the inclusive limits; an open limit is infinite

MAX_BANDS = 40
MIN_BAND_FRACTION = 0.8  # of the rows; the others hold answers such as "Prefer not to say"

_CLOSED_BAND = re.compile(r"([0-9]{1,9})( ?[-–] ?| to )([0-9]{1,9})")  # noqa: RUF001
_LOWER_LIMIT = re.compile(
    r"(?:>=?|≥|over|above|more than) ?([0-9]{1,9})|([0-9]{1,9}) ?(?:\+|(?:or|and) \w+)"
)
_UPPER_LIMIT = re.compile(r"(?:<=?|≤|under|below|less than|up to) ?([0-9]{1,9})")
# Abbreviations in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_PATTERNS = (
    "janv?|ene|gen",
    "feb|fev|févr?",
    "mars?|mär|mrz|mrt",
    "apr|abr|avr",
    "may|mai|mag|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ago|août",
    "sept?|set",
    "oct|okt|ott|out",
    "nov",
    "dec|dez|dic|déc",
)
_NAMED_DATE = re.compile(r"([0-9]{1,2})[-. /]+([^\W\d]+)\.?|([^\W\d]+)[-. /]+([0-9]{1,2})")
_FULL_DATE = re.compile(r"([0-9]{1,4})[-./]([0-9]{1,2})[-./]([0-9]{1,4})(?:[ t]0?0:00(?::00)?)?")
_SERIAL_DATE = re.compile(r"[1-5][0-9]{4}(?:\.0)?")
_SERIAL_EPOCH = date(1899, 12, 30)


class BandParser(ValueParser):
    """Converts a date to the one of `bands` that a spreadsheet would have turned into it."""

    repair_key = "repair.variants"

    tag: Literal["bands"] = "bands"
    bands: tuple[tuple[int, int], ...]
    separator: str = "-"

    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        def restore_band(text: str) -> str | None:
            matches = _list_source_bands(text).intersection(self.bands)
            return self.separator.join(map(str, matches.pop())) if len(matches) == 1 else None

        return pl.Series([restore_band(text) for text in texts], dtype=pl.String)

    def describe_conversion(self) -> str:
        bands = ", ".join(self.separator.join(map(str, band)) for band in self.bands)
        return f"Bands that a spreadsheet had converted to dates were restored: {bands}."


def detect_bands(evidence: ColumnEvidence) -> Column | None:
    """Detect a column of disjoint bands in which dates fill the gaps between the intact ones."""
    if (
        evidence.cells.dtype != pl.String
        or len(texts := set(evidence.preview.to_list())) > MAX_BANDS
    ):
        return None
    if not any(map(_list_source_bands, texts)) and not any(map(_parse_range, texts)):
        return None
    if len(evidence.counts) > MAX_BANDS:
        return None
    counts = dict(evidence.counts.rows())
    candidates = {text: bands for text in counts if (bands := _list_source_bands(text))}
    ranges = {text: band for text in counts if (band := _parse_range(text))}
    points = {
        text: (int(text), int(text)) for text in counts if re.fullmatch("[0-9]{1,4}", text.strip())
    }
    intact_bands = {*ranges.values(), *points.values()}
    row_count = sum(counts[text] for text in (*candidates, *ranges, *points))
    if (
        not (candidates and ranges)
        or row_count < MIN_BAND_FRACTION * sum(counts.values())
        or any(low > high for low, high in intact_bands)
        or any(_are_overlapping(*pair) for pair in combinations(intact_bands, 2))
    ):
        return None
    restored = _fit_bands(candidates, intact_bands)
    if remaining := sorted(candidates.keys() - restored.keys()):
        examples = format_names(remaining, max_count=3)
        evidence.notices.append(
            f"Among the bands in {{}}, these values were kept as typed: {examples}. A spreadsheet "
            "may have converted bands such as 1-5 to dates. Export the column again as text."
        )
    if not restored:
        return None if evidence.column.kind is ColumnKind.DATE else Column(kind=ColumnKind.CATEGORY)
    matches = (_CLOSED_BAND.fullmatch(text.strip()) for text in ranges)
    separator = next((match[2] for match in matches if match), "-")
    parser = BandParser(bands=tuple(sorted(set(restored.values()))), separator=separator)
    return Column(kind=ColumnKind.CATEGORY, parser=parser)


def _fit_bands(
    candidates: dict[str, set[tuple[int, int]]], intact_bands: Collection[Band]
) -> dict[str, tuple[int, int]]:
    """Return the band of each date for which exactly one adjoins or equals a known band."""
    restored: dict[str, tuple[int, int]] = {}
    for _ in candidates:  # each pass extends the known bands by at least one
        for text in sorted(candidates.keys() - restored.keys()):
            known_bands = {*intact_bands, *restored.values()}
            matches = [band for band in candidates[text] if _is_adjoining(band, known_bands)]
            if len(matches) == 1:
                restored[text] = matches[0]
    return restored


def _is_adjoining(band: Band, known_bands: Collection[Band]) -> bool:
    if band in known_bands:
        return True
    return not any(_are_overlapping(band, other) for other in known_bands) and any(
        0 <= band[0] - high <= 1 or 0 <= low - band[1] <= 1 for low, high in known_bands
    )


def _are_overlapping(first: Band, second: Band) -> bool:
    """Return whether the bands share more than a limit, unlike 0-5 and 5-10."""
    return first[0] < second[1] and second[0] < first[1]


def _parse_range(text: str) -> Band | None:
    """Parse a band that has a hyphen or an open limit.

    >>> _parse_range("15-19"), _parse_range("65+"), _parse_range("Under 5"), _parse_range("7")
    ((15, 19), (65, inf), (-inf, 5), None)
    """
    text = text.strip().lower()
    if match := _CLOSED_BAND.fullmatch(text):
        return int(match[1]), int(match[3])
    if match := _UPPER_LIMIT.fullmatch(text):
        return -math.inf, int(match[1])
    if match := _LOWER_LIMIT.fullmatch(text):
        limit = int(match[1] or match[2])
        return (
            (-math.inf, limit) if text.endswith(("less", "under", "fewer")) else (limit, math.inf)
        )
    return None


def _list_source_bands(text: str) -> set[tuple[int, int]]:
    """Return the bands that a spreadsheet could have converted to the date `text`.

    It reads a band as a day and a month in either order, or as a month and a year.

    >>> _list_source_bands("05-Sep"), sorted(_list_source_bands("2014-10-01"))
    ({(5, 9)}, [(1, 10), (10, 14)])
    """
    text = text.strip().lower()
    pairs: list[tuple[int, int]] = []
    if match := _NAMED_DATE.fullmatch(text):
        pairs = [
            (month, int(match[1] or match[4]))
            for month, pattern in enumerate(_MONTH_PATTERNS, 1)
            if re.fullmatch(pattern, match[2] or match[3])
        ]
    for year, month, day in _list_dates(text):
        pairs += [(month, day)] + [(month, year % 100)] * (day == 1 and year % 100 > month)
    return {(min(pair), max(pair)) for pair in pairs if 0 < min(pair) < max(pair)}


def _list_dates(text: str) -> Iterable[tuple[int, int, int]]:
    """Return each (year, month, day) that the numeric date or serial number `text` may be."""
    if _SERIAL_DATE.fullmatch(text):
        day = _SERIAL_EPOCH + timedelta(float(text))
        return [(day.year, day.month, day.day)]
    if not (match := _FULL_DATE.fullmatch(text)):
        return []
    first, second, third = map(int, match.groups())
    dates = (
        [(first, second, third)]
        if len(match[1]) == 4
        else [(third, first, second), (third, second, first)]
    )
    return [(year, month, day) for year, month, day in dates if 1 <= month <= 12 and day <= 31]
