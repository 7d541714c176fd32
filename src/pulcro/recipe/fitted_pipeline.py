"""The contents of a recipe: the read options, the input schema and the fitted column steps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Self

import numpy as np
import polars as pl

from pulcro.core.columns import CATEGORIES, Column, Role, Task
from pulcro.core.privacy import list_shared_values
from pulcro.core.table import Table, to_strings
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.recipe.fitting import FittedStep
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.workers import map_columns
from pulcro.tables.arff_header import ArffHeader
from pulcro.tables.frame_schema import FrameSchema
from pulcro.tables.raw_table import RawTable, ReadOptions
from pulcro.tables.type_inference import parse_columns
from pulcro.validation.profile import ColumnProfile, TrainingProfile
lazy from pulcro.recipe.runner import PipelineState

MAX_STEPS = 1000  # of a plan or a recipe
# With more, unseen categories are normal, and storing them would copy much of the data.
MAX_STORED_CATEGORIES = 1000
MIN_COVERAGE = 0.9  # fraction of cells; below it, rare categories are normal


@dataclass(frozen=True, eq=False)
class NewRows(Table):
    """Parsed rows for a recipe. The features in `absent_names` were filled with nulls."""

    absent_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class FittedPipeline:
    read_options: ReadOptions
    task: Task | None
    columns: Mapping[str, Column]  # the input schema
    steps: tuple[FittedStep, ...]
    required_columns: tuple[str, ...]  # the features that the output depends on
    categories: Mapping[str, list[str]]  # of the training rows, after repairs
    # of the training rows after all steps, including the classes
    output_categories: Mapping[str, list[str]] = field(default_factory=dict)
    profile: TrainingProfile | None = None
    frame_schema: FrameSchema | None = None  # if set, `apply` returns frames as model input
    # The recipe's name for some columns of the new rows. It is never saved.
    renames: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_state(
        cls, state: PipelineState, input_table: Table, read_options: ReadOptions
    ) -> Self:
        """Collect the fitted steps of `state`. `input_table` holds all rows, after the repairs."""
        # Any later step may read a column, so only deletions among the leading steps make it
        # optional.
        leading_steps = takewhile(
            lambda f: f.step.traits.repairs or f.step.traits.deletes, state.fitted_steps
        )
        deleted_names = {n for f in leading_steps if f.step.traits.deletes for n in f.step.columns}
        required_columns = [
            name for name in input_table.get_feature_names() if name not in deleted_names
        ]
        is_training = np.ones(len(input_table), bool)
        is_training[state.held_out.ids] = False
        categorical_table = input_table.select(
            name for name in input_table.get_feature_names(CATEGORIES) if name not in deleted_names
        ).take(is_training)
        shared_values = map_columns(
            lambda name: list_shared_values(categorical_table[name]),
            categorical_table.columns,
            len(categorical_table),
        )
        categories = {
            name: values.to_list()
            for name, values in shared_values.items()
            if len(values) <= MAX_STORED_CATEGORIES
            if categorical_table[name].is_in(values.implode()).sum()
            >= MIN_COVERAGE * categorical_table[name].count()
        }
        return cls(
            read_options,
            input_table.task,
            input_table.columns,
            tuple(state.fitted_steps),
            tuple(required_columns),
            categories,
            _list_output_categories(state.train),
        )

    def parse_table(self, raw_table: RawTable) -> Table:
        """Parse `raw_table`, matching columns by name. An absent feature is filled with nulls."""
        matches = self.match_columns(raw_table.cells)
        self._report_unmatched_columns(matches, raw_table.cells)
        return self.parse_matched(raw_table, matches)

    def parse_matched(self, raw_table: RawTable, matches: Mapping[str, str | None]) -> Table:
        """Parse `raw_table` with the `matches` from `match_columns`, and emit no notice."""
        cells = {name: raw_table.cells[match] for name, match in matches.items() if match}
        columns = {
            name: column
            for name, column in self.columns.items()
            if name in cells or column.role is Role.FEATURE
        }
        if missing_names := columns.keys() - cells.keys():
            cells |= dict.fromkeys(
                missing_names, pl.Series("", dtype=pl.String).clear(raw_table.row_count)
            )

        table = parse_columns(replace(raw_table, cells=cells), columns)
        return NewRows(
            table.ids,
            table.source_row_count,
            table.columns,
            table.values,
            table.unparsed,
            task=self.task,
            file_row_counts=raw_table.file_row_counts,
            absent_names=frozenset(missing_names),
        )

    def build_arff_header(self, frame: pl.DataFrame) -> ArffHeader:
        """Declare the transformed rows in `frame` as train.arff does, except for rare values."""
        target = next((n for n, c in self.columns.items() if c.role is Role.TARGET), None)
        class_name = target if self.task is Task.CLASSIFICATION else None
        known_values = [
            pl.DataFrame({name: values}, {name: pl.String})
            for name, values in self.output_categories.items()
            if name == class_name or (name in frame.schema and not frame.schema[name].is_numeric())
        ]
        if target and target not in frame.schema:  # Weka needs the attribute, even without values
            known_values.append(pl.DataFrame(schema={target: pl.Float64}))
        return ArffHeader.from_frames([frame, *known_values], class_name).move_to_end(target)

    @cached_property
    def category_sets(self) -> dict[str, set[str]]:
        return {name: set(values) for name, values in self.categories.items()}

    @cached_property
    def checked_profile(self) -> TrainingProfile:
        """The profile, or else one without statistics that lists the columns to check."""
        if self.profile:
            return self.profile
        targets = [name for name, column in self.columns.items() if column.role is Role.TARGET]
        return TrainingProfile(dict.fromkeys([*self.required_columns, *targets], ColumnProfile()))

    def match_columns(self, names: Collection[str]) -> dict[str, str | None]:
        """Return for each column of the recipe the one of `names` that holds it, if any."""

        def normalize_name(name: str) -> str:
            return " ".join(name.casefold().split())

        for old_name, new_name in self.renames.items():
            for name, valid_names, owner in (
                (old_name, names, "new rows have"),
                (new_name, self.columns, "recipe has"),
            ):
                if name not in valid_names:
                    hint = suggest_name(name, valid_names)
                    raise PulcroError(f'The {owner} no column "{name}" (--rename). {hint}')
        sources = {name: name for name in names if name not in self.renames}
        sources |= {new_name: old_name for old_name, new_name in self.renames.items()}
        unmatched_names = {normalize_name(n): n for n in sources if n not in self.columns}
        return {
            name: sources.get(name) or unmatched_names.pop(normalize_name(name), None)
            for name in self.columns
        }

    def _report_unmatched_columns(
        self, matches: Mapping[str, str | None], names: Collection[str]
    ) -> None:
        matched_names = set(matches.values())
        extra_names = [name for name in names if name not in matched_names]
        missing_names = [name for name in self.required_columns if matches[name] is None]
        hint = suggest_name(missing_names[0], extra_names) if missing_names and extra_names else ""
        if len(missing_names) > len(self.required_columns) / 2:
            raise PulcroError(
                f"The new rows lack most of the recipe's columns: {format_names(missing_names)}. "
                f"Check that this is the right file, with its header. {hint}".strip()
            )
        if missing_names:
            suffix = f" {hint} Map a renamed column with --rename." * hint.startswith("Did")
            emit_notice(
                f"The new rows have no column {format_names(missing_names)}; its values were "
                f"treated as missing.{suffix}"
            )
        if extra_names:
            emit_notice(
                f"The recipe does not know the column {format_names(extra_names)}, so it was left "
                "out."
            )


def _list_output_categories(train: Table) -> dict[str, list[str]]:
    names = train.get_feature_names(CATEGORIES)
    if train.task is Task.CLASSIFICATION and train.target:
        names = [*names, train.target]
    shared_values = map_columns(lambda name: list_shared_values(train[name]), names, len(train))
    return {
        name: to_strings(values).to_list()
        for name, values in shared_values.items()
        if len(values) <= MAX_STORED_CATEGORIES
    }
