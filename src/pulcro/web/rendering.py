"""Template rendering. Autoescaping ensures that table contents are never treated as markup."""

from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse

from pulcro.errors import format_count, format_names
from pulcro.report import messages as report_messages
from pulcro.report.html import show_invisible
from pulcro.report.narrative import describe_step
from pulcro.web import messages
from pulcro.web.controls import CONTROLS, ROLES
from pulcro.web.flag_translation import translate_message
from pulcro.web.form_data import MAX_UPLOAD_FILES

MAX_TEXT_LENGTH = 300


def render_cell(text: str | None, max_length: int = MAX_TEXT_LENGTH) -> Markup:
    if text is None:
        return Markup('<span class="gap">missing</span>')
    text = text[:max_length] + "…" * (len(text) > max_length)
    return Markup('<span class="cell">{}</span>').format(show_invisible(text))


def shorten_name(name: str, max_length: int) -> str:
    """Cut out the middle of a long `name`, because survey columns differ at their end.

    >>> shorten_name("Which dessert do you have? - Fudge", 16)
    'Which de…- Fudge'
    """
    if len(name) <= max_length:
        return name
    return f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"


_environment = Environment(
    loader=PackageLoader("pulcro.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(
    render_cell=render_cell,
    format_count=format_count,
    format_names=format_names,
    describe_step=describe_step,
    report_messages=report_messages,
    messages=messages,
    CONTROLS=CONTROLS,
    ROLES=ROLES,
    MAX_UPLOAD_FILES=MAX_UPLOAD_FILES,
)
_environment.filters.update(
    format_integer="{:,}".format, translate=translate_message, shorten=shorten_name
)


def render_template(
    request: Request, template: str, status: int = 200, **context: Any
) -> HTMLResponse:
    def build_query(**changes: Any) -> str:
        """Return the request's query string with `changes`. None removes a parameter."""
        query = {**request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value is not None})

    session = context.setdefault("session", None)
    base_context = {
        "workspace": request.app.state.workspace,
        "query": request.query_params,
        "build_query": build_query,
        "view": template,
        "alerts": session.take_messages() if session and template != "progress" else [],
    }
    page = _environment.get_template(f"{template}.html").render(base_context | context)
    return HTMLResponse(page, status)


def redirect_to(url: str) -> RedirectResponse:
    """Return a 303 redirect, so that reloading the page does not resubmit the form."""
    return RedirectResponse(url, 303)
