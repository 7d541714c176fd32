"""The generated Python API reference."""

import runpy

import pytest

import pulcro


@pytest.fixture(scope="module")
def generated_page(pytestconfig):
    return runpy.run_path(str(pytestconfig.rootpath / "docs" / "generate_api.py"))["render_page"]()


def test_api_reference_is_up_to_date(generated_page, pytestconfig):
    committed_page = (pytestconfig.rootpath / "docs" / "api.md").read_text("utf-8")
    assert committed_page == generated_page, "Run: make docs"


def test_api_reference_covers_exports_and_inherited_members(generated_page):
    names = [*pulcro.__all__, "Result.save", "CleanedClassifier.predict_proba", "examples.plants"]
    assert [name for name in names if f"{name}`\n" not in generated_page] == []
    assert "| `notices` |" in generated_page
