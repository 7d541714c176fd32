"""Invariants that every registered method must satisfy."""

import json
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
import pytest
from samples import REQUIRED_PARAMETERS, TESTS_DIRECTORY, make_mixed_frame, run_plan, to_table

import pulcro
from pulcro.core.columns import Task
from pulcro.core.steps import ColumnStep
from pulcro.core.table import to_strings
from pulcro.knowledge.binding import attach_knowledge
from pulcro.knowledge.files import read_knowledge
from pulcro.knowledge.relevance import attach_chains
from pulcro.methods import list_methods
from pulcro.pipeline.analysis import analyze_dataset
from pulcro.pipeline.options import Options
from pulcro.recipe.audit import AuditedState
from pulcro.recipe.review import compute_checksum
from pulcro.report.reference import render_markdown
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frames import from_frame

pytestmark = [
    pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning"),
    pytest.mark.usefixtures("disable_scoring"),
]
ANALYSES = {}
KNOWLEDGE = {
    "columns": {"shoots": {"maximum": 9}},
    "relation": [{"subject": "soil", "object": "y"}],
}
COLUMN_STEPS = [method for method in list_methods() if issubclass(method, ColumnStep)]


def parametrize_methods(methods):
    """Run all the laws of one method on one worker, which caches its result."""
    cases = [
        pytest.param(method, id=method.key, marks=pytest.mark.xdist_group(method.key))
        for method in methods
    ]
    return pytest.mark.parametrize("method", cases)


for_each_method = parametrize_methods(list_methods())
for_each_column_step = parametrize_methods(COLUMN_STEPS)


@pytest.fixture(autouse=True)
def reuse_analysis(monkeypatch):
    """Analyze each frame once for each thread count: the analysis does not depend on the plan."""

    def analyze_once(raw_table, options):
        key = compute_checksum(raw_table), options.model_dump_json(exclude={"plan"})
        if key not in ANALYSES:
            ANALYSES[key] = analyze_dataset(raw_table, options)
        return replace(ANALYSES[key], options=options)

    monkeypatch.setattr("pulcro.pipeline.local_engine.analyze_dataset", analyze_once)


def make_dirty_frame(method):
    """Return a frame with an issue for every method to act on."""
    frame = _build_dirty_frame(method.tasks == {Task.REGRESSION}).clone()
    if method.key == "repair.text":
        return frame.with_columns(pl.col("soil").replace("Clay ", "clay\u200b"))
    if method.key in ("transform.options", "transform.quantities"):
        return frame.with_columns(feed=pl.format("{} ml; {}", pl.col("shoots") % 4, "side"))
    if method.key == "transform.time_of_day":
        return frame.with_columns(watered=pl.format("{}:30", pl.col("shoots") % 24))
    if method.key == "transform.date_differences":
        return frame.with_columns(picked=pl.col("sown").reverse())
    return frame


@cache
def _build_dirty_frame(regression):
    frame = make_mixed_frame(300, missing_fraction=0.06, regression=regression)
    frame = frame.with_columns(
        to_strings(frame["height"]),
        sown=pl.Series(np.datetime64("2024-01-01") + np.arange(300) * 37 % 200).cast(pl.String),
        rare=pl.when(pl.int_range(300) % 5 == 0).then(pl.int_range(300) % 7 + 0.5),
        drainage=pl.col("soil").replace({"clay": "poor", "loam": "good", "sand": "good"}),
    )
    cells = frame.to_dict(as_series=False)
    for row in range(0, 60, 5):
        cells["height"][row] = f"{90 + row},5"
        cells["height"][row + 1] = "?"
        cells["depth"][row + 2] = 5100.0 + row if row < 25 else 5.0
        cells["soil"][row + 3], cells["drainage"][row + 3] = "Clay ", "poor"
        cells["sown"][row + 4] = f"{row % 9 + 13} March 2024"
        cells["y"][row + 70] = {"high": "low", "low": "high"}.get(
            cells["y"][row + 70], 1000.0 + row
        )
    for name in ("width", "height", "depth", "shoots", "soil", "side"):
        for row in (101, 102, 103, 104):
            cells[name][row] = None
    cells["drainage"][150:160] = [None] * 10
    cells["soil"][170:174], cells["drainage"][170:174] = (
        ["sand"] * 4,
        ["gxod", "goxd", "gooc", "god"],
    )
    cells["shoots"][180] = 40
    frame = pl.DataFrame(cells)
    duplicates = frame.slice(200, 12)
    contradictions = frame.slice(220, 12).with_columns(y=pl.col("y").reverse())
    return pl.concat([frame, duplicates, contradictions]).rename({"width": "^w.*$"})


def make_plan(method):
    prerequisites = ["repair.numbers", "impute.median", "impute.mode"] * method.needs_complete_rows
    return [*prerequisites, {"method": method.key, **REQUIRED_PARAMETERS.get(method.key, {})}]


def run_method(method, frame=None, **options):
    frame = make_dirty_frame(method) if frame is None else frame
    if method.needs_knowledge:
        options["knowledge"] = KNOWLEDGE
    return run_plan(frame, *make_plan(method), target="y", holdout=0.2, time="none", **options)


get_cached_result = cache(partial(run_method, jobs=1))


def to_string_columns(frame):
    return {column.name: to_strings(column.rename("")).to_list() for column in frame}


@for_each_method
def test_method_changes_the_dirty_frame(method):
    assert method.key in get_cached_result(method).changes["step"]


def snapshot_table(table):
    """Copy the contents of `table` to Python objects that share no buffer with it."""
    return {
        "ids": table.ids.tolist(),
        "columns": {name: column.model_dump() for name, column in table.columns.items()},
        "values": {name: values.to_list() for name, values in table.values.items()},
        "unparsed": {name: values.to_list() for name, values in table.unparsed.items()},
    }


@for_each_method
def test_step_does_not_mutate_its_input(method):
    task = Task.REGRESSION if method.tasks == {Task.REGRESSION} else Task.CLASSIFICATION
    frame = make_dirty_frame(method)
    table = to_table(frame, "y", task)
    if method.needs_knowledge:
        document = read_knowledge(KNOWLEDGE)
        table = attach_chains(attach_knowledge(table, from_frame(frame), document), document)
    *prerequisites, step = Options(plan=make_plan(method)).load_plan()
    with collect_notices():
        state = AuditedState.from_table(table).run_steps(prerequisites)
        expected = snapshot_table(state.train)
        state.run_step(step)
    assert snapshot_table(state.train) == expected


@for_each_method
def test_result_is_deterministic_across_thread_counts(method):
    serial_result, parallel_result = get_cached_result(method), run_method(method, jobs=3)
    assert to_string_columns(serial_result.train) == to_string_columns(parallel_result.train)
    assert serial_result.changes.equals(parallel_result.changes)
    assert serial_result.summary == parallel_result.summary


@for_each_method
def test_saved_recipe_reproduces_the_test_table(method, tmp_path):
    result = get_cached_result(method)
    result.save(tmp_path)
    held_out_ids = pl.read_csv(tmp_path / "split.csv").filter(part="test")["row"]
    actual = pulcro.load(tmp_path / "recipe.pulcro").apply(make_dirty_frame(method)[held_out_ids])
    assert to_string_columns(actual) == to_string_columns(result.test)


@for_each_method
def test_change_log_reconstructs_the_output(method, tmp_path):
    """This also shows that a cell with no record in the change log keeps its exact value."""
    result, source = get_cached_result(method), make_dirty_frame(method)
    result.save(tmp_path)
    split = pl.read_csv(tmp_path / "split.csv")
    columns = to_string_columns(source)
    rows = {row: {name: columns[name][row] for name in columns} for row in range(len(source))}
    cleaned = {row: dict(cells) for row, cells in rows.items()}
    names, derived_names = list(columns), set()
    for record in result.changes.iter_rows(named=True):
        action, row, name = record["action"], record["row"], record["column"]
        assert record["reason"]
        if action in ("edit", "relabel"):
            if row in rows:
                assert rows[row][name] == record["before"]
                rows[row][name] = record["after"]
            if record["step"].startswith(("repair.", "impute.")):
                cleaned[row][name] = record["after"]
        elif action == "drop_row":
            del rows[row]
        elif action == "add_row":
            rows[row] = {
                n: to_strings(pl.Series([v]))[0] for n, v in json.loads(record["after"]).items()
            }
        elif action == "drop_column":
            names.remove(name)
        else:
            names += [name] * (action == "add_column")
            derived_names.add(name)
    assert to_string_columns(result.cleaned) == {
        n: [cells[n] for cells in cleaned.values()] for n in columns
    }
    held_out_ids = set(split.filter(part="test")["row"])
    for table, is_test in ((result.train, False), (result.test, True)):
        assert table.columns == names
        expected_rows = [cells for row, cells in rows.items() if (row in held_out_ids) == is_test]
        for name, actual in to_string_columns(table).items():
            assert name in derived_names or actual == [cells[name] for cells in expected_rows]


@for_each_column_step
def test_column_step_handles_zero_rows_one_row_and_unseen_categories(method):
    recipe, new_rows = get_cached_result(method).recipe, make_dirty_frame(method).head(40).drop("y")
    batch_output = to_string_columns(recipe.apply(new_rows))
    assert recipe.apply(new_rows.clear()).columns == list(batch_output)
    assert len(recipe.apply(new_rows.with_columns(soil=pl.lit("peat")))) == 40
    for row in range(0, 40, 3):
        row_output = to_string_columns(recipe.apply(new_rows[row]))
        assert list(row_output) == list(batch_output)
        assert method.depends_on_order or row_output == {
            name: [batch_output[name][row]] for name in batch_output
        }


@for_each_column_step
def test_transform_is_independent_of_the_target(method):
    recipe, new_rows = get_cached_result(method).recipe, make_dirty_frame(method)
    with_target = to_string_columns(recipe.apply(new_rows))
    del with_target["y"]
    assert with_target == to_string_columns(recipe.apply(new_rows.drop("y")))


DEGENERATE_FRAMES = {
    "two rows": {"a": [1.5, 2.0], "b": ["u", "v"], "y": [0, 1]},
    "constant": {"a": [1.0] * 30, "b": ["u"] * 30, "y": [0, 1, 1] * 10},
    "all missing": {
        "a": pl.Series([None] * 30, dtype=pl.Float64),
        "b": [None] * 30,
        "y": [0, 1] * 15,
    },
    "no features": {"y": [0, 1, 1] * 10},
    "huge": {"a": [1e300, -1e300, 3.0] * 10, "b": [1e-300, 0, None] * 10, "y": [0, 1] * 15},
    "singleton classes": {"a": np.arange(30) / 7, "b": list("uv") * 15, "y": [0] * 27 + [1, 2, 3]},
    "only categories": {"a": list("uvw") * 10, "b": ["s", None] * 15, "y": [0] * 25 + [1] * 5},
    "wide": {f"x{n}": np.random.default_rng(n).random(5) for n in range(40)}
    | {"y": [0, 0, 0, 1, 1]},
}


@for_each_method
@pytest.mark.parametrize("shape", DEGENERATE_FRAMES)
def test_degenerate_input_succeeds_or_raises_pulcro_error(method, shape):
    for task in [*method.tasks] or [Task.CLASSIFICATION]:
        with collect_notices(), warnings.catch_warnings(action="error", category=RuntimeWarning):
            table = to_table(pl.DataFrame(DEGENERATE_FRAMES[shape], strict=False), "y", task)
            try:
                train = AuditedState.from_table(table).run_step(method()).train
            except pulcro.PulcroError as error:
                assert method.key in str(error)
                continue
        assert len(train)
        assert task is Task.REGRESSION or set(train.labels) == set(table.labels)
        assert all(v.is_finite().all() for v in train.values.values() if v.dtype.is_float())


@for_each_method
def test_method_is_documented(method):
    assert method.__doc__.splitlines()[0].endswith(".")
    assert "Avoid" in method.__doc__ or "avoid" in method.__doc__
    assert ">>> " in method.__doc__  # the doctests run the example
    assert all(field.description for field in method.model_fields.values())


def test_method_reference_is_up_to_date():
    page = TESTS_DIRECTORY.parent / "docs" / "methods.md"
    assert page.read_text(encoding="utf-8") == render_markdown(), "Run: make docs"
