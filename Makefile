PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

# For instance: make run ARGS="--data facts.csv"
run: .venv/installed
	$(BIN)/python pipelines/train.py $(ARGS)

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
