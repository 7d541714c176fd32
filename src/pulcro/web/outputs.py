"""What a result or an applied recipe shows, and the files that can be downloaded from it."""

import weakref
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl
import tomlkit
from markupsafe import Markup

from pulcro import api
from pulcro.advice.cases.storage import merge_case, read_cases, write_cases
from pulcro.errors import PulcroError
from pulcro.pipeline.file_names import restore_file_names
from pulcro.report import html, narrative
from pulcro.report.validation import render_section
from pulcro.runtime.notices import collect_notices
from pulcro.runtime.temp_directories import LockedTempDirectory
from pulcro.tables.writing import unescaped
from pulcro.web import reproduction
from pulcro.web.flag_translation import translate_markup
from pulcro.web.project import Batch, Project
from pulcro.web.uploads import InputFile

ARCHIVE_NAME, BATCH_ARCHIVE_NAME = "pulcro-output.zip", "pulcro-new-rows.zip"
CASES_NAME = "cases.json"
INPUTS_DIRECTORY = "inputs"  # in an archive


@dataclass(frozen=True)
class ResultView:
    """The displayable parts of a diagnosis or a cleaning result."""

    sections: Mapping[str, Markup]
    tables: Mapping[str, pl.DataFrame]
    suspected_leaks: Sequence[str]  # column names

    @classmethod
    def from_output(cls, output: api.Diagnosis) -> Self:
        is_result = isinstance(output, api.Result)
        sections = {
            name: translate_markup(html.section(name, output.summary))
            for name in html.SECTIONS
            if name != "process" or is_result
        }
        suspected_leaks = narrative.list_flagged_columns(output.summary, "suspected_leak")
        return cls(sections, output.tables(), suspected_leaks)


class Downloads:
    """Output files, and an archive of them with the inputs. They are deleted with this object."""

    def __init__(self, project_directory: Path) -> None:
        temp_directory = LockedTempDirectory(project_directory)
        weakref.finalize(self, temp_directory.remove_directory)
        self.directory, self._project_directory = temp_directory.path, project_directory
        self.files: dict[str, Path] = {}  # by download name
        self.code: dict[str, str] = {}  # what reproduces the files, by language
        self._inputs: dict[str, Path] = {}  # by path in the archive

    def add_input(self, file: InputFile, subdirectory: str = "") -> str:
        """Add an upload to the archive, and return the path by which a command finds it."""
        if not file.stored_name:
            return file.name
        return self.add_input_path(file.get_path(self._project_directory), subdirectory, file.name)

    def add_input_path(self, path: Path, *parts: str) -> str:
        name = "/".join(filter(None, [INPUTS_DIRECTORY, *parts]))
        self._inputs[name] = path
        return name

    def write_archive(self, name: str) -> None:
        path = self.directory / name
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member_name, member_path in (self.files | self._inputs).items():
                archive.write(member_path, member_name)
        self.files[name] = path


def save_result(
    result: api.Result, project: Project, directory: Path, knowledge: dict[str, Any] | None
) -> Downloads:
    """Save `result`. `knowledge` replaces the project's knowledge file in the command."""
    downloads = Downloads(directory)
    result.save(downloads.directory / "out", project.output_format)
    downloads.files = {path.name: path for path in sorted(downloads.directory.glob("out/*"))}
    data_names = [downloads.add_input(file) for file in project.data]
    files = project.option_files
    options = project.options | {name: downloads.add_input(files[name], name) for name in files}
    if knowledge:
        (path := downloads.directory / "knowledge.toml").write_text(
            tomlkit.dumps(knowledge), "utf-8"
        )
        options["knowledge"] = downloads.add_input_path(path, "extended", path.name)
    options["plan"] = "plan.toml"
    downloads.code = reproduction.format_cleaning(data_names, options, project.output_format)
    downloads.write_archive(ARCHIVE_NAME)
    if (case := result._output.case) and project.options.get("mode", "auto") == "auto":
        # The upload stays unchanged, so that the project always gives the same result.
        cases = read_cases(files["cases"].get_path(directory)) if "cases" in files else ()
        downloads.files[CASES_NAME] = downloads.directory / CASES_NAME
        write_cases(downloads.files[CASES_NAME], merge_case(cases, case))
    return downloads


@dataclass(frozen=True)
class AppliedBatch:
    summary: Mapping[str, Any]  # of the validation
    section: Markup  # its report
    tables: Mapping[str, pl.DataFrame]
    downloads: Downloads
    notices: Sequence[str]
    error: str | None  # set if the rows could be validated, but not transformed


def apply_batch(batch: Batch, recipe_path: Path, directory: Path) -> AppliedBatch:
    """Validate and transform `batch` as the commands `validate` and `apply` do."""
    recipe, downloads = api.load(recipe_path), Downloads(directory)
    paths = [file.get_path(directory) for file in batch.data]
    options: dict[str, Any] = batch.read_options | (
        {"rename": batch.renames} if batch.renames else {}
    )
    with collect_notices():
        validation = recipe.validate(paths, **options)
    validation.save(downloads.directory / "validation")
    downloads.files["validation.html"] = downloads.directory / "validation" / "report.html"
    tables, error = {"findings": validation.findings}, None

    def write_files(format: str) -> dict[str, str]:
        names = {"out": f"applied.{format}", "changes": "applied_changes.csv"}
        names |= {"quarantine": "quarantine.csv"} if batch.quarantines else {}
        (output_directory := downloads.directory / format).mkdir()
        outputs: dict[str, Any] = {key: output_directory / name for key, name in names.items()}
        recipe.apply_to_file(paths, **outputs, **options)
        downloads.files |= {path.name: path for path in outputs.values()}
        return names

    with collect_notices() as notices:
        try:
            names = write_files("csv")
        except PulcroError as apply_error:
            error = restore_file_names(str(apply_error))
    if error is None:
        tables |= {key: _read_output(downloads.files[name], key) for key, name in names.items()}
        if batch.output_format != "csv":
            del downloads.files[names["out"]]
            with collect_notices():
                names = write_files(batch.output_format)
        recipe_name = downloads.add_input_path(recipe_path, "recipe.pulcro")
        data_names = [downloads.add_input(file, "new") for file in batch.data]
        downloads.code = reproduction.format_applying(recipe_name, data_names, options, names)
        downloads.write_archive(BATCH_ARCHIVE_NAME)
    section = translate_markup(render_section(validation.summary))
    notices = list(map(restore_file_names, notices))
    return AppliedBatch(validation.summary, section, tables, downloads, notices, error)


def _read_output(path: Path, key: str) -> pl.DataFrame:
    frame = pl.read_csv(path, infer_schema=False, glob=False, raise_if_empty=False)
    return pl.DataFrame(map(unescaped, frame)) if key == "changes" else frame
