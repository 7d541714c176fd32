"""How many injected errors the default repairs apply or suggest, and how fast they are.

    python benchmarks/repairs.py DATA_DIRECTORY [--seeds 3] [--only errors|speed]

The repairs were tuned on every other table, in name order. 70% of a table's rows are used for
fitting, and the others are held out.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from error_injection import (
    DEFAULT_FORMATS,
    VARIED_FORMATS,
    CleanTable,
    ErrorFormats,
    inject_errors,
    load_clean_tables,
    parse_numbers,
)

import pulcro
from pulcro.core.table import to_strings

KEYS = ("text", "markers", "numbers", "dates", "variants", "slips", "cells")
UNSCORED_KEYS = ("dates",)
PLAN = [
    {"method": f"repair.{key}"} | ({} if key in UNSCORED_KEYS else {"accept_above": 1})
    for key in KEYS
]
PLAN[KEYS.index("variants")]["typos"] = "declared"  # as in the default pipeline


# Cells that the manifest lists as errors in the original tables, besides their markers. They count
# neither as valid nor as injected.
EXISTING_ERRORS = {
    "pima": ("0", ["glucose", "blood_pressure", "triceps", "insulin", "bmi"]),
    "bike_sharing_daily": ("0", ["hum"]),
    "bike_sharing_hourly": ("0", ["hum"]),
    "autism_adult": ("383", ["age"]),
    "bank_marketing": ("999", ["pdays"]),
}


def find_existing_errors(table: CleanTable, name: str) -> pl.Series:
    cells = table.cells[name]
    code, columns = EXISTING_ERRORS.get(table.name, ("", []))
    markers = [
        "?",
        "",
        "unknown",
        *["NA"] * bool(parse_numbers(cells).count()),
        *[code] * (name in columns),
    ]
    return cells.str.strip_chars().is_in(markers).fill_null(True)


def run_repairs(
    table: CleanTable, cells: pl.DataFrame, plan: list
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the cells after running `plan`, as text, and the suggestions."""
    with tempfile.TemporaryDirectory() as directory:
        cells.write_csv(path := Path(directory, "table.csv"))
        result = pulcro.clean(path, target=table.target, task=table.task, holdout=0.3, plan=plan)
    names = [name for name in cells.columns if name != table.target]
    cleaned = pl.DataFrame({name: to_strings(result.cleaned[name]) for name in names})
    return cleaned, result.findings.filter(status="suggested")


def are_cells_equal(cells: pl.Series, expected: pl.Series) -> pl.Series:
    """Compare `cells` with `expected`: numbers to 14 digits, and dates as dates."""
    actual_numbers, expected_numbers = parse_numbers(cells), parse_numbers(expected)
    is_close = (
        (actual_numbers - expected_numbers).abs() <= 1e-14 * expected_numbers.abs()
    ).fill_null(False)
    timestamps = [
        series.str.replace(r"^(\d{4}-\d\d-\d\d) ", "${1}T") for series in (cells, expected)
    ]
    return is_close | timestamps[0].eq_missing(timestamps[1])


def list_outcomes(
    table: CleanTable, baseline: pl.DataFrame, formats: ErrorFormats, seed: int
) -> pl.DataFrame:
    """Count the cells by injected error, and by whether changed, suggested and correct."""
    cells, injected_errors = inject_errors(table.cells, table.target, seed, formats)
    cleaned, suggestions = run_repairs(table, cells, PLAN)
    column_outcomes = []
    for name in cleaned.columns:
        injected, suggested = injected_errors.filter(column=name), suggestions.filter(column=name)
        kind = pl.Series(["valid"] * len(cells)).scatter(injected["row"], injected["kind"])
        score = (
            pl.Series(dtype=pl.Float64)
            .clear(len(cells))
            .scatter(suggested["row"], suggested["score"])
        )
        accepted = cleaned[name].clone().scatter(suggested["row"], suggested["suggestion"])
        expected = baseline[name].set(kind.is_in(["sentinel", "marker"]), None)
        before = baseline[name].zip_with(kind == "valid", cells[name])
        column_outcome = pl.DataFrame({"kind": kind, "score": score}).with_columns(
            applied=~are_cells_equal(cleaned[name], before),
            # A suggestion may also restore the value that a sentinel or a marker replaced.
            correct=are_cells_equal(accepted, expected) | are_cells_equal(accepted, baseline[name]),
        )
        column_outcomes.append(
            column_outcome.filter(~find_existing_errors(table, name), kind != "missing")
        )
    return pl.concat(column_outcomes).group_by("kind", "score", "applied", "correct").len()


def report_detection(
    tables: list[CleanTable], seed_count: int, half: int | None, names: list[str] | None
) -> None:
    indexed_tables = [
        (index, table)
        for index, table in enumerate(tables)
        if half in (None, index % 2)
        if not names or table.name in names
    ]
    baseline = {index: run_repairs(table, table.cells, [])[0] for index, table in indexed_tables}
    is_suggested, count = pl.col("score").is_not_null(), pl.col("len")
    is_found = pl.col("applied") | is_suggested
    for title, formats in (("Default", DEFAULT_FORMATS), ("Varied", VARIED_FORMATS)):
        outcomes = pl.concat(
            list_outcomes(table, baseline[index], formats, 100 * seed + index).with_columns(
                half=index % 2
            )
            for index, table in indexed_tables
            for seed in range(1, seed_count + 1)
        )
        print(f"\n## {title} formats of each error, {seed_count} seeds\n")
        print("| Cells | Half | Count | Applied | Applied or suggested | Correct value |")
        print("|---|---|--:|--:|--:|--:|")
        conditions = pl.col("applied"), is_found, is_found & pl.col("correct")
        totals = outcomes.group_by("kind", "half").agg(
            count.sum(),
            *(
                (count.filter(item).sum() / count.sum()).alias(str(index))
                for index, item in enumerate(conditions)
            ),
        )
        for kind, half_index, cell_count, *fractions in totals.sort("kind", "half").rows():
            formatted = " | ".join(f"{item:.{3 if kind == 'valid' else 1}%}" for item in fractions)
            print(f"| {kind} | {half_index} | {cell_count:,} | {formatted} |")
        print("\n| Suggestions with a score from | Half | Count | Precision |\n|---|---|--:|--:|")
        score_bins = outcomes.filter(is_suggested).group_by(
            (pl.col("score") * 5).floor() / 5, "half"
        )
        totals = score_bins.agg(
            count.sum(), precision=count.filter(pl.col("correct")).sum() / count.sum()
        )
        for score, half_index, cell_count, precision in totals.sort("score", "half").rows():
            print(f"| {score} | {half_index} | {cell_count:,} | {precision:.0%} |")


def make_clean_table(row_count: int) -> pl.DataFrame:
    """Return a table with thirteen numeric columns, six categorical columns and one of dates."""
    rng = np.random.default_rng(0)
    columns = {f"normal{i}": rng.normal(50, 10, row_count).round(3) for i in range(5)}
    columns |= {f"skewed{i}": rng.lognormal(3, 1, row_count).round(2) for i in range(4)}
    columns |= {f"count{i}": rng.poisson(5 ** (i + 1), row_count) for i in range(4)}
    words = pl.Series(["north", "south", "east", "west", "centre", "coast", "hills", "islands"])
    columns |= {f"level{i}": words.gather(rng.integers(0, 3 + i, row_count)) for i in range(6)}
    columns["day"] = np.datetime64("2015-01-01") + rng.integers(0, 3000, row_count)
    return pl.DataFrame(columns)


def report_speed(row_count: int = 1_000_000) -> None:
    """Time the repairs. No public function stops after them, so one task calls internal layers."""
    from pulcro.recipe.audit import AuditedState
    from pulcro.recipe.plan import make_steps
    from pulcro.tables.reading import read_files
    from pulcro.tables.type_inference import infer_types

    def measure_seconds(task) -> float:
        start = time.perf_counter()
        task()
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as directory:
        make_clean_table(row_count).write_csv(path := Path(directory, "clean.csv"))
        steps = make_steps(PLAN)
        tasks = {
            "`polars.read_csv`": lambda: pl.read_csv(path),
            "Reading, type inference and repair": lambda: AuditedState.from_table(
                infer_types(read_files([path])[0])
            ).run_steps(steps),
            "`pulcro.clean` with the repairs as its plan": lambda: pulcro.clean(path, plan=PLAN),
        }
        min_seconds = np.min(
            [[measure_seconds(task) for task in tasks.values()] for _ in range(3)], axis=0
        )
    print(f"\n## A clean table of {row_count:,} rows and 20 columns, best of 3\n")
    print("| Operation | Seconds | Ratio |\n|---|--:|--:|")
    for label, elapsed in zip(tasks, min_seconds, strict=True):
        print(f"| {label} | {elapsed:.2f} | {elapsed / min_seconds[0]:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with manifest.csv")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--half", type=int, choices=[0, 1], help="0 is the tuning half")
    parser.add_argument("--tables", nargs="+", help="only the tables so named")
    parser.add_argument("--only", choices=["errors", "speed"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.only in (None, "errors"):
        tables = load_clean_tables(options.data)
        report_detection(tables, options.seeds, options.half, options.tables)
    if options.only in (None, "speed"):
        report_speed()


if __name__ == "__main__":
    main()
