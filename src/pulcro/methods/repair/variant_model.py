"""The state of `repair.variants` for one column."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated

import polars as pl

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.stored_names import stored_as
from pulcro.knowledge.name_matching import normalize_category
from pulcro.methods.repair.boolean_variants import BooleanSpellings
from pulcro.methods.repair.typos import TypoScore
from pulcro.methods.repair.variant_scores import VariantEvidence, normalize_spacing


@dataclass(frozen=True)
class VariantModel:
    # the valid categories and their counts, most frequent first
    categories: Annotated[dict[str, int], stored_as("levels")]
    variants: dict[str, str]
    min_typo_score: Annotated[TypoScore, stored_as("least")] = TypoScore.STRONG
    evidence: VariantEvidence = field(default_factory=VariantEvidence)
    booleans: BooleanSpellings | None = None  # set for a boolean column

    def match_boolean(self, text: str) -> tuple[str, float] | None:
        return self.booleans.match_text(text) if self.booleans else None


def add_variants(model: VariantModel, new_variants: dict[str, str]) -> VariantModel:
    """Return `model` with the categories in `new_variants` merged into their canonical forms."""
    if not new_variants:
        return model
    new_variants = {
        observed: canonical
        for observed, canonical in new_variants.items()
        if canonical not in new_variants
    }
    counts: dict[str, int] = defaultdict(int)
    for category, count in model.categories.items():
        counts[new_variants.get(category, category)] += count
    variants = {
        observed: new_variants.get(canonical, canonical)
        for observed, canonical in model.variants.items()
    }
    categories = dict(sorted(counts.items(), key=lambda item: -item[1]))
    return replace(model, categories=categories, variants=variants | new_variants)


def drop_rare_values(
    model: VariantModel, counts: pl.DataFrame, declared_values: set[str]
) -> VariantModel:
    """Remove undeclared rare text from the state. `_match_unseen` handles it at transform time."""
    frequent_counts = dict(counts.filter(pl.col("count") >= MIN_SHARED_ROWS).rows())
    shared_texts = {*frequent_counts, *map(normalize_spacing, frequent_counts)}
    categories = {
        category: count
        for category, count in model.categories.items()
        if category in shared_texts
        or (declared_values and normalize_category(category) in declared_values)
    }
    variants = {
        observed: canonical
        for observed, canonical in model.variants.items()
        if observed in frequent_counts and canonical in categories
    }
    variant_counts = {observed: frequent_counts[observed] for observed in variants}
    distinguishable = {
        variant: canonical
        for variant, canonical in model.evidence.distinguishable.items()
        if {variant, canonical} <= categories.keys()
    }
    evidence = replace(
        model.evidence, variant_counts=variant_counts, distinguishable=distinguishable
    )
    return replace(model, categories=categories, variants=variants, evidence=evidence)


def add_declared_values(
    model: VariantModel, declared_values: set[str], is_declared: bool
) -> VariantModel:
    """Keep declared values as categories, however rare. `repair.constraints` maps them."""
    protected_values = {
        observed
        for observed, canonical in model.variants.items()
        if normalize_category(observed) in declared_values
        and normalize_category(observed) != normalize_category(canonical)
    }
    normalized_values = {
        normalize_category(category) for category in (*model.categories, *protected_values)
    }
    extra_categories = sorted(protected_values | (declared_values - normalized_values))
    return replace(
        model,
        categories=model.categories | dict.fromkeys(extra_categories, 1),
        evidence=replace(model.evidence, is_declared=is_declared),
        variants={
            observed: canonical
            for observed, canonical in model.variants.items()
            if observed not in protected_values
        },
    )
