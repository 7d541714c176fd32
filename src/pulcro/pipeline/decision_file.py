"""The reader for `--decisions`: a table with columns `row`, `column`, `decision` and `value`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import polars as pl
from pydantic import ValidationError

from pulcro.core.documents import describe_cause
from pulcro.core.table import to_strings
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.pipeline.dataset import read_dataset
from pulcro.recipe.decision_records import Override
from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.writing import unescaped

_FIELDS = ("row", "column", "decision", "value", "source", "match", "accepted_value")
_REQUIRED_FIELDS = _FIELDS[:3]


@dataclass(frozen=True)
class FileDecision:
    """A decision whose `row` is relative to the input file `source`, if it names one."""

    override: Override
    source: str | None

    def to_override(self, file_row_counts: Mapping[str, int]) -> Override:
        """Return the decision with `row` offset by the row counts of the preceding files."""
        row = self.override.row
        if row is None or len(file_row_counts) < 2:
            return self.override
        if self.source is None or self.source not in file_row_counts:
            raise PulcroError(
                f'The decision on row {row} needs the name of its file in a column "source". '
                f"{suggest_name(self.source or '', file_row_counts)}"
            )
        if row >= file_row_counts[self.source]:
            raise PulcroError(f'A decision names row {row}, past the end of "{self.source}".')
        preceding_names = takewhile(lambda name: name != self.source, file_row_counts)
        offset = sum(file_row_counts[name] for name in preceding_names)
        return self.override.model_copy(update={"row": offset + row})


def read_decisions(data: Any) -> list[FileDecision]:
    """Read the decisions in a file or frame, skipping records whose `decision` is blank."""
    with collect_notices():  # discard notices, which would seem to describe the input table
        cells = read_dataset(data, ReadOptions(), _REQUIRED_FIELDS).raw_table.cells
    columns = {name.strip().casefold(): values for name, values in cells.items()}
    if missing_names := [name for name in _REQUIRED_FIELDS if name not in columns]:
        raise PulcroError(
            f"The decisions have no column {format_names(missing_names)}. They need row, column "
            'and decision, and value for "set".'
        )
    frame = pl.DataFrame(
        {name: _read_strings(columns[name]) for name in _FIELDS if name in columns}
    )
    frame = frame.with_columns(pl.col("decision").str.strip_chars().str.to_lowercase())
    numbered_frame = frame.with_row_index("number", offset=1).filter(pl.col("decision") != "")
    return [_parse_record(record) for record in numbered_frame.iter_rows(named=True)]


def _read_strings(values: pl.Series) -> pl.Series:
    strings = unescaped(to_strings(values.fill_nan(None) if values.dtype.is_float() else values))
    return strings.replace("", None)


def _parse_record(record: dict[str, Any]) -> FileDecision:
    row_number, source = record.pop("number"), record.pop("source", None)
    accepted_value = record.pop("accepted_value", None)
    if record["decision"] != "set":
        # in findings.csv, the column "value" holds the cell's original text
        record["value"] = accepted_value if record["decision"] == "accept" else None
    elif "value" not in record:
        raise PulcroError(
            f'Row {row_number} of the decisions says "set", but has no column "value".'
        )
    try:
        return FileDecision(Override(**record), source)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = (
            f' has a bad {first_error["loc"][0]} ("{first_error["input"]}")'
            if first_error["loc"]
            else ""
        )
        cause = describe_cause(first_error)
        raise PulcroError(f"Row {row_number} of the decisions{field}: {cause}.") from None
