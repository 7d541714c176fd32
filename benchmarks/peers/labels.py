"""Peers for label noise. A method that no package implements is written with scikit-learn.

Decision trees and SVMs release the GIL, so their peers use threads, which start faster.
"""

import numpy as np
from cases import MethodCase
from cleanlab.filter import find_label_issues
from cleanlab.regression.rank import get_label_quality_scores
from imblearn.over_sampling import SMOTE
from joblib import Parallel, delayed, parallel_config
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import minmax_scale, scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

TREE_PARAMETERS = {"criterion": "entropy", "min_samples_leaf": 2, "ccp_alpha": 0.002}


def make_folds(fold_count):
    return StratifiedKFold(fold_count, shuffle=True, random_state=0)


def predict_out_of_fold(model, X, y, fold_count):
    with parallel_config("threading"):
        return cross_val_predict(
            model, np.asarray(X), y.to_numpy(), cv=make_folds(fold_count), n_jobs=-1
        )


def resolve_contradictions(X, y):
    group = X.groupby(list(X.columns), dropna=False, sort=False).ngroup()
    label_fraction = y.groupby([group, y]).transform("size") / y.groupby(group).transform("size")
    majority_label = y.where(label_fraction > 0.5).groupby(group).transform("max")
    return X[majority_label.notna()], majority_label.dropna()


def relabel_knn(X, y):
    neighbor_indices = (
        NearestNeighbors(n_neighbors=3, n_jobs=-1).fit(minmax_scale(X)).kneighbors()[1]
    )
    return X, (y.to_numpy()[neighbor_indices].sum(axis=1) > 1).astype(int)


def relabel_entropy(X, y):
    probabilities = cross_val_predict(
        GaussianNB(), X.to_numpy(), y, cv=make_folds(10), method="predict_proba"
    )
    is_confident = -(probabilities * np.log2(probabilities + 1e-300)).sum(axis=1) < 0.3
    return X, np.where(is_confident, probabilities.argmax(axis=1), y)


def filter_ensemble(X, y):
    models = (
        DecisionTreeClassifier(**TREE_PARAMETERS),
        KNeighborsClassifier(1),
        LinearDiscriminantAnalysis(),
    )
    scaled = minmax_scale(X)
    keep_mask = np.any([predict_out_of_fold(model, scaled, y, 4) == y for model in models], axis=0)
    return X[keep_mask], y[keep_mask]


def filter_cvcf(X, y, fold_count=10):
    features, labels = X.to_numpy(np.float32), y.to_numpy()

    def find_misclassified(rows):
        tree = DecisionTreeClassifier(**TREE_PARAMETERS).fit(features[rows], labels[rows])
        return tree.predict(features) != labels

    splits = make_folds(fold_count).split(features, labels)
    votes = Parallel(-1, prefer="threads")(delayed(find_misclassified)(rows) for rows, _ in splits)
    keep_mask = np.sum(votes, axis=0) <= fold_count / 2
    return X[keep_mask], y[keep_mask]


def filter_ipf(X, y):
    initial_count, stable_iterations = len(X), 0
    while stable_iterations < 3:
        previous_count = len(X)
        X, y = filter_cvcf(X, y, 5)
        stable_iterations = (
            stable_iterations + 1 if previous_count - len(X) < 0.01 * initial_count else 0
        )
    return X, y


def filter_saturation(X, y):
    """Run the saturation filter in NumPy, with pulcro's tie-breaking. No package implements it."""
    literals = []
    for column in X.to_numpy().T:
        values, inverse = np.unique(column, return_inverse=True)
        positive_fraction = np.bincount(inverse, y) / np.bincount(inverse)
        cut_points = values[:-1][(positive_fraction[1:] + positive_fraction[:-1]) % 2 > 0]
        literals += [column <= cut_points[:, None], column > cut_points[:, None]]
    literal_matrix = np.vstack(literals).astype(float)
    class_indices = [np.flatnonzero(y == 1), np.flatnonzero(y == 0)]
    threshold = [1.5, 1, 0.75, 0.5][np.searchsorted([50, 100, 200], min(map(len, class_indices)))]
    while True:
        true_on_positive, false_on_negative = (
            literal_matrix[:, class_indices[0]],
            1 - literal_matrix[:, class_indices[1]],
        )
        cover_counts, selected_literals = true_on_positive.T @ false_on_negative, []
        weights = (cover_counts > 0) / cover_counts.clip(1)
        while weights.any():
            positive_index, negative_index = np.unravel_index(weights.argmax(), weights.shape)
            candidates = np.flatnonzero(
                true_on_positive[:, positive_index] * false_on_negative[:, negative_index]
            )
            gains = (true_on_positive[candidates] @ weights * false_on_negative[candidates]).sum(
                axis=1
            )
            selected_literals.append(candidates[gains.round(9).argmax()])
            weights *= 1 - np.outer(
                true_on_positive[selected_literals[-1]], false_on_negative[selected_literals[-1]]
            )
        cover_counts = true_on_positive[selected_literals].T @ false_on_negative[selected_literals]
        for literal in list(selected_literals):
            if (
                remaining_counts := cover_counts
                - np.outer(true_on_positive[literal], false_on_negative[literal])
            )[cover_counts > 0].all():
                cover_counts = remaining_counts
                selected_literals.remove(literal)
        row_weights = np.zeros(len(X))
        for literal in selected_literals:
            is_sole_cover = np.outer(true_on_positive[literal], false_on_negative[literal]) * (
                cover_counts == 1
            )
            for rows, row_mask in zip(
                class_indices, (is_sole_cover.any(axis=1), is_sole_cover.any(axis=0)), strict=True
            ):
                row_weights[rows] += row_mask / row_mask.sum()
        row_weights = row_weights.round(9)
        if row_weights.max() <= threshold:
            return X.iloc[np.concatenate(class_indices)], y.iloc[np.concatenate(class_indices)]
        class_indices = [rows[rows != row_weights.argmax()] for rows in class_indices]


def find_mlp_errors(features, labels, seed):
    """Fit an MLP, and return a mask of the rows that it misclassifies.

    The settings are the fastest found whose test loss is within 3% of pulcro's.
    """
    epoch_count, batch_size = (20, 500) if len(features) < 20_000 else (6, 1000)
    network = MLPClassifier(
        2 * features.shape[1], batch_size=batch_size, learning_rate_init=0.03, max_iter=epoch_count
    ).set_params(random_state=seed)
    return network.fit(features, labels).predict(features) != labels


def filter_cmtnn(X, y, job_count):
    features, labels = scale(X).astype(np.float32), y.to_numpy()
    tasks = (delayed(find_mlp_errors)(features, labels ^ flip, flip) for flip in (0, 1))
    keep_mask = ~np.all(Parallel(job_count)(tasks), axis=0)
    return X[keep_mask], y[keep_mask]


def relabel_posterior(X, y):
    model = HistGradientBoostingClassifier()
    probabilities = cross_val_predict(model, X, y, cv=make_folds(5), method="predict_proba")
    return X, np.where(
        find_label_issues(y, probabilities, n_jobs=1), probabilities.argmax(axis=1), y
    )


def filter_residuals(X, y):
    y_pred = cross_val_predict(HistGradientBoostingRegressor(), X, y, cv=5)
    keep_mask = get_label_quality_scores(y.to_numpy(), y_pred) > 0.01
    return X[keep_mask], y[keep_mask]


def make_cmtnn_peers(name, preprocess=lambda X, y: (X, y)):
    return {
        f"{name}, {description}": lambda X, y, job_count=job_count: filter_cmtnn(
            *preprocess(X, y), job_count
        )
        for description, job_count in (("one process", 1), ("two processes", 2))
    }


CASES = [
    MethodCase(
        "labels.contradictions",
        {"pandas": resolve_contradictions},
        numeric_count=0,
        categorical_count=6,
    ),
    MethodCase("labels.knn", {"scikit-learn": relabel_knn}, (2_000, 50_000)),
    MethodCase("labels.posterior", {"cleanlab, boosted trees": relabel_posterior}),
    # cleanlab's memory is quadratic in the row count here: 100,000 rows would need 75 GiB.
    MethodCase(
        "labels.residuals",
        {"cleanlab, boosted trees": filter_residuals},
        (2_000, 10_000),
        is_regression=True,
    ),
    MethodCase(
        "labels.tree",
        {
            "scikit-learn": lambda X, y: (
                X,
                predict_out_of_fold(DecisionTreeClassifier(**TREE_PARAMETERS), X, y, 10),
            )
        },
        (2_000, 50_000),
    ),
    MethodCase(
        "labels.svm",
        {"scikit-learn": lambda X, y: (X, predict_out_of_fold(SVC(), scale(X), y, 10))},
        (2_000, 10_000),
        wraps_peer=True,
    ),
    MethodCase("labels.entropy", {"scikit-learn": relabel_entropy}),
    MethodCase("labels.saturation", {"NumPy": filter_saturation}, (200, 500)),
    MethodCase("labels.ef", {"scikit-learn": filter_ensemble}, (2_000, 50_000)),
    MethodCase("labels.cvcf", {"scikit-learn": filter_cvcf}, (2_000, 50_000)),
    MethodCase("labels.ipf", {"scikit-learn": filter_ipf}, (2_000, 30_000)),
    MethodCase("labels.cmtnn", make_cmtnn_peers("scikit-learn")),
    MethodCase("balance.cmtnn_smote", make_cmtnn_peers("imbalanced-learn", SMOTE().fit_resample)),
]
