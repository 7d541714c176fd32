"""Work that exceeds the available memory fails before it starts, and other work is unaffected."""

import gzip
import subprocess
import sys
import tracemalloc
from math import inf
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import run_cli, to_table

import pulcro
from pulcro.core.costs import NeighborSearchCost
from pulcro.methods import list_methods
from pulcro.methods.outliers.lof import LocalOutlierFactor
from pulcro.recipe.fitting import bind_step
from pulcro.recipe.runner import PipelineState
from pulcro.runtime import memory
from pulcro.tables.reading import byte_source, memory_estimate

GIB = 2**30


def make_system_root(root, cgroups, limits, swap_gib=0):
    files = {
        "proc/meminfo": f"MemAvailable:  {8 * 2**20} kB\nSwapFree: {swap_gib * 2**20} kB\n",
        "proc/self/status": f"Name:\tpython\nRssAnon:\t {2**20} kB\n",
        "proc/self/cgroup": cgroups,
    } | {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in limits.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("cgroups", "limits", "swap_gib", "expected_gib"),
    [
        ("0::/\n", {"memory.max": "max"}, 0, 8),
        ("0::/\n", {"memory.max": 3 * GIB}, 0, 2),
        ("0::/\n", {"memory.max": 3 * GIB}, 4, 6),
        ("0::/\n", {"memory.max": 64 * GIB}, 0, 8),
        ("0::/a/b\n", {"a/memory.max": 4 * GIB, "a/b/memory.max": "max"}, 0, 3),
        ("0::/a\n", {"b/memory.max": 2 * GIB}, 0, 8),
        ("4:memory:/docker/f3\n0::/\n", {"memory/memory.limit_in_bytes": 2 * GIB}, 0, 1),
    ],
)
def test_available_bytes_is_minimum_of_host_and_cgroup(
    tmp_path, cgroups, limits, swap_gib, expected_gib
):
    assert (
        memory.get_available_bytes(make_system_root(tmp_path, cgroups, limits, swap_gib))
        == expected_gib * GIB
    )


def test_available_bytes_is_infinite_without_proc_files(tmp_path):
    assert memory.get_available_bytes(tmp_path) == inf


@pytest.fixture
def set_available_bytes(monkeypatch):
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    return lambda byte_count: monkeypatch.setattr(memory, "get_available_bytes", lambda: byte_count)


def make_frame(row_count, column_count=10):
    values = np.random.default_rng(0).normal(size=(row_count, column_count)).round(4)
    return pl.DataFrame(values).with_columns(y=np.where(values[:, 0] > 1.3, "high", "low"))


def write_frame(frame, path):
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    else:
        text = frame.write_csv().encode("utf-16" if "16" in path.name else "utf-8")
        path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)
    return path


def test_oversized_file_is_rejected_before_reading(tmp_path, set_available_bytes, monkeypatch):
    path = write_frame(make_frame(30_000), tmp_path / "long.csv")
    set_available_bytes(5 * 2**20)
    monkeypatch.setattr(byte_source.ByteSource, "from_path", None)
    result = run_cli("clean", path, "--target", "y", "--out", tmp_path / "out")
    assert result.status == 2
    assert 'Reading "long.csv" needs at least 11 MiB of memory, and 5 MiB is free.' in result.err
    assert "--engine dask" in result.err


def test_file_estimates_are_summed_unless_streaming(tmp_path, set_available_bytes):
    paths = [write_frame(make_frame(3000), tmp_path / f"{index}.csv") for index in range(3)]
    recipe = pulcro.clean(make_frame(50), plan=["impute.median"]).recipe
    set_available_bytes(memory_estimate.estimate_bytes(paths[:1]))
    assert len(recipe.apply(paths[0])) == 3000
    with pytest.raises(pulcro.PulcroError, match=r"Reading 3 files.*pulcro apply"):
        recipe.apply(paths)
    assert recipe.apply_to_file(paths, tmp_path / "all.csv") == 9000


PEAK_MEMORY_SCRIPT = """
import re, sys
from pathlib import Path
from pulcro.tables import reading

def read_status_bytes(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

before = read_status_bytes("VmRSS")
reading.read_files([Path(sys.argv[1])])
print(read_status_bytes("VmHWM") - before)
"""


@pytest.mark.skipif(
    not Path("/proc/self/status").exists(), reason="It reads peak memory from /proc."
)
@pytest.mark.parametrize("name", ["a.csv", "a16.csv.gz", "a.parquet"])
def test_read_estimate_is_close_lower_bound_of_peak_memory(tmp_path, name):
    path = write_frame(make_frame(600_000 if "parquet" in name else 200_000), tmp_path / name)
    peak_bytes = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, path]))
    assert peak_bytes / 3 < memory_estimate.estimate_bytes([path]) < peak_bytes


@pytest.mark.parametrize(
    "method",
    [method for method in list_methods() if isinstance(method.cost, NeighborSearchCost)],
    ids=lambda m: m.key,
)
def test_neighbor_search_estimate_is_lower_bound(method):
    train = to_table(make_frame(400, 30).with_columns(y=pl.col("column_0") > 0), "y")
    step = bind_step(method(), train, 0, "")
    step.propose_edits(train.take(np.arange(60)))  # so that imports are not counted
    tracemalloc.start()
    try:
        step.propose_edits(train)
        assert 0 < step.estimate_memory(train) < tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("outliers.lof", r"Step 1 \(outliers.lof\), on 2,000 rows, needs at least"),
        ("balance.random_over", r"Step 1 \(balance.random_over\), on 2,000 rows, needs"),
        ("transform.polynomial", r"transform.polynomial, to make \d+ columns of 2,000 rows,"),
    ],
)
def test_step_exceeding_available_memory_raises(set_available_bytes, key, message):
    def run_clean():
        return pulcro.clean(make_frame(2000), "y", plan=[key], holdout=0).train

    set_available_bytes(100_000)
    with pytest.raises(pulcro.PulcroError, match=message):
        run_clean()
    set_available_bytes(inf)
    expected = run_clean()
    set_available_bytes(2_000_000)
    assert run_clean().equals(expected)


def test_search_folds_skip_memory_check(set_available_bytes):
    table = to_table(make_frame(200), "y")
    state = PipelineState.from_split(table, table.take(np.arange(0)), 0)
    expected_ids = state.run_step(LocalOutlierFactor()).train.ids
    set_available_bytes(0)
    assert np.array_equal(state.run_step(LocalOutlierFactor()).train.ids, expected_ids)
