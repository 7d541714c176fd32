import numpy as np
import pytest
from methods.repair.repair_helpers import run_repairs

SEXES = ["Male", "Female"] * 50


def test_case_spaces_and_typos():
    result = run_repairs(
        x=[*SEXES, " Male", "MALE", "male\u00a0", "Mael", "Femle", "Femaale", "Femal"]
    )
    assert result["x"][100:] == ["Male"] * 4 + ["Female"] * 3
    assert set(result.edits["kind"]) == {"variant"}
    assert result.edits["reason"].str.contains("typo").to_list() == [False] * 3 + [True] * 4


def test_accents_and_punctuation():
    result = run_repairs(
        x=["São Paulo", "Self-employed"] * 9 + ["Sao Paulo", "self employed", "São  Paulo."]
    )
    assert result["x"][18:] == ["São Paulo", "Self-employed", "São Paulo"]


@pytest.mark.parametrize(
    ("frequent_value", "rare"),
    [
        ("A11", "A12"),
        ("female", "male"),
        ("Iran", "Iraq"),
        ("Ireland", "Iceland"),
        ("Australia", "Austria"),
        ("GasA", "GasW"),
        ("Type A", "Type B"),
        ("Stage II", "Stage III"),
        ("XL", "XXL"),
        ("AA", "AAA"),
        ("A+", "A-"),
        ("C", "C++"),
        ("<=50K", ">50K"),
        ("symptomatic", "asymptomatic"),
        ("asymptomatic", "symptomatic"),
        ("CA", "GA"),
        ("1.5 bath", "15 bath"),
        ("Daniel", "Daniela"),
        ("wheat", "wheel"),
        ("unmarried", "married"),
    ],
)
def test_similar_valid_categories_are_not_merged(frequent_value, rare):
    assert run_repairs(x=[frequent_value] * 80 + ["other"] * 40 + [rare]).edits.is_empty()


def test_frequent_variants_are_merged_unless_their_rows_differ():
    categories = ["mW", "MW"] * 100
    noise = np.random.default_rng(0).normal(10, 1, 200)
    assert set(run_repairs(x=categories, size=noise + np.tile([0, 5], 100))["x"]) == {"mW", "MW"}
    assert len(set(run_repairs(x=categories, size=noise)["x"])) == 1


def test_target_variants_are_repaired():
    assert run_repairs(y=["yes", "no"] * 20 + ["Yes ", "NO"])["y"][-2:] == ["yes", "no"]


def test_variants_unseen_in_training():
    assert run_repairs(x=SEXES).transform_new(x=[" Male", "FEMALE", "Femlae", "Other"]) == [
        "Male",
        "Female",
        "Female",
        "Other",
    ]


def test_typos_can_be_turned_off():
    result = run_repairs(options={"variants": {"typos": False}}, x=[*SEXES, "Mael", "male"])
    assert result["x"][-2:] == ["Mael", "Male"]
    assert result.transform_new(x=["Femlae"]) == ["Femlae"]


def test_identifiers_are_not_stored():
    result = run_repairs(x=[f"id{index}" for index in range(99)])
    assert "id7" not in repr([fitted.state for fitted in result.pipeline_state.fitted_steps])


def test_rare_code_series_with_distinct_rows_is_not_merged():
    codes = ["heart", "lungs", "liver", "brain", "spine", "blood", "nerve", "bones"]
    typos = [f"al_{code}{code[-1]}" for code in codes]
    rare = [f"ak_{code}" for code in codes]
    common = [f"al_{code}" for code in codes] * 30
    state = ["Alaska"] * len(rare) + ["Alabama"] * (len(typos) + len(common))
    repaired = run_repairs(measure=rare + typos + common, state=state)["measure"]
    assert repaired[:16] == rare + common[:8]


@pytest.mark.parametrize(("has_typos", "expected"), [(True, "Engineer"), (False, "ENGINEER")])
def test_typos_do_not_count_toward_the_limit_for_decisive_case_variants(has_typos, expected):
    jobs = ["Engineer", "Teacher", "Plumber", "Surgeon", "Architect", "Gardener"]
    typos = [job[:index] + job[index - 1 :] for job in jobs for index in range(2, 8)]
    names = [f"{first} {second.lower()}" for first in jobs for second in jobs]
    cells = ["ENGINEER", *jobs * 100, *(typos if has_typos else names) * 3]
    options = {"variants": {"typos": "declared", "accept_above": 1}}
    assert run_repairs(options=options, x=cells)["x"] == [expected, *cells[1:]]
