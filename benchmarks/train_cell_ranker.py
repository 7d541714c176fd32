"""Train the ranker of the cell error model, and write its weights into the package.

    python benchmarks/train_cell_ranker.py DATA_DIRECTORY --cache DIRECTORY [--validate]

It reads only the tuning half of each set: the dirty tables of pairs/, the tables of curated/ as
they are, and tables of every set with errors from error_generators.py. `--validate` trains on three
quarters of the source tables, compares the ranker with the posterior on the others, and writes
nothing. Empty the cache after a change to the generators or to an earlier repair, and delete its
candidates/ after a change to the model.
"""

import argparse
import json
import pickle
import tempfile
import warnings
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from cell_comparison import are_equivalent, assign_halves, is_correct, parse_numbers, read_cells
from cell_errors import find_file, list_pairs
from error_generators import DENSE_KINDS, SPARSE_KINDS, UNUSUAL_KINDS, corrupt_table
from sklearn.neural_network import MLPClassifier

from pulcro.methods.repair.cell_model import ranker
from pulcro.methods.repair.cell_model.columns import locate_corrections, parse_cells
from pulcro.methods.repair.cell_model.fitting import fit_table, list_key_names
from pulcro.pipeline.analysis import analyze_dataset
from pulcro.pipeline.options import Options
from pulcro.runtime.workers import configure_threads
from pulcro.tables.reading import read_files

MAX_COLUMNS, MIN_ROWS, MAX_ROWS = 18, 300, 3000  # of a corrupted table
MAX_TABLE_CANDIDATES, MEMBER_COUNT, HIDDEN_UNITS = 1000, 4, 32
DENSE_SEED, SPARSE_SEED, LONG_SEED, UNUSUAL_SEED, LONG_ROWS = 96, 97, 98, 99, 10_000
SETTINGS_BY_SEED = {
    DENSE_SEED: (DENSE_KINDS, (0.04, 0.2)),
    SPARSE_SEED: (SPARSE_KINDS, (0.0005, 0.005)),
    # In a long table with only typos, the many exceptions to loose keys are valid.
    LONG_SEED: ({"random_typo": (1, True, False)},),
    UNUSUAL_SEED: (UNUSUAL_KINDS,),
}
UNTOUCHED_WEIGHT = 3  # most tables in use have few errors


@dataclass(frozen=True)
class Example:
    source: str
    seed: int | None  # of the injected errors
    dirty_path: Path
    clean_path: Path

    @property
    def name(self):
        return f"{self.source}-{self.seed}"

    def load_table(self):
        """Return the table after the earlier repairs, its dirty cells and its clean cells."""
        dirty, clean = read_cells(self.dirty_path), read_cells(self.clean_path)
        if self.seed is not None:
            rng = np.random.default_rng([zlib.crc32(self.source.encode()), self.seed])
            row_count = int(np.exp(rng.uniform(np.log(MIN_ROWS), np.log(MAX_ROWS))))
            row_count = LONG_ROWS if self.seed in (SPARSE_SEED, LONG_SEED) else row_count
            start = int(rng.integers(max(len(clean) - row_count, 0) + 1))
            clean = clean.slice(start, row_count)[:, :MAX_COLUMNS]
            dirty, _ = corrupt_table(clean, rng, *SETTINGS_BY_SEED.get(self.seed, ()))
        with tempfile.TemporaryDirectory() as directory:
            dirty.write_csv(path := Path(directory, "table.csv"))
            options = Options(jobs=1, exclude=("repair.cells",))
            return analyze_dataset(read_files([path])[0], options).repaired_table, dirty, clean


def count_text_columns(path):
    cells = read_cells(path).head(50)
    return sum(parse_numbers(column).null_count() > len(cells) / 2 for column in cells)


def list_examples(data):
    for _, directory in assign_halves(list_pairs(data), half=0):
        dirty_path, clean_path = (find_file(directory, name) for name in ("dirty", "clean"))
        yield Example(directory.name, None, dirty_path, clean_path)
        yield from (
            Example(directory.name, seed, clean_path, clean_path)
            for seed in (*range(4), DENSE_SEED, SPARSE_SEED)
        )
    for set_name, seed_count in (("messy", 3), ("tables", 1), ("curated", 1)):
        for index, (_, path) in enumerate(assign_halves((data / set_name).iterdir(), half=0)):
            source = path.name.partition(".csv")[0]
            has_text = count_text_columns(path) >= 3
            if has_text and len(read_cells(path)) >= MIN_ROWS:
                yield Example(source, DENSE_SEED, path, path)
            if has_text and len(read_cells(path)) > MAX_ROWS:
                yield Example(source, SPARSE_SEED, path, path)
                if set_name != "curated":
                    yield Example(source, LONG_SEED, path, path)
            if set_name == "curated":
                yield Example(source, None, path, path)
                # Most are tables of measurements, in which few errors can be repaired.
                if has_text and index % 3 == 0:
                    yield Example(source, UNUSUAL_SEED, path, path)
                if index % 8 and not has_text:
                    continue
            yield from (Example(source, seed, path, path) for seed in range(seed_count))


def load_cached(path, compute_value):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute_value()))
    return pickle.loads(path.read_bytes())


def label_candidates(example, cache):
    """Return the candidates of each column with their labels, and the number of wrong cells."""
    table, dirty, clean = load_cached(cache / "tables" / example.name, example.load_table)
    if (len(table), len(table.columns)) != dirty.shape:
        return [], 0
    names = list_key_names(table)
    fit = fit_table(table, names, locate_corrections(table, names))
    columns, wrong_count = [], 0
    for name, before, expected in zip(table.columns, dirty, clean, strict=True):
        is_wrong = before.ne_missing(expected)
        if is_wrong.any():
            rows = is_wrong.arg_true()
            before, current = before[rows], table.get_strings(name)[rows]
            is_valid = are_equivalent(before, expected[rows]) | is_correct(current, expected[rows])
            is_wrong.scatter(rows, ~is_valid)
        wrong_count += is_wrong.sum()
        if len(frame := fit.candidates.get(name, ())):
            labels = np.where(is_wrong[frame["position"]], ranker.WRONG, ranker.VALID)
            if len(errors := frame.filter(labels == ranker.WRONG)):
                values = parse_cells(errors["suggestion"], table, name).get_strings(name)
                is_repaired = (
                    is_correct(values, expected[errors["position"]]) & values.is_not_null()
                )
                labels[labels == ranker.WRONG] = np.where(
                    is_repaired, ranker.REPAIRED, ranker.WRONG
                )
            columns.append((name, frame, fit.evidence[name], labels))
    return columns, wrong_count


def collect_records(examples, cache):
    """Return the features of all candidates, and a frame with their labels and weights."""
    features, records = [], []
    for example in examples:
        path = cache / "candidates" / example.name
        columns, wrong_count = load_cached(path, partial(label_candidates, example, cache))
        candidate_count = sum(len(labels) for *_, labels in columns)
        is_untouched = example.seed is None and example.dirty_path == example.clean_path
        for name, frame, evidence, labels in columns:
            features.append(ranker.compute_features(frame, evidence))
            records.append(
                frame.select("position", "score", "error_probability").with_columns(
                    label=labels,
                    column=pl.lit(name),
                    table=pl.lit(example.name),
                    fold=pl.lit(zlib.crc32(example.source.encode()) % 4),
                    wrong_count=pl.lit(wrong_count, pl.Int64),
                    # A large table counts for more, but not in proportion.
                    weight=(UNTOUCHED_WEIGHT if is_untouched else 1)
                    / (candidate_count + 20) ** 0.6,
                    sample_rate=min(MAX_TABLE_CANDIDATES / candidate_count, 1.0),
                )
            )
    return np.vstack(features), pl.concat(records)


def train_network(features, records):
    is_sampled = np.random.default_rng(0).random(len(records)) < records["sample_rate"].to_numpy()
    inputs, records = features[is_sampled], records.filter(is_sampled)
    lower, upper = np.quantile(inputs, [0.001, 0.999], axis=0).round(3)
    upper = np.maximum(upper, lower + 1)
    inputs = ranker.scale_features(inputs, lower, upper).astype(np.float32)
    weights = (records["weight"] / records["sample_rate"]).to_numpy()
    members = []
    for seed in range(MEMBER_COUNT):
        model = MLPClassifier(
            [HIDDEN_UNITS],
            alpha=0.4,
            batch_size=512,
            learning_rate_init=0.004,
            max_iter=25,
            random_state=seed,
        ).fit(inputs, records["label"], sample_weight=weights / weights.mean())
        arrays = model.coefs_[0], model.intercepts_[0], model.coefs_[1], model.intercepts_[1]
        members.append([array.astype(float).round(3).tolist() for array in arrays])
    bounds = lower.tolist(), upper.tolist()
    return {"bounds": bounds, "members": members}


def report_scores(title, records):
    """Print the mean F1 over tables, and the precision by score."""
    cells = records.sort("score").unique(["table", "column", "position"], keep="last")
    is_suggested, is_flagged = pl.col("score") >= 0.5, pl.col("error_probability") >= 0.4
    is_repaired, is_wrong = pl.col("label") == ranker.REPAIRED, pl.col("label") != ranker.VALID
    wrong_count = pl.first("wrong_count")
    tables = cells.group_by("table").agg(
        wrong_count,
        repair=2 * (is_suggested & is_repaired).sum() / (is_suggested.sum() + wrong_count),
        detection=2 * (is_flagged & is_wrong).sum() / (is_flagged.sum() + wrong_count),
        has_suggestion=is_suggested.any(),
    )
    repair, detection = (
        tables.filter(pl.col("wrong_count") > 0)["repair", "detection"].mean().row(0)
    )
    false_count = tables.filter(wrong_count=0)["has_suggestion"].sum()
    print(f"{title}: repair F1 {repair:.3f}, detection F1 {detection:.3f};", end=" ")
    print(f"{false_count} tables without errors get a suggestion")
    score_bins = cells.filter(pl.col("score") >= 0.2).group_by(
        (pl.col("score") * 10).floor().clip(0, 9)
    )
    precisions = score_bins.agg((pl.col("weight") * is_repaired).sum() / pl.sum("weight"))
    for score, precision in precisions.sort("score").rows():
        print(f"  {score / 10:.1f}: {precision:.0%}", end="")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with curated/ and pairs/")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with configure_threads(1):
        features, records = collect_records(list_examples(options.data), options.cache)
    if not options.validate:
        network = train_network(features, records)
        ranker.WEIGHTS_PATH.write_text(json.dumps(network, separators=(",", ":")) + "\n")
        return
    is_test = records["fold"].to_numpy() == 0
    network = train_network(features[~is_test], records.filter(~is_test))
    probabilities = ranker.Network(**network).predict_probabilities(features[is_test])
    report_scores("Posterior", records := records.filter(is_test))
    probabilities = ranker.mix_with_posterior(probabilities, records)
    report_scores(
        "Ranker",
        records.with_columns(
            score=probabilities[:, ranker.REPAIRED],
            error_probability=1 - probabilities[:, ranker.VALID],
        ),
    )


if __name__ == "__main__":
    main()
