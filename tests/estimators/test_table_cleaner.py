import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from samples import make_mixed_frame
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from pulcro import PulcroError, PulcroWarning, TableCleaner

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

ROW_COUNT = 900


def make_awkward_data():
    """Return features that both boosting libraries reject as they are, and a target."""
    rng = np.random.default_rng(0)
    soil, days = rng.choice(["clay", "loam", "sand"], ROW_COUNT), rng.integers(0, 99, ROW_COUNT)
    X = pl.DataFrame(
        {
            "soil: [type]": soil,
            "sown on": pl.Series(days + 18_000).cast(pl.Date).cast(pl.String),
            "sown_on": [None, *(rng.random(ROW_COUNT - 1) > 0.5).tolist()],
            "town": [f"town {index % 280:x}z" for index in range(ROW_COUNT)],
            "note": [f"a long remark, number {index}" for index in range(ROW_COUNT)],
        },
    )
    return X, 3 * (soil == "loam") + days / 30 + rng.normal(0, 0.1, ROW_COUNT)


@estimator_checks.parametrize_with_checks(
    [TableCleaner(model="linear", encode="native", resources="low")]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_sklearn_output_checks(check):
    check("TableCleaner", TableCleaner(plan=["impute.median"]))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    "model",
    [LGBMRegressor(n_estimators=30, verbose=-1), HistGradientBoostingRegressor(max_iter=30)],
)
def test_boosting_takes_the_frames(library, model):
    X, y = make_awkward_data()
    X = X.to_pandas() if library == "pandas" else X
    pipeline = make_pipeline(TableCleaner(plan=[]), clone(model)).fit(X[:850], y[:850])
    assert pickle.loads(pickle.dumps(pipeline)).score(X[850:], y[850:]) > 0.95


def test_new_rows_have_the_training_dtypes():
    X = make_awkward_data()[0].to_pandas()
    cleaner = TableCleaner(plan=[])
    train = cleaner.fit_transform(X)
    row = cleaner.transform(X[5:6].assign(**{"soil: [type]": "peat", "town": "Elsewhere"}))
    assert list(row) == list(cleaner.get_feature_names_out())
    assert list(row) == ["soil_ _type_", "sown on", "sown_on_", "town"]
    assert any('omitted: "note"' in notice for notice in cleaner.notices_)
    assert (row.index.tolist(), len(train["town"].cat.categories)) == ([5], 255)
    for name in ("soil_ _type_", "town"):
        assert row[name].cat.categories.equals(train[name].cat.categories)
    assert pd.isna(row.at[5, "soil_ _type_"]) and row.at[5, "town"] == "other"
    assert row.at[5, "sown on"] == (date.fromisoformat(X.at[5, "sown on"]) - date(1970, 1, 1)).days


def test_set_output_keeps_categories_between_libraries():
    X = make_mixed_frame(30).select("soil", "depth")
    cleaner = TableCleaner(plan=[])
    as_pandas = cleaner.set_output(transform="pandas").fit_transform(X)
    as_polars = cleaner.set_output(transform="polars").fit_transform(X.to_pandas())
    assert as_pandas["soil"].dtype == pd.CategoricalDtype(["clay", "loam", "sand"])
    decoded = [cleaner.categories_["soil"][code] for code in as_polars["soil"]]
    assert as_pandas["soil"].tolist() == decoded == X["soil"].to_list()


def test_duplicate_and_unlabeled_rows_stay_in_order():
    frame = make_mixed_frame(60, regression=True)
    frame = pl.concat([frame, frame.head(20)])
    y = frame["y"].scatter([0, 7], None)
    features = TableCleaner(mode="rules", keep="depth").fit_transform(frame.drop("y"), y)
    assert features["depth"].equals(frame["depth"])


def test_fit_transform_returns_cross_fitted_target_encodings():
    X, y = make_awkward_data()[0].select("town"), np.random.default_rng(0).normal(size=ROW_COUNT)
    cleaner = TableCleaner(plan=["transform.target"], types={"town": "category"})
    cross_fitted, refitted = cleaner.fit_transform(X, y), cleaner.transform(X)
    assert abs(np.corrcoef(cross_fitted.to_series(), y)[0, 1]) < 0.15
    assert np.corrcoef(refitted.to_series(), y)[0, 1] > 0.4


def test_grid_search_selects_the_encoding():
    X, y = make_awkward_data()
    pipeline = make_pipeline(TableCleaner(plan=["impute.mode"]), Ridge())
    grid = {"tablecleaner__encode": ["ordinal", "one_hot"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X.drop("town"), y)
    assert search.best_params_ == {"tablecleaner__encode": "one_hot"}
    assert search.best_score_ > 0.99


def test_y_with_several_columns_is_ignored():
    X = make_mixed_frame(30).drop("y")
    with pytest.warns(PulcroWarning, match="selected without y"):
        assert len(TableCleaner(plan=[]).fit_transform(X, np.ones((30, 2)))) == 30


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"plan": ["outliers.lof"]}, "cannot drop"), ({"encode": "onehot"}, '"one_hot"')],
)
def test_invalid_parameter_raises(parameters, message):
    with pytest.raises(PulcroError, match=message):
        TableCleaner(**parameters).fit(make_mixed_frame(30))
