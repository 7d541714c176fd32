import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from samples import REQUIRED_PARAMETERS, make_mixed_frame
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import pulcro
from pulcro import CleanedClassifier, CleanedRegressor, steps
from pulcro.methods import list_methods

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")


def make_messy_data(regression=False, row_count=240):
    frame = make_mixed_frame(row_count, missing_fraction=0.05, regression=regression).to_pandas()
    frame.loc[::12, "depth"] = -999
    return frame.drop(columns="y"), frame["y"]


@parametrize_with_checks(
    [
        CleanedClassifier(LogisticRegression(), resources="low"),
        CleanedRegressor(Ridge(), resources="low"),
    ]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_cross_validation_on_a_messy_frame():
    scores = cross_val_score(
        CleanedClassifier(LogisticRegression()), *make_messy_data(), cv=3, scoring="roc_auc"
    )
    assert scores.mean() > 0.88


def test_every_row_gets_a_prediction():
    X, y = make_messy_data(regression=True)
    y_pred = cross_val_predict(CleanedRegressor(Ridge(), mode="rules"), X, y, cv=3)
    assert len(y_pred) == len(y)
    assert np.corrcoef(y_pred, y)[0, 1] > 0.8


def test_grid_search_sets_nested_and_cleaning_parameters():
    grid = {"estimator__alpha": [1, 1e6], "plan": [[], ["repair.markers"]]}
    search = GridSearchCV(CleanedRegressor(Ridge()), grid, cv=3).fit(
        *make_messy_data(regression=True)
    )
    assert search.best_params_ == {"estimator__alpha": 1, "plan": ["repair.markers"]}


def test_columns_are_matched_by_name_when_predicting():
    X, y = make_messy_data()
    model = pickle.loads(pickle.dumps(CleanedClassifier(resources="low").fit(X, y)))
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X.iloc[:, ::-1]))


@pytest.mark.parametrize("method", list_methods(), ids=lambda method: method.key)
def test_every_method_works_in_pipeline(method):
    frame = make_mixed_frame(regression=method.key == "labels.residuals").to_pandas()
    X, y = frame.iloc[:, :4], frame["y"]
    arguments = REQUIRED_PARAMETERS.get(method.key, {})
    if method.get_family() == "discretize":
        arguments = {"output": "codes"}
    step = clone(getattr(steps, method.get_class_name())(**arguments))
    needs_encoding = method.key == "transform.generalize"
    model = Ridge() if y.dtype == float else LogisticRegression(solver="newton-cholesky")
    pipeline = make_pipeline(step, *[steps.TransformOneHot()] * needs_encoding, model)
    assert pickle.loads(pickle.dumps(pipeline.fit(X, y))).score(X, y) > 0.6
    if "columns" in arguments:
        step.set_params(columns=["x2"])
    assert len(pipeline.fit(X.to_numpy(), y.to_numpy()).predict(X.to_numpy())) == len(X)


def test_pipeline_set_params_and_feature_names():
    X, y = make_messy_data()
    pipeline = Pipeline([("fill", steps.ImputeKnn()), ("choose", steps.FeaturesInfoGain())])
    selected_features = pipeline.set_params(choose__top=2).fit_transform(X, y)
    assert list(selected_features.columns) == list(pipeline.get_feature_names_out())
    assert selected_features.shape == (240, 2)


def test_labels_are_aligned_by_position():
    X = pd.read_csv(Path(__file__).parents[1] / "cases" / "shuffled_index.csv", index_col="row_key")
    y = X.pop("grade").to_numpy()
    by_series = steps.ImputeClassMean().fit_transform(X, pd.Series(y))
    pd.testing.assert_frame_equal(by_series, steps.ImputeClassMean().fit_transform(X, y))
    assert by_series.index.equals(X.index)
    assert not by_series.isna().any().any()


def test_sampler_preserves_label_dtype_and_index():
    frame = make_mixed_frame().to_pandas()
    X, y = steps.BalanceSmote().fit_resample(frame.drop(columns="y"), frame["y"] == "high")
    assert (y.dtype, y.mean()) == (bool, 0.5)
    assert y.index.equals(X.index)


def test_estimator_and_scorer_receive_original_labels():
    X, y = make_messy_data()
    estimator = LogisticRegression(class_weight={"high": 1000, "low": 1})
    model = CleanedClassifier(estimator, metric=make_scorer(f1_score, pos_label="high")).fit(X, y)
    assert (model.predict(X) == "high").mean() > 0.5 > (y == "high").mean()
    assert any(step["gain"] for step in model.steps_)


def test_excluded_leak_emits_warning():
    X, y = make_messy_data()
    with pytest.warns(pulcro.PulcroWarning, match='leak: "copy"'):
        CleanedClassifier(LogisticRegression(), resources="low").fit(X.assign(copy=y), y)


def test_fit_succeeds_when_folds_are_too_small_for_estimator():
    X, y = make_messy_data()
    assert len(CleanedClassifier(KNeighborsClassifier(200)).fit(X, y).predict(X)) == len(y)


def test_single_sequential_feature_is_kept():
    X = np.arange(200.0)[:, None]
    y = 2 * X[:, 0] + np.random.default_rng(0).normal(0, 30, 200)
    assert CleanedRegressor(Ridge()).fit(X, y).score(X, y) > 0.9
