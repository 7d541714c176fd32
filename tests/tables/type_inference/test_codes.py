"""Codes keep their exact text, and two-digit years get the right century."""

from datetime import date

import pandas as pd
import polars as pl
import pytest

import pulcro
from pulcro.core.columns import Column, ColumnKind
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.type_inference import infer_types, parse_columns

THIS_YEAR = date.today().year
POSTCODES = [str(value) for value in range(3000, 3200, 7)]


def infer_table(name, cells, separator=",", **other_columns):
    columns = {key: pl.Series(value) for key, value in {name: cells, **other_columns}.items()}
    with collect_notices():
        return infer_types(RawTable(columns, ReadOptions(separator=separator)))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Postcode", POSTCODES),
        ("ShipZIP5", POSTCODES),
        ("zip_code", [f"{value}.0" for value in POSTCODES]),
        ("country_code", ["1", "32", "44"]),
        ("x", ["+1", "+32", "+44"]),
        ("x", ["+34 612 345 678", "+34 655 100 200"]),
        ("Phone #", ["5551234567", "5559876543"]),
        ("firmware", ["2.2", "3.11", "2.1"]),
        ("x", ["2.1", "2.9", "2.10", "3.11"]),
        ("x", ["1.2.10", "1.3.11", "2.1.12", "2.4.10", "1.2.9"]),
        ("diag_1", ["250.0", "780.60", "486"]),
        ("x", [*(f"{value}.1" for value in range(250, 400)), *["V58.61"] * 5]),
        ("x", ["01", "01.1", "11", "11.0"]),
        ("x", ["4418", "1104", "12E3"]),
        ("x", ["3,7", "6", "1,5", "4"]),
        ("x", ["20201014", "20190909"]),
        ("date", ["800102", "861231"]),
        ("x", ["1M", "2M", "3M", "6M", "9M", "12M", "18M"]),
        ("x", ["(1)", "(2)", "(3)"]),
        ("x", [f"{age}{sex}" for age in range(20, 40) for sex in "MF"]),
    ],
)
def test_codes_are_categories(name, cells):
    table = infer_table(name, cells)
    assert (table.columns[name].kind, table[name].to_list()) == (ColumnKind.CATEGORY, cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("lines_of_code", POSTCODES),
        ("zip_population", POSTCODES),
        ("age_at_diagnosis", ["54.3", "61.25"]),
        ("dx70_1948", ["322", "268"]),
        ("dx", ["0.5", "1.25"]),
        ("phone", ["0", "2", "1"]),
        ("x", ["2.9", "2.10", "4.75"]),
        ("x", ["1e+05", "250", "1e5"]),
        ("x", ["20201014", "20197755", "20330000"]),
        ("date", ["202011", "202012", "202101"]),
    ],
)
def test_quantities_that_resemble_codes_are_numbers(name, cells):
    assert infer_table(name, cells).columns[name].kind is ColumnKind.NUMBER


def test_file_context_distinguishes_option_lists_from_decimals():
    cells = ["2,5", "3", "1,5"]
    assert infer_table("x", cells, ";")["x"].to_list() == [2.5, 3, 1.5]
    assert infer_table("x", cells, ",", y=["0,25"] * 3)["x"].to_list() == [2.5, 3, 1.5]
    assert infer_table("x", cells, ";", y=["0.25"] * 3)["x"].to_list() == cells
    for lists in (["1,2", "2,5", "3,4", "1,7"], [*cells * 9, "1,2,5"]):
        assert infer_table("x", lists, ";")["x"].to_list() == lists


@pytest.mark.parametrize("dtype", ["int64", "int32", "Int64", "float64"])
def test_postcodes_in_a_frame_are_not_scaled_and_keep_their_dtype(dtype):
    frame = pd.DataFrame({"postcode": pd.array(range(3000, 3030), dtype), "land": range(30)})
    result = pulcro.clean(frame, plan=["transform.zscore"], holdout=0)
    pd.testing.assert_series_equal(result.train["postcode"], frame["postcode"])


@pytest.mark.parametrize("convert", [str, int, float, "{}.0".format])
def test_yyyymmdd_is_date_or_unparsed(convert):
    table = infer_table(
        "ship_date", [convert(value) for value in [*[20201014] * 30, 20200231, 2020111]]
    )
    assert table["ship_date"].to_list() == [*[date(2020, 10, 14)] * 30, None, None]
    assert table.unparsed["ship_date"].count() == 2


def format_dates(years):
    return [f"13/3/{year % 100:02}" for year in years]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("date_of_birth", range(1943, 1999)),
        ("DOB", [1956]),
        ("born", range(THIS_YEAR - 102, THIS_YEAR - 20)),
        ("born", range(THIS_YEAR - 10, THIS_YEAR)),
        ("joined", range(THIS_YEAR - 84, THIS_YEAR - 28)),
        ("sold", range(THIS_YEAR - 12, THIS_YEAR + 5)),
        ("maturity", range(THIS_YEAR + 3, THIS_YEAR + 20)),
    ],
)
def test_century_inference(name, years):
    table = infer_table(name, format_dates(years))
    assert table[name].dt.year().to_list() == list(years)
    column = Column.model_validate_json(table.columns[name].model_dump_json())
    single_row_table = parse_columns(
        RawTable({name: pl.Series(format_dates(years[:1]))}), {name: column}
    )
    assert single_row_table[name][0].year == years[0]


@pytest.mark.parametrize(
    "cells",
    [
        format_dates(range(THIS_YEAR + 3, THIS_YEAR + 20)),
        [f"{year}-03-{day:02}" for year in (15, 16) for day in range(1, 29)],
    ],
    ids=["either century", "year first"],
)
def test_ambiguous_two_digit_years_stay_text(cells):
    assert infer_table("x", cells)["x"].to_list() == cells


def test_column_without_last_year_uses_default_century():
    column = Column(kind=ColumnKind.DATE, date_format="%d/%m/%y", day_first=True)
    assert (
        parse_columns(RawTable({"x": pl.Series(["13/03/56"])}), {"x": column})["x"][0].year == 2056
    )
