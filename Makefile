# Thin wrappers over CMake.
#
#   make            build the program and the library; `make dependencies` installs what they need
#   make serve      install what is missing, build, and serve MODEL with FLAGS
#   make package    make a .deb in build/
#   make test       install what the tests need, and run them all
#   make check      the quick tests
#   make sanitize   the tests of the C code again, under AddressSanitizer and UBSan
#   make fuzz       run each fuzz target, or only TARGET, for SECONDS; see docs/fuzzing.md
#   make races      the soak and the tests with most threads, under ThreadSanitizer
#   make soak       30 minutes of mixed traffic on one server; see docs/reliability.md
#   make lint       clang-format, clang-tidy, ruff and mypy; `make format` rewrites
#   make gpu-check  pack build/gpu-check, a folder that tests and times the CUDA back end on a GPU
#   make bench      compare with the peers that FLAGS names, or run another BENCH; see docs/performance.md

MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
FLAGS =
BENCH = bench
PYTEST_FLAGS =
TARGET =
SECONDS = 600

BUILD_PACKAGES = ca-certificates cmake g++ gcc libc6-dev ninja-build pkg-config \
    libcurl4-openssl-dev libedit-dev libevent-dev libhwloc-dev libjansson-dev libminizip-dev \
    libpcre2-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-dev zlib1g-dev libopenmpi-dev \
    openmpi-bin libucx-dev libjpeg-dev libpng-dev libwebp-dev libsndfile1-dev libsoxr-dev ffmpeg
# transformers needs Python 3.11, which Ubuntu 22.04 has only under its own name.
PYTHON = $(if $(shell grep -s jammy /etc/os-release),python3.11,python3)
PACKAGING_PACKAGES = dpkg-dev file
TEST_PACKAGES = $(PACKAGING_PACKAGES) git locales curl iproute2 libcmocka-dev openssl $(PYTHON)-venv
TEST_PACKAGES += $(if $(shell grep -s ^ID=ubuntu /etc/os-release),chromium-browser,chromium)
BENCH_PACKAGES = ucx-utils
# Ubuntu 22.04 has libFuzzer among clang's own packages.
FUZZ_PACKAGES = clang llvm $(if $(shell grep -s jammy /etc/os-release),,libclang-rt-dev)
GPU_CHECK_PACKAGES = patchelf xz-utils
LINT_PACKAGES = clang-format clang-tidy
ifeq ($(shell uname -m),x86_64)
TEST_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
endif

# The references take 5 GB, so checkouts with the same requirements share them.
CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/samewise
VENV := $(CACHE)/venv-$(shell sha256sum tests/requirements.txt | cut -c 1-12)
# The tests need nvcc. Without the CUDA toolkit, they take it from NVIDIA's wheels.
ifeq ($(shell command -v nvcc)$(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc),)
CUDA_WHEELS := $(CACHE)/cuda-$(shell sha256sum tests/backend/cuda/requirements.txt | cut -c 1-12)
export CUDA_HOME = $(CUDA_WHEELS)/nvidia/cu13
endif
# Two files run at once, so torch's idle threads must not spin.
PYTEST = OMP_WAIT_POLICY=passive $(VENV)/bin/pytest -q -n 2 --dist loadfile $(PYTEST_FLAGS)
C_FILES = $(shell find src include examples tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')

.NOTPARALLEL:
.PHONY: all dependencies serve package test-tools test-build test check sanitize fuzz races soak lint format gpu-check bench clean

all:
	cmake -S . -B build -G Ninja --log-level=WARNING
	cmake --build build --target samewise library

dependencies:
	@scripts/install-packages $(BUILD_PACKAGES)

serve: dependencies all
	build/samewise serve $(MODEL) $(FLAGS)

package: dependencies all
	@scripts/install-packages $(PACKAGING_PACKAGES)
	cd build && cpack

test-tools:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@test -e $(VENV)/.ready || { echo "Installing the Python references into $(VENV)" && \
	    $(PYTHON) -m venv $(VENV) && $(VENV)/bin/pip install -q -r tests/requirements.txt && \
	    touch $(VENV)/.ready; }
ifdef CUDA_WHEELS
	@test -e $(CUDA_WHEELS)/.ready || { echo "Installing nvcc into $(CUDA_WHEELS)" && \
	    $(VENV)/bin/pip install -q --upgrade --target $(CUDA_WHEELS) \
	    -r tests/backend/cuda/requirements.txt && touch $(CUDA_WHEELS)/.ready; }
endif

test-build: test-tools
	cmake -S . -B build -G Ninja --log-level=WARNING -DSAMEWISE_TESTS=ON
	cmake --build build

test: test-build
	ctest --test-dir build --output-on-failure -j 2
	$(PYTEST)

check: test-build
	ctest --test-dir build --output-on-failure -j 2
	$(PYTEST) -m 'not slow'

sanitize: test-tools
	cmake -S . -B build/sanitize -G Ninja --log-level=WARNING -DSAMEWISE_TESTS=ON \
	    -DSAMEWISE_SANITIZE=ON -DSAMEWISE_CUDA_ARCHITECTURES=
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure -j 2
	$(PYTEST) --build=build/sanitize -m 'not slow and not unsanitized' --ignore=tests/python

fuzz: test-tools
	@scripts/install-packages $(FUZZ_PACKAGES)
	cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang \
	    -DSAMEWISE_FUZZ=ON -DSAMEWISE_SANITIZE=ON -DSAMEWISE_CUDA_ARCHITECTURES=
	cmake --build build/fuzz --target $(if $(TARGET),$(TARGET:%=fuzz_%),fuzz_targets)
	PYTHONPATH=tests $(VENV)/bin/python -m fuzz --seconds $(SECONDS) $(TARGET)

RACE_TESTS = tests/reliability/test_soak.py tests/server/test_adapter_pool.py \
    tests/server/test_adapter_routes.py tests/server/test_draining.py tests/api/test_vectors.py \
    tests/cli/test_batch.py tests/library/test_library.py \
    tests/transfer/test_transfer_bits.py::test_prefill_url_needs_no_router
races: export TSAN_OPTIONS = halt_on_error=1
races: test-tools
	cmake -S . -B build/races -G Ninja --log-level=WARNING -DSAMEWISE_TESTS=ON \
	    -DSAMEWISE_SANITIZE_THREADS=ON -DSAMEWISE_CUDA_ARCHITECTURES=
	cmake --build build/races --target samewise probe_library test_rescue test_engine
	ctest --test-dir build/races --output-on-failure -R 'test_(rescue|engine)$$'
	$(PYTEST) --build=build/races -m 'not slow and not unsanitized' $(RACE_TESTS)

soak: test-tools all
	$(VENV)/bin/pytest -q tests/reliability/test_soak.py --soak-minutes=30 $(PYTEST_FLAGS)

# Given several files, clang-tidy 14 mistakes calls in a later one for those in an earlier.
lint: test-build
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy bench scripts python examples
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -n 1 clang-tidy -p build --quiet

format: test-tools
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

gpu-check: test-build
	@scripts/install-packages $(GPU_CHECK_PACKAGES)
	$(VENV)/bin/python scripts/gpu_check/pack.py build

bench: test-tools all
	@scripts/install-packages $(BENCH_PACKAGES)
	$(VENV)/bin/python -m $(BENCH) $(FLAGS)

clean:
	rm -rf build
