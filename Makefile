# Needs Python 3.14+ and make. Each target first sets up .venv/, and fetches the pinned Python and Java if necessary.

define HELP
make crawl-snapshot    WARC files to token shards and benchmark splits; the bundled sample if given no input
    INPUT=PATHS            files, folders, globs or URLs
    CRAWL=IDS              Common Crawl snapshots, or latest; with LIMIT=FILES and CRAWL_ROOT=URL
    SOURCES="NAME=PATH"    curated corpora
    BENCHMARKS="NAME[=PATH] ..."
    MAX_PAGES=N  RECIPE=NAME_OR_FILE  SET="KEY=VALUE ..."  OUT=FOLDER (out)
    ARGS="..."             any other options of `crawlmill run`
make setup             only the set-up; PYTHON=PATH is a new .venv's Python, EXTRAS="gcs azure" adds extras
make cluster-env       pack dist/environment.tar.gz for spark-submit --archives
make test              the tests, with ARGS for pytest; test-faults and test-cluster run the slow ones
make test-harness      the tests against lm-evaluation-harness, which it installs into .tools/harness/
make test-transformers the tests that need PyTorch and transformers, which it installs into .tools/transformers/
make lint              ruff and mypy
make bench             speed beside other tools, on the WARC files in INPUT; ARGS=--help lists the options
make train-extractor   fit the fast extractor to PAGES
make docs              write docs/settings.md
endef
export HELP

VARIABLES := INPUT BENCHMARKS OUT CRAWL CRAWL_ROOT LIMIT MAX_PAGES RECIPE SOURCES SET ARGS PAGES PYTHON EXTRAS

# A mistyped INPUT would otherwise run the sample.
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
UNKNOWN := $(if $(filter 0,$(MAKELEVEL)),$(filter-out $(VARIABLES),$(GIVEN)))
ifneq ($(UNKNOWN),)
$(error Unknown variable $(UNKNOWN). Use one of: $(VARIABLES))
endif

# Values travel in the environment exactly as typed: neither make nor a shell expands them.
$(foreach name,$(VARIABLES),$(eval override $(name) := $$(value $(name))))
export $(VARIABLES)

BIN := .venv/bin
RUN := exec $(BIN)/python -m scripts.make_command

# `$(PREPARE) EXTRA...` installs those extras of pyproject.toml too.
PREPARE := prepare() { \
	for python in "$${PYTHON:-python$$(cat .python-version)}" $$([ -n "$$PYTHON" ] || echo python3 python); do \
		"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && exec "$$python" -m scripts.prepare "$$@"; \
	done; \
	echo "crawlmill needs Python 3.14 or later. Install it, or name it with make PYTHON=PATH." >&2; exit 1; \
	}; prepare

.PHONY: help setup crawl-snapshot cluster-env test test-faults test-cluster test-harness test-transformers lint bench train-extractor docs
.NOTPARALLEL:

help:
	@printf '%s\n' "$$HELP"

setup:
	@$(PREPARE)

# The first run does not wait for the bytecode of every package, or for the class archive.
crawl-snapshot:
	@$(PREPARE) --minimal
	@unset PYTHONDONTWRITEBYTECODE; $(RUN) run
	@$(BIN)/python -m jobs.class_archive --background

cluster-env:
	@$(PREPARE) tools
	@$(BIN)/python -m scripts.cluster_env

test:
	@$(PREPARE) test
	@$(RUN) pytest

test-faults:
	@$(PREPARE) test
	@$(RUN) pytest -m faults

test-cluster: cluster-env
	@$(PREPARE) test
	$(BIN)/python -m scripts.conda_tool seaweedfs seaweedfs
	npm install --silent --no-audit --no-fund --prefix .tools/azurite azurite@3.38.0
	@PATH="$$PWD/.tools/seaweedfs/bin:$$PWD/.tools/azurite/node_modules/.bin:$$PATH"; export PATH; $(RUN) pytest -m cluster

# These two have their own environments, because PyTorch is large and transformers downgrades tokenizers.
test-harness:
	@$(PREPARE) test
	$(BIN)/python -m venv .tools/harness
	.tools/harness/bin/python -m pip install --quiet --disable-pip-version-check 'lm_eval[hf]==0.4.13'
	@$(RUN) pytest -m harness

test-transformers:
	@$(PREPARE)
	$(BIN)/python -m venv .tools/transformers
	.tools/transformers/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[test,transformers]'
	@exec .tools/transformers/bin/python -m scripts.make_command pytest -m '' tests/corpus/tokens tests/filters/scorers tests/jobs/stages/test_scorers.py

lint:
	@$(PREPARE) lint test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench:
	@$(PREPARE) test tools
	@$(RUN) bench.peers @INPUT

train-extractor: setup
	@$(RUN) corpus.extraction.fast.train @PAGES

docs: setup
	$(BIN)/python -m scripts.generate_settings_docs > .venv/settings.md
	mv .venv/settings.md docs/settings.md
