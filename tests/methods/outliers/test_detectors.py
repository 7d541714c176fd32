"""Tests of the threshold outlier detectors against oracles and reference implementations."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import make_mixed_frame, run_plan, to_table
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, OPTICS
from sklearn.ensemble import IsolationForest

from pulcro.core.columns import MIXED
from pulcro.methods import get_method
from pulcro.methods.outliers.fences import compute_tukey_fences

DISTANCE_DETECTORS = ["dbscan", "optics", "abod", "sod"]
ALL_DETECTORS = [*DISTANCE_DETECTORS, "grid_subspace", "isolation_forest"]


def make_step_and_table(frame, key, **parameters):
    table = to_table(frame)
    return get_method(f"outliers.{key}")(
        columns=table.get_feature_names(MIXED), **parameters
    ), table


def compute_scores(frame, key, **parameters):
    step, table = make_step_and_table(frame, key, **parameters)
    return step.score_rows(table)


def get_dropped_rows(frame, key, **parameters):
    step, table = make_step_and_table(frame, key, **parameters)
    return step.propose_edits(table).drop.rows


def read_oracle(shared_directory, name):
    return pl.read_csv(shared_directory / "oracles" / f"{name}.csv", infer_schema_length=None)


def embed_columns(frame):
    """Return coordinates for each column, whose Euclidean distances equal HEOM distances."""
    return [
        ((column - column.min()) / (column.max() - column.min())).to_numpy()[:, None]
        if column.dtype.is_numeric()
        else column.to_dummies().to_numpy() / np.sqrt(2)
        for column in frame
    ]


def sort_by_distance(matrix):
    return np.argsort(cdist(matrix, matrix), axis=1, kind="stable")


@pytest.mark.parametrize(
    ("name", "eps"), [("iris", 4.5), ("glass", 1), ("pima", 30), ("duplicates", 8)]
)
def test_dbscan_matches_r(shared_directory, name, eps):
    frame = read_oracle(shared_directory, name)
    frame = frame if name == "duplicates" else frame[:, :-1]
    frame = frame.select((pl.all() * 10).round()) if name == "iris" else frame
    expected = np.flatnonzero(read_oracle(shared_directory, f"r_lof_dbscan_{name}")["dbscan_noise"])
    assert_array_equal(get_dropped_rows(frame, "dbscan", threshold=eps, scale=False), expected)


@given(seed=st.integers(0, 99), eps=st.sampled_from([1, 1.5, 2]), min_points=st.integers(2, 7))
def test_dbscan_matches_scikit_learn_on_ties_and_duplicates(seed, eps, min_points):
    points = np.random.default_rng(seed).integers(10, size=(50, 2))
    noise = DBSCAN(eps, min_samples=min_points).fit_predict(points) < 0
    actual = get_dropped_rows(
        pl.DataFrame(points), "dbscan", threshold=eps, min_points=min_points, scale=False
    )
    assert_array_equal(actual, np.flatnonzero(noise))


@pytest.mark.parametrize("rows", [7, 64, 200])
def test_optics_matches_scikit_learn(rows, monkeypatch):
    from pulcro.kernels import optics

    monkeypatch.setattr(optics, "_OPERATIONS_PER_CALL", 50_000)
    rng = np.random.default_rng(rows)
    numbers, codes = rng.integers(12, size=(rows, 2)) * 1.0, rng.integers(3, size=(rows, 1))
    distances = np.sqrt(cdist(numbers, numbers, "sqeuclidean") + (codes != codes.T))
    model = OPTICS(metric="precomputed", cluster_method="dbscan", eps=1.6).fit(distances)
    core_distances = np.sort(distances, axis=1)[:, 4].copy()
    assert_allclose(
        optics.compute_reachabilities(numbers, codes, core_distances), model.reachability_
    )
    frame = pl.DataFrame(numbers).with_columns(kind=np.array(list("abc"))[codes[:, 0]])
    actual = get_dropped_rows(frame, "optics", threshold=1.6, scale=False)
    assert_array_equal(actual, np.flatnonzero(model.labels_ < 0))


def test_abod_and_sod_match_elki(shared_directory):
    frame, expected = (
        read_oracle(shared_directory, "pima")[:200, :-1],
        read_oracle(shared_directory, "elki_pima200"),
    )
    assert_allclose(
        10 ** -compute_scores(frame, "abod", scale=False), expected["fast_abod"], rtol=1e-6
    )
    untied = expected["sod_untied"].to_numpy() == 1
    assert_allclose(
        compute_scores(frame, "sod", scale=False)[untied], expected["sod"].filter(untied), 1e-9
    )


def test_abod_matches_reference_on_mixed_columns():
    frame = make_mixed_frame(50).drop("y")
    matrix, expected = np.hstack(embed_columns(frame)), []
    for row, neighbor_indices in zip(matrix, sort_by_distance(matrix)[:, 1:11], strict=True):
        pairs = list(combinations(matrix[neighbor_indices] - row, 2))
        values = [a @ b / (a @ a * (b @ b)) for a, b in pairs]
        weights = [1 / np.sqrt(a @ a * (b @ b)) for a, b in pairs]
        expected.append(np.cov(values, aweights=weights, ddof=0))
    assert_allclose(10 ** -compute_scores(frame, "abod"), expected, rtol=1e-9)


def test_abod_scores_row_with_orthogonal_neighbors_lowest():
    assert (
        np.argmin(compute_scores(pl.DataFrame(np.r_[np.zeros((1, 12)), np.eye(12)]), "abod")) == 0
    )


def test_sod_matches_reference_on_mixed_columns():
    frame = make_mixed_frame(80).drop("y")
    blocks, expected = embed_columns(frame), []
    neighbor_sets = [
        set(nearest_rows) for nearest_rows in sort_by_distance(np.hstack(blocks))[:, :20]
    ]
    for row, row_neighbors in enumerate(neighbor_sets):
        neighbor_indices = sorted(
            set(range(80)) - {row}, key=lambda o: (-len(row_neighbors & neighbor_sets[o]), o)
        )[:10]
        variances = np.array([block[neighbor_indices].var(axis=0).sum() for block in blocks])
        offsets = np.array(
            [((b[row] - b[neighbor_indices].mean(axis=0)) ** 2).sum() for b in blocks]
        )
        is_relevant = variances < 0.8 * variances.mean()
        expected.append(np.sqrt(offsets[is_relevant].sum()) / max(is_relevant.sum(), 1))
    assert_allclose(compute_scores(frame, "sod"), expected, atol=1e-12)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_grid_score_is_sparsity_coefficient(dimensions):
    points = np.random.default_rng(0).normal(size=(200, 4)).cumsum(axis=1)
    bins, fraction, expected = points.argsort(axis=0).argsort(axis=0) // 50, 4**-dimensions, 0
    for columns in combinations(range(4), dimensions):
        counts = (bins[:, None, columns] == bins[:, columns]).all(axis=2).sum(axis=1)
        sparsity = (counts - 200 * fraction) / np.sqrt(200 * fraction * (1 - fraction))
        expected = np.maximum(expected, -sparsity)
    actual = compute_scores(pl.DataFrame(points), "grid_subspace", dimensions=dimensions, filled=1)
    assert_allclose(actual, expected, atol=1e-12)


def test_grid_flags_rare_pair_but_not_missing_values_or_ties():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"sex": rng.choice(["man", "woman"], 2000), "kids": rng.poisson(0.3, 2000)}
    )
    ward = np.where(
        (frame["sex"].to_numpy() == "woman") & (rng.random(2000) < 0.4), "maternity", "general"
    )
    frame = frame.with_columns(ward=pl.Series(ward).set(pl.Series(rng.random(2000) < 0.3), None))
    frame[7, "sex"], frame[7, "ward"], frame[9, "sex"] = "man", "maternity", None
    changes = run_plan(frame, "outliers.grid_subspace").changes
    assert changes["row"].to_list() == [7]
    assert '"sex" and "ward"' in changes["reason"][0]


def test_isolation_forest_matches_scikit_learn():
    points = np.random.default_rng(0).lognormal(size=(600, 4))
    expected = -IsolationForest(n_estimators=200, random_state=0).fit(points).score_samples(points)
    errors = np.abs(compute_scores(pl.DataFrame(points), "isolation_forest", trees=2000) - expected)
    assert errors.mean() < 0.006
    assert errors.max() < 0.03


def test_isolation_forest_flags_rare_category_not_missing_value():
    frame = make_mixed_frame(200).select("width", "soil")
    frame[0, "soil"], frame[1, "width"], frame[1, "soil"] = "peat", None, None
    actual = compute_scores(frame, "isolation_forest")
    assert actual.argmax() == 0
    assert actual[1] < np.median(actual)


def test_sod_finds_outliers_in_low_variance_column():
    rng = np.random.default_rng(0)
    points = np.c_[rng.random((600, 3)), np.arange(600) % 2 + rng.normal(0, 0.01, 600)]
    points[:3, -1] = 0.3, 0.5, 0.7
    frame = pl.DataFrame(points).with_columns(kind=rng.choice(["a", "b"], 600))
    assert {0, 1, 2} <= set(get_dropped_rows(frame, "sod"))


# SOD ignores columns in which similar rows vary, as they do along a trend.
@pytest.mark.parametrize("key", sorted(set(ALL_DETECTORS) - {"sod"}))
def test_injected_outliers_are_found_in_mixed_columns(key):
    frame = make_mixed_frame(1000).drop("y")
    for row, sign in enumerate([1, -1, 1]):
        frame[row, "width"], frame[row, "height"] = 50 + 70 * sign, 100 - 150 * sign
        frame[row, "depth"] = 5 + 7 * (row - 1)
    actual = get_dropped_rows(frame, key)
    assert {0, 1, 2} <= set(actual)
    assert len(actual) < 50


@pytest.mark.parametrize("name", ["pima", "german_credit", "website_phishing", "spect"])
def test_defaults_drop_few_rows_of_clean_table(shared_directory, name):
    frame = pl.read_csv(
        shared_directory / "data" / "tables" / f"{name}.csv", infer_schema_length=None
    )
    drop_fractions = [
        len(get_dropped_rows(frame[:, :-1], key)) / len(frame) for key in ALL_DETECTORS
    ]
    assert max(drop_fractions) <= 0.05
    assert np.mean(drop_fractions) <= 0.03


@pytest.mark.parametrize("key", ALL_DETECTORS)
def test_explicit_threshold_overrides_drop_cap(key):
    frame = make_mixed_frame(400).drop("y")
    actual = compute_scores(frame, key)
    threshold = float(np.quantile(actual, 0.3))
    result = run_plan(frame, {"method": f"outliers.{key}", "threshold": threshold, "most": 0.001})
    assert result.changes["row"].to_list() == np.flatnonzero(actual > threshold).tolist()
    assert len(result.changes) > 1
    metrics = result.summary["steps"][0]["measures"]
    assert metrics == pytest.approx({"lower_fence": actual.min(), "upper_fence": threshold})


@pytest.mark.parametrize("key", DISTANCE_DETECTORS)
def test_duplicate_cluster_is_not_flagged(key):
    frame = pl.concat(
        [
            make_mixed_frame(800).drop("y"),
            *[make_mixed_frame(1).drop("y").with_columns(depth=30.0)] * 25,
        ]
    )
    assert get_dropped_rows(frame, key).max(initial=0) < 800


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("key", DISTANCE_DETECTORS)
def test_unscaled_extremes_leave_the_fences_finite(key, size):
    points = np.random.default_rng(0).normal(size=(60, 3)) * size
    step, table = make_step_and_table(pl.DataFrame(points), key, scale=False)
    assert np.isfinite(list(step.propose_edits(table).metrics.values())).all()


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=12))
def test_fence_quartiles_match_numpy(values):
    assert compute_tukey_fences(np.array(values), 0) == tuple(np.quantile(values, [0.25, 0.75]))
