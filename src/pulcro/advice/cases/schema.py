"""The contents of a case file. It holds statistics only: no cell value and no column name."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field

from pulcro.core.columns import Task

FORMAT = 1

type Fraction = Annotated[float, Field(ge=0, le=1)]
type Magnitude = Annotated[float, Field(ge=0, le=1e15)]
type Label = Annotated[str, Field(max_length=300, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


def make_label(text: str) -> str:
    """Return `text` as a valid `Label`."""
    return "".join(character for character in text[:300] if character.isprintable())


class MetaFeatures(NamedTuple):
    """The statistics by which tables are compared."""

    row_count: Magnitude
    column_count: Magnitude
    nominal_fraction: Fraction  # of the columns
    encodable_fraction: Fraction  # dates, text and categories with many values
    missing_fraction: Fraction  # of the cells
    duplicate_fraction: Fraction  # of the rows
    skewness: Magnitude  # the mean absolute value over the numeric columns
    kurtosis: Magnitude  # likewise, of the excess kurtosis
    class_count: Magnitude  # 0 for regression
    class_entropy: Fraction  # 1 for balanced classes and for regression
    imbalance_ratio: Magnitude
    mean_information: Fraction  # a column's mutual information with the target / target entropy
    max_information: Fraction
    noise: Fraction  # the estimated fraction of wrong labels
    suggested_fraction: Fraction = 0  # of the rows, which have a probable repair


class Outcome(NamedTuple):
    """The cross-validation result of one candidate on one table."""

    task: Label
    method: Annotated[str, Field(max_length=100, pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)?$")]
    settings: Label  # the parameters that differ from the defaults, relative to the table
    gain: Annotated[float, Field(ge=-100, le=100)]  # in points
    seconds: Magnitude  # of CPU time, to evaluate it
    has_helped: bool  # the gain passed the tests of the search


@dataclass(frozen=True, kw_only=True)
class Case:
    """One table, and what each candidate gained on it."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    table: Label  # shared by all variants of a table
    variant: Label = ""  # such as "wrong cells planted"
    credit: Label = ""
    task: Task
    metric: Label
    model: Label  # the primary model of the search
    meta_features: MetaFeatures
    outcomes: tuple[Outcome, ...]

    @property
    def is_own(self) -> bool:
        """Whether a run of the user's added it. Every built-in case has a credit."""
        return not self.credit

    @property
    def title(self) -> str:
        return f"{self.table} ({self.variant})" if self.variant else self.table
