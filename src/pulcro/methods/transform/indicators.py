"""Indicators of the frequent values of a column, whose cells may be lists such as "tea; milk"."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import Table, encode_categories
from pulcro.methods.transform.options import OptionEncoder, OptionIndicators, Separator
from pulcro.methods.transform.strings import STRINGS
from pulcro.runtime.notices import emit_notice
from pulcro.tables.type_inference.cells import count_values


@dataclass(frozen=True)
class ValueIndicators:
    """The values that get an indicator. None is rare, so a recipe may store them."""

    values: list[str]
    separator: Separator | None = None  # set if the cells are lists

    def __post_init__(self) -> None:  # a recipe file may hold any values
        if len(set(self.values)) < len(self.values):
            raise ValueError("the values of a column's indicators must be distinct")

    @classmethod
    def fit(cls, train: Table, name: str, max_count: int) -> Self:
        """Select the `max_count` most frequent values of column `name`. Free text has none."""
        if train.columns[name].kind not in STRINGS:
            return cls([])
        if OptionIndicators(max_options=max_count).select_columns(train.select([name])):
            indicators = cls.fit_lists(train, name, max_count)
            # Items recombine. "Tech/IT" and "[20, 40)" only contain a separator.
            if len(indicators.values) <= train.get_strings(name).drop_nulls().n_unique():
                return indicators
        is_text = train.columns[name].kind is ColumnKind.TEXT
        return cls([]) if is_text else cls.fit_categories(train, name, max_count)

    @classmethod
    def fit_lists(
        cls, train: Table, name: str, max_count: int, separator: Separator | None = None
    ) -> Self:
        step = OptionIndicators(columns=(name,), max_options=max_count, separator=separator)
        encoder = step.fit(train)[0].encoder
        return cls(encoder.options, encoder.separator)

    @classmethod
    def fit_categories(cls, train: Table, name: str, max_count: int) -> Self:
        counts = count_values(train[name])
        values = counts["cell"].filter(counts["count"] >= MIN_SHARED_ROWS)
        if len(values) > max_count:
            emit_notice(
                f'"{name}" has {len(counts):,} categories, and only the {max_count:,} most '
                'frequent got a column. Raise "max_values" in the plan for more.'
            )
        return cls(values.head(max_count).sort().to_list())

    def compute_indicators(self, rows: Table, name: str) -> list[pl.Series]:
        """Return a Boolean series for each of `values`. A missing cell is false in all of them."""
        if self.separator:
            encoder = OptionEncoder(name, self.separator, self.values)
            return [flags.cast(pl.Boolean) for flags in encoder.compute_features(rows)[1:]]
        codes = encode_categories(rows[name], pl.Series(self.values, dtype=pl.String))
        return [pl.Series(codes == index) for index in range(len(self.values))]


def explain_omission(kind: ColumnKind) -> str:
    """Return why a column of type `kind` got no indicator."""
    if kind is ColumnKind.TEXT:
        return "It is free text, and no list of recurring values."
    return f"None of its values is in {MIN_SHARED_ROWS} rows and absent from others."
