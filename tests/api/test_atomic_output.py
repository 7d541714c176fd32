"""Output is atomic, and never overwrites a user's file."""

import errno
from pathlib import Path

import pytest
from samples import make_mixed_frame, read_directory_files, run_cli, run_plan

import pulcro
from pulcro.recipe import serialization


@pytest.fixture
def output_directory(tmp_path):
    run_plan(make_mixed_frame(missing_fraction=0.1), "impute.median", target="y", holdout=0.2).save(
        tmp_path / "out"
    )
    return tmp_path / "out"


@pytest.fixture(scope="module")
def new_result():
    return run_plan(make_mixed_frame(seed=1), target="y")


def test_save_replaces_outputs_removes_stale_ones_and_keeps_user_files(
    output_directory, new_result
):
    (output_directory / "notes.txt").write_text("mine")
    files_before = read_directory_files(output_directory)
    new_result.save(output_directory)
    files_after = read_directory_files(output_directory)
    assert set(files_before) - set(files_after) == {"test.csv"}
    assert (files_after["train.csv"] != files_before["train.csv"], files_after["notes.txt"]) == (
        True,
        b"mine",
    )


def test_edited_or_user_file_is_not_overwritten(output_directory, new_result, tmp_path):
    (output_directory / "plan.toml").write_text("# my edits")
    files_before = read_directory_files(output_directory)
    with pytest.raises(pulcro.PulcroError, match=r"plan\.toml.*edited"):
        new_result.save(output_directory)
    assert read_directory_files(output_directory) == files_before
    (tmp_path / "train.csv").write_text("mine")
    with pytest.raises(pulcro.PulcroError, match="did not write"):
        new_result.save(tmp_path)


def test_an_input_is_not_overwritten_even_if_pulcro_wrote_it(output_directory):
    files_before = read_directory_files(output_directory)
    clean_process = run_cli("clean", output_directory / "cleaned.csv", "--out", output_directory)
    test_path = output_directory / "test.csv"
    apply_process = run_cli(
        "apply", output_directory / "recipe.pulcro", test_path, "--out", test_path
    )
    assert all(
        process.status == 2 and "is an input" in process.err
        for process in (clean_process, apply_process)
    )
    assert read_directory_files(output_directory) == files_before


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), pulcro.PulcroError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_full_disk_or_interrupt_changes_nothing(
    output_directory, new_result, monkeypatch, error, expected_type
):
    def raise_error(*_):
        raise error

    files_before = read_directory_files(output_directory)
    monkeypatch.setattr(serialization, "save_pipeline", raise_error)
    for directory in (output_directory, output_directory.parent / "new" / "deep"):
        with pytest.raises(expected_type):
            new_result.save(directory)
    assert read_directory_files(output_directory) == files_before
    assert [path.name for path in output_directory.parent.iterdir()] == ["out"]


@pytest.mark.parametrize("completed_move_count", [0, 5, 14, 19])
def test_interrupt_during_rename_is_rolled_back(
    output_directory, new_result, monkeypatch, completed_move_count
):
    files_before, replace, moves = read_directory_files(output_directory), Path.replace, []

    def replace_and_interrupt(source, destination):
        replace(source, destination)
        moves.append(source)
        if len(moves) == completed_move_count + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        new_result.save(output_directory)
    assert read_directory_files(output_directory) == files_before


def test_conflicting_output_paths_are_rejected(output_directory, tmp_path):
    files_before, directory = read_directory_files(output_directory), tmp_path / "parts"
    directory.mkdir()
    make_mixed_frame().write_csv(directory / "a.csv")
    shared_path = tmp_path / "both.csv"
    for arguments in (
        ("diagnose", directory, "--out", output_directory),
        ("clean", directory, "--out", directory),
        (
            "apply",
            output_directory / "recipe.pulcro",
            directory,
            "--out",
            shared_path,
            "--changes",
            shared_path,
        ),
    ):
        assert run_cli(*arguments).status == 2
    assert (
        read_directory_files(output_directory),
        list(read_directory_files(directory)),
        shared_path.exists(),
    ) == (files_before, ["a.csv"], False)
