PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARCH ?= sm_80
# The extra that picks the CUDA toolkit, such as cu128. By default it is cu12 on a driver that is too old for CUDA 13.
TOOLKIT ?= $(shell $(PYTHON) scripts/driver_extra.py)
INSTALLED := $(VENV)/.installed$(TOOLKIT:%=-%)
# The arguments of scripts/compat.py, such as "2.8.0 cu12".
CASES ?=
# The arguments of scripts/tables.py, such as "--seconds 600" or "ops.long_sort --trials 64".
STUDIES ?=
SANITIZERS ?= memcheck racecheck
# The tuner's tests are left out, since they fault on purpose, and so are those that run other libraries' kernels.
SANITIZED ?= tests/kernels/test_jit.py $(shell grep -rlE 'mark.(kernel|gpu)' --include='test_*.py' --exclude='*_libraries.py' \
  --exclude=test_mistakes.py --exclude=test_tile_tuning.py --exclude-dir=build --exclude-dir=runtime \
  tests/ops tests/primitives tests/tile)
OLDER_ARCHS ?= sm_75 sm_80
SITE ?= build/site

.PHONY: install tune test test-slow lint compat sanitize older-gpus docs site tables figures

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(TOOLKIT:%=%,)dev,docs]"
	touch $@

tune: install
	$(BIN)/coopbench tune --arch "$(ARCH)"

# Kernel tests run on the GPU if there is one, and then on Numba's simulator. Last, the wrappers' tests run under
# numba-cuda-mlir. Tests that share a Dask cluster or a pool of builders are in a group, which goes to one process.
# Bytecode is written even where the environment says not to, or each of the tests' processes would compile the package.
test test-slow: export PYTHONDONTWRITEBYTECODE =
test: install
	$(BIN)/pytest -q -n auto --maxprocesses 16 --dist loadgroup -m "not slow"
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/pytest -q -n auto --maxprocesses 16 -m "kernel and not gpu"
	COOPBENCH_TEST_FRONT_END=numba-cuda-mlir $(BIN)/pytest -q -n auto --maxprocesses 16

test-slow: install
	$(BIN)/pytest -q -n auto --maxprocesses 16 --dist loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p coopbench
	$(BIN)/lint-imports --no-cache

# Installs coopbench beside each PyTorch, and builds kernels there. It downloads about 20 GB.
compat: install
	$(BIN)/python scripts/compat.py $(CASES)

# The first run fills the cache, since the sanitizer would slow the compiler down. Then each file gets a process.
# A launch asks the driver for the current context even where there is none, so failed driver calls are not reported.
sanitize: install
	export COOPBENCH_TEST_CACHE=$${COOPBENCH_TEST_CACHE:-$$PWD/build/sanitize-cache}; \
	$(BIN)/pytest -q -n auto --maxprocesses 16 -m "kernel or gpu" $(SANITIZED) && \
	for tool in $(SANITIZERS); do printf -- "--tool=$$tool $(BIN)/pytest %s\n" $(SANITIZED); done | \
	PYTEST_ADDOPTS='-q -m "kernel or gpu" -p no:cacheprovider' xargs -t -L 1 -P $$(nproc) \
	  compute-sanitizer --target-processes application-only --report-api-errors no --error-exitcode 1

# Runs the same tests as PTX for older GPUs, under those cards' limits on shared memory.
older-gpus: install
	for arch in $(OLDER_ARCHS); do \
	  COOPBENCH_TEST_ARCH=$$arch $(BIN)/pytest -q -n auto --maxprocesses 16 -m "kernel or gpu" $(SANITIZED) || exit; done

docs: install
	$(BIN)/python scripts/knob_reference.py > docs/knobs.md
	$(BIN)/python scripts/figures.py
	$(MAKE) site

# Builds the manual as it stands. A link to a missing page, file or heading is a warning, and so fails the build.
site: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs $(SITE)

# Measures this machine's GPU, and adds its table and records to the package.
tables: install
	$(BIN)/python scripts/tables.py $(STUDIES)

BENCHMARKS ?= operations operation_widths real_shapes sweep axes ragged compaction collectives tiles \
  tile_speed tile_examples untuned_wrappers versus_triton recorded_program

# Runs those on this machine's GPU, adds the records to the package, and writes the chart and the figures from them.
figures: install
	export COOPBENCH_HOME=$$(mktemp -d); status=0; \
	  for script in $(BENCHMARKS); do $(BIN)/python benchmarks/$$script.py || status=1; done; \
	  $(BIN)/python scripts/ship.py $$COOPBENCH_HOME && $(BIN)/python scripts/chart.py docs/speed.svg && \
	  $(BIN)/python scripts/figures.py && rm -r $$COOPBENCH_HOME && exit $$status
