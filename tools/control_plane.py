"""A real Kubernetes control plane on loopback: etcd, kube-apiserver and, if wanted, kube-controller-manager.

It needs no root and has no node, so pods stay Pending. `python -m tools.control_plane` runs one until Ctrl-C.
"""

import json
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from tools.kubectl import Clients
from tools.processes import Argument, Process, free_port, port_is_open, run
from tools.programs import Conda, find

KUBERNETES = Conda("kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4", "etcd")
SERVICE_RANGE = "10.96.0.0/24"
API_SERVICE_ADDRESS = "10.96.0.1"


class ControlPlane:
    """A context manager. `kubeconfig` logs in as an administrator, and `clients` runs kubectl and helm with it.

    Without the controller manager nothing collects garbage, makes ReplicaSets or finishes deleting a namespace.
    `node_address` is for a rig with a network of its own: the API server then also serves pods and calls the kubelet.
    """

    def __init__(
        self,
        directory: Path,
        *,
        controller_manager: bool = True,
        node_address: str | None = None,
        service_range: str = SERVICE_RANGE,
    ) -> None:
        self.directory = directory
        self.kubectl = find("kubectl", KUBERNETES)
        self.helm = find("helm", KUBERNETES)
        self.kubeconfig = directory / "kubeconfig"
        self.ca_certificate = directory / "ca.crt"
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.clients = Clients(
            [self.kubectl, "--kubeconfig", self.kubeconfig, "--cache-dir", directory / "kubectl-cache"],
            [self.helm, "--kubeconfig", self.kubeconfig],
        )
        self.processes: dict[str, Process] = {}
        self._controller_manager = controller_manager
        self._node_address = node_address
        self._service_range = service_range
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        self._write_certificates()
        self._write_kubeconfig(self.kubeconfig, {"client-certificate": "admin.crt", "client-key": "admin.key"})
        try:
            self._start_api_server(self._start_etcd())
            if self._controller_manager:
                self._start_controller_manager()
        except BaseException:
            self._running.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Killed, not stopped: the data is thrown away, and the API server takes ten seconds to exit politely.
        self._running.close()

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with only the rights of an existing ServiceAccount."""
        token = self.clients.within(namespace).kubectl("create", "token", service_account).strip()
        path = self.directory / f"kubeconfig-{namespace}-{service_account}"
        self._write_kubeconfig(path, {"token": token}, namespace)
        return path

    def start(self, program: str, *flags: Argument, ready: Callable[[], object] = lambda: True) -> None:
        """Starts a Kubernetes component that ends with the control plane."""
        command = [find(program, KUBERNETES), *flags]
        process = Process(command, self.directory / f"{program}.log", ready=ready, cwd=self.directory, timeout=100)
        self.processes[program] = self._running.enter_context(process)

    def _start_etcd(self) -> str:
        port = free_port()
        client_url, peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        self.start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            ready=lambda: port_is_open(port),
        )
        return client_url

    def _start_api_server(self, etcd_url: str) -> None:
        if self._node_address:
            network = [
                "--bind-address=0.0.0.0",
                f"--advertise-address={self._node_address}",
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-client-certificate=admin.crt",
                "--kubelet-client-key=admin.key",
            ]
        else:
            network = ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
        self.start(
            "kube-apiserver",
            *network,
            f"--etcd-servers={etcd_url}",
            f"--secure-port={self.port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-cluster-ip-range={self._service_range}",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            ready=lambda: (
                port_is_open(self.port)
                and self.clients.kubectl("get", "--raw", "/readyz")
                and self.clients.get("namespace", "default")
            ),
        )

    def _start_controller_manager(self) -> None:
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=ca.crt",
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
            ready=lambda: self.clients.get("serviceaccount", "default"),
        )

    def _write_certificates(self) -> None:
        def issue(name: str, subject: str, *extensions: str) -> None:
            run(
                *("openssl", "req", "-x509", "-config", "/dev/null", "-days", "30", "-subj", subject, "-nodes"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
                *("-keyout", f"{name}.key", "-out", f"{name}.crt"),
                *(() if name == "ca" else ("-CA", "ca.crt", "-CAkey", "ca.key")),
                *(part for extension in extensions for part in ("-addext", extension)),
                cwd=self.directory,
            )

        addresses = ",".join(f"IP:{ip}" for ip in ("127.0.0.1", API_SERVICE_ADDRESS, self._node_address) if ip)
        issue("ca", "/CN=test-ca", "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
        issue("server", "/CN=kube-apiserver", f"subjectAltName={addresses}", "extendedKeyUsage=serverAuth")
        issue("admin", "/O=system:masters/CN=admin", "extendedKeyUsage=clientAuth")
        run("openssl", "genrsa", "-out", self.directory / "accounts.key", "2048")

    def _write_kubeconfig(self, path: Path, login: dict[str, str], namespace: str = "default") -> None:
        # Not every client resolves a relative path against the kubeconfig's directory.
        user = {key: value if key == "token" else str(self.directory / value) for key, value in login.items()}
        cluster = {"server": self.url, "certificate-authority": str(self.ca_certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path.touch(0o600)
        path.write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch)) as plane:
        print(f"export KUBECONFIG={plane.kubeconfig} PATH={plane.kubectl.parent}:$PATH", flush=True)
        signal.pause()
