"""Indicator columns for lists of options, such as the answers to "tick all that apply"."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.transform.construction import Encoder, EncoderStep, FittedEncoder
from pulcro.methods.transform.strings import STRINGS, DistinctValues, list_string_columns

Separator = Literal[";", "|", ",", "\n", "/", "+"]
_MIN_LIST_FRACTION = 0.03  # of the non-empty rows, that must have a separator
_MIN_OPTION_FRACTION = 0.005  # of all rows, that must have an option
_MIN_COVERAGE = 0.5  # of all list items, that the selected options must account for
_MAX_FIT_ROWS = 20_000


def _split_lists(strings: pl.Series, separator: Separator) -> pl.Series:
    """Split `strings` into their non-empty items. A list may be written as ['a', 'b']."""
    items = pl.element().str.strip_chars(" \t\r\n'\"")
    lists = strings.str.strip_chars("[]{} ").str.split(separator)
    return lists.list.eval(items.filter(items != ""))


@dataclass(frozen=True)
class OptionEncoder(Encoder):
    separator: Separator
    options: list[str]

    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield "count", f'The number of options that "{self.column}" lists.'
        for option in self.options:
            yield f"has_{option}", f'1 where "{self.column}" lists "{option}".'

    def compute_features(self, rows: Table) -> list[pl.Series]:
        values = DistinctValues.from_column(rows, self.column)
        lists = _split_lists(values.strings, self.separator).to_frame("items")
        items = pl.col("items").list
        expressions = [items.len(), *(items.contains(pl.lit(item)) for item in self.options)]
        features = lists.select(
            expression.cast(pl.Int64).alias(str(index))
            for index, expression in enumerate(expressions)
        )
        return features[values.codes].get_columns()


@register_method("transform.options", approach="TextFeatures")
class OptionIndicators(EncoderStep[OptionEncoder]):
    """Replace lists such as "wifi; pool" with their length and a 0/1 column per frequent option.

    By default it acts on the columns whose values are lists of recurring options. Avoid it where
    the order within a list matters.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"extras": ["wifi; pool", "pool", "wifi", "pool; wifi; bar"]})
    >>> steps.TransformOptions().fit_transform(X).row(3, named=True)
    {'extras_count': 3, 'extras_has_pool': 1, 'extras_has_wifi': 1}
    """

    accepted_kinds = STRINGS
    cost = Cost(1000)

    separator: Annotated[
        Separator | None, Field(description="The separator of the options; by default, detected")
    ] = None
    max_options: Annotated[
        int, Field(ge=1, le=1000, description="Maximum options per column, by frequency")
    ] = 20

    def select_columns(self, train: Table) -> list[str]:
        return [name for name in train.get_feature_names(STRINGS) if self._is_list(train, name)]

    def fit(self, train: Table) -> list[FittedEncoder[OptionEncoder]]:
        return self.bind_encoders(train, (self._fit_encoder(train, n)[0] for n in self.columns))

    def _is_list(self, train: Table, name: str) -> bool:
        separators = [self.separator] if self.separator else list(get_args(Separator))
        has_separator = train.get_strings(name).str.contains_any(separators).any()
        return has_separator and self._fit_encoder(train, name)[1]

    def _fit_encoder(self, train: Table, name: str) -> tuple[OptionEncoder, bool]:
        """Return the encoder of column `name`, and whether its values are lists of options."""
        values = DistinctValues.from_sample(train, name, _MAX_FIT_ROWS)
        list_counts: dict[Separator, int] = {
            separator: values.count_rows(values.strings.str.contains(separator, literal=True))
            for separator in ([self.separator] if self.separator else get_args(Separator))
        }
        separator = max(list_counts, key=list_counts.__getitem__)
        lists = _split_lists(values.strings, separator)
        min_rows = max(MIN_SHARED_ROWS, _MIN_OPTION_FRACTION * len(values.codes))
        row_counts = values.count_frequent_items(lists, min_rows)
        options = list(row_counts)[: self.max_options]
        is_list = (
            list_counts[separator] > _MIN_LIST_FRACTION * values.count_rows(values.strings != "")
            and len(options) > 1
            and sum(row_counts[option] for option in options)
            >= _MIN_COVERAGE * (lists.list.len().to_numpy() @ values.counts)
        )
        return OptionEncoder(name, separator, sorted(options)), is_list

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        names = list_string_columns(train, min_value_count=4)
        return [cls(columns=(name,)) for name in names if cls()._is_list(train, name)]
