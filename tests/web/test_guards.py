"""Access control, escaping, upload limits and file permissions."""

import sys

import polars as pl
import pytest
from samples import run_cli
from starlette.routing import Route
from web_client import FAST_OPTIONS, ORIGIN, make_review_frame, make_upload

from pulcro.report.html import SECTIONS
from pulcro.web.form_data import MAX_UPLOAD_FILES
from pulcro.web.routes import ROUTES

TABLE = ("table.csv", b"a,b\n1,2\n3,4\n")
MARKUP = "\"'><x-x a=1>"


def list_requests(key):
    """Return the method and path of a request to each route."""
    return [
        (method, route.path.format(key=key, name="decisions.csv"))
        for route in ROUTES
        if isinstance(route, Route)
        for method in route.methods - {"HEAD"}
    ] + [("GET", "/static/app.js")]


@pytest.mark.parametrize(
    ("root", "headers"),
    [
        *((root, {}) for root in ("", "/the-toke", "/the-token2", "/é")),
        ("/the-token", {"Host": "elsewhere.invalid"}),
        ("/the-token", {"Host": "127.0.0.1"}),
        ("/the-token", {"Origin": "http://elsewhere.invalid"}),
        ("/the-token", {"Origin": "http://127.0.0.1"}),
        ("/the-token", {"Origin": "null"}),
    ],
)
def test_every_route_refuses_a_wrong_token_host_or_origin(app, root, headers):
    directory = app.workspace.create_directory()
    for method, path in list_requests(directory.name):
        response = app.client.request(method, ORIGIN + root + path, headers=headers)
        assert response.status_code == 403 and "the-token" not in response.text, path
    assert list(app.directory.iterdir()) == [directory]


def test_every_route_sends_the_security_headers_and_survives_an_empty_request(app):
    tab = app.upload_files(TABLE)
    for method, path in sorted(list_requests(tab.key), key=lambda item: "delete" in item[1]):
        response = app.client.request(method, app.url + path, headers={"Origin": ORIGIN})
        policy = response.headers["content-security-policy"]
        assert response.status_code < 500 and "default-src 'none'" in policy, path
        assert "unsafe" not in policy and response.url.host == "127.0.0.1"
    assert tab.key not in app.client.get(f"{app.url}/home").text


def test_no_route_opens_a_directory_that_is_not_a_project(app):
    tab = app.upload_files(TABLE)
    app.restart_server()
    (app.directory / tab.key).rename(directory := app.directory / "other")
    for method, path in list_requests("other"):
        response = app.client.request(method, app.url + path)
        assert "/other/" not in path or "delete" in path or response.status_code == 404
    assert (directory / "project.json").exists()


def test_markup_in_cells_column_names_and_file_names_is_escaped(app):
    frame = make_review_frame().with_columns(pl.col("soil", "y") + MARKUP)
    frame = frame.with_columns(frame["width"].scatter(0, MARKUP)).rename(lambda n: n + MARKUP)
    renamed_frame = frame.rename({"depth" + MARKUP: MARKUP})
    tab = app.upload_files(make_upload(frame, "'><x-x a=1>.csv"), make_upload(renamed_frame))
    pages = [tab.html]

    def record_page(_):
        pages.append(tab.html)

    matches = {"header_name": MARKUP, "header_match": "depth" + MARKUP}
    record_page(tab.post_form("configure", **FAST_OPTIONS | matches | {"target": "y" + MARKUP}))
    record_page(tab.post_form("configure", exclude=MARKUP))
    for part in [*SECTIONS, "findings-table"]:
        record_page(tab.get_view(f"profile?part={part}"))
    record_page(tab.get_view(f"review?search={MARKUP}&column={MARKUP}"))
    for group in tab.session.state.get_review()[1].groups["group"]:
        record_page(tab.post_answer(f"group={group}", "set", value=MARKUP))
    record_page(tab.get_view("decisions"))
    record_page(tab.get_view("tasks?method=repair.variants"))
    record_page(tab.post_form("choose", method="repair.variants", **{"parameter.typos": MARKUP}))
    plan = f'[[step]]\nmethod = "delete.columns"\nbecause = """{MARKUP}"""'
    record_page(tab.post_form("load-plan", files={"plan": ("plan.toml", plan)}))
    record_page(tab.post_form("finish"))
    for part in [*SECTIONS, "cleaned-table", "changes-table"]:
        record_page(tab.get_view(f"result?part={part}"))
    new_rows = make_upload(frame.rename({"depth" + MARKUP: "new" + MARKUP}))
    record_page(tab.post_form("replay", files={"data": new_rows}))
    pages += [app.client.get(f"{app.url}/home").text, tab.download_file("report.html").decode()]
    assert [page for page in pages if "<x-x" in page or "&lt;x-x" not in page] == []


def test_oversized_and_too_numerous_uploads_leave_nothing(app):
    big_file = {"data": ("big.csv", b"1" * app.workspace.max_upload_bytes)}
    assert app.client.post(f"{app.url}/upload", files=big_file).status_code == 413
    files = [("data", (f"{index}.csv", TABLE[1])) for index in range(MAX_UPLOAD_FILES + 1)]
    response = app.client.post(f"{app.url}/upload", files=files)
    assert "at most 1,000 files" in response.text and "Drop a table here" in response.text
    assert not any(app.directory.iterdir())
    assert "at most 1,000 files" in app.upload_files(TABLE).post_form("configure", files=files)


def test_upload_name_is_never_a_path_and_only_outputs_are_served(app):
    tab = app.upload_files(("../..\\chosen.csv", TABLE[1]))
    [file] = tab.session.project.data
    assert file.name == "chosen.csv" and not list(app.directory.parent.rglob("*chosen*"))
    for name in (file.stored_name, "project.json"):
        assert app.client.get(f"{tab.url}/files/{name}").status_code == 404


@pytest.mark.skipif(sys.platform == "win32", reason="It has no permission bits.")
def test_stored_project_is_readable_only_by_its_owner(app):
    tab = app.upload_files(TABLE, seed="1")
    app.restart_server()
    paths = [app.directory / tab.key, *(app.directory / tab.key).iterdir()]
    assert [path.stat().st_mode & 0o077 for path in paths] == [0, 0, 0]


def test_server_binds_loopback_and_startup_errors_have_a_hint(server, monkeypatch, tmp_path):
    def start_app(*arguments, workspace=tmp_path):
        return run_cli("ui", "--no-browser", "--workspace", workspace, *arguments).err

    assert server.host == "127.0.0.1"
    assert "Choose another --port" in start_app("--port", server.port)
    assert "There is no file" in start_app(tmp_path / "absent.csv")
    (tmp_path / "file").touch()
    assert "Choose another --workspace" in start_app(workspace=tmp_path / "file")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[ui]"' in start_app()
