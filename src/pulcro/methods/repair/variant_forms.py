"""Categories that differ only in case, spaces, accents or punctuation."""

import polars as pl

from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.methods.repair.two_sample_test import TwoSampleTest
from pulcro.methods.repair.variant_model import VariantModel, add_variants
from pulcro.methods.repair.variant_scores import VariantEvidence, normalize_spacing


def normalize_forms(categories: list[str] | pl.Series) -> pl.Series:
    """Return `categories` without case, accents and punctuation. Signs and digits are kept."""
    form = pl.first().str.normalize("NFKD").str.to_lowercase()
    form = form.str.replace_all(r"(\p{Latin})\p{Mn}+", "$1").str.replace_all(r"\p{Cf}", "")
    form = form.str.replace_all(r"\s+", " ").str.strip_chars().str.replace(r"(\w)\.$", "$1")
    form = form.str.replace_all(r"(\p{L})[ _.'-]+(\p{L})", "$1$2")
    form = form.str.replace_all(r" ?([^\w ]) ?", "$1").str.replace(r"^(-?\d+)\.0+$", "$1")
    return pl.DataFrame({"category": categories}, {"category": pl.String}).select(form).to_series()


def group_by_form(counts: pl.DataFrame, name: str, two_sample_test: TwoSampleTest) -> VariantModel:
    """Map the categories that share a normalized form to that form's canonical variant."""
    categories = dict(counts.rows())
    counts = counts.with_columns(form=normalize_forms(counts["cell"]))
    colliding = counts.filter(pl.col("form").is_duplicated())
    variants: dict[str, str] = {}
    distinguishable: dict[str, str] = {}
    if len(colliding):
        cell = pl.col("cell")
        style = (cell == cell.str.to_lowercase()) * 2 + (cell == cell.str.to_uppercase())
        trimmed = cell.str.normalize("NFC").str.strip_chars().str.replace_all(r"\s+", " ")
        is_trimmed = cell == trimmed
        modal_style = counts.select(style).item(0, 0)
        # Small counts are noisy, so favor a trimmed variant in the column's letter case.
        weight = pl.col("count") * (1 + 3 * is_trimmed) * (1 + 1.5 * (style == modal_style))
        # Among the spacings of one text, the trimmed one wins however rare it is.
        sort_keys = weight.max().over(trimmed), is_trimmed, weight, cell
        sorted_counts = colliding.sort(sort_keys, descending=[True, True, True, False])
        for group in (
            sorted_counts.group_by("form", maintain_order=True).agg("cell")["cell"].to_list()
        ):
            variants |= _merge_variants(group, categories, name, two_sample_test)
            distinguishable |= {other: group[0] for other in group[1:] if other not in variants}
    return add_variants(
        VariantModel(categories, {}, evidence=VariantEvidence(distinguishable=distinguishable)),
        variants,
    )


def _merge_variants(
    group: list[str], counts: dict[str, int], name: str, two_sample_test: TwoSampleTest
) -> dict[str, str]:
    canonical = group[0]
    canonical_by_trimmed, variants = {normalize_spacing(canonical): canonical}, {}
    for variant in group[1:]:
        trimmed = normalize_spacing(variant)
        min_rows = (
            MIN_SHARED_ROWS
            if name == two_sample_test.table.target
            else max(5, counts[canonical] / 20)
        )
        is_frequent = counts[variant] >= min_rows
        if (
            trimmed not in canonical_by_trimmed
            and is_frequent
            and are_categories_different(two_sample_test, name, variant, canonical)
        ):
            canonical_by_trimmed[trimmed] = variant
        else:
            variants[variant] = canonical_by_trimmed.get(trimmed, canonical)
    return variants


def are_categories_different(
    two_sample_test: TwoSampleTest, name: str, category: str, other: str
) -> bool:
    first_mask, second_mask = (
        (two_sample_test.sample[name] == value).fill_null(False).to_numpy()
        for value in (category, other)
    )
    if name != two_sample_test.table.target:
        return two_sample_test.are_different(name, first_mask, second_mask)
    # Classes must be indistinguishable to be merged, so any significant difference counts.
    return two_sample_test.are_different(
        name, first_mask, second_mask, min_difference=0
    ) or two_sample_test.are_separated(first_mask, second_mask)
