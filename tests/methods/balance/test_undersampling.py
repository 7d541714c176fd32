"""Tests of neighbor-based undersampling, and of every resampler's `ratio`."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks
from samples import run_plan, to_table
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import minmax_scale

from pulcro.methods import get_method
from pulcro.recipe.audit import AuditedState

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
UNDERSAMPLERS = ["cnn", "enn", "tomek", "oss", "ncr"]


def make_overlapping_classes(*sizes):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return minmax_scale(rng.normal(y[:, None], 1, (len(y), 2))), y


def run_resampler(X, y, key, **parameters):
    table = to_table(pl.DataFrame(X).with_columns(y=y), "y")
    return AuditedState.from_table(table).run_step(get_method(f"balance.{key}")(**parameters)).train


def get_kept_ids(*arguments, **parameters):
    return run_resampler(*arguments, **parameters).ids.tolist()


@pytest.mark.parametrize(
    ("key", "parameters", "peer", "sizes"),
    [
        ("enn", {}, EditedNearestNeighbours(kind_sel="mode"), (300, 80)),
        ("enn", {"k": 7}, EditedNearestNeighbours(n_neighbors=7, kind_sel="mode"), (80, 300)),
        ("tomek", {}, TomekLinks(), (200, 50, 120)),
        ("tomek", {"both": True}, TomekLinks(sampling_strategy="all"), (100, 100, 100)),
    ],
)
def test_undersampler_matches_imbalanced_learn(key, parameters, peer, sizes):
    X, y = make_overlapping_classes(*sizes)
    assert len(peer.fit_resample(X, y)[1]) < len(y)
    assert get_kept_ids(X, y, key, **parameters) == sorted(peer.sample_indices_)


def test_ncr_follows_its_definition():
    X, y = make_overlapping_classes(200, 50, 120)
    dropped = set()
    for row, neighbor_indices in enumerate(NearestNeighbors(n_neighbors=3).fit(X).kneighbors()[1]):
        votes = Counter(y[neighbor_indices])
        if votes[y[row]] < max(votes.values()):
            dropped |= (
                {other for other in neighbor_indices if y[other] != 1} if y[row] == 1 else {row}
            )
    assert get_kept_ids(X, y, "ncr") == sorted(set(range(len(y))) - dropped)


def test_cnn_keeps_minority_class_and_classifies_all_rows():
    X, y = make_overlapping_classes(500, 60, 300)
    rows = get_kept_ids(X, y, "cnn")
    assert (y[rows] == 1).sum() == 60
    assert len(rows) < len(y) / 2
    assert KNeighborsClassifier(1).fit(X[rows], y[rows]).score(X, y) == 1


def test_oss_equals_single_pass_cnn_then_tomek():
    X, y = make_overlapping_classes(300, 80)
    order = get_method("balance.oss")().make_rng().permutation(len(y))
    stored_rows = [*np.flatnonzero(y == 1), order[y[order] == 0][0]]
    for row in order:
        if y[stored_rows[np.linalg.norm(X[stored_rows] - X[row], axis=1).argmin()]] != y[row]:
            stored_rows.append(row)
    links = TomekLinks(sampling_strategy=[0])
    links.fit_resample(X[stored_rows], y[stored_rows])
    assert get_kept_ids(X, y, "oss") == sorted(np.array(stored_rows)[links.sample_indices_])


@pytest.mark.parametrize("key", UNDERSAMPLERS)
@pytest.mark.parametrize("ratio", [1, 0.3])
def test_ratio_only_limits_drops(key, ratio):
    X, y = make_overlapping_classes(200, 50, 52, 170)
    unlimited_ids, limited_ids = get_kept_ids(X, y, key), get_kept_ids(X, y, key, ratio=ratio)
    assert set(unlimited_ids) <= set(limited_ids)
    # their default minimum
    assert (unlimited_ids == limited_ids) == (ratio == 1 and key in ("enn", "ncr"))
    min_sizes = np.minimum(np.bincount(y), round(50 / ratio))
    assert list(np.bincount(y[limited_ids])) == list(
        np.maximum(np.bincount(y[unlimited_ids]), min_sizes)
    )


@given(
    st.sampled_from(["random_over", "smote", "random_under"]),
    st.lists(st.integers(1, 40), min_size=2, max_size=6),
    st.floats(0.01, 1),
)
def test_multiclass_resampling_reaches_ratio(key, sizes, ratio):
    class_sizes = np.bincount(
        run_resampler(*make_overlapping_classes(*sizes), key, ratio=ratio).classes[1]
    )
    if key == "random_under":
        assert list(class_sizes) == [min(size, round(min(sizes) / ratio)) for size in sizes]
    else:
        assert list(class_sizes) == [max(size, round(max(sizes) * ratio)) for size in sizes]


def test_balanced_classes_are_unchanged_with_notice():
    X, y = make_overlapping_classes(40, 40)
    result = run_plan(pl.DataFrame(X).with_columns(y=y), "balance.cnn", target="y")
    assert len(result.train) == 80
    assert any("no class is larger" in text for text in result.notices)


@pytest.mark.parametrize("key", ["enn", "ncr"])
def test_outvoted_class_does_not_fall_below_minority_size(key):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [200, 14, 8])
    X = rng.normal(9 * (y == 2)[:, None], 1, (len(y), 2))
    X[200:204] -= 9  # the other ten rows of class 1 overlap class 0
    assert list(np.bincount(y[get_kept_ids(X, y, key)])[1:]) == [8, 8]
