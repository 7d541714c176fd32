"""What `TableCleaner` and the meta-estimators share: fitting the steps, and applying them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from pulcro.api.recipe import Recipe
from pulcro.core.columns import ColumnKind
from pulcro.core.table import Table
from pulcro.errors import format_names
from pulcro.estimators.validation import MixedInputEstimator, rename_outputs, validate_features
from pulcro.evaluation.estimator_input import ModelEncoder
from pulcro.methods.repair.cells import CellRepair
from pulcro.pipeline.analysis import analyze_dataset
from pulcro.pipeline.decisions import attach_decisions
from pulcro.pipeline.options import Options
from pulcro.pipeline.stages import configure_runtime, start_planner
from pulcro.pipeline.summary_builder import describe_step
from pulcro.pipeline.training_profile import add_profile
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.fitted_pipeline import FittedPipeline
from pulcro.recipe.transform import transform_table
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.parallel import limit_threads
from pulcro.tables.raw_table import RawTable


class CleaningEstimator(MixedInputEstimator):
    """An estimator whose parameters, except `estimator` and `encode`, are options of `clean`."""

    jobs: int | None
    encoder_: ModelEncoder

    def _make_options(self, **overrides: Any) -> Options:
        parameters = self.get_params(deep=False) | overrides
        parameters.pop("estimator", None)
        del parameters["encode"]
        parameters["types"] = parameters["types"] or {}
        options = Options.from_keywords(**parameters, holdout=0)
        # `y` is matched by position, and is never repaired.
        return options.model_copy(update={"keep": (*options.keep, *filter(None, [options.target]))})

    def _fit_steps(
        self, raw_table: RawTable, options: Options, classes: NDArray[Any] | None = None
    ) -> AuditedState:
        """Select and fit the steps on all rows, and set `steps_`, `notices_` and `recipe_`."""
        with configure_runtime(options) as self.notices_:
            plan = options.load_plan()
            if plan is not None and not any(isinstance(step, CellRepair) for step in plan):
                # The analysis would fit it only for its findings, which estimators do not report.
                options = options.model_copy(update={"exclude": (*options.exclude, CellRepair.key)})
            planner = start_planner(analyze_dataset(raw_table, options), options, classes)
            planner.state = attach_decisions(planner.state, planner.analysis, None, (), plan)
            planner.select_steps(plan)
        state = planner.state
        for leak in planner.leaks:
            if excluded_columns := [
                name for name in leak.columns if leak.certain and name not in state.train.columns
            ]:
                self.notices_.append(
                    f"Excluded as a leak: {format_names(excluded_columns)}. {leak.reason}"
                )
                emit_notice(f"{self.notices_[-1]} To use it anyway, pass keep={excluded_columns}.")
        if text_names := state.train.get_feature_names(frozenset({ColumnKind.TEXT})):
            self.notices_.append(
                f"Free text that no step encoded is omitted: {format_names(text_names)}."
            )
        self.steps_ = [describe_step(decision) for decision in planner.decisions]
        pipeline = FittedPipeline.from_state(state, state.cleaned, raw_table.read_options)
        # With the profile, `transform` warns only about what was not usual in training.
        self.recipe_ = Recipe(add_profile(pipeline, state, planner.analysis.table, {}))
        return state

    def _transform_rows(self, X: Any) -> Table:
        check_is_fitted(self, "encoder_")
        pipeline = self.recipe_.pipeline
        raw_table = validate_features(self, X, reset=False).raw_table
        with limit_threads(self.jobs):
            return transform_table(pipeline, pipeline.parse_table(raw_table))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the encoded columns."""
        check_is_fitted(self, "encoder_")
        return rename_outputs(self, self.encoder_.feature_names, input_features)
