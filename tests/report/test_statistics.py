"""The report's statistics, compared with NumPy, SciPy, pandas and scikit-learn."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import LocalOutlierFactor

import pulcro
from pulcro.diagnosis import profile
from pulcro.diagnosis.chart_data import outliers
from pulcro.diagnosis.chart_data.target import compute_relevance
from pulcro.methods.outliers import lof
from pulcro.report import narrative
from pulcro.report.geometry import AxisScale


def profile_column(values):
    table = to_table(pl.DataFrame({"x": values}))
    return profile.profile_columns(table, table, {"x": 0})[0]


def get_check(summary, kind):
    return next(item for item in summary["checks"] if item["kind"] == kind)


def test_column_statistics_match_pandas():
    values = pd.Series(np.random.default_rng(0).lognormal(3, 1, 500))
    actual = profile_column([*values, None])
    names = ("mean", "median", "deviation", "skewness", "kurtosis", "minimum", "maximum")
    assert [actual[name] for name in names] == pytest.approx(
        values.agg(["mean", "median", "std", "skew", "kurt", "min", "max"]).tolist()
    )
    assert actual["quartiles"] == pytest.approx(values.quantile([0.25, 0.75]).tolist())
    histogram = actual["histogram"]
    assert (
        histogram["counts"]
        == np.histogram(values, 20, (histogram["from"], histogram["to"]))[0].tolist()
    )
    assert histogram["above"] == (values > values.quantile(0.75) + 3 * stats.iqr(values)).sum() > 0


def test_integer_bins_have_equal_width():
    assert set(profile_column(list(range(17, 80)) * 2)["histogram"]["counts"][:-1]) == {8}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30))
def test_histogram_counts_each_value_once_and_ticks_are_in_range(values):
    actual = profile_column([0.5, *values])
    histogram = actual["histogram"]
    assert sum(histogram["counts"]) + histogram["below"] + histogram["above"] == len(values) + 1
    assert np.isfinite([actual["mean"], actual["median"], *actual["quartiles"]]).all()
    assert all(
        0 <= position <= 100
        for position, _ in AxisScale(histogram["from"], histogram["to"]).compute_ticks()
    )


def test_outlier_counts_are_exact_when_sampling(monkeypatch):
    monkeypatch.setattr(profile, "SAMPLE_SIZE", 100)
    actual = profile_column([*np.random.default_rng(0).random(5000), 1e6])
    histogram = actual["histogram"]
    assert (actual["maximum"], histogram["below"], histogram["above"]) == (1e6, 0, 1)
    assert sum(histogram["counts"]) == 100


def test_profile_separates_raw_observed_and_imputed_values():
    ages = [*map(str, range(20, 60)), "?", "?", "", "70 kg"]
    frame = pl.DataFrame({"age": ages, "side": [*"aab" * 14, None, None]}).sample(
        44, shuffle=True, seed=0
    )
    summary = run_plan(frame, "repair.markers", "impute.median", "impute.mode").summary
    before, after = summary["columns"][0]["as_read"], summary["cleaned"]["age"]
    assert (before["missing"] + before["unread"], before["median"]) == (4, 39.5)
    assert after["filled"] == sum(after["fills"]["counts"]) == after["values"] - 40 >= 3
    assert after["fills"]["observed_median"] == 39.5
    assert summary["cleaned"]["side"]["fills"] == {"values": 2, "counts": [2, 0]}


def test_missing_patterns_match_pandas():
    frame = make_mixed_frame(missing_fraction=0.1)
    actual = run_plan(frame).summary["gaps"]
    sizes = frame.to_pandas()[actual["columns"]].isna().value_counts()
    assert [item["rows"] for item in actual["patterns"]] == sizes.head(8).tolist()
    assert all(sizes[tuple(item["missing"])] == item["rows"] for item in actual["patterns"])
    assert (actual["complete_rows"], actual["other_rows"]) == (
        len(frame.drop_nulls()),
        sizes[8:].sum(),
    )


def test_outlier_scores_and_components_match_scikit_learn():
    frame = make_mixed_frame().select("width", "height", "depth")
    actual = run_plan(frame, {"method": "outliers.lof", "scale": False}).summary["outliers"]
    scores = -LocalOutlierFactor(10).fit(frame.to_numpy()).negative_outlier_factor_
    distribution, projection = actual["scores"], actual["components"]
    fence = np.quantile(scores, 0.75) + 1.5 * stats.iqr(scores)
    assert distribution["upper_fence"] == pytest.approx(fence, rel=1e-5)
    expected = np.histogram(scores, 40, (distribution["from"] - 1e-6, distribution["to"] + 1e-6))[0]
    assert distribution["counts"] == expected.tolist()
    assert projection["flagged"] == np.flatnonzero(scores > fence).tolist()
    assert (
        sum(distribution["flagged"]) + distribution["above"]
        == actual["flagged"]
        == len(projection["flagged"])
    )
    pca = PCA(2)
    coordinates = pca.fit_transform(stats.zscore(frame.to_numpy()))
    assert np.abs([projection["x"], projection["y"]]) == pytest.approx(
        np.abs(coordinates.T), abs=1e-3
    )
    assert projection["explained"] == pytest.approx(pca.explained_variance_ratio_, abs=1e-4)


def test_sampled_projection_includes_outliers(monkeypatch):
    monkeypatch.setattr(outliers, "MAX_POINTS", 20)
    flagged = np.arange(240) % 80 == 7
    actual = outliers.project_rows(
        to_table(make_mixed_frame()), ["width", "depth"], flagged, np.ones(3)
    )
    assert len(actual["flagged"]) == 3 and len(actual["x"]) <= 23


def test_charts_do_not_trigger_outlier_scoring(monkeypatch):
    calls, factors = [], lof.compute_lof
    monkeypatch.setattr(lof, "compute_lof", lambda *a: calls.append(1) or factors(*a))
    assert run_plan(make_mixed_frame(), "impute.median").summary["outliers"] is None
    assert not calls
    assert pulcro.diagnose(make_mixed_frame()).summary["outliers"]["scores"]
    assert not calls


def test_relevance_is_bias_corrected_mutual_information():
    frame = make_mixed_frame(1000).with_columns(
        rare=(pl.col("depth") > 6.6).cast(int), copy=pl.col("y")
    )
    fractions, y = compute_relevance(to_table(frame, "y"))["shares"], frame["y"].to_numpy()
    groups = {name: frame[name].to_numpy() for name in ("soil", "rare")}
    groups["width"] = pd.qcut(frame["width"].to_numpy(), 10).codes
    for name, values in groups.items():
        mutual_information = mutual_info_score(values, y) - (len(set(values)) - 1) / 2000
        assert fractions[name] == pytest.approx(
            mutual_information / mutual_info_score(y, y), abs=0.004
        )
    assert fractions["copy"] > 0.99 and fractions["side"] < 0.005 < fractions["rare"]


def test_class_counts_and_stage_shapes_match_training_set():
    steps = ("impute.median", "impute.mode", "outliers.lof", "balance.smote", "features.info_gain")
    result = run_plan(make_mixed_frame(missing_fraction=0.05), *steps, target="y", holdout=0.2)
    sizes = result.summary["split"]["classes"]
    assert sizes["after"] == dict(result.train["y"].value_counts().rows())
    test_counts = dict(result.test["y"].value_counts().rows())
    assert sizes["before"] == {k: n - test_counts[k] for k, n in result.summary["classes"].items()}
    stages = list(narrative.group_stages(result.summary))
    assert [stage.input_shape for stage in stages] == [
        (240 - len(result.test), 7),
        *(stage.output_shape for stage in stages[:-1]),
    ]
    assert stages[-1].output_shape == result.train.shape


def test_example_rows_are_indexed_within_their_source_file(tmp_path):
    frame = make_mixed_frame()
    frame[100, "soil"] = frame[200, "soil"] = " Clay"
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    frame[:150].write_csv(paths[0])
    frame[150:].write_csv(paths[1])
    excerpt = get_check(run_plan(paths).summary, "variant")["excerpt"]
    assert [(row["row"], row["source"][-5:]) for row in excerpt["rows"]] == [
        (100, "a.csv"),
        (50, "b.csv"),
    ]
    last_row = excerpt["rows"][1]
    cells = dict(zip(excerpt["columns"], last_row["cells"], strict=True))
    assert (cells["soil"], float(cells["width"])) == (" Clay", frame[200, "width"])
    assert (last_row["marked"].index(True), last_row["suggestion"]) == (
        excerpt["columns"].index("soil"),
        "clay",
    )


def test_summary_is_independent_of_thread_count():
    frame = make_mixed_frame(2000, missing_fraction=0.05)
    steps = ("impute.median", "impute.mode", "outliers.lof")
    serial, parallel = (
        json.dumps(run_plan(frame, *steps, target="y", jobs=n).summary) for n in (1, 2)
    )
    assert serial == parallel
