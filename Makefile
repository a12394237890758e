# TensorFlow has no build for a later Python than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = .venv-peers

.PHONY: train test test-slow lint peers compare

# make train DATA="day_0.tsv --model ffm"; without DATA it trains on a synthetic log.
train: $(VENV)/.installed
	$(BIN)/python pipelines/criteo_train.py $(DATA)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m 'not slow'

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m slow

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
