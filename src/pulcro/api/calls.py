"""The public functions `diagnose` and `clean`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pulcro.api.engines import select_engine
from pulcro.api.recipe import AnyPath
from pulcro.api.results import Diagnosis, Result
from pulcro.pipeline.options import Options
from pulcro.pipeline.stages import run_cleaning, run_diagnosis

type Names = str | Iterable[str] | None


def diagnose(
    data: Any,
    target: str | None = None,
    *,
    task: Literal["classification", "regression", "clustering", "association"] | None = None,
    group: str | None = None,
    time: str | None = None,
    keep: Names = (),
    ignore: Names = (),
    types: Mapping[str, Literal["number", "category", "date", "text"]] | None = None,
    knowledge: AnyPath | dict[str, Any] | None = None,
    join: Names = (),
    rules: AnyPath | None = None,
    cases: AnyPath | None = None,
    seed: int = 0,
    jobs: int | None = None,
    engine: Literal["local", "dask"] = "local",
    scheduler: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
) -> Diagnosis:
    """Find the data quality issues of a table without modifying it.

    The parameters are those of `clean`.

    >>> import polars as pl
    >>> table = pl.DataFrame({"kg": [61.5, None, 80.0, 72.5], "unit": ["kg"] * 4})
    >>> diagnose(table).findings.select("column", "kind").rows()
    [('kg', 'missing'), ('unit', 'constant')]
    """
    options = _parse_options(locals())
    return Diagnosis(run_diagnosis(select_engine(data, engine, scheduler), data, options))


def clean(
    data: Any,
    target: str | None = None,
    *,
    test: Any = None,
    holdout: float = 0.2,
    impute: Literal["model", "all", "none"] | None = None,
    exclude: Names = (),
    accept_above: float | None = None,
    decisions: Any = None,
    mode: Literal["auto", "cases", "rules"] = "auto",
    plan: AnyPath | Iterable[str | Mapping[str, Any]] | None = None,
    encode: bool | None = None,
    metric: Any = None,
    model: Any = None,
    resources: Literal["low", "limited", "high"] = "limited",
    task: Literal["classification", "regression", "clustering", "association"] | None = None,
    group: str | None = None,
    time: str | None = None,
    keep: Names = (),
    ignore: Names = (),
    types: Mapping[str, Literal["number", "category", "date", "text"]] | None = None,
    knowledge: AnyPath | dict[str, Any] | None = None,
    join: Names = (),
    rules: AnyPath | None = None,
    cases: AnyPath | None = None,
    seed: int = 0,
    jobs: int | None = None,
    engine: Literal["local", "dask"] = "local",
    scheduler: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
) -> Result:
    """Clean a table for predicting `target`, and measure on a test set whether that helped.

    - `data`: a pandas, Polars or Dask frame, a pyarrow table, a path, or a list of paths.
    - `target`: the column to predict. Without one, nothing is scored.
    - `test`: your own test set, in the same forms as `data`.
    - `holdout`: the fraction of rows in the test set, unless `test` is given.
    - `impute`: where imputed values go. "model" (default): the training and test tables; "all":
      the cleaned table too; "none".
    - `exclude`: methods or families never to run, such as `["balance", "repair.slips:pop"]`.
    - `accept_above`: apply every suggestion with at least this probability.
    - `decisions`: a file or frame with the columns `row`, `column`, `decision` and `value`.
    - `mode`: "auto" keeps the advised steps that help in cross-validation; "cases" applies those
      that helped most on similar tables, with no search; "rules" keeps all.
    - `plan`: exactly these steps: a TOML file, or a list like `[{"method": "impute.median"}]`.
    - `encode`: whether the training and test frames, and those of `apply`, are model input, with
      encoded categories and no dates, text or groups. By default, with a target and no plan.
    - `metric`, `model`: what the search optimizes: a name, or a scikit-learn scorer or estimator.
    - `resources`: the compute budget of the search.
    - `task`: by default, inferred from the target. "clustering" and "association" have no target:
      the training table is scaled numbers, or Boolean items.
    - `group`, `time`: a column that splits must respect, or "none" to turn detection off.
    - `keep`: columns never to change or drop.
    - `ignore`: columns to pass through unused.
    - `types`: the type of some columns, such as `{"zip": "category"}`.
    - `knowledge`: a file of domain knowledge: TOML, or an OWL or SKOS ontology.
    - `join`: the key columns on which to join several files or sheets, instead of concatenating.
    - `rules`: an OWL file of your own advice rules.
    - `cases`: a JSON file of your own past runs. It is read for advice, and "auto" extends it.
    - `seed`, `jobs`: a seed gives the same result at any number of threads.
    - `engine`, `scheduler`: run on Dask, as a Dask DataFrame for `data` also does.
    - `encoding`, `separator`, `header`, `skip`, `sheet`, `decimal`, `day_first`: how to read a
      file. By default, each is detected.

    >>> import polars as pl
    >>> table = pl.DataFrame({"kg": ["61.5", "?", "80.5 kg", "72.5", "66.1"]})
    >>> clean(table, plan=["repair.markers", "repair.numbers", "impute.median"]).cleaned.item(2, 0)
    80.5
    """
    options = _parse_options(locals())
    return Result(run_cleaning(select_engine(data, engine, scheduler), data, options, test))


def _parse_options(arguments: Mapping[str, Any]) -> Options:
    return Options.from_keywords(
        **{k: v for k, v in arguments.items() if k not in ("data", "test")}
    )
