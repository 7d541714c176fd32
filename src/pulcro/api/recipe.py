"""The public `Recipe` class, which wraps a `FittedPipeline`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from pulcro.api.engines import select_engine
from pulcro.core.columns import Column
from pulcro.errors import PulcroError, ValidationError
from pulcro.pipeline.dataset import extract_paths, resolve_input_paths
from pulcro.pipeline.engine import Batch
from pulcro.pipeline.options import ReadArguments
from pulcro.recipe import serialization
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.tables.atomic_output import stage_files, write_atomically
from pulcro.tables.frame_schema import FrameSchema
from pulcro.tables.raw_table import ReadOptions
from pulcro.validation.findings import CheckKind, parse_failing_kinds
from pulcro.validation.statistics import BatchStatistics
lazy from pulcro.api.validation import Validation
lazy from pulcro.report.validation import describe_verdict
lazy from pulcro.report.validation_summary import build_findings_frame, build_validation_summary
lazy from pulcro.validation.verdict import check_batch

AnyPath = str | os.PathLike[str]
FailOn = str | Iterable[str] | None


@dataclass(frozen=True, repr=False)
class Recipe:
    """The fitted column steps, to apply to new rows. It never adds or reorders a row.

    It drops none either, except into a quarantine file.
    """

    pipeline: FittedPipeline
    file: Path | None = None

    def __repr__(self) -> str:
        return f"Recipe({', '.join(fitted_step.step.key for fitted_step in self.pipeline.steps)})"

    @property
    def features(self) -> list[str]:
        """The columns of the model input to train on: all but the target and unencoded ones."""
        return self._get_frame_schema().feature_names

    @property
    def categories(self) -> dict[str, list[str]]:
        """The categorical columns of the model input, each with its categories in code order."""
        return self._get_frame_schema().categories

    def _get_frame_schema(self) -> FrameSchema:
        if self.pipeline.frame_schema is None:
            raise PulcroError("This recipe returns no model input. Pass encode=True to clean.")
        return self.pipeline.frame_schema

    def validate(
        self,
        data: Any,
        *,
        fail_on: FailOn = None,
        rename: Mapping[str, str] | None = None,
        engine: str = "local",
        scheduler: str | None = None,
        **read_arguments: Any,
    ) -> Validation:
        """Compare new rows with the training rows, and change nothing.

        `fail_on` names the kinds of finding that fail the batch, and `rename` maps names in `data`
        to those in the recipe. Files are read one partition at a time.
        """
        failing_kinds = parse_failing_kinds(fail_on)
        pipeline, read_options = _configure_pipeline(self.pipeline, rename, read_arguments)
        with (
            collect_notices() as notices,
            select_engine(data, engine, scheduler) as selected_engine,
        ):
            scan = selected_engine.open_batch(pipeline, data, read_options, None).scan_rows(None)
        input_paths = _list_input_paths(self, data)
        return _build_validation(pipeline, scan.statistics, failing_kinds, notices, input_paths)

    def apply(
        self,
        data: Any,
        *,
        encode: bool = True,
        validate: bool = False,
        fail_on: FailOn = None,
        quarantine: AnyPath | None = None,
        rename: Mapping[str, str] | None = None,
        engine: str = "local",
        scheduler: str | None = None,
        **read_arguments: Any,
    ) -> Any:
        """Clean new rows.

        A pandas frame, a dict or a list of dicts is returned as the same type, and anything else
        as Polars. The Dask engine returns a Dask DataFrame. The columns and dtypes are those of
        `Result.train`, or with `encode=False` those of train.csv.

        Columns are matched by name. Rows that are unlike the training rows cause a
        `PulcroWarning`, or with `validate` a `ValidationError`. The rows that fail a row check go
        to the file `quarantine`, if given. The other keywords are those of `validate`, and
        `clean`'s options for reading files.
        """
        options: dict[str, Any] = {
            "validate": validate,
            "fail_on": fail_on,
            "quarantine": quarantine,
        }
        options |= {"rename": rename, "engine": engine, "scheduler": scheduler, **read_arguments}
        pipeline = self.pipeline if encode else replace(self.pipeline, frame_schema=None)
        recipe = replace(self, pipeline=pipeline)
        with _open_checked_batch(recipe, data, None, None, **options) as opened:
            return opened.batch.transform_rows(opened.is_rejected)

    def apply_to_file(
        self, data: Any, out: AnyPath, changes: AnyPath | None = None, **options: Any
    ) -> int:
        """Write the cleaned rows to `out` and the change log to `changes`. Return the row count.

        Files are processed one partition at a time, so they need not fit in memory. The `options`
        are those of `apply`. If the batch fails validation, no file is written.
        """
        return write_outputs(self, data, out, changes, **options).written

    def save(self, path: AnyPath) -> None:
        """Write the recipe to the file `path`, from which `pulcro.load` reads it."""
        path = Path(path)
        write_atomically(
            path.parent,
            {path.name: partial(serialization.save_pipeline, self.pipeline)},
            input_paths=(),
        )


class RowCounts(NamedTuple):
    written: int
    rejected: int


def write_outputs(
    recipe: Recipe, data: Any, out: AnyPath, changes: AnyPath | None = None, **options: Any
) -> RowCounts:
    """Do the work of `Recipe.apply_to_file`, and also count the rows in the quarantine."""
    with _open_checked_batch(recipe, data, out, changes, **options) as opened:
        assert opened.path is not None
        row_count = opened.batch.write_rows(opened.path, opened.log_path, opened.is_rejected)
    rejected_count = 0 if opened.is_rejected is None else int(opened.is_rejected.sum())
    return RowCounts(row_count - rejected_count, rejected_count)


class _CheckedBatch(NamedTuple):
    batch: Batch
    is_rejected: pl.Series | None
    path: Path | None  # staged, as is `log_path`
    log_path: Path | None


@contextmanager
def _open_checked_batch(
    recipe: Recipe,
    data: Any,
    out: AnyPath | None,
    changes: AnyPath | None,
    *,
    validate: bool = False,
    fail_on: FailOn = None,
    quarantine: AnyPath | None = None,
    rename: Mapping[str, str] | None = None,
    engine: str = "local",
    scheduler: str | None = None,
    **read_arguments: Any,
) -> Iterator[_CheckedBatch]:
    """Open `data`, run the requested checks, and commit all outputs if the block succeeds."""
    if fail_on and not validate:
        raise PulcroError("--fail-on has no effect without --validate. Add that, or leave it out.")
    failing_kinds = parse_failing_kinds(fail_on)
    pipeline, read_options = _configure_pipeline(recipe.pipeline, rename, read_arguments)
    selected_engine = select_engine(data, engine, scheduler)
    outputs = {"out": out, "changes": changes, "quarantine": quarantine}
    paths = {option: Path(path) for option, path in outputs.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise PulcroError(
            "The rows, the change log and the quarantine cannot share a file. Rename one."
        )
    for option, path in paths.items():
        selected_engine.check_output_path(path, is_log=option == "changes")
    with ExitStack() as stack:
        if paths:
            staging = stage_files(list(paths.values()), _list_input_paths(recipe, data))
            paths = dict(zip(paths, stack.enter_context(staging), strict=True))
        # Next to the output, because the system's temporary directory may be in memory.
        temp_parent = next((path.parent for path in paths.values()), None)
        stack.enter_context(selected_engine)
        batch = selected_engine.open_batch(pipeline, data, read_options, temp_parent)
        scan = batch.scan_rows(paths.get("quarantine")) if validate or quarantine else None
        if scan and validate:
            _require_passed(_build_validation(pipeline, scan.statistics, failing_kinds, (), ()))
        is_rejected = scan.is_rejected if scan else None
        yield _CheckedBatch(batch, is_rejected, paths.get("out"), paths.get("changes"))


def _build_validation(
    pipeline: FittedPipeline,
    statistics: BatchStatistics,
    failing_kinds: frozenset[CheckKind],
    notices: Sequence[str],
    input_paths: Sequence[Path],
) -> Validation:
    profile, columns = pipeline.checked_profile, pipeline.columns
    verdict = check_batch(profile, columns, statistics)
    summary = build_validation_summary(
        profile, columns, statistics, verdict, failing_kinds, notices
    )
    return Validation(summary, build_findings_frame(summary, statistics), input_paths)


def _require_passed(validation: Validation) -> None:
    summary = validation.summary
    if not validation.passed:
        message = f"{describe_verdict(summary)} {summary['findings'][0]['message']}"
        raise ValidationError(message, validation)
    # Applying the recipe reports the other warnings.
    for finding in summary["findings"]:
        if finding["kind"] == CheckKind.DUPLICATE:
            emit_notice(finding["message"])
    if not summary["training_rows"]:
        emit_notice(summary["skipped_checks"][0]["reason"])


def _list_input_paths(recipe: Recipe, data: Any) -> list[Path]:
    paths = extract_paths(data)
    return [*(resolve_input_paths(paths) if paths else ()), *filter(None, [recipe.file])]


def _configure_pipeline(
    pipeline: FittedPipeline, rename: Mapping[str, str] | None, read_arguments: dict[str, Any]
) -> tuple[FittedPipeline, ReadOptions]:
    """Return `pipeline` and its read options, overridden by `rename` and `read_arguments`."""
    pipeline = replace(pipeline, renames=dict(rename)) if rename else pipeline
    if not read_arguments:
        return pipeline, ReadOptions(keep_rows=True)
    arguments = ReadArguments.from_keywords(**read_arguments)
    columns = {
        name: _override_column_format(column, arguments)
        for name, column in pipeline.columns.items()
    }
    read_options = arguments.read_options.model_copy(update={"keep_rows": True})
    return replace(pipeline, columns=columns), read_options


def _override_column_format(column: Column, arguments: ReadArguments) -> Column:
    updates = arguments.model_dump(include={"decimal", "day_first"}, exclude_none=True)
    if arguments.day_first is not None and arguments.day_first != column.day_first:
        # both were inferred for the opposite day and month order
        updates |= {"date_format": None, "swapped_separators": ""}
    return column.model_copy(update=updates)


def load(path: AnyPath) -> Recipe:
    """Load a saved recipe. Nothing in the file is executed as code."""
    return Recipe(serialization.load_pipeline(Path(path)), Path(path).resolve())
