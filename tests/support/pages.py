"""Follows a page of the manual as a reader would, in one shell.

A block after "Save this as `name`" is saved, an `sh` block is run, and each line of a `text` block must be in the
output of the commands before it.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess

from tests.support.flows import REPOSITORY
from tests.support.servers import free_port

_PARTS = re.compile(r"^## ([^\n]*)|Save this as `(.*?)`|^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_NEXT = "=== the next block"


def follow(page, home, sections=None, without=(), enter=(), env=None, replace=None):
    """Starts in a folder that looks like the checkout.

    `without` has the starts of commands to leave out. `replace` maps text of the page, such as a server's address, to
    what this test has instead.
    """
    checkout = home / "checkout"
    checkout.mkdir()
    for name in (".venv", "charts", "deploy"):
        (checkout / name).symlink_to(REPOSITORY / name)
    ports = {"3000": str(free_port()), "8081": str(free_port())} if not enter else {}
    text = (REPOSITORY / page).read_text()
    for old, new in (replace or {}).items():
        assert old in text
        text = text.replace(old, new)
    script, expected = _script(text, sections, without)
    script = re.sub(r"(?<=localhost:)\d+", lambda port: ports.get(port[0], port[0]), script)
    env = {**os.environ, "HOME": str(home), "BROWSER": "true", **(env or {})}
    env |= dict(zip(("APP_HTTP_SERVER__PORT", "APP_HEALTH__PORT"), ports.values(), strict=False))
    env["PATH"] = f"{REPOSITORY / '.venv/bin'}:{env['PATH']}"
    with (home / "output").open("w") as log:
        command = [*enter, "bash", "-e", "-o", "pipefail", "-c", script]
        shell = subprocess.Popen(command, cwd=checkout, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        shell.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        print(output := (home / "output").read_text())
    assert shell.returncode == 0
    assert expected, "the page has no such commands"
    for printed, lines in zip(output.split(_NEXT)[1:], expected, strict=True):
        assert [line for line in lines if line not in printed] == []
    return output


def _script(page, sections, without):
    script, expected, section, file, seen = [], [], None, None, set()
    for heading, name, kind, text in _PARTS.findall(page):
        section = heading or section
        seen.add(section)
        if heading or (sections and section not in sections):
            continue
        if name:
            file = name
        elif file:
            script.append(f"printf %s {shlex.quote(text)} > {file}")
            file = None
        elif kind == "sh":
            # A shell that stops at errors still passes over those in an && list.
            lines = (line.replace(" && ", "; ") for line in text.splitlines() if not line.startswith(without))
            script += [f"echo '{_NEXT}'", *lines]
            expected.append(re.findall(r"# (\{.*\})$", text, re.MULTILINE))
        elif kind == "text":
            expected[-1] += text.splitlines()
    assert set(sections or ()) <= seen
    return "\n".join(script), expected
