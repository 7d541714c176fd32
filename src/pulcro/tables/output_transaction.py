"""Replacement of several files as one transaction, which the next run recovers after a kill.

No system call renames several files at once. So all old files move into a staging directory, its
journal is renamed to mark the commit, and the new files move out of it. At any moment the output
directories hold files of one run only, and the first name is there only with all the others.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pulcro.runtime.files import inherit_permissions
from pulcro.runtime.locks import FileLock
from pulcro.runtime.temp_directories import (
    LockedTempDirectory,
    iter_temp_directories,
    sweep_temp_directories,
)
from pulcro.tables.output_manifest import (
    Manifest,
    list_checksums,
    read_manifest,
    write_manifest,
)

LOCK_NAME = ".pulcro-lock"
_STAGING_KIND = "staging"
# The subdirectories of a staging directory.
_OLD, _NEW = "old", "new"
# The journal lists the file names, and its own name is the state of the transaction.
_PENDING, _DISCARDED, _COMMITTED = "pending.json", "discarded.json", "committed.json"

type _Move = tuple[Path, Path]


@dataclass
class StagedDirectory:
    """The files that a transaction writes to `directory`, and those that it removes."""

    directory: Path
    temp_directory: LockedTempDirectory
    checksums: dict[str, str] = field(default_factory=dict)  # of the new files, by name
    stale_names: list[str] = field(default_factory=list)

    @classmethod
    def from_directory(cls, directory: Path) -> StagedDirectory:
        directory.mkdir(parents=True, exist_ok=True)
        staged = cls(directory, LockedTempDirectory(directory, _STAGING_KIND))
        for name in (_OLD, _NEW):
            (staged.temp_directory.path / name).mkdir()
        return staged

    @property
    def names(self) -> list[str]:
        return [*self.checksums, *self.stale_names]

    def get_new_path(self, name: str) -> Path:
        return self.temp_directory.path / _NEW / name

    def write_manifest(self, manifest: Manifest) -> None:
        write_manifest(self.directory, manifest, self.temp_directory.path)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other runs from `directory`, and recover and sweep what killed runs left there."""
    with FileLock(directory / LOCK_NAME):
        for staging_path in iter_temp_directories(directory, _STAGING_KIND):
            _recover_files(directory, staging_path)
        sweep_temp_directories(directory, _STAGING_KIND)
        sweep_temp_directories(directory)
        yield


def _recover_files(directory: Path, staging_path: Path) -> None:
    """Roll a pending transaction back, or a committed one forward. A finished one is unaffected."""
    for journal_name, subdirectory_name in ((_PENDING, _OLD), (_COMMITTED, _NEW)):
        try:
            names = json.loads((staging_path / journal_name).read_bytes())
        except FileNotFoundError, ValueError:  # no file moves before the journal is complete
            continue
        for name in reversed(names):
            source = staging_path / subdirectory_name / name
            # A file that is there by now is the user's.
            if os.path.lexists(source) and not os.path.lexists(directory / name):
                source.replace(directory / name)


def commit_files(staged_directories: Sequence[StagedDirectory]) -> None:
    """Move the new files to their directories, which the caller has locked, or change nothing."""
    manifests = [read_manifest(staged.directory) for staged in staged_directories]
    for staged in staged_directories:
        for name in staged.checksums:
            inherit_permissions(staged.get_new_path(name), staged.directory / name)
        (staged.temp_directory.path / _PENDING).write_text(json.dumps(staged.names))
    moves = _plan_moves(staged_directories)
    try:
        for staged, manifest in zip(staged_directories, manifests, strict=True):
            transitional_entries: Manifest = {
                name: [*list_checksums(manifest, name), checksum]
                for name, checksum in staged.checksums.items()
            }
            staged.write_manifest(manifest | transitional_entries)
        for source, destination in moves:
            source.replace(destination)
    except BaseException:
        _roll_back(staged_directories, moves, manifests)
        raise
    for staged, manifest in zip(staged_directories, manifests, strict=True):
        for name in staged.stale_names:
            manifest.pop(name, None)
        with suppress(OSError):  # the transitional manifest is valid too
            staged.write_manifest({**manifest, **staged.checksums})


def _plan_moves(staged_directories: Sequence[StagedDirectory]) -> list[_Move]:
    """Return the renames in order. They need no disk space, and are reversible."""
    backups = [
        (staged.directory / name, staged.temp_directory.path / _OLD / name)
        for staged in staged_directories
        for name in staged.names
        if os.path.lexists(staged.directory / name)
    ]
    # Each directory is recovered on its own, so none may commit while another could roll back.
    *other_paths, last_path = (staged.temp_directory.path for staged in staged_directories)
    state_changes = [
        *((path / _PENDING, path / _DISCARDED) for path in other_paths),
        (last_path / _PENDING, last_path / _COMMITTED),
        *((path / _DISCARDED, path / _COMMITTED) for path in reversed(other_paths)),
    ]
    publications = [
        (staged.get_new_path(name), staged.directory / name)
        for staged in staged_directories
        for name in staged.checksums
    ]
    return [*backups, *state_changes, *reversed(publications)]


def _roll_back(
    staged_directories: Sequence[StagedDirectory], moves: list[_Move], manifests: list[Manifest]
) -> None:
    try:
        for source, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(source):
                destination.replace(source)
    except BaseException:  # a second interrupt or error: the next run needs the backups
        for staged in staged_directories:
            staged.temp_directory.abandon_directory()
        raise
    for staged, manifest in zip(staged_directories, manifests, strict=True):
        with suppress(OSError):
            staged.write_manifest(manifest)
