"""Synthetic tables and helpers that the tests share."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

import pulcro
from pulcro.cli.commands import app
from pulcro.cli.options import expand_multi_value_options
from pulcro.core.columns import Role, Task
from pulcro.tables.frames import from_frame
from pulcro.tables.type_inference import infer_types

TESTS_DIRECTORY = Path(__file__).parent

# Parameters for the methods that have no defaults, on a frame from `make_mixed_frame`.
REQUIRED_PARAMETERS = {
    "transform.convert": {"columns": ["depth"], "unit": "cm", "to": "inch"},
    "transform.aggregate": {"columns": ["depth", "shoots"]},
    "transform.generalize": {"columns": ["depth"], "bands": [4.5, 5.5]},
}


def make_mixed_frame(row_count=240, seed=0, missing_fraction=0.0, regression=False):
    """Return numeric, count and categorical features that predict `y`, which is 25% "high"."""
    rng = np.random.default_rng(seed)
    width, depth = rng.normal(50, 10, row_count).round(2), rng.normal(5, 1, row_count).round(3)
    soil = rng.choice(["clay", "loam", "sand"], row_count)
    signal = (width - 50) / 10 + (depth - 5) + (soil == "clay") + rng.normal(0, 0.7, row_count)
    frame = pl.DataFrame(
        {
            "width": width,
            "height": (2 * width + rng.normal(0, 8, row_count)).round(1),
            "depth": depth,
            "shoots": rng.poisson(6, row_count),
            "soil": soil,
            "side": rng.choice(["north", "south"], row_count),
        }
    )
    frame = pl.DataFrame(
        column.set(pl.Series(rng.random(row_count) < missing_fraction), None) for column in frame
    )
    y = (100 + 10 * signal).round(2) if regression else np.where(signal > 1.4, "high", "low")
    return frame.with_columns(y=y)


def to_table(frame, target=None, task=Task.CLASSIFICATION):
    table = infer_types(from_frame(frame))
    return replace(table.with_column(target, role=Role.TARGET), task=task) if target else table


def run_plan(frame, *steps, target=None, **options):
    """Run exactly `steps`, fitted on all rows unless `options` set a holdout."""
    return pulcro.clean(frame, target, plan=steps, **{"holdout": 0} | options)


def run_cli(*arguments):
    """Run the CLI in this process, and return its exit status and output."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            app(expand_multi_value_options(list(map(str, arguments))), prog_name="pulcro")
        except SystemExit as exit_error:
            status = exit_error.code
    return SimpleNamespace(status=status, out=stdout.getvalue(), err=stderr.getvalue())


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
