"""The error channel: which edits occur in a table and how often, fitted by EM.

A rare value has two explanations. It is a valid value, drawn from the column's format or as a
sibling of another valid value, or it is an edit of a frequent value. Errors occur in proportion to
rows and siblings in proportion to distinct values, which tells them apart. Every estimate leaves
out the value that it scores, so that no value is evidence for itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pulcro.core.table import FloatArray, IntArray
from pulcro.methods.repair.cell_model.edits import (
    PRIOR_KIND_SHARES,
    Edit,
    EditKind,
    compute_base_probability,
)
from pulcro.methods.repair.cell_model.values import ValueGraph

PRIOR_ERROR_COUNT = 0.3  # in a table, before any is seen
# EM starts from a high rate: from a low one, repeated errors would stay valid values.
ITERATIONS, INITIAL_RATE, INITIAL_RARE_RATE = 7, 0.2, 0.005
MAX_EVIDENCE_SIBLING_RATE = 0.2  # an edit that valid values often show is no evidence of errors
_KIND_STRENGTH, _TEXT_STRENGTH, _COLUMN_STRENGTH = 8.0, 15.0, 0.5  # in pseudo-counts
_VALUE_STRENGTH = 2.0
_REPEAT_PROBABILITY = 0.05  # that an error is copied to other rows
# That a frequent value has one habitual misspelling, whatever the table's rate of random errors.
_HABIT_PROBABILITY, _MAX_HABIT_SIBLING_RATE = 0.05, 0.03
_EXPECTED_SIBLING_RATE = 0.2
_KIND_COUNT = len(EditKind)


@dataclass(frozen=True)
class ColumnChannel:
    """What a column's values and errors look like."""

    rates: list[float]  # by `EditKind`, per cell
    singleton_count: float  # the valid values that one row has
    discount: float  # Good-Turing: how much of a value's count belongs to unseen values
    sibling_factor: float  # how much more often than usual its valid values resemble each other
    error_count: float = 0.0


@dataclass(frozen=True)
class Channel:
    columns: dict[str, ColumnChannel]
    # By `EditKind`, the probability of each recurring added text. "" has the weight of all others.
    texts: list[dict[str, float]] = field(default_factory=list)

    def compute_likelihoods(self, name: str, edits: Sequence[Edit]) -> FloatArray:
        """Return the probability of each of `edits`, given its intended value."""
        rates, texts = self.columns[name].rates, self.texts
        return np.array(
            [
                rates[kind]
                * position_probability
                * (texts[kind].get(text, 0) + texts[kind][""] * text_probability if text else 1)
                for kind, text, text_probability, position_probability in edits
            ]
        )


@dataclass(frozen=True)
class ValueWeights:
    """Unnormalized probabilities, in rows, for the values and edges of a `ValueGraph`."""

    prior: FloatArray  # that another row's true value is this one
    own: FloatArray  # that a row which shows this value is correct
    likelihoods: FloatArray  # by edge, of the edit given its intended value
    validity: FloatArray  # the probability that a value is valid


class _Edges:
    """The arrays of one column's edges that stay constant during EM."""

    def __init__(
        self, graph: ValueGraph, text_indices: dict[tuple[int, str], int], dirtiness: float = 0
    ) -> None:
        self.graph = graph
        self.kinds = np.array([edit.kind for edit in graph.edits], np.int64)
        self.texts = np.array(
            [text_indices.setdefault(edit[:2], len(text_indices)) for edit in graph.edits], np.int64
        )
        self.text_probabilities = np.array([edit.text_probability for edit in graph.edits])
        self.positions = np.array([edit.position_probability for edit in graph.edits])
        self.base = np.array([compute_base_probability(edit) for edit in graph.edits])
        is_far_rarer = graph.counts[graph.intended] >= 10 * graph.counts[graph.observed]
        is_rarer = graph.counts[graph.intended] >= 3 * graph.counts[graph.observed]
        is_evidence = graph.sibling_rates <= MAX_EVIDENCE_SIBLING_RATE
        self.evidence_weights = np.maximum(is_evidence, dirtiness * is_rarer)
        self.dirtiness = dirtiness
        is_plain_typo = is_far_rarer & (graph.sibling_rates <= _MAX_HABIT_SIBLING_RATE)
        self.habit_weights = self.sum_by_value(is_plain_typo * _HABIT_PROBABILITY * self.base)
        self.initial_rates = np.where(is_far_rarer, INITIAL_RATE, INITIAL_RARE_RATE)
        self.cell_count = max(float(graph.counts.sum()) * graph.searched_fraction, 1)
        self.buckets = np.log2(np.maximum(graph.counts, 1)).astype(np.int64)

    def sum_by_value(self, weights: FloatArray) -> FloatArray:
        return _sum_by(self.graph.observed, weights, len(self.graph.counts))


def weigh_unseen_values(graph: ValueGraph, name: str, channel: Channel) -> ValueWeights:
    """Weigh a graph whose counts are those of valid training values, and zero for other values."""
    edges, validity = _Edges(graph, {}), (graph.counts > 0).astype(float)
    prior, novel, _ = _weigh_priors(edges, validity, channel.columns[name])
    # One value is left out, as it is for a training row.
    own = max(channel.columns[name].singleton_count - 1, 0.5) * novel
    own = np.where(graph.counts > 0, prior, own)
    return ValueWeights(prior, own, channel.compute_likelihoods(name, graph.edits), validity)


def fit_channel(
    graphs: Mapping[str, ValueGraph], known_errors: Mapping[str, Sequence[Edit]], dirtiness: float
) -> tuple[Channel, dict[str, ValueWeights]]:
    """Fit the channel on `graphs` and on the edits that the user has confirmed."""
    text_indices: dict[tuple[int, str], int] = {}
    columns = {name: _Edges(graph, text_indices, dirtiness) for name, graph in graphs.items()}
    known_counts = {name: np.zeros(_KIND_COUNT) for name in graphs}
    known_texts = []
    for name in graphs:
        for edit in known_errors.get(name, ()):
            known_counts[name][edit.kind] += 1
            known_texts.append(text_indices.setdefault(edit[:2], len(text_indices)))
    validity = {name: (graph.counts > 0).astype(float) for name, graph in graphs.items()}
    likelihoods = {name: edges.initial_rates * edges.base for name, edges in columns.items()}
    sibling_factors = dict.fromkeys(graphs, 1.0)
    cell_count = max(sum(edges.cell_count for edges in columns.values()), 1)
    weights, events, channels = {}, {}, {}
    for _ in range(ITERATIONS):
        for name, edges in columns.items():
            channels[name] = _summarize_values(edges.graph, validity[name], sibling_factors[name])
            weights[name], events[name], sibling_factors[name] = _explain_values(
                edges, validity[name], likelihoods[name], channels[name]
            )
            validity[name] = weights[name].validity
        kind_counts = {
            name: _sum_by(edges.kinds, events[name], _KIND_COUNT) + known_counts[name]
            for name, edges in columns.items()
        }
        table_counts = sum(kind_counts.values(), np.zeros(_KIND_COUNT))
        text_counts = sum(
            (_sum_by(columns[name].texts, events[name], len(text_indices)) for name in graphs),
            np.bincount(np.array(known_texts, np.int64), minlength=len(text_indices)) * 1.0,
        )
        for name, edges in columns.items():
            own_total = edges.sum_by_value(events[name])[edges.graph.observed]
            keys = edges.graph.observed * _KIND_COUNT + edges.kinds
            own = _sum_by(keys, events[name], len(edges.graph.counts) * _KIND_COUNT)[keys]
            rates = _estimate_rates(
                (kind_counts[name], edges.cell_count),
                (table_counts, cell_count),
                edges.kinds,
                own,
                own_total,
            )
            text_probabilities = (
                np.maximum(text_counts[edges.texts] - own, 0)
                + _TEXT_STRENGTH * edges.text_probabilities
            ) / (table_counts[edges.kinds] - own + _TEXT_STRENGTH)
            text_probabilities[edges.text_probabilities == 1] = 1
            likelihoods[name] = rates * text_probabilities * edges.positions
            likelihoods[name] *= _estimate_rate_ratios(edges, events[name], weights[name].prior)
    for name, edges in columns.items():
        # One error is left out, so a new row scores as a training row with the same value does.
        left_out = kind_counts[name] / max(kind_counts[name].sum(), 1)
        rates = _estimate_rates(
            (kind_counts[name], edges.cell_count),
            (table_counts, cell_count),
            np.arange(_KIND_COUNT),
            left_out,
            left_out.sum(),
        )
        fitted = channels[name]
        channels[name] = ColumnChannel(
            rates.tolist(),
            fitted.singleton_count,
            fitted.discount,
            fitted.sibling_factor,
            float(kind_counts[name].sum()),
        )
    texts = [{"": float(_TEXT_STRENGTH / (count + _TEXT_STRENGTH))} for count in table_counts]
    for (kind, text), index in text_indices.items():
        if text and text_counts[index] >= 2.5:
            texts[kind][text] = float(text_counts[index] / (table_counts[kind] + _TEXT_STRENGTH))
    return Channel(channels, texts), weights


def _estimate_rate_ratios(edges: _Edges, events: FloatArray, prior: FloatArray) -> FloatArray:
    """Return, by edge, the error rate of its intended value relative to the column's, at least 1.

    Some values are misspelled far more often than others. The edge's own errors are left out.
    """
    intended = edges.graph.intended
    counts = _sum_by(intended, events, len(prior))[intended] - events
    expected = prior[intended] * events.sum() / max(prior.sum(), 1)
    ratios = (counts + _VALUE_STRENGTH) / (expected + _VALUE_STRENGTH)
    return np.asarray(np.maximum(ratios, 1) ** edges.dirtiness)


def _estimate_rates(
    column: tuple[FloatArray, float],
    table: tuple[FloatArray, float],
    kinds: IntArray,
    own: FloatArray | float = 0.0,
    own_total: FloatArray | float = 0.0,
) -> FloatArray:
    """Return a column's rates of `kinds`, shrunk toward the table's, without the `own` errors.

    `column` and `table` are each the error counts by kind and the number of cells.
    """
    (column_counts, column_cells), (table_counts, table_cells) = column, table
    table_total, column_total = table_counts.sum() - own_total, column_counts.sum() - own_total
    table_rate = (table_total + PRIOR_ERROR_COUNT) / table_cells
    rate = (column_total + _COLUMN_STRENGTH) / (column_cells + _COLUMN_STRENGTH / table_rate)
    table_shares = (
        table_counts[kinds] - own + _KIND_STRENGTH * np.take(PRIOR_KIND_SHARES, kinds)
    ) / (table_total + _KIND_STRENGTH)
    shares = (column_counts[kinds] - own + _KIND_STRENGTH * table_shares) / (
        column_total + _KIND_STRENGTH
    )
    return np.asarray(rate * shares)


def _summarize_values(graph: ValueGraph, validity: FloatArray, factor: float) -> ColumnChannel:
    singles, doubles = (float(validity[graph.counts == count].sum()) for count in (1, 2))
    return ColumnChannel([], singles + 0.5, singles / (singles + 2 * doubles + 1), factor)


def _weigh_priors(
    edges: _Edges, validity: FloatArray, channel: ColumnChannel
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return by value its prior weight, its probability as a new valid value, and as a sibling."""
    graph = edges.graph
    formats = graph.format_probabilities
    prior = validity * np.maximum(graph.counts - channel.discount, 0)
    prior += channel.singleton_count * formats
    # In a column of unique values, a new value is no likelier to resemble a seen one.
    repeat_shares = np.minimum(prior, 1) / max(validity.sum(), 1)
    parents = np.maximum(repeat_shares, formats)[graph.intended]
    rates = np.minimum(graph.sibling_rates * channel.sibling_factor, 1)
    siblings = edges.sum_by_value(parents * rates * edges.base)
    return prior, formats + siblings, siblings


def _explain_values(
    edges: _Edges, validity: FloatArray, likelihoods: FloatArray, channel: ColumnChannel
) -> tuple[ValueWeights, FloatArray, float]:
    """Return the weights, the expected errors on each edge, and the new sibling factor."""
    graph, counts = edges.graph, np.maximum(edges.graph.counts, 1)
    prior, novel, siblings = _weigh_priors(edges, validity, channel)
    edge_rows = prior[graph.intended] * likelihoods
    expected_rows = np.maximum(edges.sum_by_value(edge_rows), 1e-300)
    # The numbers of valid values and of errors that are expected to have exactly this count.
    peers = _sum_by(edges.buckets, validity, 64)[edges.buckets] - validity + 0.5
    log_valid = np.log(peers * novel) - edges.buckets * np.log(2)
    log_error = np.logaddexp(
        # negative binomial with shape 2, relative to a count of 0
        counts * np.log(expected_rows / (2 + expected_rows)) + np.log(counts + 1),
        np.log(expected_rows) + np.log(_REPEAT_PROBABILITY / counts**2),
    )
    log_error -= 2 * np.log1p(expected_rows / 2) * (counts > 1)
    habit_probabilities = edges.habit_weights / counts * (counts > 2)
    log_error = np.logaddexp(log_error, np.log(np.maximum(habit_probabilities, 1e-300)))
    log_odds = (log_valid - log_error).clip(-600, 600)
    validity = np.where(graph.counts > 0, 1 / (1 + np.exp(-log_odds)), 0)
    unexplained = np.maximum(counts - 1 - channel.discount, 0) + channel.singleton_count * novel
    own = np.where(validity < 0.9, np.minimum(expected_rows * np.exp(log_odds), 1e9), np.inf)
    error_rows = (1 - validity) * np.minimum(counts, 1 + 3 * expected_rows) / expected_rows
    events = error_rows[graph.observed] * edge_rows * edges.evidence_weights
    sibling_count = (validity * siblings / novel).sum()
    expected_siblings = _EXPECTED_SIBLING_RATE * validity.sum() * graph.searched_fraction
    factor = max((sibling_count + 2) / (expected_siblings + 2), 1.0)
    weights = ValueWeights(prior, np.minimum(own, unexplained), likelihoods, validity)
    return weights, events, float(factor)


def _sum_by(indices: IntArray, weights: FloatArray, length: int) -> FloatArray:
    return np.bincount(indices, weights, length).astype(float)
