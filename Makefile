# Every target first installs what it needs into .venv. To choose the interpreter: make test PYTHON=python3.13
PYTHON ?= python3 python3.13 python3.12 python3.11 python
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
INSTALLED := .venv/.installed
FOR_DEMO := .venv/.installed-for-demo

.PHONY: demo test lint check-install faults bench newest install temporal venv

demo: $(FOR_DEMO)
	$(BIN)/python -m examples.research_crew

# Three processes keep two cores busy, since many tests wait for a timeout.
# Compiled first, since with PYTHONDONTWRITEBYTECODE each process that the tests start would do it again.
test: temporal
	$(BIN)/python -m compileall -q pinfold examples
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: install
	bash .ci/check-install

faults: temporal
	$(BIN)/python -m tests.faults $(ARGS)

bench: install
	$(BIN)/python -m benchmarks --publish $(ARGS)

# Each extra alone and unpinned, in an environment of its own. To choose one: make newest ARGS=crewai
newest: venv
	PYTHON=$(BIN)/python bash .ci/check-newest $(ARGS)

install: $(INSTALLED)

# Ahead of the tests, so that a slow download does not count against a test's timeout. Many tests need no server.
temporal: install
	-@$(BIN)/python -c 'import asyncio, sys; from pinfold.worker.server_binary import temporal_binary; \
		sys.tracebacklimit = 0; asyncio.run(temporal_binary(print))'

$(FOR_DEMO): pyproject.toml constraints.txt | venv
	$(PIP) install --quiet --constraint constraints.txt --editable '.[openai-agents]'
	@touch $@

$(INSTALLED): pyproject.toml constraints.txt | venv
	$(PIP) install --quiet --constraint constraints.txt pip
	$(PIP) install --quiet --constraint constraints.txt --editable '.[all]' --group dev --no-compile
	@# pip would use one core. Like pip, this passes over the few files that are not meant for this Python.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	@touch $@ $(FOR_DEMO)

venv:
	@$(PIP) --version >/dev/null 2>&1 || { \
		for python in $(PYTHON); do \
			if $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
				echo "$$python -m venv .venv"; exec $$python -m venv .venv; \
			fi; \
		done; \
		echo "Pinfold needs Python 3.11 or newer, and none of these is: $(PYTHON)." >&2; \
		echo "Install it, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11" >&2; \
		exit 1; \
	}
