"""Conversion of results to the library, dtypes and index of the user's frame."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, cast

import numpy as np
import polars as pl
lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]

from pulcro.core.table import IntArray, Table, set_missing, to_float_array, to_strings
from pulcro.tables.arrow import from_arrow, is_arrow
from pulcro.tables.frames import (
    from_pandas_series,
    from_polars_series,
    is_arrow_string,
    is_numpy_number,
    is_pandas,
    to_dense_series,
)
from pulcro.tables.parquet import convert_non_arrow_column
from pulcro.tables.raw_table import RawTable


@dataclass(frozen=True)
class FrameAdapter:
    """The input table, used to return results with the input's library, dtypes and index."""

    raw_table: RawTable
    original_frame: Any = None

    def to_polars(self, table: Table) -> pl.DataFrame:
        return pl.DataFrame(self._restore_columns(table))

    def to_frame(self, table: Table) -> Any:
        if is_pandas(self.original_frame):
            return self._to_pandas(table)
        if is_arrow(self.original_frame):
            return self._to_arrow(table)
        frame = self.to_polars(table)
        if isinstance(self.original_frame, pl.DataFrame):
            return self._restore_extension_types(frame, table)
        return frame

    def to_records(self, table: Table) -> list[dict[str, Any]]:
        columns = {name: values.to_list() for name, values in self._restore_columns(table).items()}
        return [
            {name: cell_values[row] for name, cell_values in columns.items()}
            for row in range(len(table))
        ]

    def _restore_columns(self, table: Table) -> dict[str, pl.Series]:
        cells = self.raw_table.cells
        return {
            name: restore_dtype(values, cells[name].dtype) if name in cells else values
            for name, values in table.export_columns().items()
        }

    def convert_log(self, log: pl.DataFrame) -> Any:
        if is_arrow(self.original_frame):
            return log.to_arrow()
        if not is_pandas(self.original_frame):
            return log
        return log.to_pandas().astype({"row": "Int64"})

    def _restore_extension_types(self, frame: pl.DataFrame, table: Table) -> pl.DataFrame:
        for name, original in zip(self.raw_table.cells, self.original_frame, strict=False):
            if isinstance(original.dtype, pl.BaseExtension) and name in frame:
                rows = _find_source_rows(frame[name], from_polars_series(original), table)
                if rows is not None:
                    frame = frame.with_columns(original.gather(_to_indices(rows)).rename(name))
        return frame

    def _to_arrow(self, table: Table) -> Any:
        positions = {name: position for position, name in enumerate(self.raw_table.cells)}
        fields, arrays = [], []
        for name, values in self._restore_columns(table).items():
            array = None
            if (position := positions.get(name)) is not None:
                field = self.original_frame.schema.field(position)
                array = _restore_arrow_array(values, self.original_frame[position], field, table)
            if array is None:
                array = convert_non_arrow_column(values).to_arrow()
                field = pa.field(name, array.type)
            fields.append(field.with_name(name).with_nullable(field.nullable or values.has_nulls()))
            arrays.append(array)
        return pa.table(arrays, schema=pa.schema(fields))

    def _to_pandas(self, table: Table) -> Any:
        positions = {name: position for position, name in enumerate(self.raw_table.cells)}
        labels, dtypes = self.original_frame.columns.tolist(), self.original_frame.dtypes.tolist()

        def convert_column(name: str, values: pl.Series) -> Any:
            position = positions.get(name)
            is_numpy_compatible = values.dtype == pl.Float64 or (
                values.dtype.is_integer() and not values.has_nulls()
            )
            if is_numpy_compatible and (position is None or is_numpy_number(dtypes[position])):
                cells = to_float_array(values) if values.has_nulls() else values.to_numpy()
                return cells if cells.flags.writeable else cells.copy()
            if (
                values.dtype == pl.String
                and position is not None
                and is_arrow_string(dtypes[position])
            ):
                return dtypes[position].__from_arrow__(values.to_arrow())
            column = _to_pandas_series(
                values, None if position is None else self.original_frame.iloc[:, position], table
            )
            return column.set_axis(index)

        index = build_index(self.original_frame.index, table)
        columns = {
            name: convert_column(name, values)
            for name, values in self._restore_columns(table).items()
        }
        result = pd.DataFrame(columns, index=index, copy=False)
        names = [labels[positions[name]] if name in positions else name for name in columns]
        if names != list(columns) and len(set(names)) == len(names):
            result.columns = pd.Index(names)
        if result.columns.nlevels == self.original_frame.columns.nlevels:
            result.columns.names = self.original_frame.columns.names
        return result


def restore_dtype(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `values` to the input's `dtype` if the cast is lossless."""
    if dtype in (values.dtype, pl.String):
        return values
    if dtype == pl.Null:
        return values if values.count() else pl.Series(dtype=dtype).clear(len(values))
    # integers in these rows, but not in all rows
    if dtype.is_integer() and values.dtype.is_float():
        return values
    if dtype == pl.Boolean:
        if values.dtype != pl.String:
            return values
        restored = values.replace_strict({"true": True, "false": False}, default=None)
    elif values.dtype.is_numeric() == dtype.is_numeric() or values.dtype == pl.String:
        restored = values.cast(dtype, strict=False)
    else:
        return values
    is_lossless = dtype.is_float() or restored.cast(values.dtype, strict=False).equals(values)
    return restored if is_lossless and restored.null_count() == values.null_count() else values


def _find_source_rows(values: pl.Series, source: pl.Series, table: Table) -> IntArray | None:
    """Return for each of `values` a row of `source` that holds it, or -1 for a new missing value.

    An unchanged cell gets its own row. Return None if `source` lacks one of `values`.
    """
    if values.dtype != source.dtype or not len(source):
        return None
    rows = np.where(table.ids < len(source), table.ids, 0)
    if values.dtype == pl.Object or values.dtype.is_nested():
        values, source = to_strings(values), to_strings(source)
    changed_indices = source.gather(rows).ne_missing(values).arg_true().to_numpy()
    if len(changed_indices):
        changed_texts = to_strings(values.gather(changed_indices))
        rows_by_text = {text: row for row, text in enumerate(to_strings(source))} | {None: -1}
        if not rows_by_text.keys() >= set(changed_texts):
            return None
        rows[changed_indices] = [rows_by_text[text] for text in changed_texts]
    return rows


def _to_indices(rows: IntArray) -> pl.Series:
    return set_missing(pl.Series(rows), pl.Series(rows < 0))


def _restore_arrow_array(values: pl.Series, original: Any, field: Any, table: Table) -> Any:
    """Return `values` as an array with the type of `original`, or None if that is lossy."""
    source = from_arrow(original, field)
    if values.dtype != source.dtype:
        return None
    if (rows := _find_source_rows(values, source, table)) is not None:
        if np.array_equal(rows, np.arange(len(original))):
            return original
        with suppress(pa.ArrowNotImplementedError):
            return original.take(_to_indices(rows).to_arrow())
    with suppress(pa.ArrowException, TypeError):
        array = (
            pa.array(values.to_list(), field.type)
            if values.dtype == pl.Object or pa.types.is_run_end_encoded(field.type)
            else values.to_arrow().cast(field.type)
        )
        if to_strings(from_arrow(array, field)).equals(to_strings(values)):
            return array
    return None


def _restore_objects(values: pl.Series, original_column: Any, table: Table) -> Any:
    """Map `values` to the objects of `original_column`, or return None if their type changed."""
    if values.dtype == pl.Object:
        return pd.Series(values.to_list(), dtype=object).astype(original_column.dtype)
    objects = original_column.to_numpy(object)
    has_dates = values.dtype == pl.Date and date in map(type, objects)
    if not (values.dtype in (pl.String, pl.Decimal) or has_dates):
        return None
    original_texts, current_texts = (
        to_strings(from_pandas_series(original_column)),
        to_strings(values),
    )
    # Objects such as 1 and "1" share a text, so an unchanged cell takes its own row's object.
    source_rows = np.where(table.ids < len(original_column), table.ids, 0)
    is_unchanged = original_texts.gather(source_rows).eq_missing(current_texts).to_numpy()
    cells = objects[source_rows]
    if len(changed_indices := np.flatnonzero(~is_unchanged)):
        objects_by_text = dict(zip(original_texts, objects, strict=True))
        pairs = zip(
            current_texts.gather(changed_indices), values.gather(changed_indices), strict=True
        )
        cells[changed_indices] = [objects_by_text.get(text, value) for text, value in pairs]
        if original_column.dtype != object and not objects_by_text.keys() >= set(
            current_texts.drop_nulls()
        ):
            return None
    return pd.Series(cells, dtype=object).astype(original_column.dtype)


def _restore_pandas_series(values: pl.Series, original_column: Any, table: Table) -> Any:
    """Return `values` as a series with the dtype of `original_column`, or None if that is lossy."""
    dtype = original_column.dtype
    if isinstance(dtype, pd.SparseDtype):
        dense = _to_pandas_series(values, to_dense_series(original_column), table)
        return dense.astype(dtype) if dense.dtype == dtype.subtype else dense
    if isinstance(dtype, pd.ArrowDtype | pd.PeriodDtype | pd.IntervalDtype):
        original = pa.array(original_column.array)
        array = _restore_arrow_array(values, original, pa.field("", original.type), table)
        return None if array is None else pd.Series(cast(Any, dtype).__from_arrow__(array))
    if values.dtype == pl.Object or (dtype.kind in "OSU" and not isinstance(dtype, pd.StringDtype)):
        return _restore_objects(values, original_column, table)
    is_numpy_number = isinstance(dtype, np.dtype) and dtype.kind not in "Mm"
    if is_numpy_number or from_pandas_series(original_column.head(0)).dtype != values.dtype:
        return None
    if dtype.kind not in "Mm":
        return values.to_pandas(use_pyarrow_extension_array=True).astype(dtype)
    series = values.to_pandas()
    restored = series.astype(dtype)  # pandas has a unit of seconds, and more time zones
    return restored if restored.astype(series.dtype).equals(series) else None


def _to_pandas_series(values: pl.Series, original_column: Any, table: Table) -> Any:
    if original_column is not None:
        restored = _restore_pandas_series(values, original_column, table)
        if restored is not None:
            return restored
    # floats would lose digits of large integers
    if values.dtype.is_integer() and values.has_nulls():
        dtype: Any = "UInt64" if values.dtype == pl.UInt64 else "Int64"
        return values.to_pandas(use_pyarrow_extension_array=True).astype(dtype)
    return values.to_pandas()


def build_index(index: Any, table: Table) -> Any:
    """Return the rows' labels in `index`, with new, unused labels for added rows."""
    if (
        len(table) == table.source_row_count == len(index)
        and (table.ids == np.arange(len(index))).all()
    ):
        return index.copy()
    source_labels = index[table.ids[~table.is_added]]
    added_offsets = table.ids[table.is_added] - table.source_row_count
    if not len(added_offsets):
        return source_labels
    if pd.api.types.is_integer_dtype(index):
        return source_labels.append(pd.Index(int(index.max()) + 1 + added_offsets, name=index.name))
    labels = [f"added {number}" for number in added_offsets]
    if index.nlevels > 1:
        return source_labels.append(
            pd.MultiIndex.from_arrays([labels] * index.nlevels, names=index.names)
        )
    return source_labels.append(pd.Index(labels, name=index.name))
