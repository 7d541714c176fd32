"""End-to-end tests of `clean` and `apply` on public tables. The benchmarks run all of them."""

import csv
import gzip

import pytest
from samples import read_csv_rows, run_cli

TABLE_STRIDE = 3
CHECKED_NAMES = ("titanic", "occupancy_train")  # these have assertions of their own
SHARD_COUNT = 5  # distributes the tables over the test workers
SEARCH_STRIDE = 4  # the search is slow, so the other tables run with `--mode rules`
MAX_CELLS = 10_000  # of each table
MIN_ROWS = 100  # so that a wide table still gets a test set
EXPECTED_LEAKS = {
    "bike_sharing_daily": {"casual", "registered"},
    "bike_sharing_hourly": {"casual", "registered"},
    "facebook_metrics": {"comment", "like", "share"},
    "autism_adult": {"result"},
}


def read_sampled_rows(path):
    """Return the header and evenly spaced rows. benchmarks/safety_models.py runs all rows."""
    with (gzip.open if path.suffix == ".gz" else open)(
        path, "rt", encoding="utf-8", newline=""
    ) as file:
        header, *rows = csv.reader(file)
    return [header, *rows[:: 1 + len(rows) // max(MAX_CELLS // len(header), MIN_ROWS)]]


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


@pytest.mark.usefixtures("disable_scoring")
@pytest.mark.parametrize("shard", range(SHARD_COUNT))
def test_apply_reproduces_the_test_file_of_clean(shared_directory, tmp_path, shard):
    entries = [
        entry
        for index, entry in enumerate(read_csv_rows(shared_directory / "data" / "manifest.csv"))
        if index % TABLE_STRIDE == 0 or entry["name"] in {*EXPECTED_LEAKS, *CHECKED_NAMES}
    ]
    for index, entry in enumerate(entries[shard::SHARD_COUNT]):
        name, path = entry["name"], tmp_path / f"{entry['name']}.csv"
        header, *rows = read_sampled_rows(shared_directory / "data" / entry["file"])
        write_rows(path, [header, *rows])
        output_directory = tmp_path / name
        is_searched = index % SEARCH_STRIDE == 0 or name == "occupancy_train"
        process = run_cli(
            "clean",
            path,
            "--target",
            entry["target"],
            "--out",
            output_directory,
            "--resources",
            "low",
            "--mode",
            "auto" if is_searched else "rules",
        )
        assert process.status == 0, (name, process.err)
        assert entry["task"] in process.out.splitlines()[0], name

        parts = [record["part"] for record in read_csv_rows(output_directory / "split.csv")]
        held_out_rows = (row for row, part in zip(rows, parts, strict=True) if part == "test")
        write_rows(output_directory / "held_out.csv", [header, *held_out_rows])
        run_cli(
            "apply",
            output_directory / "recipe.pulcro",
            output_directory / "held_out.csv",
            "--out",
            output_directory / "replayed.csv",
        )
        assert (output_directory / "replayed.csv").read_bytes() == (
            output_directory / "test.csv"
        ).read_bytes(), name

        findings = read_csv_rows(output_directory / "findings.csv")
        leaks = {record["column"] for record in findings if record["kind"] == "leak"}
        assert EXPECTED_LEAKS.get(name, set()) <= leaks, name
        assert not leaks & set(read_csv_rows(output_directory / "test.csv")[0]), name
        if name == "titanic":
            assert any(
                record["column"] == "boat" and "leak" in record["kind"] for record in findings
            )
        if name == "occupancy_train":
            assert "Light" in read_csv_rows(output_directory / "test.csv")[0]
