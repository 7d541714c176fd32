from datetime import date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.core.columns import Column, ColumnKind, Role
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.type_inference import infer_types, parse_columns
from pulcro.tables.type_inference.numbers import parse_quantities


def build_raw_table(separator=",", **columns):
    cells = {
        name: cells if isinstance(cells, pl.Series) else pl.Series(cells, dtype=pl.String)
        for name, cells in columns.items()
    }
    return RawTable(cells, ReadOptions(separator=separator))


def infer_table(cells, separator=",", name="x", **options):
    with collect_notices() as notices:
        table = infer_types(build_raw_table(separator, **{name: cells}), **options)
    return table, " ".join(notices)


def parse_cells(cells, column):
    return parse_columns(build_raw_table(x=cells), {"x": column})


COUNTS = [str(value) for value in range(3, 60)]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", " 2 ", "?", "N/A", "3"],
        [f"{value} kg" for value in COUNTS],
        [f"{value} patients" for value in COUNTS],
        ["$1,200", "$35.50", "($8)"],
        ["36 months", "60 months"] * 5,
        ["12%", "7.5%"],
        [*COUNTS, "pending", "pending", "<0.5"],
        ["10.4", "13.8", "pending"],
        ["500K", "1.2M", "750K", "3M"],
    ],
)
def test_formatted_numbers_are_numeric(cells):
    assert infer_table(cells)[0].columns["x"].kind is ColumnKind.NUMBER


@pytest.mark.parametrize(
    "cells",
    [
        ["A11", "A12", "A13"] * 5,
        ["1Fam", "2fmCon", "1Fam"] * 5,
        ["1Story", "2Story"] * 9,
        ["3G", "4G", "5G"] * 9,
        ["2g", "3g", "4g"] * 9,
        ["20-29", "30-39"] * 9,
        ["1", "2"] * 40 + ["3+"],
        ["None", "1", "2"] * 9,
        ["1st", "2nd", "3rd"] * 9,
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABC"],
        ["00417", "0417", "41700"],
        [str(10001 + value) for value in range(9000)] + ["02134"],
        ["1234567890123456789", "9234567890123456789"],
        ["+4915112345678", "+4915112345679"],
        ["192.168.100.200", "192.168.100.201"],
        ["12:00", "12:15"],
        [None, None],
    ],
    ids=lambda cells: str(cells[-1]),
)
def test_codes_and_categories_are_unchanged(cells):
    table, _ = infer_table(cells)
    assert table.columns["x"].kind is ColumnKind.CATEGORY
    assert table["x"].to_list() == cells


def test_padded_months_are_numbers_and_padded_codes_are_not():
    months = [f"{value:02}" for value in range(1, 13)]
    assert infer_table(months)[0]["x"].to_list() == list(range(1, 13))
    assert infer_table(["07", "09"], name="hour")[0]["hour"].to_list() == [7, 9]
    assert infer_table(["01", "05", "48"])[0]["x"].to_list() == ["01", "05", "48"]


def test_only_plain_cells_become_values():
    table, _ = infer_table([" 1.5", "2", "12 kg", "?", "inf", "NaN", None, "1,200.5"])
    assert table["x"].to_list() == [1.5, 2, *[None] * 6]
    assert table.unparsed["x"].to_list() == [None, None, "12 kg", "?", "inf", None, None, "1,200.5"]


def test_single_late_cell_determines_type():
    assert infer_table(["1"] * 20_000 + ["2.75"])[0]["x"][-1] == 2.75
    days = [f"0{1 + value % 9}/02/20{value % 7}1" for value in range(20_000)]
    assert infer_table([*days, "01/13/2020"])[0]["x"][0] == date(2001, 1, 2)


def test_free_text_is_text():
    assert (
        infer_table([f"the pump {value} was loud" for value in COUNTS])[0].columns["x"].kind
        is ColumnKind.TEXT
    )


def test_decimal_separator_inference():
    assert infer_table(["13,9", "8,5", "10.4"], ";")[0]["x"].to_list() == [13.9, 8.5, 10.4]
    assert infer_table(["1.234", "2.345"], ",")[0]["x"].to_list() == [1.234, 2.345]
    table, notice_text = infer_table(["1.234", "2.345"], ";")
    assert table.columns["x"].kind is ColumnKind.TEXT
    assert "--decimal" in notice_text
    assert infer_table(["1,234", "2,345"], ";", decimal=",")[0]["x"].to_list() == [1.234, 2.345]
    with collect_notices():
        table = infer_types(build_raw_table(";", x=["1,234", "2,345"], sibling=["0,5", "12,25"]))
    assert table["x"].to_list() == [1.234, 2.345]
    assert infer_table(["850", "990", "1.200"], ";")[0].columns["x"].decimal == ","


def test_day_and_month_order():
    ambiguous_dates = ["03/04/2020", "05/06/2020", "01/02/2021"]
    table, notice_text = infer_table(ambiguous_dates)
    assert (table.columns["x"].kind, table["x"].to_list()) == (ColumnKind.TEXT, ambiguous_dates)
    assert "both orders fit" in notice_text
    assert "--day-first" in notice_text
    assert infer_table(ambiguous_dates, day_first=False)[0]["x"][0] == date(2020, 3, 4)
    assert infer_table([*ambiguous_dates, "13/01/2020"])[0]["x"][0] == date(2020, 4, 3)
    with collect_notices():
        table = infer_types(build_raw_table(x=ambiguous_dates, sibling=["12/31/2020"] * 3))
    assert table["x"][0] == date(2020, 3, 4)
    monthly = [f"01/{month:02}/{year}" for year in (2020, 2021) for month in range(1, 13)]
    assert infer_table(monthly)[0]["x"][1] == date(2020, 2, 1)
    assert infer_table(monthly[:12])[0].columns["x"].kind is ColumnKind.TEXT
    mixed = ["13/01/2020", "14/01/2020", "01/13/2020", "01/14/2020", "03/04/2020"]
    assert infer_table(mixed)[0].columns["x"].kind is ColumnKind.TEXT


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M",
        "%Y/%m/%d %H:%M",
    ],
)
@given(st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2026, 1, 1)), max_size=5))
def test_strftime_output_round_trips(date_format, timestamps):
    timestamps = [
        value.replace(second=0, microsecond=0) for value in [datetime(2020, 1, 25, 9), *timestamps]
    ]
    assert (
        infer_table([value.strftime(date_format) for value in timestamps])[0]["x"].to_list()
        == timestamps
    )


def test_utc_offsets_are_normalized():
    table, _ = infer_table(["2020-01-01T12:00:00+02:00", "2020-01-01T10:00:00Z"])
    assert table["x"].n_unique() == 1
    assert table["x"].dtype == pl.Datetime("us", "UTC")


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (pl.Series([True, None]), ColumnKind.CATEGORY, ["true", None]),
        (pl.Series(["a"], dtype=pl.Categorical), ColumnKind.CATEGORY, ["a"]),
        (pl.Series([3], dtype=pl.UInt8), ColumnKind.NUMBER, [3]),
        (pl.Series([0.1, float("nan")], dtype=pl.Float32), ColumnKind.NUMBER, [0.1, None]),
        (pl.Series([2**64 - 1], dtype=pl.UInt64), ColumnKind.CATEGORY, [str(2**64 - 1)]),
        (pl.Series([Decimal("1.25")]), ColumnKind.NUMBER, [1.25]),
        (
            pl.Series([Decimal("1.234567890123456789")]),
            ColumnKind.TEXT,
            [Decimal("1.234567890123456789")],
        ),
        (pl.Series([[1, 2]]), ColumnKind.TEXT, [[1, 2]]),
        (pl.Series([time(9)]), ColumnKind.TEXT, [time(9)]),
    ],
)
def test_native_types(cells, kind, values):
    table, _ = infer_table(cells)
    assert (table.columns["x"].kind, table["x"].to_list()) == (kind, values)


def test_native_infinity_is_unparsed():
    assert infer_table(pl.Series([1.0, float("-inf")]))[0].get_strings("x").to_list() == [
        "1",
        "-inf",
    ]


def test_parsing_across_dtypes_and_formats():
    integer_column = Column(kind=ColumnKind.NUMBER, is_integer=True, role=Role.TARGET)
    assert parse_cells(pl.Series([1.0, None]), integer_column)["x"].dtype == pl.Int64
    assert parse_cells(["1", "2.5"], integer_column)["x"].to_list() == [1, 2.5]
    assert parse_cells(["1"], integer_column).target == "x"
    assert parse_cells([" 9007199254740993"], integer_column)["x"][0] == 9007199254740993
    assert parse_cells(["1" * 25], integer_column).get_strings("x")[0] == "1" * 25
    assert parse_cells(pl.Series([1.0]), Column(kind=ColumnKind.CATEGORY))["x"][0] == "1"
    assert (
        parse_cells(pl.Series([417]), infer_table(["00417", "41700"])[0].columns["x"])["x"][0]
        == "00417"
    )
    assert (
        parse_cells(pl.Series([1.234]), Column(kind=ColumnKind.NUMBER, decimal=","))["x"][0]
        == 1.234
    )
    days = infer_table(["25/01/2020"])[0].columns["x"]
    assert parse_cells(["2020-03-04", "04/03/2020"], days)["x"].to_list() == [date(2020, 3, 4)] * 2
    assert parse_cells(pl.Series([datetime(2020, 3, 4)]), days)["x"].dtype == pl.Date
    assert parse_cells(["2020-03-04 10:30"], days)["x"][0] == datetime(2020, 3, 4, 10, 30)


@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Float64, pl.Int8, pl.Boolean, pl.Date])
@pytest.mark.parametrize("rows", [0, 2])
def test_parsing_empty_and_null_columns(dtype, rows):
    for cells in (["1"], ["1.5"], ["a"], ["2020-01-01"], ["2020-01-01 10:00Z"]):
        table, _ = infer_table(cells)
        empty = parse_cells(pl.Series([None] * rows, dtype=dtype), table.columns["x"])
        assert (empty["x"].dtype, len(empty), empty.unparsed) == (table["x"].dtype, rows, {})


EDGE_CASE_CELLS = [
    "1",
    "2.5",
    "3,5",
    "1.200",
    " 7",
    "12 kg",
    "?",
    "1e400",
    "007",
    "2020-01-31",
    "1/2/20",
]
EDGE_CASE_CELLS += ["31/01/2020 10:00", "2020-01-01T00:00Z", "9" * 20, "", "-0", "3 Feb 2021"]


@given(
    st.lists(
        st.none() | st.sampled_from(EDGE_CASE_CELLS) | st.text(max_size=6), min_size=1, max_size=9
    )
)
def test_parsing_is_lossless_and_row_independent(cells):
    table, _ = infer_table(cells)
    for index, cell in enumerate(cells):
        single_row_table = parse_cells([cell], table.columns["x"])
        assert single_row_table["x"].dtype == table["x"].dtype
        assert single_row_table.get_strings("x")[0] == table.get_strings("x")[index]
        assert (table.get_strings("x")[index] is None) == (
            cell is None or cell.strip().lower() == "nan"
        )


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{}", "{} kg", "$ {}", "{} €"]))
def test_python_formatted_quantities_are_parsed(value, style):
    english = style.format(f"{value:,}")
    german = english.translate(str.maketrans(",.", ".,"))
    assert (
        parse_quantities(pl.Series([english, german]), ".")["value"].to_list() == [float(value)] * 2
    )


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("app_version", ["1.1", "1.9", "1.10"], ColumnKind.CATEGORY),
        ("conversion", ["1.1", "1.9", "1.75"], ColumnKind.NUMBER),
        ("x", ["038.9", "250.01", "008.45"], ColumnKind.CATEGORY),
        ("x", ["038.9", "250.0", "008.4"], ColumnKind.NUMBER),
    ],
)
def test_dotted_codes_are_categories(name, cells, kind):
    assert infer_table(cells, name=name)[0].columns[name].kind is kind
