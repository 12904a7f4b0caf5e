"""Flows, a stand-in for the kubelet, and the operator as a child process."""

import json
import re
import ssl
import sys
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from flowgen.store.configmap_format import object_name
from tests.support.configmap_store import pod_environment
from tests.support.servers import Process, free_port, wait_for

ROOT = Path(__file__).parents[2]
WORKER_IMAGE = "flowgen-worker:test"
GROUPS = {
    "flows": "apis/flowgen.io/v1alpha1",
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "cronjobs": "apis/batch/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "leases": "apis/coordination.k8s.io/v1",
}

TICK = {"generate": {"name": "tick", "interval": "1s"}}
HOOK = {"http_endpoint": {"name": "hook", "endpoint": "/orders", "method": "POST"}}
SHOW = {"log": {"name": "show"}}


def script(code, name="shape"):
    return {"script": {"name": name, "code": code}}


def flow(*tasks, name="orders", **spec):
    return {
        "apiVersion": "flowgen.io/v1alpha1",
        "kind": "Flow",
        "metadata": {"name": name},
        "spec": {"flow": {"tasks": list(tasks or (HOOK, SHOW))}, **spec},
    }


def config_map(name, data, labelled=True):
    labels = {"flowgen.io/role": "resources"} if labelled else {}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data}


def operator_manifests():
    return list(yaml.safe_load_all((ROOT / "deploy/operator.yaml").read_text()))


def ready_condition(body):
    return body["status"]["conditions"][0]


def degraded(status):
    return next(condition for condition in status["conditions"] if condition["type"] == "Degraded")


def write(namespace, part, data):
    """Into one of the Flow's state objects, as a worker would."""
    path = namespace.path("configmaps", object_name(f"{namespace.name}/orders", part))
    namespace.request("PATCH", path, {"data": data}, "application/merge-patch+json")


def set_status(namespace, pod, status):
    path = namespace.path("pods", pod["name"], "status")
    namespace.request("PATCH", path, {"status": status}, "application/merge-patch+json")


def counts(namespace, last):
    """Of the Flow's Events by reason, once there is one of the reason `last`."""

    def look():
        found = {}
        for item in namespace.all("events"):
            if item["involvedObject"]["kind"] == "Flow":
                found[item["reason"]] = found.get(item["reason"], 0) + item["count"]
        return found if last.items() <= found.items() else None

    return wait_for(look, f"the Events {last}", timeout=20)


def deployment(wanted=2, **status):
    """One that is rolled out in full, but for `status`."""
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), wanted)
    return {
        "metadata": {"generation": 7},
        "spec": {"replicas": wanted, "template": {"metadata": {"labels": {"flowgen.io/revision": "abc"}}}},
        "status": {"observedGeneration": 7} | counts | status,
    }


def worker_of(cluster, namespace, folder):
    """The Flow's one pod as a process: its manifest, its variables and its account."""
    [pod] = wait_for(lambda: namespace.all("pods"), "a pod")
    [container] = pod["spec"]["containers"]
    manifest = folder / "flow.yaml"
    manifest.write_text(
        namespace.get("configmaps", pod["spec"]["volumes"][0]["configMap"]["name"])["data"]["flow.yaml"]
    )
    env = {item["name"]: item.get("value", pod["metadata"]["name"]) for item in container["env"]}
    env |= pod_environment(cluster, namespace.name, pod["spec"]["serviceAccountName"], folder)
    command = [Path(sys.executable).with_name("flowgen"), "run", manifest, "--credentials", folder]
    env |= {"APP_HOST": "127.0.0.1", "APP_HEALTH__PORT": "0", "APP_HTTP_SERVER__PORT": "0"}
    return Process(command, folder / "log", env=env)


def requests(namespace, verbs):
    """How many requests of these kinds and verbs the API server has answered, by its own count."""
    pattern = r'^apiserver_request_total\{.*,resource="(\w+)".*verb="(\w+)".*\} (\d+)$'
    found = re.findall(pattern, namespace.request("GET", "metrics"), re.MULTILINE)
    return sum(int(count) for kind, verb, count in found if (kind, verb) in verbs)


class Refused(Exception):
    pass


class Namespace:
    """An administrator's view of one namespace. Polling through kubectl would cost a process for each look."""

    def __init__(self, plane, name):
        self.name = name
        self.kubectl = plane.clients.within(name).kubectl
        self._url = plane.url
        self._tls = ssl.create_default_context(cafile=plane.ca_certificate)
        self._tls.load_cert_chain(plane.directory / "admin.crt", plane.directory / "admin.key")

    def request(self, method, path, body=None, content_type="application/json"):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}/{path}", data, {"Content-Type": content_type}, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        try:
            with opener.open(request, timeout=30) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return "null"
            raise Refused(json.load(error)["message"]) from None

    def create(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.request("POST", "api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        return self

    def path(self, plural, *rest):
        return "/".join([GROUPS.get(plural, "api/v1"), "namespaces", self.name, plural, *rest])

    def get(self, plural, name="orders"):
        return json.loads(self.request("GET", self.path(plural, name)))

    def all(self, plural):
        return json.loads(self.request("GET", self.path(plural)))["items"]

    def apply(self, *bodies, dry_run=False):
        for body in bodies:
            path = self.path(f"{body['kind'].lower()}s", body["metadata"]["name"])
            query = "?fieldManager=test&force=true" + ("&dryRun=All" if dry_run else "")
            applied = json.loads(self.request("PATCH", path + query, body, "application/apply-patch+yaml"))
        return applied

    def delete(self, plural, name="orders"):
        self.request("DELETE", self.path(plural, name))

    def revisions(self):
        found = (item["metadata"] for item in self.all("configmaps"))
        return {item["name"] for item in found if item.get("labels", {}).get("flowgen.io/role") == "revision"}

    def template(self, name="orders"):
        return self.get("deployments", name)["spec"]["template"]

    def wait_for(self, reason, name="orders", *, start_pods=False, where=lambda status: True):
        """The Flow, once its status describes its current spec and gives this reason."""
        seen = []

        def check():
            if start_pods:
                self.start_pods()
            body = self.get("flows", name)
            seen[:] = [status := body.get("status", {})]
            current = status.get("observedGeneration") == body["metadata"]["generation"]
            return body if current and ready_condition(body)["reason"] == reason and where(status) else None

        try:
            return wait_for(check, f"{name} to be {reason}", timeout=30, interval=0.05)
        except TimeoutError as error:
            error.add_note(f"Its status: {seen}")
            raise

    def run(self, *bodies):
        """Applies the objects, of which the last is a Flow, and returns that once it is Ready."""
        self.apply(*bodies)
        return self.wait_for("Available", bodies[-1]["metadata"]["name"], start_pods=True)

    def start_pods(self):
        """There is no node, so this reports each pod as ready in the kubelet's place."""
        running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        for pod in self.all("pods"):
            if pod["status"]["phase"] == "Pending":
                path = self.path("pods", pod["metadata"]["name"], "status")
                self.request("PATCH", path, running, "application/merge-patch+json")


class Operator(Process):
    def __init__(self, kubeconfig, log, *flags):
        self.port = free_port()
        command = [Path(sys.executable).with_name("flowgen-operator"), "--health-port", self.port, *flags]
        # With no service host, a test run inside a pod cannot reach the cluster that it runs in.
        env = {"KUBECONFIG": str(kubeconfig), "KUBERNETES_SERVICE_HOST": "", "FLOWGEN_WORKER_IMAGE": WORKER_IMAGE}
        super().__init__(command, log, env=env)

    def probe(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=10).status
        except urllib.error.HTTPError as error:
            return error.code

    def samples(self, name, **labels):
        """Of one metric, those with these labels. Each is keyed by the values of its other labels, in name order."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/metrics", timeout=10) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        return {
            tuple(value for key, value in sorted(sample.labels.items()) if key not in labels): sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        }
