PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
BENCHMARKS ?= $(patsubst scripts/bench_%.py,%,$(sort $(wildcard scripts/bench_*.py)))
PEERS := $(patsubst scripts/study/peers/%.txt,.venv-peers/%/installed,$(wildcard scripts/study/peers/*.txt))
EXPERIMENTS := $(subst _,-,$(basename $(notdir $(wildcard conf/experiment/*.yaml))))

is_supported = $(shell $(1) -c 'import sys; print(sys.version_info >= (3, 14))' 2>/dev/null)
ifneq ($(call is_supported,$(BIN)/python),True)
  ifneq ($(call is_supported,$(PYTHON)),True)
    $(error acing needs Python 3.14 or later, but `$(PYTHON) --version` gives \
      "$(shell $(PYTHON) --version 2>&1 | head -n 1)". Name another, as in make PYTHON=python3.14)
  endif
  .PHONY: $(BIN)/pip  # the environment is missing, or was created by an older Python
endif

.PHONY: run install install-peers test test-slow lint bench study landscape $(EXPERIMENTS)

run: install
	$(BIN)/acing $(ARGS)

install: $(VENV)/installed

install-peers: $(PEERS)

test: $(VENV)/installed-test
	$(PYTEST) -m "not slow" $(ARGS)

# The tests that need a real model, SLURM, Chromium or a wheel build.
test-slow: $(VENV)/installed-test
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-test
	@for name in $(BENCHMARKS); do $(BIN)/python scripts/bench_$$name.py || exit; done

study: install install-peers
	$(BIN)/python scripts/study/study.py $(ARGS)

landscape: install
	@for step in record replay record locality report; do $(BIN)/python scripts/landscape/$$step.py || exit; done

# One target for each file in conf/experiment, such as acing-table3 or dro-figure1.
$(EXPERIMENTS): install
	$(BIN)/acing experiment=$(subst -,_,$@) $(if $(filter-out paper,$(PROFILE)),profile=$(PROFILE)) \
		$(if $(filter 1 y yes true,$(YES)),hydra.sweeper.ask=never) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@touch $@

# Each of these installs the dependency group of that name in pyproject.toml.
$(addprefix $(VENV)/installed-,test lint): $(VENV)/installed-%: $(VENV)/installed
	$(PIP_INSTALL) --group $*
	@touch $@

# Each peer of the study has its own environment. Some declare upper bounds on Python's version.
.venv-peers/%/installed: scripts/study/peers/%.txt | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --no-deps --ignore-requires-python --requirement $<
	@touch $@
