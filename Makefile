PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo deploy-local deploy-namespaces test lint bench bench-gpu results constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	@$(BIN)/fktke demo

# Needs nginx. OPTIONS=--help lists what can be changed.
deploy-local: install
	@$(BIN)/python -m experiments.deploy_local $(OPTIONS)

# Needs root too; see docs/deployment.md.
deploy-namespaces: install
	@$(BIN)/python -m experiments.namespaces

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

# make bench [FEDERATIONS=folder] [PARTS="bytes prediction ..."]; see docs/performance.md.
bench: install
	@$(BIN)/python -m experiments.bench runs/bench $(PARTS) $(if $(FEDERATIONS),--federations "$(FEDERATIONS)")

# make bench-gpu [FEDERATION=folder]
bench-gpu: install
	@$(BIN)/python -m experiments.bench.gpu $(if $(FEDERATION),"$(FEDERATION)")

# make results FEDERATIONS=folder [CASES="trec-dirichlet ..."]; see docs/results.md.
results: install
	@$(BIN)/python -m experiments.results "$(FEDERATIONS)" runs/bench $(CASES)

# Pin what is installed. A build's tag, such as torch's +cpu, depends on the machine.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
