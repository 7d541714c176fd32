"""The test score against LightGBM with its default parameters, fitted without pulcro."""

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from samples import make_mixed_frame, run_plan

TRAINING_ROWS = 400


def make_frame():
    rng = np.random.default_rng(0)
    frame = make_mixed_frame(500, regression=True, missing_fraction=0.1).select(
        "depth", "soil", "y"
    )
    days = pl.Series(rng.integers(18_000, 18_050, len(frame)))
    return frame.with_columns(day=days, y=pl.col("y") + days - 18_000)


def score_raw_table(frame, *steps, **options):
    train, test = frame[:TRAINING_ROWS], frame[TRAINING_ROWS:]
    return run_plan(train, *steps, target="y", test=test, **options).score


def test_before_is_default_lightgbm_on_parsed_numbers_and_dates():
    frame = make_frame()
    X = frame.to_pandas().astype({"soil": "category"})
    y = X.pop("y")
    model = LGBMRegressor(verbose=-1).fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    expected = np.abs(model.predict(X[TRAINING_ROWS:]) - y[TRAINING_ROWS:]).mean()
    unit = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit(" cm")).otherwise(pl.lit(""))
    text_frame = frame.with_columns(
        depth=pl.col("depth").cast(pl.String) + unit,
        day=pl.col("day").cast(pl.Date).dt.to_string("%d %b %Y"),
    )
    score = score_raw_table(text_frame, exclude="repair.numbers")
    assert score["before"] == score["boosting"]["before"] == pytest.approx(expected, rel=2e-3)
    assert list(score["models"]) == ["boosting"]


def test_dropping_a_useful_identifier_counts_as_a_loss():
    frame = make_frame().with_columns(
        y=pl.col("y") + 100 * (pl.col("soil") == "clay").fill_null(False)
    )
    step = {"method": "delete.columns", "columns": ["soil"]}
    knowledge = {"columns": {"soil": {"role": "identifier"}}}
    assert score_raw_table(frame, step, knowledge=knowledge)["verdict"] == "hurt"


def test_row_number_of_a_sorted_file_is_not_in_the_baseline():
    frame = make_frame().sort("y").with_row_index("id")[np.random.default_rng(0).permutation(500)]
    score = score_raw_table(frame, knowledge={"columns": {"id": {"role": "identifier"}}})
    assert score["before"] == score_raw_table(frame.drop("id"))["before"]


def test_panel_is_scored_on_request():
    score = score_raw_table(make_frame(), model="panel")
    assert list(score["models"]) == ["linear", "tree", "knn", "boosting"]
    assert score["after"] == pytest.approx(np.mean([s["after"] for s in score["models"].values()]))
