"""impute.bayesian, impute.logistic and impute.missforest."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, to_table
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from pulcro.methods.impute import missforest
from pulcro.methods.impute.array_serialization import encode_array
from pulcro.methods.impute.bayesian import BayesianImputer
from pulcro.methods.impute.forests import PackedForest
from pulcro.methods.impute.logistic import LogisticImputer
from pulcro.methods.impute.missforest import MissForestImputer
from pulcro.recipe.audit import AuditedState

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::pulcro.PulcroWarning")


def to_frame(values):
    return pl.DataFrame(values, nan_to_null=True) if isinstance(values, np.ndarray) else values


def fit_step(step, values):
    return AuditedState.from_table(to_table(to_frame(values))).run_step(step).fitted_steps[0]


def impute_values(fitted, values):
    return fitted.transform(to_table(to_frame(values))).to_frame()


def mask_cells(values, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(values.shape) < fraction, np.nan, values)


def test_bayesian_samples_from_conditional_distribution():
    covariance = np.array([[1, 0.8, 0.5], [0.8, 1, 0.2], [0.5, 0.2, 1]])
    values = np.random.default_rng(0).multivariate_normal([5, 0, -5], covariance, 8000)
    fitted = fit_step(BayesianImputer(), mask_cells(values, 0.3, seed=1))
    values[:, 1:] = np.nan
    actual = impute_values(fitted, values).to_numpy()
    np.testing.assert_allclose(np.cov(actual.T), covariance, atol=0.06)
    np.testing.assert_allclose(actual.mean(axis=0), [5, 0, -5], atol=0.06)


def test_bayesian_coefficients_vary_between_seeds_as_their_posterior_does():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = x + rng.normal(size=100)
    new_rows = np.column_stack([np.linspace(-1, 1, 4000), np.full(4000, np.nan)])
    fitted = [fit_step(BayesianImputer(seed=seed), np.column_stack([x, y])) for seed in range(25)]
    slopes = [
        np.polyfit(*impute_values(fitted_step, new_rows).to_numpy().T, 1)[0]
        for fitted_step in fitted
    ]
    (slope, _), uncertainty = np.polyfit(x, y, 1, cov=True)
    assert np.mean(slopes) == pytest.approx(slope, abs=0.1)
    assert np.std(slopes) == pytest.approx(uncertainty[0, 0] ** 0.5, rel=0.5)


@pytest.mark.parametrize("category_count", [2, 5])
def test_logistic_matches_scikit_learn(category_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    scores = x @ rng.normal(0, 2, (3, category_count)) + rng.gumbel(size=(1500, category_count))
    kind = np.array(list("vwxyz"))[scores.argmax(axis=1)]
    frame = pl.DataFrame(x).with_columns(kind=pl.Series(kind).scatter(range(500), None))
    expected = LogisticRegression().fit(x[500:], kind[500:]).predict(x[:500])
    assert (
        impute_values(fit_step(LogisticImputer(), frame), frame)["kind"][:500].to_numpy()
        == expected
    ).mean() > 0.98


def test_logistic_handles_duplicate_column_that_is_also_missing():
    x = np.random.default_rng(0).normal(size=600)
    kind = pl.Series(np.where(x > 0.5, "up", "down"))
    incomplete = kind.clone().scatter(range(300), None)
    frame = pl.DataFrame({"x": x, "kind": incomplete, "copy": incomplete})
    assert (impute_values(fit_step(LogisticImputer(), frame), frame)["kind"] == kind)[
        :300
    ].mean() > 0.9


@pytest.mark.parametrize("class_count", [0, 3])
def test_tree_matches_scikit_learn_on_same_bootstrap_sample(class_count):
    from pulcro.kernels.byte_forest import fit_tree, predict_leaf_values

    rng = np.random.default_rng(0)
    rows = rng.integers(256, size=(3000, 4), dtype=np.uint8)
    rows[:, 3] %= 5
    y = np.sin(rows[:, 0] / 40) + rows[:, 1] / 200 + (rows[:, 3] == 2) + rng.normal(0, 0.3, 3000)
    points = np.linspace(y.min(), y.max(), 256)
    if class_count:
        y = np.digitize(y, [0.3, 1.2]).astype(np.uint8)
        target = y, np.ones(3000), np.empty(0)
    else:
        target = np.zeros(3000, np.uint8), y, (points[1:] + points[:-1]) / 2
    is_categorical, predictor_indices = np.arange(4) == 3, np.arange(4, dtype=np.uint8)
    nodes = fit_tree(
        rows.T.copy(),
        is_categorical,
        predictor_indices,
        *target,
        4,
        150,
        9999,
        np.random.default_rng(1),
    )
    leaves = np.empty((1, 3000), np.uint8)
    predict_leaf_values(
        rows, is_categorical, *PackedForest(encode_array(nodes, "u1"), [len(nodes)]).arrays, leaves
    )
    sample = np.random.default_rng(1).integers(3000, size=3000)
    X = np.column_stack([rows[:, :3], rows[:, 3:] == np.arange(5)])
    tree = (DecisionTreeClassifier if class_count else DecisionTreeRegressor)(min_samples_split=151)
    expected = tree.fit(X[sample], y[sample]).predict(X)
    assert len(nodes) == tree.tree_.node_count
    actual = leaves[0] if class_count else points[leaves[0]]
    np.testing.assert_allclose(actual, expected, atol=points[1] - points[0])


def make_nonlinear_data(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-2, 2, (2, row_count))
    return np.column_stack([a, b, a * a, a * b, np.sin(2 * b)]) + rng.normal(0, 0.1, (row_count, 5))


def test_missforest_is_as_accurate_as_iterative_forests_on_training_and_new_rows():
    complete_matrices = make_nonlinear_data(800, 0), make_nonlinear_data(10_000, 1)
    train, new_rows = (
        mask_cells(X_true, 0.15, seed) for seed, X_true in enumerate(complete_matrices, 5)
    )
    forest = RandomForestRegressor(20, max_features="sqrt", min_samples_split=6, random_state=0)
    reference = IterativeImputer(forest, max_iter=4, tol=0.5).fit(train)
    fitted = fit_step(MissForestImputer(trees=20), train)
    for X_true, X_incomplete in zip(complete_matrices, (train, new_rows), strict=True):
        error = np.std(impute_values(fitted, X_incomplete).to_numpy() - X_true)
        assert error < 1.07 * np.std(reference.transform(X_incomplete) - X_true)


def test_missforest_imputes_columns_that_were_complete_in_training():
    x = np.random.default_rng(0).uniform(0, 4, 400)
    frame = pl.DataFrame({"x": x, "band": np.array(list("abac"))[x.astype(int)]})
    new_rows = pl.DataFrame(
        {"x": [0.5, 1.5, 2.5, None, None], "band": [None, None, None, "b", "c"]}
    )
    actual = impute_values(fit_step(MissForestImputer(), frame), new_rows)
    assert actual["band"].to_list() == list("ababc")
    assert actual["x"][3:].to_list() == pytest.approx([1.5, 3.5], abs=0.15)


def test_missforest_stops_on_convergence_and_keeps_previous_sweep(monkeypatch):
    def fit_forests(sweeps):
        changes = iter(np.array([[9, 9], [5, 9], [6, 8], [5, 9], [5, 9], [1, 1]]))
        monkeypatch.setattr(missforest, "_measure_change", lambda *_: next(changes))
        return fit_step(
            MissForestImputer(trees=2, sweeps=sweeps),
            make_mixed_frame(missing_fraction=0.1).drop("y"),
        ).state.groups[0]

    assert fit_forests(10) == fit_forests(4) != fit_forests(3)
    missing_counts = [
        make_mixed_frame(missing_fraction=0.1)[name].null_count()
        for name in fit_forests(10).final_forests
    ]
    assert missing_counts == sorted(missing_counts)


def test_forests_respect_node_limit(monkeypatch):
    monkeypatch.setattr(missforest, "_MAX_NODES", 5000)
    forest_group = fit_step(
        MissForestImputer(trees=10), mask_cells(make_nonlinear_data(2000, 0), 0.1)
    ).state.groups[0]
    stored_forests = [*forest_group.initial_forests.values(), *forest_group.final_forests.values()]
    assert 2500 < sum(sum(forest.tree_sizes) for forest in stored_forests) <= 5000


@pytest.mark.parametrize(
    ("nodes", "sizes"),
    [
        ([(0, 0), (255, 0)], [2]),  # a split with one child
        ([(255, 0), (0, 0), (255, 0)], [3]),  # a split that is its own child
        ([(9, 0), (255, 0), (255, 0)], [3]),  # no such column
        ([(255, 7)], [1]),  # no such category
        ([(255, 0)], [2]),
        ([(255, 0)], [2, -1]),
        ([], []),
    ],
)
def test_corrupted_trees_are_rejected(nodes, sizes):
    forest_group = fit_step(MissForestImputer(trees=1), make_mixed_frame()).state.groups[0]
    with pytest.raises(ValueError, match="forest"):
        replace(
            forest_group,
            final_forests={"soil": PackedForest(encode_array(np.array(nodes), "u1"), sizes)},
        )
