PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-stable gpu-check

demo: .venv/.installed
	$(BIN)/mucg demo

# These compare weights bit for bit, which a GPU's default kernels do not allow.
test test-stable: export CUDA_VISIBLE_DEVICES =

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

# What an existing OpenMMLab environment has: the last stable MMEngine, and the latest mmcv.
test-stable: .venv/.installed
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/stable mmengine==0.10.7 mmcv-lite==2.2.0
	PYTHONPATH=$(CURDIR)/.venv/stable $(BIN)/pytest -k 'resume_exactly or search_ranks or full_disk'

gpu-check: .venv/.installed
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No GPU.')"
	$(BIN)/pytest -m cuda -n 8
	$(BIN)/mucg benchmark run compiled step-sysu infrared extraction

.venv/.installed: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install $(PIP_OPTIONS) -e '.[dev]'
	touch $@
