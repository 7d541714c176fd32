"""Thread limits, cancellation, and a thread pool for functions that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import partial
from threading import Event

from pulcro.errors import PulcroError

# Work is measured in simple operations. A core runs at least 1e9 per second.
_MIN_CHUNK_OPERATIONS = 2e6
_MAX_CHUNK_OPERATIONS = 1e9
_CHUNKS_PER_THREAD = 16  # balances the load when chunks are uneven
# Seconds. Once Polars is imported, Ctrl-C does not interrupt a wait without a timeout.
_POLL_INTERVAL = 0.1
# Seconds that an interrupt waits for threads that are inside a library call.
_SHUTDOWN_TIMEOUT = 1.0
_THREAD_NAME = "pulcro-worker"

_thread_limit: ContextVar[int | None] = ContextVar("jobs", default=None)
cancel_event: ContextVar[Event | None] = ContextVar("stop", default=None)
# One event for each enclosing `run_tasks` call, which sets it when it needs no more results.
_abort_events: ContextVar[tuple[Event, ...]] = ContextVar("abort_events", default=())


class Cancelled(BaseException):
    """The work was cancelled. Like `KeyboardInterrupt`, `except Exception` does not catch it."""


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if `cancel_event` is set, or an enclosing `run_tasks` has aborted."""
    caller_event = cancel_event.get()
    if (caller_event and caller_event.is_set()) or any(
        event.is_set() for event in _abort_events.get()
    ):
        raise Cancelled


@contextmanager
def limit_threads(jobs: int | None) -> Iterator[None]:
    """Limit a block to `jobs` threads. None and -1 allow every core, and -2 all but one."""
    if jobs == 0:
        raise PulcroError("jobs cannot be 0. Pass 1 or more, or -1 to use every core.")
    if jobs is not None and jobs < 0:
        jobs = max((os.process_cpu_count() or 1) + 1 + jobs, 1)
    token = _thread_limit.set(jobs)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def get_thread_count() -> int:
    """Return the current thread limit."""
    return _thread_limit.get() or os.process_cpu_count() or 1


def run_tasks[Result](
    tasks: Iterable[Callable[[], Result]], thread_count: int, context_factory: Callable[[], Context]
) -> list[Result]:
    """Run `tasks` in a new thread pool, and return their results in order.

    Each task runs in a context from `context_factory`; with `copy_context`, its notices reach the
    caller. If tasks fail, the error of the first in order is raised, whatever the thread count.
    That error, or an interrupt, cancels the remaining tasks and the pools nested in them.
    """
    caller_event, abort_event = cancel_event.get(), Event()
    abort_events = (*_abort_events.get(), abort_event)

    def run_task(task: Callable[[], Result]) -> Result:
        cancel_event.set(caller_event)
        _abort_events.set(abort_events)
        raise_if_cancelled()
        return task()

    # A pool for each call, because nested calls would deadlock in a shared one.
    pool, futures, timeout = ThreadPoolExecutor(thread_count, _THREAD_NAME), [], None
    try:
        for task in tasks:
            futures.append(pool.submit(context_factory().run, run_task, task))
        for future in futures:
            while not future.done():
                wait([future], _POLL_INTERVAL)
            if future.exception() is not None:
                break
    except KeyboardInterrupt:
        timeout = _SHUTDOWN_TIMEOUT
        raise
    finally:
        abort_event.set()
        pool.shutdown(wait=not wait(futures, timeout).not_done)
    return [future.result() for future in futures]


def has_running_workers() -> bool:
    """Return whether a worker thread outlived an interrupt. It would block interpreter exit."""
    return any(thread.name.startswith(_THREAD_NAME) for thread in threading.enumerate())


def map_chunks[Result](
    function: Callable[[int, int], Result], item_count: int, cost: float
) -> list[Result]:
    """Return `function(start, stop)` for each chunk of `range(item_count)`, in order.

    `cost` is the approximate operation count of one item. Small inputs run inline. Chunks are kept
    short, because an interrupt or an error waits for the running ones.

    >>> map_chunks(lambda start, stop: (start, stop), 3, cost=1)
    [(0, 3)]
    """
    thread_count = get_thread_count()
    cost = max(cost, 1)
    balanced_size = max(
        item_count / (thread_count * _CHUNKS_PER_THREAD), _MIN_CHUNK_OPERATIONS / cost
    )
    chunk_size = max(1, int(min(balanced_size, _MAX_CHUNK_OPERATIONS / cost)))
    starts = range(0, item_count, chunk_size)
    stops = [min(start + chunk_size, item_count) for start in starts]

    def run_chunk(start: int, stop: int) -> Result:
        raise_if_cancelled()
        return function(start, stop)

    if thread_count == 1 or len(starts) <= 1:
        return list(map(run_chunk, starts, stops, strict=True))
    tasks = (partial(function, *span) for span in zip(starts, stops, strict=True))
    return run_tasks(tasks, thread_count, copy_context)
