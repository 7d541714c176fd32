import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import make_mixed_frame, read_csv_rows, read_directory_files, run_cli

from pulcro.examples import write_members
from pulcro.methods import list_methods


@pytest.fixture(scope="module")
def example_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    write_members(directory)
    result = run_cli(
        "clean", directory / "members.csv", "--target", "left", "--out", directory / "out"
    )
    assert result.status == 0, result.err
    return directory, result


@pytest.fixture
def clean_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_mixed_frame(missing_fraction=0.05).write_csv("plots.csv")
    Path("plan.toml").write_text('[[step]]\nmethod = "impute.median"\n')
    return ["clean", "plots.csv", "--target", "y", "--plan", "plan.toml"]


def test_clean_writes_outputs_for_example(example_run):
    directory, result = example_run
    assert all(
        expected_phrases in result.out
        for expected_phrases in (
            "gradient boosting's ROC AUC went from",
            '"card_returned"',
            "report.html",
        )
    )
    summary = json.loads((directory / "out" / "summary.json").read_text("utf-8"))
    assert (summary["format"], summary["rows"], summary["task"]) == (1, 1215, "classification")
    source, cleaned = (
        read_csv_rows(directory / "members.csv"),
        read_csv_rows(directory / "out" / "cleaned.csv"),
    )
    assert [(row["member_id"], row["left"].lower()) for row in source] == [
        (row["member_id"], row["left"]) for row in cleaned
    ]
    train = pl.read_csv(directory / "out" / "train.csv")
    assert not {"member_id", "country", "card_returned"} & set(train.columns)
    assert train.null_count().sum_horizontal()[0] == 0
    headers = {
        name: next(iter(read_csv_rows(directory / "out" / f"{name}.csv")))
        for name in ("findings", "changes")
    }
    assert ",".join(headers["findings"]) == "row,column,kind,score,value,suggestion,reason,status"
    assert ",".join(headers["changes"]) == "step,action,row,column,before,after,reason"


def test_plan_reproduces_result(example_run, tmp_path):
    directory, _ = example_run
    plan = directory / "out" / "plan.toml"
    run_cli(
        "clean", directory / "members.csv", "--target", "left", "--plan", plan, "--out", tmp_path
    )
    first, second = read_directory_files(directory / "out"), read_directory_files(tmp_path)
    for name in (
        "cleaned.csv",
        "train.csv",
        "test.csv",
        "changes.csv",
        "plan.toml",
        "recipe.pulcro",
    ):
        assert first[name] == second[name], name
    checks = json.loads(second["summary.json"])["checks"]
    assert {"kind": "outlier", "status": "not run"}.items() <= checks[-2].items()


def test_output_is_identical_at_another_thread_count(example_run, tmp_path):
    directory, _ = example_run
    arguments = [
        "clean",
        directory / "members.csv",
        "--target",
        "left",
        "--out",
        tmp_path,
        "--jobs",
        "3",
    ]
    subprocess.run([sys.executable, "-m", "pulcro", *arguments], check=True, capture_output=True)
    assert read_directory_files(tmp_path) == read_directory_files(directory / "out")


def test_apply_outputs_all_rows_with_training_columns(example_run, tmp_path):
    directory, _ = example_run
    out, log = tmp_path / "new.csv", tmp_path / "log.csv"
    recipe = directory / "out" / "recipe.pulcro"
    result = run_cli("apply", recipe, directory / "new_members.csv", "--out", out, "--changes", log)
    assert (result.status, len(read_csv_rows(out))) == (0, 20)
    training_names = read_csv_rows(directory / "out" / "train.csv")[0]
    assert list(read_csv_rows(out)[0]) == [name for name in training_names if name != "left"]
    assert "repair.numbers" in {record["step"] for record in read_csv_rows(log)}


def test_help_imports_no_heavy_library():
    code = "import sys, pulcro.cli; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.strip() == b"set()"
    )


def test_diagnose_writes_files_and_supports_fail_on(clean_arguments):
    diagnose = ["diagnose", "plots.csv", "--target", "y"]
    assert run_cli(*diagnose, "--fail-on", "leak", "constant", "--out", "seen").status == 0
    template_files = ["knowledge.toml", "ontology.ttl"]
    written = {path.name for path in Path("seen").glob("[a-z]*")}
    assert written == {"findings.csv", "summary.json", "report.html", *template_files}
    assert run_cli(*diagnose, "--fail-on", "leak", "missing").status == 1


def test_methods_lists_the_registry_and_explains_one():
    entries = json.loads(run_cli("methods", "--json").out)
    assert [entry["key"] for entry in entries] == [method.key for method in list_methods()]
    assert "k = 10" in run_cli("methods", "outliers.lof").out


def test_keep_and_ignore_accept_multiple_columns(clean_arguments):
    assert run_cli(*clean_arguments, "--keep", "width", "depth", "--ignore", "height").status == 0
    missing_counts = pl.read_csv("out/cleaned.csv").null_count().row(0, named=True)
    assert [
        name for name in ("width", "height", "depth", "shoots") if not missing_counts[name]
    ] == ["shoots"]


@pytest.mark.parametrize("format", ["parquet", "xlsx", "arff"])
def test_new_format_replaces_previous_tables(clean_arguments, format):
    run_cli(*clean_arguments)
    expected = Path("out/cleaned.csv").read_bytes()
    assert run_cli(*clean_arguments, "--format", format).status == 0
    assert {path.name for path in Path("out").glob("train.*")} == {f"train.{format}"}
    run_cli("clean", f"out/cleaned.{format}", *clean_arguments[2:], "--out", "again")
    assert Path("again/cleaned.csv").read_bytes() == expected


def test_row_indices_are_relative_to_source_file(clean_arguments):
    lines = Path("plots.csv").read_text().splitlines(keepends=True)
    Path("more.csv").write_text("".join([lines[0], lines[9], lines[3]]))
    run_cli("diagnose", "plots.csv", "more.csv", "--out", "seen")
    duplicates = [
        record
        for record in read_csv_rows(Path("seen/findings.csv"))
        if record["kind"] == "duplicate"
    ]
    assert [(record["row"], record["source"], record["reason"]) for record in duplicates] == [
        ("0", "more.csv", "It repeats row 8 of plots.csv."),
        ("1", "more.csv", "It repeats row 2 of plots.csv."),
    ]


def test_overlap_with_a_test_file_is_reported(clean_arguments):
    pl.concat(
        [make_mixed_frame(50, seed=3), make_mixed_frame(missing_fraction=0.05).head(7)]
    ).write_csv("mine.csv")
    assert "7 of the 57 test rows" in " ".join(
        run_cli(*clean_arguments, "--test", "mine.csv").out.split()
    )
    assert (
        len(read_csv_rows(Path("out/train.csv"))),
        len(read_csv_rows(Path("out/test.csv"))),
    ) == (240, 57)


def test_user_text_is_escaped_in_outputs(clean_arguments):
    name, cell = "<script>\x1b[31m", "=SUM(A1)<img src=x>"
    make_mixed_frame().with_columns(pl.lit(cell).alias(name), pl.lit(1).alias("=1+1")).write_csv(
        "plots.csv"
    )
    result = run_cli(*clean_arguments)
    page = Path("out/report.html").read_text("utf-8")
    assert "\x1b" not in result.out
    assert "&lt;img" in page and "<script" not in page and "<img" not in page
    assert not any(
        record["column"].startswith("=") for record in read_csv_rows(Path("out/findings.csv"))
    )
    assert read_csv_rows(Path("out/cleaned.csv"))[0][name] == cell


@pytest.mark.parametrize(
    ("files", "arguments", "expected_phrases"),
    [
        ({}, "clean plot.csv", ["plot.csv", "plots.csv"]),
        ({}, "clean plots.csv --target widht", ["widht", 'Did you mean "width"']),
        ({}, "clean plots.csv --target y --keep sol", ["--keep", '"soil"']),
        ({}, "clean plots.csv --target y --ignore y", ["both"]),
        ({}, "clean plots.csv --target y --time soil", ["--time"]),
        ({}, "clean plots.csv --target y --task regression", ["does not hold numbers"]),
        ({}, "clean plots.csv --target y --metric mae", ["not a metric", "roc_auc"]),
        ({}, "clean plots.csv --target y --model liner", ['"linear"']),
        ({}, "clean plots.csv --holdout 20", ["holdout", "less than 1"]),
        ({}, "clean plots.csv --mode rule", ["mode", "rules"]),
        ({}, "clean plots.csv --format cvs", ['"csv"']),
        ({}, "clean plots.csv --out plots.csv", ["not a directory"]),
        ({}, "clean plots.csv --plan nope.toml", ["no plan file"]),
        ({}, "diagnose plots.csv --fail-on leek", ['"leak"']),
        ({}, "methods outlier.lof", ['"outliers.lof"']),
        ({}, "apply nope.pulcro plots.csv --out new.csv", ["no recipe"]),
        ({}, "apply plots.csv plots.csv --out new.csv", ["not a pulcro recipe"]),
        ({"t.csv": ""}, "clean t.csv", ["empty"]),
        ({"t.csv": "a,y\n"}, "clean t.csv --target y", ["empty"]),
        ({"t.csv": "a,y\n1,u\n2,u\n"}, "clean t.csv --target y", ["only one class"]),
        ({"t.csv": "a,y\n1,\n2,?\n"}, "clean t.csv --target y", ["missing in every row"]),
        *(
            ({"p.toml": text}, "clean plots.csv --target y --plan p.toml", expected_phrases)
            for text, expected_phrases in {
                "[[step]\n": ["not TOML", "line 1"],
                "[[steps]]\nmethod = 'impute.mode'": ['"steps"', "[[step]]"],
                "[[step]]\nk = 3": ["Step 1 names no method"],
                "[[step]]\nmethod = 'impute.medain'": ['"impute.median"'],
                "[[step]]\nmethod = 'outliers.lof'\nscales = true": ['"scale"'],
                "[[step]]\nmethod = 'outliers.lof'\nk = 0": ['"k"', "greater than"],
                "[[step]]\nmethod = 'outliers.lof'": ["complete rows", '"width"', "impute step"],
                "[[step]]\nmethod = 'impute.median'\ncolumns = ['soil']": ["category column"],
                "[[step]]\nmethod = 'delete.columns'\ncolumns = ['sol']": ['"soil"'],
                "[[step]]\nmethod = 'delete.columns'\ncolumns = ['y']": ["the target"],
            }.items()
        ),
    ],
)
def test_invalid_input_exits_with_status_2_and_message(
    clean_arguments, files, arguments, expected_phrases
):
    for name, text in files.items():
        Path(name).write_text(text)
    result = run_cli(*arguments.split())
    assert result.status == 2
    assert all(phrase in result.err for phrase in expected_phrases), result.err
    assert not Path("out").exists()


def test_unencodable_characters_are_escaped_on_stdout(clean_arguments):
    make_mixed_frame().with_columns(pl.lit(1).alias("幅")).write_csv("plots.csv")
    cp1252_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(
        [sys.executable, "-m", "pulcro", "diagnose", "plots.csv"],
        capture_output=True,
        env=cp1252_environment,
    )
    assert (result.returncode, b"\\u5e45" in result.stdout) == (0, True)


IMPORT_AUDIT_SCRIPT = """
import sys, threading, pulcro

def watch(event, arguments):
    heavy = ("lightgbm", "numba", "scipy", "sklearn")
    if event == "import" and arguments[0].partition(".")[0] in heavy:
        first = arguments[0].partition(".")[0] not in sys.modules
        if first and threading.current_thread() is not threading.main_thread():
            print(arguments[0])

sys.addaudithook(watch)
pulcro.clean("plots.csv", "y", mode=sys.argv[1], resources="low", jobs=2)
"""


@pytest.mark.parametrize("mode", ["auto", "rules"])
def test_no_library_is_first_imported_in_a_thread(clean_arguments, mode):
    result = subprocess.run([sys.executable, "-c", IMPORT_AUDIT_SCRIPT, mode], capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"")
