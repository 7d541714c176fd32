"""Process-wide settings for small inputs, on which fixed costs take most of a command's time."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pulcro.runtime.parallel import get_thread_count, limit_threads
lazy from pulcro.runtime.subprocess_worker import start_worker

MAX_SMALL_BYTES = 4_000_000


@contextmanager
def optimize_small_input(
    paths: Sequence[Path], jobs: int | None, *, fits_models: bool = False
) -> Iterator[None]:
    """If the files are small, give Polars one thread, and the model libraries a subprocess."""
    with limit_threads(jobs):
        is_applicable = (
            get_thread_count() > 1
            and "polars" not in sys.modules
            and all(map(os.path.isfile, paths))
            and sum(map(os.path.getsize, paths)) <= MAX_SMALL_BYTES
        )
    if is_applicable:
        # A query on a few thousand rows takes twice the CPU time if it is split between threads.
        os.environ["POLARS_MAX_THREADS"] = "1"
    has_worker = is_applicable and fits_models
    with start_worker("pulcro.evaluation.external_models") if has_worker else nullcontext():
        yield
