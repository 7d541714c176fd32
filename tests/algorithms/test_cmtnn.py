"""Tests of complementary neural networks, alone and with SMOTE."""

import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan, to_table
from scipy.special import expit
from sklearn.datasets import make_moons
from sklearn.neural_network import MLPClassifier

from pulcro.algorithms.cmtnn import NeuralNetwork
from pulcro.kernels import mlp
from pulcro.methods.balance.cmtnn_smote import CmtnnSmote
from pulcro.methods.balance.smote import Smote
from pulcro.methods.labels.cmtnn import ComplementaryNetworks

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
COMBINATIONS = pytest.mark.parametrize("combine", ["union", "intersection"])


def propose_edits(method, table, **parameters):
    return method(columns=tuple(table.get_feature_names()), **parameters).propose_edits(table)


def make_three_classes():
    frame = make_mixed_frame(400, regression=True)
    return frame.with_columns(y=np.array(list("abc"))[np.digitize(frame["y"], [108, 120], True)])


@pytest.mark.parametrize("complement", [False, True])
def test_gradient_matches_finite_differences(complement):
    rng, decay = np.random.default_rng(0), 0.01
    inputs, labels = rng.normal(size=(64, 4)).astype(np.float32), rng.integers(3, size=64)
    state, buffer = np.zeros((4, 7, 64), np.float32), np.zeros((2, 64, 64), np.float32)
    state[0] = start = rng.normal(0, 0.2, (7, 64))
    expected = np.eye(3, dtype=bool)[labels] != complement

    def compute_loss(weights):
        hidden = np.maximum(inputs @ weights[:4], 0)
        hidden[:, 0] = 1
        outputs = expit(hidden @ weights[4:].T)
        cross_entropy = -np.log(np.where(expected, outputs, 1 - outputs))
        return cross_entropy.sum() / 64 + decay / 2 * np.square(weights).sum()

    batch, rate = np.arange(64)[None], np.float32([1e-3])
    mlp.train_batches(inputs, labels, complement, batch, rate, np.float32(decay), state, buffer)
    perturbations = 1e-7 * np.eye(7 * 63, 7 * 64, dtype=float).reshape(-1, 7, 64)
    # the bias unit has no inputs
    perturbations = [delta for delta in perturbations if not delta[:4, 0].any()]
    gradients = [
        (compute_loss(start + delta) - compute_loss(start - delta)) / 2e-7
        for delta in perturbations
    ]
    np.testing.assert_allclose(
        [state[1][delta > 0][0] for delta in perturbations], gradients, atol=1e-5
    )
    assert compute_loss(state[0]) < compute_loss(start)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nonlinear_accuracy_matches_scikit_learn():
    X, y = make_moons(3000, noise=0.2, random_state=0)
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
    reference = MLPClassifier(16, learning_rate_init=0.02, max_iter=100, random_state=0)
    expected = reference.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    rng = np.random.default_rng(0)
    truth_network, falsity_network = (
        NeuralNetwork.fit(X[:1000], y[:1000], rng, complement) for complement in (False, True)
    )
    assert (
        truth_network.predict_scores(X[1000:]).argmax(axis=1) == y[1000:]
    ).mean() > expected - 0.01
    assert (
        falsity_network.predict_scores(X[1000:]).argmin(axis=1) == y[1000:]
    ).mean() > expected - 0.01


@pytest.mark.parametrize(
    "frame",
    [make_mixed_frame(2000, missing_fraction=0.05), make_three_classes()],
    ids=["two", "three"],
)
def test_intersection_is_subset_of_union(frame):
    intersection_rows, union_rows = (
        set(propose_edits(ComplementaryNetworks, to_table(frame, "y"), combine=combine).drop.rows)
        for combine in ("intersection", "union")
    )
    assert set() < intersection_rows <= union_rows
    assert intersection_rows < union_rows or len(frame) < 2000


@COMBINATIONS
@pytest.mark.parametrize("ratio", [1, 0.7])
def test_clean_first_keeps_minority_classes_and_reaches_ratio(combine, ratio):
    frame = make_three_classes()
    step = {"order": "clean_first", "combine": combine, "ratio": ratio}
    result = run_plan(frame, {"method": "balance.cmtnn_smote", **step}, target="y")
    dropped = result.changes.filter(action="drop_row")["row"]
    assert set(frame["y"].gather(dropped)) == {"a"}
    sizes = dict(result.train["y"].value_counts().rows())
    assert sizes["b"] == sizes["c"] == round(ratio * sizes["a"])


@COMBINATIONS
def test_synthetic_rows_have_same_class_parents(combine):
    table = to_table(make_three_classes(), "y")
    edits = propose_edits(CmtnnSmote, table, order="clean_first", combine=combine)
    parents = table.classes[1][edits.add.parents]
    assert (parents[:, 0] == parents[:, 1]).all()
    assert set(parents[:, 0]) == {1, 2}


@COMBINATIONS
def test_smote_first_cleans_original_and_synthetic_rows(combine):
    table = to_table(make_mixed_frame(400), "y")
    edits = propose_edits(CmtnnSmote, table, combine=combine)
    smote_rows = Smote(columns=tuple(table.get_feature_names())).propose_edits(table).add

    def to_row_set(add):
        return set(zip(*add.parents.T, *add.values.values(), strict=True))

    assert set(table.labels.gather(edits.drop.rows)) == {"high", "low"}
    assert to_row_set(edits.add) < to_row_set(smote_rows)
    assert len(edits.add.parents) > 0.7 * len(smote_rows.parents)


@pytest.mark.parametrize("order", ["smote_first", "clean_first"])
def test_removes_injected_noise_from_majority_class(order):
    rng, is_minority = np.random.default_rng(0), np.arange(400) < 80
    frame = pl.DataFrame(
        {"x": rng.normal(8 * is_minority), "y": is_minority & (np.arange(400) >= 6)}
    )
    edits = propose_edits(CmtnnSmote, to_table(frame, "y"), order=order)
    assert edits.drop.rows.tolist() == list(range(6))
