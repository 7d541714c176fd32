"""Peers for outliers. Each scales features if needed, scores rows and drops by a threshold."""

import numpy as np
from cases import MethodCase
from coniferest.isoforest import IsolationForest as Coniferest
from dbscan import DBSCAN as parallel_dbscan
from pyod.models.abod import ABOD
from pyod.models.sod import SOD
from scipy.spatial import cKDTree
from sklearn.cluster import DBSCAN, OPTICS
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor


def scale_minmax(X):
    values = np.ascontiguousarray(X)
    return (values - values.min(axis=0)) / np.ptp(values, axis=0)


def make_threshold_peer(score_rows, preprocess=scale_minmax):
    def run_peer(X, y):
        scores = score_rows(preprocess(X))
        q1, q3 = np.quantile(scores, [0.25, 0.75])
        return X[scores <= q3 + 1.5 * (q3 - q1)]

    return run_peer


def make_lof_peer(algorithm):
    model = LocalOutlierFactor(10, algorithm=algorithm, n_jobs=-1)
    return make_threshold_peer(lambda values: -model.fit(values).negative_outlier_factor_)


def make_dbscan_peer(fit_clusters):
    def run_peer(X, y):
        values = scale_minmax(X)
        radii = np.sort(cKDTree(values).query(values, [5], workers=-1)[0].ravel())
        eps = radii[(np.linspace(radii[0], radii[-1], len(radii)) - radii).argmax()]
        return X[fit_clusters(values, eps) >= 0]

    return run_peer


def score_optics(values):
    # slower with n_jobs > 1
    model = OPTICS(cluster_method="dbscan", eps=0.2).fit(values)
    return np.minimum(model.reachability_, model.core_distances_)


def make_forest_peer(make_model):
    return make_threshold_peer(
        lambda values: -make_model().fit(values).score_samples(values), np.ascontiguousarray
    )


def clip_outliers(X, y):
    q1, q3 = np.quantile(X, [0.25, 0.75], axis=0)
    return np.clip(X.to_numpy(), q1 - 3 * (q3 - q1), q3 + 3 * (q3 - q1))


# outliers.grid_subspace has no Python peer.
CASES = [
    MethodCase(
        "outliers.lof",
        {
            "scikit-learn kd_tree": make_lof_peer("kd_tree"),
            "scikit-learn brute": make_lof_peer("brute"),
        },
        row_counts=(2_000, 50_000),
    ),
    MethodCase(
        "outliers.dbscan",
        {
            "scikit-learn": make_dbscan_peer(lambda X, eps: DBSCAN(eps, n_jobs=-1).fit_predict(X)),
            "dbscan": make_dbscan_peer(lambda X, eps: parallel_dbscan(X, eps, 5)[0]),
        },
        row_counts=(2_000, 30_000),
    ),
    MethodCase(
        "outliers.optics",
        {"scikit-learn": make_threshold_peer(score_optics)},
        row_counts=(1_000, 8_000),
    ),
    MethodCase(
        "outliers.abod",
        {
            "PyOD": make_threshold_peer(
                lambda X: ABOD(n_neighbors=10, n_jobs=-1).fit(X).decision_scores_
            )
        },
        row_counts=(2_000, 30_000),
    ),
    MethodCase(
        "outliers.sod",
        {"PyOD": make_threshold_peer(lambda X: SOD(n_jobs=-1).fit(X).decision_scores_)},
        row_counts=(1_000, 4_000),
    ),
    MethodCase(
        "outliers.isolation_forest",
        {
            "scikit-learn": make_forest_peer(lambda: IsolationForest(n_jobs=-1)),
            "coniferest": make_forest_peer(Coniferest),
        },
    ),
    MethodCase("outliers.clip", {"NumPy": clip_outliers}),
]
