"""Encode a table to suit the user's estimator, in the search and in the final fit alike."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
import polars as pl
lazy from sklearn.utils import get_tags

from pulcro.algorithms.encoding import DenseEncoder
from pulcro.algorithms.robust_encoding import RobustEncoder
from pulcro.core.columns import ColumnKind, Role
from pulcro.core.names import make_unique_name
from pulcro.core.table import FloatArray, Table, to_float_array
from pulcro.errors import PulcroError, suggest_name
from pulcro.tables.frame_schema import FrameSchema, get_model_values, make_valid_names

Encoding = Literal["native", "ordinal", "one_hot", "robust"]

MAX_FLOAT32 = float(np.finfo(np.float32).max)  # scikit-learn's trees reject larger values
# By the module of a base class, most specific first. Any other estimator gets "one_hot".
_ENCODINGS_BY_MODULE: dict[str, Encoding] = {
    "sklearn.ensemble._hist_gradient_boosting": "native",
    "lightgbm": "native",
    **dict.fromkeys(
        ("sklearn.tree", "sklearn.ensemble._forest", "sklearn.ensemble._gb", "xgboost", "catboost"),
        "ordinal",
    ),
    **dict.fromkeys(
        ("sklearn.neighbors", "sklearn.gaussian_process", "sklearn.kernel_ridge"), "robust"
    ),
}
_ENCODINGS_BY_NAME: dict[str, Encoding] = {
    "linear": "one_hot",
    "tree": "ordinal",
    "forest": "ordinal",
    "knn": "robust",
}


@dataclass(frozen=True)
class EncodedEstimator:
    """A value of the option `model`, for an estimator whose encoding is already chosen."""

    estimator: Any
    encoding: Encoding


def resolve_encoding(requested: Any, model: Any) -> Encoding:
    """Validate the parameter `encode`. "auto" suits `model`: an estimator, a name or None."""
    encodings: tuple[Encoding, ...] = get_args(Encoding)
    if requested == "auto":
        if model is None or isinstance(model, str):
            return _ENCODINGS_BY_NAME.get(str(model).lower(), "native")
        return _select_encoding(model)
    if requested not in encodings:
        hint = suggest_name(str(requested), ["auto", *encodings])
        raise PulcroError(f"encode cannot be {requested!r}. {hint}")
    return encodings[encodings.index(requested)]


def _select_encoding(estimator: Any) -> Encoding:
    # Cross-validation and calibration pass their input on to the estimator that they wrap.
    wrapped = _get_wrapped_estimator(estimator)
    if wrapped is not None:
        return "ordinal" if (encoding := _select_encoding(wrapped)) == "native" else encoding
    if getattr(estimator, "kernel", "linear") != "linear":
        return "robust"
    if getattr(estimator, "categorical_features", "from_dtype") != "from_dtype":
        return "ordinal"
    return next(
        (
            encoding
            for module, encoding in _ENCODINGS_BY_MODULE.items()
            if _is_from_module(estimator, module)
        ),
        "one_hot",
    )


def _get_wrapped_estimator(estimator: Any) -> Any:
    # A forest has an `estimator` too, but not as a parameter.
    parameters = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    return parameters.get("estimator", parameters.get("regressor"))


def _is_from_module(estimator: Any, module: str) -> bool:
    return any(base.__module__.startswith(module) for base in type(estimator).__mro__)


@dataclass(frozen=True)
class ModelEncoder:
    """One of four encodings. Each has the time column, and dates as days since 1970.

    - "native": category dtypes, unscaled numbers, and missing values.
    - "ordinal": the same, with category codes.
    - "one_hot": indicators of categories, and z-scores with missing values at the median.
    - "robust": as "one_hot", with compressed tails so that no outlier dominates a distance.
    """

    encoding: Encoding
    schema: FrameSchema
    feature_names: list[str]
    dense_encoder: DenseEncoder | RobustEncoder | None = None
    fill_values: FloatArray | None = None  # for "ordinal", if the model rejects missing values

    @classmethod
    def fit(
        cls, train: Table, encoding: Encoding, model: Any = None, weights: FloatArray | None = None
    ) -> Self:
        schema = FrameSchema.fit(train)
        if encoding in ("native", "ordinal"):
            encoder = cls(encoding, schema, schema.frame_names)
            if not hasattr(model, "__sklearn_tags__") or get_tags(model).input_tags.allow_nan:
                return encoder
            medians = np.ma.median(np.ma.masked_invalid(encoder.to_matrix(train)), axis=0)
            is_category = [column.encoding == "category" for column in schema.columns.values()]
            fill_values = np.where(is_category, -1, np.ma.filled(medians, 0))
            return replace(encoder, encoding="ordinal", fill_values=fill_values)
        features = _to_numeric_dates(train, schema)
        robust = RobustEncoder.fit_transform(features)[0] if encoding == "robust" else None
        dense = robust.encoding if robust else DenseEncoder.fit(features, weights=weights)
        names = dict.fromkeys(dense.numeric_columns)
        for name, categories in dense.categories.items():
            for category in categories:
                names[make_unique_name(f"{name}_{category}", names)] = None
        return cls(encoding, schema, list(make_valid_names(names).values()), robust or dense)

    def to_matrix(self, rows: Table) -> FloatArray:
        """Return a column for each of `feature_names`. A native category becomes its code."""
        if self.dense_encoder:
            matrix = self.dense_encoder.transform(_to_numeric_dates(rows, self.schema))
            return np.asarray(matrix[:, : len(self.feature_names)], np.float64)
        matrix = np.empty((len(rows), len(self.feature_names)), order="F")
        for index, values in enumerate(self.schema.encode_columns(rows).values()):
            matrix[:, index] = to_float_array(values.to_physical())
        if self.fill_values is not None:
            np.copyto(matrix, self.fill_values, where=np.isnan(matrix))
        return np.asarray(matrix.clip(-MAX_FLOAT32, MAX_FLOAT32, out=matrix), np.float64)

    def to_estimator_input(self, rows: Table, estimator: Any) -> Any:
        """Return a frame if `estimator` is known to take one, for its names; else an array."""
        if not self.feature_names:
            return np.zeros((len(rows), 1))
        is_lightgbm = _is_from_module(estimator, "lightgbm")  # it takes no Polars category dtype
        if self.encoding == "native" and not is_lightgbm:
            return pl.DataFrame(self.schema.encode_columns(rows))
        matrix = self.to_matrix(rows)
        # The estimators inside a pipeline or a meta-estimator may be the user's own.
        is_builtin = type(estimator).__module__.startswith("sklearn.") and not any(
            hasattr(value, "fit") for value in estimator.get_params().values()
        )
        return (
            pl.from_numpy(matrix, self.feature_names, orient="row")
            if is_lightgbm or is_builtin
            else matrix
        )

    def get_fit_parameters(self, estimator: Any) -> dict[str, Any]:
        """Return the keywords that tell `estimator.fit` which columns are categorical."""
        if self.encoding != "native" or not _is_from_module(estimator, "lightgbm"):
            return {}
        columns = enumerate(self.schema.columns.values())
        return {
            "categorical_feature": [n for n, column in columns if column.encoding == "category"]
        }


def _to_numeric_dates(rows: Table, schema: FrameSchema) -> Table:
    """Return the columns of `schema` as numeric and categorical features."""
    for name, column in schema.columns.items():
        if column.encoding == "date" or name not in rows.columns:
            values = column.encode_values(get_model_values(rows, name, column))
            rows = rows.with_values({name: values}).with_column(name, kind=ColumnKind.NUMBER)
        if rows.columns[name].role is Role.TIME:
            rows = rows.with_column(name, role=Role.FEATURE)
    return rows
