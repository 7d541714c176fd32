"""The profile that `clean` adds to a recipe, and the input columns that its output depends on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pulcro.core.columns import ANY_KIND, ColumnKind
from pulcro.core.table import Table
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.batch_scan import normalize_rows
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.validation.profile import ColumnProfile, TrainingProfile
from pulcro.validation.profiling import build_profile

MAX_ROWS, MIN_ROWS, MAX_CELLS = 20_000, 1_000, 500_000  # limits of the sample


def add_profile(
    pipeline: FittedPipeline, state: AuditedState, table: Table, importances: Mapping[str, float]
) -> FittedPipeline:
    """Return `pipeline` with the profile of the training rows of `table`, which is only parsed.

    `importances` may name input columns, or columns that the steps derive from them.
    """
    rng, positions = np.random.default_rng(state.seed), np.flatnonzero(state.training_mask)
    if not len(positions):
        return pipeline
    size = int(np.clip(MAX_CELLS // len(table.columns), MIN_ROWS, MAX_ROWS))
    if len(positions) > size:
        positions = np.sort(rng.choice(positions, size, replace=False))
    parsed, sources = table.take(positions), _trace_sources(state)
    model_inputs = state.train.get_feature_names(ANY_KIND - {ColumnKind.TEXT})
    used_names = {source for name in model_inputs for source in sources.get(name, [name])}
    source_importances = Counter[str]()
    for name, importance in importances.items():
        names = sources.get(name, [name])
        source_importances.update({source: importance / len(names) for source in names})
    draft = TrainingProfile(dict.fromkeys(used_names, ColumnProfile()))
    rows, violations = normalize_rows(replace(pipeline, profile=draft), parsed)
    profile = build_profile(parsed, rows, used_names, source_importances, violations)
    return replace(pipeline, profile=profile)


def _trace_sources(state: AuditedState) -> dict[str, list[str]]:
    """Return the input columns of each column that a step added."""
    sources: dict[str, list[str]] = {}
    for result in state.results:
        if result.fitted_step is None:
            continue
        step = result.fitted_step.step
        declared_sources = step.get_source_columns(result.fitted_step.state)
        sources |= {
            name: list(
                dict.fromkeys(
                    source
                    for parent in declared_sources.get(name, step.columns)
                    for source in sources.get(parent, [parent])
                )
            )
            for name in result.log.filter(action="add_column")["column"]
        }
    return sources
