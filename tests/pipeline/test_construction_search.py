"""The default search constructs the features that help, and only those."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import pulcro

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
OTHER_FAMILIES = ["outliers", "labels", "features"]  # excluded to save time


@cache
def make_visits(row_count=400):
    """Return visits whose cost depends on the wait, and on one word of the note."""
    rng = np.random.default_rng(0)
    booked = np.datetime64("2020-01-01") + rng.integers(1500, size=row_count)
    wait, is_urgent = rng.integers(20, size=row_count), rng.random(row_count) < 0.4
    words = ["".join(rng.choice(list("abcdefghiklmnoprstu"), 5)) for _ in range(150)]
    notes = [" ".join([*rng.choice(words, 3), "urgent" if u else "normal"]) for u in is_urgent]
    cost = (wait + 12 * is_urgent + rng.normal(size=row_count)).round(2)
    age = rng.integers(20, 80, row_count)
    return pl.DataFrame(
        {"age": age, "booked": booked, "seen": booked + wait, "note": notes, "cost": cost}
    )


def clean_visits(frame, exclude=(), **options):
    exclude = [*OTHER_FAMILIES, *exclude]
    return pulcro.clean(frame, "cost", time="none", exclude=exclude, jobs=1, **options)


def test_search_finds_the_wait_and_the_word_and_its_plan_repeats(tmp_path):
    result = clean_visits(make_visits())
    train = result.tables()["train"]
    assert {"seen_minus_booked_days", "note_target", "booked_elapsed_days"} <= set(train.columns)
    assert "booked" not in train.columns
    assert result.cleaned.equals(make_visits())
    assert result.score["after"] < result.score["before"] / 3
    result.save(tmp_path)
    assert clean_visits(make_visits(), plan=tmp_path / "plan.toml").tables()["train"].equals(train)


def test_shuffled_labels_keep_no_encoding():
    frame = make_visits()
    frame = frame.with_columns(frame["cost"].gather(np.random.default_rng(1).permutation(400)))
    result = clean_visits(frame)
    expected = {"age", "note", "cost", "booked_elapsed_days", "seen_elapsed_days"}
    assert set(result.tables()["train"].columns) == expected
    assert result.score["verdict"] != "helped"


def test_excluded_and_kept_columns_give_no_features():
    frame = make_visits()
    result = clean_visits(frame, ["transform:note", "transform:booked"], keep=["seen"])
    assert result.tables()["train"].columns == frame.columns


def test_table_with_only_text_gets_features():
    result = clean_visits(make_visits().select("note", "cost"))
    assert result.score["after"] < 0.85 * result.score["before"]


def test_quantity_that_equals_the_target_is_rejected_as_a_leak():
    cost = pl.col("cost").abs()
    frame = make_visits().select("age", cost, note=pl.format("{} for {} eur", "note", cost))
    result = clean_visits(frame, ["transform.target", "transform.ngrams"])
    assert "note_eur" not in result.tables()["train"].columns
    assert any("leaks the target" in notice for notice in result.summary["notices"])


def test_integer_codes_get_a_target_encoding_and_a_count_does_not():
    rng = np.random.default_rng(0)
    frequencies = rng.pareto(2, 300) + 0.05
    depot = rng.choice(300, 1200, p=frequencies / frequencies.sum())
    visits = rng.poisson(30, 1200)
    cost = (rng.normal(size=300)[depot] + visits / 20 + rng.normal(0, 0.3, 1200)).round(2)
    frame = pl.DataFrame({"depot": depot + 100, "visits": visits, "cost": cost})
    result = clean_visits(frame, group="none")
    assert set(result.train.columns) == {*frame.columns, "depot_target", "depot_target_residual"}
    assert result.score["after"] < 0.9 * result.score["before"]
    # A fraction in a batch must not change how its integers are looked up.
    batch = pl.DataFrame({"depot": [str(frequencies.argmax() + 100), "100.5"], "visits": "30"})
    alone, together = (result.recipe.apply(rows)["depot_target"] for rows in (batch[0], batch))
    assert together.to_list() == [alone[0], 0] and alone[0] != 0
