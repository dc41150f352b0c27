PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo install test lint bench check-device check-zero-shot check-conda check-slurm check-package

demo: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES)

install: $(INSTALLED)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint --directory "$$(mktemp -d)"
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks $(ARGS)

check-device: $(INSTALLED)
	$(BIN)/python -m tests.device_check $(ARGS)

# These need more than the quick tests may assume; docs/development.md says what.
check-zero-shot: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES) --configfile config/zero_shot_check.yaml

check-conda check-slurm check-package: check-%: $(INSTALLED)
	bash tests/deployment/$*.sh

$(INSTALLED): pyproject.toml .ci/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "frozencal needs Python 3.11.4 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint .ci/constraints.txt --editable '.[dev,slurm]'
	touch $@
