"""Notices. Any layer may emit them, and the caller decides where they go."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pulcro.errors import PulcroWarning

_notices: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class Notice(str):
    """A message with a `topic`: a value that identifies its condition, whatever the wording.

    Partitions can report one condition with different examples. Only the first is shown.
    """

    topic: Hashable


def get_topic(message: str) -> Hashable:
    return message.topic if isinstance(message, Notice) else message


def emit_notice(text: str, topic: Hashable = None) -> None:
    """Report something that was assumed, skipped or impossible.

    Outside `collect_notices`, `text` is issued as a PulcroWarning.
    """
    if topic is not None:
        text = Notice(text)
        text.topic = topic
    notices = _notices.get()
    if notices is None:
        warnings.warn(text, PulcroWarning, stacklevel=2)
    elif text not in notices:
        notices.append(text)


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Collect the distinct notices that the block emits in a list."""
    notices: list[str] = []
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)


@contextmanager
def prefix_notices(prefix: str) -> Iterator[None]:
    """Emit the notices of the block with `prefix` before each."""
    with collect_notices() as notices:
        yield
    for text in notices:
        emit_notice(f"{prefix}: {text}")
