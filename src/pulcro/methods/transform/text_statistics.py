"""Features of a string as a whole: its frequency and its length."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.costs import Cost
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.registry import register_method
from pulcro.core.table import Table, encode_categories
from pulcro.methods.transform.construction import Encoder, EncoderStep, FittedEncoder
from pulcro.methods.transform.strings import (
    STRINGS,
    DistinctValues,
    list_string_columns,
    read_strings,
)


@dataclass(frozen=True)
class FrequencyEncoder(Encoder):
    frequencies: dict[str, float]

    @classmethod
    def fit(cls, train: Table, name: str) -> Self:
        values = DistinctValues.from_column(train, name)
        is_shared = values.counts >= MIN_SHARED_ROWS
        frequencies = (values.counts[is_shared] / len(train)).tolist()
        return cls(name, dict(zip(values.strings.filter(is_shared), frequencies, strict=True)))

    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield "frequency", f'The fraction of the training rows with this value of "{self.column}".'

    def compute_features(self, rows: Table) -> list[pl.Series]:
        categories = pl.Series(list(self.frequencies), dtype=pl.String)
        indices = encode_categories(read_strings(rows, self.column), categories)
        return [pl.Series(np.array([*self.frequencies.values(), 0.0])[indices])]


@register_method("transform.frequency", approach="TextFeatures")
class FrequencyEncoding(EncoderStep[FrequencyEncoder]):
    """Replace each category or text with the fraction of the training rows that have it.

    An unseen value, or one of fewer than 3 rows, gives 0. A missing value counts as a category.
    Avoid it as the only encoding where categories are equally frequent: they become equal.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"soil": ["clay", "clay", "clay", "peat"]})
    >>> steps.TransformFrequency().fit_transform(X)["soil_frequency"].to_list()
    [0.75, 0.75, 0.75, 0.0]
    """

    accepted_kinds = STRINGS
    cost = Cost(150)

    def fit(self, train: Table) -> list[FittedEncoder[FrequencyEncoder]]:
        return self.bind_encoders(train, (FrequencyEncoder.fit(train, n) for n in self.columns))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(columns=(name,)) for name in list_string_columns(train)]


@dataclass(frozen=True)
class LengthEncoder(Encoder):
    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield "length", f'The number of characters in "{self.column}".'
        yield "word_count", f'The number of words in "{self.column}".'

    def compute_features(self, rows: Table) -> list[pl.Series]:
        strings = read_strings(rows, self.column).str
        return [strings.len_chars().cast(pl.Int64), strings.count_matches(r"\S+").cast(pl.Int64)]


@register_method("transform.text_length", approach="TextFeatures")
class TextLength(EncoderStep[LengthEncoder]):
    """Replace text with its numbers of characters and of words. A missing value has none.

    Avoid it as the only encoding where the wording matters.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"note": ["leaves turn yellow", None]})
    >>> steps.TransformTextLength().fit_transform(X).rows()
    [(18, 3), (0, 0)]
    """

    accepted_kinds = STRINGS
    cost = Cost(400)

    def fit(self, train: Table) -> list[FittedEncoder[LengthEncoder]]:
        return self.bind_encoders(train, map(LengthEncoder, self.columns))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(columns=(name,)) for name in list_string_columns(train)]
