"""The engine that runs each stage on a Dask cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, override

import polars as pl

from pulcro.core.findings import FINDINGS_SCHEMA
from pulcro.core.steps import DistributedMode, Step
from pulcro.distributed.analysis import analyze_sample, draw_random_sample
from pulcro.distributed.batch import ClusterBatch
from pulcro.distributed.checks import check_partitions
from pulcro.distributed.context import ClusterContext, open_cluster
from pulcro.distributed.dataset import PartitionedDataset, SampleAnalysis
from pulcro.distributed.initial_repairs import reload_pipeline, repair_partitions
from pulcro.distributed.parquet_parts import ParquetParts
from pulcro.distributed.partitions import read_partitions
from pulcro.distributed.results import ParquetOutputTables
from pulcro.distributed.scheduler import execute_partitions
from pulcro.distributed.split_groups import draw_fitting_sample
from pulcro.distributed.temp_storage import TempStorage
from pulcro.distributed.transform import transform_partitions
from pulcro.distributed.workers import WorkerPool
from pulcro.errors import PulcroError
from pulcro.pipeline.analysis import check_evaluator
from pulcro.pipeline.checks import CheckRequest
from pulcro.pipeline.engine import Batch, Engine, OutputTables
from pulcro.pipeline.holdout import report_overlap, transform_test_rows
from pulcro.pipeline.options import Options
from pulcro.pipeline.stage_results import ExecutionResult, PipelineContext
from pulcro.pipeline.statistics import TableStatistics
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.runner import format_step_title
from pulcro.runtime.notices import collect_notices, prefix_notices
from pulcro.tables.frame_adapter import FrameAdapter
from pulcro.tables.raw_table import ReadOptions

type _Context = PipelineContext[PartitionedDataset, SampleAnalysis]


class DaskEngine(Engine[PartitionedDataset, SampleAnalysis]):
    log_format = "parquet"

    def __init__(self, scheduler: str | None, output_path: Path | None) -> None:
        super().__init__()
        self._scheduler, self._temp_parent = scheduler, None
        # Workers can write to the output, so temporary files go there too.
        if output_path:
            path = output_path.absolute()
            self._temp_parent = next(parent for parent in (path, *path.parents) if parent.is_dir())

    @cached_property
    def _cluster(self) -> tuple[WorkerPool, TempStorage]:
        """The workers and storage, started on first use so that invalid options fail fast."""
        return self.enter_context(open_cluster(self._scheduler, self._temp_parent))

    @override
    def resolve_format(self, format: str | None) -> str:
        if format not in (None, self.log_format):
            raise PulcroError(f"A cluster writes Parquet, not {format}. Leave --format out.")
        return self.log_format

    @override
    def check_steps(self, options: Options, steps: Iterable[Step]) -> None:
        for index, step in enumerate(steps):
            if step.distributed_mode is DistributedMode.UNSUPPORTED:
                raise PulcroError(
                    f"{format_step_title(index, step)} cannot run on a cluster, since it needs all "
                    "rows at once. Take it out of the plan, or leave --engine out."
                )
        if options.decisions is not None:
            raise PulcroError(
                "--decisions needs one machine. Leave --engine out, or override whole columns and "
                "values with --keep, --ignore, --exclude, --accept-above or --knowledge."
            )

    @override
    def read_dataset(
        self,
        data: Any,
        read_options: ReadOptions,
        expected_names: Sequence[str] = (),
        training_options: ReadOptions | None = None,
    ) -> PartitionedDataset:
        if read_options.merging.key or read_options.merging.adjustments:
            raise PulcroError(
                "On a cluster, files are only concatenated: --join, and a knowledge file's "
                "conversions of single sources, need one machine. Merge the files first, or leave "
                "--engine out."
            )
        partitions = read_partitions(
            *self._cluster, data, read_options, expected_names, training_options
        )
        cluster_context = ClusterContext(*self._cluster, partitions)
        return PartitionedDataset(
            FrameAdapter(partitions.schema), partitions.input_paths, context=cluster_context
        )

    @override
    def analyze_dataset(
        self, dataset: PartitionedDataset, options: Options, plan: Sequence[Step] | None
    ) -> SampleAnalysis:
        """Infer the types on one sample, repair all rows, and draw the sample to fit steps on."""
        cluster_context = replace(dataset.context, seed=options.seed)
        initial_analysis = analyze_sample(cluster_context, options)
        check_evaluator(initial_analysis)
        partitions = repair_partitions(cluster_context, initial_analysis, plan)
        del initial_analysis  # Free its rows before the next sample arrives.
        return SampleAnalysis.from_sample(
            cluster_context, partitions, draw_fitting_sample(cluster_context, partitions)
        )

    @override
    def run_checks(
        self, context: _Context, request: CheckRequest
    ) -> tuple[pl.DataFrame, TableStatistics]:
        return FINDINGS_SCHEMA.to_frame(), check_partitions(context.analysis, request)

    @override
    def execute_steps(
        self, context: _Context, state: AuditedState, pipeline: FittedPipeline
    ) -> ExecutionResult:
        analysis = context.analysis
        pipeline = reload_pipeline(analysis.context, pipeline)
        statistics, state = execute_partitions(analysis, state, pipeline, context.options.holdout)
        if context.test_dataset is None:
            raw_test = analysis.table.take(state.held_out.ids)
            return ExecutionResult(statistics, state, raw_test, state.held_out)
        cluster_context = replace(context.test_dataset.context, seed=analysis.context.seed)
        row_parts, log_parts = (
            ParquetParts(cluster_context.storage.make_directory(name))
            for name in ("test", "test_changes")
        )
        with prefix_notices("Test rows"):
            transform_partitions(cluster_context, pipeline, row_parts, log_parts)
        # The notices for all test rows include those for their sample.
        with collect_notices():
            raw_test, test, _ = transform_test_rows(pipeline, draw_random_sample(cluster_context))
        with prefix_notices("Among the samples"):
            report_overlap(analysis.table, raw_test)
        return ExecutionResult(
            replace(statistics, test_count=cluster_context.source.row_count), state, raw_test, test
        )

    @override
    def collect_outputs(
        self, context: _Context, findings: pl.DataFrame, execution: ExecutionResult | None
    ) -> OutputTables:
        storage = context.dataset.context.storage
        storage.remove_intermediates()
        schema = execution.frame_schema if execution else None
        return ParquetOutputTables(storage, schema, context.analysis.table.columns)

    @override
    def check_output_path(self, path: Path, is_log: bool = False) -> None:
        if path.suffix.lower() != ".parquet":
            raise PulcroError(
                f'A cluster writes a directory of Parquet parts, not "{path.name}". '
                f'Name it "{path.stem}.parquet".'
            )

    @override
    def open_batch(
        self,
        pipeline: FittedPipeline,
        data: Any,
        read_options: ReadOptions,
        temp_parent: Path | None,
    ) -> Batch:
        self._temp_parent = temp_parent or self._temp_parent
        dataset = self.read_dataset(
            data, read_options, list(pipeline.columns), pipeline.read_options
        )
        return ClusterBatch(dataset.context, pipeline)
