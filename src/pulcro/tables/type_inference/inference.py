"""Type inference from each entire column, using the rest of the file to resolve ambiguities."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table, to_strings
from pulcro.errors import format_names
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.workers import map_columns
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference.cells import count_values, is_missing_marker, sample_cells
from pulcro.tables.type_inference.codes import (
    are_fractional_codes,
    has_code_name,
    infer_code_width,
    infer_integer_codes,
)
from pulcro.tables.type_inference.date_columns import (
    DateProfile,
    profile_dates,
    resolve_date_column,
)
from pulcro.tables.type_inference.evidence import ColumnEvidence
from pulcro.tables.type_inference.number_columns import (
    NumberProfile,
    is_none_a_category,
    profile_formatted_numbers,
    profile_plain_numbers,
)
from pulcro.tables.type_inference.numbers import DecimalSeparator
from pulcro.tables.type_inference.parser_registry import detect_parser
from pulcro.tables.type_inference.parsing import parse_columns

# Fractions are estimated on a uniform sample of this many cells. Evidence that one cell can provide
# (a leading zero, a decimal part, a day above 12) is searched for in all cells.
SAMPLE_SIZE = 4000

CATEGORY, TEXT = Column(kind=ColumnKind.CATEGORY), Column(kind=ColumnKind.TEXT)
NamesByNotice = defaultdict[str, list[str]]  # message templates with {} for the column names


def infer_types(
    raw_table: RawTable, *, decimal: DecimalSeparator | None = None, day_first: bool | None = None
) -> Table:
    """Infer each column's type and parse it. `decimal` and `day_first` override detection."""
    evidence = collect_evidence(raw_table, decimal, day_first)
    detected_columns = map_columns(
        lambda name: (
            None if name in raw_table.categorical_names else _detect_column(evidence[name])
        ),
        evidence,
        raw_table.rows_to_parse,
    )
    emit_column_notices(evidence.values())
    columns = {name: detected_columns[name] or item.column for name, item in evidence.items()}
    return parse_columns(raw_table, columns)


def _detect_column(evidence: ColumnEvidence) -> Column | None:
    """Apply `detect_parser`. A match discards the notices about the column that it replaces."""
    notice_count = len(evidence.notices)
    column = detect_parser(evidence)
    if column is not None and column.kind is not evidence.column.kind:
        del evidence.notices[:notice_count]
    return column


def emit_column_notices(evidence: Iterable[ColumnEvidence]) -> None:
    """Emit each distinct notice in `evidence` once, with the names of its columns."""
    names_by_notice: NamesByNotice = defaultdict(list)
    for item in evidence:
        for message in item.notices:
            names_by_notice[message].append(item.name)
    for message, names in names_by_notice.items():
        emit_notice(message.replace("{}", format_names(names), 1))


def collect_evidence(
    raw_table: RawTable, decimal: DecimalSeparator | None, day_first: bool | None
) -> dict[str, ColumnEvidence]:
    """Infer each column's type from the standard formats, without value parsers."""
    profiles = map_columns(
        lambda name: (
            CATEGORY
            if name in raw_table.categorical_names
            else _profile_column(name, raw_table.cells[name])
        ),
        raw_table.cells,
        raw_table.rows_to_parse,
    )
    file_decimal = _get_consensus(
        [profile.decimal for profile in profiles.values() if isinstance(profile, NumberProfile)]
    )
    order = _get_consensus(
        [profile.day_first for profile in profiles.values() if isinstance(profile, DateProfile)]
    )
    evidence = {}
    for name, profile in profiles.items():
        notices: NamesByNotice = defaultdict(list)
        if isinstance(profile, NumberProfile) and profile.may_be_lists:
            decimal_separator = (
                decimal or file_decimal or ("," if raw_table.read_options.separator == ";" else ".")
            )
            profile = (
                _resolve_number_column(name, NumberProfile(), decimal, decimal_separator, notices)
                if decimal_separator == ","
                else CATEGORY
            )
        elif isinstance(profile, NumberProfile):
            profile = _resolve_number_column(
                name,
                profile,
                decimal,
                file_decimal or _get_default_decimal(raw_table, profile),
                notices,
            )
        elif isinstance(profile, DateProfile):
            profile, date_notices = resolve_date_column(profile, day_first, order)
            notices.update({message: [name] for message in date_notices})
        evidence[name] = ColumnEvidence(
            name,
            raw_table.cells[name],
            profile,
            decimal=decimal or file_decimal or _get_default_decimal(raw_table, NumberProfile()),
            day_first=order if day_first is None else day_first,
            notices=list(notices),
        )
    return evidence


def _profile_column(name: str, cells: pl.Series) -> Column | NumberProfile | DateProfile:
    """Return the column's type, or a profile if the type may depend on the other columns."""
    if cells.dtype != pl.String:
        column = _infer_native_column(cells)
        return (
            infer_integer_codes(name, cells) if column.kind is ColumnKind.NUMBER else None
        ) or column
    sampled_cells = sample_cells(cells, SAMPLE_SIZE)
    if sampled_cells.is_empty():
        return CATEGORY
    number_profile = profile_plain_numbers(sampled_cells)
    if number_profile is None:
        if _are_short_words(sampled_cells):
            return CATEGORY
        counts = _count_non_markers(sampled_cells)
        if counts.is_empty() and len(sampled_cells) < cells.count():
            counts = _count_non_markers(cells)
        if not counts["cell"].str.contains("[0-9]").any() or is_none_a_category(sampled_cells):
            return _infer_string_column(counts, cells)
        number_profile = profile_plain_numbers(counts["cell"]) or profile_formatted_numbers(counts)
        if number_profile is None:
            date_profile = None if has_code_name(name) else profile_dates(name, counts, cells)
            return date_profile or _infer_string_column(counts, cells)
        if number_profile.ambiguous_cell and len(sampled_cells) < cells.count():
            number_profile = profile_formatted_numbers(_count_non_markers(cells)) or number_profile
    width = infer_code_width(name, cells if number_profile.is_integer else sampled_cells)
    if width is not None:
        return Column(kind=ColumnKind.CATEGORY, width=width)
    if not number_profile.is_integer and _exceeds_float_precision(sampled_cells):
        return TEXT
    if not number_profile.is_integer and are_fractional_codes(name, sampled_cells):
        return CATEGORY
    return infer_integer_codes(name, sampled_cells) or number_profile


def _exceeds_float_precision(cells: pl.Series) -> bool:
    """Whether a float would change a large number. In smaller numbers, such digits are noise."""
    large_numbers = cells.filter(cells.str.contains(r"^-?[0-9]{12,}\.[0-9]{1,4}$"))
    return any(Decimal(text) != Decimal(repr(float(text))) for text in large_numbers)


def _are_short_words(cells: pl.Series) -> bool:
    """Whether `cells` are short, have no digits and are not all markers: the category fast path."""
    texts = cells.unique()
    return not (
        texts.str.contains(r"(?s)[0-9]|\S\s+\S+\s+\S|.{40}").any() or is_missing_marker(texts).all()
    )


def _count_non_markers(cells: pl.Series) -> pl.DataFrame:
    counts = count_values(cells)
    return counts.filter(~is_missing_marker(counts["cell"]))


def _infer_native_column(cells: pl.Series) -> Column:
    dtype = cells.dtype
    if dtype.is_integer():
        fits_int64 = cells.cast(pl.Int64, strict=False).null_count() == cells.null_count()
        return Column(kind=ColumnKind.NUMBER, is_integer=True) if fits_int64 else CATEGORY
    if isinstance(dtype, pl.Decimal):
        if dtype.scale == 0:
            return _infer_native_column(cells.cast(pl.Int128))
        digits = to_strings(cells).str.replace_all("[-.]", "").str.strip_chars("0").str.len_bytes()
        return TEXT if (digits > 15).any() else Column(kind=ColumnKind.NUMBER)
    if dtype.is_float():
        return Column(kind=ColumnKind.NUMBER)
    if isinstance(dtype, pl.Datetime):
        return Column(kind=ColumnKind.DATE, time_unit=dtype.time_unit, time_zone=dtype.time_zone)
    if dtype == pl.Date:
        return Column(kind=ColumnKind.DATE)
    return CATEGORY if dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Null) else TEXT


def _infer_string_column(counts: pl.DataFrame, cells: pl.Series) -> Column:
    """Return `TEXT` for mostly unique cells of several words, and `CATEGORY` otherwise."""
    has_many_words = counts["cell"].str.count_matches(r"\S+") >= 3
    is_long = counts["cell"].str.len_chars() >= 40
    is_prose = (has_many_words | is_long).sum() > len(counts) / 2
    is_mostly_unique = is_prose and len(counts) > max(5, counts["count"].sum() / 2)
    return TEXT if is_mostly_unique and cells.n_unique() > cells.count() / 4 else CATEGORY


def _get_consensus[Choice](choices: list[Choice | None]) -> Choice | None:
    unique_choices = {choice for choice in choices if choice is not None}
    return unique_choices.pop() if len(unique_choices) == 1 else None


def _get_default_decimal(
    raw_table: RawTable, number_profile: NumberProfile
) -> DecimalSeparator | None:
    """Return "." for comma-separated files and likely machine-written numbers; otherwise None."""
    separator = raw_table.read_options.separator
    has_point = "." in (number_profile.ambiguous_cell or "")
    return "." if separator == "," or (has_point and separator not in (";", "\t")) else None


def _resolve_number_column(
    name: str,
    number_profile: NumberProfile,
    user_choice: DecimalSeparator | None,
    file_choice: DecimalSeparator | None,
    notices: NamesByNotice,
) -> Column:
    decimal_separator = user_choice or number_profile.decimal or file_choice
    if number_profile.ambiguous_cell and decimal_separator is None:
        notices[
            "{} was kept as text, since a number such as 1,234 or 1.234 may have thousands or "
            'decimals. Set the decimal separator with --decimal "." or --decimal ",".'
        ].append(name)
        return TEXT
    if user_choice is None and decimal_separator == "," and not number_profile.is_integer:
        notices[
            "The comma was read as the decimal separator in {}; --decimal overrides that."
        ].append(name)
    elif user_choice is None and "," in (number_profile.ambiguous_cell or ""):
        notices[
            "The comma was read as the thousands separator in {}; --decimal overrides that."
        ].append(name)
    has_thousands = (
        number_profile.ambiguous_cell is not None
        and decimal_separator is not None
        and decimal_separator not in number_profile.ambiguous_cell
    )
    return Column(
        kind=ColumnKind.NUMBER,
        is_integer=number_profile.is_integer or has_thousands,
        decimal=decimal_separator or ".",
    )
