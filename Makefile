# Needs python3, git and make. Without uv on PATH, a private copy goes into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PYTEST := $(UV) run pytest --dist loadfile --no-loadscope-reorder
REFERENCE := $(UV) run python -X utf8 -m prefect_gitea.cli.reference

.PHONY: demo test-fast test test-slow test-all check docs

demo: | $(UV)
	$(UV) run --no-dev --extra demo gitea-agent demo

# tests/conftest.py describes the markers. Tests of servers often wait, so they get three processes.
test-fast: | $(UV)
	$(PYTEST) -n 2 tests/core -m "not (server or commands or slow)"

test: | $(UV)
	$(PYTEST) -n 3 -m "not slow"

test-slow: | $(UV)
	$(PYTEST) -n 3 -m slow

test-all: | $(UV)
	$(PYTEST) -n 3

check: | $(UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy
	$(UV) run lint-imports
	$(REFERENCE) | diff docs/options.md - || { echo "Run make docs."; exit 1; }

docs: | $(UV)
	$(REFERENCE) > docs/options.md

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
