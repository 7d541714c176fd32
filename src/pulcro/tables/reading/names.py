"""Column names that are unique and not blank."""

from collections.abc import Sequence

from pulcro.runtime.notices import emit_notice

MAX_NOTICES = 10


def make_unique_names(names: Sequence[object]) -> list[str]:
    """Convert `names` to unique strings, numbering blank ones and adding suffixes to duplicates.

    Each change emits a notice. A valid name never changes: generated names avoid it.
    """
    texts = ["" if name is None else str(name) for name in names]
    reserved_names = set(texts)
    seen_names: set[str] = set()
    stem_counts: dict[str, int] = {}
    result_names, messages = [], []
    for position, name in enumerate(texts, 1):
        is_blank = not name.strip()
        if not is_blank and name not in seen_names:
            seen_names.add(name)
            result_names.append(name)
            continue
        new_name = stem = f"column_{position}" if is_blank else name
        while new_name in reserved_names:
            stem_counts[stem] = stem_counts.get(stem, 1) + 1
            new_name = f"{stem}_{stem_counts[stem]}"
        reserved_names.add(new_name)
        result_names.append(new_name)
        issue = "has no name" if is_blank else f'repeats the name "{name}"'
        messages.append(f'Column {position} {issue}, and was named "{new_name}".')
    if len(messages) > MAX_NOTICES:
        omitted_count = len(messages) - MAX_NOTICES + 1
        messages[-omitted_count:] = [
            f"{omitted_count:,} more blank or repeated names were changed in the same way."
        ]
    for message in messages:
        emit_notice(message)
    return result_names
