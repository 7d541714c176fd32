"""Repair of cells that violate a functional dependency, such as a town with the wrong county."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field, PrivateAttr

from pulcro.algorithms.functional_dependencies import (
    FittedRelation,
    Relation,
    RelationState,
    UniqueCombinations,
    find_component,
    find_connected_components,
    find_majority_values,
    find_private_columns,
    rank_relations,
    with_parsed_text,
)
from pulcro.algorithms.scored_repair import DECISIVE_SCORE, ThresholdedRepair
from pulcro.core.costs import Cost
from pulcro.core.findings import FindingStatus, IssueKind, make_findings
from pulcro.core.privacy import list_shared_values
from pulcro.core.registry import register_method
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, Table, is_integer_valued
from pulcro.knowledge.discovery.dependencies import Dependency, find_dependencies
from pulcro.methods.repair.cell_model.edits import find_difference
from pulcro.methods.repair.violations import DependencyViolations
lazy from pulcro.methods.repair.cell_model.fitting import estimate_typo_probabilities

_TOP_COUNT, _SECOND_COUNT, _TOTAL_COUNT = pl.col("rows"), pl.col("next"), pl.col("all")
# Errors are scattered, so a second value that recurs is valid.
_IS_DOMINANT = (
    (_TOP_COUNT >= 2)
    & (_TOP_COUNT >= 0.7 * _TOTAL_COUNT)
    & ((_SECOND_COUNT <= 2) | (_SECOND_COUNT <= 0.05 * _TOTAL_COUNT))
)
_LOW_CARDINALITY, _STRICT_ERROR_RATE = 3, 0.002
_MIN_TYPO_MARGIN = 3  # of a corrupted column's typos over its similar valid categories
_DEFAULT_THRESHOLD = 0.8  # used when `accept_above` is not set


class DependencyState(RelationState, validate_by_name=True):
    # the columns with many corrupted values
    corrupted_columns: Annotated[list[str], stored_as("riddled")] = Field(default_factory=list)
    # valid categories that resemble typos
    valid_categories: Annotated[dict[str, list[str]], stored_as("true")] = Field(
        default_factory=dict
    )
    # including the rare ones
    _all_valid_categories: dict[str, list[str]] = PrivateAttr(default_factory=dict)


@register_method("repair.dependencies", approach="Repair")
class DependencyRepair(ThresholdedRepair[DependencyState]):
    """Repair cells that violate a functional dependency between columns, given clear evidence.

    A cell is repaired if it misspells the expected value, if a determinant column and a dependent
    column both contradict it, or if the dependency was declared. Any other violation may be a valid
    exception, and is only reported. Avoid it where a declared dependency changes over time.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> rows = [("Porto", "Portugal", "euro"), ("Cork", "Ireland", "euro")] * 10
    >>> rows += [("Oslo", "Norway", "krone"), ("Turku", "Finland", "euro")] * 10
    >>> rows.insert(0, ("Porto", "Norway", "euro"))
    >>> X = pl.DataFrame(rows, ["city", "country", "currency"], orient="row")
    >>> steps.RepairDependencies().fit_transform(X).row(0)
    ('Porto', 'Portugal', 'euro')
    """

    issue_kind = IssueKind.INCONSISTENT
    needs_knowledge = True  # without it, `repair.cells` finds the same violations
    pipeline_defaults: ClassVar[Mapping[str, object]] = {"discover": False}
    cost = Cost(60)

    witnesses: Annotated[
        int,
        Field(
            ge=1, description="Number of columns that must contradict a value that is not a typo"
        ),
    ] = 2
    identifiers: Annotated[
        bool,
        Field(description="Save what identifiers determine in the recipe, to use it on new rows"),
    ] = False
    discover: Annotated[
        bool, Field(description="Discover dependencies, besides those in a knowledge file")
    ] = True

    def fit(self, train: Table) -> DependencyState:
        fitted_relations: list[FittedRelation] = []
        all_violations: list[DependencyViolations] = []
        for relations in find_connected_components(
            rank_relations(train, _find_strong_dependencies(train) if self.discover else [])
        ):
            combinations = UniqueCombinations.from_table(train, relations).with_concepts(relations)
            private_names = set() if self.identifiers else find_private_columns(train, combinations)
            fitted_component = [
                FittedRelation.from_entries(
                    item,
                    find_majority_values(combinations.count_pairs(item.keys, item.name)).filter(
                        _IS_DOMINANT
                    ),
                    private_names,
                )
                for item in relations
            ]
            component_violations = _find_violations(
                combinations, [item.full for item in fitted_component]
            )
            all_violations += [item for item in component_violations if item.name in self.columns]
            fitted_relations += fitted_component
        state = DependencyState.from_fitted(fitted_relations, train)
        if self.discover:
            _classify_typo_candidates(state, all_violations, train)
        state._all_valid_categories = dict(state.valid_categories)
        for name, texts in state.valid_categories.items():
            frequent_values = set(list_shared_values(train.get_strings(name))) if texts else set()
            state.valid_categories[name] = [text for text in texts if text in frequent_values]
        return state

    def transform(self, state: DependencyState, rows: Table, /) -> Table:
        return self._repair_rows(state, rows, is_training=False)

    def transform_training(self, state: DependencyState, train: Table, /) -> Table:
        return self._repair_rows(state, train, is_training=True)

    def _repair_rows(self, state: DependencyState, rows: Table, is_training: bool) -> Table:
        threshold, texts = self.accept_above or _DEFAULT_THRESHOLD, {}
        for violations, scores in self._score_violations(state, rows, is_training):
            if violations.name in self.columns and (scores >= threshold).any():
                texts[violations.name] = _expand_to_rows(
                    violations, violations.expected.set(pl.Series(scores < threshold), None)
                )
        return with_parsed_text(rows, texts)

    def _score_violations(
        self, state: DependencyState, rows: Table, is_training: bool
    ) -> Iterator[tuple[DependencyViolations, FloatArray]]:
        """Yield violations with scores. Discovered dependencies have exceptions: never decisive."""
        relations = state.full if is_training else state.saved
        valid_categories = state._all_valid_categories if is_training else state.valid_categories
        all_violations = (
            violations
            for component in find_connected_components(relations)
            for violations in _find_violations(
                UniqueCombinations.from_table(rows, component).with_concepts(component), component
            )
        )
        for violations in all_violations:
            is_valid = violations.observed.is_in(valid_categories.get(violations.name, []))
            is_supported = violations.is_uncontradicted & ~is_valid.to_numpy()
            # A quantity may be unusual yet valid, unlike a numeric code for another column's value.
            is_categorical = (
                not rows[violations.name].dtype.is_numeric() or violations.has_equivalent_column
            )
            is_misspelled = violations.find_misspelled(violations.name in state.corrupted_columns)
            scores = np.select(
                [
                    is_supported & violations.is_declared,
                    is_supported & is_misspelled,
                    is_supported & is_categorical & (violations.support_counts >= self.witnesses),
                    is_supported & is_categorical,
                ],
                [DECISIVE_SCORE, 0.95, _DEFAULT_THRESHOLD, 0.6],
                default=0.2,
            )
            yield violations, scores

    def explain_change(self, state: DependencyState, name: str, rows: Table, /) -> pl.Series:
        def explain_cells(relations: list[Relation]) -> pl.Series:
            if not (component := find_component(name, relations)):
                return pl.Series(dtype=pl.String).clear(len(rows))
            violations = DependencyViolations(
                name,
                UniqueCombinations.from_table(rows, component).with_concepts(component),
                component,
            )
            return _expand_to_rows(
                violations,
                f"{name} = " + violations.expected + ", because " + violations.format_evidence(),
            )

        return state.explain_changes(rows, explain_cells)

    def find_unrepaired(self, state: DependencyState, table: Table, /) -> Iterator[pl.DataFrame]:
        """Yield findings for the cells that still violate a dependency."""
        for violations, scores in self._score_violations(
            state, table, state.are_training_rows(table)
        ):
            fields = {
                "score": pl.Series(scores),
                "value": violations.observed,
                "suggestion": violations.expected,
                "reason": "With "
                + violations.format_evidence()
                + ", it is usually "
                + violations.expected
                + ".",
            }
            violation_indices = _expand_to_rows(
                violations, pl.int_range(len(violations.indices), eager=True)
            )
            yield make_findings(
                IssueKind.INCONSISTENT,
                row=table.ids[violation_indices.is_not_null().to_numpy()],
                column=violations.name,
                status=(
                    FindingStatus.SUGGESTED
                    if violations.name in self.columns
                    else FindingStatus.REPORTED
                ).value,
                **{
                    name: values.gather(violation_indices.drop_nulls())
                    for name, values in fields.items()
                },
            )


def _classify_typo_candidates(
    state: DependencyState, all_violations: Sequence[DependencyViolations], train: Table
) -> None:
    """Record in `state` which misspellings the cell error model takes for valid categories."""
    candidates = {
        item.name: frame for item in all_violations if len(frame := item.list_typo_candidates())
    }
    probabilities = estimate_typo_probabilities(train, list(candidates)) if candidates else {}
    for name, frame in candidates.items():
        shares = probabilities.get(name, {})
        pairs = frame["observed", "expected"].rows()
        # Values with one difference, like ak-1 and ak-2 for al-1 and al-2, get one verdict.
        is_typo = (
            frame.select(
                pl.Series([shares.get(observed, 0.0) for observed, _ in pairs]).alias("share"),
                pl.Series([repr(find_difference(*pair)[1:]) for pair in pairs]).alias("difference"),
            )
            .select(pl.mean("share").over("difference") >= 0.5)
            .to_series()
        )
        is_typo |= train[name].dtype != pl.String
        state.valid_categories[name] = frame["observed"].filter(~is_typo).unique().sort().to_list()
        corrupted = frame.with_columns(is_typo=is_typo).filter("corrupted")
        # A valid code has no letter where all others have digits, so one such typo is enough.
        margin = 0 if corrupted["expected"].str.contains("^[0-9]+$").all() else _MIN_TYPO_MARGIN
        if 2 * corrupted["is_typo"].sum() > len(corrupted) + margin:
            state.corrupted_columns.append(name)


def _find_strong_dependencies(train: Table) -> list[Dependency]:
    """Return the reliable dependencies.

    Flags, counts and quantities often agree without any rule, so they need a lower error rate.
    """
    dependencies = find_dependencies(train)
    pairs = {(dependency.key, dependency.name) for dependency in dependencies}

    def is_categorical_dependency(dependency: Dependency) -> bool:
        is_count = (
            train[dependency.name].dtype.is_numeric()
            and (dependency.name, dependency.key) not in pairs
        )
        is_continuous = train[dependency.key].dtype.is_float() and not is_integer_valued(
            train[dependency.key]
        )
        return dependency.key_cardinality > _LOW_CARDINALITY and not (is_count or is_continuous)

    return [
        dependency
        for dependency in dependencies
        if dependency.error <= _STRICT_ERROR_RATE or is_categorical_dependency(dependency)
    ]


def _find_violations(
    combinations: UniqueCombinations, relations: Sequence[Relation]
) -> Iterator[DependencyViolations]:
    for name in dict.fromkeys(
        relation.name for relation in relations if relation.name not in combinations.absent_columns
    ):
        if len((violations := DependencyViolations(name, combinations, relations)).indices):
            yield violations


def _expand_to_rows(violations: DependencyViolations, values: pl.Series) -> pl.Series:
    """Expand one value per violation to one per row, with null in the other rows."""
    by_combination = values.clear(len(violations.combinations.texts[violations.name])).scatter(
        violations.indices, values
    )
    return by_combination.gather(violations.combinations.inverse)
