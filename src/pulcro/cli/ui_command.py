"""The command that starts the web app."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from pulcro.cli.options import make_option
from pulcro.cli.terminal import run_in_terminal
from pulcro.errors import PulcroError
lazy from pulcro.web.server import Server

_UI_PACKAGES = ("starlette", "uvicorn", "python_multipart", "platformdirs")


def start_app(
    data: Annotated[
        list[Path] | None, typer.Argument(help="A table to start with.", metavar="[DATA]")
    ] = None,
    workspace: Annotated[
        Path | None,
        make_option("Where work in progress is kept. Default: your data directory.", "DIR"),
    ] = None,
    port: Annotated[
        int, typer.Option(help="By default, any free port.", metavar="N", min=0, max=65_535)
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Clean a table step by step, in the browser. Nothing leaves this computer."""
    with run_in_terminal():
        if not all(map(find_spec, _UI_PACKAGES)):
            raise PulcroError(
                'The app needs more packages. In the pulcro directory, run: pip install ".[ui]"'
            )
        server = Server.bind_port(data or [], port, workspace)
    server.run(typer.echo, browser=not no_browser)
