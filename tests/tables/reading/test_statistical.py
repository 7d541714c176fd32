"""SPSS, Stata and SAS files, written by pyreadstat and by pandas."""

from datetime import date, datetime
from functools import partial
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pyreadstat
import pytest
from samples import read_csv_rows, run_cli, run_plan

import pulcro
from pulcro.errors import PulcroError

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "old.dta": partial(pyreadstat.write_dta, version=8),
    "xpt": pyreadstat.write_xport,
    "v5.xpt": partial(pyreadstat.write_xport, file_format_version=5),
}
AGREEMENT = {1: "Disagree", 2: "Neutral", 3: "Agree"}


@pytest.fixture
def write_file(tmp_path):
    def write_columns(suffix, columns, stem="survey", **metadata):
        path = tmp_path / f"{stem}.{suffix}"
        WRITERS[suffix](pd.DataFrame(columns), path, **metadata)
        return path

    return write_columns


@pytest.mark.parametrize("suffix", WRITERS)
def test_values_are_read_from_a_directory_and_under_any_name(load, write_file, suffix):
    columns = {
        "COUNT": [3, 12],
        "WEIGHT": [0.5, None],
        "WORD": [None, "north"],
        "BORN": [date(1955, 3, 4), date(2020, 2, 29)],
        "SEEN": [datetime(2020, 1, 2, 3, 4, 5), datetime(1959, 12, 31, 23, 59, 59)],
    }
    path = write_file(suffix, columns)
    for result in load(path.parent), load(path.read_bytes(), "upload"):
        assert {name: result[name] for name in result.names} == columns
        assert result.raw_table.cells["COUNT"].dtype == pl.Int64 and not result.notices


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([3, 1, 1], AGREEMENT, ["Agree", "Disagree", "Disagree"]),
        ([1, 3] * 10 + [7], AGREEMENT, ["Disagree", "Agree"] * 10 + ["7"]),
        ([1, 2, 3], {1: "Other", 2: "Other", 3: "Bus"}, ["Other (1)", "Other (2)", "Bus"]),
        ([1, 4, 7, 7], {1: "Never", 7: "Always"}, None),
        ([1, 2, 5], {1: "Never", 2: "2", 3: "3", 4: "4", 5: "Always"}, None),
        ([0] * 60 + [2, 15], {0: "No visits"}, None),
        ([34, 90, 61], {90: "90 or older"}, None),
    ],
)
def test_only_categorical_codes_become_labels(load, write_file, suffix, codes, labels, expected):
    result = load(write_file(suffix, {"x": codes}, variable_value_labels={"x": labels}))
    assert result["x"] == (expected or codes)
    assert result.raw_table.categorical_names == ({"x"} if expected else set())
    assert result.has_notice("were replaced" if expected else "were kept")


def test_spss_missing_codes_are_removed_and_reported(load, write_file):
    path = write_file(
        "sav",
        {"pay": [20.5, -1, 998, 999], "view": [1, 9, 9, 3], "sex": ["F", "X", "M", "F"]},
        missing_ranges={"pay": [-1, {"lo": 990, "hi": 999}], "view": [9], "sex": ["X"]},
        variable_value_labels={
            "pay": {999: "Refused"},
            "view": AGREEMENT | {9: "No answer"},
            "sex": {"F": "Female", "M": "Male"},
        },
    )
    result = load(path)
    assert result["pay"] == [20.5, None, None, None]
    assert result["view"] == ["Disagree", None, None, "Agree"]
    assert result["sex"] == ["Female", None, "Male", "Female"]
    assert result.has_notice('3 cells of "pay" ("-1", "998" and "999 = Refused"); 2 cells of')


def test_stata_extended_missing_values_are_removed_and_reported(load, write_file):
    path = write_file(
        "dta",
        {"age": [31, "a", 45, "b"]},
        missing_user_values={"age": ["a", "b"]},
        variable_value_labels={"age": {"a": "Refused"}},
    )
    result = load(path)
    assert result["age"] == [31, None, 45, None] and result.has_notice('"a = Refused" and "b"')


def test_stata_file_from_pandas_has_its_periods_floats_and_categories(load, tmp_path):
    days = pd.to_datetime(["1958-07-02", "2021-01-01"])
    units = ["td", "tw", "tm", "tq", "th"]
    frame = pd.DataFrame(dict.fromkeys(units, days)).assign(
        share=pd.array([0.1, 2.7], "float32"), city=pd.Categorical(["Łódź", "Cádiz"])
    )
    path = tmp_path / "t.dta"
    frame.to_stata(path, convert_dates={u: u for u in units}, write_index=False, version=118)
    cleaned, expected = run_plan(path).cleaned, pd.read_stata(path)
    for unit in units:
        assert cleaned[unit].to_list() == expected[unit].dt.date.tolist()
    assert cleaned["share"].cast(pl.String).to_list() == ["0.1", "2.7"]
    assert cleaned["city"].to_list() == ["Łódź", "Cádiz"]


@pytest.mark.parametrize(
    ("suffix", "display_format", "number", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, date(1961, 1, 1)),
        ("dta", "%td", 1e12, 10**12),
        ("sav", "MOYR8", 86_400 * 18, date(1582, 11, 1)),
        ("sav", "TIME11.2", 129_600.25, "36:00:00.25"),
        ("xpt", "MONYY7.", 31, date(1960, 2, 1)),
        ("xpt", "DTDATE9.", 86_401, datetime(1960, 1, 2, 0, 0, 1)),
        ("xpt", "DOLLAR8.", 31, 31),
    ],
)
def test_display_format_determines_dates(
    load, write_file, suffix, display_format, number, expected
):
    path = write_file(suffix, {"x": [float(number)]}, variable_format={"x": display_format})
    assert load(path)["x"] == [expected]


def test_new_rows_follow_the_label_choices_of_the_recipe(write_file, tmp_path):
    labels = {"scale": {1: "Never", 7: "Always"}, "view": AGREEMENT}
    write = partial(write_file, "sav", variable_value_labels=labels)
    run_plan(write({"scale": [1, 4, 7], "view": [1, 2, 3]})).recipe.save(tmp_path / "r.pulcro")
    new_path = write({"scale": [7, 1], "view": [3, 8]}, stem="new")
    assert pulcro.load(tmp_path / "r.pulcro").apply(new_path).rows() == [(7, "Agree"), (1, "8")]
    assert not run_cli("apply", tmp_path / "r.pulcro", new_path, "--out", tmp_path / "o.csv").status
    assert read_csv_rows(tmp_path / "o.csv")[0] == {"scale": "7", "view": "Agree"}


def test_sas_labels_come_from_the_catalog(load, write_file, tmp_path, monkeypatch):
    def read_catalog(file, **options):  # pyreadstat cannot write a catalog
        return {}, SimpleNamespace(value_labels={"YESNO": {1.0: file.read().decode(), 0.0: "No"}})

    monkeypatch.setattr(pyreadstat, "read_sas7bcat", read_catalog)
    path = write_file("xpt", {"x": [1, 0]}, variable_format={"x": "YESNO3."})
    assert load(path)["x"] == [1, 0]
    for stem in "first", "second":
        (tmp_path / f"{stem}.sas7bcat").write_text(stem)
    with pytest.raises(PulcroError, match="could be in any of"):
        load(path)
    assert load([tmp_path / "second.sas7bcat", path])["x"] == ["second", "No"]
    for stem in "formats", "survey":
        (tmp_path / f"{stem}.sas7bcat").write_text(stem)
        result = load(tmp_path)
        assert result["x"] == [stem, "No"] and not result.has_notice("not read")
    with pytest.raises(PulcroError, match="are in a SAS catalog"):
        load(path.read_bytes(), "new.xpt", template=result.raw_table.read_options)
    with pytest.raises(PulcroError, match="has only value labels"):
        load(tmp_path / "survey.sas7bcat")


@pytest.mark.parametrize("suffix", ["sav", "zsav", "dta"])
def test_truncated_file_raises(load, write_file, suffix):
    data = write_file(suffix, {"x": [n + 0.5 for n in range(200)]}).read_bytes()
    with pytest.raises(PulcroError, match="damaged"):
        load(data[: len(data) * 3 // 4], "truncated")


def test_missing_extra_names_the_install_command(load, write_file, monkeypatch):
    monkeypatch.setattr("pulcro.tables.reading.statistical.find_spec", lambda name: None)
    with pytest.raises(PulcroError, match=r'Stata files .* pip install "\.\[stats\]"'):
        load(write_file("dta", {"x": [1]}))
