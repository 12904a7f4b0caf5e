"""Builds the rig's images with buildah. Nothing is pulled: base images are made from Debian's packages."""

import json
import os
import shutil
import ssl
import tempfile
from pathlib import Path

from tools.processes import Argument, run
from tools.programs import ROOT, TOOLS, Debian, DebianRoot, locked
from tools.rig.packages import RUNTIME
from tools.wheel import build_wheel

BUILDAH = Debian("buildah")
PYTHON = DebianRoot("python3", "python3-venv", "dash", "coreutils", "base-files", "libstdc++6")
STORE = TOOLS / "images"
PAUSE_IMAGE = "localhost/pause:1"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"

# buildah restarts itself without LD_LIBRARY_PATH, so its libraries are laid over the host's, and it keeps a cache in
# /var/lib. These mounts, and any that an interrupted build leaves, exist only in buildah's own namespace.
PRIVATE_MOUNTS = """
    mkdir -p usr/lib
    mount -t overlay -o lowerdir=usr/lib:/usr/lib overlay /usr/lib
    mount -t tmpfs tmpfs /var/lib
    exec "$@"
"""


def build_pause() -> str:
    return from_directory(
        "pause:1", RUNTIME.install() / "usr/bin", "COPY catatonit /pause", 'ENTRYPOINT ["/pause", "-P"]'
    )


def from_debian(name: str, packages: DebianRoot, *instructions: str) -> str:
    """An image of Debian packages, such as a server that the tests run in a pod."""
    return from_directory(name, packages.install(), "COPY . /", "ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", *instructions)


def from_directory(name: str, context: Path, *instructions: str) -> str:
    with tempfile.NamedTemporaryFile("w") as dockerfile:
        print("FROM scratch", *instructions, sep="\n", file=dockerfile, flush=True)
        return _build(name, "--file", dockerfile.name, context)


def build_flowgen(*targets: str) -> list[str]:
    """Builds targets of deploy/Dockerfile, with a wheel from the host, where `make install` has compiled the crates."""
    with tempfile.TemporaryDirectory() as compiler:
        build_wheel(Path(compiler, "dist"))
        options = (
            f"--file={ROOT / 'deploy/Dockerfile'}",
            f"--build-arg=PYTHON_IMAGE={build_python()}",
            f"--build-context=compiler={compiler}",
        )
        return [_build(f"flowgen-{target}:e2e", *options, f"--target={target}", ROOT) for target in targets]


def extend_worker(name: str, context: Path, worker_image: str) -> str:
    """Builds the Dockerfile in `context`, which starts from the argument WORKER_IMAGE."""
    return _build(name, f"--build-arg=WORKER_IMAGE={worker_image}", context)


def build_python() -> str:
    """Stands in for the public Python image. It trusts what this machine trusts, to get through the same proxy."""
    root = PYTHON.install()
    with locked("python-image"):
        (root / CERTIFICATES[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ssl.get_default_verify_paths().cafile or CERTIFICATES, root / CERTIFICATES[1:])
        return from_debian(
            "python:debian",
            PYTHON,
            "RUN echo root:x:0:0::/root:/bin/sh > /etc/passwd && echo root:x:0: > /etc/group",
            f"ENV SSL_CERT_FILE={CERTIFICATES} PIP_CERT={CERTIFICATES}",
        )


def export(image: str, archive: Path) -> None:
    _buildah("push", image, f"docker-archive:{archive}:{image}")


def _build(name: str, *arguments: Argument) -> str:
    # The default isolation runs runc, which cannot mount cgroups in every sandbox.
    options = ("--layers", "--pull-never", "--isolation=chroot", "--cni-config-dir", STORE / "cni")
    _buildah("build", *options, "--tag", f"localhost/{name}", *arguments)
    return f"localhost/{name}"


def _buildah(command: str, *arguments: Argument) -> None:
    policy = STORE / "policy.json"
    with locked("image-store"):
        if not policy.exists():
            STORE.mkdir(exist_ok=True)
            # Images are unsigned, and only ever come from this store.
            policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    run(
        *("unshare", "--mount", "sh", "-ec", PRIVATE_MOUNTS, "sh", BUILDAH.launchers / "buildah"),
        *("--root", STORE / "root", "--runroot", STORE / "run", "--storage-driver=overlay"),
        *(command, "--signature-policy", policy, *arguments),
        cwd=BUILDAH.install(),
        env={**os.environ, "TMPDIR": tempfile.gettempdir()},
    )
