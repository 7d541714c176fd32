"""Ctrl-C, or an error in one task, cancels the concurrent tasks."""

import signal
import subprocess
import sys
from threading import Barrier, Event

import pytest

from pulcro.runtime.parallel import (
    Cancelled,
    has_running_workers,
    limit_threads,
    map_chunks,
    raise_if_cancelled,
)
from pulcro.runtime.workers import map_parallel

TIMEOUT_SECONDS = 60


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
def test_error_cancels_sibling_tasks_and_nested_threads(error_type):
    barrier, cancelled_chunks = Barrier(3), []

    def wait_until_cancelled(start, stop):
        barrier.wait(TIMEOUT_SECONDS)
        try:
            for _ in range(100 * TIMEOUT_SECONDS):
                raise_if_cancelled()
                Event().wait(0.01)
        except Cancelled:
            cancelled_chunks.append(start)
            raise

    def run_task(should_fail):
        if should_fail:
            barrier.wait(TIMEOUT_SECONDS)
            raise error_type
        map_chunks(wait_until_cancelled, 2, cost=1e9)

    with limit_threads(4), pytest.raises(error_type):
        map_parallel(run_task, [True, False])
    assert sorted(cancelled_chunks) == [0, 1]
    with limit_threads(2):
        assert map_parallel(abs, [-1, -2, -3]) == [1, 2, 3]


def test_error_of_lowest_index_task_is_raised():
    failure_event = Event()

    def run_task(error):
        if error is KeyError:
            failure_event.wait(TIMEOUT_SECONDS)
            Event().wait(0.05)
            raise_if_cancelled()
        failure_event.set()
        raise error

    with limit_threads(2), pytest.raises(KeyError):
        map_parallel(run_task, [KeyError, IndexError, ValueError])


def test_no_workers_remain_after_completion():
    with limit_threads(2):
        map_parallel(abs, [-1, -2])
    assert not has_running_workers()


BLOCKING_SCRIPT = """
import sys, threading
from pathlib import Path
import polars  # its SIGINT handler prevents Ctrl-C from interrupting a wait
from pulcro.cli.terminal import run_in_terminal
from pulcro.runtime.parallel import limit_threads
from pulcro.runtime.workers import map_parallel
from pulcro.tables.reading import read_files

def block_forever(is_first):
    if is_first:
        threading.Event().wait(0.3)
        print("started", flush=True)
    threading.Event().wait()

with run_in_terminal():
    if sys.argv[1].isdigit():
        with limit_threads(int(sys.argv[1])):
            map_parallel(block_forever, [True, False])
    polars.read_csv = lambda *_, **__: block_forever(True)
    read_files([Path(sys.argv[1])])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal.")
@pytest.mark.parametrize("jobs_or_file", ["1", "2", "table.csv"])
def test_sigint_exits_despite_blocked_threads(jobs_or_file, tmp_path):
    (tmp_path / "table.csv").write_text("age,town\n31,Faro\n58,Beja\n")

    def restore_default_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", BLOCKING_SCRIPT, jobs_or_file]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=restore_default_sigint, **pipes
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            process.kill()
    assert (process.returncode, stderr) == (130, "Interrupted. No partial output was left.\n")
