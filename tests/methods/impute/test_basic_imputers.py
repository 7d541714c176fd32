import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan
from scipy.stats import chisquare, trim_mean
from sklearn.impute import KNNImputer, SimpleImputer

from pulcro import PulcroError, PulcroWarning, steps

NUMBERS = ["width", "height", "depth"]


def test_median_matches_scikit_learn_and_leaves_categories():
    frame = make_mixed_frame(missing_fraction=0.2)
    cleaned = run_plan(frame, "impute.median").cleaned
    expected = SimpleImputer(strategy="median").fit_transform(frame[NUMBERS].to_numpy())
    np.testing.assert_allclose(cleaned[NUMBERS], expected)
    assert cleaned["soil"].equals(frame["soil"])


def test_integer_columns_get_rounded_values_by_default():
    frame = pl.DataFrame({"a": [2, 7, None]})
    assert run_plan(frame, "impute.median").cleaned["a"].to_list() == [2, 7, 4]
    assert run_plan(frame, {"method": "impute.median", "whole": False}).cleaned["a"][2] == 4.5


def test_mode_breaks_ties_in_sorted_order_and_imputes_numbers_only_if_named():
    frame = pl.DataFrame({"a": ["v", "u", "v", "u", None], "b": [9, 3, 9, 3, None]})
    assert run_plan(frame, "impute.mode").cleaned.row(4) == ("u", None)
    assert run_plan(frame, {"method": "impute.mode", "columns": ["b"]}).cleaned.row(4) == (None, 3)


def test_knn_matches_scikit_learn():
    values = np.random.default_rng(0).normal(size=(150, 5)) * [1, 10, 3, 5, 2]
    values[np.random.default_rng(1).random(values.shape) < 0.15] = np.nan
    actual = run_plan(values, {"method": "impute.knn", "scale": False}).cleaned
    np.testing.assert_allclose(actual, KNNImputer().fit_transform(values))


def test_knn_imputes_categories_and_warns_about_stored_rows():
    size = [1.0, 1.1, 1.2, 1.3, 9.0, 9.1, 9.2, 1.15, 9.15]
    frame = pl.DataFrame({"size": size, "kind": ["s"] * 4 + ["l"] * 3 + [None] * 2})
    result = run_plan(frame, {"method": "impute.knn", "k": 3})
    assert result.cleaned["kind"].tail(2).to_list() == ["s", "l"]
    assert any("holds training rows" in notice for notice in result.notices)


def test_locf_follows_time_within_groups_as_pandas_does():
    rng = np.random.default_rng(0)
    frame = make_mixed_frame(missing_fraction=0.3).with_columns(
        day=rng.permutation(240), site=rng.choice(list("abc"), 240)
    )
    actual = run_plan(frame, "impute.locf", time="day", group="site").cleaned
    expected = frame.to_pandas().sort_values("day").groupby("site")["width"].ffill().sort_index()
    np.testing.assert_allclose(actual["width"], expected.fillna(frame["width"].median()))


def test_locf_imputes_unlabeled_row_from_previous_row():
    frame = pl.DataFrame({"a": [1.5, 2.5, None, 7.5, None], "y": ["u", "v", None, "u", "v"]})
    assert run_plan(frame, "impute.locf", target="y").cleaned["a"].to_list() == [
        1.5,
        2.5,
        2.5,
        7.5,
        7.5,
    ]


def test_class_mean_uses_the_label_in_training_only():
    frame = make_mixed_frame(missing_fraction=0.2)
    result = run_plan(frame, "impute.class_mean", target="y")
    table = frame.to_pandas()
    expected = table["width"].fillna(table.groupby("y")["width"].transform("mean"))
    np.testing.assert_allclose(result.train["width"], expected)
    replayed = result.recipe.apply(frame)["width"].filter(frame["width"].is_null())
    assert replayed.unique().to_list() == [pytest.approx(frame["width"].mean())]


def test_mean_and_constant_match_scikit_learn():
    frame = make_mixed_frame(missing_fraction=0.2)
    expected = SimpleImputer().fit_transform(frame[NUMBERS].to_numpy())
    np.testing.assert_allclose(run_plan(frame, "impute.mean").cleaned[NUMBERS], expected)
    actual = run_plan(frame, {"method": "impute.constant", "number": -1.5, "level": "none"}).cleaned
    numbers = frame[[*NUMBERS, "shoots"]]
    expected = SimpleImputer(strategy="constant", fill_value=-1.5).fit_transform(numbers.to_numpy())
    np.testing.assert_array_equal(actual[numbers.columns], expected)
    assert actual["soil"].equals(frame["soil"].fill_null("none"))


@pytest.mark.parametrize("trim", [0, 0.1, 0.49])
def test_trimmed_mean_matches_scipy(trim):
    width = make_mixed_frame(missing_fraction=0.2)["width"]
    actual = run_plan(width.to_frame(), {"method": "impute.trimmed_mean", "trim": trim}).cleaned
    np.testing.assert_allclose(
        actual["width"], width.fill_null(trim_mean(width.drop_nulls(), trim))
    )


def test_a_mean_never_overflows():
    frame = pl.DataFrame({"a": [1.5e308, 1.7e308, None]})
    assert run_plan(frame, "impute.mean").cleaned["a"][2] == pytest.approx(1.6e308)


def make_donor_frame(row_count=600):
    """Return a frame in which each value of columns a, b and c identifies its row."""
    number, rng = pl.int_range(row_count, eager=True), np.random.default_rng(0)
    cells = {"a": number + 2**60, "b": number + 0.5, "c": "r" + number.cast(pl.String)}
    incomplete_columns = {
        name: values.set(pl.Series(rng.random(row_count) < 0.4), None)
        for name, values in cells.items()
    }
    return pl.DataFrame(
        {
            **incomplete_columns,
            "site": [f"s{n * n % 7}" for n in number],
            "x": rng.random(row_count),
        }
    )


def identify_donors(frame, cleaned):
    actual = np.array([cleaned["a"] - 2**60, cleaned["b"] - 0.5, cleaned["c"].str.slice(1)], object)
    is_missing = frame["a", "b", "c"].select(pl.all().is_null()).to_numpy()
    return [
        {int(donor) for donor in row[row_mask]}
        for row, row_mask in zip(actual.T, is_missing, strict=True)
    ]


@pytest.mark.parametrize("max_donors", [90, 5000])
def test_hot_deck_uses_one_donor_from_the_same_group(max_donors):
    frame = make_donor_frame()
    step = steps.ImputeHotDeck(within="site", most_donors=max_donors)
    with pytest.warns(PulcroWarning, match="holds training rows"):
        actual = identify_donors(frame, step.fit_transform(frame))
    assert {len(values) for values in actual} == {0, 1}
    sites = frame["site"]
    assert all(sites[donor] == sites[row] for row, values in enumerate(actual) for donor in values)


@pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
def test_hot_deck_draws_are_uniform_and_seeded():
    train = pl.DataFrame({"a": [None if n % 3 else n + 0.5 for n in range(200)], "x": 0.5})
    new_rows = pl.DataFrame({"a": None, "x": np.arange(6000) / 8})
    first, second = (
        steps.ImputeHotDeck(seed=n).fit(train).transform(new_rows)["a"] for n in (0, 1)
    )
    assert set(first) == set(train["a"].drop_nulls())
    assert chisquare(first.value_counts()["count"]).pvalue > 0.001
    assert (first == second).mean() < 0.05


@pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
def test_hot_deck_falls_back_to_several_donors():
    train = pl.DataFrame({"a": [1.5, None] + [None] * 98, "b": [None] + [2.5] * 99})
    train = train.with_columns(site=pl.Series(["u"] + ["v"] * 99))
    new_rows = pl.DataFrame({"a": None, "b": None, "site": ["u", "v", "unseen"]})
    for step in steps.ImputeHotDeck(within="site"), steps.ImputeHotDeck(most_donors=3):
        assert step.fit(train).transform(new_rows)["a", "b"].rows() == [(1.5, 2.5)] * 3


@pytest.mark.parametrize(("within", "message"), [("y", "target"), ("soyl", 'mean "soil"')])
def test_hot_deck_rejects_target_or_unknown_group_column(within, message):
    with pytest.raises(PulcroError, match=message):
        run_plan(
            make_mixed_frame(missing_fraction=0.1),
            {"method": "impute.hot_deck", "within": within},
            target="y",
        )


def test_locf_transforms_rows_without_the_group_column():
    frame = make_mixed_frame(missing_fraction=0.1)
    step = {"method": "impute.locf", "columns": ["side", "width"]}
    recipe = run_plan(frame, step, target="y", group="side").recipe
    assert not recipe.apply(frame.drop("side"))["width"].has_nulls()
