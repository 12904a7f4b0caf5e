"""Installs plugins into folders of their own, where they are found through real entry points."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tools.processes import run
from tools.programs import ROOT

EXAMPLE = ROOT / "examples/plugin"


def put_on_path(monkeypatch, folder):
    """For this process and its children."""
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def example_plugin_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    sources = shutil.copytree(EXAMPLE, folder / "sources")  # a build leaves files beside its sources
    install = (Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable)
    run(*install, "--offline", "--no-cache", "--no-build-isolation", "--target", folder / "site", sources)
    return folder / "site"


@pytest.fixture
def example_plugin(example_plugin_folder, monkeypatch):
    put_on_path(monkeypatch, example_plugin_folder)
