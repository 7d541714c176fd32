"""A client for the web app that needs no socket, and helpers that its tests share."""

import asyncio
import io
import re
import shlex
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from html import unescape

import httpx
import polars as pl
from samples import make_mixed_frame, read_directory_files, run_cli

from pulcro.web.server import make_app
from pulcro.web.workspace import Workspace

PORT = 8123
ORIGIN = f"http://127.0.0.1:{PORT}"
# With a fraction of 0, no model is scored.
FAST_OPTIONS = {"target": "y", "model": "linear", "resources": "low", "holdout": "0"}


class BlockingTransport(httpx.BaseTransport):
    """Calls an ASGI app in another thread, because Playwright runs an event loop in this one."""

    def __init__(self, app):
        self._transport, self._executor = httpx.ASGITransport(app), ThreadPoolExecutor(1)

    def handle_request(self, request):
        request.read()
        return self._executor.submit(asyncio.run, self._send_request(request)).result()

    def close(self):
        self._executor.shutdown()

    async def _send_request(self, request):
        response = await self._transport.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)


class App:
    def __init__(self, directory):
        self.directory = directory
        self.start_server()

    def start_server(self):
        self.workspace = Workspace(self.directory, "the-token", max_upload_bytes=1_000_000)
        transport = BlockingTransport(make_app(self.workspace, PORT))
        self.client = httpx.Client(transport=transport, follow_redirects=True, trust_env=False)
        self.url = ORIGIN + self.workspace.root

    def stop_server(self):
        self.client.close()
        self.workspace.close_all()

    def restart_server(self):
        self.stop_server()
        self.start_server()

    def upload_files(self, *files, **options):
        """Open a project of (name, content) pairs. With `options`, continue to the profile."""
        response = self.client.post(f"{self.url}/upload", files=[("data", file) for file in files])
        tab = Tab(self, response.url.path.split("/")[3])
        tab.load_page(response)
        if options:
            tab.post_form("configure", then="read", **options)
        return tab


class Tab:
    """Waits for jobs, and submits the hidden fields of the page that it last loaded."""

    def __init__(self, app, key):
        self.app, self.key, self.url = app, key, f"{app.url}/t/{key}"

    @property
    def session(self):
        return self.app.workspace.open_session(self.key)

    @property
    def alerts(self):
        return unescape(" ".join(re.findall(r'role="alert">(.*?)</p>', self.html, re.S)))

    def get_view(self, view):
        return self.load_page(self.app.client.get(f"{self.url}/{view}"))

    def post_form(self, action, files=None, **fields):
        hidden_fields = dict(re.findall(r'name="(revision|review)" value="(\w+)"', self.html))
        url, data = f"{self.url}/{action}", hidden_fields | fields
        return self.load_page(self.app.client.post(url, data=data, files=files))

    def post_answer(self, query, answer, index=0, **fields):
        """Answer the card at `index` of the review page `query`, or its group if that is None."""
        self.get_view(f"review?{query}")
        if index is not None:
            fields["card"] = re.findall(r'name="card" value="(\d+)"', self.html)[index]
        return self.post_form(f"decide?{query}", answer=answer, **fields)

    def load_page(self, response):
        """Return the visible text of the page, once its job has finished."""
        while "ui-busy" in response.text:
            if job := self.session.job:
                job.join()
            response = self.app.client.get(response.url)
        assert response.status_code in (200, 422), response.text
        self.html, self.view = response.text, response.url.path.rpartition("/")[2]
        return " ".join(unescape(re.sub("<[^>]*>", "", self.html)).split())

    def download_file(self, name):
        return self.app.client.get(f"{self.url}/files/{name}").raise_for_status().content

    def download_table(self, name):
        return pl.read_csv(self.download_file(name), infer_schema=False)

    def check_reproduction(self, directory, archive_name="pulcro-output.zip"):
        command = unescape(re.search(r'id="code-1">(.*?)</code>', self.html, re.S)[1])
        return check_reproduction(self.download_file(archive_name), command, directory)


def check_reproduction(archive, command, directory):
    """Check that `command`, run in the unpacked `archive`, writes its tables, logs and recipe."""
    with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
        zip_file.extractall(directory := directory / "download")
    with chdir(directory):
        result = run_cli(*shlex.split(command)[1:])
    assert result.status == 0, result.err
    # A plan skips the search and the costly checks, which these files describe.
    skipped_names = {"findings.csv", "summary.json", "report.html", ".pulcro-outputs.json"}
    written = read_directory_files(directory / "repeated")
    names = written.keys() - skipped_names
    assert [name for name in names if written[name] != (directory / name).read_bytes()] == []
    assert len(names) > 1
    return directory


def make_upload(frame, name="plants.csv"):
    return name, frame.write_csv().encode()


def make_review_frame(row_count=60):
    """Return a table with a leak, variants, a typo, units, a marker, and an unparsed cell."""
    frame = make_mixed_frame(row_count).select("width", "depth", "soil", "y")
    soil = frame["soil"].scatter([3, 4, 5, 6], ["CLAY", "CLAY", "LOAM", "Lo am"])
    width = frame["width"].cast(pl.String).scatter([7, 8], ["?", "pending"])
    width = width.scatter(range(9, 15), [f"{cm} cm" for cm in range(51, 57)])
    return frame.with_columns(soil, width, sold=pl.col("y").replace({"high": "Y", "low": "N"}))
