"""Discovery of approximate functional dependencies between pairs of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.core.columns import Role
from pulcro.core.table import Mask, Table, is_integer_valued

CodeArray = NDArray[np.int16]

_MAX_ERROR = 0.08  # the fraction of rows that may violate a dependency
_MIN_GAIN = 5  # the majority baseline's error count divided by the key's
_MIN_ROWS_PER_FLOAT = 10  # rows per distinct value, for a non-integer column to be a key
_FALSE_POSITIVE_RATE = 0.01  # per table of independent columns
_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 20_000, 1_000, 2e6  # limits of the sample
# pairs of rows with equal keys
_MAX_PAIRS, _MIN_PAIRS, _MAX_COMPARISONS = 1_000, 64, 1e8
_MAX_KEYS, _MAX_TESTS = 12, 600  # exact tests per column, and in total


@dataclass(frozen=True)
class Dependency:
    """A functional dependency: column `key` determines column `name`."""

    key: str
    name: str
    error: float  # the fraction of violations among rows that repeat a key
    row_count: int  # the rows on which `error` was measured
    key_cardinality: int
    cardinality: int


def find_dependencies(table: Table) -> list[Dependency]:
    """Return the dependencies among categorical, integer and date columns, except the target.

    Non-integer columns with repeated values, such as a list price, may also determine categories.
    """
    return table.get_cached("dependencies", lambda: list(_iter_dependencies(table)))


def list_usable_columns(table: Table) -> list[str]:
    """Return the columns that may be used for inference: all but the target and ignored ones."""
    excluded_roles = (Role.TARGET, Role.IGNORED)
    return [name for name, column in table.columns.items() if column.role not in excluded_roles]


def _iter_dependencies(table: Table) -> Iterator[Dependency]:
    names, codes, is_fractional = _encode_sample(table)
    is_string = np.array([table[name].dtype == pl.String for name in names], bool)

    @cache
    def has_repeats(name: str) -> bool:
        # Use the full column, because a high-cardinality key looks unique in a sample.
        return 2 * (table[name].n_unique() - table[name].has_nulls()) < table[name].count()

    cardinalities = codes.max(axis=1, initial=0).tolist()
    for key, dependent in _iter_candidates(codes, is_fractional, is_string):
        error, row_count, log_odds = _test_dependency(codes[key], codes[dependent])
        if log_odds > np.log(len(names) ** 2 / _FALSE_POSITIVE_RATE) and has_repeats(names[key]):
            yield Dependency(
                names[key],
                names[dependent],
                error,
                row_count,
                cardinalities[key],
                cardinalities[dependent],
            )


def _encode_sample(table: Table) -> tuple[list[str], CodeArray, Mask]:
    """Return the names, codes and non-integer mask of the columns that vary and repeat.

    Codes start at 1, and 0 means missing.
    """
    names = list_usable_columns(table)
    size = int(np.clip(_MAX_CELLS / max(len(names), 1), _MIN_ROWS, _MAX_ROWS))
    # Shuffle, because adjacent rows in a file are correlated for other reasons.
    rows = np.random.default_rng(0).choice(len(table), min(len(table), size), replace=False)
    sample, has_strings = table.take_lazily(rows), any(table[n].dtype == pl.String for n in names)
    codes_by_name, fractional_flags = {}, []
    for name in names if len(names) > 1 else ():
        dtype = table[name].dtype
        if not (dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)):
            continue
        values = sample[name]
        is_fractional = dtype.is_float() and not is_integer_valued(values)
        if is_fractional and not (
            has_strings and _MIN_ROWS_PER_FLOAT * values.n_unique() <= len(values)
        ):
            continue
        column_codes = values.rank("dense").fill_null(0).to_numpy().astype(np.int16)
        if 1 < column_codes.max(initial=0) < values.count():
            codes_by_name[name] = column_codes
            fractional_flags.append(is_fractional)
    codes = np.array(list(codes_by_name.values()), np.int16).reshape(len(codes_by_name), len(rows))
    return list(codes_by_name), codes, np.array(fractional_flags, bool)


def _iter_candidates(
    codes: CodeArray, is_fractional: Mask, is_string: Mask
) -> Iterator[tuple[int, int]]:
    """Yield (key, dependent) index pairs where rows with equal keys rarely differ."""
    column_count = len(codes)
    if column_count < 2:
        return
    max_pairs = int(np.clip(_MAX_COMPARISONS / column_count**2, _MIN_PAIRS, _MAX_PAIRS))
    value_counts = (np.bincount(column_codes)[1:] for column_codes in codes)
    impurities = np.array([1 - ((counts / counts.sum()) ** 2).sum() for counts in value_counts])
    row_codes = np.ascontiguousarray(codes.T)
    error_rates = np.full((column_count, column_count), np.inf, np.float32)
    for key, column_codes in enumerate(codes):
        order = column_codes.argsort(kind="stable")
        pair_starts = np.flatnonzero(
            (np.diff(column_codes[order]) == 0) & (column_codes[order[1:]] > 0)
        )
        pair_starts = pair_starts[:: -(-len(pair_starts) // max_pairs)]
        left, right = row_codes[order[pair_starts]], row_codes[order[pair_starts + 1]]
        is_complete = (left > 0) & (right > 0)
        pair_counts = is_complete.sum(axis=0, dtype=np.int16)
        mismatch_counts = (is_complete & (left != right)).sum(axis=0, dtype=np.int16)
        is_candidate = (mismatch_counts <= 3 * _MAX_ERROR * pair_counts) & (
            2 * mismatch_counts + 1 < impurities * pair_counts
        )
        is_candidate &= is_string if is_fractional[key] else ~is_fractional
        is_candidate[key] = False
        error_rates[key, is_candidate] = mismatch_counts[is_candidate] / pair_counts[is_candidate]
    dependents = np.flatnonzero(np.isfinite(error_rates).any(axis=0))
    max_keys = int(np.clip(_MAX_TESTS / max(len(dependents), 1), 2, _MAX_KEYS))
    cardinalities = codes.max(axis=1)
    for dependent in dependents:
        # On ties prefer the coarsest key: it is the next hierarchy level, and implies the others.
        best_keys = np.lexsort((cardinalities, error_rates[:, dependent]))[:max_keys]
        yield from (
            (int(key), int(dependent))
            for key in best_keys
            if np.isfinite(error_rates[key, dependent])
        )


def _test_dependency(keys: CodeArray, values: CodeArray) -> tuple[float, int, float]:
    """Return the error rate, row count and log odds against chance (0 if the error is too high)."""
    is_complete = (keys > 0) & (values > 0)
    keys, values = keys[is_complete], values[is_complete]
    pairs, counts = np.unique(keys.astype(np.int32) << 16 | values, return_counts=True)
    order = np.lexsort((counts, pairs >> 16))
    modal_pairs = order[np.diff(pairs[order] >> 16, append=-1) != 0]
    # A key's first row trivially agrees, so only its other rows are evidence.
    agreement_counts = np.bincount(
        pairs[modal_pairs] & 0xFFFF, counts[modal_pairs] - 1, int(values.max()) + 1
    )
    trial_count = len(keys) - len(modal_pairs)
    error_count = trial_count - agreement_counts.sum()
    if (
        error_count > _MAX_ERROR * trial_count
        or _MIN_GAIN * error_count > trial_count - agreement_counts.max()
    ):
        return 1, len(keys), 0
    surprisal = -np.log(np.maximum(np.bincount(values), 1) / len(values))
    error_penalty = error_count * (1 + np.log(trial_count / max(error_count, 1)))
    return (
        float(error_count / trial_count),
        len(keys),
        float(agreement_counts @ surprisal - error_penalty),
    )
