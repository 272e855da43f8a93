PYTHON ?= python3
SIZES ?= granite smollm3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
GET_MODELS := $(BIN)/python scripts/get_models.py
TORCH := torch==2.13.0

# The tests start the commands hundreds of times, and should not compile them anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo finding test test-slow test-models test-integration test-agents test-harbor lint models bench docs site web

demo: .venv/has-torch
	$(BIN)/runners run graph
	$(BIN)/traces rates --study graph
	$(BIN)/traces attribute --study graph --factor scaffold --baseline react

finding: .venv/has-local
	$(BIN)/runners run examples/stockroom/finding.toml
	$(BIN)/traces attribute --study finding

test: .venv/has-torch .venv/has-test
	$(PYTEST) -m "not slow and not model and not integration"

test-slow: .venv/has-torch .venv/has-test
	$(PYTEST) -m "slow and not model and not integration"

test-models: .venv/has-models .venv/has-test
	$(GET_MODELS) 135M granite
	$(PYTEST) -m model

test-integration: .venv/has-torch .venv/has-test .venv/has-ray .venv/has-bfcl .venv/has-site
	$(PYTEST) -m "integration and not model" --ignore tests/harbor --ignore tests/outside \
		--ignore tests/formats/test_programs.py

# With the frameworks that .ci/run installs.
test-agents: .venv/has-test
	tests/outside/offline.sh $(BIN)/pytest -m integration tests/outside tests/formats/test_programs.py

# In the Python 3.12 environment that .ci/run makes.
test-harbor: .venv/has-lint
	$(BIN)/pyright --project tests/harbor/pyrightconfig.json
	.venv-harbor/bin/pytest tests/harbor

lint: .venv/has-torch .venv/has-test .venv/has-llama .venv/has-alfworld .venv/has-ray .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

models: .venv/has-models
	$(GET_MODELS) $(SIZES)

docs: .venv/has-torch
	$(BIN)/python scripts/sql_reference.py
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/record_reference.py
	$(BIN)/python scripts/readme_results.py

site: .venv/has-site
	rm -rf build/site
	$(BIN)/python scripts/build_site.py build/site

web: .venv/has-torch
	$(BIN)/python web/build.py

# The peers are in the environments that .ci/run makes.
bench: .venv/has-models .venv/has-test .venv/has-ray .venv-llama-peer/bin/llama-server .venv-openvino web
	$(GET_MODELS) 135M granite granite:BF16 smollm3:Q8_0 smollm3:BF16
	@for benchmark in benchmarks/[a-z]*.py; do \
		echo "== $$benchmark"; began=$$(date +%s); \
		$(BIN)/python $$benchmark || failed="$$failed $$benchmark"; \
		echo "== $$benchmark took $$(($$(date +%s) - began)) s"; \
	done; test -z "$$failed" || { echo "These failed:$$failed"; exit 1; }

.venv-llama-peer/bin/llama-server: .venv/has-llama
	benchmarks/peers/build_llama.sh

# Its exporter needs an older transformers than ours, and its torchvision does not import beside a CPU torch.
.venv-openvino:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet '$(TORCH)' openvino-genai==2026.4.1.0 optimum-intel==2.4.0
	$@/bin/pip uninstall --quiet --yes torchvision

# A bare `torch` brings gigabytes of CUDA on Linux. Where pip knows no CPU build, uv finds one.
.venv/ready:
	$(PYTHON) -m venv .venv
	$(INSTALL) '$(TORCH)+cpu' 2>/dev/null || \
		{ $(INSTALL) uv && $(BIN)/uv pip install --python $(BIN)/python --torch-backend cpu '$(TORCH)'; }
	touch $@

# llama-cpp-python compiles from source, which takes minutes, so the demo and the tests do without it.
.venv/has-models: .venv/has-torch .venv/has-llama .venv/has-convert
	touch $@

# Only its data and its checker are used, and its dependencies are heavy.
.venv/has-bfcl: .venv/ready
	$(INSTALL) --no-deps bfcl-eval==2026.3.23
	touch $@

# ALFWorld's planner calls a bare `python` while it builds.
.venv/has-%: pyproject.toml .venv/ready
	PATH="$(CURDIR)/$(BIN):$$PATH" $(INSTALL) --editable '.[$*]'
	touch $@
