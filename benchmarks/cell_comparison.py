"""Comparison of cleaned.csv with its source and a ground truth, independent of the change log."""

import tempfile
import warnings
from pathlib import Path

import polars as pl

import pulcro

SPLIT_TITLES = ("Tuning half", "Other half")
MISSING_MARKERS = ["", "?", "na", "n/a", "nan", "null", "none", "empty", "missing", "unknown", "-"]
DATE_FORMATS = [
    "%m/%d/%y",
    "%m/%d/%Y",
    "%m/%d/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%d",
]
LIKELY_SCORE = 0.5


def read_cells(path):
    return pl.read_csv(path, infer_schema=False, glob=False, encoding="utf8-lossy")


def run_clean(path, decisions=None):
    """Clean the CSV file at `path`. Return its cells, those of cleaned.csv, and the findings."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        result = pulcro.clean(path, decisions=decisions, jobs=1)
        result.save(directory)
        return read_cells(path), read_cells(Path(directory, "cleaned.csv")), result.findings


def parse_numbers(cells):
    return cells.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)


def parse_timestamps(cells):
    parsed = (
        cells.str.to_datetime(date_format, strict=False, time_unit="us")
        for date_format in DATE_FORMATS
    )
    return pl.select(pl.coalesce(*parsed)).to_series()


def are_equivalent(first, second):
    """Return a mask of the cells that are equal as strings, numbers or timestamps."""
    numbers = [parse_numbers(cells) for cells in (first, second)]
    is_same = first.fill_null("") == second.fill_null("")
    is_same |= ((numbers[0] - numbers[1]).abs() <= 1e-12 * numbers[1].abs()).fill_null(False)
    if is_same.all():
        return is_same
    return is_same | (parse_timestamps(first) == parse_timestamps(second)).fill_null(False)


def list_changes(source, cleaned):
    """Return one record for each changed cell. Columns are matched by position."""
    if source.shape != cleaned.shape:
        raise ValueError(f"the shape went from {source.shape} to {cleaned.shape}")
    return pl.concat(
        pl.DataFrame({"before": before, "after": after})
        .with_row_index("row")
        .with_columns(column=pl.lit(after.name), position=position)
        .filter(~are_equivalent(before, after))
        for position, (before, after) in enumerate(zip(source, cleaned, strict=True))
    )


def is_marker(cells):
    return cells.fill_null("").str.strip_chars().str.to_lowercase().is_in(MISSING_MARKERS)


def is_correct(values, expected):
    """Return a mask of `values` that equal `expected`, normalizing markers, numbers and dates."""
    digits = expected.str.extract(r"^\s*[$]?\s*(-?[\d,]*\.?\d+)\s*[%A-Za-z .]*$")
    is_same_number = parse_numbers(digits.str.replace_all(",", "")) == parse_numbers(values)
    is_same = are_equivalent(values, expected) | is_same_number.fill_null(False)
    return is_same | (values.is_null() & is_marker(expected))


def assign_halves(paths, half):
    """Return (half, path) pairs in name order, restricted to `half` unless it is None."""
    assignments = [(index % 2, path) for index, path in enumerate(sorted(paths))]
    return [pair for pair in assignments if half in (None, pair[0])]
