"""One-hot and ordinal encoding of categorical columns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import polars as pl
from pydantic import Field

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.columns import CATEGORIES, ColumnKind
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import Table, drop_missing
from pulcro.errors import PulcroError, format_count, format_names
from pulcro.methods.transform.base import NameAllocator, check_column_limit, replace_features
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.workers import map_columns

CategoryOrders = dict[str, list[str]]
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?(?:e[-+]\d+)?|(?<=\()-inf)")


@dataclass(frozen=True)
class OneHotState:
    # source column -> indicator name -> category
    indicators_by_column: Annotated[dict[str, dict[str, str | None]], stored_as("made")]

    @cached_property
    def descriptions(self) -> dict[str, str]:
        return {
            indicator_name: f'1 where "{name}" is '
            + ("missing." if category is None else f'"{category}".')
            for name, indicators in self.indicators_by_column.items()
            for indicator_name, category in indicators.items()
        }


@register_method("transform.one_hot", approach="Encoding")
class OneHotEncoding(ColumnStep[OneHotState]):
    """One-hot encode categorical columns, with a 0/1 column per category (Suits 1957).

    Missing values in the training rows get a column too. A rare or unseen category has no column,
    and is 0 in all of them. Avoid it for high-cardinality columns, such as postcodes.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> encode = steps.TransformOneHot().fit(pl.DataFrame({"soil": ["clay", "sand", None]}))
    >>> encode.transform(pl.DataFrame({"soil": ["sand"]})).row(0, named=True)
    {'soil_clay': 0, 'soil_sand': 1, 'soil_missing': 0}
    """

    accepted_kinds = CATEGORIES
    cost = Cost(80)

    most_levels: Annotated[
        int, Field(ge=1, description="Maximum categories to encode per column, by frequency")
    ] = 50
    most_columns: Annotated[
        int, Field(ge=1, le=100_000, description="Maximum number of new columns")
    ] = 2000

    def fit(self, train: Table) -> OneHotState:
        categories_by_name = {
            name: self._select_categories(name, train[name]) for name in self.columns
        }
        count = sum(map(len, categories_by_name.values()))
        check_column_limit(self.key, count, self.most_columns, len(train), 'lower "most_levels"')
        allocate_name = NameAllocator(train).allocate_name
        return OneHotState(
            {
                name: {
                    allocate_name(f"{name}_{'missing' if category is None else category}"): category
                    for category in categories
                }
                for name, categories in categories_by_name.items()
            }
        )

    def _select_categories(self, name: str, values: pl.Series) -> list[str | None]:
        value_counts = drop_missing(values).rename("category").value_counts(name="count")
        if len(value_counts) > self.most_levels:
            emit_notice(
                f'"{name}" has {len(value_counts):,} categories, and {self.key} gave a column to '
                f'the {self.most_levels:,} most frequent. Raise "most_levels" for more.'
            )
            value_counts = value_counts.top_k(
                self.most_levels, by=["count", "category"], reverse=[False, True]
            )
        return [
            *sorted(value_counts["category"].to_list(), key=_make_natural_sort_key),
            *[None] * values.has_nulls(),
        ]

    def transform(self, state: OneHotState, rows: Table, /) -> Table:
        def encode_column(name: str) -> dict[str, pl.Series]:
            categories = state.indicators_by_column[name]
            values = get_column_or_nulls(rows, name, pl.String)
            indices = _get_category_indices(
                values, [value for value in categories.values() if value is not None]
            )
            numbers = indices.fill_null(
                len(categories) - 1 if None in categories.values() else -1
            ).to_numpy()
            return {
                indicator_name: pl.Series((numbers == n).astype("int64"))
                for n, indicator_name in enumerate(categories)
            }

        column_groups = map_columns(encode_column, state.indicators_by_column, len(rows)).values()
        return replace_features(
            rows,
            state.indicators_by_column,
            {n: value for column_group in column_groups for n, value in column_group.items()},
        )

    def get_source_columns(self, state: OneHotState, /) -> dict[str, list[str]]:
        return {
            indicator_name: [name]
            for name, indicators in state.indicators_by_column.items()
            for indicator_name in indicators
        }

    def explain_change(self, state: OneHotState, name: str, rows: Table, /) -> str:
        return state.descriptions.get(name, "Replaced by a 0/1 column for each category.")


@register_method("transform.ordinal", approach="Encoding")
class OrdinalEncoding(ColumnStep[CategoryOrders]):
    """Encode the categories of each column as 0, 1, 2 and so on, in order (Stevens 1946).

    The order is `order`, or else natural sort order, with "size 9" before "size 10". An unseen
    category becomes -1, and missing values stay missing. Avoid it for unordered categories, unless
    the model is tree-based.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"risk": ["high", "low", "medium"]})
    >>> steps.TransformOrdinal(order=["low", "medium", "high"]).fit_transform(X)["risk"].to_list()
    [2, 0, 1]
    """

    accepted_kinds = CATEGORIES
    rewrites_columns = True
    cost = Cost(40)

    order: Annotated[
        tuple[str, ...], Field(description="The categories in ascending order; by default, sorted")
    ] = ()

    def fit(self, train: Table) -> CategoryOrders:
        return map_columns(
            lambda name: self._resolve_order(name, train[name]), self.columns, len(train)
        )

    def _resolve_order(self, name: str, values: pl.Series) -> list[str]:
        categories = sorted(drop_missing(values.unique()).to_list(), key=_make_natural_sort_key)
        if not self.order:
            return categories
        order = dict.fromkeys(self.order)
        if unlisted_categories := [category for category in categories if category not in order]:
            raise PulcroError(
                f'The "order" of {self.key} lacks '
                f'{format_count(len(unlisted_categories), "value")} of "{name}": '
                f'{format_names(unlisted_categories)}. Complete it, or name the "columns" that it '
                "is for."
            )
        return list(order)

    def transform(self, orders: CategoryOrders, rows: Table, /) -> Table:
        names = [name for name in orders if name in rows.columns]
        encoded_columns = map_columns(
            lambda name: _get_category_indices(rows[name], orders[name]), names, len(rows)
        )
        for name in names:
            rows = rows.with_column(name, kind=ColumnKind.NUMBER, is_integer=True)
        return rows.with_values(encoded_columns)

    def explain_change(self, orders: CategoryOrders, name: str, rows: Table, /) -> str:
        return f"Its categories were numbered from 0, in the order {format_names(orders[name])}."


def _get_category_indices(values: pl.Series, categories: list[str]) -> pl.Series:
    """Return each value's index in `categories`: -1 if it is unknown, null if it is missing."""
    indices = values.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int64)
    if indices.null_count() == values.null_count():
        return indices
    return indices.fill_null(-1).set(values.is_null(), None)


def _make_natural_sort_key(category: str) -> tuple[list[str | float], str]:
    """Return a sort key that compares the numbers within `category` by value.

    >>> sorted(["[10, inf)", "[-2.5, 9)", "[9, 10)", "(-inf, -2.5)"], key=_make_natural_sort_key)
    ['(-inf, -2.5)', '[-2.5, 9)', '[9, 10)', '[10, inf)']
    """
    tokens = _NUMBER.split(category)
    return [float(token) if index % 2 else token for index, token in enumerate(tokens)], category
