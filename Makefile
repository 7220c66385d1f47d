PYTHON ?= python3
# Runs the benchmark peers that have no wheels for the project's Python version.
PEER_PYTHON ?= python3.14
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Faster than pip at writing bytecode, since it uses all cores and skips the libraries' own tests.
COMPILE_LIBRARIES := $(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib
# worksteal keeps the tests of a file together, so that they share their fixtures.
PYTEST := $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test run-mypy run-pytest test-quick test-simd coverage format reference bench survey accuracy constraints clean

demo: .venv/installed
	mkdir -p build
	$(BIN)/ibl fit sample_data/playtennis.csv --target PlayTennis --metric matching --k 3 -o build/tennis.ibl
	$(BIN)/ibl predict build/tennis.ibl --query Outlook=Sunny,Temperature=Cool,Humidity=High,Wind=Strong --explain --format table
	$(BIN)/ibl fit sample_data/house_prices.csv --target price -o build/houses.ibl
	$(BIN)/ibl predict build/houses.ibl sample_data/new_houses.csv --keep city,beds,baths,sqft --interval 0.9 --format table
	$(BIN)/ibl fit sample_data/penguins.csv --target species --columns bill_length_mm,bill_depth_mm --metric euclidean --scale standard --k 9 --weighting tricube -o build/bills.ibl -q
	$(BIN)/ibl plot regions build/bills.ibl -o build/penguins.png
	@echo 'The plot is build/penguins.png. To run ibl yourself: . $(BIN)/activate'

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m compileall -q ibl_cli  # once, and not in each command that a test starts
	$(MAKE) --no-print-directory --jobs 2 run-mypy run-pytest  # mypy alone would leave a core idle

run-mypy: .venv/installed-dev
	$(BIN)/mypy

run-pytest: .venv/installed-dev
	$(PYTEST) $(ARGS)

test-quick: .venv/installed-dev
	$(PYTEST) -m 'not slow' $(ARGS)

# LLVM splits a vector that is wider than the registers, so any CPU can run every width.
test-simd: .venv/installed-dev
	for bits in 128 256 512; do \
		IBL_SIMD_BITS=$$bits $(PYTEST) -m slow tests/search tests/methods $(ARGS) || exit 1; \
	done

coverage: .venv/installed-dev
	$(PYTEST) --cov --cov-report term --cov-report html:build/coverage $(ARGS)

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: .venv/installed
	$(BIN)/python docs/make_reference.py > docs/reference.md

bench: .venv/installed-bench .venv-peers/installed
	$(BIN)/python -m benchmarks.headline_suite $(ARGS)

survey: .venv/installed-bench .venv-peers/installed
	$(BIN)/python -m benchmarks.extended_suite $(ARGS)

accuracy: .venv/installed-bench .venv-peers/installed
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

clean:
	rm -rf .venv .venv-peers build

# Resolves the latest versions of the development environment, and pins them.
constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/python -m pip install --quiet --editable '.[plot,excel,cluster]' --group dev
	echo '# The versions of the development environment. `make constraints` updates them.' > constraints.txt
	build/constraints/bin/python -m pip list --format freeze --exclude-editable --exclude pip >> constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable '.[plot]'
	$(COMPILE_LIBRARIES)
	touch $@

.venv/installed-%: .venv/installed
	$(PIP_INSTALL) --editable '.[plot,excel,cluster]' --group $*
	$(COMPILE_LIBRARIES)
	touch $@

# A missing interpreter is not an error, because most benchmarks do not use this environment.
# It is not constrained, because statsforecast requires an older pandas.
.venv-peers/installed: pyproject.toml
	@if $(PEER_PYTHON) --version > /dev/null 2>&1; then \
		echo 'Installing the benchmark peers into .venv-peers' && \
		$(PEER_PYTHON) -m venv --clear .venv-peers && \
		.venv-peers/bin/python -m pip install --quiet --only-binary :all: --group peers && \
		touch $@; \
	else \
		echo 'Warning: cannot run PEER_PYTHON=$(PEER_PYTHON), so the group peers is unavailable.' >&2; \
		echo 'Install Python 3.14, or set PEER_PYTHON to its path.' >&2; \
	fi
