PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
WINDOWS ?= .venv/windows
# Arguments for pytest.
TESTS ?= -n 3 --dist loadgroup

.PHONY: demo docs test test-lowest test-windows lint

demo: .venv/installed
	@$(BIN)/ocupipe demo

test: .venv/installed-dev
	$(BIN)/pytest $(TESTS)

# The manual as a searchable site. Any warning, such as a broken link, is an error.
docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "Open site/docs/index.html"

# With each dependency at its lower bound in pyproject.toml.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct -e '.[dev]'
	$(LOWEST)/bin/pytest $(TESTS)

# With the Windows builds of Python and of each dependency, under Wine. The script names the programs that it needs.
test-windows: TESTS =
test-windows:
	scripts/test_windows.sh $(WINDOWS) $(TESTS)

# mypy reads PyTorch's types, so this needs the train extra.
lint: .venv/installed-dev .venv/installed-train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# An environment of too old a Python would stay, and fail again whatever PYTHON then named.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: add PYTHON=python3.12, say")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[docs]'
	touch $@

.venv/installed-train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[train]'
	touch $@
