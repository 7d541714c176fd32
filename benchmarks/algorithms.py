"""Time pulcro's own algorithms against the libraries that also implement them.

    python benchmarks/algorithms.py

Each algorithm runs at a small and a large size that pulcro uses. Calls alternate on one thread,
and the table gives the median CPU time. Imports are timed separately, each in a new process.
"""

import argparse
import subprocess
import sys
import time
import warnings
from statistics import median

import lightgbm
import numpy as np
from sklearn import metrics
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.impute import IterativeImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from pulcro.core.columns import Task
from pulcro.evaluation.metrics import find_metric
from pulcro.kernels import boosting
from pulcro.methods.impute.boosted import FeatureBinner
from pulcro.methods.impute.regressions import GaussianModel
from pulcro.methods.labels import base_models
from pulcro.methods.labels.crossfit import FoldData
from pulcro.runtime.parallel import limit_threads

COLUMN_COUNT = 20
CASE_SECONDS = 1.0  # a case repeats for at least this long, and at least MIN_REPEATS times
MIN_REPEATS = 3
IMPORTED_MODULES = ("lightgbm", "sklearn.ensemble", "sklearn.linear_model", "sklearn.metrics")


def make_regression(row_count):
    """Return correlated features and a target with a nonlinear term."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, COLUMN_COUNT)) + rng.normal(size=(row_count, 1))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=row_count)


def make_boosting_cases(row_count):
    """Fit and predict one imputed feature. pulcro bins a table once for all its columns."""
    X, y = make_regression(row_count)
    tree_count, depth, learning_rate = 64, 5, 3 / 64
    bins = FeatureBinner.fit(X).transform(X)
    options = {"max_bin": 63, "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    dataset = lightgbm.Dataset(X, y, params=options).construct()
    options |= {"max_depth": depth, "num_leaves": 2**depth, "learning_rate": learning_rate}
    options |= {"feature_fraction": 4 / COLUMN_COUNT}  # pulcro tries 4 features at a node
    model = HistGradientBoostingRegressor(
        max_iter=tree_count,
        max_depth=depth,
        max_bins=63,
        min_samples_leaf=5,
        max_features=4 / COLUMN_COUNT,
        early_stopping=False,
    )

    def run_pulcro():
        rng = np.random.default_rng(0)
        features, thresholds, leaves = boosting.fit_trees(
            bins, y, tree_count, depth, learning_rate, rng
        )
        leaves = leaves.astype(np.float32)
        boosting.add_leaf_values(bins, features, thresholds, leaves, np.zeros(row_count))

    def run_lightgbm():
        lightgbm.train(options, dataset, tree_count).predict(X, num_threads=1)

    yield "Boosting", "LightGBM", run_pulcro, run_lightgbm
    yield "Boosting", "HistGradientBoosting", run_pulcro, lambda: model.fit(X, y).predict(X)


def make_label_model_cases(row_count):
    """Fit each base model of label noise detection on 4 folds, and predict the fifth."""
    X, y = (array.astype(np.float32) for array in make_regression(row_count * 5 // 4))
    X_train, X_test, y = X[:row_count], X[row_count:], y[:row_count]
    labels = (y > 0).astype(int)
    regression = FoldData(X_train, y[:, None], 0)
    classification = FoldData(X_train, np.eye(2, dtype=np.float32)[labels], 0)
    forest = ExtraTreesRegressor(20, min_samples_leaf=4)
    nystroem = make_pipeline(Nystroem(n_components=200), Ridge())
    logistic = LogisticRegression(tol=1e-3)
    yield (
        "Extra trees",
        "ExtraTreesRegressor",
        lambda: base_models.fit_forest(regression, regression.targets)(X_test),
        lambda: forest.fit(X_train, y).predict(X_test),
    )
    yield (
        "Ridge regression",
        "Ridge",
        lambda: base_models.fit_ridge(regression)(X_test),
        lambda: Ridge(3).fit(X_train, y).predict(X_test),
    )
    yield (
        "Kernel ridge regression",
        "Nystroem, Ridge",
        lambda: base_models.fit_kernel_ridge(regression)(X_test),
        lambda: nystroem.fit(X_train, y).predict(X_test),
    )
    yield (
        "Noise-tolerant logistic regression",
        "LogisticRegression",
        lambda: base_models.fit_logistic(classification)(X_test),
        lambda: logistic.fit(X_train, labels).predict_proba(X_test),
    )


def make_imputation_cases(row_count):
    X, _ = make_regression(row_count)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    imputer = IterativeImputer(LinearRegression())
    yield (
        "Linear imputation",
        "IterativeImputer",
        lambda: GaussianModel.fit(X).impute_matrix(X),
        lambda: imputer.fit_transform(X),
    )


def make_metric_cases(row_count):
    X, y = make_regression(row_count)
    y_pred, labels, scores = X[:, 0].copy(), (y > 0.5).astype(int), 1 / (1 + np.exp(-X[:, 0]))
    probabilities = np.column_stack([1 - scores, scores])
    references = {
        "roc_auc": lambda: metrics.roc_auc_score(labels, scores),
        "average_precision": lambda: metrics.average_precision_score(labels, scores),
        "accuracy": lambda: metrics.accuracy_score(labels, scores > 0.5),
        "balanced_accuracy": lambda: metrics.balanced_accuracy_score(labels, scores > 0.5),
        "f1": lambda: metrics.f1_score(labels, scores > 0.5, average="macro"),
        "log_loss": lambda: metrics.log_loss(labels, probabilities),
    }
    for name, reference in references.items():
        measure = find_metric(name, Task.CLASSIFICATION).compute_score
        yield name, "sklearn.metrics", lambda f=measure: f(labels, probabilities), reference
    references = {
        "mae": lambda: metrics.mean_absolute_error(y, y_pred),
        "rmse": lambda: metrics.root_mean_squared_error(y, y_pred),
        "r2": lambda: metrics.r2_score(y, y_pred),
    }
    for name, reference in references.items():
        measure = find_metric(name, Task.REGRESSION).compute_score
        yield name, "sklearn.metrics", lambda f=measure: f(y, y_pred), reference


# Each function that makes cases, with its row counts. The larger is pulcro's limit, if it has one.
SUITES = {
    make_boosting_cases: (500, 10_000),
    make_label_model_cases: (500, 20_000),
    make_imputation_cases: (500, 20_000),
    make_metric_cases: (200, 100_000),
}


def time_alternately(*functions):
    """Return the median CPU seconds of each function, after one warm-up call."""
    timings = [[] for _ in functions]
    while len(timings[0]) <= MIN_REPEATS or sum(map(sum, timings)) < CASE_SECONDS:
        for function, seconds in zip(functions, timings, strict=True):
            start = time.process_time()
            function()
            seconds.append(time.process_time() - start)
    return [median(seconds[1:]) for seconds in timings]


def time_import(module):
    """Return the CPU seconds that importing `module` adds to a process that has NumPy."""
    script = f"import numpy, time; t = time.process_time(); import {module}"
    script += "; print(time.process_time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print("| Algorithm | Library | Rows | pulcro, ms | Library, ms | Speedup |")
    print("|---|---|--:|--:|--:|--:|")
    with limit_threads(1), threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for make_cases, row_counts in SUITES.items():
            for row_count in row_counts:
                for name, library, *functions in make_cases(row_count):
                    pulcro_ms, library_ms = (1e3 * value for value in time_alternately(*functions))
                    print(
                        f"| {name} | {library} | {row_count:,} | {pulcro_ms:.3f} "
                        f"| {library_ms:.3f} | {library_ms / pulcro_ms:.1f} |",
                        flush=True,
                    )
    print()
    for module in (*IMPORTED_MODULES, "pulcro.kernels.boosting"):
        print(f"- import {module}: {time_import(module):.2f} s")


if __name__ == "__main__":
    main()
