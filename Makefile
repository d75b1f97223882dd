PYTHON ?= $(file < .python-version)
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
DEMO_SLIDE := .demo/CMU-1-Small-Region.svs
PEER := .benchmark/lazyslide
GPU_PYTHON ?= $(BIN)/python
SLIDES ?= $(DEMO_SLIDE)
# The tests start hundreds of processes, which would each compile our source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test benchmark endurance gpu gpu-test gpu-benchmark

demo: .venv/for-scoring $(filter $(DEMO_SLIDE),$(SLIDES))
	$(BIN)/siteblind score $(SLIDES) --out results

test: .venv/installed $(DEMO_SLIDE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/deptry client training deploy
	$(BIN)/mypy --num-workers 2
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

benchmark: .venv/installed $(DEMO_SLIDE) $(PEER)/installed
	$(BIN)/python -m benchmarks.stages
	$(BIN)/python -m benchmarks.whole_runs --lazyslide $(PEER)/bin/python
	$(BIN)/python -m benchmarks.whole_runs --alone --side 49152
	$(BIN)/python -m benchmarks.gateway
	$(BIN)/python -m benchmarks.features

endurance: .venv/installed $(DEMO_SLIDE)
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.soak
	ALL_ESTIMATOR_CHECKS=1 $(BIN)/pytest tests/training/test_scikit_learn.py

# These install and download nothing, so that they run on a GPU machine without internet.
gpu: gpu-test gpu-benchmark

gpu-test:
	$(GPU_PYTHON) -m pytest tests/deploy/engines/test_gpu.py

gpu-benchmark:
	$(GPU_PYTHON) -m benchmarks.gpu $(GPU_OPTIONS)

$(PEER)/installed: | $(UV)
	$(UV) venv --clear --python $(PYTHON) $(PEER)
	$(UV) pip install --python $(PEER) lazyslide==0.13.0
	touch $@

.venv/installed: .venv/for-scoring
	$(UV) pip install --quiet --python .venv --editable '.[dev]'
	touch $@

# The demo compiles the few modules that it imports, which saves time and 60 MB.
.venv/for-scoring: pyproject.toml .venv/made
	$(UV) pip install --quiet --no-compile-bytecode --python .venv --editable '.[serve]'
	touch $@

# uv takes the named Python from this machine, or else downloads it.
.venv/made: .python-version | $(UV)
	@$(UV) venv --quiet --clear --python $(PYTHON) .venv \
		|| { echo "siteblind needs Python $(PYTHON): install it with your package manager or from python.org, and run make again."; exit 1; }
	touch $@

.uv/bin/uv:
	@python3 -m venv .uv && .uv/bin/pip install --quiet --no-compile --disable-pip-version-check uv \
		|| { echo "Setting up needs uv: install it as docs.astral.sh/uv describes, and run make again."; exit 1; }

$(DEMO_SLIDE): | .venv/for-scoring
	$(BIN)/python scripts/demo_slide.py $@
