"""Meta-estimators that fit the cleaning on their training rows, so cross-validation is unbiased."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_consistent_length

from pulcro.core.columns import Task
from pulcro.errors import PulcroError, format_count
from pulcro.estimators.base import CleaningEstimator
from pulcro.estimators.validation import (
    encode_classes,
    find_weight_keyword,
    validate_features,
    validate_target,
    validate_weights,
    with_target,
)
from pulcro.evaluation.estimator_input import EncodedEstimator, ModelEncoder, resolve_encoding


def _if_estimator_has(method: str) -> Any:
    return available_if(lambda wrapper: hasattr(wrapper._get_estimator(), method))


class _BaseCleanedEstimator(MetaEstimatorMixin, CleaningEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    _default_estimator_class: ClassVar[Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        encode: str = "auto",
        mode: str = "auto",
        plan: Any = None,
        knowledge: Any = None,
        metric: Any = None,
        resources: str = "limited",
        group: str | None = None,
        time: str | None = None,
        keep: Any = None,
        ignore: Any = None,
        types: Any = None,
        exclude: Any = None,
        impute: str | None = None,
        accept_above: float | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.encode = encode
        self.mode = mode
        self.plan = plan
        self.knowledge = knowledge
        self.metric = metric
        self.resources = resources
        self.group = group
        self.time = time
        self.keep = keep
        self.ignore = ignore
        self.types = types
        self.exclude = exclude
        self.impute = impute
        self.accept_above = accept_above
        self.seed = seed
        self.jobs = jobs

    def _get_estimator(self) -> Any:
        return (
            self._default_estimator_class(random_state=0)
            if self.estimator is None
            else self.estimator
        )

    def _encode_target(self, y: Any) -> Any:
        """Return `y` as numbers, so that repairs and type inference cannot alter it."""
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Clean `X`, evaluating the steps with `estimator`, and fit `estimator` on the result.

        `estimator` gets the `sample_weight` of each remaining row. An added row has the weight of
        the row that it was made from, and a row with weight 0 is not used at all.
        """
        estimator = clone(self._get_estimator())
        encoding = resolve_encoding(self.encode, estimator)
        y = validate_target(self, y)
        raw_table = validate_features(self, X, reset=True).raw_table
        if sample_weight is not None:
            check_consistent_length(np.arange(raw_table.row_count), y)
            weight_keyword = find_weight_keyword(estimator)
            weights = validate_weights(sample_weight, raw_table.row_count)
            is_used = weights > 0
            cells = {
                name: cells.filter(pl.Series(is_used)) for name, cells in raw_table.cells.items()
            }
            raw_table, y, weights = replace(raw_table, cells=cells), y[is_used], weights[is_used]
        labels = self._encode_target(y)
        if len(labels) < 2:
            raise PulcroError(
                f"Cannot fit on {format_count(len(labels), 'sample')}. Provide more rows."
            )
        raw_table, target = with_target(raw_table, labels)
        model = EncodedEstimator(estimator, encoding)
        options = self._make_options(target=target, task=self._task, model=model)
        state = self._fit_steps(raw_table, options, getattr(self, "classes_", None))
        row_weights = None if sample_weight is None else weights[state.find_source_ids()]
        encoder = ModelEncoder.fit(state.train, encoding, estimator, row_weights)
        fit_parameters = encoder.get_fit_parameters(estimator)
        if sample_weight is not None:
            fit_parameters[weight_keyword] = row_weights
        y_train = state.train.labels.to_numpy().astype(labels.dtype)
        y_train = self.classes_[y_train] if hasattr(self, "classes_") else y_train
        self.estimator_ = estimator.fit(
            encoder.to_estimator_input(state.train, estimator), y_train, **fit_parameters
        )
        self.encoder_ = encoder
        return self

    def preprocess_rows(self, X: Any) -> Any:
        """Return `X` cleaned and encoded, as `estimator_` receives it."""
        rows = self._transform_rows(X)
        return self.encoder_.to_estimator_input(rows, self.estimator_)

    def predict(self, X: Any) -> Any:
        """Return one prediction for each row of `X`. No row is dropped."""
        features = self.preprocess_rows(X)
        return self.estimator_.predict(features)


class CleanedRegressor(RegressorMixin, _BaseCleanedEstimator):  # type: ignore[misc]
    """A regressor that cleans and encodes its input. The parameters are those of `pulcro.clean`.

    `encode` is "native" (category dtypes), "ordinal", "one_hot", "robust", or "auto" for the one
    that suits `estimator`.

    After `fit`, `steps_` has the accepted and rejected steps, `notices_` the notices,
    `recipe_` the recipe and `estimator_` the fitted estimator (by default, gradient boosting).
    """

    _task = Task.REGRESSION
    _default_estimator_class = HistGradientBoostingRegressor


class CleanedClassifier(ClassifierMixin, _BaseCleanedEstimator):  # type: ignore[misc]
    """A classifier that cleans and encodes its input; see `CleanedRegressor`.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X = [["61 kg"], ["?"], ["95"], ["58.5"], ["102"], ["99.5"], ["64"], ["60"]]
    >>> y = ["light", "light", "heavy", "light", "heavy", "heavy", "light", "light"]
    >>> CleanedClassifier(LogisticRegression()).fit(X, y).predict([["101 kg"]]).tolist()
    ['heavy']
    """

    _task = Task.CLASSIFICATION
    _default_estimator_class = HistGradientBoostingClassifier

    def _encode_target(self, y: Any) -> Any:
        self.classes_, class_indices = encode_classes(y)
        return class_indices

    @_if_estimator_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the class probabilities of each row of `X`, in the order of `classes_`."""
        features = self.preprocess_rows(X)
        return self.estimator_.predict_proba(features)

    @_if_estimator_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the decision scores that `estimator_` gives the cleaned rows of `X`."""
        features = self.preprocess_rows(X)
        return self.estimator_.decision_function(features)
