import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, to_table

import pulcro
from pulcro.diagnosis.outliers import find_outliers
from pulcro.diagnosis.outliers.tail_scale import TailScale
from pulcro.runtime.parallel import limit_threads

ROW_COUNT = 1_000


def make_people(row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, row_count).round()
    return pl.DataFrame(
        {
            "height": height,
            "span": (height + rng.normal(0, 2, row_count)).round(),
            "income": rng.lognormal(10, 0.8, row_count).round(),
            "city": rng.choice(["Lyon", "Graz", "Porto"], row_count),
        }
    )


def list_findings(frame):
    return find_outliers(to_table(frame), 0).findings.sort("score", descending=True)


def test_scores_of_normal_values_are_their_z_scores():
    scale = TailScale.fit(np.random.default_rng(0).normal(50, 4, 20_000))
    z_scores = np.array([-4.0, -1, 2, 4])
    assert scale.transform(50 + 4 * z_scores) == pytest.approx(z_scores, rel=0.06)


def test_skewed_table_without_outliers_has_almost_no_findings():
    assert len(list_findings(make_people(5_000))) <= 5


def test_extreme_cell_is_named_with_the_usual_range():
    frame = make_people()
    frame[7, "income"] = 9e7
    low, high = frame["income"].sort().gather([50, 950]).cast(int)
    assert list_findings(frame).select("row", "column", "value", "reason").row(0) == (
        7,
        "income",
        "90000000",
        f'"income" is 90000000, while most rows have {low} to {high}.',
    )


def test_unexpected_cell_is_named_with_its_predictor_despite_missing_values():
    frame = make_people().with_columns(pl.col("span").replace(160, None))
    frame[7, "height"], frame[7, "span"] = 185, 155
    findings = list_findings(frame)
    assert findings["row"].to_list() == [7]
    assert all(part in findings["reason"][0] for part in ('"height" is 185', '"span" is 155'))


def test_row_in_the_center_of_a_ring_is_isolated():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, ROW_COUNT), rng.normal(10, 0.3, ROW_COUNT)
    radii[7] = 0
    findings = list_findings(
        pl.DataFrame({"x": radii * np.cos(angles), "y": radii * np.sin(angles)})
    )
    assert findings["row"].to_list() == [7]
    assert "while the most similar rows have" in findings["reason"][0]


def test_nearly_equal_rows_do_not_make_their_neighbors_outliers():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(0, 1e-4, (150, 2)), rng.normal(0, 1, (850, 2))])
    rows = list_findings(pl.DataFrame(values))["row"].to_numpy()
    assert (np.linalg.norm(values[rows], axis=1) > 2.5).all()


def test_frequent_top_code_and_rare_category_are_not_outliers():
    frame = make_people()
    frame[list(range(15)), "income"] = 99_999_999
    frame[20, "city"] = "Oslo"
    assert not set(list_findings(frame)["row"]) & {*range(15), 20}


def test_findings_are_limited_to_two_percent_of_the_rows():
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 10))
    values[np.arange(100), np.arange(100) % 10] = 100 + np.arange(100) ** 2
    assert 15 <= len(list_findings(pl.DataFrame(values))) <= 20


def test_row_outside_the_fitted_sample_is_found_at_any_thread_count():
    frame = make_people(25_000)
    rows = [3, 12_345, 24_999]
    frame[rows, "span"] = 400
    with limit_threads(1):
        expected = list_findings(frame)
    assert sorted(expected["row"][:3]) == rows
    assert list_findings(frame).equals(expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1.0] * 12},
        {"a": ["x"] * 11 + [None]},
        {"a": [1e308, -1e308, 5e-324, *range(9)], "b": [1.0] + [None] * 11},
    ],
)
def test_degenerate_columns_have_finite_scores(columns):
    outliers = find_outliers(to_table(pl.DataFrame(columns, strict=False)), 0)
    assert np.isfinite(outliers.scores).all()


def test_chart_counts_the_findings_of_diagnose():
    frame = make_mixed_frame()
    frame[7, "depth"] = 14
    diagnosis = pulcro.diagnose(frame)
    findings, chart = diagnosis.findings.filter(kind="outlier"), diagnosis.summary["outliers"]
    assert findings.select("row", "column").row(0) == (7, "depth")
    assert sorted(findings["row"]) == chart["components"]["flagged"]
    assert findings["score"].min() > chart["scores"]["upper_fence"]
