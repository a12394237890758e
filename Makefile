# TensorFlow has no build for a later Python than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = .venv-peers
OLDEST = .venv-oldest
OLDEST_PYTHON ?= $(firstword $(wildcard /usr/bin/python3.11) python3.11)
OLDEST_TESTS = tests/layers tests/models tests/optimizers tests/metrics tests/data/test_presets.py \
	tests/serving/test_export.py tests/serving/test_signatures.py tests/serving/test_example_parser.py \
	tests/pipeline/test_trees.py
.PHONY: train test test-slow test-oldest docs lint peers compare

# make train DATA="day_0.tsv --model ffm"; without DATA it trains on a synthetic log.
train: $(VENV)/.installed
	$(BIN)/python pipelines/criteo_train.py $(DATA)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m 'not slow'

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m slow

# The tests that touch TensorFlow, Keras and TFDS most, on the oldest releases that setup.cfg allows.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q -n 2 --dist loadfile -m 'not slow' $(OLDEST_TESTS)

$(OLDEST)/.installed: setup.cfg
	$(OLDEST_PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install -q -e '.[serving]' pytest pytest-xdist hypothesis pandas scikit-learn PyYAML \
		'tensorflow==2.20.*' keras==3.12.0 tensorflow-datasets==4.9.9
	touch $@

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict --quiet

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make compare OPTIONS="--cases fm,ffm"
compare: $(VENV)/.installed-dev peers
	$(BIN)/python benchmarks/compare.py $(OPTIONS)

peers: $(PEERS)/.installed

# xLearn is built from source, which needs cmake and a C++ compiler.
$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q 'setuptools<80' wheel 'numpy<2.6' pandas pyarrow scikit-learn myfm catboost lightgbm tensorflow==2.22.1
	$(PEERS)/bin/pip install -q --no-deps deepctr==0.9.4 tf_keras
	$(PEERS)/bin/pip install -q --no-build-isolation xlearn==0.40a1
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.installed
