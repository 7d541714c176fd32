"""The manifest in each output directory, which maps the files that pulcro wrote to checksums."""

import hashlib
import json
from pathlib import Path

from pulcro.runtime.files import inherit_permissions

MANIFEST_NAME = ".pulcro-outputs.json"

# While a file is being replaced, its entry lists the old and the new checksum.
type Manifest = dict[str, str | list[str]]


def read_manifest(directory: Path) -> Manifest:
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def write_manifest(directory: Path, manifest: Manifest, temp_directory: Path) -> None:
    """Replace the manifest of `directory` atomically, by way of a file in `temp_directory`."""
    path, temp_path = directory / MANIFEST_NAME, temp_directory / MANIFEST_NAME
    if not manifest:
        path.unlink(missing_ok=True)
        return
    temp_path.write_text(json.dumps(manifest, indent=1, sort_keys=True))
    inherit_permissions(temp_path, path)
    temp_path.replace(path)


def list_checksums(manifest: Manifest, name: str) -> list[str]:
    entry = manifest.get(name, [])
    return entry if isinstance(entry, list) else [entry]


def is_unmodified_output(path: Path) -> bool:
    expected_checksums = list_checksums(read_manifest(path.parent), path.name)
    return (
        bool(expected_checksums)
        and (path.is_file() or path.is_dir())
        and compute_checksum(path) in expected_checksums
    )


def compute_checksum(path: Path) -> str:
    # Parquet parts from a cluster are too large for one process to hash
    if path.is_dir():
        entry_stats = sorted((entry.name, entry.lstat()) for entry in path.iterdir())
        listing = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in entry_stats]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
