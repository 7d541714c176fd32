"""A scikit-learn transformer for all column steps."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import TransformerMixin, is_classifier, is_regressor
from sklearn.utils._set_output import _get_output_config
lazy import pandas as pd

from pulcro.core.columns import UNSUPERVISED_TASKS, Task
from pulcro.core.steps import RowStep
from pulcro.core.table import Table
from pulcro.errors import PulcroError, format_names
from pulcro.estimators.base import CleaningEstimator
from pulcro.estimators.validation import infer_task, validate_features, with_target
from pulcro.evaluation.estimator_input import ModelEncoder, resolve_encoding
from pulcro.methods import list_methods
from pulcro.runtime.notices import emit_notice
from pulcro.tables.frames import is_frame, is_pandas
from pulcro.tables.model_frames import to_pandas_columns, to_polars_columns


class TableCleaner(TransformerMixin, CleaningEstimator):  # type: ignore[misc]
    """Clean and encode a table in a scikit-learn pipeline. It never drops or adds a row.

    With `y`, steps are selected by the cross-validated score of `model`, and leaking columns are
    dropped. `encode` is "native" (category dtypes in pandas, codes in Polars), "ordinal",
    "one_hot", "robust", or "auto" for the one that suits `model`. The other parameters are
    those of `pulcro.clean`.

    After `fit`, `steps_` has the accepted and rejected steps, `notices_` the notices, `recipe_`
    the recipe, and `categories_` the categories of each column that has codes or a category dtype.

    >>> X = pl.DataFrame({"kg": ["61 kg", "?", "95", "58"], "plan": ["a", "b", "b", "a"]})
    >>> cleaner = TableCleaner()
    >>> cleaner.fit_transform(X).row(0), cleaner.categories_
    ((61, 0), {'plan': ['a', 'b']})
    """

    def __init__(
        self,
        *,
        model: Any = None,
        encode: str = "auto",
        task: str | None = None,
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
        self.model = model
        self.encode = encode
        self.task = task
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select and fit the column steps. `y` is optional."""
        self._fit_table(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the training features.

        Target encodings are cross-fitted here, so train on this and not on `transform(X)`.
        """
        return self._export_features(self._fit_table(X, y), X)

    def transform(self, X: Any) -> Any:
        """Return the features of `X`, with the columns and the categories of the training rows."""
        return self._export_features(self._transform_rows(X), X)

    def _fit_table(self, X: Any, y: Any) -> Table:
        """Fit the steps and the encoder, and return the transformed rows of `X` in order."""
        encoding = resolve_encoding(self.encode, self.model)
        raw_table, target = validate_features(self, X, reset=True).raw_table, None
        task, ignored_reason = None, None
        requested_task = self._make_options().task or self._get_model_task()
        if requested_task in UNSUPERVISED_TASKS:
            task = requested_task  # `y` is ignored, as by scikit-learn's clusterers
        elif y is not None:
            try:
                task = infer_task(y, requested_task)
            except PulcroError as error:
                if self.task or self.metric:
                    raise
                ignored_reason = f"The steps were selected without y. {error}"
            else:
                raw_table, target = with_target(raw_table, y)
        options = self._make_options(target=target, task=task)
        plan = options.load_plan() or ()
        if row_keys := [step.key for step in plan if isinstance(step, RowStep)]:
            raise PulcroError(
                f"TableCleaner cannot drop, relabel or add rows, but plan has "
                f"{format_names(row_keys)}. Use CleanedClassifier or CleanedRegressor."
            )
        row_keys = [method.key for method in list_methods() if issubclass(method, RowStep)]
        options = options.model_copy(update={"exclude": (*options.exclude, *row_keys)})
        state = self._fit_steps(raw_table, options)
        if ignored_reason:
            self.notices_.append(ignored_reason)
            emit_notice(ignored_reason)
        self.encoder_ = ModelEncoder.fit(state.train, encoding, self.model)
        self.categories_ = {} if self.encoder_.dense_encoder else self.encoder_.schema.categories
        # `state.train` has the cross-fitted values, and `state.excluded` the unlabeled rows.
        if not len(state.excluded):
            return state.train
        rows = state.train.concat_rows(state.excluded)
        return rows.take(np.argsort(rows.ids))

    def _get_model_task(self) -> Task | None:
        if not hasattr(self.model, "__sklearn_tags__"):
            return None
        if is_classifier(self.model):
            return Task.CLASSIFICATION
        return Task.REGRESSION if is_regressor(self.model) else None

    def _export_features(self, rows: Table, X: Any) -> Any:
        """Return `rows` in the container that `set_output` selects, or else in that of `X`."""
        encoder = self.encoder_
        # scikit-learn's own conversion between containers would lose the category dtypes.
        container = _get_output_config("transform", self)["dense"]
        if container == "default":
            if not is_frame(X):
                return encoder.to_matrix(rows)
            container = "pandas" if is_pandas(X) else "polars"
        if container == "pandas":
            index = X.index if is_pandas(X) else pd.RangeIndex(len(rows))
            if encoder.encoding != "native":
                return pd.DataFrame(encoder.to_matrix(rows), index, encoder.feature_names)
            columns = encoder.schema.encode_columns(rows)
            return pd.DataFrame(to_pandas_columns(encoder.schema, columns), index, copy=False)
        if encoder.encoding != "native":
            return pl.from_numpy(encoder.to_matrix(rows), encoder.feature_names, orient="row")
        return pl.DataFrame(to_polars_columns(encoder.schema.encode_columns(rows)))
