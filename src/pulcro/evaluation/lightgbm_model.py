"""LightGBM, which gives the test score."""

from functools import partial
from typing import Any

import numpy as np

from pulcro.algorithms.boosting import (
    compute_min_leaf_rows,
    compute_standardization,
    limit_bin_count,
)
from pulcro.algorithms.encoding import encode_for_boosting, list_boosting_columns
from pulcro.core.table import FloatArray
from pulcro.evaluation.external_models import fit_predict_lightgbm
from pulcro.evaluation.models import ModelInput
from pulcro.runtime.subprocess_worker import call_in_worker

_DEFAULT_BIN_COUNT = 255
_MAX_TREE_COLUMNS = 500  # each tree of a wider table gets a random sample of this size


def run_lightgbm(
    model_input: ModelInput, round_count: int, parameters: dict[str, Any]
) -> FloatArray:
    """Fit LightGBM with `parameters`, and with native missing values and categories."""
    class_count, y_train = model_input.class_count, model_input.y_train
    train, test, categorical_indices = encode_for_boosting(model_input.train, model_input.test)
    parameters = parameters | {
        "objective": {0: "l2", 2: "binary"}.get(class_count, "multiclass"),
        "num_class": class_count if class_count > 2 else 1,
        "min_data_in_leaf": compute_min_leaf_rows(len(train)),
        "max_bin": limit_bin_count(_DEFAULT_BIN_COUNT, train.shape[1]),
        "feature_fraction": min(_MAX_TREE_COLUMNS / train.shape[1], 1),
        "num_threads": 1,  # the result then does not depend on the machine
        "force_col_wise": True,
        "seed": model_input.seed,
        "verbose": -1,
    }
    center, scale = compute_standardization(y_train, class_count)
    arrays = train, test, (y_train - center) / scale
    y_pred, gains = call_in_worker(
        partial(fit_predict_lightgbm, parameters, round_count, *arrays, categorical_indices)
    )
    model_input.importances.update(
        zip(list_boosting_columns(model_input.train), gains, strict=False)
    )
    y_pred = y_pred * scale + center
    return np.column_stack([1 - y_pred, y_pred]) if class_count == 2 else np.asarray(y_pred)
