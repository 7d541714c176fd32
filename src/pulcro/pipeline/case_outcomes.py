"""Describe trials independently of their table, as the outcomes of a case."""

import math
from collections.abc import Sequence

import numpy as np

from pulcro.advice.cases.schema import Outcome
from pulcro.advice.meta_features import compute_facts
from pulcro.core.steps import Step
from pulcro.core.table import Table
lazy from pulcro.evaluation.evaluator import Evaluator
lazy from pulcro.evaluation.search import Trial
lazy from pulcro.methods.balance.base import RATIO_STEP_COUNT, Resampler
lazy from pulcro.methods.features.base import TopKSelector
lazy from pulcro.methods.transform.construction import ConstructionStep

_RUN_PARAMETERS = {"columns", "seed", "model_only", "accept_above"}  # set by the table or options


def describe_candidate(steps: Sequence[Step], train: Table) -> tuple[str, str]:
    """Return the method and the settings that identify a candidate on any table."""
    step = steps[0]  # any others complete its work, as fallback imputers do
    if isinstance(step, ConstructionStep) or step.traits.repairs:
        return step.get_family(), ""  # a set of steps, which is specific to the columns
    parameters = step.model_dump(mode="json", exclude=_RUN_PARAMETERS, exclude_defaults=True)
    if isinstance(step, TopKSelector) and step.top:
        fraction = step.top / max(len(train.get_feature_names(step.accepted_kinds)), 1)
        parameters["top"] = f"{round(4 * fraction) / 4:.0%}"
    if isinstance(step, Resampler) and step.ratio < 1:
        log_imbalance = math.log(compute_facts(train).imbalance_ratio) or math.inf
        fraction = round(RATIO_STEP_COUNT * (1 + math.log(step.ratio) / log_imbalance))
        parameters["ratio"] = f"{fraction}/{RATIO_STEP_COUNT} of the way to 1"
    return step.key, ", ".join(f"{name} {value}" for name, value in parameters.items())


def compute_point_size(evaluator: Evaluator, train: Table) -> float:
    """Return one point in the metric's unit: 0.01 of a score, or 1% of a dummy model's error."""
    if np.isfinite(evaluator.metric.bounds[1]):
        return 0.01
    predictions = evaluator.predict_dummy(train, train)
    dummy_error = evaluator.compute_scores(evaluator.encode_target(train), predictions)[0]
    return abs(float(np.nan_to_num(dummy_error))) / 100 or 0.01


def make_outcome(task: str, trial: Trial, train: Table, point_size: float) -> Outcome:
    """Convert a measured `trial` of a candidate for `train`."""
    assert trial.gain is not None
    gain = float(np.clip(trial.gain / point_size, -100, 100))
    method, settings = describe_candidate(trial.steps, train)
    return Outcome(
        task, method, settings, round(gain, 2), round(trial.seconds, 3), bool(trial.is_credible)
    )
