"""Confirmation of an entity key, by the difference between a random and a grouped split."""

from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core import splits
from pulcro.core.columns import Task
from pulcro.core.table import Table, encode_categories
from pulcro.diagnosis.dependence.entity_keys import MIN_ENTITIES, find_entity_keys
from pulcro.diagnosis.dependence.result import Dependence, describe_entities
from pulcro.diagnosis.leaks import find_leaks
from pulcro.errors import format_names
from pulcro.evaluation import cross_validation
from pulcro.evaluation.models import BOOSTING

_MIN_SCORE_GAP = 0.05  # in ROC AUC, and twice as much in R², whose range is twice as wide
_BLOCK_COUNT = 15


def find_scored_entities(table: Table) -> Dependence | None:
    """Return the key whose entities make a random split score clearly higher, or None."""
    confirmed_keys = (_confirm_key(table.filter_labeled(), key) for key in find_entity_keys(table))
    return next(filter(None, confirmed_keys), None)


def _confirm_key(table: Table, key: Dependence) -> Dependence | None:
    values = key.extract_keys(table.values)
    sample = _sample_entities(table, values)
    # A leaking column would make both scores perfect.
    leaks = [leak for leak in find_leaks(sample) if leak.certain]
    leak_names = {name for leak in leaks for name in leak.columns}
    sample = cross_validation.rank_target(sample)
    grouped_constraints = splits.find_split_constraints(key.mark_column(sample))
    if np.ptp(grouped_constraints.group_ids) < MIN_ENTITIES or sample.labels.n_unique() < 2:
        return None
    # One model that can memorize a row, and one that users train.
    evaluator = cross_validation.make_evaluator(sample, ["knn", BOOSTING])
    random_score, grouped_score = (
        evaluator.compute_jackknife_score(
            evaluator.encode_target(sample),
            cross_validation.predict_out_of_fold(
                evaluator,
                sample.drop_columns(leak_names),
                cross_validation.assign_folds(replace(sample, split_constraints=constraints)),
            ),
            grouped_constraints.group_ids % _BLOCK_COUNT,
        )
        for constraints in (None, grouped_constraints)
    )
    gap = random_score - grouped_score
    min_gap = _MIN_SCORE_GAP * (2 if table.task is Task.REGRESSION else 1)
    if not gap.value >= max(min_gap, gap.compute_margin(0.025)):
        return None
    evidence = (
        f"{key.reason}. The cross-validated {evaluator.metric.title} is {random_score.value:.2f} "
        f"with a random split, and {grouped_score.value:.2f} with each on one side"
    )
    subject = f"{'A part of ' if key.group_pattern else ''}{format_names(key.columns)} "
    subject += "together identify" if len(key.columns) > 1 else "identifies"
    return replace(key, reason=describe_entities(subject, values, evidence))


def _sample_entities(table: Table, keys: pl.Series) -> Table:
    """Sample whole entities, or a part of each if they are too large for enough to fit."""
    rng, codes = np.random.default_rng(0), encode_categories(keys)
    entity_draws = np.where(codes < 0, rng.random(len(codes)), rng.random(codes.max() + 1)[codes])
    fraction = max(cross_validation.MAX_ROWS / len(table), 4 * MIN_ENTITIES / (codes.max() + 1))
    sample = table.take(entity_draws < fraction).sample_rows(cross_validation.MAX_ROWS, rng)
    return replace(sample, ids=np.arange(len(sample)), split_constraints=None)
