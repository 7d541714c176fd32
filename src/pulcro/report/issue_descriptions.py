"""The title, meaning and advice for each kind of finding."""

from typing import NamedTuple


class IssueDescription(NamedTuple):
    title: str
    unit: str  # "cell", "row" or "column"; empty for a table-level finding
    severity: str
    badge_label: tuple[str, ...]  # badge text on a column card, followed by its plural if irregular
    meaning: str
    advice: str


# The icon and label of each severity, highest first, so that color is never the only signal.
SEVERITIES = {"bad": ("!", "Serious"), "warn": ("▲", "Warning"), "info": ("i", "Note")}

ISSUE_DESCRIPTIONS = {
    "suspected_leak": IssueDescription(
        "Suspected target leakage",
        "column",
        "bad",
        ("suspected leak",),
        "A column predicts the target suspiciously well. If it is recorded after the target, a "
        "model will score well here and fail on new rows.",
        "If it is only known after the target is, run again with --ignore.",
    ),
    "leak": IssueDescription(
        "Target leakage",
        "column",
        "bad",
        ("leak",),
        "A column reveals the target. A model would look perfect here and fail on new rows.",
        "Exclude these columns. If one is known before the target is, --keep restores it.",
    ),
    "target_shift": IssueDescription(
        "Target shift",
        "",
        "warn",
        ("target shift",),
        "The target changes with the row order or in the latest period. The order then leaks it, "
        "and new rows may differ from the training rows.",
        "If the rows are sorted by the target, shuffle them before any split of your own. If they "
        "are in time order, test on the latest rows with --time.",
    ),
    "malformed": IssueDescription(
        "Unparsed values",
        "cell",
        "warn",
        ("unparsed value",),
        "Numbers, dates or whole lines that cannot be parsed as they are written.",
        "Values without a repair stay unchanged. Resolve them with --type or --decisions.",
    ),
    "disguised": IssueDescription(
        "Disguised missing values",
        "cell",
        "warn",
        ("disguised missing value",),
        "Placeholders such as ? or -999 that stand for a missing value.",
        "Review the suggested ones: they can be real values. --decisions overrides any.",
    ),
    "invalid": IssueDescription(
        "Invalid values",
        "cell",
        "warn",
        ("invalid value",),
        "Values that violate a declared constraint, or appear to be off by a power of ten.",
        "Check them against the source.",
    ),
    "inconsistent": IssueDescription(
        "Inconsistent values",
        "cell",
        "warn",
        ("inconsistent value",),
        "Values that conflict with other values in their row.",
        "Check them against the source: either column may be the wrong one.",
    ),
    "identifier": IssueDescription(
        "Identifiers",
        "column",
        "info",
        ("identifier",),
        "Columns that identify a row instead of describing it.",
        "Exclude them from training, or a model memorizes them. --keep restores one.",
    ),
    "missing": IssueDescription(
        "Missing values",
        "column",
        "warn",
        ("missing value",),
        "Cells without a value. Most models cannot use such rows.",
        "They are imputed for the model. The cleaned table is imputed only with --impute all.",
    ),
    "imbalance": IssueDescription(
        "Class imbalance",
        "",
        "info",
        ("imbalanced",),
        "A model can score well by ignoring a rare class.",
        "Evaluate a model by its recall on each class.",
    ),
    "constant": IssueDescription(
        "Constant columns",
        "column",
        "info",
        ("constant",),
        "Columns with the same value in every row.",
        "Drop them: they carry no information.",
    ),
    "redundant": IssueDescription(
        "Redundant columns",
        "column",
        "info",
        ("redundant",),
        "Columns that carry the same information as another column.",
        "Drop one of each pair, if you want a smaller table.",
    ),
    "dimensionality": IssueDescription(
        "High dimensionality",
        "",
        "info",
        ("high-dimensional",),
        "With many columns, a model may overfit: it learns chance patterns.",
        "Drop the columns that you know to be irrelevant.",
    ),
    "variant": IssueDescription(
        "Category variants",
        "cell",
        "warn",
        ("category variant",),
        "Different spellings of one category. A model treats each as a separate category.",
        "Review the suggested ones: a rare category can be real. --decisions overrides any.",
    ),
    "contradiction": IssueDescription(
        "Conflicting labels",
        "row",
        "warn",
        ("conflicting label",),
        "Rows that have the same features but different labels.",
        "Check the labels, or add a column that distinguishes these rows.",
    ),
    "label": IssueDescription(
        "Label noise",
        "row",
        "warn",
        ("suspect label",),
        "Rows that may be mislabelled: their features suggest a different target value.",
        "Review them from the top: the first are the most likely to be wrong.",
    ),
    "outlier": IssueDescription(
        "Outliers",
        "row",
        "info",
        ("outlier",),
        "Rows with an extreme value, or with values that rarely go together.",
        "An outlier is not necessarily an error. Review the highest scores.",
    ),
    "duplicate": IssueDescription(
        "Duplicate rows",
        "row",
        "info",
        ("duplicate",),
        "Rows that equal an earlier one, identifiers included.",
        "Check whether they are separate observations.",
    ),
}
