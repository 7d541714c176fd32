"""Benchmark each method against its fastest Python peer, on a small and a large table.

python benchmarks/methods.py [KEY OR FAMILY...] [--seed N] [--small] [--cpu]

All implementations get the same pandas frame, and pulcro's is called through `pulcro.steps`. Each
module in `peers/` lists the cases of one method family.
"""

import argparse
import time
import warnings
from importlib import import_module
from pathlib import Path

from cases import MethodCase

from pulcro import steps
from pulcro.methods import get_method, list_methods


def measure_best_time(function, clock):
    """Return the minimum time of `function` over repeated calls that total at least 0.5 s.

    It is called at least twice, unless the first call takes 2 s or more.
    """
    times = []
    while not times or sum(times) < 0.5 or (len(times) < 2 and times[0] < 2):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def make_pulcro_callable(case: MethodCase):
    step = getattr(steps, get_method(case.key).get_class_name())(**case.parameters)
    return getattr(step, "fit_resample", None) or step.fit_transform


def measure_with_peers(case: MethodCase, row_count, seed, clock):
    """Return pulcro's time, and the name and time of the fastest peer."""
    X, y = case.make_table(row_count, seed)
    y = y if get_method(case.key).tasks else None
    implementations = {"": make_pulcro_callable(case), **case.peers}
    # Warm up: imports and compilation are timed elsewhere.
    for run in implementations.values():
        run(X[:200], None if y is None else y[:200])
    times = {
        name: measure_best_time(lambda run=run: run(X, y), clock)
        for name, run in implementations.items()
    }
    pulcro_seconds = times.pop("")
    peer = min(times, key=times.get)
    return pulcro_seconds, peer, times[peer]


def compare_with_peers(case: MethodCase, row_count, seed, clock):
    pulcro_seconds, peer, peer_seconds = measure_with_peers(case, row_count, seed, clock)
    speedup = peer_seconds / pulcro_seconds
    digits = 2 if speedup < 3 else 0
    miss_marker = " (missed)" if speedup < get_min_speedup(case) else ""
    return (
        peer,
        f"{row_count:,} | {pulcro_seconds * 1000:,.1f} | {speedup:.{digits}f}x{miss_marker}",
    )


def get_min_speedup(case: MethodCase):
    return 1 / 1.2 if case.wraps_peer else 2


def list_cases(keys) -> list[MethodCase]:
    """Return the cases of the methods or families `keys`. An empty key selects all."""
    families = {key.partition(".")[0] for key in keys}
    module_names = [path.stem for path in Path(__file__).with_name("peers").glob("*.py")]
    cases = [
        case
        for name in module_names
        if families & {name, ""}
        for case in import_module(f"peers.{name}").CASES
        if any(case.key == key or ("." not in key and case.key.startswith(key)) for key in keys)
    ]
    method_keys = [method.key for method in list_methods()]
    return sorted(cases, key=lambda case: method_keys.index(case.key))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("keys", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="skip the large table")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, for a busy machine")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter
    print("| Method | Fastest peer |" + " Rows | ms | Speedup |" * 2 + "\n" + "|---" * 8 + "|")
    for case in list_cases(options.keys):
        row_counts = case.row_counts[:1] if options.small else case.row_counts
        peers, cells = zip(
            *(compare_with_peers(case, row_count, options.seed, clock) for row_count in row_counts),
            strict=True,
        )
        peer = "; ".join(dict.fromkeys(peers)) + " (wrapped)" * case.wraps_peer
        print(f"| `{case.key}` | {peer} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
