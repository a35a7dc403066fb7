PYTHON ?= python3
BIN := .venv/bin

# Many images set this. Every server that a test starts would then compile PyTorch or Specwatch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick contract lint types docs lock clean

demo: .venv/runtime  ## the whole story on recorded traffic
	@$(BIN)/specwatch demo $(ARGS)

# Three workers on two cores, since many tests wait for a server.
test: .venv/dev  ## every test; those whose server is missing skip
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(ARGS)

# The tests of a file stay on one worker, where they share what they have computed.
quick: .venv/dev  ## most tests: all but those marked `servers` or `slow`
	$(BIN)/pytest -m "not servers and not slow" --numprocesses 2 --dist loadfile $(ARGS)

contract: .venv/dev  ## the tap inside a release of vLLM: make contract VLLM=0.35.0
	.ci/install-engine vllm $(VLLM)
	CI=true TEST_VLLM_RELEASE=$(VLLM) $(BIN)/pytest tests/serving/tap/test_in_vllm.py $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/dev
	$(BIN)/mypy

docs: .venv/dev  ## rewrite the files that are made from the code
	$(BIN)/python docs/reference.py
	$(BIN)/python -m specwatch.settings.schema > docs/specwatch.schema.json
	$(BIN)/specwatch generate --config /dev/null --out alerts/generated
	rm -rf dashboards/generated && mv alerts/generated/dashboards dashboards/generated
	$(BIN)/python -m docs.chart_files

lock: .venv/dev  ## pin every dependency in constraints.txt
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate --no-emit-package specwatch pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv .tools build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Specwatch needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Specwatch into .venv ..."
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Specwatch and its development tools into .venv ..."
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/runtime
