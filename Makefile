PYTHON ?= python3
BIN := .venv/bin
# ARGS goes to the program that a target runs: make test ARGS="-k prune"
ARGS ?=

# With no PgBouncer on PATH, unpack Debian's into the cache. That needs no root.
CACHED_PGBOUNCER := .cache/pgbouncer/run
PGBOUNCER ?= $(or $(shell command -v pgbouncer),$(if $(shell command -v apt-get),$(CACHED_PGBOUNCER)))
WITH_PGBOUNCER = $(shell test -x "$(PGBOUNCER)" && echo --pgbouncer=$(PGBOUNCER))

.PHONY: demo test pytest lint test-upstream stress fuzz bench

demo: .venv/has-demo
	$(BIN)/checkpoint-headers demo $(ARGS)

test: lint pytest

pytest: .venv/has-dev $(PGBOUNCER)
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal $(WITH_PGBOUNCER) $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-upstream: .venv/has-dev .venv/has-upstream
	$(BIN)/python tests/upstream/run.py $(ARGS)

stress: .venv/has-dev
	$(BIN)/python -m tests.stress $(ARGS)

fuzz: .venv/has-dev .venv/has-fuzz
	$(BIN)/python -m tests.fuzz messages -max_total_time=120 -artifact_prefix=.venv/ $(ARGS)
	$(BIN)/python -m tests.fuzz edit -max_total_time=120 -artifact_prefix=.venv/ $(ARGS)

bench: .venv/has-dev $(PGBOUNCER)
	$(BIN)/python -m benchmarks $(WITH_PGBOUNCER) $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@

$(CACHED_PGBOUNCER):
	-sh tests/support/unpack_pgbouncer.sh .cache/pgbouncer
