"""Fixtures: an ASGI client that submits the app's forms, a server, and a browser."""

import os
import shutil
from threading import Thread
from types import SimpleNamespace

import pytest
import uvicorn
from web_client import App

from pulcro.runtime.workers import configure_threads
from pulcro.web.server import Server, make_app
from pulcro.web.workspace import Workspace

CHROMIUM_ARGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run"),
]


@pytest.fixture(autouse=True)
def one_blas_thread():
    """Limit BLAS to one thread, as `Server.run` does."""
    with configure_threads(None):
        yield


@pytest.fixture
def app(tmp_path):
    (directory := tmp_path / "workspace").mkdir()
    yield (app := App(directory))
    app.stop_server()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    listener = Server.bind_port([], 0, directory).listener
    host, port = listener.getsockname()
    workspace = Workspace(directory, "the-token")
    config = uvicorn.Config(make_app(workspace, port), log_level="error", lifespan="off")
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=[[listener]])
    thread.start()
    yield SimpleNamespace(
        workspace=workspace, host=host, port=port, url=f"http://{host}:{port}{workspace.root}"
    )
    server.should_exit = True
    thread.join()
    workspace.close_all()


@pytest.fixture(scope="session")
def browser_context():
    from playwright.sync_api import sync_playwright

    # The headless shell takes less CPU time than the full browser.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Debian's chromium.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGS)
        context = browser.new_context(reduced_motion="reduce")
        context.set_default_timeout(180_000)  # the first use of a kernel compiles it
        yield context
        browser.close()


@pytest.fixture(scope="session")
def shared_page(browser_context):
    page, violations = browser_context.new_page(), []
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or violations.append(r.url))
    page.on("console", lambda m: "Security Policy" in m.text and violations.append(m.text))
    page.on("pageerror", lambda error: violations.append(error))
    return page, violations


@pytest.fixture
def page(server, shared_page):
    """The home page. An external request, a CSP violation or a script error fails the test."""
    page, violations = shared_page
    violations.clear()
    page.goto(f"{server.url}/home")
    yield page
    assert violations == []
