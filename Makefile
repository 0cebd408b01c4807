PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/adaptsweep run sweeps/quickstart.yaml

test: install
	$(BIN)/pytest

test-cluster: install
	$(BIN)/pytest -m cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
