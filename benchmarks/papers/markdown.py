"""Formatting of scores as Markdown tables."""

import numpy as np


def format_cell(get_scores, model, metric):
    """Format the mean and standard deviation of `metric` across folds."""
    if get_scores is None:
        return ""
    values = get_scores(model, metric)
    if np.isnan(values).any():
        return "failed"
    digits = 1 if metric != "MAE" or values.mean() >= 5 else 2 if values.mean() >= 0.1 else 4
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"


def format_table(text_headers, numeric_headers, rows):
    """Format `rows` as a table with left-aligned text columns, then right-aligned numeric ones."""
    lines = [f"| {' | '.join(row)} |" for row in [[*text_headers, *numeric_headers], *rows]]
    return "\n".join(
        [lines[0], "|" + "---|" * len(text_headers) + "---:|" * len(numeric_headers), *lines[1:]]
    )


def format_credits(manifest, tables):
    """Format a table of the author and publisher of each dataset in `tables`."""
    names_by_credit = {}
    for study_table in tables:
        names_by_credit.setdefault(manifest[study_table.name]["credit"], {})[
            f"`{study_table.name}`"
        ] = None
    return format_table(
        ["Table", "Origin"],
        [],
        [[", ".join(table_names), credit] for credit, table_names in names_by_credit.items()],
    )
