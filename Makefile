PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/installed
	$(BIN)/python -m pulcro.examples out
	$(BIN)/pulcro clean out/members.csv --target left --out out/demo
	$(BIN)/pulcro apply out/demo/recipe.pulcro out/new_members.csv --out out/new_members_clean.csv

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -c "from pulcro.report.reference import render_markdown; print(render_markdown(), end='')" > docs/methods.md
	$(BIN)/python docs/generate_api.py > docs/api.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch .venv/installed $@
