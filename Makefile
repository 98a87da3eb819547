PYTHON ?= python3
BIN := .venv/bin
DEMO := artifacts/demo
VIEWER := 586
PORT ?= 8001

.PHONY: demo serve-demo test lint docs install programs environments requirements

demo: $(DEMO)/bundle/manifest.json
	$(BIN)/retrieval-client rows --bundle $(DEMO)/bundle --user $(VIEWER) --per-row 5
	@$(MAKE) --no-print-directory --silent $(DEMO)/report.html
	@echo
	@echo "The report on this model is $(DEMO)/report.html. To pick films of your own, run"
	@echo "    $(BIN)/retrieval-client serve --bundle $(DEMO)/bundle"
	@echo "and open http://localhost:8080/"

# Starts Triton, waits until it says that it is ready, asks it once and stops it.
serve-demo: $(DEMO)/bundle/manifest.json
	@rm -f $(DEMO)/ready && mkfifo $(DEMO)/ready
	$(BIN)/retrieval-server --bundle $(DEMO)/bundle --grpc-port $(PORT) > $(DEMO)/ready & \
	trap "kill $$! 2> /dev/null; wait" EXIT INT TERM; \
	grep -m 1 Ready $(DEMO)/ready && \
	$(BIN)/retrieval-client query --triton 127.0.0.1:$(PORT) --user $(VIEWER) -k 12

# Three workers keep two cores busy, since tests often wait for a server.
test: install programs environments
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in artifacts/site. A broken link fails it.
docs: install
	$(BIN)/mkdocs build

install: .venv/installed

# The packages of the two images, Docker Compose and an S3 server. They lie in the user's cache, and are made again when
# their inputs change.
environments: install
	$(BIN)/python -m tests.environments

requirements: install
	$(BIN)/python -m triton_repo.requirements

# The tests start a real Redis, a real PostgreSQL and a real browser.
programs:
	@missing=$$(for name in redis-server chromium curl; do command -v $$name > /dev/null || echo $$name; done; \
		command -v initdb > /dev/null || ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || echo postgresql); \
	test -z "$$missing" || { \
		command -v apt-get > /dev/null || { echo "Install" $$missing "and run this again."; exit 1; }; \
		sudo=$$(test $$(id -u) = 0 || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -qq --yes --no-install-recommends $$missing; }

# One environment, to which the demo and the tests each add what they use.
.venv/demo-installed: EXTRAS := train,demo
.venv/installed: EXTRAS := train,ray,s3,sql,demo,dev
.venv/demo-installed .venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Polyrec needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

$(DEMO)/run/manifest.json: .venv/demo-installed docs/films.py
	@echo "The films are GroupLens' MovieLens (Harper and Konstan, 2015), for non-commercial use."
	$(BIN)/python docs/films.py $(DEMO)
	$(BIN)/retrieval-train fit $(DEMO)/events.csv --items $(DEMO)/films.csv --set steps=300 --out $(DEMO)/run

$(DEMO)/bundle/manifest.json: $(DEMO)/run/manifest.json
	$(BIN)/retrieval-export --run $(DEMO)/run --out $(DEMO)/bundle

$(DEMO)/report.html: $(DEMO)/run/manifest.json
	$(BIN)/retrieval-train report --run $(DEMO)/run
