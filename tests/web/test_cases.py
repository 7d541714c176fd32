"""Case files in the app."""

import json

from samples import make_mixed_frame
from web_client import make_upload

OPTIONS = {"target": "y", "exclude": "labels\nrepair\nfeatures", "resources": "low"}


def test_a_result_offers_its_case_and_an_upload_gives_advice(app, disable_scoring):
    tab = app.upload_files(make_upload(make_mixed_frame(120)), **OPTIONS)
    tab.post_form("finish")
    content = tab.download_file("cases.json")
    [case] = json.loads(content)["cases"]
    assert case["table"] == "plants.csv" and case["outcomes"]

    tab.post_form("configure", {"cases": ("cases.json", b"[]")})
    assert "cannot be used as a case file" in tab.alerts
    case["table"] = "last year"
    case["outcomes"] = [["outliers", "outliers.clip", "", 9, 0.1, True]]
    content = json.dumps({"pulcro_cases": 1, "cases": [case]})
    tab.post_form("configure", {"cases": ("cases.json", content)})
    assert "last year" in tab.get_view("profile")
    tab.post_form("finish")
    cases = json.loads(tab.download_file("cases.json"))["cases"]
    assert [case["table"] for case in cases] == ["last year", "plants.csv"]


def test_cases_mode_measures_a_step_that_the_user_chooses(app):
    tab = app.upload_files(make_upload(make_mixed_frame(120)), mode="cases", **OPTIONS)
    tab.get_view("tasks")
    index = tab.session.state.get_cleaner().tasks.index("outliers")
    while tab.session.project.task_index < index:
        tab.post_form("continue")
    tab.post_form("open", index=index)
    assert "a model scores (ROC AUC)" in tab.post_form("choose", method="outliers.lof")
