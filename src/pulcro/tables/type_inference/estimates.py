"""Cells that only constrain a value: bounds, ranges, approximations, non-detects and traces."""

import re

import polars as pl

BOUND_PREFIX = r"^\s*[<>≤≥]=?\s*"
NON_DETECT_WORDS = ("nd", "n.d.", "n.d")  # these are missing-value markers in other columns
_QUALIFIED = (
    r"(?i)^\s*(?:(?:[<>≤≥]=?|[~≈]|(?:less|more|fewer|greater) than|under|over|below|above|up to"
    r"|at (?:least|most)|about|around|approx\.?|ca?\.)\s*(?<prefixed>\p{Sc}?-?\.?[0-9].*)"
    r"|(?<suffixed>.*[0-9].*?)\s*(?:\+|or (?:more|less)))\s*$"
)
_AMOUNT = r"\p{Sc}?-?[0-9](?:[0-9.,]*[0-9])?"
_SUFFIX = r"(?: ?[\p{L}\p{Sc}%°][\p{L}/²³]*)?"
_RANGE = (
    rf"^\s*(?<low>{_AMOUNT})(?<low_suffix>{_SUFFIX})(?:\s*[-\x{{2013}}\x{{2014}}~]\s*| to )"
    rf"(?<high>{_AMOUNT})(?<high_suffix>{_SUFFIX})\s*$"
)
_NON_DETECT = (
    r"(?i)^\s*((<|below|less than)\s*(m?dl|l?lo[dq]|m?rl|pql|(the )?detection( limit)?)"
    r"|b[dq]l|blo?[dq]|(not|non|un)[- ]?detect(ed|able)?|n\.?d\.?)\s*$"
)
_CONCENTRATION_NAME = re.compile(
    r"(?i)(?<![a-z])([mnuµμ]g[_/ ]?(per[_ ])?([dm]?l|kg|m3)|pp[mb]|conc(entration)?)(?![a-z])"
)
_PRECIPITATION_NAME = re.compile(r"(?i)(?<![a-z])rain|precip|prcp|snow")


def split_estimates(name: str, texts: pl.Series) -> pl.DataFrame:
    """Return each cell's `kind` of estimate, or null, and the texts of its `low` and `high` ends.

    >>> split_estimates("x", pl.Series(["<5", "10-12 kg", "Trace", "7"])).rows()
    [('bound', '5', '5'), ('range', '10 kg', '12 kg'), ('trace', None, None), (None, None, None)]
    """
    text = pl.col("text")
    bound = pl.coalesce(text.str.extract(_QUALIFIED, 1), text.str.extract(_QUALIFIED, 2))
    field = text.str.extract_groups(_RANGE).struct.field
    low_suffix = pl.when(field("low_suffix") == "").then(field("high_suffix"))
    trace_words = r"traces?|tr\.?" + "|t" * bool(_PRECIPITATION_NAME.search(name))
    return texts.to_frame("text").select(
        kind=pl.when(bound.is_not_null())
        .then(pl.lit("bound"))
        .when(text.str.contains(_RANGE), ~text.str.contains("[0-9][eE]-[0-9]"))
        .then(pl.lit("range"))
        .when(text.str.contains(_NON_DETECT))
        .then(pl.lit("non_detect"))
        .when(text.str.contains(rf"(?i)^\s*({trace_words})\s*$"))
        .then(pl.lit("trace")),
        low=pl.coalesce(bound, field("low") + low_suffix.otherwise(field("low_suffix"))),
        high=pl.coalesce(bound, field("high") + field("high_suffix")),
    )


def has_detection_limit(name: str) -> bool:
    """Whether ND in the column `name` means "not detected" rather than "no data"."""
    return bool(_CONCENTRATION_NAME.search(name))
