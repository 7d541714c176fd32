"""Chains of relations from the features to the target, and the selection that they drive."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_mixed_frame, run_plan, to_table
from scipy.sparse.csgraph import shortest_path

import pulcro
from pulcro.knowledge.binding import attach_knowledge
from pulcro.knowledge.files import read_knowledge
from pulcro.knowledge.relevance import MAX_CHAIN_LENGTH, attach_chains, format_chain
from pulcro.report import html
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frames import from_frame

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
FRAME = make_mixed_frame(200)
KNOWLEDGE = {
    "columns": {"yield": {"names": ["y"]}},
    "relation": [
        {"subject": "Side", "predicate": "sets", "object": "<b>sunlight</b>"},
        {"subject": "<b>sunlight</b>", "predicate": "raises", "object": "yield"},
        {"subject": "yield", "predicate": "depends on", "object": "soil"},
    ],
}
PREFIXES = """@prefix : <urn:garden#> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> . :Crop rdfs:label "crop" ; skos:altLabel "y" .
"""


def find_chains(source, frame=FRAME):
    document = read_knowledge(source)
    table = attach_knowledge(to_table(frame, "y"), from_frame(frame), document)
    return {name: x for name, x in attach_chains(table, document).knowledge.chains.items() if x}


@pytest.mark.parametrize(
    ("turtle", "expected"),
    [
        (":Soil :feedsDirectly :Crop .", {"soil": "Soil feeds directly crop"}),
        (":Crop skos:related :Depth .", {"depth": "crop is related to Depth"}),
        (
            """:Soil rdfs:subClassOf :Ground .
            :Ground rdfs:subClassOf [ owl:onProperty :feeds ; owl:someValuesFrom :Crop ] .""",
            {"soil": "Soil is a kind of Ground; Ground feeds crop"},
        ),
        (
            """:feeds rdfs:domain :Root ; rdfs:range :Crop .
            :hasDepth a owl:DatatypeProperty ; rdfs:domain :Root .""",
            {"depth": "has Depth is a property of Root; Root feeds crop"},
        ),
        (":Crop rdfs:subClassOf :Measure . :Width rdfs:subClassOf :Measure .", {}),
        (":by a owl:AnnotationProperty . :Crop :by :Ann . :Width :by :Ann . :Ann :is :Kind .", {}),
    ],
)
def test_ontology_gives_chains(turtle, expected, tmp_path):
    (path := tmp_path / "garden.ttl").write_text(PREFIXES + turtle + ":Side :is :Other .", "utf-8")
    assert {name: format_chain(chain) for name, chain in find_chains(path).items()} == expected


def test_hierarchy_extends_a_chain():
    knowledge = KNOWLEDGE | {"hierarchy": [{"columns": ["shoots", "soil"]}]}
    expected = "shoots is in soil; yield depends on soil"
    assert format_chain(find_chains(knowledge)["shoots"]) == expected


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1, max_size=12))
def test_chains_are_the_shortest_paths(edges):
    names, graph = ["y", *"abcdefgh"], np.zeros((9, 9))
    graph[*np.array(edges).T] = 1
    distances = shortest_path(graph, directed=False, indices=0)
    knowledge = {"relation": [{"subject": names[i], "object": names[j]} for i, j in edges]}
    with collect_notices():
        chains = find_chains(knowledge, pl.DataFrame(dict.fromkeys(names, (0, 1))))
    assert {name: len(chain) for name, chain in chains.items()} == {
        name: x for name, x in zip(names, distances, strict=True) if 0 < x <= MAX_CHAIN_LENGTH
    }
    for name, chain in chains.items():
        concepts = [{name}, *({item.subject, item.object} for item in chain), {"y"}]
        assert all(first & second for first, second in pairwise(concepts))


def test_unconnected_relations_get_a_notice():
    with collect_notices() as notices:
        assert not find_chains({"relation": [{"subject": "soil", "object": "yeild"}]})
    assert 'Check the spelling of "soil" and "yeild"' in notices[0]


def test_advice_keeps_related_and_informative_features():
    result = pulcro.clean(
        FRAME, "y", knowledge=KNOWLEDGE, mode="rules", holdout=0, exclude="balance"
    )
    assert set(FRAME.columns) - set(result.train.columns) == {"shoots"}
    ranking = [(entry["column"], entry["length"]) for entry in result.summary["chains"]]
    assert ranking[:3] == [("soil", 1), ("side", 2), ("width", None)]
    assert "soil: yield depends on soil." in str(result)
    assert "Side sets &lt;b&gt;sunlight" in html.render(result.summary)


def test_change_log_gives_the_chain_as_the_reason():
    step = {"method": "features.ontology", "max_length": 1, "keep_informative": False}
    result = run_plan(FRAME, step, target="y", knowledge=KNOWLEDGE)
    reasons = dict(result.changes.select("column", "reason").rows())
    assert result.train.columns == ["soil", "y"]
    assert "Side sets <b>sunlight</b>; <b>sunlight</b> raises yield" in reasons["side"]
    assert "no chain" in reasons["width"]


def test_step_without_relations_keeps_every_column_with_a_notice():
    result = run_plan(FRAME.head(20), "features.ontology", target="y")
    assert result.train.columns == FRAME.columns
    assert any("needs a knowledge file that relates" in text for text in result.summary["notices"])
