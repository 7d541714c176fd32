"""The engine that runs every stage in this process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, override

import polars as pl

from pulcro.core.steps import Step
from pulcro.pipeline.dataset import Dataset, read_dataset
from pulcro.pipeline.engine import Batch, Engine, OutputTables
from pulcro.pipeline.options import Options
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.runtime.notices import prefix_notices
from pulcro.runtime.workers import run_concurrently
from pulcro.tables.raw_table import ReadOptions

# Lazy, so that applying a recipe does not import the code that fits one.
lazy from pulcro.pipeline.analysis import DatasetAnalysis, analyze_dataset, check_evaluator
lazy from pulcro.pipeline.checks import CheckRequest, run_checks
lazy from pulcro.pipeline.holdout import report_overlap, transform_test_rows
lazy from pulcro.pipeline.local_batch import LocalBatch
lazy from pulcro.pipeline.local_outputs import LocalOutputTables
lazy from pulcro.pipeline.stage_results import ExecutionResult, PipelineContext
lazy from pulcro.pipeline.statistics import (
    TableStatistics,
    compute_cleaning_statistics,
    compute_table_statistics,
)
lazy from pulcro.recipe.audit import AuditedState

type _Analysis = DatasetAnalysis  # an alias is evaluated lazily, unlike a base class's arguments
type _Context = PipelineContext[Dataset, DatasetAnalysis]


class LocalEngine(Engine[Dataset, _Analysis]):
    log_format = "csv"

    @override
    def run_stages[First, Second](
        self, first: Callable[[], First], second: Callable[[], Second], row_count: int
    ) -> tuple[First, Second]:
        return run_concurrently(first, second, row_count)

    @override
    def read_dataset(
        self,
        data: Any,
        read_options: ReadOptions,
        expected_names: Sequence[str] = (),
        training_options: ReadOptions | None = None,
    ) -> Dataset:
        return read_dataset(data, read_options, expected_names, training_options)

    @override
    def analyze_dataset(
        self, dataset: Dataset, options: Options, plan: Sequence[Step] | None
    ) -> DatasetAnalysis:
        analysis = analyze_dataset(dataset.raw_table, options)
        check_evaluator(analysis)
        return analysis

    @override
    def run_checks(
        self, context: _Context, request: CheckRequest
    ) -> tuple[pl.DataFrame, TableStatistics]:
        check_results = run_checks(context.dataset.raw_table, context.analysis, request)
        return check_results.findings, compute_table_statistics(context.analysis, check_results)

    @override
    def execute_steps(
        self, context: _Context, state: AuditedState, pipeline: FittedPipeline
    ) -> ExecutionResult:
        """Transform the user's test rows. The planner has already processed all other rows."""
        table = context.analysis.table
        if context.test_dataset:
            with prefix_notices("Test rows"):
                raw_test, test, log = transform_test_rows(pipeline, context.test_dataset.raw_table)
            report_overlap(table, raw_test)
        else:
            raw_test, test, log = table.take(state.held_out.ids), state.held_out, None
        return ExecutionResult(
            compute_cleaning_statistics(state, len(test)), state, raw_test, test, log
        )

    @override
    def collect_outputs(
        self, context: _Context, findings: pl.DataFrame, execution: ExecutionResult | None
    ) -> OutputTables:
        return LocalOutputTables(context, findings, execution)

    @override
    def open_batch(
        self,
        pipeline: FittedPipeline,
        data: Any,
        read_options: ReadOptions,
        temp_parent: Path | None,
    ) -> Batch:
        return LocalBatch(pipeline, data, read_options, temp_parent, self)
