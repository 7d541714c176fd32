"""How many rows the outlier check reports on real tables, and how many injected ones it finds.

    python benchmarks/outlier_findings.py DATA_DIRECTORY [--half 0|1] [--tables NAME ...]

The check was tuned on half 0, every other table in name order. The peer is `outliers.lof`, with
its own fences and cut to as many rows as the check reports.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from cell_comparison import assign_halves
from timing.measurement import print_header, print_row

import pulcro

MAX_ROWS = 5_000
INJECTED_FRACTION = 0.002  # for each kind
LOF_PLAN = ["impute.median", "impute.mode", "outliers.lof"]
KINDS = ("extreme cell", "unexpected cell", "mixed row", "uniform row")


def load_features(directory, entry):
    frame = pl.read_csv(
        directory / entry["file"], null_values=["?", " ", "NA"], infer_schema_length=None
    )
    excluded_names = f"{entry['target']};{entry['id_columns']};{entry['time_column']}".split(";")
    rows = np.random.default_rng(0).permutation(len(frame))[:MAX_ROWS]
    return frame.drop(excluded_names, strict=False)[np.sort(rows)]


def inject_outliers(frame, rng):
    """Return `frame` with outliers, and their rows by kind. It needs two continuous columns.

    An extreme cell is three ranges beyond its column's range. An unexpected cell is from the other
    end of a column that correlates with another. A mixed row has each cell from a random row, and a
    uniform row has numbers drawn uniformly from their ranges.
    """
    names = [c.name for c in frame if c.dtype.is_numeric() and c.n_unique() > 20]
    if len(names) < 2:
        return frame, {}
    values = frame[names].cast(pl.Float64).to_numpy(writable=True)
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    ranks = frame.select(pl.col(names).rank() / pl.col(names).count()).fill_null(0.5).to_numpy()
    correlations = np.abs(np.corrcoef(ranks.T)) - np.eye(len(names))
    correlated_columns = np.flatnonzero(correlations.max(axis=0) > 0.8)
    count = max(int(INJECTED_FRACTION * len(frame)), 1)
    rows = dict(zip(KINDS, rng.choice(len(frame), (len(KINDS), count), replace=False), strict=True))
    columns = rng.integers(len(names), size=count)
    values[rows["extreme cell"], columns] = (4 * high - 3 * low)[columns]
    if not len(correlated_columns):
        del rows["unexpected cell"]
    for row in rows.get("unexpected cell", ()):
        column = rng.choice(correlated_columns)
        quantile = 0.95 if ranks[row, column] < 0.5 else 0.05
        values[row, column] = np.nanquantile(values[:, column], quantile, method="nearest")
    values[rows["uniform row"]] = rng.uniform(low, high, (count, len(names)))
    frame = frame.with_columns(pl.DataFrame(values, schema=names, orient="row").fill_nan(None))
    return frame.with_columns(
        column.clone().scatter(rows["mixed row"], column[rng.integers(len(frame), size=count)])
        for column in frame
    ), rows


def find_outlier_rows(frame, plan):
    """Return the reported rows, highest score first."""
    result = pulcro.clean(frame, plan=plan, jobs=1) if plan else pulcro.diagnose(frame, jobs=1)
    return result.findings.filter(kind="outlier")["row"].unique(maintain_order=True).to_numpy()


def measure_table(frame):
    """Yield one record for each tool."""
    corrupted, injected_rows = inject_outliers(frame, np.random.default_rng(0))

    def compute_recalls(rows):
        return {kind: np.isin(injected, rows).mean() for kind, injected in injected_rows.items()}

    reported_rows = {}
    for tool, plan in {"pulcro": None, "LOF": LOF_PLAN}.items():
        rows = reported_rows[tool] = find_outlier_rows(corrupted, plan)
        reported_fraction = len(find_outlier_rows(frame, plan)) / len(frame)
        yield {"tool": tool, "reported": reported_fraction, **compute_recalls(rows)}
    top_rows = reported_rows["LOF"][: len(reported_rows["pulcro"])]
    yield {"tool": "LOF, as many rows", **compute_recalls(top_rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with manifest.csv")
    parser.add_argument("--half", type=int, choices=[0, 1])
    parser.add_argument("--tables", nargs="+", help="only the tables so named")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    manifest = pl.read_csv(options.data / "manifest.csv").rows_by_key(
        "file", named=True, include_key=True, unique=True
    )
    records = pl.DataFrame(
        [
            {"half": half, **record}
            for half, file in assign_halves(manifest, options.half)
            if not options.tables or manifest[file]["name"] in options.tables
            for record in measure_table(load_features(options.data, manifest[file]))
        ],
        schema={"half": int, "tool": str, "reported": float, **dict.fromkeys(KINDS, float)},
    )
    print_header("Half", "Tool", "Rows reported", "At most", *(f"Recall: {kind}" for kind in KINDS))
    means = records.group_by("half", "tool", maintain_order=True).agg(
        pl.mean("reported"), pl.max("reported").alias("max"), pl.mean(*KINDS)
    )
    for half, tool, *fractions in means.sort("half", maintain_order=True).rows():
        print_row(half, tool, *("" if f is None else f"{f:.1%}" for f in fractions))


if __name__ == "__main__":
    main()
