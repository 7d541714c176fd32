"""Compare the gain that `clean` reports with the gain that a separate LightGBM script measures.

python benchmarks/baseline.py DATA_DIRECTORY [TABLE...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from safety_models import (
    MISSING_MARKERS,
    encode_features,
    format_markdown,
    list_datasets,
    load_dataset,
    split_rows,
)
from sklearn.metrics import mean_absolute_error, roc_auc_score

import pulcro

ROW_NUMBER = "rownames"  # added by R; a competent user drops it
QUANTITY_PATTERN = r"^[$€£]?\s*(-?[\d,]*\.?\d+)\s*[A-Za-z/%+.]*$"


def parse_column(cells):
    """Strip the units from a column of quantities, and write dates in ISO 8601."""
    cells = cells.mask(cells.isin(MISSING_MARKERS))
    numbers = cells.str.extract(QUANTITY_PATTERN)[0].str.replace(",", "")
    if numbers.count() >= 0.8 * cells.count():
        return numbers
    if cells.str.contains(r"\b\d{4}\b").sum() >= 0.8 * cells.count():
        dates = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
        if dates.count() >= 0.8 * cells.count():
            return dates.dt.strftime("%Y-%m-%dT%H:%M:%S")
    return cells


def score_lightgbm(train_features, train_labels, test_features, y_true, task):
    """Return the MAE or the macro AUC of LightGBM with its default parameters."""
    model = (LGBMRegressor if task == "regression" else LGBMClassifier)(n_jobs=1, verbose=-1)
    model.fit(train_features, train_labels)
    if task == "regression":
        return mean_absolute_error(y_true, model.predict(test_features))
    is_class = np.asarray(y_true)[:, None] == model.classes_
    return roc_auc_score(is_class, model.predict_proba(test_features))


def compare_gains(dataset):
    cells, task = load_dataset(dataset)
    target = dataset.target
    train, test = (rows.to_pandas() for rows in split_rows(cells, target, task))
    raw = pd.concat([train, test], ignore_index=True).drop(columns=ROW_NUMBER, errors="ignore")
    labels = raw.pop(target).to_numpy(float if task == "regression" else str)
    features = encode_features(raw.apply(parse_column), len(train))
    before = score_lightgbm(
        features[0], labels[: len(train)], features[1], labels[len(train) :], task
    )
    result = pulcro.clean(train, target, task=task, test=test, jobs=1)
    after = score_lightgbm(
        result.train.drop(columns=target),
        result.train[target],
        result.test.drop(columns=target),
        result.test[target],
        task,
    )
    score = result.score
    points = -100 / score["guessing"] if task == "regression" else 100
    return {
        "table": dataset.name,
        "half": dataset.half,
        "before, reported": score["before"],
        "before, script": before,
        "after, reported": score["after"],
        "after, script": after,
        "points, reported": points * (score["after"] - score["before"]),
        "points, script": points * (after - before),
        "verdict": score["verdict"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", help="table names; by default, those in messy/")
    options = parser.parse_args()
    datasets = [
        dataset
        for dataset in list_datasets(options.data_directory)
        if (dataset.name in options.tables if options.tables else "messy" in dataset.path.parts)
    ]
    warnings.simplefilter("ignore")
    print(format_markdown(pd.DataFrame(map(compare_gains, datasets))))


if __name__ == "__main__":
    main()
