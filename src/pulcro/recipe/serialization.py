"""The recipe file format: a ZIP archive with one validated JSON document. It uses no pickle."""

import dataclasses
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from pulcro.core.columns import NUMBERS, Column, ColumnKind, Task
from pulcro.core.documents import DocumentLimitError, FailFastMixin, parse_json, validate_fail_fast
from pulcro.core.steps import ColumnStep
from pulcro.core.stored_names import stored_as
from pulcro.errors import PulcroError
from pulcro.methods import find_method
from pulcro.recipe.fitted_pipeline import MAX_STEPS, FittedPipeline
from pulcro.recipe.fitting import FittedStep
from pulcro.recipe.transform import transform_with_log
from pulcro.recipe.value_replacement import ValueReplacement
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frame_schema import FrameSchema
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.reading.limits import MAX_COLUMNS
from pulcro.validation.profile import TrainingProfile
from pulcro.validation.row_checks import check_rows

FORMAT = 3  # earlier formats only lack fields whose defaults reproduce them
MAX_RECIPE_BYTES = 1 << 30  # after decompression
MAX_COMPRESSION_RATIO = 300  # `save_pipeline` uses zlib's level 1, which stays below 230
_MEMBER_NAME = "recipe.json"
# A corrupt byte can set the encryption flag, or a negative file offset.
_DECOMPRESSION_ERRORS = (EOFError, RuntimeError, OSError, zipfile.BadZipFile, zlib.error)


class _VersionHeader(FailFastMixin, BaseModel):
    format: int


class _StoredStep(FailFastMixin, BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    method: str
    parameters: dict[str, Any]
    state: Any
    locked_values: dict[str, list[str]] = Field(default={}, exclude_if=lambda values: not values)


class _RecipeDocument(_VersionHeader):
    model_config = ConfigDict(
        extra="forbid", ser_json_inf_nan="constants", validate_by_name=True, defer_build=True
    )

    read_options: Annotated[ReadOptions, stored_as("layout")]
    task: Task | None
    columns: Annotated[dict[str, Column], Field(max_length=2 * MAX_COLUMNS)]  # joins add columns
    required_columns: Annotated[tuple[str, ...], stored_as("needed")]
    categories: Annotated[dict[str, list[str]], stored_as("levels")]
    output_categories: dict[str, list[str]] = {}
    profile: TrainingProfile | None = None
    frame_schema: FrameSchema | None = None
    steps: Annotated[list[_StoredStep], Field(max_length=MAX_STEPS)]


@cache
def _get_state_adapter(method: type[ColumnStep[Any]]) -> TypeAdapter[Any]:
    return TypeAdapter(_get_state_type(method))


@cache
def _get_state_type(method: type[ColumnStep[Any]]) -> Any:
    return get_type_hints(method.fit, include_extras=True)["return"]


def save_pipeline(pipeline: FittedPipeline, path: Path) -> None:
    steps = [
        _StoredStep(
            method=fitted_step.step.key,
            parameters=fitted_step.step.model_dump(mode="json"),
            state=_get_state_adapter(type(fitted_step.step)).dump_python(
                fitted_step.state, mode="json", by_alias=True
            ),
            locked_values=dict(fitted_step.locked_values),
        )
        for fitted_step in pipeline.steps
    ]
    fields = {field.name: getattr(pipeline, field.name) for field in dataclasses.fields(pipeline)}
    del fields["renames"]
    document = _RecipeDocument(format=FORMAT, **{**fields, "steps": steps})
    with zipfile.ZipFile(path, "w") as archive:
        # A new ZipInfo has a fixed timestamp, so equal recipes produce identical files.
        member = zipfile.ZipInfo(_MEMBER_NAME)
        member.external_attr = 0o644 << 16
        archive.writestr(member, document.model_dump_json(by_alias=True), zipfile.ZIP_DEFLATED, 1)


def load_pipeline(path: Path) -> FittedPipeline:
    if not path.is_file():
        raise PulcroError(
            f'There is no recipe file "{path}". "pulcro clean" writes one as recipe.pulcro.'
        )
    try:
        return _parse_pipeline(parse_json(_read_member(path)), path)
    except _UnsupportedVersionError, PermissionError:
        raise
    except DocumentLimitError as error:
        raise PulcroError(f'The recipe "{path}" is too large to load. {error}') from None
    except MemoryError:
        raise PulcroError(f'The recipe "{path}" does not fit in memory.') from None
    except (ValueError, KeyError, *_DECOMPRESSION_ERRORS) as error:
        # Formatting a ValidationError would list every invalid key.
        cause = "a field is invalid" if isinstance(error, ValidationError) else str(error)
        raise PulcroError(
            f'"{path}" is damaged, or is not a pulcro recipe ({cause.partition("\n")[0]}). '
            'Copy it again, or make a new one with "pulcro clean".'
        ) from error


def _read_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        info = archive.getinfo(_MEMBER_NAME)
        # zipfile does not bound the output of the other decompressors.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("its compression method is not deflate")
        if info.file_size > MAX_RECIPE_BYTES:
            raise DocumentLimitError("It unpacks to over 1 GiB.")
        if info.file_size > MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise DocumentLimitError(f"It unpacks to over {MAX_COMPRESSION_RATIO} times its size.")
        with archive.open(info) as member:
            return member.read(info.file_size).decode()


class _UnsupportedVersionError(PulcroError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f'"{path}" comes from a newer pulcro: {cause}. Upgrade pulcro to use it.')


def _parse_pipeline(data: Any, path: Path) -> FittedPipeline:
    if (version := _VersionHeader.model_validate(data).format) > FORMAT:
        raise _UnsupportedVersionError(
            path, f"its format is {version}, and this release reads up to {FORMAT}"
        )
    document = validate_fail_fast(_RecipeDocument, data)
    steps = []
    for stored_step in document.steps:
        is_replacement = stored_step.method == ValueReplacement.key
        method = ValueReplacement if is_replacement else find_method(stored_step.method)
        if method is None or not issubclass(method, ColumnStep):
            raise _UnsupportedVersionError(
                path, f'it has a step "{stored_step.method}", which this release lacks'
            )
        state = validate_fail_fast(_get_state_type(method), stored_step.state)
        step = validate_fail_fast(method, stored_step.parameters)
        steps.append(FittedStep(step, state, locked_values=stored_step.locked_values))
    fields = {name: value for name, value in document if name != "format"}
    pipeline = FittedPipeline(**{**fields, "steps": tuple(steps)})
    _validate_pipeline(pipeline)
    return pipeline


def _validate_pipeline(pipeline: FittedPipeline) -> None:
    """Transform one all-null row, so that an inconsistent recipe fails when it is loaded."""
    profile = pipeline.checked_profile
    for name, column in profile.columns.items():
        kind = pipeline.columns[name].kind
        if (column.numbers or column.limits) and kind not in (ColumnKind.NUMBER, ColumnKind.DATE):
            raise ValueError("its profile does not fit its columns")
    null_row = RawTable({name: pl.Series("", [None], pl.String) for name in pipeline.columns})
    try:
        with collect_notices():
            parsed = pipeline.parse_table(null_row)
            rows, _ = transform_with_log(pipeline, parsed)
            list(check_rows(profile, parsed))
    except Exception as error:
        raise ValueError("its steps do not fit its columns") from error
    dtypes = (rows[name].dtype for name in rows.get_feature_names(NUMBERS))
    if not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes):
        raise ValueError("it puts text in a number column")
