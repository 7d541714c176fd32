"""From the evidence on a cell and a candidate value to calibrated probabilities.

The posterior of the generative model assumes independent keys, and that any exception may be an
error. A small neural network corrects it. `benchmarks/train_cell_ranker.py` trains that on public
tables with and without injected errors, and writes `ranker.json`.
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

from pulcro.algorithms.softmax import apply_softmax
from pulcro.core.table import FloatArray, Mask
from pulcro.methods.repair.cell_model.edits import EditKind, classify_edit
from pulcro.methods.repair.cell_model.lexicon import measure_word_rarity
from pulcro.methods.repair.cell_model.posterior import MIN_ERROR_PROBABILITY

WEIGHTS_PATH = Path(__file__).with_name("ranker.json")
VALID, WRONG, REPAIRED = range(3)  # the classes; `REPAIRED` is wrong, with the correct candidate
_MAX_DISTANCE = 6
_POSTERIOR_WEIGHT = 0.25  # on validation tables, 0.15 to 0.3 score about the same
# By their transformation: logit, log(1 + x), log and none.
_FEATURE_GROUPS = (
    "score error_probability blame_share",
    "value_count suggestion_count votes voters own_votes key_count cell_count length "
    "deviation suggestion_deviation residual_deviation gap "
    "row_error_count row_conflict_count format_loss format_gain",
    "table_error_rate error_rate exception_rate suspect_share concentration distinct_share "
    "singleton_share outlier_share table_outlier_share noise_share edit_odds noise_odds "
    "conflict_share table_conflict_share value_share edit_rate",
    "is_edit is_computed is_clustered is_unparsed is_row_order is_number is_text "
    "dirtiness kappa lone_exception_share own_share prediction vote_share witness_count "
    "length_change distance mode_share listed_word_share value_rarity suggestion_rarity "
    "is_affix is_transposition is_substitution adds_letter adds_digit adds_other_case "
    "is_zero adds_accent",
)
FEATURES = " ".join(_FEATURE_GROUPS).split()
_GROUP_ENDS = np.cumsum([len(group.split()) for group in _FEATURE_GROUPS[:-1]])


@dataclass(frozen=True)
class ColumnEvidence:
    """What the ranker knows about a cell's column and table."""

    dirtiness: float
    table_error_rate: float  # of typos, per cell
    error_rate: float
    cell_count: float
    distinct_share: float  # of the cells
    singleton_share: float
    is_number: bool
    is_text: bool
    key_count: int
    kappa: float  # of the best key
    concentration: float  # the lowest among the keys
    exception_rate: float
    lone_exception_share: float  # of the exceptions, those that no row of their group shares
    suspect_share: float  # of the cells, by the posterior
    outlier_share: float
    table_outlier_share: float
    conflict_share: float  # of the cells, those that only their keys make suspect
    table_conflict_share: float  # its median among the columns with a strict key
    mode_share: float
    listed_word_share: float  # 0 if the word list is not used
    class_offsets: tuple[float, ...] = (0.0, 0.0, 0.0)  # in log odds, from the user's corrections


def rank_candidates(candidates: pl.DataFrame, evidence: ColumnEvidence | None) -> pl.DataFrame:
    """Return the best of the `candidates` of each cell that is probably wrong, rescored."""
    # Wrong values may come in a burst, but one typo that fills a subpopulation is a valid value.
    candidates = candidates.remove(pl.col("is_clustered") & pl.col("is_edit"))
    # An amount that is unparsed because of its currency is no typo.
    candidates = candidates.remove("is_unparsed", pl.col("value").str.contains(r"^\p{Sc}|\p{Sc}$"))
    if evidence and len(candidates):
        probabilities = classify_candidates(candidates, evidence)
        candidates = candidates.with_columns(
            score=probabilities[:, REPAIRED], error_probability=1 - probabilities[:, VALID]
        )
    return (
        candidates.filter(pl.col("error_probability") >= MIN_ERROR_PROBABILITY)
        .sort("score", descending=True, maintain_order=True)
        .unique("position", keep="first", maintain_order=True)
    )


def classify_candidates(candidates: pl.DataFrame, evidence: ColumnEvidence) -> FloatArray:
    """Return, for each of `candidates`, the probabilities of the three classes."""
    probabilities = _load_network().predict_probabilities(compute_features(candidates, evidence))
    is_untrained = candidates["value"].is_null() | candidates["is_foreign"]
    mixture = mix_with_posterior(probabilities, candidates, is_untrained.to_numpy())
    return shift_probabilities(mixture, np.array(evidence.class_offsets))


def mix_with_posterior(
    probabilities: FloatArray, candidates: pl.DataFrame, is_untrained: Mask | bool = False
) -> FloatArray:
    """Hedge the network's `probabilities`. It saw too few blanked or foreign cells."""
    scores, errors = candidates["score", "error_probability"].to_numpy().T
    posteriors = np.column_stack([1 - errors, errors - scores, scores]).clip(0)
    weights = np.where(is_untrained, 1, _POSTERIOR_WEIGHT).reshape(-1, 1)
    return np.asarray(weights * posteriors + (1 - weights) * probabilities)


def shift_probabilities(probabilities: FloatArray, offsets: FloatArray) -> FloatArray:
    odds = probabilities * np.exp(offsets)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def compute_features(candidates: pl.DataFrame, evidence: ColumnEvidence) -> FloatArray:
    """Return the `FEATURES` of `candidates`, which has `POSTERIOR_SCHEMA`."""
    numbers = candidates.drop("value", "suggestion")
    texts = [candidates[name].fill_null("").to_list() for name in ("value", "suggestion")]
    lengths = np.array([list(map(len, side)) for side in texts])
    fields = vars(evidence) | dict(zip(numbers.columns, numbers.to_numpy().T, strict=True))
    pairs = pl.DataFrame(texts, ["value", "suggestion"])
    distinct_pairs = pairs.unique(maintain_order=True)
    edits = [
        _describe_edit(value, suggestion, evidence.listed_word_share > 0)
        for value, suggestion in distinct_pairs.rows()
    ]
    edit_features = pairs.join(
        distinct_pairs.hstack(pl.DataFrame(edits)), pairs.columns, maintain_order="left"
    )
    fields |= edit_features.to_dict() | {
        "value_share": fields["value_count"] / evidence.cell_count,
        "edit_rate": fields["edit_likelihood"] * 1000,
        "format_loss": fields["format_gain"].clip(max=0),
        "format_gain": fields["format_gain"].clip(0),
        "vote_share": fields["votes"] / (fields["voters"] + 1),
        "witness_count": np.bitwise_count(fields["witnesses"].astype(np.int64)),
        "length": lengths[0],
        "length_change": (lengths[0] - lengths[1]).clip(-3, 3),
        "distance": process.cpdist(*texts, scorer=OSA.distance, score_cutoff=_MAX_DISTANCE),
    }
    features = np.empty((len(candidates), len(FEATURES)))
    for index, name in enumerate(FEATURES):
        features[:, index] = fields[name]
    probabilities, sizes, rates, others = np.split(np.nan_to_num(features), _GROUP_ENDS, axis=1)
    logits = np.log((probabilities + 1e-4) / (1.0001 - probabilities.clip(0, 1)))
    return np.hstack([logits, np.log1p(np.abs(sizes)), np.log(rates.clip(0, 1e3) + 1e-3), others])


def _describe_edit(value: str, suggestion: str, uses_lexicon: bool) -> dict[str, float]:
    edit = classify_edit(value, suggestion)
    kind, added = edit[:2] if edit else (None, "")
    return {
        "is_affix": kind in (EditKind.SUFFIX, EditKind.PREFIX),
        "is_transposition": kind is EditKind.TRANSPOSITION,
        "is_substitution": kind is EditKind.SUBSTITUTION,
        "adds_letter": any(map(str.isalpha, added)),
        "adds_digit": any(map(str.isdigit, added)),
        "adds_other_case": added.islower() and not any(map(str.islower, suggestion)),
        "adds_accent": not added.isascii(),
        "is_zero": suggestion == "0",
        "value_rarity": measure_word_rarity(value, suggestion) if uses_lexicon else 0.0,
        "suggestion_rarity": measure_word_rarity(suggestion, value) if uses_lexicon else 0.0,
    }


def scale_features(inputs: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Map `inputs` to [-2, 2]. Beyond the bounds of its training data, a network is arbitrary."""
    return np.asarray((inputs.clip(lower, upper) - lower) / (upper - lower) * 4 - 2)


@dataclass(frozen=True)
class Network:
    """An ensemble of perceptrons with one hidden layer."""

    bounds: list[list[float]]  # the lower and the upper ones, by feature
    members: list[list[ArrayLike]]  # each with the weights and biases of its two layers

    def predict_probabilities(self, features: FloatArray) -> FloatArray:
        """Return, for each row of `features`, the probabilities of the three classes."""
        inputs = scale_features(features, *np.array(self.bounds))
        totals = np.zeros((len(inputs), 3))
        for member in self.members:
            hidden_weights, hidden_biases, output_weights, output_biases = map(np.asarray, member)
            hidden = np.maximum(inputs @ hidden_weights + hidden_biases, 0)
            totals += apply_softmax(hidden @ output_weights + output_biases, axis=1)
        return totals / len(self.members)


@cache
def _load_network() -> Network:
    network = Network(**json.loads(WEIGHTS_PATH.read_text(encoding="utf-8")))
    return replace(network, members=[list(map(np.array, item)) for item in network.members])
