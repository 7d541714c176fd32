import csv
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulcro.core.columns import ColumnKind, Role, Task
from pulcro.core.table import Table
from pulcro.diagnosis.column_names import is_id_name
from pulcro.diagnosis.identifiers import find_identifiers
from pulcro.runtime.notices import collect_notices
from pulcro.tables.reading import read_files
from pulcro.tables.type_inference import infer_types

SEED = 0
CASES_DIRECTORY = Path(__file__).parents[1] / "cases"


def make_rng():
    return np.random.default_rng(SEED)


def make_table(columns, task=None):
    """Build a table with NaN as missing, and with the target "y" if `task` is given."""
    values = {name: pl.Series(cells) for name, cells in columns.items()}
    values = {name: v.fill_nan(None) if v.dtype.is_float() else v for name, v in values.items()}
    row_count = len(next(iter(values.values())))
    table = Table(np.arange(row_count), row_count, {}, {}).with_values(values)
    return replace(table.with_column("y", role=Role.TARGET), task=task) if task else table


@cache
def load_table(path, target, task=Task.CLASSIFICATION):
    with collect_notices():
        return replace(
            infer_types(read_files([path])[0]).with_column(target, role=Role.TARGET), task=task
        )


def load_public_table(shared_directory, name):
    """Return a public table and its manifest record."""
    lines = (shared_directory / "data" / "manifest.csv").read_text(encoding="utf-8").splitlines()
    record = next(record for record in csv.DictReader(lines) if record["name"] == name)
    return load_table(
        shared_directory / "data" / record["file"], record["target"], Task(record["task"])
    ), record


def make_dates(offsets):
    return [date(2015, 1, 1) + timedelta(int(offset)) for offset in offsets]


def make_word(rng):
    return "".join(rng.choice(list(ascii_lowercase), rng.integers(4, 9)))


@st.composite
def draw_edge_case_table(draw):
    """Draw a small table of nulls, constants and extreme values, with names that trigger checks."""
    row_count = draw(st.sampled_from([0, 1, 2, 3, 12, 40]))
    dtype_strategies = [
        (pl.Float64, st.sampled_from([0.0, 1.0, 1e300, -1.7e308, 1.7e308, 5e-324])),
        (pl.Float64, st.floats(allow_nan=False, allow_infinity=False)),
        (pl.Int64, st.integers(-(2**63), 2**63 - 1)),
        (pl.Int64, st.integers(0, 20)),
        (pl.String, st.text(max_size=4)),
        (pl.Date, st.dates()),
        (pl.Datetime, st.datetimes()),
    ]

    def draw_column(dtype, cells):
        cells = draw(st.sampled_from([cells, cells, cells | st.none(), st.none()]))
        return pl.Series(draw(st.lists(cells, min_size=row_count, max_size=row_count)), dtype=dtype)

    names = draw(st.sets(st.sampled_from(["a", "id", "patient", "year", "^x.*$", ""])))
    columns = {
        name: draw_column(*draw(st.sampled_from(dtype_strategies))) for name in sorted(names)
    }
    task = draw(st.sampled_from([Task.CLASSIFICATION, Task.REGRESSION]))
    target = draw(st.sampled_from(dtype_strategies[: 4 if task is Task.REGRESSION else 5]))
    return make_table(columns | {"y": draw_column(*target)}, task)


IDENTIFIERS = {
    "counter": ("v", lambda rng, n: np.arange(n)),
    "shuffled": ("v", lambda rng, n: rng.permutation(n) + 1),
    "as floats": ("v", lambda rng, n: np.arange(n) + 1.0),
    "offset": ("v", lambda rng, n: np.arange(n) + 52_001),
    "non-contiguous": ("v", lambda rng, n: np.sort(rng.choice(2 * n, n, replace=False))),
    "shuffled non-contiguous": ("v", lambda rng, n: rng.choice(4 * n, n, replace=False) + 10**6),
    "with missing values": (
        "v",
        lambda rng, n: np.where(rng.random(n) < 0.05, np.nan, np.arange(n)),
    ),
    "long numbers": ("v", lambda rng, n: rng.integers(10**18, 9 * 10**18, n)),
    "named number": ("customerID", lambda rng, n: rng.choice(10**6, n, replace=False)),
    "in tens": ("Order No.", lambda rng, n: np.arange(n) * 10),
    "codes": ("v", lambda rng, n: [f"INV-{k:05}" for k in rng.permutation(n)]),
    "spaced codes": ("v", lambda rng, n: [f"Sample {k}" for k in range(n)]),
    "hashes": ("v", lambda rng, n: [rng.bytes(8).hex() for _ in range(n)]),
    "leading zeros": ("v", lambda rng, n: [f"{k:06}" for k in range(n)]),
    "addresses": ("v", lambda rng, n: [f"{make_word(rng)}@example.org" for _ in range(n)]),
    "people": (
        "v",
        lambda rng, n: [f"{make_word(rng)} {make_word(rng)}".title() for _ in range(n)],
    ),
    "things": (
        "product_name",
        lambda rng, n: [f"{make_word(rng)} {make_word(rng)}" for _ in range(n)],
    ),
}
NON_IDENTIFIERS = {
    "prices": ("v", lambda rng, n: rng.integers(100_000, 900_000, n)),
    "incomes": ("v", lambda rng, n: rng.lognormal(10.5, 0.6, n).round()),
    "areas": ("v", lambda rng, n: rng.normal(1500, 400, n).round().clip(1)),
    "sorted": ("v", lambda rng, n: np.sort(rng.integers(0, 20 * n, n))),
    "running total": ("v", lambda rng, n: rng.integers(1, 40, n).cumsum()),
    "fractions": ("key", lambda rng, n: rng.random(n)),
    "paid": ("paid", lambda rng, n: rng.choice(10**6, n, replace=False)),
    "a count": ("no_of_visits", lambda rng, n: rng.choice(10**6, n, replace=False)),
    "a category": ("type_id", lambda rng, n: rng.integers(0, 4, n)),
    "a rank": ("rank", lambda rng, n: rng.permutation(n) + 1),
    "seconds": ("v", lambda rng, n: rng.integers(15 * 10**8, 16 * 10**8, n)),
    "dates": ("v", lambda rng, n: make_dates(range(n))),
    "dates as numbers": ("v", lambda rng, n: [int(f"{d:%Y%m%d}") for d in make_dates(range(n))]),
    "weeks": ("v", lambda rng, n: [f"{1950 + k // 52}-W{k % 52 + 1:02}" for k in range(n)]),
    "clock": ("v", lambda rng, n: [f"{k // 60}:{k % 60:02}" for k in range(n)]),
    "weights": ("v", lambda rng, n: [f"{k}kg" for k in rng.integers(0, 10**5, n)]),
    "money": ("v", lambda rng, n: [f"${k:,}" for k in rng.integers(0, 10**6, n)]),
    "comments": ("v", lambda rng, n: [f"The {make_word(rng)} came late" for _ in range(n)]),
}


@pytest.mark.parametrize("rows", [200, 1000])
@pytest.mark.parametrize("case", IDENTIFIERS)
def test_finds_identifiers(case, rows):
    name, make_values = IDENTIFIERS[case]
    rng = make_rng()
    assert list(
        find_identifiers(make_table({name: make_values(rng, rows), "x": rng.random(rows)}))
    ) == [name]


@pytest.mark.parametrize("rows", [15, 100, 1000])
@pytest.mark.parametrize("case", NON_IDENTIFIERS)
def test_ignores_non_identifiers(case, rows):
    name, make_values = NON_IDENTIFIERS[case]
    rng = make_rng()
    assert not find_identifiers(make_table({name: make_values(rng, rows), "x": rng.random(rows)}))


def test_years_and_ages_are_not_counters():
    assert not find_identifiers(make_table({"a": range(1960, 2020), "b": range(20, 80)}))


def test_finds_counter_with_duplicate_rows():
    rng = make_rng()
    table = make_table({"v": np.arange(300), "x": rng.random(300)})
    assert list(find_identifiers(table.take(np.r_[:300, rng.integers(0, 300, 90)]))) == ["v"]


def test_finds_identifiers_in_large_table():
    rng, rows = make_rng(), 100_000
    codes = pl.Series(rng.permutation(rows)).cast(pl.String) + "-x"
    columns = {"a": rng.permutation(rows), "b": rng.integers(0, 30 * rows, rows), "c": codes}
    identifiers = find_identifiers(make_table(columns))
    assert list(identifiers) == ["a", "c"]
    assert "100,000 different values in 100,000 rows" in identifiers["a"]


def test_checks_only_features():
    table = make_table({"a": range(50), "y": range(50)}, Task.REGRESSION)
    assert list(find_identifiers(table)) == ["a"]
    assert not find_identifiers(table.with_column("a", role=Role.IGNORED))


def test_skips_unsupported_dtypes():
    columns = {"id": [k // 2 * 2 if k < 4 else k for k in range(50)], "tags": [[1]] * 50}
    assert list(
        find_identifiers(make_table(columns).with_column("tags", kind=ColumnKind.TEXT))
    ) == ["id"]


def test_recognizes_id_names():
    ids = ["id", "ID", "PID", "customerID", "userid", "row_key", "Case #", "ID_CLIENT", "Index"]
    other_names = ["paid", "humid", "Valid", "acid", "number_of_rooms", "heat_index", "week_no", ""]
    assert [name for name in ids + other_names if is_id_name(name)] == ids


def test_unique_text_column():
    assert list(
        find_identifiers(load_table(CASES_DIRECTORY / "unique_text_column.csv", "grade"))
    ) == ["ticket"]


@pytest.mark.parametrize(
    "name",
    ["glass", "yeast", "titanic", "horse_colic", "ames_housing", "facebook_metrics"],
)
def test_public_tables(shared_directory, name):
    table, record = load_public_table(shared_directory, name)
    assert ";".join(find_identifiers(table)) == record["id_columns"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(draw_edge_case_table())
def test_result_is_independent_of_target(table):
    assert find_identifiers(table) == find_identifiers(table.drop_columns(["y"]))


@pytest.mark.parametrize("template", ["{}/{}", "{}h{}m", "{}x{}"])
def test_compound_measurements_are_not_identifiers(template):
    cells = [template.format(100 + i, 10 + i % 40) for i in range(50)]
    assert find_identifiers(make_table({"x": cells})) == {}
