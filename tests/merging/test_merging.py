"""Merging files, sheets or frames into one table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from samples import read_csv_rows, run_cli, run_plan

import pulcro
from pulcro.merging import merge_tables
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frames import from_frame
from pulcro.tables.raw_table import MergeOptions

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

KNOWLEDGE_TOML = """
[columns.pay]
unit = "EUR/year"
names = ["salary"]
[columns.sex]
synonyms = { male = "M", female = "F" }

[[source]]
file = "south"
column = "pay"
unit = "€ per month"
[[source]]
file = "south*.csv"
column = "sex"
codes = { 1 = "male", 2 = "female" }
"""


@pytest.fixture
def office_directory(tmp_path):
    """Write the same 60 employees in two files with different names, units and formats."""
    rng = np.random.default_rng(0)
    monthly, is_male = rng.integers(2000, 4000, 60) + 0.5, rng.random(60) < 0.5
    days = pl.Series(np.datetime64("2020-01-01") + rng.integers(900, size=60))
    pl.DataFrame(
        {
            "pay": 12 * monthly,
            "sex": np.where(is_male, "M", "F"),
            "hired": days.dt.strftime("%m/%d/%Y"),
        }
    ).write_csv(tmp_path / "north.csv")
    monthly[:3] = -999
    pl.DataFrame(
        {"Hired": days.dt.strftime("%d/%m/%Y"), "Salary": monthly, "SEX": np.where(is_male, 1, 2)}
    ).write_csv(tmp_path / "south.csv", separator=";", decimal_comma=True)
    (tmp_path / "knowledge.toml").write_text(KNOWLEDGE_TOML, "utf-8")
    return tmp_path


REPAIRS = ["repair.markers", "repair.numbers", "repair.constraints"]


def test_harmonizes_names_units_codes_and_formats(office_directory):
    files = [office_directory / "north.csv", office_directory / "south.csv"]
    result = run_plan(files, *REPAIRS, knowledge=office_directory / "knowledge.toml")
    north, south = result.cleaned.partition_by("source", include_key=False)
    assert south["pay"][:3].to_list() == [None] * 3  # the sentinel was not converted
    assert north[3:].equals(south[3:])
    assert result.cleaned["source"].unique(maintain_order=True).to_list() == [f.name for f in files]
    assert "inconsistent" not in result.findings["kind"]
    rewrites = result.changes.filter(action="rewrite_column")
    assert set(rewrites["column"]) == {"pay", "sex", "hired"}

    result.save(office_directory / "out")
    (office_directory / "knowledge.toml").unlink()
    recipe = pulcro.load(office_directory / "out" / "recipe.pulcro")
    assert recipe.apply(files).equals(result.cleaned)


def test_undeclared_mismatch_is_only_reported(office_directory):
    files = [office_directory / "north.csv", office_directory / "south.csv"]
    result = run_plan(files, knowledge={"columns": {"pay": {"names": "salary"}}})
    findings = dict(result.findings.filter(kind="inconsistent").select("column", "reason").rows())
    assert set(findings) == {"pay", "sex"}
    assert "factor of 12" in findings["pay"]
    assert result.cleaned["pay"][-1] < 4001


def test_drift_is_not_scale_mismatch():
    rng = np.random.default_rng(0)
    frames = [
        pl.DataFrame({"n": np.arange(100) + 100 * period, "kg": rng.normal(70 + period, 9, 100)})
        for period in range(4)
    ]
    assert "inconsistent" not in run_plan(frames).findings["kind"]


def test_different_columns_require_knowledge_or_key(office_directory):
    with pytest.raises(pulcro.PulcroError, match=r'lacks "pay", and adds "Salary".*--join'):
        run_plan([office_directory / "north.csv", office_directory / "south.csv"])
    first = pl.DataFrame({"a": [1], "b": [2], "c": [3]})
    result = run_plan({"x": first, "y": first.drop("c")}, knowledge={})
    assert result.cleaned.rows() == [(1, 2, 3, "x"), (1, 2, None, "y")]
    assert any('"y" has no column "c"' in notice for notice in result.notices)


def test_concatenates_sheets(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for year in (2023, 2024, 2025):
            sheet = book.add_worksheet(str(year))
            sheet.write_row(0, 0, ["year", "Sales" if year % 2 else "sales"])
            sheet.write_row(1, 0, [year, 7.5])
        book.add_worksheet("Empty")
    assert run_plan(tmp_path / "book.xlsx", sheet="all").cleaned["year"].to_list() == [
        2023,
        2024,
        2025,
    ]
    outcome = run_cli(
        "clean", tmp_path / "book.xlsx", "--sheet", "2025/2023", "--out", tmp_path / "out"
    )
    assert outcome.status == 0, outcome.err
    sources = [record["source"] for record in read_csv_rows(tmp_path / "out" / "split.csv")]
    assert sources == ["book.xlsx: 2025", "book.xlsx: 2023"]


PEOPLE = pl.DataFrame({"id": ["007", "008", "009", None], "town": ["Faro", None, "Beja", "Ovar"]})
EXTRA = pl.DataFrame({"ID": [8, 7, 10, None, 8], "town": ["Tomar", "Porto", "x", "y", "Tomar"]})


def test_join_reports_conflicts_and_unmatched_rows():
    result = run_plan([PEOPLE, EXTRA.with_columns(kg=pl.col("ID") * 1.5)], join="id")
    assert result.cleaned.rows() == [
        ("007", "Faro", 10.5),
        ("008", "Tomar", 12.0),
        ("009", "Beja", None),
        (None, "Ovar", None),
    ]
    findings = result.findings.filter(kind="inconsistent").select("row", "value", "suggestion")
    assert set(findings.rows()) == {
        (0, "007", "7"),
        (1, "008", "8"),
        (0, "Faro", "Porto"),
        (2, "009", None),
        (3, "", None),
        (None, "10", None),
        (None, "", None),
    }


KEYS = st.lists(st.sampled_from("abcde"), min_size=1, max_size=8)


@given(KEYS, KEYS)
def test_join_matches_pandas_left_join(left_keys, right_keys):
    left = pd.DataFrame({"k": ["a", *left_keys], "l": range(len(left_keys) + 1)})
    right = pd.DataFrame({"k": sorted({"a", *right_keys})}).assign(r=lambda t: t.index * 1.0)
    with collect_notices():
        source = merge_tables([from_frame(left), from_frame(right)], MergeOptions(key=("k",)))
    assert pl.DataFrame(source.cells).equals(pl.from_pandas(left.merge(right, "left", "k")))


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([PEOPLE, EXTRA], {"join": "idd"}, 'no column "idd".*Did you mean'),
        ([PEOPLE, EXTRA.drop("ID")], {"join": "id"}, '"table 2" has no column "id"'),
        ([PEOPLE, EXTRA.with_columns(ID=99)], {"join": "id"}, "matches no row"),
        ([PEOPLE], {"join": "id"}, "two tables"),
        ([pl.DataFrame({"k": 1, "a": range(20)})] * 2, {"join": "k"}, "20 rows into 400"),
        ([PEOPLE], {"knowledge": {"source": [{"file": "z", "column": "id"}]}}, 'source "z"'),
        ([PEOPLE], {"knowledge": {"source": [{"column": "tow"}]}}, 'column "tow".*"town"'),
        ([PEOPLE], {"knowledge": {"source": [{"column": "id", "unit": "kg"}]}}, "no unit"),
        ([PEOPLE] * 2, {"knowledge": {"columns": {"id": {"names": "town"}}}}, "both stand for"),
    ],
)
def test_invalid_merge_raises_specific_error(tables, options, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        run_plan(tables, **options)


def write_csv_files(directory, *texts):
    paths = [directory / f"{index}.csv" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, "utf-8")
    return paths


POINT_CSV, COMMA_CSV, AMBIGUOUS_CSV = (
    "w,k\n1.5,a\n2.25,b\n",
    "w;k\n1,5;a\n2,250;b\n",
    "w;k\n1,250;a\n3,125;b\n",
)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (("w,k\n€1.5,a\n€2.25,b\n", "w;k\n1.250,50 €;a\n1.300 €;b\n"), [1.5, 2.25, 1250.5, 1300]),
        ((POINT_CSV, "w;k\n1.250.000;a\n13.000;b\n"), [1.5, 2.25, 1_250_000, 13_000]),
        ((COMMA_CSV, 'w,k\n"1,250,000",a\n"1,250",b\n'), [1.5, 2.25, 1_250_000, 1250]),
        ((POINT_CSV, COMMA_CSV, AMBIGUOUS_CSV), [1.5, 2.25, 1.5, 2.25, 1.25, 3.125]),
    ],
)
def test_decimal_separator_is_detected_per_file(tmp_path, texts, expected):
    assert (
        run_plan(write_csv_files(tmp_path, *texts), "repair.numbers").cleaned["w"].to_list()
        == expected
    )


def test_ambiguous_decimal_separator_raises(tmp_path):
    with pytest.raises(pulcro.PulcroError, match="thousands or decimals"):
        run_plan(write_csv_files(tmp_path, POINT_CSV, AMBIGUOUS_CSV), "repair.numbers")


def test_recipe_applies_to_each_training_file(tmp_path):
    files = write_csv_files(
        tmp_path,
        "day,w\n03/25/2020 10:30,1.5\n04/02/2020 11:00,1.125\n",
        "Day;w\n25/03/2020 10:30;1,5\n02/04/2020 11:00;1,125\n",
    )
    knowledge = {"source": [{"column": "w", "factor": 2}]}
    recipe = run_plan(files, "repair.numbers", knowledge=knowledge).recipe
    for file in files:
        rows = recipe.apply(file)
        assert rows["day"].dt.strftime("%m-%d %H").to_list() == ["03-25 10", "04-02 11"]
        assert rows["w"].to_list() == [3, 2.25]
    assert recipe.apply(pl.DataFrame({"day": [None], "w": [4]}))["w"].to_list() == [8]


def test_units_are_converted_once():
    frame = pl.DataFrame({"pay": ["100", "200 EUR", "300 EUR/year", "7"]})
    monthly = {"column": "pay", "unit": "EUR/month"}
    knowledge = {"columns": {"pay": {"unit": "EUR/year"}}, "source": [monthly]}
    result = run_plan(frame, "repair.numbers", knowledge=knowledge)
    assert result.cleaned["pay"].to_list() == [1200, 2400, 300, 84]
    with pytest.raises(pulcro.PulcroError, match=r"two .*source.* entries"):
        run_plan(frame, "repair.numbers", knowledge=knowledge | {"source": [monthly] * 2})


@pytest.mark.parametrize(
    ("left_keys", "right_keys", "expected"),
    [
        (["aB", "Ab", "C"], ["Ab", "aB", "c"], [1, 0, 2]),
        (["1.1", "1.10", "2.5"], ["1.10", "1.1", "2.50"], [1, 0, 2]),
        (["1", "2", "3"], ["2.0", "A7", "B7"], [None, 0, None]),
        (["UK", "999", "Peru"], ["999", "Britain", "Peru"], [1, None, 2]),
    ],
)
def test_join_prefers_exact_key_match(left_keys, right_keys, expected):
    frames = [pl.DataFrame({"id": left_keys}), pl.DataFrame({"id": right_keys, "row": [0, 1, 2]})]
    spec = {"synonyms": {"Britain": ["UK"]}, "missing": [999]}
    result = run_plan(frames, "repair.markers", join=["id"], knowledge={"columns": {"id": spec}})
    assert result.cleaned["row"].to_list() == expected


def test_join_fills_missing_marker_from_right_table():
    frames = [pl.DataFrame({"id": [1, 2], "a": cells}) for cells in (["N/A", "5"], ["4", "6"])]
    frames[1] = frames[1].with_columns(b=1)
    assert run_plan(frames, "repair.markers", join=["id"]).cleaned["a"].to_list() == [4, 5]


def test_other_currency_is_not_converted():
    knowledge = {"columns": {"pay": {"unit": "EUR/year"}}}
    knowledge["source"] = [{"column": "pay", "unit": "EUR/month"}]
    pay = pl.DataFrame({"pay": ["100", "€150", "$200", "120"]})
    result = run_plan(pay, "repair.numbers", knowledge=knowledge)
    assert result.cleaned["pay"].to_list() == ["1200", "1800", "$200", "1440"]


def test_day_first_applies_to_join_key():
    days = pl.DataFrame({"day": ["01/02/2020", "02/01/2020"]})
    rain = pl.DataFrame({"day": ["2020-01-02", "2020-02-01"], "mm": [1, 2]})
    assert run_plan([days, rain], join="day", day_first=True).cleaned["mm"].to_list() == [2, 1]
