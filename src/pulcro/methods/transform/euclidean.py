"""Scaling and encoding of mixed types, for algorithms that use Euclidean distance."""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Annotated

import polars as pl
from pydantic import Field

from pulcro.core.columns import ANY_KIND, NUMBERS, ColumnKind
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.methods.transform.base import NameAllocator
from pulcro.methods.transform.indicators import ValueIndicators, explain_omission
from pulcro.methods.transform.scaling import AffineScale, ZScoreScaling

_MAX_BETWEEN_FRACTION = 0.05


@dataclass(frozen=True)
class EuclideanState:
    scales: dict[str, AffineScale]
    filled_names: list[str]  # the scaled columns in which a missing value becomes 0
    indicators: dict[str, ValueIndicators]  # by source column
    indicator_names: dict[str, list[str]]
    reasons: dict[str, str]  # for each changed column


@register_method("transform.euclidean", approach="MixedTypeScaling")
class EuclideanEncoding(ColumnStep[EuclideanState]):
    """Make every feature a complete numeric column on a common scale, for k-means (ours).

    Numbers become z-scores, and a missing one becomes the mean, 0. Categories and lists become 0/1
    columns, so two categories are √2 apart, as two random z-scores are. A number with two values is
    scaled to that distance too, since a rare flag's z-score would dominate. Other columns are
    dropped. Avoid it for tree models, which need no scaling.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"age": [20.5, 40.5, 60.5] * 2, "plan": ["basic", "plus"] * 3})
    >>> steps.TransformEuclidean().fit_transform(X).row(1, named=True)
    {'age': 0.0, 'plan_basic': 0, 'plan_plus': 1}
    """

    accepted_kinds = ANY_KIND
    rewrites_columns = True
    cost = Cost(80)

    max_values: Annotated[
        int, Field(ge=1, le=1000, description="Maximum 0/1 columns per column, by frequency")
    ] = 50

    def fit(self, train: Table) -> EuclideanState:
        scaler = ZScoreScaling(
            columns=tuple(name for name in self.columns if train.columns[name].kind in NUMBERS)
        )
        scales, reasons = scaler.fit(train), {}
        for name, scale in scales.items():
            reasons[name] = scaler.explain_change(scales, name, train)
            if (fraction := _compute_flag_fraction(train[name])) is not None:
                scales[name] = replace(
                    scale, width=scale.width / sqrt(2 * fraction * (1 - fraction))
                )
                reasons[name] = "Centered, with its two values as far apart as two categories."
        allocate_name = NameAllocator(train).allocate_name
        indicators, indicator_names = {}, {}
        for name in (name for name in self.columns if name not in scales):
            indicators[name] = ValueIndicators.fit(train, name, self.max_values)
            values = indicators[name].values
            indicator_names[name] = [allocate_name(f"{name}_{value}") for value in values]
            for indicator_name, value in zip(indicator_names[name], values, strict=True):
                reasons[indicator_name] = f'1 where "{name}" has "{value}".'
            reasons[name] = _explain_replacement(train.columns[name].kind, bool(values))
        filled_names = [name for name in scales if name not in train.unimputed_columns]
        return EuclideanState(scales, filled_names, indicators, indicator_names, reasons)

    def transform(self, state: EuclideanState, rows: Table, /) -> Table:
        new_columns = {
            indicator_name: flags.cast(pl.Int64)
            for name, indicators in state.indicators.items()
            for indicator_name, flags in zip(
                state.indicator_names[name], indicators.compute_indicators(rows, name), strict=True
            )
        }
        rows = ZScoreScaling().transform(state.scales, rows.drop_columns(state.indicators))
        filled_columns = {
            name: rows[name].fill_null(0) for name in state.filled_names if rows[name].has_nulls()
        }
        # An unparsed cell would make its column text on export.
        unparsed = {name: text for name, text in rows.unparsed.items() if name not in state.scales}
        return replace(rows, unparsed=unparsed).with_values(filled_columns | new_columns)

    def get_source_columns(self, state: EuclideanState, /) -> dict[str, list[str]]:
        return {name: [source] for source, names in state.indicator_names.items() for name in names}

    def explain_change(self, state: EuclideanState, name: str, rows: Table, /) -> str:
        return state.reasons[name]


def _compute_flag_fraction(values: pl.Series) -> float | None:
    """Return the fraction of a flag's `values` at its maximum, or None if they are no flag.

    A few may lie between its two values, where an imputer has put them.
    """
    low_count, high_count = (int((values == end).sum()) for end in (values.min(), values.max()))
    between_count = values.count() - low_count - high_count
    is_flag = 0 <= between_count <= min(low_count, high_count, _MAX_BETWEEN_FRACTION * len(values))
    return high_count / (low_count + high_count) if is_flag else None


def _explain_replacement(kind: ColumnKind, has_indicators: bool) -> str:
    if has_indicators:
        return "Replaced by a 0/1 column for each frequent value."
    if kind is ColumnKind.DATE:
        return "A date has no distance until transform.elapsed makes it a number."
    return explain_omission(kind)
