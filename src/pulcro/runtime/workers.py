"""Parallel maps over tasks and columns, with the same result at any thread count."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from functools import cache, partial
from threading import current_thread, main_thread
from typing import Any

lazy from threadpoolctl import ThreadpoolController

from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.parallel import get_thread_count, limit_threads, raise_if_cancelled, run_tasks
from pulcro.runtime.shared_context import share_context

MIN_PARALLEL_ROWS = 50_000


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function(item)` for each item, in order. The tasks divide the thread limit."""
    items = list(items)
    thread_count = min(get_thread_count(), len(items))

    def run_unless_cancelled(item: Item) -> Result:
        raise_if_cancelled()
        return function(item)

    if thread_count <= 1:
        return run_interruptibly(lambda: [run_unless_cancelled(item) for item in items])
    threads_per_task = get_thread_count() // thread_count

    def run_with_limit(item: Item) -> Result:
        with limit_threads(threads_per_task):
            return function(item)

    return run_tasks((partial(run_with_limit, item) for item in items), thread_count, Context)


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second], row_count: int
) -> tuple[First, Second]:
    """Return the results of two independent stages, and emit their notices in order.

    They overlap below `MIN_PARALLEL_ROWS` rows. On more, each can use all threads by itself.
    """
    thread_count = get_thread_count()
    if thread_count == 1 or row_count >= MIN_PARALLEL_ROWS:
        return first(), second()

    def run_stage(function: Callable[[], Any]) -> tuple[Any, list[str]]:
        with limit_threads(thread_count // 2), collect_notices() as notices:
            return function(), notices

    (first_result, first_notices), (second_result, second_notices) = run_tasks(
        [partial(run_stage, first), partial(run_stage, second)], 2, copy_context
    )
    for text in first_notices + second_notices:
        emit_notice(text)
    return first_result, second_result


def run_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Call `function` off the main thread, because a long native call would block Ctrl-C."""
    if current_thread() is not main_thread():
        return function()
    return run_tasks([function], 1, copy_context)[0]


def map_columns[Result](
    function: Callable[[str], Result], names: Iterable[str], row_count: int
) -> dict[str, Result]:
    """Return `function(name)` by column name, in parallel from `MIN_PARALLEL_ROWS` rows."""
    names = list(names)
    mapper = map_parallel if row_count >= MIN_PARALLEL_ROWS else map
    return dict(zip(names, mapper(function, names), strict=True))


@contextmanager
def configure_threads(jobs: int | None) -> Iterator[None]:
    """Limit a block to `jobs` threads, and BLAS to one, whose rounding depends on its threads."""
    # Some BLAS libraries have one limit for the process, and others one for each thread.
    with limit_threads(jobs), _limit_process_blas(), _limit_blas():
        yield


@share_context
@contextmanager
def _limit_process_blas() -> Iterator[None]:
    # threadpoolctl lets only the thread that limited OpenBLAS restore it, and the caller's thread
    # may finish before the other holders. So a dedicated thread does both.
    _get_threadpool_controller()  # its import is slow, and must stay interruptible
    with ThreadPoolExecutor(1, "pulcro-blas") as executor:
        stack = ExitStack()
        try:
            executor.submit(lambda: stack.enter_context(_limit_blas())).result()
            yield
        finally:
            executor.submit(stack.close).result()


def _limit_blas() -> Any:
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    import scipy.linalg.cython_blas  # noqa: F401  (loads SciPy's own BLAS, to limit it too)

    return ThreadpoolController()
