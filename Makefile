PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
BOARDS = $(shell $(BIN)/python -c 'from opendpu_boards.board import NAMES; print(*NAMES)')
FOR_TESTS := $(addprefix .venv/extras/,demo test boards firmware cosim formal) tools

.PHONY: run test test-slow formal soak mutants faults fuzz bench accuracy lint timing boards tools

run: .venv/extras/demo tools
	$(BIN)/python examples/resnet18.py

test: $(FOR_TESTS)
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-slow: $(FOR_TESTS)
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

formal: $(addprefix .venv/extras/,test formal)
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "" tb/formal

soak: tools
	$(BIN)/python -m tb.soak $(SOAK)

faults: tools
	$(BIN)/python -m tb.faults $(FAULTS)

fuzz: $(FOR_TESTS)
	$(BIN)/python -m tb.fuzz $(FUZZ)
	$(BIN)/python -m pytest -m slow tb/fuzz

mutants: $(FOR_TESTS)
	$(BIN)/python -m tb.mutants $(MUTANTS)

bench: tools
	$(BIN)/opendpu bench $(BENCH)

accuracy: .venv/extras/demo
	$(BIN)/python examples/accuracy.py $(OPENDPU_TEST_DATA)

timing: .venv/extras/boards
	$(BIN)/python -m opendpu_boards.core_timing

boards: .venv/extras/boards
	for board in $(BOARDS); do $(BIN)/opendpu build --board $$board || exit; done

lint: $(addprefix .venv/extras/,demo boards lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools: .venv/extras/demo
	$(BIN)/opendpu tools install

# Two pips must not write to the environment at once.
.NOTPARALLEL:

.venv/extras/%: pyproject.toml constraints.txt | .venv/extras
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	@touch $@

.venv/extras:
	$(PYTHON) -m venv .venv || { echo "OpenDPU needs Python $$(cat .python-version); name it with make PYTHON=..." >&2; exit 1; }
	@mkdir $@
