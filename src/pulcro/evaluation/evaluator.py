"""Model scores of a table, with jackknife confidence intervals for their differences."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
lazy from scipy.special import stdtrit

from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, IntArray, Mask, Table, encode_categories, list_categories
from pulcro.evaluation.metrics import Metric, TargetArray, find_metric
from pulcro.evaluation.models import BOOSTING, ModelFunction, ModelInput, find_models
from pulcro.runtime.workers import map_parallel


@dataclass(frozen=True)
class Evaluator:
    """Models and a metric. A table's score is the mean over the models."""

    models: Mapping[str, ModelFunction]
    metric: Metric
    classes: pl.Series | None
    seed: int
    labels: TargetArray | None = None  # the class labels that a custom model and scorer receive

    @classmethod
    def from_table(
        cls,
        table: Table,
        model: object,
        metric: object,
        seed: int,
        original_labels: TargetArray | None = None,
    ) -> Self:
        """Create an evaluator. If given, `original_labels` is indexed by the target's values."""
        assert table.task is not None
        classes = list_categories(table.labels) if table.task is Task.CLASSIFICATION else None
        labels = None if classes is None else classes.to_numpy()
        labels = labels if original_labels is None else original_labels[labels]
        return cls(
            find_models(model, table.task),
            find_metric(metric, table.task, labels),
            classes,
            seed % 2**31,
            labels,
        )

    @property
    def primary_model(self) -> str:
        """The name of the model that no step may make worse: the user's, or else boosting."""
        return BOOSTING if BOOSTING in self.models else next(iter(self.models))

    def select_models(self, names: Iterable[str]) -> Self:
        return replace(self, models={name: self.models[name] for name in names})

    def encode_target(self, rows: Table) -> TargetArray:
        if self.classes is None:
            return rows.labels.cast(pl.Float64).to_numpy()
        return encode_categories(rows.labels, self.classes)

    def predict(
        self, train: Table, test: Table, importances: dict[str, float] | None = None
    ) -> FloatArray:
        """Fit each model on `train` and predict `test`. The first axis is the model.

        A boosting model adds the gain of each column to `importances`.
        """
        y_train, importances = self.encode_target(train), {} if importances is None else importances
        if self.classes is None:
            return self._run_models(
                ModelInput(train, y_train, test, 0, self.seed, None, importances)
            )
        present_classes, y_train = np.unique(y_train, return_inverse=True)
        probabilities = np.zeros((len(self.models), len(test), len(self.classes)))
        labels = None if self.labels is None else self.labels[present_classes]
        model_input = ModelInput(
            train, y_train, test, len(present_classes), self.seed, labels, importances
        )
        probabilities[:, :, present_classes] = (
            self._run_models(model_input) if len(present_classes) > 1 else 1
        )
        return probabilities

    def _run_models(self, model_input: ModelInput) -> FloatArray:
        return np.array(map_parallel(lambda model: model(model_input), self.models.values()))

    def predict_dummy(self, train: Table, test: Table) -> FloatArray:
        """Predict the training median or the class priors, ignoring the features."""
        y_train = self.encode_target(train)
        if self.classes is None:
            return np.full((1, len(test)), np.median(y_train))
        class_priors = np.bincount(y_train, minlength=len(self.classes)) / len(y_train)
        return np.tile(class_priors, (1, len(test), 1))

    def compute_scores(self, y_true: TargetArray, predictions: FloatArray) -> FloatArray:
        return np.array([self.metric.compute_score(y_true, y_pred) for y_pred in predictions])

    def compute_jackknife_score(
        self, y_true: TargetArray, predictions: FloatArray, blocks: IntArray
    ) -> JackknifeScore:
        """Compute the score and a pseudovalue for each block of rows (Tukey's jackknife)."""
        full_score = float(self.compute_scores(y_true, predictions).mean())
        masks = [blocks == block for block in np.unique(blocks)]
        informative_block_count = len(np.unique(blocks[self.find_non_majority_rows(y_true)]))
        if len(masks) < 2:
            return JackknifeScore(full_score, np.array([full_score]), informative_block_count)
        if self.metric.score_without_blocks and predictions.shape[-1] > 2:
            scores = [self.metric.score_without_blocks(y_true, p, masks) for p in predictions]
            leave_one_out_scores = np.mean(scores, axis=0)
        else:
            leave_one_out_scores = np.array(
                [self.compute_scores(y_true[~mask], predictions[:, ~mask]).mean() for mask in masks]
            )
        return JackknifeScore(
            full_score,
            len(masks) * full_score - (len(masks) - 1) * leave_one_out_scores,
            informative_block_count,
        )

    def find_non_majority_rows(self, y_true: TargetArray) -> Mask:
        """Return a mask of the rows outside the majority class; for regression, of all rows."""
        if self.classes is None:
            return np.ones(len(y_true), bool)
        return np.asarray(y_true != np.bincount(y_true).argmax())


@dataclass(frozen=True)
class JackknifeScore:
    """A score and its jackknife pseudovalues, which vary like independent per-block scores."""

    value: float
    pseudovalues: FloatArray
    informative_block_count: int  # blocks with non-majority rows

    def __sub__(self, other: JackknifeScore) -> JackknifeScore:
        return JackknifeScore(
            self.value - other.value,
            self.pseudovalues - other.pseudovalues,
            self.informative_block_count,
        )

    def compute_margin(self, tail_probability: float) -> float:
        """Return the confidence interval's half-width, with `tail_probability` on each side."""
        values = self.pseudovalues[np.isfinite(self.pseudovalues)]
        degrees_of_freedom = min(len(values), self.informative_block_count) - 1
        standard_error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
        half_width = float(
            stdtrit(max(degrees_of_freedom, 1), 1 - tail_probability) * standard_error
        )
        # If too few blocks are informative for a sign test to pass, the interval must include 0.
        return (
            max(half_width, 2 * abs(self.value))
            if 0.5 ** (degrees_of_freedom + 1) > tail_probability
            else half_width
        )
