# Needs python3, git and make. Without uv on PATH, a private copy goes into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PYTEST := $(UV) run pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-fast check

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

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
