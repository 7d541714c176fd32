"""What the wrapped estimator receives: its encoding, the feature names and the sample weights."""

import os

import numpy as np
import pandas as pd
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from lightgbm import LGBMRegressor
from samples import make_mixed_frame, run_cli
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from pulcro import CleanedClassifier, CleanedRegressor, PulcroError, PulcroWarning, steps
from pulcro.runtime.parallel import get_thread_count, limit_threads

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

NATIVE_NAMES = ["depth", "day", "soil"]
ONE_HOT_NAMES = ["depth", "day", "soil_clay", "soil_loam", "soil_sand"]


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.weights_ = X, sample_weight
        return self


def make_dated_data():
    frame = make_mixed_frame(200, missing_fraction=0.05).to_pandas()
    days = np.random.default_rng(0).integers(0, 60, len(frame))
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    return frame[NATIVE_NAMES], days / 20 + 2 * (frame["soil"] == "loam")


@pytest.mark.parametrize(
    ("estimator", "encoding"),
    [
        (HistGradientBoostingRegressor(max_iter=30), "native"),
        (LGBMRegressor(n_estimators=30, verbose=-1), "native"),
        (RandomForestRegressor(5, random_state=0), "ordinal"),
        (GradientBoostingRegressor(n_estimators=30), "ordinal"),
        (TransformedTargetRegressor(HistGradientBoostingRegressor(max_iter=30)), "ordinal"),
        (Ridge(), "one_hot"),
        (make_pipeline(StandardScaler(), Ridge()), "one_hot"),
        (KNeighborsRegressor(), "robust"),
        (SVR(), "robust"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_encoding_suits_the_estimator(estimator, encoding):
    X, y = make_dated_data()
    model = CleanedRegressor(estimator, plan=[]).fit(X[:150], y[:150])
    assert model.encoder_.encoding == encoding
    expected_names = NATIVE_NAMES if encoding in ("native", "ordinal") else ONE_HOT_NAMES
    assert list(model.get_feature_names_out()) == expected_names
    assert model.preprocess_rows(X).shape == (200, len(expected_names))
    assert model.score(X[150:], y[150:]) > 0.75  # needs both the date and the category


def test_boosting_gets_names_and_native_categories():
    X, y = make_dated_data()
    histogram, lightgbm = (
        CleanedRegressor(estimator, plan=[]).fit(X, y).estimator_
        for estimator in (HistGradientBoostingRegressor(max_iter=1), LGBMRegressor(verbose=-1))
    )
    assert list(histogram.feature_names_in_) == lightgbm.feature_name_ == NATIVE_NAMES
    assert histogram.is_categorical_.tolist() == [False, False, True]
    assert lightgbm.booster_.params["categorical_column"] == [2]


def test_absent_time_column_is_reported():
    X, y = make_dated_data()
    model = CleanedRegressor(Ridge(), plan=[], time="day").fit(X, y)
    with pytest.warns(PulcroWarning, match='no column "day"'):
        assert np.isfinite(model.predict(X.drop(columns="day"))).all()


def test_weights_follow_dropped_and_added_rows():
    frame = make_mixed_frame(120).to_pandas()
    X, y = frame[["width", "depth"]], frame["y"]
    weights = X["width"].mask(X.index < 10, 0)
    plan = ["labels.knn", "balance.random_over", {"method": "instances.sample"}]
    recorder = CleanedClassifier(RecordingClassifier(), encode="ordinal", plan=plan)
    fitted = recorder.fit(X, y, sample_weight=weights).estimator_
    assert len(np.unique(fitted.weights_)) < len(fitted.weights_) != 110
    np.testing.assert_array_equal(fitted.weights_, fitted.X_[:, 0])


def test_weights_reach_the_last_step_of_a_pipeline():
    X, y = make_dated_data()
    pipeline = make_pipeline(StandardScaler(), RecordingClassifier())
    model = CleanedClassifier(pipeline, plan=[]).fit(X, y > 2, sample_weight=np.arange(1, 201))
    assert model.estimator_[-1].weights_.tolist() == list(range(1, 201))
    with pytest.raises(PulcroError, match="KNeighborsRegressor does not take sample_weight"):
        CleanedRegressor(KNeighborsRegressor()).fit(X, y, sample_weight=2)


@pytest.mark.parametrize(
    "y", [np.eye(4)[:, :2], np.zeros(4), np.arange(4).astype("datetime64[D]")], ids=str
)
def test_unsupervised_steps_take_any_y(y):
    X = np.array([[1.0], [1.0], [np.nan], [4.0]])
    assert steps.ImputeMedian().fit_transform(X, y).ravel().tolist() == [1, 1, 1, 4]
    np.testing.assert_array_equal(steps.DeleteRows().fit_resample(X, y)[1], y[[0, 1, 3]])


def test_derived_columns_are_named_after_input_features():
    one_hot = steps.TransformOneHot().fit(np.array([["u"], ["x0"]] * 3, object))
    assert one_hot.get_feature_names_out(["c"]).tolist() == ["c_u", "c_x0"]
    products = steps.TransformPolynomial().fit(np.random.default_rng(0).normal(size=(9, 2)))
    assert set(products.get_feature_names_out(["a", "b"])) == {"a", "b", "a^2", "a*b", "b^2"}
    with pytest.raises(ValueError, match="input_features should have length"):
        products.get_feature_names_out(["a"])


@pytest.mark.parametrize("sampler", [steps.BalanceRandomOver(), steps.BalanceRandomUnder()])
def test_samplers_work_in_balanced_bagging(sampler):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X[:, 0] > 0.5
    ensemble = BalancedBaggingClassifier(n_estimators=3, sampler=sampler, random_state=0)
    assert ensemble.fit(X, y).score(X, y) > 0.9
    rows, labels = sampler.fit_resample(X, y)
    assert labels.mean() == 0.5
    np.testing.assert_array_equal(rows, X[sampler.sample_indices_])


def test_negative_jobs_count_from_all_cores(monkeypatch, tmp_path):
    frame = make_mixed_frame(40)
    frame.write_csv(tmp_path / "plants.csv")
    assert run_cli("diagnose", tmp_path / "plants.csv", "--jobs", "-1").status == 0
    CleanedClassifier(LogisticRegression(), plan=[], jobs=-1).fit(frame.drop("y"), frame["y"])
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    for jobs, expected in ((-1, 8), (-2, 7), (-20, 1)):
        with limit_threads(jobs):
            assert get_thread_count() == expected
    with pytest.raises(PulcroError, match="jobs cannot be 0"):
        CleanedRegressor(jobs=0).fit(frame.drop("y"), frame["depth"])
