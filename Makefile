# The everyday commands. Each installs what it needs; docs/dev/development.md describes them.

# "a|b" is the first of the two that the distribution has.
BUILD_PACKAGES := cmake ninja-build ccache mold ca-certificates python3-pip \
  $(patsubst %,'%',$(shell grep '^[a-z]' build-packages.txt))
PYTHON_PACKAGES := python3-venv python3-dev
TEST_PACKAGES := libgtest-dev libgmock-dev librapidcheck-dev $(PYTHON_PACKAGES) curl openssl espeak-ng \
  libopenmpi-dev openmpi-bin iproute2
llvm_tool = '$(1)-22|$(1)-24|$(1)-23|$(1)-21|$(1)-20|$(1)-19'
LINT_PACKAGES := $(call llvm_tool,clang-format) $(call llvm_tool,clang-tidy) shellcheck

# The pytest suites that run again on each sanitizer build.
SANITIZED_SUITES ?= tests/text tests/media tests/hub tests/cli tests/server \
  tests/lora/test_lora_routes.py tests/lora/test_adapter_as_model.py \
  tests/pooling/test_embedding_routes.py tests/pooling/test_scoring_routes.py \
  tests/models/test_bad_models.py tests/models/test_phi3_ranks.py tests/models/test_media_ranks.py \
  tests/models/test_quantized_checkpoints.py::test_matrices_wider_than_one_read
# Real weights take minutes under a sanitizer, and tiny models go through the same code.
SANITIZED_TESTS := -m "not slow" -k "not (real_model or structured_real or test_english)"

PYTHON := .venv/bin/python
PYTEST := .venv/bin/pytest
JOBS := $(shell nproc)
TIMED := scripts/timed.sh
CHECK_SKIPS := $(PYTHON) scripts/check_skips.py
CTEST := ctest --parallel $(JOBS) --output-junit ctest.xml
# A file's tests stay on one worker, so its servers and checkpoints are made once. Each worker takes gigabytes.
PYTEST_JOBS ?= $(shell echo $$(($(JOBS) < 4 ? $(JOBS) : 4)))
PARALLEL := --numprocesses $(PYTEST_JOBS) --dist loadfile
# Where the environment forbids bytecode, every Python that a test starts would compile its imports again.
KEEP_BYTECODE := PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/build/bytecode

.NOTPARALLEL:
.PHONY: build rocm gpu-kit wheel release test-release serve test test-all test-slow test-asan test-tsan test-neon fuzz lint format bench \
  bench-perplexity bench-ranks bench-adapters bench-attention bench-encoders bench-neighbours bench-scheduler bench-tokenizer \
  bench-agreement bench-replicas bench-wide \
  clean setup lint-tools configure build-all

build:
	@scripts/install_packages.sh $(BUILD_PACKAGES)
	@test -f build/build.ninja || cmake --preset release -DTENON_TESTS=OFF
	cmake --build --preset release --target tenon

wheel:
	@scripts/install_packages.sh $(BUILD_PACKAGES) $(PYTHON_PACKAGES)
	scripts/make_wheel.sh $(WHEEL_PYTHON)

release:
	@scripts/install_packages.sh binutils ca-certificates ccache libjs-markdown-it libkissfft-dev pkg-config python3-venv
	scripts/make_release.sh

test-release: release setup
	@scripts/install_packages.sh bubblewrap
	$(PYTEST) tests/release

rocm:
	scripts/make_rocm.sh $(ARGS)

gpu-kit: configure
	@scripts/install_packages.sh binutils patchelf
	cmake --build --preset release --target tenon_cuda tenon tenon_bench tenon_gpu_kernels gpu_test
	$(PYTHON) scripts/make_gpu_kit.py build build/gpu-kit

serve: build
	@MODEL="$(MODEL)" exec scripts/serve.sh build/tenon $(ARGS)

test: build-all lint-tools
	$(TIMED) "The C++ tests" $(CTEST) --preset release
	$(CHECK_SKIPS) build/ctest.xml
	$(KEEP_BYTECODE) scripts/lint.sh $(TIMED) "The Python tests" $(PYTEST) $(PARALLEL) -m "not slow" \
	  --durations 10 --junit-xml build/pytest.xml
	$(CHECK_SKIPS) build/pytest.xml

test-all: test test-slow test-asan test-tsan test-neon

test-slow: build-all
	@scripts/install_packages.sh chromium chromium-driver binutils patchelf
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade --target build/ray -r requirements-ray.txt
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade --target build/packers -r requirements-packers.txt
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade --target build/cutlass nvidia-cutlass==4.2.0.0
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade --target build/trl trl==1.21.0
	$(PYTEST) -m slow --junit-xml build/pytest-slow.xml
	$(CHECK_SKIPS) build/pytest-slow.xml

# ThreadSanitizer cannot start under the wider address randomisation of recent kernels.
test-tsan: LAUNCHER = $(shell setarch -R true 2>/dev/null && echo setarch -R)
test-asan test-tsan: test-%: setup
	cmake --preset $*
	cmake --build --preset $*
	$(LAUNCHER) $(CTEST) --preset $*
	$(CHECK_SKIPS) build/$*/ctest.xml
	TENON_BUILD_DIR=build/$* $(LAUNCHER) $(PYTEST) $(PARALLEL) $(SANITIZED_TESTS) --junit-xml build/$*/pytest.xml \
	  $(SANITIZED_SUITES)
	TENON_BUILD_DIR=build/$* $(CHECK_SKIPS) build/$*/pytest.xml

test-neon: setup
	scripts/test_neon.sh

fuzz: setup
	scripts/fuzz.sh $(ARGS)

lint: configure lint-tools
	scripts/lint.sh

format: setup lint-tools
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format
	$(PYTHON) scripts/lint_cpp.py --reformat

bench: configure
	cmake --build --preset release --target tenon _core tenon_bench tenon_limits
	$(PYTHON) -m bench $(ARGS)

bench-wide: configure
	cmake --build --preset release --target tenon _core
	$(PYTHON) -m bench.wide $(ARGS)

bench-perplexity: configure
	cmake --build --preset release --target tenon
	$(PYTHON) -m bench.perplexity $(ARGS)

bench-ranks: configure
	cmake --build --preset release --target tenon_bench
	$(PYTHON) -m bench.ranks $(ARGS)

bench-replicas: configure
	cmake --build --preset release --target tenon
	$(PYTHON) -m bench.replicas $(ARGS)

bench-adapters: configure
	cmake --build --preset release --target tenon tenon_adapters
	$(PYTHON) -m bench.adapters $(ARGS)

bench-attention: configure
	cmake --build --preset release --target tenon_attention
	build/tenon_attention $(ARGS)

bench-encoders: configure
	cmake --build --preset release --target tenon_encoder
	$(PYTHON) -m bench.encoders $(ARGS)

bench-agreement: configure
	cmake --build --preset release --target tenon
	scripts/make_clients_venv.sh
	$(PYTHON) -m bench.agreement $(ARGS)

bench-neighbours: configure
	cmake --build --preset release --target tenon
	$(PYTHON) -m bench.neighbours $(ARGS)

bench-scheduler: configure
	cmake --build --preset release --target tenon_scheduler
	build/tenon_scheduler

bench-tokenizer: configure
	cmake --build --preset release --target tenon_tokenizer_scaling
	build/tenon_tokenizer_scaling $(ARGS)

clean:
	rm -rf build

setup:
	@$(TIMED) "Installing Debian's packages" scripts/install_packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(TIMED) "Installing Python's packages" scripts/make_venv.sh

lint-tools:
	@$(TIMED) "Installing the linters" scripts/install_packages.sh $(LINT_PACKAGES)

configure: setup
	$(TIMED) "Configuring" cmake --preset release -DTENON_TESTS=ON \
	  $(if $(CUDA_ARCHITECTURES),"-DTENON_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)")

build-all: configure
	$(TIMED) "Building" cmake --build --preset release
