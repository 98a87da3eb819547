PYTHON ?= python3
BIN := .venv/bin
DEMO := artifacts/demo
HOUSEHOLD := 42
PORT ?= 8001

.PHONY: demo serve-demo test lint install programs

demo: $(DEMO)/bundle/manifest.json
	$(BIN)/retrieval-client query --bundle $(DEMO)/bundle --user $(HOUSEHOLD) -k 15
	$(BIN)/retrieval-train report --run $(DEMO)/run

# Starts Triton, waits until it says that it is ready, asks it once and stops it.
serve-demo: $(DEMO)/bundle/manifest.json
	@rm -f $(DEMO)/ready && mkfifo $(DEMO)/ready
	$(BIN)/retrieval-server --bundle $(DEMO)/bundle --grpc-port $(PORT) > $(DEMO)/ready & \
	trap "kill $$! 2> /dev/null; wait" EXIT INT TERM; \
	grep -m 1 Ready $(DEMO)/ready && \
	$(BIN)/retrieval-client query --triton 127.0.0.1:$(PORT) --user $(HOUSEHOLD) -k 15

test: install programs
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# The tests start a real Redis and a real browser.
programs:
	@missing=$$(for name in redis-server chromium; do command -v $$name > /dev/null || echo $$name; done); \
	test -z "$$missing" || { \
		command -v apt-get > /dev/null || { echo "Install" $$missing "and run this again."; exit 1; }; \
		sudo=$$(test $$(id -u) = 0 || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -qq --yes --no-install-recommends $$missing; }

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Polyrec needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,ray,demo,dev]'
	touch $@

$(DEMO)/bundle/manifest.json: .venv/installed docs/groceries.py
	$(BIN)/python docs/groceries.py $(DEMO)
	$(BIN)/retrieval-train fit $(DEMO)/events.parquet --items $(DEMO)/products.parquet --set steps=600 --out $(DEMO)/run
	$(BIN)/retrieval-export --run $(DEMO)/run --out $(DEMO)/bundle
