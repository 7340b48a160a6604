PYTHON ?= python3
BIN := .venv/bin
AGENTS := claude codex opencode
GEMINI := 0.72.0
ACPX := 0.19.1
ROUNDS ?= 50
FAULTS ?= 500
# One more than there are cores, as tests also wait: for a grace period, a heartbeat or the disk.
WORKERS ?= $(shell n=$$(nproc); echo $$((n < 4 ? n + 1 : 4)))

# Ray has no build for the newest Pythons. The rest is still tested there, and the last line says what was not.
WITHOUT_RAY = $(shell test -e $(BIN)/ray || echo tests/fleet/test_ray.py)

.PHONY: demo test lint bench gateway-rounds soak packages page chromium

demo: .venv/installed page
	@$(BIN)/hostler demo

test: .venv/installed-dev .cache/agents/installed .cache/gemini/installed-$(GEMINI) .cache/acpx/installed-$(ACPX) packages page chromium
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(WITHOUT_RAY:%=--ignore=%) $(ARGS)
	@$(if $(WITHOUT_RAY),echo "Not run: $(WITHOUT_RAY). Ray has no build for $$($(BIN)/python -V).")

lint: .venv/installed-dev page/node_modules/installed page/src/protocol.ts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src $(if $(WITHOUT_RAY),--exclude fleet/cluster_driver.py)
	$(BIN)/lint-imports --no-cache
	npm run --silent --prefix page lint

bench: .venv/installed-dev .cache/agents/installed packages page chromium
	$(BIN)/python -m benchmarks $(ARGS)

gateway-rounds: .venv/installed-dev .cache/agents/installed packages
	$(BIN)/python scripts/gateway_rounds.py $(ROUNDS) $(ARGS)

soak: .venv/installed-dev .cache/agents/installed packages
	PYTHONPATH=tests $(BIN)/python -m soak --faults $(FAULTS) $(SEED:%=--seed %) $(ARGS)

page: page/node_modules/installed page/src/protocol.ts
	@node page/build.js

page/node_modules/installed: page/package-lock.json
	@scripts/need npm "command -v npm"
	npm ci --prefix page
	@touch $@

page/src/protocol.ts: scripts/page_types.py $(wildcard src/hostler/protocol/*.py src/hostler/model/*.py) | .venv/installed
	@$(BIN)/python scripts/page_types.py > $@.$$$$ && mv $@.$$$$ $@ || { rm $@.$$$$; false; }

packages:
	@scripts/need bubblewrap "command -v bwrap"
	@scripts/need ripgrep "command -v rg"
	@scripts/need openssl "command -v openssl"
	@scripts/need iproute2 "PATH=\$$PATH:/usr/sbin:/sbin command -v ip"

chromium:
	@scripts/need chromium "command -v chromium || command -v chromium-browser"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("hostler needs Python 3.11 or later. Name one, as in `make PYTHON=python3.12`.")'
	@scripts/need python3-venv "$(PYTHON) -c 'import ensurepip'"
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# The tests run their own copies of the agents, at the versions that the drivers name.
.cache/agents/installed: $(AGENTS:%=src/hostler/agents/%/__init__.py) | .venv/installed
	$(BIN)/python scripts/install_agents.py $(AGENTS)
	@touch $@

# A second ACP agent beside `opencode acp`. hostler has no installer for those.
.cache/gemini/installed-$(GEMINI): | .cache/agents/installed
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --save-exact @google/gemini-cli@$(GEMINI)
	@touch $@

# An ACP client, which stands in for an editor.
.cache/acpx/installed-$(ACPX): | .cache/agents/installed
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --save-exact acpx@$(ACPX)
	@touch $@
