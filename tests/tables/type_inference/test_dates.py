"""Date notations, as a few cells and as a whole column."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from babel.dates import format_date
from hypothesis import given, settings
from hypothesis import strategies as st
from methods.repair.repair_helpers import make_raw_table, run_repairs
from xlsxwriter.utility import _datetime_to_excel_datetime as to_excel_serial

import pulcro
from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import to_strings
from pulcro.methods.repair.dates import DateRepair
from pulcro.methods.repair.missing_markers import MissingMarkerRepair
from pulcro.recipe.fitting import bind_step
from pulcro.runtime.notices import collect_notices
from pulcro.tables.type_inference import infer_types, parse_columns
from pulcro.tables.type_inference.date_parsers import DateParser
from pulcro.tables.type_inference.partial_dates import PartialDateParser
from pulcro.tables.type_inference.serial_dates import SerialDates

VALUE_CASES = Path(__file__).parents[2] / "value_cases"
DAYS = [
    date(2015, 1, 1) + timedelta(int(offset))
    for offset in np.random.default_rng(0).integers(0, 1400, 60)
]
ISO_DAYS = [day.isoformat() for day in DAYS]
MONTHS = [date(year, month, 1) for year in (2019, 2020) for month in range(1, 13)]


def infer_table(cells, name="x"):
    with collect_notices():
        return infer_types(make_raw_table({name: cells}))


def repair_cells(cells, name="x"):
    """Return `cells` as exported after the decisive marker and date repairs."""
    table = infer_table(cells, name)
    if table.columns[name].kind is ColumnKind.DATE:
        for step in MissingMarkerRepair(accept_above=1, indicators=False), DateRepair():
            bound_step = bind_step(step, table, seed=0, title="")
            table = bound_step.transform(bound_step.fit(table), table)
    return to_strings(table.export_columns()[name]).to_list()


def mix_cells(first_cells, second_cells, first_fraction):
    is_first = np.random.default_rng(1).permutation(len(first_cells)) < first_fraction * len(DAYS)
    return np.where(is_first, first_cells, second_cells).tolist()


def format_serial(value, is_1904=False):
    return f"{to_excel_serial(value, is_1904, False):.10g}"


@pytest.mark.parametrize(
    "name", ["compact_dates", "month_names", "placeholder_dates", "serial_dates", "two_digit_years"]
)
def test_value_case_has_expected_cells(name):
    source = pl.read_csv(VALUE_CASES / f"{name}.csv", infer_schema=False)
    case = json.loads((VALUE_CASES / f"{name}.json").read_text(encoding="utf-8"))
    for column, cells in case["cells"].items():
        expected = [cells.get(str(row), ...) for row in range(len(source))]
        actual = repair_cells(source[column].to_list(), column)
        assert [
            ... if cell is ... else value for value, cell in zip(actual, expected, strict=True)
        ] == expected


@pytest.mark.parametrize("is_1904", [False, True])
@pytest.mark.parametrize("fraction", [0.1, 0.8])
def test_serials_among_dates(fraction, is_1904):
    serials = [format_serial(day, is_1904) for day in DAYS]
    assert repair_cells(mix_cells(serials, ISO_DAYS, fraction)) == ISO_DAYS


@pytest.mark.parametrize("name", ["InvoiceDate", "date of hire", "closed_on", "Lieferdatum"])
def test_serials_in_column_named_as_date(name):
    assert repair_cells(list(map(format_serial, DAYS)), name) == ISO_DAYS


def test_serial_fraction_is_time_of_day():
    times = [datetime(2021, 3, 1) + timedelta(seconds=40_007 * step) for step in range(1, 30)]
    assert infer_table(list(map(format_serial, times)), "date")["date"].to_list() == times


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        *(
            (name, range(42_000, 45_000, 37))
            for name in ("salary", "sales_to_date", "date_id", "candidate")
        ),
        ("visit_date", range(20_000, 23_000, 37)),  # SAS
        ("date", [month * 10_000 + day * 100 + 19 for month in (3, 4, 5) for day in range(1, 29)]),
    ],
)
def test_other_numbers_are_not_serials(name, numbers):
    assert infer_table(list(numbers), name).columns[name].kind is not ColumnKind.DATE


def test_numbers_outside_column_years_stay_unparsed():
    assert repair_cells([*ISO_DAYS, "12345", "2017", "60000"])[-3:] == ["12345", "2017", "60000"]


def test_block_of_older_serials_is_not_read_as_1904():
    serials = [format_serial(day, is_1904=True) for day in DAYS[:10]]
    assert repair_cells([*serials, *ISO_DAYS])[:10] == serials


@pytest.mark.parametrize("language", ["ca", "en", "es", "hi", "lt", "uk"])
def test_babel_output_round_trips(language):
    cells = [format_date(day, style, language) for style in ("full", "d MMM y") for day in DAYS]
    assert infer_table([*cells, *cells[:9]])["x"].to_list() == [*DAYS, *DAYS, *DAYS[:9]]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1er février 2016", "2016-02-01"),
        ("03-Mrz-17", "2017-03-03"),
        ("5 AGOSTO 2016", "2016-08-05"),
        ("14 fevrier 2016", "2016-02-14"),
        ("Mo., 3. Okt. 2016", "2016-10-03"),
        ("Enero 5, 2017", "2017-01-05"),
        ("7 мая 2016 г.", "2016-05-07"),  # noqa: RUF001
        ("12 ARALIK 2016", "2016-12-12"),
        ("2016年3月4日", "2016-03-04"),
        ("20160304", "2016-03-04"),
        ("4 Mar 16", "2016-03-04"),
        *(
            (cell, cell)
            for cell in (
                "3 listopada 2016",
                "vor 3. März 2016",
                "<3 mai 2016",
                "31 février 2016",
                "März 2016",
                "2016-03",
                "Q1 2016",
            )
        ),
    ],
)
def test_single_cell_among_iso_dates(cell, expected):
    assert repair_cells([*ISO_DAYS, cell])[-1] == expected


@pytest.mark.parametrize(("language", "month"), [("pl", 11), ("hr", 10)])
def test_stored_language_resolves_new_rows(language, month):
    column = infer_table([format_date(day, "long", language) for day in DAYS]).columns["x"]
    column = Column.model_validate_json(column.model_dump_json())
    table = parse_columns(make_raw_table({"x": ["3 listopada 2021"]}), {"x": column})
    assert table["x"][0] == date(2021, month, 3)


@pytest.mark.parametrize("date_format", ["%d%m%Y", "%m%d%Y", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S"])
def test_compact_formats(date_format):
    table = infer_table([day.strftime(date_format) for day in DAYS], "order_date")
    assert table["order_date"].dt.date().to_list() == DAYS


@pytest.mark.parametrize("fraction", [0.3, 0.6])
def test_compact_dates_among_iso_dates(fraction):
    cells = mix_cells([day.strftime("%Y%m%d") for day in DAYS], ISO_DAYS, fraction)
    assert [cell.replace("-", "") for cell in repair_cells(cells)] == [
        f"{day:%Y%m%d}" for day in DAYS
    ]


def test_zeros_among_compact_dates_become_missing():
    cells = [day.strftime("%Y%m%d") for day in DAYS]
    assert repair_cells([*cells, *["00000000"] * 90], "end_date") == [*cells, *[None] * 90]


def test_rare_two_digit_year_takes_century_of_column():
    cells = [f"13/03/{year}" for year in range(1940, 1990)]
    assert run_repairs(born=cells).transform_new(born=["14/03/56"]) == [date(1956, 3, 14)]


@pytest.mark.parametrize(
    ("pattern", "language", "expected_pattern"),
    [
        *((pattern, "en", "y-MM") for pattern in ("y-MM", "MMM y", "M/y", "MMM-yy", "y'M'MM")),
        ("LLLL y", "ru", "y-MM"),
        ("MMMM 'de' y", "es", "y-MM"),
        ("y年M月", "ja", "y-MM"),
        *((pattern, "en", "y-QQQ") for pattern in ("QQQ y", "yQQQ", "Q'Q'y")),
        ("YYYY-'W'ww", "de", "YYYY-'W'ww"),
    ],
)
def test_partial_dates_are_exported_without_day(pattern, language, expected_pattern):
    table = infer_table([format_date(day, pattern, language) for day in MONTHS])
    assert table.columns["x"].kind is ColumnKind.DATE
    expected_language = "de" if "W" in pattern else "en"
    expected = [format_date(day, expected_pattern, expected_language) for day in MONTHS]
    assert table.export_columns()["x"].to_list() == expected


@pytest.mark.parametrize(
    "cells",
    [
        [f"{year}-{(year + 1) % 100:02}" for year in range(2001, 2012)],
        ["Pro 2019", "Pro 2020", "Mac 2020", "Gen 2021"] * 5,
        [f"{day:%b}-{day.day}" for day in DAYS],
        [f"{day:%Y-%m}" for day in MONTHS] + ["2020-03-01"],
        ["12 set 20", "10 set 15", "11 set 12"] * 5,
    ],
    ids=lambda cells: cells[-1],
)
def test_date_lookalikes_are_unchanged(cells):
    assert repair_cells(cells) == cells


def test_month_and_year_is_not_read_as_month_day_year():
    cells = [f"{day:%B %d %y}" for day in DAYS]
    assert repair_cells([*cells, "March 2016"])[-1] == "March 2016"


@pytest.mark.parametrize(
    ("placeholder", "count"),
    [
        ("1900-01-01", 3),
        ("1970-01-01", 200),
        ("9999-12-31", 200),
        ("0000-00-00", 1),
        ("1/1/0001", 200),
    ],
)
def test_repeated_distant_placeholder_becomes_missing(placeholder, count):
    assert repair_cells([*ISO_DAYS, *[placeholder] * count]) == [*ISO_DAYS, *[None] * count]


@pytest.mark.parametrize(
    ("cells", "is_suggested"),
    [
        ([*ISO_DAYS, "1900-01-01"], True),
        ([f"{year}-05-17" for year in range(1950, 1990)] + ["1970-01-01"] * 9, True),
        ([f"{year}-01-01" for year in range(1950, 1990)] * 4, False),
        ([f"{year}-01-01" for year in range(1900, 2030, 25)] * 4, False),
    ],
)
def test_probable_placeholder_is_only_suggested(cells, is_suggested):
    assert repair_cells(cells) == cells
    assert (None in run_repairs(x=cells)["x"]) == is_suggested


@pytest.mark.parametrize("timestamp_count", [2, 55])
def test_bare_date_among_timestamps_gains_no_time(timestamp_count):
    cells = [f"{day}T09:30:00" for day in ISO_DAYS[:timestamp_count]] + ISO_DAYS[timestamp_count:]
    assert repair_cells(cells) == cells
    assert infer_table(cells)["x"].null_count() == 0


@pytest.mark.parametrize("offset", ["+05:30", " +0530", " GMT+5:30", " UTC+05:30"])
def test_offset_keeps_instant(offset):
    table = infer_table([f"{day} 10:00:00{offset}" for day in ISO_DAYS])
    assert table["x"][0] == datetime(*DAYS[0].timetuple()[:3], 4, 30, tzinfo=UTC)


@pytest.mark.parametrize(("common_offset", "rare_offset"), [("", "+05:30"), ("+05:30", "")])
def test_offset_is_never_dropped_or_invented(common_offset, rare_offset):
    cells = [f"{day}T10:00:00{common_offset}" for day in ISO_DAYS]
    rare_cell = f"2016-01-01T10:00:00{rare_offset}"
    assert repair_cells([*cells, rare_cell])[-1] == rare_cell


def test_recipe_parses_new_rows_as_training_rows(tmp_path):
    serials = list(map(format_serial, DAYS))
    frame = pl.DataFrame(
        {
            "ship_date": list(map(int, serials)),
            "paid": [
                *ISO_DAYS[:-5],
                "9999-12-31",
                "9999-12-31",
                "9999-12-31",
                serials[0],
                "2 mai 2016",
            ],
            "ordered": [format_date(day, "long", "fi") for day in DAYS],
            "period": [f"{day:%b %Y}" for day in DAYS],
        }
    )
    result = pulcro.clean(frame, plan=["repair.markers", "repair.dates"])
    assert result.cleaned.row(-1) == (DAYS[-1], date(2016, 5, 2), DAYS[-1], ISO_DAYS[-1][:7])
    result.recipe.save(tmp_path / "recipe.pulcro")
    recipe = pulcro.load(tmp_path / "recipe.pulcro")
    for row in range(len(frame) - 2, len(frame)):
        assert recipe.apply(frame[row]).row(0) == result.cleaned.row(row)


TOKENS = st.sampled_from(
    [
        "2021",
        "0",
        "3",
        "31",
        "99",
        "44197",
        "mai",
        "Mar",
        "W",
        "Q",
        "年",
        "月",
        "٣",
        "10:30",
        "Z",
        *" -/.,+",
    ]
)
PARSERS = [
    DateParser(languages=("fr",), serials=SerialDates(1904, 1, 9999)),
    PartialDateParser(period="month", languages=("fr",), has_short_years=True),
    PartialDateParser(period="week"),
]


@settings(max_examples=2, derandomize=True, deadline=None)
@given(st.lists(st.lists(TOKENS, max_size=7).map("".join) | st.text(), min_size=10, max_size=20))
def test_any_text_is_parsed_or_kept_in_any_batch(cells):
    for parser in PARSERS:
        columns = {"x": Column(kind=ColumnKind.DATE, parser=parser)}
        table = parse_columns(make_raw_table({"x": cells}), columns)
        for cell, value, text in zip(cells, table["x"], table.get_strings("x"), strict=True):
            assert value is not None or text == cell
        first_row = parse_columns(make_raw_table({"x": cells[:1]}), columns)
        assert first_row["x"].cast(pl.Datetime)[0] == table["x"].cast(pl.Datetime)[0]
