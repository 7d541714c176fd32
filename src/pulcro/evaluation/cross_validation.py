"""Quick out-of-fold predictions, for the checks that compare two scores."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pulcro.core import splits
from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.evaluation.evaluator import Evaluator

MAX_ROWS = 2_000
_FOLD_COUNT = 3


def rank_target(table: Table) -> Table:
    """Replace a numeric target by its ranks, so that no extreme value decides a comparison."""
    if table.target is None or table.task is not Task.REGRESSION:
        return table
    return table.with_values({table.target: table.labels.rank() / len(table)})


def make_evaluator(table: Table, model_names: Iterable[str]) -> Evaluator:
    """Return an evaluator of ROC AUC, or of R² for a table from `rank_target`."""
    is_regression = table.task is Task.REGRESSION
    evaluator = Evaluator.from_table(table, None, "r2" if is_regression else None, 0)
    metric = replace(evaluator.metric, title="R² on ranks") if is_regression else evaluator.metric
    return replace(evaluator, metric=metric).select_models(model_names)


def assign_folds(table: Table) -> IntArray:
    """Return each row's fold, with a fixed seed. Split groups stay together; periods mix."""
    return splits.assign_folds(splits.drop_time_order(table), _FOLD_COUNT, np.random.default_rng(0))


def predict_out_of_fold(evaluator: Evaluator, table: Table, folds: IntArray) -> FloatArray:
    """Predict each row from the other `folds`. The first axis is the model."""
    masks = [folds == fold for fold in np.unique(folds)]
    predictions = [evaluator.predict(table.take(~mask), table.take(mask)) for mask in masks]
    return np.concatenate(predictions, axis=1)[:, np.argsort(np.argsort(folds, kind="stable"))]
