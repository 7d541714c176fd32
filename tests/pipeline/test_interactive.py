"""Interactive cleaning, stored decisions, and cancellation."""

from contextvars import copy_context
from threading import Event

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_mixed_frame, to_table

import pulcro
from pulcro.methods import list_methods
from pulcro.pipeline.decision_file import read_decisions
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.interactive import InteractiveCleaner
from pulcro.pipeline.local_engine import LocalEngine
from pulcro.pipeline.options import Options
from pulcro.pipeline.row_context import list_row_cells
from pulcro.pipeline.stages import read_training_dataset
from pulcro.recipe.decision_records import Override
from pulcro.recipe.plan import make_step
from pulcro.runtime.parallel import Cancelled, cancel_event, limit_threads, map_chunks
from pulcro.runtime.workers import map_parallel
from pulcro.tables.writing import write_log

OPTIONS = {"target": "y", "model": "linear", "resources": "low"}
FRAME = make_mixed_frame(150, missing_fraction=0.05)
TEXTS = st.text(" ,;\"'=\n#?aé0.", min_size=1, max_size=5)
OVERRIDES = st.one_of(
    st.builds(
        Override, row=st.integers(0, 9), decision=st.sampled_from(["drop", "keep", "reject"])
    ),
    st.builds(
        Override,
        row=st.integers(0, 9),
        column=TEXTS,
        decision=st.sampled_from(["set", "accept"]),
        value=st.none() | TEXTS,
    ),
    st.builds(Override, column=TEXTS, match=TEXTS, decision=st.just("set"), value=TEXTS),
)


def make_cleaner(frame, test=None, **keywords):
    options = Options.from_keywords(**keywords)
    dataset = read_training_dataset(LocalEngine(), frame, options)
    return InteractiveCleaner.from_dataset(dataset, options, test)


def run_choice(cleaner, task, key):
    """Return the result of `task`, with the method `key` instead of the advice."""
    index = cleaner.tasks.index(task)
    return cleaner.run_tasks({task: (make_step({"method": key}),)}, index + 1).history[index]


@pytest.fixture(scope="module")
def cleaner():
    return make_cleaner(FRAME, **OPTIONS).run_tasks({})


def test_following_advice_interactively_equals_clean(cleaner):
    expected, actual = pulcro.clean(FRAME, **OPTIONS), pulcro.Result(cleaner.finish_cleaning())
    assert actual.plan == expected.plan and actual.train.equals(expected.train)
    assert actual.summary["steps"] == expected.summary["steps"] and actual.score == expected.score


def test_each_applicable_method_is_listed_under_one_task(cleaner):
    listed_keys = [method.key for task in cleaner.tasks for method in cleaner.list_methods(task)]
    expected_keys = [
        method.key
        for method in list_methods()
        if "classification" in method.tasks or not method.tasks
    ]
    clustering_keys = ["features.noise", "transform.log"]
    assert sorted(listed_keys + clustering_keys) == sorted(expected_keys)


def test_chosen_steps_are_evaluated_and_earlier_tasks_are_reused(cleaner):
    task_result = run_choice(cleaner, "imputation", "impute.median")
    assert task_result.trial.fold_count and task_result.trial.interval[0] <= task_result.trial.gain
    row_ids = task_result.changes["row"].to_numpy()
    assert len(row_ids) and not np.isin(row_ids, cleaner.planner.state.held_out.ids).any()
    advised_result = cleaner.history[cleaner.tasks.index("imputation")]
    assert task_result.planner_before is advised_result.planner_before


def test_gain_is_independent_of_test_rows():
    cleaners = (make_cleaner(FRAME, make_mixed_frame(40, seed), **OPTIONS) for seed in (1, 2))
    first, second = (run_choice(item, "outliers", "outliers.lof").trial.gain for item in cleaners)
    assert first == second != 0


def test_row_cells_list_the_group_column_first():
    frame = make_mixed_frame(60).with_columns(plot=pl.int_range(60) // 3)
    table = make_cleaner(frame, group="plot").context.analysis.table
    assert list_row_cells(table, [0])[0][0].column == "plot"


@settings(max_examples=12)
@given(st.lists(OVERRIDES, min_size=1, max_size=6))
def test_decisions_survive_the_document_and_the_file(tmp_path_factory, overrides):
    decisions = DecisionSet()
    for override in overrides:
        decisions = decisions.merge_decisions(DecisionSet.from_overrides([override]))
    expected = set({override.scope: override for override in overrides}.values())
    assert set(DecisionSet.from_entries(decisions.entries).to_overrides()) == expected
    path = tmp_path_factory.getbasetemp() / "decisions.csv"
    write_log(decisions.export_table(to_table(FRAME["y",][:1])), path)
    assert {decision.override for decision in read_decisions(path)} == expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_cancellation_stops_nested_threads_at_the_next_chunk(jobs):
    event, started_chunks = Event(), []

    def run_chunk(start, _):
        started_chunks.append(start)
        event.set()

    def run_nested_tasks():
        cancel_event.set(event)
        with limit_threads(jobs):
            map_parallel(lambda _: map_chunks(run_chunk, 1000, cost=1e9), range(10))

    with pytest.raises(Cancelled):
        copy_context().run(run_nested_tasks)
    assert 1 <= len(started_chunks) <= jobs
