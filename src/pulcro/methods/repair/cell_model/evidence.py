"""The evidence that the ranker weighs beside a cell's posterior."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from pulcro.core.table import Table
from pulcro.methods.repair.cell_model.channel import Channel
from pulcro.methods.repair.cell_model.columns import CodedColumn
from pulcro.methods.repair.cell_model.contexts import Key
from pulcro.methods.repair.cell_model.edits import find_difference
from pulcro.methods.repair.cell_model.lexicon import measure_listed_share
from pulcro.methods.repair.cell_model.posterior import MIN_ERROR_PROBABILITY, Context
from pulcro.methods.repair.cell_model.ranker import ColumnEvidence
from pulcro.methods.repair.cell_model.regression import NumberModel
from pulcro.methods.repair.cell_model.value_fitting import MAX_KEY_COLUMNS, MIN_DIRTINESS

_IS_LIKELY = pl.col("error_probability") >= MIN_ERROR_PROBABILITY
# The probability of an error that only the keys indicate.
_CONFLICT = pl.col("error_probability") * ~(pl.col("is_edit") | pl.col("is_noise"))
_ROW_TERMS = pl.col("error_probability"), _CONFLICT.alias("conflict")
_MAX_LISTED_TEXTS = 200


def complete_candidates(
    posteriors: Mapping[str, pl.DataFrame],
    rows: Table,
    contexts: Mapping[str, Context],
    number_models: Mapping[str, NumberModel],
) -> dict[str, pl.DataFrame]:
    """Return `posteriors` with the evidence from other columns, and with computed numbers."""
    candidates, row_totals = {}, np.zeros((len(rows), 2))
    row_terms = {name: frame.select(_ROW_TERMS).to_numpy() for name, frame in posteriors.items()}
    for name, frame in posteriors.items():
        row_totals[frame["position"].to_numpy()] += row_terms[name]
    for name, posterior in posteriors.items():
        if len(frame := posterior):
            errors, conflicts = (row_totals[frame["position"].to_numpy()] - row_terms[name]).T
            frame = frame.with_columns(row_error_count=errors, row_conflict_count=conflicts)
            frame = _add_blame_shares(frame, contexts[name].keys, posteriors)
            is_null = rows[name].gather(frame["position"]).is_null()
            frame = frame.with_columns(is_unparsed=is_null & frame["value"].is_not_null())
            frame = number_models[name].add_evidence(frame) if name in number_models else frame
        candidates[name] = frame
    return candidates


def _add_blame_shares(
    posterior: pl.DataFrame, keys: list[Key], posteriors: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    """Set `blame_share`: the probability that the cell is the wrong one, and not its key."""
    if posterior.is_empty() or not keys:
        return posterior
    # One witness that is not itself suspect is enough.
    rival_odds = np.full(len(posterior), np.inf)
    for index, key in enumerate(keys):
        odds = np.zeros(len(posterior))
        for name in filter(posteriors.__contains__, key):
            rivals = posteriors[name].filter(~pl.col("is_edit"), ~pl.col("is_noise"), _IS_LIKELY)
            odds += (
                posterior["position"]
                .replace_strict(
                    rivals["position"], rivals["odds"], default=0.0, return_dtype=pl.Float64
                )
                .to_numpy()
            )
        is_witness = (posterior["witnesses"].to_numpy() >> index) & 1
        rival_odds = np.where(is_witness, np.minimum(rival_odds, odds), rival_odds)
    share = (1 + pl.col("odds")) / (1 + pl.col("odds") + np.nan_to_num(rival_odds, posinf=0))
    factor = pl.when(pl.col("is_edit") | pl.col("is_noise")).then(1).otherwise(share)
    return posterior.with_columns(blame_share=factor.cast(pl.Float64))


def mark_clusters(
    candidates: pl.DataFrame, name: str, columns: Mapping[str, CodedColumn]
) -> pl.DataFrame:
    """Set `is_clustered` for the similar suspects that fill one value of another column."""
    posterior = candidates.filter(_IS_LIKELY, ~pl.col("is_computed"))
    if len(posterior) < 3:
        return candidates
    column, others = columns[name], [item for other, item in columns.items() if other != name]
    positions = posterior["position"].to_numpy()
    # Suspects are similar if they share an edit, like ak-1 and ak-2 for al-1 and al-2, or lack one.
    differences = [
        "\0".join(find_difference(value, suggestion)[1:]) if is_edit else ""
        for value, suggestion, is_edit in posterior["value", "suggestion", "is_edit"].rows()
    ]
    classes = (
        posterior.with_row_index()
        .with_columns(difference=pl.Series(differences))
        .filter(~pl.col("is_noise"))
        .filter(~pl.col("difference").str.contains("(?s)^.{2,}\0$"))  # an affix is no new value
        .group_by("difference")
        .agg("index")
        .filter(pl.col("index").list.len() >= 3)
        .sort(pl.col("index").list.len(), "difference", descending=True)
    )
    is_explained = np.zeros(len(positions), bool)
    largest_classes = [members.to_numpy() for members in classes["index"].head(10)]
    for other in others[:MAX_KEY_COLUMNS] if largest_classes else ():
        groups = other.resolved_codes + 1
        sizes = np.bincount(groups[column.codes >= 0])
        for members in largest_classes:
            member_groups = groups[positions[members]]
            counts = np.bincount(member_groups, minlength=len(sizes))
            fractions, rate = counts / np.maximum(sizes, 1), len(members) / sizes.sum()
            surprises = counts * np.log(np.maximum(fractions, rate) / rate)
            is_dense = (fractions >= max(0.5, 3 * rate)) & (surprises > np.log(1e4 * len(sizes)))
            is_explained[members] |= is_dense[member_groups] & (member_groups > 0)
    is_clustered = np.isin(candidates["position"], positions[is_explained])
    return candidates.with_columns(is_clustered=is_clustered)


def summarize_columns(
    candidates: Mapping[str, pl.DataFrame],
    train: Table,
    columns: Mapping[str, CodedColumn],
    contexts: Mapping[str, Context],
    number_models: Mapping[str, NumberModel],
    channel: Channel,
    dirtiness: float,
) -> dict[str, ColumnEvidence]:
    """Return the evidence that all cells of a column share, for each column of `candidates`."""
    outlier_shares = {name: float(np.mean(item.is_outlier)) for name, item in number_models.items()}
    error_rates = {name: sum(item.rates) for name, item in channel.columns.items()}
    conflict_shares = {
        name: frame.select(_CONFLICT.sum()).item() / columns[name].total_weight
        for name, frame in candidates.items()
    }
    strict_shares = [conflict_shares[name] for name in candidates if contexts[name].kappa > 0.7]
    evidence = {}
    for name, frame in candidates.items():
        column, context = columns[name], contexts[name]
        is_text, distinct_count = (
            train[name].dtype == pl.String,
            np.count_nonzero(column.graph.counts),
        )
        texts = column.graph.texts[: distinct_count : 1 + distinct_count // _MAX_LISTED_TEXTS]
        uses_lexicon = is_text and dirtiness >= MIN_DIRTINESS
        exceptions = frame.filter(pl.col("votes") > 1, ~pl.col("is_edit"))
        evidence[name] = ColumnEvidence(
            dirtiness=dirtiness,
            table_error_rate=sum(error_rates.values()) / len(error_rates),
            error_rate=error_rates[name],
            cell_count=column.total_weight,
            distinct_share=distinct_count / column.total_weight,
            singleton_share=channel.columns[name].singleton_count / column.total_weight,
            is_number=train[name].dtype.is_numeric(),
            is_text=is_text,
            key_count=len(context.keys),
            kappa=context.kappa,
            concentration=min(context.concentrations, default=50.0),
            exception_rate=context.exception_rate,
            lone_exception_share=len(exceptions.filter(own_votes=0)) / (len(exceptions) + 1),
            suspect_share=float(frame["error_probability"].sum()) / column.total_weight,
            outlier_share=outlier_shares.get(name, 0.0),
            table_outlier_share=sum(outlier_shares.values()) / max(len(outlier_shares), 1),
            conflict_share=conflict_shares[name],
            table_conflict_share=float(np.median(strict_shares or 0)),
            mode_share=float(column.graph.counts.max(initial=0)) / column.total_weight,
            listed_word_share=measure_listed_share(texts) if uses_lexicon else 0.0,
        )
    return evidence
