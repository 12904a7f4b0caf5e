"""The ways a user installs Flowgen, each into a new virtual environment outside the checkout."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tools import rust
from tools.processes import run
from tools.programs import ROOT
from tools.wheel import build_wheel, copy_sources

pytestmark = pytest.mark.timeout(600)

UV = Path(sys.executable).with_name("uv")


def git_url(directory):
    copy_sources(directory)
    git = ("git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "The working tree")
    return f"git+{directory.as_uri()}"


def demo_results(programs, **options):
    log = run("sh", "-c", '"$0" run demo/orders.yaml 2>&1', programs / "flowgen", **options)
    events = [line for line in map(json.loads, log.splitlines()) if "data" in line]
    return sorted(json.dumps([event["task"], event["data"]]) for event in events)


# A checkout from git has new file times, so the binding is compiled again.
@pytest.mark.parametrize(
    "source", [build_wheel, pytest.param(git_url, marks=pytest.mark.long)], ids=["wheel from the sdist", "git URL"]
)
def test_a_fresh_install_runs_the_demo(source, tmp_path):
    (tmp_path / "source").mkdir()
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    # The constraints only fix versions. What gets installed is what the package itself asks for.
    install = (UV, "pip", "install", "--python", programs / "python", "--constraint", ROOT / "locks/dev.txt")
    run(*install, source(tmp_path / "source"), env=rust.environment(), cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")
    shutil.copytree(ROOT / "examples/demo", tmp_path / "demo")
    as_user = {"cwd": tmp_path, "env": {"PATH": os.defpath}}

    results = demo_results(programs, **as_user)

    assert results
    assert results == demo_results(UV.parent, cwd=ROOT / "examples")
    binding = run(programs / "python", "-c", "import flowgen._rhai as binding; print(binding.__file__)", **as_user)
    assert Path(binding.strip()).is_relative_to(tmp_path)
    assert Path(binding.strip()).with_name("py.typed").is_file()
    assert not list(programs.parent.glob("lib/*/site-packages/kopf"))
