"""The ways a user installs Flowgen, each into a new virtual environment outside the checkout."""

import json
import platform
import re
import shutil
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from flowgen.flows.catalogue import TASK_TYPES
from tools import rust
from tools.control_plane import KUBERNETES
from tools.dist import OLDEST_GLIBC, audit, build_release, replace_binding
from tools.processes import CommandFailed, free_port, run
from tools.programs import ROOT, Conda, find
from tools.wheel import copy_sources

pytestmark = pytest.mark.timeout(600)
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only a wheel for glibc is portable")

UV = Path(sys.executable).with_name("uv")


class User:
    """A new virtual environment, whose programs are all that is on PATH."""

    def __init__(self, home, python=sys.executable):
        self.home = home
        self.programs = home / "venv/bin"
        run(python, "-m", "venv", "--without-pip", self.programs.parent)

    def install(self, requirement, with_rust=False):
        # The other variables stay, since they may name a mirror.
        env = {name: value for name, value in rust.environment().items() if name != "PYTHONPATH"}
        if not with_rust:
            env["PATH"] = str(self.programs)
        # The constraints only fix versions. What gets installed is what the package itself asks for.
        options = ("--python", self.programs / "python", "--constraint", ROOT / "locks/dev.txt")
        run(UV, "pip", "install", *options, requirement, env=env, cwd=self.home)

    def types(self, command):
        (self.home / "project").mkdir(exist_ok=True)
        env = {"PATH": str(self.programs), "APP_HEALTH__PORT": str(free_port())}
        return run("/bin/sh", "-c", f"{command} 2>&1", cwd=self.home / "project", env=env)


def check_the_first_commands(user, flowgen="flowgen"):
    assert "Wrote orders.yaml" in user.types(f"{flowgen} init")
    assert "0 failed" in user.types(f"{flowgen} test")
    lines = [json.loads(line) for line in user.types(f"{flowgen} run --once").splitlines()]
    assert sorted(line["data"]["id"] for line in lines if "data" in line) == ["A-1001", "A-1002"]


def templates_among(names):
    return {name.partition("flowgen/templates/")[2] for name in names} - {""}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return build_release(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def user(release, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("home"))
    user.install(release.wheel)
    return user


def test_the_wheel_runs_a_new_project_with_no_compiler(user):
    check_the_first_commands(user)

    binding = Path(user.types("python -c 'import flowgen._rhai as binding; print(binding.__file__)'").strip())
    assert binding.is_relative_to(user.home)
    assert binding.with_name("py.typed").is_file()
    assert not list(user.home.glob("venv/lib/*/site-packages/kopf"))


# The wheel's binding has Zig's unwinder, and `sort` is stopped by unwinding, since it swallows its callback's errors.
def test_the_wheel_stops_a_runaway_script(user):
    flow = user.home / "runaway.yaml"
    code = "let a = []; a.pad(100, 1); a.sort(|x, y| { loop {} }); a"
    script = {"script": {"name": "spin", "code": code, "limits": {"max_operations": 1000}}}
    flow.write_text(yaml.safe_dump({"flow": {"tasks": [{"generate": {"name": "feed", "interval": "1m"}}, script]}}))

    with pytest.raises(CommandFailed, match=r"(?s)exited with 1:.*limits\.max_operations \(1000\)"):
        user.types(f"flowgen run --once {flow}")


@pytest.mark.long
def test_the_advice_about_a_missing_extra_works_with_the_wheel(user, release):
    flow = user.home / "scrape.yaml"
    feed = {"generate": {"name": "feed", "interval": "1m", "payload": {"page": "<h1>Hello</h1>"}}}
    scrape = {"html_scrape": {"name": "scrape", "html_field": "page", "row_selector": "h1", "fields": {"title": "."}}}
    flow.write_text(yaml.safe_dump({"flow": {"tasks": [feed, scrape, {"log": {"name": "show"}}]}}))
    with pytest.raises(CommandFailed, match=r"pip install 'FILE\.whl\[html\]'"):
        user.types(f"flowgen run --once {flow}")

    user.install(f"{release.wheel}[html]")

    assert '"title":"Hello"' in user.types(f"flowgen run --once {flow}")


def test_the_wheel_and_the_sdist_hold_every_template(release):
    files = (file for file in (ROOT / "worker/flowgen/templates").rglob("*") if file.is_file())
    expected = templates_among(str(file) for file in files if "__pycache__" not in file.parts)

    with zipfile.ZipFile(release.wheel) as wheel, tarfile.open(release.sdist) as sdist:
        assert templates_among(entry.filename for entry in wheel.infolist() if not entry.is_dir()) == expected
        assert templates_among(entry.name for entry in sdist if entry.isfile()) == expected


def test_the_packaged_chart_renders_as_its_source_does(release):
    render = (find("helm", KUBERNETES), "template", "flowgen")

    rendered = run(*render, release.chart)

    assert {"CustomResourceDefinition", "Deployment"} <= {each["kind"] for each in yaml.safe_load_all(rendered) if each}
    assert rendered == run(*render, ROOT / "charts/flowgen")


@needs_glibc
def test_the_wheel_is_for_every_python_and_an_old_glibc(release):
    assert release.wheel.name.endswith(f"-cp311-abi3-manylinux_2_28_{platform.machine()}.whl")


@pytest.mark.long
@needs_glibc
def test_a_binding_that_needs_a_newer_glibc_does_not_get_the_tag(release, tmp_path):
    wheel = Path(shutil.copy(release.wheel, tmp_path))
    replace_binding(wheel, rust.TARGET / "release/lib_rhai.so")

    with pytest.raises(CommandFailed, match="too-recent versioned symbols"):
        audit(wheel, tmp_path / "audited")


@pytest.mark.long
@needs_glibc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sysroot is for x86-64")
def test_the_wheel_runs_on_the_oldest_glibc_and_a_newer_python(release, tmp_path):
    # conda-forge builds its Python for an old glibc, so the sysroot's loader can run it.
    prefix = Conda(f"sysroot_linux-64={OLDEST_GLIBC}", "python=3.13").install()
    old = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    user = User(tmp_path, prefix / "bin/python")
    user.install(release.wheel)
    loader = f"{old}/ld-linux-x86-64.so.2 --inhibit-cache --library-path {old}:{prefix}/lib"
    python = f"{loader} {user.programs}/python"

    assert user.types(f"{python} -c 'import platform; print(*platform.libc_ver())'") == f"glibc {OLDEST_GLIBC}\n"
    check_the_first_commands(user, f"{python} {user.programs}/flowgen")


# A checkout from git has new file times, so the binding is compiled again.
@pytest.mark.long
def test_a_git_url_installs_with_rust(tmp_path):
    copy_sources(source := tmp_path / "source")
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "The working tree")
    user = User(tmp_path)

    user.install(f"git+{source.as_uri()}", with_rust=True)
    shutil.rmtree(source)

    check_the_first_commands(user)


def test_the_manual_lists_every_extra_with_its_tasks():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*)", (ROOT / "docs/start/installing.md").read_text(), re.MULTILINE))

    assert (
        rows.keys() == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys()
    )
    assert [name for name, task in TASK_TYPES.items() if task.extra and f"`{name}`" not in rows[task.extra]] == []
