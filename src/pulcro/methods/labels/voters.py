"""Classifiers that vote on labels. Each factory preprocesses the table once for all folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.special import betaincinv
lazy from sklearn.svm import SVC

from pulcro.algorithms.robust_encoding import RobustEncoder
from pulcro.algorithms.voting import ABSTAIN, FittedVoter, Voter, Votes, scores_to_votes
from pulcro.core.table import FloatArray, IntArray, Mask, Table
from pulcro.neighbors import search
lazy from pulcro.kernels import c45

SHRINKAGE = 1e-3  # fraction of a column's variance added to its within-class variance


def make_imputed_points(train: Table, names: Sequence[str], scale: bool = True) -> search.Points:
    """Return points with median-imputed numbers, and missing categories as their own category."""
    points = search.make_points(train, names, scale)
    for column in points.numbers.T:
        if (is_missing := np.isnan(column)).any():
            column[is_missing] = (
                0 if is_missing.all() else np.quantile(column[~is_missing], 0.5, method="lower")
            )
    return search.Points(points.numbers, points.codes + 1)


def make_tree_voter(train: Table, names: Sequence[str], confidence: float) -> Voter:
    """Return a C4.5 voter (Quinlan 1993) with binary splits, pruned by subtree replacement."""
    points = make_imputed_points(train, names, scale=False)
    labels = train.classes[1].astype(np.uint32)
    values = np.ascontiguousarray(np.vstack([points.numbers.T, points.codes.T]))
    numeric_count, class_count = points.numbers.shape[1], len(train.classes[0])
    sorted_rows = [column.argsort().astype(np.uint32) for column in values]
    sizes = np.arange(len(train) + 1, dtype=np.float64)
    xlogx = sizes * np.log2(sizes.clip(1))

    def fit(train_mask: Mask) -> FittedVoter:
        order = np.stack([rows.compress(train_mask.take(rows)) for rows in sorted_rows])
        nodes, cuts = (
            np.zeros((order.shape[1], c45.FIELD_COUNT), np.int64),
            np.zeros(order.shape[1]),
        )
        nodes[0, c45.STOP] = order.shape[1]
        counts, row_buffer = (np.empty((2, size), np.uint32) for size in (class_count, len(train)))
        buffers = counts, np.empty((len(values), 3)), row_buffer
        finished_count, node_count = 0, 1
        while finished_count < node_count:
            finished_count, node_count = c45.grow_tree(
                values,
                numeric_count,
                labels,
                xlogx,
                order,
                nodes,
                cuts,
                finished_count,
                node_count,
                *buffers,
            )
        nodes = nodes[:node_count]
        size, correct_counts = (
            nodes[:, c45.STOP] - nodes[:, c45.START],
            nodes[:, c45.MAJORITY_COUNT],
        )
        c45.prune_tree(
            nodes, size * betaincinv(size - correct_counts + 1, correct_counts, 1 - confidence)
        )
        predictions, confidences = nodes[:, c45.LABEL], (correct_counts + 1) / (size + 2)

        def predict(rows: IntArray) -> Votes:
            leaves = np.empty_like(rows)
            c45.find_leaves(values, numeric_count, nodes, cuts, rows, leaves)
            return predictions[leaves], confidences[leaves]

        return predict

    return fit


def make_nearest_neighbor_voter(train: Table, names: Sequence[str]) -> Voter:
    points, labels = make_imputed_points(train, names), train.classes[1]

    def fit(train_mask: Mask) -> FittedVoter:
        train_inputs, train_labels = points.take(train_mask), labels[train_mask]
        return lambda rows: (
            train_labels[search.find_neighbors(train_inputs, 1, points.take(rows))[0][:, 0]],
            np.ones(len(rows)),
        )

    return fit


def make_lda_voter(train: Table, names: Sequence[str]) -> Voter:
    """Return a voter that uses Fisher's linear discriminant."""
    inputs = RobustEncoder.fit_transform_columns(train, names)[1].astype(np.float64)
    labels, ridge = train.classes[1], np.diag(SHRINKAGE * inputs.var(axis=0) + 1e-9)

    def fit(train_mask: Mask) -> FittedVoter:
        train_inputs, train_labels = inputs[train_mask], labels[train_mask]
        sizes = np.bincount(train_labels)
        means = _sum_by_class(train_inputs.T, train_labels, len(sizes)) / sizes.clip(1)[:, None]
        within_covariance = (train_inputs.T @ train_inputs - means.T * sizes @ means) / len(
            train_inputs
        )
        weights = np.linalg.solve(within_covariance + ridge, means.T).T
        offsets = _compute_log(sizes) - (weights * means).sum(axis=1) / 2
        return lambda rows: scores_to_votes(weights @ inputs[rows].T + offsets[:, None])

    return fit


def make_svm_voter(train: Table, names: Sequence[str], c: float) -> Voter:
    inputs, labels = RobustEncoder.fit_transform_columns(train, names)[1], train.classes[1]

    def fit(train_mask: Mask) -> FittedVoter:
        classifier = SVC(C=c, random_state=0).fit(inputs[train_mask], labels[train_mask])

        def predict(rows: IntArray) -> Votes:
            margins = classifier.decision_function(inputs[rows]).T
            predictions, confidences = scores_to_votes(
                margins if margins.ndim > 1 else np.outer([-1, 1], margins)
            )
            return classifier.classes_[predictions], confidences

        return predict

    return fit


def make_naive_bayes_voter(train: Table, names: Sequence[str], max_entropy: float) -> Voter:
    """Return a Gaussian and Laplace-smoothed categorical naive Bayes voter.

    It ignores missing values, and abstains unless its normalized entropy is below `max_entropy`.
    """
    points, labels = search.make_points(train, names), train.classes[1]
    class_count, category_counts = len(train.classes[0]), points.codes.max(axis=0) + 1
    is_observed = ~np.isnan(points.numbers.T)
    numbers = np.where(is_observed, points.numbers.T, 0)

    def compute_moments(rows: IntArray | slice) -> FloatArray:
        values = numbers[:, rows]
        return np.vstack([is_observed[:, rows], values, values * values])

    def compute_statistics(rows: IntArray | slice) -> list[Any]:
        """Return each class's size, moments, and counts of missing values and categories."""
        row_labels = labels[rows]
        tables = [
            np.bincount(
                (codes[rows] + 1) * class_count + row_labels, minlength=(size + 1) * class_count
            )
            for codes, size in zip(points.codes.T, category_counts, strict=True)
        ]
        sums = _sum_by_class(compute_moments(rows), row_labels, class_count)
        return [np.bincount(row_labels, minlength=class_count), sums, *tables]

    totals = compute_statistics(slice(None))

    def fit(train_mask: Mask) -> FittedVoter:
        # Subtract the held-out rows, which are far fewer than the training rows.
        held_out = compute_statistics(np.flatnonzero(~train_mask))
        sizes, sums, *tables = map(np.subtract, totals, held_out, strict=True)
        weights = _compute_gaussian_weights(sums)
        log_tables = [_compute_log_frequencies(table, class_count) for table in tables]

        def predict(rows: IntArray) -> Votes:
            scores = weights @ compute_moments(rows) + _compute_log(sizes)[:, None]
            for codes, log_table in zip(points.codes.T, log_tables, strict=True):
                scores += log_table[:, codes[rows] + 1]
            predictions = scores.argmax(axis=0)
            scores = (scores - scores.max(axis=0)).clip(-700)
            odds = np.exp(scores)
            total = odds.sum(axis=0)
            entropy = (np.log(total) - (odds * scores).sum(axis=0) / total) / np.log(class_count)
            return np.where(entropy < max_entropy, predictions, ABSTAIN), 1 - entropy

        return predict

    return fit


def _compute_gaussian_weights(sums: FloatArray) -> FloatArray:
    """Return each class's log-density as weights on a value's presence, itself and its square."""
    moments = sums.reshape(len(sums), 3, -1).swapaxes(0, 1)
    pooled = moments.sum(axis=1, keepdims=True)
    # A class with too few rows for a variance uses the pooled moments.
    count, value_sum, square_sum = np.where(moments[0] < 2, pooled, moments)
    pooled_variance = pooled[2] / pooled[0].clip(1) - (pooled[1] / pooled[0].clip(1)) ** 2
    mean = value_sum / count.clip(1)
    variance = (square_sum / count.clip(1) - mean**2).clip(0) + SHRINKAGE * pooled_variance.clip(
        1e-12
    )
    weights = [-(np.log(variance) + mean**2 / variance) / 2, mean / variance, -0.5 / variance]
    return np.hstack([weight * (pooled_variance > 1e-12) for weight in weights])


def _compute_log_frequencies(table: FloatArray, class_count: int) -> FloatArray:
    """Return for each class 0 for a missing value, then each category's log frequency."""
    counts = table.reshape(-1, class_count)[1:] + 1
    return np.vstack([np.zeros(class_count), np.log(counts / counts.sum(axis=0))]).T


def _sum_by_class(columns: FloatArray, labels: IntArray, class_count: int) -> FloatArray:
    sums = [np.bincount(labels, column, class_count) for column in columns]
    return np.array(sums, np.float64).reshape(len(columns), class_count).T


def _compute_log(sizes: FloatArray | IntArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.log(sizes)
