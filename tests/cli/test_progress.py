"""The progress bar, the progress log and the estimate of the remaining time."""

import pytest
from rich.console import Console
from samples import make_mixed_frame, run_cli

from pulcro.cli import progress_display
from pulcro.runtime.progress import (
    COMPILING_MESSAGE,
    ProgressEstimator,
    Stage,
    observe_progress,
    report_progress,
)

WEIGHTS = {Stage.READING: 1, Stage.SELECTION: 2, Stage.WRITING: 1}


def estimate_after(*events):
    """Return an estimator after `events`, each the elapsed seconds, a text and a fraction."""
    estimator = ProgressEstimator(WEIGHTS)
    for seconds, *arguments in events:
        with observe_progress(lambda progress, now=seconds: estimator.add_progress(progress, now)):
            report_progress(*arguments)
    return estimator


def test_remaining_time_counts_down_and_keeps_time_for_later_stages():
    estimator = estimate_after((0, Stage.READING), (10, Stage.SELECTION))
    assert [estimator.estimate_remaining_seconds(now) for now in (10, 20, 60)] == [30, 20, 20]


def test_no_time_is_estimated_before_any_work_is_complete():
    assert estimate_after((0, Stage.READING)).estimate_remaining_seconds(5) is None


def test_bar_never_moves_back():
    estimator = estimate_after(
        (10, Stage.SELECTION, 0.5), (11, Stage.READING, 0.9), (12, Stage.SELECTION, 0.25)
    )
    assert (estimator.stage, estimator.fraction) == (Stage.SELECTION, 0.5)


def test_bar_shows_the_stage_the_time_left_and_the_message_as_plain_text():
    display, console = progress_display.ProgressDisplay(WEIGHTS), Console(width=100)
    with observe_progress(display.add_progress):
        report_progress(Stage.SELECTION, 0.5)
        report_progress("[red]\x1b")
    with console.capture() as capture:
        console.print(display.render_bar())
    (line,) = capture.get().splitlines()
    assert "50%" in line
    assert " left" in line
    assert f"{Stage.SELECTION}: [red]\\x1b" in line


@pytest.mark.parametrize(
    ("delay", "expected_stages"), [(0, list(progress_display.CLEANING_WEIGHTS)), (1e6, [])]
)
def test_log_has_one_line_for_each_stage(tmp_path, monkeypatch, delay, expected_stages):
    monkeypatch.setattr(progress_display, "LOG_DELAY", delay)
    make_mixed_frame(60).write_csv(path := tmp_path / "data.csv")
    process = run_cli("clean", path, "--target", "y", "--mode", "rules", "--out", tmp_path / "out")
    lines = [line for line in process.err.splitlines() if COMPILING_MESSAGE not in line]
    assert lines == [f"{stage} ..." for stage in expected_stages]
