"""The objects that `diagnose` and `clean` return, and the files that they save."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pulcro.errors import PulcroError
from pulcro.pipeline.cell_findings import list_analysis_findings
from pulcro.pipeline.engine import LOG_NAMES, TABLE_NAMES
from pulcro.pipeline.stage_results import CleaningOutput, DiagnosisOutput
from pulcro.runtime.progress import Stage, report_progress
from pulcro.tables import writing
from pulcro.tables.atomic_output import (
    FileWriter,
    is_unmodified_output,
    is_writable,
    write_atomically,
)
lazy from pulcro.api.recipe import AnyPath, Recipe
lazy from pulcro.knowledge.discovery import find_links
lazy from pulcro.knowledge.template import render_template
lazy from pulcro.recipe import serialization
lazy from pulcro.recipe.plan import format_plan
lazy from pulcro.report import html, text
lazy from pulcro.report.summary import Summary


def list_diagnosis_files(log_format: str) -> list[str]:
    return [f"findings.{log_format}", "summary.json", "report.html"]


def list_cleaning_files(format: str, log_format: str) -> list[str]:
    return [
        *(f"{name}.{format}" for name in TABLE_NAMES),
        *(f"{name}.{log_format}" for name in LOG_NAMES),
        *("plan.toml", "recipe.pulcro", "summary.json", "report.html"),
    ]


# Every file that an earlier cleaning may have written, in any format and on either engine.
_ALL_CLEANING_FILES = {name for f in writing.FORMATS for name in list_cleaning_files(f, f)}


def refuse_cleaning_directory(directory: Path) -> None:
    """Raise if `directory` holds the outputs of `clean`, whose report must not be replaced."""
    if all(is_unmodified_output(directory / name) for name in ("recipe.pulcro", "summary.json")):
        raise PulcroError(
            f'"{directory}" holds the report and score of a cleaning. Choose another --out.'
        )


class Diagnosis:
    """The data quality issues of a table. In a notebook, it displays as the report."""

    def __init__(self, output: DiagnosisOutput) -> None:
        self._output = output

    @property
    def summary(self) -> Summary:
        """The contents of summary.json, as a dictionary."""
        return self._output.summary

    @cached_property
    def findings(self) -> Any:
        """A frame with one row for each finding, most serious first.

        Its column `row` is a position, not an index label.
        """
        return self._output.tables.get_frame("findings")

    @property
    def notices(self) -> list[str]:
        """Messages about what was assumed or skipped."""
        return list(self.summary["notices"])

    @cached_property
    def knowledge(self) -> str:
        """An editable TOML knowledge file: the detected dependencies, ranges, codes, variants."""
        analysis = self._output.context.analysis
        return render_template(
            analysis.repaired_table,
            list_analysis_findings(analysis),
            find_links(analysis.repaired_table),
        )

    @cached_property
    def ontology(self) -> str:
        """The cleaning ontology with this table's facts, in Turtle, to open in Protégé."""
        return str(self._output.context.analysis.export_ontology())

    def tables(self) -> dict[str, Any]:
        """Return the tables that `save` writes, as Polars frames by name. On Dask they are lazy."""
        return self._output.tables.get_polars_frames()

    def save(self, directory: AnyPath) -> None:
        """Write findings.csv, summary.json, report.html, knowledge.toml and ontology.ttl."""
        output_directory, context = Path(directory), self._output.context
        writers = self._make_writers(context.engine.log_format)
        # Users edit these two, and an edited file is not replaced.
        for name, content in (("knowledge.toml", self.knowledge), ("ontology.ttl", self.ontology)):
            if is_writable(output_directory / name, context.input_paths):
                writers[name] = writing.make_text_writer(content)
        write_atomically(
            output_directory,
            writers,
            context.input_paths,
            ["findings.csv", "findings.parquet"],
            refuse_cleaning_directory,
        )

    def _make_writers(self, format: str) -> dict[str, FileWriter]:
        report_progress(Stage.WRITING)
        return self._output.tables.get_writers(format) | {
            "summary.json": writing.make_json_writer(self.summary),
            "report.html": writing.make_text_writer(html.render(self.summary)),
        }

    def __repr__(self) -> str:
        return text.render_summary(self.summary)

    def _repr_html_(self) -> str:
        return html.embed_page(html.render(self.summary))


class Result(Diagnosis):
    """A cleaned table, with its test score, its change log and its recipe.

    Frames are of the input's type: pandas, pyarrow, Dask on a cluster, or otherwise Polars.
    """

    _output: CleaningOutput

    @cached_property
    def cleaned(self) -> Any:
        """Every source row and column, with its cells repaired."""
        return self._output.tables.get_frame("cleaned")

    @cached_property
    def train(self) -> Any:
        """The training rows after all steps. By default, they are encoded for boosting."""
        return self._output.tables.get_frame("train")

    @cached_property
    def test(self) -> Any:
        """The test rows after the column steps only, or None if there are none."""
        return self._output.tables.get_frame("test") if self.summary["test"] else None

    @cached_property
    def changes(self) -> Any:
        """The change log: one row for each cell, row and column that changed."""
        return self._output.tables.get_frame("changes")

    @cached_property
    def recipe(self) -> Recipe:
        """The fitted column steps, to apply to new rows."""
        return Recipe(self._output.pipeline)

    @property
    def score(self) -> dict[str, Any] | None:
        """The test score before and after cleaning, with its confidence interval and verdict."""
        return self.summary["score"]

    @property
    def plan(self) -> str:
        """The steps that ran, as the TOML that `plan=` reads from a file."""
        return format_plan(self._output.steps, encode=bool(self._output.pipeline.frame_schema))

    def save(self, directory: AnyPath, format: str | None = None) -> None:
        """Write every output file.

        `format` applies to the tables: "csv" (default), "parquet", "xlsx" or "arff". A cluster
        writes directories of Parquet parts.
        """
        context = self._output.context
        format = context.engine.resolve_format(format)
        writers = self._make_writers(format)
        writers["plan.toml"] = writing.make_text_writer(self.plan)
        writers["recipe.pulcro"] = partial(serialization.save_pipeline, self._output.pipeline)
        write_atomically(Path(directory), writers, context.input_paths, _ALL_CLEANING_FILES)
