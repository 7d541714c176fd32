"""Benchmark Dask: cleaning a larger-than-memory table, the speedup of `apply`, and the score.

python benchmarks/cluster.py [memory] [apply] [score] [--shrink N] [--directory DIRECTORY]

The workers are single-threaded local processes. A table's size is the `estimated_size` of its
Polars frame. The directory needs about 30 GB. `--shrink` divides the row counts by N.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import error_injection
import numpy as np
import polars as pl
import psutil
import synthetic_data
from distributed import Client

import pulcro
from pulcro.distributed.workers import start_local_cluster
from pulcro.runtime.progress import observe_progress

# Bytes for each of two workers. Dask terminates a worker that exceeds it.
WORKER_MEMORY_LIMIT = 500e6
TABLE_TO_MEMORY_RATIO = 4  # Table size divided by the workers' total memory limit.
ROWS_PER_FILE, COLUMN_COUNT = 500_000, 30
PLAN = [
    *("repair.markers", "repair.numbers", "repair.variants", "repair.slips"),
    *("impute.median", "impute.mode", "duplicates.exact"),
]
ROLE_OPTIONS = {"time": "none", "group": "none"}


@contextmanager
def start_cluster(worker_count, **settings):
    with (
        start_local_cluster(worker_count, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def write_copies(base_table, directory, file_count):
    """Write `file_count` Parquet copies of `base_table`, and return their paths.

    Each copy has distinct ids and amounts shifted by 0.01, so no two files share a row.
    """
    directory.mkdir()
    for file_index in range(file_count):
        shifted_table = base_table.with_columns(
            pl.col("id") + file_index * len(base_table),
            (pl.col("^amount.*$") + file_index / 100).round(2),
        )
        shifted_table.write_parquet(
            directory / f"{file_index:04}.parquet", compression="lz4", row_group_size=50_000
        )
    return sorted(directory.iterdir())


def run_monitored(command, client, log_path):
    """Run `command`, and return its seconds, its peak RSS and the highest peak RSS of a worker."""
    pids = set(client.run(os.getpid).values())
    start, log_file = time.perf_counter(), log_path.open("w")
    child = psutil.Popen(command, stdout=log_file, stderr=log_file)
    worker_processes, client_peak, worker_peak = [psutil.Process(pid) for pid in pids], 0, 0
    while child.poll() is None:
        with suppress(psutil.ZombieProcess):  # the process exited after poll()
            client_peak = max(client_peak, child.memory_info().rss)
        worker_peak = max(worker_peak, *(process.memory_info().rss for process in worker_processes))
        time.sleep(0.05)
    seconds = time.perf_counter() - start
    log_file.close()
    assert child.returncode == 0, log_path.read_text()
    assert set(client.run(os.getpid).values()) == pids, "A worker exceeded its memory limit."
    return seconds, client_peak, worker_peak


def benchmark_memory(directory, base_table, paths):
    """Return the plan's seconds per row, as the slope between two table sizes."""
    plan_path = directory / "plan.toml"
    plan_path.write_text("".join(f'[[step]]\nmethod = "{key}"\n' for key in PLAN))
    print(f"\nclean, with the plan {', '.join(PLAN)}", end="; ")
    print(f"two workers of {WORKER_MEMORY_LIMIT / 1e6:.0f} MB\n")
    print("| Rows | Size | Size / memory limit | Time | Client peak | Worker peak |")
    print("|---|---|---|---|---|---|")
    runs = []
    with start_cluster(2, memory_limit=int(WORKER_MEMORY_LIMIT)) as client:
        for input_paths in (paths[: max(len(paths) // 8, 1)], paths):
            output_directory, row_count = directory / "out", len(input_paths) * len(base_table)
            command = [sys.executable, "-m", "pulcro", "clean", *input_paths]
            command += ["--target", synthetic_data.TARGET, "--plan", plan_path]
            command += ["--out", output_directory, "--scheduler", client.scheduler.address]
            seconds, client_peak, worker_peak = run_monitored(
                command, client, directory / "log.txt"
            )
            assert json.loads((output_directory / "summary.json").read_text())["rows"] == row_count
            cleaned = pl.scan_parquet(output_directory / "cleaned.parquet")
            assert cleaned.select(pl.len()).collect().item() == row_count
            byte_count = len(input_paths) * base_table.estimated_size()
            ratio = byte_count / (2 * WORKER_MEMORY_LIMIT)
            print(
                f"| {row_count:,} | {byte_count / 1e9:.2f} GB | {ratio:.1f}x | {seconds:.0f} s "
                f"| {client_peak / 1e6:.0f} MB | {worker_peak / 1e6:.0f} MB |",
                flush=True,
            )
            runs.append((row_count, seconds))
            shutil.rmtree(output_directory)
    (small_rows, small_seconds), (large_rows, large_seconds) = runs
    return (large_seconds - small_seconds) / (large_rows - small_rows)


def benchmark_apply(directory, base_table, paths):
    """Return the seconds per row of `apply` on two workers."""
    plan = [*PLAN[:4], "impute.linear", "impute.mode"]
    recipe = pulcro.clean(
        base_table[:50_000], synthetic_data.TARGET, plan=plan, holdout=0, **ROLE_OPTIONS
    ).recipe
    input_paths, median_throughputs = paths[:8], []
    print(f"\napply, on {len(input_paths) * len(base_table):,} rows, with {', '.join(plan)}\n")
    print("| Workers | Rows per second, median of 3 | Range |\n|---|---|---|")
    for worker_count in (1, 2):
        with start_cluster(worker_count) as client:
            apply_options = {
                "out": directory / "applied.parquet",
                "scheduler": client.scheduler.address,
            }
            recipe.apply_to_file(input_paths[0], **apply_options)  # so that imports are not timed
            throughputs = []
            for _ in range(3):
                start = time.perf_counter()
                throughputs.append(
                    recipe.apply_to_file(input_paths, **apply_options)
                    / (time.perf_counter() - start)
                )
        median_throughputs.append(median(throughputs))
        range_text = f"{min(throughputs):,.0f} to {max(throughputs):,.0f}"
        print(f"| {worker_count} | {median(throughputs):,.0f} | {range_text} |")
    speedup = median_throughputs[1] / median_throughputs[0]
    print(f"\nSpeedup with two workers: {speedup:.2f}x (target 1.6x).")
    return 1 / median_throughputs[1]


def benchmark_score(directory, row_count):
    """Return the seconds per row that the default outlier and label noise checks add."""
    cells = (
        synthetic_data.make_business_table(row_count, COLUMN_COUNT)
        .unique("id", maintain_order=True)
        .drop("id")
        .cast(pl.String)
    )
    corrupted, _ = error_injection.inject_errors(cells, synthetic_data.TARGET, seed=0)
    train, test = corrupted[: -len(corrupted) // 6], corrupted[-len(corrupted) // 6 :]
    train = train.with_columns(
        error_injection.inject_target_noise(train[synthetic_data.TARGET], "classification", 0)
    )
    train.write_csv(directory / "train.csv"), test.write_csv(directory / "test.csv")
    print(
        f"\nDefault cleaning of {len(train):,} rows with injected errors; {len(test):,} test rows\n"
    )
    print("| Run | AUC before | AUC after | LightGBM on all training rows | Time |")
    print("|---|---|---|---|---|")
    progress_events, plan_path = [], directory / "chosen.toml"

    def run_and_score(title, **options):
        start = time.perf_counter()
        with observe_progress(
            lambda message: progress_events.append((message, time.perf_counter()))
        ):
            clean_options = {"test": directory / "test.csv", **ROLE_OPTIONS, **options}
            result = pulcro.clean(directory / "train.csv", synthetic_data.TARGET, **clean_options)
        seconds, tables = time.perf_counter() - start, result.tables()
        lightgbm_auc = _score_lightgbm(
            *(tables[split].lazy().collect() for split in ("train", "test"))
        )
        auc_scores = result.score["before"], result.score["after"], lightgbm_auc
        auc_cells = " | ".join(f"{100 * auc:.2f}" for auc in auc_scores)
        print(f"| {title} | {auc_cells} | {seconds:.0f} s |")
        return result

    # The engines search on different samples, so they may disagree on a step whose gain is near the
    # acceptance threshold.
    plan_path.write_text(run_and_score("Local").plan)
    run_and_score("Local, another seed", seed=1)
    with start_cluster(2) as client:
        run_and_score(
            "Dask, with the first run's plan", scheduler=client.scheduler.address, plan=plan_path
        )
        run_and_score("Dask, with its own search", scheduler=client.scheduler.address)
    last_check_index = max(
        index
        for index, (message, _) in enumerate(progress_events)
        if "rows for outliers" in message
    )
    end_time = next(
        timestamp
        for message, timestamp in progress_events[last_check_index + 1 :]
        if not message.startswith("Compiling")
    )
    return (end_time - progress_events[last_check_index][1]) / len(train)


def _score_lightgbm(train, test):
    """Return the test AUC of LightGBM, an independent model fitted on all training rows."""
    from lightgbm import LGBMClassifier
    from sklearn.metrics import roc_auc_score

    combined = pl.concat([train, test], how="vertical_relaxed")
    y = (combined[synthetic_data.TARGET] == "yes").to_numpy()
    encoded = combined.drop(synthetic_data.TARGET).with_columns(pl.col(pl.String).rank("dense"))
    X = encoded.select(pl.all().to_physical().cast(pl.Float32)).to_numpy()
    model = LGBMClassifier(verbose=-1).fit(X[: len(train)], y[: len(train)])
    return roc_auc_score(y[len(train) :], model.predict_proba(X[len(train) :])[:, 1])


def print_estimates(seconds_per_row):
    """Print extrapolated run times from `seconds_per_row`, measured on two workers by suite."""
    jobs = {"apply": ["apply"], "clean, with the plan": ["memory"]}
    jobs["clean, also checking outliers and labels"] = ["memory", "score"]
    print(
        f"\nAn ESTIMATE for a billion rows of {COLUMN_COUNT} columns, if time is linear in the rows"
    )
    print("and storage is not the bottleneck\n\n| Job | 2 workers | 64 workers |\n|---|---|---|")
    for name, suites in jobs.items():
        if seconds_per_row.keys() >= set(suites):
            hours = 1e9 * sum(seconds_per_row[suite] for suite in suites) / 3600
            print(f"| {name} | {hours:.1f} h | {hours * 60 / 32:.0f} min |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=["memory", "apply", "score"])
    parser.add_argument("--shrink", type=int, default=1)
    parser.add_argument("--directory", type=Path)
    options, seconds_per_row = parser.parse_args(), {}
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory(dir=options.directory) as directory_name:
        directory = Path(directory_name)
        if {"memory", "apply"} & set(options.suites):
            base_table = synthetic_data.make_business_table(ROWS_PER_FILE, COLUMN_COUNT)
            byte_count = TABLE_TO_MEMORY_RATIO * 2 * WORKER_MEMORY_LIMIT
            file_count = int(np.ceil(byte_count / base_table.estimated_size() / options.shrink))
            paths = write_copies(base_table, directory / "table", max(file_count, 2))
            for suite, run_suite in {"memory": benchmark_memory, "apply": benchmark_apply}.items():
                if suite in options.suites:
                    seconds_per_row[suite] = run_suite(directory, base_table, paths)
        if "score" in options.suites:
            seconds_per_row["score"] = benchmark_score(directory, 240_000 // options.shrink)
    print_estimates(seconds_per_row)


if __name__ == "__main__":
    main()
