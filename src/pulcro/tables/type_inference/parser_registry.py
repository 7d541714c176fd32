"""The ordered registry of value parsers. Importing it makes their tags loadable from recipes."""

import polars as pl

from pulcro.core.columns import Column
from pulcro.tables.type_inference.category_parsers import CATEGORY_DETECTORS
from pulcro.tables.type_inference.date_parsers import DATE_DETECTORS
from pulcro.tables.type_inference.evidence import ColumnEvidence
from pulcro.tables.type_inference.quantity_parsers import QUANTITY_DETECTORS

# Categories come first, because a band such as 1-5 may resemble a date or a quantity.
DETECTORS = (*CATEGORY_DETECTORS, *DATE_DETECTORS, *QUANTITY_DETECTORS)


def detect_parser(evidence: ColumnEvidence) -> Column | None:
    """Return the column of the first detector that matches `evidence` and its declared kind."""
    cells = evidence.cells
    if not (cells.dtype == pl.String or cells.dtype.is_numeric()) or not cells.count():
        return None
    for detect in DETECTORS:
        column = detect(evidence)
        if column is not None and evidence.declared_kind in (None, column.kind):
            return column
    return None
