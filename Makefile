PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs test-assets

demo: .venv/.job
	$(BIN)/faceshard demo $(if $(MODELS),--models "$(MODELS)")

test: test-assets
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.job
	$(BIN)/python -m faceshard.schemas.reference docs

test-assets: .venv/.dev
	$(BIN)/python tests/assets.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "faceshard needs Python 3.11 or later: run make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/.job: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[cpu]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.job

# The benchmarks' baseline, apart because its packages bring another OpenCV.
.venv-peer: .venv/.job
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet decord==0.6.0 uniface==4.2.1 insightface==2.1 onnxruntime pyarrow
	touch $@
