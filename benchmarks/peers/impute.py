import numpy as np
import pandas as pd
from cases import MethodCase
from imputation import impute_missforest
from scipy.stats import trim_mean
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression


def make_simple_peer(strategy):
    return lambda X, y: SimpleImputer(strategy=strategy).fit_transform(X)


def make_iterative_peer(**settings):
    return lambda X, y: IterativeImputer(random_state=0, **settings).fit_transform(X)


def impute_hot_deck(X, y):
    return X.fillna(X.dropna().sample(len(X), replace=True, random_state=0).set_axis(X.index))


def impute_logistic(X, y):
    """Impute by chained logistic regressions, with two iterations instead of the usual ten."""
    numeric, categorical = X.select_dtypes("number"), X.select_dtypes(exclude="number")
    numeric = ((numeric - numeric.mean()) / numeric.std()).fillna(0).to_numpy()
    categorical = categorical.fillna(categorical.mode().iloc[0])
    for name in [*categorical.columns] * 2:
        predictors = np.hstack([numeric, pd.get_dummies(categorical.drop(columns=name))])
        is_missing = X[name].isna().to_numpy()
        model = LogisticRegression(tol=1e-3).fit(
            predictors[~is_missing], categorical[name][~is_missing]
        )
        categorical.loc[is_missing, name] = model.predict(predictors[is_missing])
    return X.assign(**categorical)


def make_univariate_case(key, compute_fill_values, strategy, **table_options):
    peers = {
        "pandas": lambda X, y: X.fillna(compute_fill_values(X)),
        "scikit-learn": make_simple_peer(strategy),
    }
    return MethodCase(key, peers, missing_fraction=0.1, **table_options)


FOREST = RandomForestRegressor(100, max_features="sqrt", min_samples_split=6, n_jobs=-1)

CASES = [
    make_univariate_case("impute.constant", lambda X: 0, "constant"),
    make_univariate_case("impute.mean", pd.DataFrame.mean, "mean"),
    make_univariate_case("impute.median", pd.DataFrame.median, "median"),
    make_univariate_case(
        "impute.mode",
        lambda X: X.mode().iloc[0],
        "most_frequent",
        numeric_count=0,
        categorical_count=12,
    ),
    MethodCase(
        "impute.trimmed_mean",
        {"SciPy": lambda X, y: X.fillna(X.apply(lambda column: trim_mean(column.dropna(), 0.1)))},
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.class_mean",
        {"pandas": lambda X, y: X.fillna(X.groupby(y).transform("mean"))},
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.locf", {"pandas": lambda X, y: X.ffill().fillna(X.median())}, missing_fraction=0.1
    ),
    MethodCase("impute.hot_deck", {"pandas": impute_hot_deck}, missing_fraction=0.1),
    MethodCase(
        "impute.knn",
        {"scikit-learn": lambda X, y: KNNImputer().fit_transform(X)},
        row_counts=(1_000, 10_000),
        parameters={"scale": False},
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.linear",
        {"scikit-learn": make_iterative_peer(estimator=LinearRegression())},
        row_counts=(2_000, 50_000),
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.bayesian",
        {"scikit-learn": make_iterative_peer(sample_posterior=True)},
        row_counts=(2_000, 50_000),
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.logistic",
        {"scikit-learn": impute_logistic},
        row_counts=(2_000, 100_000),
        numeric_count=8,
        categorical_count=4,
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.missforest",
        # Three iterations: fewer than missForest's stopping criterion usually needs.
        {"scikit-learn": make_iterative_peer(estimator=FOREST, max_iter=3)},
        row_counts=(500, 3_000),
        numeric_count=6,
        missing_fraction=0.1,
    ),
    MethodCase(
        "impute.best",
        {"missForest on scikit-learn": lambda X, y: impute_missforest(X)},
        row_counts=(500, 2_000),
        numeric_count=4,
        categorical_count=2,
        missing_fraction=0.1,
    ),
]
