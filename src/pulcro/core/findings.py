"""The common schema for all findings about a table."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import polars as pl


class IssueKind(StrEnum):
    """The kinds of finding, most serious first."""

    SUSPECTED_LEAK = "suspected_leak"
    LEAK = "leak"
    TARGET_SHIFT = "target_shift"
    MALFORMED = "malformed"
    DISGUISED = "disguised"
    INVALID = "invalid"
    INCONSISTENT = "inconsistent"
    IDENTIFIER = "identifier"
    MISSING = "missing"
    IMBALANCE = "imbalance"
    CONSTANT = "constant"
    REDUNDANT = "redundant"
    DIMENSIONALITY = "dimensionality"
    VARIANT = "variant"
    CONTRADICTION = "contradiction"
    LABEL = "label"
    OUTLIER = "outlier"
    DUPLICATE = "duplicate"


class FindingStatus(StrEnum):
    """What a finding does to the cleaned table."""

    APPLIED = "applied"  # lossless, declared or decisive: the cell changed
    SUGGESTED = "suggested"  # probable: `score` is the probability of `suggestion`
    REPORTED = "reported"  # suspicious or unparsed, with no value to offer


FINDINGS_SCHEMA = pl.Schema(
    {
        "row": pl.Int64,
        "column": pl.String,
        "kind": pl.String,
        "score": pl.Float64,
        "value": pl.String,
        "suggestion": pl.String,
        "reason": pl.String,
        "status": pl.String,
    }
)
CELL_KEY = ["row", "column"]  # the fields that identify a cell, in findings and in the change log


def make_records(schema: pl.Schema, **fields: Any) -> pl.DataFrame:
    """Build a frame with `schema`. Each field is a scalar, or has one value per record."""
    arrays = {
        name: pl.Series(name, value).cast(schema[name])
        for name, value in fields.items()
        if hasattr(value, "dtype") and hasattr(value, "__len__") and not isinstance(value, str)
    }
    expressions = [
        pl.col(name) if name in arrays else pl.lit(fields.get(name), dtype).alias(name)
        for name, dtype in schema.items()
    ]
    return pl.DataFrame(arrays).select(expressions) if arrays else pl.select(expressions)


def make_findings(kind: IssueKind, **fields: Any) -> pl.DataFrame:
    """Build findings of one `kind`, with `fields` from `FINDINGS_SCHEMA`.

    The default `status` depends on whether a record has a `suggestion`.
    """
    default_status = (
        pl.when(pl.col("suggestion").is_null())
        .then(pl.lit(FindingStatus.REPORTED.value))
        .otherwise(pl.lit(FindingStatus.SUGGESTED.value))
    )
    records = make_records(FINDINGS_SCHEMA, kind=kind.value, **fields)
    return records.with_columns(pl.col("status").fill_null(default_status))


def rank_findings(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames` and sort the findings, most serious first."""
    return pl.concat([FINDINGS_SCHEMA.to_frame(), *frames]).sort(
        pl.col("kind").cast(pl.Enum([kind.value for kind in IssueKind])),
        "score",
        descending=[False, True],
        nulls_last=True,
        maintain_order=True,
    )
