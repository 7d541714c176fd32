"""Repair and detection of cell errors in dirty tables that have a ground truth.

    python benchmarks/cell_errors.py DATA_DIRECTORY [--parts pairs corrections labels curated speed]
        [--half 0|1] [--tables NAME ...] [--jobs N]

Half 0, every other table in name order, is the one that the repairs were tuned on. No cell of
half 1 is printed. The part "curated" is the same pass as safety_cells.py.

A wrong cell is a non-empty dirty cell that differs from the clean one. A change is correct if it
gives the clean value, or that value with its markers, numbers and dates normalized. Repair F1
counts applied changes and suggestions with a score of 0.5 or more, except those that only normalize
a valid cell. Detection F1 counts every cell finding but "outlier". Neither counts empty cells.
"With conversions" is a second detection F1: a cell converted with its whole column (12 oz to 12),
which has no finding, counts as detected, and a normalized valid cell is no false alarm.
"Recoverable" and "Determined" are ceilings on recall; repair_ceiling.py defines them.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from cell_comparison import (
    LIKELY_SCORE,
    SPLIT_TITLES,
    are_equivalent,
    assign_halves,
    is_correct,
    is_marker,
    list_changes,
    parse_numbers,
    read_cells,
    run_clean,
)
from repair_ceiling import compute_ceilings
from safety_cells import report_curated
from timing.baselines import CLEANLAB_SCRIPT
from timing.measurement import print_header, print_row, run_python
lazy import labels
lazy import pandas as pd

lazy from pulcro.pipeline.learning import LearningQueue

PARTS = ("pairs", "corrections", "labels", "curated", "speed")
EXCLUDED_PAIRS = ("rayyan", "music_genre")  # bad ground truth; label noise, not cell errors
CORRECTED_ROW_COUNT = 20
CELL_KEY = ["row", "column"]
DECISION_SCHEMA = {"row": pl.Int64, "column": pl.String, "decision": pl.String, "value": pl.String}


def find_file(directory, name):
    return next(directory.glob(f"{name}.csv*"))


def list_pairs(data):
    paths = (data / "pairs").iterdir()
    return [path for path in paths if path.is_dir() and path.name not in EXCLUDED_PAIRS]


@dataclass(frozen=True)
class Run:
    """One run of `clean` on a dirty table, compared with the clean one."""

    findings: pl.DataFrame
    # row, column, before, expected and is_wrong, for every non-empty dirty cell
    cells: pl.DataFrame
    # row, column, status, score, before, after, expected and correct
    changes: pl.DataFrame

    @classmethod
    def from_directory(cls, directory, decisions=None):
        source, cleaned, findings = run_clean(find_file(directory, "dirty"), decisions)
        clean = read_cells(find_file(directory, "clean"))
        cells = pl.concat(
            pl.DataFrame({"before": before, "expected": expected}).with_columns(
                row=pl.int_range(pl.len()),
                column=pl.lit(name),
                is_wrong=~are_equivalent(before, expected),
            )
            for name, before, expected in zip(cleaned.columns, source, clean, strict=True)
        )
        applied = list_changes(source, cleaned).select(
            pl.col("row").cast(pl.Int64), "column", "after", score=1.0, status=pl.lit("applied")
        )
        suggested = findings.filter(status="suggested").select(
            *CELL_KEY, pl.col("suggestion").alias("after"), "score", "status"
        )
        changes = pl.concat([applied, suggested]).join(cells, on=CELL_KEY, maintain_order="left")
        changes = changes.with_columns(correct=is_correct(changes["after"], changes["expected"]))
        return cls(findings, cells.filter(pl.col("before").str.strip_chars() != ""), changes)

    def compute_scores(self, excluded_rows=()):
        """Return the repair and detection scores on the rows other than `excluded_rows`."""
        cells = self.cells.filter(~pl.col("row").is_in(list(excluded_rows)))
        wrong_count = cells["is_wrong"].sum()
        # A cell counts once: by its best suggestion, which would replace an applied change.
        repairs = (
            self.changes.filter(pl.col("score") >= LIKELY_SCORE)
            .sort("status", "score", maintain_order=True)
            .unique(CELL_KEY, keep="last")
            .join(cells, on=CELL_KEY, how="semi")
        )
        is_normalization = pl.col("correct") & ~pl.col("is_wrong")
        cell_findings = self.findings.filter(pl.col("kind") != "outlier")
        flagged = cells.join(cell_findings, on=CELL_KEY, how="semi")
        touched = pl.concat([flagged[CELL_KEY], repairs[CELL_KEY]])
        detected = cells.join(touched, on=CELL_KEY, how="semi").join(
            repairs.filter(is_normalization), on=CELL_KEY, how="anti"
        )
        repairs = repairs.filter(~is_normalization)
        correct_count = repairs["correct"].sum()
        return {
            "Wrong cells": wrong_count,
            "Precision": correct_count / max(len(repairs), 1),
            "Recall": correct_count / wrong_count,
            "Repair F1": 2 * correct_count / (len(repairs) + wrong_count),
            "Detection F1": 2 * flagged["is_wrong"].sum() / (len(flagged) + wrong_count),
            "With conversions": 2 * detected["is_wrong"].sum() / (len(detected) + wrong_count),
        }

    def correct_rows(self, rows):
        """Return the decisions of a user who corrects `rows`, and rejects their wrong changes."""
        is_selected = pl.col("row").is_in(rows)
        wrong_cells = self.cells.filter(is_selected, "is_wrong")
        corrections = wrong_cells.select(
            *CELL_KEY,
            decision=pl.lit("set"),
            value=wrong_cells["expected"].set(is_marker(wrong_cells["expected"]), None),
        )
        rejections = self.changes.filter(is_selected, ~pl.col("is_wrong"), ~pl.col("correct"))
        rejections = rejections.select(*CELL_KEY, decision=pl.lit("reject"))
        frames = [pl.DataFrame(schema=DECISION_SCHEMA), corrections, rejections]
        return pl.concat(frames, how="diagonal").unique(CELL_KEY, maintain_order=True)

    def select_random_rows(self):
        rows = self.cells["row"].unique().sort().to_numpy()
        return np.random.default_rng(0).choice(rows, CORRECTED_ROW_COUNT, replace=False).tolist()

    def select_ranked_rows(self):
        """Take the row of the first finding in the app's queue, correct it, and repeat.

        Only the ground truth of the rows already taken is used. Random rows follow the queue's.
        """
        queue, rows = LearningQueue(self.findings), []
        for _ in range(CORRECTED_ROW_COUNT):
            ranked_rows = queue.rank_findings(self.correct_rows(rows))["row"]
            candidates = (
                *ranked_rows.unique(maintain_order=True).head(100),
                *self.select_random_rows(),
            )
            rows.append(next(row for row in candidates if row not in rows))
        return rows


def measure_ceilings(directory):
    dirty, clean = (read_cells(find_file(directory, name)) for name in ("dirty", "clean"))
    wrong_masks = [
        ~are_equivalent(before, expected) & (before.fill_null("").str.strip_chars() != "")
        for before, expected in zip(dirty, clean, strict=True)
    ]
    return compute_ceilings(dirty, clean, wrong_masks)


def measure_pair(directory, with_corrections):
    """Return the scores of one dirty table, and its changes and suggestions."""
    run = Run.from_directory(directory)
    scores = run.compute_scores() | measure_ceilings(directory)
    if with_corrections:
        selections = {"ranked": run.select_ranked_rows(), "random": run.select_random_rows()}
        for name, rows in selections.items():
            corrected_run = Run.from_directory(directory, run.correct_rows(rows))
            repair_f1 = corrected_run.compute_scores(rows)["Repair F1"]
            scores[f"Repair F1, {CORRECTED_ROW_COUNT} {name} rows"] = repair_f1
    return scores, run.changes.with_columns(table=pl.lit(directory.name))


def format_score(score):
    return f"{score:,}" if isinstance(score, int) else f"{score:.3f}"


def report_pairs(paths, executor, with_corrections):
    print("## Repair and detection\n")
    measure = partial(measure_pair, with_corrections=with_corrections)
    results = executor.map(measure, [path for _, path in paths])
    records, changes = [], []
    for (half, path), (scores, table_changes) in zip(paths, results, strict=True):
        if not records:
            print_header("Half", "Table", *scores)
        print_row(half, path.name, *map(format_score, scores.values()))
        records.append({"half": half, **scores})
        changes.append(table_changes.with_columns(half=half))
    for half, _, *medians in pl.DataFrame(records).group_by("half").median().sort("half").rows():
        print_row(half, "**Median**", "", *map(format_score, medians))
    report_applied(pl.concat(changes).filter(status="applied"))
    report_calibration(pl.concat(changes).filter(status="suggested"))


def report_applied(applied):
    print("\n## Applied changes\n")
    print_header("Half", "Table", "Changes", "Correct", "Most frequent incorrect changes")
    for (half, table), group in applied.group_by("half", "table", maintain_order=True):
        change_counts = (
            group.filter(~pl.col("correct"), half=0)
            .group_by("column", maintain_order=True)
            .agg(pl.len(), pl.first("before", "after", "expected"))
        )
        examples = "; ".join(
            f"{column} ({count}): {before!r} to {after!r}, not {expected!r}"
            for column, count, before, after, expected in change_counts.top_k(4, by="len").rows()
        )
        print_row(half, table, f"{len(group):,}", f"{group['correct'].mean():.1%}", examples)
    for (half,), group in applied.sort("half").group_by("half", maintain_order=True):
        # 12 % may be normalized to 12 or to 0.12, and the clean files do both.
        is_percentage = group["before"].str.contains("%").fill_null(False)
        is_rescaled = are_equivalent(
            (parse_numbers(group["after"]) / 100).cast(pl.String), group["expected"]
        )
        lenient_precision = (group["correct"] | (is_percentage & is_rescaled)).mean()
        print(f"\n{SPLIT_TITLES[half]}: {group['correct'].mean():.2%} of {len(group):,} correct;")
        print(f"{lenient_precision:.2%} if a percentage may stand for its fraction.")


def report_calibration(suggested):
    print("\n## Calibration of suggestions\n")
    print_header("Half", "Score from", "Count", "Mean score", "Correct", "Mean over tables")
    suggested = suggested.with_columns(min_score=(pl.col("score") * 10).floor().clip(0, 9) / 10)
    score_bins = suggested.sort("half", "min_score").group_by(
        "half", "min_score", maintain_order=True
    )
    for (half, min_score), group in score_bins:
        table_mean = group.group_by("table").agg(pl.mean("correct"))["correct"].mean()
        means = group["score"].mean(), group["correct"].mean(), table_mean
        print_row(half, f"{min_score:.1f}", f"{len(group):,}", *(f"{mean:.0%}" for mean in means))


def report_labels(directory):
    """Print how well each tool finds the labels that crowd workers got wrong."""
    features, clean = (pd.read_csv(find_file(directory, name)) for name in ("dirty", "clean"))
    features, target = features.iloc[:, :-1].copy(), features.iloc[:, -1]
    is_wrong = (target != clean[target.name]).to_numpy()
    print(f"\n## Wrong labels in {directory.name}: {is_wrong.sum()} of {len(is_wrong)}\n")
    print_header("Tool", "Flagged", "Precision", "Recall", "F1")
    detectors = {"pulcro": labels.flag_with_pulcro, **labels.BASELINES["classification"]}
    for tool, flag_rows in detectors.items():
        is_flagged = flag_rows(features, pd.factorize(target, sort=True)[0], "classification")
        hit_count = (is_flagged & is_wrong).sum()
        scores = hit_count / max(is_flagged.sum(), 1), hit_count / is_wrong.sum()
        f1 = labels.compute_f1(is_flagged, is_wrong)
        print_row(tool, is_flagged.sum(), *map(format_score, (*scores, f1)))


def report_speed(directory):
    """Time whole processes on `tax`, and on ten copies of it with the names in other rows."""
    print("\n## Speed\n")
    print_header("Command", "Rows", "Seconds", "CPU seconds")
    source = read_cells(find_file(directory, "dirty"))
    rows = np.arange(len(source))
    copies = [
        source.with_columns(
            pl.col("f_name").gather(np.roll(rows, shift)),
            pl.col("l_name").gather(np.roll(rows, -shift)),
        )
        for shift in range(10)
    ]
    with tempfile.TemporaryDirectory() as temp_directory:
        path, seconds = Path(temp_directory, "table.csv"), {}
        for copy_count in (1, 10):
            pl.concat(copies[:copy_count]).write_csv(path)
            commands = {
                name: ("-m", "pulcro", name, path, "--out", f"{temp_directory}/{name}{copy_count}")
                for name in ("diagnose", "clean")
            }
            commands["cleanlab"] = ("-c", CLEANLAB_SCRIPT, path, "marital_status")
            for name, arguments in commands.items():
                # The first run may compile kernels.
                runs = [run_python(*arguments) for _ in range(2 if copy_count == 1 else 1)]
                seconds[name, copy_count], usage, _ = runs[-1]
                times = seconds[name, copy_count], usage.ru_utime + usage.ru_stime
                print_row(name, f"{copy_count * len(source):,}", *(f"{t:.1f}" for t in times))
    for name in ("diagnose", "clean"):
        print(f"\n`{name}`: {seconds[name, 1] / seconds['cleanlab', 1]:.2f} times cleanlab's time;")
        print(f"ten times the rows take {seconds[name, 10] / seconds[name, 1]:.1f} times as long.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with curated/ and pairs/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--half", type=int, choices=[0, 1])
    parser.add_argument("--tables", nargs="+", help="only the pairs or curated tables so named")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    parts, pairs_directory = set(options.parts), options.data / "pairs"

    def select_tables(paths):
        return [
            (half, path)
            for half, path in assign_halves(paths, options.half)
            if not options.tables or path.name.partition(".csv")[0] in options.tables
        ]

    pairs = select_tables(list_pairs(options.data))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as executor:
        if pairs and parts & {"pairs", "corrections"}:
            report_pairs(pairs, executor, "corrections" in parts)
        if "curated" in parts:
            report_curated(select_tables((options.data / "curated").iterdir()), executor, [0])
    if "labels" in parts:
        report_labels(pairs_directory / "music_genre")
    if "speed" in parts:
        report_speed(pairs_directory / "tax")


if __name__ == "__main__":
    main()
