"""Fits of scikit-learn and LightGBM on arrays. Run as a script, it is the worker for them."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
lazy from sklearn.linear_model import LogisticRegression, Ridge
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
lazy from threadpoolctl import threadpool_limits

from pulcro.errors import PulcroError
from pulcro.runtime.parallel import raise_if_cancelled
from pulcro.runtime.subprocess_worker import has_worker, serve_calls

type Array = NDArray[Any]


def import_libraries() -> None:
    """Import scikit-learn and LightGBM, unless a worker fits their models."""
    if not has_worker():
        import_module("sklearn.linear_model")
        import_module("sklearn.tree")
        _import_lightgbm()


def _import_lightgbm() -> ModuleType:
    """Import LightGBM, whose wheels need the system's OpenMP runtime."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise PulcroError(
            "LightGBM cannot be loaded. It needs the OpenMP runtime: run "
            '"brew install libomp" on macOS or "apt install libgomp1" on Debian and Ubuntu, or '
            f"install the Microsoft Visual C++ Redistributable on Windows. The cause: {error}"
        ) from error


def make_linear_model(is_classification: bool, seed: int) -> Any:
    return LogisticRegression(tol=1e-3) if is_classification else Ridge()


def make_tree(is_classification: bool, seed: int) -> Any:
    estimator_class = DecisionTreeClassifier if is_classification else DecisionTreeRegressor
    return estimator_class(random_state=seed)


def make_forest(is_classification: bool, seed: int) -> Any:
    estimator_class = RandomForestClassifier if is_classification else RandomForestRegressor
    return estimator_class(50, max_features=0.3, random_state=seed)


def fit_predict_estimator(
    make_estimator: Callable[[bool, int], Any],
    train: Array,
    test: Array,
    y_train: Array,
    is_classification: bool,
    seed: int,
) -> Array:
    """Return the class probabilities or the values of `test`."""
    estimator = make_estimator(is_classification, seed).fit(train, y_train)
    predict = estimator.predict_proba if is_classification else estimator.predict
    return np.asarray(predict(test), float)


def fit_predict_lightgbm(
    parameters: dict[str, Any],
    round_count: int,
    train: Array,
    test: Array,
    y_train: Array,
    categorical_indices: list[int],
) -> tuple[Array, list[float]]:
    """Return the predictions for `test`, and the total gain from each column."""
    lightgbm = _import_lightgbm()
    booster = lightgbm.train(
        parameters,
        lightgbm.Dataset(train, y_train, categorical_feature=categorical_indices),
        round_count,
        keep_training_booster=True,  # or else LightGBM writes the model to text and parses it
        callbacks=[lambda _: raise_if_cancelled()],
    )
    gains = booster.feature_importance("gain").tolist()
    return np.asarray(booster.predict(test, num_threads=1)), gains


def _set_up_worker() -> None:
    import_libraries()
    threadpool_limits(1, "blas")  # as in the caller, because rounding depends on the threads


if __name__ == "__main__":
    serve_calls(_set_up_worker)
