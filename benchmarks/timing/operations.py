"""Every operation through the library, the command, the app and Dask, from files to files.

The library and the app are timed after their imports, and a command as a whole process. Dask is the
command with `--engine dask`, and includes starting its local cluster.
"""

import tempfile
import traceback
import warnings
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

lazy import pandas as pd

from timing import inputs
from timing.measurement import (
    call_in_subprocess,
    compare_tenfold,
    measure_call,
    print_header,
    print_row,
    run_pulcro,
)
lazy import pulcro
lazy from timing.app_client import start_app

LOCAL_INTERFACES = "library", "command", "app"
ALL_INTERFACES = *LOCAL_INTERFACES, "dask"
TARGET = {"target": "y"}
RULES = TARGET | {"mode": "rules"}


class Operation(NamedTuple):
    """Paths are given by their field in `InputFiles`."""

    command: str
    data: str = "table"
    options: dict[str, str] = TARGET
    file_options: tuple[str, ...] = ()
    interfaces: tuple[str, ...] = ALL_INTERFACES

    def list_paths(self, files):
        paths = getattr(files, self.data)
        return list(paths) if isinstance(paths, tuple) else [paths]

    def get_keywords(self, files):
        return self.options | {name: getattr(files, name) for name in self.file_options}


OPERATIONS = {
    "diagnose": Operation("diagnose"),
    "clean": Operation("clean"),
    "rules": Operation("clean", options=RULES),
    "cases": Operation("clean", options=TARGET | {"mode": "cases"}),
    "plan": Operation("clean", file_options=("plan",)),
    "knowledge": Operation("clean", "halves", RULES, ("knowledge",)),
    "join": Operation(
        "clean",
        "entities_and_details",
        RULES | {"join": "id"},
        interfaces=LOCAL_INTERFACES,
    ),
    "decisions": Operation("clean", "table", RULES, ("decisions",), LOCAL_INTERFACES),
    "clustering": Operation("clean", options={"task": "clustering"}),
    "association": Operation("clean", options={"task": "association"}),
    "apply": Operation("apply", options={}),
    # The app validates in the request that applies.
    "validate": Operation("validate", options={}, interfaces=("library", "command", "dask")),
    "TableCleaner": Operation("fit_transform", options={}, interfaces=("library",)),
}
NAMES = list(OPERATIONS)


def call_library(operation: Operation, files, directory):
    paths, keywords = operation.list_paths(files), operation.get_keywords(files)
    match operation.command:
        case "apply":
            pulcro.load(files.recipe).apply_to_file(paths, directory / "applied.csv")
        case "validate":
            pulcro.load(files.recipe).validate(paths).save(directory)
        case "fit_transform":
            frame = pd.read_csv(files.table)
            pulcro.TableCleaner().fit_transform(frame.drop(columns="y"), frame["y"])
        case name:
            getattr(pulcro, name)(paths, **keywords).save(directory)


def measure_command(operation: Operation, files, directory, engine):
    arguments = operation.list_paths(files)
    if operation.command in ("apply", "validate"):
        arguments.insert(0, files.recipe)
    if operation.command == "apply":
        directory /= "applied.csv" if engine == "local" else "applied.parquet"
    for name, value in operation.get_keywords(files).items():
        arguments += [f"--{name}", value]
    return run_pulcro(operation.command, *arguments, "--engine", engine, "--out", directory)


def submit_forms(client, operation: Operation, files):
    paths, keywords = operation.list_paths(files), operation.get_keywords(files)
    if operation.command == "apply":
        client.upload_files([files.recipe, *paths])
        return
    client.upload_files(paths)
    loaded_files = {name: keywords.pop(name) for name in ("plan", "decisions") if name in keywords}
    client.post_action("configure", then="profile", **keywords)
    for name, path in loaded_files.items():
        client.post_action(f"load-{name}", **{name: path})
    if operation.command == "clean":
        client.post_action("finish")
        client.download_file("pulcro-output.zip")


@contextmanager
def open_library():
    warnings.simplefilter("ignore", pulcro.PulcroWarning)
    yield lambda *arguments: measure_call(partial(call_library, *arguments))


@contextmanager
def open_command(engine):
    yield partial(measure_command, engine=engine)


@contextmanager
def open_app():
    with start_app() as (client, pid):

        def measure_operation(operation, files, _):
            try:
                return measure_call(partial(submit_forms, client, operation, files), pid)
            finally:
                client.delete_project()  # frees its memory

        yield measure_operation


# Each yields a function from an operation, its files and an output directory to a `Measurement`.
INTERFACES = {
    "library": open_library,
    "command": partial(open_command, "local"),
    "app": open_app,
    "dask": partial(open_command, "dask"),
}


def measure_interface(interface, names, file_sets):
    """Print and return the measurements of the operations `names`, or None for one that fails."""
    measurements = {}
    with INTERFACES[interface]() as measure_operation:

        def measure_files(name, files):
            with tempfile.TemporaryDirectory() as directory:
                return measure_operation(OPERATIONS[name], files, Path(directory))

        for name in (name for name in names if interface in OPERATIONS[name].interfaces):
            try:
                if interface in ("library", "app"):  # imports what the operation needs
                    measure_files(name, file_sets[0])
                measurements[name] = [measure_files(name, files) for files in file_sets]
            except Exception, SystemExit:  # continue with the remaining operations
                traceback.print_exc()
                measurements[name] = None
            print_row(name, interface, *measurements[name] or ["failed"] * len(file_sets))
    return measurements


def compare_operations(options):
    """Every operation through every interface, on samples of a public table."""
    file_sets = [
        call_in_subprocess(
            inputs.write_operation_files,
            options.data,
            options.table,
            options.temp_directory / f"rows{row_count}",
            row_count,
        )
        for row_count in options.rows
    ]
    print_header("Operation", "Interface", *(f"{row_count:,} rows" for row_count in options.rows))
    failures = []
    for interface in options.interfaces:
        results = call_in_subprocess(measure_interface, interface, options.operations, file_sets)
        for name, measurements in results.items():
            failures += [] if measurements else [f"{name} ({interface})"]
            sizes = zip(options.rows, measurements or (), strict=False)
            for (small_count, smaller), (large_count, larger) in pairwise(sizes):
                if large_count == 10 * small_count == options.rows[-1]:
                    operation = f"{name}, {interface}, {large_count:,} rows"
                    yield from compare_tenfold(operation, smaller, larger)
    if failures:
        raise RuntimeError(f"These operations failed: {', '.join(failures)}.")
