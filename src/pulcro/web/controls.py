"""The control for each option of `clean` and `apply`. Forms and messages share its label."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Control:
    label: str
    help: str = ""
    default: str = "Auto-detect"  # describes the empty value
    choices: Mapping[str, str] = field(default_factory=dict)  # the label of each value
    limits: Mapping[str, float | str] = field(default_factory=dict)  # for a number
    reference: str = "{}"  # how a message refers to it, given the quoted label


_FORMATS = {"csv": "CSV", "parquet": "Parquet", "xlsx": "Excel", "arff": "ARFF"}
_METRICS = {
    "accuracy": "Accuracy (classification)",
    "balanced_accuracy": "Balanced accuracy (classification)",
    "f1": "F1 (classification)",
    "average_precision": "Average precision (classification)",
    "log_loss": "Log loss (classification)",
    "rmse": "Root mean squared error (regression)",
    "r2": "R² (regression)",
}
_MODELS = {
    "linear": "Linear",
    "tree": "Decision tree",
    "knn": "Nearest neighbors",
    "boosting": "Gradient boosting",
    "forest": "Random forest",
}
CONTROLS = {
    "separator": Control(
        "Separator",
        choices={",": "Commas", ";": "Semicolons", "\t": "Tabs", "|": "Pipes", " ": "Spaces"},
    ),
    "header": Control(
        "Header", choices={"true": "A line has the column names", "false": "The file has no header"}
    ),
    "decimal": Control("Decimal separator", choices={".": "Point: 1234.5", ",": "Comma: 1234,5"}),
    "day_first": Control(
        "Date order", choices={"true": "Day first: 31/01/2024", "false": "Month first: 01/31/2024"}
    ),
    "skip": Control("Lines above the header", "Titles and notes to skip.", limits={"min": 0}),
    "encoding": Control("Encoding", "Such as utf-8 or windows-1252, if characters look wrong."),
    "sheet": Control("Sheets", "A sheet's name, several separated by /, or all."),
    "join": Control("Join files on", "Tick the key columns to put the files side by side."),
    "target": Control(
        "Column to predict",
        "This target lets pulcro find leaks and wrong labels, and measure what helps.",
        "None: only clean the table",
    ),
    "task": Control(
        "Task",
        "For clustering or association rules, choose no column to predict.",
        choices={
            "classification": "Classification: predict a class",
            "regression": "Regression: predict a number",
            "clustering": "Clustering: find similar rows",
            "association": "Association rules: find values that go together",
        },
    ),
    "group": Control(
        "Rows are grouped by",
        "Such as a patient: all their rows stay on one side of a split.",
        choices={"none": "Nothing"},
    ),
    "time": Control(
        "Rows are ordered in time by",
        "The score then comes from the latest rows.",
        choices={"none": "Nothing"},
    ),
    "types": Control(
        "Type", choices={"number": "Number", "category": "Category", "date": "Date", "text": "Text"}
    ),
    "keep": Control("Keep unchanged"),
    "ignore": Control("Role: Ignored"),
    "impute": Control(
        "Impute missing values",
        default="In the training and test tables",
        choices={"all": "In the cleaned table too", "none": "Nowhere"},
    ),
    "accept_above": Control(
        "Minimum probability for applying suggestions",
        "Such as 0.9. Left empty, only certain changes are applied.",
        "",
        limits={"min": 0.01, "max": 1, "step": "any"},
    ),
    "exclude": Control(
        "Never run", "Such as balance, or repair.slips:age for one column. One on each line.", ""
    ),
    "holdout": Control(
        "Held-out fraction",
        "For the final score: 0.2 is a fifth of the rows, and 0 trains on all rows.",
        "0.2",
        limits={"min": 0, "max": 0.99, "step": "any"},
    ),
    "mode": Control(
        "Advice is applied",
        default="If it measurably helps",
        choices={
            "cases": "If it helped on similar tables (faster)",
            "rules": "Always, without evaluation",
        },
    ),
    "metric": Control("Metric", default="The default for the task", choices=_METRICS),
    "model": Control("Evaluation model", default="A panel of four models", choices=_MODELS),
    "resources": Control("Search", default="Normal", choices={"low": "Quick", "high": "Thorough"}),
    "seed": Control("Random seed", "The same seed gives the same result.", "0", limits={"min": 0}),
    "knowledge": Control("Knowledge file", "Domain knowledge about the data: TOML, OWL or SKOS."),
    "test": Control("Your own test rows", "They are scored instead of held-out rows."),
    "rules": Control("Your own rules", "An OWL file with SWRL rules."),
    "cases": Control("Your own cases", "A cases.json from an earlier result, for better advice."),
    "format": Control("Save the tables as", default="", choices=_FORMATS),
    "decisions": Control("Review", reference="the {} screen"),
    "plan": Control("Load a plan"),
    "rename": Control("Renamed columns", reference="a match under {}"),
    "quarantine": Control("Set aside the rows that fail a check"),
}
ROLES = {
    "feature": "Feature",
    "target": "Target",
    "identifier": "Identifier",
    "group": "Group",
    "time": "Time",
    "ignored": "Ignored",
}
