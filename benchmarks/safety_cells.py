"""Every change that default `clean` makes to valid tables, and how often it suggests one.

    python benchmarks/safety_cells.py DATA_DIRECTORY [--half 0|1] [--jobs N]

Changes are found by comparing cleaned.csv with the source, not by reading the change log. Half 0,
every other table in name order, is the one that the repairs were tuned on.
"""

import argparse
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl
from cell_comparison import (
    LIKELY_SCORE,
    SPLIT_TITLES,
    assign_halves,
    list_changes,
    parse_numbers,
    run_clean,
)

import pulcro


def find_known_errors(cells):
    """Return a mask of `cells` for each kind of error, by simple rules independent of pulcro."""
    numbers, text = parse_numbers(cells), cells.str.strip_chars()
    error_masks = {"spreadsheet error": text.str.contains(r"^#(DIV/0!|VALUE!|REF!|NUM!|N/A)$")}
    regular_numbers = numbers.filter(
        ~numbers.is_in([-999.0, -9999.0, -99.0, 98.0, 99.0]).fill_null(True)
    )
    if len(regular_numbers):
        error_masks["-999"] = numbers.is_in([-999.0, -9999.0, -99.0]) & (
            regular_numbers.min() > -20
        )
        error_masks["98 or 99"] = numbers.is_in([98.0, 99.0]) & (regular_numbers.max() < 30)
    elif text.n_unique() <= 50:
        variant, lowercase = pl.col("text"), pl.col("text").str.to_lowercase()
        is_minority = 4 * pl.len().over(variant) < pl.len().over(lowercase)
        frame = text.rename("text").to_frame()
        error_masks["inconsistent case"] = frame.select(
            is_minority & (variant.str.len_chars() > 2)
        ).to_series()
    return {error_kind: mask.fill_null(False) for error_kind, mask in error_masks.items()}


def measure_curated(path):
    """Return an error message or None, the changes, and the counts of known and found errors."""
    try:
        source, cleaned, findings = run_clean(path)
        changes = list_changes(source, cleaned)
    except (pulcro.PulcroError, ValueError) as error:
        return str(error), None, None
    repair_findings = findings.filter(pl.col("status") != "reported")
    suggestions = findings.filter(pl.col("score") > LIKELY_SCORE, status="suggested")
    counts = Counter({"with a likely suggestion": int(len(suggestions) > 0)})
    for cells, name in zip(source, cleaned.columns, strict=True):
        for error_kind, mask in find_known_errors(cells).items():
            rows = set(mask.arg_true())
            counts[error_kind, "cells"] += len(rows)
            counts[error_kind, "found"] += len(
                rows.intersection(repair_findings.filter(column=name)["row"])
            )
    return None, changes, counts


def report_curated(paths, executor, listed_halves=(0, 1)):
    """Print the changes to the tables of `listed_halves`, and the totals of each half."""
    print("## Every change to the curated tables\n")
    print("| Half | Table | Column | Cells | Most frequent changes |\n|---|---|---|--:|---|")
    totals = [Counter(), Counter()]
    results = executor.map(measure_curated, [path for _, path in paths])
    for (half, path), (error, changes, counts) in zip(paths, results, strict=True):
        name = path.name.partition(".csv")[0]
        totals[half].update(tables=1, rejected=int(error is not None))
        if error:
            print(f"| {half} | {name} | | | Rejected: {error} |")
            continue
        totals[half].update(counts, changed=int(len(changes) > 0))
        if half not in listed_halves:
            continue
        for (column,), group in changes.group_by("column", maintain_order=True):
            change_counts = (
                group.group_by("before", "after").len().sort("len", "before", descending=True)
            )
            examples = "; ".join(
                f"{before!r} to {after!r}" for before, after, _ in change_counts.head(3).rows()
            )
            print(f"| {half} | {name} | {column} | {len(group):,} | {examples} |", flush=True)
    for title, total in zip(SPLIT_TITLES, totals, strict=True):
        if not total:
            continue
        print(f"\n{title}:", *(f"{total[key]} {key}" for key in ("tables", "changed", "rejected")))
        fraction = total["with a likely suggestion"] / total["tables"]
        print(f"  {fraction:.1%} have a suggestion with a score above {LIKELY_SCORE}")
        for error_kind in sorted({key[0] for key in total if isinstance(key, tuple)}):
            found_count, cell_count = total[error_kind, "found"], total[error_kind, "cells"]
            print(f"  {error_kind}: {found_count} of {cell_count} applied or suggested")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with curated/")
    parser.add_argument("--half", type=int, choices=[0, 1])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as executor:
        report_curated(assign_halves((options.data / "curated").iterdir(), options.half), executor)


if __name__ == "__main__":
    main()
