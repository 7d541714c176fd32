"""Run every example in the docs. The examples in docs/methods.md run as doctests instead."""

import doctest
import re
import shlex
import tomllib
from pathlib import Path

import polars as pl
import pytest
from samples import make_mixed_frame, run_cli, run_plan

import pulcro
from pulcro import examples
from pulcro.knowledge.files import read_knowledge
from pulcro.recipe.plan import make_steps

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")
ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
GENERATED_PAGES = {"api.md", "methods.md"}
# members.csv is truncated for speed. The tutorial writes the full table itself.
MAX_EXAMPLE_LINES = 200


def parametrize_code_blocks(*languages):
    """Parametrize a test with `code_blocks`: each page's fenced blocks in `languages`."""
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    blocks_by_page = {
        page.name: re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
        for page in PAGES
        if page.name not in GENERATED_PAGES
    }
    cases = [pytest.param(blocks, id=name) for name, blocks in blocks_by_page.items() if blocks]
    return pytest.mark.parametrize("code_blocks", cases)


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a directory with the files that `python -m pulcro.examples .` writes."""
    monkeypatch.chdir(tmp_path)
    examples.write_dengue(tmp_path)
    members_path = examples.write_members(tmp_path)
    lines = members_path.read_text("utf-8").splitlines(keepends=True)
    members_path.write_text("".join(lines[:MAX_EXAMPLE_LINES]), "utf-8")


@parametrize_code_blocks("python")
def test_python_examples_run_in_an_empty_namespace(code_blocks, example_directory):
    namespace = {"__name__": "__main__"}
    for block in code_blocks:
        if block.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(block, namespace, "docs", None, 0)
            assert not doctest.DocTestRunner().run(example).failed
        else:
            exec(block, namespace)


@parametrize_code_blocks("sh", "console")
def test_shell_examples_run(code_blocks, example_directory):
    for line in "".join(code_blocks).splitlines():
        match shlex.split(line.removeprefix("$ "), comments=True):
            case ["pulcro", "ui", *_]:  # tests/web starts the server
                assert run_cli("ui", "--help").status == 0
            case ["pulcro", *arguments]:
                completed = run_cli(*arguments)
                assert completed.status == 0, completed.err
            case ["python", "-m", "pulcro.examples", "."]:
                pass  # example_directory has written these files
            case ["make", make_target]:
                assert f"\n{make_target}:" in (ROOT / "Makefile").read_text("utf-8")
            case [python, script, *_] if python.endswith("python"):
                assert (ROOT / script).is_file()
            case [pip, "install", *_, requirement] if pip.endswith("pip"):
                path, _, extras = requirement.partition("[")
                assert path in {".", "/path/to/pulcro"}, "pulcro is not on PyPI: give a path"
                project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
                assert set(re.findall(r"\w+", extras)) <= set(project["optional-dependencies"])
            case _:
                pytest.fail(f"Unsupported command in the docs: {line}")


@parametrize_code_blocks("toml")
def test_plans_run_and_knowledge_files_load(code_blocks, tmp_path):
    dengue = pl.read_csv(examples.write_dengue(tmp_path)).head(120).drop_nulls()
    frame = make_mixed_frame(len(dengue)).hstack(dengue)
    knowledge_path = tmp_path / "dengue.toml"
    for document in map(tomllib.loads, code_blocks):
        steps = document.get("step")
        if steps is None:
            assert read_knowledge(document).model_fields_set == set(document)
        elif steps[0]["method"] == "review":  # its checksum is that of another table
            assert make_steps(steps)[0].decisions
        else:
            summary = run_plan(frame, *steps, target="y", knowledge=knowledge_path).summary
            expected_methods = [step["method"] for step in steps]
            assert [step["method"] for step in summary["steps"]] == expected_methods


@parametrize_code_blocks("turtle")
def test_custom_rule_selects_its_imputer(code_blocks, tmp_path):
    rules_path = tmp_path / "custom.ttl"
    rules_path.write_text("".join(code_blocks), "utf-8")
    frame = make_mixed_frame(120, missing_fraction=0.05).with_columns(pl.col("width") * 1e5)
    result = pulcro.clean(frame, "y", rules=rules_path, resources="low")
    assert "impute.trimmed_mean" in result.changes["step"]


def test_dengue_example_makes_the_documented_changes(tmp_path):
    page_text = (ROOT / "docs" / "knowledge.md").read_text("utf-8")
    assert examples.DENGUE_KNOWLEDGE in page_text
    data_path = examples.write_dengue(tmp_path)
    changes = pulcro.clean(data_path, knowledge=tmp_path / "dengue.toml", mode="rules").changes
    actual_changes = set(changes.select("column", "before", "after").fill_null("").rows())
    table_text = page_text.split("| Column | Before | After | Cause |\n")[1].split("\n\n")[0]
    documented_changes = {
        tuple(map(str.strip, line.split("|")[1:4])) for line in table_text.splitlines()[1:]
    }
    assert len(documented_changes) == 4
    assert documented_changes <= actual_changes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / path if path else page
        assert linked_path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8"), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}
            assert anchor in anchors
