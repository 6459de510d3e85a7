PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test lint campaign benchmarks

demo: .venv/installed
	$(BIN)/streamer demo

install: .venv/installed

# The fault tests run several at a time by themselves, and so get the machine alone.
test: .venv/installed-dev
	$(BIN)/python -m pytest --ignore tests/faults --numprocesses 2 --dist loadfile
	$(BIN)/python -m pytest tests/faults

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

campaign: .venv/installed-dev
	$(BIN)/python -m tests.faults

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
