"""Joins that keep the rows of the entity table: lookups add columns, and details are rolled up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.name_matching import match_name
from pulcro.merging.keys import find_shared_key, resolve_key
from pulcro.merging.lookups import join_lookup, match_keys
from pulcro.merging.rollups import roll_up
from pulcro.runtime.notices import emit_notice
from pulcro.tables.join_plan import JoinPlan, Rollup
from pulcro.tables.raw_table import MergeOptions, RawTable
lazy from pulcro.merging.rollup_planning import RollupPlanner


def join_tables(
    tables: Mapping[int, RawTable], options: MergeOptions, replay: bool
) -> tuple[RawTable, MergeOptions]:
    """Join `tables`, keyed as by `group_tables`. Return the result and the options to replay it."""
    if len(tables) == 1:
        return next(iter(tables.values())), options
    column_names = {name for table in tables.values() for name in table.cells}
    for name in options.key:
        if not match_name([name], column_names):
            raise PulcroError(
                f'There is no column "{name}" (--join). {suggest_name(name, column_names)}'
            )
    entity_index = get_entity_index(options) if replay else _select_entity_table(tables, options)
    joiner = _Joiner(dict(tables), options, replay)
    merged = joiner.join_to_table(joiner.pending_tables.pop(entity_index), is_entity=True)
    for table in joiner.pending_tables.values():
        resolve_key(merged, table, options.key)  # raises, since the table shares no key
    if replay or not (entity_index or joiner.rollups):
        return merged, options
    table_columns = tuple(
        tuple(name for name in table.cells if name != _find_target(table, options))
        for table in tables.values()
    )
    plan = JoinPlan(table_columns=table_columns, entity_index=entity_index, rollups=joiner.rollups)
    return merged, options.model_copy(update={"join_plan": plan})


def get_entity_index(options: MergeOptions) -> int:
    return options.join_plan.entity_index if options.join_plan else 0


def _find_target(table: RawTable, options: MergeOptions) -> str | None:
    return match_name([options.target], table.cells) if options.target else None


def _select_entity_table(tables: Mapping[int, RawTable], options: MergeOptions) -> int:
    """Return the index of the table with the target, so that no label is repeated or aggregated.

    The first table stays the entity table if it matches that one row for row.
    """
    index = next((i for i, table in tables.items() if _find_target(table, options)), 0)
    pair = tables[0], tables[index]
    if not index or (
        find_shared_key(*pair, options.key)
        and not any(match_keys(*sides, options).is_one_to_many for sides in (pair, pair[::-1]))
    ):
        return 0
    emit_notice(
        f"{format_names(tables[index].file_row_counts, 2)} has the target, so the other tables "
        "were joined to its rows."
    )
    return index


@dataclass
class _Joiner:
    pending_tables: dict[int, RawTable]
    options: MergeOptions
    replay: bool
    rollups: dict[int, Rollup] = field(default_factory=dict)  # planned so far, by table index

    def join_to_table(self, table: RawTable, is_entity: bool) -> RawTable:
        """Join to `table` each pending table that its keys reach, directly or through another."""
        merged, details = self._join_lookups(table)
        for index, detail in details.items():
            merged_detail = self.join_to_table(detail, is_entity=False)
            if self.replay and self.options.join_plan:
                rollup = self.options.join_plan.rollups[index]
            else:
                planner = RollupPlanner(merged, merged_detail, self.options, is_entity)
                rollup = self.rollups[index] = planner.plan_rollup(table.cells, detail.cells)
            merged = roll_up(merged, merged_detail, rollup, self.options, self.replay)
        return merged

    def _join_lookups(self, table: RawTable) -> tuple[RawTable, dict[int, RawTable]]:
        """Return `table` with its lookups' columns, and its detail tables by index."""
        details, plan = {}, self.options.join_plan
        while (index := self._find_joinable_table(table)) is not None:
            right = self.pending_tables.pop(index)
            if self.replay and plan and index in plan.rollups:
                details[index] = right
                continue
            match = match_keys(table, right, self.options)
            # With the same columns, it is a version of the table, which a recipe concatenates.
            if (
                match.is_one_to_many
                and not self.replay
                and right.cells.keys() != table.cells.keys()
            ):
                details[index] = right
            else:
                table = join_lookup(table, match, self.options, self.replay)
        return table, details

    def _find_joinable_table(self, table: RawTable) -> int | None:
        indices = (
            index
            for index, right in self.pending_tables.items()
            if find_shared_key(table, right, self.options.key)
        )
        return next(indices, None)
