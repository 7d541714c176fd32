"""Value parsers for date columns."""

from typing import ClassVar, Literal, get_args

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import set_missing, to_strings
from pulcro.core.value_parser import ValueParser
from pulcro.tables.type_inference import dates, serial_dates
from pulcro.tables.type_inference.cells import count_values, is_missing_marker, sample_cells
from pulcro.tables.type_inference.codes import has_code_name
from pulcro.tables.type_inference.date_columns import (
    AMBIGUOUS_CENTURY_NOTICE,
    has_date_name,
    profile_dates,
    resolve_date_column,
)
from pulcro.tables.type_inference.evidence import ColumnEvidence, Detector
from pulcro.tables.type_inference.month_names import Language, infer_languages, translate_dates
from pulcro.tables.type_inference.partial_dates import PartialDateParser
from pulcro.tables.type_inference.serial_dates import SERIAL_PATTERN, SerialDates

CompactFormat = Literal["%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S"]

# A day, a word and a year in any conventional order, with a few words around them.
NAMED_DATE_PATTERN = (
    r"^\D{0,20}(?:[0-9]{1,2}\D{0,6}\p{L}\D{1,18}[0-9]{2}(?:[0-9]{2})?"
    r"|\p{L}\D{0,2}[0-9]{1,2}\D{1,4}[0-9]{4}|[0-9]{4}\D{0,5}\p{L}\D{0,15}[0-9]{1,2}"
    r"(?:\D{1,2}[0-9]{1,2})?)\D{0,20}(?:[0-9]{1,2}:[0-9]{2}.*)?$"
)
_COMPACT_PATTERN = r"^\s*([0-9]{8}(?:T?[0-9]{4,6})?)(?:\.0)?\s*$"
_SAMPLE_SIZE = 4000
_MIN_PARSED_FRACTION = 0.9


class DateParser(ValueParser):
    """Parses dates in any supported format, with month names in `languages`, and `serials`."""

    repair_key: ClassVar[str] = "repair.dates"

    tag: Literal["dates"] = "dates"
    languages: tuple[Language, ...] = ()
    serials: SerialDates | None = None

    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        timestamps = dates.parse_any_format(translate_dates(texts, self.languages), column)
        # A serial has no UTC offset.
        if self.serials is None or (column.time_zone and column.strict_time_zone):
            return timestamps
        serial_timestamps = self.serials.parse_serials(texts)
        return timestamps.fill_null(dates.convert_time_zone(serial_timestamps, column))

    def describe_conversion(self) -> str:
        if self.serials:
            system = self.serials.system
            notation = f"numbers were read as spreadsheet serials in the {system} date system"
        elif self.languages:
            notation = f'month names were read in the language "{self.languages[0]}"'
        else:
            return "Its dates are written as ISO 8601."
        return f"Its {notation}, and its dates are written as ISO 8601."


class CompactDateParser(ValueParser):
    """Parses dates without separators."""

    repair_key: ClassVar[str] = "repair.dates"

    tag: Literal["compact_dates"] = "compact_dates"
    date_format: CompactFormat

    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        digits = texts.str.extract(_COMPACT_PATTERN)
        # Each field has as many digits as its code has characters, but %Y has four.
        digits = set_missing(digits, digits.str.len_bytes() != len(self.date_format) + 2)
        timestamps = digits.str.to_datetime(self.date_format, time_unit="us", strict=False)
        return set_missing(timestamps, ~timestamps.dt.year().is_between(1800, 2199))

    def describe_conversion(self) -> str:
        return f"Its dates were read as {self.date_format}, and are written as ISO 8601."


def infer_date_languages(counts: pl.DataFrame) -> tuple[Language, ...]:
    """Apply `infer_languages` to the cells of `counts` that have the form of a full date."""
    return infer_languages(counts.filter(counts["cell"].str.contains(NAMED_DATE_PATTERN)))


def _is_named_or_declared(evidence: ColumnEvidence) -> bool:
    return evidence.declared_kind is ColumnKind.DATE or has_date_name(evidence.name)


def _drop_placeholders(cells: pl.Series) -> pl.Series:
    return cells.filter(~(is_missing_marker(cells) | cells.str.contains(dates.NULL_DATE_PATTERN)))


def _sample_text(evidence: ColumnEvidence) -> pl.Series:
    """Return a sample of the cells as strings in row order, without markers and null dates."""
    return _drop_placeholders(to_strings(sample_cells(evidence.cells, _SAMPLE_SIZE)))


def _compute_match_fraction(evidence: ColumnEvidence, pattern: str) -> float:
    """Return the fraction of the previewed cells, other than placeholders, that match `pattern`."""
    if not evidence.preview.str.contains(pattern).any():
        return 0
    cells = _drop_placeholders(evidence.preview)
    return int(cells.str.contains(pattern).sum()) / max(len(cells), 1)


def detect_compact_dates(evidence: ColumnEvidence) -> Column | None:
    """Detect the one compact format that fits a column that is named or declared as dates."""
    if evidence.column.date_format or not _is_named_or_declared(evidence):
        return None
    if _compute_match_fraction(evidence, _COMPACT_PATTERN) < _MIN_PARSED_FRACTION:
        return None
    cells = _sample_text(evidence)
    parsers = [CompactDateParser(date_format=item) for item in get_args(CompactFormat)]
    counts = [parser.parse_texts(cells, evidence.column).count() for parser in parsers]
    matches = [
        parser
        for parser, count in zip(parsers, counts, strict=True)
        if count >= max(_MIN_PARSED_FRACTION * len(cells), max(counts) - 2)
    ]
    if len(matches) > 1 and evidence.day_first is not None:
        rejected_format = "%m%d%Y" if evidence.day_first else "%d%m%Y"
        matches = [parser for parser in matches if parser.date_format != rejected_format]
    if len(matches) != 1:
        return None
    date_format = matches[0].date_format
    if date_format == "%Y%m%d":
        return Column(kind=ColumnKind.DATE, date_format=date_format)
    time_unit: Literal["us"] | None = "us" if "%H" in date_format else None
    return Column(kind=ColumnKind.DATE, time_unit=time_unit, parser=matches[0])


def detect_month_names(evidence: ColumnEvidence) -> Column | None:
    """Detect dates that are written with month names in a language other than English."""
    if evidence.column.kind is ColumnKind.NUMBER or evidence.cells.dtype != pl.String:
        return None
    # `repair.dates` parses a minority in a date column, and logs each cell.
    min_fraction = 0.5 if evidence.column.kind is ColumnKind.DATE else 0.2
    if _compute_match_fraction(evidence, NAMED_DATE_PATTERN) < min_fraction:
        return None
    if has_code_name(evidence.name) and evidence.declared_kind is None:
        return None
    sample = _sample_text(evidence)
    languages = infer_date_languages(count_values(sample))
    if languages and len(sample) < evidence.cells.count():  # a rare month may break a tie
        languages = infer_date_languages(evidence.counts)
    translated = translate_dates(sample, languages)
    if translated.equals(sample):
        return None
    # "12 set 20" alone is not evidence of a date.
    has_few_months = translated.str.extract("([A-Z][a-z]+)").drop_nulls().n_unique() < 3
    if has_few_months and not (
        sample.str.contains("[0-9]{4}").any() or _is_named_or_declared(evidence)
    ):
        return None
    cells = translate_dates(evidence.counts["cell"], languages)
    column, notices = _infer_text_dates(evidence, cells, translated)
    if column is None or column.kind is not ColumnKind.DATE:
        evidence.notices.extend(notice for notice in notices if notice not in evidence.notices)
        return None
    _add_notices(evidence, notices)
    return column.model_copy(update={"parser": DateParser(languages=languages)})


def detect_decorated_dates(evidence: ColumnEvidence) -> Column | None:
    """Detect a date column whose format string needs weekdays or ordinal suffixes removed first."""
    column = evidence.column
    if column.date_format is None or evidence.cells.dtype != pl.String:
        return None
    cells = evidence.preview.filter(~evidence.preview.str.contains(dates.ISO_PATTERN))
    if len(cells) <= len(evidence.preview) / 2:
        return None
    is_decorated = dates.normalize_dates(cells) != cells.str.strip_chars()
    if is_decorated.sum() <= len(evidence.preview) / 2:
        return None
    return column.model_copy(update={"parser": DateParser()})


def detect_serial_dates(evidence: ColumnEvidence) -> Column | None:
    """Detect serials by the other cells' dates, or else by the column's name or declared kind."""
    has_name = _is_named_or_declared(evidence)
    if not has_name and (evidence.cells.dtype != pl.String or has_code_name(evidence.name)):
        return None
    if evidence.column.kind is ColumnKind.DATE and evidence.declared_kind is None:
        return None  # `repair.dates` parses a minority, and logs each cell
    if _compute_match_fraction(evidence, SERIAL_PATTERN) < 0.2:
        return None
    if not has_name and not evidence.preview.str.contains(dates.DATE_LIKE_PATTERN).any():
        return None
    other_counts = evidence.counts.filter(~evidence.counts["cell"].str.contains(SERIAL_PATTERN))
    languages = infer_date_languages(other_counts)
    sample = translate_dates(_sample_text(evidence), languages)
    serials = serial_dates.read_serials(sample)
    other_cells = translate_dates(other_counts["cell"], languages)
    column, notices = _infer_text_dates(evidence, other_cells, sample.filter(serials.is_null()))
    if column is None or column.kind is not ColumnKind.DATE:
        if AMBIGUOUS_CENTURY_NOTICE in notices:
            return None
        column = Column(kind=ColumnKind.DATE)
    # The years are the same in either order of day and month.
    text_dates = dates.parse_any_format(sample, column.model_copy(update={"day_first": True}))
    if evidence.declared_kind is None and (
        serials.count() + text_dates.count() < _MIN_PARSED_FRACTION * len(sample)
    ):
        return None
    notation = serial_dates.infer_from_dates(serials, text_dates)
    if notation is None and evidence.declared_kind:
        notation = serial_dates.build_declared_serials()
    elif notation is None and has_name and not text_dates.count():
        notation = serial_dates.infer_from_numbers(serials)
    if notation is None:
        return None
    _add_notices(evidence, notices)
    evidence.notices.append(
        f"Numbers in {{}} were read as spreadsheet dates in the {notation.system} date system; "
        "--type COL=number overrides that."
    )
    has_time = (serials % 1 != 0).any()
    return column.model_copy(
        update={
            "parser": DateParser(languages=languages, serials=notation),
            "time_unit": column.time_unit or ("us" if has_time else None),
            # yyyymmdd would also be the format of the output
            "date_format": None if column.date_format == "%Y%m%d" else column.date_format,
        }
    )


def _infer_text_dates(
    evidence: ColumnEvidence, cells: pl.Series, sample: pl.Series
) -> tuple[Column | None, list[str]]:
    """Infer the column of `cells`, of which `sample` is a sample, and return it with notices."""
    profile = profile_dates(evidence.name, count_values(sample), cells) if len(sample) else None
    if profile is None:
        return None, []
    user_choice = evidence.day_first if evidence.declared_kind else None
    return resolve_date_column(profile, user_choice, evidence.day_first)


def _add_notices(evidence: ColumnEvidence, notices: list[str]) -> None:
    if evidence.column.kind is not ColumnKind.DATE:  # otherwise inference has added them
        evidence.notices.extend(notices)


DATE_DETECTORS: tuple[Detector, ...] = (
    detect_compact_dates,
    detect_serial_dates,
    detect_month_names,
    detect_decorated_dates,
    PartialDateParser.detect_column,
)
