"""Process-wide settings that concurrent calls hold together."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from threading import Lock


def share_context(
    make_context: Callable[[], AbstractContextManager[object]],
) -> Callable[[], AbstractContextManager[None]]:
    """Return a context manager that the first thread in enters, and the last thread out exits.

    If each thread saved and restored a process-wide setting, a thread that started second and
    ended last would restore the first one's temporary value.
    """
    lock, stack, holders = Lock(), ExitStack(), set[object]()

    @contextmanager
    def hold_context() -> Iterator[None]:
        holder = object()
        try:
            with lock:
                if not holders:
                    stack.enter_context(make_context())
                holders.add(holder)
            yield
        finally:
            with lock:
                holders.discard(holder)
                if not holders:
                    stack.close()

    return hold_context


_catch_user_warnings = partial(warnings.catch_warnings, action="ignore", category=UserWarning)
_share_warning_filter = share_context(_catch_user_warnings)


def ignore_user_warnings() -> AbstractContextManager[None]:
    """Ignore UserWarning in a block. Filters are process-wide, except in free-threaded builds."""
    return _catch_user_warnings() if sys.flags.context_aware_warnings else _share_warning_filter()
