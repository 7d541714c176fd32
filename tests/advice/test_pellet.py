"""Oracle test: Pellet, a complete OWL reasoner, must infer the same statements from an export."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from pyoxigraph import RdfFormat, parse, serialize
from rule_boundaries import BASE_FACTS, BOUNDARY_CASES

from pulcro.advice import Ontology
from pulcro.advice.namespaces import DATA, PULCRO

INFERRED_PREDICATES = [PULCRO.isAdvised, PULCRO.datasetHasDQIssue, PULCRO.attributeHasDQIssue]
INFERRED_PREDICATES += [PULCRO.datasetUsesDCAlgorithm]


def run_pellet(triples, directory):
    if not shutil.which("java") and not os.environ.get("CI"):
        pytest.skip("Pellet needs Java")
    jars = Path(find_spec("owlready2").origin).with_name("pellet").glob("*.jar")
    (directory / "all.nt").write_text(triples, "utf-8")
    command = ["java", "-cp", os.pathsep.join(map(str, sorted(jars))), "pellet.Pellet", "realize"]
    command += ["--loader", "Jena", "--input-format", "N-Triples", "--infer-prop-values"]
    process = subprocess.run(
        [*command, "--ignore-imports", directory / "all.nt"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Ignoring rule" not in process.stderr
    return set(re.findall(r"PROPINST: (\S+) (\S+) (\S+)", process.stdout))


def test_matches_pellet_at_rule_boundaries(tmp_path):
    ontology = Ontology()
    changes = {
        repr(item): item
        for _, trigger, blockers in BOUNDARY_CASES
        for item in (trigger, *(trigger | x for x in blockers))
    }
    fact_sets = [replace(BASE_FACTS, **change) for change in changes.values()]
    triples = parse(ontology.to_turtle(fact_sets[0]), RdfFormat.TURTLE)
    lines = serialize(triples, format=RdfFormat.N_TRIPLES).decode().splitlines()
    lines, actual = [line for line in lines if DATA.prefix not in line], set()
    for index, facts in enumerate(fact_sets):
        prefix = f"urn:pulcro:data{index}#"
        lines += [
            f"{s} {p} {o} .".replace(DATA.prefix, prefix) for s, p, o in facts.to_statements()
        ]
        actual |= {
            tuple(term.value.replace(DATA.prefix, prefix) for term in statement)
            for statement in ontology.run_inference(facts).proofs
            if statement[1] in INFERRED_PREDICATES
        }
    relations = {item.value for item in INFERRED_PREDICATES}
    expected = {item for item in run_pellet("\n".join(lines), tmp_path) if item[1] in relations}
    assert len(actual) > 10 * len(fact_sets)
    assert expected == actual
