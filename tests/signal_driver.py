"""Run a job in forked children, and signal each child at another point. Print the exit statuses.

    python signal_driver.py JOB SIGNALS POINTS ROOT [ARGUMENT...]

JOB is "save", "stage" or "command". POINTS is "files", for every file system operation, or prefixes
of progress messages. "|" separates signals and prefixes. Each child works in ROOT/SIGNAL-N, a copy
of ROOT/template. This process never runs Polars, so its children can.
"""

import atexit
import json
import os
import shutil
import signal
import sys
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path

import typer

from pulcro.cli import main, progress_display, terminal
from pulcro.runtime.progress import observe_progress
from pulcro.tables.atomic_output import stage_files, write_atomically

FILE_EVENTS = {"os.rename", "os.remove", "os.mkdir"}
SAVED_NAMES = ["train.csv", "summary.json", "parts.parquet"]
STAGED_NAMES = ["out/rows.csv", "logs/changes.csv", "out/quarantine.csv"]


def write_output(path, text):
    if path.suffix == ".parquet":
        path.mkdir()
        path /= "part-0"
    path.write_text(text)


def save_outputs(root, text, names=SAVED_NAMES):
    writers = dict.fromkeys(names, lambda path: write_output(path, text))
    write_atomically(root / "out", writers, (), SAVED_NAMES)


def stage_outputs(root, text, names=STAGED_NAMES):
    with stage_files([root / name for name in names], ()) as paths:
        for path in paths:
            write_output(path, text)


def signal_at_file_event(signal_number, event_index):
    event_indices = count()

    def handle_event(event, _arguments):
        if event in FILE_EVENTS and next(event_indices) == event_index:
            signal.raise_signal(signal_number)

    sys.addaudithook(handle_event)


def signal_at_progress(signal_number, prefix):
    def handle_progress(text):
        if text.startswith(prefix):
            os.kill(os.getpid(), signal_number)

    progress_display.observe_progress = lambda _: observe_progress(handle_progress)


def run_job(job, arguments):
    """Run `job` as the command would, and return its exit status."""
    try:
        if job == "command":
            sys.argv[1:] = arguments
            main()
        with terminal.run_in_terminal():
            {"save": save_outputs, "stage": stage_outputs}[job](Path(), "new")
    except typer.Exit as error:
        return error.exit_code
    except SystemExit as error:
        return error.code
    finally:
        atexit._run_exitfuncs()
    return 0


def run_child(directory, job, arguments, install_trigger):
    shutil.copytree(directory.with_name("template"), directory)
    if not (process_id := os.fork()):
        os.chdir(directory)
        os.dup2(2, 1)
        install_trigger()
        os._exit(run_job(job, arguments))
    return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


def run_children(job, signal_names, points, root, *arguments):
    statuses = {}
    if job == "command":  # import once for all children
        import_module("pulcro.api")
    for signal_name in signal_names.split("|"):
        signal_number = signal.Signals[signal_name]
        trigger = signal_at_file_event if points == "files" else signal_at_progress
        for index, point in enumerate(count() if points == "files" else points.split("|")):
            directory = Path(root, f"{signal_name}-{index}")
            status = run_child(directory, job, arguments, partial(trigger, signal_number, point))
            if points == "files" and status == 0:  # it outlived all points
                break
            statuses[directory.name] = status
            if status not in (-signal_number, 128 + signal_number):
                break
    print(json.dumps(statuses))


if __name__ == "__main__":
    run_children(*sys.argv[1:])
