# make run                       train on the bundled example and serve it
# make run DATA=file [LABELS=file] [NAME=model] [PORT=8000]
PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin

ifdef DATA
NAME ?= model
else
NAME ?= jobs
DATA := examples/jobs.csv
LABELS := examples/skills.csv
endif
# Passed through the environment, so that any character in a file's name is safe.
export NAME DATA LABELS

# These need no server, no torch and no download.
UNIT_TESTS := tests/files tests/label/test_measures.py tests/predict/test_equations.py \
	tests/features tests/benchmarks/test_scoring.py \
	tests/docs/test_links.py
# Between them, these use every runtime dependency.
FLOOR_TESTS := tests/files tests/formats tests/service/test_predictions.py tests/fleet/test_features.py \
	tests/guard/test_monitoring.py tests/predict/test_blend.py
FLOOR_RETRAININGS := label-cnn or label-fine-tuned or orders-default or orders-convex or shop-ratings

.PHONY: install run test test-unit test-long test-serving test-floors lint lock

install: .venv/installed

.venv/installed-dev: EXTRAS := [dev]
.venv/installed .venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python docker/install_torch.py
	$(BIN)/pip install -c constraints.txt -e '.$(EXTRAS)'
	$(BIN)/python -m compileall -q core training service cli
	touch .venv/installed $@

# Status 3 means that the gate kept an earlier version active, which is then the one to serve.
run: install
	$(BIN)/factorline train "$$NAME" "$$DATA" $(if $(LABELS),--labels "$$LABELS") --mode replace || [ $$? = 3 ]
	$(BIN)/factorline serve --port $(PORT)

# Two runs, because torch and FAISS must not share a process.
test: .venv/installed-dev
	$(BIN)/python -m pytest -q tests/fitting
	$(BIN)/python -m pytest -q --ignore tests/fitting --numprocesses 2 --dist loadfile -m 'not long'

test-unit: .venv/installed-dev
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile -m 'not long' $(UNIT_TESTS)

test-long: .venv/installed-dev
	$(BIN)/python -m pytest -q --ignore tests/fitting --numprocesses 2 --dist worksteal -m long

# Serves every stored model from an installation of the `serving` image's requirements alone.
test-serving: .venv/installed-dev
	$(PYTHON) -m venv --clear .venv-serving
	$(BIN)/python docker/requirements.py serving > .venv-serving/requirements.txt
	.venv-serving/bin/pip install -q -c constraints.txt -r .venv-serving/requirements.txt
	.venv-serving/bin/pip install -q --no-deps .
	FACTORLINE_TEST_COMMAND="$(CURDIR)/.venv-serving/bin/factorline" $(BIN)/python -m pytest -q tests/formats -m 'not long'

# Tests with every runtime dependency at the lowest version that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/python docker/install_torch.py
	.venv-floors/bin/python docker/requirements.py floors > .venv-floors/requirements.txt
	.venv-floors/bin/pip install -q -r .venv-floors/requirements.txt '.[test]'
	.venv-floors/bin/python -m pytest -q --numprocesses 2 --dist loadfile -m 'not long' $(FLOOR_TESTS)
	.venv-floors/bin/python -m pytest -q --numprocesses 2 tests/formats/test_kinds.py -m long -k '$(FLOOR_RETRAININGS)'

# Rewrites constraints.txt from pyproject.toml. Versions stay, unless LOCK_OPTIONS is --upgrade or --upgrade-package NAME.
lock:
	$(PYTHON) -m venv .venv-lock
	.venv-lock/bin/pip install -q uv
	for name in build gpu; do .venv-lock/bin/python docker/requirements.py $$name || exit; done > .venv-lock/images.txt
	.venv-lock/bin/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt $(LOCK_OPTIONS) pyproject.toml .venv-lock/images.txt

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
