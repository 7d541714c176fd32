"""The search's boosted trees for many classes, against scikit-learn."""

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from pulcro.algorithms.boosting import fit_predict_boosting

CLASS_COUNT, TRAIN_COUNT = 30, 900
LABELS = np.arange(1500) % CLASS_COUNT


def predict_test_rows(X, categorical_indices=()):
    train, test = X[:TRAIN_COUNT], X[TRAIN_COUNT:]
    return fit_predict_boosting(
        train, test, categorical_indices, LABELS[:TRAIN_COUNT], CLASS_COUNT, 15, 0.25
    )


def test_gaussian_classes_are_ranked_almost_as_by_the_optimal_model():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 2, (CLASS_COUNT, 5))[LABELS] + rng.normal(size=(len(LABELS), 5))
    optimal_model = LinearDiscriminantAnalysis().fit(X[:TRAIN_COUNT], LABELS[:TRAIN_COUNT])
    actual, expected = (
        roc_auc_score(LABELS[TRAIN_COUNT:], probabilities, multi_class="ovr")
        for probabilities in (predict_test_rows(X), optimal_model.predict_proba(X[TRAIN_COUNT:]))
    )
    assert expected - 0.03 < actual < expected


def test_categories_and_missing_values_together_identify_the_class():
    categories = np.random.default_rng(0).permutation(CLASS_COUNT // 2)[LABELS // 2]
    X = np.column_stack([categories, np.where(LABELS % 2, np.nan, 1)])
    assert (predict_test_rows(X, [0]).argmax(axis=1) == LABELS[TRAIN_COUNT:]).all()


def test_constant_features_give_the_class_priors():
    np.testing.assert_allclose(predict_test_rows(np.ones((len(LABELS), 2))), 1 / CLASS_COUNT, 1e-4)
