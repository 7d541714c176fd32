"""A project with all that is derived from it. Each stage is keyed by the fields that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from pulcro import api
from pulcro.core.steps import Step
from pulcro.evaluation.search import Trial
from pulcro.pipeline.case_reporting import check_case_file
from pulcro.pipeline.dataset import Dataset
from pulcro.pipeline.interactive import InteractiveCleaner
from pulcro.pipeline.local_engine import LocalEngine
from pulcro.pipeline.options import Options, ReadArguments
from pulcro.pipeline.review import ReviewQueue, build_review_queue
from pulcro.pipeline.review_findings import RepairFindings
from pulcro.pipeline.stages import configure_runtime, read_training_dataset
from pulcro.recipe.decision_records import get_column_decisions
from pulcro.recipe.plan import format_plan, make_steps
from pulcro.recipe.review import compute_checksum
from pulcro.web import sources
from pulcro.web.outputs import AppliedBatch, Downloads, ResultView, apply_batch, save_result
from pulcro.web.project import Project
from pulcro.web.stage_cache import StageCache, make_key


class Stage(StrEnum):
    """The stages that a cache holds. Each value is the title of its progress page."""

    SHEETS = "Listing the sheets"
    HEADERS = "Comparing the headers"
    SOURCE = "Reading the table"
    ANALYSIS = "Analyzing the columns"
    DIAGNOSIS = "Checking data quality"
    REPAIRS = "Collecting the changes"
    REVIEW = "Collecting findings to review"
    ANSWERS = "Matching your decisions"
    TASKS = "Evaluating on the training rows"
    PLAN = "Running the plan"
    GAIN = "Measuring the gain"
    RESULT = "Cleaning the table"
    DOWNLOADS = "Writing the files"
    BATCH = "Applying the recipe"


@dataclass(frozen=True)
class SourceTable:
    dataset: Dataset
    notices: Sequence[str]
    checksum: str


@dataclass(frozen=True)
class ProjectState:
    project: Project
    directory: Path
    cache: StageCache

    def with_changes(self, **changes: Any) -> ProjectState:
        """Return a candidate state. Computing its stages leaves this state's cache unchanged."""
        cache = replace(self.cache, entries=dict(self.cache.entries))
        return ProjectState(self.project.with_fields(**changes), self.directory, cache)

    def with_computation(self, can_compute: bool) -> ProjectState:
        return replace(self, cache=replace(self.cache, can_compute=can_compute))

    @cached_property
    def data_paths(self) -> list[Path]:
        return [file.get_path(self.directory) for file in self.project.data]

    @cached_property
    def option_paths(self) -> dict[str, Path]:
        files = self.project.option_files
        return {name: file.get_path(self.directory) for name, file in files.items()}

    @cached_property
    def extended_knowledge(self) -> dict[str, Any] | None:
        """The knowledge with the header matches and roles, if the project has any."""
        declarations = self.project.header_matches, self.project.roles
        path = self.option_paths.get("knowledge")
        return sources.extend_knowledge(path, *declarations) if any(declarations) else None

    def build_options(self, extends_knowledge: bool = True) -> Options:
        keywords: dict[str, Any] = self.project.options | self.option_paths
        keywords.pop("test", None)
        if extends_knowledge and self.extended_knowledge:
            keywords["knowledge"] = self.extended_knowledge
        keep = [*keywords.pop("keep", ()), *self.project.decisions.rejected_columns]
        return Options.from_keywords(**keywords, keep=keep)

    @cached_property
    def _headers_key(self) -> str:
        project = self.project
        read_options = [project.options.get(name) for name in ReadArguments.model_fields]
        return make_key(project.data, read_options, project.option_files.get("knowledge"))

    @cached_property
    def _source_key(self) -> str:
        project = self.project
        # A join aggregates rows in a way that depends on the target and the time.
        join_options = [project.options.get(name) for name in ("join", "target", "time")]
        merge_inputs = join_options[0] and join_options, project.header_matches, project.roles
        return make_key(self._headers_key, merge_inputs)

    @cached_property
    def analysis_key(self) -> str:
        project = self.project
        options = sorted(project.options.items()), sorted(project.option_files.items())
        return make_key(self._source_key, options, project.decisions.rejected_columns)

    @cached_property
    def _decisions_key(self) -> str:
        return make_key(self.analysis_key, self.project.checksum, self.project.decisions.entries)

    @cached_property
    def result_key(self) -> str:
        project = self.project
        steps = sorted(project.choices.items()) if project.plan is None else project.plan
        return make_key(self._decisions_key, steps, project.plan is None)

    @property
    def is_finished(self) -> bool:
        """Whether the user has asked for the result of exactly this configuration."""
        return self.result_key in self.project.finished_keys

    def get_sheet_names(self) -> list[str]:
        key = make_key(self.project.data)
        return self.cache.get_value(
            Stage.SHEETS, key, lambda: sources.list_sheet_names(self.data_paths)
        )

    def get_headers(self) -> sources.SourceHeaders:
        def read_headers() -> sources.SourceHeaders:
            return sources.SourceHeaders.read(self.data_paths, self.build_options(False))

        return self.cache.get_value(Stage.HEADERS, self._headers_key, read_headers)

    def get_source(self) -> SourceTable:
        def read_source() -> SourceTable:
            options = self.build_options()
            with configure_runtime(options) as notices:
                dataset = read_training_dataset(LocalEngine(), self.data_paths, options)
            return SourceTable(dataset, notices, compute_checksum(dataset.raw_table))

        return self.cache.get_value(Stage.SOURCE, self._source_key, read_source)

    def get_cleaner(self) -> InteractiveCleaner:
        """Return the analyzed table, without decisions or tasks."""

        def analyze_source() -> InteractiveCleaner:
            test_path = self.option_paths.get("test")
            options = self.build_options()
            check_case_file(options, is_cleaning=False)
            return InteractiveCleaner.from_dataset(
                source.dataset, options, test_path, source.notices
            )

        source = self.get_source()
        return self.cache.get_value(Stage.ANALYSIS, self.analysis_key, analyze_source)

    def get_diagnosis(self) -> ResultView:
        def diagnose_table() -> ResultView:
            return ResultView.from_output(api.Diagnosis(self.get_cleaner().diagnose()))

        return self.cache.get_value(Stage.DIAGNOSIS, self.analysis_key, diagnose_table)

    def get_review(self) -> tuple[str, ReviewQueue]:
        """Return the review queue and its key, which identifies the positions of its findings."""
        cleaner = self.get_cleaner()
        if self.plan is None:
            repairs = self.choices.get(cleaner.tasks[0])
        else:
            repairs = tuple(takewhile(lambda step: step.traits.repairs, self.plan))
        key = make_key(self.analysis_key, repr(repairs))
        source: RepairFindings = self.cache.get_value(
            Stage.REPAIRS, key, lambda: cleaner.find_repairs(repairs)
        )
        names = source.list_excluded_leaks(get_column_decisions(self.project.decisions.table))

        def build_queue() -> ReviewQueue:
            with configure_runtime(cleaner.context.options):
                return build_review_queue(source, names)

        key = make_key(key, names)
        return key, self.cache.get_value(Stage.REVIEW, key, build_queue)

    @cached_property
    def choices(self) -> dict[str, tuple[Step, ...]]:
        return {task: tuple(make_steps(entries)) for task, entries in self.project.choices.items()}

    @cached_property
    def plan(self) -> list[Step] | None:
        return None if self.project.plan is None else make_steps(self.project.plan)

    def run_tasks(self, count: int | None = None) -> InteractiveCleaner:
        """Return a cleaner that has run the loaded plan, or else the first `count` tasks or all."""
        base_cleaner = self.get_cleaner()
        cleaner: InteractiveCleaner = self.cache.get_value(
            Stage.TASKS,
            self._decisions_key,
            lambda: base_cleaner.with_decisions(self.project.decisions),
        )
        if (plan := self.plan) is not None:
            return self.cache.get_value(Stage.PLAN, self.result_key, lambda: cleaner.run_plan(plan))
        count = len(cleaner.tasks[:count])
        if len((cleaner := cleaner.run_tasks(self.choices, 0)).history) < count:
            self.cache.require_computation(Stage.TASKS)
            cleaner = cleaner.run_tasks(self.choices, count)
            self.cache.entries[Stage.TASKS] = self._decisions_key, cleaner
        return cleaner

    def get_gain(self, index: int) -> Trial | None:
        cleaner = self.run_tasks(index + 1)
        choices = [self.project.choices.get(task) for task in cleaner.tasks[: index + 1]]
        key = make_key(self._decisions_key, choices)
        return self.cache.get_value(
            Stage.GAIN, key, lambda: cleaner.measure_gain(cleaner.history[index])
        )

    def get_plan_text(self) -> str:
        cleaner = self.run_tasks()
        state = cleaner.planner.state
        encode = cleaner.context.options.should_encode(has_target=state.train.target is not None)
        return format_plan([result.step for result in state.results], encode=encode)

    def get_result(self) -> tuple[api.Result, ResultView]:
        def finish_cleaning() -> tuple[api.Result, ResultView]:
            result = api.Result(self.run_tasks().finish_cleaning())
            return result, ResultView.from_output(result)

        return self.cache.get_value(Stage.RESULT, self.result_key, finish_cleaning)

    def get_downloads(self) -> Downloads:
        def save_files() -> Downloads:
            return save_result(result, self.project, self.directory, self.extended_knowledge)

        result, _ = self.get_result()
        key = make_key(self.result_key, self.project.output_format)
        return self.cache.get_value(Stage.DOWNLOADS, key, save_files)

    def get_applied_batch(self) -> AppliedBatch:
        batch = self.project.batch
        if batch.recipe:
            recipe_path = batch.recipe.get_path(self.directory)
        else:
            recipe_path = self.get_downloads().files["recipe.pulcro"]
        key = make_key(batch, None if batch.recipe else self.result_key)
        return self.cache.get_value(
            Stage.BATCH, key, lambda: apply_batch(batch, recipe_path, self.directory)
        )
