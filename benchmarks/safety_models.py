"""Measure the effect of default cleaning on LightGBM's score and the training rows of real tables.

python benchmarks/safety_models.py DATA_DIRECTORY [TABLE...] [--only SUITE] [--half HALF]
    [--seeds N...] [--jobs N]

The suite `noise` runs only on request. It measures LightGBM's sensitivity, without pulcro.
"""

import argparse
import csv
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import is_regressor
from sklearn.metrics import roc_auc_score

import pulcro

SEED = 7
MISSING_MARKERS = ["?", " ", "NA", "N/A", "NaN", ""]
MAX_CLASS_COUNT = 20  # with no listed task, more distinct numeric targets imply regression
SHUFFLE_SEEDS = (1, 2)
MAX_SHUFFLED_ROWS = 3000
NOISE_DRAW_COUNT = 8
LIGHTGBM_PARAMETERS = {"n_estimators": 200, "learning_rate": 0.04, "n_jobs": 1, "verbose": -1}


@dataclass(frozen=True)
class BenchmarkDataset:
    name: str
    half: str
    path: Path
    target: str
    task: str | None
    leaky_columns: list[str]
    group_column: str = ""
    key_columns: tuple[str, ...] = ()  # identifiers, and the group and time columns

    @property
    def is_messy(self):
        return self.path.parent.name == "messy"


def split_fields(entry, *fields):
    """Return the column names that `fields` of the index `entry` list."""
    return [name for field in fields for name in entry.get(field, "").split(";") if name]


def list_datasets(directory):
    """Return the tables that have a target, in name order. Even indices were used for tuning."""
    entries = []
    for index_name in ("manifest.csv", "messy.csv"):
        with (directory / index_name).open(encoding="utf-8") as file:
            entries += [entry for entry in csv.DictReader(file) if entry["target"]]
    return [
        BenchmarkDataset(
            entry["name"],
            "unseen" if index % 2 else "tuned",
            directory / entry.get("file", f"messy/{entry['name']}.csv.gz"),
            entry["target"],
            entry.get("task"),
            split_fields(entry, "leaky_columns"),
            entry.get("group_column", ""),
            tuple(split_fields(entry, "id_columns", "group_column", "time_column")),
        )
        for index, entry in enumerate(sorted(entries, key=lambda entry: entry["name"]))
    ]


def parse_numeric_target(cells):
    """Parse numeric targets as floats, including those written as "$1,200" or "€110K"."""
    multiplier = cells.str.extract(r"\d([KM])$").replace_strict({"K": 1e3, "M": 1e6}, default=1.0)
    digits = cells.str.strip_chars().str.replace_all(r"^[$€£]|,|[KM]$", "")
    return digits.cast(pl.Float64, strict=False) * multiplier


def load_dataset(dataset):
    """Return the labeled rows as strings, without the leaky columns, and the task."""
    cells = pl.read_csv(dataset.path, infer_schema=False, encoding="utf8-lossy")
    cells = cells[[name for name in cells.columns if name not in dataset.leaky_columns]]
    cells = cells.filter(~cells[dataset.target].is_in(MISSING_MARKERS).fill_null(True))
    numeric_target = parse_numeric_target(cells[dataset.target])
    task = dataset.task or (
        "regression" if numeric_target.n_unique() > MAX_CLASS_COUNT else "classification"
    )
    if task == "regression":  # scoring needs a numeric target in the raw table too
        cells = cells.with_columns(numeric_target.cast(pl.String)).filter(
            numeric_target.is_not_null()
        )
    return cells, task


def split_rows(cells, target, task, seed=SEED):
    """Return a 70/30 split into training and test rows, stratified for classification."""
    strata = cells[target] if task == "classification" else pl.Series([0] * len(cells))
    draws = pl.DataFrame(
        {"stratum": strata, "draw": np.random.default_rng(seed).random(len(cells))}
    )
    is_test = draws.select((pl.col("draw").rank() > 0.7 * pl.len()).over("stratum")).to_series()
    return cells.filter(~is_test), cells.filter(is_test)


def encode_column(cells, train_count):
    """Encode numbers and ISO dates as floats, and other `cells` as training set categories."""
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.count() == cells.count():
        return numbers.astype(float)
    if cells.dropna().str.match(r"\d{4}-\d\d-\d\d").all():
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    categories = sorted(cells[:train_count].dropna().unique())
    return cells.where(cells.isin(categories)).astype(pd.CategoricalDtype(categories))


def encode_features(cells, train_count):
    """Encode `cells` for LightGBM. Return the first `train_count` rows, and the remaining rows."""
    features = pd.DataFrame(
        {f"x{index}": encode_column(cells[name], train_count) for index, name in enumerate(cells)}
    )
    return features[:train_count], features[train_count:]


def read_split(train_path, test_path, target, task):
    """Return the training and test features, encoded for LightGBM, and the labels of each."""
    train, test = (
        pd.read_csv(path, dtype=str, na_values=MISSING_MARKERS, keep_default_na=False)
        for path in (train_path, test_path)
    )
    combined = pd.concat([train, test], ignore_index=True)
    labels = combined.pop(target).to_numpy(float if task == "regression" else str)
    return *encode_features(combined, len(train)), *np.split(labels, [len(train)])


def make_lightgbm(task):
    return (LGBMRegressor if task == "regression" else LGBMClassifier)(**LIGHTGBM_PARAMETERS)


def score_model(model, train_features, test_features, train_labels, y_true):
    """Fit `model`. Return its score in points, and its log loss (NaN for regression).

    Points are 100 * macro AUC, or the percentage reduction in MAE from predicting the median.
    """
    model.fit(train_features, train_labels)
    if is_regressor(model):
        error = np.abs(model.predict(test_features) - y_true).mean()
        return 100 * (1 - error / np.abs(y_true - np.median(y_true)).mean()), np.nan
    classes = np.unique(y_true)
    probabilities = pd.DataFrame(model.predict_proba(test_features), columns=model.classes_)
    probabilities = probabilities.reindex(columns=classes, fill_value=0.0).to_numpy()
    is_class = y_true[:, None] == classes
    log_loss = -np.log(probabilities[is_class].clip(1e-15)).mean()
    return 100 * roc_auc_score(is_class, probabilities), log_loss


def score_lightgbm(train_path, test_path, target, task):
    return score_model(make_lightgbm(task), *read_split(train_path, test_path, target, task))


@contextmanager
def clean_split(train, test, target, task, mode="auto"):
    """Run the default `clean`. Yield its result, its CPU seconds, and the raw and cleaned paths."""
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        raw_paths = Path(name, "raw_train.csv"), Path(name, "raw_test.csv")
        train.write_csv(raw_paths[0])
        test.write_csv(raw_paths[1])
        start = time.process_time()
        result = pulcro.clean(raw_paths[0], target, task=task, test=raw_paths[1], mode=mode, jobs=1)
        cpu_seconds = time.process_time() - start
        result.save(Path(name, "output"))
        cleaned_paths = Path(name, "output", "train.csv"), Path(name, "output", "test.csv")
        yield result, cpu_seconds, (raw_paths, cleaned_paths)


def measure_unmodified(dataset, seed, mode):
    cells, task = load_dataset(dataset)
    train, test = split_rows(cells, dataset.target, task, seed)
    with clean_split(train, test, dataset.target, task, mode) as (result, cpu_seconds, path_pairs):
        before, after = (score_lightgbm(*paths, dataset.target, task) for paths in path_pairs)
    steps = [step for step in result.summary["steps"] if step.get("changes")]
    edited_count = sum(
        step["changes"].get(action, 0)
        for step in steps
        for action in ("drop_row", "relabel")
        if not step["method"].startswith("duplicates.")
    )
    return {
        "table": dataset.name,
        "half": dataset.half,
        "seed": seed,
        "raw points": before[0],
        "change": after[0] - before[0],
        "log loss ratio": after[1] / before[1],
        "% rows edited": 100 * edited_count / len(train),
        "CPU seconds": cpu_seconds,
        "verdict": result.score["verdict"] if result.score else "",
        "kept by search": " ".join(step["method"] for step in steps if step["gain"]),
    }


def measure_noise(dataset, seed):
    """Return the range of the change in points from perturbations that carry no information."""
    cells, task = load_dataset(dataset)
    with tempfile.TemporaryDirectory() as name:
        paths = Path(name, "train.csv"), Path(name, "test.csv")
        for rows, path in zip(split_rows(cells, dataset.target, task, seed), paths, strict=True):
            rows.write_csv(path)
        train, test, train_labels, y_true = read_split(*paths, dataset.target, task)
    rng = np.random.default_rng(seed)

    def permute_columns():
        names = rng.permutation(train.columns)
        return train[names], test[names], train_labels

    def add_random_column():
        return *(X.assign(noise=rng.random(len(X))) for X in (train, test)), train_labels

    def drop_rows():
        is_kept = rng.random(len(train)) > 0.01
        return train[is_kept], test, train_labels[is_kept]

    baseline = score_model(make_lightgbm(task), train, test, train_labels, y_true)[0]
    result = {"table": dataset.name, "seed": seed}
    for label, perturb_split in {
        "column permutation": permute_columns,
        "one random column": add_random_column,
        "1% of rows dropped": drop_rows,
    }.items():
        changes = [
            score_model(make_lightgbm(task), *perturb_split(), y_true)[0] - baseline
            for _ in range(NOISE_DRAW_COUNT)
        ]
        result[label] = f"{min(changes):+.1f} to {max(changes):+.1f}"
    return result


def load_shuffled(dataset, seed):
    """Return a sample of the rows with their labels shuffled, and the task."""
    cells, task = load_dataset(dataset)
    rng = np.random.default_rng(seed)
    cells = cells[np.sort(rng.permutation(len(cells))[:MAX_SHUFFLED_ROWS])]
    return cells.with_columns(cells[dataset.target].gather(rng.permutation(len(cells)))), task


def measure_shuffled(dataset, seed):
    cells, task = load_shuffled(dataset, seed)
    score = pulcro.clean(cells, dataset.target, task=task, seed=seed, jobs=1).score
    return score and {
        "half": dataset.half,
        "AUC": score["after"] if task == "classification" else np.nan,
        "helped": score["verdict"] == "helped",
    }


def run_jobs(function, arguments, job_count):
    """Call `function` on each tuple of `arguments`. Return the non-empty results as a frame."""
    with ProcessPoolExecutor(job_count, mp_context=get_context("spawn")) as pool:
        results = pool.map(function, *zip(*arguments, strict=True))
        return pd.DataFrame([result for result in results if result])


def format_markdown(frame):
    cells = frame.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else str(cell))
    rows = [frame.columns, ["---"] * frame.shape[1], *cells.replace("nan", "").to_numpy()]
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def report_unmodified(datasets, job_count, seeds, mode):
    results = run_jobs(
        partial(measure_unmodified, mode=mode), list(product(datasets, seeds)), job_count
    )
    results["mean over seeds"] = results.groupby("table")["change"].transform("mean")
    aggregations = {
        "tables": ("table", "nunique"),
        "mean change": ("change", "mean"),
        "worst change (target -1)": ("change", "min"),
        "worst mean over seeds": ("mean over seeds", "min"),
        "worst log loss ratio (target 1.05)": ("log loss ratio", "max"),
        "worst % rows edited (target 5)": ("% rows edited", "max"),
    }
    halves = results.groupby("half", as_index=False).agg(**aggregations)
    return f"{format_markdown(results)}\n\n{format_markdown(halves)}"


def report_noise(datasets, job_count, seeds):
    return format_markdown(run_jobs(measure_noise, list(product(datasets, seeds)), job_count))


def report_shuffled(datasets, job_count):
    arguments = [(dataset, seed) for dataset in datasets for seed in SHUFFLE_SEEDS]
    aggregations = {
        "runs": ("helped", "size"),
        "mean reported AUC (target 0.5)": ("AUC", "mean"),
        'fraction "helped" (target 0.05)': ("helped", "mean"),
    }
    results = run_jobs(measure_shuffled, arguments, job_count)
    return format_markdown(results.groupby("half", as_index=False).agg(**aggregations))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="number of worker processes")
    parser.add_argument("--only", choices=["unmodified", "shuffled", "noise"], help="run one suite")
    parser.add_argument("--half", choices=["tuned", "unseen"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[SEED], help="one per 70/30 split")
    parser.add_argument("--mode", default="auto", help="of the suite `unmodified`")
    options = parser.parse_intermixed_args()
    reports = {
        "unmodified": partial(report_unmodified, seeds=options.seeds, mode=options.mode),
        "shuffled": report_shuffled,
        "noise": partial(report_noise, seeds=options.seeds),
    }
    datasets = list_datasets(options.data_directory)
    if unknown := set(options.tables) - {dataset.name for dataset in datasets}:
        parser.error(f"unknown tables: {', '.join(sorted(unknown))}")
    datasets = [
        dataset
        for dataset in datasets
        if options.half in (None, dataset.half)
        if not options.tables or dataset.name in options.tables
    ]
    for report_name in [options.only] if options.only else ["unmodified", "shuffled"]:
        print(
            f"## {report_name.title()}\n\n{reports[report_name](datasets, options.jobs)}\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
