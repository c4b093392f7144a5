PYTHON ?= python3
PYTHON_3_10 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.10*/bin/python) python3.10)
BIN := .venv/bin
CUDA_BIN := .venv/cuda/bin
SITE_PACKAGES := import sysconfig; print(sysconfig.get_path('purelib'))

.PHONY: demo check test test-slow lint bench install bytecode slow-environments simulated-gpu

demo: .venv/.installed
	$(BIN)/ray submit cluster.yaml experiments/retrain_decay.py

check: lint bytecode
	$(BIN)/python -m pytest --quiet --numprocesses auto -m 'not trains'

# One at a time: these measure time.
test: check
	$(BIN)/python -m pytest -m 'trains and not slow'

test-slow: bytecode slow-environments
	$(BIN)/python -m pytest -m slow

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[peers]'
	$(BIN)/python benchmarks/all.py

install: .venv/.installed

slow-environments: .venv/oldest/.installed simulated-gpu

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile Paceline anew.
bytecode: .venv/.installed-test
	$(BIN)/python -m compileall -q -x /examples/ platform

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[test]'
	touch $@ .venv/.installed

# The oldest Python and torch that a script may have. Without that Python, their test skips.
.venv/oldest/.installed: | $(BIN)/python
	if $(PYTHON_3_10) -m venv .venv/oldest; then \
		.venv/oldest/bin/python -m pip install --quiet --no-cache-dir --no-compile torch==2.3.0 && touch $@; \
	fi

# The simulated GPU needs Linux and g++. Elsewhere its tests skip.
ifeq ($(shell uname -sm),Linux x86_64)
simulated-gpu: .venv/cuda/.installed
	$(MAKE) --no-print-directory -C tests/simulated_gpu
endif

# The CUDA build of torch. Paceline, Ray and all the rest come from the main environment.
.venv/cuda/.installed: | .venv/.installed-test
	$(BIN)/python -m venv .venv/cuda
	$(CUDA_BIN)/python -m pip install --quiet --no-cache-dir torch==2.14.1
	echo "import site; site.addsitedir('$$($(BIN)/python -c "$(SITE_PACKAGES)")')" \
		> "$$($(CUDA_BIN)/python -c "$(SITE_PACKAGES)")/main_environment.pth"
	for name in paceline ray; do \
		sed '1s|/bin/python.*|/cuda/bin/python|' $(BIN)/$$name > $(CUDA_BIN)/$$name && chmod +x $(CUDA_BIN)/$$name; \
	done
	touch $@
