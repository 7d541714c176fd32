"""A screen for a column that predicts the target far better than any other."""

import numpy as np
import polars as pl

from pulcro.core.columns import MIXED, ColumnKind
from pulcro.core.table import Table
from pulcro.diagnosis.association import MAX_P_VALUE, compute_association, encode_target
from pulcro.diagnosis.leaks.lookup import bin_codes, rank_dense
from pulcro.diagnosis.leaks.suspect import DominantColumn
from pulcro.errors import format_names

_MIN_EXPLAINED_FRACTION = 0.4
_MIN_RESIDUAL_RATIO = 1.5  # the next column's unexplained variance, over the suspect's
_MAX_SUSPECTS = 3  # a leak may come in several forms, such as a grade and a subgrade
_MIN_OTHER_COLUMNS = 3


def rank_columns(table: Table) -> dict[str, float]:
    """Return the fraction of the target's variance that each feature explains, highest first."""

    def compute_fractions() -> dict[str, float]:
        scores, fractions = encode_target(table), {}
        for name in table.get_feature_names(MIXED | {ColumnKind.DATE}):
            codes = rank_dense(table[name])
            is_category = table.columns[name].kind is ColumnKind.CATEGORY
            association = compute_association(codes if is_category else bin_codes(codes), scores)
            # A category with few rows per value would explain more here than on new rows.
            is_reliable = association.p_value <= MAX_P_VALUE and (
                not is_category or codes.max() <= len(codes) / 5
            )
            fractions[name] = association.explained_fraction / (1 if is_reliable else 10)
        return dict(sorted(fractions.items(), key=lambda item: -item[1]))

    return table.get_cached("explained fractions", compute_fractions)


def screen_dominant_columns(table: Table) -> list[DominantColumn]:
    ranking = rank_columns(table)
    names, fractions = list(ranking), np.array(list(ranking.values()))
    for count in range(1, min(_MAX_SUSPECTS, len(names) - _MIN_OTHER_COLUMNS) + 1):
        weakest, runner_up = fractions[count - 1 : count + 1]
        if weakest >= _MIN_EXPLAINED_FRACTION and (
            1 - runner_up >= _MIN_RESIDUAL_RATIO * (1 - weakest)
        ):
            reason = f'"{names[0]}" alone predicts "{table.target}" nearly as well as all columns.'
            if count > 1:
                reason += f" So does {format_names(names[1:count])}."
            # On a small table, LightGBM splits categories only if they are given as numbers.
            features = {f"rank of {names[0]}": pl.Series(rank_dense(table[names[0]]))}
            return [DominantColumn(tuple(names[:count]), reason, float(weakest), features)]
    return []
