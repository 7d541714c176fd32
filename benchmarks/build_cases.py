"""Build a case base: measure every candidate step on public tables, with and without faults.

python benchmarks/build_cases.py DATA_DIRECTORY OUTPUT_FILE [TABLE...] [--curated N] [--skip TABLE]

It uses the tuning half of the tables, and resumes an interrupted run.
"""

import argparse
import copy
import csv
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import numpy as np
import polars as pl
from error_injection import MISSING_MARKERS, inject_errors, inject_target_noise, parse_numbers
from safety_models import MAX_CLASS_COUNT, BenchmarkDataset, list_datasets, load_dataset

from pulcro import PulcroError
from pulcro.advice.cases.storage import add_case, read_cases
from pulcro.advice.meta_features import compute_facts
from pulcro.methods import list_methods
from pulcro.pipeline.candidates import list_candidates
from pulcro.pipeline.case_advice import list_catalogue_advice
from pulcro.pipeline.edit_limit import check_edited_rows
from pulcro.pipeline.local_engine import LocalEngine
from pulcro.pipeline.options import Options
from pulcro.pipeline.planner import BALANCING_TASK, CONSTRUCTION_TASK
from pulcro.pipeline.policy import configure_steps
from pulcro.pipeline.stages import (
    configure_runtime,
    create_context,
    read_training_dataset,
    start_planner,
)

MAX_ROWS, MAX_CELLS, MIN_ROWS = 1200, 30_000, 300
MIN_DRAW_PROBABILITY = 0.12
# Faults of each kind are planted alone, so that neither is taken for a sign of the other.
ORIGINAL, WRONG_CELLS, WRONG_LABELS = "", "wrong cells planted", "wrong labels planted"
# A real run corrects wrong labels first, so no later step would see them.
ONLY_TASKS = {WRONG_LABELS: "label correction"}
THRESHOLDED_METRICS = ("balanced_accuracy", "f1")  # under which resampling is measured


def read_credits(directory):
    credits = {}
    for index_name in ("manifest.csv", "messy.csv", "curated.csv"):
        if (directory / index_name).exists():
            with (directory / index_name).open(encoding="utf-8") as file:
                for entry in csv.DictReader(file):
                    credits[entry.get("name") or entry["table"]] = entry["credit"]
    return credits


def iterate_curated(directory):
    """Yield tuning tables of 300 rows and 6 columns or more, in a fixed random order.

    The target is the first complete column with 2 to 5 values that are not numbers, or else the
    last complete numeric column with over 20 values.
    """
    paths = sorted((directory / "curated").iterdir())[::2]
    for index in np.random.default_rng(0).permutation(len(paths)):
        cells = pl.read_csv(paths[index], infer_schema=False, encoding="utf8-lossy")
        if len(cells) < MIN_ROWS or cells.width < 6:
            continue
        complete = [c for c in cells if not c.is_in(MISSING_MARKERS).fill_null(True).any()]
        targets = [
            (column.name, "classification")
            for column in complete
            if parse_numbers(column).has_nulls() and 2 <= column.n_unique() <= 5
        ] + [
            (column.name, "regression")
            for column in complete[::-1]
            if not parse_numbers(column).has_nulls() and column.n_unique() > MAX_CLASS_COUNT
        ]
        if targets:
            name = paths[index].name.removesuffix(".gz").removesuffix(".csv")
            yield BenchmarkDataset(name, "tuned", paths[index], *targets[0], [])


def sample_rows(cells, max_rows):
    """Return a fixed sample of `cells`, in their order."""
    return cells[np.sort(np.random.default_rng(0).permutation(len(cells))[:max_rows])]


def make_variant(cells, target, task, variant):
    if variant == WRONG_LABELS:
        return cells.with_columns(inject_target_noise(cells[target], task, seed=0))
    return inject_errors(cells, target, seed=0)[0] if variant == WRONG_CELLS else cells


def draw_methods(cases, seed_text):
    """Return the keys of the methods to measure. One that has seldom helped is seldom drawn."""
    rng, keys = np.random.default_rng(crc32(seed_text.encode())), set()
    for method in list_methods():
        results = [[o.has_helped for o in c.outcomes if o.method == method.key] for c in cases]
        success_rate = (sum(map(any, results)) + 0.5) / (sum(map(bool, results)) + 4)
        if rng.random() < max(3 * success_rate, MIN_DRAW_PROBABILITY):
            keys.add(method.key)
    return keys


def measure_task(planner, task, keys):
    """Yield a trial of each candidate for `task` that the rules propose or that is in `keys`."""
    train, options, search = planner.state.train, planner.options, planner.search
    task_advice = planner.list_advice(task)
    if not any(item.plain for item in task_advice):
        keys = keys.union(*(item.methods for item in task_advice))
    baseline, candidates = (), {}
    for item in list_catalogue_advice(compute_facts(train), options):
        if item.task == task:
            for steps in list_candidates(item, train, options.resources, keys):
                steps = configure_steps(steps, train, options)
                if item.plain and not baseline:
                    baseline = steps
                elif steps and steps[0].key in keys:
                    candidates[steps] = None
    check_steps = partial(check_edited_rows, fold=search.folds.states[0], state=planner.state)
    # A candidate alone is neither pruned nor corrected for multiple comparisons.
    for group in [list(candidates)] if baseline and candidates else [[c] for c in candidates]:
        yield from copy.copy(search).select_candidate(group, baseline, check_steps)


def measure_case(cells, dataset, task, metric, keys, only_task):
    """Return the case of `cells`, or None. With `only_task`, no other task is measured."""
    options = Options.from_keywords(
        target=dataset.target, task=task, metric=metric, holdout=0, resources="low", jobs=1
    )
    with use_cases(()), configure_runtime(options), LocalEngine() as engine:
        context = create_context(engine, read_training_dataset(engine, cells, options), options)
        planner = start_planner(context.analysis, context.options)
        repair_task, *other_tasks = planner.tasks
        planner.follow_advice(repair_task)
        planner.finish_task(repair_task)
        if planner.advisor is None:
            return None
        outcomes = []
        # Only the default steps are applied, so every candidate is compared with the same table.
        for name in other_tasks:
            if name == only_task or not (only_task or name in (CONSTRUCTION_TASK, BALANCING_TASK)):
                trials = list(measure_task(planner, name, keys))
                outcomes += planner.advisor.make_outcomes(name, trials, planner.state.train)
                if only_task:
                    break
            is_default = any(item.plain for item in planner.list_advice(name))
            if is_default or (name == CONSTRUCTION_TASK and not only_task):
                planner.follow_advice(name)
            planner.finish_task(name)
    outcomes += () if only_task else planner.outcomes
    return planner.advisor.make_case(dataset.name, outcomes)


def use_cases(cases):
    """Return a context in which `cases` replace the built-in ones."""
    return patch.object(Options, "case_base", tuple(cases))


def add_cases(dataset, credit, output_path):
    """Measure the variants of `dataset` that `output_path` lacks."""
    cells, task = load_dataset(dataset)
    cells = sample_rows(cells, int(np.clip(MAX_CELLS // cells.width, 500, MAX_ROWS)))
    runs = [(ORIGINAL, None), (WRONG_CELLS, None), (WRONG_LABELS, None)]
    class_sizes = cells[dataset.target].value_counts(name="class size")["class size"]
    if task == "classification" and class_sizes.max() > 2 * class_sizes.min():
        runs += [(ORIGINAL, metric) for metric in THRESHOLDED_METRICS]
    cases = read_cases(output_path) if output_path.exists() else ()
    known_runs = {
        (case.variant, case.metric if case.metric in THRESHOLDED_METRICS else None)
        for case in cases
        if case.table == dataset.name
    }
    for variant, metric in (run for run in runs if run not in known_runs):
        start = time.process_time()
        try:
            rows = make_variant(cells, dataset.target, task, variant)
            keys = draw_methods(cases, f"{dataset.name} {variant} {metric}")
            only_task = BALANCING_TASK if metric else ONLY_TASKS.get(variant)
            case = measure_case(rows, dataset, task, metric, keys, only_task)
        except PulcroError as error:
            print(f"{dataset.name}: skipped. {error}", flush=True)
            continue
        if case:
            add_case(output_path, replace(case, variant=variant, credit=credit))
        count, seconds = len(case.outcomes) if case else 0, time.process_time() - start
        label = " ".join(filter(None, [dataset.name, variant, metric]))
        print(f"{label}: {count} candidates, {seconds:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_file", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, the tuning half")
    parser.add_argument("--curated", type=int, default=0, help="curated tables to add")
    parser.add_argument("--skip", action="append", default=[], help="a table to leave out")
    options = parser.parse_intermixed_args()
    datasets = [
        dataset
        for dataset in list_datasets(options.data_directory)
        if (dataset.name in options.tables if options.tables else dataset.half == "tuned")
    ]
    if options.curated:
        datasets += islice(iterate_curated(options.data_directory), options.curated)
    credits = read_credits(options.data_directory)
    for dataset in datasets:
        if dataset.name not in options.skip:
            add_cases(dataset, credits[dataset.name], options.output_file)


if __name__ == "__main__":
    main()
