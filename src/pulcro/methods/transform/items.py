"""Conversion of a table to Boolean items, the input of association rule mining."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import ANY_KIND, Column, ColumnKind
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table, drop_missing, set_missing, to_float_array, to_strings
from pulcro.methods.transform.base import NameAllocator
from pulcro.methods.transform.indicators import ValueIndicators, explain_omission

MAX_UNBINNED_VALUES = 12  # a rating or a month has an item for each value
_LEVEL_NAMES = {
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("very low", "low", "high", "very high"),
    5: ("very low", "low", "medium", "high", "very high"),
}
# A value in every known cell is a constant if this many are known. With fewer it is a check mark.
_MIN_CONSTANT_FRACTION = 0.9
_DATE_FORMAT = "%Y;%B;%A"  # a list of the year, the month and the weekday
_FLAG_VALUES = ({"0", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"}, {"f", "t"})
_ABSENT_VALUES = frozenset(map(min, _FLAG_VALUES))


@dataclass(frozen=True)
class Levels:
    """The bins of a numeric column. Each but the last ends at its cut, inclusive."""

    cuts: list[float] = field(default_factory=list)  # empty if each value is its own level
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:  # a recipe file may hold any values
        if self.cuts and len(self.names) != len(self.cuts) + 1:
            raise ValueError("a column needs one more level than cuts")

    def label_values(self, values: pl.Series) -> pl.Series:
        if not self.cuts:
            return to_strings(values)
        bins = np.searchsorted(self.cuts, to_float_array(values))
        return set_missing(pl.Series(self.names).gather(bins), values.is_null())

    def describe_level(self, level: str) -> str:
        """Return the range of `level`.

        >>> Levels([2.5, 4.0], ["low", "medium", "high"]).describe_level("medium")
        'above 2.5 and at most 4'
        """
        if level not in self.names or level not in _LEVEL_NAMES[5]:
            return level
        cuts, index = to_strings(pl.Series(self.cuts)).to_list(), self.names.index(level)
        lower_bounds = [f"above {cut}" for cut in cuts[:index][-1:]]
        return " and ".join([*lower_bounds, *(f"at most {cut}" for cut in cuts[index:][:1])])


@dataclass(frozen=True)
class ItemGroup:
    """The items of one column."""

    column: str
    levels: Levels
    indicators: ValueIndicators
    names: list[str]
    known_fraction: float  # of the training rows, whose cell is not missing


@dataclass(frozen=True)
class ItemState:
    groups: list[ItemGroup]
    reasons: dict[str, str]  # for each item and each source column


@register_method("transform.items", approach="Items")
class ItemEncoding(ColumnStep[ItemState]):
    """Replace every feature with Boolean items such as "age=high", for association rules.

    Numbers are cut into levels of about equal frequency, whose names do not depend on the sample.
    A date gives its year, month and weekday, and a list each of its values. A missing cell gives
    no item. Avoid it if you need other bins: run a discretizer first.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": range(20, 50), "basket": ["tea; milk", "tea", "jam"] * 10})
    >>> items = steps.TransformItems().fit_transform(X)
    >>> [name for name in items.columns if items[name][0]]
    ['age=low', 'basket=milk', 'basket=tea']
    """

    accepted_kinds = ANY_KIND
    cost = Cost(80)

    bins: Annotated[int, Field(ge=2, le=5, description="Maximum levels per numeric column")] = 3
    max_values: Annotated[
        int, Field(ge=1, le=1000, description="Maximum items per column, by frequency")
    ] = 200
    absent: Annotated[
        bool | None,
        Field(
            description="Whether 0, false and no are items; by default, unless most columns are "
            "such flags, as in a table of purchases"
        ),
    ] = None

    def fit(self, train: Table) -> ItemState:
        levels = {name: self._fit_levels(train[name]) for name in self.columns}
        labeled_rows = _label_cells(train, levels)
        indicators = {name: self._fit_indicators(labeled_rows, name) for name in levels}
        flag_names = {name for name in levels if _is_flag(indicators[name])}
        has_absent_items = (
            2 * len(flag_names) <= len(levels) if self.absent is None else self.absent
        )
        allocate_name, groups, reasons = NameAllocator(train).allocate_name, [], {}
        for name in levels:
            known_fraction = train[name].count() / max(len(train), 1)
            values = _list_varying_values(indicators[name], labeled_rows, name)
            if name in flag_names and not has_absent_items:
                values = [value for value in values if value.lower() not in _ABSENT_VALUES]
            if levels[name].cuts:
                values.sort(key=levels[name].names.index)
            item_names = [allocate_name(f"{name}={value}") for value in values]
            selected_indicators = ValueIndicators(values, indicators[name].separator)
            groups.append(
                ItemGroup(name, levels[name], selected_indicators, item_names, known_fraction)
            )
            verb = "has" if selected_indicators.separator else "is"
            for item_name, value in zip(item_names, values, strict=True):
                reasons[item_name] = f'"{name}" {verb} {levels[name].describe_level(value)}.'
            reasons[name] = (
                "Replaced by items." if values else explain_omission(train.columns[name].kind)
            )
        return ItemState(groups, reasons)

    def _fit_levels(self, values: pl.Series) -> Levels:
        if not values.dtype.is_numeric():
            return Levels()
        numbers, counts = np.unique(to_float_array(drop_missing(values)), return_counts=True)
        if len(numbers) <= MAX_UNBINNED_VALUES:
            return Levels()
        # Equal values share a level, so each cut is the boundary nearest to its quantile.
        fractions, quantiles = (
            counts.cumsum()[:-1] / counts.sum(),
            np.arange(1, self.bins) / self.bins,
        )
        last_indices = np.unique(np.abs(fractions[:, None] - quantiles).argmin(axis=0))
        spans = list(pairwise([-1, *last_indices.tolist(), len(numbers) - 1]))
        names = [
            to_strings(pl.Series(numbers[[last]]))[0] if last - previous == 1 else level_name
            for (previous, last), level_name in zip(spans, _LEVEL_NAMES[len(spans)], strict=True)
        ]
        return Levels(numbers[last_indices].tolist(), names)

    def _fit_indicators(self, labeled_rows: Table, name: str) -> ValueIndicators:
        match labeled_rows.columns[name].kind:
            case ColumnKind.NUMBER:
                return ValueIndicators.fit_categories(labeled_rows, name, self.max_values)
            case ColumnKind.DATE:
                return ValueIndicators.fit_lists(labeled_rows, name, self.max_values, ";")
        return ValueIndicators.fit(labeled_rows, name, self.max_values)

    def transform(self, state: ItemState, rows: Table, /) -> Table:
        labeled_rows = _label_cells(rows, {group.column: group.levels for group in state.groups})
        items = {
            name: flags
            for group in state.groups
            for name, flags in zip(
                group.names,
                group.indicators.compute_indicators(labeled_rows, group.column),
                strict=True,
            )
        }
        # Boolean is the dtype that miners expect. As numbers, later steps can read the items.
        columns = dict.fromkeys(items, Column(kind=ColumnKind.NUMBER))
        rows = rows.drop_columns(group.column for group in state.groups)
        return rows.concat_columns(Table(rows.ids, rows.source_row_count, columns, items))

    def get_source_columns(self, state: ItemState, /) -> dict[str, list[str]]:
        return {name: [group.column] for group in state.groups for name in group.names}

    def explain_change(self, state: ItemState, name: str, rows: Table, /) -> str:
        return state.reasons[name]


def _label_cells(rows: Table, levels: dict[str, Levels]) -> Table:
    """Return the columns in `levels` as strings: a number's level, or the parts of a date."""
    labels = {}
    for name in levels:
        if rows.columns[name].kind is ColumnKind.DATE:
            labels[name] = rows[name].dt.to_string(_DATE_FORMAT)
        elif rows.columns[name].kind is ColumnKind.NUMBER:
            labels[name] = levels[name].label_values(rows[name])
        else:
            labels[name] = rows[name]
    return Table(rows.ids, rows.source_row_count, rows.select(labels).columns, labels)


def _list_varying_values(indicators: ValueIndicators, rows: Table, name: str) -> list[str]:
    """Return the values of `indicators` without constants, which would be in every rule."""
    if (known_count := rows[name].count()) < _MIN_CONSTANT_FRACTION * len(rows):
        return list(indicators.values)
    pairs = zip(indicators.values, indicators.compute_indicators(rows, name), strict=True)
    return [value for value, flags in pairs if flags.sum() < known_count]


def _is_flag(indicators: ValueIndicators) -> bool:
    values = {value.lower() for value in indicators.values}
    return bool(values) and any(values <= pair for pair in _FLAG_VALUES)
