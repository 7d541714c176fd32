"""Benchmark the app's paging, filtering and decisions with a large table loaded.

python benchmarks/app.py [--rows 500000] [--parts review result]

The server runs in this process. CPU time includes the client, and all of Polars' threads.
"""

import argparse
import re
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import httpx
import numpy as np
import polars as pl

MAX_RESPONSE_SECONDS = 0.3
REPEAT_COUNT = 3
PARTS = ("review", "result")


def write_table(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 10, (6, row_count)).round(2)
    signal = numbers[0] + numbers[1] + rng.normal(0, 2, row_count)
    numbers[2:][rng.random((4, row_count)) < 0.02] = np.nan
    columns = {f"x{index}": values for index, values in enumerate(numbers)}
    columns["soil"] = rng.choice(
        ["clay", "loam", "sand", "Clay "], row_count, p=[0.4, 0.3, 0.29, 0.01]
    )
    cities = np.array(["Hamburg", "Munich", "Cologne", "Frankfurt", "Stuttgart"], "U10")
    columns["city"] = rng.choice(cities, row_count)
    for row in rng.choice(row_count, row_count // 1000, replace=False):  # typos
        city, position = columns["city"][row], rng.integers(1, 6)
        columns["city"][row] = city[:position] + chr(rng.integers(97, 123)) + city[position:]
    weights = pl.Series(rng.normal(70, 9, row_count).round(2)).cast(pl.String)
    columns["weight"] = weights.zip_with(pl.Series(rng.random(row_count) < 0.7), weights + " kg")
    columns["y"] = np.where((signal > 105) != (rng.random(row_count) < 0.03), "high", "low")
    pl.DataFrame(columns).fill_nan(None).write_csv(path)


def wait_until_ready(client: httpx.Client, response: httpx.Response) -> httpx.Response:
    """Poll the URL of `response` until its background job finishes, and return the response."""
    while "ui-busy" in response.text:
        time.sleep(0.3)
        response = client.get(response.url)
    if error_match := re.search('role="alert">(.*)</p>', response.raise_for_status().text):
        sys.exit(error_match[1])
    return response


class Project:
    """Submits the hidden fields of the last page, and records the time of each request."""

    def __init__(self, client: httpx.Client, url: str) -> None:
        self.client, self.timings = client, {}
        self.page = wait_until_ready(client, client.get(url))
        self.url = str(self.page.url).rpartition("/")[0]

    def get_view(self, view: str) -> None:
        self.page = self.client.get(f"{self.url}/{view}")

    def post_form(self, action: str, **fields: str) -> None:
        hidden_fields = dict(re.findall(r'name="(revision|review)" value="(\w+)"', self.page.text))
        self.page = self.client.post(f"{self.url}/{action}", data=hidden_fields | fields)

    def wait_for_job(self) -> None:
        self.page = wait_until_ready(self.client, self.page)

    def measure_request(
        self, name: str, request: Callable[..., None], *arguments, **fields
    ) -> None:
        start = time.process_time(), time.perf_counter()
        request(*arguments, **fields)
        seconds = time.process_time() - start[0], time.perf_counter() - start[1]
        assert self.page.is_success and not self.page.history, name
        assert "ui-busy" not in self.page.text and 'role="alert"' not in self.page.text, name
        self.timings.setdefault(name, []).append(seconds)

    def measure_views(self, *views: str) -> None:
        for view in views * REPEAT_COUNT:
            self.measure_request(view, self.get_view, view)

    def measure_answers(self, suffix: str) -> None:
        for query in ("section=suggested&kind=label", "group=instructive", "section=lossless"):
            self.get_view(f"review?{query}")
            cards = re.findall(r'name="card" value="(\d+)"', self.page.text)
            assert cards, query
            for card in cards[:REPEAT_COUNT]:
                name = f"answer one: {query}{suffix}"
                self.measure_request(
                    name, self.post_form, f"decide?{query}", answer="reject", card=card
                )


def measure_review(project: Project) -> None:
    project.get_view("review")
    project.wait_for_job()
    filters = [
        "search=kg",
        "search=7",
        "column=weight&show=open",
        "kind=label",
        "group=instructive",
    ]
    project.measure_views("read", "read?page=9999", "review", "review?section=lossless&page=9999")
    project.measure_views(*(f"review?{query}" for query in filters))
    project.measure_answers("")
    for answer in ("reject", "clear", "undo") * REPEAT_COUNT:
        name = f"{answer}: the largest group"
        project.get_view("review?section=lossless")
        project.measure_request(name, project.post_form, "decide?section=lossless", answer=answer)
        if answer == "undo" and len(project.timings[name]) < REPEAT_COUNT:
            project.post_form("decide?section=lossless", answer="clear")
    project.measure_answers(", after it")
    project.measure_views("review?show=decided&page=9999", "decisions?page=9999")


def measure_result(project: Project) -> None:
    for view in ("profile", "tasks"):
        project.get_view(view)
        project.wait_for_job()
    project.post_form("finish")
    project.wait_for_job()
    project.measure_views("profile", "profile?part=findings-table&page=9999", "tasks?page=9999")
    project.measure_views(*(f"result?part={part}" for part in ("", "process", "columns")))
    project.measure_views(*(f"result?part={n}-table&page=9999" for n in ("cleaned", "changes")))


@contextmanager
def run_server(directory: Path) -> Iterator[str]:
    """Serve `directory`/table.csv in a thread, and yield its URL."""
    import uvicorn

    from pulcro.web.server import Server, make_app
    from pulcro.web.workspace import Workspace

    listener = Server.bind_port([], 0, directory).listener
    host, port = listener.getsockname()
    workspace = Workspace(directory, secrets.token_urlsafe(), [directory / "table.csv"])
    config = uvicorn.Config(make_app(workspace, port), log_level="error", lifespan="off")
    server = uvicorn.Server(config)
    (thread := Thread(target=server.run, args=[[listener]])).start()
    try:
        yield f"http://{host}:{port}{workspace.root}/"
    finally:
        server.should_exit = True
        thread.join()
        workspace.close_all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_table(Path(directory) / "table.csv", arguments.rows)
        with (
            run_server(Path(directory)) as url,
            httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client,
        ):
            project = Project(client, url)
            project.post_form("configure", target="y", model="linear", resources="low")
            project.wait_for_job()
            for part in arguments.parts:
                {"review": measure_review, "result": measure_result}[part](project)
    print(f"{'request':<56}{'median CPU':>12}{'max CPU':>10}{'max wall':>10}")
    for name, timings in project.timings.items():
        cpu, wall = zip(*timings, strict=True)
        print(f"{name:<56}{statistics.median(cpu):>10.3f} s{max(cpu):>8.3f} s{max(wall):>8.3f} s")
    max_seconds = max(wall for timings in project.timings.values() for _, wall in timings)
    print(f"\nWith {arguments.rows:,} rows the slowest request took {max_seconds:.3f} s.")
    print(f"The limit is {MAX_RESPONSE_SECONDS} s.")
    sys.exit(max_seconds > MAX_RESPONSE_SECONDS)


if __name__ == "__main__":
    main()
