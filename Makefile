# make                  builds build/moraine
# make serve            serves MODEL on 127.0.0.1:8000; ARGS are further flags
# make test             runs the tests, with no download and no Python
# make install          copies the program and its docs under PREFIX (/usr/local); make uninstall removes them
# make package          makes a Debian package in build/package
# make lint             checks the format and style of all C++, CUDA, Python and shell, or of FILES
# make format           formats all code, or FILES
# make check-memory     tests the server, the scheduler, the caches and the exchanges under ASan with UBSan
# make check-races      tests the same under ThreadSanitizer
# make check-sanitizers runs all tests under both, with every layer and the kernels instrumented
# make soak             loads the server with 200 clients for ROUNDS; ARGS go to tests/soak
# make fuzz             fuzzes each parser for FUZZ_SECONDS
# make check-arm        tests the Arm kernels under qemu
# make check-arm-server builds the whole program for Arm, and tests its server and its families under qemu; needs root
# make check-real       compares published models with transformers; ARGS go to pytest
# make check-clients    runs the SDKs, three agents, lm-eval and a browser against it; ARGS go to pytest
# make check-gpu        runs the CUDA tests and the benchmarks on a real GPU, within ten minutes, and writes REPORT
# make pack-gpu-check   builds what that runs into build-gpu; with PREBUILT=build-gpu it then builds nothing
# make check-npu        runs the Ascend tests and the benchmark on real NPUs, and writes build/npu-report.txt
# make ascend-simulator builds the binary for Ascend, and a stand-in for CANN in build/ascend-simulator
# make check-install    serves a tiny model from what install and package make, in a temporary folder
# make check-clean      tries the package, and the README in a clone from a git URL, in a minimal Debian 12 from MIRROR; needs root
# make bench            compares speed with the llama-bench programs in PEERS; ARGS go to bench/compare.py
#
# CUDA=1 builds the CUDA device too, which needs nvcc. It is the default where there is also a GPU.
# ASCEND=1 builds the Ascend device too, which downloads Huawei's headers. It is the default where there is an NPU, and
# once a build has it.
# WERROR=1 makes compiler warnings errors.
#
# Each installs what it lacks: Debian packages from packages.txt, and Python tools into VENV.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
CUDA ?= $(if $(and $(wildcard /dev/nvidia[0-9]*),$(shell command -v nvcc)),1,0)
ASCEND ?= $(if $(wildcard /dev/davinci[0-9]* build/*-ascend-1-*.stamp),1,0)
WERROR ?= 0
GPU_BENCH ?= bench/dense-0.6b bench/moe-1b
GPU_PROGRAMS = $(or $(PREBUILT),build-gpu)
REPORT ?= $(GPU_PROGRAMS)/report.txt
PREFIX ?= /usr/local
ROUNDS ?= 30
FUZZ_SECONDS ?= 60
VENV ?= .venv
PYTHON = "$(VENV)/bin/python"
WARNINGS = -DCMAKE_COMPILE_WARNING_AS_ERROR=$(WERROR)
CTEST = ctest --parallel $$(nproc) --output-on-failure --no-tests=error
SANITIZED_TESTS = comm_test moe_test engine_test transfer_test server_test
# Without optimisation it takes too long to test numbers, or to repeat a path for each family. One with two kinds of
# cache stands for the rest.
SLOW_SUITES = ^(Families|Schemes|Vision|Kinds|Models|Transfer)/|^(Sampling|Mtp|CachedWeights|Lora)
ONE_FAMILY = (EveryKindOfCache|EveryCache|Overlap)\..*/qwen3_5$$
STAMP = build/cuda-$(CUDA)-ascend-$(ASCEND)-werror-$(WERROR).stamp
PACKAGE_GROUPS = $(shell sed -n 's/^\[\(.*\)\]$$/\1-packages/p' packages.txt)

.PHONY: all serve test install uninstall package lint format bench soak fuzz venv $(PACKAGE_GROUPS)
.PHONY: check-memory check-races check-sanitizers check-arm check-real check-clients check-gpu check-install
.PHONY: check-clean check-npu pack-gpu-check ascend-simulator check-arm-server
# Two apt-gets cannot run at once, and Ninja uses every core by itself.
.NOTPARALLEL:

all: $(STAMP)
	cmake --build build

serve: all
	exec build/moraine serve "$(MODEL)" $(ARGS)

test: $(STAMP)
	cmake --build build --target tests
	$(CTEST) --test-dir build

# A manifest that sudo had left would be in the way of the next run.
install: all
	DESTDIR="$(DESTDIR)" cmake --install build --prefix "$(PREFIX)"
	rm -f build/install_manifest.txt

uninstall:
	rm -rf "$(DESTDIR)$(PREFIX)/bin/moraine" "$(DESTDIR)$(PREFIX)/share/doc/moraine"

package: all deb-packages
	rm -rf build/package
	umask 022 && cpack --config build/CPackConfig.cmake -B build/package

lint: build-packages lint-packages venv
	cmake --preset dev --log-level WARNING -DMORAINE_ASCEND=ON
	$(PYTHON) scripts/lint.py $(FILES)

format: lint-packages venv
	$(PYTHON) scripts/lint.py --format $(FILES)

check-memory: PRESET = asan
check-races: PRESET = tsan
check-memory check-races: build-packages
	cmake --preset $(PRESET) --log-level WARNING $(WARNINGS)
	cmake --build build-$(PRESET) --target $(SANITIZED_TESTS)
	$(CTEST) --test-dir build-$(PRESET) -L "$$(echo $(SANITIZED_TESTS) | tr ' ' '|')" -E '$(SLOW_SUITES)'
	$(CTEST) --test-dir build-$(PRESET) -R '$(ONE_FAMILY)'

check-sanitizers: build-packages
	for preset in asan tsan; do \
	  cmake --preset $$preset --log-level WARNING -DMORAINE_SANITIZE_ALL=ON && \
	  cmake --build build-$$preset --target tests && $(CTEST) --test-dir build-$$preset || exit; \
	done

soak: all
	cmake --build build --target soak_test
	build/tests/soak_test --rounds $(ROUNDS) $(ARGS)

fuzz: build-packages fuzz-packages
	tests/fuzz/run.sh $(FUZZ_SECONDS)

check-arm: build-packages arm-packages
	cmake -S tests/device/cpu/arm -B build-arm -G Ninja --log-level WARNING $(WARNINGS)
	cmake --build build-arm
	qemu-aarch64 -cpu neoverse-n1 build-arm/ops_test --gtest_brief=1 --gtest_filter='*/neon_dotprod' >build-arm/log; \
	  status=$$?; cat build-arm/log; test $$status = 0 && ! grep -q ' 0 tests' build-arm/log

check-arm-server: build-packages arm-packages arm-server-packages
	sh scripts/check_arm_server.sh build-arm-server

check-real: all venv real-packages
	$(PYTHON) -m pytest $(ARGS)

check-clients: all venv browser-packages
	$(PYTHON) -m pytest tests/clients $(ARGS)

check-install: package install-check-packages
	sh packaging/check_install.sh build/package/*.deb

check-clean: package clean-root-packages
	sh packaging/check_clean_root.sh build/package/*.deb $(MIRROR)

pack-gpu-check:
	$(MAKE) CUDA=1 build/cuda-1-ascend-$(ASCEND)-werror-$(WERROR).stamp
	cmake --build build --target moraine gpu_test
	sh scripts/pack_gpu_check.sh build-gpu/programs.tar.xz build/moraine build/tests/device/cuda/gpu_test

check-gpu: $(if $(PREBUILT),,pack-gpu-check)
	bash scripts/check_gpu.sh "$(GPU_PROGRAMS)" "$(REPORT)" $(GPU_BENCH)

ascend-simulator:
	$(MAKE) ASCEND=1 all
	cmake --build build --target ascend_simulator

check-npu:
	$(MAKE) ASCEND=1 all
	cmake --build build --target npu_test
	sh scripts/check_npu.sh build/npu-report.txt $(GPU_BENCH)

bench: all venv
	cmake --build build --target limits_bench
	$(PYTHON) bench/compare.py $(PEERS) $(ARGS)

# Its name records how the build is configured.
$(STAMP): CMakePresets.json | build-packages $(if $(filter 1,$(ASCEND)),python-packages)
	rm -f build/cuda-*.stamp
	cmake --preset release -DMORAINE_CUDA=$(CUDA) -DMORAINE_ASCEND=$(ASCEND) $(WARNINGS)
	touch $@

$(PACKAGE_GROUPS): %-packages:
	@sh scripts/install_packages.sh $*

# The copy of requirements.txt inside VENV records a finished installation.
venv:
	@cmp -s requirements.txt "$(VENV)/requirements.txt" || { \
	  sh scripts/install_packages.sh python && \
	  echo "Installing requirements.txt into $(VENV); torch takes a few minutes" && \
	  { test -x "$(VENV)/bin/pip" || python3 -m venv "$(VENV)"; } && \
	  $(PYTHON) -m pip install --quiet --disable-pip-version-check --requirement requirements.txt && \
	  cp requirements.txt "$(VENV)/requirements.txt"; }
