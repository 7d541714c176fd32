"""Build the summary, once, from the statistics that an engine has computed."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from pydantic_core import to_json

from pulcro.core.findings import IssueKind
from pulcro.diagnosis.chart_data.missing_patterns import describe_missing_patterns
from pulcro.pipeline.checks import is_check_applicable
from pulcro.pipeline.file_names import restore_file_names
from pulcro.pipeline.statistics import CleaningStatistics, StepStatistics, TableStatistics
from pulcro.report.messages import CLUSTER_SUPPORT_DESCRIPTIONS
from pulcro.report.summary import FORMAT, CheckSummary, SplitSummary, StepSummary, Summary
lazy from pulcro.pipeline.planner import Planner, StepDecision
lazy from pulcro.recipe.plan import to_plan_entry


def build_summary(
    table: TableStatistics,
    notices: Sequence[str],
    task_sections: Mapping[str, Any],
    cleaning: tuple[Planner, CleaningStatistics] | None = None,
    score: dict[str, Any] | None = None,
) -> Summary:
    steps = list(_describe_steps(*cleaning, table.sample_size is not None)) if cleaning else []
    summary = Summary(
        format=FORMAT,
        files=list(table.files),
        rows=table.row_count,
        target=table.target,
        task=table.task,
        columns=table.column_profiles,
        profiled_rows=table.profiled_row_count,
        notices=[*map(restore_file_names, notices), *_describe_sampling(table.sample_size, steps)],
        checks=[_describe_check(kind, table) for kind in IssueKind],
        labels=table.label_overview,
        classes=table.class_counts,
        gaps=describe_missing_patterns(table.missing_patterns, table.missing_counts),
        outliers=table.outlier_overview,
        relevance=table.relevance,
        steps=steps,
        score=score,
    )
    if cleaning:
        planner, statistics = cleaning
        options, (row_count, column_count) = planner.options, statistics.train_shape
        split = SplitSummary(
            held_out=statistics.held_out_count, unlabelled=statistics.unlabeled_count
        )
        if statistics.class_counts is not None:
            split["classes"] = statistics.class_counts
        summary |= {
            "mode": options.mode if options.plan is None else "plan",
            "seed": options.seed,
            "train": {"rows": row_count, "columns": column_count},
            "test": {"rows": statistics.test_count} if statistics.test_count else None,
            "tasks": planner.tasks if options.plan is None else [],
            "split": split,
            "cleaned": statistics.column_profiles,
        }
    if table.sample_size is not None:
        summary["cluster"] = {"sample": table.sample_size}
    # The round trip converts NumPy scalars, and turns values that are not finite into null.
    json_bytes = to_json(
        {**summary, **task_sections}, inf_nan_mode="null", fallback=lambda scalar: scalar.item()
    )
    return cast(Summary, json.loads(json_bytes))


def _describe_check(kind: IssueKind, table: TableStatistics) -> CheckSummary:
    if (findings := table.findings.get(kind)) is None:
        reason = table.skipped_checks.get(kind)
        status = "not run" if reason else "passed"
        return CheckSummary(
            kind=kind,
            status=status,
            count=0,
            why=reason,
            applies=is_check_applicable(kind, table.task),
        )
    return CheckSummary(
        kind=kind,
        status="found",
        count=sum(findings.status_counts.values()),
        statuses=dict(sorted(findings.status_counts.items())),
        columns=list(findings.column_counts),
        examples=findings.examples,
        by_column=dict(findings.column_counts),
        excerpt=findings.example_rows,
    )


def _describe_steps(
    planner: Planner, statistics: CleaningStatistics, is_distributed: bool
) -> Iterator[StepSummary]:
    step_statistics = iter(statistics.steps)
    for decision in planner.decisions:
        step = describe_step(decision, next(step_statistics) if decision.result else None)
        if is_distributed:
            step["on_cluster"] = decision.step.distributed_mode
        yield step


def describe_step(decision: StepDecision, statistics: StepStatistics | None = None) -> StepSummary:
    """Describe a step. By default, `statistics` are those of the rows that the planner saw."""
    advice, trial = decision.advice, decision.trial
    parameters = to_plan_entry(decision.step)
    step = StepSummary(
        method=parameters.pop("method"),
        title=_get_title(decision.step.__doc__ or decision.step.key),
        answers=decision.step.issue_kind or decision.step.traits.addresses,
        parameters=parameters,
        rule=advice.rule if advice else None,
        kept=decision.result is not None,
        gain=trial.gain if trial else None,
        interval=trial.interval if trial else None,
    )
    if advice:
        step |= {
            "task": advice.task,
            "because": advice.because,
            "why": advice.why,
            "source": advice.source,
        }
    if trial:
        step |= {
            "folds": trial.fold_count,
            "evident": trial.is_conclusive,
            "failure": trial.failure,
        }
    if decision.result:
        _add_step_statistics(step, statistics or StepStatistics.from_result(decision.result))
    return step


def _add_step_statistics(step: StepSummary, statistics: StepStatistics) -> None:
    action_counts, kind_counts = Counter[str](), Counter[str]()
    names_by_action: dict[str, dict[str, None]] = {}
    for (action, name, kind), count in (+statistics.change_counts).items():
        action_counts[action] += count
        if kind is not None:
            kind_counts[kind] += count
        if name is not None:
            names_by_action.setdefault(action, {})[name] = None
    step["rows"], step["columns"] = statistics.shape
    step["changes"] = dict(sorted(action_counts.items()))
    step["measures"] = dict(statistics.metrics)
    step["touched"] = {action: list(names) for action, names in names_by_action.items()}
    step["mended"] = dict(sorted(kind_counts.items()))


def _describe_sampling(sample_size: int | None, steps: Sequence[StepSummary]) -> Iterator[str]:
    if sample_size is None:
        return
    yield (
        "This ran on a cluster. Counts, ranges, categories, missing values, duplicates and "
        "contradictions are exact. Types, roles, target leakage and repairs were found on a sample "
        f"of {sample_size:,} rows. Outliers and label noise were found in partitions of that size."
    )
    for strategy, description in CLUSTER_SUPPORT_DESCRIPTIONS.items():
        keys = (step["method"] for step in steps if step["kept"] and step["on_cluster"] == strategy)
        if unique_keys := dict.fromkeys(keys):
            yield f"{description}: {', '.join(unique_keys)}."


def _get_title(docstring: str) -> str:
    """Return the first line of a method's docstring, without its citation.

    >>> _get_title("Clip values to the fences (Tukey 1977), in new rows too.")
    'Clip values to the fences, in new rows too.'
    """
    return re.sub(
        r" \((?:[A-Z]|ours|pulcro|after )[^()]*\)", "", docstring.strip().partition("\n")[0]
    )
