"""Cells that violate a functional dependency, and the evidence for their expected value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pulcro.algorithms.functional_dependencies import Relation, UniqueCombinations
from pulcro.core.table import IntArray, Mask
from pulcro.methods.repair.typos import TypoScore, score_typo

_DIGIT_PAIR = re.compile(r"\d\d")


@dataclass(frozen=True)
class DependencyViolations:
    """The value combinations in which column `name` differs from its predicted value."""

    name: str
    combinations: UniqueCombinations
    relations: Sequence[Relation]

    @cached_property
    def _all_observed(self) -> pl.Series:
        text = self.combinations.texts[self.name]
        unparsed = self.combinations.unparsed.get(self.name)
        return text if unparsed is None else text.fill_null(unparsed)

    @cached_property
    def _all_predictions(self) -> list[tuple[Relation, pl.Series]]:
        return [
            (relation, relation.map_rows(self.combinations.texts))
            for relation in self.relations
            if relation.name == self.name
        ]

    @cached_property
    def indices(self) -> pl.Series:
        masks = [_to_mask(values != self._all_observed) for _, values in self._all_predictions]
        return pl.Series(np.flatnonzero(_union_masks(masks)))

    @cached_property
    def observed(self) -> pl.Series:
        return self._all_observed.gather(self.indices)

    @cached_property
    def _predictions(self) -> list[tuple[Relation, pl.Series]]:
        return [
            (relation, values.gather(self.indices)) for relation, values in self._all_predictions
        ]

    @cached_property
    def expected(self) -> pl.Series:
        """The value predicted by the most reliable of the violated relations."""
        value = self.observed.clear(len(self.observed))
        for _, values in self._predictions:
            value = value.fill_null(values.set(values.eq_missing(self.observed), None))
        return value

    def _get_cells(self, name: str) -> pl.Series:
        return self.combinations.texts[name].gather(self.indices)

    @cached_property
    def _evidence(self) -> list[tuple[str, Mask, Mask]]:
        """Each related column's name, and masks of where it supports and contradicts the value."""
        evidence = [
            (relation.keys[0], _to_mask(values == self.expected), _to_mask(values != self.expected))
            for relation, values in self._predictions
        ]
        for relation in self.relations:
            if (
                relation.keys == (self.name,)
                and relation.name not in self.combinations.absent_columns
            ):
                parent = self._get_cells(relation.name)
                matches_observed, matches_expected = (
                    relation.map_keys(keys) == parent for keys in (self.observed, self.expected)
                )
                evidence.append(
                    (
                        relation.name,
                        _to_mask(matches_expected & ~matches_observed),
                        _to_mask(~matches_expected & matches_observed),
                    )
                )
        return evidence

    @cached_property
    def is_uncontradicted(self) -> Mask:
        return ~_union_masks([contradicts for _, _, contradicts in self._evidence])

    @cached_property
    def is_declared(self) -> Mask:
        predictions = [
            values for relation, values in self._predictions if relation.source == "declared"
        ]
        return _union_masks([_to_mask(values == self.expected) for values in predictions])

    @cached_property
    def _equivalent_pairs(self) -> set[tuple[str, ...]]:
        """The pairs of columns that determine each other, such as a code and its name."""
        pairs = {(*relation.keys, relation.name) for relation in self.relations}
        return {pair for pair in pairs if pair[::-1] in pairs}

    @property
    def has_equivalent_column(self) -> bool:
        return any(self.name in pair for pair in self._equivalent_pairs)

    @cached_property
    def support_counts(self) -> IntArray:
        """The number of columns that support the expected value. Equivalent columns count once.

        All determinant columns also count once: shop, town and country all predict euros, and a
        valid payment in dollars contradicts them all.
        """
        parent_names = {
            relation.name for relation in self.relations if relation.keys == (self.name,)
        }
        support_by_column: dict[str, Mask] = {}
        for name, agrees, _ in self._evidence:
            equivalent_names = (
                other_name
                for other_name in support_by_column
                if other_name != self.name and (other_name, name) in self._equivalent_pairs
            )
            group_name = next(equivalent_names, name) if name in parent_names else self.name
            support_by_column[group_name] = support_by_column.get(group_name, agrees) | agrees
        return np.asarray(np.sum(list(support_by_column.values()), axis=0))

    @cached_property
    def _unknown_value_pairs(self) -> pl.DataFrame:
        """The distinct violations with a never-predicted value, flagged as typo or corrupted."""
        known_values = {
            value for relation, _ in self._all_predictions for value in relation.entries.values()
        }
        is_unknown = ~pl.col("observed").is_in(list(known_values))
        pairs = self._pairs.filter(is_unknown).unique(maintain_order=True)
        return pairs.with_columns(
            typo=pl.Series(
                [score_typo(*pair) >= TypoScore.FAIR for pair in pairs.rows()], dtype=pl.Boolean
            ),
            corrupted=pl.Series([is_corrupted(*pair) for pair in pairs.rows()], dtype=pl.Boolean),
        )

    @property
    def _pairs(self) -> pl.DataFrame:
        return pl.DataFrame({"observed": self.observed, "expected": self.expected})

    def list_typo_candidates(self) -> pl.DataFrame:
        """Return the undeclared violations whose `observed` value is a `typo` or `corrupted`."""
        declared_pairs = self._pairs.filter(self.is_declared)
        return self._unknown_value_pairs.filter(pl.col("typo") | pl.col("corrupted")).join(
            declared_pairs, ["observed", "expected"], "anti"
        )

    def find_misspelled(self, has_many_corrupted: bool) -> Mask:
        """Return a mask of the cells that misspell the expected value.

        Text in a numeric column is never a valid category.
        """
        classified_pairs = self._pairs.join(
            self._unknown_value_pairs, ["observed", "expected"], "left", maintain_order="left"
        )
        accepts_corrupted = has_many_corrupted | _to_mask(self._get_cells(self.name).is_null())
        return _to_mask(classified_pairs["typo"]) | (
            _to_mask(classified_pairs["corrupted"]) & accepts_corrupted
        )

    def format_evidence(self) -> pl.Series:
        """Return, for each violation, a text listing up to three cells that support `expected`."""
        agreement_by_column: dict[str, Mask] = {}
        for name, agrees, _ in self._evidence:
            agreement_by_column[name] = agreement_by_column.get(name, agrees) | agrees
        cells = [
            (f"{name} = " + self._get_cells(name)).set(pl.Series(~agrees), None).alias(str(index))
            for index, (name, agrees) in enumerate(agreement_by_column.items())
        ]
        joined_text = pl.concat_list(pl.all()).list.drop_nulls().list.head(3).list.join(" and ")
        return pl.DataFrame(cells).select(joined_text).to_series()


def is_corrupted(observed: str, expected: str) -> bool:
    """Return whether `observed` is `expected` with some characters substituted.

    A digit that replaces a digit does not count, because the result may be a valid value.

    >>> [is_corrupted(value, "35957") for value in ("3x9x7", "35958", "other")]
    [True, False, False]
    """
    if len(observed) != len(expected):
        return False
    substitutions = [
        observed_char + expected_char
        for observed_char, expected_char in zip(observed, expected, strict=True)
        if observed_char != expected_char
    ]
    # A faulty key or an OCR error substitutes the same character at many positions.
    max_fraction = 0.6 if len({pair[0] for pair in substitutions}) == 1 else 0.3
    return len(substitutions) <= max_fraction * len(expected) and not any(
        map(_DIGIT_PAIR.fullmatch, substitutions)
    )


def _to_mask(flags: pl.Series) -> Mask:
    return flags.fill_null(False).to_numpy()


def _union_masks(masks: list[Mask]) -> Mask:
    return np.asarray(np.any(masks, axis=0))
