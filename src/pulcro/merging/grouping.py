"""Grouping of sources into the tables of a join. The sources of one table are concatenated."""

from collections import defaultdict
from collections.abc import Sequence

from pulcro.errors import PulcroError, format_names
from pulcro.knowledge.name_matching import match_name, normalize_name
from pulcro.merging.names import get_source_name
from pulcro.tables.join_plan import JoinPlan
from pulcro.tables.raw_table import MergeOptions, RawTable


def group_tables(
    sources: Sequence[RawTable], options: MergeOptions, replay: bool
) -> dict[int, list[int]]:
    """Return the indices of each table's sources, by table index in ascending order."""
    if not options.key or len(sources) == 1:
        return {0: list(range(len(sources)))}
    if replay and options.join_plan:
        return _match_planned_tables(sources, options.join_plan, options.key)
    indices_by_schema = defaultdict(list)
    for index, source in enumerate(sources):
        indices_by_schema[frozenset(source.cells)].append(index)
    if len(indices_by_schema) == 1 and not replay:  # compare versions of one table
        return {index: [index] for index in range(len(sources))}
    return dict(enumerate(indices_by_schema.values()))


def _match_planned_tables(
    sources: Sequence[RawTable], plan: JoinPlan, key: Sequence[str]
) -> dict[int, list[int]]:
    """Assign each source to the training table with the most similar columns."""
    indices_by_candidates = defaultdict(list)
    for index, source in enumerate(sources):
        indices_by_candidates[_find_similar_tables(source, plan, key)].append(index)
    groups: dict[int, list[int]] = defaultdict(list)
    for candidates, indices in indices_by_candidates.items():
        if len(candidates) == 1:
            groups[candidates[0]] += indices
        elif len(candidates) == len(indices):  # tables that differ only in the target
            for table_index, index in zip(candidates, indices, strict=True):
                groups[table_index].append(index)
        else:
            raise PulcroError(
                f"{format_names(get_source_name(sources[index]) for index in indices)} could be "
                f"any of {len(candidates)} joined tables with similar columns. Give one file for "
                "each table, in the order used for training."
            )
    if plan.entity_index not in groups:
        raise PulcroError(
            "The table to which the others are joined is absent. Add the file with the columns "
            f"{format_names(plan.table_columns[plan.entity_index])}."
        )
    return dict(sorted(groups.items()))


def _find_similar_tables(source: RawTable, plan: JoinPlan, key: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the tables that tie for the highest Jaccard similarity to `source`."""
    names = set(map(normalize_name, source.cells))
    similarities = {}
    for index, columns in enumerate(plan.table_columns):
        expected_names = set(map(normalize_name, columns))
        value_names = {name for name in expected_names if not match_name(key, [name])}
        if 2 * len(value_names & names) >= len(value_names):
            similarities[index] = len(names & expected_names) / len(names | expected_names)
    if not similarities:
        raise PulcroError(
            f'"{get_source_name(source)}" has the columns {format_names(source.cells)}, unlike '
            "any table that the recipe joins. Check that this is the right file, with its header."
        )
    best = max(similarities.values())
    return tuple(index for index, similarity in similarities.items() if similarity == best)
