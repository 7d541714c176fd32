"""Peers of the `features.` methods. None has MDLP, so they use ten quantile bins, which is faster.

Focus, LVF, LVW and class separability have no Python peer.
"""

import fast_select
import numpy as np
from cases import MethodCase
from fast_select.mutual_information import calculate_mi_single_pair
from feature_engine.selection import DropCorrelatedFeatures
from scipy import stats
from skfeature.function.information_theoretical_based.MIFS import mifs
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import (
    SelectFpr,
    SelectFromModel,
    SequentialFeatureSelector,
    f_regression,
)
from sklearn.linear_model import LassoLarsIC, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler, scale


def bin_features(X):
    return KBinsDiscretizer(10, encode="ordinal").fit_transform(X).astype(np.int32)


def make_top_k_peer(score_feature):
    def select_features(X, y):
        scores = [score_feature(column, y.to_numpy()) for column in bin_features(X).T]
        return X.iloc[:, np.argsort(scores)[-6:]]

    return select_features


def compute_information_gain(column, y):
    return calculate_mi_single_pair(np.ascontiguousarray(column), y, backend="cpu")


def compute_gain_ratio(column, y):
    return compute_information_gain(column, y) / stats.entropy(np.bincount(column))


def compute_chi2(column, y):
    counts = np.bincount(2 * column + y, minlength=2 * column.max() + 2).reshape(-1, 2)
    return stats.chi2_contingency(counts, correction=False).statistic


def select_by_pearson(X, y):
    return SelectFpr(f_regression).set_output(transform="pandas").fit_transform(X, y)


def select_by_spearman(X, y):
    return X.loc[:, f_regression(stats.rankdata(X, axis=0), stats.rankdata(y))[1] < 0.05]


def select_by_mrmr(X, y):
    return X.iloc[:, fast_select.mRMR(6, backend="cpu").fit(bin_features(X), y).top_features_]


def make_stepwise_peer(direction, job_count):
    """Return a sequential selector with pulcro's default model, metric and stopping rule."""

    def score_model(model, X, y):
        return -np.log(((model.predict(X) - y) ** 2).mean())

    def select_features(X, y):
        tolerance = 2 / len(X) * (1 if direction == "forward" else -1)
        selector = SequentialFeatureSelector(
            Ridge(), tol=tolerance, direction=direction, scoring=score_model, n_jobs=job_count
        )
        return X.loc[:, selector.fit(scale(X), y.to_numpy()).get_support()]

    return select_features


def select_by_forest(X, y):
    """Select features with pulcro's forest settings, comparing each with a shuffled copy."""
    sample_size = min(len(X), 5000)
    model = RandomForestRegressor(
        60,
        max_features=0.3,
        max_samples=sample_size,
        min_samples_leaf=int(sample_size**0.5 / 3),
        n_jobs=-1,
    )
    model.fit(np.hstack([X, np.random.default_rng(0).permutation(X)]), y)
    importances, shuffled_importances = model.feature_importances_.reshape(2, -1)
    return X.loc[:, importances > 2 * shuffled_importances]


def select_by_lasso(X, y):
    return X.loc[:, SelectFromModel(LassoLarsIC("bic")).fit(scale(X), y).get_support()]


def project_pca(X, y):
    return (
        make_pipeline(StandardScaler(), PCA(0.95)).set_output(transform="pandas").fit_transform(X)
    )


TOP_SIX = {"top": 6}
CASES = [
    MethodCase(
        "features.info_gain",
        {"fast-select": make_top_k_peer(compute_information_gain)},
        parameters=TOP_SIX,
    ),
    MethodCase(
        "features.gain_ratio",
        {"fast-select": make_top_k_peer(compute_gain_ratio)},
        parameters=TOP_SIX,
    ),
    MethodCase("features.chi2", {"SciPy": make_top_k_peer(compute_chi2)}, parameters=TOP_SIX),
    MethodCase("features.pearson", {"scikit-learn": select_by_pearson}, is_regression=True),
    MethodCase("features.spearman", {"SciPy": select_by_spearman}, is_regression=True),
    MethodCase(
        "features.correlation",
        {"Feature-engine": lambda X, y: DropCorrelatedFeatures(threshold=0.9).fit_transform(X)},
        numeric_count=40,
    ),
    MethodCase(
        "features.cfs",
        {"fast-select": lambda X, y: fast_select.CFS(backend="cpu").fit_transform(X, y)},
    ),
    MethodCase(
        "features.mifs",
        {
            "skfeature": lambda X, y: mifs(
                bin_features(X), y.to_numpy(), n_selected_features=6, beta=0.5
            )
        },
        row_counts=(2_000, 30_000),
        parameters=TOP_SIX,
    ),
    MethodCase("features.mrmr", {"fast-select": select_by_mrmr}, parameters=TOP_SIX),
    MethodCase(
        "features.relieff",
        {
            "fast-select": lambda X, y: fast_select.ReliefF(
                6, n_neighbors=10, backend="cpu"
            ).fit_transform(X, y)
        },
        row_counts=(2_000, 20_000),
        parameters=TOP_SIX | {"sample": 20_000},
    ),
    *(
        MethodCase(
            key,
            {
                "scikit-learn": make_stepwise_peer(direction, None),
                "scikit-learn, all cores": make_stepwise_peer(direction, -1),
            },
            row_counts=(2_000, 50_000),
            is_regression=True,
        )
        for key, direction in (("features.sfs", "forward"), ("features.sbe", "backward"))
    ),
    MethodCase("features.embedded", {"scikit-learn forest": select_by_forest}, wraps_peer=True),
    MethodCase(
        "features.embedded",
        {"scikit-learn lasso": select_by_lasso},
        parameters={"model": "l1"},
        is_regression=True,
    ),
    MethodCase("features.pca", {"scikit-learn": project_pca}, wraps_peer=True),
]
