"""Ontologies and rules as Protégé saves them."""

import re
import socket

import pytest
from pyoxigraph import RdfFormat, parse, serialize
from samples import TESTS_DIRECTORY

from pulcro import PulcroError
from pulcro.advice import Facts, Ontology
from pulcro.advice.facts import Attribute
from pulcro.knowledge import rdf_graph
from pulcro.knowledge.files import read_knowledge
from pulcro.runtime.notices import collect_notices

PREFIXES = """@prefix : <urn:k#> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
TURTLE = PREFIXES + ':size a owl:DatatypeProperty ; rdfs:label "tamaño" ; rdfs:range xsd:short .'
RULE = re.search(
    r"```turtle\n(.*?)```", (TESTS_DIRECTORY.parent / "docs/ontology.md").read_text("utf-8"), re.S
)[1]
XSD = "http://www.w3.org/2001/XMLSchema#"


@pytest.fixture
def read_ontology(tmp_path):
    def read_content(content, name="k.owl"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with collect_notices():
            return read_knowledge(tmp_path / name)

    return read_content


def convert_turtle(syntax):
    return serialize(parse(TURTLE, RdfFormat.TURTLE), format=syntax).decode()


@pytest.mark.parametrize(
    ("syntax", "encoding"),
    [
        (RdfFormat.RDF_XML, "ISO-8859-1"),
        (RdfFormat.RDF_XML, "UTF-16"),
        (RdfFormat.JSON_LD, "UTF-8"),
        (RdfFormat.N_TRIPLES, "utf-8-sig"),
    ],
)
def test_syntaxes_and_encodings_give_the_same_document(read_ontology, syntax, encoding):
    document = read_ontology(convert_turtle(syntax).replace("UTF-8", encoding).encode(encoding))
    assert document == read_ontology(TURTLE) and document.columns["tamaño"].type == "number"


@pytest.mark.parametrize(
    ("syntax", "suffix", "content"),
    [
        ("OWL/XML", "owx", '<?xml version="1.0"?>\n<!-- c --><Ontology xmlns="urn:o"/>'),
        ("OWL functional", "ofn", "# c\nPrefix(:=<urn:k#>)\nOntology(<urn:k>)"),
        ("Manchester", "omn", "Prefix: : <urn:k#>\nOntology: <urn:k>\nClass: A"),
        ("OBO", "obo", "format-version: 1.2\n[Term]"),
    ],
)
def test_unsupported_syntax_is_named(read_ontology, syntax, suffix, content):
    for name in (f"k.{suffix}", "k.owl"):
        with pytest.raises(PulcroError, match=f"in {syntax} syntax.*Save as.*Turtle"):
            read_ontology(content, name)


def test_referenced_resources_are_not_fetched(read_ontology):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/o"
        assert read_ontology(f"{TURTLE} <urn:k> owl:imports <{url}> .") == read_ontology(TURTLE)
        with pytest.raises(PulcroError, match="external XML entities"):
            read_ontology(f'<!DOCTYPE r [<!ENTITY e SYSTEM "{url}">]><r>&e;</r>')
        with pytest.raises(PulcroError, match="JSON-LD"):
            read_ontology(f'{{"@context": "{url}", "@id": "urn:a"}}')
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"urn:p":' * 200 + "1" + "}" * 200, "nested over 100"),
        (PREFIXES + ":a :b " + "<<( :a :b " * 200 + ":c" + " )>>" * 200 + " .", "nested over 100"),
        (PREFIXES + ":a :b (" + " 1" * 60 + ") .", "over 100 triples"),
        (f"@prefix : <urn:{'x' * 9000}#> . :a :b :c, :d .", "over 50,000 characters"),
        (f'<!DOCTYPE r [<!ENTITY e "{"x" * 400}">]><r>{"&e;" * 200}</r>', "entities"),
    ],
    ids=["json depth", "triple depth", "triples", "prefix", "entity"],
)
def test_ontology_over_a_limit_raises(read_ontology, monkeypatch, content, message):
    monkeypatch.setattr(rdf_graph, "MAX_TRIPLES", 100)
    monkeypatch.setattr(rdf_graph, "MAX_EXPANDED_LENGTH", 50_000)
    with pytest.raises(PulcroError, match=message):
        read_ontology(content)


@pytest.mark.parametrize(("subject", "value"), [("Bike", "Spoked"), ("Spoked", "Bike")])
def test_property_within_a_class_tree_is_no_cycle_or_conflict(tmp_path, subject, value):
    (path := tmp_path / "k.ttl").write_text(f"""{PREFIXES}
        :Bike rdfs:subClassOf :Goods . :Part rdfs:subClassOf :Goods .
        :Wheel rdfs:subClassOf :Part . :Spoked rdfs:subClassOf :Wheel .
        :{subject} rdfs:subClassOf [ owl:onProperty :goesWith ; owl:someValuesFrom :{value} ] .""")
    document = read_knowledge(path)
    level_pairs = {tuple(name[-1] for name in item.columns) for item in document.hierarchy}
    assert level_pairs == {("2", "1"), ("3", "2"), ("4", "3")}


@pytest.mark.parametrize("datatype", ["int", "long", "float", "nonNegativeInteger"])
def test_rule_with_protege_datatypes_and_axioms_fires(tmp_path, datatype):
    (path := tmp_path / "r.ttl").write_text(
        RULE.replace("1000000", f'"1000000"^^<{XSD}{datatype}>')
        + """:Mine a owl:Class ; rdfs:subClassOf owl:Thing . owl:Thing a owl:Class .
        :near a owl:ObjectProperty ; rdfs:subPropertyOf owl:topObjectProperty .
        :one a owl:NamedIndividual , owl:Thing . rdfs:comment a owl:AnnotationProperty ."""
    )
    ontology = Ontology(path)
    for maximum, should_fire in ((2e6, True), (1e6, False)):
        advice = ontology.advise(
            Facts(attributes=[Attribute("a", statistics={"maximum": maximum}.copy)])
        )
        assert any(item.rule == "trim-large-amounts" for item in advice) == should_fire


def test_rule_with_too_many_atoms_raises(tmp_path):
    atom = "[ a swrl:BuiltinAtom ; swrl:builtin swrlb:equal ; swrl:arguments ( 1 1 ) ]"
    (path := tmp_path / "r.ttl").write_text(RULE.replace("swrl:body (", "swrl:body (" + atom * 48))
    with pytest.raises(PulcroError, match="over 50 atoms"):
        Ontology(path)


def test_rule_with_too_many_matches_raises(tmp_path, monkeypatch):
    monkeypatch.setattr("pulcro.advice.engine.MAX_FIRINGS", 2)
    with pytest.raises(PulcroError, match="matches in over 2 ways"):
        Ontology().run_inference(Facts())
