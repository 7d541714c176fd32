"""The rule engine on edited ontologies, and its validation errors."""

from dataclasses import replace

import pytest
from pyoxigraph import RdfFormat, parse, serialize
from samples import make_mixed_frame, run_cli

import pulcro
from pulcro.advice import Attribute, Facts, Ontology, advise, chosen
from pulcro.advice.namespaces import RDF
from pulcro.advice.ontology import ONTOLOGY_PATH
from pulcro.core.columns import Task
from pulcro.errors import PulcroError

CLASSIFICATION, REGRESSION = Task.CLASSIFICATION, Task.REGRESSION
BASE_FACTS = Facts(task=CLASSIFICATION, rows=5000, columns=10, classes=2, smallest_class=2500)
WIDE = {"columns": 60}


def list_rule_names(advice):
    return [item.rule for item in advice]


@pytest.fixture
def edit_ontology(tmp_path):
    def load_edited(old="", new="", extra=""):
        text = ONTOLOGY_PATH.read_text("utf-8")
        assert not old or text.count(old) == 1
        (tmp_path / "copy.ttl").write_text(text.replace(old, new) + extra, "utf-8")
        return Ontology(tmp_path / "copy.ttl")

    return load_edited


def make_atom(kind, predicate, *arguments):
    if kind == "Builtin":
        parts = f"swrl:builtin swrlb:{predicate} ; swrl:arguments ( {' '.join(arguments)} )"
    else:
        parts = f"swrl:{'class' if kind == 'Class' else 'property'}Predicate {predicate}"
        parts += "".join(f" ; swrl:argument{n} {x}" for n, x in enumerate(arguments, 1))
    return f"[ a swrl:{kind}Atom ; {parts} ]"


ROW_COUNT_ATOM = make_atom("DatavaluedProperty", ":rowCount", "var:table", "var:rows")
PROJECTION_ATOM = make_atom("IndividualProperty", ":isAdvised", "var:table", ":Projection")
ANNOTATIONS = 'rdfs:label "custom-rule" ; rdfs:comment "Why." ; :source "me" ; :priority 99'


def make_rule(*body, head=PROJECTION_ATOM, annotations=ANNOTATIONS):
    return (
        f"[] a swrl:Imp ; {annotations} ; swrl:body ( {' '.join(body)} ) ; swrl:head ( {head} ) ."
    )


def test_file_sets_thresholds_priorities_defaults_and_order(edit_ontology):
    facts = replace(BASE_FACTS, imbalance_ratio=1.8, ordered=True)
    assert chosen(advise(facts), "balancing") is None
    advice = edit_ontology("( var:ratio 2 )", "( var:ratio 1.5 )").advise(facts)
    assert chosen(advice, "balancing").because.endswith("is 1.8, which is above 1.5 and below 10")

    name = '"carry-forward-ordered-rows" ;\n    :priority'
    advice = edit_ontology(f"{name} 20", f"{name} 70").advise(facts)
    assert chosen(advice, "imputation").methods == ("impute.locf",)

    advice = edit_ontology('"impute.median impute.mode"', '"impute.knn"').advise(facts)
    assert chosen(advice, "imputation").methods == ("impute.knn",)

    assert edit_ontology(":position 6", ":position 0").list_tasks(None)[:2] == [
        "outliers",
        "repair",
    ]


def test_rules_chain_in_any_order_and_through_subclasses(edit_ontology):
    # The last rule triggers earlier ones: it infers a subclass of the class that they match.
    head = make_atom("Class", ":Survey", "var:table")
    subclass_axiom = ":Survey a owl:Class ; rdfs:subClassOf :ClassificationDataset ."
    ontology = edit_ontology(extra=subclass_axiom + make_rule(ROW_COUNT_ATOM, head=head))
    facts = Facts(imbalance_ratio=3)
    assert "oversample-moderate-imbalance" in list_rule_names(ontology.advise(facts))
    assert "oversample-moderate-imbalance" not in list_rule_names(advise(facts))


def test_domains_and_ranges_imply_classes(edit_ontology):
    axioms = """:Counted a owl:Class . :rowCount rdfs:domain :Counted .
        :Owner a owl:Class . :attributeIsPartOfDataset rdfs:range :Owner ."""
    body = [make_atom("Class", kind, "var:table") for kind in (":Counted", ":Owner")]
    ontology = edit_ontology(extra=axioms + make_rule(*body))
    assert "custom-rule" in list_rule_names(ontology.advise(Facts(attributes=[Attribute("age")])))
    assert "custom-rule" not in list_rule_names(ontology.advise(Facts()))


@pytest.mark.parametrize(("builtin", "rows"), [("add", 10), ("subtract", 4), ("multiply", 21)])
@pytest.mark.parametrize("comparison", ["equal", "notEqual"])
def test_arithmetic(edit_ontology, builtin, rows, comparison):
    result = make_atom("Builtin", builtin, "var:limit", "7", "3")
    # Editors save atoms in any order, so the result is used before it is calculated.
    ontology = edit_ontology(
        extra=make_rule(
            make_atom("Builtin", comparison, "var:rows", "var:limit"), result, ROW_COUNT_ATOM
        )
    )
    fired = [
        "custom-rule" in list_rule_names(ontology.advise(Facts(rows=n))) for n in (rows, rows + 1)
    ]
    assert fired == [comparison == "equal", comparison != "equal"]


def test_skips_disabled_rule(edit_ontology):
    enabled = "<http://swrl.stanford.edu/ontologies/3.3/swrla.owl#isRuleEnabled>"
    for flag in ("true", "false"):
        custom_rule = make_rule(ROW_COUNT_ATOM, annotations=f"{ANNOTATIONS} ; {enabled} {flag}")
        ontology = edit_ontology(extra=f"{enabled} a owl:AnnotationProperty . {custom_rule}")
        assert ("custom-rule" in list_rule_names(ontology.advise(BASE_FACTS))) == (flag == "true")


INCREMENT_ATOM = make_atom("Builtin", "add", "var:limit", "var:rows", "1")
UNSUPPORTED_CASES = [
    ("imports", "<urn:pulcro:cleaning> owl:imports <urn:other> ."),
    ("equivalentClass", ":Numeric owl:equivalentClass :Nominal ."),
    ("disjointWith", ":Numeric owl:disjointWith :Nominal ."),
    ("subPropertyOf", ":rowCount rdfs:subPropertyOf :columnCount ."),
    ("inverseOf", ":isAdvised owl:inverseOf :followsApproach ."),
    ("TransitiveProperty", ":isAdvised a owl:TransitiveProperty ."),
    ("sameAs", ":outliers owl:sameAs :missingValues ."),
    ("sameAs type AnnotationProperty", "owl:sameAs a owl:AnnotationProperty ."),
    ("Restriction", "[] a owl:Restriction ; owl:onProperty :ordered ; owl:hasValue true ."),
    ("Dataset subClassOf", ":Dataset rdfs:subClassOf [ owl:unionOf ( :Numeric :Nominal ) ] ."),
    ("range positiveInteger", ":rowCount rdfs:range xsd:positiveInteger ."),
    ("another range", ":smallestClass rdfs:range xsd:string ."),
    ("belongs to no task", ":Magic a owl:Class , :Approach ."),
    ("cannot be read", "this is not Turtle"),
    (
        'built-in "pow"',
        make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "pow", "var:limit", "var:rows", "2")),
    ),
    (
        "with 3 arguments",
        make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "lessThan", "var:rows", "1", "2")),
    ),
    (
        r"\?share, which is not",
        make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "lessThan", "var:share", "2")),
    ),
    (
        '"2", which is not a number',
        make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "lessThan", "var:rows", '"2"')),
    ),
    (
        r"\?limit, which is not",
        make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "add", "var:limit", "var:limit", "2")),
    ),
    ("new variable", make_rule(ROW_COUNT_ATOM, make_atom("Builtin", "add", "var:rows", "1", "2"))),
    (r"\?table, which no fact", make_rule(make_atom("Class", ":Attribute", "var:column"))),
    (
        r"\?limit, which no fact",
        make_rule(
            ROW_COUNT_ATOM,
            INCREMENT_ATOM,
            head=make_atom("DatavaluedProperty", ":rowCount", "var:table", "var:limit"),
        ),
    ),
    ("only such atoms in its head", make_rule(ROW_COUNT_ATOM, head=INCREMENT_ATOM)),
    ("in its body", make_rule()),
    ("SameIndividualAtom", make_rule(ROW_COUNT_ATOM, "[ a swrl:SameIndividualAtom ]")),
    ("DataRangeAtom", make_rule(ROW_COUNT_ATOM, "[ a swrl:DataRangeAtom ]")),
    ('"Datset"', make_rule(make_atom("Class", ":Datset", "var:table"))),
    ('"tabel"', make_rule(ROW_COUNT_ATOM, make_atom("Class", ":Dataset", "var:tabel"))),
    (
        "an individual and a value",
        make_rule(ROW_COUNT_ATOM, make_atom("Class", ":Dataset", "var:rows")),
    ),
    ("wrong type", make_rule(make_atom("DatavaluedProperty", ":ordered", "var:table", '"yes"'))),
    (
        "not measure",
        ":age a owl:DatatypeProperty ."
        + make_rule(make_atom("DatavaluedProperty", ":age", "var:table", "1")),
    ),
    (
        'no method "impute.men"',
        ':Conversion :defaultMethods "impute.men" .',
    ),
    (
        "named approach",
        make_rule(ROW_COUNT_ATOM, head=PROJECTION_ATOM.replace("Projection", "Imputation")),
    ),
    ("an integer", make_rule(ROW_COUNT_ATOM, annotations=ANNOTATIONS.replace("99", '"top"'))),
    ("Two rules", make_rule(ROW_COUNT_ATOM) + make_rule(ROW_COUNT_ATOM)),
    (
        "is circular",
        f"@prefix rdf: <{RDF.prefix}> . _:a rdf:first {ROW_COUNT_ATOM} ; rdf:rest _:a ."
        + make_rule().replace("(  )", "_:a"),
    ),
]


@pytest.mark.parametrize(
    ("message", "extra"), UNSUPPORTED_CASES, ids=[message for message, _ in UNSUPPORTED_CASES]
)
def test_rejects_unsupported_constructs(edit_ontology, message, extra):
    with pytest.raises(PulcroError, match=message):
        edit_ontology(extra=extra)


PREFIXES = "".join(
    line for line in ONTOLOGY_PATH.read_text("utf-8").splitlines(True) if line[0] == "@"
)
CUSTOM_RULES = """
:Trimming a owl:Class , :Approach ; rdfs:subClassOf :Imputation ;
    :defaultMethods "impute.trimmed_mean impute.mode" .
""" + make_rule(
    make_atom("IndividualProperty", ":attributeIsPartOfDataset", "var:column", "var:table"),
    make_atom("DatavaluedProperty", ":standardDeviation", "var:column", "var:limit"),
    make_atom("Builtin", "greaterThan", "var:limit", "15"),
    head=PROJECTION_ATOM.replace("Projection", "Trimming"),
    annotations='rdfs:label "trim-wide-columns"',
)


def list_imputation_steps(frame, **options):
    steps = pulcro.clean(frame, "y", mode="rules", holdout=0, **options).summary["steps"]
    return [step for step in steps if step.get("task") == "imputation"]


@pytest.mark.parametrize("name", ["custom.ttl", "custom.owl"])
def test_custom_rules_extend_ontology_and_read_statistics(tmp_path, name):
    text = (PREFIXES + CUSTOM_RULES).encode()
    if name.endswith(".owl"):
        text = serialize(parse(text, RdfFormat.TURTLE), format=RdfFormat.RDF_XML)
    (tmp_path / name).write_bytes(text)
    frame = make_mixed_frame(missing_fraction=0.02)
    step = list_imputation_steps(frame, rules=tmp_path / name)[0]
    assert (step["method"], step["source"]) == ("impute.trimmed_mean", "your own")
    std = frame["height"].std()
    assert f'standard deviation in "height" is {std:.1f}, which is above 15' in step["because"]
    assert (
        list_imputation_steps(frame.drop("height"), rules=tmp_path / name)[0]["method"]
        == "impute.median"
    )


def test_edited_export_round_trips(tmp_path):
    make_mixed_frame(missing_fraction=0.02).rename({"soil": 'so"il\\^^<x>'}).write_csv(
        tmp_path / "data.csv"
    )
    assert (
        run_cli("diagnose", tmp_path / "data.csv", "--target", "y", "--out", tmp_path / "o").status
        == 0
    )
    text = (tmp_path / "o" / "ontology.ttl").read_text("utf-8")
    assert ":rowCount 240" in text
    assert 'so"il\\^^<x>' in [quad.object.value for quad in parse(text, RdfFormat.TURTLE)]
    reloaded = Ontology(tmp_path / "o" / "ontology.ttl")
    assert reloaded.advise(BASE_FACTS) == advise(BASE_FACTS)  # exported facts are discarded
    assert reloaded.to_turtle(BASE_FACTS) == Ontology().to_turtle(BASE_FACTS)
    (tmp_path / "edited.ttl").write_text(text.replace("var:share 5 )", "var:share 1 )"), "utf-8")
    assert (
        list_imputation_steps(
            make_mixed_frame(missing_fraction=0.02), rules=tmp_path / "edited.ttl"
        )[0]["method"]
        == "impute.linear"
    )
