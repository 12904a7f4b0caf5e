"""Programs built from Go modules, as another kind of `Packages`.

find("nats-server", Go("github.com/nats-io/nats-server/v2@v2.15.1"))
"""

import os
import shutil
from pathlib import Path

from tools.processes import run
from tools.programs import TOOLS, Conda, Packages, find

TOOLCHAIN = Conda("go-nocgo>=1.26")


class Go(Packages):
    """Names are `package@version`, as `go install` takes them."""

    origin = "Go modules"

    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        # A package's path has slashes, which would nest the directory.
        self.prefix = TOOLS / str(self.prefix.relative_to(TOOLS)).replace("/", "-")

    @property
    def launchers(self) -> Path:
        return self.prefix / "bin"

    def _unpack(self) -> None:
        go = shutil.which("go") or find("go", TOOLCHAIN)
        environment = {
            **os.environ,
            "GOBIN": str(self.launchers),
            "GOPATH": str(TOOLS / "cache/go"),
            "GOMODCACHE": str(TOOLS / "cache/go/modules"),
            "GOCACHE": str(TOOLS / "cache/go/build"),
            "CGO_ENABLED": "0",
        }
        for name in self.names:
            # Without -modcacherw the cache is read-only, and only root could delete .tools/.
            run(go, "install", "-modcacherw", name, env=environment, cwd=self.prefix)
