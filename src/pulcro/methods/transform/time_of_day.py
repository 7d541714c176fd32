"""Times of day such as "14:30" or "2:30 PM", which type inference keeps as categories."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.transform.construction import Encoder, FillingEncoderStep, FittedEncoder
from pulcro.methods.transform.strings import MIN_MANY_VALUES, STRINGS, DistinctValues, read_strings

_PATTERN = r"(?i)^\s*([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))? ?([ap]m)?\s*$"
_PREVIEW_ROWS = 1000


@dataclass(frozen=True)
class TimeEncoder(Encoder):
    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield "hours", f'The hours from midnight to "{self.column}".'

    def compute_features(self, rows: Table) -> list[pl.Series]:
        values = DistinctValues.from_column(rows, self.column)
        *fields, period = values.strings.str.extract_groups(_PATTERN).struct.unnest()
        hour, minute, second = (field.cast(pl.Float64) for field in fields)
        is_afternoon = (period.str.to_lowercase() == "pm").cast(pl.Float64)
        hour = (hour % 12 + 12 * is_afternoon).fill_null(hour)
        hours = (3600 * hour + 60 * minute + second.fill_null(0)).to_numpy() / 3600
        return [pl.Series(hours.round(7)[values.codes], nan_to_null=True)]


@register_method("transform.time_of_day", approach="TextFeatures")
class TimeOfDay(FillingEncoderStep[TimeEncoder]):
    """Replace times of day with the hours since midnight, which are ordered.

    Any other value becomes missing. By default it acts on the columns that hold nothing else,
    apart from one placeholder. Avoid it for ratios or scores, such as 16:10.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"watered": ["06:15", "2:30 PM"]})
    >>> steps.TransformTimeOfDay().fit_transform(X)["watered_hours"].to_list()
    [6.25, 14.5]
    """

    accepted_kinds = STRINGS
    cost = Cost(200)

    def adds_indicators(self) -> bool:
        return True

    def select_columns(self, train: Table) -> list[str]:
        return [name for name in train.get_feature_names(STRINGS) if _count_times(train, name)]

    def fit(self, train: Table) -> list[FittedEncoder[TimeEncoder]]:
        return self.bind_encoders(train, map(TimeEncoder, self.columns))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        names = train.get_feature_names(STRINGS)
        return [cls(columns=(n,)) for n in names if _count_times(train, n) >= MIN_MANY_VALUES]


def _count_times(train: Table, name: str) -> int:
    """Count the distinct times in column `name`, or return 0 if it has two other values."""
    if train[name].dtype not in (pl.String, pl.Time):
        return 0
    strings = read_strings(train, name)
    for rows in (strings.head(_PREVIEW_ROWS), strings):  # the first rows usually decide
        is_time = rows.unique().str.contains(_PATTERN)
        if (~is_time).sum() > 1:
            return 0
    return int(is_time.sum())
