"""The cell error model, on invented tables whose errors are known."""

import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import wordfreq
from methods.repair.repair_helpers import make_raw_table

import pulcro
from pulcro.core.columns import Role
from pulcro.core.knowledge import ColumnKnowledge, Knowledge
from pulcro.methods.repair.cell_model.formats import score_formats
from pulcro.methods.repair.cell_model.model import CellModel
from pulcro.methods.repair.cell_model.ranker import REPAIRED, VALID
from pulcro.pipeline.learning import LearningQueue
from pulcro.tables.type_inference import infer_types

CITIES = ["Lisbon", "Hamburg", "Valencia", "Toulouse", "Krakow", "Bergen", "Utrecht", "Torino"]
ROW_COUNT = 480


def make_orders():
    """Make 60 customers with 8 orders each. A customer determines the city and the phone."""
    rng = random.Random(0)
    phones = [f"({rng.randrange(200, 999)}) {rng.randrange(1000, 9999)}" for _ in range(60)]
    customers = [row % 60 for row in range(ROW_COUNT)]
    net, tax = ([rng.randrange(1000, 9000) for _ in customers] for _ in range(2))
    return {
        "customer": [f"C{index * 37 + 1000}" for index in customers],
        "city": [CITIES[index % 8] for index in customers],
        "phone": [phones[index] for index in customers],
        "status": [rng.choice(["shipped", "returned", "pending"]) for _ in customers],
        "day": [f"{rng.randint(1, 12):02}/{rng.randint(1, 28):02}/2021" for _ in customers],
        "month": [rng.randint(1, 12) for _ in customers],
        "net": net,
        "tax": tax,
        "total": [first + second for first, second in zip(net, tax, strict=True)],
    }


def add_typos(columns):
    """Insert a letter into every 12th status, which makes the table plainly dirty."""
    for row in range(5, ROW_COUNT, 12):
        text, index = columns["status"][row], 1 + row % 5
        columns["status"][row] = text[:index] + "qzkvwxj"[row % 7] + text[index:]
    return columns


def fit_model(columns, corrections=(), **fields):
    frame = pl.DataFrame(corrections, ["row", "column", "value"], orient="row")
    table = infer_types(make_raw_table(columns))
    table = replace(table, corrections=frame if corrections else None, **fields)
    return CellModel.fit(table, list(columns)), table


def list_likely(model, table):
    suggestions = model.score_rows(table).filter("has_suggestion", pl.col("score") >= 0.5)
    return {
        (row, name): value
        for row, name, value in suggestions["position", "column", "suggestion"].rows()
    }


def test_clean_table_has_no_findings():
    model, table = fit_model(make_orders())
    assert model.score_rows(table).is_empty()


def test_each_kind_of_error_gets_its_value_and_no_valid_cell_does():
    clean, dirty = make_orders(), add_typos(make_orders())
    dirty["city"][1] = "Bergen"
    dirty["phone"][2] = clean["phone"][2][1:]
    dirty["total"][3] *= 10
    dirty["day"][4] = clean["day"][4].replace("/", "/k", 1)
    for row in (6, 7, 8):
        dirty["city"][row], dirty["status"][row] = clean["status"][row], clean["city"][row]
    month, day, year = clean["day"][4].split("/")
    expected = {
        (row, name): str(values[row])
        for name, values in clean.items()
        for row in range(ROW_COUNT)
        if values[row] != dirty[name][row]
    }
    assert list_likely(*fit_model(dirty)) == expected | {(4, "day"): f"{year}-{month}-{day}"}


def test_exceptions_to_one_key_are_likely_errors_if_they_recur_in_a_dirty_table():
    clean, dirty = make_orders(), add_typos(make_orders())
    for columns in (clean, dirty):
        del columns["phone"]
    clean["city"][1] = "Bergen"
    assert not list_likely(*fit_model(clean))
    expected = {(row, "city"): dirty["city"][row] for row in range(1, ROW_COUNT, 49)}
    for row, _ in expected:
        dirty["city"][row] = CITIES[(row % 60 + 3) % 8]
    assert list_likely(*fit_model(dirty)).items() >= expected.items()


def test_noise_is_found_and_gets_no_likely_value():
    columns, rows = add_typos(make_orders()), range(0, ROW_COUNT, 20)
    for row in rows:
        columns["month"][row] = 20 + row // 6
    model, table = fit_model(columns)
    findings = model.score_rows(table).filter(column="month")
    assert findings["position"].to_list() == list(rows)
    assert findings.filter("has_suggestion", pl.col("score") >= 0.3).is_empty()


def test_stored_model_has_no_rare_text_and_scores_rows_independently():
    columns = add_typos(make_orders())
    columns["city"][0] = "Zzyzx Springs"
    model, table = fit_model(columns, [(0, "city", "Private Lane")])
    document = model.model_dump_json()
    assert not any(text in document for text in ("Zzyzx", "Private", columns["status"][5]))
    stored, rows = CellModel.model_validate_json(document), np.array([5, 17, 18])
    together = list_likely(stored, table.take(rows))
    assert together == {(0, "status"): make_orders()["status"][5]} | {
        (1, "status"): make_orders()["status"][17]
    }
    assert list_likely(stored, table.take(rows[:1])) == {(0, "status"): together[0, "status"]}


def test_target_does_not_predict_features():
    columns = add_typos({name: make_orders()[name] for name in ("customer", "city", "status")})
    columns["city"][1] = "Bergen"
    table = infer_types(make_raw_table(columns)).with_column("customer", role=Role.TARGET)
    assert (1, "city") not in list_likely(CellModel.fit(table, list(columns)), table)


def make_reports():
    """Make 40 flights. Three sources are reliable, and four copy one that often is not."""
    rng, rows = random.Random(0), []
    for flight in range(40):
        copied = f"gate {flight + 100 * (flight % 2)}"
        for source in "abcwxyz":
            is_wrong = rng.random() < 0.1
            own = f"gate {rng.randrange(200, 900) if is_wrong else flight}"
            rows.append((source, f"F{flight}", own if source in "abc" else copied, flight))
    source, flight, gate, truth = map(list, zip(*rows, strict=True))
    return {"source": source, "flight": flight, "gate": gate}, [f"gate {item}" for item in truth]


def test_independent_sources_outvote_a_copying_majority():
    columns, truth = make_reports()
    suggestions = list_likely(*fit_model(columns))
    wrong_count = sum(cell != value for cell, value in zip(columns["gate"], truth, strict=True))
    correct_count = sum(value == truth[row] for (row, _), value in suggestions.items())
    assert correct_count >= 0.9 * max(wrong_count, len(suggestions))


def test_declared_source_order_overrules_the_vote():
    columns, _ = make_reports()
    knowledge = Knowledge({"source": ColumnKnowledge(trust=("z",))})
    gates = columns["gate"]
    trusted = {(row, "gate"): gates[row // 7 * 7 + 6] for row in range(len(gates))}
    expected = {cell: value for cell, value in trusted.items() if value != gates[cell[0]]}
    assert list_likely(*fit_model(columns, knowledge=knowledge)) == expected


@pytest.mark.parametrize(
    ("cells", "examples", "expected"),
    [
        (["sm."] * 4, {0: "small"}, "small"),
        ([f"lot {index} (old)" for index in range(4)], {0: "lot 0"}, "lot 3"),
        (["178", "165", "182", "254"], {0: "70.08", 1: "64.96", 2: "71.65"}, "100"),
        (["158", "184", "182", "180"], {0: "62.2", 1: "72.44"}, "70.87"),
    ],
)
def test_corrections_generalize_to_similar_cells(cells, examples, expected):
    valid_cells = ["66.5", "71", "68"] if cells[0].isdigit() else ["small", "large", "medium"]
    columns = {"x": [*cells, *valid_cells * 20]}
    assert (3, "x") not in list_likely(*fit_model(columns))
    likely = list_likely(*fit_model(columns, [(row, "x", item) for row, item in examples.items()]))
    assert likely[3, "x"] == expected
    assert max(row for row, _ in likely) == 3


def test_decisions_reach_new_rows_through_the_recipe_unless_they_are_on_test_rows(tmp_path):
    sizes = (["small"] * 7 + ["large"] * 4 + ["sm."]) * 12
    rows = pl.DataFrame({"size": sizes, "x": np.arange(144) / 8, "y": np.arange(144) % 5 % 2})
    options = {"plan": ["repair.cells"], "holdout": 0.3, "time": "none", "group": "none"}
    is_test = rows["x"].is_in(pulcro.clean(rows, "y", **options).test["x"].implode())
    for part, expected in (("train", "small"), ("test", "sm.")):
        is_selected = (rows["size"] == "sm.") & (is_test == (part == "test"))
        decisions = pl.DataFrame({"row": is_selected.arg_true().head(1)})
        decisions = decisions.with_columns(
            column=pl.lit("size"), decision=pl.lit("set"), value=pl.lit("small")
        )
        pulcro.clean(rows, "y", decisions=decisions, **options).recipe.save(tmp_path / part)
        assert pulcro.load(tmp_path / part).apply(rows[11])["size"].item() == expected


def test_marker_that_hides_a_known_value_gets_a_suggestion():
    columns = add_typos(make_orders())
    expected, columns["phone"][0] = columns["phone"][0], "?"
    plan = ["repair.markers", {"method": "repair.cells", "accept_above": 1}]
    findings = pulcro.clean(pl.DataFrame(columns), plan=plan).findings
    assert findings.filter(column="phone", status="suggested")["suggestion"].item() == expected


def test_queue_ranks_large_uncertain_groups_first_and_learns_from_a_rejection():
    values = ["Osloo", "Bergn", "Berge", "Brgen", "Begen"]
    findings = pl.DataFrame({"value": values, "suggestion": ["Oslo", *["Bergen"] * 4]})
    findings = findings.with_row_index("row").cast({"row": pl.Int64})
    texts = {"column": "city", "kind": "variant", "reason": "", "status": "suggested"}
    queue = LearningQueue(
        findings.with_columns(score=0.6, **{name: pl.lit(text) for name, text in texts.items()})
    )
    assert queue.rank_findings()["row"][0] == 1
    decisions = pl.DataFrame({"row": [1], "column": "city", "decision": "reject", "value": None})
    scores = queue.rank_findings(decisions).sort("row")["score"].to_list()
    assert scores == [0.6, 0.4, 0.4, 0.4]
    assert "3 similar suggestions" in queue.describe_score_changes(decisions)


def test_format_model_scores_a_text_as_if_it_had_not_seen_it():
    texts = ["AB-1234", "AB-1284", "AC-1234", "BA-77", "AB1-234"]
    everything = np.ones(len(texts), bool)
    scores = score_formats(texts, everything, everything, everything, is_positional=False)
    for index in range(len(texts)):
        others = np.arange(len(texts)) != index
        expected = score_formats(texts, others, everything, ~everything, is_positional=False)
        assert scores.probabilities[index] == pytest.approx(expected.probabilities[index])
    assert (4, "AB-1234") in [alternative[:2] for alternative in scores.alternatives]


def test_reversed_cell_gets_its_value():
    columns = add_typos(make_orders())
    columns["status"][0] = (expected := columns["status"][0])[::-1]
    assert list_likely(*fit_model(columns))[0, "status"] == expected


@pytest.mark.parametrize("run_length", [1, 60])
def test_row_order_repairs_runs_and_cycles_only_in_a_dirty_table(run_length):
    cities = [CITIES[row // run_length % 8] for row in range(ROW_COUNT)]
    columns = {"status": make_orders()["status"], "city": [*cities[:90], "Torino", *cities[91:]]}
    assert not list_likely(*fit_model(columns))
    likely = list_likely(*fit_model(add_typos(columns)))
    assert {cell: value for cell, value in likely.items() if "city" in cell} == {
        (90, "city"): cities[90]
    }


def test_constant_step_implies_a_value_and_sort_order_reports_a_cell():
    serials, totals = list(range(1000, 1000 + ROW_COUNT)), sorted(make_orders()["total"])
    serials[40], totals[200] = 1234, totals[400] + 1
    columns = {"status": make_orders()["status"], "serial": serials, "total": totals}
    model, table = fit_model(columns)
    assert model.score_rows(table).is_empty()
    model, table = fit_model(add_typos(columns))
    findings = model.score_rows(table).remove(column="status")
    assert findings["column", "position", "suggestion"].rows() == [
        ("serial", 40, "1040"),
        ("total", 200, None),
    ]


def test_values_of_another_column_get_findings():
    columns, rows = add_typos(make_orders()), range(0, ROW_COUNT, 24)
    for row in rows:
        columns["status"][row] = CITIES[(1 + row // 24) % 8]
    model, table = fit_model(columns)
    findings = model.score_rows(table).filter(pl.col("value").is_in(CITIES))
    assert findings["column", "position"].rows() == [("status", row) for row in rows]


def test_zero_inflated_measurement_is_not_noise():
    amounts = [0 if row % 4 else 3 + row / 37 for row in range(ROW_COUNT)]
    model, table = fit_model(add_typos({"status": make_orders()["status"], "amount": amounts}))
    assert model.score_rows(table).filter(column="amount").is_empty()


def test_habitual_misspelling_is_suggested_in_an_otherwise_clean_table():
    frame = pl.DataFrame({"city": ["Hamburg", "Lisbon", "Valencia"] * 200 + ["Vlencia"] * 8})
    suggestions = pulcro.diagnose(frame).findings.filter(status="suggested")
    assert suggestions.select("value", "suggestion").rows() == [("Vlencia", "Valencia")] * 8
    assert suggestions["score"].min() > 0.5


def test_burst_of_wrong_values_in_a_sequence_is_repaired():
    serials, rows = list(range(1000, 1000 + ROW_COUNT)), range(100, 112)
    for row in rows:
        serials[row] = 1000 + row * 7 % 50
    likely = list_likely(*fit_model(add_typos({"status": make_orders()["status"], "id": serials})))
    assert {row: value for (row, name), value in likely.items() if name == "id"} == {
        row: str(1000 + row) for row in rows
    }


def test_correlated_column_selects_the_digit_to_delete():
    net, rows = make_orders()["net"], range(0, ROW_COUNT, 40)
    gross = [round(value * 1.2) + row % 7 for row, value in enumerate(net)]
    dirty = [
        f"{str(value)[0]}7{str(value)[1:]}" if row in rows else value
        for row, value in enumerate(gross)
    ]
    columns = add_typos({"status": make_orders()["status"], "net": net, "gross": dirty})
    model, table = fit_model(columns)
    findings = model.score_rows(table).remove(column="status")
    assert findings["position", "column", "suggestion"].rows() == [
        (row, "gross", str(gross[row])) for row in rows
    ]


def test_corrections_move_the_scores_of_other_cells_in_their_direction():
    clean, rows = make_orders(), range(1, 60, 8)
    columns = add_typos({name: make_orders()[name] for name in ("customer", "city", "status")})
    for row in rows:
        columns["city"][row] = "Bergen"

    def compute_offset(values):
        model, _ = fit_model(columns, [(row, "city", values[row]) for row in rows[:4]])
        offsets = model.columns["city"].evidence.class_offsets
        return offsets[REPAIRED] - offsets[VALID]

    assert compute_offset(columns["city"]) < 0 < compute_offset(clean["city"])


def test_codes_that_fill_a_subpopulation_are_no_typos():
    states = ["ak" if row < 12 else "al" for row in range(ROW_COUNT)]
    measures = [f"measure {row % 12}" for row in range(ROW_COUNT)]
    columns = {
        "status": make_orders()["status"],
        "state": ["Alaska" if state == "ak" else "Mississippi" for state in states],
        "measure": measures,
        "code": [f"{state}_{measure}" for state, measure in zip(states, measures, strict=True)],
    }
    assert {name for _, name in list_likely(*fit_model(add_typos(columns)))} == {"status"}


def test_word_list_repairs_a_word_that_no_other_row_has():
    words = [word.title() for word in wordfreq.top_n_list("en", 4000)[1000:] if len(word) > 5]
    titles = [" ".join(words[2 * row : 2 * row + 2]) for row in range(ROW_COUNT)]
    expected = {(row, "title"): titles[row] for row in range(0, ROW_COUNT, 16)}
    for (row, _), title in expected.items():
        titles[row] = title[:3] + "aeiou"[row % 5] + title[3:]
    likely = list_likely(
        *fit_model(add_typos({"status": make_orders()["status"], "title": titles}))
    )
    likely = {cell: value for cell, value in likely.items() if "title" in cell}
    assert likely.items() <= expected.items()
    assert len(likely) >= 0.8 * len(expected)
