"""The score before and after cleaning, on held-out rows that no step was fitted on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pulcro.core import splits
from pulcro.core.table import FloatArray, IntArray, Table, to_strings
from pulcro.errors import PulcroError
from pulcro.evaluation.baseline import predict_default_boosting
from pulcro.evaluation.evaluator import Evaluator, JackknifeScore
from pulcro.evaluation.folds import are_tables_equal
from pulcro.evaluation.metrics import (
    LOG_LOSS,
    MAX_LOG_LOSS_RATIO,
    TargetArray,
    compute_calibration_error,
    compute_recalls,
)
from pulcro.evaluation.models import BOOSTING, import_libraries
from pulcro.recipe.runner import PipelineState
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.progress import Stage, report_progress
from pulcro.runtime.workers import map_parallel

MAX_TRAINING_ROWS = 20_000
MAX_TEST_ROWS = 10_000
BLOCK_COUNT = 30
TIME_BLOCK_COUNT = 10  # time series are autocorrelated, so blocks must be long
TAIL_PROBABILITY = 0.025
MIN_INFORMATIVE_BLOCKS = math.ceil(-math.log2(TAIL_PROBABILITY))

TrainTestPair = tuple[Table, Table]


@dataclass(frozen=True)
class HoldoutResult:
    score: dict[str, Any]  # the summary's `score`
    importances: dict[str, float]  # LightGBM's total gain from each column, after cleaning


def evaluate_cleaning(
    evaluator: Evaluator,
    before: TrainTestPair,
    after: TrainTestPair,
    state: PipelineState,
    suspected_leaks: Sequence[str],
    out_of_fold: tuple[IntArray, FloatArray] | None,
) -> HoldoutResult | None:
    """Score `before` and `after`, whose test tables must hold the same labeled rows."""
    report_progress(Stage.SCORING)
    import_libraries()

    def sample_pair(pair: TrainTestPair) -> TrainTestPair:
        train, test = pair
        return (
            train.sample_rows(MAX_TRAINING_ROWS, np.random.default_rng(evaluator.seed)),
            test.sample_rows(MAX_TEST_ROWS, np.random.default_rng(evaluator.seed)),
        )

    before, (train, test) = sample_pair(before), sample_pair(after)
    y_true, rng = evaluator.encode_target(test), np.random.default_rng(evaluator.seed)
    blocks = splits.assign_folds(
        test, TIME_BLOCK_COUNT if splits.is_temporal(test) else BLOCK_COUNT, rng
    )
    # Boosting is scored even if the user names another model. It is then last, outside the mean.
    with_boosting = replace(
        evaluator, models={**evaluator.models, BOOSTING: predict_default_boosting}
    )
    importances: dict[str, float] = {}
    stages = [(*before, None), (train, test, importances)]
    pairs = zip(before, (train, test), strict=True)
    if all(not raw.unparsed and are_tables_equal(raw, cleaned) for raw, cleaned in pairs):
        predictions_by_stage = [with_boosting.predict(*stages[1])] * 2
    else:
        predictions_by_stage = map_parallel(lambda stage: with_boosting.predict(*stage), stages)
    predictions = dict(zip(("before", "after"), predictions_by_stage, strict=True))
    model_predictions = {
        stage: y_pred[: len(evaluator.models)] for stage, y_pred in predictions.items()
    }
    score_before, score_after = (
        evaluator.compute_jackknife_score(y_true, y_pred, blocks)
        for y_pred in model_predictions.values()
    )
    if not np.isfinite([score_before.value, score_after.value]).all():
        emit_notice(
            f"There is no score: {evaluator.metric.name} is undefined on the held-out rows, whose "
            "labels are all alike. Hold out more with --holdout, or choose another --metric."
        )
        return None
    if score_after.informative_block_count < MIN_INFORMATIVE_BLOCKS:
        emit_notice(
            "The held-out rows have too few groups, or rows of the rarer classes, for a verdict."
        )
    dummy_score = evaluator.compute_jackknife_score(
        y_true, evaluator.predict_dummy(before[0], test), blocks
    )
    boosting_score = _score_boosting(
        evaluator, y_true, [p[-1:] for p in predictions.values()], blocks
    )
    score = {
        "metric": evaluator.metric.name,
        "title": evaluator.metric.title or evaluator.metric.name,
        "higher_is_better": evaluator.metric.sign > 0,
        **_describe_change(evaluator, score_before, score_after),
        "verdict": _apply_boosting_veto(
            evaluator,
            _classify_score_change(
                evaluator, score_after - score_before, score_after - dummy_score
            ),
            boosting_score,
        ),
        "boosting": boosting_score,
        "guessing": dummy_score.value,
        "rows": len(test),
        "models": {
            name: {
                stage: evaluator.metric.compute_score(y_true, y_pred[i])
                for stage, y_pred in model_predictions.items()
            }
            for i, name in enumerate(evaluator.models)
        },
    }
    if suspected_leaks:
        scores_without_leaks = evaluator.compute_scores(
            y_true, with_boosting.predict(*_refit_without_columns(suspected_leaks, before, state))
        )
        score["without_suspected_leaks"] = {
            "columns": list(suspected_leaks),
            "after": float(scores_without_leaks[: len(evaluator.models)].mean()),
            "boosting": float(scores_without_leaks[-1]),
        }
    if evaluator.classes is not None:
        score["calibration_error"] = {
            stage: compute_calibration_error(y_true, y_pred.mean(axis=0))
            for stage, y_pred in model_predictions.items()
        }
        thresholds = tune_thresholds(evaluator.predict_dummy(train, test)[0, 0], out_of_fold)
        primary_index = list(evaluator.models).index(evaluator.primary_model)
        primary_probabilities = {
            stage: y_pred[primary_index] for stage, y_pred in model_predictions.items()
        }
        primary_probabilities["at_threshold"] = primary_probabilities["after"] / thresholds
        recalls_by_stage = {
            stage: compute_recalls(y_true, probabilities)
            for stage, probabilities in primary_probabilities.items()
        }
        score["classes"] = [
            {"class": name, "rows": int(np.sum(y_true == i)), "threshold": thresholds[i]}
            | {
                f"recall_{stage}": class_recalls[i]
                for stage, class_recalls in recalls_by_stage.items()
            }
            for i, name in enumerate(to_strings(evaluator.classes))
        ]
    return HoldoutResult(score, importances)


def _describe_change(
    evaluator: Evaluator, before: JackknifeScore, after: JackknifeScore
) -> dict[str, Any]:
    change_bounds = np.subtract(evaluator.metric.bounds, before.value)  # keeps the score in range
    interval = np.clip(_compute_interval(after - before), *change_bounds).tolist()
    return {"before": before.value, "after": after.value, "interval": interval}


def _score_boosting(
    evaluator: Evaluator, y_true: TargetArray, predictions: Sequence[FloatArray], blocks: IntArray
) -> dict[str, Any]:
    """Score the boosting model's `predictions` from before and after cleaning."""
    score = _describe_change(
        evaluator, *(evaluator.compute_jackknife_score(y_true, p, blocks) for p in predictions)
    )
    if evaluator.classes is not None:
        before, after = (LOG_LOSS.compute_score(y_true, y_pred[0]) for y_pred in predictions)
        score["log_loss"] = {"before": before, "after": after}
    return score


def _apply_boosting_veto(evaluator: Evaluator, verdict: str, score: dict[str, Any]) -> str:
    """Return `verdict`, unless the boosting model's `score` contradicts it."""
    sign, log_loss = evaluator.metric.sign, score.get("log_loss")
    if evaluator.primary_model == BOOSTING and max(sign * end for end in score["interval"]) < 0:
        return "hurt"
    is_worse = sign * (score["after"] - score["before"]) < 0
    if log_loss and not evaluator.metric.is_thresholded:
        is_worse |= log_loss["after"] > MAX_LOG_LOSS_RATIO * log_loss["before"]
    return "mixed" if verdict == "helped" and is_worse else verdict


def _refit_without_columns(
    names: Sequence[str], raw_pair: TrainTestPair, state: PipelineState
) -> TrainTestPair:
    """Refit the steps without `names`, since imputed values and indicators could leak them."""
    refitted_state = PipelineState.from_split(
        raw_pair[0].drop_columns(names), raw_pair[1].drop_columns(names), state.seed
    )
    for step in (result.step for result in state.results):
        remaining_columns = tuple(
            name for name in step.columns if name in refitted_state.train.columns
        )
        if remaining_columns or not step.columns:
            with collect_notices(), suppress(PulcroError):  # a step that needed those columns
                refitted_state = refitted_state.run_step(
                    step.model_copy(update={"columns": remaining_columns})
                )
    return refitted_state.train, refitted_state.held_out


def _compute_interval(difference: JackknifeScore) -> list[float]:
    half_width = difference.compute_margin(TAIL_PROBABILITY)
    return [difference.value - half_width, difference.value + half_width]


def _classify_score_change(
    evaluator: Evaluator, change: JackknifeScore, gain_over_dummy: JackknifeScore
) -> str:
    low, high = sorted(evaluator.metric.sign * end for end in _compute_interval(change))
    if high < 0:
        return "hurt"
    if min(evaluator.metric.sign * end for end in _compute_interval(gain_over_dummy)) > 0:
        return "helped" if low > 0 else "no clear change"
    # Reduced overfitting is not a gain if the dummy baseline scores as well.
    if gain_over_dummy.informative_block_count >= MIN_INFORMATIVE_BLOCKS:
        emit_notice("On the held-out rows the models are not clearly better than guessing.")
    return "no clear change"


def tune_thresholds(
    class_priors: FloatArray, out_of_fold: tuple[IntArray, FloatArray] | None
) -> FloatArray:
    """Return thresholds that equalize recall when predicting argmax(probability / threshold).

    They start from `class_priors`, which is right for calibrated models, and are tuned on
    the search's `out_of_fold` predictions if there are any.
    """
    best_thresholds = thresholds = np.where(class_priors > 0, class_priors, 1.0)
    min_deviation = np.inf
    for learning_rate in np.geomspace(2, 0.1, 40) if out_of_fold else ():
        assert out_of_fold is not None
        class_recalls = compute_recalls(out_of_fold[0], out_of_fold[1] / thresholds)
        if (deviation := float(np.nanstd(class_recalls))) < min_deviation:
            best_thresholds, min_deviation = thresholds, deviation
        thresholds = thresholds * np.exp(
            learning_rate * np.nan_to_num(class_recalls - np.nanmean(class_recalls))
        )
    return np.asarray(best_thresholds / best_thresholds[class_priors > 0].sum())
