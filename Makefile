# Every target first installs what it needs into .venv. To choose the interpreter: make test PYTHON=python3.13
PYTHON ?= python3 python3.13 python3.12 python3.11 python
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
INSTALLED := .venv/.installed
FOR_DEMO := .venv/.installed-for-demo
# The second environment. CrewAI holds back mcp, openai and the Agents SDK, so users without it get newer ones.
NEWEST ?= .venv-newest
NEWEST_PIP := $(PIP) --python $(NEWEST)/bin/python
NEWEST_PACKAGES := --editable '.[openai-agents,langgraph,postgres,otel,testing]' --group test --no-compile

.PHONY: demo test test-newest refresh-newest lint check-install faults bench install temporal venv

demo: $(FOR_DEMO)
	$(BIN)/python -m examples.research_crew

# Three processes keep two cores busy, since many tests wait for a timeout.
# Compiled first, since with PYTHONDONTWRITEBYTECODE each process that the tests start would do it again.
test: temporal
	$(BIN)/python -m compileall -q pinfold examples
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup $(ARGS)

test-newest: $(NEWEST)/.installed temporal
	$(NEWEST)/bin/python -m pytest --numprocesses 3 --dist loadgroup -k 'not crewai and not litellm' \
		$(or $(ARGS),tests/conformance tests/openai_agents)

# Pins the second environment anew, at the newest versions that pyproject.toml allows.
refresh-newest: install
	$(BIN)/python -m venv --clear --without-pip $(NEWEST)
	$(NEWEST_PIP) install --quiet $(NEWEST_PACKAGES)
	echo '# The newest versions that resolve without CrewAI, for `make test-newest`. To refresh: `make refresh-newest`.' \
		> $(NEWEST)/constraints.txt
	$(NEWEST_PIP) freeze --exclude-editable >> $(NEWEST)/constraints.txt
	mv $(NEWEST)/constraints.txt constraints-newest.txt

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

$(NEWEST)/.installed: pyproject.toml constraints-newest.txt | $(INSTALLED)
	$(BIN)/python -m venv --without-pip $(NEWEST)
	$(NEWEST_PIP) install --quiet --constraint constraints-newest.txt $(NEWEST_PACKAGES)
	@$(BIN)/python -W ignore -m compileall -qq -j 0 $(NEWEST)/lib || true
	@touch $@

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
