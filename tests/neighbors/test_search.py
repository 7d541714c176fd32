import os
import subprocess
import sys
import threading
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table
from pulcro.errors import PulcroError
from pulcro.neighbors import exact, search
from pulcro.neighbors.search import (
    Points,
    find_donors,
    find_neighborhoods,
    find_neighbors,
    find_unique_rows,
    make_points,
)
from pulcro.runtime.parallel import get_thread_count, limit_threads, map_chunks

# Each generator stresses the float32 bounds or the tie order in a different way.
NUMBER_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "grid": lambda rng, shape: rng.integers(3, size=shape) * 1.0,
    "tenths": lambda rng, shape: rng.integers(12, size=shape) * 0.1,
    "near ties": lambda rng, shape: rng.integers(3, size=shape) + rng.normal(size=shape) * 1e-8,
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e12,
    "far clusters": lambda rng, shape: (
        rng.normal(size=shape) + rng.choice([0, 1e6, -1e7], (shape[0], 1))
    ),
    "extreme": lambda rng, shape: (
        rng.normal(size=shape) + rng.choice([0] * 30 + [1e15, -1e40], shape)
    ),
    "small": lambda rng, shape: rng.normal(size=shape) * 1e-8,
    "underflowing": lambda rng, shape: rng.normal(size=shape) * 1e-162,
    "overflowing": lambda rng, shape: (
        rng.uniform(-1, 1, shape) * rng.choice([1, 1e154, 1.7e308], shape)
    ),
    "mixed scales": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, (shape[0], 1))
    ),
}


def make_numeric_points(numbers):
    return Points(np.asarray(numbers, float), np.empty((len(numbers), 0), np.int64))


@st.composite
def draw_points_and_queries(draw, generate_numbers):
    """Draw points, and queries with the same columns."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([300, 130, 65, 64, 12, 2, 1, 0]))
    total_count = row_count + draw(st.sampled_from([70, 3, 0]))
    numbers = generate_numbers(rng, (total_count, draw(st.sampled_from([2, 1, 3, 9, 0]))))
    category_counts = draw(st.lists(st.sampled_from([2, 5, 100, 2**40]), max_size=3))
    combined = Points(
        numbers,
        rng.integers(np.array(category_counts, int), size=(total_count, len(category_counts))),
    )
    if draw(st.booleans()):
        combined = combined.take(rng.integers(total_count // 4 + 1, size=total_count))
    return combined.take(np.arange(row_count)), combined.take(np.arange(row_count, total_count))


def add_missing_values(point_set, missing_fraction, seed=0):
    rng = np.random.default_rng(seed)
    return Points(
        np.where(rng.random(point_set.numbers.shape) < missing_fraction, np.nan, point_set.numbers),
        np.where(rng.random(point_set.codes.shape) < missing_fraction, -1, point_set.codes),
    )


def rank_by_brute_force(point_set, queries=None):
    """Return all rows and their distances for each query, sorted. This is the oracle."""
    query_points = point_set if queries is None else queries
    total = np.zeros((len(query_points), len(point_set)))
    with np.errstate(over="ignore"):
        for point_values, query_values in zip(
            point_set.numbers.T, query_points.numbers.T, strict=True
        ):
            total += (point_values - query_values[:, None]) ** 2
    query_codes = query_points.codes[:, None]
    distances = np.sqrt(
        total + ((query_codes != point_set.codes) | (query_codes == -1)).sum(axis=2)
    )
    if queries is None:
        np.fill_diagonal(distances, np.nan)  # sorts last
    order = np.argsort(distances, axis=1, kind="stable")[:, : len(point_set) - (queries is None)]
    return order, np.take_along_axis(distances, order, axis=1)


def assert_neighbors_match(point_set, k, queries=None):
    for actual, expected in zip(
        find_neighbors(point_set, k, queries), rank_by_brute_force(point_set, queries), strict=True
    ):
        assert_array_equal(actual, expected[:, :k], strict=True)


def assert_neighborhoods_match(point_set, k):
    order, true_distances = rank_by_brute_force(point_set)
    is_within = true_distances <= true_distances[:, :k].max(axis=1, initial=-1, keepdims=True)
    starts, indices, distances = find_neighborhoods(point_set, k)
    assert_array_equal(starts, [0, *is_within.sum(axis=1).cumsum()])
    assert_array_equal(indices, order[is_within])
    assert_array_equal(distances, true_distances[is_within])


@pytest.mark.parametrize("kind", NUMBER_GENERATORS)
@given(data=st.data(), k=st.sampled_from([10, 1, 3, 70, 0]))
def test_tree_search_matches_oracle_bitwise(kind, data, k):
    point_set, queries = data.draw(draw_points_and_queries(NUMBER_GENERATORS[kind]))
    assert_neighbors_match(point_set, k)
    assert_neighbors_match(
        point_set, k, Points(queries.numbers, add_missing_values(queries, 0.2).codes)
    )
    assert_neighborhoods_match(point_set, k)


@given(point_set=draw_points_and_queries(NUMBER_GENERATORS["grid"]), k=st.sampled_from([5, 1, 70]))
def test_row_subset_matches_full_search(point_set, k):
    point_set = point_set[0]
    if len(rows := np.arange(0, len(point_set), 3)):
        assert_array_equal(
            search.find_row_neighbors(point_set, k, rows),
            rank_by_brute_force(point_set)[0][rows, :k],
        )


@pytest.mark.parametrize("kind", NUMBER_GENERATORS)
@given(data=st.data(), k=st.sampled_from([10, 1, 70]))
def test_brute_force_search_matches_oracle_bitwise(kind, data, k):
    from pulcro.kernels import brute_force

    point_set, queries = data.draw(draw_points_and_queries(NUMBER_GENERATORS[kind]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            exact.ExactSearch,
            "_select_algorithm",
            lambda self, k: brute_force.BruteForceSearch.from_tree_search(self.tree_search),
        )
        patch.setattr(brute_force, "_BLOCK_LEAVES", 2)
        assert_neighbors_match(point_set, k)
        assert_neighbors_match(
            point_set, k, Points(queries.numbers, add_missing_values(queries, 0.2).codes)
        )


@pytest.mark.parametrize("kind", NUMBER_GENERATORS)
def test_wide_tables_match_oracle(kind):
    point_set = make_numeric_points(NUMBER_GENERATORS[kind](np.random.default_rng(0), (270, 200)))
    assert_neighborhoods_match(point_set, 4)


def test_brute_force_is_selected_only_if_it_prunes_more_than_tree():
    rng = np.random.default_rng(0)
    independent = rng.normal(size=(2000, 200))
    related = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 200))
    # Far from the center, float32 products cannot distinguish these rows.
    far_from_center = independent + 1e4 * (np.arange(2000)[:, None] % 5 < 2)
    searches = [
        exact.ExactSearch(make_numeric_points(numbers))
        for numbers in (independent, related, far_from_center)
    ]
    assert [search._select_algorithm(10) is search.tree_search for search in searches] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_many_duplicates_at_any_thread_count(thread_count):
    rng = np.random.default_rng(0)
    point_set = Points(rng.integers(9, size=(1500, 3)) / 7, rng.integers(3, size=(1500, 2)))
    point_set = point_set.take(
        np.where(rng.random(1500) < 0.8, rng.integers(3, size=1500), range(1500))
    )
    with limit_threads(thread_count):
        assert_neighbors_match(point_set, 5)
        assert_neighbors_match(point_set, 5, point_set.take(np.arange(200)))
        assert_neighborhoods_match(point_set, 5)


def test_wide_read_only_and_strided_arrays():
    numbers = np.asfortranarray(np.random.default_rng(0).normal(size=(200, 2001)))[::2]
    numbers.flags.writeable = False
    assert_neighbors_match(Points(numbers, np.arange(100, dtype=np.int8)[:, None] % 3), 4)


def test_tie_buffer_grows(monkeypatch):
    monkeypatch.setattr(exact, "map_chunks", lambda run_chunk, count, cost: [run_chunk(0, count)])
    assert_neighborhoods_match(Points(np.empty((1100, 0)), np.arange(1100)[:, None]), 2)


@pytest.mark.parametrize("codes", [np.zeros(2000, int), np.arange(2000)])
def test_tie_limit_applies_only_to_neighborhoods(codes, monkeypatch):
    monkeypatch.setattr(search, "_MAX_TIES", 1_000_000)
    point_set = Points(np.empty((2000, 0)), codes[:, None])
    with pytest.raises(PulcroError, match="Remove duplicates"):
        find_neighborhoods(point_set, 3)
    assert find_neighbors(point_set, 3)[0][[1, -1]].tolist() == [[0, 2, 3], [0, 1, 2]]


def test_missing_values_and_mismatched_columns_raise():
    with pytest.raises(PulcroError, match="Impute missing values"):
        find_neighbors(make_numeric_points([[0], [np.nan]]), 1)
    for run_search in (lambda a, b: find_neighbors(a, 1, b), lambda a, b: find_donors(a, b, 1)):
        with pytest.raises(ValueError, match="same columns"):
            run_search(make_numeric_points([[0]]), make_numeric_points([[0, np.nan]]))


def compute_lof(numbers, k):
    starts, indices, distances = find_neighborhoods(make_numeric_points(numbers), k)

    def average_neighborhoods(values):
        return np.add.reduceat(values, starts[:-1]) / np.diff(starts)

    density = 1 / average_neighborhoods(np.maximum(distances[starts[1:] - 1][indices], distances))
    return average_neighborhoods(density[indices]) / density


@pytest.mark.parametrize("name", ["iris", "glass", "pima"])
@pytest.mark.parametrize("k", [5, 10])
def test_neighborhoods_reproduce_r_lof_scores(shared_directory, name, k):
    numbers = pl.read_csv(shared_directory / f"oracles/{name}.csv", infer_schema_length=None)[
        :, :-1
    ].to_numpy()
    expected = pl.read_csv(shared_directory / f"oracles/r_lof_dbscan_{name}.csv")[f"lof_k{k}"]
    assert_allclose(
        compute_lof((numbers * 10).round() if name == "iris" else numbers, k), expected, 1e-9
    )


def test_neighborhoods_reproduce_872_occupancy_outliers(shared_directory):
    frame = pl.read_csv(
        shared_directory / "data/tables/occupancy_train.csv", infer_schema_length=None
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        # as R scores duplicates
        scores = np.nan_to_num(compute_lof(frame[:, 2:7].to_numpy(), 10), nan=1)
    low, high = np.quantile(scores, [0.25, 0.75])
    expected = pl.read_csv(shared_directory / "oracles/r_lof_occupancy_outliers.csv")["row"]
    assert_array_equal(np.flatnonzero(scores > high + 1.5 * (high - low)), expected)


@pytest.mark.parametrize("kind", ["grid", "tenths", "overflowing"])
@given(
    data=st.data(), k=st.sampled_from([3, 1, 70, 0]), missing_fraction=st.sampled_from([0.2, 0.7])
)
def test_donors_match_oracle(kind, data, k, missing_fraction):
    pool, queries = (
        add_missing_values(side, missing_fraction)
        for side in data.draw(draw_points_and_queries(NUMBER_GENERATORS[kind]))
    )
    pool_observed = np.hstack([~np.isnan(pool.numbers), pool.codes >= 0])
    expected = []
    for row, (numbers, codes) in enumerate(zip(queries.numbers, queries.codes, strict=True)):
        query_observed = np.append(~np.isnan(numbers), codes >= 0)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.where(
                pool_observed & query_observed,
                np.c_[(pool.numbers - numbers) ** 2, pool.codes != codes],
                0,
            )
            total = sum(squares.T[: len(numbers)]) + sum(squares.T[len(numbers) :])
            mean = total / (pool_observed & query_observed).sum(axis=1)
        for column in np.flatnonzero(~query_observed):
            eligible_donors = np.flatnonzero(
                pool_observed[:, column] & (pool_observed & query_observed).any(axis=1)
            )
            sorted_donors = sorted(eligible_donors, key=lambda donor: (mean[donor], donor))
            expected.append((row, column, (sorted_donors + [-1] * k)[:k]))
    rows, columns, indices = find_donors(pool, queries, k)
    assert list(zip(rows, columns, indices.tolist(), strict=True)) == expected


@pytest.mark.parametrize("thread_count", [1, 3])
def test_donors_reproduce_sklearn_knn_imputer(thread_count):
    from sklearn.impute import KNNImputer

    point_set = add_missing_values(
        make_numeric_points(np.random.default_rng(1).normal(size=(1200, 8))), 0.1
    )
    with limit_threads(thread_count):
        rows, columns, indices = find_donors(point_set, point_set, 5)
    expected = KNNImputer().fit_transform(point_set.numbers)[rows, columns]
    assert_allclose(point_set.numbers[indices, columns[:, None]].mean(axis=1), expected)


def assert_unique_rows_match(point_set):
    rows = [
        repr(row)
        for row in zip((point_set.numbers + 0).tolist(), point_set.codes.tolist(), strict=True)
    ]
    unique_rows = list(dict.fromkeys(rows))
    first, inverse = find_unique_rows(point_set)
    assert first.tolist() == [rows.index(row) for row in unique_rows]
    assert inverse.tolist() == [unique_rows.index(row) for row in rows]


@given(
    draw_points_and_queries(
        lambda rng, shape: rng.choice([0.0, -0.0, np.nan, -np.nan, 1, 1 + 2**-52], shape)
    )
)
def test_unique_rows_match_oracle(combined):
    assert_unique_rows_match(combined[0])


def test_unique_rows_handle_hash_collisions(monkeypatch):
    hash_rows = pl.DataFrame.hash_rows
    monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda *arguments: hash_rows(*arguments) % 3)
    assert_unique_rows_match(
        make_numeric_points(np.random.default_rng(0).integers(5, size=(200, 2)))
    )


def test_points_scale_by_range():
    values = {
        "huge": pl.Series([-1.7e308, 0, 1.7e308]),
        "kind": pl.Series(["b", None, "a"]),
        "offset": pl.Series([10**15, 10**15 + 1, 10**15 + 10]),
        "constant": pl.Series([7.0, None, 7.0]),
        "empty": pl.Series([None] * 3, dtype=pl.Float64),
    }
    columns = {
        name: Column(kind=ColumnKind.CATEGORY if name == "kind" else ColumnKind.NUMBER)
        for name in values
    }
    table = Table(np.arange(3), 3, columns, values)
    scaled = make_points(table, values)
    assert_array_equal(scaled.numbers.T, [[0, 0.5, 1], [0, 0.1, 1], [0, np.nan, 0], [np.nan] * 3])
    assert scaled.codes.tolist() == [[1], [-1], [0]]
    assert_array_equal(make_points(table, ["huge"], scale=False).numbers[:, 0], values["huge"])
    assert len(make_points(table, [])) == 3
    assert len(make_points(table.take(np.arange(0)), values)) == 0


def test_thread_limits_nest_and_reset():
    default_count = get_thread_count()
    with limit_threads(5):
        with limit_threads(None):
            assert get_thread_count() == default_count
        assert get_thread_count() == 5
    assert get_thread_count() == default_count
    with pytest.raises(PulcroError, match="1 or more"), limit_threads(0):
        pass


def test_map_chunks_preserves_order_and_runs_small_inputs_inline():
    with limit_threads(3):
        chunks = map_chunks(range, 1000, cost=1e6)
        assert set(map_chunks(lambda *_: get_thread_count(), 1000, cost=1e6)) == {3}
        assert map_chunks(lambda *_: threading.get_ident(), 10, cost=1) == [threading.get_ident()]
    assert len(chunks) > 3
    assert [item for chunk in chunks for item in chunk] == list(range(1000))


def test_interrupt_cancels_pending_chunks():
    started = []

    def run_chunk(start, stop):
        started.append(start)
        if start == 0:
            raise KeyboardInterrupt
        time.sleep(0.01)

    with limit_threads(2), pytest.raises(KeyboardInterrupt):
        map_chunks(run_chunk, 1000, cost=1e9)
    assert len(started) < 1000


FIRST_RUN_SCRIPT = """
import sys
import numpy as np
from pulcro.runtime import progress
from pulcro.neighbors import search
pool = search.Points(np.array([[0, 1], [0, np.nan]]), np.empty((2, 0), int))
search.find_unique_rows(pool)
assert "numba" not in sys.modules
with progress.observe_progress(print):
    assert search.find_donors(pool, pool, 1)[2].tolist() == [[0]]
"""


def test_numba_is_imported_lazily_and_cache_hits_are_not_reported(tmp_path):
    def run_script(cache_directory):
        locator_env = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
        env = {**os.environ, **locator_env, "NUMBA_CACHE_DIR": str(cache_directory)}
        return subprocess.check_output([sys.executable, "-c", FIRST_RUN_SCRIPT], env=env, text=True)

    (tmp_path / "file").touch()
    message = "Compiling (first run only)\n"
    assert [run_script(tmp_path), run_script(tmp_path)] == [message, ""]
    assert run_script(tmp_path / "file" / "cannot be written") == message
