"""Discovery of hierarchy links between columns."""

from graphlib import TopologicalSorter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import to_table

from pulcro.core.columns import Role
from pulcro.knowledge.discovery import find_links


def make_labels(name, codes):
    return f"{name} " + pl.Series(codes).cast(pl.String)


def make_location_frame(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    town = rng.integers(0, 36, rows)
    columns = {"region": town // 12, "town": town, "county": town // 3}
    columns["other"] = rng.integers(0, 5, rows)
    return pl.DataFrame({name: make_labels(name, codes) for name, codes in columns.items()})


def find_link_pairs(table):
    table = to_table(table) if isinstance(table, pl.DataFrame) else table
    return [(link.child, link.parent) for link in find_links(table)]


def test_finds_hierarchy_chain_with_evidence():
    assert find_link_pairs(make_location_frame()) == [("town", "county"), ("county", "region")]
    assert find_links(to_table(make_location_frame()))[0].evidence == (
        'Each value of "town" lies under one value of "county" in all 600 rows.'
    )


def test_tolerates_missing_and_wrong_cells():
    frame = make_location_frame()
    frame = frame.with_columns(
        frame["county"].scatter(range(0, 600, 50), "county 0").scatter(range(1, 600, 7), None)
    )
    assert find_link_pairs(frame) == [("town", "county"), ("county", "region")]
    assert "%" in find_links(to_table(frame))[0].evidence


def test_one_to_one_columns_are_linked_once():
    frame = make_location_frame().with_columns(code=pl.col("county").str.slice(7).cast(int) + 100)
    assert find_link_pairs(frame) == [("town", "county"), ("county", "code"), ("code", "region")]
    assert "one to one" in find_links(to_table(frame))[1].evidence


def test_excludes_target_and_ignored_but_not_identifiers():
    assert find_link_pairs(to_table(make_location_frame(), "county")) == [("town", "region")]
    table = to_table(make_location_frame())
    assert find_link_pairs(table.with_column("town", role=Role.IGNORED)) == [("county", "region")]
    assert ("town", "county") in find_link_pairs(table.with_column("town", role=Role.IDENTIFIER))


def test_duplicate_rows_do_not_make_unique_column_a_key():
    frame = make_location_frame().select("town", "other", ticket=make_labels("no", np.arange(600)))
    assert find_link_pairs(pl.concat([frame, frame.head(200)])) == []


def test_near_constant_column_is_not_dependent():
    assert (
        find_link_pairs(
            make_location_frame().select("town", flag=make_labels("flag", np.arange(600) % 60 == 0))
        )
        == []
    )


@pytest.mark.parametrize("rows", [0, 1, 12, 40, 200])
def test_no_false_links_among_random_columns(rows):
    rng = np.random.default_rng(rows)
    cells = rng.geometric(rng.uniform(0.1, 0.95, 300), (rows, 300))
    assert find_link_pairs(pl.DataFrame(cells, orient="row")) == []


def test_finds_high_cardinality_key_in_large_table():
    customer = np.random.default_rng(0).integers(0, 30_000, 120_000)
    assert find_link_pairs(pl.DataFrame({"customer": customer, "zone": customer % 7})) == [
        ("customer", "zone")
    ]


@given(st.lists(st.sampled_from([2, 3, 4, 6, 12, 24]), min_size=2, max_size=7))
def test_links_are_transitive_reduction_of_divisibility(moduli):
    """A remainder determines another if the second modulus divides the first."""
    frame = pl.DataFrame(
        {f"c{index}": np.arange(240) % modulus for index, modulus in enumerate(moduli)}
    )
    edges = [(int(child[1]), int(parent[1])) for child, parent in find_link_pairs(frame)]

    def compute_closure(edges):
        graph = {index: [b for a, b in edges if a == index] for index in range(len(moduli))}
        ancestors = {}
        for index in TopologicalSorter(graph).static_order():  # raises on a cycle
            ancestors[index] = set(graph[index]).union(
                *(ancestors[parent] for parent in graph[index])
            )
        return {(index, parent) for index in ancestors for parent in ancestors[index]}

    assert compute_closure(edges) == {
        (a, b)
        for a, first in enumerate(moduli)
        for b, second in enumerate(moduli)
        if first % second == 0 and (first > second or a < b)
    }
    assert all(edge not in compute_closure(set(edges) - {edge}) for edge in edges)


def test_repeated_float_can_be_key_but_not_dependent():
    frame = make_location_frame().select("town", "region", fare=pl.col("county").rank("dense") / 7)
    assert find_link_pairs(frame) == [("town", "region"), ("fare", "region")]
