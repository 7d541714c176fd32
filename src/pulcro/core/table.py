"""The table that every step reads: typed columns with roles, and rows with stable ids."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.columns import ANY_KIND, Column, ColumnKind, Role, Task
from pulcro.core.date_precision import format_dates
from pulcro.core.exclusions import Exclusion
from pulcro.core.knowledge import Knowledge
from pulcro.core.names import make_unique_name
from pulcro.runtime.workers import map_columns

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Above this length, `fill_null` converts nulls faster than `to_numpy`.
_MIN_FILL_NULL_LENGTH = 30_000
# Below this length, a binary search finds integers faster than Polars plans a query.
_MIN_HASH_JOIN_LENGTH = 20_000


@dataclass(frozen=True, eq=False)
class SplitConstraints:
    """The constraints on every split, indexed by source row."""

    # Rows with the same id stay together: duplicates, one group or one timestamp.
    group_ids: IntArray
    time_ranks: IntArray | None = None  # time order, if the test set is the latest rows


@dataclass(frozen=True, eq=False)
class Table:
    """An immutable table. A column that a method does not change remains the same object.

    The series are unnamed, because Polars interprets a name such as `^x.*$` as a regex. To evaluate
    expressions over several columns, use `to_numbered_frame`.
    """

    # A source row's position. The ids of added rows start at `source_row_count`.
    ids: IntArray
    source_row_count: int
    columns: Mapping[str, Column]
    values: Mapping[str, pl.Series]
    # The text of cells that failed to parse as the column's type ("?", "12 kg"), null elsewhere.
    # Such a cell is missing in `values`, and is exported verbatim unless a step repairs it.
    unparsed: Mapping[str, pl.Series] = field(default_factory=dict)
    task: Task | None = None
    split_constraints: SplitConstraints | None = None
    file_row_counts: Mapping[str, int] = field(default_factory=dict)
    # Used for fitting only. New rows have none.
    knowledge: Knowledge = field(default_factory=Knowledge)
    exclusions: frozenset[Exclusion] = frozenset()
    # Columns in which the user may have chosen to keep missing values.
    unimputed_columns: frozenset[str] = frozenset()
    # By column, the ids of the rows whose number was typed with a unit or a multiplier.
    explicit_unit_ids: Mapping[str, IntArray] = field(default_factory=dict)
    # By column, the ids of the rows whose cell, such as N/A, a repair has made missing.
    blanked_ids: Mapping[str, IntArray] = field(default_factory=dict)
    # The `row`, `column` and correct `value` of the cells that the user decided on. For fitting.
    corrections: pl.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, name: str) -> pl.Series:
        return self.values[name]

    def get_columns_by_role(self, role: Role) -> list[str]:
        """Return the names of the columns that have `role`."""
        return [name for name, column in self.columns.items() if column.role is role]

    def get_feature_names(self, kinds: frozenset[ColumnKind] = ANY_KIND) -> list[str]:
        return [
            name
            for name in self.get_columns_by_role(Role.FEATURE)
            if self.columns[name].kind in kinds
        ]

    def get_duplicate_key(self) -> list[str]:
        """Return the columns, other than the target, that duplicate records share."""
        return [
            *self.get_equality_key(),
            *self.get_columns_by_role(Role.IDENTIFIER),
            *self.get_columns_by_role(Role.GROUP),
        ]

    def get_equality_key(self) -> list[str]:
        """Return the columns on which rows are compared for equality: features and time."""
        return [*self.get_feature_names(), *self.get_columns_by_role(Role.TIME)]

    @cached_property
    def target(self) -> str | None:
        return next(iter(self.get_columns_by_role(Role.TARGET)), None)

    @property
    def labels(self) -> pl.Series:
        assert self.target is not None
        return self[self.target]

    @cached_property
    def classes(self) -> tuple[pl.Series, IntArray]:
        """The sorted classes, and each row's class index (-1 if unlabeled)."""
        names = list_categories(self.labels)
        return names, encode_categories(self.labels, names)

    @property
    def is_added(self) -> Mask:
        """A mask of the rows that a step added."""
        return self.ids >= self.source_row_count

    def locate_rows(self, ids: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return each row's position in its source file, and that file. Added rows have no file."""
        starts = pl.Series([0, *self.file_row_counts.values()]).cum_sum()
        indices = starts.search_sorted(ids.fill_null(starts[-1]), side="right").cast(pl.Int64) - 1
        offsets = starts.scatter(len(self.file_row_counts), 0).gather(indices)
        return ids - offsets, pl.Series([*self.file_row_counts, None]).gather(indices)

    def format_row_names(self, rows: IntArray) -> pl.Series:
        """Format the rows at these positions for messages: "12", or "12 of b.csv"."""
        ids = pl.Series(self.ids[rows])
        if len(self.file_row_counts) < 2:
            return ids.cast(pl.String)
        file_rows, file_names = self.locate_rows(ids)
        return file_rows.cast(pl.String) + (" of " + file_names).fill_null("")

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, cached on this table under `key` for all candidate steps."""
        cache = vars(self).setdefault("_cache", {})
        if key not in cache:
            cache[key] = compute()
        return cast(Value, cache[key])

    def to_numbered_frame(self, names: Iterable[str]) -> pl.DataFrame:
        """Return the columns `names` as a frame with the safe names "0", "1" and so on."""
        return pl.DataFrame({str(index): self[name] for index, name in enumerate(names)})

    def to_matrix(self, names: Iterable[str]) -> FloatArray:
        """Return the numeric columns `names` as a matrix, with NaN for missing values."""
        names = list(names)
        matrix = np.empty((len(self), len(names)), order="F")
        for index, name in enumerate(names):
            matrix[:, index] = to_float_array(self[name])
        return matrix

    def count_missing(self, names: Iterable[str]) -> IntArray:
        """Count each row's missing values in the columns `names`."""
        counts = np.zeros(len(self), np.int64)
        for name in names:
            if self[name].has_nulls():
                counts += self[name].is_null().to_numpy()
        return counts

    def count_empty_cells(self, name: str) -> int:
        """Count the cells of column `name` that have neither a value nor unparsed text."""
        unparsed_count = self.unparsed[name].count() if name in self.unparsed else 0
        return self[name].null_count() - unparsed_count

    def get_strings(self, name: str) -> pl.Series:
        """Return column `name` as strings, including its unparsed cells."""
        strings = to_strings(self[name])
        if precision := self.columns[name].date_precision:
            strings = format_dates(self[name], strings, precision)
        return strings.fill_null(self.unparsed[name]) if name in self.unparsed else strings

    def export_columns(self) -> dict[str, pl.Series]:
        """Return all columns for output. One with unparsed cells becomes text, to keep them."""
        return {name: self.export_column(name, name in self.unparsed) for name in self.columns}

    def export_column(self, name: str, is_text: bool) -> pl.Series:
        """Return column `name` for output. yyyymmdd is a code, so it keeps its format."""
        if self.columns[name].date_precision and self[name].dtype.is_temporal():
            return self.get_strings(name)
        if self.columns[name].date_format == "%Y%m%d" and self[name].dtype == pl.Date:
            digits = self[name].dt.to_string("%Y%m%d")
            return digits.fill_null(self.get_strings(name)) if is_text else digits.cast(pl.Int64)
        return self.get_strings(name) if is_text else self[name]

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.export_columns())

    def take(self, rows: IntArray | Mask) -> Self:
        """Select `rows` by position or by mask."""
        if rows.dtype == np.bool_:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        indices = pl.Series(rows).cast(pl.get_index_type())
        return replace(
            self,
            ids=self.ids[rows],
            values=_gather_columns(self.values, indices),
            unparsed=_drop_empty_columns(_gather_columns(self.unparsed, indices)),
        )

    def filter_labeled(self) -> Self:
        """Return the rows that have a label, or all rows if there is no target."""
        return self.take(self.labels.is_not_null().to_numpy()) if self.target else self

    def take_lazily(self, rows: IntArray) -> Self:
        """Select `rows` like `take`, but gather a column only when it is read."""
        values, unparsed = (
            _LazyColumns(columns, pl.Series(rows)) for columns in (self.values, self.unparsed)
        )
        return replace(self, ids=self.ids[rows], values=values, unparsed=unparsed)

    def sample_rows(self, max_rows: int, rng: np.random.Generator) -> Self:
        """Sample at most `max_rows` rows, keeping their order."""
        if len(self) <= max_rows:
            return self
        return self.take(np.sort(rng.choice(len(self), max_rows, replace=False)))

    def select(self, names: Iterable[str]) -> Self:
        names = list(names)
        return replace(
            self,
            columns={name: self.columns[name] for name in names},
            values={name: self[name] for name in names},
            unparsed={name: self.unparsed[name] for name in names if name in self.unparsed},
        )

    def drop_columns(self, names: Iterable[str | None]) -> Self:
        dropped_names = set(names)
        if dropped_names.isdisjoint(self.columns):
            return self
        return self.select(name for name in self.columns if name not in dropped_names)

    def with_values(self, values: Mapping[str, pl.Series]) -> Self:
        """Replace or add columns. A cell that gets a value is no longer unparsed."""
        if not values:
            return self
        values = {name: series.rename("") for name, series in values.items()}
        new_columns = {
            name: _infer_column(series)
            for name, series in values.items()
            if name not in self.columns
        }
        unparsed = {
            name: set_missing(strings, values[name].is_not_null()) if name in values else strings
            for name, strings in self.unparsed.items()
        }
        return replace(
            self,
            columns={**self.columns, **new_columns},
            values={**self.values, **values},
            unparsed=_drop_empty_columns(unparsed),
        )

    def with_missing(self, name: str, mask: pl.Series) -> Self:
        """Set the cells of column `name` in `mask` to missing, and discard their unparsed text."""
        unparsed = dict(self.unparsed)
        if name in unparsed:
            unparsed[name] = set_missing(unparsed[name], mask)
        values = {**self.values, name: set_missing(self[name], mask)}
        return replace(self, values=values, unparsed=_drop_empty_columns(unparsed))

    def with_cells(self, name: str, rows: IntArray, values: pl.Series) -> Self:
        """Replace the cells of column `name` at the positions `rows`."""
        is_replaced = np.zeros(len(self), bool)
        is_replaced[rows] = True
        # A copy, in the supertype of both.
        column = _concat_series(self[name], values.clear())
        table = self.with_missing(name, pl.Series(is_replaced)) if name in self.unparsed else self
        return table.with_values({name: column.scatter(rows, values.cast(column.dtype))})

    def concat_columns(self, other: Table) -> Self:
        """Add the columns of `other`, which has the same rows. Equal names are replaced."""
        unparsed = {
            name: strings for name, strings in self.unparsed.items() if name not in other.columns
        }
        return replace(
            self,
            columns={**self.columns, **other.columns},
            values={**self.values, **other.values},
            unparsed={**unparsed, **other.unparsed},
            explicit_unit_ids={**self.explicit_unit_ids, **other.explicit_unit_ids},
            blanked_ids={**self.blanked_ids, **other.blanked_ids},
        )

    def with_column(self, name: str, **updates: Any) -> Self:
        """Update the metadata of column `name`, such as its role."""
        column = self.columns[name].model_copy(update=updates)
        return replace(self, columns={**self.columns, name: column})

    def concat_rows(self, other: Table) -> Self:
        """Append the rows of `other`, which has the same columns."""

        def get_unparsed(table: Table, name: str) -> pl.Series:
            return table.unparsed.get(name, pl.Series("", dtype=pl.String).clear(len(table)))

        return replace(
            self,
            ids=np.concatenate([self.ids, other.ids]),
            values={name: _concat_series(self[name], other[name]) for name in self.columns},
            unparsed={
                name: _concat_series(get_unparsed(self, name), get_unparsed(other, name))
                for name in {**self.unparsed, **other.unparsed}
            },
        )

    def make_unique_name(self, name: str) -> str:
        """Return `name`, with underscores appended until no column has it."""
        return make_unique_name(name, self.columns)


@dataclass(frozen=True)
class _LazyColumns(Mapping[str, pl.Series]):
    columns: Mapping[str, pl.Series]
    rows: pl.Series

    def __getitem__(self, name: str) -> pl.Series:
        return self.columns[name][self.rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def _gather_columns(columns: Mapping[str, pl.Series], indices: pl.Series) -> dict[str, pl.Series]:
    if isinstance(columns, _LazyColumns):  # gather only the selected rows
        return _gather_columns(columns.columns, columns.rows[indices])
    return map_columns(lambda name: columns[name][indices], columns, len(indices))


def drop_missing(values: pl.Series) -> pl.Series:
    """Drop nulls. Skip `drop_nulls` if there are none, because it always plans a query."""
    return values.drop_nulls() if values.has_nulls() else values


def to_float_array(values: pl.Series) -> FloatArray:
    """Return `values` as a float array, possibly read-only, with NaN for missing values."""
    values = values.cast(pl.Float64)
    if values.has_nulls() and len(values) > _MIN_FILL_NULL_LENGTH:
        values = values.fill_null(np.nan)
    return values.to_numpy()


def list_categories(values: pl.Series) -> pl.Series:
    """Return the sorted unique values, excluding null."""
    return drop_missing(values.unique()).sort()


def encode_categories(values: pl.Series, categories: pl.Series | None = None) -> IntArray:
    """Return each value's index in `categories`, or -1 if it is missing or not listed.

    `categories` defaults to `list_categories(values)`.
    """
    categories = list_categories(values) if categories is None else categories
    if categories.is_empty():
        return np.full(len(values), -1)
    if (
        values.dtype == categories.dtype
        and (values.dtype.is_integer() or values.dtype == pl.Boolean)
        and (len(values) < _MIN_HASH_JOIN_LENGTH or len(categories) <= 2)
        and not (values.has_nulls() or categories.has_nulls())
    ):
        array, known = values.to_numpy(), categories.to_numpy()
        order = np.argsort(known)
        positions = order[known[order].searchsorted(array).clip(max=len(known) - 1)]
        return np.where(known[positions] == array, positions, -1)
    if values.dtype == categories.dtype == pl.String and not categories.has_nulls():
        codes = values.cast(pl.Enum(categories), strict=False).to_physical()  # plans no query
        return np.asarray(np.nan_to_num(codes.to_numpy(), nan=-1), np.int64)
    indices = pl.Series(np.arange(len(categories)))
    return values.replace_strict(categories, indices, default=-1, return_dtype=pl.Int64).to_numpy()


def is_integer_valued(values: pl.Series) -> bool:
    if not values.dtype.is_float():
        return values.dtype.is_integer()
    first_value = values[0] if len(values) else None  # usually decides the result
    return not (first_value is not None and first_value % 1) and (values % 1 == 0).all()


def set_missing(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with null wherever `mask` is true."""
    return values.set(mask.fill_null(False), None)


def format_floats[Values: (pl.Series, pl.Expr)](values: Values) -> Values:
    return values.cast(pl.String).str.strip_suffix(".0")


def to_strings(values: pl.Series) -> pl.Series:
    """Format `values` as their shortest lossless strings.

    >>> to_strings(pl.Series([29.0, 0.25, None])).to_list()
    ['29', '0.25', None]
    """
    if values.dtype.is_float():
        return format_floats(values)
    if isinstance(values.dtype, pl.Datetime):
        return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + "%:z" * bool(values.dtype.time_zone))
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
        # NumPy would otherwise truncate long arrays.
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            strings = [None if value is None else str(value) for value in values.to_list()]
        return pl.Series("", strings, dtype=pl.String)
    return values.cast(pl.String)


def _concat_series(first: pl.Series, second: pl.Series) -> pl.Series:
    if first.dtype == second.dtype:
        return first.clone().append(second).rechunk()
    frames = [first.to_frame(), second.rename("").to_frame()]
    return pl.concat(frames, how="vertical_relaxed", rechunk=True).to_series()


def _infer_column(values: pl.Series) -> Column:
    if values.dtype.is_numeric():
        return Column(kind=ColumnKind.NUMBER, is_integer=values.dtype.is_integer())
    return Column(kind=ColumnKind.DATE if values.dtype.is_temporal() else ColumnKind.CATEGORY)


def _drop_empty_columns(unparsed: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    return {name: strings for name, strings in unparsed.items() if strings.count()}
