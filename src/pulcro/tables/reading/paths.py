"""Expansion of input paths to files."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.runtime.notices import emit_notice
from pulcro.tables.reading.hive import PARTITION_PATTERN

TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".psv", ".data", ".dat", ".arff", ".jsonl", ".ndjson"),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xls"),
    *(".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"),
}
AMBIGUOUS_SUFFIXES = {".txt", ".json"}  # usually metadata if the directory has other tables
CATALOG_SUFFIX = ".sas7bcat"  # the value labels of SAS files
# `Path` collapses the slashes of "s3://". A single letter is a Windows drive.
_URL_PATTERN = re.compile(r"([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)


def expand_paths(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths` and the table files in its directories, without duplicates."""
    files_by_real_path: dict[Path, Path] = {}
    for path in map(Path, paths):
        try:
            if (url := _URL_PATTERN.match(str(path))) and not os.path.lexists(path):
                raise PulcroError(
                    f"Cannot read the {url[1]}:// URL: pulcro reads only local files. Download "
                    "the table, and pass its path."
                )
            if not path.exists():
                raise PulcroError(f'There is no file "{path}". {_suggest_path(path)}')
            for file in _find_table_files(path) if path.is_dir() else [path]:
                if files_by_real_path.setdefault(file.resolve(), file) is not file:
                    emit_notice(f'"{file}" was given twice, and was read once.')
        except OSError as error:
            raise PulcroError(f'Cannot open "{path}": {error.strerror}.') from error
    if not files_by_real_path:
        raise PulcroError("No file was given. Name a file, or a directory of similar files.")
    return list(files_by_real_path.values())


def make_labels(files: Sequence[Path]) -> list[str]:
    """Return each file's name, or its full path if the name is not unique."""
    name_counts = Counter(file.name for file in files)
    display_names = [str(file) if name_counts[file.name] > 1 else file.name for file in files]
    return [name.encode(errors="replace").decode() for name in display_names]


def get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_catalogs(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the tables and the SAS catalogs in `files`."""
    catalogs = [file for file in files if file.suffix.lower() == CATALOG_SUFFIX]
    if len(catalogs) == len(files):
        raise PulcroError(
            f'"{catalogs[0].name}" is a SAS catalog, which has only value labels. Pass it together '
            "with its .sas7bdat file."
        )
    return [file for file in files if file not in catalogs], catalogs


def find_catalog(path: Path, given_catalogs: Sequence[Path]) -> Path | None:
    """Return the catalog of the SAS file `path`, from `given_catalogs` or else its directory."""
    if get_suffix(path) not in (".sas7bdat", ".xpt"):
        return None
    catalogs = given_catalogs or sorted(
        path.parent.glob(f"*{CATALOG_SUFFIX}", case_sensitive=False)
    )
    catalogs_by_stem = {catalog.stem.lower(): catalog for catalog in catalogs}
    # SAS names a library's default catalog "formats".
    for stem in Path(path.name.lower().removesuffix(".gz")).stem, "formats":
        if stem in catalogs_by_stem:
            return catalogs_by_stem[stem]
    if len(catalogs) > 1:
        raise PulcroError(
            f"Its value labels could be in any of {format_names(c.name for c in catalogs)}. Pass "
            "one catalog together with the file."
        )
    return catalogs[0] if catalogs else None


def _list_entries(directory: Path) -> list[Path]:
    """List `directory` in natural order, excluding hidden, lock and marker files."""
    hidden_prefixes = (
        *(".", "~$", "Thumbs.db", "desktop.ini"),
        *("_SUCCESS", "_metadata", "_common_metadata"),
    )
    return sorted(
        (path for path in directory.iterdir() if not path.name.startswith(hidden_prefixes)),
        key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name),
    )


def _find_table_files(directory: Path) -> list[Path]:
    if (directory / "_delta_log").is_dir():
        raise PulcroError(
            f'The directory "{directory}" is a Delta Lake table, whose files may include deleted '
            "rows. Export it as Parquet, or pass the frame from polars.read_delta."
        )
    entries = _list_partition_entries(directory)
    for suffixes in TABLE_SUFFIXES, AMBIGUOUS_SUFFIXES:
        if tables := [path for path in entries if get_suffix(path) in suffixes and path.is_file()]:
            known_paths = set(tables)
            if ignored_names := [
                path.relative_to(directory)
                for path in entries
                if path not in known_paths and get_suffix(path) != CATALOG_SUFFIX
            ]:
                emit_notice(
                    f'In the directory "{directory}", these were not read: '
                    f"{format_names(ignored_names)}."
                )
            return _drop_empty_files(tables, directory)
    raise PulcroError(
        f'The directory "{directory}" has no tables. Name a file, or a directory with CSV, Excel, '
        "Parquet, JSON, ARFF, SPSS, Stata or SAS files directly in it."
    )


def _drop_empty_files(files: list[Path], directory: Path) -> list[Path]:
    """Drop the files of 0 bytes, which Spark writes for empty partitions, unless all are."""
    empty_files = dict.fromkeys(file for file in files if not file.stat().st_size)
    if len(empty_files) in (0, len(files)):
        return files
    names = format_names(file.relative_to(directory) for file in empty_files)
    emit_notice(f'In the directory "{directory}", these are empty and were not read: {names}.')
    return [file for file in files if file not in empty_files]


def _list_partition_entries(directory: Path) -> list[Path]:
    """List `directory`. Unless it has tables, each Hive partition is replaced by its entries."""
    entries = _list_entries(directory)
    if any(get_suffix(path) in TABLE_SUFFIXES and path.is_file() for path in entries):
        return entries

    def is_partition(path: Path) -> bool:
        return bool(PARTITION_PATTERN.fullmatch(path.name)) and path.is_dir(follow_symlinks=False)

    return [
        entry
        for path in entries
        for entry in (_list_partition_entries(path) if is_partition(path) else [path])
    ]


def _suggest_path(path: Path) -> str:
    if not path.parent.is_dir():
        return f'There is no directory "{path.parent}" either.'
    names = [entry.name for entry in _list_entries(path.parent)]
    return suggest_name(path.name, names) if names else "Its directory is empty."
