"""The output tables of a run in this process. Each is converted only when it is requested."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, override

import polars as pl

from pulcro.core.columns import Task
from pulcro.core.table import Table
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.engine import OutputTables
from pulcro.pipeline.stage_results import ExecutionResult, PipelineContext
from pulcro.recipe.change_log import (
    add_source_column,
    export_log,
    iter_merge_changes,
    iter_type_changes,
)
from pulcro.tables import writing
from pulcro.tables.arff_header import ArffHeader
from pulcro.tables.atomic_output import FileWriter
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.model_frames import with_schema


class LocalOutputTables(OutputTables):
    def __init__(
        self,
        context: PipelineContext[Dataset, DatasetAnalysis],
        findings: pl.DataFrame,
        execution: ExecutionResult | None,
    ) -> None:
        self._adapter, self._source_table = context.dataset.adapter, context.analysis.table
        self._findings = findings
        self._state = execution.state if execution else None
        self._tables: dict[str, tuple[FrameAdapter, Table]] = {}
        self._test_log = None
        self._schema = execution.frame_schema if execution else None
        if execution:
            cleaned = execution.state.cleaned.drop_columns(self._adapter.raw_table.rollup_names)
            self._tables["cleaned"] = self._adapter, cleaned
            self._tables["train"] = self._adapter, execution.state.train
            if len(execution.test):
                self._tables["test"] = (
                    (context.test_dataset or context.dataset).adapter,
                    execution.test,
                )
            if execution.test_log is not None:
                self._test_log = export_log(execution.test_log, execution.test)

    @override
    def get_frame(self, name: str) -> Any:
        if name in self._tables:
            adapter, table = self._tables[name]
            return with_schema(adapter, None if name == "cleaned" else self._schema).to_frame(table)
        return self._adapter.convert_log(pl.concat(self._list_logs()[name]))

    @override
    def get_polars_frames(self) -> dict[str, pl.DataFrame]:
        tables = {name: adapter.to_polars(table) for name, (adapter, table) in self._tables.items()}
        return tables | {name: pl.concat(chunks) for name, chunks in self._list_logs().items()}

    @override
    def get_writers(self, format: str) -> dict[str, FileWriter]:
        logs = self._list_logs()
        if self._state:
            logs["split"] = [
                add_source_column(self._state.list_split_assignments(), self._source_table)
            ]
        if self._test_log is not None:
            logs["test_changes"] = [self._test_log]
        writers: dict[str, FileWriter] = {
            f"{name}.csv": partial(writing.write_log, chunks) for name, chunks in logs.items()
        }
        for name in self._tables:
            writers[f"{name}.{format}"] = partial(self._write_table, name, format)
        return writers

    def _write_table(self, name: str, format: str, path: Path) -> None:
        adapter, table = self._tables[name]
        frame, header = adapter.to_polars(table), None
        if format == "arff":
            header = self._build_arff_header([frame]) if name == "cleaned" else self._model_header
        writing.write(frame, path, format, header)

    @cached_property
    def _model_header(self) -> ArffHeader:
        """The ARFF header of both the training and the test table, as Weka requires."""
        frames = [
            adapter.to_polars(table)
            for name, (adapter, table) in self._tables.items()
            if name != "cleaned"
        ]
        return self._build_arff_header(frames).move_to_end(self._tables["train"][1].target)

    def _build_arff_header(self, frames: list[pl.DataFrame]) -> ArffHeader:
        train = self._tables["train"][1]
        class_name = train.target if train.task is Task.CLASSIFICATION else None
        return ArffHeader.from_frames(frames, class_name)

    def _list_logs(self) -> dict[str, Iterable[pl.DataFrame]]:
        """Return the change log and the findings in chunks, which can be iterated once."""
        logs: dict[str, Iterable[pl.DataFrame]] = {}
        if self._state:
            chunks = chain(
                iter_merge_changes(self._adapter.raw_table.rewrites),
                iter_type_changes(self._source_table.columns),
                self._state.iter_log(),
            )
            logs["changes"] = (export_log(chunk, self._source_table) for chunk in chunks)
        return logs | {"findings": [add_source_column(self._findings, self._source_table)]}
