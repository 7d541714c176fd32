from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table

from pulcro.methods.duplicates.matching import RankedColumn, find_blocked_pairs
from pulcro.methods.duplicates.near import NearDuplicates

ROW_COUNT = 300


def make_records(*copies):
    """Return distinct rows, then a modified copy for each `(row, changes)` in `copies`."""
    frame = make_mixed_frame(ROW_COUNT).with_columns(
        mass=np.random.default_rng(1).random(ROW_COUNT)
    )
    modified_rows = [frame.row(row, named=True) | changes for row, changes in copies]
    return frame.vstack(pl.DataFrame(modified_rows, schema=frame.schema))


def find_duplicates(frame, target="y", **parameters):
    """Map each dropped row to the retained row that its reason names."""
    table = to_table(frame, target)
    drop = NearDuplicates(columns=table.get_feature_names(), **parameters).propose_edits(table).drop
    retained_rows = drop.reason.str.extract(r"row (\d+)").cast(int)
    return dict(zip(drop.rows.tolist(), retained_rows, strict=True))


def test_duplicates_with_errors_missing_values_or_noise_are_found():
    perturbed = {
        name: make_records()[name][4] + 1e-5 for name in ("width", "height", "depth", "mass")
    }
    frame = make_records(
        (0, {}),
        (1, {"width": 5000.0}),
        (2, {"soil": "peat"}),
        (3, {"side": None, "shoots": None, "soil": "peat"}),
        (4, perturbed),
    )
    assert find_duplicates(frame) == {ROW_COUNT + row: row for row in range(5)}
    assert find_duplicates(frame, differing=0, tolerance=0) == {ROW_COUNT: 0}


def test_two_conflicts_require_differing_parameter():
    frame = make_records((0, {"soil": "peat", "shoots": 99}))
    assert find_duplicates(frame) == {}
    assert find_duplicates(frame, differing=2) == {ROW_COUNT: 0}


def test_row_with_minimum_missing_count_is_kept():
    frame = make_records((0, {"soil": None}), (0, {}))
    frame[0, "soil"] = None
    assert find_duplicates(frame) == {0: ROW_COUNT + 1, ROW_COUNT: ROW_COUNT + 1}


def test_matching_is_not_transitive():
    frame = make_records((0, {"soil": "peat"}), (0, {"soil": "peat", "side": "east"}))
    assert find_duplicates(frame) == {ROW_COUNT: 0}


def test_rows_with_different_labels_never_merge():
    perturbed = {"mass": make_records()["mass"][1] + 1e-6}
    frame = make_records(
        (0, {"y": "odd"}), (1, {"y": "odd"} | perturbed), (2, {"y": "odd", "soil": None})
    )
    assert find_duplicates(frame) == {}
    assert len(find_duplicates(frame.drop("y"), target=None)) == 3


def test_a_table_loaded_twice_with_other_rounding_is_halved():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 6)))
    doubled = frame.vstack(frame.select(pl.all().round(3)))
    assert find_duplicates(doubled, target=None) == {
        ROW_COUNT + row: row for row in range(ROW_COUNT)
    }


def test_repeated_measurements_are_kept():
    second_measurements = make_records().with_columns(mass=pl.col("mass") + 1)
    assert find_duplicates(make_records().vstack(second_measurements)) == {}


@given(seed=st.integers(0, 99), column_count=st.integers(1, 8), category_count=st.integers(2, 5))
def test_chance_matches_in_discrete_columns_are_kept(seed, column_count, category_count):
    cells = np.random.default_rng(seed).integers(category_count, size=(1000, column_count))
    assert (
        find_duplicates(pl.DataFrame(cells[:, :6] if category_count > 3 else cells), target=None)
        == {}
    )


@pytest.mark.parametrize(
    ("name", "max_fraction"),
    [("haberman", 0), ("website_phishing", 0), ("spect", 0), ("pima", 0), ("telco_churn", 0.01)],
)
def test_false_positive_rate_on_clean_tables(shared_directory, name, max_fraction):
    frame = pl.read_csv(
        shared_directory / "data" / "tables" / f"{name}.csv", infer_schema_length=None
    )
    frame = frame.drop("customerID", strict=False)
    assert len(find_duplicates(frame, frame.columns[-1])) <= max_fraction * len(frame)


@given(seed=st.integers(0, 99), width=st.integers(6, 15))
def test_blocking_finds_all_pairs_within_three_differences(seed, width):
    rng = np.random.default_rng(seed)
    cells = rng.random((20, width))[np.arange(60) % 20]
    cells = np.where(rng.random(cells.shape) < 0.15, rng.random(cells.shape), cells)
    table = to_table(pl.DataFrame(cells))
    pairs = find_blocked_pairs(
        [RankedColumn.from_table(table, name) for name in table.columns], np.arange(60)
    )
    difference_counts = {
        (a, b): (cells[a] != cells[b]).sum() for a, b in combinations(range(60), 2)
    }
    pairs = set(map(tuple, pairs.T.tolist()))
    assert {pair for pair, count in difference_counts.items() if count <= 3} <= pairs
    assert all(difference_counts[pair] < width for pair in pairs)


def test_oversampled_rows_are_kept():
    result = run_plan(make_records((0, {})), "balance.random_over", "duplicates.near", target="y")
    assert result.changes.filter(step="duplicates.near")["row"].to_list() == [ROW_COUNT]
