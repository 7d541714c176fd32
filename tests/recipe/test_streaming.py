"""Streaming a file gives the same result as processing it in memory, for any partition size."""

import csv
import gzip
import io
import json
import pickle
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import TESTS_DIRECTORY, make_mixed_frame, run_plan

import pulcro
from pulcro.merging import chunked_merge, harmonization, samples
from pulcro.pipeline.dataset import read_dataset
from pulcro.recipe.change_log import export_log
from pulcro.recipe.transform import transform_with_log
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.progress import observe_progress
from pulcro.tables import parquet, writing
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading import (
    PartitionOptions,
    byte_source,
    decoding,
    limits,
    partition_files,
    partitions,
    read_files,
)

REPAIRS = "repair.markers", "repair.numbers", "repair.dates", "repair.variants"

CASES_DIRECTORY = TESTS_DIRECTORY / "cases"
COLUMN_NAMES = ["count", "size", "soil", "day", "y"]


def capture_outcome(function):
    with collect_notices() as notices:
        try:
            return function(), notices
        except pulcro.PulcroError as error:
            return str(error)


def read_tables(paths, partition_bytes):
    """Read `paths` in partitions, or in full if `partition_bytes` is None."""

    def read_all():
        with tempfile.TemporaryDirectory() as temp_directory:
            if partition_bytes:
                partitioned_files = partition_files(
                    paths, ReadOptions(), PartitionOptions(Path(temp_directory), partition_bytes)
                )
                raw_tables = [
                    pickle.loads(pickle.dumps(partitioned_file)).read_all()
                    for partitioned_file in partitioned_files
                ]
            else:
                raw_tables = read_files(paths)
        return [
            (
                vars(raw_table)
                | {"cells": {n: (c.dtype, c.to_list()) for n, c in raw_table.cells.items()}}
            )
            for raw_table in raw_tables
        ]

    return capture_outcome(read_all)


def apply_in_memory(recipe, data, name):
    """Return the result of applying `recipe` to the full table in memory."""

    def apply_recipe():
        pipeline = recipe.pipeline
        adapter = read_dataset(
            data, ReadOptions(keep_rows=True), list(pipeline.columns), pipeline.read_options
        ).adapter
        rows, log = transform_with_log(pipeline, pipeline.parse_table(adapter.raw_table))
        with tempfile.TemporaryDirectory() as directory:
            output_path, log_path = Path(directory, name), Path(directory, "log.csv")
            frame, format = adapter.to_polars(rows), writing.infer_format(output_path)
            writing.write(frame, output_path, format, pipeline.build_arff_header(frame))
            writing.write_log(export_log(log, rows), log_path)
            return len(rows), output_path.read_bytes(), log_path.read_bytes()

    return capture_outcome(apply_recipe)


def apply_streaming(recipe, data, name, partition_bytes):
    def apply_recipe():
        with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
            patch.setattr(partitions, "PARTITION_BYTES", partition_bytes)
            output_path, log_path = Path(directory, name), Path(directory, "log.csv")
            return (
                recipe.apply_to_file(data, output_path, log_path),
                output_path.read_bytes(),
                log_path.read_bytes(),
            )

    return capture_outcome(apply_recipe)


def assert_streaming_matches(recipe, data, name, partition_bytes):
    expected = apply_in_memory(recipe, data, name)
    assert apply_streaming(recipe, data, name, partition_bytes) == expected
    return expected


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("streaming")


@pytest.fixture(scope="module")
def train():
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(1, 9, 60),
        rng.normal(50, 5, 60).round(2),
        rng.choice(["clay", "sand"], 60),
        [f"2024-03-{day:02}" for day in rng.integers(1, 29, 60)],
        rng.choice(["no", "yes"], 60),
    ]
    return pl.DataFrame(dict(zip(COLUMN_NAMES, columns, strict=True)))


@pytest.fixture(scope="module")
def recipes(train):
    plans = [
        [*REPAIRS, "impute.median", "impute.mode"],
        ["repair.markers", {"method": "delete.columns", "columns": ["size"]}],
        [*REPAIRS, "impute.locf", "transform.zscore", "transform.one_hot"],
    ]
    return [run_plan(train, *plan, target="y").recipe for plan in plans]


CSV_LINES = st.sampled_from(
    [
        *["1,2.5,x", "3,4,y", "5,,z", "7,8.25,x"] * 3,
        *['2,3,"two\nlines"', '2,3,"a\r\n\n1,2,3"', '4,5,5" pipe', '4,5,"open', "\ufeff1,2,x"],
        *["", ",,", '"",,', "1,2", "1", "1,2,x,", "1,2,x,9", "a,b,c", "kg,m,", "d,e,f", "x^,1,2"],
        *["Total,,", "Subtotal,6.5,", "total,4,", ",6.5,", "Source: a survey", "1,2,é"],
    ]
)


@settings(max_examples=60)
@given(
    header=st.sampled_from(["a,b,c", "A title\n\na,b,c", "a,b,c\nkg,m,", "a,b,", "b,c", "1,2,x"]),
    lines=st.lists(CSV_LINES, max_size=14),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    separator=st.sampled_from([",", ",", ";", ", "]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]),
    compress=st.sampled_from([bytes, gzip.compress]),
    partition_bytes=st.integers(1, 60),
)
def test_partitioned_read_matches_full_read(
    directory, header, lines, line_ending, separator, encoding, compress, partition_bytes
):
    text = line_ending.join([header, "1,2.5,x", "3,4,y", *lines]).replace(",", separator)
    (path := directory / "any.csv").write_bytes(compress(text.encode(encoding)))
    assert read_tables([path], partition_bytes) == read_tables([path], None)


@pytest.mark.parametrize("path", sorted(CASES_DIRECTORY.glob("*.csv")), ids=str)
def test_partitioned_read_matches_full_read_on_edge_cases(path):
    assert read_tables([path], path.stat().st_size // 3 + 1) == read_tables([path], None)


def test_total_rows_are_detected_across_partitions(directory):
    rows = "".join(f"shop {n},{n},{2 * n}\n" for n in range(1, 10))
    (path := directory / "sums.csv").write_text(
        f"shop,sold,kept\n{rows}Subtotal,45,\n{rows}Subtotal,45,\nTotal,90,180\n"
    )
    ([raw_table], _) = read_tables([path], 20)
    assert [line.line for line in raw_table["skipped_lines"]] == [11, 21, 22]
    assert raw_table["file_row_counts"] == {"sums.csv": 18}


@pytest.mark.parametrize("encoding", ["utf-8", "Windows-1252"])
def test_encoding_detection_uses_late_non_ascii_bytes(directory, monkeypatch, encoding):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 64)
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", 64)
    for padding in "", "x":  # so that a multibyte character spans a chunk boundary
        text = f"n,word{padding}\n" + "1,plain\n" * 40 + "2,crème brûlée à la façon du café\n" * 9
        (path := directory / "late.csv").write_text(text, encoding)
        ([raw_table], _) = read_tables([path], 100)
        assert raw_table["read_options"].encoding == encoding
        assert raw_table["cells"][f"word{padding}"][1][-1] == "crème brûlée à la façon du café"


CELL_STRATEGIES = [
    st.sampled_from(["1", "2", "7", "3", "", "2.5", "?", "many", "12345678901234567", "4 kg"]),
    st.sampled_from(["48.5", "51", "", "-999", "1e300", "odd"]),
    st.sampled_from(["clay", "sand", "", " Clay", "peat", "two\nlines", "=1+1", 'a "b"']),
    st.sampled_from(["2024-03-05", "2024-04-01", "", "5 March 2024", "2024-03-05 10:30", "soon"]),
    st.sampled_from(["no", "yes", "YES", ""]),
]
ROWS = st.lists(st.tuples(*CELL_STRATEGIES), max_size=7)


@settings(max_examples=20)
@given(
    rows=ROWS,
    split_index=st.none() | st.integers(0, 7),
    recipe_index=st.integers(0, 2),
    name=st.sampled_from(["out.csv", "out.parquet", "out.tsv.gz"]),
    partition_bytes=st.integers(1, 90),
)
def test_streamed_rows_log_and_notices_match_in_memory(
    directory, recipes, rows, split_index, recipe_index, name, partition_bytes
):
    paths = []
    for index, file_rows in enumerate(
        [rows] if split_index is None else [rows[:split_index], rows[split_index:]]
    ):
        text = io.StringIO()
        csv.writer(text).writerows(
            [["New rows"], [], COLUMN_NAMES, *file_rows, ["Source: a survey"]]
        )
        paths.append(directory / f"part{index}.csv")
        paths[-1].write_text(text.getvalue())
    assert_streaming_matches(recipes[recipe_index], paths, name, partition_bytes)


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.arff"])
def test_later_partition_widens_earlier_dtypes(directory, recipes, monkeypatch, name):
    monkeypatch.setattr(parquet, "MAX_GROUP_ROWS", 3)
    first_rows = "1,50,clay,2024-03-05,no\n" * 7
    (path := directory / "late.csv").write_text(
        ",".join(COLUMN_NAMES)
        + f"\n{first_rows}2.5,50,peat,2024-03-05 10:30,no\nmany,50,peat,,no\n"
    )
    (rows, output_bytes, _), notices = assert_streaming_matches(recipes[1], path, name, 50)
    assert rows == 9 and sum('"peat" (2 cells)' in text for text in notices) == 1
    if name == "out.parquet":
        assert pl.read_parquet(output_bytes).dtypes[::2] == [pl.String, pl.Datetime("us")]


def test_parquet_and_json_lines_preserve_dtypes(directory, recipes):
    frame = pl.DataFrame(
        {
            "count": pl.Series([1, None, 3, 4, None, 6], dtype=pl.Int8),
            "size": pl.Series([50.1, None, 48, 47, 52, float("inf")], dtype=pl.Float32),
            "soil": pl.Series(
                ["sand", "sand", "sand", "sand", "sand", None], dtype=pl.Enum(["sand"])
            ),
            "day": [date(2024, 3, day) for day in range(1, 7)],
        }
    )
    frame.write_parquet(directory / "new.parquet", row_group_size=4)
    records = [{"count": 1, "size": 50, "soil": "clay"}] * 3 + [{"size": 1.5, "day": "soon"}]
    (directory / "new.jsonl").write_text("\n".join(map(json.dumps, records)))
    for name, recipe in zip(["new.parquet", "new.parquet", "new.jsonl"], recipes, strict=True):
        [file] = partition_files([directory / name], ReadOptions(), PartitionOptions(directory, 64))
        assert len(file.partitions) > 1
        assert not isinstance(
            assert_streaming_matches(recipe, directory / name, "out.parquet", 64), str
        )


@pytest.fixture(scope="module")
def locf_recipe():
    days = [date(2024, 1, 1 + n // 4) for n in range(40)]
    train = pl.DataFrame({"day": days, "site": list("abcd") * 10, "u": range(40), "v": [1, 5] * 20})
    return run_plan(train, "impute.locf", time="day", group="site").recipe


OPTIONAL_VALUES = st.none() | st.integers(100, 105)


@settings(max_examples=15)
@given(
    rows=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from("ab"), OPTIONAL_VALUES, OPTIONAL_VALUES),
        max_size=9,
    ),
    sort_key=st.sampled_from([lambda row: row[0], lambda row: (row[1], row[0]), None]),
    partition_bytes=st.integers(1, 50),
)
def test_locf_crosses_partition_boundaries(directory, locf_recipe, rows, sort_key, partition_bytes):
    rows = sorted(rows, key=sort_key) if sort_key else rows
    frame = pl.DataFrame(rows, schema=["day", "site", "u", "v"], orient="row")
    frame = frame.with_columns(day="2024-02-0" + pl.col("day").cast(pl.String))
    frame.write_csv(path := directory / "series.csv")
    messages = []
    with observe_progress(messages.append):
        assert_streaming_matches(locf_recipe, path, "out.csv", partition_bytes)
    assert not (sort_key and any("at once" in text for text in messages))


def test_streaming_ignores_decompressed_size_limit(directory, recipes, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 100)
    text = ",".join(COLUMN_NAMES) + "\n" + "1,50,clay,2024-03-05,no\n" * 20
    (path := directory / "big.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert "unpacks to more" in read_tables([path], None)
    assert apply_streaming(recipes[0], path, "out.csv", 200)[0][0] == 20


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_interrupted_stream_leaves_no_output_files(tmp_path, recipes, train, monkeypatch, name):
    def raise_interrupt(progress):
        if progress.fraction:
            raise KeyboardInterrupt

    train.write_csv(path := tmp_path / "new.csv")
    monkeypatch.setattr(partitions, "PARTITION_BYTES", path.stat().st_size // 2)
    with observe_progress(raise_interrupt), pytest.raises(KeyboardInterrupt):
        recipes[0].apply_to_file(path, tmp_path / "a" / name, tmp_path / "a" / "b" / "log.csv")
    assert list(tmp_path.iterdir()) == [path]


def test_apply_accepts_dictionaries():
    table = make_mixed_frame(missing_fraction=0.1)
    recipe = run_plan(table, *REPAIRS, "impute.median", "impute.mode", target="y").recipe
    rows = table.drop("y").head(30)
    assert recipe.apply(rows.to_dicts()) == recipe.apply(rows).to_dicts()
    row = {"width": "51.5 ", "height": np.float32(99.5), "depth": float("nan"), "shoots": 4}
    assert recipe.apply(row | {"soil": "CLAY", "side": None}) == {
        "width": 51.5,
        "height": 99.5,
        "depth": table["depth"].median(),
        "shoots": 4,
        "soil": "clay",
        "side": table["side"].drop_nulls().mode()[0],
    }
    with pytest.raises(pulcro.PulcroError, match="several values"):
        recipe.apply({"width": [1, 2]})


def test_streaming_harmonizes_names_units_and_decimal_separators(directory, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_SIZE", 8)
    monkeypatch.setattr(harmonization, "SAMPLE_SIZE", 8)
    kilograms_path, grams_path = directory / "ours.csv", directory / "theirs.csv"
    kilograms_path.write_text(
        "mass,fee,ward\n" + "".join(f"{60 + n}.5,{n}.25,a\n" for n in range(20))
    )
    grams_path.write_text("grams;fee\n" + "".join(f"{60_000 + n};{n},75\n" for n in range(20)))
    knowledge = {"source": [{"file": "theirs", "column": "mass", "name": "grams", "factor": 0.001}]}
    recipe = run_plan([kilograms_path, grams_path], "impute.median", knowledge=knowledge).recipe
    for paths in [kilograms_path, grams_path], [grams_path]:
        with collect_notices():
            partitioned_files = partition_files(
                paths, ReadOptions(), PartitionOptions(directory, 60)
            )
            readers = chunked_merge.make_partition_readers(
                partitioned_files, recipe.pipeline.read_options.merging
            )
        assert len(readers) > 3 and pickle.loads(pickle.dumps(readers[-1]))().row_count < 10
        (_, output_bytes, _), _ = assert_streaming_matches(recipe, paths, "out.csv", 60)
        assert output_bytes.splitlines()[-1].startswith(b"60.019,19.75,")
