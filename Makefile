# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NATIVE := setup.py $(shell find toolkit/layers/csrc -type f)

.PHONY: demo test lint benchmark wheels gpu gpu-wheels

demo: $(VENV)/built
	$(BIN)/python -m projects.shapes_yolo.demo

test: $(VENV)/with-test $(VENV)/built
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/with-lint $(VENV)/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: $(VENV)/with-benchmark $(VENV)/built
	$(BIN)/python -m benchmarks $(ARGS)

wheels: $(VENV)/with-wheels
	.ci/wheels

# These two leave .venv alone. PYTHON is the one that has torch.
gpu:
	$(PYTHON) .ci/gpu $(ARGS)

gpu-wheels:
	$(PYTHON) .ci/gpu/environment.py download $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/built: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --group $*
	touch $@
