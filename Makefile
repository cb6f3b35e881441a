PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# Python version and torch requirement, for `make matrix`. On Linux these are CUDA builds.
MATRIX ?= 3.10:torch==2.6.0 3.12:torch==2.11.0 3.13:torch
BIN := $(VENV)/bin
DEV := --quiet '$(TORCH)' --requirement requirements-dev.txt
# The tests start hundreds of interpreters, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu lint matrix schema

$(VENV)/.installed: pyproject.toml $(wildcard startup/*)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# uv saves over a minute, but does not read pip's settings, such as a mirror.
$(VENV)/.dev-installed: $(VENV)/.installed requirements-dev.txt
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --python $(BIN)/python $(DEV) || $(BIN)/python -m pip install --no-compile $(DEV)
	touch $@

demo: $(VENV)/.installed
	PROF_OPTIONS='{"start":true}' $(BIN)/python examples/train.py

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n auto --dist loadgroup $(ARGS)

# In the present Python, which must have a torch for the GPU, pytest and envprof. All three parts always run.
test-gpu:
	status=0; \
	$(PYTHON) -m envprof doctor --self-test || status=1; \
	$(PYTHON) -m pytest tests/devices/test_gpu.py $(ARGS) || status=1; \
	$(PYTHON) -m benchmarks.device || status=1; \
	exit $$status

matrix:
	status=0; for entry in $(MATRIX); do \
		version=$${entry%%:*}; \
		$(MAKE) test PYTHON=python$$version VENV=.venv-$$version TORCH="$${entry#*:}" || status=1; \
	done; exit $$status

schema: $(VENV)/.installed
	$(BIN)/python -m envprof.summary > docs/summary.schema.json

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict envprof
	$(BIN)/lint-imports
