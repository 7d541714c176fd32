"""Input files of the parts.

Call the writers through `call_in_subprocess`, because they import libraries and allocate tables.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path

lazy import error_injection
lazy import numpy as np
lazy import polars as pl
lazy import synthetic_data
lazy import xlsxwriter
lazy from safety_models import list_datasets, load_dataset

from timing.measurement import call_in_subprocess
lazy import pulcro

PAPER_STEPS = "impute.median", "outliers.lof", "duplicates.exact", "balance.smote"
PLAN_STEPS = "repair.numbers", "impute.median", "impute.mode", *PAPER_STEPS[1:]
REPAIR_STEPS = [f"repair.{name}" for name in ("markers", "numbers", "dates", "variants", "slips")]
SIMPLE_PLAN = [
    *REPAIR_STEPS,
    {"method": "delete.columns", "columns": ["x0"]},
    "impute.median",
    "impute.mode",
]
MIN_PUBLIC_ROWS, MAX_PUBLIC_ROWS = 2000, 5000


@dataclass(frozen=True)
class InputFiles:
    """The files of every operation on one table."""

    table: Path
    halves: tuple[Path, Path]  # one column is named differently
    entities_and_details: tuple[Path, Path]  # two detail rows for each entity, by the key "id"
    plan: Path
    knowledge: Path
    decisions: Path
    recipe: Path


def write_plan(path, *methods):
    path.write_text("".join(f'[[step]]\nmethod = "{method}"\n' for method in methods))
    return path


def generate_csv(options, name, *arguments):
    """Return the path of the CSV file from `synthetic_data.make_<name>_table(*arguments)`."""
    return call_in_subprocess(_generate_csv, options.inputs, name, *arguments)


def _generate_csv(directory, name, *arguments):
    make_table = getattr(synthetic_data, f"make_{name}_table")
    return synthetic_data.get_cached_csv(directory, make_table, *arguments)


def convert_to_parquet(path, directory):
    pl.scan_csv(path).sink_parquet(parquet_path := directory / f"{path.stem}.parquet")
    return parquet_path


def fit_soil_recipe(column_count, plan):
    warnings.simplefilter("ignore", pulcro.PulcroWarning)
    table = synthetic_data.make_soil_table(2000, column_count, seed=1)
    return pulcro.clean(table, "y", plan=plan, holdout=0).recipe


def write_soil_recipe(path):
    fit_soil_recipe(12, SIMPLE_PLAN).save(path)
    return path


def write_parts(directory, part_count, part_row_count):
    """Write one table as `part_count` CSV files, and as a workbook with as many sheets."""
    directory.mkdir()
    table = synthetic_data.make_business_table(part_count * part_row_count, 12)
    with xlsxwriter.Workbook(workbook_path := directory.with_suffix(".xlsx")) as workbook:
        for index, part in enumerate(table.iter_slices(part_row_count)):
            part.write_csv(directory / f"part{index:04}.csv")
            part.write_excel(workbook, f"part{index}")
    return directory, workbook_path


def write_operation_files(data_directory, name, directory, row_count):
    """Write the `InputFiles` of `row_count` rows of the public table `name`."""
    dataset = next(dataset for dataset in list_datasets(data_directory) if dataset.name == name)
    directory.mkdir(exist_ok=True)

    def write_csv(stem, frame):
        frame.write_csv(path := directory / f"{stem}.csv")
        return path

    cells = load_dataset(dataset)[0].rename({dataset.target: "y"})
    cells = cells[np.random.default_rng(0).permutation(len(cells))[:row_count]]
    if len(cells) < row_count:
        cells = synthetic_data.resample_table(write_csv("source", cells), "y", row_count)
    names = cells.drop("y").columns
    numeric_name = next(
        name for name in names if error_injection.parse_numbers(cells[name]).count()
    )
    (knowledge := directory / "knowledge.toml").write_text(
        f'[columns]\n"{numeric_name}" = {{ minimum = 0, missing = [-999] }}\n'
    )
    keyed, detail_names = cells.with_row_index("id"), names[len(names) // 2 :]
    decided_rows = np.arange(1, row_count, 100)
    decisions = pl.DataFrame({"row": decided_rows, "value": cells[numeric_name][decided_rows - 1]})
    warnings.simplefilter("ignore", pulcro.PulcroWarning)
    table = write_csv("table", cells)
    pulcro.clean(table, "y", resources="low").recipe.save(recipe := directory / "recipe.pulcro")
    return InputFiles(
        table,
        (
            write_csv("north", cells[: row_count // 2]),
            write_csv("south", cells[row_count // 2 :].rename({names[-1]: names[-1].swapcase()})),
        ),
        (
            write_csv("entities", keyed.drop(detail_names)),
            write_csv("details", pl.concat([keyed[["id", *detail_names]]] * 2)),
        ),
        write_plan(directory / "plan.toml", *PLAN_STEPS),
        knowledge,
        write_csv(
            "decisions", decisions.with_columns(column=pl.lit(numeric_name), decision=pl.lit("set"))
        ),
        recipe,
    )


def sample_public_tables(data_directory, directory):
    """Return the title, half, path and target of each classification table of sufficient size."""
    samples = []
    for dataset in list_datasets(data_directory):
        cells, task = load_dataset(dataset)
        if task == "classification" and len(cells) >= MIN_PUBLIC_ROWS:
            rows = np.sort(np.random.default_rng(0).permutation(len(cells))[:MAX_PUBLIC_ROWS])
            cells[rows].write_csv(path := directory / f"{dataset.name}.csv")
            title = f"{dataset.name}, {len(rows):,} by {cells.width}"
            samples.append((title, dataset.half, path, dataset.target))
    return samples


def write_resampled_table(data_directory, path, row_count, column_count):
    """Write a bootstrap sample of `anuran_calls` to `path`, and return `path`.

    Each column gets Gaussian noise of 5% of its standard deviation, and 2% missing values.
    """
    table = next(
        candidate
        for candidate in error_injection.load_clean_tables(data_directory)
        if candidate.name == "anuran_calls"
    )
    rng = np.random.default_rng(0)
    numbers = {
        name: error_injection.parse_numbers(table.cells[name]) for name in table.cells.columns
    }
    values = np.column_stack(
        [column for column in numbers.values() if column.n_unique() > 100][:column_count]
    )
    row_indices = rng.integers(len(values), size=row_count)
    values = values[row_indices] + 0.05 * np.nanstd(values, axis=0) * rng.normal(
        size=(row_count, column_count)
    )
    values[rng.random(values.shape) < 0.02] = np.nan
    labels = table.cells[table.target].gather(row_indices)
    frame = pl.DataFrame(values.round(4)).fill_nan(None)
    frame.with_columns(y=(labels == labels.mode()[0]).cast(pl.Int8)).write_csv(path)
    return path
