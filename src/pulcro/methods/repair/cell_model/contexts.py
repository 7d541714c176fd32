"""How a row's other columns predict a cell: keys of one or two columns, and their groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from pulcro.core.table import FloatArray, IntArray

MODE_COUNT = 4  # the values that a group remembers
MAX_KEYS, MAX_TRIED_KEYS = 4, 7
MAX_PAIRED_COLUMNS = 20
MIN_EXCEPTION_RATE = 0.005  # a sample cannot tell a lower rate from the smoothing
WRONG_KEY_RATE = 2e-4  # bounds the evidence of one key against a value
_CONCENTRATIONS = np.array([0.003, 0.02, 0.1, 0.5, 2, 10, 50])
_EXCEPTION_RATES = (0.005, 0.03, 0.1)

type Key = tuple[str, ...]


def combine_codes(columns: Sequence[IntArray]) -> IntArray:
    """Return one dense code for each row's combination of codes, or -1 if any is -1."""
    if len(columns) == 1:
        return columns[0]
    first, second = columns
    combined = np.where((first < 0) | (second < 0), -1, first * (second.max() + 1) + second)
    distinct, inverse = np.unique(combined, return_inverse=True)
    return np.asarray(inverse - (distinct[0] < 0))


@dataclass(frozen=True)
class Agreement:
    """How often two rows that share `key` share a column's value."""

    key: Key
    rate: float
    kappa: float  # `rate` above chance, from 0 to 1
    coverage: float  # the fraction of rows that follow another row with their key


def measure_agreements(
    codes: Mapping[str, IntArray], key_names: Sequence[str], uses_pairs: bool
) -> dict[str, list[Agreement]]:
    """Return, by column, the keys that predict it beyond chance. The rows must be shuffled."""
    names = list(codes)
    matrix = np.column_stack([codes[name] for name in names]).astype(np.int32)
    chance = np.array([compute_match_probability(codes[name]) for name in names])
    agreements: dict[str, list[Agreement]] = {name: [] for name in names}
    present_counts = np.maximum((matrix >= 0).sum(axis=0), 1)

    def measure_key(key: Key, minimum: FloatArray) -> FloatArray:
        groups = combine_codes([codes[name] for name in key])
        order = np.argsort(groups, kind="stable")
        pairs = np.flatnonzero((np.diff(groups[order]) == 0) & (groups[order[1:]] >= 0))
        first, second = matrix[order[pairs]], matrix[order[pairs + 1]]
        is_present = (first >= 0) & (second >= 0)
        totals = is_present.sum(axis=0)
        rates = (is_present & (first == second)).sum(axis=0) / np.maximum(totals, 1)
        kappas = (rates - chance) / np.maximum(1 - chance, 1e-9)
        is_significant = (rates - chance) * totals > 3 * np.sqrt(totals * chance * (1 - chance)) + 4
        for index in np.flatnonzero(is_significant & (kappas > minimum)):
            if names[index] not in key:
                coverage = totals[index] / present_counts[index]
                agreements[names[index]].append(
                    Agreement(key, rates[index], kappas[index], coverage)
                )
        return np.asarray(kappas * is_significant)

    kappas = {name: measure_key((name,), np.full(len(names), 0.1)) for name in key_names}
    sizes = {name: len(np.unique(codes[name])) for name in key_names} if uses_pairs else {}
    coarse_names = [name for name, size in sizes.items() if 1 < size <= len(matrix) / 3]
    for first, second in combinations(coarse_names[:MAX_PAIRED_COLUMNS], 2):
        best = np.maximum(np.maximum(kappas[first], kappas[second]), 0)
        measure_key((first, second), best + np.maximum(0.4 * (1 - best), 0.15))
    return agreements


def compute_match_probability(codes: IntArray) -> float:
    counts = np.bincount(codes[codes >= 0]).astype(float)
    return float(counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1))


@dataclass(frozen=True)
class GroupTable:
    """The most frequent values in each group of one key. Its last group is empty."""

    modes: IntArray  # (groups, MODE_COUNT), padded with -1
    counts: FloatArray
    sizes: FloatArray

    @classmethod
    def from_rows(cls, groups: IntArray, values: IntArray, weights: FloatArray) -> Self:
        group_count, base = int(groups.max(initial=0)) + 2, int(values.max(initial=0)) + 1
        is_present = (groups >= 0) & (values >= 0)
        pairs, inverse = np.unique((groups * base + values)[is_present], return_inverse=True)
        pair_counts = np.bincount(inverse, weights[is_present])
        order = np.lexsort((-pair_counts, pairs // base))
        (pair_groups, pair_values), pair_counts = np.divmod(pairs[order], base), pair_counts[order]
        ranks = np.arange(len(pairs)) - np.searchsorted(pair_groups, pair_groups)
        modes, counts = np.full((group_count, MODE_COUNT), -1), np.zeros((group_count, MODE_COUNT))
        is_kept = ranks < MODE_COUNT
        indices = pair_groups[is_kept], ranks[is_kept]
        modes[indices], counts[indices] = pair_values[is_kept], pair_counts[is_kept]
        return cls(modes, counts, np.bincount(pair_groups, pair_counts, group_count))

    def gather_votes(
        self, groups: IntArray, values: IntArray | None = None, weights: FloatArray | None = None
    ) -> Votes:
        """Return the votes in each row's group, without the row's own if `values` are given."""
        modes, counts, sizes = self.modes[groups], self.counts[groups], self.sizes[groups]
        if values is not None and weights is not None:
            own = weights * ((groups >= 0) & (values >= 0))
            counts, sizes = counts - (modes == values[:, None]) * own[:, None], sizes - own
        return Votes(modes, counts.clip(0), sizes.clip(0))


@dataclass(frozen=True)
class Votes:
    """For each row, the values of the other rows that share its key."""

    modes: IntArray
    counts: FloatArray
    sizes: FloatArray

    def take(self, rows: IntArray) -> Votes:
        return Votes(self.modes[rows], self.counts[rows], self.sizes[rows])

    @cached_property
    def _unlisted_counts(self) -> FloatArray:
        return np.asarray((self.sizes - self.counts.sum(axis=1)).clip(0))

    def count_votes(self, candidates: IntArray) -> FloatArray:
        """Return the votes for `candidates`, which has one row for each row."""
        votes = np.zeros(candidates.shape)
        for modes, counts in zip(self.modes.T, self.counts.T, strict=True):
            votes += (candidates == modes[:, None]) * counts[:, None]
        return votes

    def compute_lifts(
        self, votes: FloatArray, priors: FloatArray, concentration: float
    ) -> FloatArray:
        """Return how much likelier than `priors` the group makes values with these `votes`."""
        backoff = (self._unlisted_counts + concentration)[:, None]
        lifts = (votes / priors + backoff) / (self.sizes + concentration)[:, None]
        return np.asarray(lifts + WRONG_KEY_RATE)

    def fit_concentration(self, values: IntArray, priors: FloatArray) -> float:
        """Return the smallest Dirichlet concentration that predicts `values` about best."""
        votes, own_priors = self.count_votes(values[:, None]), priors[values, None]
        lifts = np.hstack([self.compute_lifts(votes, own_priors, item) for item in _CONCENTRATIONS])
        gains = np.max([np.log(rate + (1 - rate) * lifts).mean(0) for rate in _EXCEPTION_RATES], 0)
        return float(_CONCENTRATIONS[np.argmax(gains >= gains.max() - 0.005)])


def predict_lifts(
    votes: Sequence[Votes], concentrations: Sequence[float], extra: IntArray, priors: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return each row's candidates, and how much likelier than `priors` its keys make each.

    The candidates are `extra`, then the modes of its groups. Repeats and padding are -1.
    """
    candidates = np.hstack([extra, *(np.where(item.counts > 0, item.modes, -1) for item in votes)])
    for index in range(1, candidates.shape[1]):
        is_repeat = (candidates[:, :index] == candidates[:, index, None]).any(axis=1)
        candidates[is_repeat, index] = -1
    candidate_priors = np.where(candidates >= 0, priors[candidates], 0)
    # A value that another row has is at least as probable as one row, whatever its format.
    floored_priors = np.maximum(candidate_priors, 1e-7)
    lifts, other_lifts = np.ones(candidates.shape), np.ones((len(candidates), 1))
    for item, concentration in zip(votes, concentrations, strict=True):
        lifts *= item.compute_lifts(item.count_votes(candidates), floored_priors, concentration)
        other_lifts *= item.compute_lifts(np.zeros((1, 1)), np.ones((1, 1)), concentration)
    other_mass = (1 - candidate_priors.sum(axis=1, keepdims=True)).clip(1e-9) * other_lifts
    totals = (candidate_priors * lifts).sum(axis=1, keepdims=True) + other_mass
    return candidates, lifts / totals


def fit_exception_rate(lifts: FloatArray) -> tuple[float, float]:
    """Return the fraction of cells that ignore their keys, and the mean log-likelihood gain."""
    rate = 0.05
    for _ in range(12):
        rate = float((rate / (rate + (1 - rate) * lifts)).sum() + 0.01) / (len(lifts) + 1)
    return max(rate, MIN_EXCEPTION_RATE), float(np.log(rate + (1 - rate) * lifts).mean())
