"""Which wrong cells any method could repair from the table alone. It uses the ground truth."""

import polars as pl
from cell_comparison import is_correct, is_marker
from rapidfuzz import process
from rapidfuzz.distance import OSA

MIN_KEY_AGREEMENT = 0.95  # of the clean rows that share a key, with their group's usual value


def mask_derivable(dirty, before, expected):
    """Mask the cells whose clean value is one edit or a normalization away, or is in the row."""
    texts = [
        cells.fill_null("").str.strip_chars().str.to_lowercase() for cells in (before, expected)
    ]
    distances = process.cpdist(*(cells.to_list() for cells in texts), scorer=OSA.distance)
    number = before.str.replace_all(",", "").str.extract(r"(-?\d*\.?\d+)")
    mask = pl.Series(distances <= 1) | is_marker(expected)
    mask |= number.is_not_null() & is_correct(number, expected)
    mask |= texts[0].str.contains(texts[1], literal=True) & (texts[1].str.len_chars() > 2)
    for other in dirty:
        mask |= other.eq_missing(expected)
    return mask


def mask_implied(clean, expected, is_valid):
    """Mask the cells whose clean value follows from one clean key or from both adjacent rows."""
    mask = expected.eq_missing(expected.shift(1)) & expected.eq_missing(expected.shift(-1))
    for key in (column for column in clean if column.name != expected.name):
        cells = pl.DataFrame({"key": key, "value": expected, "is_valid": is_valid}).with_columns(
            size=pl.len().over("key"),
            count=pl.len().over("key", "value"),
            has_witness=pl.col("is_valid").any().over("key", "value"),
        )
        is_usual = 2 * cells["count"] > cells["size"]
        if (is_usual.filter(cells["size"] > 1).mean() or 0) >= MIN_KEY_AGREEMENT:
            mask |= is_usual & cells["has_witness"]
    return mask


def compute_ceilings(dirty, clean, wrong_masks):
    """Return two shares of the cells in `wrong_masks`, which has one mask for each column.

    A cell is recoverable if its clean value is derivable or occurs in its column. That bounds
    recall from above, but includes random swaps, which nothing can undo. It is determined if the
    value is derivable or implied, which estimates the recall of a perfect method.
    """
    recoverable_count = determined_count = 0
    for before, expected, is_wrong in zip(dirty, clean, wrong_masks, strict=True):
        if is_wrong.any():
            is_derivable = mask_derivable(dirty, before, expected)
            is_in_column = expected.is_in(before.drop_nulls().implode()).fill_null(False)
            is_implied = mask_implied(clean, expected, before.is_not_null() & ~is_wrong)
            recoverable_count += (is_wrong & (is_derivable | is_in_column)).sum()
            determined_count += (is_wrong & (is_derivable | is_implied)).sum()
    wrong_count = sum(mask.sum() for mask in wrong_masks)
    return {
        "Recoverable": recoverable_count / wrong_count,
        "Determined": determined_count / wrong_count,
    }
