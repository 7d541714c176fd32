"""Warnings about values in new rows, accumulated across partitions and emitted once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl

from pulcro.core.diff import find_changed_cells
from pulcro.core.table import Table
from pulcro.errors import format_count, format_names
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.runtime.notices import collect_notices, emit_notice, get_topic
from pulcro.tables.type_inference.cells import list_unique
from pulcro.validation.batch_checks import check_columns
from pulcro.validation.comparison import compare_columns
from pulcro.validation.profile import ColumnProfile
from pulcro.validation.significance import MIN_BATCH_ROWS, compute_max_failure_rate
from pulcro.validation.statistics import BatchSample

MAX_DISTINCT_VALUES = 1000  # stored by each counter
MAX_DISPLAYED_VALUES = 4
MAX_BATCH_NOTICES = 8
MAX_UNSEEN_RATE = 0.01  # in training; above it, a small batch's unseen categories are normal


@dataclass
class CellCounter:
    cell_count: int = 0
    # the first ones, as an ordered set
    distinct_values: dict[str, None] = field(default_factory=dict)

    def add_values(self, values: pl.Series) -> None:
        distinct_values = values.unique(maintain_order=True).head(MAX_DISTINCT_VALUES)
        self.merge_counts(CellCounter(len(values), dict.fromkeys(distinct_values)))

    def merge_counts(self, other: CellCounter) -> None:
        self.cell_count += other.cell_count
        self.distinct_values = dict.fromkeys(
            islice(self.distinct_values | other.distinct_values, MAX_DISTINCT_VALUES)
        )

    def __str__(self) -> str:
        examples = format_names(self.distinct_values, max_count=MAX_DISPLAYED_VALUES)
        if len(self.distinct_values) == MAX_DISTINCT_VALUES:
            first_values = islice(self.distinct_values, MAX_DISPLAYED_VALUES)
            examples = ", ".join(f'"{text}"' for text in first_values) + " and many more"
        return f"{examples} ({format_count(self.cell_count, 'cell')})"


def _merge_counters[Key](
    totals: Mapping[Key, CellCounter], counters: Mapping[Key, CellCounter]
) -> None:
    """Add `counters` to `totals`, which must be a defaultdict."""
    for key, counter in counters.items():
        totals[key].merge_counts(counter)


@dataclass
class TransformWarnings:
    """Counters of cell values. Each key starts with its sort order and ends with a column name."""

    nullified: dict[tuple[int, int, str], CellCounter] = field(
        default_factory=lambda: defaultdict(CellCounter)
    )
    unparsed: dict[tuple[int, str], CellCounter] = field(
        default_factory=lambda: defaultdict(CellCounter)
    )
    unseen: dict[tuple[int, str], CellCounter] = field(
        default_factory=lambda: defaultdict(CellCounter)
    )
    still_unparsed_columns: set[str] = field(default_factory=set)  # after the last step
    notices: dict[Hashable, str] = field(default_factory=dict)  # the first on each topic
    sample: BatchSample = field(default_factory=BatchSample)
    # Set if the rows of a partition have ids from 0, and do not know the size of their batch.
    row_offset: int = 0
    batch_row_count: int = 0

    @contextmanager
    def collect_notices(self) -> Iterator[None]:
        """Defer the notices of the block until the warnings are emitted."""
        with collect_notices() as notices:
            yield
        self._add_notices(notices)

    def _add_notices(self, notices: Iterable[str]) -> None:
        for text in notices:
            self.notices.setdefault(get_topic(text), text)

    def record_step(
        self, step_index: int, before: Table, after: Table, used_names: Collection[str]
    ) -> None:
        """Count the cells that a step set to missing."""
        incomplete_names = [
            name
            for name, values in after.values.items()
            if name in used_names and name in before.columns
            if values is not before[name]
            or after.unparsed.get(name) is not before.unparsed.get(name)
            if values.has_nulls()
        ]
        for name, positions in (
            find_changed_cells(before.select(incomplete_names), after) if incomplete_names else ()
        ):
            old_values, new_values = (
                table.take_lazily(positions).get_strings(name) for table in (before, after)
            )
            if len(nullified_values := old_values.filter(new_values.is_null())):
                self.nullified[step_index, list(before.columns).index(name), name].add_values(
                    nullified_values
                )

    def record_result(
        self,
        repaired: Table,
        result: Table,
        used_names: Collection[str],
        categories: Mapping[str, set[str]],
    ) -> None:
        self.still_unparsed_columns |= result.unparsed.keys()
        for name in repaired.unparsed.keys() & used_names:
            column_index = list(repaired.columns).index(name)
            self.unparsed[column_index, name].add_values(repaired.unparsed[name].drop_nulls())
        for column_index, (name, known_categories) in enumerate(categories.items()):
            values = repaired[name]
            if unseen_categories := set(list_unique(values)) - known_categories:
                self.unseen[column_index, name].add_values(
                    values.filter(values.is_in(list(unseen_categories)))
                )

    def record_sample(self, rows: Table, names: Collection[str]) -> None:
        """Sample the columns `names` for the batch checks, unless the whole batch is one row."""
        if (row_count := self.batch_row_count or rows.source_row_count) > 1:
            rows = replace(rows, ids=rows.ids + self.row_offset, source_row_count=row_count)
            self.sample.add_rows(rows, names)

    def merge_warnings(self, other: TransformWarnings) -> None:
        """Add the warnings of `other`, which covers later rows."""
        _merge_counters(self.nullified, other.nullified)
        _merge_counters(self.unparsed, other.unparsed)
        _merge_counters(self.unseen, other.unseen)
        self.still_unparsed_columns |= other.still_unparsed_columns
        self._add_notices(other.notices.values())
        self.sample.merge_sample(other.sample)

    def emit_notices(self, pipeline: FittedPipeline) -> None:
        """Emit a notice for each way in which the rows are unlike the training rows."""
        for text in self.notices.values():
            emit_notice(text)
        profiles = defaultdict(ColumnProfile, pipeline.checked_profile.columns)
        # The check of missing rates covers the columns that had markers in training too.
        if keys := [
            key
            for key, counter in sorted(self.nullified.items())
            if not profiles[key[-1]].marker_rate
            if self._is_frequent(counter, 0) or not pipeline.profile
        ]:
            total = CellCounter()
            for key in keys:
                total.merge_counts(self.nullified[key])
            names = format_names(dict.fromkeys(name for _, _, name in keys))
            emit_notice(
                f"Treated as missing-value markers or out-of-range values in {names}: {total}."
            )
        for (_, name), counter in sorted(self.unparsed.items()):
            if not self._is_usual_unparsed(counter, profiles[name]):
                outcome = "left as typed" if name in self.still_unparsed_columns else "imputed"
                emit_notice(f'In "{name}", unreadable and {outcome}: {counter}.')
        is_small = self.sample.row_count < MIN_BATCH_ROWS
        for (_, name), counter in sorted(self.unseen.items()):
            # In a larger batch, the batch checks judge the rate of unseen categories.
            categories = profiles[name].categories
            if categories is None or (is_small and categories.unseen_rate <= MAX_UNSEEN_RATE):
                emit_notice(f'Unseen or rare in training in "{name}": {counter}.')
        if self.sample.row_count:
            self._emit_batch_notices(pipeline)

    def _is_frequent(self, counter: CellCounter, training_rate: float) -> bool:
        row_count = self.sample.row_count or 1
        if row_count < MIN_BATCH_ROWS:
            return not training_rate
        return counter.cell_count / row_count > compute_max_failure_rate(training_rate, row_count)

    def _is_usual_unparsed(self, counter: CellCounter, profile: ColumnProfile) -> bool:
        if counter.distinct_values.keys() <= set(profile.known_unparsed):
            return True
        return bool(profile.unparsed_rate) and not self._is_frequent(counter, profile.unparsed_rate)

    def _emit_batch_notices(self, pipeline: FittedPipeline) -> None:
        profile, rows = pipeline.checked_profile, self.sample.to_table()
        comparisons = compare_columns(profile, pipeline.columns, self.sample, ())
        findings = sorted(
            check_columns(comparisons, rows),
            key=lambda finding: -profile.columns[finding.column or ""].importance,
        )
        for finding in findings[:MAX_BATCH_NOTICES]:
            emit_notice(finding.message)
        if other_names := dict.fromkeys(f.column for f in findings[MAX_BATCH_NOTICES:]):
            emit_notice(
                f"Also unlike the training rows: {format_names(other_names)}. "
                '"pulcro validate" gives the details.'
            )
