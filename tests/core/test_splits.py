from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table

from pulcro.core import splits
from pulcro.core.columns import Role


def split_frame(frame, **options):
    result = run_plan(frame, target="y", **{"holdout": 0.2} | options)
    return result.train, result.test, result


@pytest.mark.parametrize("seed", range(3))
def test_holdout_is_stratified_by_class(seed):
    frame = make_mixed_frame(500)
    _, test, _ = split_frame(frame, seed=seed)
    for name, size in frame["y"].value_counts().rows():
        assert abs((test["y"] == name).sum() - size / 5) <= 1


def test_holdout_is_stratified_by_target_quantile():
    frame = make_mixed_frame(500, regression=True)
    _, test, _ = split_frame(frame)
    counts = np.histogram(test["y"], np.quantile(frame["y"], np.linspace(0, 1, 11)))[0]
    assert all(abs(counts - 10) <= 1)


def test_duplicates_stay_in_one_split_despite_identifier_label_and_case():
    variants = (
        make_mixed_frame()
        .head(40)
        .with_columns(pl.col("soil").str.to_uppercase(), pl.col("y").reverse())
    )
    train, test, _ = split_frame(pl.concat([make_mixed_frame(), variants]).with_row_index("id"))
    assert not set(train.select("width", "depth").rows()) & set(
        test.select("width", "depth").rows()
    )


def test_groups_stay_in_one_split():
    train, test, _ = split_frame(
        make_mixed_frame().with_columns(farm=np.arange(240) % 30), group="farm"
    )
    assert not set(train["farm"]) & set(test["farm"])
    assert 32 <= len(test) <= 64


def test_temporal_holdout_takes_latest_rows_without_splitting_timestamps():
    days = np.datetime64("2024-01-01") + np.random.default_rng(0).integers(50, size=240)
    train, test, _ = split_frame(make_mixed_frame().with_columns(day=days), time="day")
    assert train["day"].max() < test["day"].min()
    assert 40 <= len(test) <= 56


def test_repeated_entities_are_detected_as_groups():
    frame = make_mixed_frame(400).with_columns(
        patient_id=pl.format("P{}", pl.int_range(400) // 8 + 1000)
    )
    frame = frame.with_columns(
        depth=(pl.col("depth").first() + pl.col("depth") / 50).over("patient_id")
    )
    train, test, result = split_frame(frame)
    assert not set(train["patient_id"]) & set(test["patient_id"])
    assert any('"patient_id"' in notice and "--group none" in notice for notice in result.notices)
    train, test, _ = split_frame(frame, group="none")
    assert set(train["patient_id"]) & set(test["patient_id"])


def test_singleton_class_stays_in_training_with_notice():
    frame = make_mixed_frame().with_columns(y=make_mixed_frame()["y"].scatter(7, "lone"))
    for seed in range(6):
        train, _, result = split_frame(frame, holdout=0.6, seed=seed)
        assert "lone" in train["y"]
        assert any('"lone"' in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (make_mixed_frame(30), "too few"),
        (make_mixed_frame().select(pl.lit(1.5).alias("a"), "y"), "cannot be split"),
    ],
)
def test_unsplittable_table_is_cleaned_without_score(frame, cause):
    train, test, result = split_frame(frame)
    assert (len(train), test, result.score) == (len(frame), None, None)
    assert any(cause in notice for notice in result.notices)


@given(st.lists(st.tuples(*[st.integers(0, n) for n in (15, 8, 2)]), min_size=2), st.integers(0, 9))
def test_folds_never_split_groups_or_duplicates(rows, seed):
    table = to_table(pl.DataFrame(rows, ["a", "farm", "y"], orient="row"), "y")
    table = table.with_column("farm", role=Role.GROUP)
    fold = splits.assign_folds(
        replace(table, split_constraints=splits.find_split_constraints(table)),
        4,
        np.random.default_rng(seed),
    )
    for name in ("a", "farm"):
        assert len(set(zip(table[name], fold, strict=True))) == table[name].n_unique()


def test_temporal_folds_test_on_later_rows():
    table = to_table(make_mixed_frame().with_columns(day=np.arange(240)[::-1] // 3), "y")
    table = table.with_column("day", role=Role.TIME)
    table = replace(table, split_constraints=splits.find_split_constraints(table))
    pairs = splits.make_cv_splits(table, 4, np.random.default_rng(0))
    assert len(pairs) == 4
    assert all(train["day"].max() < test["day"].min() for train, test in pairs)
