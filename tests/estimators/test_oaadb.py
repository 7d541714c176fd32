import numpy as np
import pytest
from samples import make_mixed_frame
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from pulcro import OAADBClassifier, PulcroError

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")


def make_ordinal_data(row_count=500, seed=0):
    """Return mixed columns with missing values, and 3 ordered classes with a rare middle one."""
    X = make_mixed_frame(row_count, seed, missing_fraction=0.04, regression=True).to_pandas()
    return X, np.array(["low", "middle", "top"])[np.digitize(X.pop("y"), [106, 112])]


@parametrize_with_checks([OAADBClassifier()])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [None, LogisticRegression(), LinearSVC()], ids=str)
def test_accepts_mixed_types_and_missing_values(estimator):
    model, (X, y) = OAADBClassifier(estimator).fit(*make_ordinal_data()), make_ordinal_data(seed=1)
    X.loc[0, "soil"] = "peat"
    probabilities = model.predict_proba(X.iloc[:, ::-1])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (model.classes_[probabilities.argmax(axis=1)] == model.predict(X)).all()
    assert model.score(X, y) > 0.65


def test_balancing_helps_the_rare_class():
    X, y = make_ordinal_data(2000, seed=1)
    unbalanced, balanced = (
        OAADBClassifier(ratio=r).fit(*make_ordinal_data()).predict(X) for r in (0.01, 1)
    )
    assert (balanced[y == "middle"] == "middle").mean() > (
        unbalanced[y == "middle"] == "middle"
    ).mean()
    assert balanced_accuracy_score(y, balanced) > balanced_accuracy_score(y, unbalanced)


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.positive_rate_, self.model_ = y.mean(), LogisticRegression().fit(X, y)
        return self

    def predict_proba(self, X):
        self.scores_ = self.model_.predict_proba(X)[:, 1]
        return self.model_.predict_proba(X)


def test_balanced_models_decide_only_ambiguous_rows():
    X, y = make_ordinal_data()
    model = OAADBClassifier(RecordingClassifier(), order="clean_first").fit(X, y)
    assert [estimator.positive_rate_ for estimator in model.plain_] == [
        (y == c).mean() for c in model.classes_
    ]
    assert [estimator.positive_rate_ for estimator in model.balanced_] == [0.5] * 3
    y_pred = np.searchsorted(model.classes_, model.predict(X))
    plain_scores, balanced_scores = (
        np.array([m.scores_ for m in ms]) for ms in (model.plain_, model.balanced_)
    )
    is_unambiguous = (plain_scores >= 0.5).sum(axis=0) == 1
    assert 0 < is_unambiguous.mean() < 1
    assert (y_pred[is_unambiguous] == plain_scores.argmax(axis=0)[is_unambiguous]).all()
    assert (y_pred[~is_unambiguous] == balanced_scores.argmax(axis=0)).all()


def test_result_is_independent_of_thread_count():
    X, y = make_ordinal_data(200)
    serial, parallel = (OAADBClassifier(jobs=jobs).fit(X, y).predict_proba(X) for jobs in (1, 3))
    np.testing.assert_array_equal(serial, parallel)


@pytest.mark.parametrize(
    ("parameters", "labels", "expected_message"),
    [
        ({"ratio": 2}, list("ab"), "ratio"),
        ({"estimator": DummyRegressor()}, list("ab"), "predict_proba"),
        ({}, ["a", None], "missing values"),
        ({}, list("aa"), "one class"),
    ],
)
def test_invalid_input_raises(parameters, labels, expected_message):
    with pytest.raises(PulcroError, match=expected_message):
        OAADBClassifier(**parameters).fit(np.arange(20.0)[:, None], labels * 10)
