"""Imputation by inference over dependencies."""

import numpy as np
import polars as pl
import pytest
from hierarchy_helpers import LEVELS, LOCATIONS, fit_method, make_location_frame
from hypothesis import given
from hypothesis import strategies as st
from samples import run_plan

from pulcro.core.columns import Role
from pulcro.core.knowledge import HierarchyLink

KEY = "impute.ontology"


def test_inference_is_transitive_and_reports_its_chain():
    result = fit_method(KEY, make_location_frame(("Ban Pong", None, None)))
    assert result.frame.row(0) == LOCATIONS[0]
    assert result.reasons == {
        (0, "province"): "province = Ratchaburi, because district = Ban Pong",
        (0, "region"): "region = West, because province = Ratchaburi, because district = Ban Pong",
    }


def test_parent_implies_only_child_or_modal_child_with_guess():
    frame = make_location_frame(
        (None, "Nan Province", None), (None, "Chiang Mai", "North"), LOCATIONS[4]
    )
    result = fit_method(KEY, frame)
    assert result.frame["district"][:2].to_list() == ["Pua", None]
    assert "the only one where province = Nan Province" in result.reasons[0, "district"]
    assert fit_method(KEY, frame, guess=True).frame["district"][:2].to_list() == ["Pua", "Mae Rim"]


def test_two_parents_together_leave_one_candidate():
    cards = [(f"{color} {shape}", color, shape) for color in ("red", "blue") for shape in "OX"]
    frame = pl.DataFrame([(None, "red", "X"), *cards * 12], ["card", "hue", "mark"], orient="row")
    assert fit_method(KEY, frame).frame["card"][0] == "red X"


def test_a_declared_child_that_training_lacks_is_still_a_candidate():
    link = HierarchyLink(
        "district", "province", {"Pua": "Nan Province", "Wiang Sa": "Nan Province"}
    )
    result = fit_method(
        KEY, make_location_frame((None, "Nan Province", "North"), ("Wiang Sa", None, None)), link
    )
    assert result.frame.rows()[:2] == [
        (None, "Nan Province", "North"),
        ("Wiang Sa", "Nan Province", "North"),
    ]


def test_ambiguous_key_is_not_used_for_imputation():
    homonym_rows = [("Ban Pong", "Chiang Mai", "North")] * 4
    assert (
        fit_method(
            KEY, make_location_frame(("Ban Pong", None, None), *homonym_rows, repeat_count=20)
        ).frame[0, 1]
        is None
    )


def test_declared_hierarchy_works_without_intermediate_column():
    frame = pl.DataFrame({"district": ["Ban Pong", "Photharam"], "region": ["West", None]})
    district_link = HierarchyLink(
        "district", "province", dict.fromkeys(frame["district"], "Ratchaburi")
    )
    result = fit_method(KEY, frame, district_link, HierarchyLink("province", "region"))
    assert result.frame.rows() == [("Ban Pong", "West"), ("Photharam", "West")]
    assert result.reasons[1, "region"] == (
        "region = West, because province = Ratchaburi, because district = Photharam"
    )


def test_the_target_is_never_used_even_if_a_link_names_it():
    link = HierarchyLink("district", "province", {"Ban Pong": "Ratchaburi"})
    result = fit_method(KEY, make_location_frame(("Ban Pong", None, None)), link, target="district")
    assert result.frame.row(0) == ("Ban Pong", None, None)


def test_identifier_imputes_training_rows_but_is_not_stored():
    patient = np.arange(200) % 40
    frame = pl.DataFrame(
        {
            "patient": [f"P-{value}" for value in patient],
            "phone": [f"tel {value}" for value in patient],
            "blood": [None, *np.array(["A+", "B+", "O-"])[patient[1:] % 3].tolist()],
        }
    )
    roles = {"patient": Role.IDENTIFIER}
    result = fit_method(KEY, frame, roles=roles)
    assert result.frame["blood"][0] == "A+"
    assert result.reasons[0, "blood"].startswith("blood = A+, because p")
    assert "P-" not in result.state_json and "tel " not in result.state_json
    assert (
        fit_method(KEY, frame, roles=roles, identifiers=True).transform_frame(frame[0])["blood"][0]
        == "A+"
    )


@pytest.mark.parametrize(("row_count", "expected"), [(1, None), (2, "Chiang Mai")])
def test_entry_needs_two_rows_and_rare_entries_are_not_stored(row_count, expected):
    result = fit_method(
        KEY,
        make_location_frame(("Lone", None, None), *[("Lone", "Chiang Mai", "North")] * row_count),
    )
    assert result.frame[0, "province"] == expected
    assert "Lone" not in result.state_json


def test_held_out_rows_are_imputed_and_explained():
    frame = make_location_frame(*[("Sai Yok", None, "West")] * 20).with_columns(
        y=pl.row_index() * 1.5
    )
    result = run_plan(frame, KEY, target="y", holdout=0.3, time="none", group="none")
    assert result.cleaned["province"][:20].to_list() == ["Kanchanaburi"] * 20
    assert set(result.changes["reason"]) == {"province = Kanchanaburi, because district = Sai Yok"}


cell_strategies = [
    st.sampled_from([None, None, *sorted({value[index] for value in LOCATIONS})])
    for index in range(3)
]


@given(st.lists(st.tuples(*cell_strategies), min_size=1, max_size=4))
def test_imputation_is_batch_independent_and_keeps_observed_cells(rows):
    batch = FITTED_RESULT.transform_frame(make_location_frame(*rows, repeat_count=0))
    for row, imputed_row in zip(rows, batch.rows(), strict=True):
        assert (
            FITTED_RESULT.transform_frame(make_location_frame(row, repeat_count=0)).row(0)
            == imputed_row
        )
        assert all(before in (None, after) for before, after in zip(row, imputed_row, strict=True))
    assert batch.columns == list(LEVELS)


FITTED_RESULT = fit_method(KEY, make_location_frame(), guess=True)
