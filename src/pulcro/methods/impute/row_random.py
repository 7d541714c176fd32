"""Random numbers that depend only on a seed and a row's own values, not on its batch."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulcro.algorithms.splitmix import apply_splitmix
from pulcro.core.table import (
    FloatArray,
    Table,
    encode_categories,
    list_categories,
    to_float_array,
    to_strings,
)

UInt64Array = NDArray[np.uint64]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def draw_row_uniforms(rows: Table, names: Iterable[str], salt: int, count: int) -> FloatArray:
    """Return `count` uniform draws in (0, 1) for each row. Equal rows get equal draws."""
    state = np.full(len(rows), salt % 2**64, np.uint64)
    for name in names:
        if name in rows.columns:
            state = apply_splitmix(state + _hash_values(rows[name]))
    streams = apply_splitmix(
        state[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN_GAMMA
    )
    return ((streams >> 12) + 0.5) / 2**52


def _hash_values(values: pl.Series) -> UInt64Array:
    """Hash `values`. Polars' own hash is not used, since it differs between releases."""
    if values.dtype.is_numeric():
        cells = to_float_array(values) + 0.0  # 1 and 1.0 are one value, as are 0 and -0
        return np.where(np.isnan(cells), _GOLDEN_GAMMA, cells.view(np.uint64))
    categories = list_categories(values)
    hashes = [*(crc32(text.encode()) for text in to_strings(categories)), _GOLDEN_GAMMA]
    return np.array(hashes, np.uint64)[encode_categories(values, categories)]
