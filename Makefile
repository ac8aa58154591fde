# Each target sets up what it needs in .venv. Name another interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= -n auto

.PHONY: demo test lint benchmark notebooks clean

demo: .venv/.installed-c
	$(BIN)/python -m benchmarks.demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed-c
	$(BIN)/python -m benchmarks

notebooks: .venv/.installed-dev
	$(BIN)/jupyter-execute --inplace notebooks/*.ipynb

clean:
	rm -rf .venv build dist *.egg-info .*_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("polyscop needs Python 3.11 or newer")'
	$(PYTHON) -m venv .venv

# The stem names an extra in setup.cfg.
.venv/.installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
