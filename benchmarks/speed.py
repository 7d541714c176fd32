"""Measure every speed target, and print the results as Markdown, sorted by the gap to the target.

    python benchmarks/speed.py DATA_DIRECTORY --previous CHECKOUT            every part
    python benchmarks/speed.py DATA_DIRECTORY million plan --scale 0.1       a tenth of the rows
    python benchmarks/speed.py DATA_DIRECTORY operations --interfaces app --operations clean join

Each peer runs in the same part, on the same threads. `synthetic_data.py` describes the generated
tables. Requires Linux.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from timing import commands, library_calls, operations
from timing.measurement import Comparison, print_comparisons

PARTS = {
    "small": commands.compare_small_tables,
    "million": commands.compare_million_rows,
    "plan": commands.compare_paper_pipeline,
    "rules": commands.compare_rules_mode,
    "shapes": commands.compare_extreme_shapes,
    "encoding": library_calls.compare_encoding,
    "batches": commands.compare_batches,
    "neighbors": library_calls.compare_neighbor_search,
    "methods": library_calls.compare_methods,
    "scaling": library_calls.compare_tenfold_inputs,
    "startup": commands.measure_startup,
    "interrupts": library_calls.measure_interrupt_delay,
    "latency": library_calls.measure_row_latency,
    "pages": commands.measure_app_pages,
    "operations": operations.compare_operations,
}


def parse_arguments() -> argparse.Namespace:
    part_help = "".join(f"\n  {name:<12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"parts:{part_help}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("data", type=Path, help="directory of public tables with a manifest.csv")
    add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help="by default, all")
    add_argument("--previous", type=Path, help="checkout of pulcro 0.2.0, the peer of some parts")
    add_argument("--scale", type=float, default=1, help="factor on the size of every large input")
    add_argument("--tables", type=int, default=16, help="maximum number of public tables")
    add_argument("--inputs", type=Path, help="cache directory for the generated tables")
    add_argument("--methods", nargs="+", help="method keys or families; by default, all")
    add_argument("--table", default="bank_marketing", help="the public table of `operations`")
    add_argument("--rows", type=int, nargs="+", default=[400, 4000, 40_000], help="its sizes")
    for name, choices in ("interfaces", operations.INTERFACES), ("operations", operations.NAMES):
        add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    return parser.parse_args()


def main():
    options, failed_parts = parse_arguments(), []
    comparisons: list[Comparison] = []
    with tempfile.TemporaryDirectory() as directory:
        options.temp_directory = Path(directory)
        options.inputs = options.inputs or options.temp_directory
        # Cache bytecode, as an installed package does, so that no timing includes compilation.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(options.temp_directory / "bytecode"))
        for name in options.parts or PARTS:
            print(f"\n## {PARTS[name].__doc__}\n", flush=True)
            start, first_index = time.perf_counter(), len(comparisons)
            try:
                comparisons.extend(PARTS[name](options))
            except Exception, SystemExit:  # continue with the remaining parts
                traceback.print_exc()
                failed_parts.append(name)
            print_comparisons(comparisons[first_index:])
            print(f"\nPart `{name}` ran for {time.perf_counter() - start:.0f} s.")
    print("\n## All targets, the largest gap first")
    print_comparisons(sorted(comparisons, key=lambda comparison: -comparison.fraction_of_limit))
    if failed_parts:
        sys.exit(f"Failed parts: {', '.join(failed_parts)}.")


if __name__ == "__main__":
    main()
