"""Measurement of wall time and peak memory, and their comparison with targets. Requires Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

MIN_ROW_COUNT = 300  # of an input, at any `--scale`


class Measurement(NamedTuple):
    seconds: float
    peak_gib: float  # of the largest process

    def __str__(self):
        return f"{self.seconds:.3g} s, {self.peak_gib:.2f} GiB"


@dataclass(frozen=True)
class Comparison:
    """A measured value and its upper limit, with the measurements from which it was computed."""

    operation: str
    value: float
    limit: float
    unit: str
    measurement: Measurement | str = ""
    peer_measurement: Measurement | str = ""

    @classmethod
    def from_times(cls, operation, limit, peer_name, measurement, peer_measurement):
        ratio = measurement.seconds / peer_measurement.seconds
        return cls(operation, ratio, limit, f"times {peer_name}", measurement, peer_measurement)

    @property
    def fraction_of_limit(self):
        return self.value / self.limit


def compare_tenfold(operation, smaller: Measurement, larger: Measurement):
    """Yield the time and memory targets for an input that is ten times as large."""
    yield Comparison.from_times(operation, 15, "the time of a tenth", larger, smaller)
    ratio = larger.peak_gib / smaller.peak_gib
    yield Comparison(operation, ratio, 10, "times the memory of a tenth", larger, smaller)


def scale_row_count(row_count, options):
    return max(round(row_count * options.scale), MIN_ROW_COUNT)


def print_comparisons(comparisons):
    if not comparisons:
        return
    print()
    print_header("Operation", "pulcro", "Peer", "Measured", "Limit", "Percentage of limit")
    for comparison in comparisons:
        fraction = comparison.fraction_of_limit
        print_row(
            comparison.operation,
            comparison.measurement,
            comparison.peer_measurement,
            f"{comparison.value:.3g} {comparison.unit}",
            f"{comparison.limit:.3g}",
            f"**{fraction:.0%}, missed**" if fraction > 1 else f"{fraction:.0%}",
        )


def print_header(*titles):
    print_row(*titles)
    print("|---|" + "---:|" * (len(titles) - 1))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def run_python(*arguments, **popen_options):
    """Run Python with `arguments`, and return its seconds, resource usage and output.

    Raise RuntimeError if its exit status is nonzero.
    """
    with tempfile.TemporaryFile("w+") as output:
        start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, **popen_options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        output_text = output.read()
    if status:
        raise RuntimeError(f"{command} exited with status {status}:\n{output_text}")
    return seconds, usage, output_text


def measure_process(*arguments, repeat_count=1, env=None) -> Measurement:
    """Return the time and peak memory of the fastest of `repeat_count` Python processes."""
    runs = (run_python(*arguments, env=env) for _ in range(repeat_count))
    return min(Measurement(seconds, usage.ru_maxrss / 2**20) for seconds, usage, _ in runs)


def run_pulcro(*arguments, repeat_count=1, env=None) -> Measurement:
    return measure_process("-m", "pulcro", *arguments, repeat_count=repeat_count, env=env)


def make_previous_environment(options):
    """Return the environment in which Python imports pulcro from the checkout `--previous`."""
    if not (options.previous and (options.previous / "src" / "pulcro").is_dir()):
        raise RuntimeError("This part needs --previous, the directory of a checkout of 0.2.0.")
    return os.environ | {"PYTHONPATH": str(options.previous.resolve() / "src")}


def measure_call(function, pid="self"):
    """Return the duration of `function()`, and the peak RSS of process `pid` during the call."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # reset the peak RSS
    start = time.perf_counter()
    function()
    seconds = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return Measurement(seconds, int(peak[1]) / 2**20)


def call_in_subprocess(function, *arguments):
    """Call `function` in a spawned process, and return its result.

    This keeps the parent's memory low, which matters because a child's peak RSS starts from it.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
