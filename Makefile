# Each target sets up what it needs. Environments and exported models are kept in CACHE, outside the checkout.
CACHE = $(or $(SLIMTENSOR_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/slimtensor)
PYTHON ?= python3
# The caller's own, before the PATH has ours.
OWN_PYTHON := $(shell command -v $(PYTHON))
# Give VENV=folder to use an environment that already has requirements-dev.txt.
ifdef VENV
override VENV := $(abspath $(VENV))
else
VENV := $(abspath $(CACHE))/dev
READY := $(VENV)/ready-$(shell cksum < requirements-dev.txt | cut -d' ' -f1)
endif
export PATH := $(VENV)/bin:$(PATH)
export SLIMTENSOR_CACHE := $(abspath $(CACHE))
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CMAKE_C_COMPILER_LAUNCHER ?= $(CMAKE_CXX_COMPILER_LAUNCHER)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_SLOPPINESS := pch_defines,time_macros
# With one name for the compiler, ccache serves the wheel from the in-place build.
ifeq ($(origin CXX),default)
build wheel cudasim: export CXX := c++
endif

JOBS ?= $(shell nproc)
# The GPUs that an in-place build has machine code for, as 80;90. It has PTX for the rest; a wheel has code for all.
GPUS ?= 80
PY := $(VENV)/bin/python
NATIVE = $(shell find shims binding cuda tests bench examples -regex '.*\.\(h\|hpp\|c\|cpp\|cu\|cuh\)' 2>/dev/null)
# clang-tidy reads what has changed since this commit, which is the last release.
SINCE ?= abcf5a3
FILES ?= $(shell $(PY) -m tools.changed_sources $(SINCE) $(filter shims/%.cpp cuda/%.cpp binding/%.c,$(NATIVE)))
PYTEST = -q -n $(JOBS) --dist worksteal
CMAKE = cmake $(if $(shell PATH="$(PATH)" command -v ninja),-G Ninja) --log-level=WARNING

# The folder of an exported model. It depends on the exporter, its libraries and the CPU's features.
exported = $(SLIMTENSOR_CACHE)/demo/$(notdir $(1))-$(shell (echo '$(1)'; grep -hm1 -E '^(flags|Features)' /proc/cpuinfo) \
  | cat - slimtensor/hf/_*.py requirements-dev.txt | cksum | cut -d' ' -f1)
export_once = @test -f $(call exported,$(1))/model.pt2 || { echo "==> Exporting $(1) with torch (once)"; \
  $(PY) -m slimtensor export $(1) $(call exported,$(1)); }
EMBEDDER = sentence-transformers/all-MiniLM-L6-v2
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
WHISPER = openai/whisper-tiny
DEMO_VENV = $(SLIMTENSOR_CACHE)/demo/venv

.PHONY: demo chat transcribe demo-env build wheel cudasim packages test sanitize opinfo zoo gpu-check kernel-table \
  bench microbench gpu-bundle gpu-work lint tidy format clean toolchain

demo: build demo-env
	$(call export_once,$(EMBEDDER))
	@$(DEMO_VENV)/bin/python -I examples/rank_sentences.py $(call exported,$(EMBEDDER)) $${QUERY:+"$$QUERY"}

chat: build demo-env
	$(call export_once,$(MODEL))
	@$(DEMO_VENV)/bin/python -I examples/chat/chat.py $(call exported,$(MODEL)) $(CHAT)

transcribe: $(if $(WAV),build demo-env)
	@test -n "$$WAV" || { echo "Name the recording: make transcribe WAV=speech.wav"; exit 1; }
	$(call export_once,$(WHISPER))
	@$(DEMO_VENV)/bin/python -I examples/transcribe/transcribe.py $(call exported,$(WHISPER)) "$$WAV"

demo-env: wheel
	@echo "==> Installing slimtensor and tokenizers in an environment of their own"
	@test -x $(DEMO_VENV)/bin/python || $(PY) -m venv --clear --without-pip $(DEMO_VENV)
	@$(PY) -m pip --python $(DEMO_VENV)/bin/python install --quiet --no-compile dist/slimtensor-*.whl jinja2
	@$(PY) -m pip --python $(DEMO_VENV)/bin/python install --quiet --no-deps --force-reinstall \
	  dist/slimtensor-*.whl tokenizers

build: toolchain  # in place: afterwards `import slimtensor` works in this folder
	@test -f build/native/cmake_install.cmake || $(CMAKE) -S . -B build/native -DPython_EXECUTABLE=$(PY) \
	  -DCMAKE_INSTALL_PREFIX=$(CURDIR)/slimtensor -DCMAKE_INSTALL_MESSAGE=NEVER -DSLIM_TESTS=ON '-DSLIM_CUDA_ARCHITECTURES=$(GPUS)'
	@cmake --build build/native -j $(JOBS) --target install

wheel: toolchain
	@echo "==> Building the wheel in dist/ (a few minutes the first time)"
	@rm -f dist/slimtensor-*.whl
	@CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PY) -m pip wheel --quiet --no-deps --no-build-isolation \
	  -Cbuild-dir=build/wheel -w dist .

cudasim: $(READY)  # stand-ins for NVIDIA's libraries: LD_LIBRARY_PATH=build/cudasim selects them
	@test -f build/cudasim/build.ninja || $(CMAKE) -S tests/cudasim -B build/cudasim -DVENV=$(VENV) \
	  $(if $(CUDA_INCLUDE_DIR),-DCUDA_INCLUDE_DIR=$(CUDA_INCLUDE_DIR))
	@cmake --build build/cudasim -j $(JOBS)

packages: build  # the tests' models, exported once
	@cd tests && PYTHONPATH=$(CURDIR) $(PY) -m support.cases.prepare $(JOBS)

# Some tests export in each run. Where ccache has its folder of compilers, it serves Inductor's too.
test: build cudasim packages
	PATH="/usr/lib/ccache:$$PATH" PYTHONDONTWRITEBYTECODE= \
	  LD_LIBRARY_PATH=$(CURDIR)/build/cudasim $(PY) -m pytest $(PYTEST) $(TESTS)

# The tests of native code, on builds with sanitizers. Python itself is not instrumented, so only the C++ tests can
# look for leaks and races. CUDA's products are left out: torch aborts under ASan when asked for cuDNN's layouts.
SANITIZED_TESTS = $(wildcard tests/shims/test_shim*.py tests/cpu/test_*.py tests/pte/test_running.py \
  $(addprefix tests/model/test_,calls.py inputs.py loading.py weights.py folders.py state.py) \
  $(addprefix tests/cuda/test_,ops_[aem]*.py copy.py runtime.py models.py))
sanitize: build cudasim packages
	@for kind in address,undefined thread; do folder=build/$${kind%,*}; \
	  $(CMAKE) -S . -B $$folder -DSLIM_SANITIZE=$$kind -DSLIM_TESTS=ON -DPython_EXECUTABLE=$(PY) \
	    -DCMAKE_INSTALL_PREFIX=$(CURDIR)/$$folder/slimtensor -DCMAKE_INSTALL_MESSAGE=NEVER \
	    -DSLIM_CUDA_KERNELS=$(CURDIR)/build/native/kernels && \
	  cmake --build $$folder -j $(JOBS) --target install && \
	  SLIMTENSOR_NATIVE_TESTS=$$folder $(PY) -m pytest -q tests/shims/test_native.py || exit 1; done
	@tar -c --exclude='*.so' --exclude=lib --exclude=include slimtensor | tar -x -C build/address
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 LD_LIBRARY_PATH=$(CURDIR)/build/cudasim \
	  $(VENV)/bin/pytest $(PYTEST) -o 'pythonpath=build/address . tests' $(SANITIZED_TESTS)

REPORT ?= build/gpu-report.md
# PyTorch's own operator samples, against libtorch. A check lists the samples that a failure hid, for the next export.
DTYPE ?= float32
OPINFO = $(SLIMTENSOR_CACHE)/opinfo/$(DTYPE)-$(shell echo '$(ONLY)' | cat - requirements-dev.txt | cksum | cut -d' ' -f1)
opinfo: build
	@for round in 1 2 3 4; do $(PY) tests/opinfo.py export $(OPINFO) --dtype $(DTYPE) --only '$(ONLY)' || exit 1; \
	  PYTHONPATH=$(CURDIR) $(PY) tests/opinfo.py check $(OPINFO) --dtype $(DTYPE) && exit 0; \
	  test "$$(cat $(OPINFO)/retry.json)" != "[]" || break; done; exit 1

zoo: build  # export() against eager mode, on the smallest model of each of torchvision's families; ONLY="resnet18" picks some
	PYTHONPATH=$(CURDIR) $(PY) tests/zoo.py $(ONLY)

gpu-check:  # on a machine with a GPU, in the current Python environment and with no network; STAGES="doctor bert" picks some
	$(MAKE) build VENV=$$($(OWN_PYTHON) -c 'import sys; print(sys.prefix)') PY=$(OWN_PYTHON) GPUS=$$($(OWN_PYTHON) -c \
	  'import torch; print("%d%d" % torch.cuda.get_device_capability() if torch.cuda.is_available() else 80)')
	$(OWN_PYTHON) -m bench.gpu.check $(REPORT) $(STAGES)

BUNDLE ?= build/gpu-bundle
BUNDLE_PYTHON ?= 3.12
gpu-bundle: wheel  # the same check for a machine with no network; BUNDLE_PYTHON is the version that it has
	@test ! -e $(BUNDLE) || test -f $(BUNDLE)/run.sh || { echo "$(BUNDLE) exists, and is not a bundle"; exit 1; }
	@rm -rf $(BUNDLE) && mkdir -p $(BUNDLE)/wheels && cp tools/gpu_bundle.sh $(BUNDLE)/run.sh
	@cp dist/slimtensor-*.whl $(BUNDLE)/wheels
	@tar -c --exclude=__pycache__ tests bench examples/beside_cupy.py binding/nvcc.py pyproject.toml | tar -x -C $(BUNDLE)
	@$(PY) -m pip download --quiet --only-binary=:all: --python-version $(BUNDLE_PYTHON) -d $(BUNDLE)/wheels \
	  cffi flatbuffers ml_dtypes pytest pytest-benchmark tqdm $$(grep ^transformers requirements-dev.txt)
	@rm -f $(BUNDLE)/wheels/numpy-*  # the machine's own suits its torch and CuPy
	@du -sh $(BUNDLE) && test $$(du -sm $(BUNDLE) | cut -f1) -lt 50 || { echo "The bundle must stay under 50 MiB"; exit 1; }

kernel-table: wheel
	$(PY) -m bench.gpu.resources build/wheel docs/internals/cuda-work.md

gpu-work: build cudasim
	LD_LIBRARY_PATH=$(CURDIR)/build/cudasim PYTHONPATH=tests $(PY) -m bench.gpu.work docs/internals/cuda-work.md

bench: build wheel  # of llama.cpp only the library is compiled; BENCH gives options, as in BENCH=--help
	@CMAKE_ARGS='-DLLAVA_BUILD=OFF -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TOOLS=OFF' CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(PY) -m pip install --quiet -r requirements-bench.txt
	$(PY) -m bench $(BENCH)

# MICRO gives options to pytest, such as --benchmark-autosave and --benchmark-compare.
microbench: build
	$(PY) -m pytest -q bench/micro --benchmark-storage=$(SLIMTENSOR_CACHE)/microbench $(MICRO)

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	@$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE)

tidy: build
	@printf '%s\n' $(FILES) | xargs -r -P $(JOBS) -n 1 $(VENV)/bin/clang-tidy --quiet -p build/native

format: $(READY)
	@$(VENV)/bin/clang-format -i $(NATIVE)
	$(PY) -m ruff check --quiet --fix-only .
	$(PY) -m ruff format --quiet .

clean:
	rm -rf build dist slimtensor/lib slimtensor/include slimtensor/*.so

# CMake's folders hold absolute paths, so they start afresh when the checkout or the environment is another.
toolchain: $(READY)
	@command -v $(CXX) > /dev/null || { echo "No C++ compiler ($(CXX)). On Debian or Ubuntu: apt install g++"; exit 1; }
	@test -x $(PY) || { echo "$(VENV) has no working Python. Delete it, or give another as VENV=folder."; exit 1; }
	@origin="$(CURDIR) $(VENV) $(realpath $(PY)) $(CMAKE_CXX_COMPILER_LAUNCHER) $(GPUS)"; \
	  test "$$(cat build/origin 2> /dev/null)" = "$$origin" || \
	  { rm -rf build/native build/wheel build/address build/thread build/cudasim; mkdir -p build; echo "$$origin" > build/origin; }

$(READY):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
	  { echo "Python 3.10 or later is needed. Name one with PYTHON=python3.12, say."; exit 1; }
	@echo "==> Installing torch and the build tools in $(VENV) (once; about 6 GB)"
	@$(PYTHON) -m venv $(VENV)
	@$(PY) -m pip install --quiet -r requirements-dev.txt
	@$(PY) binding/nvcc.py > /dev/null 2>&1 || $(PY) -m pip install --quiet $$($(PY) binding/nvcc.py --wheels)
	@touch $@

include tools/shipping.mk
