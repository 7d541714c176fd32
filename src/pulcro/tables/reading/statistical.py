"""Reader for SPSS, Stata and SAS files, with their value labels and declared missing codes."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyreadstat

from pulcro.core.table import set_missing, to_strings
from pulcro.errors import PulcroError, format_count, format_names
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.reading import limits
from pulcro.tables.reading.names import make_unique_names
from pulcro.tables.reading.read_context import ReadContext
from pulcro.tables.reading.statistical_dates import convert_dates

MIN_LABELED_FRACTION = 0.95  # of a categorical column's cells; the rest are stray codes
_MAX_REPORTED_COLUMNS = 10

Labels = dict[Any, str]  # by code


@dataclass(frozen=True)
class StatisticalFormat:
    program: str
    signature: bytes
    reader_name: str  # a function of pyreadstat
    keywords: frozenset[str] = frozenset({"encoding", "user_missing"})  # that the function accepts


_FORMATS = (
    StatisticalFormat("SPSS", rb"\$FL[23].{0,100}\0", "read_sav"),
    StatisticalFormat(
        "SPSS", rb".{200,280}0123456789ABC.{170,200}SPSSPORT", "read_por", frozenset()
    ),
    StatisticalFormat("Stata", rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0", "read_dta"),
    StatisticalFormat("SAS", rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    StatisticalFormat("SAS", rb"HEADER RECORD\*{7}LIB", "read_xport", frozenset({"encoding"})),
)


def detect_format(data: memoryview) -> StatisticalFormat | None:
    return next((item for item in _FORMATS if re.match(item.signature, data, re.DOTALL)), None)


def read_statistical_file(
    data: bytes, file_format: StatisticalFormat, context: ReadContext, catalog_path: Path | None
) -> RawTable:
    values_by_name, metadata = _read_values(data, file_format, context.options.encoding)
    labels_by_name = metadata.variable_value_labels
    if file_format.program == "SAS":
        labels_by_name = _read_catalog_labels(catalog_path, metadata, context)
    columns, label_choices, missing_reports = [], {}, []
    names = make_unique_names(list(values_by_name))
    for name, variable in zip(names, list(values_by_name), strict=True):
        labels = {
            code: label.strip()
            for code, label in labels_by_name.get(variable, {}).items()
            if label.strip()
        }
        values, missing_counts = _remove_missing_codes(
            values_by_name.pop(variable), variable, metadata
        )
        if missing_counts:
            missing_reports.append(_describe_missing_codes(name, missing_counts, labels))
        if labels := _select_valid_labels(labels, values, variable, metadata):
            # New rows follow the training file, whichever codes they happen to have.
            choice = context.template.value_labels.get(name)
            label_choices[name] = _is_categorical(values, labels) if choice is None else choice
        if label_choices.get(name):
            columns.append(_apply_labels(values, labels))
        else:
            columns.append(_restore_type(values, variable, metadata, file_format.program))
    _emit_notices(label_choices, missing_reports)
    return RawTable(
        limits.validate_cells(dict(zip(names, columns, strict=True))),
        ReadOptions(value_labels=label_choices),
        {context.file: len(columns[0])},
        categorical_names=frozenset(name for name in names if label_choices.get(name)),
    )


def _read_values(
    data: bytes, file_format: StatisticalFormat, encoding: str | None
) -> tuple[dict[str, list[Any]], Any]:
    """Return the stored values of each variable, and pyreadstat's metadata."""
    if not find_spec("pyreadstat"):
        raise PulcroError(
            f"{file_format.program} files need more packages. In the pulcro directory, run: "
            'pip install ".[stats]"'
        )
    read = getattr(pyreadstat, file_format.reader_name)
    options = {"encoding": encoding, "user_missing": True}
    options = {key: options[key] for key in file_format.keywords}
    options |= {"output_format": "dict", "disable_datetime_conversion": True}
    with _translate_errors(f"It is a damaged {file_format.program} file"):
        _, metadata = read(io.BytesIO(data), metadataonly=True, **options)
        limits.check_shape(metadata.number_rows or 0, metadata.number_columns, len(data))
        values_by_name, metadata = read(io.BytesIO(data), **options)
    if not values_by_name:
        raise PulcroError("It has no columns. Export it again.")
    return values_by_name, metadata


def _read_catalog_labels(
    path: Path | None, metadata: Any, context: ReadContext
) -> dict[str, Labels]:
    """Return the value labels of each variable. SAS stores them in a separate catalog file."""
    if not path:
        if labeled_names := [name for name, flag in context.template.value_labels.items() if flag]:
            raise PulcroError(
                f"The value labels of {format_names(labeled_names)} are in a SAS catalog. Pass "
                "the .sas7bcat file together with it."
            )
        return {}
    with _translate_errors(f'Its catalog "{path.name}" is damaged'):
        _, catalog = pyreadstat.read_sas7bcat(
            io.BytesIO(path.read_bytes()), encoding=context.options.encoding, output_format="dict"
        )
    labels_by_format = {name.upper(): labels for name, labels in catalog.value_labels.items()}
    return {
        # A format's name cannot end in a digit, so those are its width.
        variable: labels_by_format.get((format_name or "").upper().rstrip("0123456789."), {})
        for variable, format_name in metadata.original_variable_types.items()
    }


@contextmanager
def _translate_errors(cause: str) -> Iterator[None]:
    try:
        yield
    except PulcroError:
        raise
    except Exception as error:  # pyreadstat's callbacks raise many built-in types
        is_encoding_error = isinstance(error, UnicodeError) or re.search(
            "encoding|character set", str(error)
        )
        raise PulcroError(
            "Its text is not in the expected encoding. Name the encoding with --encoding, as in "
            "windows-1252."
            if is_encoding_error
            else f"{cause} ({str(error).rstrip('.')}). Download or export it again."
        ) from error


def _remove_missing_codes(
    cells: list[Any], variable: str, metadata: Any
) -> tuple[pl.Series, Counter[Any]]:
    """Return `cells` with nulls for the declared missing codes, and the count of each code."""
    counts: Counter[Any] = Counter()
    is_text = metadata.readstat_variable_types[variable] == "string"
    if variable in metadata.missing_user_values:  # .a to .z, which are read as letters
        counts.update(cell for cell in cells if isinstance(cell, str))
        cells = [None if isinstance(cell, str) else cell for cell in cells]
    values = pl.Series("", cells, pl.String if is_text else pl.Float64)
    values = values.replace("", None) if is_text else values.fill_nan(None)
    for bounds in metadata.missing_ranges.get(variable, ()):
        is_declared = (values >= bounds["lo"]) & (values <= bounds["hi"])
        counts.update(dict(values.filter(is_declared).value_counts().iter_rows()))
        values = set_missing(values, is_declared)
    return values, counts


def _select_valid_labels(labels: Labels, values: pl.Series, variable: str, metadata: Any) -> Labels:
    """Return `labels` without those of missing codes."""
    ranges = metadata.missing_ranges.get(variable, ())
    return {
        code: label
        for code, label in labels.items()
        if isinstance(code, str) == (values.dtype == pl.String)
        and not any(bounds["lo"] <= code <= bounds["hi"] for bounds in ranges)
    }


def _is_categorical(values: pl.Series, labels: Labels) -> bool:
    """Whether `labels` name the categories of `values`, rather than a few points of a scale."""
    codes = [code for code, label in labels.items() if label != _format_code(code)]
    is_labeled = values.drop_nulls().is_in(pl.Series(codes, dtype=values.dtype).implode())
    unlabeled_count = values.drop_nulls().filter(~is_labeled).n_unique()
    return len(codes) > max(
        unlabeled_count, len(labels) / 2
    ) and is_labeled.sum() >= MIN_LABELED_FRACTION * len(is_labeled)


def _apply_labels(values: pl.Series, labels: Labels) -> pl.Series:
    """Replace codes by their labels. Codes that share a label stay distinct."""
    label_counts = Counter(labels.values())
    texts = [
        label if label_counts[label] == 1 else f"{label} ({_format_code(code)})"
        for code, label in labels.items()
    ]
    codes = pl.Series(list(labels), dtype=values.dtype)
    return values.replace_strict(codes, texts, default=None).fill_null(to_strings(values))


def _restore_type(values: pl.Series, variable: str, metadata: Any, program: str) -> pl.Series:
    """Convert stored floats to the dates, integers or 32-bit floats that they represent."""
    if values.dtype == pl.String:
        return values
    dates = convert_dates(values, program, metadata.original_variable_types[variable] or "")
    if dates is not None:
        return dates
    if ((values % 1 == 0) & (values.abs() <= 2**53)).all():
        return values.cast(pl.Int64)
    is_float32 = metadata.readstat_variable_types[variable] == "float"
    return values.cast(pl.Float32) if is_float32 else values


def _format_code(code: Any) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")


def _describe_missing_codes(name: str, counts: Counter[Any], labels: Labels) -> str:
    codes = [
        _format_code(code) + (f" = {labels[code]}" if code in labels else "")
        for code in sorted(counts)
    ]
    return f'{format_count(counts.total(), "cell")} of "{name}" ({format_names(codes, 3)})'


def _emit_notices(label_choices: dict[str, bool], missing_reports: list[str]) -> None:
    if names := [name for name, is_labeled in label_choices.items() if is_labeled]:
        emit_notice(f"The codes in {format_names(names)} were replaced by their value labels.")
    if names := [name for name, is_labeled in label_choices.items() if not is_labeled]:
        emit_notice(
            f"The codes in {format_names(names)} were kept, because only some have value labels."
        )
    if missing_reports:
        if (omitted_count := len(missing_reports) - _MAX_REPORTED_COLUMNS) > 0:
            missing_reports[-omitted_count:] = [f"more in {format_count(omitted_count, 'column')}"]
        emit_notice(
            f"Declared missing codes were read as missing values: {'; '.join(missing_reports)}."
        )
