"""Installs the programs that tests need into the checkout's .tools/, without root.

    find("nats-server", Debian("nats-server"))
    find("mongod", Conda("mongodb=8"))

FLOWGEN_TEST_NATS_SERVER, and so on for each program, names a copy to use instead. PATH is the last resort, so that
everyone who can install a package tests against the same build.
"""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.processes import CommandFailed, run

ROOT = Path(__file__).resolve().parent.parent
TOOLS = (ROOT / ".tools").resolve()  # installed programs record this path, and a link to it may not last
APT_LISTS_MAX_AGE = 3600
_DOWNLOAD = ("install", "--yes", "--download-only", "--no-install-recommends")


class Unavailable(Exception):
    """A program is neither installable nor on this machine."""


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps every other process of this checkout out of the block of the same name."""
    (TOOLS / "locks").mkdir(parents=True, exist_ok=True)
    with (TOOLS / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Packages(ABC):
    """Packages that are installed together, once, in a directory of their own."""

    origin: str
    edition: tuple[str, ...] = ()  # a new one replaces the directories that an earlier way of unpacking left

    def __init__(self, *names: str) -> None:
        self.names = names
        digest = hashlib.sha256(" ".join((self.origin, *self.edition, *names)).encode()).hexdigest()[:8]
        self.prefix = TOOLS / f"{re.split('[=<> ]', names[0])[0]}-{digest}"

    def __str__(self) -> str:
        return f"{' '.join(self.names)} from {self.origin}"

    def install(self) -> Path:
        """Returns the directory, whose `launchers` are ready to run."""
        complete = self.prefix / ".complete"
        with locked(self.prefix.name):
            if not complete.exists():
                print(f"Installing {self} into .tools/", file=sys.stderr)
                shutil.rmtree(self.prefix, ignore_errors=True)
                self.prefix.mkdir()
                try:
                    self._unpack()
                except (CommandFailed, FileNotFoundError) as error:
                    raise Unavailable(f"cannot install {self}: {str(error).strip().splitlines()[-1]}") from error
                complete.touch()
        return self.prefix

    @property
    @abstractmethod
    def launchers(self) -> Path:
        """The directory to put on PATH."""

    @abstractmethod
    def _unpack(self) -> None: ...


class Conda(Packages):
    origin = "conda-forge"

    @property
    def launchers(self) -> Path:
        return self.prefix / "bin"

    def _unpack(self) -> None:
        command = (sys.executable, "-m", "tools.conda", self.prefix, TOOLS / "cache/conda", *self.names)
        try:
            run(*command, cwd=ROOT)
        except CommandFailed:
            # Once more, since one dropped download would fail a whole run. What has arrived is cached.
            shutil.rmtree(self.prefix, ignore_errors=True)
            run(*command, cwd=ROOT)


class Debian(Packages):
    """Unpacks packages and their dependencies, short of Debian's base system. No maintainer script runs.

    What the machine has installed plays no part, since a program may look for its data beside itself.
    """

    origin = "Debian"
    edition = ("2",)

    @property
    def launchers(self) -> Path:
        return self.prefix / "launchers"

    def install(self) -> Path:
        super().install()
        with locked(self.prefix.name):
            if self.launchers.exists():
                self._write_launchers()  # they hold absolute paths, and the checkout may have moved
        return self.prefix

    def _unpack(self) -> None:
        self._extract(leaving=self._base_system())
        self.launchers.mkdir()

    def _write_launchers(self) -> None:
        triplet = sysconfig.get_config_var("MULTIARCH") or f"{os.uname().machine}-linux-gnu"
        libraries = shlex.quote(f"{self.prefix}/usr/lib/{triplet}:{self.prefix}/lib/{triplet}:{self.prefix}/usr/lib")
        scripts = {}
        for directory in ("bin", "sbin", "usr/bin", "usr/sbin"):
            for program in (self.prefix / directory).glob("*"):
                launcher = self.launchers / program.name
                scripts[launcher] = f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.quote(str(program))} "$@"\n'
        for launcher, script in scripts.items():
            if not launcher.exists() or launcher.read_text() != script:
                launcher.write_text(script)
                launcher.chmod(0o755)

    def _base_system(self) -> set[str]:
        """The packages that every machine has. Its own C library, above all, is the one that fits its loader."""
        with tempfile.TemporaryDirectory(dir=TOOLS) as empty, _apt() as apt_get:
            listing = run(*apt_get, f"-oDir::Cache::archives={empty}", *_DOWNLOAD, "--print-uris", "?essential")
        return set(re.findall(r"^'\S+' ([^_]+)_", listing, re.MULTILINE)) - set(self.names)

    def _extract(self, leaving: Collection[str] = ()) -> None:
        with tempfile.TemporaryDirectory(dir=TOOLS) as downloads:
            (Path(downloads) / "partial").mkdir()
            with _apt() as apt_get:
                run(*apt_get, f"-oDir::Cache::archives={downloads}", *_DOWNLOAD, *self.names)
            for package in sorted(Path(downloads).glob("*.deb")):
                if package.name.partition("_")[0] not in leaving:
                    run("dpkg", "-x", package, self.prefix)


class DebianRoot(Debian):
    """A root file system: the packages with all their dependencies."""

    origin = "Debian, as a root file system"

    def _unpack(self) -> None:
        self._extract()


@contextmanager
def _apt() -> Iterator[list[str]]:
    """An apt-get command that reads the machine's sources, but not its lists, hooks or installed packages."""
    state = TOOLS / "cache/apt"
    with locked("apt"):
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        config = state / "apt.conf"
        config.write_text(
            f'Dir::State::lists "{state}/lists"; Dir::Cache "{state}"; Dir::Cache::pkgcache "pkgcache.bin";\n'
            'Dir::State::status "/dev/null";\n'
            'Debug::NoLocking "true"; APT::Sandbox::User "root"; Acquire::Retries "3"; Acquire::Languages "none";\n'
            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
            "#clear APT::Update::Post-Invoke-Success;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
        )
        apt_get = ["apt-get", "--quiet", f"--config-file={config}"]
        updated = state / "updated"
        if not updated.exists() or time.time() - updated.stat().st_mtime > APT_LISTS_MAX_AGE:
            run(*apt_get, "update")
            updated.touch()
        yield apt_get


def find(program: str, packages: Packages) -> Path:
    """The path of a program, installing its packages on first use."""
    variable = "FLOWGEN_TEST_" + re.sub(r"\W", "_", program).upper()
    if chosen := os.environ.get(variable):
        if path := shutil.which(chosen):
            return Path(path).absolute()
        raise ValueError(f"{variable} is {chosen!r}, which is not a program")
    try:
        packages.install()
        cause = f"it is not part of {packages}"
    except Unavailable as error:
        cause = str(error)
    else:
        if (packages.launchers / program).exists():
            return packages.launchers / program
    if path := shutil.which(program):
        return Path(path)
    raise Unavailable(f"{program} is missing ({cause}). Put it on PATH or name it in {variable}.")
