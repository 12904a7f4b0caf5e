"""The commands of `make image`. The programs are stand-ins that record their arguments; e2e/ builds the Dockerfile."""

import re
import shutil

import pytest

from tests.chart.support import rendered
from tools.processes import CommandFailed, run
from tools.programs import ROOT


@pytest.fixture
def make_image(tmp_path):
    def make(programs, *variables):
        for name in ("find", "mktemp", "rm"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name in programs:
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
            (tmp_path / name).chmod(0o755)
        output = run(shutil.which("make"), "--silent", "image", *variables, cwd=ROOT, env={"PATH": str(tmp_path)})
        return re.sub(r"/[^ :]*/image\.tar", "ARCHIVE", output).splitlines()

    return make


def test_buildah_gives_kind_the_images_that_the_chart_names(make_image):
    commands = make_image(["buildah", "kind"], "KIND=test")

    [container] = rendered({})["Deployment", "flowgen-operator"]["spec"]["template"]["spec"]["containers"]
    image = f"docker.io/library/{container['image']}"
    assert commands[:3] == [
        f"buildah build --layers --file deploy/Dockerfile --target operator --tag {image} .",
        f"buildah push {image} docker-archive:ARCHIVE:{image}",
        "kind load image-archive --name test ARCHIVE",
    ]
    workers = ("worker", "worker-slim")
    assert commands[3:] == [command.replace("operator", target) for target in workers for command in commands[:3]]


def test_docker_is_preferred_and_pushes_to_the_registry(make_image):
    assert make_image(["docker", "buildah"], "REGISTRY=example.com/data", "TAG=7", "PUSH=1")[2:4] == [
        "docker build --file deploy/Dockerfile --target worker --tag example.com/data/flowgen-worker:7 .",
        "docker push example.com/data/flowgen-worker:7",
    ]


def test_with_neither_it_says_so(make_image):
    with pytest.raises(CommandFailed, match="needs docker or buildah"):
        make_image([])
