import os
import threading
from functools import partial

import pytest

from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.parallel import limit_threads
from pulcro.runtime.subprocess_worker import call_in_worker, has_worker, start_worker
from pulcro.runtime.workers import MIN_PARALLEL_ROWS, map_parallel, run_concurrently

WORKER_SOURCE = """
from pulcro.runtime.subprocess_worker import serve_calls
serve_calls(lambda: print("output of a library", flush=True))
"""


@pytest.fixture
def module_name(tmp_path, monkeypatch):
    (tmp_path / "printing_worker.py").write_text(WORKER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return "printing_worker"


def test_calls_from_several_threads_run_in_the_worker(module_name):
    with start_worker(module_name), limit_threads(4):
        worker_pid = call_in_worker(os.getpid)
        results = map_parallel(lambda size: call_in_worker(partial(bytes, size)), [10**6, 0, 5, 9])
    assert worker_pid != os.getpid()
    assert list(map(len, results)) == [10**6, 0, 5, 9]
    assert not has_worker()
    assert call_in_worker(os.getpid) == os.getpid()


def test_an_error_in_the_worker_is_raised_by_the_caller(module_name):
    with start_worker(module_name):
        with pytest.raises(ValueError, match="invalid literal"):
            call_in_worker(partial(int, "x"))
        assert call_in_worker(os.getpid) == os.getpid()


def test_the_caller_computes_the_result_if_the_worker_cannot_start():
    with start_worker("no_such_module"):
        assert call_in_worker(partial(len, bytes(10**6))) == 10**6


@pytest.mark.parametrize(
    ("jobs", "row_count", "is_concurrent"),
    [(2, 10, True), (1, 10, False), (2, MIN_PARALLEL_ROWS, False)],
)
def test_concurrent_stages_keep_the_order_of_notices(jobs, row_count, is_concurrent):
    has_second_finished = threading.Event()

    def run_first():
        has_overlapped = has_second_finished.wait(30 if is_concurrent else 0)
        emit_notice("first")
        return has_overlapped

    def run_second():
        emit_notice("second")
        has_second_finished.set()
        return 2

    with limit_threads(jobs), collect_notices() as notices:
        assert run_concurrently(run_first, run_second, row_count) == (is_concurrent, 2)
    assert notices == ["first", "second"]
