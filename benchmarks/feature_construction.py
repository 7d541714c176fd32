"""Compare feature construction with skrub's TableVectorizer, on the tables in messy.csv.

    python benchmarks/feature_construction.py DATA_DIRECTORY [TABLE...] [--only PART...]
        [--half tuned|unseen] [--seeds N...] [--jobs N]

The parts are `models` and `shuffled`. `speed.py` measures the time.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safety_models as safety
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from skrub import TableVectorizer

import pulcro

CONSTRUCTION_TASK = "feature construction"
# Every method on every column that it suits, which is more than a search keeps.
ENCODING_METHODS = (
    *("target", "ngrams", "frequency", "text_length", "quantities", "options"),
    *("date_parts", "date_cycles", "date_differences", "elapsed"),
)


def make_linear_model(task):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )
    if task == "regression":
        return make_pipeline(encoder, RidgeCV(np.logspace(-1, 4, 11)))
    return make_pipeline(encoder, LogisticRegression(C=0.1, max_iter=300))


def vectorize_with_skrub(raw_paths, target):
    """Return skrub's training and test features, from the files as pandas reads them."""
    train, test = (
        pd.read_csv(path, na_values=safety.MISSING_MARKERS, keep_default_na=False)
        for path in raw_paths
    )
    np.random.seed(0)
    vectorizer = TableVectorizer()
    frames = (
        vectorizer.fit_transform(train.drop(columns=target)),
        vectorizer.transform(test.drop(columns=target)),
    )
    return [pd.DataFrame(frame.to_numpy(float)).add_prefix("x") for frame in frames]


def list_selected_steps(result):
    """Return the construction steps that the search kept for their gain."""
    steps = result.summary["steps"]
    return [s for s in steps if s.get("task") == CONSTRUCTION_TASK and s["kept"] and s["gain"]]


def measure_models(dataset, seed):
    cells, task = safety.load_dataset(dataset)
    train, test = safety.split_rows(cells, dataset.target, task, seed)
    with safety.clean_split(train, test, dataset.target, task) as (_, _, path_pairs):
        raw, cleaned = (safety.read_split(*paths, dataset.target, task) for paths in path_pairs)
        vectorized = *vectorize_with_skrub(path_pairs[0], dataset.target), *raw[2:]
        scores = {"table": dataset.name, "half": dataset.half}
        for name, make_model in {
            "LightGBM": safety.make_lightgbm,
            "linear": make_linear_model,
        }.items():
            baseline, peer, ours = (
                safety.score_model(make_model(task), *split) for split in (raw, vectorized, cleaned)
            )
            scores |= {
                f"{name}: raw": baseline[0],
                f"{name}: skrub": peer[0] - baseline[0],
                f"{name}: pulcro": ours[0] - baseline[0],
            }
            scores.setdefault("log loss ratio", ours[1] / baseline[1])
    return scores


def report_models(datasets, options):
    arguments = [(dataset, seed) for dataset in datasets for seed in options.seeds]
    runs = safety.run_jobs(measure_models, arguments, options.jobs)
    tables = runs.groupby(["table", "half"], as_index=False).mean()
    gain_names = [name for name in tables if name.endswith(("skrub", "pulcro"))]
    aggregations = {name: (name, "mean") for name in gain_names} | {
        "worst LightGBM change (target -1)": ("LightGBM: pulcro", "min"),
        "worst log loss ratio (target 1.05)": ("log loss ratio", "max"),
    }
    halves = pd.concat([tables, tables.assign(half="all")]).groupby("half").agg(**aggregations)
    return f"{safety.format_markdown(tables)}\n\n{safety.format_markdown(halves.reset_index())}"


def measure_shuffled(dataset, seed):
    """Clean with shuffled labels, by default and with every method forced by a plan."""
    cells, task = safety.load_shuffled(dataset, seed)
    clean = partial(pulcro.clean, cells, dataset.target, task=task, seed=seed, jobs=1)
    result, forced = clean(), clean(plan=make_encoding_plan())
    is_classification = task == "classification"
    return {
        "half": dataset.half,
        "AUC": result.score["after"] if is_classification else np.nan,
        "AUC with every method": forced.score["after"] if is_classification else np.nan,
        "fraction with features kept": bool(list_selected_steps(result)),
        'fraction "helped"': result.score["verdict"] == "helped",
    }


def report_shuffled(datasets, options):
    arguments = [(dataset, seed) for dataset in datasets for seed in options.seeds]
    runs = safety.run_jobs(measure_shuffled, arguments, options.jobs).groupby("half")
    return safety.format_markdown(runs.mean().assign(runs=runs.size()).reset_index())


def make_encoding_plan():
    return [{"method": f"transform.{name}", "keep_source": True} for name in ENCODING_METHODS]


REPORTS = {"models": report_models, "shuffled": report_shuffled}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, all")
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--half", choices=["tuned", "unseen"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[safety.SEED], help="one per split")
    parser.add_argument("--jobs", type=int, default=1, help="number of worker processes")
    options = parser.parse_intermixed_args()
    datasets = safety.list_datasets(options.data_directory)
    if unknown := set(options.tables) - {dataset.name for dataset in datasets}:
        parser.error(f"unknown tables: {', '.join(sorted(unknown))}")
    datasets = [
        dataset
        for dataset in datasets
        if options.half in (None, dataset.half)
        if dataset.name in options.tables or (not options.tables and dataset.is_messy)
    ]
    for name in options.only:
        print(f"## {name.title()}\n\n{REPORTS[name](datasets, options)}\n", flush=True)


if __name__ == "__main__":
    main()
