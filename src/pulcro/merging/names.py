"""Unification of column names across sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from pulcro.errors import PulcroError, format_names
from pulcro.knowledge.name_matching import match_name, normalize_name
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import ColumnAdjustment, MergeOptions, RawTable


def get_source_name(source: RawTable) -> str:
    return next(iter(source.file_row_counts), "")


def matches_source(adjustment: ColumnAdjustment, source: RawTable) -> bool:
    """Return whether `adjustment.file` matches the source's file name, stem or sheet name."""
    full_name = get_source_name(source).casefold()
    names = [full_name, PurePosixPath(full_name).stem, *full_name.split(": ")]
    pattern = adjustment.file.casefold()
    if pattern == "*" or pattern in names:  # a single frame has no name
        return True
    return bool(pattern) and any(name and PurePosixPath(name).match(pattern) for name in names)


def get_synonyms(name: str, options: MergeOptions) -> dict[str, str]:
    """Map the normalized variants in column `name` to their category, or to "" for missing."""
    return options.synonyms.get(match_name([name], options.synonyms) or "", {})


def unify_column_names(sources: Sequence[RawTable], options: MergeOptions) -> list[RawTable]:
    """Rename columns to their declared name, or else to the variant in the first source."""
    canonical_names = {normalize_name(name): name for name in options.names}
    results = []
    for source in sources:
        declared_names = _get_declared_names(source, options)
        normalized_names = [normalize_name(name) for name in source.cells]
        counts = Counter(normalized_names)
        names = {}
        for name, normalized in zip(source.cells, normalized_names, strict=True):
            default_name = (
                canonical_names.setdefault(normalized, name) if counts[normalized] == 1 else name
            )
            names[name] = declared_names.get(name, default_name)
        _check_distinct(names, source)
        for name, new_name in names.items():
            if normalize_name(name) != normalize_name(new_name):
                emit_notice(
                    f'The column "{name}" was renamed to "{new_name}", as the knowledge declares.'
                )
        results.append(
            replace(
                source,
                cells={names[name]: cells for name, cells in source.cells.items()},
                categorical_names=frozenset(names[name] for name in source.categorical_names),
                original_names={
                    new_name: name for name, new_name in names.items() if name != new_name
                },
            )
        )
    return results


def adopt_source_names(source: RawTable, options: MergeOptions) -> MergeOptions:
    """Return `options` keyed by a single source's own names, keeping the aliases for new rows."""
    groups = [(name, *aliases) for name, aliases in options.names.items()]
    names = {
        source_name: group for group in groups if (source_name := match_name(group, source.cells))
    }
    return options.model_copy(update={"names": names})


def _get_declared_names(source: RawTable, options: MergeOptions) -> dict[str, str]:
    aliases = [(name, alias) for name, names in options.names.items() for alias in names]
    aliases += [
        (adjustment.column, adjustment.name)
        for adjustment in options.adjustments
        if adjustment.name and matches_source(adjustment, source)
    ]
    return {match: name for name, alias in aliases if (match := match_name([alias], source.cells))}


def _check_distinct(names: dict[str, str], source: RawTable) -> None:
    old_names: dict[str, str] = {}
    for name, new_name in names.items():
        if old_names.setdefault(new_name, name) != name:
            location = f' in "{get_source_name(source)}"' if source.file_row_counts else ""
            raise PulcroError(
                f"There is a conflict: {format_names([old_names[new_name], name])}{location} "
                "both stand for "
                f'"{new_name}". Remove one from the table, or from the knowledge\'s names.'
            )
