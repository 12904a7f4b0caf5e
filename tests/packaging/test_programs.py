"""The installer of test servers, and what a suite does when a server cannot be had."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.servers import CommandFailed, Process, missing, require, run
from tools import programs


class Greeter(programs.Packages):
    """Packages with one program, `greet`, whose installation takes a while and can fail."""

    origin = "a test"

    def __init__(self, fails=False):
        super().__init__("greeter")
        self.fails = fails
        self.attempts = 0

    @property
    def launchers(self):
        return self.prefix

    def _unpack(self):
        self.attempts += 1
        (self.prefix / "greet").touch(0o755)
        run("sh", "-c", "echo the mirror is down >&2; exit 1" if self.fails else "sleep 0.1")


@pytest.fixture(autouse=True)
def own_tools_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "TOOLS", tmp_path)


def test_callers_at_the_same_moment_share_one_installation():
    packages = Greeter()

    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: programs.find("greet", packages), range(4)))

    assert (paths, packages.attempts) == ({packages.prefix / "greet"}, 1)


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_server_fails_in_ci_and_skips_elsewhere(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)

    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        require("greet", Greeter(fails=True))

    assert raised.type is outcome
    assert raised.match("greet is missing .*the mirror is down.*FLOWGEN_TEST_GREET")


def test_a_failed_installation_is_done_again():
    with pytest.raises(programs.Unavailable):
        Greeter(fails=True).install()
    packages = Greeter()

    packages.install()

    assert packages.attempts == 1


def test_a_variable_names_the_copy_to_use(monkeypatch):
    monkeypatch.setenv("FLOWGEN_TEST_GREET", sys.executable)
    packages = Greeter()

    assert (programs.find("greet", packages), packages.attempts) == (Path(sys.executable), 0)


def test_path_is_the_last_resort():
    assert programs.find("sh", Greeter(fails=True)).name == "sh"


def test_a_server_that_dies_while_starting_shows_its_log(tmp_path):
    server = Process(["sh", "-c", "echo no such flag; exit 2"], tmp_path / "log", ready=lambda: False)

    with pytest.raises(RuntimeError, match=r"(?s)exited with 2.*no such flag"):
        server.start()


def test_what_the_machine_has_installed_does_not_change_what_is_unpacked(tmp_path, monkeypatch):
    """Debian's redis-server is a link to a program of the package redis-tools."""
    redis = programs.Debian("redis-server")
    try:
        with programs._apt() as (apt_get, *options):
            needed = run(apt_get, *options, *programs._DOWNLOAD, "--print-uris", "redis-server")
            names = re.findall(r"^'\S+' ([^_]+)_", needed, re.MULTILINE)
            described = run("apt-cache", *options, "--no-all-versions", "show", *names)
    except (CommandFailed, FileNotFoundError) as error:
        missing(f"Debian's packages cannot be had: {error}")
    (tmp_path / "status").write_text(described.replace("\nVersion:", "\nStatus: install ok installed\nVersion:"))
    (tmp_path / "apt.conf").write_text(f'Dir::State::status "{tmp_path}/status";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))

    redis.install()

    assert "Redis server" in run(redis.launchers / "redis-server", "--version")
    assert not list(redis.prefix.rglob("libc.so.6"))


def test_a_program_still_starts_after_its_folder_has_moved(tmp_path, monkeypatch):
    packages = programs.Debian("greeter")
    for name in ("bin", "launchers"):
        (packages.prefix / name).mkdir(parents=True)
    (packages.prefix / "bin/greet").write_text("#!/bin/sh\necho hello\n")
    (packages.prefix / "bin/greet").chmod(0o755)
    (packages.prefix / ".complete").touch()
    packages.install()
    (tmp_path / "moved").mkdir()
    packages.prefix.rename(tmp_path / "moved" / packages.prefix.name)
    monkeypatch.setattr(programs, "TOOLS", tmp_path / "moved")

    assert "hello" in run(programs.find("greet", programs.Debian("greeter")))


def test_freezing_returns_once_every_thread_and_child_has_stopped(tmp_path):
    busy = """if True:
        import hashlib, os, threading
        os.fork()
        for _ in range(4):
            threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 2**31 - 1)).start()
        os.write(1, b"busy ")
    """
    with Process([sys.executable, "-c", busy], tmp_path / "log") as process:
        process.wait_for_output("busy busy")
        leader = psutil.Process(process.pid)
        threads = [psutil.Process(thread.id) for one in (leader, *leader.children()) for thread in one.threads()]
        assert len(threads) == 10
        for _ in range(20):
            process.freeze()
            assert {thread.status() for thread in threads} == {psutil.STATUS_STOPPED}
            process.thaw()
            assert psutil.STATUS_STOPPED not in {thread.status() for thread in threads}
