PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	@$(BIN)/ocupipe demo

test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist loadgroup

# mypy reads PyTorch's types, so this needs the train extra.
lint: .venv/installed-dev .venv/installed-train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[train]'
	touch $@
