"""The parts that time calls of the library, each in a new process and after its imports."""

import csv
import signal
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from timeit import timeit

lazy import methods
lazy import neighbors
lazy import numpy as np
lazy import synthetic_data
lazy from feature_construction import make_encoding_plan
lazy from skrub import TableVectorizer

from timing import baselines, inputs
from timing.measurement import (
    MIN_ROW_COUNT,
    Comparison,
    call_in_subprocess,
    compare_tenfold,
    make_previous_environment,
    measure_call,
    print_header,
    print_row,
    run_python,
    scale_row_count,
)
lazy import pulcro
lazy from pulcro.runtime.progress import observe_progress

MIN_NEIGHBOR_ROWS = 10_000
MIN_METHOD_SECONDS = 0.05
# The row count of the larger input of each generator, and its other arguments.
TENFOLD_ROW_TABLES = {
    "business": (200_000, 20),
    "wide": (1000, 500),
    "high_cardinality": (100_000,),
    "many_class": (10_000,),
    "duplicated": (10_000,),
    "half_missing": (10_000,),
    "categorical": (10_000,),
}


def _measure_encoders(row_count):
    warnings.simplefilter("ignore")
    X = synthetic_data.make_listing_table(row_count).to_pandas()
    y = X.pop("y")
    plan, measurements = make_encoding_plan(), []
    for encoder in pulcro.TableCleaner(plan=plan), pulcro.TableCleaner(), TableVectorizer():
        encoder.fit_transform(X[:MIN_ROW_COUNT], y[:MIN_ROW_COUNT])
        measurements.append(measure_call(partial(encoder.fit_transform, X, y)))
    return measurements


def compare_encoding(options):
    """Encoding 100,000 rows of dates and text, against skrub's `TableVectorizer`."""
    row_count = scale_row_count(100_000, options)
    *measurements, peer_measurement = call_in_subprocess(_measure_encoders, row_count)
    for title, measurement in zip(("every encoder", "its defaults"), measurements, strict=True):
        operation = f"`TableCleaner` with {title}, {row_count:,} rows"
        yield Comparison.from_times(operation, 1 / 3, "skrub", measurement, peer_measurement)


def _measure_neighbor_search(data_directory, entry, points_path):
    points = neighbors.read_points(data_directory, entry)
    np.savez(points_path, points.numbers, points.codes)
    return neighbors.compare_with_peers(points)


def compare_neighbor_search(options):
    """The exact 10 nearest neighbors of each row of public tables, against 0.2.0 and libraries."""
    environment, path = make_previous_environment(options), options.temp_directory / "points.npz"
    with (options.data / "manifest.csv").open(encoding="utf-8") as file:
        entries = [row for row in csv.DictReader(file) if int(row["rows"]) >= MIN_NEIGHBOR_ROWS]
    print_header("Table", "pulcro, s", "0.2.0, s", "Fastest library", "Its time, s", "Speedup")
    ratios, speedups = [], []
    for entry in entries[: options.tables]:
        seconds, peer_name, peer_seconds = call_in_subprocess(
            _measure_neighbor_search, options.data, entry, path
        )
        output = run_python("-c", baselines.PREVIOUS_NEIGHBOR_SCRIPT, path, env=environment)[2]
        previous_seconds = float(output.split()[-1])
        ratios.append(seconds / previous_seconds)
        speedups.append(peer_seconds / seconds)
        times = f"{seconds:.3f}", f"{previous_seconds:.3f}", peer_name, f"{peer_seconds:.3f}"
        print_row(entry["name"], *times, f"{speedups[-1]:.1f}")
    yield Comparison(
        f"Exact neighbors, geometric mean of {len(ratios)} tables",
        geometric_mean(ratios),
        1,
        "times 0.2.0",
        f"{geometric_mean(speedups):.1f} times as fast as the fastest library",
    )


def _compare_methods(key, options):
    warnings.simplefilter("ignore")
    comparisons = []
    for case in methods.list_cases([key]):
        row_count = scale_row_count(case.row_counts[1], options)
        seconds, peer_name, peer_seconds = methods.measure_with_peers(
            case, row_count, 0, time.perf_counter
        )
        if seconds > MIN_METHOD_SECONDS * options.scale:
            operation, limit = (
                f"`{case.key}`, {row_count:,} rows",
                1 / methods.get_min_speedup(case),
            )
            times = f"{seconds:.3g} s", f"{peer_seconds:.3g} s"
            comparisons.append(
                Comparison(operation, seconds / peer_seconds, limit, f"times {peer_name}", *times)
            )
    return comparisons


def compare_methods(options):
    """Each method that takes over 50 ms, against its fastest Python peer."""
    families = sorted(path.stem for path in Path(__file__).parents[1].glob("peers/*.py"))
    missing_names = []
    for key in options.methods or families:
        try:
            yield from call_in_subprocess(_compare_methods, key, options)
        except ModuleNotFoundError as error:  # continue with the remaining families
            missing_names.append(f"{key} ({error})")
    if missing_names:
        raise RuntimeError(f"A peer is not installed for {', '.join(missing_names)}.")


def _measure_cleaning(small_table, paths, keywords):
    warnings.simplefilter("ignore", pulcro.PulcroWarning)

    def measure_path(path, **keywords):
        with tempfile.TemporaryDirectory() as directory:
            return measure_call(lambda: pulcro.clean(path, "y", **keywords).save(directory))

    measure_path(small_table, resources="low")  # imports and compiles
    return [measure_path(path, task="classification", **keywords) for path in paths]


def compare_tenfold_inputs(options):
    """Default `clean` on ten times the rows, columns, files or sheets."""
    small_table = inputs.generate_csv(options, "business", MIN_ROW_COUNT, 20)

    def compare_paths(title, paths, **keywords):
        measurements = call_in_subprocess(_measure_cleaning, small_table, paths, keywords)
        return compare_tenfold(f"`clean`, {title}", *measurements)

    def list_sizes(size, min_size):
        smaller = max(round(size * options.scale) // 10, min_size)
        return smaller, 10 * smaller

    for name, (row_count, *arguments) in TENFOLD_ROW_TABLES.items():
        row_counts = list_sizes(row_count, min(row_count // 10, MIN_ROW_COUNT))
        paths = [inputs.generate_csv(options, name, count, *arguments) for count in row_counts]
        yield from compare_paths(f"{row_counts[1]:,} rows of the {name} table", paths)
    column_counts = list_sizes(2000, 3)
    paths = [inputs.generate_csv(options, "wide", 1000, count) for count in column_counts]
    yield from compare_paths(f"{column_counts[1]:,} columns", paths)
    part_counts = list_sizes(200, 2)
    directories, workbooks = zip(
        *(
            call_in_subprocess(inputs.write_parts, options.temp_directory / f"parts{n}", n, 50)
            for n in part_counts
        ),
        strict=True,
    )
    # The search would hide the time of reading and merging.
    yield from compare_paths(f"{part_counts[1]} files, rules mode", directories, mode="rules")
    yield from compare_paths(
        f"{part_counts[1]} sheets, rules mode", workbooks, mode="rules", sheet="all"
    )


def _measure_signal_delay(path):
    """Return the longest time in which `clean` ran no signal handler, and its work then."""
    messages, delays, last_time = ["Starting"], [], time.perf_counter()

    def record_delay(*_):
        nonlocal last_time
        delays.append((time.perf_counter() - last_time, messages[-1]))
        last_time = time.perf_counter()

    signal.signal(signal.SIGALRM, record_delay)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    with tempfile.TemporaryDirectory() as directory, observe_progress(messages.append):
        pulcro.clean(path, "y").save(directory)
    signal.setitimer(signal.ITIMER_REAL, 0)
    seconds, message = max(delays)
    return seconds, str(message)


def measure_interrupt_delay(options):
    """How long Ctrl-C can go unnoticed in default `clean` on 1 million by 30."""
    path = inputs.generate_csv(options, "business", scale_row_count(1_000_000, options), 30)
    seconds, message = call_in_subprocess(_measure_signal_delay, path)
    # Of the two seconds that are allowed, the command waits one for its threads.
    yield Comparison(f"Longest delay of a signal handler, at: {message}", seconds, 1, "s")


def _measure_row_latency(column_count):
    recipe = inputs.fit_soil_recipe(column_count, inputs.SIMPLE_PLAN)
    frame = synthetic_data.make_soil_table(200, column_count).drop("y")
    pandas_frame = frame.to_pandas()
    rows_by_format = {
        "Polars": list(frame.iter_slices(1)),
        "pandas": [pandas_frame[row : row + 1] for row in range(len(frame))],
        "a dict": frame.to_dicts(),
    }
    return {
        name: 1000 * median(timeit(partial(recipe.apply, row), number=1) for row in rows)
        for name, rows in rows_by_format.items()
    }


def measure_row_latency(options):
    """The median time of one row through a recipe with simple imputation."""
    for column_count in 12, 30:
        for name, milliseconds in call_in_subprocess(_measure_row_latency, column_count).items():
            yield Comparison(f"One row of {column_count} columns, {name}", milliseconds, 2, "ms")
