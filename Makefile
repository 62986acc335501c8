# Every target sets up what it needs. Only Python 3.11 or newer, make and git have to be there.
PYTHON ?= python3
LABS ?= 4
BIN := .venv/bin
READY := .venv/.ready
LOCK := $(BIN)/uv pip compile --quiet --no-header --no-annotate
PYTEST := $(BIN)/pytest --dist loadgroup --durations 15
# A still lower priority would starve a test until its timeout.
YIELDING := nice -n 5
# ARGS may choose no test in one half of the suite, for which pytest exits with 5.
OR_NONE_CHOSEN = $(if $(ARGS),|| test $$? = 5)

# The tests start Python hundreds of times, and would compile the SDKs anew each time.
unexport PYTHONDONTWRITEBYTECODE

ifdef KUBERNETES
export HANDOVER_KUBERNETES := $(KUBERNETES)
endif

.PHONY: test test-labs test-rest test-nodes quick lint demo soak bench terraform lock

# Labs run in real time and mostly wait. All else runs beside them, on the CPU that they leave.
test: $(READY)
	@$(MAKE) --no-print-directory --jobs 2 test-labs test-rest

test-labs: $(READY)
	$(PYTEST) --numprocesses $(LABS) -m "lab and not soak" $(ARGS) $(OR_NONE_CHOSEN)

test-rest: $(READY)
	$(YIELDING) $(MAKE) --no-print-directory lint
	$(YIELDING) $(PYTEST) --numprocesses auto -m "not lab and not soak" $(ARGS) $(OR_NONE_CHOSEN)

# The lab's scenarios on real kubelets, in namespaces that keep them away from this machine.
test-nodes: $(READY)
	$(BIN)/python -m handover_lab.nodes $(BIN)/python -m pytest -p no:cacheprovider tests/nodes $(ARGS)

quick: lint
	$(PYTEST) --numprocesses auto -m "not lab and not nodejs and not soak" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

demo: $(READY)
	@$(BIN)/handover demo $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.simulation.soak $(ARGS)
	$(if $(ARGS),,$(PYTEST) --numprocesses 3 -m soak)

bench: $(READY)
	$(BIN)/python -m tests.bench $(ARGS)

# Validates the example, and plans it against a mock. The provider is too large for `make test`.
terraform: $(READY)
	tools=$$($(BIN)/python -c 'from handover_lab import toolchain; print(toolchain.opentofu())') && \
	cd examples/terraform && "$$tools/tofu" fmt -check && \
	"$$tools/tofu" init -plugin-dir "$$tools/../plugins" >/dev/null && \
	"$$tools/tofu" validate && "$$tools/tofu" test

# Moves the pins: those of the project, and those of the Lambda bundle.
lock: $(READY)
	$(LOCK) --upgrade --universal --python-version 3.11 --all-extras --group dev pyproject.toml -o constraints.txt
	printf '%s\n' aws-lambda-powertools boto3 kubernetes pydantic | $(LOCK) - -c constraints.txt \
		--upgrade --python-version 3.13 --python-platform linux --generate-hashes \
		-o infra/handover_cdk/lambda-requirements.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or newer: run make PYTHON=python3.11.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^uv==' constraints.txt)
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[cdk,lab]' --group dev
	@touch $@
