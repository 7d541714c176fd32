"""The layout of text for the terminal."""

import re
import textwrap
from collections.abc import Iterable

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match.group())[1:-1], text)


def format_section(title: str, pairs: Iterable[tuple[str, str]], width: int) -> list[str]:
    """Return the lines of a section with one wrapped paragraph for each (label, text) pair."""
    pairs = list(pairs)
    label_width = max((len(label) + 2 for label, _ in pairs if label), default=0)
    paragraphs = [
        textwrap.fill(
            escape_control_characters(text),
            max(width, 60),
            initial_indent="  " + label.ljust(label_width if label else 0),
            subsequent_indent=" " * (2 + (label_width if label else 2)),
            break_on_hyphens=False,
        )
        for label, text in pairs
    ]
    return ["", title, *paragraphs] if paragraphs else []
