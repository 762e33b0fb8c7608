# Needs python3, git and make. Without uv on PATH, a private copy goes into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PYTEST := $(UV) run pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
REFERENCE := $(UV) run python -X utf8 -m prefect_gitea.cli.reference

.PHONY: demo test test-fast check docs

demo: | $(UV)
	$(UV) run --no-dev --extra demo gitea-agent demo

test: | $(UV)
	$(PYTEST)

test-fast: | $(UV)
	$(PYTEST) -m "not server"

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
