"""Outputs as directories of Parquet parts, whose names sort in row order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from pulcro.core.table import Table, to_strings
from pulcro.distributed.temp_storage import TempDirectory
from pulcro.distributed.workers import WorkerPool
from pulcro.recipe.change_log import add_source_column
from pulcro.recipe.schema import find_common_dtype
from pulcro.tables import writing

PartSchema = tuple[tuple[str, pl.DataType], ...]


@dataclass(frozen=True)
class ParquetParts:
    directory: TempDirectory

    def write(self, frame: pl.DataFrame, *indices: int) -> PartSchema:
        name = "-".join(["part", *(f"{index:06}" for index in indices)])
        self.directory.write(f"{name}.parquet", partial(writing.write, frame, format="parquet"))
        return tuple(frame.schema.items())

    def write_log(self, records: pl.DataFrame, template: Table, *indices: int) -> None:
        """Write `records`, which have global row ids, unless there are none."""
        if len(records):
            self.write(add_source_column(records, template), *indices)

    def ensure_schema_part(self, schema: pl.Schema, template: Table) -> None:
        """Write an empty part if the log has no parts, so that readers get its schema."""
        if not any(self.directory.path.iterdir()):
            self.write(add_source_column(schema.to_frame(), template), 0)

    def unify_schemas(self, workers: WorkerPool, part_schemas: Mapping[int, PartSchema]) -> None:
        """Cast every part to the dtypes that the rows would have as one table.

        An integer column may contain a float or unparsed text in only one part.
        """
        unique_schemas = list(dict.fromkeys(part_schemas.values()))
        if len(unique_schemas) > 1:
            schema = tuple(
                (name, find_common_dtype(dict(part_schema)[name] for part_schema in unique_schemas))
                for name, _ in unique_schemas[0]
            )
            workers.map_tasks(
                _cast_part,
                [index for index, part_schema in part_schemas.items() if part_schema != schema],
                self,
                schema,
            )


def _cast_part(index: int, parts: ParquetParts, schema: PartSchema) -> None:
    frame = pl.read_parquet(parts.directory.path / f"part-{index:06}.parquet", glob=False)
    columns = {
        name: to_strings(values.rename("")) if dtype == pl.String else values.rename("").cast(dtype)
        for values, (name, dtype) in zip(frame, schema, strict=True)
    }
    parts.write(pl.DataFrame(columns), index)
