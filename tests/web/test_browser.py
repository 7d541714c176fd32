"""End-to-end tests in a real browser: what is on screen is what runs, and no work is lost."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest
import xlsxwriter
from samples import make_mixed_frame
from web_client import check_reproduction, make_review_frame

import pulcro
from pulcro import examples

pytestmark = pytest.mark.xdist_group("browser")  # so that only one worker starts it
FIND_PAGE_DEFECTS = """() => {
    const ids = [...document.querySelectorAll("[id]")].map((element) => element.id);
    return [...document.querySelectorAll("input:not([type=hidden]), select, textarea, button, a")]
        .filter((control) => !(control.labels?.length || control.ariaLabel
            || control.matches("button, a") && control.textContent.trim()))
        .map((control) => control.outerHTML)
        .concat(ids.filter((id, index) => ids.indexOf(id) < index));
}"""
DISPATCH_KEYS = """(keys) => keys.forEach((key) =>
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })))"""
SOIL = ["clay", "loam", "sand"] * 12 + ["CLAY", "Loam", "SAND", "Clay", "LOAM"]
SOIL_FRAME = pl.DataFrame({"soil": SOIL, "cm": ["?", *map(str, range(40))]})


def wait_for_page(page):
    page.wait_for_selector("main:not(:has(.ui-busy))")
    page.wait_for_load_state()
    assert page.evaluate(FIND_PAGE_DEFECTS) == []  # unlabeled controls and repeated ids


def click_and_wait(page, text, selector="button"):
    with page.expect_navigation():
        page.locator(selector, has_text=text).first.click()
    wait_for_page(page)


def drop_files(page, *paths):
    """Drop `paths` on the page's heading, as the operating system does."""
    box, protocol = page.locator("h1").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 5, "y": box["y"] + 5, "data": data}
        protocol.send("Input.dispatchDragEvent", event)
    protocol.detach()


def open_files(page, *paths):
    with page.expect_navigation():
        drop_files(page, *paths)
    wait_for_page(page)


def open_view(page, view):
    page.goto(f"{page.url.partition('?')[0].rpartition('/')[0]}/{view}")
    wait_for_page(page)


def open_frame(page, directory, frame, view, target=None):
    frame.write_csv(directory / "my plants (2).csv")
    open_files(page, directory / "my plants (2).csv")
    if target:
        page.select_option("#target", target)
        page.click("text=More options")
        page.select_option("#model", "linear")
        page.select_option("#resources", "low")
        page.fill("#holdout", "0")
        click_and_wait(page, "Apply the changes")
    open_view(page, view)


def answer_by_keys(page, keys, decided_count):
    page.keyboard.type(keys)
    page.wait_for_function(
        f"() => document.querySelectorAll('.ui-decided').length == {decided_count}"
    )


def download_table(page, name):
    response = page.request.get(f"{page.url.partition('?')[0].rpartition('/')[0]}/files/{name}")
    return pl.read_csv(response.body(), infer_schema=False)


def list_step_keys(page):
    return page.locator(".ui-steps").first.locator("code").all_inner_texts()


def test_finish_right_after_an_answer_gives_the_result(page, tmp_path):
    open_frame(page, tmp_path, SOIL_FRAME, "review?column=soil")
    page.keyboard.type("r")
    click_and_wait(page, "Finish with the advice")
    assert page.inner_text("h1") == "Your table is cleaned"
    assert download_table(page, "cleaned.csv")["soil"][36:38].to_list() == ["CLAY", "loam"]


def test_shortcuts_type_on_an_answered_finding_and_undo_the_last_answer(page, tmp_path):
    open_frame(page, tmp_path, SOIL_FRAME.with_columns(site=1), "review?column=soil")
    answer_by_keys(page, "a", 1)
    answer_by_keys(page, "u", 0)
    page.evaluate(DISPATCH_KEYS, [*"rktkarst", "Enter"])  # all before the first response
    page.wait_for_selector(".ui-decision:has-text('karst')")
    answer_by_keys(page, "kt", 1)
    page.wait_for_selector("[name=value]:focus")
    page.keyboard.type("tundra\n")
    page.wait_for_selector(".ui-decision:has-text('tundra')")
    page.keyboard.type("u")
    page.wait_for_selector(".ui-decision:has-text('karst')")
    open_view(page, "review?kind=constant")  # a finding without a value
    page.keyboard.type("tarrau")
    page.wait_for_selector("[role=alert]:has-text('no value to type')")
    assert download_table(page, "decisions.csv")["match", "value"].rows() == [("CLAY", "karst")]


def test_removed_repair_stays_removed_and_an_accepted_merge_holds(page, tmp_path):
    open_frame(page, tmp_path, SOIL_FRAME, "review?column=soil")
    answer_by_keys(page, "a", 1)
    click_and_wait(page, "Continue to the tasks", "a")
    for key in ("repair.variants", "repair.markers"):
        click_and_wait(page, "Remove", f"[aria-label='Remove {key}']")
    click_and_wait(page, "Finish with the advice")
    cleaned = download_table(page, "cleaned.csv")
    assert cleaned["soil"][36:38].to_list() == ["clay", "Loam"] and cleaned[0, "cm"] == "?"


def test_previewing_a_method_instead_replaces_one_step(page, tmp_path):
    open_frame(page, tmp_path, SOIL_FRAME, "tasks?method=repair.variants")
    keys = list_step_keys(page)
    page.fill("[name='parameter.accept_above']", "0.5")
    click_and_wait(page, "Preview this instead")
    assert list_step_keys(page) == keys and "accept_above = 0.5" in page.inner_text(".ui-steps")
    open_view(page, "tasks?method=repair.constraints")
    page.select_option("[name=replace]", label="repair.dates")
    click_and_wait(page, "Preview this instead")
    assert list_step_keys(page) == [key.replace("dates", "constraints") for key in keys]


def test_outdated_tab_is_refused(page, tmp_path):
    open_frame(page, tmp_path, SOIL_FRAME, "review?column=soil")
    with page.context.new_page() as other_page:
        other_page.goto(page.url)
        answer_by_keys(page, "r", 1)
        other_page.keyboard.type("aa")
        assert "out of date" in other_page.inner_text("[role=alert]")
    assert download_table(page, "decisions.csv")["decision"].to_list() == ["reject"]


def test_corrected_label_leak_and_own_choices_reach_the_result(page, tmp_path):
    X, y = examples.plants(120, wrong=3)
    frame = X["stem", "root"].with_columns(y, sold=(y == "tall").cast(int))
    frame[10, "root"] = None
    open_frame(page, tmp_path, frame, "review?column=sold", "size")
    answer_by_keys(page, "r", 1)
    click_and_wait(page, "Continue to the tasks", "a")
    while page.inner_text("h1") != "Impute missing values":
        click_and_wait(page, re.compile("[cC]ontinue"))
    click_and_wait(page, "impute.mean", ".ui-methods a")
    for name in ("root", "sold"):
        page.check(f"[name='parameter.columns'][value={name}]")
    click_and_wait(page, "Preview this instead")
    click_and_wait(page, "Apply and continue")
    click_and_wait(page, "Open", "[aria-label='Open repair cells']")
    click_and_wait(page, "Skip this task")
    assert "Your choice" in page.inner_text(".ui-tasks li:has-text('Impute')")
    assert "Skipped" in page.inner_text(".ui-tasks li:has-text('Repair cells')")

    open_view(page, "review?column=sold")
    page.keyboard.type("a")
    page.wait_for_selector(".ui-decision:has-text('Dropped')")
    open_view(page, "review?kind=label&search=1")
    answer_by_keys(page, "a", 1)
    assert "short in every table" in page.inner_text(".ui-decision")
    click_and_wait(page, "Finish with the advice")
    steps = page.inner_text("section:has(> h2:text('Cleaning steps'))")
    assert re.search("Imputed 1 .*\nYour choice", steps) and "Repair cells\nSkipped" in steps
    train, cleaned = (download_table(page, f"{name}.csv") for name in ("train", "cleaned"))
    assert "sold" not in train and train[1, "size"] == cleaned[1, "size"] == "short" != y[1]


def test_read_names_each_ticked_sheet_and_shows_a_declared_type(page, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "months.xlsx") as workbook:
        for seed, name in enumerate(["Jan", "Feb", "Mar"]):
            frame = make_mixed_frame(12, seed)["width", "shoots"]
            frame.rename({"shoots": "Qty" if seed == 2 else "Quantity"}).write_excel(workbook, name)
    (tmp_path / "known.toml").write_text('[columns.Quantity]\ntype = "category"')
    open_files(page, tmp_path / "months.xlsx")
    for name in ("Jan", "Feb", "Mar"):
        page.get_by_label(name, exact=True).check()
    click_and_wait(page, "Apply the changes")
    page.get_by_label("Qty").select_option("Quantity")
    click_and_wait(page, "Use these matches")
    assert 'from the sheets "Jan", "Feb" and "Mar"' in page.inner_text(".lead")
    type_option = page.locator("[aria-label='Type of Quantity'] :checked")
    assert type_option.inner_text().startswith("Number")
    page.set_input_files("#knowledge", tmp_path / "known.toml")
    click_and_wait(page, "Apply the changes")
    assert type_option.inner_text().startswith("Category")


def test_command_shown_for_the_example_runs_in_the_download(page, tmp_path):
    click_and_wait(page, "Try the example")
    page.click("text=More options")
    page.select_option("#mode", "rules")
    click_and_wait(page, "Continue")
    click_and_wait(page, "Clean in one click")
    with page.expect_download() as download:
        page.click("text=Download all files")
    check_reproduction(download.value.path().read_bytes(), page.inner_text("#code-1"), tmp_path)


def test_too_many_files_get_a_message_and_a_dropped_recipe_opens(page, tmp_path):
    paths = [tmp_path / f"{index}.csv" for index in range(1001)]
    for path in paths:
        path.write_text("cm\n?\n5\n")
    drop_files(page, *paths)
    assert "at most 1,000 files" in page.inner_text("[role=alert]")
    recipe = pulcro.clean(SOIL_FRAME["cm",], plan=["repair.markers", "impute.median"]).recipe
    recipe.save(tmp_path / "recipe.pulcro")
    open_files(page, tmp_path / "recipe.pulcro")
    open_files(page, paths[0])
    assert download_table(page, "applied.csv")["cm"].null_count() == 0


@contextmanager
def run_app_process(directory, stop_signal):
    arguments = [sys.executable, "-m", "pulcro", "ui", "--no-browser", "--workspace", directory]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().split()[-1].decode()
        finally:
            process.send_signal(stop_signal)
        assert process.wait(60) in (0, -signal.SIGKILL) and not process.stderr.read()


@pytest.mark.skipif(sys.platform == "win32", reason="It has no signals.")
def test_review_resumes_after_the_server_is_killed_and_restarted(page, tmp_path):
    directory = tmp_path / "workspace"
    with run_app_process(directory, signal.SIGKILL) as url:
        page.goto(url)
        open_frame(page, tmp_path, make_review_frame()["soil", "width"], "review?section=applied")
        answer_by_keys(page, "r", 1)
    page.keyboard.type("ka")
    assert "not responding" in page.inner_text("[role=alert]")
    with run_app_process(directory, signal.SIGINT) as url:
        page.goto(url)
        click_and_wait(page, "my plants (2).csv", "a")
        open_view(page, "review?section=applied&show=decided")
        assert page.inner_text("[aria-pressed=true]").startswith("Keep as typed")
    paths = [directory, *directory.rglob("*")]
    assert [path.stat().st_mode & 0o077 for path in paths] == [0] * 4
