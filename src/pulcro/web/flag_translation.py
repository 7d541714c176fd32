"""Rewrites the library's messages, which name command-line flags, to name the app's controls."""

import re

from markupsafe import Markup, escape

from pulcro.web.controls import CONTROLS

# The flags that are not named after their option, as (option, value).
_FLAG_ALIASES = {
    "type": ("types", None),
    "header": ("header", "true"),
    "no-header": ("header", "false"),
    "day-first": ("day_first", "true"),
    "month-first": ("day_first", "false"),
}
_FLAG = (
    r"(?<![\w-])--(?P<flag>[a-z]+(?:-[a-z]+)*)"
    r"(?P<argument> (?:COL=)?(?P<value>\w+)| (?:\"|&#34;)(?P<mark>[.,])(?:\"|&#34;))?"
)
_COMMAND_SENTENCE = r" ?(?:\"|&#34;)pulcro methods[^.]*?(?:\.\w+)?(?:\"|&#34;) [a-z ]+\."
# The user's text is quoted in a message, and in a report also has an element of its own.
_TEXT_PATTERN = re.compile(rf'{_COMMAND_SENTENCE}|{_FLAG}|(?P<literal>"[^"\n]*")')
_MARKUP_PATTERN = re.compile(
    rf"{_FLAG}|(?P<literal>&#34;.*?&#34;|<svg(?s:.*?)</svg>"
    r'|<(?P<tag>\w+) class="[^"]*\b(?:cell|name)\b(?s:.*?)</(?P=tag)>'
    r"|<(?:t[hd]|h\d)\b[^<]*|<[^>]*>)"
)
_OPTION_ERROR_PATTERN = re.compile(r"^(\w+)(?= cannot be )")


def translate_message(text: str) -> str:
    """Replace each flag in `text`, except within quotes, by the label of its control.

    >>> print(translate_message('"--keep" has no header. Use --skip 2 --no-header, or --keep it.'))
    "--keep" has no header. Use “Lines above the header” 2 “Header: The file has no header”, \
or “Keep unchanged” it.
    """
    text = _OPTION_ERROR_PATTERN.sub(lambda match: _format_control(match[1]) or match[1], text)
    return _TEXT_PATTERN.sub(_translate_match, text.replace('with "pulcro clean"', "in this app"))


def translate_markup(markup: Markup) -> Markup:
    """Apply `translate_message` to the sentences of a report section."""
    return Markup(
        _MARKUP_PATTERN.sub(lambda match: match["literal"] or _escape_flag(match), str(markup))
    )


def _escape_flag(match: re.Match[str]) -> str:
    return str(escape(_translate_match(match).replace("&#34;", '"')))


def _translate_match(match: re.Match[str]) -> str:
    if not (flag := match["flag"]):
        return match["literal"] or ""
    name, alias_value = _FLAG_ALIASES.get(flag, (flag.replace("-", "_"), None))
    argument, value = match["argument"] or "", alias_value or match["value"] or match["mark"]
    if name == "engine":
        return "the command line's Dask engine" + argument.removeprefix(" dask")
    if name not in CONTROLS:
        return match[0]
    is_choice = value in CONTROLS[name].choices
    is_redundant = (is_choice and not alias_value) or CONTROLS[name].label.endswith(argument)
    suffix = "" if is_redundant else argument
    text = f"{_format_control(name, value if is_choice else None)}{suffix}"
    starts_sentence = not match.start() or match.string.endswith((". ", ">"), 0, match.start())
    return text[0].upper() + text[1:] if starts_sentence else text


def _format_control(name: str, value: str | None = None) -> str | None:
    if not (control := CONTROLS.get(name)):
        return None
    label = f"{control.label}: {control.choices[value]}" if value else control.label
    return control.reference.format(f"“{label}”")
