from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan
from sklearn import preprocessing

from pulcro import PulcroError, PulcroWarning, steps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NUMBERS = ["width", "height", "depth", "shoots"]


@pytest.mark.parametrize(
    ("step_class", "reference"),
    [
        (steps.TransformMinmax, preprocessing.MinMaxScaler),
        (steps.TransformZscore, preprocessing.StandardScaler),
    ],
)
def test_scaling_matches_scikit_learn_on_new_rows(step_class, reference):
    train, new_rows = (
        make_mixed_frame(missing_fraction=0.1),
        make_mixed_frame(seed=1, missing_fraction=0.1),
    )
    actual = step_class().fit(train).transform(new_rows)
    expected = reference().fit(train[NUMBERS].to_numpy()).transform(new_rows[NUMBERS].to_numpy())
    np.testing.assert_allclose(actual[NUMBERS].to_numpy(), expected, atol=1e-12)
    assert actual.null_count().equals(new_rows.null_count())
    assert actual["soil"].equals(new_rows["soil"])


@pytest.mark.parametrize("magnitude", [1.5e308, 1e-200, 1.5])
def test_scaling_handles_any_magnitude_and_maps_constants_to_zero(magnitude):
    X = pl.DataFrame({"a": [-magnitude, magnitude] * 3, "b": [0.1] * 6})
    assert steps.TransformMinmax().fit_transform(X).rows()[:2] == [(0, 0), (1, 0)]
    scaler = steps.TransformZscore().fit(X)
    np.testing.assert_allclose(scaler.transform(X.head(2).with_columns(b=7.0)), [(-1, 0), (1, 0)])


def test_scaling_logs_one_record_per_column_and_skips_cleaned():
    frame = make_mixed_frame(missing_fraction=0.1)
    result = run_plan(frame, "transform.zscore", "impute.mean")
    assert result.changes.filter(step="transform.zscore")["column"].to_list() == NUMBERS
    assert result.cleaned.equals(frame)


@pytest.mark.parametrize("powers", [True, False])
def test_polynomial_matches_scikit_learn(powers):
    X = make_mixed_frame()[NUMBERS].to_pandas()
    reference = preprocessing.PolynomialFeatures(3, interaction_only=not powers, include_bias=False)
    actual = steps.TransformPolynomial(degree=3, powers=powers).fit_transform(X)
    np.testing.assert_allclose(actual, reference.fit_transform(X))
    assert list(actual) == [name.replace(" ", "*") for name in reference.get_feature_names_out()]


def test_polynomial_propagates_missing_values_and_never_overflows():
    step = steps.TransformPolynomial().fit(pl.DataFrame({"a": [1.5, 2.5], "b": [3, 4]}))
    actual = step.transform(pl.DataFrame({"a": [None, 1e200], "b": [2**40, 2]}))
    assert actual["a^2", "a*b", "b^2"].rows() == [(None, None, 2.0**80), (None, 2e200, 4)]
    with pytest.raises(PulcroError, match=r"too large.*transform\.zscore"):
        step.fit(pl.DataFrame({"a": [1e200, 2.5]}))


def test_column_limit_raises_error():
    with pytest.raises(PulcroError, match=r'1,275 columns, and "most_columns" is 1,000'):
        steps.TransformPolynomial().fit(np.random.default_rng(0).random((5, 50)))
    with pytest.raises(PulcroError, match='7 columns, and "most_columns" is 6'):
        steps.TransformOneHot(most_columns=6).fit(make_mixed_frame())


def test_new_names_never_collide():
    X = pl.DataFrame({"a": [2, 3], "b*c": [5, 7], "a*b": [11, 13], "c": [17, 19]})
    actual = steps.TransformPolynomial().fit_transform(X)
    assert (actual.width, actual["a*b*c"][0], actual["a*b*c_"][0]) == (14, 10, 187)
    X = pl.DataFrame({"a": ["b_c", "y", None], "a_b": ["c", "c", "d"], "a_y": ["u", "v", "u"]})
    assert run_plan(X, "transform.one_hot", target="a_y").train.columns == [
        *("a_y", "a_b_c", "a_y_", "a_missing", "a_b_c_", "a_b_d")
    ]


def test_one_hot_matches_scikit_learn_on_missing_and_unseen_categories():
    train = make_mixed_frame(missing_fraction=0.1)["soil", "side"].to_pandas()
    new_rows = train.replace("clay", "peat")
    reference = preprocessing.OneHotEncoder(sparse_output=False, handle_unknown="ignore").fit(train)
    with pytest.warns(PulcroWarning, match="peat"):
        actual = steps.TransformOneHot().fit(train).transform(new_rows)
    np.testing.assert_array_equal(actual, reference.transform(new_rows))


def test_one_hot_keeps_top_categories_and_warns():
    with pytest.warns(PulcroWarning, match="4 categories"):
        step = steps.TransformOneHot(most_levels=2).fit(pl.DataFrame({"a": list("wxxyyzzz")}))
    actual = step.transform(pl.DataFrame({"a": ["z", "y", None]}))
    assert actual.to_dict(as_series=False) == {"a_x": [0, 0, 0], "a_z": [1, 0, 0]}


def test_ordinal_matches_scikit_learn_on_missing_and_unseen_categories():
    train = make_mixed_frame(missing_fraction=0.1)["soil", "side"].to_pandas()
    new_rows = train.replace("clay", "peat")
    reference = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    with pytest.warns(PulcroWarning, match="peat"):
        actual = steps.TransformOrdinal().fit(train).transform(new_rows)
    np.testing.assert_array_equal(actual.astype(float), reference.fit(train).transform(new_rows))


def test_ordinal_uses_natural_sort_and_rejects_incomplete_order():
    X = pl.DataFrame({"a": ["top-10", "top-9", "top-100"]})
    assert steps.TransformOrdinal().fit_transform(X)["a"].to_list() == [1, 0, 2]
    with pytest.raises(PulcroError, match='lacks 1 value of "a": "top-100"'):
        steps.TransformOrdinal(order=["top-9", "top-10"]).fit(X)


def test_date_parts_match_pandas_in_the_columns_time_zone():
    timestamps = pd.Series(
        pd.date_range("1969-12-20", periods=300, freq="1777min", tz="Asia/Tokyo")
    )
    parts = ["year", "quarter", "month", "day", "hour", "minute"]
    expected = {part: getattr(timestamps.dt, part) for part in parts} | {
        "week": timestamps.dt.isocalendar().week,
        "ordinal_day": timestamps.dt.day_of_year,
        "weekday": timestamps.dt.day_of_week + 1,
    }
    actual = steps.TransformDateParts(parts=list(expected)).fit_transform(timestamps.to_frame("at"))
    np.testing.assert_array_equal(actual, pd.DataFrame(expected).astype(int))


def test_time_column_is_expanded_and_kept():
    frame = make_mixed_frame(40).with_columns(
        at=pl.Series([datetime(2024, 3, 4) + timedelta(hours=n) for n in range(40)]),
        sown=pl.Series([date(2020 + n % 2, 3, 4) if n else None for n in range(40)]),
    )
    result = run_plan(frame, "transform.date_parts", target="y", time="at")
    new_columns = ["sown_year", "sown_weekday", "at_day", "at_weekday", "at_hour"]
    assert result.train.columns == [*frame.columns[:-1], *new_columns]
    assert result.train[new_columns].row(0) == (None, None, 4, 1, 0)
    with pytest.warns(PulcroWarning, match='no column "at"'):
        assert result.recipe.apply(frame.drop("at"))["at_hour"].null_count() == 40


def test_aggregate_rejects_removing_a_kept_column():
    step = {"method": "transform.aggregate", "columns": ["width", "height", "depth"]}
    with pytest.raises(PulcroError, match='"depth", which you asked to keep'):
        run_plan(make_mixed_frame(), step, keep=["depth"])


def test_step_without_supported_columns_emits_notice():
    assert any(
        "no date column" in n for n in run_plan(make_mixed_frame(), "transform.date_parts").notices
    )


def test_imputing_scaled_column_emits_notice_about_cleaned():
    result = run_plan(make_mixed_frame(missing_fraction=0.1), "transform.zscore", "impute.median")
    assert result.cleaned["width"].has_nulls()
    assert any("the cleaned table lacks those changes" in n for n in result.notices)
    assert not run_plan(
        make_mixed_frame(missing_fraction=0.1), "impute.median", "transform.zscore"
    ).notices


def test_a_scaled_column_has_one_type_in_every_batch():
    scaler = steps.TransformZscore().fit(pl.DataFrame({"n": [1, 2, 3]}))
    assert scaler.transform(pl.DataFrame({"n": [2]}))["n"].dtype == pl.Float64
