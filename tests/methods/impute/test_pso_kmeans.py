"""impute.pso_kmeans: convergence to the nearest centroid, and concepts as context."""

import json

import numpy as np
import polars as pl
import pytest
from hierarchy_helpers import fit_method
from sklearn.cluster import KMeans

from pulcro.core.knowledge import ColumnKnowledge, HierarchyLink

KEY = "impute.pso_kmeans"


def make_blobs(column_count=6):
    rng = np.random.default_rng(0)
    return rng.uniform(0, 100, (4, column_count))[np.arange(200) % 4] + rng.normal(
        0, 1, (200, column_count)
    )


def to_frame(cells):
    return pl.DataFrame(cells, orient="row").fill_nan(None)


def test_swarm_converges_to_nearest_scikit_learn_centroid():
    cells, rng = make_blobs(), np.random.default_rng(1)
    low, span = cells.min(axis=0), np.ptp(cells, axis=0)
    centroids = KMeans(4, n_init=5, random_state=0).fit((cells - low) / span).cluster_centers_
    queries = rng.random((150, 6))
    is_missing = (rng.random(queries.shape) < 0.4) & (np.arange(6) > 0)
    queries[is_missing] = np.nan
    nearest = np.nansum((queries[:, None] - centroids) ** 2, axis=2).argmin(axis=1)
    imputed = (
        fit_method(KEY, to_frame(cells), clusters=4)
        .transform_frame(to_frame(queries * span + low))
        .to_numpy()
    )
    assert np.abs((imputed - low) / span - centroids[nearest])[is_missing].max() < 0.01


def test_fit_needs_no_complete_row():
    cells = make_blobs()
    is_missing = np.arange(200)[:, None] // 4 % 6 == np.arange(6)
    imputed = fit_method(KEY, to_frame(np.where(is_missing, np.nan, cells))).frame.to_numpy()
    assert np.sqrt(((imputed - cells)[is_missing] ** 2).mean()) < 1.5


def make_rainfall_data():
    """Return data in which rain depends only on the district. "c" has too few rows, "e" none."""
    districts = ["a"] * 30 + ["b"] * 30 + ["c"] * 3 + ["d"] * 30
    rain = [{"a": 10.5, "b": 50.5, "c": 52.5, "d": 90.5}[district] for district in districts]
    temperature = np.random.default_rng(0).normal(30, 2, len(rain))
    link = HierarchyLink("district", "province", {"a": "W", "b": "N", "c": "N", "d": "S", "e": "S"})
    return pl.DataFrame({"district": districts, "rain": rain, "temperature": temperature}), link


QUERY_ROWS = pl.DataFrame({"district": list("ace"), "temperature": 30.0}).with_columns(
    rain=pl.lit(None, pl.Float64)
)


def test_small_concept_falls_back_to_its_parent():
    frame, link = make_rainfall_data()
    result = fit_method(KEY, frame.with_columns(frame["rain"].scatter([0, 60], None)), link)
    assert result.transform_frame(QUERY_ROWS)["rain"].to_list() == pytest.approx(
        [10.5, 51.5, 90.5], abs=1
    )
    assert "district = a" in result.reasons[0, "rain"]
    assert "province = N" in result.reasons[60, "rain"]
    assert (
        fit_method(KEY, frame, link, context=False).transform_frame(QUERY_ROWS)["rain"].n_unique()
        == 1
    )


def test_imputed_value_is_within_declared_range():
    frame, link = make_rainfall_data()
    imputed = fit_method(
        KEY, frame, link, column_knowledge={"rain": ColumnKnowledge(minimum=20, maximum=60)}
    ).transform_frame(QUERY_ROWS)
    assert imputed["rain"].is_between(20, 60).all() and not imputed["rain"].has_nulls()


def test_corrupted_state_is_rejected():
    result = fit_method(KEY, *make_rainfall_data())
    state = json.loads(result.state_json)
    state["names"].append("wind")
    with pytest.raises(ValueError, match="do not match"):
        result.load_step(json.dumps(state))


def test_best_imputer_uses_hierarchy_level_without_column():
    frame, link = make_rainfall_data()
    result = fit_method("impute.best", frame, link)
    imputed = result.transform_frame(QUERY_ROWS)
    assert imputed.columns == QUERY_ROWS.columns and result.frame.columns == frame.columns
    without_context = fit_method("impute.best", frame, link, context=False).transform_frame(
        QUERY_ROWS
    )
    assert abs(imputed["rain"][2] - 90.5) < abs(without_context["rain"][2] - 90.5) - 10
