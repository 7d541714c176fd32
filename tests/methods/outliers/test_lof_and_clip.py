import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan, to_table
from sklearn.neighbors import LocalOutlierFactor as Reference

import pulcro
from pulcro.methods.outliers.lof import LocalOutlierFactor
from pulcro.neighbors import search

STANDARD_LOF = {"method": "outliers.lof", "k": 10, "scale": False, "distinct": False}


def compute_scores(frame, **parameters):
    return LocalOutlierFactor(columns=frame.columns, **parameters).score_rows(to_table(frame))


@pytest.mark.parametrize("k", [5, 10])
@pytest.mark.parametrize("name", ["iris", "glass", "pima", "duplicates"])
def test_lof_matches_r(shared_directory, name, k):
    frame = pl.read_csv(shared_directory / "oracles" / f"{name}.csv", infer_schema_length=None)
    frame = frame if name == "duplicates" else frame.drop(frame.columns[-1])
    frame = frame.select((pl.all() * 10).round()) if name == "iris" else frame
    expected = pl.read_csv(
        shared_directory / "oracles" / f"r_lof_dbscan_{name}.csv", infer_schema=False
    )
    actual = compute_scores(frame, k=k, scale=False, distinct=False)
    np.testing.assert_allclose(actual, expected[f"lof_k{k}"].cast(pl.Float64), rtol=1e-9)

    fences = pl.read_csv(shared_directory / "oracles" / "r_lof_fences.csv").filter(
        dataset=name, k=k
    )
    [step] = run_plan(frame, STANDARD_LOF | {"k": k}).summary["steps"]
    assert list(step["measures"].values()) == pytest.approx(fences.select("lower", "upper").row(0))
    assert step["changes"]["drop_row"] == fences["n_below"][0] + fences["n_above"][0]


def test_the_occupancy_study_is_reproduced(shared_directory):
    table = shared_directory / "data" / "tables" / "occupancy_train.csv"
    result = run_plan(table, STANDARD_LOF, target="Occupancy")
    fences = result.summary["steps"][0]["measures"]
    assert [round(fence, 3) for fence in fences.values()] == [0.809, 1.297]
    assert sorted(result.train["Occupancy"].value_counts()["count"]) == [1600, 5671]
    expected = pl.read_csv(shared_directory / "oracles" / "r_lof_occupancy_outliers.csv")
    assert result.changes["row"].to_list() == expected["row"].to_list()
    actual = result.findings.filter(kind="outlier").sort("row")
    assert len(actual) == 872
    np.testing.assert_allclose(actual["score"], expected["lof_k10"], rtol=1e-9)


def test_lof_uses_range_scaling_and_unit_category_distance():
    frame = make_mixed_frame().select("width", "depth", "soil")
    numbers = frame.select("width", "depth").to_numpy()
    one_hot = frame["soil"].to_dummies().to_numpy() / np.sqrt(2)
    reference = Reference(10).fit(np.hstack([numbers / np.ptp(numbers, axis=0), one_hot]))
    np.testing.assert_allclose(
        compute_scores(frame), -reference.negative_outlier_factor_, rtol=1e-6
    )


def test_default_scores_are_finite_with_duplicates():
    frame = make_mixed_frame().select("width", "depth")
    frame = pl.concat([frame, *[frame.head(1)] * 30])
    assert np.isinf(compute_scores(frame, distinct=False)).any()
    assert np.isfinite(compute_scores(frame)).all()


def test_clip_uses_the_training_fences_on_new_rows():
    result = run_plan(pl.DataFrame({"a": [1.5, 2.0, 3.0, 4.0, 500.0]}), "outliers.clip")
    assert result.train["a"].to_list() == [1.5, 2, 3, 4, 10]
    assert result.cleaned["a"][4] == 500
    new_rows = pl.DataFrame({"a": [-1e9, 7.0, None]})
    assert result.recipe.apply(new_rows)["a"].to_list() == [-4, 7, None]


def test_clip_preserves_mostly_zero_column():
    frame = pl.DataFrame({"a": [0] * 50 + [10, 20, 30, 40, 10**6]})
    assert run_plan(frame, "outliers.clip").train["a"].tail(5).to_list() == [10, 20, 30, 40, 100]


@pytest.mark.parametrize(("holdout", "expected_row_counts"), [(0, [100]), (0.2, [80, 100])])
def test_findings_reuse_the_scores_of_a_plan_only_for_the_same_rows(
    monkeypatch, holdout, expected_row_counts
):
    row_counts, find_neighborhoods = [], search.find_neighborhoods

    def record_search(points, k):
        row_counts.append(len(points))
        return find_neighborhoods(points, k)

    monkeypatch.setattr(search, "find_neighborhoods", record_search)
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(100, 3)))
    result = pulcro.clean(
        frame.with_columns(y=np.arange(100) % 2), "y", plan=["outliers.lof"], holdout=holdout
    )
    assert row_counts == expected_row_counts
    scaled = (frame.to_numpy() - frame.min().to_numpy()) / np.ptp(frame.to_numpy(), axis=0)
    expected_scores = -Reference(10).fit(scaled).negative_outlier_factor_
    findings = result.findings.filter(kind="outlier")
    assert len(findings)
    np.testing.assert_allclose(findings["score"], expected_scores[findings["row"]], atol=0.01)
