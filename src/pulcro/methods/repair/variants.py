"""Repair of category variants that differ by case, spaces or typos."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import polars as pl
from pydantic import Field

from pulcro.core.columns import CATEGORIES
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.knowledge.name_matching import normalize_category
from pulcro.methods.repair.base import ScoredColumnRepair
from pulcro.methods.repair.boolean_variants import BooleanSpellings, detect_boolean_spellings
from pulcro.methods.repair.two_sample_test import TwoSampleTest
from pulcro.methods.repair.variant_forms import group_by_form, normalize_forms
from pulcro.methods.repair.variant_model import VariantModel, add_declared_values, drop_rare_values
from pulcro.methods.repair.variant_scores import MAX_DECISIVE_CATEGORIES
from pulcro.methods.repair.variant_typos import find_typos, merge_typos
from pulcro.runtime.workers import map_columns
from pulcro.tables.type_inference.cells import count_values, list_unique
lazy from pulcro.methods.repair.cell_model.fitting import estimate_typo_probabilities

MAX_TYPO_FRACTION = 0.2  # of a column's rows


@register_method("repair.variants", approach="Repair")
class VariantRepair(ScoredColumnRepair[VariantModel]):
    """Map categories that differ by case, spaces or a typo to their canonical form.

    In a boolean column, Y, TRUE and 1 join Yes. Other categories stay separate if they differ in a
    digit or sign, if both are frequent, or if their rows differ in the other columns. Avoid it for
    case-sensitive codes, and set `typos = false` where a rare category may be one letter away from
    a frequent one.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"sex": ["Femlae", " MALE", *["Female", "Male"] * 10]})
    >>> steps.RepairVariants().fit_transform(X)["sex"][:2].to_list()
    ['Female', 'Male']
    """

    accepted_kinds = CATEGORIES
    normalizes_target = True
    issue_kind = IssueKind.VARIANT
    pipeline_defaults: ClassVar[Mapping[str, object]] = {"typos": "declared"}
    cost = Cost(30)

    typos: Annotated[
        bool | Literal["declared"],
        Field(description='Repair typos too; "declared" only of the levels in a knowledge file'),
    ] = True

    def fit(self, train: Table) -> dict[str, VariantModel]:
        two_sample_test = TwoSampleTest(train)
        counts_by_name = map_columns(
            lambda name: count_values(train[name]), self.list_supported_columns(train), len(train)
        )
        booleans = {
            name: spellings
            for name, counts in counts_by_name.items()
            if not _has_declared_values(train, name)
            and (spellings := detect_boolean_spellings(counts))
        }
        for name, spellings in booleans.items():
            counts_by_name[name] = _merge_boolean_counts(counts_by_name[name], spellings)
        state = {
            name: replace(group_by_form(counts, name, two_sample_test), booleans=booleans.get(name))
            for name, counts in counts_by_name.items()
            # otherwise they are identifiers
            if len(counts) <= max(30, 0.8 * train[name].count())
        }
        state = self._fit_typos(state, train, two_sample_test)
        for name, model in state.items():
            knowledge = train.knowledge.get_column(name)
            declared_values = {
                *knowledge.synonyms,
                *map(normalize_category, knowledge.missing_markers),
            }
            if declared_values:
                model = add_declared_values(model, declared_values, bool(knowledge.categories))
            state[name] = drop_rare_values(model, counts_by_name[name], declared_values)
        return state

    def _fit_typos(
        self, state: dict[str, VariantModel], train: Table, two_sample_test: TwoSampleTest
    ) -> dict[str, VariantModel]:
        """Count each column's valid categories, and merge its typos if `typos` covers it."""
        merged_names = [
            name
            for name in state
            if self.typos is True or (self.typos and train.knowledge.get_column(name).categories)
        ]
        names = [name for name in state if name in merged_names or _may_be_short_list(state[name])]
        rows = (train if merged_names else train.select(names)).with_values(
            {name: train[name].replace(state[name].variants) for name in names}
        )
        probabilities = estimate_typo_probabilities(rows, names) if names else {}
        fitted_state = {}
        for name, model in state.items():
            typos = probabilities.get(name, {})
            valid_count = len(model.categories) - round(sum(typos.values()))
            model = replace(model, evidence=replace(model.evidence, category_count=valid_count))
            is_merged = name in merged_names
            fitted_state[name] = (
                merge_typos(model, typos, name, two_sample_test) if is_merged else model
            )
        return fitted_state

    def repair_column(self, column_state: VariantModel, name: str, column: Table) -> Table:
        categories = list_unique(column[name])
        unknown_values = [
            category for category in categories if category not in column_state.categories
        ]
        mapping = {
            category: column_state.variants[category]
            for category in unknown_values
            if category in column_state.variants
        }
        mapping |= {
            category: match[0]
            for category in unknown_values
            if category not in mapping and (match := column_state.match_boolean(category))
        }
        if self.accept_above is not None:
            mapping |= column_state.evidence.distinguishable
        if unseen_values := [category for category in unknown_values if category not in mapping]:
            mapping |= self._match_unseen(column_state, unseen_values)
        return column.with_values({name: column[name].replace(mapping)}) if mapping else column

    def _match_unseen(self, model: VariantModel, unseen_values: list[str]) -> dict[str, str]:
        canonical_by_value = {category: category for category in model.categories} | model.variants
        by_trimmed = {
            " ".join(category.split()): canonical_by_value[category]
            for category in reversed(canonical_by_value)
        }
        by_form = dict(
            zip(
                normalize_forms(list(canonical_by_value))[::-1],
                reversed(canonical_by_value.values()),
                strict=True,
            )
        )
        matches = {
            category: by_trimmed.get(" ".join(category.split()), by_form[form])
            for category, form in zip(unseen_values, normalize_forms(unseen_values), strict=True)
            if form in by_form
        }
        unmatched = (
            {category: 1 for category in unseen_values if category not in matches}
            if self.typos is True or (self.typos and model.evidence.is_declared)
            else {}
        )
        typos = find_typos(unmatched, model.categories)
        return matches | {
            typo.observed: typo.canonical for typo in typos if typo.score >= model.min_typo_score
        }

    def score_changes(
        self, state: dict[str, VariantModel], name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        pairs = pl.DataFrame({"observed": rows[name], "canonical": values}).unique()
        model = state[name]
        has_same_form = normalize_forms(pairs["observed"]) == normalize_forms(pairs["canonical"])
        scores = [
            _score_change(model, observed, canonical, is_same_form)
            for (observed, canonical), is_same_form in zip(pairs.rows(), has_same_form, strict=True)
        ]
        return (
            rows[name].replace_strict(pairs["observed"], scores, return_dtype=pl.Float64).to_numpy()
        )

    def explain_change(self, state: dict[str, VariantModel], name: str, rows: Table) -> pl.Series:
        observed_values = rows[name].unique()
        canonical_values = self.repair_column(
            state[name], name, rows.select([name]).with_values({name: observed_values})
        )[name]
        reasons = [
            f'It differs from the usual "{canonical}" only in case, spaces or punctuation.'
            if form == canonical_form
            else f'It is another way to write "{canonical}".'
            if state[name].match_boolean(observed)
            else f'It looks like a typo for the far more common "{canonical}".'
            for observed, canonical, form, canonical_form in zip(
                observed_values,
                canonical_values,
                normalize_forms(observed_values),
                normalize_forms(canonical_values),
                strict=True,
            )
        ]
        return rows[name].replace_strict(observed_values, reasons, return_dtype=pl.String)


def _may_be_short_list(model: VariantModel) -> bool:
    """Return whether typos may be all that keeps a column's case variants from being decisive."""
    counts = sorted(model.categories.values(), reverse=True)
    excess_count = sum(counts[MAX_DECISIVE_CATEGORIES:])
    return bool(model.variants) and 0 < excess_count <= MAX_TYPO_FRACTION * sum(counts)


def _has_declared_values(train: Table, name: str) -> bool:
    knowledge = train.knowledge.get_column(name)
    return bool(knowledge.synonyms or knowledge.missing_markers)


def _merge_boolean_counts(counts: pl.DataFrame, spellings: BooleanSpellings) -> pl.DataFrame:
    """Return `counts` with each boolean counted as its canonical spelling."""
    mapping = {text: match[0] for text in counts["cell"] if (match := spellings.match_text(text))}
    merged_counts = counts.group_by(pl.col("cell").replace(mapping)).sum()
    return merged_counts.sort("count", "cell", descending=[True, False])


def _score_change(model: VariantModel, observed: str, canonical: str, is_same_form: bool) -> float:
    score = model.evidence.score_variant(observed, canonical, model.categories, is_same_form)
    match = model.match_boolean(observed)
    return max(score, match[1]) if match else score
