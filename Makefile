# docs/contributing/development.md describes each target.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
WITH_RUST := $(BIN)/python -m tools.rust
CRATE := --manifest-path worker/rhai/Cargo.toml
CRATE_FILES := $(wildcard worker/rhai/Cargo.*) worker/rhai/build.rs $(shell find worker/rhai/src -name '*.rs')

.PHONY: bench install demo test lint format generate lock dist image e2e rig soak

install: .venv/.project

.venv/.dependencies: locks/build.txt locks/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Flowgen needs Python 3.11 or later, and $(PYTHON) is not that. Try: make PYTHON=python3.11" >&2; exit 1; }
	@echo "Installing Python packages into .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r locks/build.txt
	@$(INSTALL) --compile-bytecode --require-hashes -r locks/dev.txt
	@touch $@

# The suffix gives the module the name it has in a wheel, so that the checkout never holds two.
.venv/.project: .venv/.dependencies pyproject.toml $(CRATE_FILES)
	@echo "Compiling the Rhai binding (a few minutes the first time)" >&2
	@SETUPTOOLS_EXT_SUFFIX=.abi3.so $(WITH_RUST) \
		$(INSTALL) --no-deps --no-build-isolation --reinstall-package flowgen-operator --editable .
	@$(BIN)/python -m compileall -q worker/flowgen operator
	@touch $@

demo: install
	@LOG_FORMAT=compact $(BIN)/flowgen run examples/demo/orders.yaml 2>&1

# Kept out of the other tests' path: pyarrow imports numpy and pandas if it finds them, and the image has neither.
.venv/frames/.installed: locks/frames.txt .venv/.dependencies
	@$(INSTALL) --compile-bytecode --require-hashes --target .venv/frames -r locks/frames.txt
	@touch $@

# Most tests wait on a server, so there are more workers than a small machine has cores.
test: lint .venv/frames/.installed
	$(BIN)/pytest tests -n 3 --dist loadfile $(ARGS)

# clippy takes the release profile to reuse the build scripts and macros that `install` compiled.
lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(WITH_RUST) cargo fmt $(CRATE) --check
	$(WITH_RUST) cargo clippy $(CRATE) --quiet --locked --release -- -D warnings
	$(BIN)/python -m tools.generate --check

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(WITH_RUST) cargo fmt $(CRATE)

generate: install
	$(BIN)/python -m tools.generate

lock: .venv/.dependencies
	$(BIN)/python -m tools.lock $(ARGS)

dist: install
	@$(BIN)/python -m tools.dist

# docker.io/library is what a cluster takes a bare name to mean. buildah would put localhost/ before one.
REGISTRY = docker.io/library
TAG = dev
BUILDER = $(firstword $(foreach program,docker buildah,$(if $(shell command -v $(program)),$(program))))
image_name = $(REGISTRY)/flowgen-$(1):$(TAG)
save_image = $(if $(findstring buildah,$(BUILDER)),push $(1) docker-archive:$(2):$(1),save --output $(2) $(1))

.PHONY: image-operator image-worker image-worker-slim
image: image-operator image-worker image-worker-slim

image-operator image-worker image-worker-slim: image-%:
	$(if $(BUILDER),,$(error Building the images needs docker or buildah, and neither is on PATH))
	$(BUILDER) build $(if $(findstring buildah,$(BUILDER)),--layers) --file deploy/Dockerfile --target $* \
		--tag $(call image_name,$*) $(ARGS) .
ifeq ($(origin PUSH) $(PUSH),command line 1)
	$(BUILDER) push $(call image_name,$*)
endif
ifeq ($(origin KIND),command line)
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
		$(BUILDER) $(call save_image,$(call image_name,$*),$$folder/image.tar) && \
		kind load image-archive --name $(KIND) $$folder/image.tar
endif

# Only a value on make's command line counts: a KUBE_CONTEXT left in the environment must not choose a cluster.
option = $(if $(findstring command line,$(origin $(2))),$(1)='$($(2))')

e2e: install
	$(BIN)/pytest e2e $(strip $(call option,--rig,RIG) $(call option,--kube-context,KUBE_CONTEXT) \
		$(call option,--operator-image,OPERATOR_IMAGE) $(call option,--worker-image,WORKER_IMAGE) $(ARGS))

bench: install
	@$(BIN)/python -m compileall -q worker/flowgen
	$(BIN)/python -m benchmarks $(ARGS)

soak: install
	$(BIN)/python -m soak $(ARGS)
	$(if $(ARGS),,$(MAKE) test ARGS="--long -m 'long or larger'")
	$(if $(ARGS),,$(MAKE) e2e ARGS="--long -m long")

rig: install
	@$(BIN)/python -m tools.rig
