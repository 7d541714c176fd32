"""Finding statuses, and the options that override a change."""

import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pulcro
from pulcro.core.table import to_strings

pytestmark = [
    pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning"),
    pytest.mark.usefixtures("disable_scoring"),
]
ROW_COUNT = 200
# the row index of each injected issue
TYPO, CASE, EXTREME, MARKER, EMPTY, UNPARSED, OUTLIER = range(7)


@cache
def make_table():
    rng = np.random.default_rng(0)
    heights = rng.normal(170, 8, ROW_COUNT).round().astype(int)
    cells = {
        "city": rng.choice(["Hamburg", "Munich", "Cologne"], ROW_COUNT).tolist(),
        "height": heights.astype(str).tolist(),
        "weight": (heights - 100 + rng.normal(0, 5, ROW_COUNT)).round(1).astype(str).tolist(),
        "y": np.where(heights + rng.normal(0, 3, ROW_COUNT) > 170, "tall", "short").tolist(),
    }
    cells["city"][TYPO], cells["city"][CASE] = "Homburg", "MUNICH"
    cells["height"][EXTREME], cells["weight"][MARKER] = "171000", "?"
    cells["height"][EMPTY], cells["weight"][UNPARSED] = None, "pending"
    cells["height"][OUTLIER], cells["weight"][OUTLIER] = "186", "50.5"
    return pl.DataFrame(cells)


def clean_table(*decisions, **options):
    if decisions:
        schema = {"row": int, "column": str, "decision": str, "value": str}
        rows = [(*decision, None)[:4] for decision in decisions]
        options["decisions"] = pl.DataFrame(rows, schema, orient="row")
    return pulcro.clean(make_table(), **options)


@cache
def get_default_suggestions():
    return clean_table().findings.filter(status="suggested")


def get_cell(table, row, column):
    return to_strings(table[column])[row]


def get_statuses(result):
    cells = result.findings.drop_nulls(["row", "column"]).filter(pl.col("kind") != "outlier")
    return {
        (row, column): status for row, column, status in cells["row", "column", "status"].rows()
    }


def assert_statuses_match_cleaned(result):
    for (row, column), status in get_statuses(result).items():
        is_changed = get_cell(result.cleaned, row, column) != make_table()[row, column]
        assert is_changed == (status == "applied")


def test_each_finding_is_applied_suggested_or_reported():
    result = clean_table()
    assert result.findings.columns[-2:] == ["reason", "status"]
    assert get_statuses(result) == {
        (TYPO, "city"): "suggested",
        (CASE, "city"): "applied",
        (EXTREME, "height"): "suggested",
        (MARKER, "weight"): "applied",
        (UNPARSED, "weight"): "reported",
    }
    suggestions = result.findings.filter(status="suggested")
    assert set(suggestions["suggestion"]) == {"Hamburg", "171"}
    assert suggestions["score"].is_between(0, 1, closed="none").all()
    assert_statuses_match_cleaned(result)


@pytest.mark.parametrize(
    "options",
    [
        {"impute": "all"},
        {"plan": ["impute.median"]},
        {"plan": ["repair.markers", "repair.variants", "repair.slips"]},
        {"target": "y", "resources": "low"},
        {"target": "y", "mode": "rules"},
    ],
)
def test_statuses_match_the_cleaned_table(options):
    assert_statuses_match_cleaned(clean_table(**options))


@pytest.mark.parametrize(
    ("impute", "in_cleaned", "in_model"),
    [(None, False, True), ("model", False, True), ("all", True, True), ("none", False, False)],
)
@pytest.mark.parametrize("mode", ["auto", "rules"])
def test_impute_selects_the_imputed_tables(impute, in_cleaned, in_model, mode):
    result = clean_table(impute=impute, mode=mode)
    assert (result.cleaned[EMPTY, "height"] is not None) == in_cleaned
    assert (not result.train["height"].has_nulls()) == in_model
    assert (result.recipe.apply(make_table())[EMPTY, "height"] is not None) == in_model


def test_plan_imputer_updates_the_cleaned_table_by_default():
    assert clean_table(plan=["impute.median"]).cleaned[EMPTY, "height"] is not None
    assert clean_table(plan=["impute.median"], impute="model").cleaned[EMPTY, "height"] is None


@settings(max_examples=8)
@given(st.sampled_from([0.05, 0.3, 0.5, 0.6, 0.7, 0.9, 1.0]))
def test_accept_above_applies_suggestions_at_or_above_the_threshold(threshold):
    result = clean_table(accept_above=threshold)
    transformed_table = result.recipe.apply(make_table())
    for finding in get_default_suggestions().iter_rows(named=True):
        expected = finding["suggestion" if finding["score"] >= threshold else "value"]
        for table in (result.cleaned, transformed_table):
            assert get_cell(table, finding["row"], finding["column"]) == expected
    assert_statuses_match_cleaned(result)


@pytest.mark.parametrize(
    "exclude", ["repair", "repair.variants", "repair.variants:City", "repair:city"]
)
def test_an_excluded_method_neither_changes_nor_suggests(exclude):
    result = clean_table(exclude=exclude)
    assert result.cleaned["city"].equals(make_table()["city"])
    assert "variant" not in result.findings["kind"]
    assert (result.cleaned[MARKER, "weight"] == "?") == (exclude == "repair")


def test_column_excluded_from_imputation_keeps_missing_values():
    train = clean_table(exclude="impute:height", mode="rules").train
    assert train["height"].has_nulls() and not train["weight"].has_nulls()


def test_a_declared_type_replaces_the_inferred_one_and_keeps_the_column():
    table = make_table().with_columns(number=pl.int_range(ROW_COUNT).cast(pl.String))
    assert "number" not in pulcro.clean(table).train.columns
    result = pulcro.clean(table, types={"Height": "category", "number": "category"})
    assert result.train["height"].dtype == result.train["number"].dtype == pl.String
    assert "invalid" not in result.findings["kind"]


@pytest.mark.parametrize(
    ("decision", "row", "column", "expected"),
    [
        ((TYPO, "city", "accept"), TYPO, "city", "Hamburg"),
        ((None, "city", "accept"), TYPO, "city", "Hamburg"),
        ((EXTREME, None, "accept"), EXTREME, "height", "171"),
        ((CASE, "city", "reject"), CASE, "city", "MUNICH"),
        ((None, "city", "reject"), CASE, "city", "MUNICH"),
        ((MARKER, None, "reject"), MARKER, "weight", "?"),
        ((UNPARSED, "weight", "set", "80.5"), UNPARSED, "weight", "80.5"),
        ((CASE, "city", "set", "BONN"), CASE, "city", "BONN"),
        ((9, "height", "set", None), 9, "height", None),
    ],
)
def test_decision_is_applied_logged_and_reproducible(decision, row, column, expected, tmp_path):
    result = clean_table(decision)
    assert get_cell(result.cleaned, row, column) == expected
    assert result.changes.filter(step="decisions", action=decision[2]).height == 1
    assert_statuses_match_cleaned(result)
    result.save(tmp_path)
    repeated_result = clean_table(plan=tmp_path / "plan.toml")
    assert repeated_result.cleaned.equals(result.cleaned) and repeated_result.train.equals(
        result.train
    )
    with pytest.raises(pulcro.PulcroError, match="other data"):
        pulcro.clean(make_table().reverse(), plan=tmp_path / "plan.toml")


def test_cell_decision_overrides_column_decision():
    result = clean_table((None, "city", "accept"), (TYPO, "city", "reject"))
    assert result.cleaned[TYPO, "city"] == "Homburg"
    assert len(result.train) == ROW_COUNT


@pytest.mark.parametrize("column", [None, "weight"])
def test_rejected_row_is_verbatim_in_cleaned_and_parsed_in_train(column):
    table = pl.DataFrame({"weight": [f"{kg} kg" for kg in range(50, 110)]})
    decisions = pl.DataFrame({"row": [3], "column": [column], "decision": ["reject"]})
    result = pulcro.clean(table, decisions=decisions)
    assert result.cleaned[4, "weight"] == "54"
    assert (result.cleaned[3, "weight"], result.train[3, "weight"]) == ("53 kg", 53)
    assert result.findings.filter(row=3, kind="malformed")["status"].to_list() == ["reported"]


def test_label_set_to_missing_excludes_the_row_from_training():
    result = clean_table((9, "y", "set", None), target="y", holdout=0, plan=["repair.markers"])
    assert result.cleaned[9, "y"] is None and len(result.train) == ROW_COUNT - 1


def test_set_values_and_declared_numbers_keep_their_type_and_digits():
    table = pl.DataFrame({"flag": [False, True] * 20, "n": [str(2**53 + 1 + n) for n in range(40)]})
    decisions = pl.DataFrame([{"row": 0, "column": "flag", "decision": "set", "value": "True"}])
    cleaned = pulcro.clean(table, types={"n": "number"}, decisions=decisions).cleaned
    assert cleaned.row(0) == (True, 2**53 + 1)


def test_rejected_imputation_is_absent_from_the_training_table():
    assert clean_table((EMPTY, "height", "reject")).train[EMPTY, "height"] is None
    assert clean_table((EMPTY, None, "reject")).train[EMPTY, "height"] is not None


def test_outlier_is_dropped_if_accepted_and_kept_if_rejected():
    def list_dropped_ids(*decisions, **options):
        return clean_table(*decisions, **options).changes.filter(action="drop_row")["row"].to_list()

    row = next(row for row in list_dropped_ids(mode="rules") if row > OUTLIER)
    assert row not in list_dropped_ids((row, None, "reject"), mode="rules")
    assert OUTLIER in clean_table().findings.filter(kind="outlier")["row"]
    assert list_dropped_ids((OUTLIER, None, "accept")) == [OUTLIER]


def test_a_decision_never_changes_a_held_out_label():
    options = {"target": "y", "plan": ["repair.markers"]}
    result = clean_table(*((row, "y", "set", "tall") for row in range(40)), **options)
    assert result.test["y"].equals(clean_table(**options).test["y"])
    assert result.train["y"].head(25).unique().to_list() == ["tall"]
    assert any("held-out labels" in notice for notice in result.notices)


def test_rejecting_a_column_keeps_an_identifier():
    table = make_table().with_columns(id=pl.int_range(ROW_COUNT))
    decisions = pl.DataFrame({"row": [None], "column": ["id"], "decision": ["reject"]})
    assert "id" in pulcro.clean(table, decisions=decisions).train.columns


def test_decisions_resolve_rows_by_source_file(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    make_table()[100:].write_csv(paths[0])
    make_table()[:100].write_csv(paths[1])
    findings = pulcro.clean(paths).findings.filter(value="Homburg")
    result = pulcro.clean(paths, decisions=findings.with_columns(decision=pl.lit("accept")))
    assert result.cleaned[100 + TYPO, "city"] == "Hamburg"


@pytest.mark.parametrize(
    ("decisions", "options", "message"),
    [
        ([(0, "city", "maybe")], {}, "Row 1 .* bad decision"),
        ([(None, "city", "set", "x")], {}, "both a row and a column"),
        ([(999, "city", "accept")], {}, "rows are 0 to 199"),
        ([(0, "town", "accept")], {}, 'no column "town"'),
        ([(0, "height", "set", "tall")], {}, "not a number"),
        ([(0, "city", "accept"), (0, "city", "reject")], {}, "disagree"),
        ([(None, "city", "reject"), (0, "city", "accept")], {}, 'Use "set"'),
        ([(0, "y", "set", "tal")], {"target": "y", "holdout": 0}, 'mean "tall"'),
        ([], {"decisions": pl.DataFrame({"row": [1]})}, 'no column "column" and "decision"'),
        ([], {"exclude": "repair.slip"}, 'mean "repair.slips"'),
        ([], {"exclude": "repair:town"}, 'no column "town"'),
        ([], {"types": "city"}, "COLUMN=TYPE"),
        ([], {"types": {"city": "word"}}, "'number', 'category', 'date' or 'text'"),
        ([], {"accept_above": 90}, "accept_above"),
    ],
)
def test_invalid_override_raises_a_specific_error(decisions, options, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        clean_table(*decisions, **options)


def test_cli_accepts_findings_with_a_decision_column(tmp_path):
    def run_clean(*arguments):
        command = [sys.executable, "-m", "pulcro", "clean", "table.csv", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    make_table().write_csv(tmp_path / "table.csv")
    run_clean("--out", "first")
    findings = pl.read_csv(tmp_path / "first" / "findings.csv")
    decision = pl.when(pl.col("value") == "Homburg").then(pl.lit(" Accept"))
    findings.with_columns(Decision=decision).write_csv(tmp_path / "mine.csv", separator=";")
    options = "--type height=category weight=text --exclude impute duplicates --impute none"
    run_clean(
        "--out", "second", "--decisions", "mine.csv", "--accept-above", "0.99", *options.split()
    )
    cleaned = pl.read_csv(tmp_path / "second" / "cleaned.csv", infer_schema=False)
    assert (cleaned[TYPO, "city"], cleaned[MARKER, "weight"]) == ("Hamburg", "?")
