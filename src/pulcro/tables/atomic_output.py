"""Atomic output, which never overwrites an input or a file that pulcro did not write.

Files are written to a staging directory without a lock. The output directory is locked only to
check and replace its files, so parallel runs wait for each other briefly.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pulcro.errors import PulcroError
from pulcro.runtime.workers import map_parallel
from pulcro.tables.output_manifest import compute_checksum
from pulcro.tables.output_manifest import is_unmodified_output as is_unmodified_output
from pulcro.tables.output_transaction import StagedDirectory, commit_files, lock_directory

# Among the files of `write_atomically`, this one exists only together with all the others.
COMPLETION_MARKER = "summary.json"

FileWriter = Callable[[Path], object]


def check_writable(directory: Path, names: Iterable[str], input_paths: Collection[Path]) -> None:
    """Raise if writing `names` to `directory` would overwrite an input or a user's file."""
    names = list(names)
    _check_paths(directory, names, input_paths)
    with _lock_if_present(directory):
        _check_unmodified(directory, names)


def is_writable(path: Path, input_paths: Collection[Path]) -> bool:
    with _lock_if_present(path.parent):
        return not os.path.lexists(path) or _is_replaceable(path, input_paths)


def write_atomically(
    directory: Path,
    writers: Mapping[str, FileWriter],
    input_paths: Collection[Path],
    obsolete_names: Iterable[str] = (),
    check_directory: Callable[[Path], None] = lambda _: None,
) -> None:
    """Write all files and remove unmodified `obsolete_names`. On failure, change nothing.

    `check_directory` runs while `directory` is locked, and may raise to refuse the write.
    """
    _check_paths(directory, writers, input_paths)
    with _stage_directory(directory) as staged:
        for name, write in writers.items():
            write(staged.get_new_path(name))
        _add_checksums(staged, sorted(writers, key=lambda name: name != COMPLETION_MARKER))
        with lock_directory(directory):
            check_directory(directory)
            _check_unmodified(directory, writers)
            staged.stale_names = [
                name
                for name in obsolete_names
                if name not in writers and _is_replaceable(directory / name, input_paths)
            ]
            commit_files([staged])


@contextmanager
def stage_files(paths: Sequence[Path], input_paths: Collection[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and move all of them there on success.

    The first of `paths` exists only together with all the others.
    """
    for path in paths:
        check_writable(path.parent, [path.name], input_paths)
    with ExitStack() as stack:
        staged_directories: list[StagedDirectory] = []
        new_paths = []
        for path in paths:
            staged = _find_staged_directory(staged_directories, path.parent)
            if staged is None:
                staged = stack.enter_context(_stage_directory(path.parent))
                staged_directories.append(staged)
            new_paths.append(staged.get_new_path(path.name))
        with _convert_os_error(paths[0].parent):
            yield new_paths
        for staged in staged_directories:
            _add_checksums(staged, [p.name for p in new_paths if p == staged.get_new_path(p.name)])
        with ExitStack() as locks:
            # One order for all runs prevents a deadlock.
            for staged in sorted(staged_directories, key=lambda item: item.directory.resolve()):
                locks.enter_context(lock_directory(staged.directory))
                _check_unmodified(staged.directory, staged.checksums)
            commit_files(staged_directories)


def _find_staged_directory(
    candidates: Iterable[StagedDirectory], directory: Path
) -> StagedDirectory | None:
    matches = (item for item in candidates if directory.samefile(item.directory))
    return next(matches, None) if directory.exists() else None


def _add_checksums(staged: StagedDirectory, names: Sequence[str]) -> None:
    checksums = map_parallel(compute_checksum, map(staged.get_new_path, names))
    staged.checksums.update(zip(names, checksums, strict=True))


@contextmanager
def _stage_directory(directory: Path) -> Iterator[StagedDirectory]:
    """Create `directory` and a staging directory in it. On failure, remove both."""
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        with _convert_os_error(directory):
            try:
                staged = StagedDirectory.from_directory(directory)
            except FileNotFoundError:  # a parallel run failed, and removed the empty directory
                staged = StagedDirectory.from_directory(directory)
            with staged.temp_directory:
                yield staged
    except BaseException:
        for path in new_directories:
            with suppress(OSError):  # it is not empty
                path.rmdir()
        raise


@contextmanager
def _lock_if_present(directory: Path) -> Iterator[None]:
    with _convert_os_error(directory), ExitStack() as stack:
        with suppress(FileNotFoundError, NotADirectoryError):
            stack.enter_context(lock_directory(directory))
        yield


@contextmanager
def _convert_os_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PulcroError(
            f'Could not write to "{directory}": {error.strerror or error}. Nothing there was '
            "changed. Check its permissions and free space, or choose another --out."
        ) from error


def _check_paths(directory: Path, names: Iterable[str], input_paths: Collection[Path]) -> None:
    for ancestor in (directory, *directory.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise PulcroError(f'"{ancestor}" is a file, not a directory. Choose another --out.')
    if any(
        input_path.is_dir() and directory.exists() and directory.samefile(input_path)
        for input_path in input_paths
    ):
        raise PulcroError(f'"{directory}" is an input directory. Choose another --out.')
    for path in (directory / name for name in names):
        if _is_input(path, input_paths):
            raise PulcroError(
                f'"{path}" is an input, and is never overwritten. Choose another --out.'
            )


def _check_unmodified(directory: Path, names: Iterable[str]) -> None:
    for path in (directory / name for name in names):
        if os.path.lexists(path) and not is_unmodified_output(path):
            raise PulcroError(
                f'"{path}" exists, and pulcro did not write it, or it has been edited since. '
                "Move it, or choose another --out."
            )


def _is_replaceable(path: Path, input_paths: Collection[Path]) -> bool:
    return is_unmodified_output(path) and not _is_input(path, input_paths)


def _is_input(path: Path, input_paths: Collection[Path]) -> bool:
    """Return whether `path` is an input, or a directory that contains one."""
    protected_paths = {
        protected_path
        for input_path in input_paths
        for protected_path in (input_path, *input_path.resolve().parents)
    }
    try:
        return path.exists() and any(
            protected_path.exists() and path.samefile(protected_path)
            for protected_path in protected_paths
        )
    except FileNotFoundError:  # a parallel run is replacing it
        return False
