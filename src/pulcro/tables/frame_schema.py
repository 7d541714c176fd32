"""The names and dtypes of model input, fixed on the training rows so that all rows share them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import polars as pl
lazy import pandas as pd

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.date_precision import MILLISECONDS_PER_DAY
from pulcro.core.names import make_unique_name
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import Table, to_strings
from pulcro.runtime.notices import emit_notice
from pulcro.tables.type_inference.cells import count_values

MAX_CATEGORIES = 255  # the limit of HistGradientBoosting
POOLED_CATEGORY = "other"
# LightGBM rejects JSON syntax in a name and XGBoost "<". A line break corrupts a saved model.
_REJECTED_CHARACTERS = re.compile(r'[\[\]{}":,<\x00-\x1f]')


@dataclass(frozen=True)
class ModelColumn:
    name: str  # in the frame
    encoding: Literal["number", "date", "boolean", "category", "unchanged"]
    categories: tuple[str, ...] = ()
    # The category for any value that is not listed. If None, such a value is missing.
    pooled_category: str | None = None

    def __post_init__(self) -> None:  # a recipe file may hold any values
        categories = set(self.categories)
        if len(categories) < len(self.categories) or self.pooled_category not in {
            None,
            *categories,
        }:
            raise ValueError(f'the categories of "{self.name}" are invalid')

    @cached_property
    def polars_dtype(self) -> pl.Enum:
        return pl.Enum(self.categories)

    @cached_property
    def pandas_dtype(self) -> Any:
        return pd.CategoricalDtype(pd.Index(self.categories, dtype="str"))

    def __reduce__(self) -> tuple[Any, ...]:  # without the cached dtypes, which may need pandas
        return ModelColumn, (self.name, self.encoding, self.categories, self.pooled_category)

    def encode_values(self, values: pl.Series) -> pl.Series:
        """Return `values` as numbers, booleans or an Enum. Dates are days since 1970."""
        match self.encoding:
            case "date":
                return _to_days(values)
            case "boolean":
                indices = values.cast(self.polars_dtype, strict=False).to_physical()
                return indices.cast(pl.Boolean)
            case "category":
                encoded = values.cast(self.polars_dtype, strict=False)
                if self.pooled_category is None or encoded.null_count() == values.null_count():
                    return encoded
                is_pooled = encoded.is_null() & values.is_not_null()
                return encoded.set(is_pooled, self.pooled_category)
        return values


@dataclass(frozen=True)
class FrameSchema:
    """The columns that LightGBM and HistGradientBoosting take, by their names in the table."""

    columns: dict[str, ModelColumn]

    @classmethod
    def fit(cls, train: Table, *, for_recipe: bool = False) -> Self:
        """Select the features and the time column. Free text, groups and identifiers are omitted.

        With `for_recipe`, no rare category is stored. The target and the ignored columns then pass
        through, as does a kept column that could not be encoded without loss.
        """
        rows = train.take_lazily((~train.is_added).nonzero()[0]) if train.is_added.any() else train
        min_count = MIN_SHARED_ROWS if for_recipe else 1
        encodings = {name: _fit_column(rows, name, min_count) for name in train.columns}
        unchanged_names = {
            name
            for name, column in train.columns.items()
            if for_recipe
            if column.role in (Role.TARGET, Role.IGNORED)
            or (column.keep and _is_lossy(encodings[name]))
        }
        names = [name for name in train.columns if encodings[name] or name in unchanged_names]
        frame_names = make_valid_names(names, unchanged_names)
        return cls(
            {
                name: ModelColumn(frame_names[name], *encoding)
                if name not in unchanged_names and (encoding := encodings[name])
                else ModelColumn(name, "unchanged")
                for name in names
            }
        )

    @property
    def frame_names(self) -> list[str]:
        return [column.name for column in self.columns.values()]

    @property
    def feature_names(self) -> list[str]:
        """The frame names without those of the columns that pass through."""
        return [column.name for column in self.columns.values() if column.encoding != "unchanged"]

    @property
    def categories(self) -> dict[str, list[str]]:
        """The categories in the order of their codes, by frame name."""
        return {
            column.name: list(column.categories)
            for column in self.columns.values()
            if column.encoding == "category"
        }

    def encode_columns(self, table: Table) -> dict[str, pl.Series]:
        """Return the encoded columns by frame name, without those that pass through."""
        return {
            column.name: column.encode_values(get_model_values(table, name, column))
            for name, column in self.columns.items()
            if column.encoding != "unchanged"
        }


def get_model_values(table: Table, name: str, column: ModelColumn) -> pl.Series:
    """Return column `name`, or nulls if it is absent: a recipe does not require the time column."""
    if name in table.columns:
        return table[name]
    emit_notice(f'The new rows have no column "{name}"; its values were treated as missing.')
    dtypes = {"date": pl.Date, "number": pl.Float64}
    return pl.Series(dtype=dtypes.get(column.encoding, pl.String)).clear(len(table))


type _Encoding = tuple[
    Literal["number", "date", "boolean", "category"], tuple[str, ...], str | None
]


def _to_days(dates: pl.Series) -> pl.Series:
    """Return `dates` as days since 1970, with the time of day as a fraction."""
    if dates.dtype == pl.Date:
        return dates.to_physical().cast(pl.Float64)
    return dates.dt.epoch("ms") / MILLISECONDS_PER_DAY


def _fit_column(train: Table, name: str, min_count: int) -> _Encoding | None:
    column = train.columns[name]
    if column.role not in (Role.FEATURE, Role.TIME) or column.kind is ColumnKind.TEXT:
        return None
    if column.kind is not ColumnKind.CATEGORY:
        return "date" if column.kind is ColumnKind.DATE else "number", (), None
    counts = count_values(to_strings(train[name]))
    if 0 < len(counts) <= 2 and set(counts["cell"]) <= {"false", "true"}:
        return "boolean", ("false", "true"), None
    if len(counts) > MAX_CATEGORIES:
        min_count = MIN_SHARED_ROWS  # or the choice among single rows would be arbitrary
    categories = counts["cell"].filter(counts["count"] >= min_count)
    if len(categories) == len(counts) <= MAX_CATEGORIES:
        return "category", tuple(categories.sort()), None
    categories = categories.head(MAX_CATEGORIES - 1).sort()
    pooled_category = make_unique_name(POOLED_CATEGORY, categories)
    return "category", (*categories, pooled_category), pooled_category


def _is_lossy(encoding: _Encoding | None) -> bool:
    return encoding is None or encoding[0] == "date" or encoding[2] is not None


def make_valid_names(names: Collection[str], fixed_names: Collection[str] = ()) -> dict[str, str]:
    """Map `names` to names that LightGBM accepts, for which a space equals an underscore.

    >>> list(make_valid_names(["size [cm]", "a b", "a_b", "a:b"]).values())
    ['size _cm_', 'a b', 'a_b_', 'a_b__']
    """
    valid_names = {name: name for name in fixed_names}
    used_names = {name.replace(" ", "_") for name in fixed_names}
    # A name that is already valid has priority.
    for name in sorted(names, key=lambda name: bool(_REJECTED_CHARACTERS.search(name))):
        if name not in valid_names:
            valid_name = _REJECTED_CHARACTERS.sub("_", name)
            while valid_name.replace(" ", "_") in used_names:
                valid_name += "_"
            used_names.add(valid_name.replace(" ", "_"))
            valid_names[name] = valid_name
    return {name: valid_names[name] for name in names}
