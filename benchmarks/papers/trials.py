"""Trials: clean the training set of a split, fit the models, and score them on the test set."""

import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

import pulcro
from papers import models
from papers.data import TARGET, StudyTable, count_folds, load_table, read_manifest, split_fold


@dataclass(frozen=True)
class Treatment:
    options: dict | None = None  # options of `pulcro.clean`; None skips cleaning
    with_leaks: bool = False
    before_splitting: bool = False  # deliberate leakage: also clean the test rows


RAW, LEAKY = Treatment(), Treatment(with_leaks=True)
RULES, AUTO = Treatment({"mode": "rules"}), Treatment({"mode": "auto"})
DEFAULT_TREATMENTS = {"Raw": RAW, "`rules`": RULES, "`auto`": AUTO}


def run_trial(
    directory, study_table: StudyTable, treatment: Treatment, model_names, fold_index, fold_count
):
    """Return a dict from (model, metric) to a list with one score per test set."""
    task = read_manifest(directory)[study_table.name]["task"]
    frame = load_table(directory, study_table, treatment.with_leaks)
    minority_class = frame[TARGET].value_counts().idxmin()

    def clean(rows):
        return pulcro.clean(rows, TARGET, task=task, holdout=0, jobs=1, **treatment.options)

    if treatment.before_splitting:
        frame = clean(frame).train
    if study_table.test_tables:
        train = frame
        tests = [
            load_table(directory, replace(study_table, name=name))
            for name in study_table.test_tables
        ]
    else:
        train, *tests = split_fold(frame, task, fold_count, fold_index)
    # pulcro receives the test features only after fitting, and never the test targets.
    test_targets = [test[TARGET].to_numpy() for test in tests]
    tests = [test.drop(columns=TARGET) for test in tests]
    if treatment.options and not treatment.before_splitting:
        result = clean(train)
        train, tests = result.train, [result.recipe.apply(test) for test in tests]
    features, scores = train.drop(columns=TARGET), {}
    for name in model_names:
        model = models.make_model(name, task).fit(features, train[TARGET].to_numpy())
        for test, y_true in zip(tests, test_targets, strict=True):
            for metric, value in models.compute_metrics(
                model, task, test, y_true, minority_class
            ).items():
                scores.setdefault((name, metric), []).append(value)
    return scores


def try_run_trial(directory, study_table, treatment, *args):
    """Run a trial on one thread. Return None if it raises, so that the other trials continue."""
    start = time.process_time()
    try:
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return run_trial(directory, study_table, treatment, *args)
    except Exception:
        traceback.print_exc()
        return None
    finally:
        seconds = time.process_time() - start
        print(
            f"{seconds:5.1f} s  {study_table.name}  {treatment.options or 'raw'}", file=sys.stderr
        )


class TrialExecutor(ProcessPoolExecutor):
    """A process pool that runs one trial per core."""

    def __init__(self, directory):
        super().__init__(mp_context=get_context("spawn"))
        self.directory, self.manifest, self.failure_count = directory, read_manifest(directory), 0

    def submit_trials(self, study_table: StudyTable, treatment, *model_names):
        """Submit one trial per fold, and return a function from (model, metric) to the scores."""
        fold_count = (
            1
            if study_table.test_tables
            else count_folds(int(self.manifest[study_table.name]["rows"]))
        )
        futures = [
            self.submit(
                try_run_trial,
                self.directory,
                study_table,
                treatment,
                model_names,
                fold_index,
                fold_count,
            )
            for fold_index in range(fold_count)
        ]
        for future in futures:
            future.add_done_callback(self._count_failure)

        def get_scores(model, metric):
            fold_scores = [future.result() for future in futures]
            nan_scores = [np.nan] * (len(study_table.test_tables) or 1)
            return np.concatenate(
                [scores[model, metric] if scores else nan_scores for scores in fold_scores]
            )

        return get_scores

    def submit_comparison(self, study_table, *model_names):
        """Submit `DEFAULT_TREATMENTS` and `LEAKY`, and return a score getter for each.

        The last item is None if the table has no leaky columns.
        """
        leaky_columns = self.manifest[study_table.name]["leaky_columns"]
        score_getters = [
            self.submit_trials(study_table, treatment, *model_names)
            for treatment in DEFAULT_TREATMENTS.values()
        ]
        return [
            *score_getters,
            self.submit_trials(study_table, LEAKY, *model_names) if leaky_columns else None,
        ]

    def _count_failure(self, future):
        self.failure_count += not future.cancelled() and future.result() is None

    def __exit__(self, *_):
        # so that Ctrl-C does not wait for queued trials
        self.shutdown(cancel_futures=True)
