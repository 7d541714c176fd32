"""A subprocess that imports slow libraries, and then calls the functions that need them.

An import holds the GIL, so only another process can overlap it with other work. The worker only
saves time: if it is absent or fails, the caller's process computes the same result.
`concurrent.futures` has no such fallback, and its worker outlives a parent that is killed.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import cast

from pulcro.runtime.parallel import raise_if_cancelled


class _Worker:
    def __init__(self, module_name: str) -> None:
        self.lock = Lock()  # one call at a time
        self.process = subprocess.Popen(
            # With -P, the worker imports from the caller's `sys.path` only.
            [sys.executable, "-P", "-m", module_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def call_function[Result](self, function: Callable[[], Result]) -> Result:
        with self.lock:
            assert self.process.stdin and self.process.stdout
            # A closed pipe raises ValueError.
            with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
                self.process.stdin.write(pickle.dumps(function))
                self.process.stdin.flush()
                return cast(Result, pickle.load(self.process.stdout))
            self.process.kill()
            raise_if_cancelled()
            return function()  # under the lock, since concurrent imports can fail


_workers: list[_Worker] = []  # process-wide, because any thread can make a call


@contextmanager
def start_worker(module_name: str) -> Iterator[None]:
    """Run a module that calls `serve_calls` in a subprocess, until the block ends."""
    try:
        worker = _Worker(module_name)
    except OSError:  # such as a limit on the number of processes
        worker = None
    if worker is None:
        yield
        return
    _workers.append(worker)
    try:
        yield
    finally:
        _workers.remove(worker)
        worker.process.kill()
        with suppress(OSError), worker.process:  # closes the pipes, and waits for the process
            pass


def has_worker() -> bool:
    return bool(_workers)


def call_in_worker[Result](function: Callable[[], Result]) -> Result:
    """Return the result of the picklable `function`, computed in the worker if there is one."""
    for worker in _workers[-1:]:
        return worker.call_function(function)
    return function()


def serve_calls(setup: Callable[[], object]) -> None:
    """Answer calls until standard input closes. An exception ends the process."""
    with os.fdopen(os.dup(1), "wb") as results, suppress(EOFError):
        os.dup2(2, 1)  # so that no library prints among the results
        setup()
        while True:
            results.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
            results.flush()
