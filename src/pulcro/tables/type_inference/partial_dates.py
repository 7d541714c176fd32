"""Dates without a day: months, quarters and ISO weeks."""

from typing import ClassVar, Literal, get_args

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.date_precision import Period, format_dates
from pulcro.core.value_parser import ValueParser
from pulcro.tables.type_inference.centuries import infer_last_year
from pulcro.tables.type_inference.codes import has_code_name
from pulcro.tables.type_inference.date_columns import format_century_notice, has_date_name
from pulcro.tables.type_inference.dates import parse_any_format
from pulcro.tables.type_inference.evidence import ColumnEvidence
from pulcro.tables.type_inference.month_names import (
    ENGLISH_MONTHS,
    ENGLISH_NAMES,
    Language,
    infer_languages,
    translate_dates,
)

_YEAR = r"(?<year>(?:1[89]|2[01])[0-9]{2})"
_SHORT_YEAR = r"(?<year>[0-9]{2})"
_MONTH_NAME = r"(?<index>[a-z]{3,9})\.?"
# The patterns match lower-case text. A month such as 3.2021 or 2021.03 would also be a number.
_PATTERNS: dict[Period, tuple[str, ...]] = {
    "month": (
        rf"{_YEAR}(?:[-/]| ?m)(?<index>[0-9]{{1,2}})",
        rf"(?<index>[0-9]{{1,2}})[-/]{_YEAR}",
        rf"{_MONTH_NAME}[-/, ]*{_YEAR}",
        rf"{_YEAR}[-/ ]*{_MONTH_NAME}",
    ),
    "quarter": (
        rf"{_YEAR}[-/: ]?q(?<index>[1-4])",
        rf"q(?<index>[1-4])[-/, ]*{_YEAR}",
        rf"(?<index>[1-4])q[-/ ]?{_YEAR}",
    ),
    "week": (rf"{_YEAR}-?w(?<index>[0-9]{{2}})",),
}
_SHORT_YEAR_PATTERN = rf"{_MONTH_NAME}[-/ ]?'?{_SHORT_YEAR}"
_PREVIEW_PATTERN = (
    r"(?i)^\s*([0-9]{4}([-/: ]*[mqw]|[-/]|[年년] ?)[0-9]{1,2}[月월]?|[0-9]{4}[-/. ]*\p{L}{3,}\.?"
    r"|([0-9]{1,2}[-/]|q[1-4]|[1-4]q)[-/, ]*[0-9]{4}"
    r"|[\p{L}\p{M}]{3,}[-/.,' ]*(de )?[0-9]{2}([0-9]{2})?( \p{L}\.)?)\s*$"
)
_MONTH_NUMBERS = {form: str(ENGLISH_MONTHS.index(name) + 1) for form, name in ENGLISH_NAMES.items()}
_MIN_PARSED_FRACTION = 0.9


class PartialDateParser(ValueParser):
    """Parses a period as its first day. `Column.date_precision` keeps that day out of exports."""

    repair_key: ClassVar[str] = "repair.dates"

    tag: Literal["partial_dates"] = "partial_dates"
    period: Period
    languages: tuple[Language, ...] = ()
    has_short_years: bool = False  # Mar-21 is March 2021, not March 21

    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        years, indices = self._extract_fields(texts)
        if self.has_short_years:
            full_years = column.last_year - (column.last_year - years) % 100
            years = full_years.zip_with((years < 100).fill_null(False), years)
        if self.period == "week":
            mondays = years.cast(pl.String) + "-" + indices.cast(pl.String) + "-1"
            return mondays.str.to_date("%G-%V-%u", strict=False)
        months = indices if self.period == "month" else 3 * indices - 2
        first_days = years.cast(pl.String) + "-" + months.cast(pl.String) + "-1"
        return first_days.str.to_date("%Y-%m-%d", strict=False)

    def describe_conversion(self) -> str:
        return f"Its cells were read as {self.period}s, and are written without a day."

    def _extract_fields(self, texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the year of each of `texts`, and the number of its period within that year."""
        text = translate_dates(texts, self.languages).str.strip_chars().str.to_lowercase()
        patterns = (*_PATTERNS[self.period], *[_SHORT_YEAR_PATTERN] * self.has_short_years)
        matches = [pl.first().str.extract_groups(f"^{pattern}$") for pattern in patterns]
        years, indices = text.to_frame().select(
            pl.coalesce(match.struct.field(field) for match in matches)
            for field in ("year", "index")
        )
        return years.cast(pl.Int64), indices.replace(_MONTH_NUMBERS).cast(pl.Int64, strict=False)

    @classmethod
    def detect_column(cls, evidence: ColumnEvidence) -> Column | None:
        is_declared = evidence.declared_kind is ColumnKind.DATE
        if evidence.cells.dtype != pl.String or (
            evidence.column.kind is ColumnKind.NUMBER and not is_declared
        ):
            return None
        if evidence.preview.str.contains(_PREVIEW_PATTERN).sum() < 0.3 * len(evidence.preview):
            return None
        if has_code_name(evidence.name) and not is_declared:
            return None
        languages = infer_languages(evidence.counts)
        for period in get_args(Period):
            parser = cls(period=period, languages=languages if period == "month" else ())
            if column := parser._fit_column(evidence, is_declared):
                return column
        return None

    def _fit_column(self, evidence: ColumnEvidence, is_declared: bool) -> Column | None:
        """Return the description of the column if its cells are periods of this parser's kind."""
        cells, counts = evidence.counts
        column = Column(kind=ColumnKind.DATE, date_precision=self.period)
        parser = self
        if self.period == "month" and (last_year := self._infer_last_year(evidence, is_declared)):
            parser = self.model_copy(update={"has_short_years": True})
            column = column.model_copy(update={"last_year": last_year})
        days = parser.parse_texts(cells, column)
        min_fraction = 0.5 if is_declared else _MIN_PARSED_FRACTION
        parsed_count = int(counts.filter(days.is_not_null()).sum())
        if parsed_count < max(1, min_fraction * int(counts.sum())):
            return None
        # A full date on the first day of a period would lose its day on export.
        full_dates = parse_any_format(cells.filter(days.is_null()), column).dt.date()
        full_text = full_dates.cast(pl.String)
        if (format_dates(full_dates, full_text, self.period) != full_text).any():
            return None
        if not is_declared and self.period == "month" and not _are_months(evidence, days):
            return None
        if parser.has_short_years:
            evidence.notices.append(format_century_notice(column.last_year))
        return column.model_copy(update={"parser": parser})

    def _infer_last_year(self, evidence: ColumnEvidence, is_declared: bool) -> int | None:
        """Return the end of the century for cells such as Mar-21, unless 21 may be a day."""
        parser = self.model_copy(update={"has_short_years": True})
        years, months = parser._extract_fields(evidence.counts["cell"])
        is_short = (years < 100) & months.is_not_null()
        short_years = years.filter(is_short).to_numpy()
        if not len(short_years):
            return None
        # Days would spread over the month, whereas a few years each have most of the months.
        year_count = len(set(short_years))
        is_series = 1 < year_count == short_years.max() - short_years.min() + 1 <= 20 and (
            len(short_years) >= max(13, 6 * year_count)
        )
        if not (is_declared or is_series or short_years.max() > 31):
            return None
        return infer_last_year(evidence.name, short_years, years.filter(years >= 100).to_numpy())


def _are_months(evidence: ColumnEvidence, days: pl.Series) -> bool:
    """Whether `days`, parsed from the cells, are not seasons (2010-11) or labels (Pro 2020)."""
    years, months = days.dt.year(), days.dt.month()
    if ((years + 1) % 100 == months).all():
        return False
    return months.drop_nulls().n_unique() >= 3 or has_date_name(evidence.name)
