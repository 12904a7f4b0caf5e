"""Puts `kubectl-flowgen` where kubectl finds it, made from the project's entry point as an installer would."""

import os
import sys
import tomllib

from tools.programs import ROOT


def plugin_path(folder, kubectl):
    """A PATH with the plugin and this kubectl."""
    entry = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["kubectl-flowgen"]
    module, function = entry.split(":")
    script = folder / "kubectl-flowgen"
    script.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    script.chmod(0o755)
    return os.pathsep.join([str(folder), str(kubectl.parent), os.environ["PATH"]])
