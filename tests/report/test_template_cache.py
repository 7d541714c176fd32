"""The cache of compiled templates."""

import pytest
from jinja2 import DictLoader, Environment

from pulcro.report.template_cache import TemplateCache


def render_source(source, directory):
    loader = DictLoader({"page": source})
    environment = Environment(loader=loader, bytecode_cache=TemplateCache(directory))
    return environment.get_template("page").render()


def test_template_is_compiled_again_only_after_a_change(tmp_path, monkeypatch):
    assert render_source("{{ 1 + 1 }}", tmp_path / "cache") == "2"
    assert render_source("{{ 1 + 2 }}", tmp_path / "cache") == "3"
    monkeypatch.setattr(Environment, "compile", lambda *_: pytest.fail("compiled again"))
    assert render_source("{{ 1 + 2 }}", tmp_path / "cache") == "3"


def test_unwritable_directory_is_skipped(tmp_path):
    (tmp_path / "cache").touch()
    assert render_source("{{ 1 + 1 }}", tmp_path / "cache") == "2"
