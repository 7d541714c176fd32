"""A one-to-many join keeps the entity rows, and aggregates the detail rows that precede each."""

import zipfile
from datetime import date, datetime, timedelta
from statistics import fmean

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import run_plan

import pulcro
from pulcro.merging import merge_tables
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frames import from_frame
from pulcro.tables.raw_table import MergeOptions
from pulcro.tables.reading import partitions

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")


def to_date(day):
    return None if day is None else date(2024, 1, 1) + timedelta(day)


def join_frames(*frames, key=("id",), **options):
    """Return the joined frame, whose aggregates have the prefix "details", and the notices."""
    with collect_notices() as notices:
        joined = merge_tables(list(map(from_frame, frames)), MergeOptions(key=key, **options))
    return pl.DataFrame(joined.cells), "\n".join(notices)


KEYS, DAYS = st.sampled_from("abcd"), st.none() | st.integers(0, 5)


@given(
    st.lists(st.tuples(KEYS, DAYS), max_size=6),
    st.lists(st.tuples(KEYS, DAYS, st.none() | st.integers(-9, 9)), max_size=12),
)
def test_many_to_many_rollup_matches_a_loop(entities, details):
    entities, details = [("a", 2), *entities], [("a", 1, 4), ("a", 3, 5), *details]
    left = pl.DataFrame([(k, to_date(day)) for k, day in entities], ["id", "day"], orient="row")
    right = pl.DataFrame(
        [(k, to_date(day), x) for k, day, x in details], ["id", "day", "x"], orient="row"
    )
    joined, _ = join_frames(left, right, time="day")
    names = ["count", "days_since_latest", "x_sum", "x_mean", "x_min", "x_max", "x_latest"]
    actual_rows = joined.select(f"details_{name}" for name in names).rows()
    for (key, day), actual in zip(entities, actual_rows, strict=True):
        rows = [r for r in details if r[0] == key and None not in (r[1], day) and r[1] <= day]
        rows.sort(key=lambda row: row[1])
        xs = [row[2] for row in rows if row[2] is not None]
        if day is None:
            expected = [None] * 7
        elif not rows:
            expected = [0, None, 0, None, None, None, None]
        else:
            statistics = [sum(xs), fmean(xs), min(xs), max(xs), xs[-1]] if xs else [None] * 5
            expected = [len(rows), day - rows[-1][1], *statistics]
        assert list(actual) == pytest.approx(expected)


@pytest.fixture
def frames():
    rng = np.random.default_rng(0)
    customers = pl.DataFrame(
        {
            "id": [f"C{index}" for index in range(60)],
            "as_of": [to_date(100 + index % 20) for index in range(60)],
            "age": rng.integers(18, 80, 60),
            "churn": ["yes", "no"] * 30,
        }
    )
    orders = pl.DataFrame(
        {
            "id": [f"C{index}" for index in rng.integers(50, size=300)],
            "day": [to_date(int(day)) for day in rng.integers(150, size=300)],
            "amount": rng.gamma(2, 30, 300).round(2),
            "channel": [*rng.choice(["web", "shop"], 299), "Ann Lee's stall"],
        }
    )
    return {"orders": orders, "customers": customers}


def test_table_with_the_target_keeps_its_rows_and_cleaned_has_no_aggregates(frames):
    result = run_plan(frames, "repair.markers", target="churn", join="id")
    assert result.cleaned.equals(frames["customers"])
    assert result.train["orders_count"][50:].to_list() == [0] * 10
    assert {"orders_amount_sum", "orders_channel_web_count"} < set(result.train.columns)


def test_later_rows_and_labels_do_not_reach_the_features(frames):
    def get_features(orders):
        tables = {"customers": frames["customers"], "orders": orders}
        return run_plan(tables, target="churn", join="id").train

    orders = frames["orders"].join(frames["customers"].select("id", "as_of", "churn"), on="id")
    is_later = pl.col("day") > pl.col("as_of")
    leaking = orders.with_columns(
        amount=pl.when(is_later).then(1000 * (pl.col("churn") == "yes")).otherwise("amount")
    )
    expected = get_features(orders.filter(~is_later).drop("as_of", "churn"))
    assert_frame_equal(get_features(leaking), expected)


def test_replay_is_identical_in_any_batch_file_order_and_partitioning(
    frames, tmp_path, monkeypatch
):
    result = run_plan(frames, "impute.median", target="churn", join="id")
    result.save(tmp_path / "out")
    recipe = pulcro.load(tmp_path / "out/recipe.pulcro")
    with zipfile.ZipFile(tmp_path / "out/recipe.pulcro") as archive:
        assert b"ann lee" not in archive.read("recipe.json").lower()
    customers, orders = frames["customers"].drop("churn"), frames["orders"]
    expected = result.train.drop("churn")
    assert_frame_equal(recipe.apply([customers[3], orders]), expected[3], check_dtypes=False)
    assert recipe.apply([customers, orders.head(0)])["orders_count"].to_list() == [0] * 60
    assert recipe.apply([customers, orders.head(1)])["orders_count"].sum() <= 1

    monkeypatch.setattr(partitions, "PARTITION_BYTES", 300)
    chunks = customers[:25], orders[:100], customers[25:], orders[100:]
    paths = [tmp_path / f"{index}.csv" for index in range(4)]
    for chunk, path in zip(chunks, paths, strict=True):
        chunk.write_csv(path)
    with collect_notices() as notices:
        recipe.apply_to_file(paths, tmp_path / "rows.parquet")
    assert not [text for text in notices if "Joining" in text]
    assert_frame_equal(pl.read_parquet(tmp_path / "rows.parquet"), expected, check_dtypes=False)

    for tables, message in [
        ([orders, orders], "is absent"),
        ([customers.drop("as_of"), orders], 'no column "as_of"'),
        ([customers, orders.select("id", z=1)], "unlike any table"),
    ]:
        with pytest.raises(pulcro.PulcroError, match=message):
            recipe.apply(tables)


def test_lookup_is_not_rolled_up_in_either_order():
    visits = pl.DataFrame({"id": [1, 1, 2], "y": [0, 1, 0]})
    people = pl.DataFrame({"id": [1, 2, 2, 3], "age": [30, 40, 40, 50]})
    for frames in ((visits, people), (people, visits)):
        assert join_frames(*frames, target="y")[0].rows() == [(1, 0, 30), (1, 1, 30), (2, 0, 40)]


def test_recipe_with_a_lookup_refuses_a_repeated_key():
    people, towns = pl.DataFrame({"id": [1, 2], "a": 1}), pl.DataFrame({"id": [1, 2], "b": [3, 4]})
    with pytest.raises(pulcro.PulcroError, match="would turn 2 rows into 3"):
        run_plan([people, towns], join="id").recipe.apply([people, towns.with_columns(id=1)])


def test_tables_that_differ_only_in_the_target_are_matched_by_order():
    labels = pl.DataFrame({"id": range(6), "n": 1, "y": [0, 1] * 3})
    events = pl.DataFrame({"id": [0, 0, 1], "n": [2, 3, 4]})
    recipe = run_plan([events, labels], target="y", join="id").recipe
    assert recipe.apply([events, labels.drop("y")])["table_1_n_sum"][:3].to_list() == [5, 4, 0]


def test_details_of_details_and_their_lookups_are_rolled_up():
    customers = pl.DataFrame({"id": [1, 2], "as_of": to_date(5)})
    orders = pl.DataFrame({"id": 1, "order": [7, 8, 9], "day": list(map(to_date, (1, 2, 9)))})
    items = pl.DataFrame({"order": [7, 7, 8, 9], "sku": ["a", "b", "a", "b"]})
    products = pl.DataFrame({"sku": ["a", "b"], "kg": [1.5, 10.0]})
    joined, _ = join_frames(customers, products, items, orders, key=("id", "order", "sku"))
    assert joined["details_details_kg_sum_sum"].to_list() == [13, 0]


def test_dirty_values_and_keys_are_parsed_before_aggregation():
    people = pl.DataFrame({"id": ["007", "A8", None]})
    weights = ["1.5 kg", "500 g", "N/A", "heavy", "-999", "2 kg", "2 kg", *["3 kg", "4 kg"] * 5]
    ids = ["7", "007", "007", "7", "7", "a8", "A8 ", *["9"] * 10]
    joined, notices = join_frames(people, pl.DataFrame({"id": ids, "weight": weights}))
    assert joined.select("details_count", "details_weight_sum").rows() == [
        (5, 2),
        (2, 4),
        (None, None),
    ]
    assert '1 value of "weight" could not be parsed, such as "heavy"' in notices
    assert "10 rows of it matched nothing" in notices


def test_keys_that_differ_in_case_stay_apart():
    details = pl.DataFrame({"id": "aB", "x": [1, 2]})
    joined, _ = join_frames(pl.DataFrame({"id": ["aB", "Ab"]}), details)
    assert joined["details_count"].to_list() == [2, 0]


@pytest.mark.parametrize(
    ("dates", "time", "expected_count"),
    [
        ({"birth_date": -9000}, None, 3),
        ({"signup": 0, "snapshot": 4}, None, 2),
        ({"visit": 9, "booked": 2}, None, 1),
        ({"visit": 9, "booked": 2}, "visit", 3),
        ({"snapshot": 2}, "none", 3),
    ],
)
def test_selects_the_entity_time(dates, time, expected_count):
    people = pl.DataFrame({"id": [1], **{name: to_date(day) for name, day in dates.items()}})
    events = pl.DataFrame({"id": 1, "at": list(map(to_date, (1, 3, 5))), "moved_in": to_date(-5)})
    assert join_frames(people, events, time=time)[0]["details_count"].item() == expected_count


def test_day_without_a_time_may_be_later_than_a_time_on_that_day():
    people = pl.DataFrame({"id": [1], "at": datetime(2024, 1, 3, 9)})
    events = pl.DataFrame({"id": 1, "day": list(map(to_date, (1, 2)))})
    assert join_frames(people, events)[0]["details_count"].item() == 1


def test_ambiguous_dates_raise_instead_of_skipping_the_cutoff():
    people = pl.DataFrame({"id": [1, 2], "as_of": ["01/02/2024", "03/02/2024"]})
    events = pl.DataFrame({"id": 1, "day": [to_date(20), to_date(50)]})
    with pytest.raises(pulcro.PulcroError, match="--day-first"):
        join_frames(people, events)
    assert join_frames(people, events, day_first=True)[0]["details_count"].to_list() == [1, 0]


def test_columns_that_add_nothing_are_not_aggregated():
    entities = pl.DataFrame({"id": ["a", "b", "c"], "age": [31, 47, 52]})
    details = pl.DataFrame(
        {
            "rownames": [1, 2, 5, 6, 8, 9],
            "id": list("aabbcc"),
            "age": [31, 31, 47, 47, 52, 52],
            "study": "S1",
            "empty": pl.Series([None] * 6, dtype=pl.String),
            "test": ["pulse", "weight"] * 3,
            "test_code": ["P", "W"] * 3,
            "onset": ["2003", "2010-04", "2010-04", "2003", "2011-05-06", "2012-01"],
            "result": [61, 80, 72, 95, 58, 66],
        }
    )
    joined, _ = join_frames(entities, details, time="none")
    assert {name.split("_")[1] for name in joined.columns[2:]} == {"count", "test", "result"}
    assert not any("test_code" in name for name in joined.columns)


def test_year_id_excludes_later_and_undated_rows():
    seasons = pl.DataFrame({"id": ["a", "a"], "yearID": [1990, 1995]})
    awards = pl.DataFrame({"id": "a", "yearID": [1989, 1994, 1999, None], "votes": 3})
    joined, notices = join_frames(seasons, awards)
    assert joined["details_count"].to_list() == [1, 2]
    assert "left out 2 rows (1 with no time)" in notices
