"""Detection of time series and panel data. The target is never read."""

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.diagnosis.column_names import (
    BIRTH_WORDS,
    TIME_WORDS,
    split_words,
)
from pulcro.diagnosis.dependence.result import Dependence
from pulcro.diagnosis.dependence.row_similarity import MAX_COLUMNS, RankDistance
from pulcro.diagnosis.identifiers import (
    are_timestamps,
    are_years,
    compute_true_fraction,
    get_id_values,
    sample_row_indices,
    select_middle_rows,
)

_MIN_DISTINCT_TIMES = 8


def find_time_columns(table: Table) -> list[str]:
    """Return the features that could hold the time at which a row was recorded."""
    sample_indices = sample_row_indices(len(table))

    def is_time_column(name: str) -> bool:
        kind, name_words = table.columns[name].kind, split_words(name)
        if table[name].count() < 0.9 * len(table) or not BIRTH_WORDS.isdisjoint(name_words):
            return False
        if kind is not ColumnKind.DATE and (
            kind is not ColumnKind.NUMBER or TIME_WORDS.isdisjoint(name_words)
        ):
            return False
        return table[name].gather(sample_indices).drop_nulls().n_unique() >= _MIN_DISTINCT_TIMES

    names = filter(is_time_column, table.get_feature_names())
    return sorted(names, key=lambda name: table.columns[name].kind is not ColumnKind.DATE)[:8]


def detect_panel(table: Table, time_columns: list[str]) -> Dependence | None:
    """Return the time column over which the same entities are observed repeatedly, or None."""
    for name in time_columns:
        times = table[name].gather(sample_row_indices(len(table))).drop_nulls().unique().sort()
        if times.dtype.is_numeric() and not (are_years(times) or are_timestamps(times)):
            continue
        time_count = int(np.clip(3_000 * len(times) / len(table), 3, 200))
        times = times.gather(sample_row_indices(len(times), time_count))
        rows = table[name].is_in(times.implode()).arg_true()
        if len(rows) < 1.2 * len(times):
            continue
        time_codes = table[name].gather(rows).rank("dense").to_numpy().astype(np.int64)
        keys = [key for key in table.get_feature_names() if key != name]
        for key in keys[:MAX_COLUMNS]:
            entities = get_id_values(table, key, rows.to_numpy()[:200])
            if entities is not None and _is_balanced_panel(time_codes, entities.gather(rows)):
                reason = (
                    f'The same {entities.drop_nulls().n_unique():,} values of "{key}" are observed '
                    f'over {table[name].drop_nulls().n_unique():,} times in "{name}". Only later '
                    "rows can show how well a model will predict."
                )
                return Dependence(Role.TIME, name, reason)
    return None


def _is_balanced_panel(time_codes: IntArray, entities: pl.Series) -> bool:
    """Return whether most entities occur at most times, each time in the same number of rows."""
    entity_count, time_count = entities.n_unique(), int(time_codes.max())
    if entity_count * time_count > 2 * len(time_codes):
        return False
    entity_codes = entities.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    cell_counts = np.bincount(entity_codes * (time_count + 1) + time_codes)
    size_counts = np.bincount(cell_counts)[1:]
    filled_count = int(size_counts.sum())
    return bool(
        filled_count >= max(entity_count * time_count / 2, 1.2 * time_count, time_count + 15)
        and size_counts.max() >= 0.95 * filled_count
    )


def detect_time_series(table: Table, name: str) -> tuple[float, Dependence] | None:
    """Return the strength of autocorrelation along column `name` and the dependence, or None."""
    sample_indices = sample_row_indices(len(table))
    values = table[name]
    sample_values = values.gather(sample_indices).drop_nulls().to_physical().cast(pl.Float64)
    is_sorted = (
        max(
            compute_true_fraction(sample_values.diff() >= 0),
            compute_true_fraction(sample_values.diff() <= 0),
        )
        >= 0.98
    )
    # A contiguous slice shows short-range correlation, and a random sample long-range.
    for rows in [select_middle_rows(values, sample_indices, 3_000), sample_indices][
        : 1 + (len(table) > 3_000)
    ]:
        rows = rows[values.gather(rows).is_not_null().to_numpy()][:20_000]
        rows = rows[np.argsort(values.gather(rows).to_physical().to_numpy(), kind="stable")]
        times = values.gather(rows)
        intervals = times.unique().sort().to_physical().diff().drop_nulls().cast(pl.Float64)
        if len(rows) < 20 or intervals.is_empty():
            continue
        is_regular = (
            compute_true_fraction((intervals / intervals.median() - 1).abs() <= 0.15) >= 0.75
        )
        is_regular_series = is_regular and len(intervals) >= 0.9 * len(rows)
        if times.dtype.is_numeric() and not (is_regular_series or are_timestamps(times)):
            continue  # a month, a duration or a year of manufacture
        ratios = _compute_lag_ratios(RankDistance(table, [name], rows), times, is_sorted)
        low_ratios = ratios[ratios <= 0.8]
        is_one_sufficient = is_sorted and (low_ratios <= 0.5).any()
        if len(low_ratios) >= (
            1 if is_regular_series else max(2 - is_one_sufficient, len(ratios) / 3)
        ):
            reason = (
                f'Rows that are next to each other in "{name}" are similar: in '
                f"{len(low_ratios):,} of the {len(ratios):,} columns compared, they differ "
                f"{1 - low_ratios.mean():.0%} less than rows further apart. Only later rows can "
                "show how well a model will predict."
            )
            strength = float((1 - low_ratios).sum()) + MAX_COLUMNS * times.dtype.is_temporal()
            return strength, Dependence(Role.TIME, name, reason)
    return None


def _compute_lag_ratios(
    rank_distance: RankDistance, times: pl.Series, is_sorted: bool
) -> FloatArray:
    """Return lag-1 distance ratios in time order, excluding columns derived from the time."""
    row_count = len(times)
    rows = np.arange(row_count - 1)
    # Limit the lag of far pairs, so that a trend alone, as with age, does not count.
    lags = np.random.default_rng(0).integers(
        max(3, row_count // 20), max(8, row_count // 4), row_count - 1
    )
    is_in_range = rows + lags < row_count
    ratios = rank_distance.compute_ratios(
        (rows, rows + 1), (rows[is_in_range], (rows + lags)[is_in_range])
    )
    differences = np.diff(rank_distance.ranks, axis=0)
    increases, decreases = (differences > 0).sum(axis=0), (differences < 0).sum(axis=0)
    # Monotonic columns, such as an age, a year or a counter.
    is_derived = np.minimum(increases, decreases) <= 0.02 * (increases + decreases)
    components = [] if is_sorted else [times.to_physical()]
    if times.dtype.is_temporal():
        timestamps = times.cast(pl.Datetime) if times.dtype == pl.Date else times
        components += [
            timestamps.dt.month(),
            timestamps.dt.day(),
            timestamps.dt.weekday(),
            timestamps.dt.hour(),
        ]
        components += [timestamps.dt.week()] * (timestamps.dt.year().n_unique() > 1)
    for component in components:
        is_derived |= rank_distance.find_determined_columns(component.to_numpy())
    return np.asarray(ratios[~is_derived & ~np.isnan(ratios)])
