"""Parallel writers, locks, permissions, and process-wide settings under several threads."""

import errno
import os
import stat
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import signal_driver
from samples import make_mixed_frame
from signal_driver import SAVED_NAMES, save_outputs, stage_outputs
from threadpoolctl import ThreadpoolController

import pulcro
from pulcro.pipeline.options import Options
from pulcro.pipeline.stages import configure_runtime
from pulcro.runtime import locks
from pulcro.runtime.files import write_private_file
from pulcro.runtime.locks import FileLock
from pulcro.runtime.temp_directories import LockedTempDirectory
from pulcro.tables.atomic_output import is_unmodified_output, stage_files
from pulcro.tables.output_manifest import MANIFEST_NAME
from pulcro.tables.output_transaction import LOCK_NAME

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It checks permission bits.")
ROUND_COUNT = 15
WRITER_SCRIPT = f"""
import sys
from pathlib import Path
from signal_driver import save_outputs, stage_outputs
root, writer = Path(sys.argv[1]), sys.argv[2]
for index in range({ROUND_COUNT}):
    print(flush=True)
    input()
    save_outputs(root / str(index), writer)
    names = [f"out/{{writer}}.csv", f"logs/{{writer}}.csv"]
    stage_outputs(root / str(index), writer, names if writer == "a" else names[::-1])
"""


def test_two_writers_lose_no_manifest_entry_and_mix_no_files(tmp_path):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(signal_driver.__file__).parent), *sys.path])
    }
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", WRITER_SCRIPT, tmp_path, writer],
                    env=environment,
                    **options,
                )
            )
            for writer in "ab"
        ]
        for _ in range(ROUND_COUNT):  # start each round in both at once
            assert all(process.stdout.readline() for process in processes)
            for process in processes:
                process.stdin.write(b"\n")
    assert [process.returncode for process in processes] == [0, 0]
    for root in tmp_path.iterdir():
        paths = [path for path in root.glob("*/*") if path.name != MANIFEST_NAME]
        assert len(paths) == len(SAVED_NAMES) + 4 and all(map(is_unmodified_output, paths))
        shared_names = ("train.csv", "summary.json", "parts.parquet/part-0")
        assert len({(root / "out" / name).read_text() for name in shared_names}) == 1


def test_run_in_progress_is_not_swept_and_keeps_the_other_entry(tmp_path):
    with stage_files([tmp_path / "slow.csv"], ()) as (path,):
        path.write_text("slow")
        stage_outputs(tmp_path, "fast", ["fast.csv"])
    assert is_unmodified_output(tmp_path / "slow.csv")
    assert is_unmodified_output(tmp_path / "fast.csv")


def test_file_that_the_user_creates_during_a_run_is_kept(tmp_path):
    with (
        pytest.raises(pulcro.PulcroError, match="did not write it"),
        stage_files([tmp_path / "rows.csv"], ()) as (path,),
    ):
        path.write_text("new")
        (tmp_path / "rows.csv").write_text("mine")
    assert (tmp_path / "rows.csv").read_text() == "mine"


def test_sweep_removes_only_abandoned_directories(tmp_path):
    (user_directory := tmp_path / ".pulcro-temp-notes").mkdir()
    abandoned = LockedTempDirectory(tmp_path)
    with LockedTempDirectory(tmp_path) as active_path:
        abandoned.abandon_directory()
        LockedTempDirectory(tmp_path).remove_directory()
        assert set(tmp_path.iterdir()) == {user_directory, active_path}


def test_lock_timeout_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)
    (tmp_path / "out").mkdir()
    with FileLock(tmp_path / "out" / LOCK_NAME), pytest.raises(ValueError, match="Another run"):
        save_outputs(tmp_path, "new")
    assert not list((tmp_path / "out").iterdir())


def test_file_system_without_locks_is_written_but_not_swept(tmp_path, monkeypatch):
    def refuse_lock(_descriptor):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locks, "_lock_descriptor", refuse_lock)
    with LockedTempDirectory(tmp_path) as active_path:
        stage_outputs(tmp_path, "new", ["rows.csv"])
        assert active_path.exists() and (tmp_path / "rows.csv").read_text() == "new"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix_only
def test_rerun_keeps_restrictive_permissions(tmp_path):
    save_outputs(tmp_path, "old")
    default_mode = get_mode(tmp_path / "out/summary.json")
    modes = {"train.csv": 0o400, "parts.parquet": 0o700, "parts.parquet/part-0": 0o600}
    for name, mode in modes.items():
        (tmp_path / "out" / name).chmod(mode)
    save_outputs(tmp_path, "new")
    modes["summary.json"] = default_mode
    assert {name: get_mode(tmp_path / "out" / name) for name in modes} == modes
    assert (tmp_path / "out/train.csv").read_text() == "new"


@posix_only
def test_group_permissions_never_pass_to_another_group(tmp_path, monkeypatch):
    def refuse_change(*_):
        raise PermissionError

    save_outputs(tmp_path, "old")
    (path := tmp_path / "out/train.csv").chmod(0o640)
    groups = set(os.getgroups() if os.geteuid() else [4321]) - {path.stat().st_gid}
    if not groups:
        pytest.skip("The user has only one group.")
    os.chown(path, -1, group := groups.pop())
    save_outputs(tmp_path, "new")
    assert path.stat().st_gid == group
    monkeypatch.setattr(os, "chown", refuse_change)
    save_outputs(tmp_path, "next")
    assert get_mode(path) == 0o600


@posix_only
def test_private_file_is_replaced_atomically(tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_private_file(path := tmp_path / "project.json", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_private_file(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes(), get_mode(path)) == ([path], b"old", 0o600)


def test_overlapping_calls_restore_blas_threads_and_warning_filters():
    pulcro.diagnose(make_mixed_frame(10))  # loads the libraries
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        pytest.skip("The BLAS library has no thread control.")

    def get_thread_counts():
        return {library["num_threads"] for library in blas.info()}

    def set_thread_count(count):
        with ThreadPoolExecutor(1) as thread:  # while it lives, only it may change the count
            thread.submit(blas.limit, limits=count).result()

    original_count, filters = max(get_thread_counts()), list(warnings.filters)
    set_thread_count(3)
    try:
        expected_counts = get_thread_counts()
        calls = [configure_runtime(Options()) for _ in range(2)]
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            first.submit(calls[0].__enter__).result()
            second.submit(calls[1].__enter__).result()
            first.submit(calls[0].__exit__, None, None, None).result()
            assert second.submit(get_thread_counts).result() == {1}
            second.submit(calls[1].__exit__, None, None, None).result()
        assert (get_thread_counts(), warnings.filters) == (expected_counts, filters)
    finally:
        set_thread_count(original_count)
