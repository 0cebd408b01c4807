PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-slow test-services lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# MLflow's server limits the versions of other packages, so it has an environment of its own.
.venv/mlflow/bin/mlflow:
	$(PYTHON) -m venv .venv/mlflow
	.venv/mlflow/bin/pip install --quiet mlflow

demo: install
	$(BIN)/adaptsweep run sweeps/quickstart.yaml

test: install
	$(BIN)/pytest $(PARALLEL)

test-slow: install
	$(BIN)/pytest $(PARALLEL) -m 'slow and not alone and not services'
	$(BIN)/pytest -m alone tests/orchestrator/execution

test-services: install .venv/mlflow/bin/mlflow
	MLFLOW_BIN=$(CURDIR)/.venv/mlflow/bin $(BIN)/pytest -m services tests/orchestrator

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
