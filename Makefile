PYTHON ?= python3
BIN = .venv/bin
STATELOOP_TEST_SIZE ?= quick

.PHONY: demo test lint diagrams bench bench-wide bench-waiting bench-fleet

demo: .venv/.installed
	@$(BIN)/stateloop demo

test: .venv/.installed-dev
	@# Tests start many processes, and each would compile everything again where Python writes no bytecode.
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -rs $(if $(filter quick,$(STATELOOP_TEST_SIZE)),--no-slow)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-logo

diagrams: .venv/.installed
	$(BIN)/python diagrams/generate.py

bench: .venv-bench/.installed
	.venv-bench/bin/python benchmarks/steps.py $(ARGS)

bench-wide: .venv/.installed-dev
	$(BIN)/python benchmarks/wide.py $(ARGS)

bench-waiting: .venv/.installed-dev
	$(BIN)/python benchmarks/waiting.py $(ARGS)

bench-fleet: .venv-bench/.installed
	.venv-bench/bin/python benchmarks/fleet.py

%/bin/pip:
	$(PYTHON) -m venv $*
.PRECIOUS: %/bin/pip

.venv/.installed: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/.installed-dev: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	@touch $@ .venv/.installed

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | .venv-bench/bin/pip
	.venv-bench/bin/pip install -q --disable-pip-version-check -e '.[postgres,temporal]' -r benchmarks/requirements.txt
	@touch $@
