"""Exact column statistics, as counts that add across partitions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import Table, to_strings
from pulcro.diagnosis import profile
from pulcro.diagnosis.profile import ColumnStatistics
from pulcro.distributed.hashing import to_comparable_floats
from pulcro.distributed.temp_storage import Shuffle
from pulcro.distributed.workers import WorkerPool

ProfileKey = tuple[str, str]  # (view name, column name)
Extremum = tuple[float, Any]  # (sort key, display value)
_CATEGORY_COUNT_SCHEMA = pl.Schema(
    {"profile": pl.Int32, "level": pl.String}
    | dict.fromkeys(("count", "levels", "values"), pl.Int64)
)


@dataclass
class CellCounts:
    sums: Counter[tuple[int, str]] = field(default_factory=Counter)
    extrema: dict[int, tuple[Extremum, Extremum]] = field(default_factory=dict)

    def add_counts(self, other: Self) -> None:
        self.sums.update(other.sums)
        for profile_index, (low, high) in other.extrema.items():
            lowest, highest = self.extrema.get(profile_index, (low, high))
            self.extrema[profile_index] = min(low, lowest), max(high, highest)


@dataclass(frozen=True)
class ColumnCounter:
    sample_profiles: Mapping[ProfileKey, ColumnStatistics]  # The column profiles of the sample.
    # Categories are counted in a shuffle, since there may be one per row.
    category_shuffle: Shuffle | None = None

    def count_partition(self, partition_index: int, views: Mapping[str, Table]) -> CellCounts:
        """On a worker: count the cells of one partition."""
        counts, frames = CellCounts(), []
        for profile_index, ((view, name), column_profile) in enumerate(
            self.sample_profiles.items()
        ):
            table = views[view]
            values, kind = table[name], table.columns[name].kind
            for statistic, count in _count_cells(
                table, views.get("as_read", table), name, column_profile
            ):
                counts.sums[profile_index, statistic] = count
            if kind in (ColumnKind.NUMBER, ColumnKind.DATE) and values.count():
                counts.extrema[profile_index] = _find_extrema(values)
            elif kind is ColumnKind.CATEGORY and self.category_shuffle:
                value_counts = values.drop_nulls().rename("level").value_counts()
                frames.append(
                    value_counts.cast({"count": pl.Int64}).with_columns(profile=profile_index)
                )
        if frames and self.category_shuffle:
            rows = pl.concat(frames)
            buckets = (rows["level"].hash() % self.category_shuffle.bucket_count).cast(pl.Int64)
            self.category_shuffle.send_rows(partition_index, rows, buckets.to_numpy())
        return counts

    def combine_counts(
        self, workers: WorkerPool, counts: CellCounts
    ) -> dict[ProfileKey, ColumnStatistics]:
        """On the client: return the sample's profiles with the exact totals of all rows."""
        profiles = {key: deepcopy(value) for key, value in self.sample_profiles.items()}
        profile_list = list(profiles.values())
        for (profile_index, statistic), count in counts.sums.items():
            section = (
                profile_list[profile_index]["histogram"]
                if statistic in ("below", "above")
                else profile_list[profile_index]
            )
            section[statistic] = count
        for profile_index, (low, high) in counts.extrema.items():
            if "minimum" in profile_list[profile_index]:
                profile_list[profile_index] |= {"minimum": low[1], "maximum": high[1]}
        if self.category_shuffle:
            self.category_shuffle.finalize_buckets(workers)
            top_categories = _CATEGORY_COUNT_SCHEMA.to_frame()
            for bucket_counts in workers.stream_tasks(
                _count_categories, range(self.category_shuffle.bucket_count), self.category_shuffle
            ):
                top_categories = _select_top_categories(pl.concat([top_categories, bucket_counts]))
            for (profile_index,), records in top_categories.group_by("profile"):
                categories = records.select(
                    pl.col("level").str.head(profile.MAX_VALUE_LENGTH), "count"
                )
                totals = records.select(pl.sum("levels", "values")).row(0, named=True)
                profile_list[profile_index] |= totals | {"commonest": categories.to_dicts()}
        return profiles


def _count_cells(
    table: Table, raw_table: Table, name: str, column_profile: ColumnStatistics
) -> Iterator[tuple[str, int]]:
    if "unread" in column_profile:
        yield from profile.count_missing_and_unparsed(table, name).items()
    if "infinite" in column_profile:
        yield "infinite", profile.count_infinite_cells(raw_table.unparsed.get(name))
    if histogram := column_profile.get("histogram"):
        values = table[name].cast(pl.Float64).to_numpy()
        yield "below", int(np.count_nonzero(values < histogram["from"]))
        yield "above", int(np.count_nonzero(values > histogram["to"]))


def _find_extrema(values: pl.Series) -> tuple[Extremum, Extremum]:
    extrema = values.gather([values.arg_min() or 0, values.arg_max() or 0])
    display_values = (
        to_comparable_floats(extrema) if values.dtype.is_numeric() else to_strings(extrema)
    )
    low, high = zip(to_comparable_floats(extrema), display_values, strict=True)
    return low, high


def _count_categories(bucket: int, shuffle: Shuffle) -> pl.DataFrame:
    if (rows := shuffle.receive_rows(bucket)) is None:
        return _CATEGORY_COUNT_SCHEMA.to_frame()
    totals = rows.group_by("profile", "level").sum().with_columns(levels=1, values="count")
    return _select_top_categories(totals.cast(_CATEGORY_COUNT_SCHEMA))


def _select_top_categories(records: pl.DataFrame) -> pl.DataFrame:
    """Keep the most frequent categories of each column.

    The first record of each column holds the totals, including those of the dropped categories.
    """
    rank = pl.int_range(pl.len()).over("profile")
    totals = pl.col("levels", "values").sum().over("profile") * (rank == 0)
    sorted_records = records.sort("count", "level", descending=[True, False])
    return sorted_records.with_columns(totals).filter(rank < profile.TOP_CATEGORY_COUNT)
