PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each worker starts on its own stretch of the tests, so that they compile different kernels. The
# many processes that tests start should not each compile the package to bytecode again.
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest \
	--numprocesses=auto --maxprocesses=8 --dist=worksteal --durations=10

.PHONY: demo test test-all lint bench

demo: $(VENV)/installed-core
	$(BIN)/python examples/outbreak.py

test: $(VENV)/installed-test
	$(PYTEST) -m "not slow" --hypothesis-profile=quick --budget

test-all: $(VENV)/installed-test
	$(PYTEST)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	for name in compiled_engine epidemics forecasts draws threads plain_python compiled_costs chains maximum_likelihood precision marginal nuts gradients gradient_moves smoothing saving workers ising task_engine task_copy proposal weak_spots; do $(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/installed-core: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ppl needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-%: $(VENV)/installed-core
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
