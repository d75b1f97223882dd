PYTHON ?= python3
BIN := .venv/bin
DEMO_SLIDE := .demo/CMU-1-Small-Region.svs
PEER := .benchmark/lazyslide
GPU_PYTHON ?= $(BIN)/python
SLIDES ?= $(DEMO_SLIDE)

.PHONY: demo test benchmark endurance gpu gpu-test gpu-benchmark

demo: .venv/for-scoring $(filter $(DEMO_SLIDE),$(SLIDES))
	$(BIN)/siteblind score $(SLIDES) --out results

test: .venv/installed $(DEMO_SLIDE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/deptry client training deploy
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

benchmark: .venv/installed $(DEMO_SLIDE) $(PEER)/installed
	$(BIN)/python -m benchmarks.stages
	$(BIN)/python -m benchmarks.whole_runs --lazyslide $(PEER)/bin/python
	$(BIN)/python -m benchmarks.whole_runs --alone --side 49152
	$(BIN)/python -m benchmarks.gateway
	$(BIN)/python -m benchmarks.features

endurance: .venv/installed $(DEMO_SLIDE)
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.soak

# These install and download nothing, so that they run on a GPU machine without internet.
gpu: gpu-test gpu-benchmark

gpu-test:
	$(GPU_PYTHON) -m pytest tests/deploy/engines/test_gpu.py

gpu-benchmark:
	$(GPU_PYTHON) -m benchmarks.gpu $(GPU_OPTIONS)

$(PEER)/installed:
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install lazyslide==0.13.0
	touch $@

.venv/installed: .venv/for-scoring
	$(BIN)/pip install --editable '.[dev]'
	touch $@

.venv/for-scoring: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "Triton needs Python 3.11 or 3.12: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[serve]'
	touch $@

$(DEMO_SLIDE): | .venv/for-scoring
	$(BIN)/python scripts/demo_slide.py $@
