from datetime import datetime, timedelta

import numpy as np
import pytest
from diagnosis.test_identifiers import (
    draw_edge_case_table,
    load_public_table,
    make_dates,
    make_rng,
    make_table,
    make_word,
)
from hypothesis import given

from pulcro.core.columns import Role
from pulcro.diagnosis.dependence import find_dependence, find_entities
from pulcro.diagnosis.identifiers import find_identifiers


def infer_split(table, **options):
    for name in find_identifiers(table):
        table = table.with_column(name, role=Role.IDENTIFIER)
    dependence = find_dependence(table, **options)
    return dependence and (dependence.role, dependence.column)


def make_noise_columns(rng, rows, count=3):
    return {f"n{k}": rng.normal(size=rows) for k in range(count)}


def make_visits(rng, entity_count=120):
    """Return each row's entity id, and columns that correlate within entities."""
    entity_ids = np.repeat(np.arange(entity_count), rng.integers(2, 9, entity_count))
    columns = {
        f"x{k}": rng.normal(size=entity_count)[entity_ids] + rng.normal(0, 0.4, len(entity_ids))
        for k in (1, 2)
    }
    return entity_ids, columns | {
        "a": rng.integers(18, 80, entity_count)[entity_ids]
    } | make_noise_columns(rng, len(entity_ids))


def make_autocorrelated_columns(rng, rows=600):
    return {f"x{k}": np.convolve(rng.normal(size=rows + 9), np.ones(10), "valid") for k in (1, 2)}


ID_FORMATS = {
    "numbers": lambda entity_ids: entity_ids + 1,
    "offset": lambda entity_ids: entity_ids + 1001,
    "long": lambda entity_ids: 10**7 + entity_ids * 104_729 % 9_999_991,
    "codes": lambda entity_ids: [f"P{k:04}" for k in entity_ids],
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", ["patient_id", "Subject", "v"])
@pytest.mark.parametrize("id_format", ID_FORMATS)
def test_finds_entity_column(id_format, name, shuffled):
    rng = make_rng()
    entity_ids, columns = make_visits(rng)
    table = make_table({name: ID_FORMATS[id_format](entity_ids)} | columns)
    table = table.take(rng.permutation(len(entity_ids))) if shuffled else table
    assert infer_split(table) == (Role.GROUP, name)
    assert list(find_entities(table)) == [name]
    assert infer_split(table, groups=False) is None


@pytest.mark.parametrize("name", ["customerID", "ID", "loan_id", "id_user", "order_no"])
@pytest.mark.parametrize("rows_per_id", [1.3, 2, 10])
def test_repeated_named_id_is_group(name, rows_per_id):
    rng = make_rng()
    table = make_table(
        {name: rng.integers(0, 1000 / rows_per_id, 1000) * 7} | make_noise_columns(rng, 1000)
    )
    assert infer_split(table) == (Role.GROUP, name)


def test_entity_with_constant_features_is_group():
    entity_ids = np.repeat(np.arange(100), 4)
    table = make_table({"patient_id": entity_ids, "x": make_rng().random(100)[entity_ids]})
    assert infer_split(table) == (Role.GROUP, "patient_id")


def test_splits_on_coarsest_entity():
    rng = make_rng()
    order = np.repeat(np.arange(400), 3)
    columns = {"order_id": order, "customer_id": rng.integers(0, 90, 400)[order]}
    table = make_table(columns | make_noise_columns(rng, 1200))
    assert list(find_entities(table)) == ["customer_id", "order_id"]
    assert infer_split(table) == (Role.GROUP, "customer_id")


def test_visit_number_is_not_entity():
    person, visit = np.divmod(np.arange(18 * 6), 6)
    table = make_table(
        {"session": visit + 1, "Subject": 300 + person * 4} | make_noise_columns(make_rng(), 108)
    )
    assert list(find_entities(table)) == ["Subject"]


def test_finds_small_groups_in_large_table():
    rng, rows = make_rng(), 90_000
    entity_ids = rng.permutation(rows) // 3
    columns = {
        "v": entity_ids,
        "x": rng.random(rows)[entity_ids],
        "w": rng.integers(0, rows // 3, rows),
    }
    assert list(find_entities(make_table(columns))) == ["v"]


CATEGORIES = {
    "neighbourhood": ("v", 60, lambda rng, k: np.array([make_word(rng) for _ in range(60)])[k]),
    "country": ("country_id", 60, lambda rng, k: k),
    "postcode": ("postcode", 80, lambda rng, k: [f"AB{code}" for code in k]),
    "product type": ("product_type_id", 40, lambda rng, k: k),
    "customer type": ("customer_type", 6, lambda rng, k: k),
    "school subject": (
        "subject",
        9,
        lambda rng, k: np.array([make_word(rng) for _ in range(9)])[k],
    ),
    "named codes": ("measure_code", 50, lambda rng, k: [f"M-{code}" for code in k]),
    "few codes": ("v", 10, lambda rng, k: [f"A{code}" for code in k]),
    "coded category": ("v", 20, lambda rng, k: k + 1),
    "month": ("v", 12, lambda rng, k: k + 1),
    "year": ("v", 50, lambda rng, k: k + 1970),
    "age": ("v", 60, lambda rng, k: k + 18),
    "few shops": ("store_id", 8, lambda rng, k: k),
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("case", CATEGORIES)
def test_categories_are_not_entities(case, ordered):
    name, category_count, make_values = CATEGORIES[case]
    rng = make_rng()
    codes = rng.integers(0, category_count, 900)
    codes = np.sort(codes) if ordered else codes
    correlated_columns = {
        k: rng.normal(size=category_count)[codes] + rng.normal(0, 0.3, 900) for k in ("x1", "x2")
    }
    assert (
        infer_split(
            make_table(
                {name: make_values(rng, codes)} | correlated_columns | make_noise_columns(rng, 900)
            )
        )
        is None
    )


def test_correlated_measurement_is_not_entity():
    rng = make_rng()
    tenure = np.sort(rng.integers(0, 72, 900))
    columns = {"v": tenure, "a": tenure * 12, "b": tenure // 12, "c": tenure + rng.random(900)}
    assert infer_split(make_table(columns)) is None


TIME_COLUMNS = {
    "days": ("v", lambda rng, n: make_dates(range(n))),
    "uneven": ("v", lambda rng, n: make_dates(rng.integers(0, 6, n).cumsum())),
    "minutes": (
        "v",
        lambda rng, n: [datetime(2020, 1, 1) + timedelta(0, 60 * k) for k in range(n)],
    ),
    "seconds": ("timestamp", lambda rng, n: 16 * 10**8 + rng.integers(1, 90, n).cumsum()),
    "day numbers": ("day", lambda rng, n: range(n)),
}


@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
@pytest.mark.parametrize("time_format", TIME_COLUMNS)
def test_time_series_is_split_by_time(time_format, order):
    name, make_values = TIME_COLUMNS[time_format]
    rng = make_rng()
    rows = {"oldest first": np.arange(600), "newest first": np.arange(600)[::-1].copy()}
    table = make_table(
        {name: make_values(rng, 600)}
        | make_autocorrelated_columns(rng)
        | make_noise_columns(rng, 600, 2)
    )
    table = table.take(rows.get(order, rng.permutation(600)))
    assert infer_split(table) == (Role.TIME, name)
    assert infer_split(table, times=False) is None


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("rows", [60, 800, 8000])
def test_derived_columns_do_not_imply_time_series(rows, ordered):
    rng = make_rng()
    offsets = rng.integers(0, 3000, rows)
    offsets = np.sort(offsets) if ordered else offsets
    dates, tenure = make_dates(offsets), (3000 - offsets) // 30
    columns = {
        "v": dates,
        "tenure": tenure,
        "spent": tenure * rng.uniform(20, 100, rows),
        "month": [day.month for day in dates],
        "weekend": [str(day.weekday() > 4) for day in dates],
    }
    assert infer_split(make_table(columns | make_noise_columns(rng, rows, 1))) is None


def test_selects_date_with_autocorrelation():
    rng = make_rng()
    columns = {
        "a": make_dates(rng.integers(0, 9000, 600)),
        "b": make_dates(range(600)),
    } | make_autocorrelated_columns(rng)
    assert infer_split(make_table(columns)) == (Role.TIME, "b")


@pytest.mark.parametrize("time_format", [make_dates, lambda step: step + 1990])
def test_panel_is_split_by_time_and_keeps_entity_feature(time_format):
    rng = make_rng()
    store_ids, step = np.divmod(np.flatnonzero(rng.random(50 * 20) < 0.9), 20)
    table = make_table(
        {"store_id": store_ids, "year": time_format(step)} | make_noise_columns(rng, len(step))
    )
    assert infer_split(table) == (Role.TIME, "year")
    assert not find_entities(table)
    assert infer_split(table, times=False) == (Role.GROUP, "store_id")


def test_irregular_visits_are_split_by_entity():
    rng = make_rng()
    entity_ids, columns = make_visits(rng)
    dates = {
        "seen": make_dates(rng.integers(0, 300, len(entity_ids))),
        "joined": make_dates(entity_ids * 3),
    }
    assert infer_split(make_table({"patient": entity_ids} | dates | columns)) == (
        Role.GROUP,
        "patient",
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lsvt_voice", (Role.GROUP, "Subject_index")),
        ("anuran_calls", (Role.GROUP, "RecordID")),
        ("cardiotocography", (Role.GROUP, "FileName")),
        ("occupancy_train", (Role.TIME, "date")),
        ("dengue_dengai", (Role.TIME, "week_start_date")),
        ("dengue_mato_grosso_do_sul", (Role.TIME, "date")),
        ("ames_housing", None),
        ("auto_mpg", None),
    ],
)
def test_public_tables_in_any_row_order(shared_directory, name, expected):
    table, _ = load_public_table(shared_directory, name)
    assert infer_split(table) == expected
    assert infer_split(table.take(make_rng().permutation(len(table)))) == expected


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(draw_edge_case_table())
def test_result_is_independent_of_target(table):
    assert find_dependence(table) == find_dependence(table.drop_columns(["y"]))
    assert set(find_entities(table)) <= set(table.get_feature_names())
