"""Argo CD's own controller and repository server, with Redis and a git server, as processes on the rig's network.

There is no Argo CD API server or UI, so Applications are driven with kubectl.
"""

import os
import secrets
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.argocd.support import ARGOCD, HEALTH_CHECK, SHIPPED
from tests.support.servers import Debian, Process, free_port, require, run, wait_for
from tools.kubectl import Clients

REDIS = Debian("redis-server")
REFRESH = "argocd.argoproj.io/refresh"
# Neither the user's hooks nor their signing key has a part in the tests' commits.
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Repository:
    directory: Path
    url: str

    def git(self, *arguments):
        author = ("-c", "user.name=Flowgen tests", "-c", "user.email=tests@example.com")
        return run("git", *author, *arguments, cwd=self.directory, env=os.environ | PLAIN_GIT).strip()

    def commit(self, files):
        """Each value is a text, a folder to copy, or None to delete the file. Gives the commit's id."""
        for name, content in files.items():
            path = self.directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, Path):
                shutil.copytree(content, path)
            else:
                path.write_text(content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", f"Edit {', '.join(files)}")
        return self.git("rev-parse", "HEAD")


@dataclass(frozen=True)
class Application:
    clients: Clients
    name: str
    repository: Repository

    def status(self):
        return self.clients.get("application", self.name).get("status", {})

    def refresh(self, kind="normal"):
        """Has Argo CD compare again now, as a git host's webhook would, and gives the resulting status."""
        self.clients.kubectl("annotate", "--overwrite", "application", self.name, f"{REFRESH}={kind}")

        def refreshed():
            application = self.clients.get("application", self.name)
            return REFRESH not in application["metadata"].get("annotations", {}) and application["status"]

        return wait_for(refreshed, f"Argo CD to refresh {self.name}", interval=0.2)

    def push(self, files):
        self.repository.commit(files)
        self.refresh()

    def wait_until(self, condition, what):
        """Gives the first status that meets the condition."""
        status = {}

        def met():
            nonlocal status
            status = self.status()
            return condition(status)

        try:
            wait_for(met, what, timeout=90, interval=0.3)
        except TimeoutError as error:
            error.add_note(yaml.safe_dump(status))
            raise
        return status

    def wait_until_synced(self, health):
        """Gives the status once the latest commit is Synced, with this health."""
        wanted = ("Synced", self.repository.git("rev-parse", "HEAD"), health)

        def reached(status):
            sync = status.get("sync", {})
            idle = status.get("operationState", {}).get("phase") != "Running"
            return idle and (sync.get("status"), sync.get("revision"), status.get("health", {}).get("status")) == wanted

        return self.wait_until(reached, f"{self.name} to be Synced and {health}")


@dataclass(frozen=True)
class ArgoCD:
    clients: Clients
    repositories: Path
    git_url: str

    @contextmanager
    def application(self, shipped, namespace, files, values=None):
        """A shipped Application, pointed at a namespace and at a new repository of these files."""
        manifest = yaml.safe_load((SHIPPED / shipped).read_text())
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        repository = Repository(self.repositories / name, f"{self.git_url}/{name}")
        repository.directory.mkdir()
        repository.git("init", "--initial-branch=main")
        repository.commit(files)
        spec["source"]["repoURL"] = repository.url
        spec["destination"]["namespace"] = namespace
        if values:
            spec["source"]["helm"]["valuesObject"] |= values
        self.clients.apply(manifest)
        try:
            yield Application(self.clients, name, repository)
        finally:
            self.clients.kubectl("delete", "application", name)


@contextmanager
def argocd_running(rig, directory):
    program, redis_server = require("argocd", ARGOCD), require("redis-server", REDIS)
    clients = rig.clients.within("argocd")
    git, redis, repo_server, repo_metrics, controller_metrics = (free_port() for _ in range(5))
    repositories = directory / "repositories"
    repositories.mkdir()
    environment = _environment(rig, directory)

    with ExitStack() as stack:

        def start(name, *command):
            # `enter` sets KUBECONFIG, so ours must come after it.
            variables = (f"{key}={value}" for key, value in (environment | {"ARGOCD_BINARY_NAME": name}).items())
            entered = ["setpriv", "--pdeathsig=KILL", rig.enter, "env", *variables, *command]
            return stack.enter_context(Process(entered, directory / f"{name}.log", cwd=directory))

        stack.enter_context(_configured(clients))
        cache = f"--redis=127.0.0.1:{redis}"
        serve = ("--listen=127.0.0.1", f"--port={git}", "--export-all", f"--base-path={repositories}", "--verbose")
        serve += ("--enable=receive-pack",)
        # `git daemon` would fork it, and the child would outlive a test run that is killed.
        git_daemon = Path(run("git", "--exec-path").strip(), "git-daemon")
        start("git", git_daemon, *serve).wait_for_output("Ready to rumble")
        start("redis", redis_server, "--bind", "127.0.0.1", "--port", redis, "--save", "").wait_for_output("Ready to")
        start(
            *("argocd-repo-server", program, cache, "--address=127.0.0.1", f"--port={repo_server}"),
            *("--metrics-address=127.0.0.1", f"--metrics-port={repo_metrics}"),
        ).wait_for_output("is listening on")
        start(
            *("argocd-application-controller", program, cache, f"--repo-server=127.0.0.1:{repo_server}"),
            f"--metrics-port={controller_metrics}",
            # Puts each resource's health, which the UI reads from Redis, into the Application too.
            "--persist-resource-health",
        )
        yield ArgoCD(clients, repositories, f"git://127.0.0.1:{git}")


def _environment(rig, directory):
    kubeconfig = yaml.safe_load((rig.directory / "kubeconfig").read_text())
    for context in kubeconfig["contexts"]:
        context["context"]["namespace"] = "argocd"
    (directory / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return PLAIN_GIT | {
        "KUBECONFIG": directory / "kubeconfig",
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_ASK_PASS_SOCK": directory / "askpass.sock",
        "ARGOCD_PLUGINSOCKFILEPATH": directory / "plugins",
        "ARGOCD_SSH_DATA_PATH": directory / "ssh",
        "ARGOCD_TLS_DATA_PATH": directory / "tls",
        "HOME": directory,
        "TMPDIR": directory,
    }


@contextmanager
def _configured(clients):
    """What Argo CD's install manifests would create, and then the health check as the docs install it."""
    definitions = [_schemaless_crd("Application"), _schemaless_crd("AppProject")]
    names = [f"customresourcedefinition/{definition['metadata']['name']}" for definition in definitions]
    labels = {"app.kubernetes.io/part-of": "argocd"}
    project = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    clients.apply(
        *definitions,
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "argocd"}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm", "labels": labels}},
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "argocd-secret", "labels": labels},
            "stringData": {"server.secretkey": secrets.token_hex(16)},
        },
    )
    try:
        clients.wait_until_established(*names)
        clients.apply(
            {
                "apiVersion": "argoproj.io/v1alpha1",
                "kind": "AppProject",
                "metadata": {"name": "default"},
                "spec": project,
            }
        )
        clients.kubectl("patch", "configmap", "argocd-cm", "--patch-file", HEALTH_CHECK)
        yield
    finally:
        clients.kubectl("delete", "--wait=false", "namespace/argocd", *names)


def _schemaless_crd(kind):
    """The package has the program but not its CRDs."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.argoproj.io"},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
