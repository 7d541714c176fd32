from datetime import date

import numpy as np
import pytest
from methods.repair.repair_helpers import run_repairs

from pulcro.core.columns import Task

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(70, 10, 400).round(1).tolist()
AGES = rng.integers(18, 71, 400).tolist()
COUNTS = rng.poisson(0.9, 400).tolist() + list(range(10))
SIGNED_VALUES = rng.normal(0, 600, 400).round(2).tolist()
RATINGS = rng.integers(1, 6, 400).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (WEIGHTS, ["?", "N/A", " ", "inf", "unknown", "#DIV/0!"]),
        (WEIGHTS, [-999]),
        (WEIGHTS, [9999]),
        (WEIGHTS, ["-9,999", "-999 kg"]),
        (WEIGHTS, [-200] * 9),
        (WEIGHTS, [-1] * 9),
        (WEIGHTS, [997, 998, 999] * 4),
        (WEIGHTS, [-7, -8, -9] * 4),
        (AGES, [99] * 25),
        (COUNTS, [-1] * 12),
        (SIGNED_VALUES, [-999] * 12),
        (SIGNED_VALUES, [999] * 12),
        (RATINGS, [99] * 5),
        (rng.standard_cauchy(900).tolist(), [-200, 888] * 30),
    ],
)
def test_sentinels_become_missing(values, codes):
    assert run_repairs(x=values + codes)["x"] == values + [None] * len(codes)


@pytest.mark.parametrize(
    "values",
    [
        np.minimum(rng.normal(60, 22, 3000).round().clip(1), 99),
        np.minimum(rng.lognormal(7.5, 1, 1000).round(), 9999),
        np.append(np.where(rng.random(900) < 0.1, rng.integers(100, 42000, 900), 0), [99999] * 6),
        rng.choice([9, 19, 49, 99, 199, 999], 300),
        rng.choice([-1, 0, 1], 300),
        rng.poisson(4, 1000) - 1,
        np.append(rng.integers(500, 1500, 400), 999),
        np.where(rng.random(400) < 0.1, 0, rng.normal(480, 150, 400).round().clip(100)),
    ],
    ids=["cap", "high cap", "top code", "prices", "signs", "changes", "in range", "no garage"],
)
def test_valid_numbers_are_unchanged(values):
    assert run_repairs(x=values).edits.is_empty()


def test_impossible_zeros():
    values = [*rng.normal(29, 8, 300).round().clip(7).tolist(), *[0] * 90]
    result = run_repairs(skin_thickness=values, weight_change=values, pregnancies=COUNTS[:390])
    assert result.edits["column"].to_list() == ["skin_thickness"] * 90
    assert run_repairs(options={"markers": {"zeros": False}}, bmi=values).edits.is_empty()
    assert run_repairs(x=[*rng.normal(120, 12, 300).round().tolist(), 0, 0])["x"][-2:] == [
        None,
        None,
    ]


def test_marker_words_depend_on_column_context():
    assert run_repairs(x=["ZA", "BW", "NA", "?"] * 5)["x"][:4] == ["ZA", "BW", "NA", None]
    assert run_repairs(x=["yes", "no", "no", "NA"] * 5)["x"][3] is None
    assert run_repairs(x=["brick", "stone", "None", "N/A"] * 5)["x"][2:4] == ["None", None]
    assert run_repairs(x=["+", "-"] * 5).edits.is_empty()
    assert run_repairs(x=["full", "empty"] * 5).edits.is_empty()


def test_informative_marker_word_remains_a_category():
    quality = ["good", "fair", "poor", "NA"] * 50
    assert run_repairs(
        x=quality, area=[0 if value == "NA" else 30 for value in quality]
    ).edits.is_empty()
    assert run_repairs(x=quality, area=WEIGHTS[:200])["x"][3] is None


def test_informative_missingness_adds_indicator():
    days = [*range(30), *[999] * 70]
    result = run_repairs(days=days, noise=[-999] * 4 + WEIGHTS[:96])
    assert list(result.pipeline_state.train.columns) == ["days", "noise", "days_missing"]
    assert result["days_missing"] == [0] * 30 + [1] * 70
    assert list(result.pipeline_state.cleaned.columns) == ["days", "noise"]
    result = run_repairs(x=["?"] * 40 + WEIGHTS[:160], y=["a"] * 45 + ["b"] * 155)
    assert sum(result["x_missing"]) == 40


def test_target_sentinels_are_detected_only_in_regression():
    assert run_repairs(y=[0, 1, 2, -1, 999] * 9).edits.is_empty()
    assert run_repairs(y=["a", "b", "unknown", "?"] * 9)["y"][2:4] == ["unknown", None]
    assert run_repairs(Task.REGRESSION, y=[*WEIGHTS, -999])["y"][-1] is None


def test_markers_unseen_in_training():
    assert run_repairs(x=WEIGHTS).transform_new(x=[-999, 9999, "?", 99, 71.5]) == [
        None,
        None,
        None,
        99,
        71.5,
    ]
    assert run_repairs(x=SIGNED_VALUES).transform_new(x=[-999]) == [-999]
    assert run_repairs(x=["red", "blue"] * 9).transform_new(x=["?", "NA", "None"]) == [
        None,
        None,
        "None",
    ]
    assert run_repairs(x=["ZA", "BW"] * 9).transform_new(x=["NA"]) == ["NA"]


def test_sentinel_dates_become_missing():
    result = run_repairs(x=["2020-01-01", "2021-05-06", "9999-12-31", "1900-01-01", "n/a"])
    assert result["x"] == [date(2020, 1, 1), date(2021, 5, 6), None, None, None]
    assert run_repairs(x=["1965-03-01", "1970-01-01", "1981-07-09"]).edits.is_empty()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("floor", [*range(12)] * 25 + [-1] * 4),
        ("balance", [*range(0, 5000, 70), -200, -200, -200]),
        ("price", [5, 10, 15, 20, 25, 30, 99] * 8),
        ("sales", [*range(900, 1100, 4), 0, 0]),
        ("region", ["NA", "EMEA", "APAC"] * 20),
    ],
)
def test_column_name_or_other_categories_make_value_valid(name, values):
    assert run_repairs(**{name: values})[name] == values


def test_distant_sentinel_is_detected_in_signed_column():
    assert run_repairs(temp=[*range(30), -200, -200, -200, -999])["temp"][30:] == [None] * 4
