"""Progress on standard error: a bar on a terminal, and one line for each stage elsewhere."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import typer
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table
lazy from rich.text import Text

from pulcro.runtime.progress import Progress, ProgressEstimator, Stage, observe_progress
lazy from pulcro.report.text_layout import escape_control_characters

LOG_DELAY = 2.0  # seconds before stages are logged, so that a short run logs nothing
BAR_WIDTH = 20

type StageWeights = Mapping[Stage, float]

# Each stage's percentage of the time on long tables, where the estimate matters.
DIAGNOSIS_WEIGHTS = {Stage.READING: 10, Stage.ANALYSIS: 45, Stage.CHECKS: 40, Stage.WRITING: 5}
CLEANING_WEIGHTS = {
    Stage.READING: 5,
    Stage.ANALYSIS: 20,
    Stage.SELECTION: 45,
    Stage.CHECKS: 15,
    Stage.TRANSFORM: 2,
    Stage.SCORING: 8,
    Stage.WRITING: 5,
}


def get_batch_weights(*, validates: bool, transforms: bool) -> StageWeights:
    weights = {
        Stage.READING: 10,
        Stage.VALIDATION: 45 * validates,
        Stage.TRANSFORM: 45 * transforms,
    }
    return {stage: weight for stage, weight in weights.items() if weight}


class ProgressDisplay:
    def __init__(self, weights: StageWeights) -> None:
        self._estimator, self._start_time = ProgressEstimator(weights), time.monotonic()
        self._message = "Starting"
        self._logged_lines: set[str] = set()

    @property
    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def add_progress(self, progress: Progress) -> None:
        self._estimator.add_progress(progress, self._elapsed_seconds)
        self._message = escape_control_characters(progress)

    def log_progress(self, progress: Progress) -> None:
        self.add_progress(progress)
        line = self._message if progress.is_delay else self._estimator.stage
        is_due = progress.is_delay or self._elapsed_seconds > LOG_DELAY
        if line and is_due and line not in self._logged_lines:
            self._logged_lines.add(line)
            typer.echo(f"{line} ...", err=True)

    def render_bar(self) -> Table:
        stage, fraction = self._estimator.stage, self._estimator.fraction
        seconds = self._estimator.estimate_remaining_seconds(self._elapsed_seconds)
        text = Text(stage or "", no_wrap=True, overflow="ellipsis")
        if self._message != stage:
            text.append(": " * bool(stage) + self._message, "dim")
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(width=BAR_WIDTH)
        grid.add_column(width=len("100%, 59 min left"))
        grid.add_column(ratio=1)
        status = f"{fraction:.0%}" + (f", {format_duration(seconds)} left" if seconds else "")
        grid.add_row(ProgressBar(1, fraction), status, text)
        return grid


def format_duration(seconds: float) -> str:
    """Round `seconds` up, to minutes from 90 seconds.

    >>> format_duration(0.2), format_duration(61), format_duration(130)
    ('1 s', '61 s', '3 min')
    """
    return f"{math.ceil(seconds)} s" if seconds < 90 else f"{math.ceil(seconds / 60)} min"


@contextmanager
def show_progress(weights: StageWeights) -> Iterator[None]:
    display = ProgressDisplay(weights)
    if weights and sys.stderr.isatty():
        bar = Live(console=Console(stderr=True), transient=True, get_renderable=display.render_bar)
        with bar, observe_progress(display.add_progress):
            yield
    else:
        with observe_progress(display.log_progress):
            yield
