"""End-to-end CLI tests of bugs that users of other tools have reported."""

import json
import math
import subprocess
import sys

import pytest
from samples import TESTS_DIRECTORY, read_csv_rows, run_cli

CASES_DIRECTORY = TESTS_DIRECTORY / "cases"


@pytest.fixture
def clean_case(tmp_path):
    def run_case(name, *options, target="grade"):
        arguments = ["--target", target] * bool(target)
        process = run_cli(
            "clean", CASES_DIRECTORY / name, *arguments, *options, "--out", tmp_path / "out"
        )
        assert process.status == 0, process.err
        files = {path.stem: read_csv_rows(path) for path in (tmp_path / "out").glob("*.csv")}
        files["summary"] = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
        files["columns"] = {column["name"]: column for column in files["summary"]["columns"]}
        return files | {"report": (tmp_path / "out" / "report.html").read_text("utf-8")}

    return run_case


def get_column(rows, name, converter=str):
    return [converter(row[name]) for row in rows]


def filter_findings(outputs, kind):
    return [finding for finding in outputs["findings"] if finding["kind"] == kind]


def test_smote_on_separated_classes(clean_case, tmp_path):
    (tmp_path / "plan.toml").write_text('[[step]]\nmethod = "balance.smote"')
    outputs = clean_case("separated_classes.csv", "--plan", tmp_path / "plan.toml")
    grades = get_column(outputs["train"], "grade")
    assert grades.count("a") == grades.count("b")
    for name in ("width", "height"):
        original_values, training_values = (
            get_column([row for row in outputs[table_name] if row["grade"] == "b"], name, float)
            for table_name in ("cleaned", "train")
        )
        assert (
            min(original_values)
            <= min(training_values)
            <= max(training_values)
            <= max(original_values)
        )


def test_all_missing_column_is_reported_and_dropped(clean_case):
    outputs, source = (
        clean_case("all_missing_column.csv"),
        read_csv_rows(CASES_DIRECTORY / "all_missing_column.csv"),
    )
    assert any(
        finding["column"] == "probe" and "wholly" in finding["reason"]
        for finding in filter_findings(outputs, "missing")
    )
    assert list(outputs["train"][0]) == ["width", "height", "grade"]
    assert get_column(outputs["cleaned"], "width", float) == get_column(source, "width", float)
    assert all(get_column(outputs["train"], "height"))


def test_replay_on_drifted_rows(clean_case, tmp_path):
    clean_case("replay_drift.csv")
    recipe_path, output_path = tmp_path / "out" / "recipe.pulcro", tmp_path / "new.csv"
    process = run_cli(
        "apply", recipe_path, CASES_DIRECTORY / "replay_drift.new.csv", "--out", output_path
    )
    widths, heights = (
        get_column(read_csv_rows(output_path), "width", float),
        get_column(read_csv_rows(output_path), "height", float),
    )
    assert (widths[:2], heights[::2]) == ([10.4, 13.8], [52.1, 58.7])
    assert 8 < widths[2] < 16 and 40 < heights[1] < 65
    assert all(word in process.err for word in ("pending", "width", "unreadable", "imputed"))


def test_duplicates_do_not_break_lof(clean_case):
    outputs = clean_case("lof_duplicates.csv", target=None)
    outliers = filter_findings(outputs, "outlier")
    assert int(outliers[0]["row"]) == len(outputs["cleaned"]) - 1
    assert all(
        math.isfinite(float(finding["score"])) and int(finding["row"]) >= 25 for finding in outliers
    )


def test_na_is_namibia(clean_case):
    outputs = clean_case("na_is_namibia.csv")
    assert get_column(outputs["cleaned"], "country").count("NA") >= 5
    summary = [
        (outputs["columns"][n]["type"], outputs["columns"][n]["missing"])
        for n in ("country", "tonnes")
    ]
    assert summary == [("category", 1), ("number", 2)]


def test_leading_zeros(clean_case):
    outputs = clean_case("leading_zeros.csv")
    assert get_column(outputs["cleaned"], "depot_code") == get_column(
        read_csv_rows(CASES_DIRECTORY / "leading_zeros.csv"), "depot_code"
    )
    assert outputs["columns"]["depot_code"]["levels"] == 4


def test_infinite_and_huge_values(clean_case):
    outputs = clean_case("infinite_and_huge.csv")
    assert (outputs["columns"]["width"]["infinite"], outputs["columns"]["height"]["missing"]) == (
        2,
        1,
    )
    assert 1e15 in [float(finding["value"] or 0) for finding in filter_findings(outputs, "outlier")]
    assert all(
        math.isfinite(v)
        for n in ("width", "height")
        for v in get_column(outputs["train"], n, float)
    )
    assert not {"inf", "-inf", "nan"} & {
        v.lower() for row in outputs["cleaned"] for v in row.values()
    }
    assert 0 < outputs["report"].count("<rect") <= 200


def test_imputed_values_are_integers_in_range(clean_case):
    assert all(
        2 <= shoots <= 47
        for shoots in get_column(clean_case("impute_out_of_range.csv")["train"], "shoots", int)
    )


def test_special_characters_in_column_names(clean_case):
    outputs = clean_case("awkward_names.csv", "--mode", "rules")
    first_row = list(outputs["cleaned"][0].items())
    assert first_row[:4] == [
        ("size [cm]", "11.8"),
        ("cost, net", "6.7"),
        ("a:b", "2"),
        ("^x.*$", "7.3"),
    ]
    assert all(name in " ".join(outputs["summary"]["notices"]) for name, _ in first_row[5:7])


def test_header_with_one_field_missing(clean_case):
    outputs = clean_case("header_one_short.csv")
    assert set(get_column(outputs["cleaned"], "grade")) == {"a", "b"}
    assert list(outputs["train"][0]) == ["width", "height", "grade"]


def test_title_line_semicolons_and_windows_1252(clean_case):
    outputs = clean_case("title_semicolon_cp1252.csv", target="Klasse")
    assert (len(outputs["cleaned"]), outputs["cleaned"][0]["Preis"]) == (12, "1200.5")
    assert {"Crème", "Peña", "São"} <= set(get_column(outputs["cleaned"], "Sorte"))
    assert (
        "Windows-1252" in outputs["report"]
        and "title" in " ".join(outputs["summary"]["notices"]).lower()
    )


def test_text_cell_late_in_a_sheet_is_reported(clean_case):
    outputs = clean_case("late_values.xlsx", "--resources", "low")
    assert "below limit" in outputs["report"]
    assert (outputs["cleaned"][1080]["reading"], outputs["cleaned"][1095]["remark"]) == (
        "2.75",
        "re-weighed",
    )


def test_single_row_output_equals_batch_output(clean_case, tmp_path):
    clean_case("batch_dependence.csv", target=None)
    recipe_path, batch_path = (
        tmp_path / "out" / "recipe.pulcro",
        CASES_DIRECTORY / "batch_dependence.new.csv",
    )
    (tmp_path / "one.csv").write_text("".join(batch_path.read_text().splitlines(keepends=True)[:2]))
    run_cli("apply", recipe_path, batch_path, "--out", tmp_path / "all.csv")
    arguments = ["apply", recipe_path, tmp_path / "one.csv", "--out", tmp_path / "alone.csv"]
    subprocess.run([sys.executable, "-m", "pulcro", *arguments], check=True, capture_output=True)
    assert read_csv_rows(tmp_path / "alone.csv") == read_csv_rows(tmp_path / "all.csv")[:1]


def test_unique_text_column_is_an_identifier(clean_case):
    outputs = clean_case("unique_text_column.csv")
    assert get_column(filter_findings(outputs, "identifier"), "column") == ["ticket"]
    assert "ticket" not in outputs["train"][0]
