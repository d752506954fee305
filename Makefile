PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs

demo: $(BIN)/topocell
	$(BIN)/topocell demo

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --cov

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(BIN)/python -m pip install --quiet -e ".[docs]"
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/sphinx-build -W docs docs/_build/html

$(BIN)/topocell: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e .

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e ".[test,lint]"
	touch $@
