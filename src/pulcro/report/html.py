"""The HTML report: one offline page without scripts. All text from the table is escaped."""

import re
import unicodedata
from functools import cache
from importlib.resources import files

from markupsafe import Markup, escape
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from pulcro.errors import format_count, format_names
from pulcro.report import (
    charts,
    column_cards,
    geometry,
    messages,
    narrative,
    recommendations,
    task_outcomes,
)
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS, SEVERITIES
from pulcro.report.summary import Summary
lazy from pulcro.report.template_cache import TemplateCache

SECTIONS = ("answers", "findings", "process", "pictures", "columns")
# Leading, trailing and repeated spaces, and any character outside printable ASCII.
_INVISIBLE_CANDIDATES = re.compile(r"\A +| +\Z|  +|[^ -~]")
_WHITESPACE_SYMBOLS = {
    " ": "\N{OPEN BOX}",
    "\t": "\N{RIGHTWARDS ARROW TO BAR}",
    "\n": "\N{PILCROW SIGN}",
}


def show_invisible(value: str) -> Markup:
    """Escape `value` for HTML, and replace each invisible character with a symbol.

    >>> show_invisible("a b\\xa0<c ")
    Markup('a b<i>[U+00A0]</i>&lt;c<i>␣</i>')
    """

    def replace_match(match: re.Match[str]) -> str:
        character = match[0][0]
        if unicodedata.category(character) not in ("Cc", "Cf", "Zs", "Zl", "Zp"):
            return match[0]
        symbol = _WHITESPACE_SYMBOLS.get(character, f"[U+{ord(character):04X}]")
        return f"<i>{symbol * len(match[0])}</i>"

    return Markup(_INVISIBLE_CANDIDATES.sub(replace_match, str(escape(value))))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("pulcro.report"),
        bytecode_cache=TemplateCache(),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.globals.update(
        messages=messages,
        narrative=narrative,
        recommendations=recommendations,
        charts=charts,
        column_cards=column_cards,
        geometry=geometry,
        task_outcomes=task_outcomes,
        ISSUE_DESCRIPTIONS=ISSUE_DESCRIPTIONS,
        SEVERITIES=SEVERITIES,
    )
    environment.filters.update(
        format_score=messages.format_score,
        format_value=messages.format_value,
        format_percent=messages.format_percent,
        format_count=format_count,
        format_names=format_names,
        show_invisible=show_invisible,
    )
    return environment


def stylesheet() -> str:
    """Return the CSS for the design tokens, the base components and all sections."""
    directory = files("pulcro.report") / "templates"
    names = "report.css", "sections.css", "validation.css"
    return "".join((directory / name).read_text("utf-8") for name in names)


def render_template(name: str, **variables: object) -> Markup:
    return Markup(_get_environment().get_template(name).render(variables))


def section(name: str, summary: Summary) -> Markup:
    """Render one of `SECTIONS`, with its own h2 headings and no script, link or inline style."""
    return render_template(f"{name}.html", summary=summary)


def render(summary: Summary) -> str:
    """Render `summary` as a complete HTML page."""
    sections = {name: section(name, summary) for name in SECTIONS}
    variables = {"summary": summary, "sections": sections, "stylesheet": Markup(stylesheet())}
    return str(render_template("report.html", **variables))


def embed_page(page: str) -> str:
    """Return an iframe that shows `page` in a notebook, isolated from the notebook's styles."""
    style = "width: 100%; height: 46em; border: 0"
    return (
        f'<iframe title="pulcro report" sandbox style="{style}" srcdoc="{escape(page)}"></iframe>'
    )
