"""The command line: a thin layer over `pulcro.api`, which it imports lazily."""

import atexit
import gc
import sys

from pulcro.cli import commands

__all__ = ["main"]

# Allocations between garbage collections. The long-lived objects of the imports are half as many.
GC_THRESHOLD = 1_000_000


def main() -> None:
    """Run the command, with process-wide settings that shorten a run of a few seconds."""
    if sys.argv[1:2] != ["ui"]:  # the app runs for hours
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the collection at interpreter exit
    commands.main()
