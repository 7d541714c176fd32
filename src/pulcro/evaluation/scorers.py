"""Adapt a scikit-learn scorer, by passing it an estimator that returns its input."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from pulcro.core.table import FloatArray
from pulcro.errors import PulcroError


class _PassthroughRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def predict(self, predictions: FloatArray) -> FloatArray:
        return predictions


class _PassthroughClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, labels: NDArray[Any]) -> None:
        self.labels = self.classes_ = labels
        self.was_predict_called = False

    def predict(self, predictions: FloatArray) -> Any:
        self.was_predict_called = True
        return self.labels[predictions.argmax(axis=1)]

    def predict_proba(self, predictions: FloatArray) -> FloatArray:
        return predictions


def from_scorer(scorer: Callable[..., Any], labels: NDArray[Any] | None) -> Callable[..., float]:
    def compute_score(y_true: NDArray[Any], predictions: FloatArray) -> float:
        if labels is None:
            return float(scorer(_PassthroughRegressor(), predictions, y_true))
        try:
            return float(scorer(_PassthroughClassifier(labels), predictions, labels[y_true]))
        except ValueError:
            if len(np.unique(y_true)) == len(labels):
                raise
            return np.nan  # many scorers raise if a class is absent

    try:
        if labels is None:
            compute_score(np.arange(1.0, 5), np.arange(1.0, 5))
        else:
            compute_score(np.arange(len(labels)), np.eye(len(labels)))
    except (TypeError, ValueError, AttributeError) as error:
        raise PulcroError(
            f"The metric does not work on this target ({error}). Pass a name, or a scorer from "
            "sklearn.metrics.make_scorer."
        ) from error
    return compute_score


def calls_predict(scorer: Callable[..., Any], labels: NDArray[Any]) -> bool:
    """Return whether `scorer` uses predicted classes rather than probabilities."""
    classifier = _PassthroughClassifier(labels)
    scorer(classifier, np.eye(len(labels)), labels)
    return classifier.was_predict_called
