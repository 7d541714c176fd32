"""Century inference for two-digit years."""

import re
from datetime import date

import numpy as np

from pulcro.core.table import IntArray
from pulcro.tables.type_inference.codes import to_snake_case

_BIRTH_NAME = re.compile(
    r"birth|(^|_)(born|dob|bday|geburt|geboorte|nacimiento|naissance|nascimento|nascita)"
)
_FUTURE_NAME = re.compile(r"expir|matur|(^|_)(due|until|deadline)(_|$)")
_MAX_FUTURE_YEARS = 30  # applies unless the column name implies future dates


def infer_last_year(name: str, short_years: IntArray, full_years: IntArray) -> int | None:
    """Return the last year of the century that holds `short_years`, or None if two fit.

    `short_years` are the column's years from 0 to 99, and `full_years` those with four digits.
    """
    words, this_year = to_snake_case(name), date.today().year
    is_birth = bool(_BIRTH_NAME.search(words))
    if _FUTURE_NAME.search(words):
        return this_year + 50
    if len(full_years) > len(short_years):
        return min(int(np.median(full_years)) + 50, this_year + (0 if is_birth else 50))
    # The century ends in the widest interval without a year, so that the dates stay together.
    candidate_years = this_year + (
        np.arange(-15, 1) if is_birth else np.arange(_MAX_FUTURE_YEARS + 1)
    )
    years = candidate_years[:, None] - (candidate_years[:, None] - np.unique(short_years)) % 100
    first_years = years.min(axis=1)
    empty_spans = 100 - (years.max(axis=1) - first_years)
    best_index = np.flatnonzero(empty_spans == empty_spans.max())[-1]
    if empty_spans[best_index] >= 2 * empty_spans[first_years != first_years[best_index]].max(
        initial=0
    ):
        return int(candidate_years[best_index])
    return this_year if is_birth else None
