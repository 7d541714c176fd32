"""Raise an error for work that cannot fit in memory, before the operating system kills it.

Requirements are underestimated and available memory is overestimated, so work that fits is never
rejected. No method may adapt to the available memory, or the seed would not determine the result.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

import polars as pl

from pulcro.errors import PulcroError

MIN_CHECKED_BYTES = 2**26  # smaller requirements are not checked
MIN_STRING_BYTES = 16  # per cell, however short the string
DEFAULT_HINT = "Use --engine dask, or take a sample of the rows or fewer columns."


def require_memory(required_bytes: float, description: str, hint: str = DEFAULT_HINT) -> None:
    """Raise `PulcroError` if `required_bytes` exceeds the available memory."""
    if required_bytes > MIN_CHECKED_BYTES and required_bytes > (
        available_bytes := get_available_bytes()
    ):
        raise PulcroError(
            f"{description} needs at least {format_bytes(required_bytes)} of memory, and "
            f"{format_bytes(available_bytes)} is free. {hint}"
        )


def get_available_bytes(root: Path = Path("/")) -> float:
    """Return the bytes available under the machine's and the container's limits, plus swap.

    Only Linux kills a process for lack of memory. On other systems, return infinity.
    """
    try:
        system_info, process_info = (
            _read_proc_sizes(root / "proc" / name) for name in ("meminfo", "self/status")
        )
        cgroup_available = min(_read_cgroup_limits(root), default=inf) - process_info["RssAnon"]
        return max(min(system_info["MemAvailable"], cgroup_available), 0) + system_info["SwapFree"]
    except OSError, KeyError:
        return inf


def estimate_row_bytes(dtypes: Iterable[pl.DataType]) -> float:
    """Return a lower bound on the bytes of one row with these `dtypes`.

    >>> estimate_row_bytes([pl.Float64(), pl.Int8(), pl.String()])
    25.0
    """
    return float(
        sum(MIN_STRING_BYTES if dtype == pl.String else _get_item_size(dtype) for dtype in dtypes)
    )


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in MiB or GiB.

    >>> format_bytes(3e8), format_bytes(3e10)
    ('286 MiB', '27.9 GiB')
    """
    return (
        f"{byte_count / 2**30:,.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:.0f} MiB"
    )


def _get_item_size(dtype: pl.DataType) -> int:
    is_fixed_width = dtype.is_numeric() or dtype.is_temporal()
    return int(pl.Series([0]).cast(dtype, strict=False).estimated_size()) if is_fixed_width else 0


def _read_proc_sizes(path: Path) -> dict[str, int]:
    matches = re.findall(rb"^(\w+):\s+(\d+) kB", path.read_bytes(), re.MULTILINE)
    return {name.decode(): 1024 * int(kilobytes) for name, kilobytes in matches}


def _read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of the process's cgroup and its ancestors, in cgroup v1 or v2."""
    cgroups = (root / "proc/self/cgroup").read_text(errors="replace")
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)", cgroups, re.MULTILINE):
        file_name = "memory.limit_in_bytes" if controller else "memory.max"
        for directory in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                yield int((root / "sys/fs/cgroup" / controller / directory / file_name).read_text())
