"""The profile of the training rows that a recipe stores. It holds no rows and no rare values."""

from dataclasses import dataclass, field
from functools import cached_property

from pulcro.algorithms.column_relations.relation import ColumnRelation
from pulcro.algorithms.functional_dependencies import Relation
from pulcro.validation.distributions import CategoryDistribution, Distribution, NumberDistribution


@dataclass(frozen=True)
class Variation:
    """How far a window of consecutive training rows differs from all of them, beyond chance."""

    distance: float = 0
    missing_rate: float = 0  # the excess, as a fraction of the values that are usually present
    unseen_rate: float = 0  # of categories that no earlier row has
    is_persistent: bool = False  # consecutive rows tend to have equal values


@dataclass(frozen=True)
class ColumnProfile:
    """The defaults describe a column about which nothing is known."""

    is_used: bool = True  # false for a time column that only shows which period a batch is from
    importance: float = 0  # the importances of all columns add up to 1
    missing_rate: float | None = None
    marker_rate: float = 0  # of cells that a repair sets to missing
    unparsed_rate: float = 0  # of unparsed cells other than `known_unparsed`
    known_unparsed: tuple[str, ...] = ()  # frequent texts among numbers, such as "on request"
    numbers: NumberDistribution | None = None  # dates are in days since 1970
    categories: CategoryDistribution | None = None
    is_integer: bool = False
    is_increasing: bool = False  # it follows the time or the row order, as a counter does
    limits: tuple[float, float] | None = None  # well outside the range of the training values
    out_of_range_rate: float = 0
    variations: tuple[Variation, ...] = ()  # one for each row order: file, time, group

    @property
    def distribution(self) -> Distribution | None:
        return self.numbers or self.categories


@dataclass(frozen=True)
class TrainingProfile:
    columns: dict[str, ColumnProfile]  # those that the output depends on, the target and the time
    row_count: int = 0  # 0 if the recipe has no statistics
    distinct_rate: float = 1  # distinct rows, as a fraction of the rows
    collision_rate: float = 1  # an upper bound on the probability that two rows are equal
    relations: tuple[ColumnRelation, ...] = ()
    dependencies: tuple[Relation, ...] = ()
    # For each column, the fraction of training rows that violate a declared rule.
    violation_rates: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len({len(column.variations) for column in self.columns.values()}) > 1:
            raise ValueError("the columns of the profile differ in their number of variations")
        if not 0 < self.distinct_rate <= 1:
            raise ValueError(f"distinct_rate is {self.distinct_rate}, outside (0, 1]")

    @cached_property
    def used_names(self) -> frozenset[str]:
        return frozenset(name for name, column in self.columns.items() if column.is_used)
