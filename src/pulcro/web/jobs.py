"""Cancellable background jobs that report their progress."""

import logging
import time
from collections.abc import Callable
from threading import Event, Lock, Thread

from pulcro.errors import PulcroError
from pulcro.evaluation.models import import_libraries
from pulcro.runtime.parallel import Cancelled, cancel_event
from pulcro.runtime.progress import observe_progress

_import_lock = Lock()


class Job(Thread):
    """Runs `function`, and then `finish` with its result, or else with a message for the user."""

    def __init__[Value](
        self,
        title: str,
        function: Callable[[], Value],
        finish: Callable[[Job, Value | None, str | None], None],
    ) -> None:
        super().__init__(target=lambda: finish(self, *self._call_function(function)), daemon=True)
        self.title, self.progress_message = title, "Starting"
        self._cancel_event, self._start_time = Event(), time.monotonic()

    @property
    def elapsed_seconds(self) -> int:
        return int(time.monotonic() - self._start_time)

    def request_cancellation(self) -> None:
        self._cancel_event.set()

    def _set_progress(self, message: str) -> None:
        self.progress_message = message

    def _call_function[Value](
        self, function: Callable[[], Value]
    ) -> tuple[Value | None, str | None]:
        cancel_event.set(self._cancel_event)
        try:
            with _import_lock:
                import_libraries()
            with observe_progress(self._set_progress):
                return function(), None
        except Cancelled:
            return None, "You cancelled the job."
        except (PulcroError, OSError) as error:
            return None, str(error)
        except MemoryError:
            return None, "The table does not fit in memory. Try fewer rows or columns."
        except BaseException as error:  # a panic in Polars is not an Exception
            logging.getLogger(__name__).exception("%s failed", self.title)
            return None, (
                f"This failed because of a bug in pulcro ({type(error).__name__}). The terminal "
                "has the details."
            )
