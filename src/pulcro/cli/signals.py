"""Termination signals, which the command handles like Ctrl-C. The library installs no handler."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, current_thread, main_thread

from pulcro.runtime.parallel import cancel_event

# Seconds in which a further signal does not interrupt the cleanup. `timeout` sends two at once.
CLEANUP_TIMEOUT = 5.0
_SIGNAL_NAMES = ("SIGTERM", "SIGHUP", "SIGBREAK")  # SIGHUP is POSIX only, SIGBREAK Windows only


class Terminated(KeyboardInterrupt):
    """A termination signal arrived. The only argument is its number."""


def get_exit_status(interrupt: KeyboardInterrupt) -> int:
    return 128 + int(interrupt.args[0] if isinstance(interrupt, Terminated) else signal.SIGINT)


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise `Terminated` in the block on a termination signal, unless the signal is ignored."""
    signal_numbers: list[int] = []
    cleanup_deadline, termination_event = 0.0, Event()

    def handle_signal(signal_number: int, _frame: object) -> None:
        nonlocal cleanup_deadline
        if time.monotonic() >= cleanup_deadline:
            cleanup_deadline = time.monotonic() + CLEANUP_TIMEOUT
            signal_numbers.append(signal_number)
            termination_event.set()  # cancels the work even if a finalizer discards the exception
            raise Terminated(signal_number)

    with ExitStack() as stack, cancel_event.set(termination_event):
        for name in _SIGNAL_NAMES if current_thread() is main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        try:
            yield
        except BaseException:
            if not signal_numbers:
                raise
            stack.pop_all()  # the process is exiting, and its cleanup still needs the handler
            # A library may have converted the exception to an error of its own.
            raise Terminated(signal_numbers[0]) from None
