PYTHON ?= python3
VENV ?= .venv
SECONDS ?= 600
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test bench fuzz gpu

demo: $(VENV)/.base
	PATH="$(abspath $(BIN)):$$PATH" python examples/demo.py

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# `make bench ONLY="local remote"` runs some of the modules in benchmarks/.
bench: $(VENV)/.bench $(VENV)/modelaudit/bin/modelaudit
	MODELAUDIT=$(abspath $(VENV))/modelaudit/bin/modelaudit $(BIN)/python -m benchmarks $(ONLY)

# A peer with many dependencies, so it gets an environment of its own.
$(VENV)/modelaudit/bin/modelaudit: | $(VENV)/.base
	$(PYTHON) -m venv $(VENV)/modelaudit
	$(VENV)/modelaudit/bin/python -m pip install --quiet modelaudit

# `make fuzz SECONDS=60 ONLY="header index"` sets the time for each target, and picks some.
fuzz: $(VENV)/.fuzz
	$(BIN)/python -m fuzz --seconds $(SECONDS) $(ONLY)

# The GPU tests and benchmark. Both skip, and say why, where there is no CUDA GPU.
gpu: $(VENV)/.bench $(VENV)/safetensors-next
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.gpu

$(VENV)/safetensors-next: | $(VENV)/.base
	$(PIP) --no-deps --target $@ safetensors==0.9.0rc1

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade "pip>=25.1"
	$(PIP) --editable .
	touch $@

$(VENV)/.test $(VENV)/.bench $(VENV)/.fuzz: $(VENV)/.%: $(VENV)/.base
	$(PIP) --editable ".[remote,sign]" --group $*
	touch $@
