"""The contract for an engine, which decides where the stages run but never their order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from pulcro.core.steps import Step
from pulcro.errors import PulcroError, suggest_name
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.options import Options
from pulcro.tables.raw_table import ReadOptions

# Lazy, so that applying a recipe does not import the code that fits one.
lazy from pulcro.pipeline.analysis import DatasetAnalysis
lazy from pulcro.pipeline.checks import CheckRequest
lazy from pulcro.pipeline.stage_results import ExecutionResult, PipelineContext
lazy from pulcro.pipeline.statistics import TableStatistics
lazy from pulcro.recipe.audit import AuditedState
lazy from pulcro.recipe.batch_scan import BatchScan
lazy from pulcro.recipe.fitted_pipeline import FittedPipeline
lazy from pulcro.tables.atomic_output import FileWriter
lazy from pulcro.tables.writing import FORMATS, infer_format

TABLE_NAMES = ("cleaned", "train", "test")
LOG_NAMES = ("changes", "test_changes", "split", "findings")


def validate_format(format: str) -> str:
    if format not in FORMATS:
        raise PulcroError(f'"{format}" is not a format. {suggest_name(format, FORMATS)}')
    return format


class OutputTables(ABC):
    """The tables and logs of a run, keyed by `TABLE_NAMES` and `LOG_NAMES`."""

    @abstractmethod
    def get_frame(self, name: str) -> Any:
        """Return a table or log in the frame type of the caller's input."""

    @abstractmethod
    def get_polars_frames(self) -> dict[str, Any]: ...

    @abstractmethod
    def get_writers(self, format: str) -> dict[str, FileWriter]:
        """Return a writer for each file name. `format` applies to the tables."""


class Batch(ABC):
    """New rows for a recipe. They are read once, or at least in the same order by every method."""

    @abstractmethod
    def scan_rows(self, quarantine_path: Path | None) -> BatchScan:
        """Check all rows, and write those that fail a row check to any `quarantine_path`."""

    @abstractmethod
    def transform_rows(self, is_rejected: pl.Series | None) -> Any:
        """Return the transformed rows, except for those in the mask `is_rejected`."""

    @abstractmethod
    def write_rows(self, path: Path, log_path: Path | None, is_rejected: pl.Series | None) -> int:
        """Write what `transform_rows` returns, and its change log. Return the input's row count."""


class Engine[DatasetType: Dataset, AnalysisType: DatasetAnalysis](ExitStack, ABC):
    """Runs one job. Workers and other resources are released when its `with` block ends."""

    log_format: ClassVar[str]  # also the default format of the tables

    def resolve_format(self, format: str | None) -> str:
        """Return the format of the output tables, or raise if this engine cannot write it."""
        return self.log_format if format is None else validate_format(format)

    def check_steps(self, options: Options, steps: Iterable[Step]) -> None:
        """Raise if this engine cannot run `steps` with `options`."""

    def run_stages[First, Second](
        self, first: Callable[[], First], second: Callable[[], Second], row_count: int
    ) -> tuple[First, Second]:
        """Return the results of two independent stages, which an engine may overlap."""
        return first(), second()

    @abstractmethod
    def read_dataset(
        self,
        data: Any,
        read_options: ReadOptions,
        expected_names: Sequence[str] = (),
        training_options: ReadOptions | None = None,
    ) -> DatasetType:
        """Read `data`. Pass `training_options` for test rows and for new rows of a recipe."""

    @abstractmethod
    def analyze_dataset(
        self, dataset: DatasetType, options: Options, plan: Sequence[Step] | None
    ) -> AnalysisType:
        """Infer types, roles and split constraints. Steps are selected on the rows returned."""

    @abstractmethod
    def run_checks(
        self, context: PipelineContext[DatasetType, AnalysisType], request: CheckRequest
    ) -> tuple[pl.DataFrame, TableStatistics]:
        """Check all rows. Return the findings that are held in memory, and the statistics."""

    @abstractmethod
    def execute_steps(
        self,
        context: PipelineContext[DatasetType, AnalysisType],
        state: AuditedState,
        pipeline: FittedPipeline,
    ) -> ExecutionResult:
        """Extend the steps of `state`, which ran on the analyzed rows, to all rows."""

    @abstractmethod
    def collect_outputs(
        self,
        context: PipelineContext[DatasetType, AnalysisType],
        findings: pl.DataFrame,
        execution: ExecutionResult | None,
    ) -> OutputTables: ...

    def check_output_path(self, path: Path, is_log: bool = False) -> None:
        """Raise if this engine cannot write new rows in the format that `path` implies."""
        if not is_log:
            infer_format(path)

    @abstractmethod
    def open_batch(
        self,
        pipeline: FittedPipeline,
        data: Any,
        read_options: ReadOptions,
        temp_parent: Path | None,
    ) -> Batch:
        """Open `data` until this engine exits. Temporary files go in `temp_parent`, if given."""
