"""The model of summary.json, which the report and the terminal render."""

from typing import Any, NotRequired, TypedDict

FORMAT = 1

type ChartData = dict[str, Any]  # its keys depend on the column's type or the method


class CheckSummary(TypedDict):
    """One kind of finding."""

    kind: str
    status: str  # "found", "passed" or "not run"
    count: int
    # Without findings:
    why: NotRequired[str | None]
    applies: NotRequired[bool]
    # With findings:
    statuses: NotRequired[dict[str, int]]
    columns: NotRequired[list[str]]
    examples: NotRequired[list[dict[str, Any]]]
    by_column: NotRequired[dict[str, int]]
    excerpt: NotRequired[ChartData | None]


class StepSummary(TypedDict):
    """A step that was kept or rejected."""

    method: str
    title: str
    answers: str | None  # the kind of finding that it treats
    parameters: dict[str, Any]
    rule: str | None
    kept: bool
    gain: float | None
    interval: tuple[float, float] | None
    # If a rule advised it:
    task: NotRequired[str]
    because: NotRequired[str]
    why: NotRequired[str]
    source: NotRequired[str]
    # If it was cross-validated:
    folds: NotRequired[int]
    evident: NotRequired[bool]
    failure: NotRequired[str | None]
    # If it was kept:
    rows: NotRequired[int]
    columns: NotRequired[int]
    changes: NotRequired[dict[str, int]]  # by action
    measures: NotRequired[dict[str, float]]
    touched: NotRequired[dict[str, list[str]]]  # the columns, by action
    mended: NotRequired[dict[str, int]]  # repaired cells, by kind of finding
    on_cluster: NotRequired[str]


class SplitSummary(TypedDict):
    held_out: int
    unlabelled: int
    classes: NotRequired[dict[str, dict[str, int]]]  # "before" and "after" the row steps


class SimilarCase(TypedDict):
    table: str
    similarity: float  # from 0 to 1
    credit: str
    # In a recommendation:
    gain: NotRequired[float]
    helped: NotRequired[bool]


class Recommendation(TypedDict):
    task: str
    method: str
    settings: str
    expected_gain: float  # in points of `metric`
    metric: str
    seconds: float  # the mean CPU time of its evaluation in `cases`
    cases: list[SimilarCase]


class CaseSummary(TypedDict):
    """The advice from past cases."""

    count: int
    meta_features: dict[str, float]
    similar: list[SimilarCase]  # empty if no case is near
    recommendations: list[Recommendation]


class Summary(TypedDict):
    format: int
    files: list[str]
    rows: int
    target: str | None
    task: str | None
    columns: list[ChartData]
    profiled_rows: int
    notices: list[str]
    checks: list[CheckSummary]
    labels: ChartData | None
    classes: dict[str, int] | None
    gaps: ChartData | None  # the patterns of missing values
    outliers: ChartData | None
    relevance: ChartData | None
    steps: list[StepSummary]
    score: dict[str, Any] | None
    cases: NotRequired[CaseSummary | None]
    chains: NotRequired[list[ChartData]]  # from each feature to the target, in a knowledge file
    # After cleaning:
    mode: NotRequired[str]
    seed: NotRequired[int]
    train: NotRequired[dict[str, int]]
    test: NotRequired[dict[str, int] | None]
    tasks: NotRequired[list[str]]
    split: NotRequired[SplitSummary]
    cleaned: NotRequired[dict[str, ChartData]]
    clustering: NotRequired[ChartData | None]  # the stability of the clusters, and projections
    association: NotRequired[list[ChartData]]  # the items
    # On Dask:
    cluster: NotRequired[dict[str, int]]
