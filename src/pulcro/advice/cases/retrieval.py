"""Retrieve the cases that resemble a table, and estimate from them what each candidate gains."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pulcro.advice.cases.schema import Case, MetaFeatures, Outcome
from pulcro.core.columns import Task
from pulcro.core.table import FloatArray

# For each meta-feature x, tables differ by one unit if log(x + offset) differs by the scale.
# The offset of an issue's fraction is small, so that a table with it is far from one without.
_OFFSETS_AND_SCALES = {
    "row_count": (100, 3),
    "column_count": (2, 1),
    "nominal_fraction": (1, 0.4),
    "encodable_fraction": (0.02, 1.2),
    "missing_fraction": (0.003, 1.5),
    "duplicate_fraction": (0.003, 1.5),
    "skewness": (1, 1),
    "kurtosis": (3, 2),
    "class_count": (0.5, 1),
    "class_entropy": (1, 0.3),
    "imbalance_ratio": (1, 1),
    "mean_information": (0.03, 1),
    "max_information": (0.1, 1),
    "noise": (0.002, 0.9),
    "suggested_fraction": (0.01, 1.2),
}
_OFFSETS, _SCALES = np.array([_OFFSETS_AND_SCALES[name] for name in MetaFeatures._fields]).T
_IS_NOISE = np.array(MetaFeatures._fields) == "noise"
_IS_ISSUE = np.isin(
    MetaFeatures._fields, ["missing_fraction", "duplicate_fraction", "noise", "suggested_fraction"]
)
CHANCE_ERROR_COUNT = 3
# The meta-features on which the gain of a family of methods depends most.
_KEY_FEATURES = {
    "repair": ("suggested_fraction",),
    "labels": ("noise",),
    "instances": ("noise",),
    "outliers": ("kurtosis", "noise"),
    "balance": ("imbalance_ratio", "max_information"),
    "features": ("column_count", "row_count"),
    "transform": ("encodable_fraction",),
    "delete": ("missing_fraction",),
    "impute": ("missing_fraction",),
    "duplicates": ("duplicate_fraction",),
}
KEY_FEATURE_SHARE = 0.5  # of the squared distance
MIN_SIMILARITY = 0.4  # a case below it is not near
NEIGHBOR_COUNT = 8
PRIOR_WEIGHT = 0.1  # of an imaginary case without gain, so that one distant case decides little
MIN_SUCCESS_RATE = 0.1
MIN_CASE_COUNT = 3  # of built-in cases, behind a recommendation
MIN_GAIN = 0.25  # in points; refitting a model moves its score as much


class Evidence(NamedTuple):
    case: Case
    similarity: float  # from 0 to 1
    outcome: Outcome

    @property
    def weight(self) -> float:
        """The user's own case may be of the same table, so it must not be outvoted."""
        return self.similarity**3 * (NEIGHBOR_COUNT if self.case.is_own else 1)


@dataclass(frozen=True)
class Estimate:
    """What a candidate is expected to gain, from the nearest cases that measured it."""

    evidence: Sequence[Evidence]  # the most similar first
    gain: float  # in points of `metric`
    success_rate: float
    seconds: float

    @classmethod
    def from_evidence(cls, evidence: Sequence[Evidence]) -> Estimate:
        """Take the weighted median gain: a mean would follow one case with gross faults."""
        pairs = sorted((item.outcome.gain, item.weight) for item in evidence)
        totals = list(accumulate(weight for _, weight in pairs))
        median_gain, _ = pairs[bisect_left(totals, totals[-1] / 2)]
        total_weight = totals[-1] + PRIOR_WEIGHT
        return cls(
            evidence,
            gain=median_gain * totals[-1] / total_weight,
            success_rate=sum(e.weight for e in evidence if e.outcome.has_helped) / total_weight,
            seconds=sum(item.outcome.seconds for item in evidence) / len(evidence),
        )

    @property
    def task(self) -> str:
        return self.evidence[0].outcome.task

    @property
    def method(self) -> str:
        return self.evidence[0].outcome.method

    @property
    def settings(self) -> str:
        return self.evidence[0].outcome.settings

    @property
    def metric(self) -> str:
        return self.evidence[0].case.metric

    @property
    def is_recommended(self) -> bool:
        has_own_case = any(item.case.is_own for item in self.evidence)
        is_supported = has_own_case or len(self.evidence) >= MIN_CASE_COUNT
        return is_supported and self.success_rate >= MIN_SUCCESS_RATE and self.gain >= MIN_GAIN


@dataclass(frozen=True)
class Retrieval:
    """The comparison of one table with `cases`."""

    cases: Sequence[Case]
    task: Task
    metric: str
    model: str
    meta_features: MetaFeatures

    @cached_property
    def _comparable_cases(self) -> list[Case]:
        return [case for case in self.cases if (case.task, case.model) == (self.task, self.model)]

    @cached_property
    def _squared_differences(self) -> FloatArray:
        rows = [self.meta_features, *(case.meta_features for case in self._comparable_cases)]
        # On a small table, the noise estimate varies by a few rows by chance.
        offsets = _OFFSETS + _IS_NOISE * CHANCE_ERROR_COUNT / max(self.meta_features.row_count, 1)
        points = np.log(np.array(rows) + offsets) / _SCALES
        return np.asarray((points[1:] - points[0]) ** 2)

    def _compute_similarities(self, family: str = "") -> list[float]:
        """Return each case's similarity from 0 to 1, as it matters to the methods of `family`."""
        distances = self._squared_differences.mean(axis=1)
        if names := _KEY_FEATURES.get(family):
            differences = self._squared_differences[:, [*map(MetaFeatures._fields.index, names)]]
            # Another issue's amount is no evidence: wrong cells do not imply right labels.
            distances = self._squared_differences[:, ~_IS_ISSUE].mean(axis=1)
            distances += KEY_FEATURE_SHARE * (differences.mean(axis=1) - distances)
        return list(map(float, np.exp(-distances)))

    def find_neighbors(self) -> list[tuple[Case, float]]:
        """Return each near table or variant with its similarity, the nearest first."""
        pairs = zip(self._comparable_cases, self._compute_similarities(), strict=True)
        neighbors: dict[str, tuple[Case, float]] = {}
        for case, similarity in sorted(pairs, key=lambda pair: -pair[1]):
            if similarity >= MIN_SIMILARITY:
                neighbors.setdefault(case.title, (case, similarity))
        return list(neighbors.values())

    @cached_property
    def estimates(self) -> dict[tuple[str, str], Estimate]:
        """The estimates by method and settings, in descending order of gain."""
        estimates = sorted(self._iter_estimates(), key=lambda item: -item.gain)
        return {(item.method, item.settings): item for item in estimates}

    def _iter_estimates(self) -> Iterator[Estimate]:
        evidence: dict[tuple[str, str], list[Evidence]] = defaultdict(list)
        similarities = cache(self._compute_similarities)
        for index, case in enumerate(self._comparable_cases):
            for outcome in case.outcomes:
                similarity = similarities(outcome.method.partition(".")[0])[index]
                if similarity >= MIN_SIMILARITY:
                    key = outcome.method, outcome.settings
                    evidence[key].append(Evidence(case, similarity, outcome))
        for items in evidence.values():
            items.sort(key=lambda item: -item.similarity)
            # Gains in different metrics cannot be averaged.
            metrics = [item.case.metric for item in items]
            metric = self.metric if self.metric in metrics else metrics[0]
            items = [item for item in items if item.case.metric == metric]
            yield Estimate.from_evidence(items[:NEIGHBOR_COUNT])
