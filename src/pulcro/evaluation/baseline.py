"""The model behind the test score: default LightGBM, on a table that took little effort to read.

The raw and the cleaned table both go through it, so their difference is due to cleaning alone.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.columns import Column, ColumnKind, Role
from pulcro.core.privacy import list_shared_values
from pulcro.core.table import FloatArray, Table, to_strings
from pulcro.evaluation.lightgbm_model import run_lightgbm
from pulcro.evaluation.models import ModelInput
from pulcro.tables.type_inference.cells import map_unique
from pulcro.tables.type_inference.dates import narrow_to_dates, parse_any_format

DEFAULT_ROUND_COUNT, DEFAULT_LEAF_COUNT = 100, 31
MIN_ROUND_COUNT = 15
MAX_TREE_COUNT = 300  # each round fits one tree per class


def predict_default_boosting(model_input: ModelInput) -> FloatArray:
    """Fit LightGBM with its default parameters, on every column that a user would pass to it."""
    train, test = model_input.train, model_input.test
    names = [name for name in train.columns if _is_model_input(name, train, test)]
    train, test = (_read_as_features(rows.select(names)) for rows in (train, test))
    model_input = replace(model_input, train=train, test=test)
    if model_input.class_count <= 2:
        return run_lightgbm(model_input, DEFAULT_ROUND_COUNT, {})
    round_count = int(
        np.clip(MAX_TREE_COUNT // model_input.class_count, MIN_ROUND_COUNT, DEFAULT_ROUND_COUNT)
    )
    # Without a penalty, the leaves of rare classes diverge.
    parameters = {"learning_rate": min(10 / round_count, 0.25), "lambda_l2": 0.1}
    if (tree_count := round_count * model_input.class_count) > MAX_TREE_COUNT:
        # A tree separates only a small class, whose first Newton steps would overshoot.
        leaf_count = max(DEFAULT_LEAF_COUNT * MAX_TREE_COUNT // tree_count, 4)
        parameters |= {"num_leaves": leaf_count, "max_delta_step": 4}
    return run_lightgbm(model_input, round_count, parameters)


def _is_model_input(name: str, train: Table, test: Table) -> bool:
    """Return whether the model gets column `name`.

    Text, groups and identifiers count as categories if their values recur in `test`. So dropping a
    useful column as an identifier lowers the score after cleaning, and not the one before.
    """
    column = train.columns[name]
    if column.role in (Role.TARGET, Role.IGNORED) or name not in test.columns:
        return False
    if column.role in (Role.FEATURE, Role.TIME) and column.kind is not ColumnKind.TEXT:
        return True
    if column.role is Role.IDENTIFIER and column.kind is ColumnKind.NUMBER:
        return False  # a row number, which may only reflect how the file is sorted
    if train[name].dtype.is_nested() or train[name].dtype == pl.Object:
        return False
    shared_values = list_shared_values(to_strings(train[name]))
    return to_strings(test[name]).is_in(shared_values.implode()).any()


def _read_as_features(rows: Table) -> Table:
    """Make every column of `rows` a number, date or category feature."""
    columns, values_by_name = {}, {}
    for name, column in rows.columns.items():
        values, kind = rows[name], column.kind
        if kind is ColumnKind.TEXT or column.role is Role.GROUP:
            values, kind = to_strings(values), ColumnKind.CATEGORY
        elif name in rows.unparsed:
            parsed = _parse_leniently(rows.unparsed[name], column)
            values = values.cast(parsed.dtype).fill_null(parsed)
        columns[name] = column.model_copy(update={"kind": kind, "role": Role.FEATURE})
        values_by_name[name] = values
    return replace(rows.with_values(values_by_name), columns=columns)


def _parse_leniently(cells: pl.Series, column: Column) -> pl.Series:
    """Parse dates in any format, or take the first number of each cell and ignore its unit.

    >>> cells = pl.Series(["$1,200.5 each", "-3 C", "?"])
    >>> _parse_leniently(cells, Column(kind=ColumnKind.NUMBER)).to_list()
    [1200.5, -3.0, None]
    """
    if column.kind is ColumnKind.DATE:
        timestamps = map_unique(cells, lambda texts: parse_any_format(texts, column))
        return narrow_to_dates(timestamps, column)
    thousands_separator = "," if column.decimal == "." else "."
    digits = cells.str.replace_all(thousands_separator, "", literal=True).str.replace_all(",", ".")
    return digits.str.extract(r"(-?[0-9]*\.?[0-9]+)").cast(pl.Float64)
