PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses=3 --dist=loadfile --no-loadscope-reorder
EXPERIMENTS := $(addprefix experiments-,main ablations sweeps trust cifar quick)

.PHONY: install demo notebook deploy-local deploy-namespaces test soak test-architectures test-lowest lint bench bench-gpu
.PHONY: pytest experiments $(EXPERIMENTS) docs dist constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	@$(BIN)/fktke demo

# Leaves the notebook with its outputs in runs/.
notebook: install
	mkdir -p runs
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute examples/hospitals.ipynb --output ../runs/hospitals

# Needs nginx. OPTIONS=--help lists what can be changed.
deploy-local: install
	@$(BIN)/python -m experiments.deploy_local $(OPTIONS)

# Needs root too.
deploy-namespaces: install
	@$(BIN)/python -m experiments.namespaces

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# mypy takes most of a minute on one core, so the linters run beside the tests.
test: install
	@$(MAKE) --no-print-directory --jobs=2 lint pytest

# The tests start many processes, which would each compile the source if Python may not cache it.
pytest: install
	$(BIN)/python -m compileall -q fktke_flwr strategies experiments
	$(BIN)/pytest $(IN_PARALLEL)

soak: install
	$(BIN)/pytest -m soak

test-architectures: install
	$(BIN)/pytest -m architectures --numprocesses=2 -rA --tb=short

# The tests, on the lowest versions that pyproject.toml allows. Flower brings uv with it.
test-lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/lowest \
		--resolution lowest-direct -e '.[dev]'
	build/lowest/bin/pytest $(IN_PARALLEL)

# make bench [FEDERATIONS=folder] [PARTS="prediction export ..."]; see docs/results.md.
bench: install
	@$(BIN)/python -m experiments.bench runs/bench $(PARTS) $(if $(FEDERATIONS),--federations "$(FEDERATIONS)")
	@$(BIN)/python -m experiments.publishing

# make bench-gpu [FEDERATION=folder]
bench-gpu: install
	@$(BIN)/python -m experiments.bench.gpu $(if $(FEDERATION),"$(FEDERATION)")

# make experiments [DATA=folder], or make experiments-NAME [TABLES="headline ..."];
# see docs/results.md.
experiments: $(filter-out experiments-quick,$(EXPERIMENTS))

$(EXPERIMENTS): experiments-%: install
	@$(BIN)/python -m experiments $* $(if $(DATA),--data "$(DATA)") $(addprefix --only ,$(TABLES))
	@$(if $(filter quick,$*),,$(BIN)/python -m experiments.publishing)

# Write the generated parts of the README and docs/, and build the manual into build/manual.
docs: install
	@$(BIN)/python -m experiments.publishing
	@NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# The wheel and the Flower app bundle.
dist: install
	$(BIN)/hatchling build --target wheel
	cd dist && FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 ../$(BIN)/flwr build --app ..

# Pin what is installed. A build's tag, such as torch's +cpu, depends on the machine.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
