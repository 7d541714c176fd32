"""The parts of the summary for clustering, association rules and a knowledge file's relations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from pulcro.algorithms.encoding import DenseEncoder
from pulcro.core.columns import Task
from pulcro.core.table import FloatArray, Table
from pulcro.diagnosis.chart_data.outliers import project_points
from pulcro.errors import PulcroError, format_names
from pulcro.knowledge.relevance import format_chain
from pulcro.recipe.audit import AuditedState
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.progress import report_progress
lazy from pulcro.evaluation import stability
lazy from pulcro.methods.transform.items import ItemState

RESAMPLE_COUNT = 10
MAX_PLOTTED_ROWS = 1500


def describe_task(table: Table, state: AuditedState | None = None) -> dict[str, Any]:
    """Return the summary's sections for the input `table`, and for the `state` after cleaning."""
    sections: dict[str, Any] = {}
    if table.knowledge.chains:
        sections["chains"] = _describe_chains(table)
    if state and table.task is Task.CLUSTERING:
        _report_unusable_columns(state.train, "complete and numeric", _is_coordinate)
        sections["clustering"] = _describe_clustering(table, state)
    if state and table.task is Task.ASSOCIATION:
        _report_unusable_columns(state.train, "an item", lambda cells: cells.dtype == pl.Boolean)
        sections["association"] = _describe_items(state)
    return sections


def _describe_chains(table: Table) -> list[dict[str, Any]]:
    """Rank the features by the length of their chain. Those without one are last."""
    chains = {name: table.knowledge.chains.get(name, ()) for name in table.get_feature_names()}
    return [
        {"column": name, "length": len(chain) or None, "chain": format_chain(chain)}
        for name, chain in sorted(chains.items(), key=lambda item: len(item[1]) or np.inf)
    ]


def _is_coordinate(cells: pl.Series) -> bool:
    return cells.dtype.is_numeric() and not cells.has_nulls()


def _report_unusable_columns(
    train: Table, requirement: str, is_usable: Callable[[pl.Series], bool]
) -> None:
    if names := [name for name in train.columns if not is_usable(train[name])]:
        emit_notice(
            f"Not {requirement} in the training set, because of the options or the plan: "
            f"{format_names(names)}. Leave these columns out of the {train.task} algorithm's input."
        )


def _describe_items(state: AuditedState) -> list[dict[str, Any]]:
    """Return each item with its support, and the fraction of rows in which its column is known."""
    train = state.train
    return [
        {
            "item": name,
            "column": group.column,
            "meaning": step.state.reasons[name],
            "support": train[name].mean(),
            "known": group.known_fraction,
        }
        for step in state.fitted_steps
        if isinstance(step.state, ItemState)
        for group in step.state.groups
        for name in group.names
        if name in train.columns
    ]


def _describe_clustering(table: Table, state: AuditedState) -> dict[str, Any] | None:
    """Compare the clusters of the input `table` with those of the cleaned training rows."""
    names = stability.list_coordinates(state.train)
    if len(state.train) < stability.MIN_ROWS or not names:
        emit_notice(
            f"The stability of the clusters needs {stability.MIN_ROWS} rows and a numeric feature, "
            "so only the steps that need no evidence ran."
        )
        return None
    report_progress("Measuring the stability of the clusters")
    try:
        before, after = _measure_stabilities(table, state)
    except PulcroError as error:
        emit_notice(f"The stability of the clusters could not be measured on a sample. {error}")
        return None
    # Few clusters are stable more easily, so the largest count near the best is the better guess.
    is_stable = after.mean(axis=0) >= after.mean(axis=0).max() - stability.MIN_GAIN
    cluster_count = stability.CLUSTER_COUNTS[np.flatnonzero(is_stable)[-1]]
    return {
        "before": before.mean(),
        "after": after.mean(),
        "interval": stability.compute_gain_interval((after - before).mean(axis=1)),
        "by_count": [
            {"clusters": count, "before": before[:, index].mean(), "after": after[:, index].mean()}
            for index, count in enumerate(stability.CLUSTER_COUNTS)
        ],
        "clusters": cluster_count,
        "projections": _project_tables(table, state, cluster_count),
    }


def _measure_stabilities(table: Table, state: AuditedState) -> tuple[FloatArray, FloatArray]:
    """Refit the steps on a sample, and score on rows that no step was fitted or selected on."""
    split = stability.split_scoring_rows(table, state.seed)
    encoder = DenseEncoder.fit(split.train)
    before = stability.Points.from_matrices(*map(encoder.transform, (split.train, split.held_out)))
    steps = stability.list_effective_steps(state.results)
    after = stability.Points.from_state(stability.refit_steps(split, steps))
    return (
        before.measure_stability(RESAMPLE_COUNT, [state.seed]),
        after.measure_stability(RESAMPLE_COUNT, [state.seed]),
    )


def _project_tables(table: Table, state: AuditedState, cluster_count: int) -> dict[str, Any] | None:
    """Project the same rows before and after cleaning, with their cluster after cleaning."""
    rng = np.random.default_rng(state.seed)
    rows = state.train.take(~state.train.is_added).sample_rows(MAX_PLOTTED_ROWS, rng)
    raw_rows = table.take(np.isin(table.ids, rows.ids))
    before, after = (
        stability.Points.from_matrices(matrix, matrix[:0]).train
        for matrix in (
            DenseEncoder.fit(raw_rows).transform(raw_rows),
            rows.to_matrix(stability.list_coordinates(rows)),
        )
    )
    if min(before.shape[1], after.shape[1]) < 2 or not (before.any() and after.any()):
        return None
    labels = stability.assign_clusters(after, stability.fit_centroids(after, cluster_count, rng))
    return {
        "before": project_points(before),
        "after": project_points(after),
        "labels": labels.tolist(),
    }
