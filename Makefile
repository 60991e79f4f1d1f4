PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed-core
	$(BIN)/python examples/outbreak.py

test: .venv/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	for name in compiled_engine compiled_costs chains gradient_moves smoothing saving workers ising task_engine task_copy proposal; do $(BIN)/python benchmarks/$$name.py || exit; done

.venv/installed-core: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ppl needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: .venv/installed-core
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
