import json
from base64 import b64decode, b64encode

import numpy as np
import polars as pl
import pytest
import samples
from methods.impute.test_linear import (
    compute_imputation_error,
    fit_step,
    make_mixed_table,
    make_table,
    mask_cells,
)
from pydantic import TypeAdapter
from sklearn.tree import DecisionTreeRegressor

from pulcro.core.columns import Role
from pulcro.kernels.boosting import add_leaf_values, fit_trees
from pulcro.methods.impute.best import BestImputer, BestImputerState
from pulcro.methods.impute.linear import LinearImputer
from pulcro.recipe.audit import AuditedState

STATE_ADAPTER = TypeAdapter(BestImputerState)


@pytest.fixture(scope="module")
def fitted_step():
    return fit_step(BestImputer(), mask_cells(make_mixed_table(600), 0.1))


def test_decision_stump_matches_scikit_learn():
    rng = np.random.default_rng(0)
    bins = rng.integers(64, size=(5000, 1), dtype=np.uint8)
    targets = (bins[:, 0] > 40) + rng.normal(size=5000) / 5
    split_features, thresholds, leaves = fit_trees(bins, targets, 1, 1, 1.0, rng)
    sums = np.zeros(5000)
    add_leaf_values(bins, split_features, thresholds, leaves.astype(np.float32), sums)
    expected = DecisionTreeRegressor(max_depth=1).fit(bins, targets).predict(bins)
    np.testing.assert_allclose(sums, expected, atol=0.005)


def test_imputer_is_selected_per_column():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 2000))
    complete = make_table(x=x, y=y, line=x - 2 * y, curve=x * y, noise=noise)
    incomplete = mask_cells(complete, 0.15, ["line", "curve", "noise"])
    assert compute_imputation_error(BestImputer(), complete, incomplete, "line") < 0.02
    assert (
        compute_imputation_error(BestImputer(), complete, incomplete, "curve")
        < 0.4
        < 0.8
        < compute_imputation_error(LinearImputer(), complete, incomplete, "curve")
    )
    assert compute_imputation_error(
        BestImputer(), complete, incomplete, "noise"
    ) < 1.02 * compute_imputation_error(LinearImputer(), complete, incomplete, "noise")
    assert compute_imputation_error(BestImputer(effort=0), complete, incomplete, "curve") > 0.8


def test_categories_are_predicted():
    x, y = np.random.default_rng(0).normal(size=(2, 1500))
    complete = make_table(
        x=x, y=y, ring=np.array(["in", "on", "out"])[np.digitize(x * x, [0.2, 1])]
    )
    incomplete = mask_cells(complete, 0.2, ["ring"])
    is_correct = (
        fit_step(BestImputer(), incomplete).transform(incomplete)["ring"] == complete["ring"]
    )
    assert is_correct.filter(incomplete["ring"].is_null()).mean() > 0.93


def test_a_column_that_another_determines_is_looked_up():
    rng = np.random.default_rng(0)
    towns = rng.integers(200, size=4000)
    complete = make_table(
        town=[f"town {town}" for town in towns],
        county=[f"county {town // 2}" for town in towns],
        height=rng.normal(size=200)[towns],
    )
    run = AuditedState.from_table(mask_cells(complete, 0.1, ["county", "height"])).run_step(
        BestImputer()
    )
    assert run.train.to_frame().equals(complete.to_frame())
    assert run.log["reason"].str.contains('from "town"').all()


def test_reported_error_matches_actual_error():
    complete = make_mixed_table(4000)
    incomplete = mask_cells(complete, 0.3)
    run = AuditedState.from_table(incomplete).run_step(BestImputer())
    reported = run.fitted_steps[0].step.get_metrics(run.fitted_steps[0].state)
    assert set(reported) == set(complete.columns)
    for name in ["y", "curve", "noise0"]:
        y_true, y_pred = (
            rows[name].filter(incomplete[name].is_null()) for rows in (complete, run.train)
        )
        actual_error = ((y_pred - y_true) ** 2).sum() / (
            (incomplete[name].median() - y_true) ** 2
        ).sum()
        assert reported[name] == pytest.approx(actual_error**0.5, abs=0.06)
        reason = run.log.filter(column=name)["reason"][0]
        assert f"{reported[name]:.0%} of the median's" in reason


def test_relative_error_is_one_on_noise():
    cells = np.random.default_rng(0).normal(size=(40, 300))
    fitted_step = fit_step(
        BestImputer(),
        mask_cells(make_table(**{f"c{n}": column for n, column in enumerate(cells)}), 0.3),
    )
    assert 0.99 < np.mean(list(fitted_step.step.get_metrics(fitted_step.state).values())) < 1.03


def test_the_target_is_never_read():
    incomplete = mask_cells(make_mixed_table(300), 0.1)
    labeled = incomplete.with_values({"label": make_mixed_table(300)["x"]}).with_column(
        "label", role=Role.TARGET
    )
    assert fit_step(BestImputer(), labeled).state == fit_step(BestImputer(), incomplete).state


def test_state_omits_rare_categories_and_has_bounded_size():
    def serialize_state(row_count):
        rows = make_mixed_table(row_count).select(["x", "curve", "band"])
        names = pl.Series([f"person {row // 2}" for row in range(row_count)])
        return STATE_ADAPTER.dump_json(
            fit_step(BestImputer(), mask_cells(rows.with_values({"who": names}), 0.1)).state,
            by_alias=True,
        )

    small, large = serialize_state(5000), serialize_state(50_000)
    assert len(large) < 1.5 * len(small)
    assert b"person" not in small


def test_indicators_mark_missing_values_without_duplicates():
    x = np.random.default_rng(0).normal(size=200)
    early, late, middle = np.arange(200) < 30, np.arange(200) > 150, np.arange(200) % 4 == 0
    train = make_table(
        a=np.where(early, np.nan, x),
        duplicate=np.where(early, np.nan, -x),
        explained=np.where(late, np.nan, x),
        is_measured=np.where(late, "no", "yes"),
        rare=np.r_[np.nan, x[1:]],
        b=np.where(middle, np.nan, x),
        b_missing=x,
    )
    fitted_step = fit_step(BestImputer(indicators=True), train)
    imputed = fitted_step.transform(train)
    assert list(imputed.columns) == [*train.columns, "a_missing", "b_missing_"]
    assert imputed["a_missing"].to_list() == early.astype(int).tolist()
    assert fitted_step.transform(train.take(np.array([41])))["b_missing_"].to_list() == [0]
    assert list(fit_step(BestImputer(), train).transform(train).columns) == list(train.columns)


def make_bytes_mutator(mutate):
    return lambda text: b64encode(mutate(b64decode(text))).decode()


@pytest.mark.parametrize(
    ("part", "field", "corrupt"),
    [
        ("blend", "slots", make_bytes_mutator(lambda raw: b"\xff" * len(raw))),
        ("blend", "cuts", make_bytes_mutator(lambda raw: raw[: len(raw) // 2])),
        ("blend", "leaves", make_bytes_mutator(lambda raw: b"\xff" * len(raw))),
        ("blend", "leaves", lambda text: "?"),
        ("blend", "depth", lambda depth: 60),
        ("blend", "depth", lambda depth: -1),
        ("blend", "linear", lambda weight: float("nan")),
        ("imputer", "blends", lambda blends: blends * 2),
        ("group", "bins", lambda bins: None),
        ("group", "codings", lambda encodings: dict(list(encodings.items())[1:])),
        ("bins", "edges", make_bytes_mutator(lambda raw: raw[126:])),
        ("regressions", "means", lambda means: means[1:]),
        ("regressions", "precision", make_bytes_mutator(lambda raw: raw[:8])),
        ("regressions", "precision", make_bytes_mutator(lambda raw: bytes(len(raw)))),
        ("scale", "spread", lambda std: 0),
    ],
)
def test_corrupted_state_is_rejected(fitted_step, part, field, corrupt):
    saved = json.loads(STATE_ADAPTER.dump_json(fitted_step.state, by_alias=True))
    group = saved["groups"][0]
    imputer = group["winners"]["curve"]
    parts = {"group": group, "imputer": imputer, "blend": imputer["blends"][0]}
    container = {**group, **parts, "scale": group["codings"]["x"]}[part]
    container[field] = corrupt(container[field])
    with pytest.raises(ValueError, match="validation error"):
        STATE_ADAPTER.validate_python(saved)


def test_singular_model_imputes_within_range(fitted_step):
    saved = json.loads(STATE_ADAPTER.dump_json(fitted_step.state, by_alias=True))
    regressions = saved["groups"][0]["regressions"]
    singular = make_bytes_mutator(lambda raw: np.ones(len(raw) // 8).tobytes())
    regressions["precision"] = singular(regressions["precision"])
    complete = make_mixed_table(600)
    imputed = fitted_step.step.transform(
        STATE_ADAPTER.validate_python(saved), mask_cells(complete, 0.5)
    )
    assert not imputed.count_missing(imputed.columns).any()
    assert imputed["curve"].is_between(complete["curve"].min(), complete["curve"].max()).all()


def test_oversampled_rows_do_not_leak_masked_cells():
    frame = samples.make_mixed_frame(missing_fraction=0.1)
    without_oversampling = samples.run_plan(frame, "impute.best", target="y")
    with_oversampling = samples.run_plan(frame, "balance.random_over", "impute.best", target="y")
    assert len(with_oversampling.train) > len(frame)
    assert (
        with_oversampling.summary["steps"][1]["measures"]
        == without_oversampling.summary["steps"][0]["measures"]
        != {}
    )
