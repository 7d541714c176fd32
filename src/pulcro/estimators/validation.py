"""Conversion of scikit-learn's `X` and `y` to raw tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    column_or_1d,
    has_fit_parameter,
    validate_data,
)

from pulcro.core.columns import Role, Task
from pulcro.core.names import make_unique_name
from pulcro.core.table import FloatArray, IntArray
from pulcro.diagnosis.roles import check_target, with_task
from pulcro.errors import PulcroError
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.frames import from_array, from_frame, is_frame
from pulcro.tables.raw_table import RawTable
from pulcro.tables.type_inference import infer_types


class MixedInputEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose `X` may contain strings and missing values."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def validate_target(estimator: Any, y: Any) -> Any:
    """Return `y` as a 1-D array, or raise if it is None."""
    if y is None:
        raise PulcroError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return column_or_1d(y, warn=True)


def encode_classes(y: Any) -> tuple[Any, IntArray]:
    """Return the sorted classes of `y` and the class index of each row."""
    if y.dtype == object and from_array(y).has_nulls():
        raise PulcroError("y has missing values. Remove the unlabeled rows from X and y.")
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def validate_features(estimator: Any, X: Any, *, reset: bool) -> FrameAdapter:
    """Validate `X`. A data frame keeps its dtypes and names; other input must be a 2-D array."""
    if is_frame(X):
        raw_table = from_frame(X)
        if not reset and hasattr(estimator, "feature_names_in_"):
            return FrameAdapter(raw_table, X)  # the recipe matches its columns by name
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    else:
        X = validate_data(estimator, X, reset=reset, dtype=None, ensure_all_finite=False)
        raw_table = from_frame(X)
    if reset:
        estimator.source_columns_ = list(raw_table.cells)
    else:
        raw_table = RawTable(
            dict(zip(estimator.source_columns_, raw_table.cells.values(), strict=True))
        )
    return FrameAdapter(raw_table, X)


def with_target(raw_table: RawTable, y: Any) -> tuple[RawTable, str]:
    """Append `y` by position, not by index. Return the new table and the column's name."""
    name = make_unique_name("target", raw_table.cells)
    labels = from_array(column_or_1d(np.asarray(y), warn=True))
    check_consistent_length(np.arange(raw_table.row_count), labels)
    return replace(raw_table, cells={**raw_table.cells, name: labels}), name


def infer_task(y: Any, task: Task | None) -> Task | None:
    """Return the task of `y`. Raise `PulcroError` unless it is one column that can be predicted."""
    if issparse(y) or np.asarray(y).shape[1:] not in ((), (1,)):
        raise PulcroError("y has several columns, and only a single target is supported.")
    with collect_notices():
        table = infer_types(RawTable({"y": from_array(np.asarray(y).ravel())}))
        table = with_task(table.with_column("y", role=Role.TARGET), task)
    check_target(table)
    return table.task


def validate_weights(sample_weight: Any, row_count: int) -> FloatArray:
    """Return a weight for each row. A number applies to all rows."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights: FloatArray = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (row_count,):
        raise PulcroError(
            f"sample_weight has the shape {weights.shape}, but X has {row_count:,} rows."
        )
    if not weights.any():
        raise PulcroError("sample_weight is zero in every row. At least one must be positive.")
    return weights


def find_weight_keyword(estimator: Any) -> str:
    """Return the keyword with which `estimator.fit` takes sample weights."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, final_estimator = estimator.steps[-1]
        return f"{name}__{find_weight_keyword(final_estimator)}"
    # A meta-estimator, such as a grid search, passes on any keyword.
    if not any(
        has_fit_parameter(estimator, name) for name in ("sample_weight", "params", "fit_params")
    ):
        raise PulcroError(f"{type(estimator).__name__} does not take sample_weight. Omit it.")
    return "sample_weight"


def rename_outputs(
    estimator: Any, output_names: Sequence[str], input_features: Any
) -> NDArray[np.object_]:
    """Return `output_names`, with `input_features` for the input columns that they are named after.

    A derived name starts with its source, as in "x0_missing", or is a product such as "x0*x1^2".
    """
    input_names = OneToOneFeatureMixin.get_feature_names_out(estimator, input_features)  # validates
    if input_features is None or hasattr(estimator, "feature_names_in_"):
        return np.array(output_names, dtype=object)
    names = dict(zip(estimator.source_columns_, map(str, input_names), strict=True))
    source_pattern = re.compile(r"(?:^|(?<=\*)|(?<=_minus_))[^\W_]+")
    renamed = [source_pattern.sub(lambda m: names.get(m[0], m[0]), name) for name in output_names]
    return np.array(renamed, dtype=object)
