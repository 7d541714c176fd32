"""A client that drives the app through its forms, as a browser does."""

import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from app import wait_until_ready


@contextmanager
def start_app():
    """Yield an `AppClient` of a new server process, and the id of that process."""
    command = [sys.executable, "-m", "pulcro", "ui", "--no-browser", "--workspace"]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([*command, directory], stdout=subprocess.PIPE, text=True) as server,
        httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client,
    ):
        try:
            yield AppClient(client, server.stdout.readline().split()[-1].rstrip("/")), server.pid
        finally:
            server.terminate()


class AppClient:
    """It works on one project at a time."""

    def __init__(self, client, base_url):
        self.client, self.base_url, self.project_url = client, base_url, None

    def upload_files(self, paths):
        page = self._post_form(f"{self.base_url}/upload", [("data", path) for path in paths], {})
        self.project_url = str(page.url).rpartition("/")[0]

    def post_action(self, action, **fields):
        """Submit the form `action`. A field whose value is a path is an upload."""
        files = [(name, value) for name, value in fields.items() if isinstance(value, Path)]
        texts = {name: value for name, value in fields.items() if not isinstance(value, Path)}
        page = wait_until_ready(self.client, self.client.get(f"{self.project_url}/read"))
        revision = re.search(r'name="revision" value="(\d+)"', page.text)[1]
        self._post_form(f"{self.project_url}/{action}", files, {"revision": revision, **texts})

    def download_file(self, name):
        self.client.get(f"{self.project_url}/files/{name}").raise_for_status()

    def delete_project(self):
        self.client.post(f"{self.project_url}/delete").raise_for_status()

    def _post_form(self, url, files, fields):
        with ExitStack() as stack:
            uploads = [(field, stack.enter_context(path.open("rb"))) for field, path in files]
            return wait_until_ready(self.client, self.client.post(url, data=fields, files=uploads))
