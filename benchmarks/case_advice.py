"""Compare the modes of `clean`, leaving each table and its relatives out of the case base.

python benchmarks/case_advice.py DATA_DIRECTORY [TABLE...] [--half HALF] [--every N] [--only RUN]
"""

import argparse
import tempfile
import time
import warnings
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from build_cases import sample_rows, use_cases
from error_injection import inject_errors, inject_target_noise
from safety_models import format_markdown, list_datasets, load_dataset, score_lightgbm, split_rows

import pulcro
from pulcro.advice.cases.retrieval import Retrieval
from pulcro.advice.cases.storage import read_built_in_cases
from pulcro.pipeline.planner import Planner
from pulcro.report.narrative import CASE_RULE

MAX_ROWS, MAX_CELLS = 2000, 50_000
# Each run's mode. "full search" has no cases, so it evaluates every candidate of the rules.
MODES = {
    "rules": "rules",
    "full search": "auto",
    "auto": "auto",
    "cases": "cases",
    "fixed plan": "cases",
}


def get_source_name(table_name):
    """Return the part of a name that related tables share, as ozone_1hr and ozone_8hr do."""
    return table_name if "__" in table_name else table_name.partition("_")[0]


def list_unrelated_cases(table_name):
    source_name = get_source_name(table_name)
    return [case for case in read_built_in_cases() if get_source_name(case.table) != source_name]


def pool_cases(cases):
    """Return one case for each kind of task, with the candidates whose mean gain is positive.

    It advises the same for every table: the best single fixed plan.
    """
    for task in {case.task for case in cases}:
        members = [
            case for case in cases if case.task == task and case.metric in ("roc_auc", "mae")
        ]
        outcomes = defaultdict(list)
        for outcome in (outcome for case in members for outcome in case.outcomes):
            outcomes[outcome.method, outcome.settings].append(outcome)
        pooled = [
            items[0]._replace(gain=gain, has_helped=True)
            for items in outcomes.values()
            if len(items) >= 5 and (gain := np.mean([item.gain for item in items])) > 0
        ]
        yield replace(members[0], credit="", outcomes=tuple(pooled))


def configure_run(run_name, cases):
    """Return the context in which `clean` makes the run `run_name`."""
    stack = ExitStack()
    if run_name == "fixed plan":
        cases = pool_cases(cases)
        stack.enter_context(patch.object(Retrieval, "_compute_similarities", lambda *_: [1.0]))
    stack.enter_context(use_cases(() if run_name == "full search" else cases))
    return stack


@cache
def score_tables(train_text, test_text, target, task):
    return score_lightgbm(StringIO(train_text), StringIO(test_text), target, task)[0]


def is_optional_edit(step):
    return step["kept"] and ("folds" in step or step["rule"] == CASE_RULE)


def measure_run(train, test, dataset, task, mode):
    selection_seconds, select_steps = [], Planner.select_steps

    def time_selection(planner, plan):
        start = time.process_time()
        select_steps(planner, plan)
        selection_seconds.append(time.process_time() - start)

    with (
        tempfile.TemporaryDirectory() as name,
        patch.object(Planner, "select_steps", time_selection),
    ):
        start = time.process_time()
        result = pulcro.clean(train, dataset.target, task=task, test=test, mode=mode, jobs=1)
        seconds = time.process_time() - start
        result.save(name)
        texts = [Path(name, f"{part}.csv").read_text("utf-8") for part in ("train", "test")]
    steps = result.summary["steps"]
    edited_count = sum(
        step.get("changes", {}).get(action, 0)
        for step in steps
        for action in ("drop_row", "relabel")
        if step["answers"] != "duplicate"
    )
    return {
        "points": score_tables(*texts, dataset.target, task),
        "seconds": seconds,
        "selection seconds": selection_seconds[0],
        "candidates": len({(s["task"], s["gain"], *s["interval"]) for s in steps if s["interval"]}),
        "% rows edited": 100 * edited_count / len(train),
        "kept": " ".join(step["method"] for step in steps if is_optional_edit(step)),
    }


def measure_dataset(dataset, run_names):
    """Yield a result for each run on `dataset`, without and with planted faults."""
    cells, task = load_dataset(dataset)
    cells = sample_rows(cells, int(np.clip(MAX_CELLS // cells.width, 700, MAX_ROWS)))
    cases = list_unrelated_cases(dataset.name)
    for has_faults in (False, True):
        rows = inject_errors(cells, dataset.target, seed=1)[0] if has_faults else cells
        train, test = split_rows(rows, dataset.target, task)
        if has_faults:
            train = train.with_columns(inject_target_noise(train[dataset.target], task, seed=1))
        raw_points = score_tables(train.write_csv(), test.write_csv(), dataset.target, task)
        for run_name in run_names:
            with configure_run(run_name, cases):
                result = measure_run(train, test, dataset, task, MODES[run_name])
            result["points"] -= raw_points
            labels = {"table": dataset.name, "half": dataset.half, "faults": has_faults}
            print(*labels.values(), run_name, *map(format_cell, result.values()), flush=True)
            yield labels | {"run": run_name} | result


def format_cell(value):
    return f"{value:.2f}" if isinstance(value, float) else value


def summarize_runs(results):
    """Compare each run with "auto". Points are gained over LightGBM on the raw table."""
    means = results.groupby("run", sort=False).mean(numeric_only=True)
    unmodified = results[~results["faults"]].groupby("run")
    summary = means[["points", "candidates", "seconds"]].copy()
    if {"auto", "rules"} <= set(means.index):
        leads = means["points"] - means.loc["rules", "points"]
        summary["share of lead (target 0.8)"] = leads / leads["auto"]
        summary["share of time (target 0.6)"] = means["seconds"] / means.loc["auto", "seconds"]
        selection_seconds = means["selection seconds"]
        summary["share of selection time"] = selection_seconds / selection_seconds["auto"]
    summary["worst points, no faults"] = unmodified["points"].min()
    summary["worst % rows edited, no faults"] = unmodified["% rows edited"].max()
    return format_markdown(summary.reset_index())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, all")
    parser.add_argument("--half", choices=["tuned", "unseen"])
    parser.add_argument("--every", type=int, default=1, help="take every N-th table of each half")
    parser.add_argument("--only", action="append", choices=MODES, help="a run to make")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    all_datasets = list_datasets(options.data_directory)
    for half in [options.half] if options.half else ["tuned", "unseen"]:
        datasets = [dataset for dataset in all_datasets if dataset.half == half][:: options.every]
        if not (
            datasets := [d for d in datasets if not options.tables or d.name in options.tables]
        ):
            continue
        # Load the kernels and libraries, so that the first run does not pay for them.
        cells, task = load_dataset(datasets[0])
        pulcro.clean(sample_rows(cells, 300), datasets[0].target, task=task, jobs=1)
        results = pd.DataFrame(
            row for dataset in datasets for row in measure_dataset(dataset, options.only or MODES)
        )
        print(f"\n## {half.title()}: {len(datasets)} tables\n\n{summarize_runs(results)}\n")


if __name__ == "__main__":
    main()
