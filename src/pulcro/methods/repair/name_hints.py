"""Hints from a column's name, for cases where the values alone cannot identify an error."""

import re
from functools import lru_cache

_NEVER_ZERO_PATTERN = re.compile(
    r"\b(glucose|gluc|plas|plasma|blood ?pressure|bp|[sd]bp|pres|systolic|diastolic|trestbps|bmi"
    r"|mass|weight|height|skin ?(fold|thickness)?|triceps|insulin|insu|chol|cholesterol"
    r"|ha?emoglobin|creatinine|albumin|sodium|pulse|heart ?rate|hum|humidity|iq)\b"
)
_OFTEN_ZERO_PATTERN = re.compile(
    r"dos(e|age)|units|change|diff|delta|gain|los[st]|count|num|snow|wave"
)
_RESULT_PATTERN = re.compile(r"\b(score|marks?|points|hours|speed|output|production)\b")
_SIGNED_PATTERN = re.compile(
    r"\b(balance|profit|margin|net|change|diff|delta|growth|delay|floor|temp\w*)\b"
)
_AMOUNT_PATTERN = re.compile(
    r"\b(price|cost|fee|fare|amount|salary|wage|income|revenue|sales|spend|spent|payment|balance"
    r"|profit|claim|charge|donation|budget|quantity|qty|view|follower|population)s?\b"
)
_LABEL_PATTERN = re.compile(
    r"\b(id|code|jersey|shirt|uniform|bib|route|line|bus|channel|zone|district|state|county|yy)\b"
    r"|\b(no|nr|number)\W*$"
)


def is_never_zero(name: str) -> bool:
    return _matches_name(name, _NEVER_ZERO_PATTERN) and not _matches_name(name, _OFTEN_ZERO_PATTERN)


def may_be_zero(name: str) -> bool:
    """Return whether `name` suggests a result or an amount, for which zero is valid."""
    return _matches_name(name, _RESULT_PATTERN) or is_amount(name)


def is_signed(name: str) -> bool:
    return _matches_name(name, _SIGNED_PATTERN)


def is_amount(name: str) -> bool:
    """Return whether `name` suggests money or a similar heavy-tailed quantity.

    >>> is_amount("SalePrice"), is_amount("order_qty"), is_amount("feet")
    (True, True, False)
    """
    return _matches_name(name, _AMOUNT_PATTERN)


def is_number_label(name: str) -> bool:
    """Return whether `name` suggests numbers that label things, among which 77 and 99 are valid."""
    return _matches_name(name, _LABEL_PATTERN)


@lru_cache(maxsize=64)  # a name is tested once for each sentinel
def _matches_name(name: str, pattern: re.Pattern[str]) -> bool:
    normalized_name = re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(pattern.search(normalized_name))
