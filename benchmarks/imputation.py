"""The error and speed of impute.best against missForest, with 15% of observed cells masked.

    python benchmarks/imputation.py DATA_DIRECTORY [--sets small large] [--half 0|1] [--count N]

impute.best was tuned on half 0. Both imputers run on one thread, and times are CPU seconds.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import pulcro

HALF_TITLES = ["tuned", "unseen"]
LARGE_TABLES = [
    [
        "adult", "anuran_calls", "facebook_metrics", "german_credit", "occupancy_train", "pima",
        "polish_bankruptcy_5year", "qsar_biodegradation", "sml2010_1",
    ],
    [
        "bike_sharing_daily", "cardiotocography", "credit_card_default", "dengue_dengai",
        "naval_propulsion", "ozone_8hr", "seismic_bumps", "telco_churn", "yeast",
    ],
]  # fmt: skip
MASK_FRACTION = 0.15
# larger tables are sampled, to no fewer than 500 rows, since missForest is slow
MAX_CELLS = 25_000
DEFAULT_COUNT = 15  # tables per set and half


@dataclass(frozen=True)
class ImputationCase:
    complete: pd.DataFrame
    mask: pd.DataFrame

    @property
    def incomplete(self) -> pd.DataFrame:
        return self.complete.mask(self.mask)

    def compute_errors(self, imputed: pd.DataFrame) -> tuple[float, float]:
        """Return the standardized RMSE and the category error rate, averaged over columns."""
        numeric_errors, categorical_errors = [], []
        for name, complete in self.complete.items():
            y_pred, y_true = imputed[name][self.mask[name]], complete[self.mask[name]]
            if pd.api.types.is_numeric_dtype(complete):
                numeric_errors.append(
                    np.sqrt(((y_pred.astype(float) - y_true) ** 2).mean()) / complete.std()
                )
            else:
                categorical_errors.append((y_pred.to_numpy() != y_true.to_numpy()).mean())
        error_rate = float(np.mean(categorical_errors)) if categorical_errors else np.nan
        return float(np.mean(numeric_errors)), error_rate


def make_case(frame: pd.DataFrame, name: str, max_rows: int, seed: int = 0) -> ImputationCase:
    """Return a sample of the non-constant columns of `frame`, and a mask of the cells to remove."""
    rng = np.random.default_rng([seed, crc32(name.encode())])
    size = min(len(frame), int(np.clip(MAX_CELLS // frame.shape[1], 500, max_rows)))
    frame = frame.iloc[np.sort(rng.choice(len(frame), size, replace=False))].reset_index(drop=True)
    frame = frame.loc[:, frame.nunique() > 1]
    return ImputationCase(frame, frame.notna() & (rng.random(frame.shape) < MASK_FRACTION))


def read_frame(path: Path) -> pd.DataFrame:
    return pd.read_csv(
        path, na_values=["?", "NA", "", " "], keep_default_na=False, encoding_errors="replace"
    )


def iter_large_cases(directory: Path, half: int) -> Iterator[tuple[str, ImputationCase]]:
    """Yield the features of each table of `LARGE_TABLES[half]`."""
    manifest = pd.read_csv(directory / "manifest.csv", index_col="name").fillna("")
    roles = ["target", "group_column", "time_column", "leaky_columns", "id_columns"]
    for name in LARGE_TABLES[half]:
        entry = manifest.loc[name]
        excluded = {column for role in roles for column in entry[role].split(";")} - {""}
        frame = read_frame(directory / entry["file"]).drop(columns=excluded)
        yield name, make_case(frame, name, max_rows=5000)


def iter_small_cases(directory: Path, half: int) -> Iterator[tuple[str, ImputationCase]]:
    """Yield the curated tables of `half` with 100 rows or more and 6 to 14 mostly numeric columns.

    They come in the order of their names' checksums, so that the first few span many packages.
    """
    paths = sorted((directory / "curated").iterdir())[half::2]
    for path in sorted(paths, key=lambda path: crc32(path.name.encode())):
        frame = read_frame(path).drop(columns="rownames", errors="ignore")
        numeric_names = frame.select_dtypes("number").columns
        labels = frame.drop(columns=numeric_names).astype("str")
        labels = labels.loc[:, labels.nunique() <= 20]  # the others are names, dates or text
        frame = frame[numeric_names].join("is " + labels)
        frame = frame.loc[:, frame.count() >= 100]
        if 6 <= frame.shape[1] <= 14 and frame.select_dtypes("number").shape[1] >= 5:
            name = path.name.removesuffix(".csv.gz")
            yield name, make_case(frame, name, max_rows=1000)


def impute_median(incomplete: pd.DataFrame) -> pd.DataFrame:
    return incomplete.fillna({**incomplete.mode().iloc[0], **incomplete.median(numeric_only=True)})


@config_context(skip_parameter_validation=True)  # saves missForest time on each tree
def impute_missforest(incomplete: pd.DataFrame) -> pd.DataFrame:
    """Impute by Stekhoven and Bühlmann (2012) with scikit-learn's forests and ordinal codes."""
    is_categorical = np.array(
        [not pd.api.types.is_numeric_dtype(cells) for _, cells in incomplete.items()]
    )
    factorized = {
        name: pd.factorize(incomplete[name], sort=True)
        for name in incomplete.columns[is_categorical]
    }
    is_missing = incomplete.isna().to_numpy()
    values = incomplete.assign(**{name: codes for name, (codes, _) in factorized.items()}).to_numpy(
        float
    )
    for index, cells in enumerate(values.T):
        observed = cells[~is_missing[:, index]]
        initial_value = (
            np.bincount(observed.astype(int)).argmax() if is_categorical[index] else observed.mean()
        )
        cells[is_missing[:, index]] = initial_value
    max_features = min(int(np.sqrt(len(is_categorical))), len(is_categorical) - 1)
    changes = np.full(2, np.inf)
    for iteration in range(10):
        previous = values.copy()
        for index in np.argsort(is_missing.sum(axis=0), kind="stable"):
            if (missing_rows := is_missing[:, index]).any():
                forest_class = (
                    RandomForestClassifier if is_categorical[index] else RandomForestRegressor
                )
                forest = forest_class(100, max_features=max_features, random_state=iteration)
                predictors = np.delete(values, index, axis=1)
                forest.fit(predictors[~missing_rows], values[~missing_rows, index])
                values[missing_rows, index] = forest.predict(predictors[missing_rows])
        numeric_change = ((values - previous)[:, ~is_categorical] ** 2).sum() / (
            values[:, ~is_categorical] ** 2
        ).sum()
        categorical_change = (values != previous)[:, is_categorical].sum() / max(
            is_missing[:, is_categorical].sum(), 1
        )
        if not (np.array([numeric_change, categorical_change]) < changes).any():
            values = previous
            break
        changes = np.array([numeric_change, categorical_change])
    imputed = pd.DataFrame(values, columns=incomplete.columns)
    return imputed.assign(
        **{
            name: categories[imputed[name].astype(int)]
            for name, (_, categories) in factorized.items()
        }
    )


def impute_best(incomplete: pd.DataFrame) -> pd.DataFrame:
    return pulcro.clean(incomplete, holdout=0, jobs=1, plan=[{"method": "impute.best"}]).cleaned


def compute_metrics(test_case: ImputationCase) -> dict[str, float]:
    """Return one row of the results table."""
    numeric_errors, categorical_errors, seconds = {}, {}, {}
    for name, imputer in {
        "median": impute_median,
        "missForest": impute_missforest,
        "pulcro": impute_best,
    }.items():
        incomplete = test_case.incomplete
        start = time.process_time()
        imputed = imputer(incomplete)
        seconds[name] = time.process_time() - start
        numeric_errors[f"RMSE, {name}"], categorical_errors[f"Category error, {name}"] = (
            test_case.compute_errors(imputed)
        )
    del seconds["median"]
    return (
        numeric_errors
        | categorical_errors
        | {f"Seconds, {name}": elapsed for name, elapsed in seconds.items()}
    )


CASE_SETS = {"small": iter_small_cases, "large": iter_large_cases}


def run_benchmark(
    directory: Path,
    set_names: Sequence[str] = tuple(CASE_SETS),
    halves: Sequence[int] = (0, 1),
    table_count: int = DEFAULT_COUNT,
) -> str:
    """Return the results for the first `table_count` tables of each set and half, as Markdown."""
    impute_best(next(iter_small_cases(directory, 0))[1].incomplete)  # loads the compiled kernels
    lines = []
    for set_name, half in product(set_names, halves):
        cases = dict(islice(CASE_SETS[set_name](directory, half), table_count))
        results = pd.DataFrame(
            {
                f"{name}, {len(case.complete):,} x {case.complete.shape[1]}": compute_metrics(case)
                for name, case in cases.items()
            }
        ).T
        results.loc["**Mean**"] = results.mean()
        lines += [
            [f"{set_name.title()} tables, {HALF_TITLES[half]}", *results.columns, "Speedup"],
            ["---"] + ["---:"] * (results.shape[1] + 1),
        ]
        for name, row in results.iterrows():
            ratio = row["Seconds, missForest"] / row["Seconds, pulcro"]
            cells = ["" if np.isnan(metric) else f"{metric:.3f}" for metric in row]
            lines.append([name, *cells, f"{ratio:.0f}"])
        lines.append([])
    return "\n".join(f"| {' | '.join(line)} |" if line else "" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with curated/ and manifest.csv")
    parser.add_argument("--sets", nargs="+", choices=CASE_SETS, default=list(CASE_SETS))
    parser.add_argument("--half", type=int, choices=(0, 1))
    parser.add_argument("--count", type=int, default=DEFAULT_COUNT, help="tables per set and half")
    options = parser.parse_args()
    selected_halves = (0, 1) if options.half is None else (options.half,)
    print(run_benchmark(options.data, options.sets, selected_halves, options.count))
