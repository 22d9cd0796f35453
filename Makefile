PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test documents lint setup installs

demo: $(READY)
	$(BIN)/snnlayers demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal --ignore tests/test_documents.py

documents: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal tests/test_documents.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

installs:
	PYTHON=$(PYTHON) .ci/installs

setup: $(READY)

$(READY): setup.cfg requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@
