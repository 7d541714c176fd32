"""Repair of cells that violate a dependency, and preservation of valid exceptions."""

import numpy as np
import polars as pl
import pytest
from hierarchy_helpers import LEVELS, LOCATIONS, fit_method, make_location_frame

import pulcro
from pulcro.core.columns import Role
from pulcro.core.findings import rank_findings
from pulcro.core.knowledge import HierarchyLink

KEY = "repair.dependencies"


def list_unrepaired(result):
    fitted = result.run.fitted_steps[0]
    findings = rank_findings(fitted.step.find_unrepaired(fitted.state, result.run.train))
    assert set(findings["kind"]) <= {"inconsistent"}
    return findings["row", "column", "value", "suggestion"].rows()


def test_cell_contradicted_by_two_columns_is_repaired_in_new_rows_too():
    inconsistent_row = "Ban Pong", "Chiang Mai", "West"
    result = fit_method(KEY, make_location_frame(inconsistent_row))
    assert result.frame.rows() == make_location_frame(LOCATIONS[0]).rows()
    assert result.reasons == {
        (0, "province"): "province = Ratchaburi, because district = Ban Pong and region = West"
    }
    assert result.transform_frame(make_location_frame(inconsistent_row, repeat_count=0)).rows() == [
        LOCATIONS[0]
    ]
    assert list_unrepaired(result) == []


def test_single_supporting_column_only_reports_by_default():
    frame = make_location_frame(("Ban Pong", "Chiang Mai"), names=LEVELS[:2])
    result = fit_method(KEY, frame)
    assert result.frame.equals(frame)
    assert list_unrepaired(result) == [(0, "province", "Chiang Mai", "Ratchaburi")]
    assert fit_method(KEY, frame, witnesses=1).frame[0, 1] == "Ratchaburi"
    assert fit_method(KEY, frame, HierarchyLink("district", "province")).frame[0, 1] == "Ratchaburi"


@pytest.mark.parametrize(
    "links", [(), (HierarchyLink("district", "province"), HierarchyLink("province", "region"))]
)
def test_ambiguous_key_is_not_repaired(links):
    frame = make_location_frame(("Ban Pong", "Chiang Mai", "North"))
    result = fit_method(KEY, frame, *links)
    assert result.frame.equals(frame)
    assert (0, "province", "Chiang Mai", "Ratchaburi") in list_unrepaired(result)


def test_valid_exception_is_kept_despite_several_determinants():
    frame = make_location_frame(("Ban Pong", "Ratchaburi", "North"))
    result = fit_method(KEY, frame)
    assert result.frame.equals(frame)
    assert list_unrepaired(result) == [(0, "region", "North", "West")]


def test_recurring_alternative_value_is_not_reported():
    frame = make_location_frame(
        *[("Ban Pong", "Chiang Mai")] * 4, repeat_count=20, names=LEVELS[:2]
    )
    result = fit_method(KEY, frame, witnesses=1)
    assert result.frame.equals(frame) and list_unrepaired(result) == []


def test_equivalent_columns_count_once_as_support():
    frame = make_location_frame(("Ban Pong", "Chiang Mai"), names=LEVELS[:2])
    frame = frame.with_columns(code=pl.col("district").rank("dense").cast(pl.String))
    assert fit_method(KEY, frame).frame.equals(frame)


@pytest.mark.parametrize(
    ("canonical", "observed", "is_repaired"),
    [
        ("Kanchanaburi", "Kanchnaburi", True),
        ("Kanchanaburi", "Kanchanaburi East", False),
        ("active", "inactive", False),
        ("Ward 12", "Ward 14", False),
        ("Stage II", "Stage III", False),
        ("Type A", "Type B", False),
        ("Austria", "Australia", False),
    ],
)
def test_typo_is_repaired_but_rare_category_is_not(canonical, observed, is_repaired):
    frame = make_location_frame(("Sai Yok", observed), names=LEVELS[:2])
    frame = frame.with_columns(pl.col("province").replace("Kanchanaburi", canonical))
    assert fit_method(KEY, frame).frame[0, 1] == (canonical if is_repaired else observed)


def test_only_corrupted_text_is_repaired_in_numeric_column():
    shop = np.arange(300) % 10
    codes = [
        "35O07",
        "35008",
        "pending",
        *(str(35007 + 100 * shop_index) for shop_index in shop[3:]),
    ]
    shop[:3] = 0
    result = fit_method(
        KEY, pl.DataFrame({"shop": [f"shop {shop_index}" for shop_index in shop], "area": codes})
    )
    assert result.frame["area"][:3].to_list() == ["35007", "35008", "pending"]
    assert [row for row, *_ in list_unrepaired(result)] == [1, 2]


def test_identifiers_and_target_are_never_repaired():
    frame = make_location_frame(("Ban Pong", "Chiang Mai", "West"))
    result = fit_method(KEY, frame, roles={"province": Role.IDENTIFIER})
    assert result.frame.equals(frame)
    assert (0, "province", "Chiang Mai", "Ratchaburi") in list_unrepaired(result)
    assert "Ratchaburi" not in result.state_json and "Ban Pong" not in result.state_json
    assert fit_method(KEY, frame, target="province").frame.equals(frame)


def test_hospital_table_repairs_match_ground_truth(shared_directory):
    directory = shared_directory / "data" / "pairs" / "hospital"
    plan = [f"repair.{key}" for key in ("markers", "numbers", "variants", "dependencies")]
    edits = pulcro.clean(directory / "dirty.csv", plan=plan).changes.filter(step=KEY)
    dirty_frame, clean_frame = (
        pl.read_csv(directory / f"{name}.csv", infer_schema=False) for name in ("dirty", "clean")
    )
    expected = [
        clean_frame[row, dirty_frame.columns.index(name)]
        for row, name in edits["row", "column"].rows()
    ]
    assert len(edits) > 100
    assert edits["after"].to_list() == expected
