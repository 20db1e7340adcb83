# make               builds build/moraine
# make serve         serves MODEL on 127.0.0.1:8000; ARGS are further flags
# make test          runs the tests, with no download and no Python
# make lint          checks the format and style of all code, or of FILES
# make format        formats all code, or FILES
# make check-races   tests the exchanges between ranks under ThreadSanitizer
# make check-real    compares published models with transformers; ARGS go to pytest
# make check-clients runs the openai and anthropic SDKs, lm-eval and a browser against it; ARGS go to pytest
# make bench         compares speed with the llama-bench programs in PEERS; ARGS go to bench/compare.py
#
# Each installs what it lacks: Debian packages from packages.txt, and Python tools into VENV.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
VENV ?= .venv
PYTHON = "$(VENV)/bin/python"

.PHONY: all serve test lint format check-races check-real check-clients bench venv
.PHONY: build-packages lint-packages browser-packages
# Two apt-gets cannot run at once, and Ninja uses every core by itself.
.NOTPARALLEL:

all: build/build.ninja
	cmake --build build

serve: all
	exec build/moraine serve "$(MODEL)" $(ARGS)

test: build/build.ninja
	cmake --build build --target tests
	ctest --test-dir build --parallel $$(nproc) --output-on-failure --no-tests=error

lint: build-packages lint-packages venv
	cmake --preset dev --log-level WARNING
	$(PYTHON) scripts/lint.py $(FILES)

format: lint-packages venv
	$(PYTHON) scripts/lint.py --format $(FILES)

check-races: build-packages
	cmake --preset tsan --log-level WARNING
	cmake --build build-tsan --target comm_test moe_test
	build-tsan/tests/comm_test --gtest_brief=1
	build-tsan/tests/moe_test --gtest_brief=1

check-real: all venv
	$(PYTHON) -m pytest $(ARGS)

check-clients: all venv browser-packages
	$(PYTHON) -m pytest tests/clients $(ARGS)

bench: all venv
	$(PYTHON) bench/compare.py $(PEERS) $(ARGS)

build/build.ninja: CMakePresets.json | build-packages
	cmake --preset release

build-packages lint-packages browser-packages: %-packages:
	@sh scripts/install_packages.sh $*

# The copy of requirements.txt inside VENV records a finished installation.
venv:
	@cmp -s requirements.txt "$(VENV)/requirements.txt" || { \
	  sh scripts/install_packages.sh python && \
	  echo "Installing requirements.txt into $(VENV); torch takes a few minutes" && \
	  { test -x "$(VENV)/bin/pip" || python3 -m venv "$(VENV)"; } && \
	  $(PYTHON) -m pip install --quiet --disable-pip-version-check --requirement requirements.txt && \
	  cp requirements.txt "$(VENV)/requirements.txt"; }
