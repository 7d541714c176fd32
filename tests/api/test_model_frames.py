"""The training and test frames, and those of `apply`, as input to gradient boosting."""

import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from samples import make_mixed_frame
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import pulcro
from pulcro.distributed.results import encode_dask_frame

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

TARGET = "y: [cm]"
OPTIONS = {"mode": "rules", "group": "plot", "exclude": ["outliers", "labels", "features"]}


def make_frame():
    index = pl.int_range(240)
    return (
        make_mixed_frame(regression=True, missing_fraction=0.03)
        .with_columns(
            soil=pl.when(index == 3).then(pl.lit("Zanzibar peat")).otherwise("soil"),
            day=(index * 7 % 50 + 18_000).cast(pl.Date),
            plot=pl.format("plot {}", index // 4),
            note=pl.format("a long remark, number {}", index),
            is_fenced=index % 3 == 0,
        )
        .rename({"width": "width, cm", "y": TARGET})
    )


@pytest.fixture(scope="module")
def result():
    return pulcro.clean(make_frame().to_pandas(), TARGET, **OPTIONS)


@pytest.mark.parametrize("model", [LGBMRegressor(verbose=-1), HistGradientBoostingRegressor()])
def test_boosting_takes_train_test_and_applied_frames(result, model, tmp_path):
    model.fit(result.train.drop(columns=TARGET), result.train[TARGET])
    features = result.test.drop(columns=TARGET)
    assert model.score(features, result.test[TARGET]) > 0.5
    result.recipe.save(tmp_path / "recipe.pulcro")
    new_rows = make_frame().to_pandas().drop(columns=TARGET).loc[features.index]
    pd.testing.assert_frame_equal(pulcro.load(tmp_path / "recipe.pulcro").apply(new_rows), features)
    assert features.dtypes.equals(result.train.drop(columns=TARGET).dtypes)


def test_rare_category_is_pooled_and_not_stored(result, tmp_path):
    assert result.train["soil"].cat.categories.tolist() == ["clay", "loam", "sand", "other"]
    assert result.recipe.apply(make_frame().row(3, named=True))["soil"] == "other"
    result.recipe.save(tmp_path / "recipe.pulcro")
    assert b"Zanzibar" not in zipfile.ZipFile(tmp_path / "recipe.pulcro").read("recipe.json")


def test_every_container_gets_the_same_values(result):
    rows = make_frame().head(8)
    expected = result.recipe.apply(rows)
    assert expected.schema["is_fenced"] == pl.Boolean and expected["day"][1] == 18_007
    categories = result.recipe.categories
    decoded = expected.with_columns(
        pl.col(name).replace_strict(dict(enumerate(texts))) for name, texts in categories.items()
    )
    assert decoded["soil"].head(3).equals(rows["soil"].head(3))
    assert result.recipe.apply(rows.to_dicts()) == decoded.to_dicts()
    table = result.recipe.apply(pa.table(rows))
    assert table.to_pylist() == expected.to_dicts()
    assert json.loads(table.field("soil").metadata[b"categories"]) == categories["soil"]


@pytest.fixture(scope="module")
def polars_result():
    return pulcro.clean(make_frame(), TARGET, plan=[], encode=True)


def test_lightgbm_takes_polars_frames_after_concatenation(polars_result):
    train, test = polars_result.train, polars_result.test
    features = pl.concat([train, test]).lazy().drop(TARGET).collect()
    assert features["soil"].has_nulls() and features["soil"].dtype.is_integer()
    labels = features["soil"].replace_strict({0: 5, 1: 0, 2: 9}, default=2)
    model = LGBMRegressor(min_child_samples=2, min_data_per_group=1, verbose=-1)
    model.fit(features, labels, categorical_feature=list(polars_result.recipe.categories))
    assert model.score(features, labels) > 0.95


def test_random_forest_takes_polars_frames(polars_result):
    features, labels = polars_result.train.drop(TARGET), polars_result.train[TARGET]
    assert RandomForestRegressor(5).fit(features, labels).score(features, labels) > 0.5


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("model", [LGBMRegressor(verbose=-1), HistGradientBoostingRegressor()])
def test_boosting_takes_polars_and_arrow_frames(polars_result, model, convert):
    frame = make_frame()
    features = polars_result.recipe.apply(convert(frame.drop(TARGET)))
    assert model.fit(features, frame[TARGET]).score(features, frame[TARGET]) > 0.5


def test_dask_frame_gets_the_same_values(result, tmp_path):
    dask_dataframe, pipeline = pytest.importorskip("dask.dataframe"), result.recipe.pipeline
    result.tables()["train"].write_parquet(tmp_path / "train.parquet")
    saved = dask_dataframe.read_parquet(tmp_path / "train.parquet", dtype_backend="numpy_nullable")
    frame = encode_dask_frame(saved, pipeline.frame_schema, pipeline.columns)
    assert frame["soil"].cat.known
    pd.testing.assert_frame_equal(
        frame.compute(scheduler="sync"), result.train.reset_index(drop=True), check_dtype=False
    )


def test_saved_tables_and_cleaned_frame_are_not_encoded(result):
    for frame in (result.tables()["train"], result.cleaned):
        assert {"note", "plot", "width, cm"} <= set(frame.columns)
    assert "Zanzibar peat" in list(result.cleaned["soil"])


def test_plan_file_repeats_the_encoding(result, tmp_path):
    (tmp_path / "plan.toml").write_text(result.plan)
    frame, options = make_frame().to_pandas(), OPTIONS | {"plan": tmp_path / "plan.toml"}
    pd.testing.assert_frame_equal(pulcro.clean(frame, TARGET, **options).train, result.train)
    assert "note" in result.recipe.apply(frame, encode=False)


def test_ignored_and_kept_columns_lose_nothing():
    frame = make_frame()
    options = {"plan": [], "holdout": 0, "ignore": "note", "keep": ["soil", "side"]}
    result = pulcro.clean(frame, TARGET, encode=True, **options)
    assert result.train.select("note", "soil").equals(frame.select("note", "soil"))
    assert set(result.train.columns) - set(result.recipe.features) == {TARGET, "note", "soil"}
    assert result.recipe.categories["side"] == ["north", "south"]


def test_recipe_without_model_input_has_no_features():
    with pytest.raises(pulcro.PulcroError, match="encode=True"):
        _ = pulcro.clean(make_frame().head(9), plan=[]).recipe.features


def test_integer_column_labels_are_kept():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    train = pulcro.clean(frame, 2, plan=[], holdout=0, encode=True).train
    pd.testing.assert_frame_equal(train, frame)
