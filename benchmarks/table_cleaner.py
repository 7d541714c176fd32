"""Time `TableCleaner.transform` against skrub's `TableVectorizer`, on one row and on 100,000.

python benchmarks/table_cleaner.py DATA_DIRECTORY [TABLE...]
"""

import argparse
import io
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from safety_models import format_markdown, list_datasets, load_dataset
from skrub import TableVectorizer

import pulcro

DEFAULT_TABLES = ["bechdel", "india_cars", "lego_sets"]
MAX_TRAINING_ROWS = 3000
BATCH_ROWS = 100_000
SINGLE_ROW_COUNT = 20


def load_features(dataset):
    """Return the features as `pandas.read_csv` types them, the target and the task."""
    cells, task = load_dataset(dataset)
    frame = pd.read_csv(io.StringIO(cells.write_csv()))
    return frame.drop(columns=dataset.target), frame[dataset.target], task


def measure_milliseconds(transformer, frames):
    """Return the median CPU time to transform each of `frames`."""
    durations = []
    for frame in frames:
        start = time.process_time()
        transformer.transform(frame)
        durations.append(time.process_time() - start)
    return 1000 * np.median(durations)


def compare_transformers(dataset):
    X, y, task = load_features(dataset)
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(X))[:MAX_TRAINING_ROWS]
    transformers = {"pulcro": pulcro.TableCleaner(task=task, jobs=1), "skrub": TableVectorizer()}
    for transformer in transformers.values():
        transformer.fit(X.iloc[rows], y.iloc[rows])
    batch = X.iloc[rng.integers(len(X), size=BATCH_ROWS)].reset_index(drop=True)
    inputs = {"1 row": [X.iloc[[row]] for row in rows[:SINGLE_ROW_COUNT]], "100,000 rows": [batch]}
    result = {"table": dataset.name, "half": dataset.half}
    for size, frames in inputs.items():
        for name, transformer in transformers.items():
            result[f"{size}: {name} ms"] = measure_milliseconds(transformer, frames)
        result[f"{size}: speedup"] = result[f"{size}: skrub ms"] / result[f"{size}: pulcro ms"]
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tables", nargs="*", default=DEFAULT_TABLES, help="table names")
    options = parser.parse_args()
    datasets = [d for d in list_datasets(options.data_directory) if d.name in options.tables]
    warnings.simplefilter("ignore")
    print(format_markdown(pd.DataFrame(map(compare_transformers, datasets))))


if __name__ == "__main__":
    main()
