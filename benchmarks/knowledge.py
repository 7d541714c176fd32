"""Benchmark dependencies and hierarchies: categorical and PSO imputation, and speed.

python benchmarks/knowledge.py DATA_DIRECTORY [--only pairs|categorical|speed|dengue|sweep]
"""

import argparse
import json
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from error_injection import CleanTable, load_clean_tables, parse_numbers

import pulcro

DATE_PATTERN = r"^\d+[-/]\d+[-/]\d+"


def print_table(title: str, header: list[str], records: list[list[str]]) -> None:
    print(f"\n## {title}\n")
    for record in [header, ["---"] + ["--:"] * (len(header) - 1), *records]:
        print(f"| {' | '.join(record)} |", flush=True)


def find_determinants(cells: pl.DataFrame) -> dict[str, list[str]]:
    """Map each varied categorical column to its exact determinants, found by brute force."""
    keys = [
        item.name for item in cells if 4 * item.n_unique() <= len(cells) and not item.has_nulls()
    ]
    keys = [key for key in keys if not cells[key].is_in(["NA", "?", "unknown"]).any()]
    determinants = {}
    for name in keys:
        is_categorical = not (
            parse_numbers(cells[name]).count() or cells[name].str.contains(DATE_PATTERN).any()
        )
        if is_categorical and cells[name].unique_counts().max() < 0.9 * len(cells):
            other_keys = [key for key in keys if key != name]
            determinants[name] = [
                k for k in other_keys if cells.n_unique([k, name]) == cells[k].n_unique()
            ]
    return {name: keys for name, keys in determinants.items() if keys}


def count_imputations(
    ground_truth: pl.DataFrame,
    masked_table: pl.DataFrame,
    determinants: dict[str, list[str]],
    **options,
) -> np.ndarray:
    """Count masked cells and correct imputations: with any key, then with a training key."""
    # With pandas input, the index of `result.train` identifies the training rows.
    result = pulcro.clean(masked_table.to_pandas(), **options)
    is_train = np.isin(np.arange(len(masked_table)), result.train.index)
    # Identifiers are never imputed, so count only features.
    features = {item["name"] for item in result.summary["columns"] if item["role"] == "feature"}
    counts = np.zeros(4, int)
    for name in features & {*determinants}:
        keys, is_masked = masked_table[determinants[name]], masked_table[name].is_null().to_numpy()
        key_seen_masks = [
            key.is_in(key.filter(is_train & ~is_masked).implode()).fill_null(False) for key in keys
        ]
        has_key = is_masked & np.any([key.is_not_null() for key in keys], axis=0)
        has_seen_key = is_masked & np.any(key_seen_masks, axis=0)
        is_correct = (result.cleaned[name] == ground_truth[name].to_numpy()).to_numpy()
        counts += np.sum(
            [has_key, has_key & is_correct, has_seen_key, has_seen_key & is_correct], axis=1
        )
    return counts


def report_categorical(data_directory: Path, max_rows: int = 3000) -> None:
    tables = load_clean_tables(data_directory)
    for name, target in (("hospital", "Score"), ("beers", "ounces")):
        cells = pl.read_csv(data_directory / "pairs" / name / "clean.csv", infer_schema=False)
        tables.append(CleanTable(name, cells, target, "regression"))
    runs: dict[str, dict[str, np.ndarray]] = {"`impute.ontology` alone": {}, "`--impute all`": {}}
    ontology_counts, default_counts = runs.values()
    for table in tables:
        rng = np.random.default_rng(0)
        ground_truth = table.cells[np.sort(rng.permutation(len(table.cells))[:max_rows])]
        if determinants := find_determinants(ground_truth.drop(table.target)):
            masked_table = ground_truth.with_columns(
                ground_truth[name].set(pl.Series(rng.random(len(ground_truth)) < 0.1), None)
                for name in determinants
            )
            count_for_options = partial(count_imputations, ground_truth, masked_table, determinants)
            ontology_counts[table.name] = count_for_options(
                plan=["impute.ontology"], ignore=[table.target]
            )
            default_counts[table.name] = count_for_options(
                target=table.target, task=table.task, impute="all"
            )
    records = [
        [
            run,
            name,
            f"{cell_count:,}",
            f"{correct_count / cell_count:.2%}",
            f"{seen_count:,}",
            f"{seen_correct_count / seen_count:.2%}",
        ]
        for run, counts in runs.items()
        for name, (cell_count, correct_count, seen_count, seen_correct_count) in (
            counts | {"All": sum(counts.values())}
        ).items()
        if seen_count
    ]
    header = [
        "Run",
        "Table",
        "Cells",
        "Accuracy",
        "Cells with a key in the training set",
        "Accuracy",
    ]
    print_table("Categorical cells that another column determines, 10% masked", header, records)


def make_hierarchical_table(rows: int, columns: int) -> pl.DataFrame:
    """Return a noisy four-level hierarchy and a code-name pair, among independent columns."""
    rng = np.random.default_rng(0)
    town, item = rng.integers(0, min(5000, rows // 20), rows), rng.integers(0, 40, rows)
    codes = {"town": town, "county": town // 10, "state": town // 30, "zone": town // 60}
    cells = {}
    for name, code in (codes | {"item": item, "item_name": item}).items():
        text = f"{name} " + pl.Series(np.where(rng.random(rows) < 0.002, 0, code)).cast(pl.String)
        cells[name] = text.set(pl.Series(rng.random(rows) < 0.02), None)
    generators = [
        lambda: rng.normal(50, 10, rows).round(2),
        lambda: rng.poisson(20, rows),
        lambda: pl.Series(["north", "south", "east", "west"]).gather(rng.integers(0, 4, rows)),
    ]
    return pl.DataFrame(cells | {f"x{i}": generators[i % 3]() for i in range(columns - len(cells))})


def report_speed() -> None:
    """Time discovery, repair and imputation through internal APIs: no public call isolates them."""
    from pulcro.knowledge.discovery import find_links
    from pulcro.methods import get_method
    from pulcro.recipe.audit import AuditedState
    from pulcro.tables.frames import from_frame
    from pulcro.tables.type_inference import infer_types

    def run_repair(table) -> None:
        fitted = (
            AuditedState.from_table(table)
            .run_step(get_method("repair.dependencies")())
            .fitted_steps[0]
        )
        list(fitted.step.find_unrepaired(fitted.state, table))

    def run_imputation(table) -> None:
        AuditedState.from_table(table).run_step(get_method("impute.ontology")())

    records = []
    for rows, columns in (3000, 40), (3000, 40), (3000, 2000), (1_000_000, 30):
        table, seconds = infer_types(from_frame(make_hierarchical_table(rows, columns))), []
        for operation in find_links, run_repair, run_imputation:
            # `select` returns a table with an empty cache.
            uncached_table, start = table.select(table.columns), time.perf_counter()
            operation(uncached_table)
            seconds.append(time.perf_counter() - start)
        seconds.append(sum(seconds) + seconds[1])
        records.append([f"{rows:,} x {columns:,}", *(f"{item:.3f}" for item in seconds)])
    header = ["Table", "Discovery", "`repair.dependencies`", "`impute.ontology`"]
    title = "Seconds; each step repeats discovery and logs its changes, and `clean` repairs twice"
    # The first run is a warm-up, which loads the libraries.
    print_table(title, [*header, "All in one `clean`"], records[1:])


@dataclass(frozen=True)
class DengueDataset:
    """A table's locations and measurements. Only measurements are masked."""

    name: str
    locations: pl.DataFrame
    ground_truth: pl.DataFrame
    knowledge: Path

    def make_mask(self, fraction: float, seed: int, sweep: bool) -> np.ndarray:
        """Return the cells to mask. The sweep and the comparison use disjoint halves."""
        half = np.random.default_rng(0).random(self.ground_truth.shape) < 0.5
        is_sampled = np.random.default_rng([seed, 1]).random(self.ground_truth.shape) < 2 * fraction
        return is_sampled & (half == sweep) & ~np.isnan(self.ground_truth.to_numpy())

    def compute_rmse(self, mask: np.ndarray, step: dict, hierarchy: bool) -> float:
        """Return the RMSE in standard deviations, averaged over the columns."""
        ground_truth, names = self.ground_truth.to_numpy(), self.ground_truth.columns
        masked_table = pl.DataFrame(np.where(mask, np.nan, ground_truth), names).fill_nan(None)
        knowledge = self.knowledge if hierarchy else None
        result = pulcro.clean(masked_table.hstack(self.locations), plan=[step], knowledge=knowledge)
        errors = (result.cleaned[names].to_numpy() - ground_truth) / np.nanstd(ground_truth, axis=0)
        return float(np.sqrt(np.mean(errors**2, axis=0, where=mask)).mean())


def load_dengue_datasets(data_directory: Path, directory: Path) -> list[DengueDataset]:
    """Load each table's location hierarchy and its time-varying measurements."""
    cells = {
        item.name: item.cells
        for item in load_clean_tables(data_directory)
        if item.name.startswith("dengue")
    }
    states = cells["dengue_brazil_states"].select(
        state="state " + pl.col("CD_UF"), region="region " + pl.col("CD_UF").str.head(1)
    )
    specs = {
        "dengue_dengai": (
            cells["dengue_dengai"].select("city", world=pl.lit("Americas")),
            "^(ndvi|precipitation|reanalysis|station)_.*$",
        ),
        "dengue_brazil_states": (
            states,
            "^(NDVI|.*(temperature|humidity|pressure|precip|wind)).*$",
        ),
        "dengue_mato_grosso_do_sul": (
            cells["dengue_mato_grosso_do_sul"].select(micro="micro_name", meso="meso_name"),
            "^(population|pop_density|tmax|tmin|pdsi)$",
        ),
    }
    tables = []
    for name, (locations, pattern) in specs.items():
        path = directory / f"{name}.toml"
        path.write_text(f"[[hierarchy]]\ncolumns = {json.dumps(locations.columns)}\n")
        ground_truth = cells[name].select(pl.col(pattern).cast(pl.Float64, strict=False))
        tables.append(DengueDataset(name, locations, ground_truth, path))
    return tables


def report_dengue(tables: list[DengueDataset]) -> None:
    imputers = {
        "Mean": ("impute.mean", False),
        "kNN": ("impute.knn", False),
        "PSO + K-means": ("impute.pso_kmeans", False),
        "The same, with the hierarchy": ("impute.pso_kmeans", True),
        "`impute.best`": ("impute.best", True),
    }
    records = []
    for table, fraction in product(tables, (0.05, 0.1, 0.2, 0.3)):
        mask = table.make_mask(fraction, 1, sweep=False)
        errors = [
            table.compute_rmse(mask, {"method": key}, use_hierarchy)
            for key, use_hierarchy in imputers.values()
        ]
        records.append([table.name, f"{fraction:.0%}", *(f"{error:.3f}" for error in errors)])
    print_table(
        "RMSE of imputed values, in standard deviations", ["Table", "Masked", *imputers], records
    )


def report_sweep(tables: list[DengueDataset]) -> None:
    coefficients = [(0.5, 0.5), (1.494, 1.494), (2, 2), (0.5, 2), (2, 0.5)]
    records = []
    for w in 0.2, 0.4, 0.729, 0.9:
        steps = [
            {"method": "impute.pso_kmeans", "w": w, "c1": c1, "c2": c2} for c1, c2 in coefficients
        ]
        errors = [
            [item.compute_rmse(item.make_mask(0.2, 0, True), s, True) for item in tables]
            for s in steps
        ]
        records.append([str(w), *(f"{np.mean(error):.4f}" for error in errors)])
    header = ["w", *(f"c1 = {c1}, c2 = {c2}" for c1, c2 in coefficients)]
    print_table(
        "Mean RMSE of PSO + K-means with the hierarchy, 20% of other cells masked", header, records
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with manifest.csv")
    parser.add_argument("--only", choices=["categorical", "speed", "dengue", "sweep"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        reports = {
            "categorical": lambda: report_categorical(options.data),
            "speed": report_speed,
            "dengue": lambda: report_dengue(load_dengue_datasets(options.data, Path(directory))),
            "sweep": lambda: report_sweep(load_dengue_datasets(options.data, Path(directory))),
        }
        for report_name in [options.only] if options.only else reports:
            reports[report_name]()


if __name__ == "__main__":
    main()
