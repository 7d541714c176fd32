"""Repair of mojibake, invisible characters and leftover escape sequences."""

import html
import re
from contextlib import suppress
from functools import cache

import numpy as np
import polars as pl
lazy import ftfy

from pulcro.algorithms.scored_repair import DECISIVE_SCORE
from pulcro.core.columns import ColumnKind, Role
from pulcro.core.costs import Cost
from pulcro.core.findings import IssueKind
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Table
from pulcro.methods.repair.base import ScoredColumnRepair
from pulcro.methods.repair.marker_scores import LIKELY_SCORE, POSSIBLE_SCORE
from pulcro.tables.type_inference.cells import map_unique

# The encodings in which UTF-8 is commonly decoded by mistake.
_LEGACY_ENCODINGS = ("latin-1", "cp1252", "cp1250", "cp1251", "mac-roman")
# Soft hyphen, word joiner and byte order mark.
_INVISIBLE = r"[\u00ad\u2060\ufeff]"
# Zero-width space, joiners and direction marks. Persian, Thai, Hebrew and emoji need them.
_SCRIPT_CONTROL = r"[\u200b-\u200f\u202a-\u202e\u2066-\u2069]"
_ANY_INVISIBLE = f"{_INVISIBLE}|{_SCRIPT_CONTROL}"
_NEEDS_CONTROLS = (
    r"[\p{L}--\p{Latin}--\p{Greek}--\p{Cyrillic}--\p{Han}--\p{Hiragana}--\p{Katakana}--\p{Hangul}"
    r"--\p{Common}]|[\p{Extended_Pictographic}--[©®™]]"
)
# An apostrophe inside a word as SQL dialects escape it, and an HTML character reference.
_ESCAPE = r"\w(''|\\')[^\W\d]|&(#[0-9]{2,5}|amp|apos|quot|nbsp);"


@register_method("repair.text", approach="Repair")
class TextRepair(ScoredColumnRepair[None]):
    """Decode mojibake such as MÃ¡laga, and remove invisible characters from categories.

    It also suggests removing escapes that an export left behind, as in O''Neill and AT&amp;T.
    Joiners and direction marks stay in the scripts that need them, and free text keeps all its
    invisible characters. Avoid it for text that quotes encoding errors on purpose.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"city": ["MÃ¡laga", "Madrid", "Málaga"]})
    >>> steps.RepairText().fit_transform(X)["city"].to_list()
    ['Málaga', 'Madrid', 'Málaga']
    """

    accepted_kinds = frozenset({ColumnKind.CATEGORY, ColumnKind.TEXT})
    roles = frozenset({Role.FEATURE, Role.GROUP})
    normalizes_target = True
    issue_kind = IssueKind.MALFORMED
    cost = Cost(30)

    def fit(self, train: Table) -> dict[str, None]:
        return dict.fromkeys(self.list_supported_columns(train))

    def repair_column(self, column_state: None, name: str, column: Table) -> Table:
        cells = column[name]
        if cells.dtype != pl.String or not cells.str.contains(r"[^\x00-\x7f]|''|\\'|&\S+;").any():
            return column
        texts = cells.drop_nulls().unique()
        repaired = _decode_mojibake(texts)
        if column.columns[name].kind is ColumnKind.CATEGORY:
            repaired = _remove_invisible_characters(repaired)
        # Only where nothing else changed, since a cell has one score and this is not decisive.
        repaired = repaired.zip_with(repaired != texts, _remove_escapes(texts))
        is_changed = repaired != texts
        if not is_changed.any():
            return column
        values = cells.replace(texts.filter(is_changed), repaired.filter(is_changed))
        return column.with_values({name: values})

    def score_changes(
        self, state: dict[str, None], name: str, rows: Table, values: pl.Series, /
    ) -> FloatArray:
        scores = map_unique(
            rows[name], lambda texts: pl.Series([_score_decoding(text) for text in texts])
        )
        return np.where(
            values == map_unique(rows[name], _remove_escapes), LIKELY_SCORE, scores.to_numpy()
        )

    def explain_change(self, state: dict[str, None], name: str, rows: Table) -> pl.Series:
        is_mojibake = map_unique(rows[name], lambda texts: _decode_mojibake(texts) != texts)
        return pl.select(
            pl.when(is_mojibake)
            .then(pl.lit("It is text that was decoded with the wrong encoding."))
            .when(rows[name].str.contains(_ESCAPE) & ~rows[name].str.contains(_ANY_INVISIBLE))
            .then(pl.lit("It contains an escape sequence of SQL or HTML."))
            .otherwise(pl.lit("It contains an invisible character."))
        ).to_series()


def _remove_escapes(texts: pl.Series) -> pl.Series:
    def decode_escape(match: re.Match[str]) -> str:
        return match[0].replace(match[1], "'") if match[1] else html.unescape(match[0])

    escaped = texts.filter(texts.str.contains(_ESCAPE) & ~texts.str.contains("<"))  # not markup
    return texts.replace(
        escaped,
        pl.Series([re.sub(_ESCAPE, decode_escape, text) for text in escaped], dtype=pl.String),
    )


def _remove_invisible_characters(texts: pl.Series) -> pl.Series:
    if not texts.str.contains(_ANY_INVISIBLE).any():
        return texts
    texts = texts.str.replace_all(_INVISIBLE, "")
    return texts.zip_with(
        texts.str.contains(_NEEDS_CONTROLS), texts.str.replace_all(_SCRIPT_CONTROL, "")
    )


@cache
def _build_mojibake_pattern() -> str:
    """Return a pattern for a multi-byte UTF-8 sequence in any of `_LEGACY_ENCODINGS`.

    It is a vectorized filter, so that ftfy sees few valid texts.
    """

    def build_class(first_byte: int, last_byte: int, encoding: str) -> str:
        characters = (
            bytes([byte]).decode(encoding, "ignore") or chr(byte)
            for byte in range(first_byte, last_byte + 1)
        )
        return "[" + "".join(rf"\u{ord(character):04x}" for character in characters) + "]"

    return "|".join(
        f"{build_class(*lead_bytes, encoding)}{build_class(0x80, 0xBF, encoding)}{{{length}}}"
        for encoding in _LEGACY_ENCODINGS
        for lead_bytes, length in (((0xC2, 0xDF), 1), ((0xE0, 0xF4), 2))
    )


def _decode_mojibake(texts: pl.Series) -> pl.Series:
    candidates = texts.filter(texts.str.contains(_build_mojibake_pattern()))
    if candidates.is_empty():
        return texts
    return texts.replace(candidates, [_decode_text(text)[0] for text in candidates])


def _decode_text(text: str) -> tuple[str, bool]:
    """Return `text` decoded, and whether all of it was valid UTF-8 in another encoding."""
    decoded, operations = ftfy.fix_encoding_and_explain(text)
    if decoded != text:
        return decoded, {operation.action for operation in operations or ()} == {"encode", "decode"}
    # ftfy misses Cyrillic read as cp1251, which is still all letters. Three sequences confirm it.
    with suppress(UnicodeError):
        decoded = text.encode("sloppy-windows-1251").decode()
    return decoded if len(_list_non_ascii(decoded)) >= 3 else text, True


def _list_non_ascii(text: str) -> set[str]:
    return {character for character in text if not character.isascii()}


def _score_decoding(text: str) -> float:
    """Return the probability that `text` is mojibake, or 1 if decoding does not change it.

    >>> [_score_decoding(text) for text in ("LeÃ³n", "20 Â°C", "12 Å²", "café â€“ bar")]
    [1.0, 1.0, 0.6, 0.9]
    """
    if not re.search(_build_mojibake_pattern(), text):
        return DECISIVE_SCORE
    decoded, is_exact = _decode_text(text)
    if decoded == text:
        return DECISIVE_SCORE
    if not is_exact:
        return LIKELY_SCORE
    # Valid text can be a two-byte sequence by chance: a capital and a symbol, as in CAFÉ® or Å².
    characters = _list_non_ascii(decoded)
    if len(characters) != 1 or any(ord(character) >= 0x800 for character in characters):
        return DECISIVE_SCORE
    (character,) = characters
    if character.islower() and re.search(rf"[A-Z]{{2}}{character}(?![a-zA-Z])", decoded):
        return POSSIBLE_SCORE
    is_in_word = character.isalpha() and re.search(f"[a-z]{character}|{character}[a-zA-Z]", decoded)
    is_latin_1 = ord(character) <= 0xFF and re.search("[ÂÃ]", text)
    return DECISIVE_SCORE if is_in_word or is_latin_1 else POSSIBLE_SCORE
