"""Columns of every pandas, Arrow and Polars dtype are returned unchanged."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import run_plan

import pulcro

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

ROWS = [5, 2, 9, 4, 7, 1]
SUBSET = [4, 0, 5]


def make_cells(convert):
    """Return a cell for each of `ROWS`. The last is missing."""
    return [*map(convert, ROWS[:-1]), None]


INTEGERS, FLOATS = make_cells(int), make_cells(lambda n: n + 0.25)
BOOLEANS, WORDS = make_cells(lambda n: n > 4), make_cells(lambda n: "abcdefghij"[n] * 3)
BYTES, LISTS = make_cells(lambda n: bytes([n, 255])), make_cells(lambda n: [n, 1])
DATES, TIMES = make_cells(lambda n: date(2020, n, 13)), make_cells(lambda n: time(n, 30))
TIMESTAMPS = make_cells(lambda n: datetime(2020, n, 13, 10, 5))
DURATIONS = make_cells(lambda n: timedelta(hours=7 * n))
DECIMALS, STRUCTS = make_cells(lambda n: Decimal(n) / 4), make_cells(lambda n: {"a": n})
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ZONES = ["UTC", "Europe/Madrid", "+02:00", "+05:30", "-03:30", "+05:45"]

ARROW_COLUMNS = {
    str(array.type): array
    for array in [
        *(pa.array(INTEGERS, name) for name in INTEGER_TYPES),
        *(pa.array(FLOATS, name) for name in ("float16", "float32", "float64")),
        *(pa.array(WORDS, name) for name in ("string", "large_string", "string_view")),
        *(pa.array(BYTES, name) for name in ("binary", "large_binary", "binary_view")),
        *(pa.array(DATES, name) for name in ("date32", "date64")),
        *(pa.array(TIMES, name) for name in ("time32[s]", "time32[ms]", "time64[ns]")),
        *(pa.array(TIMESTAMPS, pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")),
        *(pa.array(TIMESTAMPS, pa.timestamp("us", zone)) for zone in ZONES),
        *(pa.array(DURATIONS, pa.duration(unit)) for unit in ("s", "ns")),
        *(
            pa.array(DECIMALS, decimal_type)
            for decimal_type in (
                *(pa.decimal32(5, 2), pa.decimal64(15, 4), pa.decimal128(38, 20)),
                *(pa.decimal256(20, 2), pa.decimal256(76, 38)),
            )
        ),
        pa.array(make_cells(lambda n: Decimal(f"{n}.{'7' * 45}")), pa.decimal256(60, 45)),
        pa.array(make_cells(lambda n: Decimal(n * 100)), pa.decimal128(5, -2)),
        *(
            pa.array(LISTS, make_type(pa.int8()))
            for make_type in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
        ),
        pa.array(LISTS, pa.list_(pa.int8(), 2)),
        pa.array(LISTS, pa.list_(pa.timestamp("us", "+05:30"))),
        pa.array(STRUCTS),
        pa.array(make_cells(lambda n: [("a", n)]), pa.map_(pa.string(), pa.int8())),
        pa.array(make_cells(lambda n: (n, 2, 3)), pa.month_day_nano_interval()),
        pa.array(BOOLEANS),
        pa.nulls(len(ROWS)),
        pa.array(BYTES, pa.binary(2)),
        *(pa.array(cells).dictionary_encode() for cells in (WORDS, INTEGERS, DATES)),
        pa.array(TIMESTAMPS, pa.timestamp("s", "+05:30")).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([2, 6], ["north", "south"]),
        pa.UnionArray.from_sparse(
            pa.array([0, 1] * 3, pa.int8()), [pa.array(INTEGERS), pa.array(WORDS)]
        ),
        pa.array(make_cells(lambda n: UUID(int=n**30).bytes), pa.uuid()),
        pa.array(make_cells(lambda n: f'{{"a": "{n}"}}'), pa.json_()),
        pa.array(make_cells(lambda n: n % 2), pa.bool8()),
        pa.array(BYTES, pa.opaque(pa.binary(), "geometry", "postgis")),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24).reshape(6, 2, 2)),
    ]
}
PANDAS_COLUMNS = {
    **{name: pd.Series(ROWS, dtype=name) for name in [*INTEGER_TYPES, "bool"]},
    **{
        str(name): pd.Series(FLOATS, dtype=name)
        for name in ("float16", "float32", "float64", "longdouble", "Float32", "Float64")
    },
    **{name: pd.Series(INTEGERS, dtype=name) for name in ("Int8", "Int64", "UInt16", "UInt64")},
    **{name: pd.Series(ROWS, dtype=name) * (1 + 2j) for name in ("complex64", "complex128")},
    **{name: pd.Series(WORDS, dtype=name) for name in ("str", "string", "string[python]")},
    "boolean": pd.Series(BOOLEANS, dtype="boolean"),
    "largest UInt64": pd.Series(make_cells(lambda n: 2**64 - n), dtype="UInt64"),
    "largest uint64": pd.Series([2**64 - n for n in ROWS], dtype="uint64"),
    **{
        f"{kind}[{unit}]": pd.Series(cells, dtype=f"{kind}[{unit}]")
        for kind, cells in (("datetime64", TIMESTAMPS), ("timedelta64", DURATIONS))
        for unit in ("s", "ms", "us", "ns")
    },
    **{
        f"zone {zone}": pd.Series(TIMESTAMPS).dt.tz_localize(zone)
        for zone in [*ZONES, "dateutil/Asia/Tehran", timezone(timedelta(seconds=1234))]
    },
    **{
        f"period[{frequency}]": pd.Series(TIMESTAMPS).dt.to_period(frequency)
        for frequency in ("Y", "Q-MAR", "M", "W", "D", "h", "ms")
    },
    "interval": pd.Series(make_cells(lambda n: pd.Interval(n, n + 1.5, "left"))),
    "integer interval": pd.Series(pd.interval_range(0, 6)),
    "timestamp interval": pd.Series(pd.interval_range(pd.Timestamp("2020-01-01"), periods=6)),
    "sparse floats": pd.Series(FLOATS).astype("Sparse[float]"),
    "sparse integers": pd.Series([0, 0, 3, 0, 8, 0]).astype("Sparse[int]"),
    "sparse booleans": pd.Series([n > 4 for n in ROWS]).astype("Sparse[bool]"),
    "sparse objects": pd.Series(pd.arrays.SparseArray(np.array(WORDS, object))),
    **{
        f"categories of {name}": pd.Series(cells, dtype=object).astype("category")
        for name, cells in {
            "words": WORDS,
            "integers": INTEGERS,
            "floats": FLOATS,
            "booleans": BOOLEANS,
            "timestamps": TIMESTAMPS,
            "durations": DURATIONS,
            "bytes": BYTES,
            "tuples": make_cells(lambda n: (n, "a")),
            "equal text": [1, "1", 2.5, "a", "a", None],
            "nothing": [None] * 6,
        }.items()
    },
    "ordered categories": pd.Series(WORDS, dtype=pd.CategoricalDtype(["z", *WORDS[:-1]], True)),
    "categories of intervals": pd.cut(pd.Series(FLOATS), 3),
    "bytes": pd.Series(BYTES),
    "fixed bytes": pd.Series(np.array([b"a", b"b"] * 3)),
    "boolean objects": pd.Series(BOOLEANS, dtype=object),
    "duration objects": pd.Series(DURATIONS, dtype=object),
    "UUID objects": pd.Series(make_cells(lambda n: UUID(int=n**30))),
    **{
        f"ArrowDtype {name}": pd.Series(pd.arrays.ArrowExtensionArray(array))
        for name, array in ARROW_COLUMNS.items()
        # pandas cannot index or compare these
        if not any(word in name for word in ("_view", "run_end", "union"))
    },
}
POLARS_COLUMNS = {
    str(series.dtype): series
    for series in [
        *(
            pl.Series(INTEGERS, dtype=getattr(pl, f"{sign}Int{bits}"))
            for sign in ("", "U")
            for bits in (8, 16, 32, 64)
        ),
        *(
            pl.Series(make_cells(lambda n: 2**100 + n), dtype=dtype)
            for dtype in (pl.Int128, pl.UInt128)
        ),
        *(pl.Series(FLOATS, dtype=dtype) for dtype in (pl.Float16, pl.Float32, pl.Float64)),
        *map(pl.Series, (BOOLEANS, WORDS, BYTES, LISTS, DATES, TIMES, DURATIONS, DECIMALS)),
        *(pl.Series(TIMESTAMPS, dtype=pl.Datetime(unit)) for unit in ("ms", "us", "ns")),
        pl.Series(TIMESTAMPS).dt.replace_time_zone("Asia/Kathmandu"),
        pl.Series(STRUCTS),
        pl.Series(LISTS, dtype=pl.Array(pl.Int8, 2)),
        pl.Series(WORDS, dtype=pl.Categorical),
        pl.Series(WORDS, dtype=pl.Enum(["z", *WORDS[:-1]])),
        pl.Series([None] * 6),
        pl.Series(make_cells(lambda n: complex(n, 1)), dtype=pl.Object),
        *(
            pl.Series(array)
            for name, array in ARROW_COLUMNS.items()
            if name.startswith(("map", "extension"))
        ),
    ]
}
FRAMES = {
    "pandas": pd.DataFrame(PANDAS_COLUMNS),
    "arrow": pa.table(ARROW_COLUMNS),
    "polars": pl.DataFrame(POLARS_COLUMNS),
}


def take_rows(frame, rows):
    if isinstance(frame, pa.Table):
        return pa.concat_tables(frame.slice(row, 1) for row in rows)
    return frame.iloc[rows] if isinstance(frame, pd.DataFrame) else frame[rows]


@cache
def clean_frame(library):
    """Return the result, and pairs of an output and the expected frame."""
    frame = FRAMES[library]
    result, subset = run_plan(frame, jobs=1), take_rows(frame, SUBSET)
    return result, [(result.cleaned, frame), (result.recipe.apply(subset), subset)]


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_dtype_is_returned_unchanged(name):
    for output, expected in clean_frame("pandas")[1]:
        assert output[name].dtype == expected[name].dtype
        assert list(map(repr, output[name])) == list(map(repr, expected[name]))


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_arrow_type_is_returned_unchanged(name):
    for output, expected in clean_frame("arrow")[1]:
        assert output[name].equals(expected[name])


@pytest.mark.parametrize("name", POLARS_COLUMNS)
def test_polars_dtype_is_returned_unchanged(name):
    for output, expected in clean_frame("polars")[1]:
        assert output[name].dtype == expected[name].dtype
        assert output[name].to_list() == expected[name].to_list()


@pytest.mark.parametrize("library", FRAMES)
def test_every_dtype_is_written_as_csv(library, tmp_path):
    clean_frame(library)[0].save(tmp_path)
    assert pl.read_csv(tmp_path / "cleaned.csv", infer_schema=False).shape == FRAMES[library].shape


def test_pandas_column_labels_are_returned_unchanged():
    frame = pd.DataFrame({"a": ROWS, "b": FLOATS})
    for labels in (
        pd.MultiIndex.from_tuples([("size", 2020), ("size", 2021)], names=["measure", "year"]),
        pd.Index([3, 7], name="wave"),
        pd.period_range("2020-01", periods=2, freq="M"),
    ):
        labeled = frame.set_axis(labels, axis="columns")
        pd.testing.assert_frame_equal(run_plan(labeled).cleaned, labeled)


def test_imputed_columns_keep_their_types():
    columns = {
        "count": pa.array([1, 3, 8, None], pa.int8()),
        "price": pa.array([Decimal("1.5"), 2, 7, None], pa.decimal256(76, 38)),
        "mean": pa.array([1, 2, None, None], pa.int32()),
    }
    train = run_plan(pa.table(columns), "impute.mean").train
    assert train.slice(3).to_pylist()[0].items() >= {"count": 4, "price": 3.5}.items()
    assert train.schema.types[:2] == [pa.int8(), pa.decimal256(76, 38)]
    sparse = pd.DataFrame({"x": pd.Series([1.5, 2.5, 8.0, None]).astype("Sparse[float]")})
    imputed = run_plan(sparse, "impute.mean").train["x"]
    assert imputed.dtype == sparse["x"].dtype and imputed.tolist() == [1.5, 2.5, 8, 4]


def test_merged_pandas_frames_keep_large_unsigned_integers():
    frame = FRAMES["pandas"][["largest UInt64"]]
    merged = run_plan([frame, frame]).cleaned
    pd.testing.assert_frame_equal(merged, pd.concat([frame, frame], ignore_index=True))


def test_arrow_input_returns_arrow_tables():
    table = pa.table({"size": FLOATS, "word": WORDS})
    (batch,) = table.to_batches()
    assert "missing" in pulcro.diagnose(batch).findings["kind"].to_pylist()
    result = run_plan([table, batch], "impute.median")
    assert isinstance(result.changes, pa.Table) and result.train["size"][11].as_py() == 5.25
    assert result.recipe.apply(batch)["size"].to_pylist() == [*FLOATS[:-1], 5.25]
