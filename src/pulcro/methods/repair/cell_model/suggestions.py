"""Suggestions from posteriors: each with its kind and one sentence of evidence."""

from collections.abc import Iterable, Mapping

import polars as pl

from pulcro.core.findings import IssueKind, make_records
from pulcro.core.table import Table
from pulcro.methods.repair.cell_model.columns import parse_cells
from pulcro.methods.repair.cell_model.contexts import Key
from pulcro.methods.repair.cell_model.edits import UNRELATED_PATTERN, describe_pattern
from pulcro.methods.repair.cell_model.posterior import Context
from pulcro.methods.repair.cell_model.row_order import ROW_ORDER

MAX_SCORE = 0.99  # no statistical evidence is decisive
MIN_SUGGESTED_SCORE = 0.2  # a less probable value is not offered
SUGGESTIONS_SCHEMA = pl.Schema(
    {
        "position": pl.Int64,
        "column": pl.String,
        "kind": pl.String,
        "score": pl.Float64,
        "value": pl.String,
        "suggestion": pl.String,
        "reason": pl.String,
        "has_suggestion": pl.Boolean,  # otherwise `score` is the probability of an error
    }
)


def make_suggestions(
    frame: pl.DataFrame, rows: Table, name: str, kind: IssueKind | pl.Series, **fields: object
) -> pl.DataFrame:
    """Return the records of `frame` with `SUGGESTIONS_SCHEMA`, and its dates in ISO format."""
    positions = frame["position"].cast(pl.Int64)
    suggestions = parse_cells(frame["suggestion"], rows, name)
    defaults = {
        "position": positions,
        "column": name,
        "kind": kind,
        "score": frame["score"],
        "value": rows.select([name]).take(positions.to_numpy()).get_strings(name),
        "suggestion": suggestions.get_strings(name),
        "reason": frame["reason"],
        "has_suggestion": suggestions[name].is_not_null(),
    }
    return make_records(SUGGESTIONS_SCHEMA, **(defaults | fields))


def explain_posteriors(
    posteriors: Mapping[str, pl.DataFrame], contexts: Mapping[str, Context], rows: Table
) -> Iterable[pl.DataFrame]:
    for name, posterior in posteriors.items():
        if posterior.is_empty():
            continue
        is_offered = pl.col("score") >= MIN_SUGGESTED_SCORE
        kinds = (
            pl.when(~is_offered).then(pl.lit(IssueKind.INVALID.value))
            .when("is_edit", pl.col("value").is_not_null() & (rows[name].dtype == pl.String))
            .then(pl.lit(IssueKind.VARIANT.value))
            .when("is_edit").then(pl.lit(IssueKind.MALFORMED.value))
            .when(pl.col("key_index") >= 0).then(pl.lit(IssueKind.INCONSISTENT.value))
            .otherwise(pl.lit(IssueKind.INVALID.value))
        )  # fmt: skip
        posterior = posterior.with_columns(
            kind=kinds,
            reason=pl.when(is_offered)
            .then(_explain_cells(posterior, contexts[name].keys, rows))
            .otherwise(
                pl.lit("It fits neither the column's other values nor the rest of its row.")
            ),
            suggestion=pl.when(is_offered).then("suggestion"),
            score=pl.when(is_offered).then("score").otherwise("error_probability"),
        )
        yield make_suggestions(posterior, rows, name, posterior["kind"])


def _explain_cells(posterior: pl.DataFrame, keys: list[Key], rows: Table) -> pl.Series:
    subset = rows.take_lazily(posterior["position"].to_numpy())
    key_texts = [
        [f"{name} = " + subset.get_strings(name) for name in key if name in rows.columns]
        for key in keys
    ]
    fields = (
        "value",
        "suggestion",
        "is_edit",
        "suggestion_count",
        "key_index",
        "votes",
        "voters",
        "is_computed",
    )
    reasons = []
    for index, row in enumerate(posterior.select(fields).iter_rows()):
        value, suggestion, is_edit, count, key_index, votes, voters, is_computed = row
        if is_computed:
            evidence = "the row's other numbers predict about that value"
        elif key_index >= 0 and (2 * votes > voters or not is_edit):
            key = " and ".join(str(texts[index]) for texts in key_texts[key_index])
            evidence = f"{votes:,} of the {voters:,} other rows with {key} have that value"
            evidence = f"the other row with {key} has it" if voters == 1 else evidence
            if keys[key_index] == ROW_ORDER:
                evidence = "that continues the pattern of the rows before and after it"
        elif count > 1:
            evidence = f"{count:,} rows have that value"
        else:
            evidence = "that fits the column's other values"
        pattern = describe_pattern(value, suggestion) if is_edit else UNRELATED_PATTERN
        reasons.append(
            f'It looks like "{suggestion}" with {pattern}: {evidence}.'
            if pattern != UNRELATED_PATTERN
            else f'It should probably be "{suggestion}": {evidence}.'
        )
    return pl.Series(reasons, dtype=pl.String)


def merge_suggestions(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the most probable suggestion for each cell, or else a report."""
    return (
        pl.concat([SUGGESTIONS_SCHEMA.to_frame(), *frames])
        .filter(pl.col("value").ne_missing(pl.col("suggestion")) | ~pl.col("has_suggestion"))
        .with_columns(pl.col("score").clip(0, MAX_SCORE).round(2))
        .sort("has_suggestion", "score", descending=True, maintain_order=True)
        .unique(["position", "column"], keep="first", maintain_order=True)
        .sort("column", "position")
    )
