"""The values that pass between the stages of the pipeline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pulcro.advice.cases.schema import Case
from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.engine import Engine, OutputTables
from pulcro.pipeline.options import Options
from pulcro.pipeline.statistics import CleaningStatistics
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.report.summary import Summary
from pulcro.tables.frame_schema import FrameSchema


@dataclass(frozen=True)
class PipelineContext[DatasetType: Dataset, AnalysisType: DatasetAnalysis]:
    """A dataset that `engine` has read and analyzed."""

    engine: Engine[DatasetType, AnalysisType]
    options: Options
    dataset: DatasetType
    analysis: AnalysisType
    test_dataset: DatasetType | None

    @property
    def input_paths(self) -> list[Path]:
        """The files and directories that no output may overwrite."""
        test_paths = self.test_dataset.input_paths if self.test_dataset else ()
        return [*self.dataset.input_paths, *self.options.input_paths, *test_paths]


@dataclass(frozen=True)
class ExecutionResult:
    """The effect of the steps on all rows, and the rows on which to score them."""

    statistics: CleaningStatistics
    state: AuditedState
    raw_test: Table
    test: Table
    test_log: pl.DataFrame | None = None  # if the user supplied the test rows
    frame_schema: FrameSchema | None = None  # of the training and test frames


@dataclass(frozen=True)
class DiagnosisOutput:
    context: PipelineContext[Any, Any]
    summary: Summary
    tables: OutputTables


@dataclass(frozen=True)
class CleaningOutput(DiagnosisOutput):
    steps: list[Step]
    pipeline: FittedPipeline
    case: Case | None = None  # what the run measured, if anything
