"""Exact notations such as 3 1/2, 5'7" and 2h 35m, rewritten as a number with at most one unit."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Context
from fractions import Fraction
from itertools import pairwise
from typing import Literal

import polars as pl

from pulcro.tables.type_inference.cells import map_unique
from pulcro.tables.type_inference.units import extract_unit, find_known_unit

MAX_NOTATION_LENGTH = 60  # characters; a longer cell is not rewritten

# Units that combine in one quantity, each with its size in the smallest unit of its system.
UNIT_SYSTEMS = (
    {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1},
    {"year": 12, "month": 1},
    {"ft": 12, "inch": 1},
    {"stone": 224, "lb": 16, "oz": 1},
    {"m": 100, "cm": 1},
)
_COMPOUND_ALIASES = {"m": "minute", "st": "stone", "w": "week"}
_IMPLIED_UNITS = {"ft": "inch", "hour": "minute"}  # of the last number in 5'7 and 1h30
_FRACTION_DENOMINATORS = (2, 3, 4, 8, 16, 32, 64)
_VULGAR_FRACTIONS = "\u00bc-\u00be\u2150-\u215e"
_PRIMES = str.maketrans("\u2032\u2019\u2033\u201d", "''\"\"")

_NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,6})?"
_COMPONENT = rf"""({_NUMBER}) ?([a-z]+\.?|['"])(?:,? ?(?:and )?)"""
_COMPOUND = re.compile(rf"(?:{_COMPONENT}){{1,5}}(?P<last>{_NUMBER})?")
_FRACTION = re.compile(
    r"(?P<sign>-?)(?:(?P<whole>[0-9]{1,6})[- ])?(?P<top>[0-9]{1,2})/(?P<bottom>[0-9]{1,2})"
    r"""(?P<unit> ?[^\W\d][^\d/]*|["'])?"""
)
_CLOCK = r"([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9]))?(\.[0-9]{1,6})?"
_FEET_FIELDS = r"([3-7])(?:-| \.?)(0?[0-9]|1[01])"
_STARS = r"(?i)^([0-9][0-9.,]*) ?([★☆⭐]\x{fe0f}?|stars?)$"
_TRAILING_PLUS = r"^([^+]*[0-9][^+]*?) ?\+$"
# A cell that matches none of these patterns has no notation.
_CHARACTER_HINT = rf"[\p{{Cf}}\x{{ff01}}-\x{{ff5e}}\x{{2044}}{_VULGAR_FRACTIONS}[\d--0-9]]"
NOTATION_HINT = (
    rf"{_CHARACTER_HINT}|[0-9] ?([★☆⭐+]|(?i:stars?)|m\s*$)|[0-9][-/: ]\.?[0-9]"
    r"""|[0-9] ?[\p{L}'\x{2019}\x{2032}][\p{L}., ]*[0-9]"""
    r"|[0-9](''|[\x{2019}\x{201d}\x{2032}\x{2033}])|^P(T|[0-9]+D)"
)
# Not "pace": its three fields are minutes, seconds and fractions, and never hours.
_DURATION_NAME = re.compile(
    r"(?i)duration|elapsed|(run|lap|race|chip|net|wait|talk|travel|play)(ning|ing)?.?time"
    r"|(?<![a-z])(length|dauer|dur[eé]e|duraci[oó]n)(?![a-z])"
)
HEIGHT_NAME = re.compile(r"(?i)height|stature|(?<![a-z])(ht|hgt)(?![a-z])")


@dataclass(frozen=True)
class Notation:
    """The ambiguous notations that the rest of a column shows to be quantities."""

    has_bare_fractions: bool = False  # 3/4 is not a date, a score or "3 or 4"
    has_minutes: bool = False  # 50m is not in metres or millions
    has_feet_fields: bool = False  # 6-2 is in feet and inches
    has_trailing_plus: bool = False  # every number has one, so it distinguishes none
    # The unit of the last field of 3:45. If it is unknown, the result has no unit.
    clock_unit: Literal["second", "unknown"] | None = None


def detect_notation(name: str, texts: pl.Series, *, is_declared: bool = False) -> Notation:
    """Detect the notations of the cells `texts`. `is_declared` means that they must be numbers."""
    texts = _normalize_characters(texts).str.strip_chars()
    if not texts.str.contains(NOTATION_HINT).any():
        return Notation()
    unambiguous = rewrite_notations(texts, Notation())
    units = unambiguous.filter(unambiguous != texts).str.extract(" ([a-z]+)$")
    slashed = texts.filter(texts.str.contains("[0-9]/[0-9]")).unique()
    fractions = [_FRACTION.fullmatch(text) for text in slashed.head(1000)]
    feet_fields = texts.str.extract_groups(f"^{_FEET_FIELDS}$").struct.unnest().cast(pl.Int64)
    nonzero = texts.filter(texts.str.contains("[1-9]"))
    return Notation(
        has_bare_fractions=bool(fractions)
        and all(match and _parse_fraction(match) for match in fractions)
        and (is_declared or any(match["whole"] or match["unit"] for match in fractions if match)),
        has_minutes=extract_unit(name) == "minute"
        or units.is_in(["minute", "second"]).any()
        or texts.str.contains("^[0-9.]+ ?h$").any(),
        # A range would never descend, as 6-2 does.
        has_feet_fields=bool(HEIGHT_NAME.search(name))
        and ((units == "inch").any() or (feet_fields[:, 1] < feet_fields[:, 0]).sum() > 2),
        has_trailing_plus=_is_plus_universal(nonzero, is_declared),
        clock_unit=_detect_clock_unit(name, texts, is_declared),
    )


def _is_plus_universal(texts: pl.Series, is_declared: bool) -> bool:
    """Whether nearly all `texts` end in a plus sign, and are not ratings such as 12+ and 18+."""
    has_plus = texts.str.contains(_TRAILING_PLUS)
    has_large_number = texts.filter(has_plus).str.contains("[0-9][0-9,.]{2}|[0-9][kKM]").any()
    return has_plus.sum() > 0.95 * len(texts) and (is_declared or has_large_number)


def _detect_clock_unit(
    name: str, texts: pl.Series, is_declared: bool
) -> Literal["second", "unknown"] | None:
    clocks = texts.filter(texts.str.contains(f"^{_CLOCK}$"))
    if clocks.is_empty() or not (is_declared or has_duration_name(name)):
        return None
    # A spreadsheet saves the 8:13 of minutes and seconds as 8:13:00, so :00 decides nothing.
    if clocks.str.contains(r":.*(\.|:(0[1-9]|[1-5]))").any():
        return "second"
    return "unknown" if is_declared else None


def has_duration_name(name: str) -> bool:
    return bool(_DURATION_NAME.search(name))


def rewrite_notations(texts: pl.Series, notation: Notation) -> pl.Series:
    """Rewrite `texts` for `parse_quantities`. A cell without a notation is unchanged.

    A fraction gets an exponent, so that it is valid with either decimal separator.

    >>> rewrite_notations(pl.Series(["2½", "5'7", "2h 35m", "4 ★", "3/4"]), Notation()).to_list()
    ['25e-1', '67 inch', '155 minute', '4', '3/4']
    """
    is_candidate = texts.str.contains(NOTATION_HINT) & (
        texts.str.len_chars() <= MAX_NOTATION_LENGTH
    )
    if not is_candidate.any():
        return texts

    def rewrite_unique(candidates: pl.Series) -> pl.Series:
        candidates = _normalize_characters(candidates).str.strip_chars().str.replace(_STARS, "$1")
        if notation.has_trailing_plus:
            candidates = candidates.str.replace(_TRAILING_PLUS, "$1")
        return pl.Series(
            [_rewrite_text(text, notation) or text for text in candidates], dtype=pl.String
        )

    rewritten = map_unique(texts.set(~is_candidate.fill_null(False), None), rewrite_unique)
    return rewritten.fill_null(texts)


def _normalize_characters(texts: pl.Series) -> pl.Series:
    """Remove invisible characters, and write digits, full-width forms and fractions in ASCII."""
    indices = texts.str.contains(_CHARACTER_HINT).arg_true()
    if indices.is_empty():
        return texts
    normalized = ["".join(map(_normalize_character, text)) for text in texts.gather(indices)]
    return texts.clone().scatter(indices, normalized).str.replace(r"(^-|[0-9] ) ", "$1")


def _normalize_character(character: str) -> str:
    # NFKC is not applied to all characters, because it would turn 10² into 102.
    decomposition = unicodedata.decomposition(character)
    if decomposition.startswith("<fraction>"):
        return " " + unicodedata.normalize("NFKC", character).replace("\u2044", "/")
    if decomposition.startswith("<wide>"):
        return unicodedata.normalize("NFKC", character)
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    return "" if unicodedata.category(character) == "Cf" else character.replace("\u2044", "/")


def _rewrite_text(text: str, notation: Notation) -> str | None:
    if match := _FRACTION.fullmatch(text):
        value = _parse_fraction(match)
        is_decisive = notation.has_bare_fractions or match["whole"] or match["unit"]
        return _format_number(value) + (match["unit"] or "") if value and is_decisive else None
    if notation.has_feet_fields and (match := re.fullmatch(_FEET_FIELDS, text)):
        return f"{12 * int(match[1]) + int(match[2])} inch"
    if notation.clock_unit and (match := re.fullmatch(_CLOCK, text)):
        fields = [int(field) for field in match.groups()[:3] if field]
        total = sum(field * 60**power for power, field in enumerate(reversed(fields)))
        number = _format_number(total + Fraction(match[4] or 0))
        return f"{number} second" if notation.clock_unit == "second" else number
    if notation.has_minutes and (match := re.fullmatch(f"({_NUMBER}) ?m", text)):
        return f"{match[1]} minute"
    return _rewrite_compound(text)


def _parse_fraction(match: re.Match[str]) -> Fraction | None:
    """Return the value of a proper fraction in lowest terms, unlike 120/80 and 7/10."""
    numerator, denominator = int(match["top"]), int(match["bottom"])
    if denominator not in _FRACTION_DENOMINATORS or not 0 < numerator < denominator:
        return None
    fraction = Fraction(numerator, denominator)
    if fraction.denominator != denominator:
        return None
    return (int(match["whole"] or 0) + fraction) * (-1 if match["sign"] else 1)


def _rewrite_compound(text: str) -> str | None:
    """Sum components in descending units of one system, in the last component's unit."""
    is_iso_duration = bool(re.fullmatch(r"P([0-9]+D)?T[0-9.HMS]+", text))
    if is_iso_duration:
        text = re.sub("[PT]", "", text).replace("M", "min")
    elif re.search("[0-9][A-Z](?![A-Za-z])", text):  # 2D4H and 5M10S may be codes
        return None
    text = text.lower().translate(_PRIMES).replace("''", '"')
    if not (match := _COMPOUND.fullmatch(text)):
        return None
    numbers, words = map(list, zip(*re.findall(_COMPONENT, text), strict=True))
    units = [_COMPOUND_ALIASES.get(word) or find_known_unit(word) or "" for word in words]
    if words[0] == "m" and units[1:] == ["cm"]:
        units[0] = "m"
    if match["last"]:
        if units[-1] == "hour" and len(match["last"]) != 2:
            return None
        numbers.append(match["last"])
        units.append(_IMPLIED_UNITS.get(units[-1], ""))
    sizes = next((sizes for sizes in UNIT_SYSTEMS if sizes.keys() >= set(units)), None)
    if sizes is None or (len(units) == 1 and words[0].isalpha() and not is_iso_duration):
        return None
    amounts = [Fraction(number) * sizes[unit] for number, unit in zip(numbers, units, strict=True)]
    if any(
        sizes[larger] <= sizes[smaller] or sizes[larger] <= amount
        for (larger, smaller), amount in zip(pairwise(units), amounts[1:], strict=True)
    ):
        return None
    return f"{_format_number(sum(amounts) / Fraction(sizes[units[-1]]))} {units[-1]}"


def _format_number(value: Fraction) -> str:
    if value.is_integer():
        return str(value)
    sign, digits, exponent = Context(prec=12).divide(*value.as_integer_ratio()).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
