PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# A process for each core, up to four, with one thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4
NBVAL := $(PYTEST) --dist loadfile --no-loadscope-reorder --nbval --nbval-current-env
# The chapters that take seconds. `make verify` checks them all.
FAST_CHAPTERS := contrast_pairs beta_gp md_loss knowing
# These start first, so that they do not end alone.
SLOW := $(patsubst %,notebooks/%.ipynb,comparison miscalibration confirmation mechanism)

.PHONY: book setup lab test verify journeys refresh drift bench

book: $(READY)
	$(BIN)/probebook build

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("The pinned versions need Python 3.11 to 3.14: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt -e '.[test]'
	touch $@

# JupyterLab is installed the first time that it is wanted. FLAGS go to it.
lab: .venv/.lab
	$(BIN)/jupyter lab notebooks $(FLAGS)

.venv/.lab: $(READY)
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt -e '.[lab]'
	touch $@

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(PYTEST) --dist loadfile
	$(NBVAL) $(FAST_CHAPTERS:%=notebooks/%.ipynb)

verify: $(READY)
	$(NBVAL) $(SLOW) $(filter-out $(SLOW),$(sort $(wildcard notebooks/*.ipynb)))

journeys: $(READY)
	$(BIN)/pytest -q -m journey

refresh: $(READY)
	$(BIN)/python tests/refresh.py .work/refresh

drift: $(READY)
	$(BIN)/python tests/drift.py .work/drift

# DATA_DIR is a local copy of the benchmarks. Without it, BoolQ comes from the hub.
bench: $(READY)
	$(BIN)/python tests/benchmarks/run.py $(if $(DATA_DIR),--data-dir $(DATA_DIR)) $(ONLY)
