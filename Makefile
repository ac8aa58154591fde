# Each target sets up what it needs in .venv. Name another interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= -n auto
OLDEST := build/oldest
OLDEST_TESTS ?= scop_tests/python scop_tests/pictures/test_displays.py scop_tests/research

.PHONY: demo test test-oldest lint benchmark notebooks clean

demo: .venv/.installed-c
	$(BIN)/python -m benchmarks.demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS)

# With the lowest version that setup.cfg allows of each package in install_requires.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q $(PYTEST_FLAGS) $(OLDEST_TESTS)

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

$(OLDEST)/.installed: setup.cfg
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -n '/^install_requires/,/^$$/s/^ *\(.*\)>=\([^,]*\).*/\1==\2/p' setup.cfg > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check --constraint $(OLDEST)/bounds.txt \
		--editable '.[c,plot]' pytest pytest-xdist
	touch $@
