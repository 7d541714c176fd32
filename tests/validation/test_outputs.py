"""The commands, the quarantine, the reports, and streaming."""

import json
import shutil

import polars as pl
import pytest
from samples import read_csv_rows, run_cli

import pulcro
from pulcro.tables.reading import partitions
from pulcro.validation import statistics


@pytest.fixture
def directory(recipe, batch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe.save("recipe.pulcro")
    batch.write_csv("healthy.csv")
    batch.with_columns(pl.col("power") * 0.7457).write_csv("broken.csv")
    cells = batch.cast(pl.String)
    cells[3, "year"], cells[90, "power"], cells[150, "year"] = "=1+1", "0900.0", "7"
    cells[150, "tax"] = "1"
    cells.write_csv("dirty.csv")
    return tmp_path


def test_exit_status_and_files(directory):
    assert run_cli("validate", "recipe.pulcro", "healthy.csv").out == "Passed: 200 rows.\n"
    completed = run_cli("validate", "recipe.pulcro", "broken.csv", "--out", "check")
    assert completed.status == 1 and "kW in place of hp?" in completed.out
    assert not json.loads((directory / "check" / "summary.json").read_text("utf-8"))["passed"]
    assert "kW in place of hp?" in (directory / "check" / "report.html").read_text("utf-8")
    assert run_cli("validate", "recipe.pulcro", "dirty.csv", "--out", "check").status == 0
    assert [
        (row["row"], row["column"], row["kind"], row["value"])
        for row in read_csv_rows(directory / "check" / "findings.csv")
    ] == [
        ("3", "year", "unparsed", "'=1+1"),
        ("90", "power", "rule", "900"),
        ("150", "gross", "rule", str(pl.read_csv("healthy.csv")[150, "gross"])),
        ("150", "year", "range", "7"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["validate", "recipe.pulcro", "absent.csv"], "absent.csv"),
        (["validate", "recipe.pulcro", "other.csv"], "none of the recipe's columns"),
        (["validate", "recipe.pulcro", "healthy.csv", "--fail-on", "shfit"], '"shift"'),
        (["validate", "recipe.pulcro", "healthy.csv", "--rename", "power"], "OLD=NEW"),
        (
            ["apply", "recipe.pulcro", "dirty.csv", "--out", "a.csv", "--quarantine", "a.csv"],
            "share",
        ),
        (
            ["apply", "recipe.pulcro", "dirty.csv", "--out", "a.csv", "--fail-on", "rule"],
            "--validate",
        ),
    ],
)
def test_bad_input_exits_with_status_2(directory, arguments, message):
    (directory / "other.csv").write_text("a,b\n1,2\n")
    completed = run_cli(*arguments)
    assert completed.status == 2 and message in completed.err


def test_failing_batch_writes_nothing_and_warns_without_the_gate(directory, recipe):
    arguments = ["apply", "recipe.pulcro", "broken.csv", "--out", "new/rows.csv"]
    completed = run_cli(*arguments, "--validate", "--quarantine", "new/rejected.csv")
    assert completed.status == 1 and "kW in place of hp?" in completed.err
    assert not (directory / "new").exists()
    with pytest.raises(pulcro.ValidationError, match="power") as error:
        recipe.apply("broken.csv", validate=True)
    assert not error.value.validation.passed
    completed = run_cli(*arguments)
    assert completed.status == 0 and "kW in place of hp?" in completed.err
    assert run_cli("apply", "recipe.pulcro", "healthy.csv", "--out", "rows.csv").err == ""


@pytest.mark.filterwarnings("error::pulcro.PulcroWarning")
@pytest.mark.parametrize("partition_bytes", [4_000, 10**7])
def test_every_row_lands_in_exactly_one_output(directory, recipe, monkeypatch, partition_bytes):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", partition_bytes)
    count = recipe.apply_to_file("dirty.csv", "rows.csv", validate=True, quarantine="rejected.csv")
    source, rows, rejected = (
        read_csv_rows(directory / f"{name}.csv") for name in ("dirty", "rows", "rejected")
    )
    assert [row.pop("quarantine_row") for row in rejected] == ["3", "90", "150"]
    reasons = [row.pop("quarantine_reason") for row in rejected]
    assert "at most 400" in reasons[1] and "year:" in reasons[2] and "gross:" in reasons[2]
    assert rejected == [source.pop(index) for index in (150, 90, 3)][::-1]
    assert [row["plate"] for row in rows] == [row["plate"] for row in source]
    assert count == 197


def test_quarantine_keeps_the_index_of_a_pandas_frame(directory, recipe):
    frame = pl.read_csv("dirty.csv", infer_schema=False).to_pandas().set_axis(range(1000, 1200))
    rows = recipe.apply(frame, quarantine="rejected.parquet")
    assert set(frame.index) - set(rows.index) == {1003, 1090, 1150}
    assert pl.read_parquet("rejected.parquet")["year"][0] == "=1+1"


def test_result_does_not_depend_on_the_partitions(directory, recipe, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_SAMPLE_ROWS", 150)
    monkeypatch.setattr(statistics, "MIN_SAMPLE_ROWS", 150)
    paths = ["broken.csv", "dirty.csv"]
    expected = recipe.validate(paths)
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 9_000)
    actual = recipe.validate(paths)
    assert actual.summary == expected.summary and actual.findings.equals(expected.findings)
    assert actual.findings.filter(kind="unparsed").select("row", "source").rows() == [
        (3, "dirty.csv")
    ]


def test_file_that_is_delivered_twice_is_a_duplicate(directory, recipe):
    shutil.copy("healthy.csv", "again.csv")
    findings = recipe.validate(["healthy.csv", "again.csv"]).findings
    assert findings.select("kind", "score").rows() == [("duplicate", 0.5)]


def test_report_escapes_the_text_of_the_batch(recipe, batch):
    text = "<script>\x1b[2J"
    validation = recipe.validate(batch.with_columns(pl.lit(text).alias(text), fuel=pl.lit(text)))
    assert "\x1b" not in repr(validation) and "<script>" in repr(validation)
    assert "&lt;script" not in validation._repr_html_()  # the iframe escapes the page once more
    assert "&amp;lt;script" in validation._repr_html_()
