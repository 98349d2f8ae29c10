PYTHON ?= python3
VENV ?= .venv
MARKS ?= not slow
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet
# Every worker process imports anew, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all lint docs wheel-check lowest-check

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --python $(BIN)/python --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python examples/out_of_core.py
	$(BIN)/python examples/few_labels.py

# The tests' matrices are too small for BLAS threads to help.
test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "$(MARKS)" $(TESTS)

test-all: MARKS =
test-all: test

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the site to build/site. A broken link or a malformed docstring is an error.
docs: install
	$(BIN)/mkdocs build --strict

wheel-check: install
	set -e; clean=$$(mktemp -d); trap 'rm -rf "$$clean"' EXIT; \
	$(BIN)/uv build --quiet --wheel --python $(BIN)/python --out-dir $$clean; \
	$(BIN)/uv venv --quiet --python $(BIN)/python $$clean/venv; \
	$(INSTALL) --python $$clean/venv $$clean/*.whl; \
	cp examples/out_of_core.py $$clean; cd $$clean; \
	ls venv/lib/*/site-packages/dask_twelm/py.typed; \
	printf 'a,y\n1,no\n2,yes\n' > rows.csv; \
	venv/bin/dask-twelm convert rows.csv rows.zarr --labels y --workers 0 --quiet > /dev/null; \
	venv/bin/python out_of_core.py --n-hidden 60 --solvers newton

# aiobotocore is named so that moto does not bring a botocore which it cannot use.
lowest-check: install
	set -e; clean=$$(mktemp -d); trap 'rm -rf "$$clean"' EXIT; \
	$(BIN)/uv venv --quiet --python $(BIN)/python $$clean; \
	$(INSTALL) --python $$clean --resolution lowest-direct --editable ".[onnx,plot,s3]" "$(ONNXRUNTIME)"; \
	$(INSTALL) --python $$clean aiobotocore hypothesis "moto[server]" polars pytest xarray; \
	OPENBLAS_NUM_THREADS=1 $$clean/bin/python -m pytest -m "not slow" $(LOWEST_TESTS)

ONNXRUNTIME = $(firstword $(shell grep -o 'onnxruntime>=[0-9.]*' pyproject.toml))
LOWEST_TESTS ?= tests/cli tests/tables tests/onnx tests/passes tests/layers tests/solvers tests/fit \
	tests/graph tests/test_plot.py tests/storage/test_store.py tests/estimators/test_lrtelm.py \
	tests/estimators/test_saving.py
