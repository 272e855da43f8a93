PYTHON ?= python3
SIZES ?= granite smollm3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
TORCH := torch==2.13.0

# The tests start the commands hundreds of times, and should not compile them anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-models test-integration test-harbor lint models bench docs

demo: .venv/has-torch
	$(BIN)/runners run graph
	$(BIN)/traces rates --study graph
	$(BIN)/traces attribute --study graph --factor scaffold --baseline react

test: .venv/has-torch .venv/has-test
	$(PYTEST) -m "not model and not integration"

test-models: models .venv/has-test
	$(PYTEST) -m model

test-integration: .venv/has-torch .venv/has-test .venv/has-ray
	$(PYTEST) -m "integration and not model" --ignore tests/harbor

# In the Python 3.12 environment that .ci/run makes.
test-harbor: .venv/has-lint
	$(BIN)/pyright --project tests/harbor/pyrightconfig.json
	.venv-harbor/bin/pytest tests/harbor

lint: .venv/has-torch .venv/has-test .venv/has-llama .venv/has-alfworld .venv/has-ray .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# llama-cpp-python compiles from source, which takes minutes, so the demo and the tests do without it.
models: .venv/has-torch .venv/has-llama .venv/has-convert
	$(BIN)/python scripts/get_models.py $(SIZES)

docs: .venv/has-torch
	$(BIN)/python scripts/sql_reference.py
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/readme_results.py
	$(BIN)/python scripts/public_api.py

# The peers are in the environments that .ci/run makes.
bench: models .venv/has-test .venv/has-ray
	for benchmark in benchmarks/[a-z]*.py; do $(BIN)/python $$benchmark || failed=1; done; test -z "$$failed"

# A bare `torch` brings gigabytes of CUDA on Linux. Where pip knows no CPU build, uv finds one.
.venv/ready:
	$(PYTHON) -m venv .venv
	$(INSTALL) '$(TORCH)+cpu' 2>/dev/null || \
		{ $(INSTALL) uv && $(BIN)/uv pip install --python $(BIN)/python --torch-backend cpu '$(TORCH)'; }
	touch $@

# ALFWorld's planner calls a bare `python` while it builds.
.venv/has-%: pyproject.toml .venv/ready
	PATH="$(CURDIR)/$(BIN):$$PATH" $(INSTALL) --editable '.[$*]'
	touch $@
