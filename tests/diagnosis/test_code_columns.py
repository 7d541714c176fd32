"""Integers that number organizations are categories, so that no imputer invents a code."""

import polars as pl
import pytest

from pulcro.diagnosis.code_columns import find_code_columns
from pulcro.tables.frames import from_frame
from pulcro.tables.type_inference import infer_types


@pytest.mark.parametrize(
    ("name", "values", "is_code"),
    [
        ("agent", [9, 240, None, 14], True),
        ("Store", [1, 2, 3, 4], True),
        ("store", [0, 2, 3, 4], False),
        ("store", [1.5, 2.0, 3.0, 4.0], False),
        ("stores", [1, 2, 3, 4], False),
        ("sales_per_store", [1, 2, 3, 4], False),
    ],
)
def test_organization_number_is_a_code(name, values, is_code):
    table = infer_types(from_frame(pl.DataFrame({name: values * 10})))
    assert find_code_columns(table) == [name] * is_code
