"""Column kinds, roles and metadata."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from pulcro.core.date_precision import DatePrecision
from pulcro.core.stored_names import stored_as
from pulcro.core.value_parser import StoredParser


class ColumnKind(StrEnum):
    """The semantic type of a column, which determines its dtype."""

    NUMBER = "number"  # Int64 or Float64, always finite; Boolean for the output of transform.items
    CATEGORY = "category"  # String
    DATE = "date"  # Date or Datetime
    # Free text as String, or any other dtype. Models use only features constructed from it.
    TEXT = "text"


class Role(StrEnum):
    """The purpose of a column. Only features are inputs to distances and models."""

    FEATURE = "feature"
    TARGET = "target"
    IDENTIFIER = "identifier"
    GROUP = "group"
    TIME = "time"
    IGNORED = "ignored"


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    CLUSTERING = "clustering"
    ASSOCIATION = "association"


SUPERVISED_TASKS = frozenset({Task.CLASSIFICATION, Task.REGRESSION})  # those with a target
UNSUPERVISED_TASKS = frozenset(Task) - SUPERVISED_TASKS

ANY_KIND = frozenset(ColumnKind)
NUMBERS = frozenset({ColumnKind.NUMBER})
CATEGORIES = frozenset({ColumnKind.CATEGORY})
MIXED = NUMBERS | CATEGORIES


class Column(BaseModel):
    """The metadata of a column before any step is fitted. Recipes store it."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True)

    kind: ColumnKind
    role: Role = Role.FEATURE
    keep: bool = False  # the user asked never to change or drop it
    is_integer: Annotated[bool, stored_as("whole")] = False  # a numeric column stored as Int64
    decimal: Literal[".", ","] = "."
    # The length of zero-padded codes, to restore the padding when a frame holds them as numbers.
    width: int = 0
    date_format: str | None = None  # the dominant `strptime` format of a date column
    # None if no value determines the order. A date such as 03/04/2020 then stays unparsed.
    day_first: bool | None = None
    # In a column of mixed formats, the separators of the dates with day and month swapped.
    swapped_separators: Annotated[str, stored_as("other_order")] = ""
    # Two-digit years fall in the 100 years that end with this one.
    last_year: int = 2069
    time_unit: Literal["ms", "us", "ns"] | None = None  # set for a date column stored as Datetime
    time_zone: str | None = None
    # If true, a time in text is parsed only if it has a UTC offset exactly when `time_zone` is set.
    strict_time_zone: bool = False
    date_precision: DatePrecision | None = None  # set if dates are exported as shortened text
    # For an identifier such as P012_img3, the regex that captures the entity to split on.
    group_pattern: str | None = None
    is_group_key: bool = False  # the features with this flag together name the entity to split on
    parser: StoredParser | None = None  # reads the cells before the standard formats are tried
