"""Columns that identify repeated entities by themselves. The target is never read."""

import numpy as np
import polars as pl

from pulcro.core.table import IntArray, Table
from pulcro.diagnosis.column_names import (
    ENTITY_WORDS,
    MEASURE_WORDS,
    NAME_WORDS,
    PERSON_WORDS,
    is_id_name,
    make_word_set,
    split_words,
)
from pulcro.diagnosis.dependence.result import describe_entities
from pulcro.diagnosis.dependence.row_similarity import explain_similarity
from pulcro.diagnosis.identifiers import (
    are_codes,
    are_timestamps,
    are_years,
    compute_true_fraction,
    count_common_digits,
    get_id_values,
    sample_row_indices,
    select_middle_rows,
)
from pulcro.diagnosis.informative_keys import are_product_names

CATEGORY_WORDS = make_word_set("""
    type category class kind group status level grade tier segment model brand make colour color
    country nation state region province county district city town neighbourhood neighborhood
    zone zip zipcode postcode postal location department occupation job industry sector language
    currency diagnosis diag icd reason source channel method genre species street house floor
""")
# In a wide table, ids are among this many first or last columns, or have an id name.
_OUTER_COLUMN_COUNT = 30


def find_entity_columns(table: Table) -> dict[str, str]:
    sample_indices, names = sample_row_indices(len(table)), table.get_feature_names()
    outer_names = {*names[:_OUTER_COLUMN_COUNT], *names[-_OUTER_COLUMN_COUNT:]}
    candidates = []
    for name in names:
        if name not in outer_names and not is_id_name(name) and not get_entity_word(name):
            continue
        values = get_id_values(table, name, sample_indices)
        if values is None or values.count() < len(table) / 2:
            continue
        if evidence := _explain_entity(table, name, values, sample_indices):
            entity_count = values.drop_nulls().n_unique()
            reason = describe_entities(f'"{name}" identifies', values, evidence)
            # Prefer the coarsest entity: grouping by customer also keeps each order together.
            word = get_entity_word(name)
            sort_key = (word not in PERSON_WORDS, not word, not is_id_name(name))
            candidates.append((sort_key, entity_count, name, reason))
    return {name: reason for *_, name, reason in sorted(candidates)}


def get_entity_word(name: str) -> str:
    """Return the entity word in `name`, or "" if the name refers to anything else.

    >>> [get_entity_word(name) for name in ("Patient", "id_user", "FileName", "customer_type")]
    ['patient', 'user', 'file', '']
    """
    name_words = split_words(name)
    if name_words[:1] == ["id"]:
        name_words = name_words[1:]
    elif is_id_name(name) or not NAME_WORDS.isdisjoint(name_words[-1:]):
        name_words = name_words[-2:-1]
    return name_words[-1] if name_words and set(name_words) <= ENTITY_WORDS else ""


def _explain_entity(
    table: Table, name: str, values: pl.Series, sample_indices: IntArray
) -> str | None:
    """Return the evidence that a column identifies entities, or None if there is none."""
    name_words, entity_word = set(split_words(name)), get_entity_word(name)
    if not entity_word and name_words & (CATEGORY_WORDS | MEASURE_WORDS):
        return None
    has_id_name = is_id_name(name) and bool(entity_word or "code" not in name_words)
    sample_values = values.gather(sample_indices).drop_nulls()
    group_sizes = sample_values.unique_counts().to_numpy()
    min_groups, max_fraction = (
        (5, 0.35) if entity_word in PERSON_WORDS or (entity_word and has_id_name) else (13, 0.1)
    )
    if len(group_sizes) < min_groups or group_sizes.max() > max_fraction * len(sample_values):
        return None
    is_contiguous = sample_values.rle_id()[-1] < 1.1 * len(group_sizes) < 0.75 * len(sample_values)
    if values.dtype == pl.String:
        # Words are categories, such as school subjects, unless their cardinality is high.
        has_many_values = len(group_sizes) >= (
            13 if name_words & NAME_WORDS else max(30, len(sample_values) / 25)
        )
        is_named = entity_word or name_words == {"name"}
        is_plausible = are_codes(sample_values) or (
            has_many_values and is_named and not are_product_names(table, name, sample_indices)
        )
    else:
        is_plausible = (entity_word and is_contiguous) or _are_id_numbers(values, sample_values)
    if not (has_id_name or is_plausible):
        return None
    rows = select_middle_rows(values, sample_indices)
    keys = values.gather(rows).rank("dense").to_numpy().astype(np.int64)
    mean_size = len(rows) / int(keys.max())
    group_count = values.count() / mean_size
    has_many_small_groups = group_count >= 30 and mean_size <= 25
    if mean_size < 1.1:
        return None
    if entity_word or (has_id_name and has_many_small_groups):
        return "is named like their identifier"
    if values.dtype == pl.String and group_count >= 100 and mean_size <= 10:
        return "its values are too many and too rare to be categories"
    if "code" in name_words:
        return None  # codes that are neither many nor rare are categories
    is_balanced = group_sizes.max() == group_sizes.min()
    if not (
        has_many_small_groups
        or ((is_contiguous or has_id_name) and (group_count >= 30 or is_balanced))
    ):
        return None
    return explain_similarity(table, [name], rows, keys)


def _are_id_numbers(values: pl.Series, sample_values: pl.Series) -> bool:
    """Return whether numbers are long and of equal length, or form a sequence such as 1, 2, 3."""
    unique_values = sample_values.unique().sort().cast(pl.Float64)
    if are_years(unique_values) or are_timestamps(unique_values):
        return False
    if count_common_digits(values) >= 7:
        return compute_true_fraction(unique_values % 10 > 0) > 0.5
    minimum, span = values.bottom_k(1).item(), unique_values[-1] - unique_values[0] + 1
    # Measurements have sparse tails, whereas ids are uniform over their range.
    tail_fraction = min(
        compute_true_fraction(sample_values < minimum + span / 4),
        compute_true_fraction(sample_values >= minimum + span * 3 / 4),
    )
    if 1 < minimum < 100 or tail_fraction < 0.05 or span > len(values):
        return False
    return bool(values.n_unique() >= 0.8 * span)
