ARG WORKER_IMAGE=flowgen-worker:dev
FROM ${WORKER_IMAGE}
USER root
COPY . /build/plugin
# The image has no pip, so a temporary one installs into it. The constraints keep Flowgen's own libraries as they are.
RUN python3 -m venv /build/pip \
    && /build/pip/bin/pip --python /opt/flowgen/bin/python3 list --format=freeze > /build/constraints.txt \
    && /build/pip/bin/pip --python /opt/flowgen/bin/python3 install --no-cache-dir -c /build/constraints.txt \
        /build/plugin humanize==4.17.0 \
    && rm -r /build
USER 65532:65532
