"""Parquet types that Polars cannot read, Hive partitions and URLs."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import run_cli, run_plan

from pulcro.errors import PulcroError
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading import PartitionOptions, partition_files

INSTANT = datetime(2020, 1, 1, 4, 30, tzinfo=UTC)
LONG_DECIMAL = "0." + "7" * 45
# The array to write, and the expected cells.
COLUMNS = {
    "half-hour zone": (pa.array([INSTANT, None], pa.timestamp("us", "+05:30")), [INSTANT, None]),
    "dictionary of timestamps": (
        pa.array([INSTANT, None], pa.timestamp("s", "+05:45")).dictionary_encode(),
        [INSTANT, None],
    ),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), [[1, 0], [0, 1]]),
    "wide decimal": (
        pa.array([Decimal("-1.5"), Decimal("1E-20")], pa.decimal256(76, 38)),
        [Decimal("-1.5"), Decimal("1E-20")],
    ),
    "long decimal": (
        pa.array([Decimal(100), Decimal(LONG_DECIMAL)], pa.decimal256(76, 50)),
        ["100", LONG_DECIMAL],
    ),
    "json": (pa.array(["{}", None], pa.json_()), ["{}", None]),
    "uuid": (pa.array([UUID(int=7).bytes, None], pa.uuid()), [str(UUID(int=7)), None]),
    "bool8": (pa.array([1, 0], pa.bool8()), [True, False]),
    "period": (pa.array(pd.array(["2021Q3", None], "period[Q]")), [date(2021, 7, 1), None]),
    "interval": (pa.array(pd.interval_range(0, 2, closed="left").array), ["[0, 1)", "[1, 2)"]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_type_is_read_whole_and_in_partitions(load, tmp_path, name):
    array, expected = COLUMNS[name]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": pa.chunked_array([array] * 4)}), path, row_group_size=3)
    result = load(path)
    assert result["x"] == expected * 4
    assert result.has_notice("converted to UTC") == (name == "half-hour zone")
    with collect_notices():
        (file,) = partition_files([path], ReadOptions(), PartitionOptions(tmp_path, 1))
    assert len(file.partitions) == 8 and file.read_all().cells["x"].to_list() == expected * 4


def test_unregistered_extension_is_read_as_its_storage(load, tmp_path):
    field = pa.field("x", pa.int64(), metadata={"ARROW:extension:name": "example.meters"})
    pq.write_table(pa.table([[4, 9]], schema=pa.schema([field])), tmp_path / "t.parquet")
    assert load(tmp_path / "t.parquet").raw_table.cells["x"].dtype == pl.Int64


def test_large_file_with_half_hour_zone_is_read(load, tmp_path):
    timestamps = pa.array(range(20_000), pa.timestamp("us", "+05:30"))
    pq.write_table(pa.table({"x": timestamps}), tmp_path / "t.parquet", compression="none")
    assert len(load(tmp_path / "t.parquet")["x"]) == 20_000


@pytest.fixture
def hive_directory(tmp_path):
    table = pa.table(
        {"x": [1.5, 2.5, 3.5], "site": ["a/b c", "north", None], "year": [2020, 2021, 2021]}
    )
    pq.write_to_dataset(table, tmp_path / "seed=1", partition_cols=["site", "year"])
    return tmp_path / "seed=1"


def test_hive_partitions_become_columns(load, hive_directory):
    expected = [(1.5, "a/b c", "2020"), (2.5, "north", "2021"), (3.5, None, "2021")]
    for paths in hive_directory, list(hive_directory.rglob("*.parquet")):
        result = load(paths)
        assert result.names == ["x", "site", "year"] and sorted(result.rows) == expected


def test_recipe_reads_partition_columns_of_one_file(load, hive_directory, tmp_path):
    (path,) = hive_directory.glob("site=north/*/*")
    assert load(path).names == ["x"]
    run_plan(hive_directory).recipe.apply_to_file(path, tmp_path / "new.csv")
    assert (tmp_path / "new.csv").read_text() == "x,site,year\n2.5,north,2021\n"


def test_empty_file_in_a_directory_is_skipped(load, hive_directory):
    (hive_directory / "site=north" / "year=2021" / "empty.parquet").touch()
    result = load(hive_directory)
    assert len(result.rows) == 3 and result.has_notice("these are empty")


def test_delta_lake_table_raises(load, hive_directory):
    (hive_directory / "_delta_log").mkdir()
    with pytest.raises(PulcroError, match="Delta Lake"):
        load(hive_directory)


@pytest.mark.parametrize("scheme", ["s3", "https", "abfss"])
def test_url_raises_before_any_file_is_opened(scheme, monkeypatch):
    monkeypatch.delattr("pulcro.tables.reading.ByteSource")
    monkeypatch.delattr("pulcro.tables.reading.check_memory")
    url = f"{scheme}://example.invalid/t.parquet"
    for data in url, Path(url):
        with pytest.raises(PulcroError, match=f"{scheme}:// URL: pulcro reads only local files"):
            run_plan(data)
    assert "only local files" in run_cli("diagnose", url).err
