PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
# The browser for the labelling page's tests: a command or a path.
export CHROMIUM ?= chromium

.PHONY: install chromium demo test test-lowest docs bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# Only root on a system with apt can install it unasked. Anyone else is told how.
chromium:
	@if command -v "$(CHROMIUM)" > /dev/null; then :; \
	elif [ "$(CHROMIUM)" = chromium ] && [ "$$(id -u)" = 0 ] && command -v apt-get > /dev/null; then \
		apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends chromium; \
	else \
		echo "The tests need Chromium, and there is no '$(CHROMIUM)'. On Debian: sudo apt-get install chromium" >&2; \
		echo "Or name a Chromium or Chrome that you have: make test CHROMIUM=/path/to/chrome" >&2; \
		exit 1; \
	fi

demo: install
	$(BIN)/clozekit demo

test: chromium install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# The tests' models are tiny, so two processes of one thread beat one process of two.
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Each bound becomes a pin. Asked only for low versions, a resolver would pass over a bound that cannot be met.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	sed '/^dev = /q' pyproject.toml | grep -oE '"[a-z][^">]*>=[0-9.]+' | sed 's/"//; s/>=/==/' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --constraints $(LOWEST)/pins.txt --editable ".[dev]"
	touch $@

test-lowest: chromium $(LOWEST)/installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -m "not real_model"

docs: install
	$(BIN)/python scripts/api_reference.py
	$(BIN)/python scripts/command_reference.py

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py transformers
