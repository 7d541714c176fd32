"""Detection of numeric columns and of their decimal separator."""

from dataclasses import dataclass

import polars as pl

from pulcro.tables.type_inference.codes import are_option_lists
from pulcro.tables.type_inference.numbers import (
    AMBIGUOUS_PATTERN,
    DecimalSeparator,
    count_decimal_votes,
    get_other_separator,
    parse_quantities,
)

MAX_FEW_CATEGORIES = 12
MIN_MEASURED_VALUES = 40  # distinct; fewer numbers among words may be categories


@dataclass(frozen=True)
class NumberProfile:
    """The number format that a column's own cells indicate."""

    is_integer: bool = False
    decimal: DecimalSeparator | None = None  # None if undetermined
    ambiguous_cell: str | None = None  # if undetermined, an example such as 1,234
    may_be_lists: bool = False  # 2,5 may be a multiple-choice answer


def profile_plain_numbers(cells: pl.Series) -> NumberProfile | None:
    """Profile machine-formatted numbers (the fast path), or return None."""
    if not cells.cast(pl.Int64, strict=False).has_nulls():
        return NumberProfile(is_integer=True)
    if cells.cast(pl.Float64, strict=False).has_nulls():
        return None
    return (
        NumberProfile(decimal=".")
        if cells.str.contains(r"\.([0-9]{1,2}|[0-9]{4,})$").any()
        else None
    )


def profile_formatted_numbers(counts: pl.DataFrame) -> NumberProfile | None:
    """Profile the cells in `counts` as numbers, or return None if they are not numeric."""
    cells = counts.hstack(parse_quantities(counts["cell"], "."))
    cells = cells.with_columns(is_parsed=pl.col("value").is_not_null() & _has_valid_unit())
    parsed, unparsed = cells.filter("is_parsed"), cells.filter(~pl.col("is_parsed"))
    if parsed.is_empty() or not _are_stray_cells(unparsed, parsed) or _are_grouped_codes(cells):
        return None
    if are_option_lists(cells["cell"]):
        # No decimal has two commas, and decimals are not all in ascending order.
        options = cells["cell"].str.split(",").cast(pl.List(pl.Int64))
        is_sorted = (options == options.list.sort()).all() and options.list.last().n_unique() > 3
        return None if len(unparsed) or is_sorted else NumberProfile(may_be_lists=True)
    point_votes, comma_votes = count_decimal_votes(parsed["digits"], ".", parsed["count"])
    ambiguous = parsed.filter(pl.col("digits").str.contains(AMBIGUOUS_PATTERN))
    decimal: DecimalSeparator | None = (
        "," if comma_votes > point_votes else "." if point_votes else None
    )
    if decimal is None and len(ambiguous):
        decimal = _infer_decimal_from_magnitude(parsed, ambiguous)
    return NumberProfile(
        is_integer=_are_integers(parsed, decimal),
        decimal=decimal,
        ambiguous_cell=ambiguous["cell"][0] if decimal is None and len(ambiguous) else None,
    )


def _are_grouped_codes(cells: pl.DataFrame) -> bool:
    """Whether all `cells` are codes such as 555 123 456, 192.168.100.200 or (3)."""
    cell = cells["cell"].str.strip_chars()
    is_code = cell.str.contains(r"^([0-9]{3} [0-9]{3} [0-9]{3}|[0-9]{1,3}(\.[0-9]{1,3}){3})$")
    return is_code.all() or cell.str.contains(r"^\([0-9.]+\)$").all()


def is_none_a_category(cells: pl.Series) -> bool:
    """Whether "None" is the lowest of a few categories (None, 1, 2), not a missing value."""
    if not cells.str.contains(r"(?i)^\s*(none|nil)\s*$").any():
        return False
    numbers = cells.unique().cast(pl.Int64, strict=False).drop_nulls()
    return 1 < len(numbers) <= MAX_FEW_CATEGORIES and numbers.min() == 1


def _are_integers(parsed: pl.DataFrame, decimal: DecimalSeparator | None) -> bool:
    decimal_pattern = f"[{decimal or '.,'}]"
    return not (
        parsed["digits"].str.contains(decimal_pattern).any()
        or parsed["cell"].str.contains("[0-9][eE][-+]?[0-9]").any()
    )


def _has_valid_unit() -> pl.Expr:
    """Distinguish units (12kg, 12 patients) from the endings of codes (3G, 12B, 2Story)."""
    unit, value = pl.col("unit"), pl.col("value")
    unique_count = value.n_unique().over("unit")
    has_unit = value.is_not_null() & (unit != "")
    is_dominant_unit = (value.is_not_null().sum().over("unit") >= 0.8 * has_unit.sum()) & (
        unique_count > 5
    )
    is_letter_suffix = pl.col("cell").str.contains(r"^\s*[0-9]{1,2}[A-Za-z]\s*$").all().over("unit")
    has_many_unitless = (value.is_not_null() & (unit == "")).sum() > MAX_FEW_CATEGORIES
    # 25M with 30F is an age and a sex; a few values such as 3M, 6M and 12M are loan terms.
    letters = unit.filter(is_letter_suffix & has_unit)
    are_labels = (letters.n_unique() > 1) & ~letters.is_in(["kelvin", "M", "B"]).all()
    is_unit = ((unique_count > MAX_FEW_CATEGORIES) & ~are_labels) | (
        has_many_unitless & (unit.n_unique() <= 2)
    )
    is_known = pl.col("known") & (~is_letter_suffix | is_unit)
    return is_known | (is_dominant_unit & (pl.col("spaced") | (unique_count > MAX_FEW_CATEGORIES)))


def _are_stray_cells(unparsed: pl.DataFrame, parsed: pl.DataFrame) -> bool:
    """Whether the `unparsed` cells are errors in a numeric column, not categories or codes."""
    if unparsed.is_empty():
        return True
    cell, stray_count = unparsed["cell"].str.strip_chars(), int(unparsed["count"].sum())
    stray_fraction = stray_count / (stray_count + int(parsed["count"].sum()))
    letters = unparsed.filter(cell.str.contains("^[A-Z]$"), pl.col("count") > 1)
    if len(letters) > 1 and len(parsed) <= min(50, parsed["count"].sum() / 5):
        return False  # lifeboats 1 to 16 and A to D
    if parsed["value"].n_unique() <= MAX_FEW_CATEGORIES and (parsed["count"] > 1).any():
        is_bound = cell.str.contains(r"(?i)[0-9] ?\+|[<>≤≥]|more|less|over|under|[0-9] ?- ?[0-9]")
        if is_bound.any() or (unparsed["count"][0] > 1 and stray_fraction > 0.02):
            return False
    is_code = cell.str.contains(r"^\p{L}{1,4}[-. /]*[0-9]{2}")
    if (
        unparsed["count"].filter(is_code).sum() >= 5
        and is_code.mean() > 0.5  # type: ignore[operator]
        and stray_fraction > 0.005
    ):
        return False
    are_remarks = (
        cell.str.contains(r"^([<>≤≥]=? ?[0-9.,]+|[^0-9]{2,})$").all() and len(unparsed) <= 5
    )
    is_single = stray_count == 1 and len(parsed) > 3
    return (
        stray_fraction <= 0.1
        or (stray_fraction < 0.5 and _are_codes_or_typos(unparsed, parsed))
        or is_single
        or (are_remarks and stray_fraction < 0.5 and len(parsed) > len(unparsed))
    )


def _are_codes_or_typos(unparsed: pl.DataFrame, parsed: pl.DataFrame) -> bool:
    """Whether nearly all `unparsed` cells are suppression codes or typos among many numbers."""
    if len(parsed) < MIN_MEASURED_VALUES:
        return False
    cell, count = unparsed["cell"].str.strip_chars(), unparsed["count"]
    number_count = int(parsed["count"].sum())
    is_code = ~cell.str.contains("[0-9]") & (count >= 0.02 * number_count)
    is_typo = cell.str.contains(r"^[-0-9.,]*[^0-9\s][-0-9.,]*$") & cell.str.contains("[0-9]")
    # In identifiers such as 12B and K47, the letters have fixed positions and are capitals.
    inner_letters = cell.filter(is_typo).str.extract("[0-9]([a-z])[0-9]").drop_nulls()
    is_explained = is_code | (is_typo & (inner_letters.n_unique() > MAX_FEW_CATEGORIES / 2))
    return bool(count.filter(~is_explained).sum() <= 0.1 * number_count)


def _infer_decimal_from_magnitude(
    parsed: pl.DataFrame, ambiguous: pl.DataFrame
) -> DecimalSeparator | None:
    """Infer the decimal separator: 1,200 is 1200 among 850 and 990, but 1.2 among 1 and 2."""
    separators = ambiguous["digits"].str.extract("([.,])").unique()
    if len(separators) > 1:
        return None
    separator: DecimalSeparator = separators[0]
    if separator == "," and ambiguous["unit"].is_in(["$", "£", "¥", "₹"]).any():
        return "."
    integers = parsed.filter(~pl.col("digits").str.contains("[.,]"), pl.col("value") > 0)["value"]
    if len(integers) < max(2, 0.1 * len(ambiguous)):
        return None
    as_fractions = ambiguous["digits"].str.replace(",", ".").cast(pl.Float64)
    ratio = (integers.quantile(0.75) or 0) / (as_fractions.quantile(0.25) or 1)
    return (
        get_other_separator(separator)
        if ratio > 50
        else separator
        if ratio < 5 and separator == "."
        else None
    )
