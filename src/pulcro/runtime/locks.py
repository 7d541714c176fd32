"""An exclusive lock between processes and threads, which the system releases if its holder dies.

The `filelock` package would leave its file in each output directory.
"""

import errno
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pulcro.errors import PulcroError
from pulcro.runtime.progress import report_progress

if sys.platform == "win32":
    import msvcrt

    def _lock_descriptor(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock_descriptor(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


LOCK_TIMEOUT = 600  # seconds
_POLL_INTERVAL = 0.02  # seconds
_CONTENTION_ERRNOS = {errno.EAGAIN, errno.EACCES}
_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL}


class FileLock:
    """A lock on the file `path`, which `release` deletes. As a context manager, it waits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # False on a file system without locks, where `try_acquire` always succeeds.
        self.is_enforced = True
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """Acquire the lock without waiting. Return False if it has another holder."""
        try:
            descriptor = os.open(
                self.path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666
            )
        except PermissionError:
            # Windows denies access to a file while its last holder is deleting it.
            if sys.platform != "win32":
                raise
            time.sleep(_POLL_INTERVAL)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT)
        try:
            if self._try_lock(descriptor):
                self._descriptor = descriptor
        finally:
            if self._descriptor != descriptor:
                os.close(descriptor)
        return self._descriptor == descriptor

    def release_lock(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return
        if sys.platform == "win32":  # it deletes only a file that no process has open
            with suppress(OSError):
                msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
            os.close(descriptor)
        try:
            with suppress(OSError):
                self.path.unlink()
        except KeyboardInterrupt:
            with suppress(OSError):
                if sys.platform == "win32" or self._is_linked(descriptor):
                    self.path.unlink()
            raise
        finally:
            if sys.platform != "win32":
                os.close(descriptor)

    def _try_lock(self, descriptor: int) -> bool:
        if not os.fstat(descriptor).st_size:  # a lock file is empty
            with suppress(OSError):  # other users of a shared directory lock it too
                os.fchmod(descriptor, 0o666)
        try:
            _lock_descriptor(descriptor)
            return self._is_linked(descriptor)  # the last holder may have deleted the file
        except OSError as error:
            if error.errno in (*_CONTENTION_ERRNOS, errno.ENOENT, errno.ESTALE):
                return False
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
        self.is_enforced = False
        return True

    def _is_linked(self, descriptor: int) -> bool:
        return os.path.samestat(os.fstat(descriptor), self.path.stat())

    def __enter__(self) -> Self:
        deadline = time.monotonic() + LOCK_TIMEOUT
        while not self.try_acquire():
            if time.monotonic() > deadline:
                raise PulcroError(
                    f'Another run has held the lock "{self.path}" for {LOCK_TIMEOUT} seconds. '
                    "Wait for it or stop it, and try again."
                )
            report_progress(f'Waiting for another run in "{self.path.parent}"', is_delay=True)
            time.sleep(_POLL_INTERVAL)
        return self

    def __exit__(self, *_: object) -> None:
        self.release_lock()
