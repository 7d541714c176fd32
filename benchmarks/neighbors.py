"""Time the exact 10 nearest neighbors of every row against scikit-learn, SciPy and faiss.

    python benchmarks/neighbors.py DATA_DIRECTORY

Every time covers building the index and searching it. Peers get the categories one-hot encoded,
outside their time, and the same threads. With `--long ROWS` it times instead the search that pulcro
chooses for a long table of sensor readings, and checks its recall against scikit-learn.
"""

import os

# Let OpenBLAS choose its kernels for this processor. It reads these variables when loaded.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import argparse
import csv
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import faiss
import numpy as np
import polars as pl
import synthetic_data
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info, threadpool_limits

from pulcro.core.table import encode_categories
from pulcro.neighbors.search import Points, find_neighbors
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.parallel import get_thread_count, limit_threads
from pulcro.runtime.workers import configure_threads

K = 10
NON_FEATURE_FIELDS = ("target", "leaky_columns", "id_columns", "time_column")
# Brute force reaches its full throughput only with many queries.
TREE_TRIAL_QUERIES, SCAN_TRIAL_QUERIES = 500, 12_000
# Skip the full run of a peer whose estimate is this many times the best time.
SKIP_RATIO = 2


def parse_column(text):
    numbers = text.str.strip_chars().cast(pl.Float64, strict=False)
    return text if numbers.has_nulls() else numbers


def read_points(directory, entry):
    """Read a table's features, with min-max scaled numbers."""
    frame = pl.read_csv(directory / entry["file"], infer_schema=False)
    excluded_columns = {name for field in NON_FEATURE_FIELDS for name in entry[field].split(";")}
    columns = [parse_column(column) for column in frame if column.name not in excluded_columns]
    numbers = np.column_stack([c for c in columns if c.dtype.is_numeric()])
    code_columns = [encode_categories(c) for c in columns if not c.dtype.is_numeric()]
    numbers = (numbers - numbers.min(axis=0)) / np.where(
        ranges := np.ptp(numbers, axis=0), ranges, 1
    )
    return Points(numbers, np.array(code_columns, np.int64).reshape(-1, len(frame)).T)


def make_numeric_points(numbers):
    return Points(numbers, np.empty((len(numbers), 0), np.int64))


def resample_points(points, row_count, column_count):
    """Resample rows, adding noise of 5% of each column's standard deviation."""
    rng = np.random.default_rng(0)
    numbers = points.numbers[rng.integers(len(points), size=row_count), :column_count]
    return make_numeric_points(
        numbers + rng.normal(size=numbers.shape) * numbers.std(axis=0) * 0.05
    )


def encode_one_hot(points):
    """Return a compact matrix whose Euclidean distances equal those of `points`."""
    blocks = [points.numbers]
    for column in points.codes.T:
        categories = np.arange(column.max() + 1)
        blocks.append(
            column[:, None] if len(categories) <= 2 else (column[:, None] == categories) * 0.5**0.5
        )
    return np.ascontiguousarray(np.hstack(blocks))


def make_peers(matrix):
    """Return each peer's index builder. A builder returns a function from rows to distances."""
    float32_matrix = matrix.astype(np.float32)

    def build_faiss_index():
        index = faiss.IndexFlatL2(float32_matrix.shape[1])
        index.add(float32_matrix)
        return lambda rows: index.search(float32_matrix[rows], K + 1)[0]

    def build_scipy_index():
        tree = cKDTree(matrix)
        return lambda rows: tree.query(matrix[rows], K + 1, workers=get_thread_count())[0]

    def build_sklearn_index(algorithm):
        model = NearestNeighbors(
            n_neighbors=K + 1, algorithm=algorithm, n_jobs=get_thread_count()
        ).fit(matrix)
        return lambda rows: model.kneighbors(matrix[rows])[0]

    return {
        "faiss flat": build_faiss_index,
        "scikit-learn brute": lambda: build_sklearn_index("brute"),
        "SciPy cKDTree": build_scipy_index,
        "scikit-learn kd_tree": lambda: build_sklearn_index("kd_tree"),
        "scikit-learn ball_tree": lambda: build_sklearn_index("ball_tree"),
    }


def time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_best_time(function):
    """Return the minimum time of three runs, or of fewer if they are slow."""
    time.sleep(0.2)  # let the previous library's threads stop spinning
    times = []
    while len(times) < 3 and sum(times) < 3:
        times.append(time_call(function)[0])
    return min(times)


def compare_with_peers(points):
    """Return pulcro's time, and the name and time of the fastest peer."""
    distances = find_neighbors(points, K)[1]
    with configure_threads(get_thread_count()):  # as in a real run, with single-threaded BLAS
        pulcro_seconds = measure_best_time(lambda: find_neighbors(points, K))
    peer_builders = make_peers(encode_one_hot(points))
    permutation = np.random.default_rng(0).permutation(len(points))
    estimated_seconds = {}
    for name, build in peer_builders.items():
        is_tree = "tree" in name.lower()
        trial_rows = np.sort(permutation[: TREE_TRIAL_QUERIES if is_tree else SCAN_TRIAL_QUERIES])
        build_seconds, search = time_call(build)
        search_seconds, peer_distances = time_call(partial(search, trial_rows))
        estimated_seconds[name] = build_seconds + search_seconds * len(points) / len(trial_rows)
        if is_tree:  # trees subtract in float64, while brute force loses precision
            np.testing.assert_allclose(distances[trial_rows], peer_distances[:, 1:], rtol=1e-12)
    times = {}
    for name in sorted(estimated_seconds, key=estimated_seconds.get):
        if estimated_seconds[name] < SKIP_RATIO * min(times.values(), default=np.inf):
            times[name] = measure_best_time(lambda name=name: peer_builders[name]()(slice(None)))
    fastest_peer = min(times, key=times.get)
    return pulcro_seconds, fastest_peer, times[fastest_peer]


def print_comparison(title, tables):
    print(f"\n### {title}\n")
    print("| Table | Rows | Numbers + categories | pulcro, s | Fastest peer | Peer, s | Speedup |")
    print("|---|--:|--:|--:|---|--:|--:|")
    ratios = []
    for name, points in tables.items():
        pulcro_seconds, peer, peer_seconds = compare_with_peers(points)
        ratios.append(peer_seconds / pulcro_seconds)
        shape = f"{len(points):,} | {points.numbers.shape[1]} + {points.codes.shape[1]}"
        print(
            f"| {name} | {shape} | {pulcro_seconds:.3f} | {peer} | {peer_seconds:.3f} | "
            f"{ratios[-1]:.1f} |",
            flush=True,
        )
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}, lowest {min(ratios):.1f}.")


def benchmark_long_table(row_count):
    readings = synthetic_data.make_activity_table(row_count).drop(
        "time", "heart_rate", synthetic_data.TARGET
    )
    numbers = readings.fill_null(strategy="mean").to_numpy(order="c")
    numbers = (numbers - numbers.min(axis=0)) / np.ptp(numbers, axis=0)
    with configure_threads(get_thread_count()), collect_notices() as notices:
        seconds, (indices, _) = time_call(lambda: find_neighbors(make_numeric_points(numbers), K))
    sample = np.random.default_rng(2).choice(row_count, 2000, replace=False)
    reference = NearestNeighbors(n_neighbors=K + 1, algorithm="brute").fit(numbers)
    expected = reference.kneighbors(numbers[sample], return_distance=False)[:, 1:]
    recall = (expected[:, :, None] == indices[sample, None]).any(axis=2).mean()
    print(f"{K} nearest of {row_count:,} rows by {numbers.shape[1]}: {seconds:.0f} s.", *notices)
    print(f"Recall against scikit-learn, on {len(sample):,} other rows: {recall:.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory that holds manifest.csv")
    parser.add_argument("--jobs", type=int, help="threads for every library (default: all cores)")
    parser.add_argument("--long", type=int, metavar="ROWS", help="time one long table instead")
    options = parser.parse_args()
    if options.long:
        with limit_threads(options.jobs):
            benchmark_long_table(options.long)
        return
    with (options.data / "manifest.csv").open(encoding="utf-8", newline="") as manifest:
        entries = [entry for entry in csv.DictReader(manifest) if int(entry["rows"]) >= 10_000]
    tables = {entry["name"]: read_points(options.data, entry) for entry in entries}
    large_tables = {name: points for name, points in tables.items() if len(points) >= 20_000}
    small_tables = {name: points for name, points in tables.items() if name not in large_tables}
    source = max(small_tables, key=lambda name: len(small_tables[name]))
    synthetic_tables = {
        f"{source}, resampled": resample_points(small_tables[source], 300_000, 12),
        "independent Gaussians": make_numeric_points(
            np.random.default_rng(0).normal(size=(20_000, 50))
        ),
        "wide Gaussians": make_numeric_points(np.random.default_rng(0).normal(size=(10_000, 500))),
        "very wide Gaussians": make_numeric_points(
            np.random.default_rng(0).normal(size=(5_000, 2_000))
        ),
    }
    with limit_threads(options.jobs), threadpool_limits(get_thread_count()):
        faiss.omp_set_num_threads(get_thread_count())
        print(f"Exact {K} nearest neighbors of every row. Threads: {get_thread_count()}.")
        # An OpenBLAS older than the processor uses slow kernels, which would favor pulcro.
        for pool in threadpool_info():
            if "architecture" in pool:
                print(f"- BLAS of {Path(pool['filepath']).parent.name}: {pool['architecture']}")
        print_comparison("Real tables of 20,000 rows and more", large_tables)
        print_comparison("Smaller real tables, not used for tuning", small_tables)
        print_comparison("Synthetic tables", synthetic_tables)


if __name__ == "__main__":
    main()
