"""The evaluation models. Each is fitted on training rows and predicts test rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.base import clone, is_classifier, is_regressor

from pulcro.algorithms.encoding import DenseEncoder, encode_for_boosting
from pulcro.algorithms.softmax import apply_softmax
from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, Table
from pulcro.errors import PulcroError, suggest_name
from pulcro.runtime.shared_context import ignore_user_warnings
from pulcro.runtime.subprocess_worker import call_in_worker
lazy from pulcro.algorithms.boosting import fit_predict_boosting
lazy from pulcro.evaluation import external_models
lazy from pulcro.evaluation.estimator_input import EncodedEstimator, ModelEncoder, resolve_encoding
lazy from pulcro.neighbors import search

BOOSTING = "boosting"


@dataclass(frozen=True)
class ModelInput:
    train: Table
    y_train: NDArray[Any]  # numeric targets, or consecutive class indices
    test: Table
    class_count: int  # 0 for regression
    seed: int
    labels: NDArray[Any] | None = None  # for a model whose parameters name classes
    importances: dict[str, float] = field(default_factory=dict)  # LightGBM adds each column's gain

    @cached_property
    def dense_matrices(self) -> tuple[FloatArray, FloatArray]:
        """`train` and `test` for the models that accept only complete numeric rows."""
        encoder = DenseEncoder.fit(self.train)
        return encoder.transform(self.train), encoder.transform(self.test)


ModelFunction = Callable[[ModelInput], FloatArray]


def import_libraries() -> None:
    """Import the model libraries before threads start, since concurrent imports can fail."""
    import_module("numba")
    external_models.import_libraries()


def _fit_predict(estimator: Any, model_input: ModelInput, encoder: ModelEncoder) -> FloatArray:
    """Fit the user's `estimator` on the original labels. Return its values or probabilities."""
    train, test = (
        encoder.to_estimator_input(rows, estimator)
        for rows in (model_input.train, model_input.test)
    )
    fit_parameters = encoder.get_fit_parameters(estimator)
    labels = model_input.labels
    labels = np.arange(model_input.class_count) if labels is None else labels
    y_train = labels[model_input.y_train] if model_input.class_count else model_input.y_train
    estimator.fit(train, y_train, **fit_parameters)
    if not model_input.class_count:
        return np.asarray(estimator.predict(test), float).ravel()
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(test), float)
    if hasattr(estimator, "decision_function"):
        margins = estimator.decision_function(test)
        margins = margins if margins.ndim > 1 else np.column_stack([0 * margins, margins])
        if margins.shape[1] == model_input.class_count:
            return np.asarray(apply_softmax(margins, axis=1))
    return np.asarray(estimator.predict(test)[:, None] == labels, float)


def _predict_with_library(
    make_estimator: Callable[[bool, int], Any], model_input: ModelInput
) -> FloatArray:
    return call_in_worker(
        partial(
            external_models.fit_predict_estimator,
            make_estimator,
            *model_input.dense_matrices,
            model_input.y_train,
            bool(model_input.class_count),
            model_input.seed,
        )
    )


def predict_knn(model_input: ModelInput) -> FloatArray:
    train, test = (
        search.Points(rows, np.empty((len(rows), 0), np.int64))
        for rows in model_input.dense_matrices
    )
    neighbor_targets = model_input.y_train[search.find_neighbors(train, 5, test)[0]]
    if model_input.class_count:
        neighbor_targets = np.eye(model_input.class_count)[neighbor_targets]
    return np.asarray(neighbor_targets.mean(axis=1))


def predict_boosting(model_input: ModelInput) -> FloatArray:
    """Fit boosted trees for the search. Few rounds and bins keep it fast."""
    # Each round fits one tree per class.
    round_count = int(np.clip(200 // max(model_input.class_count, 1), 15, 50))
    return fit_predict_boosting(
        *encode_for_boosting(model_input.train, model_input.test),
        model_input.y_train,
        model_input.class_count,
        round_count,
        min(7 / round_count, 0.25),
    )


_MODELS: dict[str, ModelFunction] = {
    "linear": partial(_predict_with_library, external_models.make_linear_model),
    "tree": partial(_predict_with_library, external_models.make_tree),
    "knn": predict_knn,
    BOOSTING: predict_boosting,
    "forest": partial(_predict_with_library, external_models.make_forest),
}
_DEFAULT_MODEL_NAMES = ("linear", "tree", "knn", BOOSTING)


def find_models(requested: Any, task: Task) -> dict[str, ModelFunction]:
    """Resolve None or "panel" (the default models), a model name, or a scikit-learn estimator."""
    if requested is None or requested == "panel":
        return {name: _MODELS[name] for name in _DEFAULT_MODEL_NAMES}
    if isinstance(requested, str) and requested.lower() in _MODELS:
        return {requested.lower(): _MODELS[requested.lower()]}
    encode = "auto"
    if isinstance(requested, EncodedEstimator):
        requested, encode = requested.estimator, requested.encoding
    if isinstance(requested, type) or not hasattr(requested, "fit"):
        raise PulcroError(
            f'"{requested}" is not a model. {suggest_name(str(requested), ["panel", *_MODELS])} '
            "In Python, a scikit-learn estimator such as SVC() will do too."
        )

    encoding = resolve_encoding(encode, requested)
    title = type(requested).__name__
    if (is_regressor if task is Task.CLASSIFICATION else is_classifier)(requested):
        raise PulcroError(f"{title} is not a model for {task}. Pass another, or set the task.")

    def predict_with_estimator(model_input: ModelInput) -> FloatArray:
        estimator = clone(requested)
        unseeded_parameters = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded_parameters, model_input.seed))
        encoder = ModelEncoder.fit(model_input.train, encoding, estimator)
        try:
            return _fit_predict(estimator, model_input, encoder)
        except ValueError as error:
            raise PulcroError(
                f"{title} failed on {len(model_input.train):,} rows: {error}"
            ) from error

    return {title: predict_with_estimator}


def suppress_warnings() -> AbstractContextManager[None]:
    """Ignore the evaluation models' warnings, such as non-convergence: they are not actionable."""
    return ignore_user_warnings()
