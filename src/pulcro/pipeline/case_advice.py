"""Reuse of past cases: they decide which candidates of each task are evaluated."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pulcro.advice import Advice, Facts
from pulcro.advice.cases.meta_features import compute_meta_features
from pulcro.advice.cases.retrieval import MIN_SUCCESS_RATE, Estimate, Retrieval
from pulcro.advice.cases.schema import Case, Outcome, make_label
from pulcro.advice.meta_features import compute_facts
from pulcro.core.table import Table
from pulcro.errors import format_count, format_names
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.search import Trial
from pulcro.methods.balance.base import Resampler
from pulcro.pipeline.candidates import Candidate, list_candidates
from pulcro.pipeline.case_outcomes import compute_point_size, describe_candidate, make_outcome
from pulcro.pipeline.options import Options
from pulcro.pipeline.policy import configure_steps
from pulcro.pipeline.suggestions import FindingsByMethod, list_suggested_rows
from pulcro.report.narrative import CASE_RULE

MIN_POINTS_PER_SECOND = 0.1  # the expected gain / the cost of an additional candidate

type Candidates = dict[Candidate, Advice]


def list_catalogue_advice(facts: Facts, options: Options) -> list[Advice]:
    """Return the advice under the widest search, which spans the whole catalogue."""
    facts = replace(options.apply_preferences(facts), resources="high", evidence_required=True)
    return [item for item in options.ontology.advise(facts) if item.methods]


@dataclass(frozen=True)
class CaseAdvisor:
    """The cases that resemble one training table."""

    retrieval: Retrieval
    options: Options
    point_size: float
    facts: Facts

    @classmethod
    def from_table(
        cls,
        train: Table,
        excluded_names: Container[str],
        evaluator: Evaluator,
        options: Options,
        findings: FindingsByMethod,
    ) -> Self:
        """Retrieve the cases for `train`. `findings` are those that the repairs did not apply."""
        assert train.task is not None
        retrieval = Retrieval(
            options.case_base,
            train.task,
            make_label(evaluator.metric.name),
            make_label(evaluator.primary_model),
            compute_meta_features(train, excluded_names, list_suggested_rows(findings, train)),
        )
        return cls(retrieval, options, compute_point_size(evaluator, train), compute_facts(train))

    def is_recommended(self, task: str) -> bool:
        estimates = self.retrieval.estimates.values()
        return any(item.task == task and item.is_recommended for item in estimates)

    def select_candidates(self, task: str, proposed: Candidates, train: Table) -> Candidates:
        """Return the candidates to evaluate in place of the rules' `proposed`, the best first."""
        is_exhaustive = self.options.mode == "auto" and self.options.resources == "high"
        candidates = proposed if is_exhaustive else self._add_promising(task, proposed, train)
        keys = {steps: describe_candidate(steps, train) for steps in candidates}
        estimates = {
            steps: estimate
            for key, estimate in self.retrieval.estimates.items()
            for steps in candidates
            if keys[steps] == key
        }
        if self.options.mode == "cases":
            best = [steps for steps in estimates if estimates[steps].is_recommended][:1]
            return {steps: _make_case_advice(candidates[steps], estimates[steps]) for steps in best}
        selected = list(dict.fromkeys([*estimates, *candidates]))
        if not is_exhaustive:
            # The cases overrule neither the user's own rules nor a candidate that they lack.
            exempt = [steps for steps in proposed if self.options.rules or steps not in estimates]
            kept = _prune_candidates(estimates, proposed) + exempt
            selected = _select_class_ratios(selected, kept)
        best_by_method = {steps[0].key: estimates[steps] for steps in reversed(estimates)}
        return {
            steps: proposed.get(steps)
            or _make_case_advice(candidates[steps], best_by_method[steps[0].key])
            for steps in selected
        }

    def _add_promising(self, task: str, proposed: Candidates, train: Table) -> Candidates:
        """Add the candidates of the catalogue whose method has helped on similar tables."""
        keys = {
            estimate.method
            for estimate in self.retrieval.estimates.values()
            if estimate.task == task and _is_promising(estimate)
        }
        keys -= {describe_candidate(steps, train)[0] for steps in proposed}
        if not keys or task not in self.options.ontology.list_tasks(train.task)[1:]:
            return proposed
        candidates = dict(proposed)
        for item in list_catalogue_advice(compute_facts(train), self.options):
            if item.task == task and not item.plain:
                for steps in list_candidates(item, train, self.options.resources, keys):
                    configured_steps = configure_steps(steps, train, self.options)
                    if configured_steps and configured_steps[0].key in keys:
                        candidates.setdefault(configured_steps, item)
        return candidates

    def make_outcomes(self, task: str, trials: Sequence[Trial], train: Table) -> list[Outcome]:
        """Convert the measured `trials` of candidates for `train`."""
        measured = (trial for trial in trials if trial.steps and trial.gain is not None)
        return [make_outcome(make_label(task), t, train, self.point_size) for t in measured]

    def make_case(self, table_name: str, outcomes: Sequence[Outcome]) -> Case | None:
        if not outcomes:
            return None
        return Case(
            table=make_label(table_name),
            task=self.retrieval.task,
            metric=self.retrieval.metric,
            model=self.retrieval.model,
            meta_features=self.retrieval.meta_features,
            outcomes=tuple(outcomes),
        )


def _is_promising(estimate: Estimate) -> bool:
    return (
        estimate.success_rate >= MIN_SUCCESS_RATE
        and estimate.gain > MIN_POINTS_PER_SECOND * estimate.seconds
    )


def _prune_candidates(
    estimates: Mapping[Candidate, Estimate], proposed: Container[Candidate]
) -> list[Candidate]:
    """Return the best of `proposed` and the most promising other candidate.

    The former always stays, because no case may resemble the table in what matters.
    """
    selected = [steps for steps in estimates if steps in proposed][:1]
    promising = (steps for steps in estimates if _is_promising(estimates[steps]))
    # A resampler's other ratios are searched anyway.
    resampler_keys = {steps[0].key for steps in selected if isinstance(steps[0], Resampler)}
    others = [s for s in promising if s not in selected and s[0].key not in resampler_keys]
    return selected + others[:1]


def _select_class_ratios(ranked: list[Candidate], selected: list[Candidate]) -> list[Candidate]:
    """Return every ratio of the best resampler in `selected`, and one ratio of each other."""
    best_by_key: dict[str, Candidate] = {}
    for steps in ranked:
        if steps in selected and isinstance(steps[0], Resampler):
            best_by_key.setdefault(steps[0].key, steps)
    best_key = next(iter(best_by_key), None)
    return [
        steps
        for steps in ranked
        if steps[0].key == best_key
        or (steps in selected and best_by_key.get(steps[0].key, steps) == steps)
    ]


def _make_case_advice(advice: Advice, estimate: Estimate) -> Advice:
    titles = [item.case.title for item in estimate.evidence]
    return replace(
        advice,
        rule=CASE_RULE,
        source="the case base",
        why="This method gained on similar tables.",
        because=(
            f"{estimate.gain:+.1f} points are expected from "
            f"{format_count(len(titles), 'similar case')}: {format_names(titles, 3)}"
        ),
    )
