PYTHON ?= python3
# LeRobot needs 3.12. uv finds that version, or fetches it; a path works too.
PEER_PYTHON ?= 3.12
BIN := .venv/bin
PEERS := $(patsubst tests/peers/environments/%.txt,.peers/%/installed,$(wildcard tests/peers/environments/*.txt))

.PHONY: demo test test-slow test-peers lint schema golden coverage benchmarks

demo: .venv/installed
	$(BIN)/vlaprof run demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow and not gpu and not peers'

test-slow: .venv/installed
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m slow

# It also needs prometheus, promtool, chromium and docker-compose on the path.
test-peers: .venv/installed $(PEERS)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[ray]'
	$(BIN)/pytest -m peers

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: .venv/installed
	$(BIN)/vlaprof schema > docs/record.schema.json

golden: .venv/installed
	$(BIN)/python -m tests.golden.cases

# The tracer disturbs a few tests of memory and signals, so a failure does not keep the report back.
coverage: .venv/installed
	$(BIN)/coverage erase
	-$(BIN)/coverage run -m pytest --numprocesses 4 -m 'not gpu and not peers'
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

benchmarks: .venv/installed
	$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements.txt
	status=0; for name in accuracy overhead mlperf scaling service; do \
		$(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

# The editable install goes through these links, which unpacking a zip may have dropped or turned into text files.
.PHONY: links
links:
	@for part in loadgen profiler protocols servers; do \
		test -d src/vlaprof/$$part || ln -sf ../../$$part src/vlaprof/$$part || exit 1; \
	done

.venv/installed: pyproject.toml constraints.txt | links
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

.peers/%/installed: tests/peers/environments/%.txt | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(PEER_PYTHON) .peers/$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .peers/$* --requirement $<
	touch $@
