"""`python -m tools.rust COMMAND...` runs a command that compiles the Rhai binding.

It finds a Rust toolchain, or installs one into .tools/, and makes all builds of this checkout share compiled crates.
"""

import os
import shutil
import sys
from pathlib import Path

from tools.processes import CommandFailed, run
from tools.programs import ROOT, Conda, Unavailable

OLDEST = (1, 88)
RUST = Conda("rust>={}.{}".format(*OLDEST))
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "worker/rhai/target")).absolute()


def environment() -> dict[str, str]:
    if not shutil.which("cc"):
        raise Unavailable(
            "Building the Rhai binding needs a C compiler, and there is no `cc` on PATH. "
            "Install build-essential (Debian, Ubuntu), gcc (Fedora) or the Xcode command line tools (macOS)."
        )
    variables = {
        **os.environ,
        "CARGO_TARGET_DIR": str(TARGET),
        # PyO3 is recompiled whenever these change, and each virtual environment would give its own values.
        "PYO3_PYTHON": os.path.realpath(sys.executable),
        "PYO3_BUILD_EXTENSION_MODULE": "1",
    }
    if not _machine_has_toolchain():
        RUST.install()
        variables["PATH"] = f"{RUST.launchers}{os.pathsep}{variables['PATH']}"
    return variables


def _machine_has_toolchain() -> bool:
    try:
        version = run("rustc", "--version").split()[1]
        run("cargo", "clippy", "--version")
        run("cargo", "fmt", "--version")
    except (CommandFailed, FileNotFoundError):
        return False
    return tuple(map(int, version.split(".")[:2])) >= OLDEST


if __name__ == "__main__":
    try:
        os.execvpe(sys.argv[1], sys.argv[1:], environment())
    except Unavailable as error:
        sys.exit(str(error))
