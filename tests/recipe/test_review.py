"""Review decisions: their effects, their reproduction from a plan, and test set isolation."""

import polars as pl
import pytest
from samples import make_mixed_frame, read_csv_rows, read_directory_files, run_cli

import pulcro
from pulcro import PulcroError
from pulcro.recipe.review import compute_checksum
from pulcro.tables.frames import from_frame

SOIL_VALUES = ["clay"] * 30 + ["loam"] * 30 + ["Clay", "LOAM", "loam "]


def make_review_entry(frame, *decisions):
    return {
        "method": "review",
        "source": compute_checksum(from_frame(frame)),
        "decisions": decisions,
    }


def make_label_decision(row, answer, value=None):
    return {"about": "label", "answer": answer, "row": row, "value": value}


def make_outlier_decision(row, answer, **fields):
    return {"about": "outlier", "answer": answer, "row": row, **fields}


def make_spelling_decision(cell, answer, value=None):
    return {"about": "spelling", "answer": answer, "column": "soil", "cell": cell, "value": value}


def clean_with_review(frame, *decisions, steps_before=(), steps_after=(), target="y", **options):
    plan = [*steps_before, make_review_entry(frame, *decisions), *steps_after]
    return pulcro.clean(frame, target, plan=plan, **{"holdout": 0} | options)


def test_decisions_are_applied_and_logged():
    frame = make_mixed_frame(60)
    opposite_label = "high" if frame["y"][0] == "low" else "low"
    result = clean_with_review(
        frame,
        make_label_decision(0, "accept", opposite_label),
        make_label_decision(1, "reject"),
        make_outlier_decision(2, "accept"),
        make_outlier_decision(3, "type", column="shoots", value="2.5"),
    )
    expected = frame.with_columns(frame["shoots"].cast(float).scatter(3, 2.5))
    assert result.cleaned.equals(expected)
    expected = expected.with_columns(frame["y"].clone().scatter(0, opposite_label))
    assert result.train.equals(pl.concat([expected[:2], expected[3:]]))
    assert result.changes.select("action", "row").rows() == [
        *[("accept", 0), ("reject", 1), ("accept", 2), ("type", 3)],
        *[("edit", 3), ("relabel", 0), ("drop_row", 2)],
    ]


def test_entered_regression_target_must_be_finite_number():
    frame = make_mixed_frame(60, regression=True)
    assert clean_with_review(frame, make_label_decision(5, "type", "12.5")).train["y"][5] == 12.5
    with pytest.raises(PulcroError, match='"nan", which is not a number'):
        clean_with_review(frame, make_label_decision(5, "type", "nan"))


def test_later_steps_keep_row_whose_outlier_finding_was_rejected():
    frame = make_mixed_frame(80)
    frame = frame.with_columns(frame["width"].clone().scatter([7, 9], [900.0, -900.0]))
    result = clean_with_review(
        frame,
        make_outlier_decision(7, "reject"),
        make_label_decision(9, "reject"),
        steps_after=["outliers.lof"],
    )
    dropped_ids = result.changes.filter(action="drop_row")["row"].to_list()
    assert 9 in dropped_ids and 7 not in dropped_ids


def test_recipe_stores_spelling_decisions(tmp_path):
    frame = pl.DataFrame({"soil": SOIL_VALUES})
    decisions = (
        make_spelling_decision("Clay", "reject"),
        make_spelling_decision("LOAM", "type", "silt"),
    )
    result = clean_with_review(frame, *decisions, steps_before=["repair.variants"], target=None)
    assert result.cleaned["soil"][-3:].to_list() == ["Clay", "silt", "loam"]
    assert "review" in result.changes.filter(action="edit", after="silt")["reason"].item()
    result.recipe.save(tmp_path / "r.pulcro")
    new_rows = pl.DataFrame({"soil": ["Clay", "LOAM", "CLAY"]})
    transformed = pulcro.load(tmp_path / "r.pulcro").apply(new_rows)
    assert transformed["soil"].to_list() == ["Clay", "silt", "clay"]


def test_decisions_never_change_held_out_rows():
    frame = make_mixed_frame(100)
    baseline = pulcro.clean(frame, "y", plan=[])
    decisions = [make_label_decision(row, "type", "high") for row in range(0, 100, 2)]
    decisions += [
        make_outlier_decision(row, "type", column="width", value="1") for row in range(100)
    ]
    result = clean_with_review(frame, *decisions, holdout=0.2)
    assert result.test.equals(baseline.test) and set(result.train["width"]) == {1}
    assert (result.cleaned["width"] != 1).sum() == len(baseline.test)
    assert any("held-out rows are never edited" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (make_spelling_decision("Low", "type", "high") | {"column": "y"}, "may name the target"),
        (make_outlier_decision(1, "type", column="y", value="high"), "may name the target"),
        (make_label_decision(1, "type", "hihg"), 'not a class of "y". Did you mean "high"'),
        (make_label_decision(60, "reject"), "past the end"),
        (make_label_decision(1, "type"), 'needs a "value"'),
        (make_outlier_decision(1, "type", column="widht", value="1"), 'Did you mean "width"'),
        (make_label_decision(1, "perhaps"), 'error at "decisions 1 answer"'),
    ],
)
def test_invalid_decision_raises(decision, message):
    with pytest.raises(PulcroError, match=message):
        clean_with_review(make_mixed_frame(60), decision)


def test_saved_plan_reproduces_result_and_rejects_other_table(tmp_path):
    frame = make_mixed_frame(60).cast(pl.String)
    frame.write_csv(tmp_path / "a.csv")
    frame.reverse().write_csv(tmp_path / "b.csv")
    plan = [
        make_review_entry(
            frame, make_outlier_decision(2, "accept"), make_label_decision(4, "type", "high")
        ),
        "impute.median",
    ]
    pulcro.clean(tmp_path / "a.csv", "y", plan=plan, holdout=0).save(tmp_path / "first")
    arguments = ["--target", "y", "--holdout", 0, "--plan", tmp_path / "first/plan.toml", "--out"]
    assert run_cli("clean", tmp_path / "a.csv", *arguments, tmp_path / "second").status == 0
    assert read_directory_files(tmp_path / "second") == read_directory_files(tmp_path / "first")
    assert len(read_csv_rows(tmp_path / "second/train.csv")) == 59
    result = run_cli("clean", tmp_path / "b.csv", *arguments, tmp_path / "third")
    assert result.status == 2 and 'delete the step with method = "review"' in result.err


def test_estimator_rejects_review_decisions():
    frame = make_mixed_frame(60)
    model = pulcro.CleanedClassifier(
        plan=[make_review_entry(frame, make_outlier_decision(2, "accept"))]
    )
    with pytest.raises(PulcroError, match="made on other data"):
        model.fit(frame.drop("y"), frame["y"])


def test_checksum_depends_on_nulls_and_cell_boundaries():
    tables = [["ab", "c"], ["a", "bc"], ["abc", ""], ["abc", None]]
    assert len({compute_checksum(from_frame(pl.DataFrame({"x": cells}))) for cells in tables}) == 4
