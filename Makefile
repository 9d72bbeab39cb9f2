# Each target sets up what it needs. Environments and exported models are kept in CACHE, outside the checkout.
CACHE ?= $(or $(SLIMTENSOR_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/slimtensor)
PYTHON ?= python3
# Give VENV=folder to use an environment that already has requirements-dev.txt.
ifndef VENV
VENV := $(CACHE)/dev
READY := $(VENV)/ready-$(shell cksum < requirements-dev.txt | cut -d' ' -f1)
endif
export PATH := $(VENV)/bin:$(PATH)
export SLIMTENSOR_CACHE := $(CACHE)
export CCACHE_BASEDIR := $(CURDIR)

JOBS ?= $(shell nproc)
PY := $(VENV)/bin/python
NATIVE = $(shell find shims binding cuda tests bench examples -regex '.*\.\(h\|c\|cpp\|cu\|cuh\)' 2>/dev/null)
FILES ?= $(filter shims/%.cpp cuda/%.cpp binding/%.c,$(NATIVE))
CMAKE = cmake -G Ninja --log-level=WARNING $(if $(shell command -v ccache),-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)

.PHONY: build test lint tidy format clean

build: $(READY)  # in place: afterwards `import slimtensor` works in this folder
	@test -f build/native/build.ninja || $(CMAKE) -S . -B build/native -DPython_EXECUTABLE=$(PY) \
	  -DCMAKE_INSTALL_PREFIX=$(CURDIR)/slimtensor -DCMAKE_INSTALL_MESSAGE=NEVER
	@cmake --build build/native -j $(JOBS) --target install

test: build
	$(PY) -m pytest -q

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	@$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE)

tidy: build
	@printf '%s\n' $(FILES) | xargs -P $(JOBS) -n 1 $(VENV)/bin/clang-tidy --quiet -p build/native

format: $(READY)
	@$(VENV)/bin/clang-format -i $(NATIVE)
	$(PY) -m ruff check --quiet --fix-only .
	$(PY) -m ruff format --quiet .

clean:
	rm -rf build slimtensor/lib slimtensor/include slimtensor/*.so

$(READY):
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet -r requirements-dev.txt
	touch $@
