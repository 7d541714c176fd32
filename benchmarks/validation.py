"""Measure how many broken batches `validate` catches, and how many healthy ones fail.

python benchmarks/validation.py DATA_DIRECTORY [TABLE...] [--only PART] [--half HALF] [--verbose]

A recipe is fitted on 70% of a table, and every batch comes from the other 30%. In the part
`random` those rows are drawn at random. In `shifted` they are the latest period, or whole groups,
and a batch is consecutive rows. The peers compare the same columns with the same training rows.
"""

import argparse
import csv
import os
import tempfile
import warnings
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from safety_models import MISSING_MARKERS, list_datasets, load_dataset
from scipy import stats
from timing.measurement import print_header, print_row

import pulcro

BATCH_ROWS, LARGE_BATCH_ROWS = 200, 100_000
MIN_TABLE_ROWS, MAX_TRAINING_ROWS = 400, 4_000
MAX_HEALTHY_BATCHES, FAULT_REPEATS = 10, 3
SIGNIFICANCE_LEVEL = 0.05  # of the KS and chi-squared tests together, by Bonferroni's correction
# No step drops a feature, so each one can raise a false alarm.
REPAIR_PLAN = [
    f"repair.{name}" for name in ("text", "markers", "numbers", "dates", "variants", "dependencies")
]
NUMERIC_FAULTS = {
    "all zero": lambda values, _: values * 0,
    "times 1000": lambda values, _: values * 1000,
    "times 3.28": lambda values, _: values * 3.28,
    "sign flipped": lambda values, _: -values,
    "shifted by 1.5 SD": lambda values, deviation: values + 1.5 * deviation,
}
FAULTS = (*NUMERIC_FAULTS, "all missing", "40% missing", "absent")
# Not in the total. The column is rounded as in training, so that fractions cannot reveal the fault.
ROUNDED_FAULTS = ("times 3.28", "shifted by 1.5 SD")


def to_numbers(cells):
    """Return `cells` as floats, or None if any of them is neither a number nor missing."""
    numbers = cells.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)
    is_missing = cells.is_in(MISSING_MARKERS).fill_null(True)
    return numbers if (numbers.is_not_null() | is_missing).all() else None


def split_at_random(cells, rng):
    is_new = rng.permutation(len(cells)) < max(0.3 * len(cells), BATCH_ROWS)
    return cells.filter(~is_new), cells.filter(is_new).sample(fraction=1, shuffle=True, seed=0), {}


def split_by_period_or_group(cells, entry, rng):
    """Hold out the latest rows, or whole groups. Return None for a table that has neither."""
    new_count = max(int(0.3 * len(cells)), BATCH_ROWS)
    if time_name := entry.get("time_column", "").partition(";")[0]:
        times = pd.to_datetime(cells[time_name].to_pandas(), format="mixed", dayfirst=False)
        cells = (
            cells
            if ";" in entry["time_column"]
            else cells[np.argsort(times, kind="stable").to_numpy()]
        )
        return cells[:-new_count], cells[-new_count:], {}
    if (group_name := entry.get("group_column")) in cells.columns:
        codes = cells[group_name].rank("dense").fill_null(0).to_numpy()
        keys = rng.permutation(codes.max() + 1)[codes]
        is_new = keys <= np.sort(keys)[new_count]
        new_rows = cells.filter(is_new)[np.argsort(keys[is_new], kind="stable")]
        return cells.filter(~is_new), new_rows, {"group": group_name}
    return None


def fit_recipe(key, train, target, task, options):
    with tempfile.TemporaryDirectory() as directory:
        train.write_csv(path := Path(directory, f"{key}.csv"))
        options |= {"plan": REPAIR_PLAN, "accept_above": 1, "jobs": 1}
        return pulcro.clean(path, target, task=task, **options).recipe


def inject_fault(batch, name, fault, train, rng, is_rounded=False):
    """Return `batch` with `fault` in column `name`, or None if that changes no value."""
    if fault == "absent":
        return batch.drop(name)
    if fault in NUMERIC_FAULTS:
        values, training_values = to_numbers(batch[name]), to_numbers(train[name])
        changed = NUMERIC_FAULTS[fault](values, training_values.std()) + 0.0
        changed = changed.round() if is_rounded and not (training_values % 1).sum() else changed
        cells = changed.cast(pl.String).str.strip_suffix(".0")
        return None if changed.equals(values) else batch.with_columns(cells.fill_null(batch[name]))
    is_erased = rng.permutation(len(batch)) < len(batch) * (1 if fault == "all missing" else 0.4)
    if batch[name].filter(is_erased).is_in(MISSING_MARKERS).fill_null(True).all():
        return None
    return batch.with_columns(batch[name].set(pl.Series(is_erased), None))


def make_large_batch(new_rows, numeric_names, rng):
    """Resample `new_rows`, and add noise in the ninth digit so that few rows are equal."""
    batch = new_rows[rng.integers(len(new_rows), size=LARGE_BATCH_ROWS)]
    for name in numeric_names:
        if ((values := to_numbers(batch[name])) % 1).sum():
            noisy_values = values * (1 + 1e-9 * rng.normal(size=len(values)))
            return batch.with_columns(noisy_values.cast(pl.String).fill_null(batch[name]))
    return batch


def read_peer_columns(train, batch, name):
    """Return the values of column `name` in both tables, and whether they are numeric."""
    columns = [to_numbers(rows[name]) for rows in (train, batch)]
    is_numeric = all(values is not None for values in columns)
    columns = columns if is_numeric else [train[name], batch[name]]
    return *(values.drop_nulls().to_pandas() for values in columns), is_numeric


def run_classical_test(reference, current, is_numeric, test_count):
    if is_numeric:
        p_value = stats.ks_2samp(reference, current, method="asymp").pvalue
    else:
        counts = pd.concat([reference.value_counts(), current.value_counts()], axis=1)
        p_value = stats.chi2_contingency(counts.fillna(0)).pvalue
    return p_value < SIGNIFICANCE_LEVEL / test_count


@cache
def import_evidently():
    os.environ["DO_NOT_TRACK"] = "1"
    # Evidently 0.7 imports this function, which pandas 3.1 lacks. Its drift tests do not call it.
    vars(pd.core.dtypes.common).setdefault("infer_dtype_from_object", None)
    from evidently.legacy.calculations.stattests import get_stattest
    from evidently.legacy.core import ColumnType

    return get_stattest, ColumnType


def run_evidently_test(reference, current, is_numeric, _):
    """Run the test that Evidently's DataDriftPreset selects for a column, at its threshold."""
    get_stattest, column_types = import_evidently()
    column_type = column_types.Numerical if is_numeric else column_types.Categorical
    test = get_stattest(reference, current, column_type, None)
    return test(reference, current, column_type, None).drifted


def is_flagged_by_peer(run_test, train, batch, names, test_count):
    """Return whether any of `names` drifts. An absent or empty column counts as found."""
    for name in names:
        if name not in batch.columns:
            return True
        reference, current, is_numeric = read_peer_columns(train, batch, name)
        if len(reference) and (
            not len(current) or run_test(reference, current, is_numeric, test_count)
        ):
            return True
    return False


def score_table(recipe, train, new_rows, target, peers, rng):
    """Yield (measure, tool, outcome, detail) for each batch."""
    columns = recipe.pipeline.columns
    names = sorted(recipe.pipeline.checked_profile.used_names - {target})
    names = [name for name in names if name in train.columns]
    numeric_names = [
        name
        for name in names
        if columns[name].kind == "number"
        if to_numbers(train[name]) is not None and to_numbers(new_rows[name]) is not None
    ]
    # Peers would reject every new date and every free text.
    peer_names = [name for name in names if columns[name].kind in ("number", "category")]
    count = min(len(new_rows) // BATCH_ROWS, MAX_HEALTHY_BATCHES)
    stride = len(new_rows) // count
    batches = [new_rows.slice(index * stride, BATCH_ROWS) for index in range(count)]

    def run_tools(measure, batch, name=None):
        findings = recipe.validate(batch).summary["findings"]
        errors = [item for item in findings if item["severity"] == "error"]
        is_failed = any(name in (None, item["column"]) for item in errors)
        yield measure, "pulcro", is_failed, name or [item["message"] for item in errors]
        for peer, run_test in peers.items():
            checked_names = [name] if name else peer_names
            is_flagged = is_flagged_by_peer(run_test, train, batch, checked_names, len(peer_names))
            yield measure, peer, is_flagged, None

    for batch in batches:
        yield from run_tools("Healthy, 200 rows: failed", batch)
        with warnings.catch_warnings(record=True, action="always") as notices:
            recipe.apply(batch)
        messages = [str(notice.message) for notice in notices]
        yield "Healthy, 200 rows: `apply` warned", "pulcro", bool(messages), messages
    large_batch = make_large_batch(new_rows, numeric_names, rng)
    yield from run_tools("Healthy, 100,000 rows: failed", large_batch)
    cases = [(fault, False) for fault in FAULTS] + [(fault, True) for fault in ROUNDED_FAULTS]
    for fault, is_rounded in cases:
        candidates = numeric_names if fault in NUMERIC_FAULTS else names
        for name in map(str, rng.permutation(candidates)[:FAULT_REPEATS]):
            batch = batches[rng.integers(len(batches))]
            if (broken := inject_fault(batch, name, fault, train, rng, is_rounded)) is None:
                continue
            for measure, *result in run_tools(
                f"Caught: {fault}{', rounded' * is_rounded}", broken, name
            ):
                yield measure, *result
                if not is_rounded:
                    yield "Caught: all eight faults", *result[:2], None


def benchmark_detection(arguments, part):
    with (arguments.directory / "manifest.csv").open(encoding="utf-8") as file:
        entries = {entry["name"]: entry for entry in csv.DictReader(file)}
    peers = {"KS, chi-squared": run_classical_test}
    peers |= {"Evidently": run_evidently_test} if find_spec("evidently") else {}
    peers = {} if arguments.no_peers else peers
    outcomes, table_counts = defaultdict(list), defaultdict(int)
    for dataset in list_datasets(arguments.directory):
        is_selected = not arguments.tables or dataset.name in arguments.tables
        if not is_selected or arguments.half not in (None, dataset.half):
            continue
        (cells, task), rng = load_dataset(dataset), np.random.default_rng(arguments.seed)
        if len(cells) < MIN_TABLE_ROWS:
            continue
        if part == "random":
            split = split_at_random(cells, rng)
        elif not (split := split_by_period_or_group(cells, entries.get(dataset.name, {}), rng)):
            continue
        train, new_rows, options = split
        train = train.filter(rng.permutation(len(train)) < MAX_TRAINING_ROWS)
        recipe = fit_recipe(f"{part}-{dataset.name}", train, dataset.target, task, options)
        table_counts[dataset.half] += 1
        for measure, tool, outcome, detail in score_table(
            recipe, train, new_rows, dataset.target, peers, rng
        ):
            outcomes[measure, tool, dataset.half].append(outcome)
            if arguments.verbose and detail and outcome == measure.startswith("Healthy"):
                print(f"{dataset.name}: {measure}: {outcome}: {detail}", flush=True)
    halves, tools = sorted(table_counts), ["pulcro", *peers]
    print(f"\n{part}: {', '.join(f'{table_counts[half]} {half} tables' for half in halves)}\n")
    print_header(" / ".join(halves), "Batches", *tools)
    for measure in sorted({measure for measure, _, _ in outcomes}):
        rates = [
            " / ".join(
                f"{np.mean(found):.1%}" for h in halves if (found := outcomes[measure, tool, h])
            )
            for tool in tools
        ]
        print_row(
            measure, " / ".join(str(len(outcomes[measure, "pulcro", h])) for h in halves), *rates
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--only", choices=("random", "shifted"))
    parser.add_argument("--half", choices=("tuned", "unseen"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="list every wrong verdict")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in ("random", "shifted"):
        if arguments.only in (None, part):
            benchmark_detection(arguments, part)


if __name__ == "__main__":
    main()
