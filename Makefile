# make          installs what is missing and builds build/bin/outpace
# make demo     the same, then optimizes, verifies and benchmarks a built-in network
# make test     builds everything, runs the tests, then the linters
# make lint     the linters alone; with -k, all of them even if one fails
# make format   formats the C++ and Python sources
# CMAKE_ARGS passes options on, as in `make CMAKE_ARGS=-DOUTPACE_CUDA=OFF`.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja $(CMAKE_ARGS)
CLANG_FORMAT = $$(command -v clang-format-14 || echo clang-format)
CPP_FILES = $(shell find cli src tests -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: all demo test run-tests lint lint-format lint-tidy lint-python lint-layers format configure-tests clean
.NOTPARALLEL:

all:
	@tools/setup.sh build
	$(CONFIGURE) -DOUTPACE_TESTS=OFF
	cmake --build $(BUILD) --parallel $(JOBS)

demo: all
	$(BUILD)/bin/outpace demo

test: run-tests lint

configure-tests:
	@tools/setup.sh test
	$(CONFIGURE) -DOUTPACE_TESTS=ON

# PyTorch downloads while the compiler works.
run-tests: configure-tests
	tools/setup.sh exporters $(BUILD) & \
	  cmake --build $(BUILD) --parallel $(JOBS); built=$$?; wait $$! && exit $$built
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/pytest --build-folder=$(BUILD)

lint: lint-layers lint-format lint-tidy lint-python

lint-layers: configure-tests
	.venv/bin/python tools/layers.py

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
