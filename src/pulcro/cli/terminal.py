"""The context in which a command runs: signals, progress and errors."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from pulcro.cli.progress_display import StageWeights, show_progress
from pulcro.cli.signals import get_exit_status, interrupt_on_termination
from pulcro.errors import PulcroError
from pulcro.runtime.parallel import has_running_workers
lazy from pulcro.report.text_layout import escape_control_characters
lazy from pulcro.runtime.temp_directories import remove_open_directories


@contextmanager
def run_in_terminal(jobs: int | None = None, weights: StageWeights | None = None) -> Iterator[None]:
    """Show progress, exit with status 2 on an input error, and with 128 + N on signal N."""
    if jobs and jobs > 0:
        os.environ["POLARS_MAX_THREADS"] = str(jobs)  # read once, when Polars is imported
    try:
        with interrupt_on_termination(), show_progress(weights or {}):
            yield
    except (PulcroError, OSError) as error:
        print_warning(f"Error: {error}")
        raise typer.Exit(2) from None
    except MemoryError:
        print_warning("Error: the table does not fit in memory. Try fewer rows or columns.")
        raise typer.Exit(2) from None
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # after SIGHUP, the terminal is gone
            print_warning("Interrupted. No partial output was left.")
        if has_running_workers():
            remove_open_directories()
            os._exit(get_exit_status(interrupt))
        raise typer.Exit(get_exit_status(interrupt)) from None


def get_text_width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, 110)


def print_warning(text: str) -> None:
    typer.echo(escape_control_characters(text), err=True)
