"""Steps that act on findings that the repairs only suggest or report."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from pulcro.algorithms.scored_repair import DECISIVE_SCORE, ThresholdedRepair
from pulcro.core.columns import NUMBERS, Task
from pulcro.core.steps import Step
from pulcro.core.table import IntArray, Table
from pulcro.methods import find_method
from pulcro.methods.labels.posterior import PosteriorLabelFilter
from pulcro.methods.labels.residuals import ResidualFilter
from pulcro.methods.repair.numbers import NumberRepair
from pulcro.recipe.audit import AuditedState
from pulcro.tables.type_inference.estimates import split_estimates

MODEL_THRESHOLD = 0.5  # the minimum probability: more likely correct than not

type FindingsByMethod = Mapping[str, Sequence[pl.DataFrame]]


def _filter_probable(findings: Sequence[pl.DataFrame], train: Table) -> pl.DataFrame:
    """Return the `findings` on features of `train` whose suggestion is probably correct."""
    return pl.concat(findings).filter(
        pl.col("score") >= MODEL_THRESHOLD,
        pl.col("row").is_in(pl.Series(train.ids).implode()),
        pl.col("column").is_in(train.get_feature_names()),
    )


def list_suggested_rows(findings: FindingsByMethod, train: Table) -> IntArray:
    """Return the id of the row of each cell that `make_model_repairs` would repair."""
    frames = [
        frame
        for key in findings
        if (method := find_method(key)) and issubclass(method, ThresholdedRepair)
        for frame in findings[key]
    ]
    return _filter_probable(frames, train)["row"].to_numpy() if frames else np.empty(0, np.int64)


def make_model_repairs(state: AuditedState) -> tuple[Step, ...]:
    """Return steps that apply probable feature repairs to the training and test tables only."""
    steps = []
    for result in state.results:
        if isinstance(result.step, ThresholdedRepair) and result.findings:
            suggested_names = set(_filter_probable(result.findings, state.train)["column"])
            if names := tuple(
                name for name in state.train.get_feature_names() if name in suggested_names
            ):
                updates = {"columns": names, "accept_above": MODEL_THRESHOLD, "model_only": True}
                steps.append(result.step.model_copy(update=updates))
    return tuple(steps)


def make_bound_steps(train: Table, impute: str | None) -> list[Step]:
    """Return a step that estimates cells such as <5 and 10-12, which imputation could violate."""
    names = tuple(
        name
        for name in train.get_feature_names(NUMBERS)
        if name in train.unparsed
        and split_estimates(name, train.unparsed[name].unique())["kind"].count()
        if not train.columns[name].keep and name not in train.unimputed_columns
    )
    step = NumberRepair(columns=names, bounds=True, model_only=impute != "all")
    # Without a threshold, it converts no plain number to another unit.
    return [step.model_copy(update={"accept_above": None})] if names else []


def make_label_steps(train: Table, threshold: float | None) -> list[Step]:
    """Return a step that relabels training rows at a probability of at least `threshold`."""
    if train.target is None or threshold is None or threshold == DECISIVE_SCORE:
        return []
    method = PosteriorLabelFilter if train.task is Task.CLASSIFICATION else ResidualFilter
    return [method(threshold=threshold, action="relabel")]
