"""Conflicting sources: several report on each entity, and a weighted vote finds the truth.

A source's weight follows from its reliability, which EM estimates together with the truths.
Sources that copy each other share one vote (Dong, Berti-Equille and Srivastava, 2009).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories
from pulcro.methods.repair.cell_model.columns import format_cells
from pulcro.methods.repair.cell_model.contexts import Agreement

MAX_SOURCES, MAX_SCORE, ITERATIONS = 100, 0.9, 15
_SOURCE_NAME = re.compile(r"(?i)(^|[\W_]|data)(src|source|provider|feed)s?([\W_]?(name|id))?$")
_FALSE_VALUE_COUNT = 3  # the wrong values among which a wrong source chooses
_COPY_EXPONENT = 32  # only sources that agree on nearly every disputed cell count as copies
_CORRECTION_WEIGHT = 5  # of a corrected cell in a reliability, against an estimated one


@dataclass(frozen=True)
class Truth:
    value: str
    probability: float
    votes: int  # the sources that report `value`
    voters: int


@dataclass(frozen=True)
class SourceModel:
    source: str  # the column that names a row's source
    entity: str  # the column that names what the row reports on
    is_declared: bool
    truths: dict[str, dict[str, Truth]]  # by column and entity

    def drop_rare_values(self) -> Self:
        truths = {
            name: {key: truth for key, truth in items.items() if truth.votes >= MIN_SHARED_ROWS}
            for name, items in self.truths.items()
        }
        return replace(self, truths=truths)

    def find_conflicts(self, rows: Table, name: str) -> pl.DataFrame:
        """Return the cells of column `name` that differ from their entity's truth."""
        truths = pl.DataFrame(
            [(entity, *vars(truth).values()) for entity, truth in self.truths[name].items()],
            {"entity": str, "suggestion": str, "score": float, "votes": int, "voters": int},
            orient="row",
        )
        cells = {"entity": rows.get_strings(self.entity), "value": format_cells(rows, name)}
        authority = "the most trusted" if self.is_declared else "weighted by reliability"
        return (
            pl.DataFrame(cells)
            .with_row_index("position")
            .join(truths, on="entity", maintain_order="left")
            .filter(pl.col("value") != pl.col("suggestion"))
            .with_columns(
                reason=pl.format(
                    'The sources disagree on {} = {}, and {} of {}, {}, give "{}".',
                    pl.lit(self.entity),
                    *("entity", "votes", "voters", pl.lit(authority), "suggestion"),
                )
            )
        )


def fit_sources(
    train: Table, agreements: dict[str, list[Agreement]], corrections: pl.DataFrame
) -> SourceModel | None:
    """Find the truths, if a column is declared or named as the source of each row.

    `corrections` has the `position`, `column` and correct `value` of the cells that are known.
    """
    declared = {name: item.trust for name, item in train.knowledge.columns.items() if item.trust}
    for source in [*declared, *filter(_SOURCE_NAME.search, train.columns)]:
        if source not in train.columns or source == train.target:
            continue
        source_names = train.get_strings(source).drop_nulls().unique().sort()
        if not 2 <= len(source_names) <= MAX_SOURCES:
            continue
        sources = encode_categories(train.get_strings(source), source_names)
        entity, names = _find_entity(train, source, sources, agreements, source in declared)
        if entity is not None:
            order = declared.get(source, ())
            ranks = [order.index(name) if name in order else len(order) for name in source_names]
            claims = _list_claims(train, entity, names, sources, corrections)
            truths = _vote_on_truths(claims, np.array(ranks), len(order))
            return SourceModel(source, entity, bool(order), truths)
    return None


def _find_entity(
    train: Table,
    source: str,
    sources: IntArray,
    agreements: dict[str, list[Agreement]],
    is_declared: bool,
) -> tuple[str | None, list[str]]:
    """Return the column whose values each source reports once, and the columns that it predicts."""
    predicted: dict[str, list[str]] = {}
    for name, items in agreements.items():
        for item in items:
            is_predicted = item.kappa >= (0 if is_declared else 0.25)
            if len(item.key) == 1 and is_predicted and source not in (name, *item.key):
                predicted.setdefault(item.key[0], []).append(name)
    for entity in sorted(predicted, key=lambda name: (train[name].null_count(), name)):
        entities = encode_categories(train[entity])
        pairs = (entities * MAX_SOURCES + sources)[(entities >= 0) & (sources >= 0)]
        if len(np.unique(pairs)) >= 0.97 * len(pairs) >= 1.2 * (entities.max() + 1):
            return entity, predicted[entity]
    return None, []


def _list_claims(
    train: Table, entity: str, names: Sequence[str], sources: IntArray, corrections: pl.DataFrame
) -> pl.DataFrame:
    """Return what each source says on each cell of each entity, and the truth if it is known."""
    rows = pl.DataFrame({"entity": train.get_strings(entity), "source": sources})
    claims = pl.concat(
        rows.with_columns(column=pl.lit(name), value=format_cells(train, name)) for name in names
    )
    known = corrections.select(
        "column", truth="value", entity=rows["entity"].gather(corrections["position"])
    )
    return (
        claims.drop_nulls()
        .filter(pl.col("source") >= 0)
        # If every source has several values, two entities share a key, and no source is wrong.
        .with_columns(value_count=pl.col("value").n_unique().over("column", "entity", "source"))
        .filter(pl.col("value_count").min().over("column", "entity") == 1)
        .join(
            known.drop_nulls().unique(["column", "entity"], keep="last"),
            on=["column", "entity"],
            how="left",
        )
        .with_columns(
            cell=pl.struct("column", "entity").rank("dense") - 1,
            option=pl.struct("column", "entity", "value").rank("dense") - 1,
        )
        .sort("option", "source")
    )


def _vote_on_truths(
    claims: pl.DataFrame, ranks: IntArray, ranked_count: int
) -> dict[str, dict[str, Truth]]:
    """Return the best-supported value of each cell. A lower rank in `ranks` overrules the vote."""
    options = claims.unique("option", keep="first", maintain_order=True)
    cells = options["cell"].cast(pl.Int64).to_numpy()
    support = np.zeros((len(options), len(ranks)), np.float32)  # which sources give each option
    support[claims["option"].to_numpy(), claims["source"].to_numpy()] = 1
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    presence = np.add.reduceat(support, starts)
    votes, voters = support.sum(axis=1), presence.sum(axis=1)
    is_disputed = np.maximum.reduceat(votes, starts) < 0.8 * voters
    disputed_support, disputed_presence = support[is_disputed[cells]], presence[is_disputed]
    similarities = (disputed_support.T @ disputed_support + 0.5) / (
        disputed_presence.T @ disputed_presence + 1
    )
    np.fill_diagonal(similarities, 1)
    shares = support / np.maximum(support @ similarities**_COPY_EXPONENT, 1)

    is_known = options["truth"].is_not_null().to_numpy()
    is_true = (options["value"] == options["truth"]).fill_null(False).to_numpy()
    best_ranks = np.where(support > 0, ranks, ranked_count).min(axis=1)
    is_overruled = best_ranks > np.minimum.reduceat(best_ranks, starts)[cells]
    weights = np.where(is_known, _CORRECTION_WEIGHT, 1.0)

    def estimate_reliabilities(probabilities: FloatArray, weights: FloatArray) -> FloatArray:
        return np.asarray(((weights * probabilities) @ support + 1.4) / (weights @ support + 2))

    reliabilities = estimate_reliabilities(is_true * 1.0, is_known * 1.0)
    probabilities = np.zeros(len(options))
    for _ in range(ITERATIONS):
        log_odds = np.log(_FALSE_VALUE_COUNT * reliabilities / (1 - reliabilities)).clip(0.05)
        scores = np.where(is_overruled, -np.inf, shares @ log_odds)
        odds = np.exp(scores - np.maximum.reduceat(scores, starts)[cells])
        probabilities = np.where(is_known, is_true, odds / np.bincount(cells, odds)[cells])
        reliabilities = estimate_reliabilities(probabilities, weights)
    # Sources are never as independent as the vote assumes.
    is_certain = is_known | (best_ranks < ranked_count)
    winners = (
        options.with_columns(
            probability=probabilities * np.where(is_certain, 0.99, MAX_SCORE),
            votes=votes.astype(int),
            voters=voters.astype(int)[cells],
        )
        .sort("cell", "probability", "option", descending=[False, True, False])
        .unique("cell", keep="first", maintain_order=True)
        .filter(pl.col("probability") > 0)
    )
    truths: dict[str, dict[str, Truth]] = {name: {} for name in claims["column"].unique().sort()}
    fields = "column", "entity", "value", "probability", "votes", "voters"
    for name, entity, *truth in winners.select(fields).rows():
        truths[name][entity] = Truth(*truth)
    return truths
