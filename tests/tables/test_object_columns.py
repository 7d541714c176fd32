"""Frame columns of Decimals, containers and other objects are returned unchanged."""

from datetime import date, time
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import run_plan

import pulcro

ROWS = range(30)
SIZES = [float(row * 7 % 13) for row in ROWS]
LONG_DECIMALS = [Decimal(f"1234567890123456.{row * 37:04d}") for row in ROWS]
OBJECTS = {
    "long decimals": LONG_DECIMALS,
    "short decimals": [Decimal(row) / 4 for row in ROWS],
    "decimals beyond 128 bits": [Decimal(f"{row}.{'7' * 45}") for row in ROWS],
    "decimals with infinity": [Decimal("Infinity"), *LONG_DECIMALS[1:]],
    "decimals with floats": [0.5, *LONG_DECIMALS[1:]],
    "arrays": [np.full((2, 2), row) for row in ROWS],
    "lists": [[row] for row in ROWS],
    "tuples": [(row % 3, 1) for row in ROWS],
    "dicts": [{f"key{row % 2}": row} for row in ROWS],
    "fractions": [Fraction(row, 3) for row in ROWS],
    "dates": [date(2024, 1, row + 1) for row in ROWS],
    "times": [time(row % 24) for row in ROWS],
    "equal text": [1, "1", "a"] * 10,
}


@pytest.mark.parametrize("name", OBJECTS)
def test_pandas_objects_are_returned_unchanged(name):
    frame = pd.DataFrame({"size": SIZES, "value": pd.Series(OBJECTS[name], dtype=object)})
    result = pulcro.clean(frame, jobs=1)
    for output in result.cleaned, result.recipe.apply(frame[::-1]):
        assert len(output) == len(frame)
        assert all(cell is frame["value"][row] for row, cell in output["value"].items())


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([None, *LONG_DECIMALS[1:]], pa.decimal128(20, 4)),
        pa.array(OBJECTS["short decimals"], pa.decimal128(9, 2)),
        pa.array([None, *OBJECTS["lists"][1:]]),
        pa.array([{"a": row} for row in ROWS]),
    ],
    ids=lambda cells: str(cells.type),
)
def test_arrow_types_are_returned_unchanged(cells):
    frame = pd.DataFrame({"size": SIZES, "value": pd.arrays.ArrowExtensionArray(cells)})
    pd.testing.assert_frame_equal(pulcro.clean(frame, jobs=1).cleaned, frame, check_exact=True)
    frame = pl.from_pandas(frame)
    cleaned = pulcro.clean(frame, jobs=1).cleaned
    assert cleaned.equals(frame) and cleaned.schema == frame.schema


def test_large_arrays_with_equal_repr_stay_in_their_rows():
    images = [np.eye(1, 1600, 805 + row).reshape(40, 40) for row in ROWS]
    cleaned = pulcro.clean(pd.DataFrame({"size": SIZES, "image": images}), jobs=1).cleaned
    np.testing.assert_array_equal(np.stack(cleaned["image"]), np.stack(images))


def test_imputed_decimal_column_keeps_its_other_values():
    frame = pd.DataFrame({"price": [Decimal("1.10"), None, Decimal("1.30"), Decimal("1.25")]})
    prices = run_plan(frame, "impute.median").train["price"].tolist()
    assert prices == [Decimal(text) for text in ("1.10", "1.25", "1.30", "1.25")]


def test_masked_cell_is_missing():
    array = np.ma.masked_array([[1.5, 2.5], [3.5, 4.5]], [[False, True], [False, False]])
    assert run_plan(array).cleaned.rows() == [(1.5, None), (3.5, 4.5)]
