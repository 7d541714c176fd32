"""A search for keys under which rows share their target: several columns, or a part of a name.

Its results are candidates. `evaluation.entity_check` confirms them with models.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role, Task
from pulcro.core.duplicates import find_first_duplicate
from pulcro.core.table import IntArray, Table, is_integer_valued
from pulcro.diagnosis.column_names import ENTITY_WORDS, NAME_WORDS, is_id_name, split_words
from pulcro.diagnosis.dependence.embedded_entities import list_part_patterns
from pulcro.diagnosis.dependence.result import Dependence
from pulcro.diagnosis.dependence.row_similarity import (
    compute_similarity_ratios,
    describe_similarity,
)
from pulcro.diagnosis.identifiers import sample_row_indices
from pulcro.diagnosis.leaks.lookup import MISSING_CODE, rank_dense
from pulcro.tables.type_inference.quantity_parsers import QuantityParser

MIN_ENTITIES = 15
_MIN_SAMPLE_SIZE = 3_000
_MAX_COLUMNS_BY_KEY_SIZE = {1: 14, 2: 14, 3: 7}
_MAX_VARIANCE_RATIO = 0.7  # of the target: within a key, over that within any part of the key
_MAX_NAMED_RATIO = 0.2  # the same over all rows, for a named key without similar features
_MIN_VARIANCE_GAIN = 0.15  # the fraction of the variance in all rows that only the key explains
_MAX_CANDIDATES = 2


def find_entity_keys(table: Table, sample_fraction: float = 1) -> list[Dependence]:
    """Return the keys that may identify entities, best first. `reason` holds only the evidence.

    `table` is a uniform sample of `sample_fraction` of the rows.
    """
    labeled_rows = np.flatnonzero(table.labels.is_not_null().to_numpy())
    if len(labeled_rows) < 2 * MIN_ENTITIES or not table.get_feature_names():
        return []
    # A sample of n of N rows has at least n² / 2N pairs of rows with one key: here, about 300.
    row_count = len(labeled_rows) / sample_fraction
    sample_size = max(_MIN_SAMPLE_SIZE, int(25 * row_count**0.5))
    rows = labeled_rows[sample_row_indices(len(labeled_rows), sample_size)]
    # In random order, so that the pairs within a key are not neighbors in the file.
    sample = table.take(np.random.default_rng(0).permutation(rows))
    # Every split already keeps duplicates together.
    first_rows = find_first_duplicate(sample, sample.get_equality_key())
    search = _KeySearch(sample.take(first_rows == np.arange(len(sample))), len(rows) / row_count)
    # Keys with equal scores group the rows alike, so the first stands for all.
    candidates = dict(reversed([*search.iter_text_parts(), *search.iter_column_sets()]))
    keys = (search.add_evidence(candidates[score]) for score in sorted(candidates)[:4])
    return list(islice(filter(None, keys), _MAX_CANDIDATES))


class _KeySearch:
    def __init__(self, sample: Table, sample_fraction: float) -> None:
        self.sample, self.sample_fraction = sample, sample_fraction
        self.is_regression = sample.task is Task.REGRESSION
        self.targets = sample.labels.rank("min").to_numpy().astype(np.int64)
        # If each class had only a few keys, they would be names of the classes.
        class_count = 0 if self.is_regression else sample.labels.n_unique()
        self.min_entities = max(MIN_ENTITIES, 3 * class_count)
        self.codes: dict[str, IntArray] = {}
        self.total_variance = self.measure_pairs(np.ones(len(sample), np.int64))[0]

    def measure_pairs(self, keys: IntArray) -> tuple[float, int]:
        """Return the mean squared target distance of pairs with one key, and the pair count.

        The count is 0 if the keys are too few or too uneven to be entities.
        """
        row_count = len(keys)
        # Sorting the row index with the key is faster than a stable argsort.
        packed = np.sort((keys * row_count + np.arange(row_count))[keys != MISSING_CODE])
        sorted_keys, order = np.divmod(packed, row_count)
        is_pair = sorted_keys[1:] == sorted_keys[:-1]
        differences = np.diff(self.targets[order])[is_pair]
        if not len(differences):
            return np.inf, 0
        sizes = np.diff(np.flatnonzero(~is_pair), prepend=-1, append=len(is_pair))
        are_entities = (sizes > 1).sum() >= self.min_entities and sizes.max() <= row_count / 10
        variance = np.mean(differences**2 if self.is_regression else differences != 0)
        return float(variance), len(differences) * bool(are_entities)

    def score_key(self, variance: float, pair_count: int, reference: float) -> float | None:
        """Return the rank of a key, lower first, or None unless it clearly beats `reference`."""
        if not pair_count or not 0 < reference < np.inf:
            return None
        # A mismatch is a Bernoulli variable, and a squared difference deviates by about its mean.
        standard_error = (
            1.3 * reference if self.is_regression else reference**0.5
        ) / pair_count**0.5
        if variance > min(_MAX_VARIANCE_RATIO * reference, reference - 4 * standard_error):
            return None
        # The fraction of rows that follow another with their key, in the sample and in all rows.
        pair_fraction = pair_count / len(self.sample)
        pair_fraction /= pair_fraction + (1 - pair_fraction) * self.sample_fraction
        if pair_fraction * (reference - variance) < _MIN_VARIANCE_GAIN * self.total_variance:
            return None
        return -pair_fraction * (1 - variance / self.total_variance)

    def iter_text_parts(self) -> Iterator[tuple[float, Dependence]]:
        for name in self.sample.get_columns_by_role(Role.IDENTIFIER)[:5]:
            texts = self.sample[name]
            # The words of a person's name are not identifiers.
            if texts.dtype != pl.String or not texts.head(200).str.contains(r"[\d_/]|\.\w").any():
                continue
            for pattern in list_part_patterns(texts.drop_nulls()):
                first_parts = texts.head(200).str.extract(pattern)
                if first_parts.count() < 0.9 * len(first_parts) or first_parts.n_unique() < 5:
                    continue
                pairs = self.measure_pairs(rank_dense(texts.str.extract(pattern)))
                if (score := self.score_key(*pairs, self.total_variance)) is not None:
                    yield score, Dependence(Role.GROUP, name, "", pattern)

    def iter_column_sets(self) -> Iterator[tuple[float, Dependence]]:
        self.codes = {name: rank_dense(self.sample[name]) for name in self.list_key_columns()}
        variances: dict[tuple[str, ...], float] = {(): self.total_variance}
        for size, column_count in _MAX_COLUMNS_BY_KEY_SIZE.items():
            for names in combinations(list(self.codes)[:column_count], size):
                reference = min(variances[subset] for subset in combinations(names, size - 1))
                variances[names], pair_count = self.measure_pairs(self.combine_codes(names))
                score = self.score_key(variances[names], pair_count, reference)
                # `entity_columns` judges the single columns that are not text.
                is_new = size > 1 or self.sample.columns[names[0]].kind is ColumnKind.TEXT
                if is_new and score is not None:
                    yield score, Dependence(Role.GROUP, names[0], "", key_columns=names)

    def list_key_columns(self) -> list[str]:
        """Return the features most likely to be in a key: by name, then by position."""
        names = [name for name in self.sample.get_feature_names() if _is_label(self.sample, name)]
        names.sort(key=lambda name: not _has_key_name(name))
        return names[: max(_MAX_COLUMNS_BY_KEY_SIZE.values())]

    def combine_codes(self, names: tuple[str, ...]) -> IntArray:
        """Return keys in the lexicographic order of `names`, missing if any column is."""
        keys = self.codes[names[0]]
        for name in names[1:]:
            codes = self.codes[name]
            keys = (keys * (codes.max() + 1) + codes) * (np.minimum(keys, codes) != MISSING_CODE)
        return keys

    def add_evidence(self, key: Dependence) -> Dependence | None:
        """Return `key` with its evidence, or None if it looks like an ordinary predictor."""
        names = key.columns
        orderings: list[tuple[IntArray, int | None]]
        if key.group_pattern:
            orderings = [(rank_dense(key.extract_keys(self.sample.values)), None)]
        else:
            # Each column varies last once, with the others fixed. A similarity that is absent in
            # one ordering is explained by a subset of the key, as a postcode explains a latitude.
            orderings = [
                (self.combine_codes(names[i:] + names[:i]), int(self.codes[names[i - 1]].max()) + 1)
                for i in range(len(names))
            ]
        ratios = []
        for keys, block_size in orderings:
            # The lowest keys, because a random sample of the rows would lose their pairs.
            rows = np.argsort(keys, kind="stable")[np.sum(keys == MISSING_CODE) :][:5_000]
            ratios.append(
                compute_similarity_ratios(self.sample, names, rows, keys[rows], block_size)
            )
        evidence = describe_similarity(np.max(ratios, axis=0))
        is_named = key.group_pattern or any(map(_has_key_name, names))
        if is_named and self.measure_pairs(keys)[0] <= _MAX_NAMED_RATIO * self.total_variance:
            evidence = evidence or "the rows of each have nearly the same target"
        return replace(key, reason=evidence) if evidence else None


def _is_label(table: Table, name: str) -> bool:
    """Return whether a column could label its rows. Equal measurements mark a kind of product."""
    column, values = table.columns[name], table[name]
    if values.count() < 0.9 * len(values):
        return False
    if column.kind is ColumnKind.NUMBER:
        has_unit = isinstance(column.parser, QuantityParser) and bool(column.parser.unit)
        return not has_unit and is_integer_valued(values.drop_nulls())
    return column.kind is ColumnKind.DATE or values.dtype == pl.String


def _has_key_name(name: str) -> bool:
    last_word = split_words(name)[-1:]
    return is_id_name(name) or not (ENTITY_WORDS | NAME_WORDS - {"title"}).isdisjoint(last_word)
