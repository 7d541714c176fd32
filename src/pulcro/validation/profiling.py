"""Computation of the profile from a sample of the training rows."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.algorithms.column_relations import ColumnRelation, find_column_relations
from pulcro.algorithms.functional_dependencies import FittedRelation, Relation, find_majority_values
from pulcro.core.columns import ColumnKind, Role, Task
from pulcro.core.privacy import MIN_SHARED_ROWS, list_shared_values
from pulcro.core.table import IntArray, Table, drop_missing, to_strings
from pulcro.knowledge.discovery.dependencies import find_dependencies
from pulcro.validation.distributions import (
    MIN_VALUES,
    CategoryDistribution,
    NumberDistribution,
    to_numbers,
)
from pulcro.validation.profile import ColumnProfile, TrainingProfile
from pulcro.validation.row_checks import (
    RowViolation,
    list_unknown_unparsed,
    mask_out_of_range,
)
from pulcro.validation.statistics import flatten_columns, hash_rows
from pulcro.validation.variation import has_trend, list_row_orders, measure_variations

MAX_KNOWN_UNPARSED = 50
MAX_RULES = 10  # of each kind, since every row of a batch is checked
MAX_VIOLATION_RATE = 0.01
MIN_RULE_ROWS = 100
MAX_RULE_COLUMNS = 20  # the most important ones, since the search is cubic in their number
TAIL_MARGIN = 3  # a limit is this many tail lengths, plus the range, beyond the range
TREND_MARGIN = 100  # ranges by which an increasing column may grow
DATE_MARGINS = (3_653, 36_525)  # days before and after the range


def build_profile(
    parsed: Table,
    rows: Table,
    used_names: Collection[str],
    importances: Mapping[str, float],
    violations: Iterable[RowViolation],
) -> TrainingProfile:
    """Profile `rows`, which are `parsed` after the repairs of their formats.

    `violations` are those of the declared rules.
    """
    rows = flatten_columns(rows)
    orders, chronological_count = list_row_orders(rows)
    total_importance = sum(importances.get(name, 0) for name in used_names) or 1
    columns = {
        name: replace(
            _profile_column(rows, name, orders, chronological_count),
            is_used=name in used_names or column.role is Role.TARGET,
            importance=round(importances.get(name, 0) / total_importance, 4),
            marker_rate=max(rows.count_empty_cells(name) - parsed.count_empty_cells(name), 0)
            / len(rows),
        )
        for name, column in rows.columns.items()
        if name in used_names or column.role in (Role.TARGET, Role.TIME)
    }
    hashes = hash_rows(rows[name] for name in columns if name != rows.target)
    counts = np.unique(hashes if len(hashes) else np.zeros(len(rows)), return_counts=True)[1]
    violation_counts = Counter[str]()
    for violation in violations:
        violation_counts[violation.column] += len(violation.positions)
    return TrainingProfile(
        columns,
        len(rows),
        distinct_rate=len(counts) / len(rows),
        # Three more pairs give the 95% bound if no two rows are equal.
        collision_rate=min(float(counts @ (counts - 1) + 6) / len(rows) ** 2, 1),
        relations=_select_relations(rows, columns),
        dependencies=_select_dependencies(rows, columns),
        violation_rates={name: count / len(rows) for name, count in violation_counts.items()},
    )


def _select_relations(
    rows: Table, columns: Mapping[str, ColumnProfile]
) -> tuple[ColumnRelation, ...]:
    def is_reliable(relation: ColumnRelation) -> bool:
        # An order between quantities that vary by period may be an accident of the season.
        is_seasonal = relation.form == "order" and any(
            variation.distance
            for name in set(relation.columns) - set(relation.date_columns)
            for variation in columns[name].variations
        )
        return (
            not is_seasonal
            and relation.row_count >= MIN_RULE_ROWS
            and relation.violation_rate <= MAX_VIOLATION_RATE
        )

    names = [n for n, c in columns.items() if c.is_used and c.numbers and n != rows.target]
    top_names = set(sorted(names, key=lambda name: -columns[name].importance)[:MAX_RULE_COLUMNS])
    relations = find_column_relations(rows, [name for name in names if name in top_names])
    return tuple(filter(is_reliable, relations))[:MAX_RULES]


def _select_dependencies(rows: Table, columns: Mapping[str, ColumnProfile]) -> tuple[Relation, ...]:
    """Return exact dependencies between categories, for the keys that several rows share."""
    names = [
        name
        for name, column in columns.items()
        if column.is_used and column.categories and not column.categories.is_format
        # A dependency between slowly changing columns may be an accident of the period.
        if not any(variation.is_persistent for variation in column.variations)
    ]
    dependencies = [item for item in find_dependencies(rows.select(names)) if not item.error]
    relations = []
    for item in dependencies[:MAX_RULES]:
        keys, values = to_strings(rows[item.key]), to_strings(rows[item.name])
        entries = find_majority_values(pl.DataFrame({"key": keys, "value": values, "rows": 1}))
        relation = Relation((item.key,), item.name, "found", {})
        relations.append(FittedRelation.from_entries(relation, entries, ()).saved)
    return tuple(relations)


def _profile_column(
    rows: Table, name: str, orders: list[IntArray], chronological_count: int
) -> ColumnProfile:
    column, values = rows.columns[name], drop_missing(rows[name])
    profile = ColumnProfile(missing_rate=rows.count_empty_cells(name) / len(rows))
    if (unparsed := rows.unparsed.get(name)) is not None:
        known_texts = tuple(list_shared_values(unparsed).head(MAX_KNOWN_UNPARSED))
        rate = len(list_unknown_unparsed(unparsed, known_texts)) / len(rows)
        profile = replace(profile, unparsed_rate=rate, known_unparsed=known_texts)
    is_class = name == rows.target and rows.task is Task.CLASSIFICATION
    if len(values) < MIN_VALUES:
        pass
    elif is_class or column.kind in (ColumnKind.CATEGORY, ColumnKind.TEXT):
        is_text = column.kind is ColumnKind.TEXT and not is_class
        profile = replace(profile, categories=CategoryDistribution.fit(values, is_text))
    else:
        profile = replace(
            profile,
            numbers=NumberDistribution.fit(values),
            is_integer=column.kind is ColumnKind.NUMBER and not (to_numbers(values) % 1).any(),
            is_increasing=any(has_trend(rows[name], o) for o in orders[:chronological_count]),
        )
    profile = replace(
        profile, variations=measure_variations(rows[name], profile.distribution, orders)
    )
    if limits := _compute_limits(profile, values):
        rate = float(mask_out_of_range(values, limits).mean())
        return replace(profile, limits=limits, out_of_range_rate=rate)
    return profile


def _compute_limits(profile: ColumnProfile, values: pl.Series) -> tuple[float, float] | None:
    """Return limits that heavy tails, seasons and trends stay within."""
    if (numbers := profile.numbers) is None:
        return None
    low, high = numbers.knots[0], numbers.knots[-1]
    if values.dtype.is_temporal():
        return math.floor(low - DATE_MARGINS[0]), math.ceil(high + DATE_MARGINS[1])
    # Too few values may differ from the mode to give a range.
    lower_limit, upper_limit = -1e300, 1e300
    if span := high - low:
        quantiles, tail_index = numbers.quantiles, len(numbers.quantiles) // 10 or 1
        # The rarer the values, the less they tell about their tails.
        margin = span * (1 + 4 / len(quantiles))
        lower_limit = low - margin - TAIL_MARGIN * (quantiles[tail_index] - quantiles[0])
        upper_limit = high + margin + TAIL_MARGIN * (quantiles[-1] - quantiles[-1 - tail_index])
        upper_limit += TREND_MARGIN * span * profile.is_increasing
        step = 10.0 ** (math.floor(math.log10(span)) - 1)
        lower_limit = float(f"{math.floor(lower_limit / step) * step:.15g}")
        upper_limit = float(f"{math.ceil(upper_limit / step) * step:.15g}")
    # A quantity that varies by period, such as a temperature, may yet become negative.
    numbers_array = to_numbers(values)
    has_floor = np.count_nonzero(numbers_array == 0) >= MIN_SHARED_ROWS
    is_steady = not any(variation.distance for variation in profile.variations)
    if numbers_array.min() >= 0 and (has_floor or is_steady):
        lower_limit = max(lower_limit, 0)
    return lower_limit, upper_limit
