"""The posterior of each suspect cell: prior of a value x its keys' votes x the error channel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import Indel

from pulcro.core.findings import make_records
from pulcro.core.table import FloatArray, IntArray, Mask
from pulcro.methods.repair.cell_model.columns import CodedColumn
from pulcro.methods.repair.cell_model.contexts import Key, Votes, predict_lifts
from pulcro.methods.repair.cell_model.edits import (
    Edit,
    classify_edit,
    compute_base_probability,
    estimate_sibling_rate,
)
from pulcro.methods.repair.cell_model.row_order import ROW_ORDER

MIN_ERROR_PROBABILITY = 0.4  # of a cell that gets a finding
_MIN_POSTERIORS = {
    False: 0.05,
    True: 0.02,
}  # of an error, in a clean and a dirty table, to be ranked
_CHUNK_ROWS = 50_000
_DEFAULTS = {"blame_share": 1.0, "noise_share": 1.0, "is_clustered": False, "is_computed": False}
_SIBLING_NOVELTY = 0.3  # the fraction of a column's distinct values that one row has, typically
POSTERIOR_SCHEMA = pl.Schema(
    {
        "position": pl.Int64,
        "value": pl.String,
        "suggestion": pl.String,
        "score": pl.Float64,  # the probability of `suggestion`
        "error_probability": pl.Float64,
        "is_edit": pl.Boolean,  # the value is an edit of the suggestion, not an unrelated one
        "is_noise": pl.Boolean,  # the value is improbable in any row
        "is_foreign": pl.Boolean,  # it probably belongs in another column
        "odds": pl.Float64,  # of the suggestion against the value, by the keys alone
        "suggestion_count": pl.Int64,  # in the column
        "key_index": pl.Int64,  # of the key that best supports the suggestion, or -1
        "witnesses": pl.Int64,  # a bit for each key whose group mostly has the suggestion
        "votes": pl.Int64,  # for the suggestion, among the `voters` that share that key
        "voters": pl.Int64,
        "is_row_order": pl.Boolean,  # that key is the row order
        "value_count": pl.Int64,  # in the column
        "own_votes": pl.Float64,  # for the value, under the key that has most
        "own_share": pl.Float64,  # of the votes under all keys
        "prediction": pl.Float64,  # the probability of the suggestion, by the keys alone
        "edit_odds": pl.Float64,  # of the value in any row, as are `noise_odds`
        "noise_odds": pl.Float64,
        "edit_likelihood": pl.Float64,  # of the value, given the suggestion
        "format_gain": pl.Float64,  # the log ratio of their probabilities as unseen values
        # `evidence.py` and `regression.py` set the rest.
        "blame_share": pl.Float64,
        "row_error_count": pl.Float64,  # that the row's other cells are expected to have
        "row_conflict_count": pl.Float64,  # the same, without the typos and the noise
        "is_unparsed": pl.Boolean,
        "is_clustered": pl.Boolean,
        "is_computed": pl.Boolean,  # a regression gives the suggestion
        "deviation": pl.Float64,  # of the number from the column's center, in spreads
        "suggestion_deviation": pl.Float64,
        "residual_deviation": pl.Float64,
        "gap": pl.Float64,  # the widest empty interval on the way to the center, in spreads
        "noise_share": pl.Float64,
    }
)


@dataclass(frozen=True)
class Context:
    """The keys that predict one column."""

    keys: list[Key]
    concentrations: list[float]
    exception_rate: float  # the fraction of cells that ignore their keys
    error_share: float  # the fraction of those that are errors
    kappa: float = 0.0  # of the best key


NO_CONTEXT = Context([], [], 0.0, 0.0)


def score_cells(
    column: CodedColumn,
    context: Context,
    votes: Sequence[Votes],
    compute_likelihoods: Callable[[Sequence[Edit]], FloatArray],
    is_dirty: bool,
    is_outlier: Mask | bool = False,
) -> pl.DataFrame:
    """Return the cells of `column` that may be wrong or `is_outlier`, with `POSTERIOR_SCHEMA`."""
    codes = column.codes
    is_suspect = np.append(column.error_odds + column.noise_odds > 1e-3, False)[codes]
    for item in votes:
        own_votes = item.count_votes(codes[:, None])[:, 0]
        is_suspect |= item.counts.max(axis=1) > 2 * own_votes
    positions = np.flatnonzero((is_suspect | is_outlier) & (codes >= 0))
    chunks = (
        _score_rows(column, context, votes, compute_likelihoods, positions[start:][:_CHUNK_ROWS])
        for start in range(0, len(positions), _CHUNK_ROWS)
    )
    is_outlier = np.broadcast_to(is_outlier, len(codes))
    is_likely = pl.col("error_probability") >= _MIN_POSTERIORS[is_dirty]
    frames = [POSTERIOR_SCHEMA.to_frame()]
    frames += [
        chunk.filter(is_likely | is_outlier[chunk["position"].to_numpy()]) for chunk in chunks
    ]
    if votes and len(blanked := np.flatnonzero(column.is_blanked & (codes < 0))):
        frames.append(_predict_blanked(column, context, votes, blanked))
    return pl.concat(frames)


def _predict_blanked(
    column: CodedColumn, context: Context, all_votes: Sequence[Votes], positions: IntArray
) -> pl.DataFrame:
    """Return the value that a marker such as N/A hides at each of `positions`, if keys imply it."""
    votes = [item.take(positions) for item in all_votes]
    no_values, rows = np.full((len(positions), 1), -1), np.arange(len(positions))
    candidates, lifts = predict_lifts(votes, context.concentrations, no_values, column.priors)
    predictions = np.where(candidates >= 0, column.priors[candidates] * lifts, 0)
    best = predictions.argmax(axis=1)
    # In a table with no errors, a marker more often means that there is no value.
    scores = predictions[rows, best] * (1 - context.exception_rate) * max(context.error_share, 0.45)
    return make_records(
        POSTERIOR_SCHEMA,
        position=positions,
        suggestion=column.texts.gather(candidates[rows, best].clip(0)),
        score=scores,
        error_probability=scores,
        is_edit=False,
        is_noise=True,
        is_foreign=False,
        odds=0.0,
        suggestion_count=column.graph.counts[candidates[rows, best]],
        prediction=predictions[rows, best],
        **_DEFAULTS,
        **_find_support(votes, context, candidates[rows, best]),
    ).filter(pl.col("score") >= MIN_ERROR_PROBABILITY / 2, pl.col("votes") >= 2)


def _find_support(
    votes: Sequence[Votes], context: Context, suggestions: IntArray
) -> dict[str, IntArray]:
    """Return the fields of `POSTERIOR_SCHEMA` on the keys that support `suggestions`."""
    key_indices, witnesses = np.full(len(suggestions), -1), np.zeros(len(suggestions), np.int64)
    support, voters = np.zeros((2, len(suggestions)), np.int64)
    for index, item in enumerate(votes):
        counts = item.count_votes(suggestions[:, None])[:, 0]
        witnesses += (2 * counts > item.sizes) << index
        is_better = counts / (item.sizes + 1) > support / (voters + 1)
        key_indices[is_better] = index
        support[is_better], voters[is_better] = counts[is_better], item.sizes[is_better]
    is_row_order = np.array([*(key == ROW_ORDER for key in context.keys), False])[key_indices]
    return {
        "key_index": key_indices,
        "is_row_order": is_row_order,
        "witnesses": witnesses,
        "votes": support,
        "voters": voters,
    }


def _score_rows(
    column: CodedColumn,
    context: Context,
    all_votes: Sequence[Votes],
    compute_likelihoods: Callable[[Sequence[Edit]], FloatArray],
    positions: IntArray,
) -> pl.DataFrame:
    observed, rows = column.codes[positions], np.arange(len(positions))
    votes = [item.take(positions) for item in all_votes]
    mode = np.full(len(positions), np.argmax(column.priors))
    extra = np.column_stack([observed, column.alternatives[observed], mode])
    candidates, lifts = predict_lifts(votes, context.concentrations, extra, column.priors)
    error_rate = context.exception_rate * context.error_share
    lifts = (1 - context.exception_rate) * lifts + context.exception_rate - error_rate
    own = np.maximum(column.weights.own[observed] / column.total_weight, 1e-280)
    predictions = np.where(candidates >= 0, column.priors[candidates] * lifts, 0)
    predictions[:, 0] = 0
    edit_likelihoods, siblings = _weigh_edits(column, candidates, compute_likelihoods)
    own += siblings.sum(axis=1) / column.total_weight
    # An unrelated value is drawn like any value of the column, or else it is noise.
    unrelated = own * (error_rate + column.noise_odds[observed])
    weights = predictions * (edit_likelihoods + unrelated[:, None])
    # No key predicts a new value, so only errors elsewhere make that evidence against it.
    is_new = column.graph.counts[observed] <= 2
    own_weights = own * np.maximum(lifts[:, 0], is_new * 0.5 * (1 - context.error_share) ** 2)
    error_weights = (predictions * edit_likelihoods).sum(axis=1) + unrelated * np.maximum(
        1 - own_weights, predictions.sum(axis=1)
    )
    totals = np.maximum(own_weights + error_weights, 1e-300)
    # Without any evidence of an error, the candidate is the one that the keys predict.
    best = np.where(weights.any(axis=1), weights.argmax(axis=1), predictions.argmax(axis=1))
    suggestions = candidates[rows, best]
    is_edit = edit_likelihoods[rows, best] > unrelated
    support = _find_support(votes, context, suggestions)
    # If one row contradicts one other, either may be the wrong one.
    is_tie = (support["votes"] == 1) & (column.error_odds[observed] < 1)
    is_tie &= column.noise_odds[observed] < 1
    shares = np.where(is_tie, 0.45, 1) / totals
    formats = column.graph.format_probabilities
    own_votes = np.zeros((len(votes) + 1, len(positions)))
    for index, item in enumerate(votes):
        own_votes[index] = item.count_votes(observed[:, None])[:, 0]
    return make_records(
        POSTERIOR_SCHEMA,
        position=positions,
        value=column.texts.gather(observed),
        suggestion=column.texts.gather(np.where(best > 0, suggestions, observed)),
        score=weights[rows, best] * shares,
        error_probability=error_weights * shares,
        is_edit=is_edit,
        is_noise=column.noise_odds[observed] > 1,
        is_foreign=column.is_foreign[observed],
        odds=(predictions[rows, best] * context.exception_rate)
        / np.maximum(lifts[:, 0] - context.exception_rate + error_rate, 1e-12),
        suggestion_count=column.graph.counts[suggestions],
        value_count=column.graph.counts[observed],
        own_votes=own_votes.max(axis=0),
        own_share=own_votes.sum(axis=0) / (1 + sum(item.sizes for item in votes)),
        prediction=predictions[rows, best],
        edit_odds=column.error_odds[observed],
        noise_odds=column.noise_odds[observed],
        edit_likelihood=edit_likelihoods[rows, best],
        format_gain=np.log(formats[suggestions] / formats[observed]),
        **_DEFAULTS,
        **support,
    )


def _weigh_edits(
    column: CodedColumn,
    candidates: IntArray,
    compute_likelihoods: Callable[[Sequence[Edit]], FloatArray],
) -> tuple[FloatArray, FloatArray]:
    """Return the probability of each row's first candidate as an edit of each of the others.

    Also return its weight as a valid sibling of those that the value graph does not link it to.
    """
    graph, base = column.graph, len(column.graph.texts)
    is_pair = candidates >= 0
    is_pair[:, 0] = False
    pairs, inverse = np.unique(
        (candidates[:, :1] * base + candidates)[is_pair], return_inverse=True
    )
    likelihoods, siblings = np.zeros((2, len(pairs)))
    _, known, edges = np.intersect1d(
        pairs, graph.observed * base + graph.intended, return_indices=True
    )
    likelihoods[known] = column.weights.likelihoods[edges]
    # Only a rare value can be an edit of a value that no more than its keys suggest.
    is_new = graph.counts[pairs // base] <= np.maximum(graph.counts[pairs % base] / 2, 2)
    is_new[known] = False
    if len(new := np.flatnonzero(is_new)):
        observed, intended = (column.texts.gather(codes) for codes in np.divmod(pairs[new], base))
        texts = observed.to_list(), intended.to_list()
        similarities = process.cpdist(*texts, scorer=Indel.normalized_similarity, score_cutoff=0.4)
        edits = {
            new[index]: edit
            for index in np.flatnonzero(similarities).tolist()
            if (edit := classify_edit(texts[0][index], texts[1][index]))
        }
        likelihoods[list(edits)] = compute_likelihoods(list(edits.values()))
        siblings[list(edits)] = [
            compute_base_probability(edit)
            * estimate_sibling_rate(
                graph.texts[pairs[index] // base], graph.texts[pairs[index] % base], edit, False
            )
            for index, edit in edits.items()
        ]
    results = np.zeros((2, *candidates.shape))
    results[:, is_pair] = likelihoods[inverse], siblings[inverse] * _SIBLING_NOVELTY
    return results[0], results[1]
