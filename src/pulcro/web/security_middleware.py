"""Middleware that checks the Host header, the Origin header and the access token."""

from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # with "no-referrer", form posts would have no Origin
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class SecurityMiddleware:
    """Requires `token` as the first path segment. A cookie would also be sent to other ports."""

    app: ASGIApp
    token: str
    port: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        reason = self._check_request(Headers(scope=scope), scope["path"])
        app = PlainTextResponse(reason, 403) if reason else self.app
        await app(scope, receive, send_with_headers)

    def _check_request(self, headers: Headers, path: str) -> str | None:
        """Return the reason to reject the request, or None if it is allowed."""
        host = headers.get("host")
        if host not in (f"127.0.0.1:{self.port}", f"localhost:{self.port}"):
            return "pulcro accepts requests only at the address that it printed."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "pulcro accepts requests only from its own pages."
        request_token = path.removeprefix("/").partition("/")[0]
        if not compare_digest(request_token.encode(errors="replace"), self.token.encode()):
            return 'Open the full address that "pulcro ui" printed. It changes at every start.'
        return None
