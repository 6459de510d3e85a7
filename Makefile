PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install compile test test-lowest lint campaign benchmarks

demo: .venv/installed
	$(BIN)/streamer demo

install: .venv/installed

# Compiling the kernels first spares each test process from doing so.
compile: .venv/installed-dev
	$(BIN)/python -m streamer.cli.precompile >/dev/null

# The fault tests run several at a time by themselves, and so get the machine alone.
test: compile
	$(BIN)/python -m pytest --ignore tests/faults --numprocesses 2 --dist loadfile
	$(BIN)/python -m pytest tests/faults

# The tests that need no server, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --python .venv/lowest --resolution lowest-direct --editable ".[dev]"
	.venv/lowest/bin/python -m pytest --numprocesses 2 --dist loadfile tests/engine tests/formats tests/model tests/local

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
