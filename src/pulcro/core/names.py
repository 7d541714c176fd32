"""Names for new columns and categories."""

from collections.abc import Container


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, with underscores appended until it is not in `used_names`.

    >>> make_unique_name("source", ["source", "source_"])
    'source__'
    """
    while name in used_names:
        name += "_"
    return name
