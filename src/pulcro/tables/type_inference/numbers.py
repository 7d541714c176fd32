"""The grammar of formatted numbers, such as 1.200,50 €, ($35), 12 kg and 45%."""

import re
from collections.abc import Iterable
from typing import Literal

import polars as pl

from pulcro.tables.type_inference.cells import map_unique
from pulcro.tables.type_inference.suffixes import split_suffix
from pulcro.tables.type_inference.units import (
    CURRENCIES,
    MAGNITUDES,
    MONEY_MAGNITUDES,
    find_known_unit,
    normalize_unit,
)

DecimalSeparator = Literal[".", ","]

_MINUS = "-\u2212\u2013"
_GROUP_SEPARATORS = " '_\u2019\u00a0\u202f\u2009"
_CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))
_QUANTITY = (
    rf"^\s*(?<open>\()?(?<sign>[{_MINUS}+])?\s*(?:(?<money>(?i:{_CURRENCY})|\p{{Sc}})(?:\.?\s+)?)?"
    rf"(?<late_open>\()?(?<late_sign>[{_MINUS}])?"
    rf"(?<digits>[.,]?[0-9](?:[0-9.,{_GROUP_SEPARATORS}]*[0-9])?\.?)"
    r"(?<exponent>[eE][-+]?[0-9]{1,3})?(?<space>\s*)"
    r"""(?<unit>[\p{L}\p{Sc}%‰°℃℉'"/][-\p{L}\p{Sc}°/²³^. ]*?[23]?)?\s*(?<close>\))?\s*$"""
)
# Accounting notation. It excludes "1990-", an open range, and "35.-", a round price.
_TRAILING_MINUS = r"^\s*([0-9]{1,3}|[0-9]{5,}|[0-9][0-9.,]*[.,][0-9]+)-\s*$"
OPEN_RANGE_PATTERN = r"^\s*[0-9]{1,3}-\s*$"  # or a negative number in accounting notation
# Three digits after a single separator may be thousands or decimals.
AMBIGUOUS_PATTERN = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"


def is_well_formed(digits: pl.Expr, decimal: DecimalSeparator) -> pl.Expr:
    """Test whether `digits` are a valid number with `decimal` as the decimal separator."""
    group = f"[{_GROUP_SEPARATORS}{get_other_separator(decimal)}]"
    grouped = (
        f"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}}"
    )
    return digits.str.contains(f"^([0-9]*|{grouped})([{decimal}][0-9]*)?$")


def count_decimal_votes(
    digits: pl.Series, decimal: DecimalSeparator, counts: pl.Series | int = 1
) -> tuple[int, int]:
    """Count the numbers that are valid only with `decimal`, and only with the other separator.

    Decimals that are padded, as in 1,200, all have three digits. So a few such as 1,20 among
    them are typos, and do not vote. `counts` has the rows of each of `digits`.
    """

    def count_votes(separator: DecimalSeparator) -> pl.Expr:
        cell, other = pl.col("digits"), get_other_separator(separator)
        is_vote = is_well_formed(cell, separator) & ~is_well_formed(cell, other)
        is_padded = cell.str.contains(f"^[1-9][0-9]{{0,2}}[{separator}][0-9]{{2}}0$")
        is_irregular = cell.str.contains(f"^[0-9]*[{separator}]([0-9]{{0,2}}|[0-9]{{4,}})$")
        vote_count, padded_count, irregular_count = (
            pl.col("count").filter(mask).sum()
            for mask in (is_vote, is_padded, is_irregular & is_vote)
        )
        are_typos = (vote_count < padded_count) & (2 * irregular_count > vote_count)
        return (is_vote.sum() * ~are_typos).alias(separator)

    cells = digits.to_frame("digits").with_columns(count=counts)
    votes = cells.select(map(count_votes, (decimal, get_other_separator(decimal))))
    return votes.item(0, 0), votes.item(0, 1)


def get_other_separator(decimal: DecimalSeparator) -> DecimalSeparator:
    return "," if decimal == "." else "."


def parse_quantities(text: pl.Series, decimal: DecimalSeparator) -> pl.DataFrame:
    """Parse each cell into a `value` (null if not a number) and a `unit` ("" if none).

    `digits` is the raw number. `known` is true if the unit is absent or recognized, and `spaced` if
    a space precedes it. `word` is the text after the number, and `multiplied` is true if `value`
    includes a multiplier such as k. The other decimal separator is accepted where `decimal` is
    invalid.

    >>> cells = pl.Series(["($1,200.50)", "12,5 Kilos", "20-29"])
    >>> parse_quantities(cells, ".")["value", "unit"].rows()
    [(-1200.5, '$'), (12.5, 'kg'), (None, '')]
    """
    text = text.str.replace(_TRAILING_MINUS, "-${1}")
    fields = text.str.extract_groups(_QUANTITY).struct.unnest()
    words = fields.select(pl.col("money", "unit").fill_null(""))
    resolved_units = pl.DataFrame(
        [(*pair, *_resolve_unit(*pair)) for pair in words.unique().rows()],
        {"money": str, "unit": str, "name": str, "power": int, "known": bool},
        orient="row",
    )
    fields = fields.drop("money", "unit").hstack(
        words.join(resolved_units, on=["money", "unit"], how="left", maintain_order="left")
    )
    digits, is_bracketed = pl.col("digits"), pl.coalesce("open", "late_open").is_not_null()
    normalized = pl.coalesce(
        pl.when(is_well_formed(digits, separator)).then(
            digits.str.replace_all(f"[^0-9{separator}]", "").str.replace(",", ".", literal=True)
        )
        for separator in (decimal, get_other_separator(decimal))
    )
    # The power of ten goes into the text, so that 1.1k is exactly 1100.
    power = pl.col("exponent").str.slice(1).cast(pl.Int64).fill_null(0) + pl.col("power")
    # Computed once: Polars would plan and evaluate these expressions for each of their uses.
    fields = fields.with_columns(normalized=normalized).with_columns(
        magnitude=pl.format("{}e{}", "normalized", power).cast(pl.Float64, strict=False)
    )
    normalized, magnitude = pl.col("normalized"), pl.col("magnitude")
    is_negative = is_bracketed | (pl.coalesce("late_sign", "sign", pl.lit("+")) != "+")
    is_exact = magnitude.is_finite() & ~normalized.str.contains("^[0-9]{17,}$")
    return fields.select(
        "digits",
        "known",
        value=pl.when(is_exact & (is_bracketed == pl.col("close").is_not_null())).then(
            pl.when(is_negative).then(-magnitude).otherwise(magnitude)
        ),
        unit="name",
        spaced=pl.col("space") != "",
        word="unit",
        multiplied=pl.col("power") > 0,
    )


def extract_units(text: pl.Series) -> pl.Series:
    """Return the `unit` of `parse_quantities`, which parses cells with one unit only once.

    >>> extract_units(pl.Series(["1.5 m2", "$20", "7"])).to_list()
    ['m**2', '$', '']
    """
    templates = text.str.replace("[0-9][0-9.,]*[0-9]", "1")
    return map_unique(templates, lambda texts: parse_quantities(texts, ".")["unit"])


def may_equal_any(text: pl.Series, numbers: Iterable[float]) -> pl.Series:
    """Flag the cells with the non-zero digits of one of `numbers`. It is faster than parsing.

    >>> may_equal_any(pl.Series(["-9,990 kg", "9.99k", "999.5"]), [9990]).to_list()
    [True, True, False]
    """
    mantissas = {str(float(number)).partition("e")[0] for number in numbers}
    digits = "|".join(sorted({"[^1-9]*".join(re.findall("[1-9]", item)) for item in mantissas}))
    return text.str.contains(f"^[^1-9]*(?:{digits})[0.,]*(?:$|[^0-9.,])")


def may_contain_numbers(text: pl.Series) -> bool:
    """Whether any cell has a digit. Most unparsed cells are markers, so this saves parsing."""
    return text.str.contains(r"\p{N}").any()


def _resolve_unit(currency: str, word: str) -> tuple[str, int, bool]:
    """Return the unit name, the power of ten, and whether the unit is recognized."""
    first_word, _, rest = word.partition(" ")
    power = MONEY_MAGNITUDES.get(first_word.lower()) if currency else None
    if power is None and first_word != "K":  # which may be kelvins
        power = MAGNITUDES.get(first_word.lower())
    units = [unit for unit in (currency, rest if power else word) if unit]
    names = dict.fromkeys(map(normalize_unit, units))
    is_known = len(names) < 2 and (bool(currency) or all(map(find_known_unit, units)))
    name = " ".join(names)
    return name, power or 0, is_known or split_suffix(name)[1] in ("dr", "cr", "lakh", "crore")
