"""Value parsers for columns that hold categories, however they are written."""

from typing import Literal

import polars as pl

from pulcro.core.columns import Column, ColumnKind
from pulcro.core.value_parser import ValueParser
from pulcro.tables.type_inference.bands import detect_bands
from pulcro.tables.type_inference.booleans import (
    TRUTH_VALUES,
    count_spellings,
    find_boolean_pairs,
    get_truth_value,
    normalize_spelling,
)
from pulcro.tables.type_inference.evidence import ColumnEvidence, Detector


class BinaryParser(ValueParser):
    """Converts the boolean words in a column of 0 and 1."""

    repair_key = "repair.variants"

    tag: Literal["binary"] = "binary"
    pair_indices: tuple[int, ...]  # of the `BOOLEAN_PAIRS` that the column uses

    def parse_texts(self, texts: pl.Series, column: Column) -> pl.Series:
        values = [get_truth_value(normalize_spelling(text), self.pair_indices) for text in texts]
        return pl.Series(values, dtype=pl.Boolean).cast(pl.Float64)

    def describe_conversion(self) -> str:
        return "Words for true and false, such as yes and no, were converted to 1 and 0."


def detect_binary(evidence: ColumnEvidence) -> Column | None:
    """Detect a column that is mostly 0 and 1, and otherwise other spellings of the same."""
    cells, preview = evidence.cells, evidence.preview
    if cells.dtype != pl.String:
        return None
    if 2 * sum(map(preview.to_list().count, ("0", "1", "0.0", "1.0"))) <= len(preview):
        return None
    if cells.str.len_bytes().max() == 1 and cells.max() == "1":  # the fast path for clean columns
        return None
    if preview.n_unique() > len(TRUTH_VALUES) or evidence.counts.height > len(TRUTH_VALUES):
        return None
    words = count_spellings(dict(evidence.counts.rows()))
    pair_indices = find_boolean_pairs(words)
    if words.keys() <= {"0", "1"} or any(
        get_truth_value(word, pair_indices) is None for word in words
    ):
        return None
    parser = BinaryParser(pair_indices=pair_indices)
    return Column(kind=ColumnKind.NUMBER, is_integer=True, parser=parser)


CATEGORY_DETECTORS: tuple[Detector, ...] = (detect_binary, detect_bands)
