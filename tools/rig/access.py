"""Starts a rig, and reaches a running one from outside its namespaces."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from tools.control_plane import KUBERNETES
from tools.kubectl import Clients
from tools.processes import Process, run
from tools.programs import ROOT, Unavailable, find
from tools.rig import images
from tools.rig.packages import RUNTIME

CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")
ANNOUNCEMENT = "The rig is up in "


def check_machine() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise Unavailable(
            "The cluster rig needs root on Linux. To use a cluster of yours, see docs/contributing/development.md."
        )


class Rig:
    """`enter COMMAND...` runs a program of the host on the rig's network, with KUBECONFIG set.

    That is how to run something beside the cluster, such as Argo CD or a git server. The logs of the components and of
    all pods are in `directory`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.enter = directory / "enter"
        if not self.enter.exists():
            raise ValueError(f"No rig is running in {directory}. `make rig` starts one and prints its directory.")
        self.clients = Clients([self.enter, find("kubectl", KUBERNETES)], [self.enter, find("helm", KUBERNETES)])

    @classmethod
    def create(cls, directory: Path, first_pid: int) -> Self:
        (directory / "containerd.sock").symlink_to(f"/proc/{first_pid}/root{CONTAINERD_SOCKET}")
        quoted = shlex.quote(str(directory))
        (directory / "enter").write_text(
            "#!/bin/sh\n"
            f"export KUBECONFIG={quoted}/kubeconfig KUBECACHEDIR={quoted}/kubectl-cache\n"
            f'export PATH={shlex.quote(str(KUBERNETES.launchers))}:"$PATH"\n'
            f'exec nsenter --target {first_pid} --net -- "$@"\n'
        )
        (directory / "enter").chmod(0o755)
        return cls(directory)

    def load(self, image: str) -> None:
        """Gives the node an image that `images` has built."""
        with tempfile.TemporaryDirectory(dir=self.directory) as scratch:
            archive = Path(scratch, "image.tar")
            images.export(image, archive)
            self._images("import", archive)

    def tag(self, image: str, name: str) -> None:
        self._images("tag", "--force", image, name)

    def _images(self, *arguments: str | Path) -> None:
        ctr = [RUNTIME.launchers / "ctr", "--address", self.directory / "containerd.sock", "--namespace=k8s.io"]
        run(*ctr, "images", *arguments)


@contextmanager
def started(log: Path) -> Iterator[Rig]:
    """A new rig, which ends with the block or with this process, however that dies."""
    check_machine()
    command = ["setpriv", "--pdeathsig=TERM", sys.executable, "-m", "tools.rig"]
    keeper = Process(command, log, cwd=ROOT, timeout=600).start()
    try:
        found = keeper.wait_until(lambda: re.search(f"{ANNOUNCEMENT}(.+)\n", keeper.output()), "the rig to start")
        yield Rig(Path(found[1]))
    finally:
        code = keeper.stop(timeout=120)
    if code:
        raise RuntimeError(f"The rig ended with {code}:\n{keeper.output()}")
