from dataclasses import dataclass
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import Field

from pulcro.algorithms.optional_columns import get_column_or_nulls
from pulcro.core.columns import ColumnKind, Role
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import Table
from pulcro.methods.transform.base import NameAllocator
from pulcro.methods.transform.construction import FillingStep
from pulcro.runtime.workers import map_columns

DATES = frozenset({ColumnKind.DATE})
DatePart = Literal[
    "year", "quarter", "month", "week", "day", "ordinal_day", "weekday", "hour", "minute"
]
_DEFAULT_PARTS: tuple[DatePart, ...] = "year", "month", "day", "weekday", "hour"
_PART_DESCRIPTIONS = {
    "week": "ISO week",
    "day": "day of the month",
    "ordinal_day": "day of the year",
    "weekday": "day of the week (Monday is 1)",
}


@dataclass(frozen=True)
class DateFeature:
    column: str
    part: DatePart
    fill_value: int | float | None = None


@register_method("transform.date_parts", approach="DateFeatures")
class DateParts(FillingStep[dict[str, DateFeature]]):
    """Replace date columns with numeric features such as year, month and weekday (ISO 8601).

    The time column is also expanded, and is kept. Hours are in the column's own time zone.
    Avoid the year where new rows come from later years than the training rows.

    >>> from datetime import date
    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"sown": [date(2024, 3, 18), date(2024, 5, 4)]})
    >>> steps.TransformDateParts().fit_transform(X).row(0, named=True)
    {'sown_month': 3, 'sown_day': 18, 'sown_weekday': 1}
    """

    accepted_kinds = DATES
    cost = Cost(60)

    parts: Annotated[
        tuple[DatePart, ...],
        Field(description="By default, those that vary of year, month, day, weekday and hour"),
    ] = ()

    def select_columns(self, train: Table) -> list[str]:
        return list_date_columns(train)

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        """For the time column, only the parts that later rows repeat are candidates."""
        candidates = [cls(columns=(name,)) for name in train.get_feature_names(DATES)]
        for name in set(list_date_columns(train)) & set(train.get_columns_by_role(Role.TIME)):
            if parts := [p for p in _list_varying_parts(train[name]) if p not in ("year", "day")]:
                candidates.append(cls(columns=(name,), parts=tuple(parts)))
        return candidates

    def fit(self, train: Table) -> dict[str, DateFeature]:
        allocator = NameAllocator(train)
        return {
            allocator.allocate_name(f"{name}_{part}"): DateFeature(
                name, part, self._compute_part_fill(train[name], part)
            )
            for name in self.columns
            for part in dict.fromkeys(self.parts) or _list_varying_parts(train[name])
        }

    def _compute_part_fill(self, dates: pl.Series, part: DatePart) -> int | float | None:
        return self.compute_fill_value(_extract_part(dates, part)) if self.fill_missing else None

    def transform(self, features: dict[str, DateFeature], rows: Table, /) -> Table:
        dates = {
            feature.column: get_column_or_nulls(rows, feature.column, pl.Date)
            for feature in features.values()
        }

        def compute_feature(name: str) -> pl.Series:
            feature = features[name]
            numbers = _extract_part(dates[feature.column], feature.part)
            return numbers if feature.fill_value is None else numbers.fill_null(feature.fill_value)

        return self.add_features(rows, dates, map_columns(compute_feature, features, len(rows)))

    def get_source_columns(self, features: dict[str, DateFeature], /) -> dict[str, list[str]]:
        return {name: [feature.column] for name, feature in features.items()}

    def explain_change(self, features: dict[str, DateFeature], name: str, rows: Table, /) -> str:
        if feature := features.get(name):
            return (
                f'The {_PART_DESCRIPTIONS.get(feature.part, feature.part)} of "{feature.column}".'
            )
        return "Replaced by its parts, which a model can use."


def list_date_columns(train: Table) -> list[str]:
    """Return the date features, and the time column if it holds dates."""
    return [name for name in train.get_equality_key() if train.columns[name].kind in DATES]


def _extract_part(dates: pl.Series, part: DatePart) -> pl.Series:
    if part in ("hour", "minute") and dates.dtype == pl.Date:
        dates = dates.cast(pl.Datetime("ms"))
    numbers: pl.Series = getattr(dates.dt, part)()
    return numbers.cast(pl.Int64)


def _list_varying_parts(dates: pl.Series) -> list[DatePart]:
    def is_varying(dates: pl.Series, part: DatePart) -> bool:
        numbers = _extract_part(dates, part)
        return numbers.min() != numbers.max()

    # Check the first rows first, since they usually suffice.
    return [
        part
        for part in _DEFAULT_PARTS
        if is_varying(dates.head(1000), part) or is_varying(dates, part)
    ]
