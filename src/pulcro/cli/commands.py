"""The command-line commands."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import pulcro
from pulcro.cli import new_rows, ui_command
from pulcro.cli import options as o
from pulcro.cli.progress_display import CLEANING_WEIGHTS, DIAGNOSIS_WEIGHTS
from pulcro.cli.small_inputs import optimize_small_input
from pulcro.cli.terminal import get_text_width, print_warning, run_in_terminal
from pulcro.errors import PulcroError, suggest_name
lazy from pulcro.api.engines import select_engine
lazy from pulcro.api.results import list_cleaning_files, list_diagnosis_files
lazy from pulcro.core.findings import IssueKind
lazy from pulcro.pipeline.options import Options
lazy from pulcro.pipeline.stages import run_cleaning, run_diagnosis
lazy from pulcro.report import reference, text
lazy from pulcro.report.summary import Summary
lazy from pulcro.tables.atomic_output import check_writable

_TRAINING_VERBS = {"clustering": "run k-means on", "association": "run apriori on"}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"pulcro {pulcro.__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Clean a table for machine learning, and measure on held-out rows whether it helped.

    Start with: pulcro clean DATA --target COLUMN
    """


@app.command()
def diagnose(
    context: typer.Context,
    data: o.Data,
    target: o.Target = None,
    out: Annotated[
        Path | None, o.make_option("Save the findings and the report here.", "DIR")
    ] = None,
    fail_on: Annotated[
        list[str] | None, o.make_option("Exit with status 1 on findings of these kinds.", "KIND...")
    ] = None,
    task: o.Task = None,
    group: o.Group = None,
    time: o.Time = None,
    keep: o.Keep = None,
    ignore: o.Ignore = None,
    types: o.Types = None,
    knowledge: o.Knowledge = None,
    join: o.Join = None,
    rules: o.Rules = None,
    cases: o.Cases = None,
    seed: o.Seed = 0,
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
    """Find data quality issues in a table, without changing it."""
    with run_in_terminal(jobs, DIAGNOSIS_WEIGHTS), optimize_small_input(data, jobs):
        failing_kinds = [
            kind.strip().lower() for kinds in fail_on or () for kind in kinds.split(",")
        ]
        for kind in set(failing_kinds) - set(IssueKind):
            raise PulcroError(f'"{kind}" is not a kind of finding. {suggest_name(kind, IssueKind)}')
        selected_engine = select_engine(data, engine, scheduler, out)
        if out:
            check_writable(out, list_diagnosis_files(selected_engine.log_format), data)
        options = Options.from_keywords(**_get_library_options(context, "out", "fail_on"))
        diagnosis = pulcro.Diagnosis(run_diagnosis(selected_engine, data, options))
        if out:
            diagnosis.save(out)
    _print_summary(diagnosis.summary)
    hint = f"Open {out / 'report.html'}." if out else "Add --out DIR to save every finding."
    typer.echo(f"\n{hint}")
    if matched_kinds := [
        check["kind"]
        for check in diagnosis.summary["checks"]
        if check["count"] and check["kind"] in failing_kinds
    ]:
        print_warning(f"Failed on: {', '.join(matched_kinds)}.")
        raise typer.Exit(1)


@app.command()
def clean(
    context: typer.Context,
    data: o.Data,
    target: o.Target = None,
    out: Annotated[Path, o.make_option("The output directory.", "DIR")] = Path("out"),
    format: Annotated[
        str | None,
        o.make_option(
            "Table format. Default: csv, or parquet on a cluster.", "csv|parquet|xlsx|arff"
        ),
    ] = None,
    impute: o.Impute = None,
    accept_above: o.AcceptAbove = None,
    decisions: o.Decisions = None,
    exclude: o.Exclude = None,
    holdout: o.Holdout = 0.2,
    test: o.Test = None,
    mode: o.Mode = "auto",
    plan: o.Plan = None,
    metric: o.Metric = None,
    model: o.Model = None,
    resources: o.Resources = "limited",
    task: o.Task = None,
    group: o.Group = None,
    time: o.Time = None,
    keep: o.Keep = None,
    ignore: o.Ignore = None,
    types: o.Types = None,
    knowledge: o.Knowledge = None,
    join: o.Join = None,
    rules: o.Rules = None,
    cases: o.Cases = None,
    seed: o.Seed = 0,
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
    """Diagnose, clean, measure whether it helped, and save the tables and a recipe."""
    tables = [*data, *filter(None, [test])]
    with (
        run_in_terminal(jobs, CLEANING_WEIGHTS),
        optimize_small_input(tables, jobs, fits_models=target is not None),
    ):
        selected_engine = select_engine(data, engine, scheduler, out)
        format = selected_engine.resolve_format(format)
        input_paths = [*tables, *filter(None, [plan, decisions])]
        check_writable(out, list_cleaning_files(format, selected_engine.log_format), input_paths)
        options = Options.from_keywords(**_get_library_options(context, "out", "format", "test"))
        result = pulcro.Result(run_cleaning(selected_engine, data, options, test))
        result.save(out, format)
    _print_summary(result.summary)
    test_hint = f" and score on test.{format}" if result.summary["test"] else ""
    verb = _TRAINING_VERBS.get(options.task or "", "train on")
    typer.echo(f"\nSaved in {out}: open report.html, {verb} train.{format}{test_hint}.")


app.command()(new_rows.validate)
app.command()(new_rows.apply)


@app.command()
def methods(
    key: Annotated[
        str | None, typer.Argument(help="One method, or a family such as impute.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the methods, or explain one."""
    with run_in_terminal():
        entries = reference.list_entries(key)
    typer.echo(json.dumps(entries, indent=1) if as_json else reference.render_text(entries))


app.command("ui")(ui_command.start_app)


def _get_library_options(context: typer.Context, *excluded_names: str) -> dict[str, Any]:
    """Return the command's options that the library accepts as keywords of the same name."""
    return {
        name: value
        for name, value in context.params.items()
        if name not in {"data", *excluded_names}
    }


def _print_summary(summary: Summary) -> None:
    typer.echo(text.render_summary(summary, get_text_width()))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack some characters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(o.expand_multi_value_options(sys.argv[1:]), prog_name="pulcro")
