"""Recommendations for the summary, and the retention of a run in the user's case file."""

from collections.abc import Container, Iterator

import numpy as np

from pulcro.advice.cases.meta_features import MAX_COUNTED_ROWS
from pulcro.advice.cases.retrieval import Estimate
from pulcro.advice.cases.storage import add_case
from pulcro.errors import PulcroError
from pulcro.evaluation.evaluator import Evaluator
from pulcro.methods import find_method
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.case_advice import CaseAdvisor, list_catalogue_advice
from pulcro.pipeline.options import Options
from pulcro.pipeline.stage_results import CleaningOutput
from pulcro.report.summary import CaseSummary, Recommendation, SimilarCase

MAX_RECOMMENDATIONS = 2  # of one task
MAX_SIMILAR_CASES = 5


def check_case_file(options: Options, *, is_cleaning: bool) -> None:
    """Raise `PulcroError` now if `options.cases` can be neither read nor created."""
    if not options.cases:
        return
    if options.cases.exists():
        _ = options.case_base
    elif not (is_cleaning and _is_measuring(options)):
        raise PulcroError(
            f'The case file "{options.cases}" does not exist. Cleaning in auto mode creates it.'
        )
    elif not options.cases.parent.is_dir():
        raise PulcroError(f'The directory of the case file "{options.cases}" does not exist.')


def retain_case(output: CleaningOutput, options: Options) -> None:
    """Add the run to `options.cases`. A failure is a notice, so that the result is not lost."""
    if not (options.cases and _is_measuring(options)):
        return
    try:
        if output.case is None:
            raise PulcroError("No gain was measured.")
        add_case(options.cases, output.case)
    except PulcroError as error:
        output.summary["notices"].append(f"This run was not added to your cases. {error}")


def _is_measuring(options: Options) -> bool:
    return options.mode == "auto" and options.plan is None


def recommend_methods(
    analysis: DatasetAnalysis, excluded_names: Container[str], options: Options
) -> CaseSummary | None:
    """Return the advice of the cases on the labeled rows, or None if there is no target."""
    table = analysis.repaired_table.filter_labeled()
    if not (table.target and len(table) and table.get_feature_names()):
        return None
    table = table.sample_rows(MAX_COUNTED_ROWS, np.random.default_rng(0))
    evaluator = Evaluator.from_table(table, options.model, options.metric, options.seed)
    findings = analysis.unrepaired_findings
    advisor = CaseAdvisor.from_table(table, excluded_names, evaluator, options, findings)
    return describe_cases(advisor)


def describe_cases(advisor: CaseAdvisor) -> CaseSummary:
    retrieval = advisor.retrieval
    return CaseSummary(
        count=len(retrieval.cases),
        meta_features=retrieval.meta_features._asdict(),
        similar=[
            SimilarCase(table=case.title, similarity=round(similarity, 2), credit=case.credit)
            for case, similarity in retrieval.find_neighbors()[:MAX_SIMILAR_CASES]
        ],
        recommendations=[*map(_describe_estimate, _iter_recommended(advisor))],
    )


def _iter_recommended(advisor: CaseAdvisor) -> Iterator[Estimate]:
    """Yield the best setting of the best methods of each task, if the ontology admits them."""
    estimates = [item for item in advisor.retrieval.estimates.values() if item.is_recommended]
    advice = list_catalogue_advice(advisor.facts, advisor.options) if estimates else []
    for task in dict.fromkeys(item.task for item in estimates):
        approaches = {item.approach for item in advice if item.task == task}
        best_estimates: dict[str, Estimate] = {}
        for item in (item for item in estimates if item.task == task):
            method = find_method(item.method)
            is_admitted = method.approach in approaches if method else "." not in item.method
            if approaches and is_admitted:
                best_estimates.setdefault(item.method, item)
        yield from list(best_estimates.values())[:MAX_RECOMMENDATIONS]


def _describe_estimate(estimate: Estimate) -> Recommendation:
    return Recommendation(
        task=estimate.task,
        method=estimate.method,
        settings=estimate.settings,
        expected_gain=round(estimate.gain, 2),
        metric=estimate.metric,
        seconds=round(estimate.seconds, 2),
        cases=[
            SimilarCase(
                table=case.title,
                similarity=round(similarity, 2),
                credit=case.credit,
                gain=outcome.gain,
                helped=outcome.has_helped,
            )
            for case, similarity, outcome in estimate.evidence
        ],
    )
