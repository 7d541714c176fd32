"""Adapters that expose one method as a scikit-learn transformer or an imbalanced-learn sampler."""

import inspect
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from pulcro.core.columns import Role, Task
from pulcro.core.steps import ColumnStep, Step
from pulcro.core.table import IntArray, Table
from pulcro.diagnosis.roles import with_task
from pulcro.errors import PulcroError
from pulcro.estimators.validation import infer_task, rename_outputs, validate_features, with_target
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.plan import make_step
from pulcro.recipe.runner import PipelineState
from pulcro.recipe.transform import transform_table
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.workers import configure_threads
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.frames import is_pandas
from pulcro.tables.type_inference import infer_types


class StepEstimator(BaseEstimator):  # type: ignore[misc]
    method: ClassVar[type[Step]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.allow_nan = not self.method.needs_complete_rows
        tags.target_tags.required = bool(self.method.tasks)
        return tags

    def _fit_step(self, X: Any, y: Any) -> tuple[FrameAdapter, Table, PipelineState]:
        """Fit the step without a change log. Unlabeled rows are held out if it needs labels."""
        adapter = validate_features(self, X, reset=True)
        required_task = next(iter(self.method.tasks)) if len(self.method.tasks) == 1 else None
        if y is None or not (self.method.tasks or _is_usable_target(y)):
            table = infer_types(adapter.raw_table)
        else:
            raw_table, target = with_target(adapter.raw_table, y)
            table = infer_types(raw_table).with_column(target, role=Role.TARGET, keep=True)
            with collect_notices():
                table = with_task(table, required_task)
        parameters = self.get_params()
        columns = parameters.pop("columns")
        if columns is not None and len(columns):
            parameters["columns"] = (
                [columns] if isinstance(columns, str) else list(map(str, columns))
            )
        step = make_step({"method": self.method.key, **parameters})
        is_unlabeled = np.zeros(len(table), bool)
        if table.target and (step.tasks or not isinstance(step, ColumnStep)):
            is_unlabeled = table.labels.is_null().to_numpy()
        with configure_threads(None):
            state = PipelineState.from_split(table.take(~is_unlabeled), table.take(is_unlabeled), 0)
            return adapter, table, state.run_step(step)


def _is_usable_target(y: Any) -> bool:
    """Return whether `y` is a target for a step that needs none: a pipeline passes any `y`."""
    try:
        return infer_task(y, None) is not None
    except PulcroError:
        return False


def _to_input_container(adapter: FrameAdapter, table: Table) -> Any:
    """Return the feature columns of `table` in the container type of the input."""
    frame = adapter.to_frame(table.drop_columns([table.target]))
    return frame.to_numpy() if isinstance(adapter.original_frame, np.ndarray) else frame


class StepTransformer(TransformerMixin, StepEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        adapter, table, state = self._fit_step(X, y)
        rows = state.train
        if len(state.held_out):
            rows = rows.concat_rows(state.held_out)
            rows = rows.take(np.argsort(rows.ids))
        repaired_columns = {name: rows[name] for name in table.columns if name in rows.columns}
        cleaned_table = (
            replace(table, values={**table.values, **repaired_columns})
            if state.results[0].step.traits.repairs
            else table
        )
        self.replay_ = FittedPipeline.from_state(
            state, cleaned_table, adapter.raw_table.read_options
        )
        self.output_columns_ = [name for name in state.train.columns if name != state.train.target]
        return _to_input_container(adapter, rows)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "replay_")
        adapter = validate_features(self, X, reset=False)
        return _to_input_container(
            adapter, transform_table(self.replay_, self.replay_.parse_table(adapter.raw_table))
        )

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self, "replay_")
        return rename_outputs(self, self.output_columns_, input_features)


class StepSampler(OneToOneFeatureMixin, StepEstimator):  # type: ignore[misc]
    # imbalanced-learn's ensembles read this. They then set no `sampling_strategy`.
    _sampling_type = "bypass"

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """Return `X` and `y` after the step. `sample_indices_` has the source of each row."""
        adapter, table, state = self._fit_step(X, y)
        rows = _to_input_container(adapter, state.train)
        self.sample_indices_ = state.find_source_ids()
        if table.target is None:
            return rows, None if y is None else _take_labels(y, self.sample_indices_)
        labels = np.asarray(y).ravel()
        if state.train.task is Task.CLASSIFICATION:
            # Return each class as the original object from `y`.
            names, classes = table.classes
            representative_rows = np.zeros(len(names) + 1, np.int64)  # the last: unlabeled rows
            representative_rows[classes] = table.ids
            labels = labels[representative_rows][state.train.classes[1]]
        else:
            labels = state.train.labels.to_numpy()
        if isinstance(y, pl.Series):
            return rows, pl.Series(
                y.name, labels.tolist() if labels.dtype == object else labels
            ).cast(y.dtype)
        if is_pandas(rows) and hasattr(y, "index") and hasattr(y, "name"):
            return rows, type(y)(labels, index=rows.index, name=y.name).astype(y.dtype)
        return rows, labels


def _take_labels(y: Any, positions: IntArray) -> Any:
    return _safe_indexing(y if hasattr(y, "shape") else np.asarray(y), positions)


def make_estimator_class(method: type[Step], module: str) -> type[StepEstimator]:
    """Build an estimator class whose constructor signature lists the parameters of `method`."""
    defaults = {name: field.default for name, field in method.model_fields.items()}
    keyword = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.Signature(
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(inspect.Parameter(name, keyword, default=value) for name, value in defaults.items()),
        ]
    )

    def set_parameters(self: StepEstimator, **parameters: Any) -> None:
        signature.bind(self, **parameters)
        self.__dict__.update(defaults | parameters)

    vars(set_parameters)["__signature__"] = signature
    namespace = {
        "method": method,
        "__init__": set_parameters,
        "__doc__": method.__doc__,
        "__module__": module,
    }
    return type(
        method.get_class_name(),
        (StepTransformer if issubclass(method, ColumnStep) else StepSampler,),
        namespace,
    )
