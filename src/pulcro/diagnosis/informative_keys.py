"""Columns that are unique like identifiers, but tell a model about rows that it has not seen."""

import numpy as np
import polars as pl

from pulcro.core.columns import Task
from pulcro.core.table import IntArray, Table, encode_categories
from pulcro.diagnosis.association import (
    MAX_P_VALUE,
    compute_association,
    compute_group_means,
    encode_target,
)
from pulcro.diagnosis.column_names import (
    NAME_WORDS,
    PERSON_WORDS,
    PRODUCT_WORDS,
    is_id_name,
    make_word_set,
    split_words,
)

_PERSONAL_WORDS = PERSON_WORDS | make_word_set("""
    surname fullname username first last given family nick member passenger owner contact file
    filename path email
""")
# The names that pandas, R and the readers give to an exported index.
_INDEX_WORDS = make_word_set("unnamed column row rows rowname rownames obs x v level")
_HONORIFIC = r"(?i)\b(mr|mrs|ms|miss|dr)\b"
_FILE_EXTENSION = r"\.\pL\w{1,3}$"
_MIN_SHARED_WORDS = 5
_MIN_ROWS = 30


def is_informative_key(table: Table, name: str, values: pl.Series, rows: IntArray) -> bool:
    """Return whether the mostly unique `values` of column `name` are a feature, by its `rows`."""
    if values.dtype.is_numeric():
        return _is_predictive_number(table, name, rows)
    return are_product_names(table, name, rows)


def are_product_names(table: Table, name: str, rows: IntArray) -> bool:
    """Return whether column `name` describes things in shared words, as "Kia Ceed 1.6" does."""
    name_words = set(split_words(name))
    if table[name].dtype != pl.String or is_id_name(name) or name_words & _PERSONAL_WORDS:
        return False
    texts = table[name].gather(rows).drop_nulls().unique().str.to_lowercase()
    if texts.str.contains(f"{_HONORIFIC}|{_FILE_EXTENSION}").sum() > len(texts) / 3:
        return False
    if not _have_shared_words(texts):
        return False
    # A person's name is up to four words without a digit.
    is_personal = texts.str.contains(r"^[^\d\s]+(\s+[^\d\s]+){0,3}$").sum() >= 0.9 * len(texts)
    return (
        not is_personal
        or (not PRODUCT_WORDS.isdisjoint(name_words - NAME_WORDS) or "title" in name_words)
        or _is_first_word_predictive(table, name, rows)
    )


def _have_shared_words(texts: pl.Series) -> bool:
    """Return whether many of the distinct `texts` have a word that others, but not all, have."""
    words = (
        pl.DataFrame({"word": texts.str.extract_all(r"\S+").list.unique()})
        .with_row_index("text")
        .explode("word")
        .filter(pl.col("word").str.contains(r"\pL"))
        .filter(pl.len().over("word").is_between(3, 0.9 * len(texts)))
    )
    return words["word"].n_unique() >= _MIN_SHARED_WORDS and (
        words["text"].n_unique() >= 0.3 * len(texts)
    )


def _is_first_word_predictive(table: Table, name: str, rows: IntArray) -> bool:
    """Return whether different names with one first word have similar targets, as brands do."""
    sample = _select_labeled_rows(table, name, rows)
    if sample is None:
        return False
    # One observation for each name, so that a repeated person is no evidence.
    means = compute_group_means(encode_categories(sample[name]), encode_target(sample))
    first_words = sample[name].unique().sort().str.extract(r"(\S+)").fill_null("")
    association = compute_association(encode_categories(first_words), means)
    return association.p_value <= MAX_P_VALUE and association.explained_fraction >= 0.2


def _is_predictive_number(table: Table, name: str, rows: IntArray) -> bool:
    """Return whether column `name` is a rank or a catalog number that predicts the target.

    The index of a table that was sorted and then shuffled also predicts it, but without noise.
    """
    name_words = set(split_words(name))
    is_catalog_number = is_id_name(name) and not PRODUCT_WORDS.isdisjoint(name_words)
    if name_words <= _INDEX_WORDS or (is_id_name(name) and not is_catalog_number):
        return False
    sample = _select_labeled_rows(table, name, rows)
    if sample is None or not sample[name].dtype.is_numeric():
        return False
    values = sample[name].cast(pl.Float64).to_numpy()
    if is_catalog_number:
        if np.ptp(values) < 2 * len(table):
            return False  # a counter, whereas a catalog leaves gaps between its series
    elif not 0.2 < np.mean(np.diff(values) > 0) < 0.8:
        return False  # in row order
    scores = encode_target(sample)[np.argsort(values, kind="stable")]
    bin_count = int(np.clip(len(scores) // 20, 3, 20))
    association = compute_association(np.arange(len(scores)) * bin_count // len(scores), scores)
    # Without runs, adjacent rows differ as much as any two rows of a bin (von Neumann's ratio).
    adjacent_variance = (np.diff(scores, axis=0) ** 2).sum(axis=1).mean() / 2
    return bool(
        association.p_value <= MAX_P_VALUE
        and association.explained_fraction <= (0.97 if table.task is Task.REGRESSION else 0.75)
        and adjacent_variance
        >= (0.25 if is_catalog_number else 0.6) * association.residual_variance
    )


def _select_labeled_rows(table: Table, name: str, rows: IntArray) -> Table | None:
    """Return column `name` and the target at the `rows` that have both, or None if too few do."""
    if table.target is None:
        return None
    sample = table.select([name, table.target]).take(rows)
    sample = sample.take(sample.count_missing(sample.columns) == 0)
    return sample if len(sample) >= _MIN_ROWS else None
