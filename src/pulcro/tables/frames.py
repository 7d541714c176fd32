"""Conversion of data frames, arrays and records to Polars."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import compress
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]

from pulcro.core.table import set_missing
from pulcro.errors import PulcroError
from pulcro.tables.arrow import from_arrow, is_arrow
from pulcro.tables.raw_table import RawTable
from pulcro.tables.reading import make_unique_names

_NUMPY_DTYPES = {np.dtype(np.float64): pl.Float64, np.dtype(np.int64): pl.Int64}
# Objects whose `str` identifies them, and is parsed like a cell of a file.
_SCALAR_TYPES = str, bytes, int, float, np.generic, date, Enum, UUID
# up to this size, copying cells is faster than creating a pandas series per column
_MAX_SMALL_FRAME_ROWS = 20


def is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def is_frame(data: object) -> bool:
    return isinstance(data, pl.DataFrame) or is_pandas(data) or is_arrow(data)


def from_frame(frame: Any) -> RawTable:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        return RawTable({f"x{index}": from_array(cells) for index, cells in enumerate(frame.T)})
    if isinstance(frame, pl.DataFrame):
        cells = map(from_polars_series, frame)
        return RawTable(dict(zip(make_unique_names(frame.columns), cells, strict=True)))
    if is_arrow(frame):
        cells = map(from_arrow, frame.columns, frame.schema, strict=True)
        return RawTable(dict(zip(make_unique_names(frame.column_names), cells, strict=True)))
    if not is_pandas(frame):
        raise PulcroError(
            f"Cannot read a {type(frame).__name__}. Pass a path, a pandas or Polars DataFrame, or "
            "a pyarrow Table."
        )
    names, dtypes = make_unique_names(frame.columns.tolist()), frame.dtypes.tolist()
    categorical_names = frozenset(compress(names, map(_is_category, dtypes)))
    return RawTable(
        dict(zip(names, _convert_pandas_columns(frame, dtypes), strict=True)),
        categorical_names=categorical_names,
    )


def from_polars_series(series: pl.Series) -> pl.Series:
    if isinstance(series.dtype, pl.BaseExtension):
        table = series.to_frame().to_arrow()
        return from_arrow(table[0], table.field(0))
    return series.rename("").rechunk()


def _convert_pandas_columns(frame: Any, dtypes: list[Any]) -> list[pl.Series]:
    types = [pl.String if is_arrow_string(dtype) else _NUMPY_DTYPES.get(dtype) for dtype in dtypes]
    if len(frame) > _MAX_SMALL_FRAME_ROWS or None in types:
        return [from_pandas_series(series) for _, series in frame.items()]
    cells = frame.to_numpy(object, na_value=None).T.tolist()
    return [pl.Series("", column, type_) for column, type_ in zip(cells, types, strict=True)]


def from_records(records: Sequence[Mapping[Any, Any]]) -> RawTable:
    """Convert dicts to a table. An absent key is a missing value; a mixed-type column is text."""

    def build_column(key: Any) -> pl.Series:
        cells = [None if _is_missing(cell := record.get(key)) else cell for record in records]
        cell_types = set(map(type, cells)) - {type(None)}
        if cell_types & {list, tuple, dict, np.ndarray, pl.Series}:
            raise PulcroError(
                f'"{key}" holds several values. Pass one row as a dict of values, or several as '
                "a list of such dicts or as a DataFrame."
            )
        if len(cell_types) <= 1 or cell_types == {int, float}:
            dtype = pl.Float64 if len(cell_types) > 1 else None
            with suppress(TypeError, OverflowError):  # such as an integer that is too long
                if (typed_series := pl.Series("", cells, dtype)).dtype != pl.Object and (
                    dtype is None or typed_series.to_list() == cells
                ):
                    return typed_series
        return from_array(np.array(cells, object))

    keys = list(dict.fromkeys(key for record in records for key in record))
    return RawTable(dict(zip(make_unique_names(keys), map(build_column, keys), strict=True)))


def from_array(cells: Any) -> pl.Series:
    """Convert an array-like to a Polars series."""
    if hasattr(cells, "recordmask"):  # a masked array, tested without importing numpy.ma
        return set_missing(from_array(cells.data), pl.Series(np.ma.getmaskarray(cells)))
    cells = np.asarray(cells)
    if cells.dtype != object:
        return pl.Series("", np.ascontiguousarray(cells))
    return pl.Series("", [None if _is_missing(cell) else str(cell) for cell in cells], pl.String)


def _is_missing(cell: object) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def _convert_objects(series: Any) -> pl.Series:
    """Convert an object column to decimals, to text for parsing, or else to `pl.Object`."""
    cells = series.to_numpy(object, na_value=None).tolist()
    types = set(map(type, cells)) - {type(None)}
    if all(issubclass(type_, _SCALAR_TYPES) for type_ in types):
        return _convert_to_text(series)
    if types <= {Decimal, int} and all(Decimal(cell or 0).is_finite() for cell in cells):
        with suppress(TypeError, ArithmeticError, RuntimeError, pl.exceptions.PolarsError):
            decimals = pl.Series("", [None if cell is None else Decimal(cell) for cell in cells])
            if decimals.to_list() == cells:
                return decimals
    return pl.Series("", cells, dtype=pl.Object)


def _convert_to_text(series: Any) -> pl.Series:
    return from_pandas_series(series.astype(object).map(str).astype(str).mask(series.isna()))


def is_numpy_number(dtype: object) -> bool:
    """Whether `dtype` is NumPy's float64 or int64, which need no conversion."""
    return isinstance(dtype, np.dtype) and dtype in _NUMPY_DTYPES


def is_arrow_string(dtype: object) -> bool:
    """Whether `dtype` is the Arrow-backed pandas string type, which Polars can share."""
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage == "pyarrow"


def _is_category(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and dtype == "category"


def from_pandas_series(series: Any) -> pl.Series:
    if is_numpy_number(series.dtype):
        return pl.Series("", np.ascontiguousarray(series.values), nan_to_null=True)
    if is_arrow_string(series.dtype):
        return pl.Series("", series.array.__arrow_array__().combine_chunks())
    if isinstance(series.dtype, pd.SparseDtype):
        return from_pandas_series(to_dense_series(series))
    if isinstance(series.dtype, pd.ArrowDtype | pd.PeriodDtype | pd.IntervalDtype):
        return from_arrow(pa.array(series.array))
    if series.dtype == object:
        return _convert_objects(series)
    # No Polars number holds these, and their text must not be parsed.
    if series.dtype.kind == "c" or (series.dtype.kind == "f" and series.dtype.itemsize > 8):
        return pl.Series("", series.to_numpy(object, na_value=None).tolist(), dtype=pl.Object)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        return _convert_zoned_timestamps(series)
    if series.dtype.kind not in "biufMm" and series.dtype not in ("str", "string"):
        return _convert_to_text(series)
    if isinstance(series.dtype, np.dtype) and not series.dtype.isnative:
        series = series.astype(series.dtype.newbyteorder("="))
    converted: pl.Series = pl.from_pandas(series.rename(""))
    return converted.rechunk()


def to_dense_series(series: Any) -> Any:
    cells = np.asarray(series)
    return pd.Series(cells, dtype=cells.dtype)


def _convert_zoned_timestamps(series: Any) -> pl.Series:
    try:
        return from_arrow(pa.array(series.array))
    except pa.ArrowException, TypeError, ValueError:  # Arrow cannot name the time zone
        return from_arrow(pa.array(series.array.tz_convert("UTC")))
