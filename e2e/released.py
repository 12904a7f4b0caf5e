"""The chart and images of the last release, made from its commit."""

import tarfile
from pathlib import Path

from e2e.cluster import Images
from tools.processes import run
from tools.programs import ROOT
from tools.rig import images

COMMIT = "a8b83cd"
# Today's dependencies and compiled binding serve that commit's Python too, which saves building them a second time.
DOCKERFILE = """\
ARG WORKER_IMAGE
FROM ${{WORKER_IMAGE}}
USER 0
COPY --from={operator} /opt/flowgen /opt/flowgen
COPY worker/flowgen /released/flowgen
COPY operator/flowgen_operator /released/flowgen_operator
RUN cd /opt/flowgen/lib/python3*/site-packages && cp flowgen/*.so /released/flowgen/ \\
    && rm -r flowgen flowgen_operator && mv /released/* . \\
    && python3 -m compileall -q --invalidation-mode unchecked-hash flowgen flowgen_operator
USER 65532:65532
ENTRYPOINT ["{command}"]
"""


def build_release(cluster, folder: Path):
    """Gives its chart and its images, which are loaded into the rig."""
    run("git", "archive", "--output", folder / "release.tar", COMMIT, "charts", "operator", "worker/flowgen", cwd=ROOT)
    with tarfile.open(folder / "release.tar") as archive:
        archive.extractall(folder)
    built = []
    for command in ("flowgen-operator", "flowgen"):
        (folder / "Dockerfile").write_text(DOCKERFILE.format(operator=cluster.images.operator, command=command))
        built.append(images.extend_worker(f"{command}:{COMMIT}", folder, cluster.images.worker))
        cluster.rig.load(built[-1])
    return folder / "charts/flowgen", Images(*built)
