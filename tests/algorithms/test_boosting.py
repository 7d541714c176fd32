"""The boosted trees of the search, against LightGBM."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pulcro.algorithms.boosting import fit_predict_boosting

ROW_COUNT = 900


def make_features(rng):
    """Return few distinct values per column, so that both libraries choose the same bins."""
    X = rng.integers([9, 30, 20, 12, 3], size=(ROW_COUNT, 5)).astype(float)
    signal = np.sin(X[:, 0]) + X[:, 1] / 15 + rng.normal(size=12)[X[:, 3].astype(int)] + X[:, 4] % 2
    is_missing = rng.random(ROW_COUNT) < 0.2
    X[is_missing, 2] = np.nan
    return X, signal + is_missing + rng.normal(size=ROW_COUNT)


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_predictions_match_lightgbm(class_count):
    X, y = make_features(np.random.default_rng(class_count))
    options = {"objective": "l2", "learning_rate": 0.2, "lambda_l2": 0.1, "verbose": -1}
    if class_count:
        y = np.argsort(np.argsort(y)) * class_count // ROW_COUNT
        options |= {"objective": "multiclass", "num_class": class_count}
    if class_count == 2:
        options |= {"objective": "binary", "num_class": 1}
    dataset = lightgbm.Dataset(X, y, categorical_feature=[3, 4])
    booster = lightgbm.train(options | {"num_threads": 1}, dataset, 5)

    def compute_differences(round_count):
        actual = fit_predict_boosting(X, X, [3, 4], y, class_count, round_count, 0.2)
        expected = booster.predict(X, num_iteration=round_count, num_threads=1)
        return np.abs((actual[:, 1] if class_count == 2 else actual) - expected) / expected.std()

    # The two break ties between splits differently, and later rounds spread the difference.
    assert np.median(compute_differences(1)) < 1e-5
    assert compute_differences(5).mean() < 0.15


@pytest.mark.parametrize("values", [np.nan, 1.0, [0.0, 1e308, -1e308, np.inf]])
def test_uninformative_features_give_the_class_priors(values):
    X, y = np.resize(values, (240, 1)), np.arange(240) // 4 % 3 // 2
    assert_allclose(fit_predict_boosting(X, X[:4], [], y, 2, 5, 0.2)[:, 1], 1 / 3, atol=1e-4)


def test_more_categories_than_bins_and_no_test_rows():
    X = np.arange(3000.0)[:, None] % 600
    assert fit_predict_boosting(X, X[:0], [0], X[:, 0], 0, 2, 0.2).shape == (0,)
