import sys
import textwrap
from pathlib import Path

import pytest

from flowgen import known_secrets
from flowgen.flows import installed_plugins
from tests.support.plugins import put_on_path

ACME = {name: f"acme:{name.title()}" for name in ("sink", "once", "heir", "pure", "leaky", "careless", "unreadable")}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package of one module as an installer would. The package `acme` is there from the start."""
    (site := tmp_path / "site").mkdir()
    put_on_path(monkeypatch, site)
    monkeypatch.setattr(known_secrets, "_spellings", [])

    def install(package, code, **entry_points):
        (site / f"{package}.py").write_text(textwrap.dedent(code))
        (info := site / f"{package}-1.0.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        lines = (f"{name} = {value}" for name, value in entry_points.items())
        (info / "entry_points.txt").write_text("\n".join(["[flowgen.tasks]", *lines]))

    install("acme", Path(__file__).with_name("acme.py").read_text(), **ACME)
    yield install
    installed_plugins.load.cache_clear()
    for module in site.glob("*.py"):
        sys.modules.pop(module.stem, None)
