PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := .venv/bin

export AMENT_PREFIX_PATH := $(VENV)
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
# A sourced ROS would mix its packages with those in the venv.
unexport PYTHONPATH
# uv installs no bytecode, so Python must keep the bytecode that it makes, or each process compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE
# In seconds. A package mirror can take longer than uv's default to start sending one of torch's large wheels.
export UV_HTTP_TIMEOUT ?= 180

.PHONY: demo test pytest test-fast lint format graphs

demo: .venv/ready
	$(BIN)/dense-perception demo $(if $(INPUT),--input "$$INPUT") $(if $(PRESET),--preset "$$PRESET")

test: lint pytest

pytest: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile test/unit

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/ready
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Exports the shipped ONNX graphs again, after a change under dense_perception/network.
graphs: .venv/ready
	$(BIN)/dense-perception export dense_perception/weights --output dense_perception/weights
	$(BIN)/python -c "import pathlib, dense_perception.inference.export.onnx_export as export; \
		export.export_stages(pathlib.Path('dense_perception/stage_graphs'))"

.venv/ready: .python-version setup.py requirements-dev.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt
	touch $@
