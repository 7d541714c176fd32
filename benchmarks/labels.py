"""Benchmark the detection of injected label noise against cleanlab and IQR fences.

python benchmarks/labels.py DATA_DIRECTORY
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import pulcro

MIN_ROWS, MAX_ROWS = 500, 5000
SEED = 2024


def load_tables(directory, task):
    """Yield (name, split, features, target) per table. Every other table was used for tuning."""
    manifest = pd.read_csv(directory / "manifest.csv", keep_default_na=False)
    eligible = manifest[(manifest.task == task) & (manifest.rows >= MIN_ROWS)]
    for index, entry in enumerate(eligible.itertuples()):
        frame = pd.read_csv(directory / entry.file, na_values=["?", " "], low_memory=False)
        role_columns = f"{entry.leaky_columns};{entry.id_columns};{entry.time_column}"
        excluded_columns = role_columns.split(";")
        frame = frame.drop(columns=excluded_columns, errors="ignore").dropna(subset=entry.target)
        frame = frame.sample(min(len(frame), MAX_ROWS), random_state=0).reset_index(drop=True)
        target = frame.pop(entry.target)
        if task == "classification":
            target = pd.factorize(target, sort=True)[0]
        yield entry.name, "unseen" if index % 2 else "tuned", frame, np.asarray(target)


def add_uniform_noise(labels, rng):
    """Change 15% of `labels` to a random other class."""
    class_count = labels.max() + 1
    other_labels = (labels + rng.integers(1, class_count, len(labels))) % class_count
    return np.where(rng.random(len(labels)) < 0.15, other_labels, labels)


def add_class_conditional_noise(labels, rng):
    """Change 5 to 25% of each class's `labels` to one other class."""
    class_count = labels.max() + 1
    noise_targets = (
        np.arange(class_count) + rng.integers(1, class_count, class_count)
    ) % class_count
    rates = rng.uniform(0.05, 0.25, class_count)
    return np.where(rng.random(len(labels)) < rates[labels], noise_targets[labels], labels)


def add_scale_errors(values, rng):
    """Multiply 2% of `values` by ten."""
    return np.where(rng.random(len(values)) < 0.02, 10 * values, values)


def add_mixed_errors(values, rng):
    """Replace 1% of `values` each with a tenth, with -999 and with another row's value."""
    draw = rng.random(len(values))
    corrupted_values = [values / 10, -999, rng.permutation(values)]
    return np.select([draw < 0.01, draw < 0.02, draw < 0.03], corrupted_values, values)


def encode_features(features):
    """Return median-imputed z-scores and one-hot categories."""
    numbers = features.select_dtypes("number").dropna(axis=1, how="all")
    numbers = numbers.fillna(numbers.median())
    blocks = [(numbers - numbers.mean()) / numbers.std().replace(0, 1)]
    for _, column in features.select_dtypes(exclude="number").items():
        blocks.append(pd.get_dummies(column.where(column.isin(column.value_counts().index[:50]))))
    return np.hstack([block.to_numpy(float) for block in blocks])


def flag_with_pulcro(features, target, task):
    findings = pulcro.diagnose(features.assign(target=target), target="target", task=task).findings
    # A target of -999 is reported as a disguised missing value before any model is fitted.
    label_errors = findings[
        findings["kind"].isin(["label", "disguised"]) & (findings["column"] == "target")
    ]
    return np.isin(np.arange(len(target)), label_errors["row"].dropna())


def make_cleanlab_detector(model):
    def flag_rows(features, labels, task):
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        probabilities = cross_val_predict(
            model, encode_features(features), labels, cv=folds, method="predict_proba"
        )
        return find_label_issues(labels, probabilities, n_jobs=1)

    return flag_rows


def flag_with_fences(features, values, task):
    low, high = np.quantile(values, [0.25, 0.75])
    return (values < low - 3 * (high - low)) | (values > high + 3 * (high - low))


NOISE_MODELS = {
    "classification": {"uniform": add_uniform_noise, "by_class": add_class_conditional_noise},
    "regression": {"tenfold": add_scale_errors, "mixed": add_mixed_errors},
}
BASELINES = {
    "classification": {
        "cleanlab, boosted": make_cleanlab_detector(HistGradientBoostingClassifier(random_state=0)),
        "cleanlab, linear": make_cleanlab_detector(LogisticRegression(max_iter=300)),
    },
    "regression": {"3 IQR fences": flag_with_fences},
}


def compute_f1(flagged, label_errors):
    return 2 * (flagged & label_errors).sum() / max(flagged.sum() + label_errors.sum(), 1)


def run_trials(directory, task):
    """Yield one record for each table and tool."""
    for index, (name, split, features, target) in enumerate(load_tables(directory, task)):
        for tool, flag_rows in {"pulcro": flag_with_pulcro, **BASELINES[task]}.items():
            record = {"half": split, "table": name, "tool": tool}
            for noise_index, (noise_name, add_noise) in enumerate(NOISE_MODELS[task].items()):
                corrupted = add_noise(target, np.random.default_rng([SEED, index, noise_index]))
                record[f"F1, {noise_name}"] = compute_f1(
                    flag_rows(features, corrupted, task), corrupted != target
                )
            start = time.perf_counter()
            record["% flagged unmodified"] = 100 * flag_rows(features, target, task).mean()
            yield record | {"seconds": time.perf_counter() - start}


def format_markdown(frame):
    cells = frame.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell)
    rows = [frame.columns, ["---"] * frame.shape[1], *cells.to_numpy()]
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def run_benchmark(directory):
    """Return the means per split as Markdown. pulcro's time is that of all of `diagnose`."""
    blocks = []
    for task in NOISE_MODELS:
        with warnings.catch_warnings(action="ignore"):
            records = pd.DataFrame(run_trials(Path(directory), task))
        means = records.groupby(["half", "tool"], sort=False).mean(numeric_only=True).reset_index()
        blocks.append(
            f"Label noise, {task} ({records.table.nunique()} tables)\n\n{format_markdown(means)}"
        )
    return "\n\n".join(blocks)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(run_benchmark(sys.argv[1]))
