"""Listeners for kernel compilation. Registering one does not import Numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Process-wide, because any thread can trigger a compilation.
_listeners: list[Callable[[], None]] = []


@contextmanager
def observe_compilation(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` for each function compiled in the block. Only the latest one is called."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def notify_compilation() -> None:
    for listener in _listeners[-1:]:
        listener()
