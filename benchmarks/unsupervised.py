"""What k-means and apriori find after errors are injected and cleaned, against the untouched table.

    python benchmarks/unsupervised.py DATA_DIRECTORY [--only clustering|association] [--half 0|1]

It uses the classification tables of at most `MAX_COLUMNS` columns. The defaults were tuned on every
other table of the manifest, in name order.
"""

import argparse
import math
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from error_injection import (
    MISSING_MARKERS,
    CleanTable,
    inject_errors,
    load_clean_tables,
    parse_numbers,
)
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
lazy from mlxtend.frequent_patterns import apriori

import pulcro
from pulcro import steps

MAX_COLUMNS = 45  # to bound the time; apriori's output grows with the cube of the width
KMEANS_SEEDS = range(3)
MIN_SUPPORTS, MAX_ITEMSET_LENGTH = (0.05, 0.1, 0.2), 3
MINING_SUPPORT = 0.035  # below `MIN_SUPPORTS`, since a corrected support is higher
ERASING_ERRORS = ["missing", "sentinel"]  # these leave nothing of the cell's value

type Supports = dict[frozenset[str], float]


def encode_by_hand(cells: pl.DataFrame) -> np.ndarray:
    """Return z-scores with the median for missing values, and 0/1 columns for categories."""
    blocks = []
    for column in cells:
        column = column.set(column.str.strip_chars().is_in(MISSING_MARKERS), None)
        numbers = parse_numbers(column)
        if numbers.count() > column.count() / 2:
            values = numbers.fill_null(numbers.median()).to_numpy()
            blocks.append((values - values.mean()) / (values.std() or 1))
        elif column.n_unique() <= 100:
            blocks.append(column.to_dummies().to_numpy())
    return np.column_stack(blocks).astype(float)


def score_kmeans(points: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean adjusted Rand index of k-means, with as many clusters as classes."""
    models = (KMeans(len(set(labels)), n_init=10, random_state=seed) for seed in KMEANS_SEEDS)
    return np.mean([adjusted_rand_score(labels, model.fit_predict(points)) for model in models])


def measure_clustering(table: CleanTable, corrupted: pl.DataFrame, _: pl.DataFrame) -> dict:
    labels = table.cells[table.target].fill_null("").to_numpy()
    untouched, corrupted = table.cells.drop(table.target), corrupted.drop(table.target)
    # `TableCleaner` runs the steps of `clean`, without the time that its report takes.
    reference = pulcro.TableCleaner(task="clustering", jobs=1).fit_transform(untouched)
    train = pulcro.clean(corrupted.to_pandas(), task="clustering", jobs=1).train
    return {
        "untouched, by hand": score_kmeans(encode_by_hand(untouched), labels),
        "untouched, pulcro": score_kmeans(reference.to_numpy(), labels),
        "errors, by hand": score_kmeans(encode_by_hand(corrupted), labels),
        "errors, pulcro": score_kmeans(train.to_numpy(float), labels[train.index]),
        "rows kept": len(train) / len(labels),
    }


def mine_itemsets(items: pd.DataFrame) -> Supports:
    itemsets = apriori(items, MINING_SUPPORT, True, MAX_ITEMSET_LENGTH, low_memory=True)
    return dict(zip(itemsets["itemsets"], itemsets["support"], strict=True))


def correct_supports(supports: Supports, summary: dict) -> Supports:
    """Divide each support by the known fractions of its columns, as docs/association.md does."""
    known = {item["item"]: item["known"] for item in summary["association"]}
    return {
        itemset: support / math.prod(known[item] for item in itemset)
        for itemset, support in supports.items()
    }


def score_itemsets(expected: Supports, actual: Supports) -> float:
    """Return the F1 of the frequent itemsets, matched by name, averaged over `MIN_SUPPORTS`."""
    scores = []
    for min_support in MIN_SUPPORTS:
        expected_sets, actual_sets = (
            {itemset for itemset, support in supports.items() if support >= min_support}
            for supports in (expected, actual)
        )
        scores.append(
            2 * len(expected_sets & actual_sets) / (len(expected_sets) + len(actual_sets))
        )
    return np.mean(scores)


def erase_items(result: pulcro.Result, errors: pl.DataFrame) -> pd.DataFrame:
    """Return the items of a perfect cleaner that imputes nothing, from the untouched `result`."""
    items, erased_cells = result.train.copy(), errors.filter(pl.col("kind").is_in(ERASING_ERRORS))
    for item in result.summary["association"]:
        items.loc[erased_cells.filter(column=item["column"])["row"].to_list(), item["item"]] = False
    return items


def measure_association(table: CleanTable, corrupted: pl.DataFrame, errors: pl.DataFrame) -> dict:
    untouched, cleaned = (
        pulcro.clean(cells.to_pandas(), task="association", jobs=1)
        for cells in (table.cells, corrupted)
    )
    expected, actual = mine_itemsets(untouched.train), mine_itemsets(cleaned.train)
    unrepaired = steps.TransformItems().fit_transform(corrupted.to_pandas())
    perfect = mine_itemsets(erase_items(untouched, errors))
    return {
        "no repairs": score_itemsets(expected, mine_itemsets(unrepaired)),
        "pulcro": score_itemsets(expected, actual),
        "perfect repairs": score_itemsets(expected, perfect),
        "pulcro against perfect": score_itemsets(perfect, actual),
        "pulcro, corrected support": score_itemsets(
            correct_supports(expected, untouched.summary), correct_supports(actual, cleaned.summary)
        ),
    }


MEASUREMENTS = {"clustering": measure_clustering, "association": measure_association}


def iter_tables(options: argparse.Namespace) -> Iterator[tuple[str, CleanTable]]:
    """Yield the half and a sample of each selected table."""
    for index, table in enumerate(load_clean_tables(options.data)):
        is_eligible = table.task == "classification" and table.cells.width <= MAX_COLUMNS
        is_selected = table.name in (options.tables or [table.name])
        if is_eligible and is_selected and options.half in (None, index % 2):
            rows = np.sort(np.random.default_rng(0).permutation(len(table.cells))[: options.rows])
            sample = CleanTable(table.name, table.cells[rows], table.target, table.task)
            yield ("tuned", "unseen")[index % 2], sample


def report_task(task: str, options: argparse.Namespace) -> None:
    records = []
    for half, table in iter_tables(options):
        corrupted, errors = inject_errors(
            table.cells, table.target, options.seed, missing_fraction=options.missing
        )
        records.append({"half": half, **MEASUREMENTS[task](table, corrupted, errors)})
        _, *names = records[-1]
        if len(records) == 1:
            print(f"\n| {task} | Half | {' | '.join(names)} |\n{'|---' * (len(names) + 2)}|")
        print_row(table.name, *records[-1].values())
    for half, *means in pl.DataFrame(records).group_by("half").mean().sort("half").rows():
        print_row("**Mean**", half, *means)


def print_row(name: str, half: str, *values: float) -> None:
    print(f"| {name} | {half} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with manifest.csv")
    parser.add_argument("--only", choices=list(MEASUREMENTS))
    parser.add_argument("--half", type=int, choices=[0, 1], help="0 is the tuning half")
    parser.add_argument("--tables", nargs="+", help="the names of the tables; by default, all")
    parser.add_argument("--rows", type=int, default=1000, help="the maximum rows of each table")
    parser.add_argument("--missing", type=float, default=0.05, help="the fraction to blank")
    parser.add_argument("--seed", type=int, default=0, help="of the injected errors")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in [options.only] if options.only else MEASUREMENTS:
        report_task(task, options)
    print(f"\nCPU time: {time.process_time():.0f} s")


if __name__ == "__main__":
    main()
