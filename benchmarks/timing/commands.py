"""The parts that time whole processes, with kernels and bytecode already compiled."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from timing import baselines, inputs
from timing.measurement import (
    MIN_ROW_COUNT,
    Comparison,
    Measurement,
    call_in_subprocess,
    make_previous_environment,
    measure_process,
    print_header,
    print_row,
    run_pulcro,
    run_python,
    scale_row_count,
)

LABEL_CHECK = "the label check"
SMALL_TABLE_LIMITS = {"diagnose": 0.3, "clean": 1}
MAX_FLAT_MEMORY_RATIO = 1.25  # for four times the rows


def run_command(options, *arguments, repeat_count=1, env=None) -> Measurement:
    """Time a command of pulcro, and delete its output."""
    measurements = []
    for _ in range(repeat_count):
        directory = options.temp_directory / "output"
        measurements.append(run_pulcro(*arguments, "--out", directory, env=env))
        shutil.rmtree(directory)
    return min(measurements)


def run_clean(options, table, *arguments, repeat_count=1, env=None) -> Measurement:
    """Time `clean` on `table`, after a run on a small table that compiles what it needs."""
    small_table = inputs.generate_csv(options, "business", MIN_ROW_COUNT, 20)
    arguments = "--target", "y", *arguments
    run_command(options, "clean", small_table, *arguments, env=env)
    return run_command(options, "clean", table, *arguments, repeat_count=repeat_count, env=env)


def run_label_check(table, target, repeat_count=1) -> Measurement:
    return measure_process(
        "-c", baselines.CLEANLAB_SCRIPT, table, target, repeat_count=repeat_count
    )


def compare_small_tables(options):
    """`diagnose` and default `clean` on public tables of 2,000 to 5,000 rows."""
    tables = call_in_subprocess(inputs.sample_public_tables, options.data, options.temp_directory)
    table_count = min(options.tables, len(tables))
    print_header("Table", "Half", "The label check", "`diagnose`", "Ratio", "`clean`", "Ratio")
    ratios = {}
    for index in range(table_count):
        title, half, path, target = tables[index * len(tables) // table_count]
        repeat_count = 1 if index else 2  # the first run compiles
        peer_measurement, cells = run_label_check(path, target, repeat_count), []
        for command in SMALL_TABLE_LIMITS:
            measurement = run_command(
                options, command, path, "--target", target, repeat_count=repeat_count
            )
            ratio = measurement.seconds / peer_measurement.seconds
            ratios.setdefault((command, half), []).append(ratio)
            cells += [measurement, f"{ratio:.2f}"]
        print_row(title, half, peer_measurement, *cells)
    for (command, half), values in sorted(ratios.items()):
        yield Comparison(
            f"`{command}`, geometric mean of {len(values)} {half} tables",
            geometric_mean(values),
            SMALL_TABLE_LIMITS[command],
            f"times {LABEL_CHECK}",
        )


def compare_million_rows(options):
    """Default `clean` on 1 million by 30."""
    row_count = scale_row_count(1_000_000, options)
    table = inputs.generate_csv(options, "business", row_count, 30)
    operation, measurement = f"Default `clean`, {row_count:,} by 30", run_clean(options, table)
    run_label_check(inputs.generate_csv(options, "business", MIN_ROW_COUNT, 20), "y")
    peer_measurement = run_label_check(table, "y")
    yield Comparison.from_times(operation, 0.4, LABEL_CHECK, measurement, peer_measurement)
    yield Comparison(operation, measurement.peak_gib, 2, "GiB", measurement, peer_measurement)


def compare_paper_pipeline(options):
    """`clean --plan` with the median, LOF, duplicates and SMOTE, on 300,000 by 12."""
    row_count, directory = scale_row_count(300_000, options), options.temp_directory
    tables = [
        call_in_subprocess(
            inputs.write_resampled_table, options.data, directory / f"calls{count}.csv", count, 12
        )
        for count in (MIN_ROW_COUNT, row_count)
    ]
    plan = inputs.write_plan(directory / "paper.toml", *inputs.PAPER_STEPS)
    _, peer_measurement = (
        measure_process("-c", baselines.PAPER_PIPELINE_SCRIPT, table, directory / "peer.csv")
        for table in tables
    )
    measurement = run_clean(options, tables[1], "--holdout", 0, "--plan", plan, repeat_count=2)
    peer_name = "pandas, scikit-learn and imbalanced-learn"
    yield Comparison.from_times(
        f"`clean --plan`, {row_count:,} by 12", 1 / 15, peer_name, measurement, peer_measurement
    )


def compare_rules_mode(options):
    """`--mode rules` on 2.9 million by 54, against 0.2.0."""
    environment, row_count = make_previous_environment(options), scale_row_count(2_900_000, options)
    table = inputs.generate_csv(options, "activity", row_count)
    measurements = [
        run_clean(options, table, "--mode", "rules", env=env) for env in (None, environment)
    ]
    operation = f"`--mode rules`, {row_count:,} by 54"
    yield Comparison.from_times(operation, 1 / 2, "0.2.0", *measurements)
    yield Comparison(operation, measurements[0].peak_gib, 4, "GiB", *measurements)


def compare_extreme_shapes(options):
    """Default `clean` on 2,000 columns, on 100 classes and on about 430 classes, against 0.2.0."""
    environment = make_previous_environment(options)
    column_count, class_count = (max(round(count * options.scale), 10) for count in (2000, 600))
    shapes = {
        f"{column_count:,} columns": ("wide", 1000, column_count),
        "100 classes": ("many_class", scale_row_count(10_000, options), 100),
        # Some of the classes do not occur.
        f"up to {class_count} classes": ("many_class", 1000, class_count),
    }
    for shape, arguments in shapes.items():
        table = inputs.generate_csv(options, *arguments)
        measurements = (
            run_clean(options, table, "--task", "classification", env=env)
            for env in (None, environment)
        )
        operation = f"Default `clean`, {shape} in {arguments[1]:,} rows"
        yield Comparison.from_times(operation, 1 / 3, "0.2.0", *measurements)


def compare_batches(options):
    """`apply` and `validate`, against reading and writing the file with Polars."""
    directory = options.temp_directory
    recipe = call_in_subprocess(inputs.write_soil_recipe, directory / "soil.pulcro")
    row_counts = [scale_row_count(count, options) for count in (100_000, 1_000_000, 4_000_000)]
    batches = [(count, inputs.generate_csv(options, "soil", count)) for count in row_counts]
    parquet_path = call_in_subprocess(inputs.convert_to_parquet, batches[-1][1], directory)
    copy_scripts = {".csv": baselines.COPY_CSV_SCRIPT, ".parquet": baselines.COPY_PARQUET_SCRIPT}
    peak_gibs = {"apply": [], "validate": []}
    for row_count, path in [*batches, (row_counts[-1], parquet_path)]:
        peer_measurement = measure_process(
            "-c", copy_scripts[path.suffix], path, directory / "copy", repeat_count=2
        )
        for command, output_name in ("apply", f"applied{path.suffix}"), ("validate", "validated"):
            measurement = run_pulcro(
                command, recipe, path, "--out", directory / output_name, repeat_count=2
            )
            peak_gibs[command].append(measurement.peak_gib)
            operation = f"`{command}`, {row_count:,} by 13, {path.suffix[1:]}"
            yield Comparison.from_times(operation, 2, "Polars", measurement, peer_measurement)
    for command, (_, medium_gib, large_gib, _) in peak_gibs.items():
        yield Comparison(
            f"`{command}`, {row_counts[2]:,} against {row_counts[1]:,} rows",
            large_gib / medium_gib,
            MAX_FLAT_MEMORY_RATIO,
            "times the memory",
        )


def measure_startup(options):
    """`--help`, and compilation on the first run with a read-only package."""
    help_measurement = run_pulcro("--help", repeat_count=5)
    yield Comparison("`--help`", help_measurement.seconds, 0.3, "s", help_measurement)

    # A regular file at each `__pycache__` path prevents caching there, even for root.
    package_copy = options.temp_directory / "package" / "pulcro"
    cache_directory = options.temp_directory / "home"
    package_directory = Path(find_spec("pulcro").origin).parent
    shutil.copytree(package_directory, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    run_python("-m", "compileall", package_copy)
    for directory in {path.parent for path in package_copy.rglob("*.py")}:
        (directory / "__pycache__").touch()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")
    }
    environment |= {"PYTHONPATH": str(package_copy.parent), "XDG_CACHE_HOME": str(cache_directory)}
    table = inputs.generate_csv(options, "business", 2000, 20)
    clean_arguments = "clean", table, "--target", "y", "--out", options.temp_directory / "first"
    cpu_seconds = []
    for expects_compilation in True, False:
        _, usage, output = run_python("-m", "pulcro", *clean_arguments, env=environment)
        assert ("Compiling" in output) == expects_compilation, output
        cpu_seconds.append(usage.ru_utime + usage.ru_stime)
    yield Comparison(
        "Compilation on the first run", cpu_seconds[0] - cpu_seconds[1], 15, "s of CPU time"
    )


def measure_app_pages(options):
    """The app's pages, with a table of 500,000 rows loaded."""
    row_count = max(scale_row_count(500_000, options), 5000)  # for a finding of each kind
    command = [sys.executable, Path(__file__).parents[1] / "app.py", "--rows", str(row_count)]
    # A nonzero exit status only means a missed target, so it is not checked.
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    print(f"```text\n{output}```")
    max_seconds, limit = re.search(r"took (\S+) s.\nThe limit is (\S+) s", output).groups()
    yield Comparison(
        f"The app's slowest request, {row_count:,} rows", float(max_seconds), float(limit), "s"
    )
