"""Informative missingness, such as an unticked box or a skipped follow-up question."""

from collections.abc import Iterable

from pulcro.algorithms.concentration import ConcentrationTest
from pulcro.core.names import make_unique_name
from pulcro.core.table import Table
from pulcro.methods.impute.base import CellValue, compute_mode

MISSING_CATEGORY = "missing"
MAX_OTHER_FRACTION = 0.1  # of a checkbox's answers, such as a stray No or X
MIN_EXCESS = 0.1  # of the missing cells, that one value of another column must account for


def is_informative(name: str, test: ConcentrationTest) -> bool:
    """Return whether column `name` is a checkbox, is mostly missing, or is missing in a pattern."""
    values = test.table[name]
    if not 0 < values.null_count() < len(values):
        return False
    if values.null_count() > len(values) / 2 or _is_checkbox(test.table, name):
        return True
    is_missing = test.sample[name].is_null().to_numpy()
    return test.predicts_target(is_missing) or test.is_clustered(name, is_missing, MIN_EXCESS)


def choose_placeholders(train: Table, names: Iterable[str]) -> dict[str, CellValue]:
    """Return a value that represents "missing" for each of `names` that can have one."""
    placeholders: dict[str, CellValue] = {}
    for name in names:
        if not train[name].dtype.is_numeric():
            placeholders[name] = make_unique_name(MISSING_CATEGORY, train[name])
        elif _is_checkbox(train, name) and compute_mode(train[name]) == 1:
            placeholders[name] = 0
    return placeholders


def _is_checkbox(table: Table, name: str) -> bool:
    """Return whether nearly all values are equal, and missing cells outnumber the others."""
    values = table[name]
    # A majority is also the median, which is faster to find than the mode.
    majority = values.median() if values.dtype.is_numeric() else compute_mode(values)
    other_count = values.count() - (values == majority).sum()
    return other_count < min(MAX_OTHER_FRACTION * values.count(), values.null_count())
