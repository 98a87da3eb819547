PYTHON ?= python3
BIN := .venv/bin
DEMO := artifacts/demo
HOUSEHOLD := 42

.PHONY: demo test lint install

demo: $(DEMO)/bundle/manifest.json
	$(BIN)/retrieval-client query --bundle $(DEMO)/bundle --user $(HOUSEHOLD) -k 15

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Polyrec needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,demo,dev]'
	touch $@

$(DEMO)/bundle/manifest.json: .venv/installed docs/groceries.py
	$(BIN)/python docs/groceries.py $(DEMO)
	$(BIN)/retrieval-train fit $(DEMO)/events.parquet --items $(DEMO)/products.parquet --set steps=600 --out $(DEMO)/run
	$(BIN)/retrieval-export --run $(DEMO)/run --out $(DEMO)/bundle
