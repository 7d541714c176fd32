"""Benchmark four models' scores after default cleaning, no cleaning and a baseline pipeline.

python benchmarks/quality.py DATA_DIRECTORY [scores] [shuffled] [labels] [imputation]
"""

import io
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import error_injection
import numpy as np
import pandas as pd
import polars as pl
from cleanlab.filter import find_label_issues
from imputation import run_benchmark as report_imputation
from labels import run_benchmark as report_label_noise
from lightgbm import LGBMClassifier, LGBMRegressor
from safety_models import LIGHTGBM_PARAMETERS, encode_features
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import pulcro

MIN_ROWS, MAX_ROWS = 500, 3000
SEED = 7


def load_tables(directory):
    """Yield (table, half) for tables of at least `MIN_ROWS`. Alternate ones were tuned on."""
    for task in ("classification", "regression"):
        eligible = [
            table for table in error_injection.load_clean_tables(directory) if table.task == task
        ]
        eligible = [table for table in eligible if len(table.cells) >= MIN_ROWS]
        yield from ((table, ("tuned", "unseen")[index % 2]) for index, table in enumerate(eligible))


def split_table(table, with_errors, seed):
    """Return a stratified 70/30 split of `table` into training and test frames of strings."""
    rng = np.random.default_rng(seed)
    cells = table.cells.filter(
        ~table.cells[table.target].is_in(error_injection.MISSING_MARKERS).fill_null(True)
    )
    cells = cells[np.sort(rng.permutation(len(cells))[:MAX_ROWS])]
    strata = cells[table.target] if table.task == "classification" else pl.Series([0] * len(cells))
    draws = pl.DataFrame({"stratum": strata, "draw": rng.random(len(cells))})
    is_test = draws.select((pl.col("draw").rank() > 0.7 * pl.len()).over("stratum")).to_series()
    if with_errors:
        cells = error_injection.inject_errors(cells, table.target, seed)[0]
    train, test = cells.filter(~is_test), cells.filter(is_test)
    if with_errors:
        train = train.with_columns(
            error_injection.inject_target_noise(train[table.target], table.task, seed)
        )
    return train, test


def parse_csv_pair(*csv_texts):
    """Parse training and test CSV text with pandas, inferring one dtype per column across both."""
    header, test_rows = csv_texts[1].split("\n", 1)
    assert csv_texts[0].startswith(header)
    combined = pd.read_csv(
        io.StringIO(csv_texts[0] + test_rows), na_values=["?", " "], low_memory=False
    )
    train_count = len(pd.read_csv(io.StringIO(csv_texts[0]), usecols=[0]))
    return combined[:train_count].copy(), combined[train_count:].copy()


def encode_dense(train, test):
    """Impute medians, standardize, and one-hot encode each column's 50 most frequent categories."""
    combined = pd.concat([train, test])
    numeric_names = train.select_dtypes("number").dropna(axis=1, how="all").columns
    values = combined[numeric_names].fillna(train[numeric_names].median())
    train_values = values[: len(train)]
    blocks = [((values - train_values.mean()) / train_values.std().replace(0, 1)).to_numpy()]
    for name in train.select_dtypes(exclude="number"):
        categories = train[name].value_counts().index[:50].to_numpy()
        blocks.append(combined[name].to_numpy()[:, None] == categories)
    return np.split(np.hstack(blocks).astype(float), [len(train)])


def compute_score(train, test, table):
    """Return 100 * macro AUC, or the percentage reduction in MAE from predicting the median."""
    features = train.drop(columns=table.target), test.drop(columns=table.target)
    dense_inputs = encode_dense(*features)
    native_inputs = encode_features(
        pd.concat(features, ignore_index=True).astype("str"), len(train)
    )
    inputs = [dense_inputs, dense_inputs, dense_inputs, native_inputs]
    y_train, y_true = train[table.target].to_numpy(), test[table.target].to_numpy()
    if table.task == "regression":
        models = [Ridge(), DecisionTreeRegressor(random_state=0), KNeighborsRegressor()]
        models.append(LGBMRegressor(**LIGHTGBM_PARAMETERS))
        errors = [
            np.abs(model.fit(X_train, y_train).predict(X_test) - y_true).mean()
            for model, (X_train, X_test) in zip(models, inputs, strict=True)
        ]
        return 100 * (1 - np.mean(errors) / np.abs(y_true - np.median(y_true)).mean())
    models = [LogisticRegression(max_iter=300), DecisionTreeClassifier(random_state=0)]
    models += [KNeighborsClassifier(), LGBMClassifier(**LIGHTGBM_PARAMETERS)]
    auc_scores, zeros = [], np.zeros(len(y_true))
    for model, (X_train, X_test) in zip(models, inputs, strict=True):
        probabilities = dict(
            zip(
                np.unique(y_train), model.fit(X_train, y_train).predict_proba(X_test).T, strict=True
            )
        )
        auc_scores += [
            roc_auc_score(y_true == label, probabilities.get(label, zeros)) for label in set(y_true)
        ]
    return 100 * np.mean(auc_scores)


def skip_cleaning(train, test, table):
    return parse_csv_pair(train.write_csv(), test.write_csv())


def clean_with_baseline(train, test, table):
    train, test = skip_cleaning(train, test, table)
    combined, train_count = pd.concat([train, test]), len(train)
    y = combined.pop(table.target)
    for name in combined.select_dtypes(exclude="number"):
        numbers = pd.to_numeric(combined[name], errors="coerce")
        is_mostly_numeric = numbers.count() > combined[name].count() / 2
        combined[name] = (
            numbers if is_mostly_numeric else combined[name].astype("str").str.strip().str.lower()
        )
    numeric_names = combined[:train_count].select_dtypes("number").dropna(axis=1, how="all").columns
    combined[numeric_names] = (
        combined[numeric_names]
        .mask(find_iqr_outliers(combined[numeric_names], train_count))
        .astype(float)
    )
    # constant columns break the imputer
    numeric_names = numeric_names[combined[numeric_names][:train_count].nunique() > 1]
    bounds = {
        "min_value": combined[numeric_names][:train_count].min(),
        "max_value": combined[numeric_names][:train_count].max(),
    }
    imputer = IterativeImputer(random_state=0, n_nearest_features=20, **bounds)
    imputer.fit(combined[numeric_names][:train_count])
    combined[numeric_names] = imputer.transform(combined[numeric_names])
    if table.task == "regression":
        is_noisy = find_iqr_outliers(y.to_frame(), train_count).to_numpy()[:train_count, 0]
    else:
        labels = pd.factorize(y[:train_count], sort=True)[0]
        X_train = encode_dense(combined[:train_count], combined[train_count:])[0]
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        model = HistGradientBoostingClassifier()
        probabilities = cross_val_predict(model, X_train, labels, cv=folds, method="predict_proba")
        is_noisy = find_label_issues(labels, probabilities, n_jobs=1)
    combined[table.target] = y
    return combined[:train_count][~is_noisy], combined[train_count:]


def find_iqr_outliers(values, train_count):
    q1, q3 = (values[:train_count].quantile(probability) for probability in (0.25, 0.75))
    margin = 3 * (q3 - q1).replace(0, np.inf)  # skip columns whose IQR is zero
    return (values < q1 - margin) | (values > q3 + margin)


def clean_with_pulcro(train, test, table, **options):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        train.write_csv(directory / "data.csv")
        test.write_csv(directory / "holdout.csv")
        result = pulcro.clean(
            directory / "data.csv", table.target, test=directory / "holdout.csv", jobs=1, **options
        )
        result.save(directory)
        return parse_csv_pair(
            *((directory / f"{split}.csv").read_text("utf-8") for split in ("train", "test"))
        )


TREATMENTS = {
    "no cleaning": skip_cleaning,
    "baseline": clean_with_baseline,
    "pulcro": clean_with_pulcro,
}


def score_treatment(table, with_errors, treatment, seed=SEED):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return compute_score(
            *TREATMENTS[treatment](*split_table(table, with_errors, seed), table), table
        )


def map_in_processes(function, argument_tuples):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*argument_tuples, strict=True)))


def report_scores(directory):
    tables = list(load_tables(directory))
    jobs = [
        (table, with_errors, name)
        for table, _ in tables
        for with_errors in (False, True)
        for name in TREATMENTS
    ]
    scores = np.reshape(map_in_processes(score_treatment, jobs), (len(tables), 2, len(TREATMENTS)))
    deltas = scores - scores[:, :1, :1]
    lines = [
        "| Table | Half | Unmodified | Baseline | pulcro | With errors | Baseline | pulcro |",
        "|---|---|" + "---:|" * 6,
    ]
    for (table, half), raw_score, table_deltas in zip(tables, scores[:, 0, 0], deltas, strict=True):
        cells = [f"{raw_score:.1f}", *(f"{value:+.1f}" for value in table_deltas.ravel()[1:])]
        lines.append(f"| {table.name} | {half} | {' | '.join(cells)} |")
    lines += [
        "",
        f"| Points | Half | Tables | {' | '.join(TREATMENTS)} |",
        "|---|---|" + "---:|" * 4,
    ]
    for title, task, summarize in [
        (
            "Lost to errors, classification",
            "classification",
            lambda deltas: -deltas[:, 1].mean(axis=0),
        ),
        ("Lost to errors, regression", "regression", lambda deltas: -deltas[:, 1].mean(axis=0)),
        ("Gained on unmodified tables, mean", None, lambda deltas: deltas[:, 0].mean(axis=0)),
        ("Gained on unmodified tables, worst", None, lambda deltas: deltas[:, 0].min(axis=0)),
    ]:
        for half in ("tuned", "unseen"):
            group_deltas = deltas[
                [table_half == half and task in (None, table.task) for table, table_half in tables]
            ]
            cells = " | ".join(f"{value:.2f}" for value in summarize(group_deltas))
            lines.append(f"| {title} | {half} | {len(group_deltas)} | {cells} |")
    return "\n".join(lines)


def score_shuffled(table, seed):
    cells = split_table(table, False, seed)[0]
    labels = cells[table.target].gather(np.random.default_rng(seed).permutation(len(cells)))
    return pulcro.clean(cells.with_columns(labels), table.target, seed=seed, jobs=1).score


def report_shuffled(directory):
    jobs = [(table, seed) for table, _ in load_tables(directory) for seed in (1, 2)]
    scores = [score for score in map_in_processes(score_shuffled, jobs) if score]
    auc_scores = [score["after"] for score in scores if score["metric"] == "roc_auc"]
    helped_count = sum(score["verdict"] == "helped" for score in scores)
    return f'Mean AUC {np.mean(auc_scores):.3f}; "helped" in {helped_count} of {len(scores)} runs.'


SUITES = {
    "scores": report_scores,
    "shuffled": report_shuffled,
    "labels": report_label_noise,
    "imputation": report_imputation,
}

if __name__ == "__main__":
    for suite in sys.argv[2:] or SUITES:
        print(f"## {suite.title()}\n\n{SUITES[suite](Path(sys.argv[1]))}\n", flush=True)
