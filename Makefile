PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARCH ?= sm_80

.PHONY: install tune test lint sanitize docs tables

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

tune: install
	$(BIN)/coopbench tune --arch $(ARCH)

# Kernel tests run on the GPU if there is one, and then on Numba's simulator.
test: install
	$(BIN)/pytest -q -n auto --maxprocesses 16
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/pytest -q -n auto --maxprocesses 16 -m "kernel and not gpu"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p coopbench

# The tuner's tests are left out, since they fault on purpose, and so are those that run other libraries' kernels.
sanitize: install
	for tool in memcheck racecheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 $(BIN)/pytest -q -m "kernel or gpu" \
	    $(addprefix --ignore tests/test_,faults.py study.py tune.py) -k "not side_stream and not tensor" || exit; \
	done

docs: install
	$(BIN)/python scripts/knob_reference.py > docs/knobs.md

# Measures this machine's GPU, and adds its table and records to the package.
tables: install
	home=$$(mktemp -d) && \
	  COOPBENCH_HOME=$$home $(BIN)/coopbench tune --require-gpu $(addprefix --dtype ,int8 int16 int32 float32 int64) && \
	  $(BIN)/python scripts/ship.py $$home && rm -r $$home
