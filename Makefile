VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
STOCK ?= .stock
# A file's tests share their fixtures, so they stay in one process. Threads that spin while they wait would starve the other tests.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-slow test-slurm test-install test-stock test-cuda lint yardstick bench bench-gpu

# A .venv of another Python is made again. PYTHON=path names an interpreter that isn't on the PATH.
ifeq ($(shell scripts/find_python.sh $(VERSION) $(BIN)/python 2> /dev/null),)
.PHONY: .venv/pyvenv.cfg
endif

install: $(INSTALLED)

.venv/pyvenv.cfg:
	python=$$(scripts/find_python.sh $(VERSION) $(PYTHON)) && "$$python" -m venv --clear .venv

# mmengine and mmcv ask for opencv-python, which needs libGL and shares its files with the headless build.
# pip compiles no editable package, and under PYTHONDONTWRITEBYTECODE every job would do it again.
# yapf's first import writes a cache, which a test process that starts beside it could read half written.
$(INSTALLED): pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --editable '.[dev]'
	$(BIN)/pip uninstall --yes opencv-python
	$(BIN)/pip install --force-reinstall --no-deps opencv-python-headless
	$(BIN)/python -m compileall -q iodpipe
	$(BIN)/python -c 'import yapf'
	touch $@

demo: $(INSTALLED)
	$(BIN)/snakemake --cores all

test: $(INSTALLED)
	$(PYTEST) -m 'not slow and not slurm and not install'

test-slow: $(INSTALLED)
	$(PYTEST) -m 'slow and not slurm'

test-slurm: $(INSTALLED)
	scripts/with_slurm.sh $(BIN)/pytest tests/cluster

# A user's `pip install`, on the newest Python and with no dev extra.
test-install: $(INSTALLED)
	$(BIN)/pytest -m 'install and not slow'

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
	$(BIN)/lint-imports --no-cache
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow

yardstick: $(INSTALLED)
	$(BIN)/snakemake --cores all --configfile experiments/chess-6-6.yaml
	$(BIN)/snakemake --cores all --configfile experiments/voc320-10-10.yaml

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.breakdown --recipe small paper
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.planning
	$(BIN)/python -m benchmarks.whole
	$(BIN)/python -m benchmarks.step

bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu
