"""Installs the chart, as a user would, with the images under test."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from e2e.cluster import describe_trouble
from tools.chart import CHART
from tools.processes import CommandFailed
from tools.programs import DebianRoot
from tools.rig import images

CRD = "customresourcedefinition/flows.flowgen.io"
RELEASE = "flowgen"
HOME = "flowgen-system"


@dataclass(frozen=True)
class Nats:
    """The release's server. It is every Flow's store, and all tests share it, so name streams after your namespace.

    A NATS task in a Flow takes `**nats.task_fields`. A client of the test's own logs in at `url` with `user` and
    `password`. A namespace that the `namespace` fixture did not make needs `secret` applied.
    """

    password: str = field(repr=False)
    user = "flowgen"
    url = f"nats://flowgen-nats.{HOME}.svc:4222"
    task_fields = {"url": "{{env.NATS_URL}}", "credentials_path": "{{env.NATS_CREDENTIALS}}"}

    @property
    def secret(self):
        login = json.dumps({"user": self.user, "password": self.password})
        metadata = {"name": "flowgen-nats"}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"login.json": login}}


def restricted_namespace(name):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def release_values(cluster):
    # Without a volume, since a cluster may have nothing that provides one. The rig has not.
    nats = {"enabled": True, "persistence": {"enabled": False}}
    if cluster.rig:
        packages = DebianRoot("nats-server", "dash", "coreutils")  # the official Alpine image has a shell too
        nats["image"] = images.from_debian("nats:debian", packages, 'ENTRYPOINT ["nats-server"]')
        cluster.rig.load(nats["image"])
    return {"images": cluster.images._asdict(), "nats": nats}


@contextmanager
def operator_installed(cluster, nats):
    operator = cluster.clients.within(HOME)
    if cluster.rig is None and operator.kubectl("get", CRD, f"namespace/{HOME}", "--ignore-not-found", "-o", "name"):
        pytest.exit(
            "Flowgen is already installed on this cluster, and the tests would remove it with all its Flows.", 1
        )
    values = [f"--set-json={key}={json.dumps(value)}" for key, value in release_values(cluster).items()]
    try:
        operator.apply(restricted_namespace(HOME), nats.secret)
        operator.helm("install", RELEASE, CHART, *values, "--wait", "--timeout=180s")
        yield operator
    except CommandFailed as error:
        error.add_note(describe_trouble(operator))
        raise
    finally:
        operator.helm("uninstall", RELEASE, "--ignore-not-found")
        operator.kubectl("delete", "--ignore-not-found", CRD, f"namespace/{HOME}")
