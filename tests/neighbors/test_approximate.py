import re
from threading import Event

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import pulcro
from pulcro.neighbors import approximate, exact, ivf_index, search
from pulcro.neighbors.search import Points, find_neighborhoods, find_neighbors
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.parallel import Cancelled, cancel_event, limit_threads
from pulcro.runtime.progress import observe_progress


@pytest.fixture
def force_approximate(monkeypatch):
    """Make every exact search exceed its time budget."""
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_SECONDS", 0)
    monkeypatch.setattr(search, "estimate_exact_seconds", lambda *_: 1e6)
    monkeypatch.setattr(ivf_index, "_QUANTIZER_TRAINING_ROWS", 500)


def make_random_points(row_count=2000, column_count=9, category_counts=(), seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(row_count, column_count)) + 2 * rng.integers(2, size=(row_count, 1))
    codes = np.array([rng.integers(count, size=row_count) for count in category_counts], np.int64)
    return Points(numbers / 8, codes.reshape(-1, row_count).T)


def compute_all_distances(points, queries=None):
    query_points = queries or points
    squares = cdist(query_points.numbers, points.numbers, "sqeuclidean")
    for query_codes, point_codes in zip(query_points.codes.T, points.codes.T, strict=True):
        squares += (query_codes[:, None] != point_codes) | (query_codes[:, None] < 0)
    if queries is None:
        np.fill_diagonal(squares, np.inf)
    return np.sqrt(squares)


def assert_recall(points, k, queries=None):
    """Assert that the neighbor lists are valid, and the recall is as guaranteed and reported."""
    with collect_notices() as notices:
        indices, distances = find_neighbors(points, k, queries)
    true_distances = compute_all_distances(points, queries)
    assert_allclose(distances, np.take_along_axis(true_distances, indices, 1), rtol=1e-12)
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(indices)) > 0).all()
    recall = np.mean(distances <= np.partition(true_distances, k - 1)[:, [k - 1]] * (1 + 1e-12))
    (message,) = notices
    assert recall >= 0.95
    assert float(re.search(r"([\d.]+)%", message)[1]) / 100 == pytest.approx(recall, abs=0.02)
    return recall


def test_notice_reports_recall_below_one(force_approximate):
    assert assert_recall(make_random_points(), 10) < 1


@pytest.mark.parametrize(
    "width, category_counts", [(5, (2, 6)), (3, (60,)), (0, (3,) * 9), (4, (1,))]
)
def test_categorical_distances_match_exact_search(force_approximate, width, category_counts):
    assert_recall(make_random_points(1500, width, category_counts), 5)


def test_queries_with_unseen_categories_and_extreme_values(force_approximate):
    queries = make_random_points(1000, 6, (6, 2), seed=1)
    queries.codes[::7, 1] = -1
    queries.numbers[:5] = 1e30
    assert_recall(make_random_points(1500, 6, (4, 2)), 3, queries)


def test_tight_clusters_use_unquantized_index(force_approximate):
    points = make_random_points()
    points.numbers[:] += np.random.default_rng(1).normal(0, 1e3, (3, 9))[np.arange(2000) % 3]
    points.numbers[:40] *= np.geomspace(2, 1e3, 40)[:, None]
    with collect_notices():
        assert not approximate.tune_search(points, 10, None, 1e6)[0].is_quantized
    assert_recall(points, 10)


def test_returns_k_neighbors_when_probed_clusters_are_too_small():
    points = make_random_points(600, 3)
    search = approximate.ApproximateSearch(ivf_index.IvfIndex(points), None, 1, 300, False)
    search.index.get_faiss_index(False)
    assert_allclose(search.find_neighbors(200)[1], np.sort(compute_all_distances(points))[:, :200])


def test_neighborhoods_include_ties(force_approximate):
    points = Points(
        np.round(make_random_points(column_count=6).numbers * 8), np.empty((2000, 0), np.int64)
    )
    with collect_notices():
        starts, indices, distances = find_neighborhoods(points, 5)
    true_distances, query_rows = (
        compute_all_distances(points),
        np.repeat(np.arange(2000), np.diff(starts)),
    )
    assert_array_equal(distances, true_distances[query_rows, indices])
    assert len(np.unique(query_rows * 2000 + indices)) == len(indices)
    assert_array_equal(distances[starts[1:] - 1], distances[starts[:-1] + 4])
    is_within = true_distances <= np.partition(true_distances, 4)[:, [4]]
    assert is_within.sum() > 1.3 * 5 * 2000
    assert is_within[query_rows, indices].sum() > 0.95 * is_within.sum()


def test_result_is_independent_of_thread_count(force_approximate, monkeypatch):
    monkeypatch.setattr(ivf_index, "_MAX_BLOCK_ROWS", 64)
    results = []
    for thread_count in (1, 3):
        with limit_threads(thread_count), collect_notices() as notices:
            results.append((*find_neighbors(make_random_points(category_counts=(3,)), 10), notices))
    for single_threaded, multi_threaded in zip(*results, strict=True):
        assert_array_equal(single_threaded, multi_threaded)


def test_falls_back_to_exact_search_if_recall_validation_fails(force_approximate, monkeypatch):
    def fake_recalls(self, sample):
        return np.full(
            len(sample.rows), 1.0 if first_samples.setdefault(0, sample) is sample else 0.94
        )

    first_samples, points = {}, make_random_points(1200)
    monkeypatch.setattr(approximate.ApproximateSearch, "compute_recalls", fake_recalls)
    with collect_notices() as notices:
        assert_array_equal(
            find_neighbors(points, 10)[0], np.argsort(compute_all_distances(points))[:, :10]
        )
    assert first_samples
    assert not notices


def test_tuning_returns_none_if_no_search_meets_time_limit():
    assert approximate.tune_search(make_random_points(), 10, None, max_seconds=1e-3) is None


def test_time_estimate_is_lower_for_correlated_columns(monkeypatch):
    monkeypatch.setattr(exact, "_MAX_TREE_CELLS", 500_000)
    rng, no_codes = np.random.default_rng(0), np.empty((50_000, 0), np.int64)
    independent = Points(rng.normal(size=(50_000, 30)), no_codes)
    related = Points(independent.numbers[:, :2] @ rng.normal(size=(2, 30)), no_codes)
    worst_case_seconds = exact.estimate_worst_case_seconds(related, related)
    assert exact.estimate_exact_seconds(independent, 10, independent) > worst_case_seconds * 0.8
    assert exact.estimate_exact_seconds(related, 10, related) < worst_case_seconds / 20


def test_exact_distances_are_merged_across_chunks(monkeypatch):
    monkeypatch.setattr(exact, "_MAX_TREE_CELLS", 1000)
    points, queries = make_random_points(503, 10, (3,)), make_random_points(20, 10, (3,), seed=1)
    expected = np.sort(compute_all_distances(points, queries))[:, :7]
    assert_allclose(exact.compute_exact_distances(points, 7, queries), expected)


def test_search_reports_progress_and_can_be_cancelled(force_approximate):
    messages, stop = [], Event()

    def record_progress(text):
        messages.append(text)
        if text.endswith("30%"):
            stop.set()

    token = cancel_event.set(stop)
    with collect_notices(), observe_progress(record_progress), pytest.raises(Cancelled):
        find_neighbors(make_random_points(), 5)
    cancel_event.reset(token)
    assert messages[-1] == "Searching for the neighbors of 2,000 rows: 30%"


def test_report_includes_recall(force_approximate, tmp_path):
    pulcro.clean(pl.DataFrame(make_random_points(1200).numbers), plan=["outliers.lof"]).save(
        tmp_path
    )
    assert re.search(r"found \d+\.\d% of the 10 nearest", (tmp_path / "report.html").read_text())


@pytest.mark.parametrize(("seconds", "notices"), [(30, 0), (60, 1)])
def test_smote_divides_exact_search_budget_between_classes(monkeypatch, seconds, notices):
    monkeypatch.setattr(search, "estimate_worst_case_seconds", lambda *_: seconds)
    monkeypatch.setattr(search, "estimate_exact_seconds", lambda *_: seconds)
    classes = np.repeat(["a", "b", "c"], [5000, 1300, 1300])
    frame = pl.DataFrame(make_random_points(len(classes)).numbers).with_columns(y=classes)
    result = pulcro.clean(frame, "y", plan=["balance.smote"], holdout=0)
    assert sum("approximate" in text for text in result.notices) == notices
    assert result.train["y"].unique_counts().to_list() == [5000] * 3
