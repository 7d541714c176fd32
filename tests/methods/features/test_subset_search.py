"""Tests of the subset search selectors against reference implementations."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import make_mixed_frame, to_table
from scipy.spatial.distance import mahalanobis
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import Ridge
from sklearn.metrics import mutual_info_score

from pulcro.core.columns import Role, Task
from pulcro.core.splits import find_split_constraints
from pulcro.methods import get_method
from pulcro.methods.features import search
from pulcro.methods.features.consistency import ConsistencyCriterion, SufficiencyCriterion
from pulcro.methods.features.design_matrix import DesignMatrix, encode_target
from pulcro.methods.features.separability import ClassMeanDistance
from pulcro.methods.features.validation import RidgeCriterion
from pulcro.runtime.notices import collect_notices

CODES = arrays(np.int32, (6, 24), elements=st.integers(0, 2), fill=st.nothing())


def select_features(key, table, **parameters):
    names = tuple(table.get_feature_names())
    dropped = get_method(f"features.{key}")(columns=names, **parameters).fit(table).dropped
    return [name for name in names if name not in dropped]


def count_inconsistent(feature_codes, target, subset):
    groups = defaultdict(Counter)
    for row, label in enumerate(target):
        groups[tuple(feature_codes[list(subset), row])][label] += 1
    return sum(group.total() - max(group.values()) for group in groups.values())


@given(CODES)
def test_focus_finds_first_minimal_consistent_subset(codes):
    feature_codes, target = codes[1:], codes[0]
    consistency = ConsistencyCriterion(feature_codes, target)
    subsets = [subset for size in range(6) for subset in combinations(range(5), size)]
    counts = [count_inconsistent(feature_codes, target, subset) for subset in subsets]
    assert [-consistency.score_subset(subset) for subset in subsets] == counts
    actual = search.search_exhaustively(SufficiencyCriterion(consistency, 0), 100)
    assert tuple(sorted(actual)) == subsets[counts.index(counts[-1])]
    random_subset = search.search_randomly(
        SufficiencyCriterion(consistency, 2), 0, np.random.default_rng(0), 150, True
    )
    assert count_inconsistent(feature_codes, target, random_subset) <= counts[-1] + 2
    assert len(random_subset) == next(
        len(s) for s, n in zip(subsets, counts, strict=True) if n <= counts[-1] + 2
    )


def make_parity_table(rows=400, width=12):
    bits = np.random.default_rng(0).integers(2, size=(rows, width))
    frame = pl.DataFrame(bits, [f"b{index}" for index in range(width)])
    return to_table(frame.with_columns(y=bits[:, [2, 5, 7]].sum(axis=1) % 2), "y")


@pytest.mark.parametrize(
    ("key", "parameters"),
    [("focus", {}), ("lvf", {}), ("relieff", {"top": 3}), ("sbe", {"model": "knn", "folds": 2})],
)
def test_interacting_features_are_selected(key, parameters):
    assert select_features(key, make_parity_table(width=8), **parameters) == ["b2", "b5", "b7"]


def test_focus_emits_notice_on_fallback():
    with collect_notices() as notices:
        assert select_features("focus", make_parity_table(100, 30), tries=50) == ["b2", "b5", "b7"]
    assert "tried 50 subsets" in notices[0]


@pytest.mark.parametrize("key", ["mifs", "mrmr"])
def test_mutual_information_selectors_follow_their_definitions(key):
    rng = np.random.default_rng(0)
    latent_bits = rng.integers(2, size=(600, 3))
    codes = latent_bits[:, np.arange(9) % 3] ^ (rng.random((600, 9)) < rng.uniform(0, 0.3, 9))
    y = latent_bits @ [2, 1, 1]
    frame = pl.DataFrame(np.array(["no", "yes"])[codes]).with_columns(y=y)
    selected = []

    def score_candidate(candidate):
        redundancy = sum(
            mutual_info_score(codes[:, candidate], codes[:, member]) for member in selected
        )
        weight = 0.5 if key == "mifs" else 1 / max(len(selected), 1)
        return mutual_info_score(codes[:, candidate], y) - weight * redundancy

    for top in range(1, 8):
        selected.append(max(set(range(9)) - set(selected), key=score_candidate))
        assert select_features(key, to_table(frame, "y"), top=top) == [
            frame.columns[c] for c in sorted(selected)
        ]


@pytest.mark.parametrize("whiten", [False, True])
def test_separability_is_debiased_mean_class_distance(whiten):
    table = to_table(make_mixed_frame().select("width", "height", "depth", "y", "soil"), "y")
    design, classes = DesignMatrix.from_table(table, ("width", "height", "depth")), table.classes[1]
    classes = classes + (classes & (np.arange(240) % 3 == 0))
    class_inputs = [design.matrix[classes == label] for label in range(3)]
    pooled_covariance = sum(np.cov(inputs.T) * (len(inputs) - 1) for inputs in class_inputs) / 237
    metric = np.linalg.inv(pooled_covariance + 1e-3 * np.eye(3)) if whiten else np.eye(3)
    distances, weights = [], []
    for first, second in combinations(class_inputs, 2):
        square = mahalanobis(first.mean(axis=0), second.mean(axis=0), metric) ** 2
        sampling_bias = np.trace(metric @ pooled_covariance) * (1 / len(first) + 1 / len(second))
        distances.append(max(square - sampling_bias, 0) ** 0.5)
        weights.append(len(first) * len(second))
    actual = ClassMeanDistance(design, classes, whiten).score_subset((0, 1, 2))
    assert actual == pytest.approx(np.average(distances, weights=weights))


def make_ridge_criterion(table):
    design, targets = (
        DesignMatrix.from_table(table, tuple(table.get_feature_names())),
        encode_target(table),
    )
    fold = np.arange(len(table)) % 4
    folds = [(fold != test_fold, fold == test_fold) for test_fold in range(4)]
    return RidgeCriterion(design, targets, folds), design, targets, folds


@given(st.sets(st.integers(0, 5), min_size=1))
def test_ridge_criterion_matches_scikit_learn(subset):
    frame = make_mixed_frame(120, missing_fraction=0.05)
    criterion, design, targets, folds = make_ridge_criterion(
        to_table(frame.with_columns(frame["y"].scatter(range(9), "odd")), "y")
    )
    subset = tuple(subset)
    X = design.matrix[:, np.isin(design.source_indices, subset)]
    errors = [
        Ridge().fit(X[train_mask], targets[train_mask]).predict(X[test_mask]) - targets[test_mask]
        for train_mask, test_mask in folds
    ]
    assert criterion.score_subset(subset) == pytest.approx(-np.log((np.vstack(errors) ** 2).sum()))
    expected_gains = search.SubsetCriterion.compute_gains(criterion, subset, range(6))
    assert criterion.compute_gains(subset, range(6)) == pytest.approx(expected_gains, abs=1e-9)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_stepwise_search_matches_scikit_learn(direction):
    frame = make_mixed_frame(regression=True).drop("soil", "side")
    frame = frame.with_columns(
        both=pl.col("width") / 9 + pl.col("depth") + pl.col("shoots") / 3,
        sand=pl.col("height").sin(),
    )
    criterion, design, targets, folds = make_ridge_criterion(to_table(frame, "y", Task.REGRESSION))
    reference = SequentialFeatureSelector(
        Ridge(),
        n_features_to_select=3,
        direction=direction,
        scoring="neg_mean_squared_error",
        cv=[tuple(map(np.flatnonzero, fold)) for fold in folds],
    )
    run_search = search.search_forward if direction == "forward" else search.search_backward
    actual = run_search(criterion, -np.inf, 3)
    assert (
        sorted(actual) == reference.fit(design.matrix, targets).get_support(indices=True).tolist()
    )


@pytest.mark.parametrize("model", ["knn", "tree"])
def test_knn_and_tree_detect_nonlinear_feature(model):
    X = np.random.default_rng(0).normal(size=(300, 3))
    table = to_table(pl.DataFrame(X, list("abc")).with_columns(y=abs(X[:, 1]) > 0.7), "y")
    assert select_features("sfs", table, model=model) == ["b"]


@pytest.mark.parametrize("key", ["sfs", "sbe", "lvw"])
def test_wrappers_do_not_leak_across_groups(key):
    rng, site = np.random.default_rng(0), np.arange(600) // 20
    x = rng.normal(size=600)
    y = 2 * x + rng.normal(size=30)[site]
    frame = pl.DataFrame({"x": x, "name": [f"s{n}" for n in site], "site": site, "y": y})
    table = to_table(frame, "y", Task.REGRESSION)
    assert select_features(key, table.drop_columns(["site"])) == ["x", "name"]
    table = table.with_column("site", role=Role.GROUP)
    table = replace(table, split_constraints=find_split_constraints(table))
    step = get_method(f"features.{key}")(columns=("x", "name"))
    assert step.fit(table).scores["name"] < 0.1


def test_wrappers_use_time_ordered_folds():
    """A feature whose effect changes sign over time looks useful only if folds leak the future."""
    rng, day = np.random.default_rng(0), np.arange(700)
    stable, drifting = rng.normal(size=(2, 700))
    y = 2 * stable + np.where(day < 200, 4, -0.3) * drifting
    frame = pl.DataFrame({"stable": stable, "drifting": drifting, "day": day, "y": y})
    table = to_table(frame, "y", Task.REGRESSION)
    assert select_features("sfs", table.drop_columns(["day"])) == ["stable", "drifting"]
    table = table.with_column("day", role=Role.TIME)
    assert select_features(
        "sfs", replace(table, split_constraints=find_split_constraints(table))
    ) == ["stable"]
