"""Cell-level differences between two versions of the same rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Table, is_integer_valued


def find_changed_cells(before: Table, after: Table) -> Iterator[tuple[str, IntArray]]:
    """Yield the name of each shared column that differs, and the positions of its changed cells."""
    for name in before.columns:
        if name not in after.columns:
            continue
        unparsed_before, unparsed_after = before.unparsed.get(name), after.unparsed.get(name)
        if before[name] is after[name] and unparsed_before is unparsed_after:
            continue
        if before[name].dtype.is_numeric() == after[name].dtype.is_numeric():
            is_changed = before[name].ne_missing(after[name])
        else:
            is_changed = before.get_strings(name).ne_missing(after.get_strings(name))
        if unparsed_before is not None:
            was_unparsed = unparsed_before.is_not_null()
            is_changed |= (
                was_unparsed if unparsed_after is None else was_unparsed & unparsed_after.is_null()
            )
        if is_changed.any():
            yield name, is_changed.arg_true().cast(pl.Int64).to_numpy()


def restore_cells(before: Table, after: Table, name: str, positions: IntArray) -> Table:
    """Return `after` with the cells of column `name` at `positions` as they were in `before`."""
    if not len(positions):
        return after
    result = after.with_cells(name, positions, before[name].gather(positions))
    if before[name].dtype.is_integer() and is_integer_valued(result[name]):
        result = result.with_values({name: result[name].cast(before[name].dtype)})
        result = result.with_column(name, is_integer=before.columns[name].is_integer)
    if name not in before.unparsed:
        return result
    is_restored = np.zeros(len(before), bool)
    is_restored[positions] = True
    unparsed = before.unparsed[name].zip_with(
        pl.Series(is_restored),
        result.unparsed.get(name, before.unparsed[name].clear(len(before))),
    )
    if not unparsed.count():
        return result
    return replace(result, unparsed={**result.unparsed, name: unparsed})
