"""Compare the searched class ratio with fixed ratios, on the test rows of imbalanced tables.

python benchmarks/class_ratio.py DATA_DIRECTORY [TABLE...] [--half HALF] [--metric METRIC]

The fixed ratios use the resampler whose ratios the search compared, after the same other steps.
"""

import argparse
import tempfile
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from build_cases import sample_rows, use_cases
from case_advice import list_unrelated_cases
from safety_models import (
    format_markdown,
    list_datasets,
    load_dataset,
    make_lightgbm,
    read_split,
    split_rows,
)
from sklearn.metrics import balanced_accuracy_score, f1_score

import pulcro

MAX_ROWS, MAX_COLUMNS = 2000, 45
MIN_IMBALANCE_RATIO = 3  # so that 0.4 is above the table's own ratio
FIXED_RATIOS = (1.0, 0.4)
OTHER_FAMILIES = ("outliers", "labels", "features", "transform")  # excluded, to save time


def score_result(result, target, metric):
    """Return LightGBM's score on the test rows, in points."""
    with tempfile.TemporaryDirectory() as name:
        result.save(name)
        paths = Path(name, "train.csv"), Path(name, "test.csv")
        train, test, y_train, y_true = read_split(*paths, target, "classification")
    y_pred = make_lightgbm("classification").fit(train, y_train).predict(test)
    if metric == "balanced_accuracy":
        return 100 * balanced_accuracy_score(y_true, y_pred)
    return 100 * f1_score(y_true, y_pred, labels=np.unique(y_true), average="macro")


def measure_dataset(dataset, cells, metric):
    """Return the score of each choice of ratio, or None if the search tried no resampler."""
    train, test = split_rows(cells, dataset.target, "classification")
    options = {"task": "classification", "test": test, "metric": metric, "jobs": 1}
    with use_cases(list_unrelated_cases(dataset.name)):
        searched = pulcro.clean(train, dataset.target, exclude=OTHER_FAMILIES, **options)
    trials = [step for step in searched.summary["steps"] if step.get("task") == "balancing"]
    if not trials:
        return None
    [(method, _)] = Counter(step["method"] for step in trials).most_common(1)
    other_steps = [
        step
        for step in tomllib.loads(searched.plan)["step"]
        if not step["method"].startswith("balance.")
    ]
    plans = {"none": other_steps} | {
        f"ratio {ratio:g}": [*other_steps, {"method": method, "ratio": ratio}]
        for ratio in FIXED_RATIOS
    }
    results = {
        name: pulcro.clean(train, dataset.target, plan=plan, **options)
        for name, plan in plans.items()
    }
    scores = {
        name: score_result(result, dataset.target, metric)
        for name, result in (results | {"searched": searched}).items()
    }
    kept_steps = [f"{s['method']} {s['parameters'].get('ratio', 1)}" for s in trials if s["kept"]]
    return {"table": dataset.name, **scores, "kept": " ".join(kept_steps)}


def iter_imbalanced(datasets):
    """Yield each imbalanced classification table, with a sample of its rows."""
    for dataset in datasets:
        cells, task = load_dataset(dataset)
        if task == "classification" and cells.width <= MAX_COLUMNS:
            cells = sample_rows(cells, MAX_ROWS)
            sizes = cells[dataset.target].value_counts(name="class size")["class size"]
            if sizes.max() >= MIN_IMBALANCE_RATIO * sizes.min():
                yield dataset, cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, all")
    parser.add_argument("--half", choices=["tuned", "unseen"], default="unseen")
    parser.add_argument(
        "--metric", choices=["balanced_accuracy", "f1"], default="balanced_accuracy"
    )
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    datasets = [
        dataset
        for dataset in list_datasets(options.data_directory)
        if (dataset.name in options.tables if options.tables else dataset.half == options.half)
    ]
    rows = (measure_dataset(*pair, options.metric) for pair in iter_imbalanced(datasets))
    results = pd.DataFrame(filter(None, rows))
    if results.empty:
        parser.error(f"No table has an imbalance ratio of {MIN_IMBALANCE_RATIO} or more.")
    means = {"table": "Mean", **results.mean(numeric_only=True), "kept": ""}
    print(format_markdown(pd.concat([results, pd.DataFrame([means])])))


if __name__ == "__main__":
    main()
