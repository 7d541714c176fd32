"""Metrics. In classification, `y_true` holds class indices and predictions are probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.errors import PulcroError, suggest_name
lazy from pulcro.evaluation.scorers import calls_predict, from_scorer

TargetArray = NDArray[Any]

_UNIT_BOUNDS, _LOSS_BOUNDS = (0, 1), (0, np.inf)


@dataclass(frozen=True)
class Metric:
    name: str
    compute_score: Callable[[TargetArray, FloatArray], float]  # NaN if undefined
    sign: int = 1  # -1 where lower is better
    title: str = ""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    is_thresholded: bool = False  # it scores predicted classes, not probabilities or ranks
    # For over two classes, a faster equivalent of `compute_score` without each block of rows.
    score_without_blocks: Callable[[IntArray, FloatArray, list[Mask]], FloatArray] | None = None


def _make_one_vs_rest(
    compute_score: Callable[[FloatArray, FloatArray], float],
) -> Callable[..., float]:
    """Macro-average `compute_score`, which takes the sorted positive scores and all scores."""

    def compute_macro_average(y_true: IntArray, probabilities: FloatArray) -> float:
        class_sizes = np.bincount(y_true, minlength=probabilities.shape[1])
        classes = np.flatnonzero((class_sizes > 0) & (class_sizes < len(y_true)))
        if probabilities.shape[1] == 2:
            classes = classes[np.argsort(class_sizes[classes])[:1]]  # the minority is positive
        scores = [
            compute_score(np.sort(probabilities[y_true == n, n]), np.sort(probabilities[:, n]))
            for n in classes
        ]
        return float(np.mean(scores)) if scores else np.nan

    return compute_macro_average


def _compute_roc_auc(positive_scores: FloatArray, all_scores: FloatArray) -> float:
    count, negative_count = len(positive_scores), len(all_scores) - len(positive_scores)
    rank_sum = _compute_mid_ranks(positive_scores, all_scores).sum()
    return float((rank_sum - count**2 / 2) / (count * negative_count))


@np.errstate(invalid="ignore")  # 0 / 0 where a class, or every other class, has no row left
def _compute_roc_auc_without_blocks(
    y_true: IntArray, probabilities: FloatArray, blocks: list[Mask]
) -> FloatArray:
    """Return the macro AUC without each of `blocks`, which partition the rows. Sort only once."""
    sorted_blocks = [np.sort(np.ascontiguousarray(probabilities[block].T)) for block in blocks]
    is_kept, scores = ~np.array(blocks), []
    row_counts = is_kept.sum(axis=1)
    for n in np.unique(y_true):
        positive_scores, is_kept_positive = probabilities[y_true == n, n], is_kept[:, y_true == n]
        ranks = np.array([_compute_mid_ranks(positive_scores, rows[n]) for rows in sorted_blocks])
        rank_sums = ((ranks.sum(axis=0) - ranks) * is_kept_positive).sum(axis=1)
        counts = is_kept_positive.sum(axis=1)
        scores.append((rank_sums - counts**2 / 2) / (counts * (row_counts - counts)))
    return np.asarray(np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0))


def _compute_mid_ranks(scores: FloatArray, sorted_scores: FloatArray) -> FloatArray:
    return (sorted_scores.searchsorted(scores) + sorted_scores.searchsorted(scores, "right")) / 2


def _compute_average_precision(positive_scores: FloatArray, all_scores: FloatArray) -> float:
    true_positives, predicted_positives = (
        len(scores) - scores.searchsorted(positive_scores)
        for scores in (positive_scores, all_scores)
    )
    return float(np.mean(true_positives / predicted_positives))


def compute_recalls(y_true: IntArray, probabilities: FloatArray) -> FloatArray:
    """Return the recall of each class, or NaN for a class without rows."""
    class_sizes = np.bincount(y_true, minlength=probabilities.shape[1])
    true_positives = np.bincount(y_true, probabilities.argmax(axis=1) == y_true, len(class_sizes))
    return true_positives / np.where(class_sizes, class_sizes, np.nan)


def _compute_f1(y_true: IntArray, probabilities: FloatArray) -> float:
    class_count, y_pred = probabilities.shape[1], probabilities.argmax(axis=1)
    totals = np.bincount(np.concatenate([y_true, y_pred]), minlength=class_count)
    true_positives = np.bincount(y_true, y_pred == y_true, class_count)
    return float(np.mean(2 * true_positives[totals > 0] / totals[totals > 0]))


def _compute_log_loss(y_true: IntArray, probabilities: FloatArray) -> float:
    return float(-np.log(probabilities[np.arange(len(y_true)), y_true].clip(1e-3)).mean())


def _compute_r2(y_true: FloatArray, y_pred: FloatArray) -> float:
    return float(1 - np.mean((y_true - y_pred) ** 2) / (y_true.var() or np.nan))


def compute_calibration_error(y_true: IntArray, probabilities: FloatArray) -> float:
    """Return the expected calibration error over ten equal-width confidence bins."""
    confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == y_true
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(y_true))


LOG_LOSS = Metric("log_loss", _compute_log_loss, -1, "log loss", _LOSS_BOUNDS)
MAX_LOG_LOSS_RATIO = 1.02  # after / before; above it, probabilities are materially worse

_METRICS = {
    Task.CLASSIFICATION: [
        Metric(
            "roc_auc",
            _make_one_vs_rest(_compute_roc_auc),
            title="ROC AUC",
            bounds=_UNIT_BOUNDS,
            score_without_blocks=_compute_roc_auc_without_blocks,
        ),
        Metric(
            "accuracy",
            lambda y, p: float(np.mean(p.argmax(axis=1) == y)),
            title="accuracy",
            bounds=_UNIT_BOUNDS,
            is_thresholded=True,
        ),
        Metric(
            "balanced_accuracy",
            lambda y, p: float(np.nanmean(compute_recalls(y, p))),
            title="balanced accuracy",
            bounds=_UNIT_BOUNDS,
            is_thresholded=True,
        ),
        Metric("f1", _compute_f1, title="F1", bounds=_UNIT_BOUNDS, is_thresholded=True),
        Metric(
            "average_precision",
            _make_one_vs_rest(_compute_average_precision),
            1,
            "average precision",
            bounds=_UNIT_BOUNDS,
        ),
        LOG_LOSS,
    ],
    Task.REGRESSION: [
        Metric(
            "mae", lambda y, p: float(np.abs(y - p).mean()), -1, "mean absolute error", _LOSS_BOUNDS
        ),
        Metric(
            "rmse", lambda y, p: float(np.sqrt(np.mean((y - p) ** 2))), -1, "RMSE", _LOSS_BOUNDS
        ),
        Metric("r2", _compute_r2, title="R²", bounds=(-np.inf, 1)),
    ],
}


def find_metric(requested: object, task: Task, labels: TargetArray | None = None) -> Metric:
    """Resolve a metric name, None (the default), or a scikit-learn scorer that gets `labels`."""
    metrics_by_name = {metric.name: metric for metric in _METRICS[task]}
    if requested is None:
        return _METRICS[task][0]
    if callable(requested):
        return Metric(
            str(getattr(requested, "__name__", requested)),
            from_scorer(requested, labels),
            is_thresholded=labels is not None and calls_predict(requested, labels),
        )
    if str(requested).lower() not in metrics_by_name:
        raise PulcroError(
            f'"{requested}" is not a metric for {task}. '
            f"{suggest_name(str(requested), metrics_by_name)}"
        )
    return metrics_by_name[str(requested).lower()]
