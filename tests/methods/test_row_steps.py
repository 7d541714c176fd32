"""Tests of deletion, relabeling, resampling and deduplication."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import minmax_scale

import pulcro


def count_classes(result):
    return dict(result.train["y"].value_counts().rows())


def test_zero_threshold_is_listwise_deletion():
    frame = make_mixed_frame(missing_fraction=0.1)
    assert run_plan(frame, {"method": "delete.rows", "share": 0}).train.equals(frame.drop_nulls())


def test_sparse_columns_are_dropped_from_train_only():
    frame = pl.DataFrame({"half": [1.5, 2.5, None, None], "more": [1.5, None, None, None]})
    result = run_plan(frame, "delete.columns")
    assert (result.train.columns, result.cleaned.columns) == (["half"], ["half", "more"])


def test_no_step_empties_a_class_or_the_table():
    frame = pl.DataFrame({"a": [1.5, None, 2.5, None, None], "y": ["u", "u", "u", "rare", "rare"]})
    result = run_plan(frame, "delete.rows", target="y")
    assert count_classes(result) == {"u": 2, "rare": 2}
    assert any('"rare"' in notice for notice in result.notices)
    incomplete = pl.DataFrame({"a": [1.5, None], "b": [None, 2.5]})
    assert len(run_plan(incomplete, {"method": "delete.rows", "share": 0}).train) == 2


def test_contradictions_get_majority_label_or_are_dropped():
    frame = pl.DataFrame({"a": [1, 1, 1, None, None, 3, 4], "y": list("uuvuvvu")})
    result = run_plan(frame, "labels.contradictions", target="y")
    assert result.train.rows() == [(1, "u"), (1, "u"), (1, "u"), (3, "v"), (4, "u")]
    assert result.cleaned.equals(frame)


def test_knn_vote_matches_leave_one_out():
    frame = make_mixed_frame(120).select("width", "depth", "y")
    X, y = minmax_scale(frame.drop("y").to_numpy()), frame["y"].to_numpy()
    expected = cross_val_predict(KNeighborsClassifier(3), X, y, cv=LeaveOneOut())
    assert run_plan(frame, "labels.knn", target="y").train["y"].to_list() == list(expected)
    drop_result = run_plan(frame, {"method": "labels.knn", "action": "drop"}, target="y")
    assert drop_result.train.equals(frame.filter(expected == y))


def test_smote_interpolates_between_same_class_neighbors():
    frame = make_mixed_frame().select("width", "depth", "shoots", "soil", "y")
    result = run_plan(frame, "balance.smote", target="y")
    assert count_classes(result)["high"] == count_classes(result)["low"]
    assert result.train.head(len(frame)).equals(frame)

    minority_rows = np.flatnonzero(frame["y"] == "high")
    numbers = minmax_scale(frame[:, :3].to_numpy())
    points = np.hstack([numbers, frame["soil"].to_dummies().to_numpy() / np.sqrt(2)])[minority_rows]
    neighbor_indices = dict(
        zip(
            minority_rows,
            minority_rows[NearestNeighbors().fit(points).kneighbors()[1]],
            strict=True,
        )
    )
    for record in result.changes.iter_rows(named=True):
        first, second = map(int, re.findall(r"\d+", record["reason"]))
        assert first in neighbor_indices[second] or second in neighbor_indices[first]
        synthetic_row, first_parent, second_parent = (
            result.train.row(record["row"]),
            frame.row(first),
            frame.row(second),
        )
        assert synthetic_row[3:] == first_parent[3:]
        fraction = (synthetic_row[0] - first_parent[0]) / (second_parent[0] - first_parent[0])
        assert 0 <= fraction <= 0.5
        assert synthetic_row[1] == pytest.approx(
            first_parent[1] + fraction * (second_parent[1] - first_parent[1])
        )
        assert synthetic_row[2] == first_parent[2] + round(
            fraction * (second_parent[2] - first_parent[2])
        )


def test_smote_handles_tiny_classes_and_categorical_data():
    frame = pl.DataFrame({"a": list("pqr") * 5, "y": ["big"] * 12 + ["two"] * 2 + ["one"]})
    result = run_plan(frame, "balance.smote", target="y")
    assert count_classes(result) == {"big": 12, "two": 12, "one": 12}
    assert all(any(f'"{name}"' in text for text in result.notices) for name in ("one", "two"))


@pytest.mark.parametrize(
    ("key", "expected"), [("random_over", (90, 45)), ("random_under", (20, 10))]
)
def test_random_resampling_reaches_ratio_with_original_rows(key, expected):
    frame = make_mixed_frame(100).with_columns(y=pl.Series(["u"] * 90 + ["v"] * 10))
    result = run_plan(frame, {"method": f"balance.{key}", "ratio": 0.5}, target="y")
    assert (count_classes(result)["u"], count_classes(result)["v"]) == expected
    assert set(result.train.rows()) <= set(frame.rows())


def test_deduplication_keeps_oversampled_rows():
    frame = make_mixed_frame(100).with_columns(y=pl.Series(["u"] * 90 + ["v"] * 10))
    frame = pl.concat([frame, frame.head(3)])
    result = run_plan(frame, "balance.random_over", "duplicates.exact", target="y")
    assert count_classes(result) == {"u": 90, "v": 93}


row_strategy = st.tuples(st.sampled_from([0.0, -0.0, 0.5, None]), st.sampled_from(["u", "v", None]))


@given(st.lists(row_strategy, min_size=1, max_size=25))
def test_duplicates_match_pandas(rows):
    frame = pl.DataFrame(rows, {"a": pl.Float64, "b": pl.String}, orient="row")
    expected = np.flatnonzero(frame.to_pandas().duplicated())
    assert run_plan(frame, "duplicates.exact").changes["row"].to_list() == list(expected)


def test_rows_are_duplicates_only_if_their_identifiers_are_equal_too():
    indexed_duplicates = pl.concat([make_mixed_frame(), make_mixed_frame().head(5)]).with_row_index(
        "id"
    )
    frame = pl.concat([indexed_duplicates, indexed_duplicates.head(3)])
    assert len(run_plan(frame, "duplicates.exact", target="y").train) == 245


def test_coincidental_duplicates_are_kept_without_identifier():
    low_cardinality = make_mixed_frame().select("soil", "side", "shoots")
    assert low_cardinality.is_duplicated().sum() > 100
    assert len(pulcro.clean(low_cardinality).train) == len(low_cardinality)
