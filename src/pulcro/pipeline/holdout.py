"""The test set, held out before any fit or supplied by the user, and the score on it."""

from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core import splits
from pulcro.core.columns import Role, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.table import IntArray, Mask, Table, list_categories, to_strings
from pulcro.errors import format_count, format_names
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.holdout_evaluation import (
    MAX_TRAINING_ROWS,
    HoldoutResult,
    TrainTestPair,
    evaluate_cleaning,
)
from pulcro.evaluation.models import BOOSTING
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.options import Options
from pulcro.pipeline.planner import Planner
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.transform import transform_with_log
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable

MIN_SPLIT_ROWS = 10  # on each side of the split


def split_rows(analysis: DatasetAnalysis, options: Options) -> tuple[IntArray, IntArray]:
    """Return the ids of the held-out rows and of the unlabeled rows."""
    table, no_rows = analysis.repaired_table, np.empty(0, np.int64)
    if table.target is None:
        return no_rows, no_rows
    is_unlabeled = table.labels.is_null().to_numpy()
    labeled_table, unlabeled_ids = table.take(~is_unlabeled), table.ids[is_unlabeled]
    if len(unlabeled_ids):
        emit_notice(
            f"Excluded from training and testing: {format_count(analysis.unlabeled_count, 'row')} "
            "without a label. cleaned.csv has them."
        )
    if not options.holdout:
        return no_rows, unlabeled_ids
    is_held_out = splits.select_holdout(
        labeled_table, options.holdout, np.random.default_rng(options.seed)
    )
    if reason := _explain_invalid_split(labeled_table, is_held_out, options.holdout):
        emit_notice(f"No rows were held out, so there is no score: {reason}.")
        return no_rows, unlabeled_ids
    if table.get_columns_by_role(Role.GROUP) and table.get_columns_by_role(Role.TIME):
        emit_notice("No group was split, and those that start latest were held out.")
    if table.task is Task.CLASSIFICATION:
        class_names, class_codes = labeled_table.classes
        is_absent = np.bincount(class_codes[is_held_out], minlength=len(class_names)) == 0
        if absent_classes := to_strings(class_names.filter(is_absent)).to_list():
            emit_notice(f"No held-out row is of class {format_names(absent_classes, 20)}.")
    return labeled_table.ids[is_held_out], unlabeled_ids


def _explain_invalid_split(labeled_table: Table, is_held_out: Mask, fraction: float) -> str | None:
    if len(labeled_table) * min(fraction, 1 - fraction) < MIN_SPLIT_ROWS:
        return f"{format_count(len(labeled_table), 'labeled row')} are too few to split"
    if (
        min(is_held_out.sum(), (~is_held_out).sum()) < MIN_SPLIT_ROWS / 2
        or is_held_out.mean() > (1 + fraction) / 2
    ):
        return "too many rows are duplicates, or share a group or timestamp, and cannot be split"
    if labeled_table.labels.filter(~is_held_out).n_unique() < 2:
        return "the training rows would all have had the same label"
    return None


def transform_test_rows(
    pipeline: FittedPipeline, raw_table: RawTable
) -> tuple[Table, Table, pl.DataFrame]:
    """Return the user's test rows as parsed and as transformed, and their change log."""
    raw_test = pipeline.parse_table(raw_table)
    raw_test = replace(
        raw_test,
        split_constraints=splits.find_split_constraints(raw_test) if len(raw_test) else None,
    )
    return raw_test, *transform_with_log(pipeline, raw_test)


def report_overlap(table: Table, raw_test: Table) -> None:
    """Emit a notice if `raw_test` repeats rows or groups of `table`."""
    for names, relation in (
        (table.get_equality_key(), "the same features as"),
        (table.get_columns_by_role(Role.GROUP), "the same group as"),
    ):
        if names and set(names) <= set(raw_test.columns):
            combined_table = table.select(names).concat_rows(raw_test.select(names))
            first_indices = find_first_duplicate(combined_table, names)[len(table) :]
            if overlap_count := int(np.sum(first_indices < len(table))):
                emit_notice(
                    f"Overlap: {overlap_count:,} of the {format_count(len(raw_test), 'test row')} "
                    f"have {relation} a training row, so the score may be too high."
                )


def score_holdout(
    planner: Planner, state: AuditedState, raw_test: Table, test: Table
) -> HoldoutResult | None:
    """Compare models trained before and after cleaning. `state` holds the training rows."""
    raw, options = planner.analysis.table, planner.options
    leak_names = dict.fromkeys(name for leak in planner.leaks for name in leak.columns)
    deleted_names = planner.deleted_names
    pairs = _make_table_pairs(
        state, raw.drop_columns(deleted_names & leak_names.keys()), raw_test, test
    )
    if pairs is None:
        return None
    target = [raw.target or ""]
    labels = pairs[0][0].select(target).concat_rows(pairs[0][1].select(target))
    # The default panel guides the search only: its weaker models would exaggerate the gain.
    model = BOOSTING if options.model is None else options.model
    evaluator = Evaluator.from_table(labels, model, options.metric, options.seed)
    suspected_names = [name for name in leak_names if name not in deleted_names]
    out_of_fold = planner.search.folds.predict_out_of_fold(evaluator) if planner.search else None
    return evaluate_cleaning(evaluator, *pairs, state, suspected_names, out_of_fold)


def _make_table_pairs(
    state: AuditedState, raw: Table, raw_test: Table, test: Table
) -> tuple[TrainTestPair, TrainTestPair] | None:
    """Return the raw and the cleaned (train, test) pairs. Both use the repaired labels."""
    target = raw.target
    if target is None or not len(test):
        return None
    if test.target is None or len(list_categories(test.labels)) < 2:
        emit_notice(
            f'There is no score: the test rows have no "{target}", or only one value of it.'
        )
        return None
    if raw.task is Task.CLASSIFICATION:
        classes = to_strings(list_categories(test.labels))
        unseen_classes = classes.filter(
            ~classes.is_in(to_strings(list_categories(state.train.labels)).to_list())
        )
        if len(unseen_classes):
            emit_notice(
                f"No training row is of class {format_names(unseen_classes, 20)}, which the test "
                "rows have."
            )
        if len(unseen_classes) == len(classes):
            emit_notice(
                "There is no score: the two sets share no class. Use the same labels in both."
            )
            return None
    training_ids = raw.ids[
        ~np.isin(raw.ids, np.concatenate([state.held_out.ids, state.unlabeled_ids]))
    ]
    raw = raw.concat_columns(state.cleaned.select([target]))
    # `evaluate_cleaning` samples a large table, so a lazy selection avoids a full copy.
    raw = (
        raw.take_lazily(training_ids)
        if len(training_ids) > MAX_TRAINING_ROWS
        else raw.take(training_ids)
    )
    is_labeled = test.labels.is_not_null().to_numpy()
    raw_test = raw_test.concat_columns(test.select([target])).take(is_labeled)
    return (raw, raw_test), (state.train, test.take(is_labeled))
