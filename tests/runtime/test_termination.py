"""After SIGTERM or SIGKILL at any stage, outputs are of one run, and the next run works."""

import json
import signal
import subprocess
import sys

import pytest
import signal_driver
from samples import make_mixed_frame, run_cli, run_plan
from signal_driver import SAVED_NAMES, STAGED_NAMES, save_outputs, stage_outputs

from pulcro.cli.signals import Terminated, interrupt_on_termination
from pulcro.runtime.progress import report_progress
from pulcro.tables.atomic_output import check_writable
from pulcro.tables.output_manifest import MANIFEST_NAME

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It forks and sends signals.")
TIMEOUT_SECONDS = 600
EXIT_STATUSES = {"SIGTERM": 143, "SIGKILL": -9}
JOBS = {
    "save": (save_outputs, [f"out/{name}" for name in SAVED_NAMES], "out/summary.json"),
    "stage": (stage_outputs, STAGED_NAMES, STAGED_NAMES[0]),
}


def run_driver(job, signal_names, points, root, *arguments):
    """Return the directory of each signaled child."""
    # This returns only once every descendant, such as a Dask worker, has closed the pipes.
    process = subprocess.run(
        [sys.executable, signal_driver.__file__, job, signal_names, points, root, *arguments],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    statuses = json.loads(process.stdout)
    expected_statuses = {name: EXIT_STATUSES[name.partition("-")[0]] for name in statuses}
    assert statuses and statuses == expected_statuses, process.stderr
    assert "Traceback" not in process.stderr
    return [root / name for name in statuses]


def read_outputs(root, names):
    paths = {name: root / name for name in names if (root / name).exists()}
    return {
        name: (path / "part-0" if path.is_dir() else path).read_text()
        for name, path in paths.items()
    }


def list_leftovers(root):
    return [path for path in root.rglob(".pulcro-*") if path.name != MANIFEST_NAME]


def read_visible_files(root):
    paths = (path for path in root.rglob("*") if path.is_file())
    return {
        path.relative_to(root): path.read_bytes() for path in paths if "/.pulcro-" not in str(path)
    }


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("job", JOBS)
def test_signal_at_every_file_operation(job, signal_name, tmp_path):
    write_outputs, names, marker_name = JOBS[job]
    write_outputs(tmp_path / "template", "old")
    (tmp_path / "template/out/notes.txt").write_text("mine")
    outcomes = set()
    for root in run_driver(job, signal_name, "files", tmp_path):
        outputs = read_outputs(root, names)
        assert len(set(outputs.values())) <= 1
        assert marker_name not in outputs or len(outputs) == len(names)
        if signal_name == "SIGTERM":
            assert (len(outputs), list_leftovers(root)) == (len(names), [])
        outcomes.add(len(outputs))

        for name in names:  # any later run starts with this, even if it then fails
            check_writable((root / name).parent, [(root / name).name], ())
        outputs = read_outputs(root, names)
        assert len(set(outputs.values())) <= 1
        assert len(outputs) == len(names) or (job == "stage" and marker_name not in outputs)
        assert not list_leftovers(root)
        outcomes.update(outputs.values())

        write_outputs(root, "next")
        assert read_outputs(root, names) == dict.fromkeys(names, "next")
        assert (root / "out/notes.txt").read_text() == "mine"
    partial_counts = {0, 1, 2} if signal_name == "SIGKILL" else set()
    assert outcomes == {"old", "new", 3, *partial_counts}


def test_recovery_keeps_a_file_that_the_user_wrote_after_the_kill(tmp_path):
    save_outputs(tmp_path / "template", "old")
    roots = run_driver("save", "SIGKILL", "files", tmp_path)
    paths = [root / "out/train.csv" for root in roots if not (root / "out/train.csv").exists()]
    assert len(paths) > 1
    for path in paths:
        path.write_text("mine")
        with pytest.raises(ValueError, match="did not write it"):
            save_outputs(path.parents[1], "next")
        assert path.read_text() == "mine"


@pytest.fixture
def command_root(tmp_path):
    """Return a root whose template has a table, a plan, a recipe and earlier outputs."""
    template, frame = tmp_path / "template", make_mixed_frame(30, missing_fraction=0.1)
    run_plan(frame, "impute.median").save(template / "out")
    frame.reverse().write_csv(template / "data.csv")
    (template / "plan.toml").write_text('[[step]]\nmethod = "impute.mean"\n')
    (template / "out/notes.txt").write_text("mine")
    return tmp_path


CLEAN = "clean data.csv --plan plan.toml --out out"
APPLY = "apply out/recipe.pulcro data.csv --out new/rows.csv --changes new/log.csv"


def check_command(command, signal_names, points, root, monkeypatch, options=""):
    expected_files = read_visible_files(root / "template")
    arguments = f"{command} --jobs 1 {options}".split()
    for directory in run_driver("command", signal_names, points, root, *arguments):
        assert read_visible_files(directory) == expected_files
        assert "SIGKILL" in directory.name or not list_leftovers(directory)
        monkeypatch.chdir(directory)
        assert run_cli(*command.split()).status == 0
        assert not list_leftovers(directory)


@pytest.mark.parametrize(
    ("command", "points"),
    [
        (CLEAN, "Step 1|Writing"),
        ("diagnose data.csv --out report", "Writing"),
        (APPLY, "Reading|Applying"),
    ],
    ids=["clean", "diagnose", "apply"],
)
def test_signal_at_each_stage_of_a_command(command, points, command_root, monkeypatch):
    check_command(command, "SIGTERM|SIGKILL", points, command_root, monkeypatch)


@pytest.mark.parametrize(
    ("command", "signal_name"), [(APPLY, "SIGTERM"), (CLEAN, "SIGKILL")], ids=["apply", "clean"]
)
def test_signal_leaves_no_dask_worker_or_storage(command, signal_name, command_root, monkeypatch):
    command = command.replace("rows.csv", "rows.parquet").replace("log.csv", "log.parquet")
    check_command(command, signal_name, "Reading", command_root, monkeypatch, "--engine dask")


def test_signal_is_not_lost_or_repeated():
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(Terminated), interrupt_on_termination():
            with pytest.raises(Terminated):  # a library discards the exception
                signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)  # it does not interrupt the cleanup
            is_cleanup_complete = True
            report_progress("Next stage")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert is_cleanup_complete


def test_library_installs_no_handler_and_command_restores_them(tmp_path, monkeypatch):
    def get_handlers():
        return [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)]

    handlers = get_handlers()
    assert run_cli("methods", "impute.mean").status == 0
    assert get_handlers() == handlers
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("It installed a handler."))
    run_plan(make_mixed_frame(30)).save(tmp_path)


def test_sighup_stays_ignored_under_nohup():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interrupt_on_termination():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
