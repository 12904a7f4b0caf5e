"""Runs pytest as a plugin's author would: in a folder outside the checkout, with none of its settings or fixtures."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from tests.support.flows import REPOSITORY

PLUGINS = ("-p", "pytest_asyncio.plugin", "-p", "pytest_timeout")


def pytest_in(folder, *arguments):
    """Each case, as `Class::name`, with None if it passed, or else what was reported."""
    assert not folder.is_relative_to(REPOSITORY)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # so it has only those that the extra installs
    options = ("--junit-xml=report.xml", "--strict-markers", "--tb=short", f"--basetemp={folder / 'temp'}")
    command = [sys.executable, "-P", "-m", "pytest", *PLUGINS, *options, *arguments]
    ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    print(ended.stdout, ended.stderr)
    assert ended.returncode in (0, 1)
    return {
        f"{case.get('classname').rpartition('.')[2]}::{case.get('name')}": next(
            (f"{part.tag}: {part.get('message')}" for part in case if part.tag != "properties"), None
        )
        for case in ElementTree.parse(folder / "report.xml").iter("testcase")
    }
