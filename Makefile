# Debian's own Python, because tests also run as an ordinary user, who must be able to read it.
PYTHON ?= /usr/bin/python3
JOBS ?= 3
PYTEST_ARGS ?=
FUZZ_SECONDS ?= 60
AGENTS ?= claude codex gemini opencode
KERNELS ?= 5.10 6.1 6.12 aarch64

BIN := .venv/bin
PRODUCT := .venv/.product
VENV := .venv/.tools
PYTHONS := .tools/pythons/.created
CODEX := .tools/npm/node_modules/.bin/codex
SRT := .tools/npm/node_modules/.bin/srt
OLD_BWRAP := .tools/old-bwrap/usr/bin/bwrap
EVERYDAY := .tools/everyday/.fetched
WHEELHOUSE := .tools/wheels/.downloaded

# PACKAGE:COMMAND is satisfied by that command from any source.
BUILD_PACKAGES := build-essential python3-dev python3-venv
TEST_PACKAGES := clang libclang-rt-dev curl git iproute2 less openssl procps ripgrep socat vim zsh \
	wget musl-tools nodejs:node npm:npm default-jdk-headless:javac postgresql golang-go:go \
	openssh-client:ssh openssh-server:/usr/sbin/sshd fuse3 bindfs ntfs-3g debootstrap dpkg-dev \
	bash-completion
CROSS_PACKAGES := gcc-aarch64-linux-gnu:aarch64-linux-gnu-gcc libc6-dev-arm64-cross
KERNEL_PACKAGES := busybox-static cpio e2fsprogs kmod qemu-system-x86 \
	$(if $(filter aarch64,$(KERNELS)),qemu-system-arm)
EVERYDAY_PACKAGES := ccache chromium cmake python3-pip redis-server maven junit5 \
	libmaven-compiler-plugin-java libmaven-resources-plugin-java
EVERYDAY_SLICE := uv-run npm pnpm vite-build vitest git-status git-rebase git-worktree
NEW_GIT_SLICE := in_tables or as_its_twin or format_of_refs or across_changes or added_used or cache
SLOW_TESTS := tests/packaging tests/hardening

.PHONY: build test test-slow test-pure test-new-git integrations kernels fuzz cpython bench
.PHONY: lint format wheel tools clean
.PHONY: build-packages test-packages cross-packages kernel-packages
.PHONY: everyday everyday-slice agents
.NOTPARALLEL:

build: $(PRODUCT)
	$(BIN)/python setup.py --quiet build_ext --inplace

test: build test-packages $(VENV) $(CODEX) $(SRT) $(OLD_BWRAP)
	$(BIN)/python -m pytest -n $(JOBS) $(addprefix --ignore=,$(SLOW_TESTS)) $(PYTEST_ARGS)

test-slow: build tools
	$(BIN)/python -m pytest -n $(JOBS) $(SLOW_TESTS) $(PYTEST_ARGS)

test-pure: build $(VENV)
	$(BIN)/python -m pytest -n $(JOBS) -m 'not kernel' $(PYTEST_ARGS)

test-new-git: build test-packages $(VENV)
	bash .ci/with-new-git $(BIN)/python -m pytest -n $(JOBS) tests/git -k '$(NEW_GIT_SLICE)' $(PYTEST_ARGS)

integrations: build-packages
	@bash .ci/install-packages git iproute2 procps
	bash .ci/integrations $(PYTHON) -n $(JOBS) $(PYTEST_ARGS)

kernels: build $(VENV) $(OLD_BWRAP) test-packages kernel-packages \
		$(if $(filter aarch64,$(KERNELS)),wheel)
	$(BIN)/python -m tests.kernels $(KERNELS) -- $(PYTEST_ARGS)

fuzz: build $(VENV) test-packages
	PYSBX_FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python -m pytest -s tests/hardening/test_fuzzing.py

cpython: build $(VENV) test-packages
	@bash .ci/install-packages lib$(notdir $(realpath /usr/bin/python3))-testsuite
	$(BIN)/python -m pytest -n $(JOBS) -rA tests/cpython/test_regression_suite.py

everyday: build $(VENV) $(CODEX) $(SRT) $(OLD_BWRAP) $(addprefix $(EVERYDAY)-,uv node python rust)
	@bash .ci/install-packages $(EVERYDAY_PACKAGES)
	$(BIN)/python -m pytest tests/everyday $(PYTEST_ARGS)
	$(if $(PYTEST_ARGS),,PYTHONPATH=tests $(BIN)/python -m everyday.table)

everyday-slice: build $(VENV) $(addprefix $(EVERYDAY)-,uv node)
	$(BIN)/python -m pytest tests/everyday/test_jobs.py --jobs '$(EVERYDAY_SLICE)' \
		-k 'not peer and not abi6' $(PYTEST_ARGS)

AGENT_claude := @anthropic-ai/claude-code@2.1.358
AGENT_codex := @openai/codex@0.177.3
AGENT_gemini := @google/gemini-cli@0.72.0
AGENT_opencode := opencode-ai@1.19.5

agents: build $(VENV) $(foreach name,$(AGENTS),.tools/agents/$(name)/node_modules)
	$(BIN)/python -m pytest -n $(JOBS) tests/agents/test_real_agents.py \
		-k '$(subst $() ,$() or ,$(AGENTS))' $(PYTEST_ARGS)

.tools/agents/%/node_modules: | test-packages
	npm install --no-audit --no-fund --prefix $(@D) $(AGENT_$*)

bench: build $(VENV)
	$(BIN)/python -m benchmarks

lint: $(VENV) cross-packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	bash .ci/check-c $(BIN)/python

format: $(VENV)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

wheel: $(VENV) cross-packages
	$(BIN)/python -m buildtools.release dist $(sort aarch64 $(shell uname -m))

tools: test-packages $(CODEX) $(SRT) $(OLD_BWRAP) $(WHEELHOUSE) $(PYTHONS)

clean:
	rm -rf build dist *.egg-info
	rm -f pysbx/_native/*.so pysbx/_native/stage-two pysbx/_native/git-front
	rm -f pysbx/_native/bwrap pysbx/_native/bwrap.*

build-packages:
	@bash .ci/install-packages $(BUILD_PACKAGES)

test-packages:
	@bash .ci/install-packages $(TEST_PACKAGES)

cross-packages:
	@bash .ci/install-packages $(CROSS_PACKAGES)

kernel-packages:
	@bash .ci/install-packages $(KERNEL_PACKAGES)

# The build's own tools go into the environment, so that only the first build compiles everything.
# The compat mode adds a plain path entry. The default import hook would slow every start-up.
EDITABLE := $(BIN)/python -m pip install --quiet --no-build-isolation \
	--config-settings editable_mode=compat --editable

CLIENT := $(wildcard csrc/client/* csrc/core/*) pysbx/_bootstrap.py pysbx/_version.py

$(PRODUCT): pyproject.toml $(CLIENT) | build-packages
	$(PYTHON) -m venv .venv
	$(BIN)/python .ci/requirements build | xargs -d '\n' $(BIN)/python -m pip install --quiet
	$(EDITABLE) .
	touch $@

$(VENV): pyproject.toml | $(PRODUCT)
	$(BIN)/python .ci/requirements release test lint | xargs -d '\n' $(BIN)/python -m pip install --quiet
	touch $@

$(PYTHONS): .ci/fetch-pythons
	bash .ci/fetch-pythons $(@D)
	touch $@

$(CODEX): | test-packages
	npm install --no-audit --no-fund --prefix .tools/npm @openai/codex@0.177.3

$(SRT): | $(CODEX)
	npm install --no-audit --no-fund --prefix .tools/npm @anthropic-ai/sandbox-runtime@0.0.78

$(EVERYDAY)-%: .ci/fetch-everyday | $(VENV) test-packages
	bash .ci/fetch-everyday $(BIN)/python $(@D) $*
	touch $@

$(OLD_BWRAP):
	bash .ci/fetch-old-bwrap .tools/old-bwrap

$(WHEELHOUSE): $(VENV)
	bash .ci/fetch-wheels $(BIN)/python $(@D)
	touch $@
