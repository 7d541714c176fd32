"""Export a table as model input, in the library of the user's frame."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import polars as pl
lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.table import Table
from pulcro.tables.arrow import is_arrow
from pulcro.tables.frame_adapter import FrameAdapter, build_index
from pulcro.tables.frame_schema import FrameSchema, ModelColumn
from pulcro.tables.frames import from_frame, is_pandas
from pulcro.tables.type_inference import parse_columns

type Columns = dict[str, pl.Series]


@dataclass(frozen=True, kw_only=True)
class ModelFrameAdapter(FrameAdapter):
    """Returns frames and records with the names and dtypes of `schema`."""

    schema: FrameSchema

    @override
    def to_frame(self, table: Table) -> Any:
        return self._export_frame(table, to_polars_columns)

    @override
    def to_records(self, table: Table) -> list[dict[str, Any]]:
        return list(self._export_frame(table, dict).to_dicts())  # categories as text

    def _export_frame(self, table: Table, convert_for_polars: Callable[[Columns], Columns]) -> Any:
        source = self.original_frame
        encoded = self.schema.encode_columns(table)
        unchanged = table.select(
            name
            for name, column in self.schema.columns.items()
            if column.encoding == "unchanged" and name in table.columns
        )
        base: Any = (
            FrameAdapter(self.raw_table, source).to_frame(unchanged) if unchanged.columns else None
        )
        names = [n for n in self.schema.frame_names if n in encoded or n in unchanged.columns]
        if is_pandas(source):
            columns = to_pandas_columns(self.schema, encoded)
            for position, name in enumerate(unchanged.columns):
                columns[name] = base.iloc[:, position]
            index = build_index(source.index, table)
            frame = pd.DataFrame({name: columns[name] for name in names}, index=index, copy=False)
            return self._restore_labels(frame, unchanged)
        if is_arrow(source):
            arrow_table = _to_arrow_features(encoded) if encoded else base
            for name in unchanged.columns if encoded else ():
                arrow_table = arrow_table.append_column(base.field(name), base[name])
            return arrow_table.select(names)
        columns = convert_for_polars(encoded) | {name: base[name] for name in unchanged.columns}
        return pl.DataFrame({name: columns[name] for name in names})

    def _restore_labels(self, frame: Any, unchanged: Table) -> Any:
        """Restore labels that are not strings. scikit-learn rejects a mix of both in features."""
        labels = dict(zip(self.raw_table.cells, self.original_frame.columns.tolist(), strict=True))
        if all(isinstance(label, str) for label in labels.values()):
            return frame
        if not all(isinstance(labels.get(name), int) for name in frame.columns):
            labels = {name: labels[name] for name in unchanged.columns if name in labels}
        return frame.set_axis([labels.get(name, name) for name in frame.columns], axis="columns")


def with_schema(adapter: FrameAdapter, schema: FrameSchema | None) -> FrameAdapter:
    """Return an adapter that exports frames with `schema`, or `adapter` if that is None."""
    if schema is None:
        return adapter
    return ModelFrameAdapter(adapter.raw_table, adapter.original_frame, schema=schema)


def to_polars_columns(encoded: Columns) -> Columns:
    """Replace each Enum in `encoded` with its codes. LightGBM aborts the process on an Enum."""
    return {
        name: values.to_physical().cast(pl.Int64) if values.dtype == pl.Enum else values
        for name, values in encoded.items()
    }


def _to_arrow_features(encoded: Columns) -> Any:
    """Return an Arrow table of codes. The field metadata `categories` lists them as JSON."""
    table = pl.DataFrame(to_polars_columns(encoded)).to_arrow()
    fields = [
        field.with_metadata({"categories": json.dumps(values.dtype.categories.to_list())})
        if isinstance(values.dtype, pl.Enum)
        else field
        for field, values in zip(table.schema, encoded.values(), strict=True)
    ]
    return pa.table(table.columns, schema=pa.schema(fields))


def to_pandas_columns(schema: FrameSchema, encoded: Mapping[str, pl.Series]) -> dict[str, Any]:
    """Convert the result of `schema.encode_columns` to arrays for a pandas frame."""
    return {
        column.name: _to_pandas_array(column, encoded[column.name])
        for column in schema.columns.values()
        if column.encoding != "unchanged"
    }


def _to_pandas_array(column: ModelColumn, values: pl.Series) -> Any:
    if column.encoding == "category":
        codes = np.nan_to_num(values.to_physical().to_numpy(), nan=-1).astype(np.int16)
        return pd.Categorical.from_codes(codes, dtype=column.pandas_dtype, validate=False)
    if column.encoding == "boolean" and values.has_nulls():
        return pd.array(values.to_numpy(), dtype="boolean")
    return values.to_numpy(writable=True)


def encode_partition(frame: Any, schema: FrameSchema, source_columns: Mapping[str, Column]) -> Any:
    """Convert a pandas `frame` of transformed rows, as it was saved, to model input."""

    def describe_column(name: str, column: ModelColumn) -> Column:
        kinds = {"number": ColumnKind.NUMBER, "date": ColumnKind.DATE, "unchanged": ColumnKind.TEXT}
        kind = kinds.get(column.encoding, ColumnKind.CATEGORY)
        source = source_columns.get(name)
        # Saved dates and codes have the source's format, and saved numbers the standard one.
        has_source_format = source and source.kind is kind and kind is not ColumnKind.NUMBER
        return source if source and has_source_format else Column(kind=kind)

    raw_table = from_frame(frame)
    columns = {
        name: describe_column(name, column)
        for name, column in schema.columns.items()
        if name in raw_table.cells
    }
    adapter = ModelFrameAdapter(raw_table, frame, schema=schema)
    return adapter.to_frame(parse_columns(raw_table, columns))
