"""The Read, Review, Clean and New rows screens, through their forms."""

import re
from unittest.mock import Mock

import polars as pl
import pyreadstat
import pytest
from samples import make_mixed_frame, run_cli
from web_client import FAST_OPTIONS, Tab, make_review_frame, make_upload

import pulcro
from pulcro.pipeline.review import SECTIONS
from pulcro.tables import reading

EMPTY_PLAN = {"plan": ("plan.toml", "")}


def get_selected_options(tab, label):
    """Return the text of the selected option of the select `label`, or else of its first."""
    select = re.search(f'aria-label="{label}".*?</select>', tab.html, re.S)[0]
    return (re.findall(" selected>([^<]*)", select) or re.findall('value="">([^<]*)', select))[0]


def test_read_shows_parsed_values_and_sets_types_and_roles(app, tmp_path):
    frame = make_review_frame().with_columns(code=pl.int_range(60) % 7, note="depth")
    tab = app.upload_files(make_upload(frame))
    assert "51 cm → 51" in tab.get_view("read") and "1 cell not read as a number" in tab.get_view(
        "read"
    )
    tab.post_form(
        "configure",
        column=["code", "depth", "note", "soil", "y"],
        type=["category", "", "", "", ""],
        role=["", "identifier", "ignored", "", "target"],
        keep=["soil"],
    )
    assert get_selected_options(tab, "Type of code") == "Category"
    table = tab.session.state.get_cleaner().context.analysis.table
    assert [table.columns[name].role for name in ("depth", "note", "y")] == [
        *("identifier", "ignored", "target")
    ]
    tab.post_form("configure", target="note", column=["note", "y"], role=["ignored", "target"])
    assert tab.session.project.options["target"] == "note"
    tab.post_form("configure", target="")
    tab.post_form("finish")
    assert "CLAY" in tab.download_table("cleaned.csv")["soil"]
    tab.check_reproduction(tmp_path)


def test_headers_that_differ_are_matched_and_reproduced(app, tmp_path):
    first, second, test = (make_mixed_frame(30, seed)["shoots", "soil", "y"] for seed in range(3))
    tab = app.upload_files(
        make_upload(first.rename({"shoots": "Quantity"}), "north.csv"),
        make_upload(second.rename({"shoots": "Qty"}), "south.csv"),
    )
    assert "Match the headers" in tab.html and "The same as Quantity" in tab.html
    files = {
        "knowledge": ("known.toml", "[columns.quantity]\nmaximum = 9\n"),
        "test": make_upload(test.rename({"shoots": "Qty"}), "north.csv"),
    }
    matches = {"header_name": ["Quantity", "Qty"], "header_match": ["", "Quantity"]}
    assert "60 rows" in tab.post_form("configure", files, **FAST_OPTIONS, **matches)
    tab.post_form("load-plan", {"plan": ("plan.toml", '[[step]]\nmethod = "repair.constraints"')})
    tab.post_form("finish")
    quantities = tab.download_table("cleaned.csv")[:, 0].cast(int)
    expected = pl.concat([first, second])["shoots"]
    assert quantities.equals(expected.set(expected > 9, None)) and quantities.has_nulls()
    tab.check_reproduction(tmp_path)


def test_unreadable_file_gets_the_message_of_the_command(app, tmp_path):
    (tmp_path / "scan.csv").write_bytes(b"%PDF-1.4")
    message = run_cli("diagnose", tmp_path / "scan.csv").err.removeprefix("Error: ").strip()
    assert "PDF" in message and message == app.upload_files(("scan.csv", b"%PDF-1.4")).alerts


def test_spss_upload_shows_value_labels(app, tmp_path):
    frame, path = pl.DataFrame({"tenure": [1, 2, 2], "rooms": [3, 5, 4]}), tmp_path / "homes.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels={"tenure": {1: "Owner", 2: "Tenant"}})
    assert "Tenant" in app.upload_files((path.name, path.read_bytes())).html


def test_download_equals_the_screen_and_clean_and_the_file_is_read_once(app, monkeypatch, tmp_path):
    make_review_frame().write_csv(path := tmp_path / "plants.csv")
    expected = pulcro.clean(path, **FAST_OPTIONS)
    monkeypatch.setattr(reading, "read_files", read_files := Mock(wraps=reading.read_files))
    tab = app.upload_files((path.name, path.read_bytes()), **FAST_OPTIONS)
    tab.post_form("finish")
    assert tab.download_file("plan.toml").decode() == expected.plan
    assert len(tab.download_table("findings.csv")) == len(expected.findings)
    for name in ("cleaned", "train"):
        tab.get_view(f"result?part={name}-table&page=99")
        last_row = re.findall(r'class="cell">([^<]*)', tab.html.rpartition("<tr>")[2])
        assert tuple(last_row) == tab.download_table(f"{name}.csv").row(-1)
    assert read_files.call_count == 1


def test_example_has_something_in_every_section(app):
    tab = Tab(app, app.client.post(f"{app.url}/example").url.path.split("/")[3])
    assert " --" not in tab.get_view("review")
    queue = tab.session.state.get_review()[1]
    assert set(queue.groups["section"]) == set(SECTIONS)
    assert {"leak", "label", "outlier", "duplicate", "variant"} <= set(queue.groups["kind"])
    held_out_ids = queue.source.state.held_out.ids
    assert not queue.findings.filter(column="left")["row"].is_in(held_out_ids).any()
    assert re.search(
        r"Learned.* similar suggestions", tab.post_answer("group=instructive", "accept")
    )


def test_group_answer_leaves_single_answers_and_matches_reach_new_rows(app):
    soil = ["clay", "loam"] * 20 + ["CLAY"] * 3 + ["Loam"] * 2
    frame = pl.DataFrame({"soil": soil, "kg": [f"{n}.5 kg" for n in range(45)]})
    tab = app.upload_files(make_upload(frame))
    assert "3 cells" in tab.get_view("review?search=clay")
    item = re.search(r"item=(\d+)", tab.html)[1]
    tab.post_answer(f"item={item}", "set", 1, value="sand")
    tab.post_answer("column=soil", "reject", None)
    tab.post_answer("search=loam", "set", value="silt")
    tab.post_answer("section=lossless&search=7", "reject")
    tab.post_form("finish")
    cleaned = tab.download_table("cleaned.csv")
    assert cleaned["soil"][40:].to_list() == ["CLAY", "sand", "CLAY", "silt", "silt"]
    assert cleaned["kg"][6:9].to_list() == ["6.5", "7.5 kg", "8.5"]
    tab.post_form("replay", {"data": ("new.csv", "soil,kg\nCLAY,1\nLoam,2\nClay,3\n")})
    assert tab.download_table("applied.csv")["soil"].to_list() == ["CLAY", "silt", "clay"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([f"{day}/03/2024" for day in range(13, 31)], ["13/03/2024", "2024-03-14"]),
        ([f"{n},5" for n in range(20)], ["0,5", "1.5"]),
    ],
)
def test_conversion_by_parsing_is_one_group_whose_cells_can_be_refused(app, texts, expected):
    tab = app.upload_files(make_upload(pl.DataFrame({"x": texts, "n": 1})))
    assert f"All {len(texts)} cells" in tab.get_view("review?section=lossless")
    tab.post_answer("section=lossless", "reject")
    tab.post_form("load-plan", EMPTY_PLAN)
    tab.post_form("finish")
    assert tab.download_table("cleaned.csv")["x"][:2].to_list() == expected


def test_answers_to_rows_and_columns_change_no_other_cell(app):
    frame = make_review_frame()
    tab = app.upload_files(make_upload(pl.concat([frame, frame[3:5]])), **FAST_OPTIONS)
    tab.post_answer("section=leak", "reject")
    tab.post_answer("kind=duplicate", "accept", 0)
    tab.post_answer("kind=duplicate", "set", 1, column="depth", value="deep")
    assert '"depth" cannot be set to "deep"' in tab.alerts and "--" not in tab.alerts
    assert "depth becomes 9" in tab.post_answer(
        "kind=duplicate", "set", 1, column="depth", value="9"
    )
    tab.post_form("finish")
    cleaned, train = (tab.download_table(f"{name}.csv") for name in ("cleaned", "train"))
    assert cleaned["soil"][60:].to_list() == ["clay", "clay"] and cleaned[61, "depth"] == "9"
    assert tab.download_table("split.csv")["part"][60:].to_list() == ["dropped", "train"]
    assert "sold" in train
    tab.post_answer("kind=duplicate", "clear", None)
    assert tab.download_table("decisions.csv")["column", "decision"].rows() == [("sold", "keep")]


def test_skipped_check_is_not_shown_as_passed(app):
    tab = app.upload_files(make_upload(make_mixed_frame(8)))
    assert "Outliers: not checked, as there are too few rows" in tab.get_view("review")


def test_later_choice_that_cannot_run_is_left_out_and_reported(app):
    frame = make_mixed_frame(60, missing_fraction=0.1).drop("y")
    tab = app.upload_files(make_upload(frame))
    tab.get_view("tasks")
    tasks = tab.session.state.get_cleaner().tasks
    while tab.session.project.task_index < tasks.index("outliers"):
        tab.post_form("continue")
    tab.post_form("open", index=tasks.index("outliers"))
    tab.post_form("choose", method="outliers.lof")
    tab.post_form("open", index=tasks.index("imputation"))
    tab.post_form("continue", how="skip")
    assert "cannot run here" in tab.post_form("finish") and tab.view == "result"


def test_new_rows_are_validated_renamed_and_reproduced(app, tmp_path):
    frame = make_mixed_frame(60)["width", "depth"]
    pulcro.clean(frame, plan=["impute.median"]).recipe.save(path := tmp_path / "old.pulcro")
    content = "w;d\n50,5;4,5\nwide;5\n" + "".join(f"{n};5\n" for n in range(40, 60))
    tab = app.upload_files(("copy.zip", path.read_bytes()))
    assert "Is now called w" in tab.post_form("replay", {"data": ("new.csv", content)}, decimal=",")
    renames = {"recipe_name": ["width", "depth"], "renamed": ["w", "d"]}
    assert "--rename" not in tab.get_view("apply?part=findings") + tab.get_view("apply")
    tab.post_form("replay", **renames, quarantine="yes", format="arff")
    tab.check_reproduction(tmp_path, "pulcro-new-rows.zip")
    assert tab.download_table("quarantine.csv")[:, 0].to_list() == ["wide"]
    assert "50.5" in tab.get_view("apply?part=out")
