PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/adaptsweep run sweeps/quickstart.yaml

test: install
	$(BIN)/pytest $(PARALLEL)

test-slow: install
	$(BIN)/pytest $(PARALLEL) -m 'slow and not alone'
	$(BIN)/pytest -m alone tests/orchestrator/execution

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
