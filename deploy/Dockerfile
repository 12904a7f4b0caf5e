# From the root of the checkout:
#   docker build -f deploy/Dockerfile --target operator -t flowgen-operator:dev .
#   docker build -f deploy/Dockerfile --target worker -t flowgen-worker:dev .
#   docker build -f deploy/Dockerfile --target worker-slim -t flowgen-worker-slim:dev .

ARG PYTHON_IMAGE=python:3.11-slim-bookworm
# Python with a C compiler, on a C library no newer than PYTHON_IMAGE's.
ARG COMPILER_IMAGE=python:3.11-bookworm
ARG RUST_IMAGE=rust:1-slim-bookworm

FROM ${RUST_IMAGE} AS toolchain

# `--build-context compiler=DIR` skips this stage and takes the wheel from DIR/dist.
FROM ${COMPILER_IMAGE} AS compiler
COPY --from=toolchain /usr/local/cargo /usr/local/cargo
COPY --from=toolchain /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/opt/build/bin:/usr/local/cargo/bin:$PATH
COPY locks/build.txt /locks/
RUN python3 -m venv /opt/build && /opt/build/bin/pip install --no-cache-dir --require-hashes -r /locks/build.txt
COPY . /src
RUN cargo fetch --locked --manifest-path /src/worker/rhai/Cargo.toml \
    && pip wheel --no-deps --no-build-isolation --wheel-dir /dist /src

# Nothing can cache bytecode on a read-only root, so all of it is compiled here, the standard library's too.
FROM ${PYTHON_IMAGE} AS base
RUN python3 -m compileall -q -f -j0 --invalidation-mode unchecked-hash -x '/(site-packages|tests?)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python3 -m venv --without-pip /opt/flowgen \
    && echo 'flowgen:x:65532:65532::/nonexistent:/usr/sbin/nologin' >> /etc/passwd \
    && echo 'flowgen:x:65532:' >> /etc/group

FROM base AS installer
COPY locks/build.txt /locks/
RUN python3 -m venv /opt/build && /opt/build/bin/pip install --no-cache-dir --require-hashes -r /locks/build.txt
ENV VIRTUAL_ENV=/opt/flowgen UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 PYC_INVALIDATION_MODE=UNCHECKED_HASH

FROM installer AS operator-packages
COPY locks/operator.txt /locks/
# Half of the Kubernetes client is a copy for asyncio, which nothing here imports.
RUN /opt/build/bin/uv pip install --require-hashes -r /locks/operator.txt \
    && rm -r /opt/flowgen/lib/python3*/site-packages/kubernetes/aio

FROM installer AS worker-packages
COPY locks/worker.txt /locks/
RUN /opt/build/bin/uv pip install --require-hashes -r /locks/worker.txt

FROM installer AS worker-slim-packages
COPY locks/worker-slim.txt /locks/
# Without pyarrow's tests, its C++ headers, and Flight, which no task uses.
RUN /opt/build/bin/uv pip install --require-hashes -r /locks/worker-slim.txt \
    && cd /opt/flowgen/lib/python3*/site-packages/pyarrow && rm -r tests include *flight*

# A layer of its own, so that a new release of ours does not push the dependencies again.
FROM installer AS application
COPY --from=compiler /dist /dist
RUN /opt/build/bin/uv pip install --no-deps /dist/*.whl

FROM base AS runtime
ENV PATH=/opt/flowgen/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532

FROM runtime AS operator
COPY --from=operator-packages /opt/flowgen /opt/flowgen
COPY --from=application /opt/flowgen /opt/flowgen
ENTRYPOINT ["flowgen-operator"]

FROM runtime AS worker-slim
COPY --from=worker-slim-packages /opt/flowgen /opt/flowgen
COPY --from=application /opt/flowgen /opt/flowgen
ENTRYPOINT ["flowgen"]

FROM runtime AS worker
COPY --from=worker-packages /opt/flowgen /opt/flowgen
COPY --from=application /opt/flowgen /opt/flowgen
ENTRYPOINT ["flowgen"]
