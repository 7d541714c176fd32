"""Type inference and parsing: the grammars of numbers and dates, and per-column decisions."""

from pulcro.tables.type_inference.inference import infer_types
from pulcro.tables.type_inference.parsing import parse_columns

__all__ = ["infer_types", "parse_columns"]
