"""Categories that are typos: the cell error model fits them, and a recipe matches them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.methods.repair.two_sample_test import TwoSampleTest
from pulcro.methods.repair.typos import TypoScore, extract_signature, get_max_edits, score_typo
from pulcro.methods.repair.variant_forms import are_categories_different
from pulcro.methods.repair.variant_model import VariantModel, add_variants

MAX_CANONICAL_CATEGORIES = 1000  # the most frequent categories, to which a typo may be mapped
MIN_TESTED_ROWS = 5  # of a typo, for a test of whether its rows differ
# By `TypoScore`, the odds of a typo against a valid category, before the column shows any.
_PRIOR_ODDS = np.array([0.1, 0.3, 1.5, 8.0])
_PRIOR_WEIGHT = 4.0  # in categories


@dataclass(frozen=True)
class Typo:
    observed: str
    canonical: str
    score: TypoScore


def merge_typos(
    model: VariantModel,
    probabilities: Mapping[str, float],
    name: str,
    two_sample_test: TwoSampleTest,
) -> VariantModel:
    """Merge the categories that are typos by `probabilities`, which the cell error model gives.

    A recipe stores no rare text, so it matches that by the mean probability of its `TypoScore`.
    """
    counts = model.categories
    max_count = max(counts.values(), default=0)
    rare_counts = {category: count for category, count in counts.items() if 3 * count <= max_count}
    typos = list(find_typos(rare_counts, counts))
    rare_count = sum(
        count < MIN_SHARED_ROWS and probabilities.get(category, 0) < 0.5
        for category, count in counts.items()
    )
    odds = _PRIOR_ODDS / (1 + rare_count / 10)
    totals, typo_counts = _PRIOR_WEIGHT * odds / (1 + odds), np.full(len(TypoScore), _PRIOR_WEIGHT)
    for typo in typos:
        totals[typo.score] += probabilities.get(typo.observed, 0)
        typo_counts[typo.score] += 1
    means = totals / typo_counts
    min_typo_score = TypoScore.STRONG
    while min_typo_score > TypoScore.WEAK and means[min_typo_score - 1] >= 0.5:
        min_typo_score = TypoScore(min_typo_score - 1)
    corrections = {
        typo.observed: typo.canonical
        for typo in typos
        if typo.score >= min_typo_score and probabilities.get(typo.observed, 0) >= 0.5
        if counts[typo.observed] < MIN_TESTED_ROWS
        or not are_categories_different(two_sample_test, name, typo.observed, typo.canonical)
    }
    # Map a typo of a typo to the original category.
    corrections = {
        observed: corrections.get(canonical, canonical)
        for observed, canonical in corrections.items()
    }
    evidence = replace(model.evidence, typo_probabilities=tuple(means.round(2).tolist()))
    return add_variants(
        replace(model, min_typo_score=min_typo_score, evidence=evidence), corrections
    )


def find_typos(rare_counts: dict[str, int], categories: dict[str, int]) -> Iterator[Typo]:
    """Yield, for each rare category, the far more frequent one that it may be a typo for."""
    blocks: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for category in list(categories)[:MAX_CANONICAL_CATEGORIES] if rare_counts else ():
        blocks[extract_signature(category.strip())][1].append(category)
    for category in rare_counts:
        if block := blocks.get(extract_signature(category.strip())):
            block[0].append(category)
    for rare_values, frequent_values in blocks.values():
        if not rare_values:
            continue
        normalized_sides = [
            [category.strip().lower() for category in side]
            for side in (rare_values, frequent_values)
        ]
        edits = process.cdist(
            *normalized_sides, scorer=OSA.distance, score_cutoff=4, dtype=np.uint8
        )
        is_near = (edits > 0) & (
            edits <= [get_max_edits(len(category)) for category in normalized_sides[1]]
        )
        for row in np.flatnonzero(is_near.any(axis=1)):
            category = rare_values[row]
            indices = [
                index
                for index in np.flatnonzero(is_near[row])
                if categories[frequent_values[index]] >= 3 * rare_counts[category]
            ]
            min_distance = min((edits[row, index] for index in indices), default=0)
            candidates = [
                frequent_values[index] for index in indices if edits[row, index] == min_distance
            ]
            if typo := _select_best_typo(category, candidates, categories):
                yield typo


def _select_best_typo(category: str, candidates: list[str], counts: dict[str, int]) -> Typo | None:
    def compute_weight(typo: Typo) -> float:
        # A letter can be deleted in one way, but inserted or substituted in many.
        is_deletion = len(category.strip()) < len(typo.canonical.strip())
        return counts[typo.canonical] * (20 if is_deletion or typo.score is TypoScore.STRONG else 1)

    typos = [
        Typo(category, canonical, score_typo(category.strip(), canonical.strip()))
        for canonical in candidates
    ]
    typos = sorted((typo for typo in typos if typo.score), key=compute_weight, reverse=True)
    is_unambiguous = len(typos) == 1 or (
        len(typos) > 1 and compute_weight(typos[0]) >= 4 * compute_weight(typos[1])
    )
    return typos[0] if is_unambiguous else None
