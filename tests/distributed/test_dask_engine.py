"""Compare the Dask engine, on a real cluster of two worker processes, with the local engine."""

import os
import signal
import socket
import threading
import time
import warnings
from collections import Counter

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client
from polars.testing import assert_frame_equal
from samples import make_mixed_frame, run_cli

import pulcro
from pulcro import PulcroError
from pulcro.distributed import context, partitions, temp_storage, workers
from pulcro.runtime.progress import observe_progress

pytestmark = pytest.mark.xdist_group("cluster")

REPAIR_STEPS = ["repair.markers", "repair.numbers", "repair.variants"]
IMPUTATION_PLAN = [*REPAIR_STEPS, "impute.median", "impute.mode"]
EXACT_STEPS = ["delete.rows", "labels.contradictions", "duplicates.exact"]
FAST_OPTIONS = {"model": "linear"}
EXACT_KINDS = ["missing", "disguised", "malformed", "variant", "duplicate", "contradiction"]


@pytest.fixture(scope="module")
def client():
    with workers.start_local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def dask_options(client):
    """Return the keyword arguments that run a call on the cluster."""
    return {"scheduler": client.scheduler.address}


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(context, "MAX_SAMPLE_ROWS", 400)


def make_dirty_frame(row_count=900, seed=0):
    """Make a frame with missing values, markers, units, variants and unlabeled rows.

    It also has duplicates that are far apart, some with conflicting labels.
    """
    rng, frame = (
        np.random.default_rng(seed),
        make_mixed_frame(row_count, seed, missing_fraction=0.05),
    )

    def replace_fraction(fraction, name, value):
        mask = pl.Series(rng.random(row_count) < fraction)
        return pl.when(mask).then(value).otherwise(pl.col(name).cast(pl.String)).alias(name)

    frame = frame.with_columns(
        replace_fraction(0.1, "width", pl.format("{} cm", "width")),
        replace_fraction(0.05, "depth", pl.lit("?")),
        replace_fraction(0.05, "soil", pl.col("soil").str.to_uppercase()),
    )
    frame = frame[
        np.where(
            rng.random(row_count) < 0.1, rng.integers(40, size=row_count), np.arange(row_count)
        )
    ]
    frame = frame.with_columns(replace_fraction(0.03, "y", pl.lit("low")))
    return frame.with_columns(replace_fraction(0.01, "y", None))


def write_partitions(frame, directory, boundaries=(), format="parquet"):
    directory.mkdir()
    for index, (start, stop) in enumerate(
        zip([0, *boundaries], [*boundaries, len(frame)], strict=True)
    ):
        getattr(frame[start:stop], f"write_{format}")(directory / f"{index}.{format}")
    return directory


def read_parts(directory):
    return pl.concat(pl.read_parquet(path) for path in sorted(directory.iterdir()))


def collect_tables(result):
    return {name: table.lazy().collect() for name, table in result.tables().items()}


def assert_same_records(actual, expected):
    assert_frame_equal(actual, expected, check_row_order=False, check_exact=True)


def assert_transform_matches_local(recipe, input_path, output_directory, dask_options):
    """Assert that both engines give the same rows, change log and warnings."""
    with warnings.catch_warnings(record=True) as local_warnings:
        warnings.simplefilter("always", pulcro.PulcroWarning)
        recipe.apply_to_file(
            input_path, output_directory / "one.parquet", output_directory / "one.csv"
        )
    with warnings.catch_warnings(record=True) as dask_warnings:
        warnings.simplefilter("always", pulcro.PulcroWarning)
        recipe.apply_to_file(
            input_path,
            output_directory / "many.parquet",
            output_directory / "log.parquet",
            **dask_options,
        )
    rows, log = (
        read_parts(output_directory / "many.parquet"),
        read_parts(output_directory / "log.parquet"),
    )
    assert_frame_equal(rows, pl.read_parquet(output_directory / "one.parquet"), check_exact=True)
    assert_same_records(log, pl.read_csv(output_directory / "one.csv", schema=log.schema))
    assert {str(warning.message) for warning in local_warnings} <= {
        str(warning.message) for warning in dask_warnings
    }
    return rows


@pytest.mark.parametrize("boundaries", [(), (1, 2, 2, 500), (300, 600)])
def test_transform_matches_local_for_any_partitioning(dask_options, tmp_path, boundaries):
    plan = [*REPAIR_STEPS, {"method": "impute.linear", "columns": ["width"]}, "transform.one_hot"]
    recipe = pulcro.clean(make_dirty_frame(300), "y", plan=plan, holdout=0).recipe
    # One late cell makes a column a string, and another makes an integer column a float.
    new_frame = make_dirty_frame(seed=1).with_columns(pl.col("shoots", "height").cast(pl.String))
    new_frame[800, "height"], new_frame[700, "shoots"] = "tall", "2.5"
    rows = assert_transform_matches_local(
        recipe,
        write_partitions(new_frame, tmp_path / "new", boundaries, "csv"),
        tmp_path,
        dask_options,
    )
    assert (rows["height"].dtype, rows["shoots"].dtype) == (pl.String, pl.Float64)


def test_validation_and_quarantine_match_local(dask_options, tmp_path):
    recipe = pulcro.clean(make_mixed_frame(), "y", plan=["impute.median"], holdout=0).recipe
    frame = make_mixed_frame(400, seed=1).with_columns(pl.col("depth") * 2.54)
    frame[7, "width"], frame[390, "width"] = -5, 9000
    input_path = write_partitions(frame, tmp_path / "new", (100, 300), "csv")
    expected, actual = (recipe.validate(input_path, **options) for options in ({}, dask_options))
    assert not actual.passed and actual.summary == expected.summary
    assert_frame_equal(actual.findings, expected.findings)
    paths = [tmp_path / f"{name}.parquet" for name in ("rows", "rejected")]
    with pytest.warns(pulcro.PulcroWarning, match="cm in place of inches"):
        recipe.apply_to_file(input_path, paths[0], quarantine=paths[1], **dask_options)
    rows, rejected = map(read_parts, paths)
    assert len(rejected) == actual.summary["rejected_rows"] >= 2
    assert sorted([*rows["width"], *rejected["width"].cast(float)]) == sorted(frame["width"])


@pytest.mark.parametrize("roles", [{}, {"time": "day"}, {"time": "day", "group": "plot"}])
def test_locf_crosses_partition_boundaries_in_any_row_order(
    dask_options, tmp_path, monkeypatch, roles
):
    rng = np.random.default_rng(0)
    frame = make_mixed_frame(400, missing_fraction=0.6).with_columns(day=rng.integers(90, size=400))
    frame = frame.with_columns(plot=rng.choice(list("abcdefgh"), 400))
    frame[5, "day"] = None
    roles = {"time": "none", "group": "none"} | roles
    recipe = pulcro.clean(frame, "y", plan=["impute.locf"], holdout=0, **roles).recipe
    frame.write_parquet(tmp_path / "new.parquet")
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 6000)
    assert_transform_matches_local(recipe, tmp_path / "new.parquet", tmp_path, dask_options)
    assert len(list((tmp_path / "many.parquet").iterdir())) > 3


def test_clean_matches_local_when_sample_covers_table(dask_options, tmp_path):
    frame = make_dirty_frame(500).with_columns(day=np.random.default_rng(0).integers(3, size=500))
    input_path = write_partitions(frame, tmp_path / "data", (100, 350))
    plan = [*REPAIR_STEPS, *EXACT_STEPS, "impute.locf", "balance.random_over", "transform.zscore"]
    local_result, dask_result = (
        pulcro.clean(input_path, "y", plan=plan, **FAST_OPTIONS, **engine)
        for engine in ({}, dask_options)
    )
    for name in ("cleaned", "train", "test"):
        assert_frame_equal(
            collect_tables(dask_result)[name], collect_tables(local_result)[name], check_exact=True
        )
    assert_same_records(
        collect_tables(dask_result)["changes"], collect_tables(local_result)["changes"]
    )
    # A cluster's findings precede imputation, so on Dask an unparsed cell stays "reported".
    unparsed = collect_tables(dask_result)["findings"].filter(kind="malformed", status="reported")
    assert_same_records(
        *(
            collect_tables(result)["findings"].join(
                unparsed, on=["row", "source", "column"], how="anti"
            )
            for result in (dask_result, local_result)
        )
    )
    assert len(collect_tables(dask_result)["findings"]) == len(
        collect_tables(local_result)["findings"]
    )
    modes = [step.pop("on_cluster") for step in dask_result.summary["steps"]]
    assert modes == ["sample"] * 3 + ["exact"] * 3 + ["sample", "strata", "sample"]
    for key in local_result.summary.keys() - {"notices", "checks"}:
        assert dask_result.summary[key] == local_result.summary[key], key

    local_result.save(tmp_path / "local"), dask_result.save(tmp_path / "dask")
    recipe_bytes = {
        engine_name: (tmp_path / engine_name / "recipe.pulcro").read_bytes()
        for engine_name in ("local", "dask")
    }
    assert recipe_bytes["local"] == recipe_bytes["dask"]
    assert_same_records(
        read_parts(tmp_path / "dask/split.parquet"), pl.read_csv(tmp_path / "local/split.csv")
    )


def test_counts_and_findings_are_exact_when_table_exceeds_sample(
    dask_options, tmp_path, small_samples, monkeypatch
):
    monkeypatch.setattr(temp_storage, "MAX_SINGLE_STAGE_BUCKETS", 3)  # Force two-stage shuffles.
    frame = make_dirty_frame(2000).with_columns(
        name=pl.format("plant {}", pl.int_range(2000) % 1500)
    )
    input_path = write_partitions(frame, tmp_path / "data", (10, 700, 900, 1500))
    options = {"plan": IMPUTATION_PLAN, "ignore": "name", "holdout": 0}
    local_result, dask_result = (
        pulcro.clean(input_path, "y", **options, **engine) for engine in ({}, dask_options)
    )
    assert dask_result.summary["cluster"]["sample"] < 600

    def select_exact_findings(result):
        findings = collect_tables(result)["findings"].filter(pl.col("kind").is_in(EXACT_KINDS))
        return findings.with_columns(pl.col("reason").str.replace_all(r"\([^)]*\)", ""))

    assert set(select_exact_findings(local_result)["kind"]) == set(EXACT_KINDS)
    assert_same_records(select_exact_findings(dask_result), select_exact_findings(local_result))
    for key in ("rows", "files", "classes", "gaps"):
        assert dask_result.summary[key] == local_result.summary[key]
    statistic_names = ("missing", "minimum", "maximum", "levels", "commonest")
    for actual, expected in zip(
        dask_result.summary["columns"], local_result.summary["columns"], strict=True
    ):
        assert [actual.get(name) for name in statistic_names] == [
            expected.get(name) for name in statistic_names
        ]
    for actual, expected in zip(
        dask_result.summary["checks"], local_result.summary["checks"], strict=True
    ):
        assert (actual["count"], actual.get("by_column")) == (
            expected["count"],
            expected.get("by_column"),
        )
    assert "Computed" not in repr(dask_result) and "2,000 rows" in dask_result._repr_html_()


@pytest.mark.parametrize("roles", [{"group": "plot"}, {"group": "plot", "time": "day"}, {}])
def test_split_preserves_groups_for_any_partitioning(dask_options, tmp_path, small_samples, roles):
    rng, frame = np.random.default_rng(0), make_mixed_frame(2000)
    plots = rng.integers(700, size=2000)
    frame = frame.with_columns(plot=plots, day=plots // 7 + rng.integers(5, size=2000))
    # These duplicates link groups.
    duplicates = frame[:150].with_columns(plot=frame["plot"][150:300])
    frame = pl.concat([frame, duplicates]).with_row_index("row")
    frame = frame.drop({"plot", "day"} - set(roles.values()))
    options = (
        {"plan": [], "ignore": "row", "time": "none", "group": "none"}
        | roles
        | dask_options
        | FAST_OPTIONS
    )
    splits = [
        collect_tables(
            pulcro.clean(
                write_partitions(frame, tmp_path / str(boundaries), boundaries), "y", **options
            )
        )
        for boundaries in [(), (5, 1000, 2100)]
    ]
    assert_frame_equal(splits[0]["test"], splits[1]["test"])
    train, test = splits[0]["train"], splits[0]["test"]
    assert 0.15 < len(test) / len(frame) < 0.25 and len(train) + len(test) == len(frame)
    for key_columns in (["width", "height", "depth"], *[["plot"]] * bool(roles)):
        assert train.join(test, on=key_columns).is_empty()
    if "time" in roles:
        assert train["day"].median() < test["day"].min()


def test_stratified_steps_cover_all_rows_and_rare_classes(dask_options, tmp_path, small_samples):
    # Most partitions get one class.
    frame = make_mixed_frame(2400).sort("y").with_row_index("row")
    frame[[7, 900, 2000], "y"] = "rare"
    frame[[11, 1200, 2300], "depth"] = 60.0
    frame[1500, "width"] = None  # The only missing value.
    plan = ["impute.median", "outliers.lof", {"method": "instances.sample", "rows": 1000}]
    options = {"plan": [*plan, "balance.random_over"], "ignore": "row", "holdout": 0} | dask_options
    first, second = (
        pulcro.clean(
            write_partitions(frame, tmp_path / str(boundaries), boundaries), "y", **options
        )
        for boundaries in [(600,), (100, 1300, 1900)]
    )
    assert_frame_equal(collect_tables(first)["train"], collect_tables(second)["train"])
    outputs = collect_tables(first)
    outlier_records = outputs["changes"].filter(step="outliers.lof")
    rows = outlier_records["row"] + 600 * (outlier_records["source"] == "1.parquet").cast(pl.Int64)
    assert {11, 1200, 2300} <= set(rows)
    steps, class_counts = first.summary["steps"], first.summary["split"]["classes"]
    assert steps[1]["measures"]["strata"] == 6 and abs(steps[2]["rows"] - 1000) <= 3
    assert class_counts["before"]["rare"] == 3 and class_counts["after"] == Counter(
        outputs["train"]["y"]
    )
    assert class_counts["after"]["high"] == class_counts["after"]["low"]
    assert outputs["changes"].filter(action="add_row")["row"].is_unique().all()


def test_group_column_is_detected_despite_sparse_sample(dask_options, tmp_path, monkeypatch):
    monkeypatch.setattr(context, "MAX_SAMPLE_ROWS", 2000)
    people = make_mixed_frame(20_000).with_columns(patient_id=np.arange(20_000) + 500_000)
    visits = people[np.random.default_rng(0).permutation(np.arange(60_000) // 3)]
    visits = visits.with_columns(pulse=np.random.default_rng(1).normal(70, 9, 60_000).round(2))
    result = pulcro.clean(
        write_partitions(visits, tmp_path / "data"), "y", plan=[], **dask_options, **FAST_OPTIONS
    )
    outputs = collect_tables(result)
    assert set(outputs["train"]["patient_id"]).isdisjoint(outputs["test"]["patient_id"])


def test_cli_writes_parquet_directories_and_recipe_applies_on_both_engines(
    dask_options, tmp_path, small_samples
):
    input_path, output_directory = (
        write_partitions(make_dirty_frame(), tmp_path / "data", (400,), "csv"),
        tmp_path / "out",
    )
    (tmp_path / "plan.toml").write_text(
        "".join(f'[[step]]\nmethod="{key}"\n' for key in IMPUTATION_PLAN)
    )
    cluster_arguments = ["--scheduler", dask_options["scheduler"]]
    clean_arguments = [
        "clean",
        input_path,
        "--target",
        "y",
        "--plan",
        tmp_path / "plan.toml",
        "--out",
        output_directory,
    ]
    clean_arguments += ["--model", "linear"]
    for _ in range(2):  # The second run replaces the directories of the first.
        assert run_cli(*clean_arguments, *cluster_arguments).status == 0
    names = {path.name for path in output_directory.iterdir()} - {".pulcro-outputs.json"}
    directories = {f"{name}.parquet" for name in ("cleaned", "train", "test", "changes", "split")}
    directories.add("findings.parquet")
    assert names == directories | {"plan.toml", "recipe.pulcro", "summary.json", "report.html"}
    assert "Fitted on a sample" in (output_directory / "report.html").read_text()

    recipe = pulcro.load(output_directory / "recipe.pulcro")
    with warnings.catch_warnings(action="ignore"):
        rows = recipe.apply(input_path)
    is_held_out = read_parts(output_directory / "split.parquet")["part"] == "test"
    assert_frame_equal(
        rows.filter(is_held_out), read_parts(output_directory / "test.parquet"), check_exact=True
    )
    apply_result = run_cli(
        "apply",
        output_directory / "recipe.pulcro",
        input_path,
        "--out",
        output_directory / "new.parquet",
        *cluster_arguments,
    )
    assert "Saved 900 rows" in apply_result.out
    assert_frame_equal(read_parts(output_directory / "new.parquet"), rows, check_exact=True)

    part_path = next((output_directory / "train.parquet").iterdir())
    failure = run_cli(
        "apply",
        output_directory / "recipe.pulcro",
        part_path,
        "--out",
        part_path.parent,
        *cluster_arguments,
    )
    assert failure.status == 2 and "input" in failure.err and part_path.exists()
    (output_directory / "train.parquet/notes.txt").write_text("mine")
    assert "pulcro did not write it" in " ".join(
        run_cli(*clean_arguments, *cluster_arguments).err.split()
    )


def test_dask_dataframe_supports_diagnose_clean_and_apply(dask_options, client, small_samples):
    import dask.dataframe as dd

    frame = make_dirty_frame()
    frame[450, "height"] = 4000.0
    dask_frame = dd.from_pandas(frame.to_pandas(), npartitions=3)
    with client.as_current(), warnings.catch_warnings(action="ignore"):
        findings = pulcro.diagnose(dask_frame, "y", **dask_options).findings.compute()
        assert 450 in set(findings[findings["kind"] == "outlier"]["row"])
        result = pulcro.clean(
            dask_frame,
            "y",
            plan=IMPUTATION_PLAN,
            test=dask_frame.partitions[0],
            **dask_options,
            **FAST_OPTIONS,
        )
        assert (len(result.cleaned), len(result.test)) == (900, 300) and result.score
        rows = pl.from_pandas(result.recipe.apply(dask_frame, **dask_options).compute())
        expected = pl.from_pandas(result.recipe.apply(frame.to_pandas()))
        assert_frame_equal(rows, expected, check_exact=True)


def test_schema_mismatches_are_unified_or_reported(dask_options, tmp_path):
    frame, input_path = make_mixed_frame(300), tmp_path / "data"
    recipe = pulcro.clean(frame, "y", plan=IMPUTATION_PLAN, holdout=0).recipe
    input_path.mkdir()
    frame[:100].write_parquet(input_path / "a.parquet")
    frame[100:200].cast({"shoots": pl.Float32, "width": pl.String}).write_parquet(
        input_path / "b.parquet"
    )
    frame[200:].with_columns(soil=pl.lit(None, pl.Float64)).write_parquet(input_path / "c.parquet")
    rows = assert_transform_matches_local(recipe, input_path, tmp_path, dask_options)
    assert rows["shoots"].equals(frame["shoots"]) and rows["width"].equals(frame["width"])

    frame.drop("side").write_parquet(input_path / "d.parquet")
    with pytest.raises(PulcroError, match=r'"d.parquet" does not have .* lacks "side"'):
        pulcro.diagnose(input_path, **dask_options)
    csv_directory = write_partitions(frame, tmp_path / "texts", format="csv")
    frame.write_csv(csv_directory / "1.csv", separator=";", decimal_comma=True)
    with pytest.raises(PulcroError, match=r'"1.csv" differ in their decimal separator.*"width"'):
        pulcro.diagnose(csv_directory, **dask_options)


def test_failed_job_leaves_no_files(dask_options, tmp_path):
    recipe = pulcro.clean(make_mixed_frame(), "y", plan=IMPUTATION_PLAN, holdout=0).recipe
    input_path = write_partitions(make_mixed_frame(3000), tmp_path / "data", (1000, 2000))
    # The footer stays valid, so the job starts.
    content = (input_path / "2.parquet").read_bytes()
    (input_path / "2.parquet").write_bytes(content[:4] + bytes(3000) + content[3004:])
    with pytest.raises(PulcroError, match=r'Cannot read "2.parquet"'):
        recipe.apply_to_file(input_path, tmp_path / "out/new.parquet", **dask_options)
    assert (
        run_cli(
            "clean", input_path, "--out", tmp_path / "out", "--scheduler", *dask_options.values()
        ).status
        == 2
    )
    assert list(tmp_path.iterdir()) == [input_path]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"No Dask scheduler answers at \"tcp://127.0.0.1"),
        ({"plan": ["duplicates.near"]}, r"Step 1 \(duplicates.near\) cannot run on a cluster"),
        ({"plan": ["impute.class_mean"]}, "cannot run on a cluster"),
        ({"join": "id"}, "files are only concatenated"),
    ],
)
def test_invalid_options_raise_before_tasks_run(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # Reserve a port without listening on it.
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(PulcroError, match=message):
            pulcro.clean(tmp_path, "y", scheduler=address, **options)


def test_recipe_with_join_matches_local(tmp_path, monkeypatch, dask_options):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 1000)
    people = make_mixed_frame(100).with_row_index("id")
    people.write_csv(people_path := tmp_path / "people.csv")
    visits = pl.DataFrame({"id": np.arange(300) % 90, "cost": np.arange(300) / 10})
    visits.write_csv(visits_path := tmp_path / "visits.csv")
    paths = [visits_path, people_path]
    recipe = pulcro.clean(paths, "y", join="id", plan=["impute.median"], holdout=0).recipe
    assert_transform_matches_local(recipe, paths, tmp_path, dask_options)
    assert read_parts(tmp_path / "many.parquet")["visits_count"].sum() == 300


def test_missing_dask_extra_reports_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr("pulcro.api.engines.find_spec", lambda name: None)
    failure = run_cli("diagnose", tmp_path, "--engine", "dask")
    assert failure.status == 2 and 'pip install ".[dask]"' in failure.err


def test_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listeners = [
        connection
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert len(listeners) >= 3 and {connection.laddr.ip for connection in listeners} == {
        "127.0.0.1"
    }


def test_killed_worker_does_not_change_results(dask_options, client, tmp_path, small_samples):
    input_path = write_partitions(make_dirty_frame(1200), tmp_path / "data", (300, 600, 900))
    options = (
        {"plan": [*IMPUTATION_PLAN, *EXACT_STEPS, "balance.random_under"]}
        | dask_options
        | FAST_OPTIONS
    )
    expected = pulcro.clean(input_path, "y", **options)
    address, worker_pid = next(iter(client.run(os.getpid).items()))
    step_started, finished = threading.Event(), threading.Event()

    def kill_worker_during_shuffle():
        while step_started.wait() and not finished.is_set():
            if client.processing().get(address):
                return os.kill(worker_pid, signal.SIGKILL)
            time.sleep(0.002)
        return None

    (kill_thread := threading.Thread(target=kill_worker_during_shuffle)).start()
    try:
        with observe_progress(
            lambda text: "(delete.rows) on all rows" in text and step_started.set()
        ):
            actual = pulcro.clean(input_path, "y", **options)
    finally:
        finished.set(), step_started.set(), kill_thread.join()
    assert worker_pid not in client.run(os.getpid).values()
    assert actual.summary == expected.summary
    for name, table in collect_tables(expected).items():
        assert_frame_equal(collect_tables(actual)[name], table, check_exact=True)


def test_composite_entity_and_format_leak_are_detected_despite_sparse_sample(
    dask_options, tmp_path, monkeypatch
):
    monkeypatch.setattr(context, "MAX_SAMPLE_ROWS", 2000)
    rng = np.random.default_rng(0)
    entities = rng.permutation(20_000) // 5
    features = rng.normal(size=(4000, 2))[entities] + rng.normal(0, 0.002, (20_000, 2))
    labels = rng.integers(0, 2, 4000)[entities]
    doses = pl.Series(rng.integers(10, 99, 20_000)).cast(str) + pl.Series([".5", ".50"])[labels]
    frame = pl.DataFrame({"ward": entities % 80, "bed": entities // 80, "dose": doses, "y": labels})
    frame.hstack(pl.DataFrame(features, ["a", "b"])).write_csv(tmp_path / "data.csv")
    result = pulcro.clean(tmp_path / "data.csv", "y", plan=[], **dask_options, **FAST_OPTIONS)
    outputs = collect_tables(result)
    train_keys, test_keys = (set(outputs[name]["ward", "bed"].rows()) for name in ("train", "test"))
    assert train_keys.isdisjoint(test_keys)
    assert outputs["findings"].filter(kind="suspected_leak")["column"].to_list() == ["dose"]


def test_target_encoding_is_cross_fitted_in_every_partition(dask_options, tmp_path, small_samples):
    """The labels are random, so only a leak can make the encoding correlate with them."""
    rng = np.random.default_rng(0)
    shops = [f"shop {number}" for number in rng.integers(120, size=600)]
    frame = pl.DataFrame({"shop": shops, "size": rng.random(600), "y": rng.normal(size=600)})
    paths = [tmp_path / f"part{index}.csv" for index in range(3)]
    for path, rows in zip(paths, frame.iter_slices(200), strict=True):
        rows.write_csv(path)
    options = {"plan": ["transform.target"], "holdout": 0, "group": "none"}
    result = pulcro.clean(paths, "y", **options, **dask_options)
    train, replayed = result.train.compute(), result.recipe.apply(frame).to_pandas()
    assert train["shop_target"].corr(train["y"]) < 0.1 < replayed["shop_target"].corr(replayed["y"])


@pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
def test_indicator_column_of_a_repair_is_only_in_the_model_tables(dask_options, tmp_path):
    rng = np.random.default_rng(0)
    days = np.where(rng.random(200) < 0.8, -999, rng.integers(1, 300, 200))
    frame = pl.DataFrame({"days": days, "size": rng.random(200), "y": rng.normal(size=200)})
    input_path = write_partitions(frame, tmp_path / "input", [80])
    tables = collect_tables(pulcro.clean(input_path, "y", mode="rules", **dask_options))
    assert "days_missing" in set(tables["train"].columns) - set(tables["cleaned"].columns)


@pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
@pytest.mark.parametrize("task", ["clustering", "association"])
def test_task_without_a_target_transforms_every_row(task, dask_options, small_samples, tmp_path):
    frame = make_dirty_frame(500).select("width", "depth", "soil")
    frame[300, "depth"] = "deep"
    input_path = write_partitions(frame, tmp_path / "input", [200])
    result = pulcro.clean(input_path, task=task, mode="rules", **dask_options)
    train = collect_tables(result)["train"]
    assert result.summary[task]
    assert np.isfinite(train.to_numpy()).all()
    assert_frame_equal(train, result.recipe.apply(frame))
