"""Durable projects, and changes that are checked before they replace anything."""

import io
import json
from threading import Event

import polars as pl
import pytest
import xlsxwriter
from samples import make_mixed_frame
from web_client import FAST_OPTIONS, App, Tab, make_review_frame, make_upload

import pulcro
from pulcro.pipeline.interactive import InteractiveCleaner
from pulcro.recipe.review import compute_checksum
from pulcro.runtime.progress import report_progress
from pulcro.tables.frames import from_frame
from pulcro.web.project import Project

IMAGE = ("photo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
PLAN = ("plan.toml", '[[step]]\nmethod = "repair.markers"\n[[step]]\nmethod = "repair.variants"')


@pytest.fixture
def tab(app):
    return app.upload_files(make_upload(make_review_frame()["width", "soil"]))


def list_decisions(tab):
    return tab.download_table("decisions.csv").rows()


def test_invalid_actions_change_nothing(tab):
    tab.post_answer("search=pending", "set", value="44")
    tab.post_form("finish")
    tab.post_form("replay", files={"data": make_upload(make_review_frame(20)["width", "soil"])})
    project, paths = tab.session.project, set(tab.session.directory.glob("[0-9a-f]*"))
    downloads = [tab.download_file(name) for name in ("cleaned.csv", "applied.csv")]
    bad_decisions = ("d.csv", "row,column,decision,value\n1,width,set,wide\n")
    for action, files, fields in [
        *(("configure", {name: IMAGE}, {}) for name in ("test", "knowledge", "rules")),
        ("configure", None, {"holdout": "2"}),
        ("configure", None, {"exclude": "repair.nothing"}),
        ("configure", None, {"encoding": "utf-16"}),
        ("load-decisions", {"decisions": IMAGE}, {}),
        ("load-decisions", {"decisions": bad_decisions}, {}),
        ("load-plan", {"plan": IMAGE}, {}),
        ("load-plan", {"plan": ("p.toml", '[[step]]\nmethod="impute.mean"\ncolumns=["x"]')}, {}),
        ("choose", None, {"method": "repair.numbers", "parameter.columns": "soil"}),
        ("replay", {"recipe": ("damaged.pulcro", b"PK")}, {}),
        ("replay", {"data": IMAGE}, {}),
        ("finish", None, {"format": "doc"}),
    ]:
        tab.post_form(action, files, **fields)
        assert "Nothing was changed" in tab.alerts and " --" not in tab.alerts, (action, fields)
        assert tab.session.project == project == Project.load(tab.session.directory)
    assert set(tab.session.directory.glob("[0-9a-f]*")) == paths
    assert [tab.download_file(name) for name in ("cleaned.csv", "applied.csv")] == downloads


def test_result_survives_a_format_change_and_a_restart(app, tab):
    tab.post_answer("search=pending", "set", value="44")
    tab.post_form("finish")
    result, train = tab.session.state.get_result(), tab.download_table("train.csv")
    tab.post_form("configure", format="parquet")
    assert tab.session.state.get_result() is result
    app.restart_server()
    assert "Your table is cleaned" in tab.get_view("")
    assert pl.read_parquet(tab.download_file("train.parquet"))["soil"].equals(train["soil"])
    assert str(app.directory / tab.key) in app.client.get(f"{app.url}/home").text


def test_changed_options_keep_the_decisions_that_still_apply(tab):
    tab.post_answer("search=pending", "set", value="44.5")
    tab.post_answer("search=loam&section=applied", "reject")
    decisions = list_decisions(tab)
    tab.post_form("configure", seed="3", impute="none")
    assert list_decisions(tab) == decisions and not tab.alerts
    assert "2 decisions cannot apply" in tab.post_form("configure", header="false")
    tab.post_form("configure", header="")
    assert sorted(list_decisions(tab), key=str) == sorted(decisions, key=str)


def test_decisions_follow_their_rows_when_sheets_are_ticked(app):
    with xlsxwriter.Workbook(content := io.BytesIO()) as workbook:
        for seed, name in enumerate(["Jan", "Feb"]):
            frame = make_mixed_frame(30, seed).select(pl.col("width").cast(pl.String), "soil")
            frame[2 + seed, "width"] = f"lost in {name}"
            frame.rename({"soil": f"soil_{name}"}).write_excel(workbook, name)
    tab = app.upload_files(("months.xlsx", content.getvalue()), sheet="Feb")
    tab.post_answer("search=lost", "set", value="7")
    assert "Not applied yet" in tab.post_form("configure", sheets=["Jan", "Feb"])
    assert tab.session.project.options["sheet"] == "Feb"
    matches = {"header_name": "soil_Feb", "header_match": "soil_Jan"}
    tab.post_form("configure", **matches)
    assert list_decisions(tab) == [("3", "width", "set", "7", None, None, "months.xlsx: Feb")]
    assert "1 decision cannot apply" in tab.post_form("configure", sheets=["Jan"])
    tab.post_form("configure", sheets=["Jan", "Feb"], **matches)
    assert tab.session.project.decisions.table["row"].to_list() == [33]


def test_edited_input_file_gets_no_decision_on_other_rows(app, tmp_path):
    frame = make_review_frame().select("width", "soil")
    frame.write_csv(path := tmp_path / "given.csv")
    app.workspace.initial_paths = [path]
    tab = Tab(app, app.client.get(f"{app.url}/").url.path.split("/")[3])
    tab.post_answer("search=pending", "set", value="44")
    assert tab.key in str(app.client.get(f"{app.url}/").url)
    app.restart_server()
    frame.reverse().write_csv(path)
    assert "1 decision cannot apply" in tab.get_view("decisions") and not list_decisions(tab)
    app.restart_server()
    frame.write_csv(path)
    assert len(list_decisions(tab)) == 1
    app.client.post(f"{tab.url}/delete")
    assert path.exists() and not any(app.directory.iterdir())


def test_downloaded_decisions_and_plan_restore_the_result(app, tab, tmp_path):
    tab.post_answer("search=pending", "set", value="44")
    tab.post_answer("search=clay&section=applied", "set", value="=silt")
    tab.post_answer("section=lossless", "reject", None)
    assert len(tab.session.project.decisions) == 8
    files = {name: (name, tab.download_file(name)) for name in ("decisions.csv", "plan.toml")}
    tab.post_form("finish")
    frame = make_review_frame()["width", "soil"]
    frame.write_csv(tmp_path / "plants.csv")
    (tmp_path / "decisions.csv").write_bytes(files["decisions.csv"][1])
    result = pulcro.clean(tmp_path / "plants.csv", decisions=tmp_path / "decisions.csv")
    assert result.plan.encode() == files["plan.toml"][1] == tab.download_file("plan.toml")
    for field, name in {"decisions": "decisions.csv", "plan": "plan.toml"}.items():
        other_tab = app.upload_files(make_upload(frame))
        other_tab.post_form(f"load-{field}", files={field: files[name]})
        other_tab.post_form("finish")
        assert other_tab.download_file("changes.csv") == tab.download_file("changes.csv")


def test_review_step_of_an_old_plan_becomes_decisions(app):
    frame = make_review_frame().cast(pl.String)
    plan = f"""{PLAN[1]}
        [[step]]
        method = "review"
        source = "{compute_checksum(from_frame(frame))}"
        decisions = [
            {{about = "leak", answer = "accept", column = "sold"}},
            {{about = "spelling", answer = "reject", column = "soil", cell = "CLAY"}},
            {{about = "outlier", answer = "accept", row = 2}},
        ]"""
    tab = app.upload_files(make_upload(frame), **FAST_OPTIONS)
    assert "repair.variants" in tab.post_form("load-plan", files={"plan": ("plan.toml", plan)})
    tab.post_form("finish")
    train = tab.download_table("train.csv")
    assert len(train) == len(frame) - 1 and "CLAY" in train["soil"] and "sold" not in train
    assert "Repair cells" in tab.post_form("edit-plan")


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 2}', "newer pulcro"), ('{"format', "is damaged")]
)
def test_unreadable_project_is_listed_and_left_as_it_is(app, content, message):
    tab = app.upload_files(("t.csv", b"a,b\n1,2\n3,4\n"))
    app.restart_server()
    path = app.directory / tab.key / "project.json"
    assert json.loads(path.read_text())["format"] == 1
    path.write_text(content)
    assert message in app.client.get(f"{app.url}/home").text
    assert message in app.client.get(f"{tab.url}/read").text and path.read_text() == content


def test_project_is_open_in_one_app_at_a_time(app):
    tab, other_app = app.upload_files(("t.csv", b"a,b\n1,2\n3,4\n")), App(app.directory)
    assert "open in another pulcro" in other_app.client.get(f"{tab.url}/read").text
    assert "open in another pulcro" in other_app.client.post(f"{tab.url}/delete").text
    app.restart_server()
    assert "Is this your table?" in Tab(other_app, tab.key).get_view("read")
    other_app.stop_server()


def test_answer_that_cannot_be_saved_is_not_shown_as_made(tab, monkeypatch):
    def fail_to_save(*_):
        raise OSError("No space left on device")

    tab.get_view("review")
    monkeypatch.setattr(Project, "save", fail_to_save)
    tab.post_answer("search=pending", "accept")
    assert "No space left" in tab.alerts and not list_decisions(tab)


def test_job_reports_progress_and_can_be_cancelled(app, tab, monkeypatch):
    started = Event()

    def run_forever(*_):
        while True:
            report_progress("Processing rows")
            started.set()
            Event().wait(0.01)

    monkeypatch.setattr(InteractiveCleaner, "diagnose", run_forever)
    app.client.get(f"{tab.url}/profile")
    assert started.wait(120) and "Processing rows" in app.client.get(f"{tab.url}/status").text
    job = tab.session.job
    assert "You cancelled" in tab.post_form("cancel?from=profile") and "Try again" in tab.html
    job.join(60)
    monkeypatch.undo()
    assert not job.is_alive() and "What pulcro found" in tab.post_form("retry?from=profile")
