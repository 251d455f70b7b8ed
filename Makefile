# make          installs what is missing and builds build/bin/outpace and liboutpace.so, and installs the Python
#               package into .venv
# make install  installs the program, the library and its headers under PREFIX
# make wheel    makes a manylinux wheel of the build in build/wheel
# make demo     the same, then optimizes, verifies and benchmarks a built-in network
# make test     the quick linters, a build of everything, the tests, then clang-tidy
# make lint     the linters alone; with -k, all of them even if one fails
# make format   formats the C++ and Python sources
# CMAKE_ARGS passes options on, as in `make CMAKE_ARGS=-DOUTPACE_CUDA=OFF`.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=
PREFIX ?= /usr/local
WEIGHTS ?= hub
FUZZ_ARGS ?=

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja $(CMAKE_ARGS)
PIP = .venv/bin/python -m pip --quiet --disable-pip-version-check
MAKE_WHEEL = rm -rf $(BUILD)/wheel && $(PIP) wheel . --no-deps --no-build-isolation --wheel-dir $(BUILD)/wheel \
  --config-settings=cmake.source-dir=cmake/prebuilt --config-settings=cmake.define.OUTPACE_BUILD=$(abspath $(BUILD))
# Each worker loads PyTorch, and on a GPU has a context of its own, so their number is bounded.
IN_PARALLEL = --numprocesses=$(JOBS) --maxprocesses=8 --dist=worksteal
CLANG_FORMAT = $$(command -v clang-format-14 || echo clang-format)
CPP_FILES = $(shell find bench cli examples include python src tests -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.c' -o -name '*.cu' -o -name '*.cuh')

.PHONY: all compile install wheel demo test run-tests test-packages test-models test-ray test-git-install test-threads
.PHONY: configure-sanitizers test-sanitizers fuzz
.PHONY: lint lint-format lint-tidy lint-python lint-layers format configure-tests clean
.NOTPARALLEL:

all: compile
	if [ -d $(BUILD)/python/outpace ]; then \
	  $(MAKE_WHEEL) && $(PIP) install --no-deps --force-reinstall $(BUILD)/wheel/*.whl; fi

compile:
	@tools/setup.sh build
	$(CONFIGURE) -DOUTPACE_TESTS=OFF
	cmake --build $(BUILD) --parallel $(JOBS)

install: compile
	cmake --install $(BUILD) --prefix $(PREFIX)

wheel: compile
	$(MAKE_WHEEL)

demo: all
	$(BUILD)/bin/outpace demo

test: lint-layers lint-format lint-python run-tests lint-tidy

configure-tests:
	@tools/setup.sh test
	$(CONFIGURE) -DOUTPACE_TESTS=ON

# PyTorch downloads while the compiler works.
run-tests: configure-tests
	tools/setup.sh exporters $(BUILD) & \
	  cmake --build $(BUILD) --parallel $(JOBS); built=$$?; wait $$! && exit $$built
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/pytest --build-folder=$(BUILD) $(IN_PARALLEL)

# Part of run-tests: the wheel in a clean environment, and the examples against the installed library.
test-packages: configure-tests
	cmake --build $(BUILD) --parallel $(JOBS) --target outpace outpace_python
	.venv/bin/pytest --build-folder=$(BUILD) tests/packages

# Downloads and exports real models, so `make test` leaves it out. WEIGHTS=seeded needs no model hub.
test-models: configure-tests
	tools/setup.sh exporters $(BUILD)
	tools/setup.sh tensorflow $(BUILD)
	cmake --build $(BUILD) --parallel $(JOBS) --target outpace outpace_python
	.venv/bin/pytest --build-folder=$(BUILD) --real-models=$(WEIGHTS) tests/real_models tests/models/test_weight_files.py \
	  tests/extras/test_extras.py::test_tensorflow

# Installs Ray and starts it in a network namespace, which takes too long for `make test`.
test-ray: configure-tests
	tools/setup.sh ray $(BUILD)
	cmake --build $(BUILD) --parallel $(JOBS) --target outpace_python
	.venv/bin/pytest --build-folder=$(BUILD) tests/extras/test_extras.py::test_ray

# These two compile everything again, so `make test` leaves them out.
test-git-install: configure-tests
	.venv/bin/pytest --build-folder=$(BUILD) --from-git tests/packages/test_wheel.py -k git

test-threads: configure-tests
	cmake -S . -B $(BUILD)-tsan -G Ninja $(CMAKE_ARGS) -DOUTPACE_CUDA=OFF -DOUTPACE_PYTHON=OFF \
	  -DCMAKE_CXX_FLAGS=-fsanitize=thread
	cmake --build $(BUILD)-tsan --parallel $(JOBS) --target test_api
	$(BUILD)-tsan/bin/test_api --gtest_filter='*Threads*'

configure-sanitizers: configure-tests
	@tools/setup.sh sanitizers
	cmake -S . -B $(BUILD)-sanitizers -G Ninja $(CMAKE_ARGS) -DCMAKE_CXX_COMPILER=clang++ -DOUTPACE_SANITIZERS=ON \
	  -DOUTPACE_PYTHON=OFF

# These two share a build of their own under AddressSanitizer and UBSan, so `make test` leaves them out.
test-sanitizers: configure-sanitizers
	cmake --build $(BUILD)-sanitizers --parallel $(JOBS)
	ctest --test-dir $(BUILD)-sanitizers --parallel $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/pytest --build-folder=$(BUILD)-sanitizers tests/fuzz

fuzz: configure-sanitizers
	cmake --build $(BUILD)-sanitizers --parallel $(JOBS) --target fuzz outpace
	PYTHONPATH=tests/conformance:tests/models .venv/bin/python tests/fuzz/run_fuzzers.py $(BUILD)-sanitizers $(FUZZ_ARGS)

lint: lint-layers lint-format lint-tidy lint-python

lint-layers: configure-tests
	.venv/bin/python tools/layers.py
	.venv/bin/python tools/import_cycles.py

lint-format: configure-tests
	@echo clang-format && $(CLANG_FORMAT) --dry-run --Werror $(CPP_FILES)

lint-tidy: configure-tests
	.venv/bin/python tools/tidy.py --build $(BUILD) --jobs $(JOBS)

lint-python: configure-tests
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

format:
	@tools/setup.sh test
	@echo clang-format && $(CLANG_FORMAT) -i $(CPP_FILES)
	.venv/bin/ruff check --select I --fix
	.venv/bin/ruff format

clean:
	rm -rf $(BUILD)
