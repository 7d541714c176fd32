"""Features of dates: elapsed time, cycles, and differences between columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, islice
from math import comb
from typing import Literal, Self

import numpy as np
import polars as pl

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.costs import Cost
from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.errors import PulcroError
from pulcro.methods.transform.construction import Encoder, FillingEncoderStep, FittedEncoder
from pulcro.methods.transform.date_parts import DATES, list_date_columns

Cycle = Literal["year", "week", "day"]
_CYCLE_DAYS: dict[Cycle, float] = {"year": 365.2425, "week": 7, "day": 1}
_MAX_PAIRS = 1000
_MAX_CANDIDATE_PAIRS = 15


def _compute_days(rows: Table, name: str, *, is_local: bool = False) -> pl.Series:
    """Return the days since 1970-01-01 in column `name`: in UTC, or in its own time zone."""
    dates = get_column_or_nulls(rows, name, pl.Date)
    if dates.dtype == pl.Date:
        return dates.to_physical().cast(pl.Float64)
    dates = dates.dt.replace_time_zone(None) if is_local else dates
    # NumPy's division is exact for any row count. Polars multiplies by the reciprocal.
    days = dates.dt.epoch("ms").to_numpy() / MILLISECONDS_PER_DAY
    return pl.Series(days, nan_to_null=True)


@dataclass(frozen=True)
class ElapsedEncoder(Encoder):
    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield "elapsed_days", f'The days from 1970-01-01 to "{self.column}".'

    def compute_features(self, rows: Table) -> list[pl.Series]:
        return [_compute_days(rows, self.column)]


@register_method("transform.elapsed", approach="DateFeatures")
class ElapsedDays(FillingEncoderStep[ElapsedEncoder]):
    """Replace dates with the days elapsed since 1970-01-01, so that a model can use a trend.

    A time of day is a fraction. Avoid it where a linear model must not extrapolate the trend.

    >>> from datetime import date
    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"sown": [date(1970, 1, 31), date(2024, 5, 4)]})
    >>> steps.TransformElapsed().fit_transform(X)["sown_elapsed_days"].to_list()
    [30.0, 19847.0]
    """

    accepted_kinds = DATES

    def select_columns(self, train: Table) -> list[str]:
        return list_date_columns(train)

    def adds_indicators(self) -> bool:
        return True

    def fit(self, train: Table) -> list[FittedEncoder[ElapsedEncoder]]:
        return self.bind_encoders(train, map(ElapsedEncoder, self.columns))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(columns=(name,)) for name in train.get_feature_names(DATES)]


@dataclass(frozen=True)
class CycleEncoder(Encoder):
    cycles: list[Cycle]

    def describe_features(self) -> Iterable[tuple[str, str]]:
        for cycle in self.cycles:
            for suffix, function in (("sin", "sine"), ("cos", "cosine")):
                yield (
                    f"{cycle}_{suffix}",
                    f'The {function} of the position of "{self.column}" within its {cycle}.',
                )

    def compute_features(self, rows: Table) -> list[pl.Series]:
        days = _compute_days(rows, self.column, is_local=True).to_numpy()
        return [
            pl.Series(function(_compute_angles(days, cycle)).round(6) + 0.0, nan_to_null=True)
            for cycle in self.cycles
            for function in (np.sin, np.cos)
        ]


def _compute_angles(days: FloatArray, cycle: Cycle) -> FloatArray:
    start_day = 4 if cycle == "week" else 0  # 1970-01-05 was a Monday
    return 2 * np.pi * ((days - start_day) / _CYCLE_DAYS[cycle] % 1)


@register_method("transform.date_cycles", approach="DateFeatures")
class DateCycles(FillingEncoderStep[CycleEncoder]):
    """Replace dates with the sine and cosine of their position in the year, week and day.

    December is then next to January, and 23:00 to midnight. A cycle is used only if the training
    dates span all of it and vary within it. Avoid it where a linear trend matters too, unless
    `transform.elapsed` supplies that.

    >>> from datetime import date
    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"sown": [date(2024, 3, 18), date(2024, 5, 4)]})
    >>> steps.TransformDateCycles().fit_transform(X).row(0, named=True)
    {'sown_week_sin': 0.0, 'sown_week_cos': 1.0}
    """

    accepted_kinds = DATES
    cost = Cost(200)

    def select_columns(self, train: Table) -> list[str]:
        return list_date_columns(train)

    def fit(self, train: Table) -> list[FittedEncoder[CycleEncoder]]:
        encoders = (CycleEncoder(name, _list_cycles(train, name)) for name in self.columns)
        return self.bind_encoders(train, encoders)

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(columns=(name,)) for name in list_date_columns(train)]


def _list_cycles(train: Table, name: str) -> list[Cycle]:
    days = _compute_days(train, name, is_local=True).drop_nulls().to_numpy()
    return [
        cycle
        for cycle, length in _CYCLE_DAYS.items()
        if len(days) and np.ptp(days) >= 0.85 * length
        if np.cos(_compute_angles(days, cycle) - _compute_angles(days[:1], cycle)).min() < 0.999
    ]


@dataclass(frozen=True)
class DifferenceEncoder(Encoder):
    other_column: str

    @property
    def source_columns(self) -> list[str]:
        return [self.column, self.other_column]

    def describe_features(self) -> Iterable[tuple[str, str]]:
        yield (
            f"minus_{self.other_column}_days",
            f'The days from "{self.other_column}" to "{self.column}".',
        )

    def compute_features(self, rows: Table) -> list[pl.Series]:
        days = _compute_days(rows, self.column) - _compute_days(rows, self.other_column)
        return [days.round(8)]  # to about a millisecond


@register_method("transform.date_differences", approach="DateFeatures")
class DateDifferences(FillingEncoderStep[DifferenceEncoder]):
    """Replace dates with the days between each pair of them, such as a wait or an age.

    The earlier column in `columns` is subtracted from the later one. Avoid it where one date is
    known only after the outcome, such as the day of discharge.

    >>> from datetime import date
    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"booked": [date(2024, 3, 18)], "visit": [date(2024, 3, 21)]})
    >>> steps.TransformDateDifferences().fit_transform(X).row(0, named=True)
    {'visit_minus_booked_days': 3.0}
    """

    accepted_kinds = DATES
    cost = Cost(30, column_exponent=2)

    def select_columns(self, train: Table) -> list[str]:
        names = list_date_columns(train)
        return names if len(names) > 1 else []

    def fit(self, train: Table) -> list[FittedEncoder[DifferenceEncoder]]:
        if (pair_count := comb(len(self.columns), 2)) > _MAX_PAIRS:
            raise PulcroError(
                f"{self.key} would make {pair_count:,} columns, and the limit is {_MAX_PAIRS:,}. "
                'Name fewer "columns".'
            )
        pairs = combinations(self.columns, 2)
        return self.bind_encoders(train, (DifferenceEncoder(end, start) for start, end in pairs))

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        names = sorted(list_date_columns(train), key=lambda name: train[name].null_count())
        pairs = ((start, end) for index, end in enumerate(names) for start in names[:index])
        return [cls(columns=pair) for pair in islice(pairs, _MAX_CANDIDATE_PAIRS)]
