PYTHON ?= python3
BIN := .venv/bin
DEMO_SLIDE := .demo/CMU-1-Small-Region.svs
SLIDES ?= $(DEMO_SLIDE)

.PHONY: demo test benchmark

demo: .venv/installed $(filter $(DEMO_SLIDE),$(SLIDES))
	$(BIN)/siteblind score $(SLIDES) --out results

test: .venv/installed $(DEMO_SLIDE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

benchmark: .venv/installed $(DEMO_SLIDE)
	$(BIN)/python -m benchmarks.throughput

.venv/installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "Triton needs Python 3.11 or 3.12: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

$(DEMO_SLIDE): | .venv/installed
	$(BIN)/python scripts/demo_slide.py $@
