"""Extraction of the numbers inside strings, such as the power and volume in "300.0HP 3.7L V6"."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.transform.construction import Encoder, FillingEncoderStep, FittedEncoder
from pulcro.methods.transform.strings import (
    MAX_TEXT_LENGTH,
    STRINGS,
    DistinctValues,
    list_string_columns,
)

# A comma groups thousands before exactly three digits. Elsewhere it is a decimal separator, but
# only before a unit: "3,7" may be a list.
_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?"
_MEASURE = rf"(?:{_NUMBER}|[0-9]+,[0-9]{{1,2}})"
_LABEL = r"(?:\p{L}+|%)"
_MIN_ROW_FRACTION = 0.05  # of the non-empty rows, that must have a quantity
_MAX_POSITIONS = 3
_MAX_FIT_ROWS = 5000


@dataclass(frozen=True)
class Quantity:
    """The number before the unit `label`, after the prefix `label`, or at position `label`."""

    kind: Literal["unit", "prefix", "position"]
    label: str

    def describe_feature(self, column: str) -> tuple[str, str]:
        if self.kind == "position":
            return f"number_{self.label}", f'Number {self.label} of those in "{column}".'
        side = "before" if self.kind == "unit" else "after"
        suffix = self.label.replace("%", "percent")
        return suffix, f'The number {side} "{self.label}" in "{column}".'

    def extract_numbers(self, strings: pl.Series) -> pl.Series:
        """Return this quantity in each of the lowercase `strings`, or null."""
        label = pl.escape_regex(self.label)
        if self.kind == "position":
            numbers = strings.str.extract_all(_NUMBER)
            matches = numbers.list.get(int(self.label) - 1, null_on_oob=True)
        elif self.kind == "unit":
            matches = strings.str.extract(rf"({_MEASURE})[ -]?{label}(?:\P{{L}}|$)")
        else:
            matches = strings.str.extract(rf"(?:^|[^\p{{L}}0-9]){label}({_NUMBER})")
        digits = matches.str.replace(r",([0-9]{1,2})$", ".$1").str.replace_all(",", "")
        numbers = digits.cast(pl.Float64, strict=False)
        return numbers.set((numbers >= 1e18).fill_null(False), None)


def _normalize_strings(strings: pl.Series) -> pl.Series:
    return strings.str.head(MAX_TEXT_LENGTH).str.to_lowercase()


@dataclass(frozen=True)
class QuantityEncoder(Encoder):
    quantities: list[Quantity]

    @classmethod
    def fit(cls, values: DistinctValues, name: str, max_count: int) -> Self:
        strings = _normalize_strings(values.strings)
        min_rows = max(MIN_SHARED_ROWS, _MIN_ROW_FRACTION * values.count_rows(strings != ""))
        if values.count_rows(strings.str.contains("[0-9]")) < min_rows:
            return cls(name, [])
        candidates = [
            *_list_labeled_quantities(strings, values, min_rows)[: 2 * max_count],
            *(Quantity("position", str(index + 1)) for index in range(_MAX_POSITIONS)),
        ]
        selected: dict[Quantity, pl.Series] = {}
        for quantity in candidates:
            numbers = quantity.extract_numbers(strings)
            is_present = numbers.is_not_null()
            # A quantity adds nothing if earlier ones already hold nearly all its values.
            is_new = is_present
            for other_numbers in selected.values():
                is_new = is_new & numbers.ne_missing(other_numbers)
            if values.count_rows(is_new) >= min_rows and numbers.drop_nulls().n_unique() > 1:
                selected[quantity] = numbers
        return cls(name, list(selected)[:max_count])

    def describe_features(self) -> Iterable[tuple[str, str]]:
        return (quantity.describe_feature(self.column) for quantity in self.quantities)

    def compute_features(self, rows: Table) -> list[pl.Series]:
        values = DistinctValues.from_column(rows, self.column)
        strings = _normalize_strings(values.strings)
        return [
            quantity.extract_numbers(strings).gather(values.codes) for quantity in self.quantities
        ]


def _list_labeled_quantities(
    strings: pl.Series, values: DistinctValues, min_rows: float
) -> list[Quantity]:
    """Return the units and then the prefixes of at least `min_rows` rows, most frequent first."""
    patterns: dict[Literal["unit", "prefix"], str] = {
        "unit": rf"[0-9][ -]?{_LABEL}",
        "prefix": r"\b\p{L}+[0-9]",
    }
    return [
        Quantity(kind, label)
        for kind, pattern in patterns.items()
        for label in values.count_frequent_items(
            strings.str.extract_all(pattern).list.eval(pl.element().str.extract(_LABEL, 0)),
            min_rows,
        )
    ]


@register_method("transform.quantities", approach="TextFeatures")
class QuantityExtraction(FillingEncoderStep[QuantityEncoder]):
    """Replace text with the numbers in it: by unit, by prefix and by position.

    A quantity gets a column if it varies and 5% of the values have it. Units are not converted,
    and signs are ignored. Avoid it where the numbers are arbitrary codes.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"engine": ["300.0HP 3.7L V6", "4.0L V8 455HP", "2.0L I4 V6 150HP"]})
    >>> steps.TransformQuantities().fit_transform(X).row(0, named=True)
    {'engine_hp': 300.0, 'engine_l': 3.7, 'engine_v': 6.0}
    """

    accepted_kinds = STRINGS
    cost = Cost(2000)

    max_quantities: Annotated[
        int, Field(ge=1, le=100, description="Maximum number of quantities per source column")
    ] = 6

    def adds_indicators(self) -> bool:
        return True

    def select_columns(self, train: Table) -> list[str]:
        return [
            name
            for name in train.get_feature_names(STRINGS)
            if self._fit_encoder(train, name).quantities
        ]

    def fit(self, train: Table) -> list[FittedEncoder[QuantityEncoder]]:
        return self.bind_encoders(train, (self._fit_encoder(train, n) for n in self.columns))

    def _fit_encoder(self, train: Table, name: str) -> QuantityEncoder:
        values = DistinctValues.from_sample(train, name, _MAX_FIT_ROWS)
        return QuantityEncoder.fit(values, name, self.max_quantities)

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [
            cls(columns=(name,))
            for name in list_string_columns(train, min_value_count=4)
            if train.get_strings(name).str.contains("[0-9]").any()
        ]
