"""Measure the leak audit and entity detection: planted faults found, and false alarms.

python benchmarks/leaks.py DATA_DIRECTORY [TABLE...] [--only PART] [--half HALF] [--stride N]
"""

import argparse
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from planted_leaks import VARIANTS, Planter
from safety_models import list_datasets, load_dataset

from pulcro.core.columns import Role
from pulcro.evaluation.leak_audit import audit_leaks
from pulcro.pipeline.analysis import analyze_dataset
from pulcro.pipeline.dataset import read_dataset
from pulcro.pipeline.options import Options
from pulcro.pipeline.stages import configure_runtime

MAX_PLANTED_ROWS, MIN_PLANTED_ROWS, MAX_PLANTED_COLUMNS = 1500, 300, 20
VARIANT_STRIDE = 5  # each table gets every fifth variant
# The phrase by which each check's reason is recognized.
CHECK_PHRASES = {
    "shift": "The target shifts",
    "format": "The format of",
    "value": "of the others.",
    "dominant": "nearly as well as all columns",
}
# Model-labelled: what the table shows when it is read from top to bottom.
TRUE_SHIFTS = {
    "anuran_calls": "sorted by species",
    "breast_tissue": "the manifest says: sorted by class",
    "glass": "the manifest says: sorted by class",
    "naval_propulsion": "sorted by the target",
    "polish_bankruptcy_1year": "the manifest says: sorted by class",
    "polish_bankruptcy_5year": "the manifest says: sorted by class",
    "qsar_biodegradation": "in four runs of one class",
    "vertebral_column_2c": "sorted by class",
    "vertebral_column_3c": "sorted by class",
}
# Model-labelled: leaks that the manifest does not list.
TRUE_COLUMNS = {"polish_bankruptcy_5year": {"Attr21"}}  # missing almost only for bankrupt firms


@dataclass(frozen=True)
class AuditResult:
    columns_by_check: dict[str, set[str]]  # "rule" is any leak that `find_leaks` reports
    entity_columns: tuple[str, ...]
    is_entity_scored: bool  # whether the comparison of scores found the entity
    audit_seconds: float


def run_audit(data, target, task):
    """Run the stages of `pulcro.diagnose` that find leaks and entities."""
    options = Options(target=target, task=task, jobs=1)
    with configure_runtime(options):
        analysis = analyze_dataset(read_dataset(data, options.read_options).raw_table, options)
        start = time.process_time()
        leaks = audit_leaks(analysis.repaired_table.filter_labeled(), analysis.source_suspects)
    columns_by_check = {}
    for leak in leaks:
        checks = (check for check, phrase in CHECK_PHRASES.items() if phrase in leak.reason)
        columns_by_check.setdefault(next(checks, "rule"), set()).update(leak.columns)
    dependence = analysis.dependence
    is_group = dependence is not None and dependence.role is Role.GROUP
    return AuditResult(
        columns_by_check,
        dependence.columns if is_group else (),
        is_group and "random split" in dependence.reason,
        time.process_time() - start,
    )


def measure_untouched(dataset):
    result = run_audit(dataset.path, dataset.target, dataset.task)
    listed_names = set(dataset.leaky_columns)
    alarms = {check: names for check, names in result.columns_by_check.items() if check != "rule"}
    true_names = listed_names | TRUE_COLUMNS.get(dataset.name, set())
    false_checks = [
        check
        for check, names in alarms.items()
        if (dataset.name not in TRUE_SHIFTS if check == "shift" else not names <= true_names)
    ]
    found_names = set().union(*result.columns_by_check.values())
    is_entity_unlisted = bool(result.entity_columns) and (
        dataset.group_column not in result.entity_columns
    )
    if result.columns_by_check or result.entity_columns:
        print(f"  {dataset.name}: {result.columns_by_check}", end="")
        print(f", false: {false_checks}" * bool(false_checks), end="")
        print(f", entity: {result.entity_columns}" * bool(result.entity_columns), flush=True)
    return {
        "tables": 1,
        "with an alarm of the audit (raw count)": bool(alarms),
        "with an alarm on a column (raw count)": bool(alarms.keys() - {"shift"}),
        "with a false alarm of the audit": bool(false_checks),
        "with an unlisted column reported by rule": bool(
            result.columns_by_check.get("rule", set()) - listed_names
        ),
        "listed leaky columns": len(listed_names),
        "listed leaky columns found": len(listed_names & found_names),
        "with an unlisted entity, by rule": is_entity_unlisted and not result.is_entity_scored,
        "with an unlisted entity, by scores": is_entity_unlisted and result.is_entity_scored,
        "CPU seconds of the audit": result.audit_seconds,
    }


def measure_planted(dataset, index, stride):
    """Plant each `stride`-th variant in a shuffled sample without the listed faults."""
    cells, task = load_dataset(dataset)
    if len(cells) < MIN_PLANTED_ROWS:
        return {}
    names = [name for name in cells.columns if name not in (dataset.target, *dataset.key_columns)]
    cells = cells[[*names[:MAX_PLANTED_COLUMNS], dataset.target]]
    counts = Counter()
    for variant_index, (label, (check, plant)) in enumerate(VARIANTS.items()):
        if (variant_index + index) % stride:
            continue
        planter = Planter(cells, dataset.target, task, MAX_PLANTED_ROWS, seed=variant_index)
        if (planted := plant(planter)) is None:
            continue
        frame, name = planted
        result = run_audit(frame, dataset.target, task)
        if check == "entity":
            is_found = name in result.entity_columns
        elif check == "shift":
            is_found = check in result.columns_by_check
        else:
            is_found = any(name in names for names in result.columns_by_check.values())
        if not is_found:
            print(f"  missed: {label}, in {dataset.name}", flush=True)
        counts.update({(f"{check}: {label}", True): is_found, (f"{check}: {label}", False): 1})
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--only", choices=["untouched", "planted"])
    parser.add_argument("--half", choices=["tuned", "unseen"])
    parser.add_argument("--stride", type=int, default=VARIANT_STRIDE, help="1 plants every variant")
    arguments = parser.parse_args()
    datasets = list_datasets(arguments.directory)
    for half in [arguments.half] if arguments.half else ["tuned", "unseen"]:
        planted_counts = Counter()
        for is_messy in (False, True):
            print(f"{'messy.csv' if is_messy else 'manifest.csv'}, {half} half")
            totals = Counter()
            for index, dataset in enumerate(datasets):
                is_selected = dataset.name in (arguments.tables or [dataset.name])
                if not (is_selected and dataset.half == half and dataset.is_messy == is_messy):
                    continue
                if arguments.only != "planted":
                    totals.update(measure_untouched(dataset))
                if arguments.only != "untouched" and not is_messy:
                    planted_counts.update(measure_planted(dataset, index, arguments.stride))
            for label, total in totals.items():
                print(f"{total:8.3g}  {label}")
        for label in sorted({label for label, _ in planted_counts}):
            print(f"{planted_counts[label, True]:3} of {planted_counts[label, False]:2}  {label}")


if __name__ == "__main__":
    main()
