PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-clusters lint bench install

demo: .venv/.installed
	$(BIN)/ray submit cluster.yaml experiments/retrain_decay.py

test: lint
	$(BIN)/python -m pytest --ignore=tests/cluster

# Apart, since they start whole clusters and take as long as half of the rest.
test-clusters: .venv/.installed-test
	$(BIN)/python -m pytest tests/cluster

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[peers]'
	$(BIN)/python benchmarks/all.py

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[test]'
	touch $@ .venv/.installed
