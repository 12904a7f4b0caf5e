"""`python -m tools.dist` writes a release into dist/: the wheel, the sdist and the packaged chart."""

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from auditwheel.wheeltools import InWheel

from tools import rust
from tools.chart import CHART
from tools.control_plane import KUBERNETES
from tools.processes import CommandFailed, run
from tools.programs import ROOT, TOOLS, Unavailable, find
from tools.wheel import build_wheel

OLDEST_GLIBC = "2.28"
PLATFORM_TAG = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{platform.machine()}"
_ENTRY_POINT = "PyInit__rhai"


class Release(NamedTuple):
    wheel: Path
    sdist: Path
    chart: Path


def build_release(destination: Path) -> Release:
    """Writes nothing into `destination` unless all three files could be built."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        wheel = build_wheel(scratch)
        # Elsewhere, such as on macOS, the wheel keeps the tag of the machine that built it.
        if platform.libc_ver()[0] == "glibc":
            replace_binding(wheel, link_for_oldest_glibc(scratch))
            wheel = audit(wheel, scratch / "audited")
        run(find("helm", KUBERNETES), "package", CHART, "--destination", scratch)
        [sdist], [chart] = scratch.glob("*.tar.gz"), scratch.glob("*.tgz")
        destination.mkdir(parents=True, exist_ok=True)
        return Release(*(Path(shutil.copy(file, destination)) for file in (wheel, sdist, chart)))


def link_for_oldest_glibc(folder: Path) -> Path:
    """Links the static library that the wheel's build left behind. The linker flags of build.rs play no part."""
    binding, exports = folder / "_rhai.abi3.so", folder / "exports.map"
    exports.write_text(f"{{ global: {_ENTRY_POINT}; local: *; }};")
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(TOOLS / "cache/zig"))
    run(
        *(sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.{OLDEST_GLIBC}"),
        *("-shared", "-O2", "-s", "-Wl,--gc-sections", f"-Wl,--version-script={exports}", f"-Wl,-u,{_ENTRY_POINT}"),
        *(rust.TARGET / "release/lib_rhai.a", "-lunwind", "-o", binding),
        env=os.environ | caches,
    )
    return binding


def replace_binding(wheel: Path, binding: Path) -> None:
    editing = InWheel(wheel, wheel)
    editing.zip_compression_level = 0  # `audit` packs it again
    with editing as contents:
        [native] = contents.glob("flowgen/_rhai.*so")
        shutil.copyfile(binding, native)


def audit(wheel: Path, destination: Path) -> Path:
    """Gives the wheel its manylinux tag. Fails if it needs a newer glibc, or a library that the tag does not allow."""
    options = ("--plat", PLATFORM_TAG, "--only-plat", "--patcher", "none", "--wheel-dir", destination)
    run(sys.executable, "-m", "auditwheel", "repair", *options, wheel)
    [tagged] = destination.glob("*.whl")
    return tagged


if __name__ == "__main__":
    try:
        # An earlier version's files would make dist/*.whl ambiguous.
        shutil.rmtree(ROOT / "dist", ignore_errors=True)
        for file in build_release(ROOT / "dist"):
            print(file.relative_to(ROOT))
    except (CommandFailed, Unavailable) as error:
        sys.exit(str(error))
