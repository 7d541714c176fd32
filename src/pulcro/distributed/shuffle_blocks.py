"""Convert a table to a shuffle block, and received blocks back to a table."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, IntArray, SplitConstraints, Table
from pulcro.tables.type_inference.parsing import widen_column


@dataclass(frozen=True)
class PartitionKeys:
    """A partition's offset and split keys. Row ids within a partition start at 0."""

    row_offset: int  # The global id of its first row.
    group_keys: IntArray | None = None  # Each row's split group key.
    # The start time of each row's split group, for temporal splits.
    start_times: FloatArray | None = None


def to_shuffle_block(table: Table, keys: PartitionKeys) -> pl.DataFrame:
    """Return the rows of `table` as a frame, with global row ids."""
    columns = {"id": pl.Series(table.ids + keys.row_offset)}
    if keys.group_keys is not None:
        columns["group_key"] = pl.Series(keys.group_keys[table.ids])
    if keys.start_times is not None:
        columns["start"] = pl.Series(keys.start_times[table.ids])
    for index, name in enumerate(table.columns):
        columns[f"value {index}"] = table[name]
        if name in table.unparsed:
            columns[f"unparsed {index}"] = table.unparsed[name]
    return pl.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class ShuffledTable(Table):
    """Rows from any partitions. Steps see local ids, but messages name the original rows."""

    # Indexed by local id.
    global_ids: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    template: Table | None = None

    @classmethod
    def from_blocks(cls, blocks: pl.DataFrame, template: Table) -> Self:
        """Build a table from `blocks`.

        `template` supplies the columns, and the full table's files and source row count.
        """
        blocks = blocks.sort("id")
        indices = {name: index for index, name in enumerate(template.columns)}
        values = {name: blocks[f"value {index}"].rename("") for name, index in indices.items()}
        unparsed = {
            name: strings.rename("")
            for name, index in indices.items()
            if (strings := blocks.get_column(f"unparsed {index}", default=None)) is not None
            if strings.count()
        }
        global_ids = blocks["id"].to_numpy()
        return cls(
            ids=np.arange(len(global_ids)),
            source_row_count=int(np.searchsorted(global_ids, template.source_row_count)),
            columns={
                name: widen_column(column, values[name])
                for name, column in template.columns.items()
            },
            values=values,
            unparsed=unparsed,
            task=template.task,
            split_constraints=_make_split_constraints(blocks),
            knowledge=template.knowledge,
            exclusions=template.exclusions,
            unimputed_columns=template.unimputed_columns,
            global_ids=global_ids,
            template=template,
        )

    def format_row_names(self, rows: IntArray) -> pl.Series:
        assert self.template is not None
        return replace(self.template, ids=self.global_ids[self.ids[rows]]).format_row_names(
            np.arange(len(rows))
        )

    def to_table(self) -> Table:
        return Table(**{name: getattr(self, name) for name in Table.__dataclass_fields__})

    def with_global_ids(self, records: pl.DataFrame) -> pl.DataFrame:
        """Replace the local row ids in `records` with global ids."""
        return records.with_columns(row=pl.Series(self.global_ids).gather(records["row"]))


def _make_split_constraints(blocks: pl.DataFrame) -> SplitConstraints | None:
    if "group_key" not in blocks:
        return None
    row = pl.col("row")
    group_ids = blocks.with_columns(row=pl.int_range(pl.len())).select(
        pl.when(pl.col("group_key").is_null()).then(row).otherwise(row.first().over("group_key"))
    )
    time_ranks = None
    if "start" in blocks:
        time_ranks = blocks["start"].rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    return SplitConstraints(group_ids.to_series().to_numpy(), time_ranks)


def make_empty_table(table: Table) -> Table:
    return replace(table, split_constraints=None).take(np.empty(0, np.int64))
