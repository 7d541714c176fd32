"""Options that are shared between commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

_COLUMNS_PANEL, _READING_PANEL = "Columns", "Reading (auto-detected by default)"
_EVALUATION_PANEL, _KNOWLEDGE_PANEL = "Evaluation", "Knowledge"
_DISTRIBUTED_PANEL, _CHANGES_PANEL = "Distributed execution", "What may change"
MULTI_VALUE_OPTIONS = ("--keep", "--ignore", "--fail-on", "--join", "--type", "--exclude")


def make_option(help_text: str, metavar: str | None, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel=panel)


Data = Annotated[
    list[Path],
    typer.Argument(help="One or more files, or a directory of similar files.", metavar="DATA"),
]
Target = Annotated[str | None, make_option("The column to predict.", "COL")]
Task = Annotated[
    str | None,
    make_option(
        "classification, regression, clustering or association.", "TASK", _COLUMNS_PANEL, "--task"
    ),
]
Group = Annotated[
    str | None,
    make_option("Keep each group on one side of a split; or none.", "COL", _COLUMNS_PANEL),
]
Time = Annotated[
    str | None, make_option("Split by time, testing on later rows; or none.", "COL", _COLUMNS_PANEL)
]
Keep = Annotated[
    list[str] | None, make_option("Never change or drop these.", "COL...", _COLUMNS_PANEL)
]
Ignore = Annotated[
    list[str] | None,
    make_option("Pass these through; do not use them as features.", "COL...", _COLUMNS_PANEL),
]
Types = Annotated[
    list[str] | None,
    make_option("number, category, date or text.", "COL=TYPE...", _COLUMNS_PANEL, "--type"),
]
Impute = Annotated[
    str | None,
    make_option(
        "Where missing values are imputed. model (default): the training and test tables; "
        "all: cleaned.csv too.",
        "model|all|none",
        _CHANGES_PANEL,
    ),
]
Exclude = Annotated[
    list[str] | None,
    make_option(
        "Never run this method or family, or not on this column.", "METHOD[:COL]...", _CHANGES_PANEL
    ),
]
AcceptAbove = Annotated[
    float | None,
    make_option("Apply every suggestion whose score is at least P.", "P", _CHANGES_PANEL),
]
Decisions = Annotated[
    Path | None,
    make_option(
        "findings.csv with a column decision: accept, reject or set.", "FILE", _CHANGES_PANEL
    ),
]
Knowledge = Annotated[
    Path | None,
    make_option("Domain knowledge about the data: TOML, OWL or SKOS.", "FILE", _KNOWLEDGE_PANEL),
]
Join = Annotated[
    list[str] | None,
    make_option(
        "Join the files or sheets on this key instead of concatenating.", "COL...", _KNOWLEDGE_PANEL
    ),
]
Rules = Annotated[
    Path | None, make_option("Your own advice rules, in SWRL.", "FILE", _KNOWLEDGE_PANEL)
]
Cases = Annotated[
    Path | None,
    make_option(
        "Your own past runs: read for advice, and extended by --mode auto.",
        "FILE",
        _KNOWLEDGE_PANEL,
    ),
]
Seed = Annotated[int, make_option("The same seed gives the same output.", "N")]
Jobs = Annotated[int | None, make_option("Threads to use; by default, or with -1, all cores.", "N")]

Engine = Annotated[
    str,
    make_option(
        "dask runs on a cluster, for tables larger than memory.", "local|dask", _DISTRIBUTED_PANEL
    ),
]
Scheduler = Annotated[
    str | None,
    make_option(
        "A Dask cluster that you trust; by default, a local one.", "ADDRESS", _DISTRIBUTED_PANEL
    ),
]

Holdout = Annotated[
    float, make_option("Fraction of rows held out as the test set.", "FRACTION", _EVALUATION_PANEL)
]
Test = Annotated[
    Path | None, make_option("Score on your own test rows instead.", "FILE", _EVALUATION_PANEL)
]
Mode = Annotated[
    str,
    make_option(
        "auto keeps the advice that measurably helps; cases applies what helped on similar "
        "tables; rules applies the advice without evaluation.",
        "auto|cases|rules",
        _EVALUATION_PANEL,
    ),
]
Plan = Annotated[
    Path | None, make_option("Run exactly the steps in this file.", "FILE", _EVALUATION_PANEL)
]
Metric = Annotated[
    str | None,
    make_option(
        "roc_auc (default), accuracy, balanced_accuracy, f1, average_precision or log_loss; "
        "for regression, mae (default), rmse or r2.",
        "M",
        _EVALUATION_PANEL,
    ),
]
Model = Annotated[
    str | None,
    make_option(
        "Evaluation model: panel (default), linear, tree, knn, boosting or forest.",
        "M",
        _EVALUATION_PANEL,
    ),
]
Resources = Annotated[str, make_option("The search budget.", "low|limited|high", _EVALUATION_PANEL)]

Encoding = Annotated[
    str | None, make_option("Such as utf-8 or windows-1252.", "NAME", _READING_PANEL)
]
Separator = Annotated[
    str | None, make_option("The character between fields.", "CHAR", _READING_PANEL)
]
Header = Annotated[
    bool | None,
    make_option(
        "Whether the file has a header line.", None, _READING_PANEL, "--header/--no-header"
    ),
]
Skip = Annotated[int | None, make_option("Lines above the header.", "N", _READING_PANEL)]
Sheet = Annotated[str | None, make_option("The Excel sheet.", "NAME", _READING_PANEL)]
Decimal = Annotated[
    str | None, make_option("The decimal separator: . or ,", "CHAR", _READING_PANEL)
]
DayFirst = Annotated[
    bool | None,
    make_option("How to read 01/02/2024.", None, _READING_PANEL, "--day-first/--month-first"),
]


def expand_multi_value_options(arguments: list[str]) -> list[str]:
    """Repeat each multi-value option before each of its values, as the parser requires.

    >>> expand_multi_value_options(["--keep", "a", "b", "--seed", "1"])
    ['--keep', 'a', '--keep', 'b', '--seed', '1']
    """
    expanded_arguments: list[str] = []
    current_option = None
    for argument in arguments:
        if argument.startswith("--"):
            current_option = argument if argument in MULTI_VALUE_OPTIONS else None
        elif current_option and expanded_arguments[-1] != current_option:
            expanded_arguments.append(current_option)
        expanded_arguments.append(argument)
    return expanded_arguments
