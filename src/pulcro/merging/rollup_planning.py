"""Selection of the aggregates and the time cutoff for a detail table. It never reads a label."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.date_precision import MICROSECONDS_PER_DAY
from pulcro.core.names import make_unique_name
from pulcro.core.privacy import list_shared_values
from pulcro.core.table import Table
from pulcro.diagnosis.column_names import BIRTH_WORDS, is_id_name, make_word_set, split_words
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.name_matching import match_name
from pulcro.merging.detail_columns import is_constant_by_key, select_informative_columns
from pulcro.merging.detail_values import (
    parse_keys,
    parse_values,
    to_time_axis,
)
from pulcro.merging.keys import describe_join, resolve_key
from pulcro.merging.samples import infer_sample_types
from pulcro.methods.repair.sentinels import find_sentinels
from pulcro.runtime.notices import collect_notices
from pulcro.tables.join_plan import Aggregate, AggregateFunction, ColumnFormat, Cutoff, Rollup
from pulcro.tables.raw_table import MergeOptions, RawTable

MAX_COUNTED_CATEGORIES = 8  # a column with more gets no count for each category
MAX_DETAILED_COLUMNS = 20  # a wider table gets no minima, maxima or category counts
# A date that is missing more often records an optional event, such as a cancellation.
MIN_TIME_COVERAGE = 0.75
# These date the start of an entity's history, so they are a row's time only if nothing else is.
_START_WORDS = make_word_set("""
    signup signed join joined registered registration enrolled enrollment hire hired opened since
    first founded
""")
# A number is a time without --time only if both tables name it so, with or without the word "id".
_NUMERIC_TIME_NAMES = make_word_set("year season timestamp period")

_AMBIGUOUS_DATE_PATTERN = r"^\s*\d\d?([/-]\d\d?[/-]\d\d|\.\d\d?\.\d{4})"


@dataclass(frozen=True)
class RollupPlanner:
    entities: RawTable
    detail: RawTable
    options: MergeOptions
    is_top_level: bool  # false if `entities` is itself a detail table, to be rolled up in turn

    def plan_rollup(self, entity_names: Collection[str], detail_names: Collection[str]) -> Rollup:
        """Plan the rollup. The names are the tables' own columns, without those joined to them."""
        with collect_notices():  # the rollup itself reports unparsed values
            time, cutoff = self._plan_cutoff(entity_names, detail_names)
            excluded_names = {
                *self._key,
                *self.detail.passthrough_names,
                time and time.name,
                self.options.target and match_name([self.options.target], self.detail.cells),
            }
            formats = [
                self._detect_format(name)
                for name, column in self._detail_sample.columns.items()
                # Another date, such as a delivery, may follow the cutoff although its row does not.
                if name not in excluded_names and column.kind is not ColumnKind.DATE
                if not self._is_entity_attribute(name)
            ]
            aggregates = self._name_aggregates(self._list_aggregates(formats, time, cutoff))
        used_names = {aggregate.column for aggregate in aggregates}
        return Rollup(
            key=tuple(zip(*self._key_formats, strict=True)),
            is_exact_key=self._is_exact_key,
            columns=tuple(item for item in (time, *formats) if item and item.name in used_names),
            time=time,
            cutoff=cutoff,
            aggregates=aggregates,
        )

    @cached_property
    def _entity_sample(self) -> Table:
        return infer_sample_types(self.entities)

    @cached_property
    def _detail_sample(self) -> Table:
        return infer_sample_types(self.detail)

    @cached_property
    def _key(self) -> list[str]:
        return resolve_key(self.entities, self.detail, self.options.key)

    @cached_property
    def _key_formats(self) -> list[list[ColumnFormat]]:
        samples = self._entity_sample, self._detail_sample
        return [[_get_format(sample, name) for name in self._key] for sample in samples]

    @cached_property
    def _is_exact_key(self) -> bool:
        """Whether keys such as "aB" and "Ab" are different entities, and not variants of one."""

        def count_keys(side: int, is_exact: bool) -> int:
            table = (self.entities, self.detail)[side]
            return parse_keys(table, self._key_formats[side], is_exact, self.options).n_unique()

        exact_count = count_keys(0, True)
        return exact_count > count_keys(0, False) and (
            exact_count == self.entities.row_count or count_keys(1, True) > count_keys(1, False)
        )

    @cached_property
    def _detail_keys(self) -> pl.Series:
        keys = parse_keys(self.detail, self._key_formats[1], self._is_exact_key, self.options)
        return keys.hash_rows()  # only counted, so its value does not matter

    def _plan_cutoff(
        self, entity_names: Collection[str], detail_names: Collection[str]
    ) -> tuple[ColumnFormat | None, Cutoff | None]:
        """Return the time column of the details, and the cutoff if the entities have one too."""
        entity_name = self._select_entity_time(entity_names)
        name = self._select_detail_time(detail_names, entity_name)
        time = _get_format(self._detail_sample, name) if name else None
        if not (entity_name and time):
            self._check_ambiguous_dates(entity_name, name)
            return time, None
        entity_time = _get_format(self._entity_sample, entity_name)
        if entity_time.column.kind is not time.column.kind:
            raise PulcroError(
                f'{describe_join(self.detail, self._key)}: its "{name}" cannot be compared with '
                f'"{entity_name}" to leave out later rows. Store both as dates, or both as numbers '
                "under one name, or pass --time none."
            )
        is_end_of_day = (
            time.column.kind is ColumnKind.DATE
            and _has_time_of_day(self._entity_sample[entity_name])
            and not _has_time_of_day(self._detail_sample[time.name])
        )
        return time, Cutoff(entity_time=entity_time, is_end_of_day=is_end_of_day)

    def _check_ambiguous_dates(self, entity_name: str | None, detail_name: str | None) -> None:
        """Raise if only an unknown order of day and month prevents a cutoff."""
        names = (
            entity_name or _find_ambiguous_dates(self._entity_sample),
            detail_name or _find_ambiguous_dates(self._detail_sample),
        )
        if all(names) and (self.options.time or "").lower() != "none":
            raise PulcroError(
                f"{describe_join(self.detail, self._key)}: to leave out later rows, it compares "
                f"the dates in {format_names(names)}, whose order of day and month is unclear. Add "
                "--day-first or --month-first, or pass --time none."
            )

    def _select_entity_time(self, own_names: Collection[str]) -> str | None:
        requested_name = self.options.time
        name = match_name([requested_name], self.entities.cells) if requested_name else None
        if requested_name and not name and requested_name.lower() == "none":
            return None
        if requested_name and self.is_top_level:
            if not name:
                raise PulcroError(
                    f"{format_names(self.entities.file_row_counts, 2)}, whose rows the join keeps, "
                    f'has no column "{requested_name}" (--time). '
                    + suggest_name(requested_name, self.entities.cells)
                )
            return name
        dates = _list_dates(self.entities, self._entity_sample, own_names, self.options)
        shared_numbers = [
            name
            for name in own_names
            if "".join(split_words(name)).removesuffix("id") in _NUMERIC_TIME_NAMES
            if name in self.detail.cells
            if self._entity_sample.columns[name].kind is ColumnKind.NUMBER
        ]
        return next(iter(dates + shared_numbers), None)

    def _select_detail_time(
        self, own_names: Collection[str], entity_name: str | None
    ) -> str | None:
        sample = self._detail_sample
        dates = _list_dates(self.detail, sample, sample.columns, self.options, min_coverage=0)
        if entity_name and entity_name in sample.columns and entity_name not in dates:
            dates.append(entity_name)

        def rank_column(name: str) -> tuple[bool, ...]:
            cells = self.detail.cells[name]
            return (
                # A date that is constant for each key is a copy of an entity's attribute.
                name not in self._key and is_constant_by_key(cells, self._detail_keys),
                name != entity_name,
                cells.count() < MIN_TIME_COVERAGE * len(cells),
                name not in own_names,
            )

        return min(dates, key=rank_column) if len(dates) > 1 else next(iter(dates), None)

    def _is_entity_attribute(self, name: str) -> bool:
        """Return whether column `name` of the details repeats a column of the entity table."""
        return bool(match_name([name], self.entities.cells)) and is_constant_by_key(
            self.detail.cells[name], self._detail_keys
        )

    def _detect_format(self, name: str) -> ColumnFormat:
        column_format = _get_format(self._detail_sample, name)
        if column_format.column.kind is not ColumnKind.NUMBER:
            return column_format
        numbers = parse_values(self.detail, column_format, self.options).drop_nulls().to_numpy()
        sentinels = tuple(find_sentinels(name, numbers, check_zeros=False))
        return column_format.model_copy(update={"sentinels": sentinels})

    def _list_aggregates(
        self, formats: list[ColumnFormat], time: ColumnFormat | None, cutoff: Cutoff | None
    ) -> Iterator[Aggregate]:
        """Yield the aggregates, named without the table's prefix."""
        yield Aggregate(name="count", function="count")
        if time and cutoff and self.is_top_level:
            unit = "days" if time.column.kind is ColumnKind.DATE else "time"
            yield Aggregate(name=f"{unit}_since_first", function="since_first", column=time.name)
            yield Aggregate(name=f"{unit}_since_latest", function="since_latest", column=time.name)
        elif time and not cutoff:
            yield Aggregate(name=f"{time.name}_latest", function="latest", column=time.name)
            if self.is_top_level:
                yield Aggregate(name=f"{time.name}_first", function="first", column=time.name)
        columns = {item.name: parse_values(self.detail, item, self.options) for item in formats}
        names = select_informative_columns(columns)
        is_detailed = self.is_top_level and len(names) <= MAX_DETAILED_COLUMNS
        for column_format in (item for item in formats if item.name in names):
            name, values = column_format.name, columns[column_format.name]
            functions = self._select_functions(column_format, values, is_detailed)
            for function in functions:
                yield Aggregate(name=f"{name}_{function}", function=function, column=name)
            if is_detailed and values.dtype == pl.String and "latest" in functions:
                for value in self._list_counted_categories(values):
                    yield Aggregate(
                        name=f"{name}_{value}_count", function="count", column=name, value=value
                    )

    def _select_functions(
        self, column_format: ColumnFormat, values: pl.Series, is_detailed: bool
    ) -> list[AggregateFunction]:
        name, kind = column_format.name, column_format.column.kind
        is_identifier = is_id_name(name) or match_name(self.options.key, [name])
        if kind is ColumnKind.NUMBER and not is_identifier:
            if not self.is_top_level:
                return ["sum"]
            if name in self.detail.rollup_names or not is_detailed:
                return ["sum", "mean", "latest"]
            return ["sum", "mean", "min", "max", "latest"]
        # With unique values, the distinct count repeats the row count.
        if values.drop_nulls().n_unique() == values.count() and kind is not ColumnKind.CATEGORY:
            return []
        if kind is ColumnKind.CATEGORY and self.is_top_level and not is_identifier:
            return ["distinct", "latest"]
        return ["distinct"]

    def _list_counted_categories(self, values: pl.Series) -> list[str]:
        if values.drop_nulls().n_unique() > MAX_COUNTED_CATEGORIES:
            return []
        # A recipe stores these, so each must occur for several entities.
        pairs = pl.DataFrame({"key": self._detail_keys, "value": values}).unique()
        return list_shared_values(pairs["value"]).to_list()

    def _name_aggregates(self, aggregates: Iterator[Aggregate]) -> tuple[Aggregate, ...]:
        prefix, named = _get_table_name(self.detail), dict[str, Aggregate]()
        for aggregate in aggregates:
            name = make_unique_name(f"{prefix}_{aggregate.name}", {*named, *self.entities.cells})
            named[name] = aggregate.model_copy(update={"name": name})
        return tuple(named.values())


def _get_format(sample: Table, name: str) -> ColumnFormat:
    return ColumnFormat(name=name, column=sample.columns[name])


def _has_time_of_day(dates: pl.Series) -> bool:
    return bool((to_time_axis(dates) % MICROSECONDS_PER_DAY != 0).any())


def _find_ambiguous_dates(sample: Table) -> str | None:
    for name, column in sample.columns.items():
        if column.kind is not ColumnKind.DATE and BIRTH_WORDS.isdisjoint(split_words(name)):
            is_date = sample.get_strings(name).str.contains(_AMBIGUOUS_DATE_PATTERN)
            if is_date.sum() > MIN_TIME_COVERAGE * is_date.count():
                return name
    return None


def _list_dates(
    table: RawTable,
    sample: Table,
    names: Collection[str],
    options: MergeOptions,
    min_coverage: float = MIN_TIME_COVERAGE,
) -> list[str]:
    """Return those of `names` that could be a row's time, the likeliest first.

    Of a booking and a visit, the earlier is preferred, since less is known by then.
    """
    times = {
        name: to_time_axis(parse_values(table, _get_format(sample, name), options))
        for name in names
        if sample.columns[name].kind is ColumnKind.DATE
        and BIRTH_WORDS.isdisjoint(split_words(name))
    }
    return sorted(
        (name for name, values in times.items() if values.count() > min_coverage * len(values)),
        key=lambda name: (not _START_WORDS.isdisjoint(split_words(name)), times[name].median()),
    )


def _get_table_name(table: RawTable) -> str:
    """Return a column name prefix from the sheet or file names, such as "orders"."""
    stems = [
        label.partition(": ")[2] or PurePosixPath(label).name.partition(".")[0]
        for label in table.file_row_counts
    ]
    stem = next(iter(stems), "")
    if len(stems) > 1:  # orders_2023 and orders_2024
        stem = stem.rstrip("0123456789_- ")
    return re.sub(r"\W+", "_", stem).strip("_") or "details"
