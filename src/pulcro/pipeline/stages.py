"""The only order of stages: for the library, the command and the app, on every engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pulcro.core.columns import UNSUPERVISED_TASKS
from pulcro.core.steps import Step
from pulcro.evaluation.leak_audit import audit_leaks
from pulcro.evaluation.metrics import TargetArray
from pulcro.evaluation.models import import_libraries, suppress_warnings
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.case_reporting import (
    check_case_file,
    describe_cases,
    recommend_methods,
    retain_case,
)
from pulcro.pipeline.checks import CheckRequest
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.engine import Engine
from pulcro.pipeline.options import Options
from pulcro.pipeline.stage_results import (
    CleaningOutput,
    DiagnosisOutput,
    ExecutionResult,
    PipelineContext,
)
from pulcro.pipeline.summary_builder import build_summary
from pulcro.pipeline.task_summaries import describe_task
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.decision_step import DecisionStep
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.report.messages import get_dataset_name
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.progress import Stage, report_progress
from pulcro.runtime.workers import configure_threads
from pulcro.tables.frame_schema import FrameSchema
lazy from pulcro.evaluation.holdout_evaluation import HoldoutResult
lazy from pulcro.pipeline.case_planner import CasePlanner
lazy from pulcro.pipeline.column_decisions import get_excluded_leaks, list_confirmed_leaks
lazy from pulcro.pipeline.decisions import attach_decisions, load_decisions
lazy from pulcro.pipeline.holdout import score_holdout, split_rows
lazy from pulcro.pipeline.planner import Planner
lazy from pulcro.pipeline.training_profile import add_profile
lazy from pulcro.pipeline.unsupervised import UnsupervisedPlanner

type AnyEngine = Engine[Any, Any]
type AnyContext = PipelineContext[Any, Any]


def run_diagnosis(engine: AnyEngine, data: Any, options: Options) -> DiagnosisOutput:
    with configure_runtime(options) as notices, engine:
        check_case_file(options, is_cleaning=False)
        context = create_context(engine, read_training_dataset(engine, data, options), options)
        context = _release_cells(context)
        return diagnose_dataset(context, notices)


def run_cleaning(
    engine: AnyEngine, data: Any, options: Options, test: Any = None
) -> CleaningOutput:
    with configure_runtime(options) as notices, engine:
        check_case_file(options, is_cleaning=True)
        plan = options.load_plan()
        engine.check_steps(options, plan or ())
        options, decisions = load_decisions(options, plan)
        context = create_context(
            engine, read_training_dataset(engine, data, options), options, test, plan
        )
        if not (decisions or any(isinstance(step, DecisionStep) for step in plan or ())):
            context = _release_cells(context)
        planner = start_planner(context.analysis, context.options)
        planner.state = attach_decisions(
            planner.state, context.analysis, context.dataset.raw_table, decisions, plan
        )
        planner.select_steps(plan)
        output = finish_cleaning(context, planner, plan, notices)
        retain_case(output, options)
        return output


@contextmanager
def configure_runtime(options: Options) -> Iterator[list[str]]:
    """Limit the threads, suppress library warnings, and yield the list of notices."""
    with collect_notices() as notices, configure_threads(options.jobs), suppress_warnings():
        yield notices


def read_training_dataset[DatasetType: Dataset](
    engine: Engine[DatasetType, Any], data: Any, options: Options
) -> DatasetType:
    names = [options.target] if options.target else []
    return engine.read_dataset(data, options.training_read_options, names)


def create_context(
    engine: AnyEngine,
    dataset: Dataset,
    options: Options,
    test: Any = None,
    plan: Sequence[Step] | None = None,
) -> AnyContext:
    """Analyze `dataset`, and read any `test` rows now, so that an error in them comes early."""
    report_progress(Stage.ANALYSIS)
    analysis = engine.analyze_dataset(dataset, options, plan)
    if test is None:
        return PipelineContext(engine, options, dataset, analysis, None)
    names = list(analysis.table.columns)
    test_dataset = engine.read_dataset(
        test, options.read_options, names, dataset.raw_table.read_options
    )
    options = options.model_copy(update={"holdout": 0})
    return PipelineContext(engine, options, dataset, analysis, test_dataset)


def _release_cells(context: AnyContext) -> AnyContext:
    """Drop the raw cells, which take twice the table's memory. Only decisions need them."""
    return replace(context, dataset=context.dataset.drop_cells())


def diagnose_dataset(context: AnyContext, notices: Sequence[str]) -> DiagnosisOutput:
    report_progress(Stage.CHECKS)
    table = context.analysis.repaired_table
    leaks = audit_leaks(table.filter_labeled(), context.analysis.source_suspects)
    excluded_names = {
        name
        for leak in leaks
        if leak.certain
        for name in leak.columns
        if not table.columns[name].keep
    }
    findings, statistics = context.engine.run_checks(context, CheckRequest(leaks, excluded_names))
    tables = context.engine.collect_outputs(context, findings, None)
    summary = build_summary(statistics, notices, describe_task(context.analysis.table))
    excluded_names |= context.analysis.identifiers.keys()
    summary["cases"] = recommend_methods(context.analysis, excluded_names, context.options)
    return DiagnosisOutput(context, summary, tables)


def start_planner(
    analysis: DatasetAnalysis, options: Options, target_classes: TargetArray | None = None
) -> Planner:
    """Split the rows before any step is fitted. `target_classes` decodes integer-coded labels."""
    held_out_ids, unlabeled_ids = split_rows(analysis, options)
    state = AuditedState.from_table(analysis.table, held_out_ids, unlabeled_ids, options.seed)
    state = replace(state, known_fits=analysis.list_reusable_repairs(state.train))
    planner_class = CasePlanner if options.mode == "cases" else Planner
    planner_class = UnsupervisedPlanner if options.task in UNSUPERVISED_TASKS else planner_class
    return planner_class(state, options, analysis, target_classes)


def finish_cleaning(
    context: AnyContext, planner: Planner, plan: Sequence[Step] | None, notices: Sequence[str]
) -> CleaningOutput:
    """Check, transform and score all rows with the steps that `planner` has selected."""
    engine, state = context.engine, planner.state
    steps = [result.step for result in state.results]
    engine.check_steps(context.options, steps)
    excluded_names = planner.deleted_names
    if plan is None:
        excluded_names &= get_excluded_leaks(state, planner.leaks).keys()
    request = CheckRequest(list_confirmed_leaks(state, planner.leaks), excluded_names, plan, state)
    pipeline = FittedPipeline.from_state(
        state, state.cleaned, context.dataset.raw_table.read_options
    )
    if context.options.should_encode(has_target=state.train.target is not None):
        train = state.train.drop_columns(context.dataset.raw_table.passthrough_names)
        pipeline = replace(pipeline, frame_schema=FrameSchema.fit(train, for_recipe=True))

    def score_pipeline() -> tuple[ExecutionResult, HoldoutResult | None]:
        report_progress(Stage.TRANSFORM)
        execution = engine.execute_steps(context, state, pipeline)
        execution = replace(execution, frame_schema=pipeline.frame_schema)
        holdout = score_holdout(planner, execution.state, execution.raw_test, execution.test)
        return execution, holdout

    report_progress(Stage.CHECKS)
    if len(state.held_out) or context.test_dataset:
        import_libraries()
    (findings, statistics), (execution, holdout) = engine.run_stages(
        lambda: engine.run_checks(context, request), score_pipeline, len(context.analysis.table)
    )
    score, importances = (holdout.score, holdout.importances) if holdout else (None, None)
    importances = importances or (statistics.relevance or {}).get("shares")
    pipeline = add_profile(pipeline, state, context.analysis.table, importances or {})
    sections = describe_task(context.analysis.table, state)
    summary = build_summary(statistics, notices, sections, (planner, execution.statistics), score)
    case = None
    if advisor := planner.advisor:
        summary["cases"] = describe_cases(advisor)
        case = advisor.make_case(get_dataset_name(summary), planner.outcomes)
    tables = engine.collect_outputs(context, findings, execution)
    return CleaningOutput(context, summary, tables, steps, pipeline, case)
