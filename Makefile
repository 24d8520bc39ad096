PYTHON ?= python3
# A package index to take torch from, such as the CPU-only one that pytorch.org names.
TORCH_INDEX ?=
BIN := .venv/bin

.PHONY: quickstart test test-full quick-tests lint

quickstart: .venv/.sim
	$(BIN)/fedspike run

test: lint quick-tests

quick-tests: .venv/.dev
	$(BIN)/pytest -n 2

# Also the slow faults and the tests in network and mount namespaces, which need root, iproute2,
# strace and docker-compose; and the report in Chromium, with its driver.
test-full: test
	$(BIN)/pytest -n 2 -m full

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p fedspike
	$(BIN)/mypy benchmarks examples
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fedspike needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.sim: pyproject.toml | $(BIN)/pip
	$(if $(TORCH_INDEX),$(BIN)/pip install --index-url '$(TORCH_INDEX)' torch torchvision)
	$(BIN)/pip install -e '.[sim]'
	@touch $@

.venv/.dev: .venv/.sim
	$(BIN)/pip install -e '.[sim,dev]'
	@touch $@
