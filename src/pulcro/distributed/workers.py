"""Connect to Dask and submit tasks.

A task reads files, writes files and returns small statistics. Any task can therefore be retried on
another worker, and neither the workers nor the client hold more than a partition of the table.
"""

# mypy: disable-error-code="no-untyped-call,import-untyped"

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import dask
from dask.delayed import delayed
from distributed import Client, KilledWorker, LocalCluster, default_client

from pulcro.errors import PulcroError
from pulcro.evaluation.models import suppress_warnings
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.parallel import get_thread_count, limit_threads
from pulcro.runtime.progress import report_progress

CONNECT_TIMEOUT = 5  # seconds
FIRST_WORKER_TIMEOUT = 300  # Seconds. An adaptive cluster may start its workers only on demand.


@dataclass(frozen=True)
class WorkerPool:
    client: Any

    def map_tasks[Result](
        self, function: Callable[..., Result], items: Iterable[Any], *arguments: Any
    ) -> list[Result]:
        """Return `function(item, *arguments)` for every item, in order."""
        return list(self.stream_tasks(function, items, *arguments))

    def stream_tasks[Result](
        self, function: Callable[..., Result], items: Iterable[Any], *arguments: Any
    ) -> Iterator[Result]:
        """Yield `function(item, *arguments)` for every item, in order, and re-emit its notices."""
        # Unlike scattered data, a task is recomputed when its worker is lost.
        payload = delayed(cloudpickle.loads)(cloudpickle.dumps((function, arguments)))
        task, name = delayed(_run_task), f"{function.__name__}-{secrets.token_hex(8)}"
        tasks = [
            task(payload, item, dask_key_name=f"{name}-{index}") for index, item in enumerate(items)
        ]
        futures = self.client.compute(tasks, optimize_graph=False)[::-1]
        try:
            while futures:
                result, notices = futures.pop().result()
                for text in notices:
                    emit_notice(text)
                yield result
        except KilledWorker as error:
            raise PulcroError(
                "The workers died repeatedly on one partition of the table, most likely for "
                "lack of memory. Give each worker more memory, or fewer threads."
            ) from error
        except CancelledError as error:
            raise PulcroError(
                "The job was cancelled, or the scheduler was lost. Check it, and try again."
            ) from error
        finally:
            self.client.cancel(futures)

    def require_paths(self, paths: Iterable[Path], hint: str) -> None:
        """Raise `PulcroError` with `hint` if any worker cannot access one of `paths`."""
        paths = list(paths)
        for missing_path in self.client.run(_find_missing_path, paths, on_error="ignore").values():
            if missing_path:
                raise PulcroError(f'The workers cannot see "{missing_path}". {hint}')


def _run_task[Result](
    payload: tuple[Callable[..., Result], tuple[Any, ...]], item: Any
) -> tuple[Result, Any]:
    function, arguments = payload
    with collect_notices() as notices, limit_threads(1), suppress_warnings():
        return function(item, *arguments), notices


def _find_missing_path(paths: list[Path]) -> Path | None:
    return next((path for path in paths if not path.exists()), None)


@contextmanager
def connect_workers(scheduler: str | None) -> Iterator[WorkerPool]:
    """Connect to `scheduler`; without one, use the default client or start a local cluster."""
    with ExitStack() as stack:
        # The tasks embed the fitted pipeline, which may be large.
        stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"})
        )
        client = (
            stack.enter_context(_connect_client(scheduler)) if scheduler else _get_default_client()
        )
        if client is None:
            report_progress("Starting the workers")
            client = stack.enter_context(
                Client(stack.enter_context(_start_default_cluster()), set_as_default=False)
            )
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT)
        except TimeoutError as error:
            raise PulcroError("The scheduler has no workers. Start some, and try again.") from error
        yield WorkerPool(client)


def _get_default_client() -> Any:
    try:
        return default_client()
    except ValueError:
        return None


def _connect_client(address: str) -> Any:
    report_progress("Connecting to the scheduler")
    try:
        return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PulcroError(
            f'No Dask scheduler answers at "{address}". Check that it runs, and that the address '
            "has the form tcp://HOST:PORT. Without --scheduler, workers start on this machine."
        ) from error


def _start_default_cluster() -> Any:
    # Dask cannot close a cluster that is still starting, so an interrupt waits for the start.
    executor = ThreadPoolExecutor(1)
    future = executor.submit(start_local_cluster, get_thread_count())
    executor.shutdown(wait=False)
    try:
        return future.result()
    except KeyboardInterrupt:
        if future.exception() is None:
            future.result().close()
        raise
    except RuntimeError as error:
        raise PulcroError(
            "The workers did not start. In a script, call pulcro under "
            '`if __name__ == "__main__":`, since each worker imports the script.'
        ) from error


def start_local_cluster(worker_count: int, **settings: Any) -> Any:
    """Start `worker_count` single-threaded worker processes that listen on loopback only."""
    # Tasks leave nothing to spill, so a worker that paused for memory would never resume.
    disabled_settings = ("distributed.worker.memory.pause", "distributed.worker.profile.enabled")
    with dask.config.set(dict.fromkeys(disabled_settings, False)):
        return LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            env={"POLARS_MAX_THREADS": "1"},
            silence_logs=logging.CRITICAL,
            **settings,
        )
