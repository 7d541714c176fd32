import contextlib
import json
import zipfile

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import TESTS_DIRECTORY, make_mixed_frame, run_plan

import pulcro
from pulcro.core.steps import ColumnStep
from pulcro.methods import list_methods
from pulcro.runtime.notices import collect_notices

PLAN = ["repair.markers", "repair.variants", "impute.median", "impute.mode"]


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "recipe.pulcro"
    run_plan(make_mixed_frame(), *PLAN, target="y").recipe.save(path)
    return path


def write_modified_recipe(recipe_path, directory, modify):
    with zipfile.ZipFile(recipe_path) as archive:
        document = json.loads(archive.read("recipe.json"))
    modify(document)
    with zipfile.ZipFile(directory / "edited.pulcro", "w") as archive:
        archive.writestr("recipe.json", json.dumps(document))
    return directory / "edited.pulcro"


@pytest.mark.parametrize(
    ("modify", "cause"),
    [
        (lambda document: document.update(format=99, steps="new"), "newer pulcro.*format is 99"),
        (lambda document: document["steps"][0].update(method="os.system"), "os.system"),
        (lambda document: document["steps"][2].update(state=[1]), "damaged"),
        (lambda document: document["steps"][2]["state"].update(width="text"), "damaged"),
        (lambda document: document["columns"].pop("soil"), "damaged"),
        (lambda document: document.pop("format"), "damaged"),
    ],
)
def test_load_rejects_newer_or_invalid_recipe(recipe_path, tmp_path, modify, cause):
    with pytest.raises(pulcro.PulcroError, match=cause):
        pulcro.load(write_modified_recipe(recipe_path, tmp_path, modify))


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_corrupt_file_raises_or_loads_unchanged(recipe_path, relative_offset, xor_mask, truncate):
    data = bytearray(recipe_path.read_bytes())
    offset = int(relative_offset * len(data))
    data[offset] ^= xor_mask
    corrupt_path = recipe_path.with_name("corrupt.pulcro")
    corrupt_path.write_bytes(data[:offset] if truncate else data)
    with contextlib.suppress(pulcro.PulcroError):
        assert pulcro.load(corrupt_path).pipeline == pulcro.load(recipe_path).pipeline


# 4 and 6 turn deflate into bzip2 and LZMA
@pytest.mark.parametrize("xor_mask", [4, 6, 255])
def test_corrupt_zip_directory_raises_or_loads_unchanged(recipe_path, tmp_path, xor_mask):
    data, corrupt_path = recipe_path.read_bytes(), tmp_path / "corrupt.pulcro"
    recipe = pulcro.load(recipe_path).pipeline
    for offset in range(data.rindex(b"PK\x01\x02"), len(data)):
        corrupt_path.write_bytes(
            data[:offset] + bytes([data[offset] ^ xor_mask]) + data[offset + 1 :]
        )
        with contextlib.suppress(pulcro.PulcroError):
            assert pulcro.load(corrupt_path).pipeline == recipe


def test_apply_matches_column_names_and_reports_unusable_values(recipe_path):
    new_rows = pl.DataFrame(
        {
            " Soil": ["peat", "clay", None],
            "width": ["51.5", "pending", "?"],
            "depth": [5.0, 5.0, None],
            "shoots": [1, 2.5, 3],
            "side": ["north"] * 3,
            "remark": ["a", "b", "c"],
        },
        strict=False,
    )
    with collect_notices() as notices:
        cleaned = pulcro.load(recipe_path).apply(new_rows)
    assert cleaned.columns == make_mixed_frame().columns[:-1]
    assert cleaned["width"].to_list() == [51.5, *[make_mixed_frame()["width"].median()] * 2]
    assert cleaned["shoots"].to_list() == [1, 2.5, 3]
    assert cleaned["soil"][0] == "peat"
    assert cleaned.null_count().sum_horizontal()[0] == 0
    for fragment in ("peat", "pending", '"?"', '"height"', '"remark"'):
        assert any(fragment in notice for notice in notices), fragment


def test_uncollected_notices_are_warnings(recipe_path):
    with pytest.warns(pulcro.PulcroWarning, match="peat"):
        pulcro.load(recipe_path).apply(make_mixed_frame(3).with_columns(soil=pl.lit("peat")))


def test_apply_rejects_table_without_required_columns(recipe_path):
    with pytest.raises(pulcro.PulcroError, match="lack most"):
        pulcro.load(recipe_path).apply(pl.DataFrame({"price": [1.0], "width": [2.0]}))


def test_apply_normalizes_target_if_present(recipe_path):
    new_rows = make_mixed_frame(3).with_columns(y=pl.Series(["HIGH", " low", None]))
    assert pulcro.load(recipe_path).apply(new_rows)["y"].to_list() == ["high", "low", None]


def test_default_recipe_stores_no_training_rows(tmp_path):
    frame = make_mixed_frame(400, missing_fraction=0.1).with_columns(
        name=pl.format("person-{}-x", pl.int_range(400))
    )
    pulcro.clean(frame, "y", resources="low").recipe.save(tmp_path / "recipe.pulcro")
    with zipfile.ZipFile(tmp_path / "recipe.pulcro") as archive:
        text = archive.read("recipe.json").decode()
    assert "person-" not in text
    assert sum(f"{depth}," in text for depth in frame["depth"].drop_nulls()) < 40


RELEASED_RECIPES = sorted((TESTS_DIRECTORY / "recipes").glob("*.pulcro"))


@pytest.mark.parametrize("path", RELEASED_RECIPES, ids=lambda path: path.stem)
def test_released_recipe_output_is_unchanged(path):
    with collect_notices():
        actual = pulcro.load(path).apply(path.with_name("new.csv"))
    expected = pl.read_csv(path.with_suffix(".csv"), try_parse_dates=True)
    assert_frame_equal(actual, expected, check_dtypes=False)


def list_key_paths(value, path=()):
    children = enumerate(value) if isinstance(value, list) else ()
    for key, child in value.items() if isinstance(value, dict) else children:
        yield (*path, key)
        yield from list_key_paths(child, (*path, key))


@pytest.mark.parametrize("path", RELEASED_RECIPES, ids=lambda path: path.stem)
def test_released_recipe_keeps_its_stored_keys_when_saved_again(path, tmp_path):
    """A field that is renamed without `stored_as` would silently take its default."""
    pulcro.load(path).save(copy := tmp_path / "copy.pulcro")
    original, resaved = (
        set(list_key_paths(json.loads(zipfile.Path(file, "recipe.json").read_bytes())))
        for file in (path, copy)
    )
    assert original <= resaved


def test_released_recipes_cover_every_column_step():
    stored_keys = {
        fitted_step.step.key
        for path in RELEASED_RECIPES
        for fitted_step in pulcro.load(path).pipeline.steps
    }
    assert stored_keys == {
        method.key for method in list_methods() if issubclass(method, ColumnStep)
    }
