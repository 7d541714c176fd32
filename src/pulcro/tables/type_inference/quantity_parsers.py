"""The value parser for columns of quantities that are written in one consistent notation."""

import re
from functools import lru_cache
from typing import Literal, override

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import FloatArray
from pulcro.core.value_parser import ValueParser
from pulcro.tables.type_inference.cells import count_values, is_missing_marker, sample_cells
from pulcro.tables.type_inference.codes import has_code_name, infer_code_width
from pulcro.tables.type_inference.estimates import split_estimates
from pulcro.tables.type_inference.evidence import ColumnEvidence, Detector
from pulcro.tables.type_inference.notations import (
    NOTATION_HINT,
    UNIT_SYSTEMS,
    Notation,
    detect_notation,
    has_duration_name,
    rewrite_notations,
)
from pulcro.tables.type_inference.number_columns import (
    MAX_FEW_CATEGORIES,
    profile_formatted_numbers,
)
from pulcro.tables.type_inference.numbers import (
    AMBIGUOUS_PATTERN,
    OPEN_RANGE_PATTERN,
    DecimalSeparator,
    get_other_separator,
    is_well_formed,
    parse_quantities,
)
from pulcro.tables.type_inference.suffixes import SUFFIX_FACTORS, split_suffix
from pulcro.tables.type_inference.unit_model import (
    MIN_WORD_ROWS,
    UnitModel,
    apply_conversion,
    fit_units,
)
from pulcro.tables.type_inference.units import CURRENCIES, extract_unit

SAMPLE_SIZE = 10_000
MIN_NOTATION_FRACTION = 0.05  # of the cells; fewer are exceptions, which `repair.numbers` reports
MAX_CONFLICT_RATIO = 0.1  # of plain numbers to comparable numbers in the notation
MIN_EXACT_FRACTION = 0.2  # of the cells, in a numeric column whose other cells are estimates
MIN_NEAR_FRACTION = 0.6  # of the cells, for the notice that a categorical column is nearly numeric
MAX_SMALL_BATCH_CELLS = 4
_LABELED_NUMBER = re.compile(r"([$€£]?)([0-9]{1,8}(?:\.[0-9]{1,4})?)( ?[A-Za-z/%]{0,12})")
_NUMBER_START = re.compile(r"\W{0,4}[\d¼-¾⅐-⅞]|PT?[0-9]+[DHMS]")


class QuantityParser(ValueParser):
    """Parses the cells in a column's own notation. `repair.numbers` handles the other cells."""

    repair_key = "repair.numbers"

    tag: Literal["quantity"] = "quantity"
    unit: str | None = None  # of the parsed values
    # by unit name, as in `parse_quantities`
    factors: dict[str, float] = Field(default_factory=dict)
    has_multipliers: bool = False
    notation: Notation = Notation()
    # The separators whose role in 1,234 or 1.234 the column establishes.
    settled_separators: str = ""

    @property
    def has_explicit_scale(self) -> bool:
        """Whether the cells state their scale, so that none is a power of ten off by accident."""
        return self.has_multipliers or self.unit not in (None, "percent", *CURRENCIES)

    @override
    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        # For a few cells, planning the queries of the full grammar takes nearly all of the time.
        if len(texts) <= MAX_SMALL_BATCH_CELLS:
            settings = column.model_copy(update={"parser": self}).model_dump_json()
            values = [_parse_labeled_number(text, settings) for text in texts]
            if None not in values:
                return pl.Series(values, dtype=pl.Float64)
        return self.parse_with_grammar(texts, column)

    def parse_with_grammar(self, texts: pl.Series, column: Column) -> pl.Series:
        rewritten = rewrite_notations(texts, self.notation)
        cells = parse_quantities(rewritten, column.decimal).with_columns(text=rewritten)
        digits, unit = pl.col("digits"), pl.col("unit")
        is_unsettled = digits.str.contains(AMBIGUOUS_PATTERN) & ~digits.str.extract("([.,])").is_in(
            list(self.settled_separators)
        )
        is_amount = self.unit is None or self.unit in CURRENCIES
        is_accepted = (
            is_well_formed(digits, column.decimal)
            & ~is_unsettled.fill_null(False)
            & ~pl.col("text").str.contains(f"{OPEN_RANGE_PATTERN}|{_get_plain_pattern(column)}")
            & (is_amount | ~pl.col("multiplied") | (unit != ""))
        )
        # A rewritten cell such as "4 ★" may now be plain.
        is_rewritten_plain = pl.col("text").str.contains(_get_plain_pattern(column)) & (
            pl.col("text") != texts
        )
        values = cells.select(pl.when(is_accepted | is_rewritten_plain).then("value")).to_series()
        parsed = np.full(len(texts), np.nan)
        for name, factor in {"": 1.0, **self.factors}.items():
            mask = (cells["unit"] == name).to_numpy()
            parsed[mask] = apply_conversion(values.to_numpy()[mask], (factor, 0.0))
        return pl.Series(np.where(np.isfinite(parsed), parsed, np.nan)).fill_nan(None)

    @override
    def describe_conversion(self) -> str:
        details = [f'in the unit "{self.unit}"'] if self.unit else []
        if self.has_multipliers:
            details.append("with their multipliers applied")
        if -1 in self.factors.values():
            details.append("with DR as a minus sign")
        if self.notation.has_trailing_plus:
            details.append("without the + that makes each a lower bound")
        if self.notation.clock_unit == "unknown":
            details.append("in the unit of their last field")
        return f"Its cells were read as numbers {', '.join(details) or 'without their formatting'}."


def _parse_labeled_number(text: str, column_json: str) -> float | None:
    """Return the number in `text` if its unit or currency leaves it as it is; otherwise None."""
    if not (match := _LABELED_NUMBER.fullmatch(text)):
        return None
    prefix, digits, suffix = match.groups()
    template = prefix, re.sub("[0-9]", "7", digits), suffix
    return float(digits) if _is_number_unchanged(template, column_json) else None


@lru_cache(maxsize=1024)
def _is_number_unchanged(template: tuple[str, str, str], column_json: str) -> bool:
    column = Column.model_validate_json(column_json)
    assert isinstance(column.parser, QuantityParser)
    value = column.parser.parse_with_grammar(pl.Series(["".join(template)]), column).item()
    return bool(value == float(template[1]))


def detect_quantities(evidence: ColumnEvidence) -> Column | None:
    """Return a numeric column if the cells have a notation that standard inference lacks."""
    column, name = evidence.column, evidence.name
    if evidence.cells.dtype != pl.String or column.kind is ColumnKind.DATE or column.width:
        return None
    is_numeric, is_declared = column.kind is ColumnKind.NUMBER, evidence.declared_kind is not None
    if not _may_have_quantities(evidence.preview, column) or (
        not is_numeric and has_code_name(name)
    ):
        return None
    cells = sample_cells(evidence.cells, SAMPLE_SIZE)
    cells = cells.filter(~is_missing_marker(cells))
    notation = detect_notation(name, cells, is_declared=is_declared)
    rewritten = rewrite_notations(cells, notation)
    if not is_numeric:
        if (numeric_column := _infer_numeric_column(evidence, cells, rewritten)) is None:
            return None
        column = numeric_column
    return _attach_parser(name, cells, rewritten, notation, column) or (
        None if is_numeric else column
    )


def _get_plain_pattern(column: Column) -> str:
    """Return the pattern of the numbers that standard parsing reads."""
    fraction = "" if column.is_integer else f"([{column.decimal}][0-9]*)?([eE][-+]?[0-9]+)?"
    return rf"^\s*[-+]?[0-9]*{fraction}\s*$"


def _may_have_quantities(preview: pl.Series, column: Column) -> bool:
    """The fast path for clean columns: plain numbers, words, and a few bands such as 5-9."""
    if column.kind is ColumnKind.NUMBER:
        dtype = pl.Int64 if column.is_integer else pl.Float64
        if column.decimal == "." and not preview.cast(dtype, strict=False).has_nulls():
            return False
        formatted = preview.filter(~preview.str.contains(_get_plain_pattern(column)))
        return formatted.str.contains(r"\p{N}").sum() > 0.4 * MIN_NOTATION_FRACTION * len(preview)
    texts = preview.to_list()
    numeric_texts = list(filter(_NUMBER_START.match, texts))
    unique_texts = set(numeric_texts)
    return len(numeric_texts) > 0.1 * len(texts) and (
        len(unique_texts) > MAX_FEW_CATEGORIES or not all(map(_is_integer_or_band, unique_texts))
    )


def _is_integer_or_band(text: str) -> bool:
    match = re.fullmatch(r"([0-9]{1,9})(?: ?- ?([0-9]{1,9}))?", text)
    return match is not None and (match[2] is None or int(match[1]) < int(match[2]))


def _infer_numeric_column(
    evidence: ColumnEvidence, cells: pl.Series, rewritten: pl.Series
) -> Column | None:
    """Return a numeric column if notations and estimates account for the non-numeric `cells`."""
    counts = count_values(rewritten)
    estimates = split_estimates(evidence.name, counts["cell"])
    low, high = (parse_quantities(estimates[end], ".")["value"] for end in ("low", "high"))
    is_range = (estimates["kind"] == "range").fill_null(False)
    # Scores such as 3-1 and seasons such as 2019-20 descend, and a phone number has no close ends.
    are_ranges = ((low < high) & ((high < 10 * low) | (low < 10))).filter(is_range).all()
    is_estimate = estimates["kind"].is_not_null() & (are_ranges | ~is_range)
    exact = counts.filter(~is_estimate)
    has_many_exact = len(exact) > MAX_FEW_CATEGORIES and exact[
        "count"
    ].sum() >= MIN_EXACT_FRACTION * len(cells)
    has_estimates = is_estimate.any() and has_many_exact
    has_notation = (
        (rewritten != cells.str.strip_chars()).filter(cells.str.contains(NOTATION_HINT)).any()
    )
    if infer_code_width(evidence.name, rewritten) is not None:
        return None
    if has_estimates or has_notation:
        profile = profile_formatted_numbers(exact if has_estimates else counts)
        if profile is not None and not profile.may_be_lists:
            decimal = profile.decimal or evidence.decimal
            if decimal or not profile.ambiguous_cell:
                return Column(
                    kind=ColumnKind.NUMBER, is_integer=profile.is_integer, decimal=decimal or "."
                )
    if not evidence.notices and (notice := _describe_near_miss(evidence.name, counts, is_estimate)):
        evidence.notices.append(notice)
    return None


def _describe_near_miss(name: str, counts: pl.DataFrame, is_estimate: pl.Series) -> str | None:
    """Return the notice for a categorical column that a user may expect to be numeric."""
    cell, min_count = counts["cell"], MIN_NEAR_FRACTION * int(counts["count"].sum())

    def is_frequent(mask: pl.Series) -> bool:
        return mask.sum() > MAX_FEW_CATEGORIES and counts["count"].filter(mask).sum() >= min_count

    if has_duration_name(name) and is_frequent(cell.str.contains("^[0-9]+:[0-5][0-9]$")):
        return (
            "Values of {} were read as categories, since a duration such as 3:45 may be in "
            "hours or in minutes. --type COL=number reads it in the unit of its last field."
        )
    quantities = parse_quantities(cell, ".")
    is_number = quantities["value"].is_not_null() & quantities["known"]
    is_amount_range = is_estimate & cell.str.contains(r"[\p{Sc}\p{L}]")
    if not is_number.all() and is_frequent(is_number | is_amount_range):
        return (
            "Values of {} were read as categories, although most are numbers or ranges. "
            "--type COL=number reads those, and reports the others."
        )
    return None


def _attach_parser(
    name: str, cells: pl.Series, rewritten: pl.Series, notation: Notation, column: Column
) -> Column | None:
    """Return `column` with a parser, if the `cells` that are not plain follow one convention."""
    is_plain = cells.str.contains(_get_plain_pattern(column))
    plain_values = cells.filter(is_plain).str.strip_chars().str.replace(",", ".")
    plain_numbers = plain_values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    texts = rewritten.filter(~is_plain)
    quantities = parse_quantities(texts, column.decimal)
    unit_model, _ = fit_units(
        UnitModel(extract_unit(name), unit_from_name=True),
        name,
        quantities.drop_nulls("value"),
        plain_numbers,
    )
    unit = None if unit_model.unit_from_name else unit_model.unit
    # In a column of compound quantities, 3h and 50m are as regular as 2h 35m.
    compound_units = quantities["unit"].filter(texts != cells.filter(~is_plain))
    regular_units = {unit}.union(
        *(
            sizes
            for sizes in UNIT_SYSTEMS
            if compound_units.is_in(list(sizes)).sum() > len(cells) / 4
        )
    )
    factors = {
        source: conversion[0]
        for source, conversion in unit_model.conversions.items()
        if conversion and not conversion[1]
        if source in regular_units
        or (split_suffix(source)[1] and conversion[0] in (1, *SUFFIX_FACTORS.values()))
    }
    parser = QuantityParser(
        unit=unit,
        factors=factors,
        has_multipliers=quantities["multiplied"].any()
        or any(factors[source] > 1 for source in factors.keys() - regular_units),
        notation=notation,
        settled_separators=_list_settled_separators(quantities["digits"], column.decimal),
    )
    values = parser.parse_texts(cells.filter(~is_plain), column).drop_nulls().to_numpy()
    conflict_count = np.isin(_classify_values(plain_numbers), _classify_values(values)).sum()
    is_consistent = len(values) >= max(
        MIN_WORD_ROWS, MIN_NOTATION_FRACTION * len(cells)
    ) and conflict_count <= MAX_CONFLICT_RATIO * len(values)
    # The point in 1.5M and the comma in 1,200 are not signs of fractions.
    has_decimals = quantities["digits"].str.contains(column.decimal, literal=True).any()
    is_integer = column.is_integer or not (
        (has_decimals and not parser.has_multipliers)
        or (values % 1).any()
        or plain_values.str.contains("[.eE]").any()
    )
    updates = {"parser": parser, "is_integer": is_integer}
    return column.model_copy(update=updates) if is_consistent else None


def _list_settled_separators(digits: pl.Series, decimal: DecimalSeparator) -> str:
    """Return the separators that `digits` use in one role, unambiguously or often."""
    digits = digits.drop_nulls()
    is_ambiguous = digits.str.contains(AMBIGUOUS_PATTERN)
    is_valid = digits.to_frame().select(is_well_formed(pl.first(), decimal)).to_series()
    separators = ""
    for separator in (decimal, get_other_separator(decimal)):
        has_separator = digits.str.contains(separator, literal=True)
        is_used = (has_separator & ~is_ambiguous).any() or has_separator.sum() >= max(
            MIN_WORD_ROWS, MIN_NOTATION_FRACTION * len(digits)
        )
        separators += separator * (is_used and is_valid.filter(has_separator).all())
    return separators


def _classify_values(values: FloatArray) -> FloatArray:
    """Encode what decides whether a number needs a notation: its sign, size and integrality."""
    is_large = np.abs(values) >= 1000
    return np.asarray(np.sign(values) * (1 + is_large + 2 * ~is_large * (values % 1 != 0)))


QUANTITY_DETECTORS: tuple[Detector, ...] = (detect_quantities,)
