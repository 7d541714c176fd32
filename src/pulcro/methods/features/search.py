"""Search strategies over feature subsets, for any criterion."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import chain, combinations, islice

import numpy as np

from pulcro.core.table import FloatArray

Subset = tuple[int, ...]  # column indices

_TOLERANCE = 1e-10


class SubsetCriterion:
    """Scores feature subsets. Subclasses override `score_subset`, `compute_gains` or both."""

    columns: Subset  # the candidate columns

    def score_subset(self, subset: Subset) -> float:
        return float(
            sum(
                self.compute_gains(subset[:index], [column])[0]
                for index, column in enumerate(subset)
            )
        )

    def compute_gains(self, subset: Subset, columns: Sequence[int]) -> FloatArray:
        """Return the change in score from toggling each of `columns` in `subset`."""
        base_score = self.score_subset(subset)
        return np.array(
            [self.score_subset(toggle_column(subset, column)) - base_score for column in columns],
            float,
        )

    def compute_contributions(self, subset: Subset, feature_count: int) -> FloatArray:
        """Return the marginal contribution to `subset` of the first `feature_count` columns."""
        gains = self.compute_gains(subset, range(feature_count))
        return np.where(np.isin(np.arange(feature_count), subset), -gains, gains) + 0.0


def toggle_column(subset: Subset, column: int) -> Subset:
    return tuple(sorted(set(subset) ^ {column}))


def search_forward(
    criterion: SubsetCriterion, min_gain: float, max_size: int | None = None
) -> Subset:
    """Add the best column while its gain exceeds `min_gain`, up to `max_size` columns."""
    selected: Subset = ()
    candidates = list(criterion.columns)
    while candidates and len(selected) != max_size:
        gains = criterion.compute_gains(selected, candidates)
        if gains.max() <= min_gain + _TOLERANCE:
            break
        selected += (candidates.pop(_find_best_index(gains)),)
    return selected


def search_backward(
    criterion: SubsetCriterion, min_gain: float, max_size: int | None = None
) -> Subset:
    """Remove the worst column while the loss is at most `min_gain` or `max_size` is exceeded."""
    selected = criterion.columns
    while selected:
        gains = criterion.compute_gains(selected, selected)
        if gains.max() < -min_gain - _TOLERANCE and len(selected) <= (max_size or len(selected)):
            break
        selected = toggle_column(selected, selected[::-1][_find_best_index(gains[::-1])])
    return selected


def _find_best_index(gains: FloatArray) -> int:
    return int(np.argmax(gains >= gains.max() - _TOLERANCE))


def search_best_first(criterion: SubsetCriterion, max_failures: int, min_gain: float) -> Subset:
    """Expand the best unexpanded subset until `max_failures` consecutive ones do not improve."""
    best_subset: Subset = ()
    best_score, failures = criterion.score_subset(best_subset), 0
    heap, visited = [(-best_score, best_subset)], {best_subset}
    while heap and failures < max_failures:
        negative_score, subset = heappop(heap)
        failures += 1
        candidates = sorted(set(criterion.columns) - set(subset))
        for column, gain in zip(
            candidates, criterion.compute_gains(subset, candidates).tolist(), strict=True
        ):
            if (superset := toggle_column(subset, column)) not in visited:
                visited.add(superset)
                heappush(heap, (negative_score - gain, superset))
                if gain - negative_score > best_score + min_gain:
                    best_subset, best_score, failures = superset, gain - negative_score, 0
    return best_subset


def search_randomly(
    criterion: SubsetCriterion,
    min_gain: float,
    rng: np.random.Generator,
    max_failures: int,
    shrink: bool = False,
) -> Subset:
    """Draw subsets until `max_failures` consecutive ones fail to beat the best.

    The best starts as all columns, and each column costs `min_gain`. With `shrink`, each draw has
    one column fewer than the best.
    """
    best_subset, columns, failures = criterion.columns, np.array(criterion.columns), 0
    best_score = criterion.score_subset(best_subset) - min_gain * len(best_subset)
    visited = {best_subset}
    while failures < max_failures and len(best_subset) > shrink:
        size = len(best_subset) - 1 if shrink else rng.integers(len(columns)) + 1
        subset, failures = tuple(sorted(rng.permutation(columns)[:size].tolist())), failures + 1
        if subset not in visited:
            visited.add(subset)
            margin = criterion.score_subset(subset) - min_gain * size - best_score
            if margin > _TOLERANCE or (margin > -_TOLERANCE and size < len(best_subset)):
                best_subset, best_score, failures = subset, best_score + margin, 0
    return best_subset


def search_exhaustively(criterion: SubsetCriterion, max_subsets: int) -> Subset | None:
    """Return the first smallest subset as good as all columns, or None after `max_subsets` tries.

    `criterion` must be monotone. A column whose removal lowers the score of the full set is then in
    every such subset, so only the other columns are enumerated.
    """
    target_score = criterion.score_subset(criterion.columns) - _TOLERANCE
    optional_columns = [
        column
        for column in criterion.columns
        if criterion.score_subset(toggle_column(criterion.columns, column)) >= target_score
    ]
    required_columns = tuple(sorted(set(criterion.columns) - set(optional_columns)))
    choices = chain.from_iterable(
        combinations(optional_columns, size) for size in range(len(optional_columns) + 1)
    )
    subsets = (required_columns + choice for choice in islice(choices, max_subsets))
    return next(
        (subset for subset in subsets if criterion.score_subset(subset) >= target_score), None
    )
