# Entry points. Each sets up what it needs under build/, given micromamba, mamba or conda.

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
JOBS ?= $(shell nproc)
XZ_LEVEL ?= 6
DRIVERS ?= all
FUZZ_SECONDS ?= 600
IMAGE_BUILD ?= docker build
TOOLS_BIN := $(CURDIR)/build/tools/bin
export PATH := $(CURDIR)/build/env/bin:$(PATH)

# The files that git tracks or would track, matching a pattern.
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))

# A stamp is named for the contents of its list of packages, so only a change reinstalls them.
stamp = build/$(1)/.installed-$(firstword $(shell cksum $(2)))
ENV := $(call stamp,env,environment.yml)
POCL := $(call stamp,pocl,cmake/pocl.yml)
TOOLS := $(call stamp,tools,tests/environment.yml)
DEPLOY_TOOLS := $(call stamp,deploy-tools,tests/deploy/environment.yml)
PYTHON_PACKAGES := $(call stamp,tools,tests/requirements.txt)
PERF_ANALYZER := $(call stamp,perf_analyzer,tests/e2e/perf_analyzer.yml)

define create_environment
	$(if $(CONDA),,$(error Install micromamba, mamba or conda, and put it on PATH))
	rm -rf $(@D)
	$(CONDA) env create --quiet --yes --prefix $(CURDIR)/$(@D) --file $(1)
	touch $@
endef

.PHONY: build run test lint format dist dist-tests asan tsan clean configure build-all \
        lint-format lint-python lint-tidy test-deploy image test-long fuzz configure-asan configure-tsan
.NOTPARALLEL:

build: configure  ## build/release/bin/inferd and inferctl
	cmake --build build/release -j $(JOBS) --target inferd inferctl

run: build  ## Serves the example model
	@printf '\nTry, in another terminal:\n\n  %s\n\n' \
	  'build/release/bin/inferctl infer shapes image=deploy/example/triangle.npy'
	build/release/bin/inferd --model-repository deploy/models $(ARGS)

ifeq ($(shell uname -m),x86_64)
test: $(PERF_ANALYZER)
endif
test: build-all $(PYTHON_PACKAGES)  ## The C++ tests, then the Python ones
	ctest --test-dir build/release -j $(JOBS) --output-on-failure --no-tests=error
	$(TOOLS_BIN)/python -m pytest

test-deploy: build $(PYTHON_PACKAGES) $(DEPLOY_TOOLS)  ## deploy/, on Kubernetes, nginx and Prometheus
	$(TOOLS_BIN)/python -m pytest tests/deploy

lint: lint-format lint-python lint-tidy

format: $(PYTHON_PACKAGES)
	@$(TOOLS_BIN)/clang-format -i $(call sources,'*.cc' '*.h')
	$(TOOLS_BIN)/ruff format .

dist: build  ## build/dist/inferd.tar.xz; XZ_LEVEL=0 is quicker and larger
	cmake/dist.sh inferd $(XZ_LEVEL) build/release/bin/inferd build/release/bin/inferctl

image: dist  ## The container image; DRIVERS=nvidia leaves Mesa out
	cp deploy/entrypoint.sh build/dist
	$(IMAGE_BUILD) --file deploy/Containerfile --build-arg DRIVERS=$(DRIVERS) \
	  --tag inferd:$(lastword $(shell build/release/bin/inferctl --version))$(if $(filter nvidia,$(DRIVERS)),-nvidia) build/dist

dist-tests: build-all  ## The same with the C++ tests, to run them on a GPU host
	cmake/dist.sh inferd-tests $(XZ_LEVEL) build/release/bin/* build/release/test/*

test-long: asan tsan fuzz build  ## What does not fit in CI
	for backend in vulkan opencl; do for check in soak overload scaling; do \
	  $(TOOLS_BIN)/python -m tests.e2e.$$check --backend $$backend || exit; done; done

asan: configure-asan  ## The C++ tests and the server's, under ASan and UBSan
	cmake --build --preset asan -j $(JOBS)
	ctest --preset asan -j $(JOBS)
	INFERD_BIN=$(CURDIR)/build/asan/bin $(TOOLS_BIN)/python -m pytest tests/e2e

tsan: configure-tsan  ## The batcher's and the model cache's tests under TSan
	cmake --build --preset tsan -j $(JOBS)
	ctest --preset tsan

fuzz: configure-asan  ## Each libFuzzer target, for FUZZ_SECONDS
	cmake --build --preset asan -j $(JOBS) --target fuzzers
	$(TOOLS_BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS)

clean:  ## Keeps the environments
	rm -rf build/release build/asan build/tsan build/dist

configure: $(ENV) $(POCL)
	test -f build/release/build.ninja || cmake --preset release

configure-asan configure-tsan: configure-%: $(ENV) $(POCL) $(PYTHON_PACKAGES)
	test -f build/$*/build.ninja || cmake --preset $*

build-all: configure
	cmake --build build/release -j $(JOBS)

lint-format: $(TOOLS)
	@$(TOOLS_BIN)/clang-format --dry-run --Werror $(call sources,'*.cc' '*.h')

lint-python: $(PYTHON_PACKAGES)
	$(TOOLS_BIN)/ruff check .
	$(TOOLS_BIN)/ruff format --check .
	$(TOOLS_BIN)/mypy $(filter-out tests/%,$(call sources,'*.py'))

lint-tidy: build-all $(TOOLS)
	$(TOOLS_BIN)/python .ci/tidy.py --jobs $(JOBS)

$(ENV):
	$(call create_environment,environment.yml)

$(POCL):
	$(call create_environment,cmake/pocl.yml)

$(TOOLS):
	$(call create_environment,tests/environment.yml)

$(DEPLOY_TOOLS):
	$(call create_environment,tests/deploy/environment.yml)

$(PYTHON_PACKAGES): $(TOOLS)
	$(TOOLS_BIN)/python -m pip install --quiet --root-user-action=ignore -r tests/requirements.txt
	touch $@

$(PERF_ANALYZER): | $(TOOLS)
	$(call create_environment,tests/e2e/perf_analyzer.yml)
	$(TOOLS_BIN)/python -m pip install --quiet --root-user-action=ignore --no-deps --only-binary=:all: \
	  --platform=manylinux_2_38_x86_64 --target=$(@D)/wheel perf-analyzer==2.60.0 || (rm $@; false)
