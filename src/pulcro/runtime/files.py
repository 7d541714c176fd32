"""File permissions, and crash-safe writes of small files."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from pulcro.runtime.temp_directories import LockedTempDirectory

_ACL_ATTRIBUTE = "system.posix_acl_access"


def write_private_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically and durably with a file that only this user can read."""
    with LockedTempDirectory(path.parent) as directory:
        temp_path = directory / "content"
        temp_path.touch(0o600)
        with temp_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(path)


def inherit_permissions(path: Path, old_path: Path) -> None:
    """Give `path` the owner, group and ACL of any `old_path`, and no permission that it lacks.

    In a directory of parts, a part without a namesake inherits from the most restricted old part.
    """
    # On Windows, a file from a `LockedTempDirectory` keeps that directory's private ACL.
    if sys.platform == "win32" or not old_path.exists():
        return
    if path.is_dir() and old_path.is_dir() and (old_parts := list(old_path.iterdir())):
        most_restricted = min(old_parts, key=lambda part: part.stat().st_mode.bit_count())
        for part in path.iterdir():
            old_part = old_path / part.name
            inherit_permissions(part, old_part if old_part.exists() else most_restricted)
    old_status, status = old_path.stat(), path.stat()
    allowed_bits = stat.S_IMODE(old_status.st_mode)
    if path.is_dir() and not old_path.is_dir():  # who could read the file may enter the directory
        allowed_bits |= (allowed_bits & 0o444) >> 2 | stat.S_IRWXU
    if sys.platform == "linux":
        with suppress(OSError):  # it has no ACL
            os.setxattr(path, _ACL_ATTRIBUTE, os.getxattr(old_path, _ACL_ATTRIBUTE))
    if status.st_gid != old_status.st_gid:
        try:
            os.chown(path, -1, old_status.st_gid)
        except OSError:  # the group's permissions must not pass to another group
            allowed_bits &= ~stat.S_IRWXG | (allowed_bits & stat.S_IRWXO) << 3
    if path.stat().st_mode != (mode := status.st_mode & (allowed_bits | ~0o777)):
        path.chmod(stat.S_IMODE(mode))
    if status.st_uid != old_status.st_uid:
        with suppress(OSError):  # only root may
            os.chown(path, old_status.st_uid, -1)
