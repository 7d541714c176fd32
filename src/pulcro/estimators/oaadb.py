"""One-against-all with data balancing (OAA-DB), for imbalanced multiclass classification."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils.validation import check_is_fitted

from pulcro.algorithms.cmtnn import NeuralNetwork
from pulcro.algorithms.robust_encoding import Float32Array, RobustEncoder
from pulcro.core.columns import MIXED, Role, Task
from pulcro.core.table import FloatArray, Table
from pulcro.errors import PulcroError
from pulcro.estimators.validation import (
    MixedInputEstimator,
    encode_classes,
    validate_features,
    validate_target,
    with_target,
)
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.plan import make_step
from pulcro.recipe.runner import PipelineState
from pulcro.recipe.transform import transform_table
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.workers import configure_threads, map_parallel
from pulcro.tables.type_inference import infer_types

IMPUTATION_METHODS = ("impute.median", "impute.mode")


class OAADBClassifier(ClassifierMixin, MetaEstimatorMixin, MixedInputEstimator):  # type: ignore[misc]
    """One-vs-rest classifier with balanced models as a fallback (after Jeatrakul & Wong 2012).

    A reconstruction of the published method. If exactly one class's model scores a row 0.5 or more,
    that class is predicted. Otherwise the highest score of a second set of one-vs-rest models
    decides, each fitted after resampling with `balance.cmtnn_smote`; `ratio`, `order` and `combine`
    are that step's parameters. The models are small neural networks, or clones of `estimator`.
    Missing values are imputed and categories are encoded. The probabilities are not calibrated.

    >>> from pulcro import examples
    >>> X, y = examples.plants()
    >>> OAADBClassifier().fit(X[4:], y[4:]).predict(X[:4]).tolist()
    ['tall', 'short', 'short', 'short']
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        ratio: float = 1.0,
        order: str = "smote_first",
        combine: str = "intersection",
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.ratio = ratio
        self.order = order
        self.combine = combine
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Fit both sets of models: `plain_` and `balanced_`, in the order of `classes_`."""
        parameters = {name: getattr(self, name) for name in ("ratio", "order", "combine", "seed")}
        balance_step = make_step({"method": "balance.cmtnn_smote", **parameters})
        if self.estimator is not None and not any(
            hasattr(self.estimator, name) for name in ("predict_proba", "decision_function")
        ):
            raise PulcroError("estimator must have predict_proba or decision_function.")
        raw_table = validate_features(self, X, reset=True).raw_table
        self.classes_, labels = encode_classes(validate_target(self, y))
        if len(self.classes_) < 2:
            raise PulcroError("Cannot fit on one class or none. y needs at least two classes.")
        raw_table, target = with_target(raw_table, labels)
        table = infer_types(raw_table).with_column(target, role=Role.TARGET, keep=True)
        names = tuple(name for name in table.get_feature_names(MIXED) if table[name].count())
        if not names:
            raise PulcroError("X needs a numeric or categorical column that has values.")
        balance_step = balance_step.model_copy(update={"columns": names})
        with configure_threads(self.jobs):
            with collect_notices():
                state = AuditedState.from_table(replace(table, task=Task.CLASSIFICATION))
                state = state.run_steps(make_step({"method": key}) for key in IMPUTATION_METHODS)
            self.replay_ = FittedPipeline.from_state(state, state.cleaned, raw_table.read_options)
            self.features_ = RobustEncoder.fit_transform_columns(state.train, names)[0]

            def fit_model_pair(label: int) -> list[Any]:
                binary_table = state.train.with_values(
                    {target: pl.Series(labels == label).cast(pl.Int64)}
                )
                with collect_notices():  # discard notices, which would name classes 0 and 1
                    balanced_state = PipelineState.from_split(
                        binary_table, state.held_out, self.seed
                    ).run_step(balance_step)
                rng = np.random.default_rng([self.seed, label])
                return [self._fit_model(rows, rng) for rows in (binary_table, balanced_state.train)]

            self.plain_, self.balanced_ = zip(
                *map_parallel(fit_model_pair, range(len(self.classes_))), strict=True
            )
        return self

    def _fit_model(self, table: Table, rng: np.random.Generator) -> Any:
        inputs, labels = self.features_.transform(table), table.classes[1]
        if self.estimator is None:
            return NeuralNetwork.fit(inputs, labels, rng)
        return clone(self.estimator).fit(inputs, labels)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the scores of the set of models that decides each row, normalized to sum to 1."""
        check_is_fitted(self, "balanced_")
        raw_table = validate_features(self, X, reset=False).raw_table
        inputs = self.features_.transform(
            transform_table(self.replay_, self.replay_.parse_table(raw_table))
        )
        scores = _compute_scores(self.plain_, inputs)
        if (is_ambiguous := (scores >= 0.5).sum(axis=1) != 1).any():
            scores[is_ambiguous] = _compute_scores(self.balanced_, inputs[is_ambiguous])
        scores[~scores.any(axis=1)] = 1  # all scores are 0: use a uniform distribution
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        """Return the class with the highest `predict_proba` score for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _compute_scores(models: tuple[Any, ...], inputs: Float32Array) -> FloatArray:
    def compute_score(model: Any) -> Any:
        if isinstance(model, NeuralNetwork):
            return model.predict_scores(inputs)[:, 1]
        if hasattr(model, "predict_proba"):
            return model.predict_proba(inputs)[:, 1]
        return expit(model.decision_function(inputs))

    return np.column_stack([compute_score(model) for model in models]).astype(np.float64)
