"""Private temporary directories. A lock marks each as in use, so that abandoned ones are swept."""

import atexit
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pulcro.runtime.locks import FileLock

_LOCK_NAME = ".lock"
_TOKEN_BYTES = 8

_open_directories: set[LockedTempDirectory] = set()


class LockedTempDirectory:
    """A directory in `parent` that lasts until `remove`, or until the process exits.

    Creating one sweeps the "temp" directories that killed processes left in `parent`. The user of
    another `kind` calls `sweep_temp_directories` itself.
    """

    def __init__(self, parent: Path, kind: str = "temp") -> None:
        sweep_temp_directories(parent)
        self._process_id = os.getpid()
        while True:
            self.path = _make_random_path(parent.absolute(), kind)
            self._lock = FileLock(self.path / _LOCK_NAME)
            _open_directories.add(self)
            self.path.mkdir(mode=0o700)
            with suppress(FileNotFoundError):  # another process may sweep it before it is locked
                if self._lock.try_acquire():
                    return

    def remove_directory(self) -> None:
        # A forked child inherits this object, but the directory is its parent's.
        if self in _open_directories and self._process_id == os.getpid():
            _remove_tree(self.path, self._lock)
            _open_directories.discard(self)

    def abandon_directory(self) -> None:
        """Leave the directory to a later sweep, as a killed process would."""
        _open_directories.discard(self)
        self._lock.release_lock()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove_directory()


@atexit.register
def remove_open_directories() -> None:
    """Remove the temporary directories of this process. Call it before `os._exit`."""
    for directory in list(_open_directories):
        directory.remove_directory()


def iter_temp_directories(parent: Path, kind: str) -> Iterator[Path]:
    """Yield this user's temporary directories of `kind` in `parent`, in use or not."""
    for path in parent.glob(f".pulcro-{kind}-{'[0-9a-f]' * 2 * _TOKEN_BYTES}"):
        try:
            is_owned = sys.platform == "win32" or path.lstat().st_uid == os.geteuid()
        except OSError:
            continue
        if is_owned and path.is_dir(follow_symlinks=False):
            yield path


def sweep_temp_directories(parent: Path, kind: str = "temp") -> None:
    """Remove the temporary directories of `kind` in `parent` that no process is using."""
    for path in list(iter_temp_directories(parent, kind)):
        lock = FileLock(path / _LOCK_NAME)
        with suppress(OSError):
            if lock.try_acquire() and lock.is_enforced:
                _remove_tree(path, lock)
        lock.release_lock()


def _make_random_path(parent: Path, kind: str) -> Path:
    return parent / f".pulcro-{kind}-{secrets.token_hex(_TOKEN_BYTES)}"


def _remove_tree(path: Path, lock: FileLock) -> None:
    if sys.platform == "win32":  # it cannot rename a directory that holds an open file
        lock.release_lock()
    try:
        # Rename first, so that a running task cannot add files. If the removal is interrupted,
        # the remainder is an abandoned "temp" directory, whatever its kind was.
        with suppress(OSError):
            removed_path = path.rename(_make_random_path(path.parent, "temp"))
            try:
                shutil.rmtree(removed_path, ignore_errors=True)
            except BaseException:  # an interrupt
                shutil.rmtree(removed_path, ignore_errors=True)
                raise
    finally:
        lock.release_lock()
