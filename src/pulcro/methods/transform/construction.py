"""The base of the steps that construct numeric features from dates, text and categories."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

import polars as pl
from pydantic import Field

from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.methods.transform.base import NameAllocator, replace_features
from pulcro.runtime.workers import map_columns


@dataclass(frozen=True)
class Encoder(ABC):
    """Computes features from `column`. A subclass's fields are its fitted state."""

    column: str

    @property
    def source_columns(self) -> list[str]:
        return [self.column]

    @abstractmethod
    def describe_features(self) -> Iterable[tuple[str, str]]:
        """Return each feature's name suffix and description, in the order of `compute_features`."""

    @abstractmethod
    def compute_features(self, rows: Table) -> list[pl.Series]: ...


@dataclass(frozen=True)
class Feature:
    name: str
    fill_value: int | float | None = None
    indicator_name: str | None = None  # of a 0/1 column that marks the filled values


@dataclass(frozen=True)
class FittedEncoder[EncoderType: Encoder]:
    encoder: EncoderType
    features: list[Feature]

    def name_features(self, columns: Iterable[pl.Series]) -> Iterator[tuple[str, pl.Series]]:
        """Yield the encoder's output `columns` by name, filled and with their indicators."""
        for feature, values in zip(self.features, columns, strict=True):
            fill_value = feature.fill_value
            yield feature.name, values if fill_value is None else values.fill_null(fill_value)
            if feature.indicator_name:
                yield feature.indicator_name, values.is_null().cast(pl.Int64)


class ConstructionStep[State](ColumnStep[State]):
    """Adds numeric columns that it derives from `columns`.

    `list_candidates` returns one step for each column that suits the method.
    """

    keep_source: Annotated[bool, Field(description="Keep the source columns too")] = False

    def add_features(
        self, rows: Table, source_names: Iterable[str], features: Mapping[str, pl.Series]
    ) -> Table:
        return replace_features(rows, () if self.keep_source else source_names, features)


class FillingStep[State](ConstructionStep[State]):
    """A construction step whose features can be missing."""

    fill_missing: Annotated[
        bool, Field(description="Replace a missing feature value with the training median")
    ] = False

    def compute_fill_value(self, values: pl.Series) -> int | float | None:
        """Return an observed median of `values`, which has their data type."""
        if not self.fill_missing:
            return None
        observed = values.drop_nulls().sort()
        return observed[len(observed) // 2] if len(observed) else 0


class EncoderStep[EncoderType: Encoder](ConstructionStep[list[FittedEncoder[EncoderType]]]):
    """A construction step whose state is a list of encoders."""

    def bind_encoders(
        self, train: Table, encoders: Iterable[EncoderType]
    ) -> list[FittedEncoder[EncoderType]]:
        """Allocate the feature names of `encoders`."""
        allocator = NameAllocator(train)
        return [
            FittedEncoder(encoder, self.make_features(train, encoder, allocator))
            for encoder in encoders
        ]

    def make_features(
        self, train: Table, encoder: EncoderType, allocator: NameAllocator
    ) -> list[Feature]:
        return [
            Feature(allocator.allocate_name(f"{encoder.column}_{suffix}"))
            for suffix, _ in encoder.describe_features()
        ]

    def transform(self, state: list[FittedEncoder[EncoderType]], rows: Table, /) -> Table:
        items = {item.features[0].name: item for item in state if item.features}
        outputs = map_columns(
            lambda name: items[name].encoder.compute_features(rows), items, len(rows)
        )
        features = (pair for name in items for pair in items[name].name_features(outputs[name]))
        return self.add_features(rows, self.columns, dict(features))

    def get_source_columns(
        self, state: list[FittedEncoder[EncoderType]], /
    ) -> dict[str, list[str]]:
        return {
            name: item.encoder.source_columns
            for item in state
            for feature in item.features
            for name in filter(None, [feature.name, feature.indicator_name])
        }

    def explain_change(
        self, state: list[FittedEncoder[EncoderType]], name: str, rows: Table, /
    ) -> str:
        for item in state:
            descriptions = item.encoder.describe_features()
            for feature, (_, description) in zip(item.features, descriptions, strict=True):
                if name == feature.name:
                    return description
                if name == feature.indicator_name:
                    return f'1 where "{feature.name}" was missing, and is the training median.'
        return "Replaced by numeric features, which a model can use."


class FillingEncoderStep[EncoderType: Encoder](
    EncoderStep[EncoderType], FillingStep[list[FittedEncoder[EncoderType]]]
):
    """An encoder step whose features can be missing."""

    def adds_indicators(self) -> bool:
        """Return whether each distinct pattern of filled training values gets a 0/1 column."""
        return False

    def make_features(
        self, train: Table, encoder: EncoderType, allocator: NameAllocator
    ) -> list[Feature]:
        named_features = super().make_features(train, encoder, allocator)
        if not self.fill_missing:
            return named_features
        features, patterns = [], set()
        for feature, values in zip(named_features, encoder.compute_features(train), strict=True):
            pattern, indicator_name = values.is_null().to_numpy().tobytes(), None
            if self.adds_indicators() and values.has_nulls() and pattern not in patterns:
                patterns.add(pattern)
                indicator_name = allocator.allocate_name(f"{feature.name}_missing")
            features.append(Feature(feature.name, self.compute_fill_value(values), indicator_name))
        return features
