"""The object that `Recipe.validate` returns."""

import os
from collections.abc import Collection
from pathlib import Path

import polars as pl

from pulcro.errors import PulcroError
from pulcro.report import validation as report
from pulcro.report.html import embed_page
from pulcro.report.validation_summary import ValidationSummary
from pulcro.tables import writing
from pulcro.tables.atomic_output import is_unmodified_output, write_atomically

VALIDATION_FILES = ("findings.csv", "summary.json", "report.html")


class Validation:
    """The result of comparing new rows with the training rows. A notebook shows its report."""

    def __init__(
        self, summary: ValidationSummary, findings: pl.DataFrame, input_paths: Collection[Path]
    ) -> None:
        self._summary, self._findings, self._input_paths = summary, findings, input_paths

    @property
    def passed(self) -> bool:
        """Whether no finding has the severity "error"."""
        return self._summary["passed"]

    @property
    def findings(self) -> pl.DataFrame:
        """A Polars frame of the findings on the batch, then of those on single rows."""
        return self._findings

    @property
    def summary(self) -> ValidationSummary:
        """The contents of summary.json, as a dictionary."""
        return self._summary

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write findings.csv, summary.json and report.html."""
        check_validation_directory(Path(directory))
        writers = {
            "findings.csv": lambda path: writing.write_log(self._findings, path),
            "summary.json": writing.make_json_writer(self._summary),
            "report.html": writing.make_text_writer(report.render_page(self._summary)),
        }
        write_atomically(Path(directory), writers, self._input_paths)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return report.render_text(self._summary)

    def _repr_html_(self) -> str:
        return embed_page(report.render_page(self._summary))


def check_validation_directory(directory: Path) -> None:
    """Raise if saving to `directory` would replace the report of `clean` or `diagnose`."""
    if any(is_unmodified_output(directory / name) for name in ("plan.toml", "ontology.ttl")):
        raise PulcroError(
            f'"{directory}" holds the report of a cleaning or a diagnosis. Choose another --out.'
        )
