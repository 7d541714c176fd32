"""Loading and cross-validation splits of the public tables that the studies use."""

import csv
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

TARGET = "target"
MAX_TRAINING_ROWS = 3000
SEED = 0


@dataclass(frozen=True)
class StudyTable:
    """A table in the manifest, with a study's overrides of its entry."""

    name: str
    # Overrides the manifest's target, which is then dropped as target leakage.
    target: str | None = None
    excluded_columns: tuple[str, ...] = ()
    # Published test sets, used instead of cross-validation.
    test_tables: tuple[str, ...] = ()


def read_manifest(directory):
    with (directory / "manifest.csv").open(encoding="utf-8") as file:
        return {entry["name"]: entry for entry in csv.DictReader(file)}


def load_table(directory, study_table: StudyTable, with_leaks=False):
    """Load `study_table` with pandas, keeping only its features and `TARGET`."""
    entry = read_manifest(directory)[study_table.name]
    frame = pd.read_csv(directory / entry["file"], na_values=["?"], low_memory=False)
    target = study_table.target or entry["target"]
    leaky_columns = {*entry["leaky_columns"].split(";"), entry["target"]}
    metadata_columns = ";".join(
        entry[role] for role in ("id_columns", "group_column", "time_column")
    )
    dropped_columns = {*metadata_columns.split(";"), *study_table.excluded_columns}
    dropped_columns = (
        dropped_columns - leaky_columns if with_leaks else dropped_columns | leaky_columns
    )
    y = frame.pop(target)
    if entry["task"] == "classification":
        y = pd.factorize(y, sort=True)[0]
    return frame.drop(columns=list(dropped_columns), errors="ignore").assign(**{TARGET: y})


def count_folds(row_count):
    """Return the number of folds: more for small tables, which are noisier and cheaper to fit."""
    return 5 if row_count <= 1500 else 3 if row_count <= 5000 else 2


def split_fold(frame, task, fold_count, fold_index):
    """Return the training and test rows of one fold. They depend only on the target column."""
    splitter = StratifiedKFold if task == "classification" else KFold
    splits = splitter(fold_count, shuffle=True, random_state=SEED).split(frame, frame[TARGET])
    train, test = list(splits)[fold_index]
    train = np.random.default_rng(SEED).permutation(train)[:MAX_TRAINING_ROWS]
    return frame.iloc[np.sort(train)], frame.iloc[test]
