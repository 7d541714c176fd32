"""Entities that a part of an identifier names. The target is never read."""

import numpy as np
import polars as pl

from pulcro.core.columns import Role
from pulcro.core.table import IntArray, Table
from pulcro.diagnosis.column_names import (
    PERSON_WORDS,
)
from pulcro.diagnosis.dependence.result import Dependence, describe_entities
from pulcro.diagnosis.dependence.row_similarity import explain_similarity
from pulcro.diagnosis.identifiers import (
    sample_row_indices,
    select_middle_rows,
)

_MIN_MATCHED_FRACTION = 0.9  # of the identifiers that must have a part
# The parts of an identifier that may name an entity: its first words, a later word or a number.
_PREFIX_PATTERNS = tuple(rf"^([\W_]*(?:[^\W_]+[\W_]+){{{count}}})" for count in range(1, 6))
_WORD_PATTERNS = tuple(rf"^[\W_]*(?:[^\W_]+[\W_]+){{{index}}}([^\W_]+)" for index in range(1, 7))
_NUMBER_PATTERNS = tuple(rf"^\D*(?:\d+\D+){{{index}}}(\d+)" for index in range(4))
_DATE_SUFFIX = r"(^|\D)(19|20)\d\d([\W_]?[01]\d([\W_]?[0-3]\d)?)?[\W_]*$"
_PERSON_PREFIX = rf"(?i)(^|[\W_])({'|'.join(sorted(PERSON_WORDS))}|pt|pat|sub)[\W_]?\d+[\W_]*$"


def find_embedded_entities(table: Table) -> Dependence | None:
    """Return the identifier that names a repeated entity in a part, such as P012 in P012_img3."""
    candidates = []
    for name in table.get_columns_by_role(Role.IDENTIFIER):
        if table[name].dtype != pl.String or not table[name].count():
            continue
        rows = select_middle_rows(table[name], sample_row_indices(len(table)))
        texts = table[name].gather(rows)
        if not _may_embed_entities(texts):
            continue
        for pattern in list_part_patterns(texts):
            parts = texts.str.extract(pattern)
            if evidence := _explain_embedded_entity(table, name, rows, parts):
                keys = table[name].str.extract(pattern)
                reason = describe_entities(f'A part of "{name}" identifies', keys, evidence)
                candidates.append((parts.n_unique(), Dependence(Role.GROUP, name, reason, pattern)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _may_embed_entities(texts: pl.Series) -> bool:
    """Rule out phrases, such as names, before their parts are extracted with costly patterns."""
    max_unmatched_count = (1 - _MIN_MATCHED_FRACTION) * len(texts)
    has_phrases = texts.str.contains(r"\s").sum() > max_unmatched_count + 1
    return not has_phrases or texts.str.contains(r"\d").sum() >= _MIN_MATCHED_FRACTION * len(texts)


def _explain_embedded_entity(
    table: Table, name: str, rows: IntArray, parts: pl.Series
) -> str | None:
    """Return the evidence that `parts`, from identifier `name` at `rows`, identify entities."""
    if parts.count() < _MIN_MATCHED_FRACTION * len(parts):
        return None
    rows, parts = rows[parts.is_not_null().to_numpy()], parts.drop_nulls()
    group_sizes = parts.unique_counts().to_numpy()
    if len(group_sizes) < 10 or group_sizes.mean() < 1.2 or group_sizes.max() > 0.2 * len(parts):
        return None
    if parts.str.contains(_PERSON_PREFIX).all():
        return "is written like their identifier"
    if len(group_sizes) < 20 or parts.str.contains(_DATE_SUFFIX).all():
        return None
    # The rest must count the entity's rows, unlike the rest of a phone number or a product name.
    texts = table[name].gather(rows)
    remainders = [text.replace(part, "", 1) for text, part in zip(texts, parts, strict=True)]
    if texts.str.contains(r"\s").any() or len(set(remainders)) > len(parts) / 4:
        return None
    keys = parts.rank("dense").to_numpy().astype(np.int64)
    return explain_similarity(table, [name], rows, keys)


def list_part_patterns(texts: pl.Series) -> tuple[str, ...]:
    """Return the regular expressions that capture the parts of `texts` that may name an entity."""
    # In a hash, the digits belong to no field.
    has_number_fields = texts.str.count_matches(r"\d+").n_unique() == 1
    return _PREFIX_PATTERNS + _WORD_PATTERNS + _NUMBER_PATTERNS * has_number_fields
