"""The Kubernetes API as plain JSON.

The client library logs in. Requests go over aiohttp, since the library's own need threads and twice the CPU time.
"""

import re
import ssl
from typing import Any

import aiohttp
import orjson
from kubernetes import client, config

from flowgen.clients.proxies import exempts_url
from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.flows.resource import API_VERSION, KIND
from flowgen_operator.names import MANAGER, Body, Key, key_of

_PATHS = {
    KIND: (f"/apis/{API_VERSION}", "flows"),
    "ConfigMap": ("/api/v1", "configmaps"),
    "Service": ("/api/v1", "services"),
    "Pod": ("/api/v1", "pods"),
    "Event": ("/api/v1", "events"),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets"),
    "ServiceAccount": ("/api/v1", "serviceaccounts"),
    "Role": ("/apis/rbac.authorization.k8s.io/v1", "roles"),
    "RoleBinding": ("/apis/rbac.authorization.k8s.io/v1", "rolebindings"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "Job": ("/apis/batch/v1", "jobs"),
    "CronJob": ("/apis/batch/v1", "cronjobs"),
    "Lease": ("/apis/coordination.k8s.io/v1", "leases"),
}
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_TIMEOUT_SECONDS = 30
# The server reads an apply as YAML, which refuses or rewrites these unless they are escaped.
_SPECIAL_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class ApiError(FlowgenError):
    """`status` is the HTTP status, or 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self) -> None:
        try:
            try:
                config.load_incluster_config()
            except config.ConfigException:
                config.load_kube_config()
        except config.ConfigException as error:
            raise PermanentError(f"not in a pod, and there is no usable kubeconfig: {error}") from None
        self._login = client.Configuration.get_default_copy()
        direct = exempts_url(self._login.host, self._login.no_proxy or "")
        self._proxy = None if direct else self._login.proxy
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_tls(self._login), keepalive_timeout=60),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": MANAGER, "Accept-Encoding": "identity"},
        )
        # By kind, the latest resourceVersion that has been read, written or watched.
        self._latest: dict[str, int] = {}

    def note(self, body: Body) -> None:
        """From now on, `find_cached` shows this change."""
        version = body.get("metadata", {}).get("resourceVersion", "")
        if version.isdecimal() and (kind := body.get("kind")) in _PATHS:
            self._latest[kind] = max(self._latest.get(kind, 0), int(version))

    async def get(self, kind: str, key: Key) -> Body | None:
        try:
            return await self._request("get", _path(kind, *key))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def find(
        self, kind: str, namespace: str | None, label_selector: str | None = None, **options: Any
    ) -> list[Body]:
        """The objects of one namespace, or of all."""
        found = await self._request("get", _path(kind, namespace), labelSelector=label_selector, **options)
        return list(found["items"] or [])

    async def find_cached(
        self, kind: str, namespace: str, label_selector: str, *, metadata_only: bool = False
    ) -> list[Body]:
        """From the API server's memory. To answer `find`, it may have to decode every object of the namespace."""
        accept = _METADATA_LIST if metadata_only else "application/json"
        if version := self._latest.get(kind):
            # In a list, a version means "no older than this".
            try:
                return await self.find(kind, namespace, label_selector, accept=accept, resourceVersion=version)
            except ApiError as error:
                if error.status != 504:
                    raise
                # The server is behind that version, as it is after a restore from a backup.
                self._latest.pop(kind, None)
        return await self.find(kind, namespace, label_selector, accept=accept)

    async def create(self, body: Body) -> Body:
        return await self._request("post", _path(body["kind"], key_of(body).namespace), body, fieldManager=MANAGER)

    async def replace(self, body: Body) -> Body:
        return await self._request("put", _path(body["kind"], *key_of(body)), body, fieldManager=MANAGER)

    async def apply(self, body: Body, *, force: bool) -> Body:
        return await self._request(
            "patch",
            _path(body["kind"], *key_of(body)),
            body,
            content_type="application/apply-patch+yaml",
            fieldManager=MANAGER,
            force=force,
        )

    async def patch(self, kind: str, key: Key, operations: list[Body], subresource: str = "") -> Body:
        path = _path(kind, *key, subresource)
        return await self._request(
            "patch", path, operations, content_type="application/json-patch+json", fieldManager=MANAGER
        )

    async def merge(self, kind: str, key: Key, changes: Body) -> Body:
        return await self._request(
            "patch", _path(kind, *key), changes, content_type="application/merge-patch+json", fieldManager=MANAGER
        )

    async def delete(self, kind: str, body: Body) -> None:
        """Deletes this very object, never a later one of the same name."""
        # By default, a Job would leave its pods running.
        options = {"preconditions": {"uid": body["metadata"]["uid"]}, "propagationPolicy": "Background"}
        try:
            await self._request("delete", _path(kind, *key_of(body)), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def close(self) -> None:
        await self._session.close()

    async def _request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        **query: Any,
    ) -> Body:
        login = self._login
        headers = {"Content-Type": content_type, "Accept": accept}
        # Asked for each time, which is how the library refreshes a token.
        headers |= {entry["key"]: entry["value"] for entry in login.auth_settings().values() if entry["value"]}
        try:
            async with self._session.request(
                method,
                login.host.rstrip("/") + path,
                params={name: str(value) for name, value in query.items() if value},
                data=None if body is None else _encoded(body),
                headers=headers,
                proxy=self._proxy,
                server_hostname=login.tls_server_name,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"cannot reach the API server: {describe(error)}") from None
        if response.status >= 300:
            raise ApiError(response.status, _message(content) or f"{response.status} {response.reason}")
        answer: Body = orjson.loads(content)
        self.note(answer)
        return answer


def _encoded(body: object) -> bytes:
    return _SPECIAL_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", orjson.dumps(body).decode()).encode()


def _tls(login: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=login.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' authorities lack extensions that it wants
    if not login.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if login.cert_file:
        context.load_cert_chain(login.cert_file, login.key_file)
    return context


def _path(kind: str, namespace: str | None, *rest: str) -> str:
    root, plural = _PATHS[kind]
    return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, *rest)))


def _message(content: bytes) -> str | None:
    try:
        return str(orjson.loads(content)["message"])
    except (ValueError, KeyError, TypeError):
        return None
