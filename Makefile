PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
STOCK ?= .stock

.PHONY: install demo test test-slow test-slurm test-stock test-cuda lint yardstick bench bench-gpu

install: $(INSTALLED)

# mmengine and mmcv ask for opencv-python, which needs libGL and shares its files with the headless build.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	$(BIN)/pip uninstall --yes opencv-python
	$(BIN)/pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: $(INSTALLED)
	$(BIN)/snakemake --cores all --quiet rules progress host

test: $(INSTALLED)
	$(BIN)/pytest -m 'not slow and not slurm'

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-slurm: $(INSTALLED)
	scripts/with_slurm.sh $(BIN)/pytest tests/cluster

# Our exports, in stock mmdet with compiled mmcv.
test-stock: $(INSTALLED) $(STOCK)
	IODPIPE_STOCK_PYTHON=$(abspath $(STOCK))/bin/python $(BIN)/pytest tests/exchange -k compiled

$(STOCK):
	micromamba create --yes --prefix $(abspath $@) --channel conda-forge python=3.10 mmcv=2.1.0 mmdet torchvision 'numpy<2'

test-cuda: $(INSTALLED)
	$(BIN)/pytest -m cuda

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow

yardstick: $(INSTALLED)
	$(BIN)/snakemake --cores all --configfile experiments/chess-6-6.yaml
	$(BIN)/snakemake --cores all --configfile experiments/voc320-10-10.yaml

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.breakdown --recipe small paper
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.whole

bench-gpu: $(INSTALLED)
	IODPIPE_CUDA_GRAPHS=1 $(BIN)/python -m benchmarks.models --turns 2
