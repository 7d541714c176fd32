"""The profile attributes a derived column to the columns that its step declares."""

import numpy as np
import polars as pl
import pytest

import pulcro


@pytest.mark.parametrize("method", ["transform.one_hot", "transform.text_length"])
def test_derived_name_that_contains_another_column_name_is_not_misattributed(method):
    rng = np.random.default_rng(0)
    plant = rng.choice(["length", "sand"], 120)
    names = ["plant", "length"]  # "plant_length" is derived from "plant" alone
    frame = pl.DataFrame(
        {"plant": plant, "length": rng.choice(["a", "bb"], 120), "y": (plant == "sand") * 9.5}
    )
    plan = [{"method": method, "columns": names}]
    recipe = pulcro.clean(frame, "y", task="regression", keep="y", plan=plan).recipe
    columns = recipe.pipeline.profile.columns
    assert [columns[name].importance for name in names] == pytest.approx([1, 0], abs=0.01)
