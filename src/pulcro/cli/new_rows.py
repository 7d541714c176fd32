"""The commands for new rows: `validate` and `apply`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pulcro
from pulcro.cli import options as o
from pulcro.cli.progress_display import get_batch_weights
from pulcro.cli.terminal import get_text_width, print_warning, run_in_terminal
from pulcro.errors import PulcroError, ValidationError, format_count
from pulcro.runtime.notices import collect_notices
lazy from pulcro.api.recipe import write_outputs
lazy from pulcro.api.validation import VALIDATION_FILES, Validation, check_validation_directory
lazy from pulcro.report.validation import render_text
lazy from pulcro.runtime.parallel import limit_threads
lazy from pulcro.tables.atomic_output import check_writable

_PANEL = "Validation"
RecipePath = Annotated[Path, typer.Argument(help="A recipe.pulcro that clean wrote.")]
FailOn = Annotated[
    list[str] | None,
    o.make_option(
        "Fail only on these kinds of finding. default: all but duplicate and extra.",
        "KIND...",
        _PANEL,
    ),
]
Rename = Annotated[
    list[str] | None,
    o.make_option("Read the batch's column OLD as the recipe's NEW. Repeatable.", "OLD=NEW"),
]


def validate(
    context: typer.Context,
    recipe: RecipePath,
    data: o.Data,
    out: Annotated[
        Path | None, o.make_option("Save the findings and the report here.", "DIR")
    ] = None,
    fail_on: FailOn = None,
    rename: Rename = None,
    jobs: o.Jobs = None,
    engine: o.Engine = "local",
    scheduler: o.Scheduler = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    header: o.Header = None,
    skip: o.Skip = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Compare new rows with a recipe's training rows. Exit with status 1 if they fail."""
    weights = get_batch_weights(validates=True, transforms=False)
    with run_in_terminal(jobs, weights), limit_threads(jobs):
        if out:
            check_validation_directory(out)
            check_writable(out, VALIDATION_FILES, [recipe, *data])
        keywords = _get_keywords(context, "out")
        validation = pulcro.load(recipe).validate(data, **keywords)
        if out:
            validation.save(out)
    typer.echo(_render_validation(validation))
    if out:
        typer.echo(f"\nOpen {out / 'report.html'}.")
    elif validation.findings.height:
        typer.echo("\nAdd --out DIR to save every finding and the report.")
    if not validation.passed:
        raise typer.Exit(1)


def apply(
    context: typer.Context,
    recipe: RecipePath,
    data: o.Data,
    out: Annotated[
        Path, o.make_option("The file to write: .csv, .parquet, .xlsx or .arff.", "FILE")
    ],
    changes: Annotated[
        Path | None, o.make_option("Also log each change in this file.", "FILE")
    ] = None,
    validate: Annotated[
        bool,
        o.make_option(
            "Write nothing, and exit with status 1, if the batch fails.", None, _PANEL, "--validate"
        ),
    ] = False,
    quarantine: Annotated[
        Path | None,
        o.make_option("Write the rows that fail a row check here instead.", "FILE", _PANEL),
    ] = None,
    fail_on: FailOn = None,
    rename: Rename = None,
    jobs: o.Jobs = None,
    engine: o.Engine = "local",
    scheduler: o.Scheduler = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    header: o.Header = None,
    skip: o.Skip = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Apply a recipe's fitted column steps to new rows."""
    weights = get_batch_weights(validates=validate or bool(quarantine), transforms=True)
    with run_in_terminal(jobs, weights), collect_notices() as notices, limit_threads(jobs):
        try:
            counts = write_outputs(pulcro.load(recipe), data, **_get_keywords(context))
        except ValidationError as error:
            typer.echo(f"{_render_validation(error.validation)}\n\nNothing was written.", err=True)
            raise typer.Exit(1) from None
    for notice in notices:
        print_warning(notice)
    suffix = f", and {format_count(counts.rejected, 'row')} in {quarantine}" * bool(quarantine)
    typer.echo(f"Saved {format_count(counts.written, 'row')} in {out}{suffix}.")


def _render_validation(validation: Validation) -> str:
    return render_text(validation.summary, get_text_width())


def _get_keywords(context: typer.Context, *excluded_names: str) -> dict[str, Any]:
    """Return the options of the command as keywords of the `Recipe` methods."""
    excluded_names += ("recipe", "data", "jobs")
    keywords = {name: value for name, value in context.params.items() if name not in excluded_names}
    pairs = [text.partition("=") for text in keywords["rename"] or ()]
    for old_name, separator, _ in pairs:
        if not separator:
            raise PulcroError(f'--rename needs OLD=NEW, not "{old_name}".')
    return keywords | {"rename": {old_name: new_name for old_name, _, new_name in pairs}}
