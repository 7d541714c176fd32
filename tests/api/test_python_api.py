"""The Python API: frame conversion, options and rules mode."""

import inspect
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import make_mixed_frame, run_plan

import pulcro
from pulcro.pipeline.options import Options


def test_pandas_keeps_its_index_and_added_rows_get_new_labels():
    frame = make_mixed_frame(missing_fraction=0.05).to_pandas().set_index(np.arange(240)[::-1] * 3)
    original = frame.copy()
    result = run_plan(
        frame, "impute.median", "impute.mode", "balance.smote", target="y", holdout=0.2
    )
    pd.testing.assert_frame_equal(frame, original)
    assert result.cleaned.index.equals(frame.index)
    assert result.train.index.is_unique
    assert not set(result.train.index) & set(result.test.index)
    pd.testing.assert_series_equal(result.test["y"], frame.loc[result.test.index, "y"])
    assert result.recipe.apply(frame.iloc[[5, 2]]).index.tolist() == [702, 711]
    assert isinstance(result.findings, pd.DataFrame) and isinstance(result.changes, pd.DataFrame)


def test_pandas_dtypes_and_names_round_trip():
    frame = pd.DataFrame(
        {
            0: np.array([0.1, 0.2, np.nan], "float32"),
            "small": np.array([1, 2, 3], "int8"),
            "long": pd.array([2**62 + 1, None, 5], "Int64"),
            "flag": [True, False, True],
            "maybe": pd.array([True, None, False], "boolean"),
            "grade": pd.Categorical([3, 1, None], [3, 2, 1], ordered=True),
            "word": ["u", None, "v"],
            "objects": np.array(["u", (1, 2), None], dtype=object),
            "when": pd.to_datetime(["2024-01-01 10:00", None, "2024-03-01 00:00"], utc=True),
            "lasted": pd.to_timedelta([1, 2, None], unit="s"),
        },
        index=pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)]),
    )
    pd.testing.assert_frame_equal(run_plan(frame).cleaned, frame)


@pytest.mark.parametrize("repeat_count", [1, 20, 20_000])
def test_pandas_frames_round_trip_as_independent_copies(repeat_count):
    frame = pd.DataFrame(
        {
            "incomplete": [0.5, np.nan, -2.25] * repeat_count,
            "full": [0.1, 0.2, 0.3] * repeat_count,
            "long": [2**62 + 1, 0, -5] * repeat_count,
            "word": ["u", None, "v"] * repeat_count,
        }
    )
    original = frame.copy()
    transformed_frame = pulcro.steps.DeleteColumns().fit_transform(frame)
    pd.testing.assert_frame_equal(transformed_frame, original, check_exact=True)
    transformed_frame.iloc[0] = [9.0, 9.0, 9, "w"]
    pd.testing.assert_frame_equal(frame, original, check_exact=True)


def test_polars_dtypes_round_trip():
    frame = pl.DataFrame(
        {
            "single": pl.Series([0.1, None, 0.3], dtype=pl.Float32),
            "byte": pl.Series([1, None, 200], dtype=pl.UInt8),
            "huge": pl.Series([2**64 - 1, 2**63 + 1, 7], dtype=pl.UInt64),
            "money": [Decimal("1.10"), Decimal("2.25"), None],
            "flag": [True, None, False],
            "level": pl.Series(["u", "v", None], dtype=pl.Enum(["v", "u"])),
            "lists": [[1], [2, 3], None],
        }
    )
    assert_frame_equal(run_plan(frame.lazy()).cleaned, frame)
    imputed_frame = run_plan(frame, "impute.median", "impute.mode").cleaned
    assert (
        imputed_frame.select("single", "byte", "flag").schema
        == frame.select("single", "byte", "flag").schema
    )


def test_unlabeled_rows_are_repaired_but_excluded_from_training():
    frame = make_mixed_frame(missing_fraction=0.1)
    frame = frame.with_columns(y=frame["y"].scatter(range(10), None).scatter(range(10, 20), "?"))
    result = pulcro.clean(frame, "y", mode="rules")
    assert result.cleaned["y"].is_null().arg_true().to_list() == list(range(20))
    assert result.train["width"].null_count() == 0
    assert set(result.train["y"]) == set(result.test["y"]) == {"high", "low"}


def test_currency_formatted_target_keeps_all_rows():
    frame = make_mixed_frame(regression=True).with_columns(y=pl.format("${}", "y"))
    result = pulcro.clean(frame, "y", resources="low", holdout=0)
    assert result.summary["task"] == "regression"
    assert result.cleaned["y"].equals(make_mixed_frame(regression=True)["y"])
    assert "split" not in result.changes["step"]


@pytest.mark.parametrize("regression", [False, True])
def test_rules_mode_runs_the_published_steps_in_order_with_reasons(regression):
    classification_keys = [] if regression else ["labels.contradictions", "balance.smote"]
    expected = ["impute.ontology", "delete.columns", "impute.median", "impute.mode", "outliers.lof"]
    expected += [*classification_keys, "duplicates.exact"]
    frame = make_mixed_frame(400, regression=regression)
    frame = pl.concat([frame, frame.head(20), frame.tail(20).with_columns(pl.col("y").reverse())])
    frame = frame.with_columns(sparse=pl.when(pl.col("shoots") > 8).then("depth").sqrt())
    steps = pulcro.clean(frame, "y", mode="rules").summary["steps"]
    assert [step["method"] for step in steps if step["task"] != "repair"] == expected
    assert all(step["kept"] and step["rule"] and step["because"] for step in steps)


def test_without_a_target_nothing_is_held_out():
    frame = pl.concat(
        [make_mixed_frame(missing_fraction=0.1), make_mixed_frame(missing_fraction=0.1).head(5)]
    ).drop("y")
    result = pulcro.clean(frame)
    assert (result.test, result.score, len(result.train)) == (None, None, 240)
    assert result.train.null_count().sum_horizontal()[0] == 0


def test_step_for_another_task_is_skipped_with_a_notice():
    result = run_plan(make_mixed_frame(regression=True), "balance.smote", target="y")
    assert len(result.train) == 240
    assert "Step 1 (balance.smote) was skipped: it is for classification." in result.notices


def test_a_kept_column_is_neither_changed_nor_dropped():
    frame = make_mixed_frame(missing_fraction=0.1).with_columns(same=1)
    result = pulcro.clean(frame, "y", mode="rules", keep=["width", "same"])
    assert result.cleaned["width"].equals(frame["width"])
    assert {"width", "same"} <= set(result.train.columns)


def test_findings_cover_held_out_rows_and_equal_those_of_diagnose():
    frame = make_mixed_frame(missing_fraction=0.05).with_columns(
        pl.col("depth").replace(make_mixed_frame()["depth"].head(12), -999)
    )
    findings = pulcro.clean(frame, "y", mode="rules").findings
    assert findings.equals(pulcro.diagnose(frame, "y").findings)
    assert findings.filter(kind="disguised")["row"].equals(
        (frame["depth"] == -999).arg_true(), check_dtypes=False
    )


def test_html_repr_is_the_report_and_text_repr_the_summary():
    diagnosis = pulcro.diagnose(make_mixed_frame(missing_fraction=0.1))
    assert diagnosis._repr_html_().startswith("<iframe")
    assert "Missing values" in repr(diagnosis)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": [1]}, {}, "Cannot read a dict"),
        (pd.DataFrame(), {}, "empty"),
        (make_mixed_frame(), {"plan": {"method": "impute.mode"}}, "a list"),
        (make_mixed_frame(), {"target": "y", "metric": lambda y_true, y_pred: 0}, "make_scorer"),
    ],
)
def test_invalid_arguments_raise_pulcro_error(data, options, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        pulcro.clean(data, **options)


def test_misspelled_keyword_raises_type_error_with_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean 'holdout'"):
        pulcro.clean(make_mixed_frame(), hold_out=0.1)


def test_clean_keywords_and_defaults_match_options():
    parameters = inspect.signature(pulcro.clean).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    del defaults["data"], defaults["test"]
    assert defaults.keys() == Options.model_fields.keys()
    # Compared after validation, which normalizes types=None to {}.
    assert Options.from_keywords(**defaults).model_dump() == Options().model_dump()


def test_string_among_numeric_labels_is_a_class_unless_a_missing_marker():
    frame = make_mixed_frame().with_columns(
        y=pl.Series((["1", "2", "3"] * 3 + ["X", "2", "?"]) * 20)
    )
    train = run_plan(frame, "repair.markers", target="y").train
    assert dict(train["y"].value_counts().rows()) == {"1": 60, "2": 80, "3": 60, "X": 20}


def test_ignored_columns_and_kept_dates_stay_verbatim():
    frame = make_mixed_frame().with_columns(
        version=pl.Series(["1.10", "1.1", "12E3"] * 80),
        seen=pl.Series(["03/25/2020", "04/02/2020"] * 120),
    )
    result = pulcro.clean(frame, "y", mode="rules", ignore="version", keep="seen")
    for table in (result.cleaned, result.recipe.apply(frame)):
        assert table.select("version", "seen").equals(frame.select("version", "seen"))


def test_numbers_with_and_without_a_currency_sign_are_parsed():
    amounts = np.random.default_rng(0).uniform(3, 2700, 200).round(2)
    frame = pl.DataFrame({"z": [f"{'$' * (n % 2)}{x:,.2f}" for n, x in enumerate(amounts)]})
    assert pulcro.clean(frame).cleaned["z"].to_list() == list(amounts)


def test_censored_value_is_verbatim_in_cleaned_and_its_bound_in_train():
    cells = ["<5", "> 1000", *map(str, np.random.default_rng(0).uniform(6, 905, 100).round(1))]
    result = pulcro.clean(pl.DataFrame({"z": cells}))
    assert result.cleaned["z"].head(2).to_list() == cells[:2]
    assert result.train["z"].head(2).to_list() == [5, 1000]
    assert result.findings.filter(kind="malformed")["value"].to_list() == cells[:2]


def test_target_scale_error_is_detected_with_its_correction():
    frame = make_mixed_frame(400, regression=True)
    corrupted_frame = frame.with_columns(y=frame["y"].scatter([7, 99], frame["y"][[7, 99]] * 10))
    findings = pulcro.diagnose(corrupted_frame, "y").findings.filter(kind="label").sort("row")
    assert findings["row"].to_list() == [7, 99]
    assert findings["suggestion"].cast(pl.Float64).to_list() == pytest.approx(frame["y"][[7, 99]])


def test_plan_iterator_is_consumed_once():
    steps = iter(["impute.median"])
    assert (
        pulcro.clean(make_mixed_frame(missing_fraction=0.1), plan=steps)
        .cleaned["width"]
        .null_count()
        == 0
    )


def test_identifier_is_used_for_imputation_before_it_is_dropped():
    frame = make_mixed_frame(400).with_columns(plot=pl.format("P{}", pl.int_range(400) // 4))
    farm = pl.Series("farm", np.random.default_rng(0).choice(list("ABCD"), 100).repeat(4))
    frame = frame.with_columns(farm.clone().scatter(range(0, 400, 8), None))
    knowledge = {"columns": {"plot": {"role": "identifier"}}}
    result = pulcro.clean(frame, "y", knowledge=knowledge, mode="rules", holdout=0)
    assert result.cleaned["farm"].equals(farm)
    assert "plot" not in result.train.columns


def test_generated_column_with_a_reused_name_does_not_alter_cleaned():
    frame = make_mixed_frame(missing_fraction=0.1)
    aggregate_step = {
        "method": "transform.aggregate",
        "columns": ["width", "depth"],
        "into": "height",
    }
    result = run_plan(
        frame, {"method": "delete.columns", "columns": ["height"]}, aggregate_step, "impute.mean"
    )
    assert result.cleaned["height"].equals(frame["height"])


def test_day_first_can_be_overridden_for_new_rows():
    recipe = run_plan(pl.DataFrame({"day": ["13/01/2024", "14/01/2024"]}), "repair.dates").recipe
    new_rows = pl.DataFrame({"day": ["01/02/2024"]})
    assert [
        recipe.apply(new_rows, day_first=day_first)["day"][0].month for day_first in (True, False)
    ] == [2, 1]


def test_recurring_letters_among_numbers_are_categories():
    boats = [str(number % 15 + 1) for number in range(200)] + list("ABD") * 3
    assert pulcro.clean(pl.DataFrame({"boat": boats})).cleaned["boat"].to_list() == boats
