"""Formulas, and ontologies as knowledge files."""

from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyoxigraph import RdfFormat, parse, serialize
from samples import to_table

from pulcro import PulcroError
from pulcro.knowledge.binding import attach_knowledge
from pulcro.knowledge.expressions import Formula
from pulcro.knowledge.files import read_knowledge
from pulcro.runtime.notices import collect_notices
from pulcro.tables.frames import from_frame


def evaluate_formula(text, frame, expected_type="condition"):
    formula = Formula.from_text(text)
    return formula.evaluate_rows(
        to_table(frame), {n: n for n in formula.names}, expected_type
    ).to_list()


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "2", "7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} + {})", "({} - {})", "{} * {}", "min({}, {})", "max({}, -abs({}))"]),
        inner,
        inner,
    ),
    max_leaves=5,
)


@given(
    EXPRESSIONS,
    st.sampled_from(["<", "<=", "==", "!=", ">"]),
    EXPRESSIONS,
    st.integers(-9, 9),
    st.integers(-9, 9),
)
def test_formula_matches_python_semantics(left, sign, right, a, b):
    text = f"{left} {sign} {right} and not a in [0, 1] or 3 < b <= 5"
    assert evaluate_formula(text, pl.DataFrame({"a": [a], "b": [b]})) == [
        eval(text, {"a": a, "b": b})
    ]


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)), st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_years_counts_completed_years(born, now):
    age = now.year - born.year - ((now.month, now.day) < (born.month, born.day))
    frame = pl.DataFrame({"born": [born], "now": [now]})
    assert evaluate_formula("years(born, now)", frame, "number") == [age]
    assert evaluate_formula("days(born, now)", frame, "number") == [(now - born).days]


@pytest.mark.parametrize("text", ["1 / a > 0", "min(1, b) > 0", "max(b, 1) > 0", "b == b"])
def test_missing_value_or_zero_division_yields_null(text):
    assert evaluate_formula(text, pl.DataFrame({"a": [0, 1], "b": [None, 1]})) == [None, True]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('true') > a",
        "a.real > 0",
        "[a for a in a]",
        "(lambda: a)()",
        "a[0] > 0",
        "open(a) > 0",
        "a >",
        "(" * 5000 + "a",
        "-" * 3000 + "a > 0",
        "a + " * 3000 + "a > 0",
        "a",
    ],
    ids=lambda text: text[:20],
)
def test_rejects_unsupported_syntax(text):
    with pytest.raises(PulcroError):
        evaluate_formula(text, pl.DataFrame({"a": [1]}))


DISTRICTS = pl.DataFrame(
    {
        "district": ["Ban Pong", "Photharam", "Sam Phran", "ban pong"],
        "province": ["Ratchaburi", None, "Nakhon Pathom", "RB"],
        "age": [3, 40, 950, 7],
    }
)
PREFIXES = """
@prefix : <http://example.org/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix p: <urn:pulcro:knowledge#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
AGE = """
:age a owl:DatatypeProperty ; p:missing "999" ; p:unit "year" ; rdfs:range [ a rdfs:Datatype ;
    owl:onDatatype xsd:nonNegativeInteger ; owl:withRestrictions ( [ xsd:maxInclusive 120 ] ) ] .
:height a owl:DatatypeProperty ; rdfs:range xsd:decimal .
"""
FILES = {
    "same.toml": """
[columns]
age = { minimum = 0, maximum = 120, missing = 999, unit = "year" }
province.synonyms.Ratchaburi = ["RB"]
[[hierarchy]]
columns = ["district", "province"]
members.province.Ratchaburi = ["Ban Pong", "Photharam"]
members.province."Nakhon Pathom" = ["Sam Phran"]
""",
    "classes.ttl": """
:District a owl:Class ; rdfs:subClassOf :Place . :Province a owl:Class ; rdfs:subClassOf :Place .
:Ban_Pong a :District ; :locatedIn :rb ; :borders :Photharam .
:Photharam a :District ; :locatedIn :rb .
:Sam_Phran a :District ; :locatedIn :np .
:rb a :Province ; rdfs:label "Ratchaburi" ; owl:sameAs :RB ; :capital :Ban_Pong .
:np a :Province ; rdfs:label "Nakhon Pathom" .
""",
    "downward.ttl": """
:Ban_Pong a :District . :Photharam a :District . :Sam_Phran a :District .
:Ratchaburi a :Province ; skos:altLabel "RB" ; :has :Ban_Pong , :Photharam .
:Nakhon_Pathom a :Province ; :has :Sam_Phran .
""",
    "skos.ttl": """
:rb a skos:Concept ; skos:prefLabel "Ratchaburi"@en ; skos:altLabel "RB" ; skos:narrower :bp .
:np a skos:Concept ; skos:prefLabel "Nakhon Pathom" .
:bp skos:prefLabel "Ban Pong" . :ph skos:prefLabel "Photharam" ; skos:broader :rb .
:sp skos:prefLabel "Sam Phran" ; skos:broader :np .
""",
}


def load_knowledge(directory, name, text):
    if not name.endswith(".toml"):
        text = PREFIXES + text
    if name.endswith(".owl"):
        text = serialize(parse(text, RdfFormat.TURTLE), format=RdfFormat.RDF_XML).decode()
    (directory / name).write_text(text, "utf-8")
    with collect_notices():
        return attach_knowledge(
            to_table(DISTRICTS), from_frame(DISTRICTS), read_knowledge(directory / name)
        ).knowledge


@pytest.mark.parametrize("name", [*FILES, "classes.owl", "skos.owl"])
def test_formats_are_equivalent(tmp_path, name):
    text = FILES[name.replace(".owl", ".ttl")] + AGE * (not name.endswith(".toml"))
    knowledge = load_knowledge(tmp_path, name, text)
    [link] = knowledge.links
    assert (link.child, link.parent) == ("district", "province")
    assert link.parents == {
        "Ban Pong": "Ratchaburi",
        "Photharam": "Ratchaburi",
        "Sam Phran": "Nakhon Pathom",
    }
    assert knowledge.get_column("province").synonyms["rb"] == "Ratchaburi"
    age = knowledge.get_column("age")
    assert (age.minimum, age.maximum, age.missing_markers, age.unit) == (0, 120, ("999",), "year")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (":a skos:broader :b . :b skos:broader :a .", 'cycle: "." lies under'),
        (FILES["skos.ttl"] + ":sp skos:broader :rb .", '"Sam Phran" lies under both'),
        (":a skos:broader :b .", "None of its classes"),
        (":a :b", "not valid Turtle"),
    ],
)
def test_invalid_ontology_raises(tmp_path, text, message):
    with pytest.raises(PulcroError, match=message):
        load_knowledge(tmp_path, "faulty.ttl", text)


def test_imports_are_not_fetched(tmp_path):
    (tmp_path / "other.ttl").write_text(PREFIXES + AGE)
    text = FILES["skos.ttl"] + f":it owl:imports <{(tmp_path / 'other.ttl').as_uri()}> ."
    assert "age" not in load_knowledge(tmp_path, "importing.ttl", text).columns


def test_rejects_nested_entities(tmp_path):
    entities = '<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">'
    (tmp_path / "big.owl").write_text(f'<?xml version="1.0"?><!DOCTYPE r [{entities}]><r>&b;</r>')
    with pytest.raises(PulcroError, match="entities"):
        read_knowledge(tmp_path / "big.owl")


NOON = pl.Series([datetime(2020, 1, 1, 12)]).dt.replace_time_zone("UTC")


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('a in ["open", "closed"]', {"a": ["Open"]}),
        ("a == False", {"a": [False]}),
        ("a == 2 and b != 2", {"a": ["002"], "b": ["two"]}),
        ("a <= b", {"a": [datetime(2020, 1, 1, 10)], "b": [date(2020, 1, 1)]}),
        ('a <= "2020-01-01"', {"a": [datetime(2020, 1, 1, 10)]}),
        ("a == b and days(a, b) == 0", {"a": NOON, "b": NOON.dt.convert_time_zone("Asia/Tokyo")}),
    ],
)
def test_rule_is_independent_of_value_format(text, cells):
    assert evaluate_formula(text, pl.DataFrame(cells)) == [True]


def make_restriction(relation, quantifier, value):
    return f"[ a owl:Restriction ; owl:onProperty :{relation} ; owl:{quantifier} {value} ]"


LOCATION_RESTRICTION = make_restriction("in", "someValuesFrom", ":Ratchaburi")
EDITOR_EXPORTS = {
    "camel case": """:BanPong a :District ; :in :Ratchaburi . :Ratchaburi a :Province .""",
    "escapes": """<http://example.org/Ban%20Pong> a :District ; :in :Ratchaburi .
        :Ratchaburi a :Province .""",
    "inferred types": """:Ban_Pong a :Place , :District ; :in :Ratchaburi .
        :Ratchaburi a :Place , :Province .
        :District rdfs:subClassOf :Place . :Province rdfs:subClassOf :Place .""",
    "subclasses": """:Ban_Pong a :Town ; :in :Ratchaburi . :Ratchaburi a :Province .
        :Photharam a :District . :Town rdfs:subClassOf :District .""",
    "restrictions": f""":Ban_Pong rdfs:subClassOf :District , {LOCATION_RESTRICTION} .
        :Ratchaburi rdfs:subClassOf :Province . :Nakhon_Pathom rdfs:subClassOf :Province .
        :Photharam rdfs:subClassOf :District .""",
    "skos-xl": """@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
        :a xl:prefLabel [ xl:literalForm "ราชบุรี"@th ] , [ xl:literalForm "Ratchaburi"@en ] .
        :b xl:prefLabel [ xl:literalForm "Ban Pong"@en ] ; skos:broader :a .
        :Photharam skos:broader :a . :Nakhon_Pathom a skos:Concept .""",
    "one class": FILES["skos.ttl"] + ":rb a :Term . :np a :Term . :bp a :Term . :ph a :Term .",
    "conflicts elsewhere": FILES["skos.ttl"]
    + """:tomato skos:broader :fruit , :vegetable . :it p:check "height > 0" .
        :fruit skos:altLabel "produce" . :vegetable skos:altLabel "produce" .""",
}


@pytest.mark.parametrize("name", EDITOR_EXPORTS)
def test_reads_editor_exports(tmp_path, name):
    links = load_knowledge(tmp_path, "saved.ttl", EDITOR_EXPORTS[name]).links
    [link] = [
        candidate
        for candidate in links
        if (candidate.child, candidate.parent) == ("district", "province")
    ]
    assert link.parents["Ban Pong"] == "Ratchaburi"


def make_range(maximum):
    return f"[ owl:onDatatype xsd:int ; owl:withRestrictions ( [ xsd:maxInclusive {maximum} ] ) ]"


@pytest.mark.parametrize(
    "text",
    [
        f"rdfs:range {make_range(120)} , {make_range(200)} .",
        f"rdfs:range [ owl:intersectionOf ( {make_range(120)} xsd:int ) ] .",
        f"""rdfs:domain :Person .
        :Person rdfs:subClassOf {make_restriction("hasAge", "allValuesFrom", make_range(120))} .
        :Child rdfs:subClassOf {make_restriction("hasAge", "allValuesFrom", make_range(17))} .""",
    ],
)
def test_uses_tightest_universal_limit(tmp_path, text):
    knowledge = load_knowledge(tmp_path, "age.ttl", f":hasAge a owl:DatatypeProperty ; {text}")
    assert knowledge.get_column("age").maximum == 120


def test_enumerated_range_yields_labels(tmp_path):
    text = ":district a owl:DatatypeProperty ; rdfs:range :D . :D owl:oneOf ( :Ban_Pong ) ."
    assert load_knowledge(tmp_path, "levels.ttl", text).get_column("district").categories == (
        "Ban Pong",
    )
