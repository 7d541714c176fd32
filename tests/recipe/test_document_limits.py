"""Recipes, plans and knowledge files that exceed a limit are rejected before they are expanded."""

import json
import tomllib
import tracemalloc
import zipfile

import polars as pl
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError
from samples import TESTS_DIRECTORY, to_table

import pulcro
from pulcro import PulcroError
from pulcro.core import documents
from pulcro.core.steps import ColumnStep
from pulcro.knowledge.expressions import Formula
from pulcro.knowledge.files import read_knowledge
from pulcro.knowledge.schema import OntologyDocument
from pulcro.methods import list_methods
from pulcro.recipe import serialization
from pulcro.recipe.overrides import Overrides
from pulcro.recipe.plan import read_plan
from pulcro.recipe.review import Review


def write_recipe(directory, text, compression=zipfile.ZIP_DEFLATED, level=1):
    with zipfile.ZipFile(path := directory / "r.pulcro", "w", compression, True, level) as archive:
        archive.writestr("recipe.json", text)
    return path


@pytest.fixture
def document():
    path = zipfile.Path(TESTS_DIRECTORY / "recipes/format3-default.pulcro", "recipe.json")
    return json.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("compression", "message"),
    [(zipfile.ZIP_DEFLATED, "over 300 times its size"), (zipfile.ZIP_BZIP2, "not deflate")],
)
def test_compression_bomb_is_not_unpacked(tmp_path, compression, message):
    path = write_recipe(tmp_path, '{"format":3,"steps":[' + "0," * 300_000 + "0]}", compression, 9)
    load = pulcro.load
    tracemalloc.start()
    try:
        with pytest.raises(PulcroError, match=message):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()


def test_most_compressible_saved_recipe_loads(tmp_path, document):
    document["levels"][name := next(iter(document["levels"]))] = ["a"] * 500_000
    pulcro.load(write_recipe(tmp_path, json.dumps(document))).save(tmp_path / "copy.pulcro")
    assert len(pulcro.load(tmp_path / "copy.pulcro").pipeline.categories[name]) == 500_000


def test_container_limit_ignores_brackets_in_strings(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_JSON_CONTAINERS", 3)
    assert documents.parse_json(r'["[[\"[[", {}, []]') == ['[["[[', {}, []]
    with pytest.raises(PulcroError, match="over 3 arrays and objects"):
        pulcro.load(write_recipe(tmp_path, "[[], [], []]"))


def test_recipe_with_too_many_steps_raises(tmp_path, document):
    document["steps"] = [{"method": "repair.dates", "parameters": {}, "state": {}}] * 1001
    with pytest.raises(PulcroError, match="damaged"):
        pulcro.load(write_recipe(tmp_path, json.dumps(document)))


def iter_nodes(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from iter_nodes(child)


def test_every_stored_model_with_a_collection_fails_fast():
    methods = [*list_methods(), Overrides, Review]
    states = [serialization._get_state_type(m) for m in methods if issubclass(m, ColumnStep)]
    for value_type in (serialization._RecipeDocument, OntologyDocument, *states, *methods):
        for node in iter_nodes(documents.build_fail_fast_adapter(value_type).core_schema):
            if node.get("type") == "model" and not issubclass(node["cls"], documents.FailFastMixin):
                assert not any("fail_fast" in child for child in iter_nodes(node)), node["cls"]


def test_validation_stops_at_first_error_in_nested_models():
    class Inner(documents.FailFastMixin, BaseModel):
        values: dict[str, tuple[int, ...]]

    with pytest.raises(ValidationError) as error_info:
        documents.validate_fail_fast(list[Inner], [{"values": dict.fromkeys("ab", [[]] * 9)}] * 9)
    assert error_info.value.error_count() == 1


@pytest.mark.parametrize("read", [read_plan, read_knowledge])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = [" + "0," * 1_000_000 + "]", "over 1,000,000 keys"),
        ("'a'." * 16 + "a = 1", "16 parts"),
    ],
    ids=["values", "key parts"],
)
def test_toml_over_a_limit_raises(tmp_path, read, text, message):
    (tmp_path / "f.toml").write_text(text)
    with pytest.raises(PulcroError, match=message):
        read(tmp_path / "f.toml")


@given(st.text("\"'\\#\na", max_size=8), st.booleans())
def test_toml_limits_ignore_strings_and_comments(prefix, is_multiline):
    value = tomlkit.string(prefix + "." * 20, multiline=is_multiline)
    text = tomlkit.dumps({"key": value}) + "# " + "." * 20
    assert documents.parse_toml(text) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("read", "entry"),
    [
        (read_plan, '[[step]]\nmethod = "impute.mode"\n'),
        (read_knowledge, '[[rule]]\ncheck = "a"\n'),
    ],
)
def test_step_and_rule_counts_are_limited(tmp_path, read, entry):
    (path := tmp_path / "f.toml").write_text(entry * 1000)
    read(path)
    path.write_text(entry * 1001)
    with pytest.raises(PulcroError, match="1,000"):
        read(path)


@pytest.mark.parametrize(
    "build_rule",
    [
        lambda count: " or ".join(["a>0"] * count),
        lambda count: " and ".join(["(a>0 or a<9)"] * (count // 2) + ["a>0"] * (count % 2)),
        lambda count: " <= ".join(["a"] * (count + 1)),
    ],
    ids=["or", "nested", "chain"],
)
def test_rule_has_at_most_200_terms(build_rule):
    table = to_table(pl.DataFrame({"a": [1.5]}))
    assert Formula.from_text(build_rule(200)).evaluate_rows(table, {"a": "a"}, "condition").item()
    with pytest.raises(PulcroError, match="over 200 terms"):
        Formula.from_text(build_rule(201))
