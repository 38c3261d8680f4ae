PYTHON ?= python3
# Which vLLM to install: gpu or cpu.
BUILD ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo gpu || echo cpu)
BUILD := $(BUILD)
# Passed on to pytest, the benchmarks, the chaos run or the resolver.
ARGS ?=

export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv

PROVIDE := $(PYTHON) scripts/provide.py
SYNCED := .venv/.synced-$(BUILD)
CLIENTS := .tools/clients
COMPILE := env uv pip compile --quiet --generate-hashes --universal --python-version 3.11 \
	--custom-compile-command "make lock" $(ARGS)
SERVICES := pyproject.toml --extra archive --extra flower --extra gateway --extra otel --extra tables

.PHONY: help setup demo test quick lint bench chaos comply lock test-programs
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[.a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

setup: $(SYNCED) ## Build .venv, and install Redis and what vLLM needs if they are missing
	@$(PROVIDE) redis-server $(BUILD)
	@for name in redis-server redis-cli; do \
		[ ! -e .tools/bin/$$name ] || ln -sf ../../.tools/bin/$$name .venv/bin/; done

demo: setup ## Start the stack, stream a few jobs and stop it again
	.venv/bin/python examples/demo.py

test: lint test-programs $(CLIENTS)/.synced ## Run the linters and every test, on real Redis and real vLLM
	.venv/bin/python -m pytest $(ARGS)

quick: test-programs ## Run the tests that are fast and need no model
	.venv/bin/python -m pytest -m "not engine and not slow" $(ARGS)

lint: $(SYNCED) ## Run ruff, mypy and the check of the layers
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

bench: setup ## Run the benchmarks
	.venv/bin/python -m benchmarks $(ARGS)

chaos: setup ## Kill every part under load, and check that nothing is lost
	.venv/bin/python -m tests.chaos $(ARGS)

comply: setup $(CLIENTS)/.synced ## Run llm-comply and the common clients against real vLLM
	.venv/bin/python -m tests.clients $(ARGS)

lock: ## Pin requirements/ again after a change to pyproject.toml (ARGS=--upgrade for newer ones)
	@$(PROVIDE) uv
	$(COMPILE) $(SERVICES) --group dev --extra cpu --overrides requirements/overrides.txt -o requirements/cpu.txt
	$(COMPILE) $(SERVICES) --group dev --extra gpu -o requirements/gpu.txt
	$(COMPILE) $(SERVICES) --constraints requirements/cpu.txt --no-annotate -o requirements/services.txt
	$(COMPILE) --group clients --no-annotate -o requirements/clients.txt
	echo uv | $(COMPILE) - --no-annotate -o requirements/uv.txt

.env: ## Write the settings of docker-compose.yml, with new passwords
	@$(PYTHON) scripts/new_env.py .env.example $@

test-programs: setup
	@$(PROVIDE) tests

# `env`, because make before 4.4 looks a plain command up on the PATH that it was started with.
$(SYNCED): requirements/$(BUILD).txt pyproject.toml
	@$(PROVIDE) uv
	@echo "Installing the $(BUILD) build into .venv: several GB, the first time."
	@rm -f .venv/.synced-*
	test -x .venv/bin/python || uv venv --quiet --clear --python $(PYTHON) .venv
	env uv pip sync --compile-bytecode --require-hashes $<
	env uv pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

$(CLIENTS)/.synced: requirements/clients.txt
	@$(PROVIDE) uv
	env uv venv --quiet --clear --python $(PYTHON) $(CLIENTS)
	env uv pip sync --quiet --python $(CLIENTS) --compile-bytecode --require-hashes $<
	@touch $@
