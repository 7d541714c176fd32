"""Server startup and shutdown."""

import errno
import os
import secrets
import signal
import socket
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Self

import platformdirs
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount
from starlette.types import ASGIApp

from pulcro.errors import PulcroError
from pulcro.evaluation.models import suppress_warnings
from pulcro.runtime.workers import configure_threads
from pulcro.tables import reading
from pulcro.web.routes import ROUTES
from pulcro.web.screens.home import show_error
from pulcro.web.security_middleware import SecurityMiddleware
from pulcro.web.workspace import Workspace

HOST = "127.0.0.1"


def make_app(workspace: Workspace, port: int) -> ASGIApp:
    app = Starlette(
        routes=[Mount(workspace.root, routes=ROUTES)],
        exception_handlers={HTTPException: show_error},
        max_body_size=workspace.max_upload_bytes,
    )
    app.state.workspace = workspace
    return SecurityMiddleware(app, workspace.token, port)


def create_workspace_directory(directory: Path | None) -> Path:
    """Create `directory`, or by default one in the user's data directory, and return its path."""
    directory = directory or platformdirs.user_data_path("pulcro", appauthor=False) / "projects"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise PulcroError(
            f'Cannot keep projects in "{directory}": {error.strerror}. Choose another --workspace.'
        ) from error
    return directory.resolve()


@dataclass(frozen=True)
class Server:
    listener: socket.socket
    data: Sequence[Path]
    directory: Path  # of the workspace

    @classmethod
    def bind_port(cls, data: Sequence[Path], port: int, directory: Path | None) -> Self:
        if data:
            reading.list_files(data)  # a mistyped path fails in the terminal
        directory = create_workspace_directory(directory)
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            raise PulcroError(
                f"Cannot listen on port {port}: it is in use, or not allowed. Choose another "
                "--port, or omit it."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delay
        return cls(listener, data, directory)

    def run(self, echo: Callable[[str], None], browser: bool) -> None:
        """Serve until Ctrl-C."""
        os.umask(0o077)  # for the output files, which the library creates
        for name in {"SIGTERM", "SIGHUP"} & set(signal.Signals.__members__):
            signal.signal(signal.Signals[name], signal.default_int_handler)
        port = self.listener.getsockname()[1]
        with (
            suppress(KeyboardInterrupt),
            # Both are process-wide: hold them here, so that one job's exit cannot reset them.
            configure_threads(None),
            suppress_warnings(),
        ):
            workspace = Workspace(self.directory, secrets.token_urlsafe(24), self.data)
            config = uvicorn.Config(
                make_app(workspace, port),
                log_level="warning",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=1,
            )
            address = f"http://{HOST}:{port}{workspace.root}/"
            echo(
                f"pulcro is at {address}\nKeep the address to yourself. Ctrl-C stops the app.\n"
                f"Your work is saved in {self.directory}"
            )
            if browser:
                Thread(target=webbrowser.open, args=[address], daemon=True).start()
            try:
                uvicorn.Server(config).run([self.listener])
            finally:
                workspace.close_all()
