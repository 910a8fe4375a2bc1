PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
READY := $(VENV)/.installed-$(VERSION)
EXTENSIONS := .venv-extensions

ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 12))'),True)
$(error pyg_mmrec requires Python 3.12 or later, but $(PYTHON) is $(or $(VERSION),missing): pass PYTHON=python3.14)
endif

.PHONY: demo test test-core test-extensions gpu lint docs install

demo: $(READY)
	$(BIN)/python examples/lattice.py

test: $(READY)
	$(BIN)/python -m pytest

# The layer contract and the main job, for a second Python version.
test-core: $(READY)
	$(BIN)/python -m pytest tests/contract tests/cli tests/test_compatibility.py

# The layers and loaders again, on the oldest Python and torch, beside PyG's compiled extensions.
test-extensions: $(EXTENSIONS)/.installed
	$(EXTENSIONS)/bin/python -c "import pyg_lib, torch_scatter, torch_sparse"
	NUMBA_CACHE_DIR=$(EXTENSIONS)/numba $(EXTENSIONS)/bin/python -m pytest \
		tests/contract tests/nn tests/loader tests/sampler tests/test_schema.py

# On a machine with a CUDA GPU: its tests and tables, without and with the GPU kernels.
gpu: $(READY)
	for enabled in 0 1; do \
		export PYG_MMREC_GPU_KERNELS=$$enabled; \
		$(BIN)/python -m pytest -m any_device && \
		$(BIN)/python -m benchmarks gpu $(DATA) --table all --out runs/gpu-kernels-$$enabled \
		|| exit; \
	done

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs/api build/api

install: $(READY)

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --only-binary :all: -c constraints.txt -e ".[dev,ann,benchmark,encode,ogb,plot,tensorboard,tune]"
	touch $@

$(EXTENSIONS)/.installed: setup.cfg constraints.txt
	micromamba create --yes --quiet --prefix $(CURDIR)/$(EXTENSIONS) --channel conda-forge \
		python=3.12 'pytorch=2.7.1=cpu*' pytorch_sparse pytorch_scatter 'pyg-lib=*=cpu*' pip
	grep -v '^torch==' constraints.txt > $(EXTENSIONS)/constraints.txt
	$(EXTENSIONS)/bin/python -m pip install --quiet --only-binary :all: \
		-c $(EXTENSIONS)/constraints.txt -e ".[sparse]" pytest
	touch $@
