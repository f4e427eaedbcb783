PYTHON ?= python3
WHICH ?= not slow
BIN := .venv/bin

.PHONY: demo gpu benchmarks test mutants notebooks notebook-outputs docs reference lint install

demo: .venv/.installed
	$(BIN)/physattack demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "$(WHICH)" $(ARGS)

mutants: .venv/.installed-dev .venv/.installed-mutants
	$(BIN)/python tests/mutants.py

gpu: .venv/.installed-benchmarks
	$(BIN)/python benchmarks/camera_speed.py --device cuda

benchmarks: .venv/.installed-benchmarks
	OMP_NUM_THREADS=1 PATH="$(abspath $(BIN)):$$PATH" benchmarks/all.sh $(ARGS)

notebooks: .venv/.installed-dev
	OMP_NUM_THREADS=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python notebooks/execute.py $(ARGS)

notebook-outputs:
	$(MAKE) notebooks ARGS=--store

# A broken link or anchor is a warning, and any warning fails the build.
docs: .venv/.installed-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs

reference: .venv/.installed
	$(BIN)/python -m docs.generate

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
